"""A scan for a segment of the inputs whose shift is shown to exceed the tolerance.

Averages over the batch can hide a large shift in a few percent of the rows. The segments are
intervals of each numeric feature, all categories, and intersections of two subgroups.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
lazy from scipy.special import ndtri

from condrift._stats.families import BINOMIAL
from condrift._stats.linalg import compute_gram
from condrift._stats.terms import get_pair_indices
from condrift._typing import FloatArray, IntArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.effect_modifiers import (
    EffectModifiers,
    describe_category,
    describe_tail,
)
from condrift.conditional.adjusted.effects import Effects
from condrift.conditional.adjusted.nuisance.partition import PooledFit
from condrift.conditional.adjusted.residuals import Residuals
from condrift.conditional.pooling import PooledSample
from condrift.conditional.results import Carrier

# The sums of the row statistics, as (statistics, segments), and a function that names a segment.
type _Segments = tuple[FloatArray, Callable[[int], tuple[str, str]]]
_MAX_ELEMENTS_PER_CHUNK = 2**20


def find_drifted_segment(
    fit: PooledFit,
    residuals: Residuals,
    modifiers: EffectModifiers,
    effects: Effects,
    tolerance: float,
    *,
    ignore_level: bool,
) -> Carrier | None:
    """Return the most significant segment whose confidence interval lies beyond `tolerance`.

    Its shift must also differ from zero after a Bonferroni correction for the number of segments.
    """
    sample, contrast, weights = fit.sample, fit.rows.contrast, fit.rows.weights
    level = residuals.winsorized_level * fit.rows.level_direction if ignore_level else 0.0
    z, label = (residuals.winsorized - level) / residuals.sd, sample.label
    statistics = np.array(
        [
            contrast,
            weights,
            *(a * b for a in (contrast, weights) for b in (z, label)),
            contrast**2,
            contrast**2 * _compute_relative_variances(fit),
            weights * z * label,
            weights * z * z,
        ]
    )
    families = [
        *_scan_intervals(sample, statistics),
        *_scan_categories(sample, statistics),
        _scan_intersections(sample, modifiers, statistics),
    ]
    sums = np.concatenate([family[0] for family in families], axis=1)
    contrast_sum, weight_sum, numerator, mass, weighted_z, weighted_label = sums[:6]
    # The contrast is centered within each segment, so that local misfit of both models cancels.
    imbalance = contrast_sum / (weight_sum + 1e-12)
    numerator, mass = numerator - imbalance * weighted_z, mass - imbalance * weighted_label
    is_estimable = mass > parameters.MIN_SEGMENT_INFORMATION
    if not is_estimable.any():
        return None
    mass = np.where(is_estimable, mass, np.inf)
    shifts = numerator / mass
    squared_contrast, modelled_variance, batch_z, squared_z = sums[6:]
    # The noise is the largest of the overall, the modelled, and that within the segment's samples.
    between_squares = batch_z**2 / (weighted_label + 1e-12)
    between_squares += (weighted_z - batch_z) ** 2 / (
        np.maximum(weight_sum - weighted_label, 0) + 1e-12
    )
    local_variance = np.maximum((squared_z - between_squares) / (weight_sum + 1e-12), 1)
    variances = np.maximum(squared_contrast * local_variance, modelled_variance)
    errors = np.sqrt(variances * effects.variance_inflation) / mass
    unit, critical = residuals.sd * fit.outcome.unit, effects.critical
    scores = np.abs(shifts) / (errors + 1e-300)
    scores[np.abs(shifts) - critical.two_sided * errors <= tolerance / unit] = 0
    index = int(scores.argmax())
    tail = parameters.SCAN_ALPHA_FRACTION * critical.alpha / (2 * np.count_nonzero(is_estimable))
    # The ratio widens the normal quantile for few degrees of freedom.
    if scores[index] <= ndtri(tail) * critical.two_sided / ndtri(critical.alpha / 2):
        return None
    shift = critical.estimate_difference(shifts.item(index) * unit, errors.item(index) * unit)
    starts = np.cumsum([0, *(family[0].shape[1] for family in families)])
    family_index = int(starts.searchsorted(index, "right")) - 1
    name, column = families[family_index][1](index - int(starts[family_index]))
    return Carrier(name, column, scores.item(index), shift)


def _compute_relative_variances(fit: PooledFit) -> FloatArray:
    """Return the fitted variance of each row's outcome, relative to its weighted mean."""
    rows, variances = fit.rows, np.square(fit.rows.scale)
    if fit.sample.family is BINOMIAL:
        means = fit.outcome.center + fit.outcome.unit * (rows.fitted - rows.level_part)
        variances = np.maximum(BINOMIAL.variance(means), 1e-9)
    return variances * (fit.information / float(variances.dot(rows.weights)))


