"""`condrift monitor`: the action that each period requires."""

from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from pathlib import Path

lazy import polars as pl
lazy from msgspec.structs import replace as replace_fields

from condrift.cli.argument_types import DateRange, parse_date_range
from condrift.cli.commands.base import Command
from condrift.cli.formatting import format_count, format_list
from condrift.cli.options import (
    EXAMPLE_COLUMNS,
    OUTPUT_FILE,
    DriftOptions,
    add_data_arguments,
    add_drift_arguments,
    add_independent_argument,
)
from condrift.cli.output.result import CommandResult, ExitCode
lazy from condrift import Advice
lazy from condrift.cli.data.checkpoint import (
    Checkpoint,
    StreamState,
    load_state,
    lock_state,
    save_state,
)
lazy from condrift.cli.data.dataset import Dataset
lazy from condrift.cli.data.loading import load_dataset
lazy from condrift.cli.data.stream import StreamUpdate
lazy from condrift.cli.data.stream_rows import FEATURE_PREFIX, build_rows, find_last_regular_date
lazy from condrift.cli.output.monitoring import (
    Entry,
    build_figures,
    build_table,
    format_decision,
    format_details,
    select_action,
)
lazy from condrift.cli.readers.table import TableSchema

_DEFAULT_PERIOD = "month"
_RESTORED_OPTIONS = ("reference", "period", "tolerance", "index_base")  # optional on resuming
_CHANGE_ACTIONS = ("adjust_level", "retrain")
_MAX_OMITTED_FRACTION = 1 / 3
_OPEN_END = date(9999, 12, 31)

type AdviceByKey = Mapping[tuple[str, str], Advice]  # by segment and period name


@dataclass(frozen=True, kw_only=True)
class MonitorOptions(DriftOptions):
    reference: DateRange | None = None
    period: str | None = None
    state: Path | None = field(default=None, metadata=OUTPUT_FILE)
    fail_on_change: bool = False


def add_arguments(parser: ArgumentParser) -> None:
    add_arg = parser.add_argument_group("monitoring").add_argument
    add_arg(
        "--reference",
        metavar="FROM:TO",
        type=parse_date_range,
        help="the dates of the reference rows: 2023, 2023-01:2023-06",
    )
    add_arg(
        "--period",
        choices=("day", "week", "month", "quarter", "year"),
        help="the length of a batch (default: month)",
    )
    add_arg("--by", metavar="COLUMN", help="monitor each label of this column, under one --alpha")
    add_arg("--state", metavar="FILE", type=Path, help="resume from this file, and save to it")
    add_arg(
        "--fail-on-change",
        action="store_true",
        help="exit with 4 if a change is required, and 5 if the latest period cannot be assessed",
    )
    add_drift_arguments(parser)
    add_independent_argument(parser)
    add_data_arguments(parser, required=["date"])


def run_monitor(options: MonitorOptions) -> CommandResult:
    with ExitStack() as resources:
        if options.state:
            resources.enter_context(lock_state(options.state))
        return replace(_run_stream(options), resources=resources.pop_all())


