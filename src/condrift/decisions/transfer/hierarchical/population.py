"""The mixed model of the sources, by penalized quasi-likelihood (Breslow and Clayton, 1993).

Each block of shared coefficients has its own prior variance (automatic relevance determination).
The group effects follow a multivariate t distribution, so an outlying group has little influence.
All variances maximize the marginal likelihood, by MacKay's (1992) fixed point.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from condrift._stats.clusters import compact_codes, estimate_intraclass_correlation
from condrift._stats.families import BINOMIAL, GAUSSIAN, POISSON
from condrift._stats.linalg import compute_gram, invert_cholesky_factor
from condrift._stats.robust import compute_robust_sd
from condrift._typing import FloatArray, IntArray
from condrift.decisions.transfer.hierarchical.basis import BLOCK_ROWS, BasisLayout, TermKind
from condrift.decisions.transfer.hierarchical.likelihood import (
    MAX_NEWTON_ITERATIONS,
    MIN_NOISE_VARIANCE,
    ModelRows,
    compute_outlier_weights,
    standardize_magnitudes,
)

# Initial variances by `TermKind`, for a standardized outcome or a link scale.
INITIAL_SHARED_VARIANCES = np.array([100.0, 0.05, 0.005, 0.003, 1.0])
INITIAL_EFFECT_VARIANCES = np.array([0.1, 0.01, 0.003, 0.003, 0.01])
MIN_PRIOR_VARIANCE = 1e-9
# Of the t distribution that ties the variances of one kind together. Few rows, or a binary
# outcome, hold too little information to estimate them separately.
HYPERPRIOR_DF, BINARY_HYPERPRIOR_DF = 0.5, 6.0
# With this many rows, the hyperprior gains a degree of freedom, and the nonlinear terms vanish
# unless they explain one parameter's worth of variation more than noise would.
SMALL_SAMPLE_ROWS = 100
GROUP_EFFECT_DF = 4.0
NOISE_PRIOR_ROWS = 15  # each group's noise variance is shrunk by this many rows
MAX_NOISE_RATIO = 2.0  # of a large group's variance to the median, in the pooled variance
REWEIGHTING_PASSES = 5  # each takes one pass over the rows
VARIANCE_ITERATIONS = 6  # per pass; their cost does not depend on the number of rows
# A residual is an outlier above this multiple of this quantile of all residuals. The limit adapts
# to the tail, because a fixed number of SDs would bias the mean of a skewed outcome.
OUTLIER_FACTOR, OUTLIER_QUANTILE = 3.0, 0.995


class PriorVariances(NamedTuple):
    """One variance per block, drawn around the scale of the block's kind."""

    values: FloatArray
    kinds: IntArray
    kind_scales: FloatArray
    df: float
    kind_penalties: FloatArray  # in effective parameters

    def update_values(self, squares: FloatArray, effective_df: FloatArray) -> PriorVariances:
        """Take a fixed-point step, given each block's sum of squares and effective parameters."""
        kind_count = len(TermKind)
        observed = np.bincount(self.kinds, squares / self.values, kind_count)
        expected = np.bincount(self.kinds, effective_df, kind_count)
        # A tenth of an observation keeps a scale constant if the data are uninformative.
        scales = self.kind_scales * (observed + 0.1) / (expected + 0.1 + self.kind_penalties)
        scales = np.maximum(scales, MIN_PRIOR_VARIANCE)
        values = (squares + self.df * scales[self.kinds]) / (effective_df + self.df)
        return self._replace(values=values, kind_scales=scales)


class Coefficients(NamedTuple):
    """The Gaussian posterior. Given the shared β, group g's effects fall by `gains[g]` @ β."""

    shared: FloatArray  # (functions,)
    shared_covariance: FloatArray
    effects: FloatArray  # (groups, effects)
    conditional_covariances: FloatArray  # (groups, effects, effects), given `shared`
    gains: FloatArray  # (groups, effects, functions)


