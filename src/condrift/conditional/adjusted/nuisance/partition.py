"""The pooled fit. A large sample is partitioned by its features, with one basis per partition.

The cost then stays linear in the rows, and the fit becomes more flexible as the number of rows
that could expose its error grows.
"""

from typing import NamedTuple

import numpy as np

from condrift._stats.clusters import estimate_intraclass_correlation, sum_by_cluster
from condrift._stats.design import build_design
from condrift._stats.families import BINOMIAL, GAUSSIAN
from condrift._stats.linalg import compute_gram
from condrift._stats.robust import (
    StandardizedOutcome,
    compute_robust_sd,
    standardize_outcome,
    winsorize,
)
from condrift._stats.seeding import get_fixed_permutation
from condrift._typing import Float32Array, FloatArray, IntArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.nuisance.fit import RowFits, fit_partition
from condrift.conditional.pooling import PooledSample


class PartitionBasis(NamedTuple):
    rows: slice
    basis: Float32Array  # as in `PropensityFit`
    weighted_basis: Float32Array


class PooledFit(NamedTuple):
    sample: PooledSample  # in the order of `rows`
    order: IntArray | slice  # the indices of those rows in the sample that was given
    outcome: StandardizedOutcome
    rows: RowFits
    bases: list[PartitionBasis]
    information: float  # the sum of `rows.weights`
    contrast_mass: float  # Σ contrast × label: the denominator of a mean shift
    leverage: float  # the fraction of a sum's variance that the projection removes
    variance_inflation: float  # allows for the bias of omitted terms
    correlation: float  # of residuals within a cluster


def fit_nuisance_models(sample: PooledSample, *, fit_scale: bool) -> PooledFit | None:
    """Return the fit of all partitions, or None if there are too many features for the rows."""
    outcome = standardize_outcome(sample.outcome)
    sizes = [len(sample)]
    order: IntArray | slice = slice(None)
    fit_scale = fit_scale and sample.family is not BINOMIAL and sample.exposure is None
    if (partition_count := _count_partitions(sample)) > 1:
        partitions = _split_rows(sample, outcome.values, np.arange(len(sample)), partition_count)
        order, sizes = np.concatenate(partitions), [len(indices) for indices in partitions]
        sample, outcome = sample.take(order), outcome._replace(values=outcome.values[order])
    bases, fits, end = [], [], 0
    for size in sizes:
        span, end = slice(end, end + size), end + size
        part = sample if len(sizes) == 1 else sample.take(np.arange(span.start, end))
        fit = fit_partition(
            part, outcome._replace(values=outcome.values[span]), fit_scale=fit_scale
        )
        if fit is None:
            return None
        bases.append(PartitionBasis(span, fit.propensity.basis, fit.propensity.weighted_basis))
        fits.append(fit)
    rows = fits[0].rows
    inflation = _compute_variance_inflation([fit.remaining_bias for fit in fits])
    if len(fits) > 1:
        rows = RowFits(*map(np.concatenate, zip(*(fit.rows for fit in fits), strict=True)))

    contrast_mass = float(rows.contrast.dot(sample.label))
    if sample.family is not GAUSSIAN:
        direction_mass = float(rows.contrast.dot(rows.level_direction))
        rows.level_direction[:] *= contrast_mass / direction_mass if direction_mass > 1e-12 else 0
    information, correlation = float(rows.weights.sum()), 0.0
    leverage = min(_compute_leverage(bases, rows.weights, sample), parameters.MAX_LEVERAGE)
    if sample.clusters is not None:
        limit = parameters.CORRELATION_LIMIT * compute_robust_sd(rows.residuals, outcome.min_sd)
        residuals = winsorize(rows.residuals, limit)
        correlation = estimate_intraclass_correlation(residuals, sample.clusters, leverage)
    return PooledFit(
        sample,
        order,
        outcome,
        rows,
        bases,
        information,
        contrast_mass,
        leverage,
        inflation,
        correlation,
    )


def _compute_variance_inflation(biases: list[float]) -> float:
    """Return 1 plus the squared bias of a sum over partitions, from each one's in standard errors.

    The part that selection on noise causes is independent between partitions. The rest adds up.
    """
    systematic = [max(bias - parameters.BOUNDARY_SELECTION_BIAS, 0) for bias in biases]
    cross_products = sum(systematic) ** 2 - sum(bias**2 for bias in systematic)
    return 1 + (sum(bias**2 for bias in biases) + cross_products) / len(biases)


