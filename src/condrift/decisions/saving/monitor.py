"""Serialization of a `Monitor`, and of a dictionary of them."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, field
from msgspec.structs import asdict
from msgspec.structs import replace as replace_fields

from condrift._validation.dataset import check_matches_reference
from condrift._validation.parameters import check_number
from condrift.conditional import Carrier, Estimate
from condrift.decisions.monitoring import (
    Action,
    Advice,
    Correction,
    Digest,
    JournalEntry,
    Monitor,
    Progress,
    Reference,
    State,
    StreamBatch,
    Update,
    fit_correction,
)
from condrift.decisions.saving.cdd import CDDRecord, deserialize_cdd, serialize_cdd
from condrift.decisions.saving.datasets import DatasetRecord, deserialize_dataset, serialize_dataset
from condrift.decisions.saving.schema import Archive, Serializer
from condrift.decisions.saving.surfaces import has_user_surface

MAX_LOG_FACTOR = 700  # its exponential is finite

type Count = Annotated[int, Meta(ge=0, le=10**12)]
# name, column, score, and the shift's value, limits and standard error
type CarrierRecord = tuple[str, str, float, tuple[float, float, float, float]]


class HistoryRecord(Struct):
    """One column per public field of `Advice`. Version 1 lacks the columns with a default."""

    name: list[str]
    rows: list[Count]
    action: list[Action]
    reason: list[str]
    offset: list[float]
    expected_saving: list[float]
    score: list[float]
    pvalue: list[float]
    threshold: list[float]
    window: list[Count]
    mean_shift: list[float]
    mean_shift_low: list[float]
    mean_shift_high: list[float]
    overlap: list[float]
    input_shift: list[bool]
    input_pvalue: list[float]
    loss: list[float] | None = None
    adjusted_loss: list[float] | None = None
    bias: list[float] | None = None
    reference_loss: list[float] | None = None
    expected_loss: list[float] | None = None
    input_shift_loss: list[float] | None = None
    drift_loss: list[float] | None = None
    carriers: list[list[CarrierRecord]] | None = None
    change_point: list[str | None] | None = None
    assessed: list[bool] | None = None


class BatchRecord(Struct):
    name: str
    dataset: DatasetRecord  # `columns` is empty if they equal the reference's


class ProgressRecord(Struct):
    tests_since_alarm: Count
    link_shift: tuple[float, ...]
    offset: float
    offset_error: float
    window: tuple[Count, Count]  # a slice of `MonitorRecord.batches`
    buffered_count: Count
    change_point: str | None


class JournalRecord(Struct):
    batch: Count | None  # an index of `MonitorRecord.batches`; None without outcomes
    seed: Annotated[int, Meta(ge=0)]
    previous_progress: ProgressRecord


class Version1WindowRecord(DatasetRecord, kw_only=True):
    sizes: tuple[Count, ...]


class MonitorRecord(Struct, omit_defaults=True):
    cdd: CDDRecord
    alpha: float
    max_history: int
    batch_count: Count = field(name="seen")
    history: HistoryRecord
    options: dict[str, int | bool] = field(default_factory=dict)  # further keywords of `Monitor`
    reference_start: Count = 0
    digests: list[tuple[int, int]] | None = None
    batches: list[BatchRecord] = field(default_factory=list)
    journal: list[JournalRecord] = field(default_factory=list)
    progress: ProgressRecord | None = None
    # Version 1 has the following instead of `progress`.
    tests_since_alarm: Count = field(default=0, name="quiet")
    offset: float = 0.0
    recent: Version1WindowRecord | None = None


def serialize_monitor(monitor: Monitor, archive: Archive) -> MonitorRecord:
    """Return the record of `monitor`, and add its arrays to `archive`."""
    state = monitor.__getstate__()
    settings, reference = state.settings, state.reference
    # Listing the windows in order makes each of them a slice.
    progresses = [*(entry.previous_progress for entry in state.journal), state.progress]
    batches = [batch for progress in progresses for batch in progress.batches]
    contents = [entry.update.content for entry in state.journal]
    batches += [content for content in contents if isinstance(content, StreamBatch)]
    indices = {batch: index for index, batch in enumerate(dict.fromkeys(batches))}

    def serialize_progress(progress: Progress) -> ProgressRecord:
        start = indices[progress.batches[0]] if progress.batches else 0
        return ProgressRecord(
            progress.tests_since_alarm,
            progress.correction.link_shift,
            progress.correction.offset,
            progress.correction.standard_error,
            (start, start + len(progress.batches)),
            progress.buffered_count,
            progress.change_point,
        )

    cdd, with_dtypes = serialize_cdd(reference.cdd, archive), has_user_surface(reference.cdd)
    return MonitorRecord(
        cdd=cdd,
        alpha=settings.alpha,
        max_history=settings.max_history,
        batch_count=state.batch_count,
        history=_serialize_history(state.history),
        options={
            "max_replay": settings.max_replay,
            "buffer_rows": settings.buffer_rows,
            "split_loss": settings.split_loss,
        },
        reference_start=state.reference_start,
        digests=[(digest.inputs, digest.rows) for digest in state.digests],
        batches=[
            _serialize_batch(batch, f"batch{index}", cdd, archive, with_dtypes=with_dtypes)
            for batch, index in indices.items()
        ],
        journal=[
            JournalRecord(
                indices[content] if isinstance(content, StreamBatch) else None,
                entry.update.seed,
                serialize_progress(entry.previous_progress),
            )
            for entry, content in zip(state.journal, contents, strict=True)
        ],
        progress=serialize_progress(state.progress),
    )


def deserialize_monitor(record: MonitorRecord, archive: Archive) -> Monitor:
    """Return the monitor of `record`."""
    options: dict[str, Any] = {"alpha": record.alpha, "max_history": record.max_history}
    options |= record.options
    monitor = Monitor(deserialize_cdd(record.cdd, archive), **options)
    history = _deserialize_history(record.history)
    state = replace(
        monitor.__getstate__(),
        batch_count=record.batch_count,
        reference_start=record.reference_start,
        history=history,
        digests=tuple(Digest(*digest) for digest in record.digests or [(0, 0)] * len(history)),
    )
    if len(state.digests) != len(history) or len(record.journal) > len(history):
        raise ValueError("the history does not match its digests or its journal")
    restore_progress = _migrate_progress if record.progress is None else _restore_journal
    monitor.__setstate__(restore_progress(state, record, archive))
    return monitor


def serialize_monitors(monitors: dict[str, Monitor], archive: Archive) -> dict[str, MonitorRecord]:
    """Return a record per monitor. The names of its arrays start with its position."""
    records = {}
    for index, (name, monitor) in enumerate(monitors.items()):
        if not isinstance(name, str) or not isinstance(monitor, Monitor):
            raise TypeError(
                "a dict to be saved must map str to Monitor; got "
                f"{type(name).__name__} to {type(monitor).__name__}. Serialize others with pickle"
            )
        subarchive = Archive()
        records[name] = serialize_monitor(monitor, subarchive)
        archive.arrays.update({f"{index}/{key}": array for key, array in subarchive.arrays.items()})
    return records


def deserialize_monitors(records: dict[str, MonitorRecord], archive: Archive) -> dict[str, Monitor]:
    """Return the monitors of `records`."""
    arrays_by_prefix: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, array in archive.arrays.items():
        prefix, _, name = key.partition("/")
        arrays_by_prefix[prefix][name] = array
    return {
        name: deserialize_monitor(record, replace(archive, arrays=arrays_by_prefix[str(index)]))
        for index, (name, record) in enumerate(records.items())
    }


def _serialize_history(history: tuple[Advice, ...]) -> HistoryRecord:
    columns = {
        key: [getattr(advice, key) for advice in history] for key in HistoryRecord.__struct_fields__
    }
    columns["carriers"] = [list(map(_serialize_carrier, advice.carriers)) for advice in history]
    return HistoryRecord(**columns)


def _serialize_carrier(carrier: Carrier) -> CarrierRecord:
    shift = carrier.shift
    values = float(shift.value), float(shift.low), float(shift.high), float(shift.standard_error)
    return carrier.name, carrier.column, float(carrier.score), values


def _deserialize_history(record: HistoryRecord) -> tuple[Advice, ...]:
    columns = {key: column for key, column in asdict(record).items() if column is not None}
    if record.carriers is not None:
        columns["carriers"] = [
            tuple(
                Carrier(name, column, score, Estimate(*shift)) for name, column, score, shift in row
            )
            for row in record.carriers
        ]
    if len(set(map(len, columns.values()))) > 1:
        raise ValueError("the history's columns differ in length")
    rows = zip(*columns.values(), strict=True)
    return tuple(Advice(**dict(zip(columns, row, strict=True))) for row in rows)


def _serialize_batch(
    batch: StreamBatch, key: str, cdd: CDDRecord, archive: Archive, *, with_dtypes: bool
) -> BatchRecord:
    record = serialize_dataset(batch.dataset, key, archive, with_dtypes=with_dtypes)
    archive.arrays[f"{key}.predictions"] = batch.predictions
    if record.columns == cdd.reference.columns:
        record = replace_fields(record, columns=[])
    return BatchRecord(batch.name, record)


def _deserialize_batch(
    record: BatchRecord, key: str, cdd: CDDRecord, reference: Reference, archive: Archive
) -> StreamBatch:
    columns = record.dataset.columns or cdd.reference.columns
    dataset_record = replace_fields(record.dataset, columns=columns)
    dataset = deserialize_dataset(dataset_record, key, archive, reference.cdd.schema)
    check_matches_reference(dataset, reference.dataset, key)
    predictions = archive.get_array(f"{key}.predictions")
    expected_shape = len(dataset), reference.predictions.shape[1]
    if predictions.shape != expected_shape or not np.isfinite(predictions).all():
        raise ValueError(f"{key} must have finite predictions of shape {expected_shape}")
    return StreamBatch(record.name, dataset, predictions)


def _restore_journal(state: State, record: MonitorRecord, archive: Archive) -> State:
    """Return `state` with the progress and the journal of `record`."""
    reference = state.reference
    batches = tuple(
        _deserialize_batch(batch, f"batch{index}", record.cdd, reference, archive)
        for index, batch in enumerate(record.batches)
    )

    def deserialize_progress(progress: ProgressRecord) -> Progress:
        window = batches[slice(*progress.window)]
        if len(progress.link_shift) not in (0, reference.predictions.shape[1]):
            raise ValueError("link_shift does not have one value per output")
        if progress.buffered_count > len(window):
            raise ValueError("buffered_count exceeds the window")
        max_shift = math.inf if reference.outcome_type == "continuous" else MAX_LOG_FACTOR
        for shift in progress.link_shift:
            check_number("link_shift", shift, -max_shift, max_shift)
        offset = check_number("offset", progress.offset, -math.inf)
        correction = Correction(progress.link_shift, offset, progress.offset_error)
        test_count, buffered_count = progress.tests_since_alarm, progress.buffered_count
        return Progress(test_count, correction, window, buffered_count, progress.change_point)

    journal = []
    for index, entry in enumerate(record.journal, -len(record.journal)):
        if entry.batch is not None and entry.batch >= len(batches):
            raise ValueError("the journal refers to a missing batch")
        content = state.history[index] if entry.batch is None else batches[entry.batch]
        update = Update(content, state.digests[index], entry.seed)
        journal.append(JournalEntry(update, deserialize_progress(entry.previous_progress)))
    assert record.progress is not None
    return replace(state, progress=deserialize_progress(record.progress), journal=tuple(journal))


def _migrate_progress(state: State, record: MonitorRecord, archive: Archive) -> State:
    """Return `state` with the window and the offset of a version-1 record, which has no journal."""
    reference, batches = state.reference, []
    if (recent := record.recent) is not None:
        dataset = deserialize_dataset(recent, "recent", archive, reference.cdd.schema)
        dataset = replace(dataset, classes=reference.dataset.classes)
        check_matches_reference(dataset, reference.dataset, "the recent batches")
        if sum(recent.sizes) != len(dataset) or min(recent.sizes) < 2:
            raise ValueError("the recent batches' sizes do not match their rows")
        names = [""] * len(recent.sizes) + [advice.name for advice in state.history]
        bounds = pairwise(np.cumsum([0, *recent.sizes]))
        for name, (start, stop) in zip(names[-len(recent.sizes) :], bounds, strict=True):
            batch_dataset = dataset.take(slice(start, stop))
            batches.append(StreamBatch(name, batch_dataset, reference.predict_means(batch_dataset)))
    digests = (*state.digests, *(reference.compute_digest(batch.dataset) for batch in batches))

    correction = Correction()
    if offset := check_number("offset", record.offset, -math.inf):
        offsets = np.full(reference.predictions.shape[1], offset)
        correction = fit_correction(
            reference.dataset, reference.predictions, offsets, reference.outcome_type
        )
    return replace(
        state,
        progress=Progress(record.tests_since_alarm, correction, tuple(batches)),
        digests=digests[len(digests) - len(state.history) :],
    )


MONITOR_SERIALIZER = Serializer(Monitor, MonitorRecord, serialize_monitor, deserialize_monitor)
MONITORS_SERIALIZER = Serializer(
    dict, dict[str, MonitorRecord], serialize_monitors, deserialize_monitors
)
