"""The rows of a monitored stream as one frame, and the merge of a new file into the stored rows.

A frame has the columns "date", "segment", "is_usable", "y", the per-row arguments of the monitor,
and one column per feature, whose name has `FEATURE_PREFIX`. Labels are strings. Stored rows also
have `_PROVENANCE_COLUMNS`.
"""

import hashlib
from datetime import date, timedelta
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from condrift._typing import BoolArray
from condrift.cli.data.dataset import Dataset
from condrift.cli.options import DataOptions
from condrift.cli.readers.table import Table

FEATURE_PREFIX = "x:"
_ROLE_COLUMNS = ("date", "y", "clusters", "sample_weight", "exposure")
_OFFSET_PREFIX = "offset:"  # there is one such column, or one per class
_PROVENANCE_COLUMNS = ("file_digest", "is_late")

# Limits on the probability that an unrelated new row equals a stored row of its day.
_MAX_REPEAT_COLLISION_RATE = 0.05  # to take an equal row for a repeat
_MAX_CORRECTION_COLLISION_RATE = 1e-4  # to take equal features for a correction of the outcome
# Fractions of the stored rows in its date range that a file repeats, if it is an export of them.
_MIN_EXPORT_FRACTION = 0.8
_MIN_COMPLETE_EXPORT_FRACTION = 0.5  # if that range begins with the reference
_MIN_EXPORT_ROWS = 10
_START_QUANTILE = 0.02  # of the stored dates; a file that reaches back to it has the stream's start
_MAX_OUTLYING_ROWS = 5
_MIN_OUTLIER_GAP = timedelta(days=62)


class MergedRows(NamedTuple):
    rows: pl.DataFrame
    is_complete_export: bool  # the file repeats the stream from its first row to its latest


def build_rows(dataset: Dataset, options: DataOptions) -> pl.DataFrame:
    """Return the rows of `dataset`, and a placeholder for each row that the loader left out."""
    table, indices = dataset.table, dataset.columns["table_index"]
    assert options.date is not None
    segments = table.read_labels(options.by) if options.by else pl.Series([""] * len(table))
    keys = pl.DataFrame(
        {"date": table.read_dates(options.date), "segment": segments.cast(pl.String)}
    )
    columns = {"y": dataset.y, **dataset.row_arguments}
    if (offset := columns.pop("offset", None)) is not None:
        outputs = np.atleast_2d(offset.T)
        columns |= {f"{_OFFSET_PREFIX}{index}": output for index, output in enumerate(outputs)}
    values = [_convert_to_series(name, array) for name, array in columns.items()]
    rows = keys[indices].with_columns(pl.lit(True).alias("is_usable"), *values)
    if options.clusters:  # the loader's codes differ between files
        rows = rows.with_columns(clusters=table.read_labels(options.clusters).gather(indices))
    rows = rows.hstack(dataset.X.rename(lambda name: FEATURE_PREFIX + name))
    rows = rows.with_columns(pl.col(pl.Enum).cast(pl.String))

    excluded_rows = keys[dataset.invalid_indices].drop_nulls().with_columns(is_usable=False)
    return pl.concat([rows, excluded_rows], how="diagonal")


def convert_to_dataset(rows: pl.DataFrame, table: Table, log: bool) -> Dataset:
    """Return usable `rows` in the form that the library takes."""
    features = {}
    for column in rows.select(pl.selectors.starts_with(FEATURE_PREFIX)):
        dtype = column.dtype
        if dtype == pl.String:  # labels such as "1" must not be read as numbers
            dtype = pl.Enum(column.drop_nulls().unique().sort())
        features[column.name.removeprefix(FEATURE_PREFIX)] = column.cast(dtype)
    columns = {name: rows[name].to_numpy() for name in _ROLE_COLUMNS if name in rows.columns}
    if (offsets := rows.select(pl.selectors.starts_with(_OFFSET_PREFIX))).width:
        columns["offset"] = offsets.to_numpy() if offsets.width > 1 else offsets.to_numpy()[:, 0]
    return Dataset(table, pl.DataFrame(features), columns, log, None, np.zeros(0, np.int64))


