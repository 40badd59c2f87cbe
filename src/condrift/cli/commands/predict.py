"""`condrift predict`: predictions from a model that `transfer --save` wrote."""

from argparse import ArgumentParser
from dataclasses import dataclass, field
from pathlib import Path

lazy import msgspec

from condrift.cli.commands.base import Command
from condrift.cli.commands.transfer import add_prediction_arguments, check_coverage
from condrift.cli.options import (
    CSV_OUTPUT_FILE,
    INPUT_FILE,
    FormatOptions,
    add_format_arguments,
)
from condrift.cli.output.result import CommandResult
lazy from condrift import load, load_notes
lazy from condrift.cli.data.prediction_input import ModelColumns, PredictionInput
lazy from condrift.cli.readers.files import FileFormat


@dataclass(frozen=True, kw_only=True)
class PredictOptions(FormatOptions):
    model: Path = field(metadata=INPUT_FILE)
    file: Path = field(metadata=INPUT_FILE)
    output: Path | None = field(default=None, metadata=CSV_OUTPUT_FILE)
    coverage: float = 0.9
    predictions: str | None = None
    exposure: str | None = None

    def __post_init__(self) -> None:
        check_coverage(self.coverage)


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL FILE [options]"
    add_arg = parser.add_argument_group("model and rows").add_argument
    add_arg(
        "model", metavar="MODEL", type=Path, help="a file from transfer --save or condrift.save"
    )
    add_arg("file", metavar="FILE", type=Path, help="rows of the target group; - is standard input")
    add_arg("--predictions", metavar="COLUMN", help="the model's offset (default: as in training)")
    add_arg(
        "--exposure", metavar="COLUMN", help="the exposure of a count (default: as in training)"
    )
    add_prediction_arguments(parser)
    add_format_arguments(parser)


def run_predict(options: PredictOptions) -> CommandResult:
    model, notes = load(options.model), load_notes(options.model)
    if not hasattr(model, "categories_"):
        raise ValueError(
            f"{options.model} holds a {type(model).__name__}; expected a model from transfer --save"
        )
    stored_columns = notes.get("columns", {}) if isinstance(notes, dict) else {}
    try:
        columns = msgspec.convert(stored_columns, ModelColumns)
    except msgspec.ValidationError:  # notes that a program passed to condrift.save
        columns = ModelColumns()
    columns.offset = options.predictions or columns.offset
    columns.exposure = options.exposure or columns.exposure
    for role, flag in (("offset", "--predictions"), ("exposure", "--exposure")):
        if (is_needed := getattr(model, f"has_{role}_", False)) != bool(getattr(columns, role)):
            verb = "requires" if is_needed else "was fitted without"
            raise ValueError(f"the model in {options.model} {verb} {flag}")
    new_rows = PredictionInput(
        options.file,
        FileFormat.from_options(options),
        model.categories_,
        columns,
        log_offset=bool(columns.offset)
        and (model.log or model.outcome_type == "count" or model.has_exposure_),
    )
    if options.output:
        new_rows.check_output_columns()
    result = new_rows.predict_rows(model, options.coverage, options.output)
    return CommandResult(
        title=f"Predictions for {new_rows.table.name}, from {options.model.name}",
        decision=result.summary,
        details=result.details,
        tables=[result.table],
        notes=new_rows.table.notes,
        json_fields={"target": model.target_group, **result.json_fields},
        csv_records=result.records,
    )


COMMAND = Command(
    name="predict",
    summary="Predict new rows, with intervals, from a model that transfer --save wrote.",
    example="home.condrift new.csv --output predicted.csv",
    options_type=PredictOptions,
    add_arguments=add_arguments,
    run=run_predict,
    allows_lazy_imports=True,
)
