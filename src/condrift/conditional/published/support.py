"""The published test's estimate of overlap, from the ranges, categories and means of features."""

from typing import NamedTuple

import numpy as np

from condrift._validation.features import Features

_MAX_OUTSIDE_FRACTION = 0.05  # of a batch outside a column's range, beyond sampling error


class Overlap(NamedTuple):
    overlap: float  # the fraction of the information that the inputs leave
    uncovered: float  # the fraction of the batch outside the range of `limiting_column`
    limiting_column: str | None


class Support:
    """The range, mean and precision of each feature in the reference."""

    def __init__(self, *parts: Features) -> None:
        self._schema = parts[0].schema
        values = np.concatenate([part.values for part in parts]).T.copy()
        self._row_count = values.shape[1]
        self._low = np.fmin.reduce(values, axis=1, initial=np.inf)[:, None]
        self._high = np.fmax.reduce(values, axis=1, initial=-np.inf)[:, None]
        is_missing = np.isnan(values)
        observed_counts = np.maximum(self._row_count - is_missing.sum(axis=1), 1)
        self._is_complete = ~is_missing.any(axis=1)
        values[is_missing] = 0
        self._means = values.sum(axis=1) / observed_counts
        values -= self._means[:, None]
        values[is_missing] = 0
        variances = np.vecdot(values, values) / observed_counts
        is_numeric = np.array([column.categories is None for column in self._schema.columns], bool)
        self._precisions = np.divide(
            is_numeric, variances, np.zeros_like(variances), where=variances > 0
        )

    def measure_overlap(self, batch: Features) -> Overlap:
        values, row_count = batch.values.T.copy(), len(batch)
        if not values.size:
            return Overlap(1.0, 0.0, None)
        # An unseen category has a code above the known ones, so it is out of range too.
        is_outside = values < self._low
        is_outside |= values > self._high
        column_sums = np.add.reduce(values, 1)
        if np.count_nonzero(np.isnan(column_sums)):
            is_missing = np.isnan(values)
            is_outside |= is_missing & self._is_complete[:, None]
            column_sums = np.where(is_missing, self._means[:, None], values).sum(axis=1)

        uncovered, limiting_column = 0.0, None
        max_count = row_count * (_MAX_OUTSIDE_FRACTION + 4 / self._row_count)
        if np.count_nonzero(is_outside) > max_count:
            outside_counts = np.add.reduce(is_outside, 1).tolist()
            if (outside_count := max(outside_counts)) > max_count:
                uncovered = outside_count / row_count
                limiting_column = self._schema.names[outside_counts.index(outside_count)]

        # The squared standardized distance between the means, minus its null expectation.
        differences = column_sums / row_count - self._means
        distance = float((differences * differences).dot(self._precisions))
        distance -= len(column_sums) * (1 / row_count + 1 / self._row_count)
        batch_fraction = row_count / (row_count + self._row_count)
        overlap = (1 - uncovered) / (1 + max(distance, 0) * batch_fraction * (1 - batch_fraction))
        return Overlap(overlap, uncovered, limiting_column)
