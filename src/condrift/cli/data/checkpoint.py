"""The state file of `condrift monitor`: saved monitors, a checkpoint and the recent rows."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import filelock
import msgspec
import polars as pl

from condrift import Monitor, load, load_attachment, load_notes, save

LOCK_TIMEOUT_SECONDS = 600
WHOLE_STREAM = ""  # the segment's name without --by


class PeriodRecord(msgspec.Struct, frozen=True):
    """One period after the reference. The field names of these records are keys in the file."""

    name: str
    digest: str
    # By segment: the number of rows that no monitor received, and the reason.
    unmonitored: dict[str, tuple[int, str]] = {}
    omitted_counts: dict[str, int] = {}  # by segment: the rows without a usable outcome


class Checkpoint(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The settings and the progress of a stream. Version 1 lacks the fields with a default."""

    last_date: date
    period: str
    index_base: float | None
    options: dict[str, str]  # those that must not change, as text
    tolerance: tuple[float, bool] | None = None  # its size, and whether it is relative
    date_format: str | None = None
    decimal: str | None = None
    classes: list[str] | None = None
    reference_dates: tuple[date, date] | None = None  # None if the stream began in version 1
    reference_digest: str = ""
    # The rows from the end of the reference to this date are no longer stored.
    discarded_until: date | None = None
    periods: dict[date, PeriodRecord] = {}  # by first day, in order


@dataclass
class StreamState:
    checkpoint: Checkpoint
    monitors: dict[str, Monitor] = field(default_factory=dict)  # by segment
    rows: pl.DataFrame | None = None  # of the reference and of the periods that can be replayed


@contextmanager
def lock_state(path: Path) -> Iterator[None]:
    """Exclude other runs on the state file `path`, waiting for one that is in progress."""
    lock = filelock.FileLock(f"{os.path.realpath(path)}.lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        print(f"condrift: waiting for another run to release {path}", file=sys.stderr)
        try:
            lock.acquire(LOCK_TIMEOUT_SECONDS)
        except filelock.Timeout:
            raise ValueError(
                f"another run has held {lock.lock_file} for {LOCK_TIMEOUT_SECONDS} seconds; "
                "the state is unchanged, so run this command again later"
            ) from None
    try:
        yield
    finally:
        lock.release()


def save_state(state: StreamState, path: Path) -> None:
    """Write one `Monitor`, or with --by a dictionary of them, as `condrift.load` returns it."""
    assert state.rows is not None
    parquet = io.BytesIO()
    state.rows.write_parquet(parquet)
    save(
        state.monitors.get(WHOLE_STREAM, state.monitors),
        path,
        notes=msgspec.to_builtins(state.checkpoint),
        attachment=parquet.getvalue(),
    )


def load_state(path: Path) -> StreamState:
    """Return the state in `path`. A version-1 file has no rows, so none can be revised."""
    saved_object, parquet = load(path), load_attachment(path)
    monitors = {WHOLE_STREAM: saved_object} if isinstance(saved_object, Monitor) else saved_object
    try:
        checkpoint = msgspec.convert(load_notes(path), Checkpoint)
        rows = pl.read_parquet(io.BytesIO(parquet)) if parquet else None
    except msgspec.ValidationError, pl.exceptions.PolarsError:
        monitors = None
    if not isinstance(monitors, dict):
        raise ValueError(f"{path} was not saved by 'condrift monitor'")
    if rows is None:
        checkpoint = msgspec.structs.replace(checkpoint, discarded_until=checkpoint.last_date)
    return StreamState(checkpoint, monitors, rows)
