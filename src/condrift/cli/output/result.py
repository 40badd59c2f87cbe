"""The result of a command, independent of the output format."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import IntEnum

lazy from matplotlib.axes import Axes

type DrawFunction = Callable[[Axes], object]


class ExitCode(IntEnum):
    SUCCESS = 0
    USAGE_ERROR = 2
    MISSING_EXTRA = 3
    CHANGE_REQUIRED = 4
    NOT_ASSESSED = 5
    INTERRUPTED = 130
    BROKEN_PIPE = 141


@dataclass(frozen=True)
class FigureSpec:
    """A figure of the HTML report. `draw` is called only if a report is written."""

    caption: str
    draw: DrawFunction
    height: float = 4.0  # inches
    # For a logarithmic outcome: the axis ("x" or "y") whose differences are shown as percentages.
    percent_axis: str | None = None
    table_heading: str = ""  # if set, the figure follows this table, whose legend is its caption


@dataclass(frozen=True)
class DisplayTable:
    """A table of formatted cells, for the terminal and the HTML report."""

    rows: Sequence[Mapping[str, str]]
    numeric_columns: Sequence[str] = ()  # aligned to the right
    legend: str = ""
    heading: str = ""
    row_comments: Sequence[str] = ()  # one per row, shown in the HTML report alone


@dataclass(frozen=True, kw_only=True)
class CommandResult:
    title: str
    decision: str
    details: Sequence[str] = ()
    tables: Sequence[DisplayTable] = ()  # those without rows are skipped
    notes: Sequence[str] = ()  # on the input: what was read and what was excluded
    json_fields: Mapping[str, object]
    csv_records: Sequence[Mapping[str, object]] = ()
    figures: Sequence[FigureSpec] = ()
    figures_first: bool = False  # in the HTML report, before the tables
    exit_code: ExitCode = ExitCode.SUCCESS
    # Called after all output is written, for side effects such as saving a checkpoint.
    commit: Callable[[], None] | None = None
    resources: ExitStack = field(default_factory=ExitStack)  # closed after `commit`, or on error
