"""The design matrix and folds that the loss model and the density ratio model share.

A term selected for either model enters both, because the bias of a doubly robust estimate is the
product of the two models' errors. Matrices have shape (columns, rows).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np

from condrift._stats.clusters import sum_by_cluster
from condrift._stats.design import Design, build_design
from condrift._stats.families import BINOMIAL
from condrift._stats.folds import assign_folds
from condrift._stats.forward_selection import select_terms
from condrift._stats.glm import TunedGLMFit, tune_glm
from condrift._stats.linalg import orthonormalize_columns
from condrift._stats.target_encoding import compute_target_encoding
from condrift._stats.terms import Term, evaluate_terms
from condrift._typing import FloatArray, IntArray
from condrift.risk.samples import MIN_ROWS, Samples

MAX_PILOT_ROWS = 4_000  # per sample; terms and penalties are selected on these rows
MAX_CATEGORIES = 48  # indicators per feature; rarer categories are target-encoded
MAX_COLUMNS = 256  # above this, weak columns are summarized, so that the cost stays linear
TAIL_LIMIT = 12.0  # robust SDs
MIN_ROBUST_Z = 2.0  # for a term or a tail to be modelled, with a sandwich standard error
MAX_DEGREE = 3  # higher powers extrapolate to extreme weights and losses
MIN_RELATIVE_SD = 0.1  # of a column's range; a rare indicator must not escape the penalty
MIN_BERNOULLI_VARIANCE = 1e-3  # bounds the working residuals of a logistic model
TARGET_ENCODING_PRIOR_ROWS = 2.0
CACHE_ELEMENTS = 2**16
TRIMMED_COUNT = 2  # extremes winsorized at each end; a model would extrapolate to them

type Response = tuple[slice, FloatArray]  # rows, and a value for each of them


@dataclass(frozen=True)
class WorkingDesign:
    encoded: Design
    matrix: FloatArray  # the intercept, standardized features, and selected terms
    feature_column_count: int
    folds: IntArray
    pilot: IntArray  # sorted row indices

    @classmethod
    def from_samples(
        cls,
        samples: Samples,
        responses: Sequence[Response],
        fold_count: int,
        rng: np.random.Generator,
    ) -> Self:
        """Encode the features. `responses` guide the summaries of wide or sparse features."""
        values, categorical = samples.feature_values, samples.schema.categorical_indices
        encoded = build_design(values, categorical, MAX_CATEGORIES)
        folds, pilot = _split_rows(samples, encoded.columns, fold_count, rng)
        _restore_shifted_tails(samples, encoded)
        blocks = [encoded.columns]
        if len(encoded.columns) > MAX_COLUMNS:
            blocks = _summarize_columns(encoded.columns, responses, folds)
        if not encoded.encoding.has_all_categories:
            for feature in categorical:
                blocks += _encode_rare_categories(
                    values[feature].astype(np.int64), responses, folds
                )
        matrix = np.concatenate([np.ones((1, len(samples))), *blocks])
        _standardize_columns(matrix[1:])
        return cls(encoded, matrix, len(matrix) - 1, folds, pilot)

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    def get_pilot_rows(self, row_slice: slice) -> IntArray:
        start, stop = self.pilot.searchsorted([row_slice.start, row_slice.stop]).tolist()
        return self.pilot[start:stop]

    def add_regression_terms(self, samples: Samples, y: FloatArray) -> WorkingDesign:
        """Append the terms that least squares selects for `y`, which is given on the source."""
        selection = self.get_pilot_rows(samples.source)
        response = y[None, selection]
        _standardize_columns(response)
        max_terms = int(math.sqrt(len(self.pilot)) / 2)
        terms = self._select_terms(
            samples, selection, response[0], samples.fit_weights[selection], max_terms
        )
        return self._append_terms(terms)

    def add_discrete_encodings(self, samples: Samples, y: FloatArray) -> WorkingDesign:
        """Append a target encoding of `y` for each discrete number, which may code a category."""
        encodings = []
        for values in self.encoded.columns[: min(self.encoded.numeric_count, MAX_COLUMNS)]:
            unique_values, codes = np.unique(values, return_inverse=True)
            if len(unique_values) * MIN_ROWS <= len(samples):
                encodings.append(_encode_response(codes, (samples.source, y), self.folds))
        return self._append_columns(np.concatenate(encodings)) if encodings else self

    def fit_logistic(
        self, samples: Samples, indices: IntArray, labels: FloatArray, selection_rounds: int
    ) -> tuple[WorkingDesign, TunedGLMFit]:
        """Fit `labels` on `indices`. Each round selects terms at the variances of the last fit."""
        design, weights = self, samples.fit_weights[indices]
        while True:
            tuned = tune_glm(design.matrix.take(indices, 1), labels, BINOMIAL, weights=weights)
            if not selection_rounds:
                return design, tuned
            variances = BINOMIAL.variance(tuned.fit.mean).clip(MIN_BERNOULLI_VARIANCE)
            residuals = (labels - tuned.fit.mean) / variances
            max_terms = int(math.sqrt(len(indices)) / 4)
            terms = design._select_terms(
                samples, indices, residuals, variances * weights, max_terms
            )
            if not terms:
                return design, tuned
            design, selection_rounds = design._append_terms(terms), selection_rounds - 1

    def _select_terms(
        self,
        samples: Samples,
        indices: IntArray,
        residuals: FloatArray,
        weights: FloatArray,
        max_terms: int,
    ) -> list[Term]:
        max_terms = min(max_terms, len(indices) // 2 - len(self.matrix))
        if max_terms < 1 or not len(self.encoded.columns) or not residuals.any():
            return []
        subset = replace(
            self.encoded, columns_float32=self.encoded.columns_float32.take(indices, 1)
        )
        clusters = samples.get_cluster_codes(indices)
        fitted_columns = self.matrix.take(indices, 1)
        terms = select_terms(
            subset, fitted_columns, residuals, max_terms, weights=weights, clusters=clusters
        )
        degrees = [sum(factor.kind != "step" for factor in term) for term in terms]
        terms = list(compress(terms, np.less_equal(degrees, MAX_DEGREE)))
        if not terms:
            return terms
        # A term that fits one outlier or one cluster has a high model-based statistic only.
        term_columns = evaluate_terms(terms, subset.columns_float32)
        basis = orthonormalize_columns(np.concatenate([fitted_columns, term_columns]), weights)
        fitted_basis, term_basis = np.split(basis, [len(fitted_columns)])
        residuals = residuals - (fitted_basis @ (weights * residuals)) @ fitted_basis
        scores = term_basis * (weights * residuals)
        scores = scores if clusters is None else sum_by_cluster(scores, clusters)
        is_robust = scores.sum(axis=1) ** 2 > MIN_ROBUST_Z**2 * np.vecdot(scores, scores)
        return list(compress(terms, is_robust))

    def _append_terms(self, terms: list[Term]) -> WorkingDesign:
        if not terms:
            return self
        return self._append_columns(evaluate_terms(terms, self.encoded.columns_float32))

    def _append_columns(self, columns: FloatArray) -> WorkingDesign:
        _standardize_columns(columns)
        return replace(self, matrix=np.concatenate([self.matrix, columns]))


def sum_outside_folds(
    matrix: FloatArray, values: FloatArray, folds: IntArray, fold_count: int
) -> FloatArray:
    """Return `matrix @ values` over the rows outside each fold, as (folds, columns)."""
    values_by_fold = np.zeros((fold_count, len(values)))
    values_by_fold[folds, np.arange(len(values))] = values
    fold_sums = values_by_fold @ matrix.T
    return np.asarray(fold_sums.sum(axis=0) - fold_sums)


def predict_out_of_fold(
    coefficients: FloatArray, matrix: FloatArray, folds: IntArray
) -> FloatArray:
    """Return each row's linear predictor by its fold's row of (folds, columns) `coefficients`."""
    return np.asarray((coefficients @ matrix)[folds, np.arange(len(folds))])


def _restore_shifted_tails(samples: Samples, encoded: Design) -> None:
    """Clip a heavy-tailed column at `TAIL_LIMIT` instead if its mean differs between the samples.

    Clipping reduces the variance. It causes a bias only if the samples differ in the tail.
    """
    contrast = samples.masses * (2 * samples.labels - 1)
    for index in encoded.encoding.clipped:
        feature, center, scale, _ = encoded.encoding.columns[index]
        values = np.nan_to_num((samples.feature_values[feature] - center) / scale)
        values = values.clip(-TAIL_LIMIT, TAIL_LIMIT)
        scores = contrast * (values - values.mean())
        if abs(scores.sum()) > MIN_ROBUST_Z * np.linalg.norm(scores):
            encoded.columns[index] = encoded.columns_float32[index] = values


def _split_rows(
    samples: Samples, columns: FloatArray, fold_count: int, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """Return each row's fold and the pilot rows, both stratified along a random projection.

    The result does not depend on the row order, and equal tables get equal folds.
    """
    projection = rng.standard_normal(len(columns)) @ columns
    folds, pilot = [], []
    for selection in (samples.source, samples.target):
        keys, clusters = projection[selection], samples.get_cluster_codes(selection)
        folds.append(assign_folds(len(keys), fold_count, rng, clusters=clusters, stratify_by=keys))
        stride = math.ceil(len(keys) / MAX_PILOT_ROWS)
        pilot.append(selection.start + np.sort(np.argsort(keys)[::stride]))
    return np.concatenate(folds), np.concatenate(pilot)


def _standardize_columns(columns: FloatArray) -> None:
    """Winsorize, center and scale each of `columns` in place. A constant column becomes 0."""
    block_size = max(CACHE_ELEMENTS // columns.shape[1], 1)
    for start in range(0, len(columns), block_size):
        block = columns[start : start + block_size]
        low = np.partition(block, TRIMMED_COUNT)[:, TRIMMED_COUNT, None]
        high = np.partition(block, -1 - TRIMMED_COUNT)[:, -1 - TRIMMED_COUNT, None]
        block.clip(low, high, out=block)
        block -= low
        block /= np.where(high > low, high - low, 1)
        block -= block.mean(axis=1, keepdims=True)
        sds = np.sqrt(np.vecdot(block, block) / block.shape[1])
        block *= 1 / np.maximum(sds, MIN_RELATIVE_SD)[:, None]


def _center_response(values: FloatArray) -> FloatArray:
    standardized = values[None].copy()
    _standardize_columns(standardized)
    return np.asarray(standardized[0] / (standardized.std() or 1.0))


def _summarize_columns(
    columns: FloatArray, responses: Sequence[Response], folds: IntArray
) -> list[FloatArray]:
    """Keep the columns that pass sure independence screening, and summarize the others.

    The summary for each response is the cross-fitted first direction of partial least squares.
    """
    fold_count, scales = int(folds.max()) + 1, 1 / (columns.std(axis=1) + 1e-12)
    covariances, statistics = [], np.zeros(len(columns))
    for selection, values in responses:
        fold_sums = sum_outside_folds(
            columns[:, selection], _center_response(values), folds[selection], fold_count
        )
        covariances.append(fold_sums * scales**2)
        total_sums = fold_sums.sum(axis=0) / (fold_count - 1)
        statistics = np.maximum(statistics, (total_sums * scales) ** 2 / len(values))
    top_indices = np.argsort(-statistics, kind="stable")[:MAX_COLUMNS]
    kept_indices = np.sort(top_indices[statistics[top_indices] > 2 * math.log(len(columns))])
    blocks, means = [columns[kept_indices]], columns.mean(axis=1)
    for coefficients in covariances:
        coefficients[:, kept_indices] = 0
        summary = predict_out_of_fold(coefficients, columns, folds) - (coefficients @ means)[folds]
        blocks.append(summary[None])
    return blocks


def _encode_rare_categories(
    codes: IntArray, responses: Sequence[Response], folds: IntArray
) -> list[FloatArray]:
    """Return a target encoding, for each response, of the categories without an indicator."""
    row_counts = np.bincount(codes)
    if np.count_nonzero(row_counts) <= MAX_CATEGORIES:
        return []
    is_rare = ~np.isin(codes, np.argsort(-row_counts, kind="stable")[:MAX_CATEGORIES])
    return [_encode_response(codes, response, folds) * is_rare for response in responses]


def _encode_response(codes: IntArray, response: Response, folds: IntArray) -> FloatArray:
    """Return the shrunken out-of-fold mean response of each row's code, as (1, rows)."""
    (selection, values), (y, weights) = response, np.zeros((2, len(codes)))
    y[selection], weights[selection] = _center_response(values), 1
    return compute_target_encoding(codes, folds, y, weights, TARGET_ENCODING_PRIOR_ROWS)[0][None]
