"""Option groups that several commands share, each as a dataclass and its parser arguments.

A command's options are a dataclass that inherits the groups it offers. Field names equal the
argparse destinations, and defaults are declared on the fields alone.
"""

from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal, get_args

from condrift.cli.argument_types import (
    Condition,
    DateRange,
    Tolerance,
    parse_class_columns,
    parse_condition,
    parse_date_format,
    parse_date_range,
    parse_decimal_mark,
    parse_delimiter,
    parse_names,
    parse_positive_number,
    parse_seed,
    parse_tolerance,
)
from condrift.cli.column_names import normalize_column_name

type OutcomeType = Literal["auto", "continuous", "count", "binary", "multiclass"]

# Field metadata of path options. `check_output_paths` validates them before the command runs.
INPUT_FILE = {"file_role": "input"}
OUTPUT_FILE = {"file_role": "output"}
CSV_OUTPUT_FILE = {"file_role": "csv_output"}

STANDARD_STREAM = Path("-")
EXAMPLE_COLUMNS = (
    "costs.csv --outcome cost --log --features floor_area,storeys,slope,frame \\\n     "
)


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """The options of every command."""

    json: bool = False
    csv: Path | None = field(default=None, metadata=CSV_OUTPUT_FILE)
    report: Path | None = field(default=None, metadata=OUTPUT_FILE)
    seed: int = 0
    traceback: bool = False

    def get_paths(self, file_role: dict[str, str]) -> dict[str, Path]:
        """Return the given paths of the fields whose metadata is `file_role`, by field name."""
        names = [option.name for option in fields(self) if option.metadata == file_role]
        return {name: path for name in names if (path := getattr(self, name))}

    def check_dependencies(self, *dependencies: tuple[str, str]) -> None:
        """Raise ValueError if the first field of a pair is set and the second is not."""
        for name, required_name in dependencies:
            if getattr(self, name) and not getattr(self, required_name):
                raise ValueError(f"--{name} requires --{required_name}".replace("_", "-"))


@dataclass(frozen=True, kw_only=True)
class FormatOptions(OutputOptions):
    """How the input files are written. None means inferred from the file."""

    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    no_header: bool = False


@dataclass(frozen=True, kw_only=True)
class DataOptions(FormatOptions):
    """The input file, the role of each column, the row filters and the price index."""

    file: Path = field(metadata=INPUT_FILE)
    outcome: str
    features: Sequence[str]
    log: bool = False
    categorical: Sequence[str] = ()
    outcome_type: OutcomeType = "auto"
    predictions: str | None = None
    probabilities: Mapping[str, str] = field(default_factory=dict)  # column names by class
    weights: str | None = None
    exposure: str | None = None
    by: str | None = None  # declared by the commands that use groups
    date: str | None = None
    during: DateRange | None = None
    where: Sequence[Condition] = ()
    clusters: str | None = None
    independent: bool = False  # declared by the commands that cluster rows by day
    index: str | None = None
    index_file: Path | None = field(default=None, metadata=INPUT_FILE)
    index_date: str = "date"
    index_where: Sequence[Condition] = ()
    index_base: float | None = None

    def __post_init__(self) -> None:
        self._check_column_roles()
        if self.predictions and self.probabilities:
            raise ValueError("give --predictions or --probabilities, not both")
        if self.log and self.exposure:
            raise ValueError("--exposure applies to the outcome itself; omit --log")
        if self.log and self.outcome_type not in ("auto", "continuous"):
            raise ValueError(f"--log requires a continuous outcome; got {self.outcome_type}")
        self.check_dependencies(
            ("during", "date"),
            ("index_file", "date"),
            ("index_file", "index"),
            ("index_where", "index_file"),
            ("index_base", "index"),
        )

    def _check_column_roles(self) -> None:
        feature_keys = [normalize_column_name(name) for name in self.features]
        for flag, name in (("--outcome", self.outcome), ("--by", self.by), ("--date", self.date)):
            if name and normalize_column_name(name) in feature_keys:
                raise ValueError(f"{name!r} is the {flag} column, so it cannot be a feature too")
        for role in ("predictions", "exposure"):
            name = getattr(self, role) or ""
            if normalize_column_name(name) == normalize_column_name(self.outcome):
                raise ValueError(f"{name!r} is the --outcome column, so it cannot be --{role}")
        for name, key in zip(self.features, feature_keys, strict=True):
            if feature_keys.count(key) > 1:
                raise ValueError(f"--features names {name!r} twice")
        for name in self.categorical:
            if normalize_column_name(name) not in feature_keys:
                raise ValueError(f"--categorical names {name!r}, which is not among the --features")


@dataclass(frozen=True, kw_only=True)
class DriftOptions(DataOptions):
    """The data options and the parameters of the conditional test."""

    tolerance: Tolerance | None = None
    alpha: float = 0.05
    ignore_level: bool = False


