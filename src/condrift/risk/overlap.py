"""The common support of the source and the target."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from condrift._formatting import Serializable
from condrift._typing import BoolArray, FloatArray, IntArray
from condrift.risk.samples import MIN_ROWS, Samples

# Any sample of a shifted target has some rows beyond those of the source.
MAX_EXTRAPOLATED_FRACTION = 0.05
MAX_DISCRETE_VALUES = 12  # a numeric column with at most this many values is categorical here
MIN_ROWS_PER_DISCRETE_VALUE = 10
FALSE_EXCLUSION_PROBABILITY = 1e-3  # per column, for two samples of one distribution
LARGEST_WEIGHT_COUNT = 5


class Support(NamedTuple):
    is_outside: BoolArray  # per row of both samples
    uncovered_fraction: float  # of the target's weight
    unidentified_fraction: float  # the part of it that a single column excludes
    columns: tuple[str, ...]  # those columns, in decreasing order of excluded rows
    is_nearly_complete: bool


@dataclass(frozen=True)
class Overlap(Serializable):
    """How well the source covers the target.

    Attributes
    ----------
    effective_sample_size
        Kish's effective number of source rows under the weights.
    largest_weights
        The five largest source weights, on a scale with mean 1.
    uncovered_share
        The fraction of the target outside the support of the source.
    columns
        The columns that each exclude target rows, in decreasing order of that count.
    """

    effective_sample_size: float
    largest_weights: tuple[float, ...]
    uncovered_share: float
    columns: tuple[str, ...]

    @classmethod
    def from_masses(cls, masses: FloatArray, support: Support) -> Self:
        """Summarize the source's `masses`, which sum to 1."""
        top_weights = (np.sort(masses)[::-1][:LARGEST_WEIGHT_COUNT] * len(masses)).tolist()
        kish_size = 1 / float(masses @ masses)
        return cls(kish_size, tuple(top_weights), support.uncovered_fraction, support.columns)


def find_common_support(samples: Samples, density_ratio: FloatArray) -> Support:
    """Exclude rows with an extreme `density_ratio`, or with a value that the source lacks."""
    # One source row of this weight would move the estimate by two unweighted standard errors.
    max_ratio = 2 * math.sqrt(samples.source_count)
    max_run_rows = max_ratio * samples.target_count / samples.source_count
    is_unidentified, count_by_column = np.zeros(samples.target_count, bool), {}
    for column, values in zip(samples.schema.columns, samples.feature_values, strict=True):
        source, target = values[samples.source], values[samples.target]
        if column.categories is not None:
            is_excluded = _find_new_categories(source.astype(np.int64), target.astype(np.int64))
        else:
            is_excluded = _find_new_numbers(source, target, max_run_rows, samples.clusters is None)
        if excluded_count := np.count_nonzero(is_excluded):
            count_by_column[column.name] = excluded_count
            is_unidentified |= is_excluded
    is_outside = density_ratio > max_ratio
    is_outside[samples.target] |= is_unidentified
    is_uncovered, weights = is_outside[samples.target], samples.sample_weight[samples.target]
    fraction = float(weights[is_uncovered].sum() / weights.sum())
    is_single_row = np.count_nonzero(is_uncovered) == 1 and fraction <= 1 / MIN_ROWS
    return Support(
        is_outside,
        fraction,
        float(weights[is_unidentified].sum() / weights.sum()),
        tuple(sorted(count_by_column, key=lambda name: -count_by_column[name])),
        fraction <= MAX_EXTRAPOLATED_FRACTION or is_single_row,
    )


def _find_new_categories(source: IntArray, target: IntArray) -> BoolArray:
    """Mark target codes that the source lacks, unless sampling from rare categories explains them.

    The source's singletons estimate the probability of an unseen category (Good, 1953).
    """
    category_count = int(max(source.max(), target.max())) + 1
    source_counts = np.bincount(source, minlength=category_count)
    unseen_counts = np.bincount(target, minlength=category_count) * (source_counts == 0)
    singleton_count = np.count_nonzero(source_counts == 1)
    # Under exchangeability, each row of a category is in the target with this probability.
    target_fraction = len(target) / (len(source) + len(target))
    is_frequent = target_fraction**unseen_counts < FALSE_EXCLUSION_PROBABILITY / category_count
    expected_count = singleton_count * len(target) / len(source)
    if unseen_counts[~is_frequent].sum() > 2 * expected_count + 3 * math.sqrt(expected_count):
        return np.asarray(unseen_counts[target] > 0)
    return np.asarray(is_frequent[target])


def _find_new_numbers(
    source: FloatArray, target: FloatArray, max_run_rows: float, are_rows_independent: bool
) -> BoolArray:
    """Mark target values outside the support of `source`. NaN is a value of its own."""
    support = np.unique(source)
    has_missing = math.isnan(support[-1])
    support, is_missing = support[: len(support) - has_missing], np.isnan(target)
    if not len(support):
        return ~is_missing
    # A continuous column also has few values if it is constant within few clusters.
    max_values = min(MAX_DISCRETE_VALUES, len(source) / MIN_ROWS_PER_DISCRETE_VALUE)
    if are_rows_independent and len(support) <= max_values:
        is_new = ~np.isin(_round_to_single_precision(target), _round_to_single_precision(support))
    else:
        margin = (support[-1] - support[0]) / 2 or 1e-6 * abs(support[0])
        is_new = (target < support[0] - margin) | (target > support[-1] + margin)
        is_new[~is_missing] |= _find_values_in_gaps(support, target[~is_missing], max_run_rows)
    is_new[is_missing] = not has_missing
    return is_new


def _round_to_single_precision(values: FloatArray) -> FloatArray:
    """Round the mantissa, because one of the samples may have been stored as float32."""
    mantissas, exponents = np.frexp(values)
    return np.asarray(np.ldexp(mantissas.astype(np.float32).astype(np.float64), exponents))


def _find_values_in_gaps(support: FloatArray, target: FloatArray, max_run_rows: float) -> BoolArray:
    """Mark long runs of `target` values between two consecutive `support` values (a runs test).

    A smooth density ratio misses such runs. Tied values count once, because they may be one draw.
    """
    values = np.unique(target)
    if not len(values):
        return np.zeros(0, bool)
    max_run_length = math.log(len(values) / FALSE_EXCLUSION_PROBABILITY)
    max_run_length = max(max_run_length / math.log1p(len(support) / len(values)), 2)
    # Early exit: a long run puts two consecutive probes in one gap, which bounds the rows of runs.
    stride = int(max_run_length / 2)
    probes = support.searchsorted(values[::stride])
    tie_count = len(target) - len(values)
    max_rows = 3 * stride * np.count_nonzero(probes[1:] == probes[:-1])
    max_rows += tie_count if max_rows else 0
    if max_rows < min(max_run_rows, len(target) / 3):
        return np.zeros(len(target), bool)
    gap_indices, indices = support.searchsorted(values), values.searchsorted(target)
    value_counts = np.bincount(indices)
    is_in_gap = support.take(gap_indices, mode="clip") != values
    is_in_long_run = is_in_gap & (np.bincount(gap_indices, is_in_gap) > max_run_length)[gap_indices]
    # A run of few rows is only a tail of high weight, unless such runs are frequent.
    if value_counts[is_in_long_run].sum() < len(target) / 3:
        run_row_counts = np.bincount(gap_indices, is_in_gap * value_counts)
        is_in_long_run &= run_row_counts[gap_indices] > max_run_rows
    return np.asarray(is_in_long_run[indices])
