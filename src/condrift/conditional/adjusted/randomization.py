"""The conditional randomization null: labels are redrawn from the fitted propensity."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
lazy from scipy.special import logsumexp

from condrift._engines.sampling import SubsetSampler, compute_centered_sums
from condrift._stats.clusters import compute_cluster_variances, sum_by_cluster
from condrift._stats.gaussian_approximation import (
    build_surrogate_matrix,
    should_use_gaussian_approximation,
)
from condrift._stats.linalg import compute_gram
from condrift._typing import Float32Array, FloatArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.bayes_factor import LogBayesFactor
from condrift.conditional.adjusted.nuisance.partition import PooledFit
from condrift.conditional.adjusted.score_matrix import ScoreMatrix

_MAX_DRAWS_PER_CHUNK = 4096
_MAX_ROWS_PER_CHUNK = 2048


class NullModel(Protocol):
    """Scores have the shape (1 + interfaces, ...), with the joint statistic first."""

    interfaces: tuple[str, ...]
    observed: list[float]

    def draw_scores(self, seed: int, start: int, draw_count: int, workers: int) -> FloatArray: ...


class RandomizationNull:
    """The scores of one outcome, for the observed labels and for redrawn ones.

    With `is_heteroscedastic`, the variance of a score may differ between the samples under the
    null, and a sum is scaled down if its sandwich variance exceeds that of the draws.
    """

    def __init__(self, fit: PooledFit, matrix: ScoreMatrix, *, is_heteroscedastic: bool) -> None:
        values, propensity, contrast = _aggregate_units(fit, matrix)
        score_count, label_variances = matrix.score_count, propensity * (1 - propensity)
        scores, terms = values[:score_count], values[score_count:]
        variances = label_variances.astype(np.float32)
        contrast_float32 = contrast.astype(np.float32)
        squared_contrast = contrast_float32 * contrast_float32
        information = fit.information if fit.sample.clusters is None else float(variances.sum())
        self._statistic = LogBayesFactor(matrix._replace(values=values), variances, information)

        observed = np.vecdot(values, contrast_float32)
        observed *= math.sqrt((1 - fit.leverage) / fit.variance_inflation)
        if is_heteroscedastic:
            squares = np.square(scores)
            ratios = squares.dot(variances) / (squares.dot(squared_contrast) + 1e-30)
            observed[:score_count] *= np.sqrt(np.minimum(ratios, 1))
        # A sum's variance grows with the rows that a draw puts in the batch, or in one category of
        # it. Its variance term corrects for that, and is linear in the label.
        expected = terms.dot(variances)
        divisors = expected + (0.1 * expected.item(0) / len(variances) + 1e-12)
        if "tails" in matrix.layout.interfaces:
            divisors[-parameters.TAIL_COLUMN_COUNT :] /= parameters.TAIL_STUDENTIZATION
        observed[score_count:] = (terms.dot(squared_contrast) - expected) / divisors
        terms *= (1 - 2 * propensity).astype(np.float32)
        terms /= divisors[:, None]
        if should_use_gaussian_approximation(len(variances), information):
            values, propensity = _approximate_small_rows(values, score_count, propensity)
        self._values, self._propensity = values, propensity
        self.interfaces = matrix.layout.interfaces
        self.observed: list[float] = (
            self._statistic.compute_scores(observed[:, None]).ravel().tolist()
        )

    def draw_scores(self, seed: int, start: int, draw_count: int, workers: int) -> FloatArray:
        sampler, end = SubsetSampler.from_probabilities(self._propensity, seed), start + draw_count
        chunks = []
        for first in range(start, end, _MAX_DRAWS_PER_CHUNK):
            size = min(_MAX_DRAWS_PER_CHUNK, end - first)
            sums = compute_centered_sums(self._values, sampler, first, size, workers)
            chunks.append(self._statistic.compute_scores(sums))
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks, axis=1)


class MixtureNull:
    """The mean Bayes factor of several outcomes, whose draws share their random numbers."""

    def __init__(self, components: Sequence[NullModel]) -> None:
        self._components, self.interfaces = components, components[0].interfaces
        self.observed: list[float] = _average_bayes_factors(
            [null.observed for null in components]
        ).tolist()

    def draw_scores(self, seed: int, start: int, draw_count: int, workers: int) -> FloatArray:
        return _average_bayes_factors(
            [null.draw_scores(seed, start, draw_count, workers) for null in self._components]
        )


def _average_bayes_factors(scores: Sequence[FloatArray | list[float]]) -> FloatArray:
    """Return the log of the mean Bayes factor, from the log Bayes factors `scores`."""
    return np.asarray(logsumexp(scores, axis=0) - math.log(len(scores)))


def _aggregate_units(
    fit: PooledFit, matrix: ScoreMatrix
) -> tuple[Float32Array, FloatArray, FloatArray]:
    """Return the matrix, propensity and contrast of the units that are drawn: rows or clusters."""
    rows, sample, values, score_count = fit.rows, fit.sample, matrix.values, matrix.score_count
    if (clusters := sample.clusters) is None:
        if sample.weights is None:
            return values, rows.propensity, rows.contrast
        values *= sample.weights.astype(np.float32)
        values[score_count:] *= sample.weights.astype(np.float32)
        return values, rows.propensity, rows.contrast / sample.weights
    counts = np.bincount(clusters)
    totals = np.bincount(clusters, sample.weights)
    propensity = np.bincount(clusters, sample.apply_weights(rows.propensity)) / totals
    # Rows keep their relative contrast within a cluster, so those without overlap count little.
    magnitudes = np.sqrt(np.bincount(clusters, rows.contrast**2) * counts) / totals + 1e-12
    contrast = np.copysign(magnitudes, np.bincount(clusters, sample.label) - 0.5)
    relative = rows.contrast / contrast[clusters]
    terms = np.sqrt(values[score_count:]) * relative
    blocks = [
        sum_by_cluster(values[:score_count] * relative, clusters),
        compute_cluster_variances(terms, clusters, fit.correlation),
    ]
    return np.concatenate(blocks, dtype=np.float32), propensity, contrast


def _approximate_small_rows(
    values: Float32Array, score_count: int, propensity: FloatArray
) -> tuple[Float32Array, FloatArray]:
    """Replace all rows but the largest by a Gaussian surrogate.

    Sums of rare events and of heavy tails are not normal, so the rows that drive them are drawn.
    """
    scores, variances = values[:score_count], (propensity * (1 - propensity)).astype(np.float32)
    spans = [
        slice(start, start + _MAX_ROWS_PER_CHUNK)
        for start in range(0, len(variances), _MAX_ROWS_PER_CHUNK)
    ]
    covariance = sum(
        compute_gram(scores[:, span], variances[span]).astype(np.float64) for span in spans
    )
    precisions = (1 / (np.diagonal(covariance) + 1e-6)).astype(np.float32)[:, None]
    magnitudes = np.concatenate(
        [(np.square(scores[:, span]) * precisions).max(axis=0) for span in spans]
    )
    largest = np.sort(np.argpartition(magnitudes, -parameters.EXACT_ROWS)[-parameters.EXACT_ROWS :])
    exact = values.take(largest, 1)
    surrogate, probabilities = build_surrogate_matrix(
        np.subtract(covariance, compute_gram(exact[:score_count], variances[largest]))
    )
    surrogate = np.pad(surrogate, [(0, len(values) - score_count), (0, 0)])
    return np.hstack([exact, surrogate]), np.concatenate([propensity[largest], probabilities])
