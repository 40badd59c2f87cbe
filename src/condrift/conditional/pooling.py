"""The reference and a batch as one sample, with the much larger of the two subsampled."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from condrift._stats.clusters import compact_codes
from condrift._stats.design import Design, build_design
from condrift._stats.families import GAUSSIAN, Family
from condrift._stats.seeding import generate_tie_break_keys, get_fixed_permutation
from condrift._typing import FloatArray, IntArray
from condrift._validation.arrays import take_array_rows
from condrift._validation.dataset import Dataset
from condrift._validation.features import Schema

# Beside n rows, the other sample keeps 1,000 + 2n. Unlimited rows would narrow an interval by
# less than a fifth, and by less than a tenth up to n = 350.
_MIN_KEPT_ROWS = 1000
_MAX_SIZE_RATIO = 2
_MIN_KEPT_ROWS_PER_CATEGORY = 30  # of the batch, so that a small segment is still tested
_OPTIONAL_ARRAYS = ("offset", "clusters", "weights", "exposure", "prediction")


@dataclass
class Sample:
    """The rows of the reference or of a batch, in the order in which they were given."""

    values: FloatArray  # (features, rows): the schema's features, then the surfaces' predictions
    y: FloatArray
    row_indices: IntArray  # in the dataset
    offset: FloatArray | None
    clusters: IntArray | None
    weights: FloatArray | None
    exposure: FloatArray | None
    prediction: FloatArray | None = None  # of a deployed model, on the scale of y

    @classmethod
    def from_dataset(cls, dataset: Dataset, predictions: FloatArray | None = None) -> Self:
        values = dataset.features.values.T
        return cls(
            values if predictions is None else np.concatenate([values, predictions]),
            dataset.y,
            np.arange(len(dataset)),
            dataset.offset,
            dataset.clusters,
            dataset.sample_weight,
            dataset.exposure,
        )

    def __len__(self) -> int:
        return len(self.y)

    def take(self, indices: IntArray) -> Self:
        arrays = {
            name: array[indices]
            for name in ("y", "row_indices", *_OPTIONAL_ARRAYS)
            if (array := getattr(self, name)) is not None
        }
        return replace(self, values=take_array_rows(self.values.T, indices).T, **arrays)

    @cached_property
    def random_order(self) -> IntArray:
        """A fixed permutation that keeps each cluster contiguous, so that a prefix is a sample."""
        if self.clusters is None:
            return get_fixed_permutation(len(self))
        keys = generate_tie_break_keys(int(self.clusters.max()) + 1)[self.clusters]
        return np.argsort(keys, kind="stable")

    def count_useful_rows(self, other: Sample) -> int:
        """Return the number of rows beyond which a comparison with `other` gains little."""
        row_count = _MIN_KEPT_ROWS + _MAX_SIZE_RATIO * len(other)
        if self.clusters is None or other.clusters is None or len(self) <= row_count:
            return row_count
        cluster_count = _MIN_KEPT_ROWS // 4 + _MAX_SIZE_RATIO * len(np.unique(other.clusters))
        return max(row_count, cluster_count * len(self) // len(np.unique(self.clusters)))

    def restrict_to_support(self, other: Sample, feature: int, *, is_categorical: bool) -> Self:
        """Return the rows whose `feature` lies within the values that it takes in `other`."""
        values, support = self.values[feature], other.values[feature]
        if is_categorical:
            return self.take(np.isin(values, np.unique(support)).nonzero()[0])
        is_inside = (values >= np.fmin.reduce(support)) & (values <= np.fmax.reduce(support))
        return self.take((is_inside | (np.isnan(values) & np.isnan(support).any())).nonzero()[0])


@dataclass(kw_only=True)
class PooledSample(Sample):
    """Reference rows and batch rows. Cluster codes have no gaps, and no cluster has both labels.

    `outcomes.encode_outcome` sets `family`, puts `offset` on the scale of its link, and divides
    `y` by `exposure`, which then is part of `weights`.
    """

    label: FloatArray  # 1 for the batch
    schema: Schema
    family: Family = GAUSSIAN
    given_y: FloatArray | None = None  # if `y` is the indicator of a class, or a rate
    has_shifted_ties: bool = False  # `offset` moves the values of a discrete `y` in the batch alone
    # Shared with the copies that have another outcome, so that their `values` are encoded once.
    encoded_values: list[tuple[FloatArray, Design]] = field(default_factory=list)

    @classmethod
    def from_samples(cls, reference: Sample, batch: Sample, schema: Schema) -> Self:
        if len(reference) > (row_count := reference.count_useful_rows(batch)):
            reference = reference.take(np.sort(reference.random_order[:row_count]))
        if len(batch) > (row_count := batch.count_useful_rows(reference)):
            batch = batch.take(_subsample_batch(batch, row_count, reference, schema))
        start, end = len(reference), len(reference) + len(batch)
        values, label = np.empty((len(batch.values), end)), np.zeros(end)
        values[:, :start], values[:, start:], label[start:] = reference.values, batch.values, 1.0
        arrays: dict[str, Any] = {}
        for name in ("y", "row_indices", *_OPTIONAL_ARRAYS):
            parts = [getattr(reference, name), getattr(batch, name)]
            if parts[0] is None and parts[1] is None:
                arrays[name] = None
                continue
            default = float(name == "weights")
            for index, size in enumerate((start, end - start)):
                parts[index] = np.full(size, default) if parts[index] is None else parts[index]
            if name == "clusters":
                arrays[name] = compact_codes(np.concatenate([parts[0], -1 - parts[1]]))
            else:
                arrays[name] = np.concatenate(parts)
        return cls(values, **arrays, label=label, schema=schema)

    @cached_property
    def batch_size(self) -> int:
        return int(np.count_nonzero(self.label))

    @property
    def reference_size(self) -> int:
        return len(self) - self.batch_size

    @property
    def categorical(self) -> tuple[int, ...]:
        return self.schema.categorical_indices

    @cached_property
    def design(self) -> Design:
        if not self.encoded_values or self.encoded_values[0][0] is not self.values:
            self.encoded_values[:] = [(self.values, build_design(self.values, self.categorical))]
        return self.encoded_values[0][1]

    @cached_property
    def feature_columns(self) -> list[int]:
        """The indices of the design columns that encode features, not a surface's predictions."""
        feature_count = len(self.schema.columns)
        return [
            index for index, feature in enumerate(self.design.features) if feature < feature_count
        ]

    @property
    def outcome(self) -> FloatArray:
        """`y` minus the offset, if that is additive."""
        is_additive = self.family is GAUSSIAN
        return self.y - self.offset if is_additive and self.offset is not None else self.y

    @property
    def rows_per_unit(self) -> float:
        """The mean number of rows in an independent unit."""
        return 1.0 if self.clusters is None else len(self) / (int(self.clusters.max()) + 1)

    def apply_weights(self, values: FloatArray) -> FloatArray:
        return values if self.weights is None else values * self.weights

    def take(self, indices: IntArray) -> Self:
        subset = super().take(indices)
        subset.values, subset.label = np.ascontiguousarray(subset.values), self.label[indices]
        subset.encoded_values = []
        if self.given_y is not None:
            subset.given_y = self.given_y[indices]
        if subset.clusters is not None:
            subset.clusters = compact_codes(subset.clusters)
        return subset

    def with_weights(self, weights: FloatArray) -> Self:
        """Return the sample with `weights` scaled to sum to Kish's effective size on each side.

        The variance of a weighted sum is then about the sum of its weights, as without weights.
        """
        sides = self.label.astype(np.int64)
        weights = weights / weights.max()
        scales = np.bincount(sides, weights, 2) / (np.bincount(sides, weights**2, 2) + 1e-300)
        weights = weights * scales[sides]
        return replace(self, weights=None if np.allclose(weights, 1) else weights)


def _subsample_batch(batch: Sample, row_count: int, reference: Sample, schema: Schema) -> IntArray:
    """Return `row_count` random rows, and more of each reference category that has few of them."""
    order = batch.random_order
    is_kept = np.arange(len(order)) < row_count
    for feature in schema.categorical_indices if batch.clusters is None else ():
        codes = batch.values[feature].take(order).astype(np.int64)
        counts = np.bincount(codes)
        is_rare = (
            np.bincount(codes[:row_count], minlength=len(counts)) < _MIN_KEPT_ROWS_PER_CATEGORY
        )
        is_rare &= np.isin(np.arange(len(counts)), reference.values[feature])
        # The rows are in random order, so a prefix of this length holds about the minimum.
        prefixes = is_rare * len(order) * _MIN_KEPT_ROWS_PER_CATEGORY // np.maximum(counts, 1)
        is_kept |= np.arange(len(order)) < prefixes[codes]
    return np.sort(order[is_kept])
