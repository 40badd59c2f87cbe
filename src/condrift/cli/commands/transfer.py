"""`condrift transfer`: a model for a small target group, its expected error, and predictions."""

import math
from argparse import ArgumentParser
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

lazy import msgspec
lazy import numpy as np
lazy import polars as pl
lazy from sklearn import ensemble, linear_model

from condrift.cli.argument_types import parse_tolerance
from condrift.cli.column_names import normalize_label
from condrift.cli.commands.base import Command
from condrift.cli.formatting import format_count, format_magnitude, format_shift
from condrift.cli.options import (
    CSV_OUTPUT_FILE,
    EXAMPLE_COLUMNS,
    INPUT_FILE,
    OUTPUT_FILE,
    DriftOptions,
    add_data_arguments,
    add_target_arguments,
)
from condrift.cli.output.result import CommandResult, DisplayTable, FigureSpec
from condrift.cli.output.terminal import show_elapsed_time
lazy import condrift.plot as plot
lazy from condrift import Explanation, TransferClassifier, TransferRegressor, TransferReport, save
lazy from condrift._typing import BoolArray
lazy from condrift.cli.data.dataset import Dataset
lazy from condrift.cli.data.feature_encoder import FeatureEncoder
lazy from condrift.cli.data.loading import load_dataset, load_target_and_sources
lazy from condrift.cli.data.prediction_input import ModelColumns, PredictionInput
lazy from condrift.cli.data.reference import fit_reference, screen_sources
lazy from condrift.cli.readers.files import FileFormat

_MAX_TESTED_SOURCES = 50  # those of the highest weight get a verdict
_MAX_DISPLAYED_EFFECTS = 20


@dataclass(frozen=True, kw_only=True)
class TransferOptions(DriftOptions):
    target: str
    new_target: bool = False
    model: str = "hierarchical"
    forecast: bool = False
    coverage: float = 0.9
    predict: Path | None = field(default=None, metadata=INPUT_FILE)
    output: Path | None = field(default=None, metadata=CSV_OUTPUT_FILE)
    save: Path | None = field(default=None, metadata=OUTPUT_FILE)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_dependencies(("forecast", "date"), ("output", "predict"))
        check_coverage(self.coverage)
        if self.model != "hierarchical" and (self.save or self.new_target):
            flag = "--save" if self.save else "--new-target"
            raise ValueError(f"{flag} requires the default model; got --model {self.model}")
        if self.new_target and self.tolerance:
            raise ValueError("--tolerance screens against the target's rows; --new-target has none")


def check_coverage(coverage: float) -> None:
    if not 0 < coverage < 1:
        raise ValueError(f"--coverage must be between 0 and 1, such as 0.9; got {coverage:g}")


def add_prediction_arguments(parser: ArgumentParser) -> None:
    add_arg = parser.add_argument_group("predictions").add_argument
    add_arg("--output", metavar="FILE", type=Path, help="write the new rows and predictions as CSV")
    add_arg(
        "--coverage", metavar="P", type=float, help="probability of the intervals (default: 0.9)"
    )


def add_arguments(parser: ArgumentParser) -> None:
    add_target_arguments(parser)
    add_arg = parser.add_argument_group("transfer").add_argument
    add_arg(
        "--model",
        choices=("hierarchical", "linear", "forest", "boosting"),
        help="the built-in model (default), or an estimator whose training rows are selected",
    )
    add_arg("--new-target", action="store_true", help="the target has no rows yet")
    add_arg(
        "--tolerance",
        metavar="SIZE",
        type=parse_tolerance,
        help="also show which groups pass a screening at this tolerance: 5%%, or 0.5 residual SDs",
    )
    add_arg("--forecast", action="store_true", help="validate on later rows only; requires --date")
    add_arg("--save", metavar="FILE", type=Path, help="write the model, for condrift predict")
    add_arg("--predict", metavar="FILE", type=Path, help="new rows of the target group to predict")
    add_prediction_arguments(parser)
    add_data_arguments(parser)