def _count_partitions(sample: PooledSample) -> int:
    if len(sample) < 2 * parameters.MIN_PARTITION_ROWS:
        return 1
    size, category_counts = parameters.PARTITION_ROWS, _count_categories(sample, slice(None))
    is_categorical = len(category_counts) == len(sample.values)
    if is_categorical and sum(category_counts) <= parameters.MAX_CATEGORIES_FOR_LARGE_PARTITIONS:
        size = parameters.LARGE_PARTITION_ROWS
    min_rows = parameters.MIN_ROWS_PER_FEATURE * len(sample.values)
    count_for_categories = min(
        max(category_counts, default=0) // parameters.CATEGORIES_PER_PARTITION,
        len(sample) // max(parameters.MIN_PARTITION_ROWS, min_rows),
    )
    return max(-(-len(sample) // max(size, min_rows)), count_for_categories)


def _count_categories(sample: PooledSample, indices: IntArray | slice) -> list[int]:
    """Return the number of distinct values of each categorical feature in the given rows."""
    codes = (sample.values[feature, indices].astype(np.int64) for feature in sample.categorical)
    return [int(np.count_nonzero(np.bincount(column))) for column in codes]


def _select_split_feature(sample: PooledSample, y: FloatArray, indices: IntArray) -> int:
    """Return a feature with many categories, or the one most related to outcome and label.

    A split along the first kind keeps each category, and its indicator, in one partition.
    """
    category_counts = _count_categories(sample, indices)
    if max(category_counts, default=0) > parameters.CATEGORIES_PER_PARTITION:
        return sample.categorical[int(np.argmax(category_counts))]
    pilot = indices[:: len(indices) // parameters.SPLIT_PILOT_ROWS]
    design = build_design(sample.values.take(pilot, 1), sample.categorical)
    responses = np.array([winsorize(y[pilot], 3), sample.label[pilot]])
    responses -= responses.mean(axis=1, keepdims=True)
    responses /= responses.std(axis=1, keepdims=True) + 1e-12
    scores = ((design.columns @ responses.T) ** 2).sum(axis=1)
    return int(np.bincount(design.features, scores).argmax()) if len(scores) else 0


def _split_rows(
    sample: PooledSample, y: FloatArray, indices: IntArray, partition_count: int
) -> list[IntArray]:
    """Split `indices` recursively into `partition_count` parts of equal size."""
    if partition_count == 1:
        return [indices]
    lower_count = len(indices) * (partition_count // 2) // partition_count
    feature_values = np.zeros(len(indices))
    if len(sample.values):
        feature_values = sample.values[_select_split_feature(sample, y, indices)].take(indices)
        feature_values[np.isnan(feature_values)] = np.inf
    threshold = np.partition(feature_values, lower_count)[lower_count]
    is_lower, tied = feature_values < threshold, (feature_values == threshold).nonzero()[0]
    # Tied rows are ordered by their labels, so they are assigned at random.
    tied = tied[get_fixed_permutation(len(tied))]
    is_lower[tied[: lower_count - np.count_nonzero(is_lower)]] = True
    lower = _split_rows(sample, y, indices.compress(is_lower), partition_count // 2)
    return lower + _split_rows(sample, y, indices.compress(~is_lower), -(-partition_count // 2))


def _compute_leverage(
    bases: list[PartitionBasis], weights: FloatArray, sample: PooledSample
) -> float:
    """Return the mean leverage of the rows or clusters, weighted by their share of the variance."""
    if (clusters := sample.clusters) is None and sample.weights is not None:
        # Sampling weights are not inverse variances, so the projection is oblique.
        removed_variance = 0.0
        for span, basis, weighted_basis in bases:
            row_weights = sample.weights[span].astype(np.float32)
            gram = compute_gram(basis, row_weights * weights[span].astype(np.float32))
            removed_variance += 2 * float(np.vdot(weighted_basis * row_weights, weighted_basis))
            removed_variance -= float(np.vdot(gram, compute_gram(weighted_basis)))
        return max(removed_variance, 0) / float(weights.dot(sample.weights))
    if clusters is None:
        removed_variance = sum(
            float(np.vdot(partition.weighted_basis, partition.weighted_basis))
            for partition in bases
        )
        return removed_variance / float(weights.sum())
    removed_variance, cluster_sizes = 0.0, np.bincount(clusters)
    for span, _, weighted_basis in bases:
        cluster_codes, codes = np.unique(clusters[span], return_inverse=True)
        removed_variance += float(
            (sum_by_cluster(weighted_basis, codes) ** 2 @ cluster_sizes[cluster_codes]).sum()
        )
    return removed_variance / float(weights @ cluster_sizes[clusters])
