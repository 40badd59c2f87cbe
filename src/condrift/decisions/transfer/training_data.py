"""The arguments of `fit`, validated and split into the target and the sources."""

import difflib
import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from condrift._formatting import suggest_name
from condrift._stats.clusters import compact_codes
from condrift._stats.seeding import hash_rows
from condrift._typing import FloatArray, IntArray
from condrift._validation.arrays import check_finite, check_no_invalid_rows, convert_to_vector
from condrift._validation.dataset import Dataset, read_dataset
from condrift._validation.features import Features
from condrift._validation.labels import encode_labels, split_rows_by_group
from condrift.decisions.transfer.forecast import OutcomeScale

NO_ROWS = np.empty(0, np.int64)
_MIN_MISSPELLING_SIMILARITY = 0.8


@dataclass(frozen=True)
class TrainingData:
    """Arrays over all rows of X. ModelRows of weight zero are in neither `target` nor `sources`."""

    scale: OutcomeScale
    y: FloatArray  # log(y) on the scale "log"; class indices on the scale "class"
    offset: FloatArray  # on the link scale, including log(exposure)
    sample_weight: FloatArray | None
    clusters: IntArray | None
    times: FloatArray | None  # ranks
    classes: tuple[Any, ...]
    target: IntArray
    sources: list[IntArray]
    source_names: list[Any]

    @property
    def weights(self) -> FloatArray:
        return np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight

    def get_units(self, indices: IntArray) -> IntArray:
        """Return codes of the independent units of `indices`: their clusters, or the rows."""
        return compact_codes(indices if self.clusters is None else self.clusters[indices])

    def select_sources_before(self, indices: IntArray) -> list[IntArray]:
        """Return each source's rows that are earlier than all of `indices`; without times, all."""
        if self.times is None:
            return self.sources
        start = self.times[indices].min()
        return [source[self.times[source] < start] for source in self.sources]

    def build_dataset(self, features: Features) -> Dataset:
        """Return all rows as the conditional test takes them."""
        dataset = Dataset(features, self.y, None, self.clusters, self.sample_weight)
        if self.scale == "count":
            return replace(dataset, exposure=np.exp(self.offset))
        offset = self.offset if self.offset.any() else None
        return replace(dataset, offset=offset, classes=self.classes or None)

    def merge_copies(self, features: Features) -> TrainingData:
        """Merge identical rows into one weighted row, unless they can be independent replicates.

        Replicates show as equal inputs with different outcomes. Copies add no information.
        """
        groups = [self.target, *self.sources]
        indices = np.concatenate(groups)
        keys = [np.repeat(np.arange(len(groups), dtype=float), [len(group) for group in groups])]
        arguments = [self.offset, self.times, self.clusters]
        keys += [
            column[indices] for column in (*features.values.T, *arguments) if column is not None
        ]
        _, first_indices, inverse = np.unique(
            hash_rows(np.array(keys, np.float64)), return_index=True, return_inverse=True
        )
        originals = indices[first_indices][inverse]
        if len(first_indices) == len(indices) or (self.y[indices] != self.y[originals]).any():
            return self
        weights = np.bincount(originals, self.weights[indices], len(self.y))
        target, *sources = (group[weights[group] > 0] for group in groups)
        return replace(self, sample_weight=weights, target=target, sources=sources)