@dataclass(frozen=True)
class Hyperparameters:
    shared_variances: PriorVariances
    effect_variances: PriorVariances
    group_scales: FloatArray  # group g's effects have `group_scales[g]` × `effect_variances`
    noise_variances: FloatArray  # per group; 1 for counts and classes
    overdispersion: float  # 0 except for counts
    correlation: float = 0.0  # of the residuals within a cluster
    robust_sd: float = 1.0  # of the Pearson residuals
    outlier_limit: float = np.finfo(float).max  # in robust SDs


@dataclass(frozen=True)
class Population:
    """The fitted model, with its values on the rows."""

    coefficients: Coefficients
    hyperparameters: Hyperparameters
    group_codes: IntArray  # the distinct codes of the rows
    group_sizes: FloatArray  # sums of weights
    predictor: FloatArray
    residuals: FloatArray  # working residuals
    weights: FloatArray  # the rows' weights, reduced for outliers and dependence
    precisions: FloatArray  # of the working residuals, including `weights`
    kurtosis: float  # of the residuals; that of a normal distribution unless the family is Gaussian


def fit_population(
    rows: ModelRows, layout: BasisLayout, start: Population | None = None
) -> Population:
    """Fit the mixed model to `rows`, continuing from `start` if it is given."""
    group_codes, codes = np.unique(rows.group_codes, return_inverse=True)
    group_edges = np.append(0, np.bincount(codes).cumsum())
    if start is None:
        predictor = estimate_group_levels(rows, codes)[codes]
        state, weights = initialize_hyperparameters(rows, layout, predictor, codes), rows.weights
    else:
        predictor, state, weights = start.predictor, start.hyperparameters, start.weights
    min_passes = REWEIGHTING_PASSES if start is None else REWEIGHTING_PASSES // 2
    response, precisions = rows.compute_working_response(predictor, state.overdispersion)
    for pass_count in range(1, MAX_NEWTON_ITERATIONS + 1):
        row_precisions = weights * precisions / state.noise_variances[codes]
        moments = compute_moments(rows.basis, response, row_precisions, group_edges, layout)
        for _ in range(VARIANCE_ITERATIONS):
            coefficients = solve_mixed_model(moments, layout, state)
            state = update_prior_variances(coefficients, layout, state)
        fitted = coefficients.shared @ rows.basis
        for index, effects in zip(layout.effect_indices, coefficients.effects.T, strict=True):
            fitted += effects[codes] * rows.basis[index]
        predictor, has_converged = rows.take_newton_step(predictor, fitted)
        if rows.family is POISSON:
            state = replace(state, overdispersion=estimate_overdispersion(rows, predictor, state))
        response, precisions = rows.compute_working_response(predictor, state.overdispersion)
        pearson_residuals = (response - predictor) * np.sqrt(precisions)
        state, weights = reweight_rows(rows, pearson_residuals, group_edges, state)
        if rows.family is GAUSSIAN:
            squares = np.bincount(codes, weights * pearson_residuals**2)
            fitted_df = count_effective_parameters(coefficients, layout, state, group_edges)
            variances = shrink_noise_variances(squares, np.bincount(codes, weights) - fitted_df)
            state = replace(state, noise_variances=variances)
        if has_converged and pass_count >= min_passes:
            break
    kurtosis = 3.0
    if rows.family is GAUSSIAN:
        squares = pearson_residuals**2 / state.noise_variances[codes]
        mean_square = max(float(np.average(squares, weights=weights)), 1e-6)
        kurtosis = float(np.average(squares**2, weights=weights)) / mean_square**2
    return Population(
        coefficients,
        state,
        group_codes,
        np.bincount(codes, weights),
        predictor,
        response - predictor,
        weights,
        weights * precisions / state.noise_variances[codes],
        kurtosis,
    )


def estimate_group_levels(rows: ModelRows, codes: IntArray) -> FloatArray:
    """Return each group's mean on the link scale, with one pseudo-row at the offset."""
    outcome_sums, group_sizes = np.bincount(codes, rows.y), np.bincount(codes)
    offset_means = np.bincount(codes, rows.family.inverse_link(rows.offset)) / group_sizes
    group_means = (outcome_sums + offset_means) / (group_sizes + 1)
    return rows.family.link(group_means) - rows.family.link(offset_means)


