"""`condrift diagnose`: one batch against a reference, from one file or two."""

import math
from argparse import ArgumentParser
from dataclasses import dataclass, field
from pathlib import Path

from condrift._formatting import format_sentence
from condrift.cli.commands.base import Command
from condrift.cli.formatting import (
    format_count,
    format_list,
    format_pvalue,
    format_shift,
    format_shift_cells,
    translate_reason,
)
from condrift.cli.options import (
    EXAMPLE_COLUMNS,
    INPUT_FILE,
    DriftOptions,
    add_data_arguments,
    add_drift_arguments,
    add_independent_argument,
)
from condrift.cli.output.result import CommandResult, DisplayTable, FigureSpec
lazy import condrift.plot as plot
lazy from condrift import CDD, Diagnosis, InputResult
lazy from condrift.cli.data.dataset import Dataset
lazy from condrift.cli.data.reference import add_tolerance_note, fit_reference
lazy from condrift.cli.data.samples import Sample, load_reference_and_batch
lazy from condrift.cli.explanations import (
    build_residual_figure,
    describe_influential_rows,
    describe_omitted_rows,
    translate_notes,
)

_HEADLINES = {
    "no_drift": "No drift: {batch} has the pattern of {reference}",
    "input_shift": "Input shift only: {batch} has the pattern of {reference}, at other inputs",
    "level_shift": "Level shift: the {subject} is {shift} in {batch} against {reference}",
    "conditional_drift": "Drift: {batch} has other outcomes than {reference} for the same features",
    "inconclusive": "Cannot tell whether {batch} has the pattern of {reference}",
}


@dataclass(frozen=True, kw_only=True)
class DiagnoseOptions(DriftOptions):
    batch_file: Path | None = field(default=None, metadata=INPUT_FILE)
    reference: str | None = None
    batch: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.batch_file and not self.reference:
            raise ValueError("give a second file as the batch, or select rows with --reference")
        if (self.reference or self.batch) and not (self.by or self.date):
            raise ValueError("--reference and --batch require --by for groups, or --date for dates")
        if self.by and not (self.reference or self.batch):
            raise ValueError("--by requires --reference or --batch")


