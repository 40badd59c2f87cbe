"""Forward selection of nonlinear terms by score statistics.

With an outcome and a propensity as responses, this is the double selection of Belloni,
Chernozhukov and Hansen (2014).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from condrift._engines import engine
from condrift._stats.clusters import sum_by_cluster
from condrift._stats.design import Design
from condrift._stats.linalg import orthonormalize_columns, select_kernels
from condrift._stats.robust import compute_kurtosis
from condrift._stats.terms import CandidateTerms, Term
from condrift._typing import Float32Array, FloatArray, IntArray

SELECTION_THRESHOLD = 14.5  # on a sum of two χ²₁ statistics: about 1 in 1,400 under the null
_SQUARE_BONUS = 3.5  # in χ² units; curvature is the most common misfit and has few candidates
_THRESHOLD_FACTOR_AFTER_SELECTION = 0.8  # one nonlinear term makes others more probable
_MAX_INTERACTION_PARTNERS = 4  # earlier selected terms that a new one is multiplied with
_SPARE_ROWS = 16  # allocated at once when a basis grows
_ROUNDING = 2e-4  # of a candidate's squared norm; keeps one in the basis's span from scoring


class SelectedTerm(NamedTuple):
    term: Term
    values: Float32Array  # scaled to ±1
    score: float
    statistics: list[float]  # the score statistic for each response


class ScoreRule(NamedTuple):
    """A candidate's score is the largest of several linear combinations of its statistics."""

    combinations: Float32Array  # (combinations, responses)
    min_dispersions: FloatArray  # floors for the estimated dispersion of each response
    max_kurtosis: float = math.inf  # above it, a response's statistics get a sandwich variance


_SINGLE_RESPONSE_RULE = ScoreRule(np.ones((1, 1), np.float32), np.array([1e-6]))


class CandidateScorer:
    """Score statistics of candidate columns for several responses, given a growing basis.

    Parameters
    ----------
    candidates : (candidates, rows)
    basis, weighted_basis : (columns, rows)
        A basis that is orthonormal under `weights`, and its product with `weights`.
    responses : (responses, rows)
        Residuals multiplied by `weights`.
    clusters : (rows,)
        If given, each statistic is divided by its cluster-robust variance inflation.
    """

    def __init__(
        self,
        candidates: Float32Array,
        basis: Float32Array,
        weighted_basis: Float32Array,
        weights: FloatArray,
        responses: Float32Array,
        clusters: IntArray | None,
        rule: ScoreRule,
    ) -> None:
        self._weights, self._total_weight = weights.astype(np.float32), float(weights.sum())
        self._clusters, self._basis, self._rule = clusters, basis, rule
        responses = responses - responses.dot(basis.T).dot(weighted_basis)
        # The vectors that candidates are multiplied with. Both arrays grow with the basis.
        self._probes = np.concatenate([responses, weighted_basis])
        self._response_count = len(responses)
        self._basis_buffer, self._probe_buffer = self._basis, self._probes
        self._sums = self._compute_sums(candidates)
        self._is_heavy_tailed = compute_kurtosis(responses) > rule.max_kurtosis
        self._inflations = None
        if clusters is not None or self._is_heavy_tailed.any():
            self._inflations = self._compute_inflations(candidates)

    @property
    def responses(self) -> Float32Array:
        """The responses, projected off the basis."""
        return self._probes[: self._response_count]

    def append_candidates(self, candidates: Float32Array) -> None:
        self._sums = np.concatenate([self._sums, self._compute_sums(candidates)])
        if self._inflations is not None:
            self._inflations = np.hstack([self._inflations, self._compute_inflations(candidates)])

    def compute_scores(self) -> tuple[Float32Array, Float32Array]:
        """Return the χ²₁ statistics as (responses, candidates), and each candidate's score."""
        row_count, (combinations, min_dispersions, _) = len(self._weights), self._rule
        expected_squares = self._total_weight * max(row_count - len(self._basis), 1) / row_count
        statistics = np.empty((self._response_count, len(self._sums)), np.float32)
        scores = np.empty(len(self._sums), np.float32)
        engine().kernels.score_candidates(
            self._sums,
            self.responses,
            self._inflations,
            expected_squares,
            min_dispersions,
            combinations,
            statistics,
            scores,
        )
        return statistics, scores

    def project_out(self, column: Float32Array, candidates: Float32Array) -> None:
        """Add `column` to the basis. `candidates` holds all that have been added, in order."""
        self._basis, self._basis_buffer = _append_row(self._basis, self._basis_buffer)
        self._probes, self._probe_buffer = _append_row(self._probes, self._probe_buffer)
        self._basis[-1] = column
        engine().kernels.project_out_column(
            candidates, self._weights, self._basis, self._probes, self._sums
        )

    def _compute_sums(self, candidates: Float32Array) -> Float32Array:
        """Return each candidate's products with the responses, then its residual squared norm."""
        sums = np.empty((len(candidates), self._response_count + 1), np.float32)
        select_kernels(candidates.size * len(self._probes) // 2).compute_candidate_sums(
            candidates, self._probes, self._weights, 1 + _ROUNDING, sums
        )
        return sums

    def _compute_inflations(self, candidates: Float32Array) -> Float32Array:
        """Return the sandwich variance of each score over its model-based one, and at least 1.

        The result is (responses, candidates). It allows for clusters, and in a heavy-tailed
        response for heteroscedasticity (White, 1980).
        """
        centered = candidates - (candidates.dot(self._weights) / self._total_weight)[:, None]
        squares, squared_responses = np.square(centered), np.square(self.responses)
        variances = squared_responses.dot(squares.T) + 1e-30
        dispersions = squared_responses.sum(axis=1, keepdims=True) / self._total_weight
        ratios = variances / (dispersions * squares.dot(self._weights) + 1e-30)
        inflations = np.maximum(ratios * self._is_heavy_tailed[:, None], 1)
        if self._clusters is not None:
            for inflation, response, variance in zip(
                inflations, self.responses, variances, strict=True
            ):
                sums = sum_by_cluster(centered * response, self._clusters)
                inflation *= np.maximum(np.vecdot(sums, sums) / variance, 1)
        return np.asarray(inflations, np.float32)