def initialize_hyperparameters(
    rows: ModelRows, layout: BasisLayout, predictor: FloatArray, codes: IntArray
) -> Hyperparameters:
    block_kinds = layout.kinds[np.unique(layout.blocks, return_index=True)[1]]
    effect_kinds, group_count = layout.kinds[layout.effect_indices], codes[-1] + 1
    noise_variance = 1.0
    if rows.family is GAUSSIAN:
        noise_variance = compute_robust_sd(rows.y - predictor, 0.01) ** 2 / 2
    shared, effects = INITIAL_SHARED_VARIANCES, INITIAL_EFFECT_VARIANCES
    # Many terms of one kind share the initial variance of a few.
    shared = shared / np.maximum(np.bincount(block_kinds, minlength=len(shared)) / 10, 1)
    df = BINARY_HYPERPRIOR_DF if rows.family is BINOMIAL else HYPERPRIOR_DF
    df += SMALL_SAMPLE_ROWS / len(rows)
    penalties = np.zeros(len(TermKind))
    penalties[[TermKind.CURVE, TermKind.PRODUCT]] = min(SMALL_SAMPLE_ROWS / len(rows), 1)
    return Hyperparameters(
        PriorVariances(shared[block_kinds], block_kinds, shared, df, penalties),
        PriorVariances(effects[effect_kinds], effect_kinds, effects, df, penalties),
        np.ones(group_count),
        np.full(group_count, noise_variance),
        overdispersion=float(rows.family is POISSON),
    )