def add_arguments(parser: ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.usage = "%(prog)s FILE [BATCH_FILE] --outcome COLUMN --features A,B,... [options]"
    add_arg = parser.add_argument_group("reference and batch").add_argument
    add_arg(
        "batch_file",
        metavar="BATCH_FILE",
        nargs="?",
        type=Path,
        default=None,
        help="the batch, if FILE is the reference; it may lack the outcome",
    )
    add_arg(
        "--by", metavar="COLUMN", help="the column of groups; without it, the samples are dates"
    )
    add_arg("--reference", metavar="NAME", help="the reference's group, or its dates as FROM:TO")
    add_arg("--batch", metavar="NAME", help="the same for the batch (default: all other rows)")
    add_drift_arguments(parser)
    add_independent_argument(parser)


def run_diagnose(options: DiagnoseOptions) -> CommandResult:
    reference, batch = load_reference_and_batch(
        options, options.batch_file, options.reference, options.batch
    )
    cdd = fit_reference(options, reference.dataset)
    labeled = batch.select_labeled_rows()
    diagnosis = None
    if len(labeled):
        diagnosis = cdd.diagnose(labeled.X, labeled.y, **labeled.row_arguments, rng=options.seed)
        add_tolerance_note(cdd, reference.dataset, [diagnosis.conditional.tolerance])
    if diagnosis and diagnosis.inputs.by_column and len(labeled) == len(batch.dataset):
        inputs = diagnosis.inputs
    else:
        clusters = batch.dataset.columns.get("clusters")
        inputs = cdd.test_inputs(batch.dataset.X, clusters=clusters, rng=options.seed)

    details = [_describe_inputs(inputs, options.alpha)]
    tables = [_build_column_table(inputs, reference.dataset)]
    figures = []
    omitted_count = batch.invalid_row_count + len(batch.dataset) - len(labeled)
    decision = _format_decision(diagnosis, reference, batch)
    if diagnosis:
        decision = " ".join(
            [decision, *describe_omitted_rows(batch.name, omitted_count, len(labeled))]
        )
        details[:0] = _describe_diagnosis(diagnosis, reference.dataset, labeled)
        tables[:0] = [_build_segment_table(diagnosis, options)]
        figures = _build_figures(cdd, diagnosis, labeled)
    return CommandResult(
        title=f"Diagnosis of {batch.name} against {reference.name}",
        decision=decision,
        details=details,
        tables=tables,
        notes=reference.dataset.notes,
        json_fields={"reference": reference.name, "batch": batch.name, "alpha": options.alpha}
        | _serialize_diagnosis(diagnosis, reference.dataset, labeled)
        | {"omitted_rows": omitted_count, "inputs": _remove_draws(inputs.to_dict())},
        csv_records=_build_records(diagnosis, inputs),
        figures=figures,
    )


def _format_decision(diagnosis: Diagnosis | None, reference: Sample, batch: Sample) -> str:
    if diagnosis is None:
        return f"Drift cannot be tested yet: {batch.name} has no outcomes."
    shift = format_shift(diagnosis.conditional.effect.mean_shift.value, batch.dataset.log)
    headline = _HEADLINES[diagnosis.verdict].format(
        batch=batch.name, reference=reference.name, shift=shift, subject=_format_outcome(diagnosis)
    )
    is_drift = diagnosis.verdict in ("level_shift", "conditional_drift")
    return f"{headline}{', within the tolerance' * (is_drift and diagnosis.within_tolerance)}."


def _format_outcome(diagnosis: Diagnosis) -> str:
    label = diagnosis.conditional.outcome_class
    return "outcome" if label is None else f"rate of {label!r}"


def _describe_diagnosis(diagnosis: Diagnosis, reference: Dataset, batch: Dataset) -> list[str]:
    result = diagnosis.conditional
    pvalue = format_pvalue(result.pvalue)
    return [
        format_sentence(translate_reason(diagnosis.reason, batch.log)),
        f"Outcome given the inputs: p {pvalue if pvalue[0] == '<' else f'= {pvalue}'}, from "
        f"{format_count(result.batch_rows, 'row')} against {result.reference_rows:,}.",
        *describe_influential_rows("the batch", batch, result.influential_rows),
        *describe_influential_rows("the reference", reference, result.influential_reference_rows),
        *translate_notes(result.notes),
    ]


def _describe_inputs(inputs: InputResult, alpha: float) -> str:
    if inputs.columns:
        return f"Inputs that moved: {format_list(inputs.columns)}."
    if inputs.pvalue <= alpha:
        return "The inputs moved jointly, with no single column standing out."
    return "No change of the inputs was detected."


def _build_segment_table(diagnosis: Diagnosis, options: DiagnoseOptions) -> DisplayTable:
    result = diagnosis.conditional
    shifts = {"all rows": result.effect.mean_shift}
    shifts |= {carrier.name: carrier.shift for carrier in diagnosis.carriers}
    return DisplayTable(
        [
            {"segment": name, **format_shift_cells(shift.value, shift.low, shift.high, options.log)}
            for name, shift in shifts.items()
        ],
        numeric_columns=("shift", "interval"),
        heading=f"Shift of the {_format_outcome(diagnosis)}",
        legend=(
            "The batch against the reference for the same features, with its "
            f"{100 * (1 - options.alpha):g}% interval."
            f"{' A slope is per unit of its feature.' * bool(diagnosis.carriers)}"
        ),
    )


def _build_column_table(inputs: InputResult, reference: Dataset) -> DisplayTable:
    has_missing = any(shift.reference_missing_rate or shift.batch_missing_rate for shift in inputs)
    table_rows = []
    for column in inputs.by_column:
        is_numeric = reference.X[column.name].dtype.is_numeric()
        change = (
            f"{column.effect_size:+.2f} SD" if is_numeric else f"{column.effect_size:.0%} of rows"
        )
        row = {
            "feature": column.name,
            "moved": "yes" if column.name in inputs.columns else "no",
            "change": change if math.isfinite(column.effect_size) else "-",
            "adjusted p": format_pvalue(column.adjusted_pvalue),
        }
        if has_missing:
            row["missing"] = (
                f"{column.reference_missing_rate:.0%} to {column.batch_missing_rate:.0%}"
            )
        table_rows.append(row)
    return DisplayTable(
        table_rows,
        numeric_columns=("change", "adjusted p", "missing"),
        heading="Inputs",
        legend=(
            "Change: of the mean, in standard deviations; for labels, the fraction of rows that "
            "would need another label to match the reference. Input shift alone is not drift."
        ),
    )


def _serialize_diagnosis(
    diagnosis: Diagnosis | None, reference: Dataset, batch: Dataset
) -> dict[str, object]:
    if diagnosis is None:
        return {"verdict": None}
    result = diagnosis.conditional
    return _remove_draws(diagnosis.to_dict()) | {
        "influential_row_numbers": batch.get_row_numbers(result.influential_rows),
        "influential_reference_row_numbers": reference.get_row_numbers(
            result.influential_reference_rows
        ),
    }


def _remove_draws(document: dict[str, object]) -> dict[str, object]:
    return {
        key: _remove_draws(value) if isinstance(value, dict) else value
        for key, value in document.items()
        if key != "null_distribution"
    }


def _build_records(diagnosis: Diagnosis | None, inputs: InputResult) -> list[dict[str, object]]:
    """Return one record for the verdict, one per segment and one per feature."""
    rows: list[tuple[object, ...]] = []
    if diagnosis:
        shift, pvalue = diagnosis.conditional.effect.mean_shift, diagnosis.conditional.pvalue
        rows.append(("verdict", diagnosis.verdict, shift.value, shift.low, shift.high, pvalue))
        for carrier in diagnosis.carriers:
            shift = carrier.shift
            rows.append(("segment", carrier.name, shift.value, shift.low, shift.high, None))
    for column in inputs:
        rows.append(("input", column.name, column.effect_size, None, None, column.adjusted_pvalue))
    names = ("kind", "name", "effect", "low", "high", "pvalue")
    return [dict(zip(names, row, strict=True)) for row in rows]


def _build_figures(cdd: CDD, diagnosis: Diagnosis, batch: Dataset) -> list[FigureSpec]:
    figures = [build_residual_figure(cdd, batch, "The batch against the reference.")]
    if not math.isnan(diagnosis.conditional.score):
        figures.append(
            FigureSpec(
                "The test statistic, beside its null distribution.",
                lambda ax: plot.null_distribution(diagnosis.conditional, ax=ax),
                height=2.8,
            )
        )
    return figures


COMMAND = Command(
    name="diagnose",
    summary="Compare one batch with a reference: the verdict, the segments, the inputs that moved.",
    example=f"{EXAMPLE_COLUMNS} --by region --reference Home --batch Hills",
    options_type=DiagnoseOptions,
    add_arguments=add_arguments,
    run=run_diagnose,
    allows_lazy_imports=True,
)