def _run_stream(options: MonitorOptions) -> CommandResult:
    is_resumed = options.state is not None and options.state.exists()
    state, dataset = (_resume_stream if is_resumed else _start_stream)(options)
    previous = {(entry.segment, entry.advice.name): entry.advice for entry in _list_entries(state)}
    dataset = dataset.deflate_outcome(state.checkpoint.index_base)
    rows = build_rows(dataset if options.independent else dataset.cluster_by_day(), options)
    rows, warnings = _drop_future_rows(rows)
    update = StreamUpdate(state, options, dataset.table)
    update.apply_rows(rows)
    schema = dataset.table.get_schema(dataset.X)
    checkpoint = state.checkpoint = replace_fields(
        state.checkpoint,
        date_format=schema.date_format,
        decimal=schema.decimal,
        classes=schema.classes,
    )

    entries = _list_entries(state, previous)
    if not entries and not options.state:
        raise ValueError(
            " ".join([f"no rows to monitor come after {checkpoint.last_date}.", *warnings])
        )
    last_entries = _select_latest_entries(entries, state, rows)
    details = [*warnings, *update.warnings, *format_details(entries, last_entries, options.log)]
    if is_resumed:
        new_count = len({entry.advice.name for entry in entries if entry.is_new})
        details.append(f"Resumed, with {format_count(new_count, 'new or revised period')}.")
    records = [
        ({"segment": segment} if options.by else {}) | advice.to_dict() | {"new": is_new}
        for segment, advice, is_new in entries
    ]
    monitors = state.monitors
    first_monitor = next(iter(monitors.values()))
    corrections = {
        segment: {"offset": monitor.offset, "link_shift": monitor.link_shift}
        for segment, monitor in monitors.items()
    }
    exit_code = _select_exit_code(entries, last_entries, previous, has_rows=not rows.is_empty())
    return CommandResult(
        title=f"Monitoring of {options.outcome} in {dataset.table.name}, by {checkpoint.period}",
        decision=format_decision(last_entries, monitors, options.log),
        details=details,
        tables=[build_table(entries, first_monitor, options.by, options.alpha, options.log)],
        notes=dataset.notes,
        json_fields={
            "action": select_action(last_entries),
            **({"offset": None, "segments": corrections} if options.by else corrections[""]),
            "last_date": checkpoint.last_date.isoformat(),
            "warnings": [*warnings, *update.warnings],
            "batches": records,
        },
        csv_records=[
            record | {"carriers": "; ".join(carrier.name for carrier in entry.advice.carriers)}
            for record, entry in zip(records, entries, strict=True)
        ],
        figures=build_figures(monitors, options.outcome, options.log),
        figures_first=True,
        exit_code=exit_code if options.fail_on_change else ExitCode.SUCCESS,
        commit=partial(save_state, state, options.state) if options.state else None,
    )


def _start_stream(options: MonitorOptions) -> tuple[StreamState, Dataset]:
    """Return a state without rows or monitors, and the file's rows."""
    if options.reference is None:
        raise ValueError("give --reference, such as 2023 or 2023-01:2023-06, or a saved --state")
    dataset = load_dataset(options, optional_roles=("y", "offset"))
    reference = dataset.select_rows(dataset.find_date_range("--reference", options.reference))
    first_date, last_date = options.reference.first.item(), options.reference.last.item()
    last_date = reference.dates.max().item() if last_date == _OPEN_END else last_date
    tolerance = options.tolerance
    checkpoint = Checkpoint(
        last_date=last_date,
        period=options.period or _DEFAULT_PERIOD,
        index_base=options.index_base or reference.get_latest_index_value(),
        options=_encode_options(options),
        tolerance=(tolerance.size, tolerance.is_relative) if tolerance else None,
        reference_dates=(first_date, last_date),
    )
    return StreamState(checkpoint), dataset


def _resume_stream(options: MonitorOptions) -> tuple[StreamState, Dataset]:
    """Return the saved state, and the file's rows in the types and spellings of earlier files."""
    assert options.state is not None
    state = load_state(options.state)
    checkpoint = state.checkpoint
    for name, text in _encode_options(options).items():
        is_omitted = name in _RESTORED_OPTIONS and getattr(options, name) is None
        if not is_omitted and checkpoint.options.get(name, "None") != text:
            raise ValueError(
                f"{options.state} was started with another --{name.replace('_', '-')}. "
                "Give the same options as then, or start a new state file."
            )
    columns = next(iter(state.monitors.values())).cdd.schema.columns
    categories: dict[str, Sequence[str] | None] = {
        feature.name: feature.categories for feature in columns
    }
    if state.rows is not None:
        source_names = {FEATURE_PREFIX + name: name for name in categories}
        source_names |= {"segment": options.by or "", "clusters": options.clusters or ""}
        for column in state.rows.select(pl.selectors.string()):
            if (name := source_names.get(column.name, "")) and categories.get(name, ()) is not None:
                labels = column.drop_nulls().unique().to_list()
                categories[name] = [*(categories.get(name) or ()), *labels]
    schema = TableSchema(categories, checkpoint.date_format, checkpoint.decimal, checkpoint.classes)
    if checkpoint.classes is None:  # text in a numeric outcome must be an error, not a class
        options = replace(options, outcome_type="continuous")
    return state, load_dataset(options, schema, optional_roles=("y", "offset"))