def add_data_arguments(parser: ArgumentParser, required: Sequence[str] = ()) -> None:
    """Declare `DataOptions` but --by. `required` may name "date"."""
    parser.usage = "%(prog)s FILE --outcome COLUMN --features A,B,... [options]"
    add_arg = parser.add_argument_group("columns and rows").add_argument
    add_arg(
        "file", metavar="FILE", type=Path, help="a CSV, Excel or Parquet file; - is standard input"
    )
    add_arg("--outcome", metavar="COLUMN", required=True, help="the outcome, such as a cost")
    add_arg(
        "--features",
        metavar="A,B,...",
        type=parse_names,
        action="extend",
        required=True,
        help="the columns that explain the outcome",
    )
    add_arg(
        "--outcome-type",
        choices=get_args(OutcomeType.__value__),
        metavar="TYPE",
        help="continuous, count, binary or multiclass (default: inferred; text is classes)",
    )
    add_arg("--log", action="store_true", help="use the outcome's logarithm; usual for prices")
    add_arg(
        "--categorical",
        metavar="A,B,...",
        type=parse_names,
        action="extend",
        help="features whose numbers are category codes",
    )
    add_arg(
        "--predictions",
        metavar="COLUMN",
        help="an existing model's predictions, in the outcome's units",
    )
    add_arg(
        "--probabilities",
        metavar="CLASS=COLUMN,...",
        type=parse_class_columns,
        help="an existing classifier's probability of each class",
    )
    add_arg("--weights", metavar="COLUMN", help="each row's sample weight")
    add_arg(
        "--exposure", metavar="COLUMN", help="the time or volume that each outcome accrued over"
    )
    add_arg("--date", metavar="COLUMN", required="date" in required, help="each row's date")
    add_arg(
        "--during",
        metavar="FROM:TO",
        type=parse_date_range,
        help="use only these dates: 2023, 2023-06:2024-05, 2023-06-15:",
    )
    add_arg(
        "--where",
        metavar="COLUMN=A,B",
        type=parse_condition,
        action="append",
        help="use only the rows with one of these labels; may be repeated",
    )
    add_arg("--clusters", metavar="COLUMN", help="labels of rows that depend on each other")
    _add_index_arguments(parser)
    add_format_arguments(parser)


def _add_index_arguments(parser: ArgumentParser) -> None:
    add_arg = parser.add_argument_group("price index").add_argument
    add_arg("--index", metavar="COLUMN", help="deflate by this column of FILE or of --index-file")
    add_arg("--index-file", metavar="FILE", type=Path, help="index values by date; requires --date")
    add_arg("--index-date", metavar="COLUMN", help="its date column (default: date)")
    add_arg(
        "--index-where",
        metavar="COLUMN=A",
        type=parse_condition,
        action="append",
        help="selects one of its series",
    )
    add_arg(
        "--index-base",
        metavar="VALUE",
        type=parse_positive_number,
        help="the index value to deflate to (default: that of the latest reference row)",
    )


def add_format_arguments(parser: ArgumentParser) -> None:
    """Declare `FormatOptions`."""
    add_arg = parser.add_argument_group("file format (inferred by default)").add_argument
    add_arg("--sheet", metavar="NAME", help="the worksheet (default: the one with the columns)")
    add_arg("--encoding", metavar="NAME", help="such as cp1251 (default: UTF-8, UTF-16 or cp1252)")
    add_arg("--delimiter", metavar="CHAR", type=parse_delimiter, help="the field separator")
    add_arg("--decimal", metavar="MARK", type=parse_decimal_mark, help="point or comma")
    add_arg("--date-format", metavar="FORMAT", type=parse_date_format, help="such as %%d/%%m/%%Y")
    add_arg("--no-header", action="store_true", help="FILE has no header: columns are 1, 2, ...")


def add_drift_arguments(parser: ArgumentParser) -> None:
    """Declare the fields that `DriftOptions` adds to `DataOptions`."""
    add_arg = parser.add_argument_group("conditional test").add_argument
    add_arg(
        "--tolerance",
        metavar="SIZE",
        type=parse_tolerance,
        help="the largest negligible drift: 5%% of the outcome, or 0.5 residual SDs "
        "(default: the smaller of 25%% and 0.5)",
    )
    add_arg("--alpha", metavar="RATE", type=float, help="the significance level (default: 0.05)")
    add_arg("--ignore-level", action="store_true", help="do not count a constant shift as drift")


def add_independent_argument(parser: ArgumentParser) -> None:
    """Declare --independent, for a command that calls `Dataset.cluster_by_day`."""
    parser.add_argument(
        "--independent", action="store_true", help="do not treat one day's rows as a cluster"
    )


def add_target_arguments(parser: ArgumentParser) -> None:
    """Declare --by and --target, both required."""
    add_arg = parser.add_argument_group("groups").add_argument
    add_arg("--by", metavar="COLUMN", required=True, help="the column of group labels")
    add_arg("--target", metavar="NAME", required=True, help="the label of the target group")


def add_output_arguments(parser: ArgumentParser) -> None:
    """Declare `OutputOptions`."""
    add_arg = parser.add_argument_group("output").add_argument
    add_arg("--json", action="store_true", help="print JSON instead of the table")
    add_arg("--csv", metavar="FILE", type=Path, help="write the table as CSV; - prints it")
    add_arg(
        "--report", metavar="FILE", type=Path, help="write a self-contained HTML page with plots"
    )
    add_arg("--seed", metavar="N", type=parse_seed, help="the random seed (default: 0)")
    add_arg("--traceback", action="store_true", help="print the traceback of an error")