def run_transfer(options: TransferOptions) -> CommandResult:
    name, dataset, is_target = _load_groups(options)
    model = _build_model(options, name, dataset)
    is_log_link = options.log or options.outcome_type == "count" or bool(options.exposure)
    y, row_arguments = np.exp(dataset.y) if options.log else dataset.y, dataset.row_arguments
    if is_log_link and not options.log and "offset" in row_arguments:
        row_arguments["offset"] = _convert_count_offset(row_arguments, options)
    columns = _describe_columns(options, dataset, is_target)
    new_rows = _read_new_rows(options, dataset, columns, log_offset=is_log_link)
    X: Any = dataset.X
    encoder = None if options.model == "hierarchical" else FeatureEncoder()
    with show_elapsed_time("fitting"):
        if encoder:
            X = encoder.fit_transform(dataset.X, dataset.y, options.seed % 2**32)
        times = dataset.dates if options.forecast else None
        model.fit(X, y, groups=dataset.groups, times=times, **row_arguments)
    report, groups = model.report_, dataset.groups
    details = _format_errors(report, name, options, is_classifier=hasattr(model, "classes_"))
    records = report.to_records()
    table_rows = _format_sources(report, log=options.log or (is_log_link and not encoder))
    json_fields = {"target": name, "model": options.model, **report.to_dict(), "sources": records}
    tables: list[DisplayTable] = []
    figures = _list_figures(report, options)
    if not encoder:
        tested_names = [name, *(source.name for source in report.sources[:_MAX_TESTED_SOURCES])]
        is_tested = groups.cast(pl.String).is_in(tested_names).to_numpy()
        explanation = model.explain(
            X.filter(is_tested),
            y[is_tested],
            groups=groups.filter(is_tested),
            coverage=options.coverage,
            **{role: values[is_tested] for role, values in row_arguments.items()},
        )
        for row, record, source in zip(table_rows, records, explanation.sources, strict=True):
            record |= {"verdict": source.verdict, "pvalue": source.pvalue}
            row["verdict"] = (source.verdict or "-").replace("_", " ")
        json_fields |= {"effect_scale": explanation.scale, "effects": explanation.effects}
        tables, figures = _describe_effects(explanation, name, options, figures)
    if options.tolerance:
        cdd = fit_reference(options, dataset.select_rows(is_target))
        screening = screen_sources(cdd, dataset.select_rows(~is_target), options.seed)
        for row, record in zip(table_rows, records, strict=True):
            record["accepted"] = screening[record["name"]].accepted
            row["passes screening"] = "yes" if record["accepted"] else "no"
    numeric_columns = ("rows", "chosen", "weight", "level")
    legend = _format_legend(report, name)
    tables.append(DisplayTable(table_rows, numeric_columns, legend, "Other groups"))
    if new_rows:
        encode = encoder.transform if encoder else lambda X: X
        predictions = new_rows.predict_rows(model, options.coverage, options.output, encode)
        json_fields |= predictions.json_fields
        details += [predictions.summary, *predictions.details]
        tables.append(predictions.table)
        dataset.notes.extend(new_rows.table.notes)
    if options.save:
        save(model, options.save, notes={"columns": msgspec.to_builtins(columns)})
        details.append(f"Saved the model to {options.save}.")
    description = report.description.replace(" source", " other group")
    return CommandResult(
        title=f"What to train on for {name}, from {dataset.table.name} ({options.model} model)",
        decision=description.replace("The target", "the target").replace("the target", name),
        details=details,
        tables=tables,
        notes=dataset.notes,
        json_fields=json_fields,
        csv_records=records,
        figures=figures,
        figures_first=True,
    )


def _load_groups(options: TransferOptions) -> tuple[str, Dataset, BoolArray]:
    if not options.new_target:
        return load_target_and_sources(options, options.target)
    dataset = load_dataset(options)
    if normalize_label(options.target) in map(normalize_label, dataset.groups.unique()):
        raise ValueError(f"--new-target was given, but {options.target!r} has rows")
    index_base = options.index_base or dataset.get_latest_index_value()
    return options.target, dataset.deflate_outcome(index_base), np.zeros(len(dataset), np.bool_)


def _build_model(options: TransferOptions, target_name: str, dataset: Dataset) -> Any:
    has_classes = dataset.y.dtype == object
    if has_classes and dataset.row_arguments.keys() & {"offset", "exposure"}:
        raise ValueError(
            f"transfer takes no --predictions, --probabilities or --exposure for the classes of "
            f"{options.outcome!r}; give the probabilities as --features"
        )
    is_plain = not (options.log or options.predictions or options.exposure)
    if is_plain and options.outcome_type == "auto" and not has_classes:
        has_classes = np.unique(dataset.y).tolist() == [0, 1]
    arguments: dict[str, Any] = {"target_group": target_name, "random_state": options.seed % 2**32}
    estimator = _build_estimator(options.model, has_classes=has_classes)
    if has_classes:
        return TransferClassifier(estimator, **arguments)
    is_count = options.outcome_type == "count"
    outcome_type: Any = "count" if is_count else "auto"
    return TransferRegressor(estimator, log=options.log, outcome_type=outcome_type, **arguments)


def _build_estimator(model: str, *, has_classes: bool) -> Any:
    if model == "linear":
        return (
            linear_model.LogisticRegression(max_iter=1000) if has_classes else linear_model.Ridge()
        )
    class_suffix = "Classifier" if has_classes else "Regressor"
    if model == "forest":
        return getattr(ensemble, f"RandomForest{class_suffix}")(50, min_samples_leaf=3)
    if model == "boosting":
        return getattr(ensemble, f"HistGradientBoosting{class_suffix}")(max_iter=60)
    return None


def _convert_count_offset(row_arguments: dict[str, Any], options: TransferOptions) -> Any:
    """Return the logarithm of an existing model's expected counts."""
    if options.exposure:
        raise ValueError("give --predictions or --exposure, not both: expected counts include it")
    if (row_arguments["offset"] <= 0).any():
        raise ValueError(f"--predictions {options.predictions!r} must be above 0 for a count")
    return np.log(row_arguments["offset"])