def _encode_options(options: MonitorOptions) -> dict[str, str]:
    """Return the options that are fixed within a stream. Keys and texts are the file format."""
    tolerance = options.tolerance
    values = {
        "outcome": options.outcome,
        "log": options.log,
        "features": list(options.features),
        "categorical": list(options.categorical),
        "predictions": options.predictions,
        "where": list(options.where),
        "clusters": options.clusters,
        "independent": options.independent,
        "index": options.index,
        "index_where": list(options.index_where),
        "alpha": options.alpha,
        "ignore_level": options.ignore_level,
        "reference": options.reference,
        "period": options.period or _DEFAULT_PERIOD,
        "tolerance": tolerance
        and f"Tolerance(size={tolerance.size}, relative={tolerance.is_relative})",
        "index_base": options.index_base,
        # Version 1 lacks the following, which is equivalent to None.
        "by": options.by,
        "outcome_type": None if options.outcome_type == "auto" else options.outcome_type,
        "probabilities": dict(options.probabilities) or None,
        "weights": options.weights,
        "exposure": options.exposure,
    }
    return {key: str(value) for key, value in values.items()}


def _drop_future_rows(rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Return the rows dated up to today, and a warning that names the dates of any others."""
    is_future = rows["date"] > date.today()
    if not is_future.any():
        return rows, []
    dates_text = format_list(rows["date"].filter(is_future).unique().sort().to_list())
    count_text = format_count(int(is_future.sum()), "row")
    return rows.filter(~is_future), [f"Set aside {count_text} dated after today: {dates_text}."]


def _list_entries(state: StreamState, previous: AdviceByKey | None = None) -> list[Entry]:
    """Return the advice by period and segment, including the rows that no monitor received."""
    records = {record.name: record for record in state.checkpoint.periods.values()}
    pairs = []
    for segment, monitor in state.monitors.items():
        for advice in monitor.history:
            record = records.get(advice.name)
            omitted_count = record.omitted_counts.get(segment, 0) if record else 0
            pairs.append((segment, _mark_incomplete_advice(advice, omitted_count)))
    for name, record in records.items():
        for segment, (row_count, reason) in record.unmonitored.items():
            pairs.append((segment, Advice(name, row_count, "collect_more", reason, assessed=False)))
    period_indices = {name: index for index, name in enumerate(records)}
    pairs.sort(key=lambda pair: (period_indices.get(pair[1].name, -1), pair[0]))
    return [
        Entry(segment, advice, (previous or {}).get((segment, advice.name)) != advice)
        for segment, advice in pairs
    ]


def _mark_incomplete_advice(advice: Advice, omitted_count: int) -> Advice:
    """Return `advice` as not assessed if it calls for no change and covers too few of the rows."""
    omitted_fraction = omitted_count / (omitted_count + advice.rows)
    is_reassuring = advice.assessed and advice.action not in _CHANGE_ACTIONS
    if omitted_fraction <= _MAX_OMITTED_FRACTION or not is_reassuring:
        return advice
    cause = f"{omitted_fraction:.0%} of the rows were left out or have no outcome."
    reason = f"{cause} For the others: {advice.reason}"
    return replace(advice, action="collect_more", reason=reason, assessed=False)


def _select_latest_entries(
    entries: Sequence[Entry], state: StreamState, file_rows: pl.DataFrame
) -> list[Entry]:
    """Return the entries of the latest period. An outlying date of an earlier file is ignored."""
    if not entries:
        return []
    name = entries[-1].advice.name
    if state.rows is not None and len(state.rows) and len(file_rows):
        last_date = max(find_last_regular_date(state.rows), *file_rows["date"].sort().tail(1))
        periods = state.checkpoint.periods
        names = [record.name for start, record in periods.items() if start <= last_date]
        name = names[-1] if names else name
    return [entry for entry in entries if entry.advice.name == name]


def _select_exit_code(
    entries: Sequence[Entry],
    last_entries: Sequence[Entry],
    previous: AdviceByKey,
    *,
    has_rows: bool,
) -> ExitCode:
    """A revision of an earlier period repeats no call that an earlier run has reported."""
    for entry in entries:
        action, old_advice = entry.advice.action, previous.get((entry.segment, entry.advice.name))
        is_reported = old_advice and old_advice.action == action and entry not in last_entries
        if entry.is_new and action in _CHANGE_ACTIONS and not is_reported:
            return ExitCode.CHANGE_REQUIRED
    is_assessed = has_rows and all(entry.advice.assessed for entry in last_entries)
    return ExitCode.SUCCESS if is_assessed else ExitCode.NOT_ASSESSED


COMMAND = Command(
    name="monitor",
    summary="Say, period by period, whether a model should be kept, adjusted or retrained.",
    example=f"{EXAMPLE_COLUMNS} --where region=Valley --date date --reference 2023",
    options_type=MonitorOptions,
    add_arguments=add_arguments,
    run=run_monitor,
    allows_lazy_imports=True,
)
