"""Means of residuals by group, with standard errors that allow for dependent rows."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from scipy.special import stdtr

from condrift._stats.clusters import compact_codes
from condrift._stats.intervals import compute_student_quantile
from condrift._typing import BoolArray, FloatArray, IntArray
from condrift.conditional import Estimate

OUTLIER_QUANTILE = 0.98
OUTLIER_FACTOR = 10  # times that quantile of the absolute deviations; a lognormal tail stays inside


class MeanEstimate(NamedTuple):
    """An estimate whose error has Student's distribution."""

    value: float
    standard_error: float
    degrees_of_freedom: float = math.inf

    @property
    def statistic(self) -> float:
        """The absolute t statistic against 0."""
        return abs(self.value) / self.standard_error if self.standard_error else 0.0

    @property
    def pvalue(self) -> float:
        """The two-sided p-value against 0."""
        return 2 * float(stdtr(self.degrees_of_freedom, -self.statistic))

    def to_estimate(self, alpha: float) -> Estimate:
        """Return the value with its interval at level 1 − `alpha`."""
        value, standard_error = self.value, self.standard_error
        margin = compute_student_quantile(self.degrees_of_freedom, alpha / 2) * standard_error
        return Estimate(value, value - margin, value + margin, standard_error)


class GroupMeans(NamedTuple):
    """Arrays with one element per group. An empty group has mean 0."""

    means: FloatArray
    standard_errors: FloatArray
    degrees_of_freedom: FloatArray
    fractions: FloatArray  # of the total weight
    row_counts: IntArray

    def get_estimate(self, group: int) -> MeanEstimate:
        return MeanEstimate(*(float(array[group]) for array in self[:3]))


@dataclass(frozen=True)
class Residuals:
    """One value per row, and what the reference shows about their variance."""

    values: FloatArray
    weights: FloatArray
    clusters: IntArray | None
    min_sd: float = 0.0  # a few rows can underestimate their own variance
    correlation: float = 0.0  # within a cluster
    reference_unit_count: int = 0

    def estimate_mean(self) -> MeanEstimate:
        """Return the weighted mean of all rows."""
        return self.estimate_group_means(np.zeros(len(self.values), np.int64), 1).get_estimate(0)

    def estimate_group_means(self, groups: IntArray, group_count: int) -> GroupMeans:
        """Return the weighted mean of each group, for codes `groups` below `group_count`.

        The variance is the larger of two estimates: under exchangeable correlation within
        clusters, and the cluster-robust sandwich. Without clusters the sandwich uses blocks of
        √rows consecutive rows (batch means), which covers serial dependence.
        """

        def sum_by_group(values: FloatArray) -> FloatArray:
            return np.bincount(groups, values, group_count).astype(np.float64, copy=False)

        row_count = len(groups)
        scale = max(float(np.abs(self.values).max()), self.min_sd) or 1.0  # squares must be finite
        row_counts = np.bincount(groups, minlength=group_count)
        weight_sums = sum_by_group(self.weights)
        fractions, row_weights = weight_sums / weight_sums.sum(), self.weights / weight_sums[groups]
        means = sum_by_group(row_weights * self.values / scale)
        deviations = self.values / scale - means[groups]
        variances = sum_by_group(row_weights * deviations**2) * _compute_bessel_factor(row_counts)
        variances = variances.clip(max(float(fractions @ variances), (self.min_sd / scale) ** 2))

        unit_codes = self.clusters
        if unit_codes is None:
            unit_codes = np.arange(row_count) // math.isqrt(row_count)
        stratum_codes = compact_codes(unit_codes * group_count + groups)
        group_by_stratum = np.zeros(stratum_codes.max() + 1, np.int64)
        group_by_stratum[stratum_codes] = groups
        stratum_counts = np.bincount(group_by_stratum, minlength=group_count)
        cluster_squares, sandwich_variances = (
            np.bincount(group_by_stratum, np.bincount(stratum_codes, values) ** 2, group_count)
            for values in (row_weights, row_weights * deviations)
        )
        row_squares = sum_by_group(row_weights**2)
        variances *= row_squares + self.correlation * (cluster_squares - row_squares)
        sandwich_variances *= _compute_bessel_factor(stratum_counts)
        standard_errors = scale * np.sqrt(np.maximum(variances, sandwich_variances))
        unit_counts = row_counts
        if self.clusters is not None:
            unit_counts = np.minimum(row_counts, stratum_counts + self.reference_unit_count)
        degrees_of_freedom = np.maximum(unit_counts - 1.0, 1)
        return GroupMeans(means * scale, standard_errors, degrees_of_freedom, fractions, row_counts)


def find_gross_outliers(residuals: FloatArray, min_limit: float) -> BoolArray:
    """Return a mask of the `residuals` far beyond `OUTLIER_QUANTILE`, and beyond `min_limit`."""
    deviations = np.abs(residuals - np.median(residuals))
    rank = int(OUTLIER_QUANTILE * (len(residuals) - 1))
    return np.greater(
        deviations, max(OUTLIER_FACTOR * np.partition(deviations, rank)[rank], min_limit)
    )


def _compute_bessel_factor(sample_sizes: IntArray) -> FloatArray:
    return np.asarray(sample_sizes / np.maximum(sample_sizes - 1.0, 1))
