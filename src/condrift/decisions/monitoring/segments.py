"""Search for segments in which a deployed model is biased. It needs no overlap."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtr

from condrift._typing import FloatArray, IntArray
from condrift._validation.features import Column, Features
from condrift.conditional import Carrier
from condrift.decisions.monitoring.residuals import Residuals

BIN_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
MIN_SEGMENT_ROWS = 5
MIN_SEGMENT_STATISTIC = 3.0  # |t| from which a segment counts towards the saving
MIN_REFERENCE_STATISTIC = 2.0  # |t| from which a segment's bias in the reference is subtracted
RANGE_MARGIN = 1.0  # reference SDs beyond the reference's range, from which a value is new
MAX_CARRIERS = 3


class Partition(NamedTuple):
    """A division of the rows by one column."""

    column: str
    names: Sequence[str]  # of each group
    groups: IntArray
    reference_groups: IntArray | None  # None if group 0 holds the known values and is not tested


@dataclass(frozen=True)
class SegmentBias:
    """The strongest evidence that the bias differs between segments."""

    score: float = -math.inf
    pvalue: float = 1.0  # Bonferroni-adjusted for all segments
    size: float = 0.0  # root of the mean squared error that the best partition explains
    carriers: tuple[Carrier, ...] = ()


class ReferenceSupport:
    """The values of each column that the reference has."""

    def __init__(self, features: Features) -> None:
        self._limits = []
        for column, values in zip(features.schema.columns, features.values.T, strict=True):
            observed = values[~np.isnan(values)]
            low, high = (observed.min(), observed.max()) if len(observed) else (math.inf, -math.inf)
            margin = 0.0
            if column.categories is None and high > low:
                margin = RANGE_MARGIN * (high - low) * np.std((observed - low) / (high - low))
            self._limits.append((low - margin, high + margin, len(observed) < len(values)))
        self._codes = {
            index: np.unique(features.values[:, index])
            for index, column in enumerate(features.schema.columns)
            if column.categories is not None
        }

    def partition_new_values(self, features: Features) -> Iterator[Partition]:
        """Yield a partition for each column that has enough values outside the range."""
        for index, column in enumerate(features.schema.columns):
            values, (low, high, has_missing) = features.values[:, index], self._limits[index]
            if column.categories is None:
                groups = (values < low) + 2 * (values > high)
                groups += 0 if has_missing else 3 * np.isnan(values)
                names = [f"< {low:.4g}", f"> {high:.4g}", "is missing"]
            else:
                groups = np.isin(values, self._codes[index], invert=True).astype(np.int64)
                labels = [column.categories[int(code)] for code in np.unique(values[groups > 0])]
                names = [f"= {', '.join(labels[:MAX_CARRIERS])}"]
                names[0] += ", ..." * (len(labels) > MAX_CARRIERS)
            if np.count_nonzero(groups) >= MIN_SEGMENT_ROWS:
                names = ["", *(f"{column.name} {name}" for name in names)]
                yield Partition(column.name, names, groups, None)


def partition_column(column: Column, values: FloatArray, reference_values: FloatArray) -> Partition:
    """Return the partition by category, or by the quantiles of `values`."""
    name = column.name
    if column.categories is not None:
        names = [f"{name} = {category}" for category in column.categories]
        return Partition(name, names, values.astype(np.int64), reference_values.astype(np.int64))
    observed = values[~np.isnan(values)]
    quantiles = np.quantile(observed, BIN_QUANTILES, method="lower") if len(observed) else 0.0
    edges = np.unique(quantiles)
    names = [
        f"{name} <= {edges[0]:.4g}",
        *(f"{low:.4g} < {name} <= {high:.4g}" for low, high in pairwise(edges)),
        f"{name} > {edges[-1]:.4g}",
        f"{name} is missing",
    ]
    groups, reference_groups = (
        np.searchsorted(edges, array) + np.isnan(array) for array in (values, reference_values)
    )
    return Partition(name, names, groups, reference_groups)


def find_biased_segments(
    partitions: Sequence[Partition],
    residuals: Sequence[Residuals],
    reference_residuals: Sequence[Residuals],
    alpha: float,
) -> SegmentBias:
    """Test whether any group's mean residual differs from the overall mean, for each output.

    A bias that the group already has in the reference is not a change, and is subtracted.
    """
    carriers: list[Carrier] = []
    test_count, min_pvalue, max_statistic, rms_bias = 0, 1.0, 0.0, 0.0
    for partition in partitions:
        for output, reference_output in zip(residuals, reference_residuals, strict=True):
            summary = output.estimate_group_means(partition.groups, len(partition.names))
            is_tested = (summary.row_counts >= MIN_SEGMENT_ROWS) & (summary.standard_errors > 0)
            if partition.reference_groups is None:
                biases = np.abs(summary.means - summary.means[0])
                is_tested[0] = False
            else:
                deviations = summary.means - summary.fractions @ summary.means
                known_biases = _estimate_reference_deviations(reference_output, partition)
                known_biases = (np.sign(deviations) * known_biases).clip(0)
                biases = (np.abs(deviations) - known_biases).clip(0)
            if not is_tested.any():
                continue
            statistics = np.divide(
                biases, summary.standard_errors, out=np.zeros(len(biases)), where=is_tested
            )
            pvalues = 2 * stdtr(summary.degrees_of_freedom, -statistics)
            test_count += int(is_tested.sum())
            min_pvalue = min(min_pvalue, float(pvalues.min()))
            max_statistic = max(max_statistic, float(statistics.max()))
            indices = np.flatnonzero(statistics >= MIN_SEGMENT_STATISTIC)
            unbiased_fractions = summary.fractions[indices] * (1 - statistics[indices] ** -2.0)
            rms_bias = max(rms_bias, math.hypot(*biases[indices] * np.sqrt(unbiased_fractions)))
            if len(indices):
                index = int(statistics.argmax())
                shift = summary.get_estimate(index).to_estimate(alpha)
                score = float(statistics[index])
                carriers.append(Carrier(partition.names[index], partition.column, score, shift))
    if not test_count:
        return SegmentBias()
    carriers.sort(key=lambda carrier: -carrier.score)
    score = max_statistic**2 / 2 - math.log(test_count)
    pvalue = min(min_pvalue * test_count, 1)
    return SegmentBias(score, pvalue, rms_bias, tuple(carriers[:MAX_CARRIERS]))


def _estimate_reference_deviations(residuals: Residuals, partition: Partition) -> FloatArray:
    """Return each group's mean minus the overall mean in the reference; 0 if insignificant."""
    assert partition.reference_groups is not None
    summary = residuals.estimate_group_means(partition.reference_groups, len(partition.names))
    deviations = summary.means - summary.fractions @ summary.means
    is_significant = np.abs(deviations) > MIN_REFERENCE_STATISTIC * summary.standard_errors
    return np.where(is_significant & (summary.row_counts > 0), deviations, 0.0)