def compute_moments(
    basis: FloatArray,
    response: FloatArray,
    precisions: FloatArray,
    group_edges: IntArray,
    layout: BasisLayout,
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted Gram matrix of [basis, response], and each group's effect rows of it."""
    column_count = len(basis) + 1
    total_gram = np.zeros((column_count, column_count))
    by_group = np.zeros((len(group_edges) - 1, len(layout.effect_indices), column_count))
    for group_moments, (first, stop) in zip(by_group, pairwise(group_edges), strict=True):
        for start in range(first, stop, BLOCK_ROWS):
            block = slice(start, min(start + BLOCK_ROWS, stop))
            gram = compute_gram(np.vstack([basis[:, block], response[block]]), precisions[block])
            total_gram += gram
            group_moments += gram[layout.effect_indices]
    return total_gram, by_group


def solve_mixed_model(
    moments: tuple[FloatArray, FloatArray], layout: BasisLayout, state: Hyperparameters
) -> Coefficients:
    """Solve Henderson's equations by eliminating the group effects."""
    total_gram, by_group = moments
    prior_precisions = (
        np.diag(1 / state.effect_variances.values) / state.group_scales[:, None, None]
    )
    covariances = np.linalg.inv(by_group[:, :, layout.effect_indices] + prior_precisions)
    gains = covariances @ by_group
    schur_complement = total_gram - np.tensordot(by_group, gains, axes=((0, 1), (0, 1)))
    penalties = 1 / state.shared_variances.values[layout.blocks]
    factor = invert_cholesky_factor(schur_complement[:-1, :-1], penalties)
    shared = (factor @ schur_complement[:-1, -1]) @ factor
    effects = gains[:, :, -1] - gains[:, :, :-1] @ shared
    return Coefficients(shared, factor.T @ factor, effects, covariances, gains[:, :, :-1])


def compute_effective_df(
    coefficients: Coefficients, layout: BasisLayout, state: Hyperparameters
) -> tuple[FloatArray, FloatArray]:
    """Return 1 − posterior variance / prior variance, of the shared and the group coefficients."""
    gains, covariance = coefficients.gains, coefficients.shared_covariance
    shared_df = 1 - covariance.diagonal() / state.shared_variances.values[layout.blocks]
    effect_variances = np.vecdot(np.tensordot(gains, covariance, axes=1), gains)
    effect_variances += coefficients.conditional_covariances.diagonal(axis1=1, axis2=2)
    effect_df = 1 - effect_variances / np.outer(state.group_scales, state.effect_variances.values)
    return shared_df.clip(0, 1), effect_df.clip(0, 1)


def count_effective_parameters(
    coefficients: Coefficients, layout: BasisLayout, state: Hyperparameters, group_edges: IntArray
) -> FloatArray:
    """Return the degrees of freedom that the fit takes from each group."""
    shared_df, effect_df = compute_effective_df(coefficients, layout, state)
    row_fractions = np.diff(group_edges) / group_edges[-1]
    return np.asarray(effect_df.sum(axis=1) + shared_df.sum() * row_fractions)


def update_prior_variances(
    coefficients: Coefficients, layout: BasisLayout, state: Hyperparameters
) -> Hyperparameters:
    shared_df, effect_df = compute_effective_df(coefficients, layout, state)
    shared = state.shared_variances.update_values(
        np.bincount(layout.blocks, coefficients.shared**2), np.bincount(layout.blocks, shared_df)
    )
    is_fixed = np.isin(shared.kinds, [TermKind.INTERCEPT, TermKind.STACKED])
    shared.values[is_fixed] = state.shared_variances.values[is_fixed]
    squares = coefficients.effects**2
    distances = squares @ (1 / state.effect_variances.values)
    group_scales = (GROUP_EFFECT_DF + distances) / (GROUP_EFFECT_DF + effect_df.sum(axis=1))
    scaled_squares = (1 / group_scales) @ squares
    effects = state.effect_variances.update_values(scaled_squares, effect_df.sum(axis=0))
    return replace(
        state, shared_variances=shared, effect_variances=effects, group_scales=group_scales
    )


def shrink_noise_variances(squares: FloatArray, residual_df: FloatArray) -> FloatArray:
    """Return each group's variance, shrunk to a pooled one that a noisy group cannot dominate."""
    residual_df = np.maximum(residual_df, 1e-3)
    variances = squares / residual_df
    median = np.quantile(variances, 0.5, weights=residual_df, method="inverted_cdf")
    # An estimate with few degrees of freedom may exceed the median by chance.
    limits = median * MAX_NOISE_RATIO * (1 + 10 / residual_df)
    pooled_variance = np.average(np.minimum(variances, limits), weights=residual_df)
    variances = (squares + NOISE_PRIOR_ROWS * pooled_variance) / (residual_df + NOISE_PRIOR_ROWS)
    return np.asarray(np.maximum(variances, MIN_NOISE_VARIANCE))


def estimate_overdispersion(
    rows: ModelRows, predictor: FloatArray, state: Hyperparameters
) -> float:
    """Return the moment estimate of κ in Var(y) = mean + κ mean², reweighted by the last κ."""
    means, overdispersion = rows.compute_means(predictor), state.overdispersion
    for _ in range(VARIANCE_ITERATIONS):
        weights = rows.weights / (1 + overdispersion * means) ** 2
        excess_variance = weights @ ((rows.y - means) ** 2 - means)
        overdispersion = max(float(excess_variance / (weights @ means**2 + 1e-12)), 0.0)
    return overdispersion


def reweight_rows(
    rows: ModelRows, residuals: FloatArray, group_edges: IntArray, state: Hyperparameters
) -> tuple[Hyperparameters, FloatArray]:
    """Estimate the outlier limit and the intraclass correlation from the Pearson `residuals`."""
    outlier_weights = np.ones(len(rows))
    if rows.family is not BINOMIAL:
        robust_sd = compute_robust_sd(residuals, MIN_NOISE_VARIANCE**0.5)
        groups = np.split(residuals, group_edges[1:-1])
        magnitudes = np.concatenate(
            [standardize_magnitudes(values, robust_sd) for values in groups]
        )
        rank = max(min(int(OUTLIER_QUANTILE * len(rows)), len(rows) - 3), 0)
        outlier_limit = OUTLIER_FACTOR * max(np.partition(magnitudes, rank)[rank], 2.0)
        state = replace(state, robust_sd=robust_sd, outlier_limit=outlier_limit)
        outlier_weights = compute_outlier_weights(magnitudes, outlier_limit)
    if rows.clusters is not None:
        clusters = compact_codes(rows.clusters)
        correlation = estimate_intraclass_correlation(residuals * outlier_weights, clusters)
        state = replace(state, correlation=correlation)
    return state, outlier_weights * rows.compute_independent_weights(state.correlation)