def read_training_data(
    row_count: int,
    y: Any,
    scale: OutcomeScale,
    target_group: Any,
    *,
    groups: Any = None,
    times: Any = None,
    **row_arguments: Any,
) -> TrainingData:
    """Validate the per-row arguments; `row_arguments` are those of `read_dataset`."""
    classes = () if scale == "class" else None
    if scale != "class":
        y = convert_to_vector(y, "y", row_count)
    dataset = read_dataset(np.zeros(row_count), y, "fit", classes=classes, **row_arguments)
    outcome, weights = dataset.y, dataset.sample_weight
    check_finite(outcome, "y")
    if scale == "log":
        check_no_invalid_rows(outcome <= 0, "y", "zero or negative", "log=True needs y > 0")
        outcome = np.log(outcome)
    elif scale == "count":
        check_no_invalid_rows(outcome < 0, "y", "negative", "a count must be at least 0")
    if dataset.clusters is not None:
        check_codes(dataset.clusters, "clusters")
    is_active = np.ones(row_count, bool)
    if weights is not None:
        check_finite(weights, "sample_weight")
        if not (is_active := weights > 0).any():
            raise ValueError("sample_weight is zero for all rows; expected a positive weight")
    rows_by_label = {
        label: indices[is_active[indices]]
        for label, indices in read_groups(groups, target_group, row_count).items()
    }
    target = rows_by_label.pop(target_group, NO_ROWS)
    rows_by_source = {label: indices for label, indices in rows_by_label.items() if len(indices)}
    return TrainingData(
        scale,
        outcome,
        read_offset(dataset.offset, dataset.exposure, row_count),
        weights,
        dataset.clusters,
        None if times is None else read_times(times, row_count),
        dataset.classes or (),
        target,
        list(rows_by_source.values()),
        list(rows_by_source),
    )


def read_groups(groups: Any, target_group: Any, row_count: int) -> dict[Any, IntArray]:
    """Return the row indices of each label. Without `groups`, all rows have the label None."""
    if groups is None and target_group is None:
        return {None: np.arange(row_count)}
    if groups is None:
        raise ValueError(
            f"target_group={target_group!r} needs fit(X, y, groups=...). Inside "
            "GridSearchCV or a Pipeline, groups arrives only after "
            "sklearn.set_config(enable_metadata_routing=True)"
        )
    if target_group is None:
        raise ValueError("groups was given, so target_group must name the one to predict for")
    partition = split_rows_by_group(groups, "groups", row_count, allow_missing=True)
    check_codes(partition.codes, "groups")
    return dict(zip(partition.labels, partition.row_indices, strict=True))


def check_absent_target(target_group: Any, labels: list[Any], *, is_allowed: bool) -> None:
    """Raise or warn if a `target_group` without rows may be a misspelling of one of `labels`."""

    def normalize_label(label: Any) -> str:
        return re.sub(r"[\s_-]+|\.0$", "", str(label).casefold())

    message = f"target_group={target_group!r} has no rows in groups. "
    message += suggest_name(target_group, labels)
    key, keys = normalize_label(target_group), set(map(normalize_label, labels))
    if not is_allowed or key in keys:
        raise ValueError(message)
    # Numbered labels, such as "site 12" and "site 13", are similar without being misspellings.
    close_keys = difflib.get_close_matches(key, keys, cutoff=_MIN_MISSPELLING_SIMILARITY)
    if any(re.sub(r"\d", "", close_key) != re.sub(r"\d", "", key) for close_key in close_keys):
        warnings.warn(f"{message} It is predicted as a new group.", stacklevel=4)


def read_offset(offset: Any, exposure: Any, row_count: int) -> FloatArray:
    """Return `offset` + log(`exposure`); an absent argument contributes zero."""
    total_offset = np.zeros(row_count)
    if offset is not None:
        total_offset += convert_to_vector(offset, "offset", row_count)
        check_finite(total_offset, "offset")
    if exposure is not None:
        exposure = convert_to_vector(exposure, "exposure", row_count)
        check_finite(exposure, "exposure")
        check_no_invalid_rows(exposure <= 0, "exposure", "zero or negative", "expected above 0")
        total_offset += np.log(exposure)
    return total_offset


def read_times(times: Any, row_count: int) -> FloatArray:
    """Return the dense ranks of `times`, which are numbers or dates."""
    codes, labels = encode_labels(times, "times", row_count)
    check_codes(codes, "times")
    if any(isinstance(label, (str, bytes)) for label in labels):
        raise TypeError("times must be numbers or dates, not text, which may not sort by time")
    return np.unique(np.array(labels, object), return_inverse=True)[1][codes].astype(np.float64)


def check_codes(codes: IntArray, name: str) -> None:
    check_no_invalid_rows(codes < 0, name, "missing", "fill or drop them")