def _scan_intervals(sample: PooledSample, statistics: FloatArray) -> Iterator[_Segments]:
    """Yield the segments that are runs of quantile bins of a numeric feature."""
    design, row_count = sample.design, len(sample)
    columns = [index for index in sample.feature_columns if index < design.numeric_count]
    bin_count = min(row_count // parameters.MIN_ROWS_PER_SCAN_BIN, parameters.MAX_SCAN_BINS)
    if bin_count < 2:
        return
    edges, (starts, ends) = np.arange(bin_count) * row_count // bin_count, _get_runs(bin_count)
    chunk_size = max(_MAX_ELEMENTS_PER_CHUNK // statistics.size, 1)
    for first in range(0, len(columns), chunk_size):
        chunk = columns[first : first + chunk_size]
        order = design.sort_order.take(chunk, 0)
        cumulative = np.zeros((len(statistics), len(chunk), bin_count + 1))
        cumulative[..., 1:] = np.add.reduceat(statistics.take(order, 1), edges, axis=2).cumsum(2)
        sums = (cumulative.take(ends, 2) - cumulative.take(starts, 2)).reshape(len(statistics), -1)

        def describe_interval(index: int, chunk: list[int] = chunk) -> tuple[str, str]:
            position, run = divmod(index, len(starts))
            column = chunk[position]
            values = design.columns[column].take(design.sort_order[column])
            low = values[edges[starts[run]] - 1] if starts[run] else None
            high = values[edges[ends[run]]] if ends[run] < bin_count else None
            conditions = [
                describe_tail(sample, column, cut_point, is_upper)
                for cut_point, is_upper in ((low, True), (high, False))
                if cut_point is not None
            ]
            if low is not None and low == high:  # the run lies within one tied value
                encoded = design.encoding.columns[column]
                return describe_category(
                    sample, encoded.feature, encoded.center + encoded.scale * low
                )
            return " and ".join(text for text, _ in conditions), conditions[0][1]

        yield sums, describe_interval


@cache
def _get_runs(bin_count: int) -> tuple[IntArray, IntArray]:
    """Return the first bin and the end of each run of 1, 2, 4, ... bins, up to half of all."""
    lengths = [2**power for power in range(bin_count.bit_length() - 1)]
    starts = [
        np.r_[0 : bin_count - length : max(length // 4, 1), bin_count - length]
        for length in lengths
    ]
    ends = [start + length for start, length in zip(starts, lengths, strict=True)]
    return np.concatenate(starts), np.concatenate(ends)


def _scan_categories(sample: PooledSample, statistics: FloatArray) -> Iterator[_Segments]:
    """Yield every category of each feature, including those that the design does not encode."""
    for feature in sample.categorical:
        codes = sample.values[feature].astype(np.int64)
        sums = np.array([np.bincount(codes, values) for values in statistics])
        yield sums, partial(describe_category, sample, feature)


def _scan_intersections(
    sample: PooledSample, modifiers: EffectModifiers, statistics: FloatArray
) -> _Segments:
    """Return the tails and categories of the most important features, alone and in pairs."""
    indices = np.arange(modifiers.slope_count, len(modifiers.columns))
    first_quadrant = modifiers.cut_points.size
    indices = np.delete(indices, slice(first_quadrant, first_quadrant + modifiers.quadrant_count))
    max_count = min(
        len(sample) // parameters.MIN_ROWS_PER_SCAN_BIN, parameters.MAX_INTERSECTED_SUBGROUPS
    )
    indices = indices[np.argsort(-modifiers.importance[indices], kind="stable")[:max_count]]
    subgroups, (first, second) = modifiers.columns[indices], get_pair_indices(len(indices), 0)
    sums = np.empty((len(statistics), len(first)))
    for out, values in zip(sums, statistics.astype(np.float32), strict=True):
        out[:] = compute_gram(subgroups, values)[first, second]

    def describe_intersection(index: int) -> tuple[str, str]:
        members = dict.fromkeys(indices[[first[index], second[index]]].tolist())
        conditions = [modifiers.describe_column(member, sample) for member in members]
        return " and ".join(text for text, _, _ in conditions), conditions[0][1]

    return sums, describe_intersection
