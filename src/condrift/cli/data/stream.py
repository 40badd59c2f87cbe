"""The update of a stream's state with one file, to the result of one run on all present rows."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import polars as pl
from msgspec.structs import replace as replace_fields

from condrift import CDD, Monitor
from condrift.cli.argument_types import Tolerance
from condrift.cli.data.checkpoint import WHOLE_STREAM, PeriodRecord, StreamState
from condrift.cli.data.dataset import Dataset
from condrift.cli.data.periods import compute_period_end, format_period_name, split_into_periods
from condrift.cli.data.reference import fit_reference
from condrift.cli.data.stream_rows import (
    compute_digest,
    convert_to_dataset,
    find_labeled_rows,
    merge_rows,
    sort_rows,
)
from condrift.cli.formatting import format_count, format_list
from condrift.cli.options import DriftOptions
from condrift.cli.output.terminal import show_progress
from condrift.cli.readers.table import Table

MIN_SEGMENT_ROWS = 10  # in the reference, for a segment to get a monitor
MAX_PERIODS = 10_000  # the default `max_history` of a monitor
_REBUILD_HINT = "To rebuild, run once on a file with all rows and a new --state file."


class StreamUpdate:
    """One run on `state`, which it modifies. `warnings` describes changes that were not applied."""

    def __init__(self, state: StreamState, options: DriftOptions, table: Table) -> None:
        self._state, self._options, self._table = state, options, table
        self.warnings: list[str] = []

    def apply_rows(self, file_rows: pl.DataFrame) -> None:
        """Merge the file's rows into the state, and assess from the first period that changed."""
        state, checkpoint = self._state, self._state.checkpoint
        start, end = checkpoint.reference_dates or (date.min, date.min)
        if early_count := len(file_rows.filter("is_usable", pl.col("date") < start)):
            early_text = format_count(early_count, "row")
            self._table.add_note(f"Left out {early_text} from before the reference.")
        file_rows = file_rows.filter(pl.col("date") >= start)
        is_discarded = file_rows["date"].is_between(end, checkpoint.discarded_until or end, "right")
        discarded_rows = file_rows.filter(is_discarded)
        rows, is_complete = merge_rows(state.rows, file_rows.filter(~is_discarded))

        reference = rows.filter(pl.col("date") <= end)
        is_reference_changed = compute_digest(reference) != checkpoint.reference_digest
        changed_names, has_all_periods = self._check_discarded_rows(discarded_rows, is_complete)
        can_rebuild = checkpoint.reference_dates and (
            has_all_periods or not checkpoint.discarded_until
        )
        if can_rebuild and (is_reference_changed or changed_names):
            if state.monitors:
                self._table.add_note("Early rows changed, so all periods were assessed again.")
            rows = sort_rows(pl.concat([rows, discarded_rows], how="diagonal"))
            rows = rows.with_columns(pl.col("is_late").fill_null(False))
            self._restart_monitors(reference)
        elif checkpoint.reference_dates is None:
            cause = f"dated up to {checkpoint.discarded_until}, which the state has passed"
            if len(discarded_rows):
                self._table.add_note(
                    f"Left out {format_count(len(discarded_rows), 'row')} {cause}. A state that an "
                    f"earlier release began cannot revise its rows. {_REBUILD_HINT}"
                )
        else:
            if is_reference_changed and state.rows is not None:
                changed_names.insert(0, "the reference")
                stored_reference = state.rows.filter(pl.col("date") <= end)
                rows = pl.concat([stored_reference, rows.filter(pl.col("date") > end)])
            if changed_names:
                self.warnings.append(
                    f"The rows of {format_list(changed_names)} differ from those assessed earlier, "
                    f"and were not applied: the state can replay only the rows after "
                    f"{checkpoint.discarded_until}. {_REBUILD_HINT}"
                )
        self._assess_periods(rows.filter(pl.col("date") > end))
        self._store_rows(rows, end)

    def _check_discarded_rows(
        self, rows: pl.DataFrame, is_complete: bool
    ) -> tuple[list[str], bool]:
        """Return the changed periods among those not stored, and whether `rows` can replace all."""
        checkpoint = self._state.checkpoint
        digests = _compute_digests(split_into_periods(rows.sort("date"), checkpoint.period))
        until = checkpoint.discarded_until or date.min
        stored_digests = {
            start: record.digest for start, record in checkpoint.periods.items() if start <= until
        }
        common_count = len(stored_digests.keys() & digests.keys())
        has_all_periods = is_complete and 2 * common_count > len(stored_digests)
        changed_names = [
            format_period_name(start, checkpoint.period)
            for start in _find_changed_periods(digests, stored_digests)
            if has_all_periods or start in digests
        ]
        return changed_names, has_all_periods

    def _restart_monitors(self, reference: pl.DataFrame) -> None:
        """Replace the monitors with new ones, which share alpha equally."""
        state, notes = self._state, self._table.notes
        tolerance = state.checkpoint.tolerance
        options = replace(self._options, tolerance=tolerance and Tolerance(*tolerance))
        labeled_rows = reference.filter(find_labeled_rows(reference))
        if labeled_rows.is_empty():
            raise ValueError(f"no row within --reference is left to use. {' '.join(notes)}")
        date_range = f"{labeled_rows['date'][0]} to {labeled_rows['date'][-1]}"
        notes.append(f"Reference: {format_count(len(labeled_rows), 'row')}, {date_range}.")
        cdd_by_segment = {WHOLE_STREAM: fit_reference(options, self._convert_rows(labeled_rows))}
        if options.by:
            # A segment alone could suggest another outcome type, as when it has no event.
            options = replace(options, outcome_type=cdd_by_segment[WHOLE_STREAM].outcome_type_)
            cdd_by_segment = self._fit_segments(labeled_rows, options)
            if not cdd_by_segment:
                raise ValueError(
                    f"no label of --by {options.by} has {MIN_SEGMENT_ROWS} rows within --reference"
                )
        state.monitors = {
            segment: Monitor(cdd, alpha=options.alpha / len(cdd_by_segment), buffer_rows=1)
            for segment, cdd in cdd_by_segment.items()
        }
        state.checkpoint = replace_fields(
            state.checkpoint,
            reference_digest=compute_digest(reference),
            discarded_until=None,
            periods={},
        )

    def _fit_segments(self, reference: pl.DataFrame, options: DriftOptions) -> dict[str, CDD]:
        """Return the test of each segment whose reference rows suffice."""
        cdd_by_segment, note_count = {}, len(self._table.notes)
        for segment, rows in _split_by_segment(reference).items():
            if len(rows) >= MIN_SEGMENT_ROWS:
                with suppress(ValueError):  # such as for a class that the segment lacks
                    cdd_by_segment[segment] = fit_reference(options, self._convert_rows(rows))
        del self._table.notes[note_count:]  # one on the tolerance of each segment
        return cdd_by_segment

    def _assess_periods(self, rows: pl.DataFrame) -> None:
        """Roll the monitors back to the first period that changed, and update them from there."""
        state, checkpoint = self._state, self._state.checkpoint
        periods = split_into_periods(rows, checkpoint.period)
        digests = _compute_digests(periods)
        stored_digests = {
            start: record.digest
            for start, record in checkpoint.periods.items()
            if compute_period_end(start, checkpoint.period)
            > (checkpoint.discarded_until or date.min)
        }
        first_changed = min(_find_changed_periods(digests, stored_digests), default=date.max)
        records = dict(checkpoint.periods)
        stale_names = {records.pop(start).name for start in list(records) if start >= first_changed}
        for monitor in state.monitors.values():
            if name := next((name for name in monitor.revisable if name in stale_names), None):
                monitor.roll_back(name)

        starts = [start for start in periods if start >= first_changed]
        with show_progress("periods") as update_progress:
            for completed, start in enumerate(starts, 1):
                name = format_period_name(start, checkpoint.period)
                if checkpoint.discarded_until and start <= checkpoint.discarded_until:
                    # The version-1 state ended within this period.
                    name += f" from {checkpoint.discarded_until + timedelta(days=1)}"
                record = records[start] = PeriodRecord(name, digests[start])
                for segment, segment_rows in _split_by_segment(periods[start]).items():
                    if reason := self._update_monitor(segment, segment_rows, name):
                        record.unmonitored[segment] = len(segment_rows), reason
                    elif omitted_count := int((~find_labeled_rows(segment_rows)).sum()):
                        record.omitted_counts[segment] = omitted_count
                update_progress(completed, len(starts))
        periods_to_keep = dict(list(records.items())[-MAX_PERIODS:])
        state.checkpoint = replace_fields(checkpoint, periods=periods_to_keep)

    def _update_monitor(self, segment: str, rows: pl.DataFrame, name: str) -> str | None:
        """Send one period's rows to the segment's monitor, or return why that is impossible."""
        monitor = self._state.monitors.get(segment)
        if monitor is None:
            return "The reference has too few rows of this segment."
        usable_rows, labeled_rows = rows.filter("is_usable"), rows.filter(find_labeled_rows(rows))
        if usable_rows.is_empty():
            return "Every row was left out."
        batch = self._convert_rows(usable_rows if labeled_rows.is_empty() else labeled_rows)
        rng = np.random.SeedSequence([self._options.seed, *name.encode()])  # the same in any run
        monitor.update(
            batch.X, batch.y if len(labeled_rows) else None, name, **batch.row_arguments, rng=rng
        )
        return None

    def _store_rows(self, rows: pl.DataFrame, reference_end: date) -> None:
        """Keep the reference's rows, and those of the periods that every monitor can replay."""
        state, checkpoint = self._state, self._state.checkpoint
        start_by_name = {record.name: start for start, record in checkpoint.periods.items()}
        end_dates = [checkpoint.discarded_until] if checkpoint.discarded_until else []
        for monitor in state.monitors.values():
            final_history = monitor.history[: len(monitor.history) - len(monitor.revisable)]
            if final_history and final_history[-1].name in start_by_name:
                last_start = start_by_name[final_history[-1].name]
                end_dates.append(compute_period_end(last_start, checkpoint.period))
        until = max(end_dates, default=None)
        is_discarded = pl.col("date").is_between(reference_end, until or reference_end, "right")
        state.rows = rows.filter(~is_discarded)
        last_date = checkpoint.last_date if rows.is_empty() else rows["date"][-1]
        state.checkpoint = replace_fields(checkpoint, discarded_until=until, last_date=last_date)

    def _convert_rows(self, rows: pl.DataFrame) -> Dataset:
        return convert_to_dataset(rows, self._table, self._options.log)


def _compute_digests(periods: Mapping[date, pl.DataFrame]) -> dict[date, str]:
    return {start: compute_digest(period_rows) for start, period_rows in periods.items()}


def _find_changed_periods(digests: dict[date, str], stored_digests: dict[date, str]) -> list[date]:
    """Return the first day of each period that is new, changed or deleted, in order."""
    return sorted({start for start, _ in digests.items() ^ stored_digests.items()})


def _split_by_segment(rows: pl.DataFrame) -> Mapping[str, pl.DataFrame]:
    rows_by_segment = rows.partition_by("segment", as_dict=True)
    return {key[0]: rows_by_segment[key] for key in sorted(rows_by_segment)}