def _append_row(matrix: Float32Array, buffer: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Extend `matrix`, a prefix of `buffer`, by an uninitialized row. Return it and its buffer."""
    if len(matrix) == len(buffer):
        buffer = np.empty((len(matrix) + _SPARE_ROWS, matrix.shape[1]), np.float32)
        buffer[: len(matrix)] = matrix
    return buffer[: len(matrix) + 1], buffer


def run_forward_selection(
    candidates: CandidateTerms,
    scorer: CandidateScorer,
    max_terms: int,
    earlier: Sequence[SelectedTerm] = (),
    threshold: float = SELECTION_THRESHOLD,
) -> list[SelectedTerm]:
    """Select terms greedily while the largest score reaches `threshold`.

    Hinges become candidates once any score reaches the threshold, and each selected term adds its
    interactions. `earlier` holds the terms that previous calls selected from `candidates`.
    """
    selected = list(earlier)
    while len(selected) < len(earlier) + max_terms and len(candidates.matrix):
        statistics, scores = scorer.compute_scores()
        scores[: len(candidates.axes)] += _SQUARE_BONUS
        score = scores.item(best_index := int(scores.argmax()))
        if not score >= threshold * (_THRESHOLD_FACTOR_AFTER_SELECTION if selected else 1):
            break
        if not candidates.has_hinges:
            scorer.append_candidates(candidates.append_hinges())
            continue
        term, values = candidates.get_term(best_index), candidates.matrix[best_index]
        values = values / np.abs(values).max()
        scorer.project_out(values, candidates.matrix)
        partners = [
            (previous.term, previous.values) for previous in selected[-_MAX_INTERACTION_PARTNERS:]
        ]
        scorer.append_candidates(candidates.append_interactions(term, values, partners))
        selected.append(SelectedTerm(term, values, score, statistics[:, best_index].tolist()))
    return selected[len(earlier) :]


def select_terms(
    design: Design,
    fitted_columns: FloatArray,
    residuals: FloatArray,
    max_terms: int,
    *,
    weights: FloatArray | None = None,
    clusters: IntArray | None = None,
    threshold: float = 10.0,
) -> list[Term]:
    """Select terms in the columns of `design` that explain one model's residuals.

    Parameters
    ----------
    fitted_columns : (columns, rows)
        The model's present design matrix, starting with the intercept.
    residuals, weights : (rows,)
        For least squares, y or its residuals, and the row weights. For a generalized linear
        model, the working residuals (y − mean) / variance, and the variances.
    clusters : (rows,)
        Codes of dependent rows.
    threshold
        The χ²₁ statistic that a term must reach.

    Returns
    -------
    Terms for `evaluate_terms` on `design.columns` or on `design.encoding.transform(values)`.
    """
    weights = np.ones(len(residuals)) if weights is None else weights
    basis = orthonormalize_columns(fitted_columns, weights)
    response = residuals * weights
    response /= np.linalg.norm(response) / np.sqrt(weights.sum()) or 1.0
    candidates = CandidateTerms(design, response)
    scorer = CandidateScorer(
        candidates.matrix,
        basis.astype(np.float32),
        (basis * weights).astype(np.float32),
        weights,
        response[None].astype(np.float32),
        clusters,
        _SINGLE_RESPONSE_RULE,
    )
    selected = run_forward_selection(candidates, scorer, max_terms, (), threshold)
    return [previous.term for previous in selected]