def find_labeled_rows(rows: pl.DataFrame) -> pl.Series:
    """Return the mask of the rows with an outcome and, if the stream has them, a prediction."""
    names = [name for name in rows.columns if name == "y" or name.startswith(_OFFSET_PREFIX)]
    return rows.select(pl.all_horizontal(pl.col(names).is_not_null())).to_series()


def sort_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort by date, and within a day by a hash, so that the order of arrival has no effect."""
    return rows.sort("date", _drop_provenance(rows).hash_rows())


def compute_digest(rows: pl.DataFrame) -> str:
    """Return a hash of `rows` that ignores their order, and is the same in any Polars version."""
    content = _drop_provenance(rows)
    text = content.sort(content.columns).write_csv(float_scientific=True, float_precision=12)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def find_last_regular_date(rows: pl.DataFrame) -> date:
    """Return the latest date, ignoring a few rows that follow the others after a long gap."""
    dates = rows["date"].sort()
    gaps = dates.diff().slice(1)
    regular_gap: Any = gaps.head(-_MAX_OUTLYING_ROWS).max() or _MIN_OUTLIER_GAP
    for index in range(max(len(gaps) - _MAX_OUTLYING_ROWS, _MAX_OUTLYING_ROWS), len(gaps)):
        if gaps[index] > max(_MIN_OUTLIER_GAP, 2 * regular_gap):
            return date.fromisoformat(str(dates[index]))
    return date.fromisoformat(str(dates[-1]))


def merge_rows(stored: pl.DataFrame | None, file_rows: pl.DataFrame) -> MergedRows:
    """Return the rows of the file `file_rows`, and the `stored` rows that it does not supersede.

    Rows have no identifier, so they are matched by content. A file supersedes the rows that it
    repeats or corrects. If it is an up-to-date export of a date range, which it shows by repeating
    most stored rows of that range, it supersedes all of them.
    """
    file_digest = compute_digest(file_rows)
    file_rows = file_rows.with_columns(file_digest=pl.lit(file_digest), is_late=False)
    if stored is None or stored.is_empty() or file_rows.is_empty():
        rows = file_rows if stored is None or len(file_rows) else stored
        return MergedRows(sort_rows(rows), False)
    content_names = [name for name in _drop_provenance(stored).columns if name != "date"]
    input_names = ["segment", *(name for name in content_names if name.startswith(FEATURE_PREFIX))]
    by_content, by_inputs, by_outcome = (
        _Matcher(stored, file_rows, names)
        for names in (content_names, input_names, ["segment", "y"])
    )
    is_equal, is_repeat = by_content.match_rows()
    is_recognized = is_equal | by_inputs.match_whole_days()
    for matcher in (by_inputs, by_outcome):
        if matcher.collision_rate <= _MAX_REPEAT_COLLISION_RATE:
            is_recognized |= matcher.match_rows()[0]
    export = _find_export(stored, file_rows, is_recognized)

    if by_content.collision_rate > _MAX_REPEAT_COLLISION_RATE:
        is_same_file = (stored["file_digest"] == file_digest).to_numpy()
        is_equal, is_repeat = by_content.match_rows(export.is_covered | is_same_file)
    has_outcome = find_labeled_rows(stored).to_numpy()
    is_labeled = find_labeled_rows(file_rows).to_numpy()
    is_superseded = is_equal | export.is_deleted
    is_correctable = ~has_outcome | export.is_covered
    is_correctable |= by_inputs.collision_rate <= _MAX_CORRECTION_COLLISION_RATE
    is_superseded |= by_inputs.match_rows(~is_equal & is_correctable, ~is_repeat & is_labeled)[0]
    # An older file must not erase an outcome that has arrived since.
    _, is_outdated = by_inputs.match_rows(~is_superseded & has_outcome, ~is_repeat & ~is_labeled)

    is_late = (file_rows["date"] <= find_last_regular_date(stored)).to_numpy()
    is_late = is_late & (not export.is_deleted.any())
    was_late = by_content.match_rows(stored["is_late"].to_numpy())[1]
    file_rows = file_rows.with_columns(is_late=is_late & (~is_repeat | was_late))
    new_rows = file_rows.filter(~is_outdated).select(stored.columns)
    rows = pl.concat([stored.filter(~is_superseded), new_rows])
    return MergedRows(sort_rows(rows), export.is_complete)


class _Matcher:
    """Pairs of a stored and a present row that agree on the date and on the columns `names`."""

    def __init__(self, stored: pl.DataFrame, file_rows: pl.DataFrame, names: list[str]) -> None:
        self._dates = stored["date"], file_rows["date"]
        self._keys = [rows.select("date", *names).hash_rows() for rows in (stored, file_rows)]
        # Clusters would hide collisions, since by default they are the days.
        usable_rows = stored.filter("is_usable").select(names).drop("clusters", strict=False)
        key_counts = usable_rows.hash_rows().unique_counts().cast(pl.Float64)
        equal_pair_count = float((key_counts * (key_counts - 1)).sum())
        pair_probability = (equal_pair_count + 1) / max(len(usable_rows), 1) ** 2
        self.collision_rate = pair_probability * len(stored) / stored["date"].n_unique()

    def match_rows(
        self, stored_mask: BoolArray | None = None, file_mask: BoolArray | None = None
    ) -> tuple[BoolArray, BoolArray]:
        """Return the masks of the paired stored and present rows, among those of the two masks."""
        frames = []
        for keys, mask in zip(self._keys, (stored_mask, file_mask), strict=True):
            frame = keys.to_frame("key").with_row_index().filter(True if mask is None else mask)
            frames.append(frame.with_columns(occurrence=pl.int_range(pl.len()).over("key")))
        pairs = frames[0].join(frames[1], on=["key", "occurrence"])
        is_stored_paired, is_file_paired = (np.zeros(len(keys), bool) for keys in self._keys)
        is_stored_paired[pairs["index"].to_numpy()] = True
        is_file_paired[pairs["index_right"].to_numpy()] = True
        return is_stored_paired, is_file_paired

    def match_whole_days(self) -> BoolArray:
        """Return the mask of the stored rows on days of several rows that are all paired."""
        frame = pl.DataFrame({"date": self._dates[0], "is_paired": self.match_rows()[0]})
        is_whole = (pl.col("is_paired").all() & (pl.len() > 2)).over("date")
        return frame.select(is_whole).to_series().to_numpy()


class _Export(NamedTuple):
    is_covered: BoolArray  # the stored rows in the date range that the file exports
    is_deleted: BoolArray  # those of them that it supersedes even if it lacks them
    is_complete: bool


def _find_export(
    stored: pl.DataFrame, file_rows: pl.DataFrame, is_recognized: BoolArray
) -> _Export:
    """Return the range of stored rows that `file_rows` exports again; it may be empty."""
    empty_mask = np.zeros(len(stored), bool)
    dates, file_dates = stored["date"].to_numpy(), file_rows["date"].to_numpy()
    days, day_indices = np.unique(dates, return_inverse=True)
    is_repeated_day = np.bincount(day_indices, is_recognized) > np.bincount(day_indices) / 2
    if not is_repeated_day.any():
        return _Export(empty_mask, empty_mask, False)
    first_date, last_date = days[is_repeated_day][0], file_dates.max()
    has_start = bool(file_dates.min() <= dates[int(_START_QUANTILE * len(dates))])
    is_covered = (has_start | (dates >= first_date)) & (dates <= last_date)
    min_fraction = _MIN_COMPLETE_EXPORT_FRACTION if has_start else _MIN_EXPORT_FRACTION
    if is_recognized[is_covered].mean() < min_fraction:
        return _Export(empty_mask, empty_mask, False)
    last_stored_date = np.datetime64(find_last_regular_date(stored))
    if last_date < last_stored_date or is_recognized.sum() < _MIN_EXPORT_ROWS:
        return _Export(is_covered, empty_mask, False)
    # An export may begin within a day, and may predate the rows that arrived late on their own.
    is_deleted = has_start | (is_covered & (dates > first_date))
    is_deleted &= ~stored["is_late"].to_numpy() | (has_start and last_date > last_stored_date)
    return _Export(is_covered, is_deleted, has_start)


def _convert_to_series(name: str, values: Any) -> pl.Series:
    if values.dtype.kind in "OU":
        return pl.Series(name, values.tolist(), pl.String)
    return pl.Series(name, values.astype(np.float64) + 0.0, nan_to_null=True)


def _drop_provenance(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.drop(_PROVENANCE_COLUMNS, strict=False)