def _describe_columns(
    options: TransferOptions, dataset: Dataset, is_target: BoolArray
) -> ModelColumns:
    schema = dataset.table.get_schema(dataset.X)
    reference = dataset.select_rows(is_target) if is_target.any() else dataset
    return ModelColumns(
        options.outcome,
        options.predictions,
        options.exposure,
        schema.date_format,
        schema.decimal,
        options.index_base or reference.get_latest_index_value(),
    )


def _read_new_rows(
    options: TransferOptions, dataset: Dataset, columns: ModelColumns, *, log_offset: bool
) -> PredictionInput | None:
    if not options.predict:
        return None
    categories: dict[str, Any] = {
        feature.name: feature.drop_nulls().unique().to_list() if feature.dtype == pl.Enum else None
        for feature in dataset.X
    }
    file_format = FileFormat.from_options(options, is_main=False)
    prediction_input = PredictionInput(
        options.predict, file_format, categories, columns, log_offset=log_offset
    )
    if options.output:
        prediction_input.check_output_columns()
    return prediction_input


def _format_errors(
    report: TransferReport, target_name: str, options: TransferOptions, *, is_classifier: bool
) -> list[str]:
    def format_error(error: float) -> str:
        is_percentage = options.log and error < 1  # close errors need a decimal to differ
        return f"{math.expm1(error):.1%}" if is_percentage else format_magnitude(error, options.log)

    measure = "root of the Brier score" if is_classifier else "root mean square"
    expectation = f"Expect an error of about {format_error(report.rmse)} ({measure}"
    if not report.rounds:
        return [f"{expectation}). This is the model's own estimate: too few rows to validate it."]
    details = [
        f"{expectation}, standard error {format_error(report.rmse_standard_error)}), against "
        f"{format_error(report.target_only_rmse)} with {target_name} alone and "
        f"{format_error(report.pooled_rmse)} with everything pooled. These are measured on rows "
        f"that had no part in the fit{', and came later than all that had' * options.forecast}."
    ]
    if report.strategy != "hierarchical":
        details.append(
            f"{round(report.strategy_share * report.rounds)} of "
            f"{format_count(report.rounds, 'validation round')} selected this strategy."
        )
    return details


def _format_sources(report: TransferReport, *, log: bool) -> list[dict[str, str]]:
    table_rows = []
    for source in report.sources:
        row = {"group": str(source.name), "rows": f"{source.rows:,}"}
        if report.strategy == "hierarchical":
            row["weight"] = f"{source.weight:.1%}"
        else:
            row |= {"used": "yes" if source.used else "no", "chosen": f"{source.chosen_share:.0%}"}
        if report.strategy in ("hierarchical", "own_level"):
            row["level"] = format_shift(source.level, log)
        table_rows.append(row)
    return table_rows


def _format_legend(report: TransferReport, target_name: str) -> str:
    if report.strategy != "hierarchical":
        return "The most helpful come first. Chosen: the share of validation rounds that used it."
    return (
        f"Weight: the group's share in the estimate. Level: its outcome against {target_name}'s at "
        "equal inputs, which the model allows for. Verdict: the conditional test against "
        f"{target_name}; a group that differs can still help."
    )


def _list_figures(report: TransferReport, options: TransferOptions) -> list[FigureSpec]:
    caption = (
        f"The error in {options.outcome} on held-out target rows. "
        "The line is one standard error each way."
    )

    def draw_errors(ax: Any) -> None:
        plot.transfer_errors(report, log=options.log, ax=ax)

    return [FigureSpec(caption, draw_errors, height=2.4)] if report.rounds else []


def _describe_effects(
    explanation: Explanation, target_name: str, options: TransferOptions, figures: list[FigureSpec]
) -> tuple[list[DisplayTable], list[FigureSpec]]:
    """Return the table of effects, and `figures` with their plot."""
    table_rows = explanation.format_effects()[:_MAX_DISPLAYED_EFFECTS]
    subject = f"{'the log odds of ' * (explanation.scale == 'log_odds')}{options.outcome}"
    caption = (
        f"The change in {subject} when one feature changes and the others stay, with its "
        f"{100 * options.coverage:g}% interval, beside the other groups' average."
    )
    heading = f"Effects in {target_name}"
    table = DisplayTable(table_rows, ("effect", "interval", "in sources"), caption, heading)
    height = 1.2 + 0.35 * len(table_rows)
    figure = FigureSpec(
        caption, lambda ax: plot.feature_effects(explanation, ax=ax), height, table_heading=heading
    )
    return [table], [*figures, figure] if table_rows else figures


COMMAND = Command(
    name="transfer",
    summary="Model a small target group with the help of the others, and predict new rows.",
    example=f"{EXAMPLE_COLUMNS} --by region --target Home --predict new.csv --output predicted.csv",
    options_type=TransferOptions,
    add_arguments=add_arguments,
    run=run_transfer,
)
