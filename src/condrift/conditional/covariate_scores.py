"""The statistics of the test of P(x).

Each feature contributes scores: a number its location and dispersion, a category or a missing
value its indicator. Random Fourier features (Rahimi and Recht, 2007) add the dependence between
columns. The scores are built without the sample labels, so a permutation test of them is exact.

The weighted sum of all squared score sums is an MMD, which detects many small changes. The largest
feature statistic detects one large change. The joint statistic is the larger of the two, with both
on the scale of a χ² variable with one degree of freedom.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtrc, chdtri

from condrift._engines.sampling import SubsetSampler, compute_centered_sums
from condrift._stats.clusters import sum_by_cluster
from condrift._stats.gaussian_approximation import (
    build_surrogate_matrix,
    should_use_gaussian_approximation,
)
from condrift._stats.linalg import compute_gram
from condrift._typing import Float32Array, FloatArray
from condrift.conditional.pooling import PooledSample

_JOINT_FREQUENCY_COUNT = 6
_DISPERSION_WEIGHT = 0.5  # of a cosine score in the MMD, relative to any other score
_DISPERSION_PENALTY = 5.0  # on the χ² scale; leaves dispersion about 7% of a feature's alpha
_MAX_GRAM_SCORES = 256  # beyond this many scores, the MMD's null variance comes from a sample
_MATCHED_TAIL_PROBABILITIES = (0.05, 0.002)  # where two χ² scales are made to agree
_MIN_VARIANCE = 1e-6  # per row; a score with less is constant up to rounding


class _Indicators(NamedTuple):
    """The indicator scores of one feature. Only 3 or more categories have the last three fields."""

    feature: int
    score_slice: slice
    penalties: Float32Array | None = None
    pearson_weights: Float32Array | None = None
    pearson_offset: float = 0.0


class CovariateScores:
    """The standardized scores of a pooled sample, and the statistics of their sums.

    The scores are the design columns, the joint sines, the joint cosines, then the cosines of the
    numeric columns. `sums`, with shape (scores, 1), holds their sums over the batch.
    """

    def __init__(self, pool: PooledSample) -> None:
        design, self._feature_count = pool.design, len(pool.schema.columns)
        indices = pool.feature_columns
        self._numeric = [design.features[i] for i in indices if i < design.numeric_count]
        columns = design.columns_float32.take(indices, 0)
        phases = _get_joint_frequencies(len(columns)).dot(columns)
        cosines = np.cos(phases), np.cos(columns[: len(self._numeric)])
        scores = np.concatenate([columns, np.sin(phases), *cosines])
        scores -= (np.add.reduce(scores, 1) / len(pool))[:, None]
        self._weights = np.ones(len(scores), np.float32)
        self._weights[len(columns) + len(phases) :] = _DISPERSION_WEIGHT

        label = pool.label
        if pool.clusters is not None:
            scores = sum_by_cluster(scores, pool.clusters).astype(np.float32)
            label = np.sign(np.bincount(pool.clusters, label)).astype(np.float64)
        unit_count, self._batch_size = len(label), int(np.count_nonzero(label))
        fraction = self._batch_size / unit_count
        variance_factor = fraction * (1 - fraction) * unit_count / (unit_count - 1)
        imbalance = abs(1 - 2 * fraction)
        variances = _standardize_scores(scores, variance_factor, imbalance)
        self._scores, self.sums = scores, scores.dot(label.astype(np.float32))[:, None]
        self._indicators = _group_indicators(pool, indices, len(self._numeric), variances)
        self._set_mmd_moments(variances, variance_factor, imbalance)

    def compute_statistics(self, sums: Float32Array) -> FloatArray:
        """Map `sums` of shape (scores, draws) to the joint statistic, then one row per feature."""
        squares, numeric_count = sums * sums, len(self._numeric)
        statistics = np.zeros((1 + self._feature_count, sums.shape[1]))
        by_feature = statistics[1:]
        dispersion = squares[len(squares) - numeric_count :] - _DISPERSION_PENALTY
        by_feature[self._numeric] = np.maximum(squares[:numeric_count], dispersion)
        for feature, score_slice, penalties, weights, offset in self._indicators:
            block = squares[score_slice]
            if weights is not None and penalties is not None:
                by_feature[feature] = weights.dot(block) + offset
                block = block - penalties
            max_statistics = block[0] if len(block) == 1 else np.maximum.reduce(block)
            np.maximum(by_feature[feature], max_statistics, out=by_feature[feature])
        mmd = self._weights.dot(squares) * self._mmd_slope + self._mmd_offset
        bonferroni_offset = _compute_bonferroni_offset(self._feature_count)
        np.maximum(mmd, np.maximum.reduce(statistics) - bonferroni_offset, out=statistics[0])
        return statistics

    def create_null_sampler(self, seed: int, workers: int) -> Callable[[int, int], FloatArray]:
        """Return a function of (first_draw, draw_count) that computes those draws' statistics."""
        matrix, unit_count, batch_size = self._scores, self._scores.shape[1], self._batch_size
        sampler = SubsetSampler.from_subset_size(unit_count, batch_size, seed)
        label_variance = batch_size * (1 - batch_size / unit_count)
        is_large = should_use_gaussian_approximation(unit_count, label_variance)
        if is_large and self._covariance is not None:
            matrix, probabilities = build_surrogate_matrix(self._covariance.astype(np.float64))
            sampler = SubsetSampler.from_probabilities(probabilities, seed)
        return lambda first_draw, draw_count: self.compute_statistics(
            compute_centered_sums(matrix, sampler, first_draw, draw_count, workers)
        )

    def approximate_test(self, max_feature_statistic: float) -> tuple[float, float]:
        """Return the MMD in null standard deviations, and a joint p-value that needs no draws."""
        if not self._mmd_sd:
            return 0.0, 1.0
        mmd = float(self._weights.dot(self.sums[:, 0] ** 2))
        mmd_pvalue = chdtrc(self._mmd_df, mmd / self._mmd_mean * self._mmd_df)
        max_pvalue = 1 - (1 - chdtrc(1, max_feature_statistic)) ** self._feature_count
        pvalue = float(1 - (1 - min(mmd_pvalue, max_pvalue)) ** 2)
        return (mmd - self._mmd_mean) / self._mmd_sd, pvalue

    def _set_mmd_moments(
        self, variances: Float32Array, variance_factor: float, imbalance: float
    ) -> None:
        scores, weights, self._covariance = self._scores, self._weights, None
        if len(scores) <= _MAX_GRAM_SCORES:
            self._covariance = compute_gram(scores) * variance_factor
            squared_norm = float(weights.dot(self._covariance**2).dot(weights))
        else:
            permutation = np.random.default_rng(0).permutation(len(scores))
            sampled_indices = permutation[: _MAX_GRAM_SCORES // 2]
            covariances = scores[sampled_indices] @ scores.T * variance_factor
            squared_norm = float(weights[sampled_indices] @ covariances**2 @ weights)
            squared_norm *= len(scores) / len(sampled_indices)
        self._mmd_mean = float(weights.dot(variances))
        # The kernel's diagonal enters a sum over a subset linearly, not as a squared normal term.
        diagonal = weights.dot(scores * scores)
        diagonal_squares, unit_count = float(diagonal.dot(diagonal)), len(diagonal)
        diagonal_variation = diagonal_squares - float(diagonal.sum()) ** 2 / unit_count
        variance = 2 * max(squared_norm - variance_factor**2 * diagonal_squares, 0.0)
        variance += imbalance**2 * variance_factor * max(diagonal_variation, 0.0)
        self._mmd_sd = math.sqrt(variance) if variance > _MIN_VARIANCE else 0.0
        self._mmd_df, self._mmd_slope, self._mmd_offset = 1.0, 0.0, 0.0
        if self._mmd_sd:  # Satterthwaite's approximation: a multiple of a χ² variable
            self._mmd_df = 2 * (self._mmd_mean / self._mmd_sd) ** 2
            slope, self._mmd_offset = _match_chi_square_scale(round(self._mmd_df, 1))
            self._mmd_slope = slope * self._mmd_df / self._mmd_mean


def _standardize_scores(
    scores: Float32Array, variance_factor: float, imbalance: float
) -> Float32Array:
    """Scale `scores` in place, and return the null variances of their sums, which are at most 1.

    As in Bernstein's inequality, a score's skewness adds to its variance. Otherwise a rare category
    in a small batch would dominate the null distribution of the maximum.
    """
    squares = scores * scores
    sums_of_squares = np.add.reduce(squares, 1)
    bounded = sums_of_squares + _MIN_VARIANCE * scores.shape[1]
    scales = variance_factor * bounded + imbalance * (np.vecdot(squares, scores) / bounded) ** 2
    scores /= np.sqrt(scales)[:, None]
    variances: Float32Array = variance_factor * sums_of_squares / scales
    return variances


def _group_indicators(
    pool: PooledSample, indices: list[int], start: int, variances: Float32Array
) -> list[_Indicators]:
    """Group the design columns `indices[start:]`, which are indicators, by their feature."""
    encoded_columns = [pool.design.encoding.columns[index] for index in indices[start:]]
    groups = []
    for feature, feature_columns in groupby(encoded_columns, lambda indicator: indicator.feature):
        indicators, column = list(feature_columns), pool.schema.columns[feature]
        score_slice = slice(start, start := start + len(indicators))
        if column.categories is None or len(indicators) == 1:
            groups.append(_Indicators(feature, score_slice))
            continue
        # Each category gets a Bonferroni share of the feature's alpha; missing gets a full one.
        penalty, missing_code = 2 * math.log(2 * len(indicators)), column.missing_code
        penalties, weights = np.array(
            [
                (penalty * (column.value != missing_code), 1 - column.center)
                for column in indicators
            ],
            "f4",
        ).T
        slope, offset = _match_chi_square_scale(
            round(float(weights.dot(variances[score_slice])), 1)
        )
        groups.append(
            _Indicators(feature, score_slice, penalties[:, None], slope * weights, offset)
        )
    return groups


@lru_cache(maxsize=4096)
def _match_chi_square_scale(degrees_of_freedom: float) -> tuple[float, float]:
    """Return the slope and offset that map the upper tail of this χ² to that of χ² with 1."""
    low, high = chdtri(max(degrees_of_freedom, 1.0), _MATCHED_TAIL_PROBABILITIES).tolist()
    unit_low, unit_high = chdtri(1, _MATCHED_TAIL_PROBABILITIES).tolist()
    slope = (unit_high - unit_low) / (high - low)
    return slope, unit_low - slope * low


@lru_cache(maxsize=32)
def _compute_bonferroni_offset(feature_count: int) -> float:
    """Return by how much the largest of that many χ² variables exceeds one, at p = 0.025."""
    return float(chdtri(1, 0.025 / max(feature_count, 1)) - chdtri(1, 0.025))


@lru_cache(maxsize=32)
def _get_joint_frequencies(column_count: int) -> Float32Array:
    """Return fixed unit directions. The first is the diagonal, as features often shift together."""
    if column_count < 2:
        return np.zeros((1, column_count), np.float32)
    directions = np.random.default_rng(0).standard_normal((_JOINT_FREQUENCY_COUNT, column_count))
    directions[0] = 1
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return directions.astype(np.float32)
