"""The target's coefficients, by Bayesian model averaging over the components of the prior."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.special import logsumexp, softmax

from condrift._stats.families import BINOMIAL, GAUSSIAN, POISSON
from condrift._stats.glm import fit_glm
from condrift._typing import FloatArray
from condrift.decisions.transfer.hierarchical.likelihood import (
    MAX_NEWTON_ITERATIONS,
    MIN_NOISE_VARIANCE,
    ModelRows,
    compute_outlier_weights,
    standardize_magnitudes,
)
from condrift.decisions.transfer.hierarchical.prior import (
    Component,
    Prior,
    Relation,
    get_distinct_covariances,
)

NOISE_GRID_SIZE = 120
NOISE_PRIOR_DF = 4.0  # of the t distribution of the log noise variance
MIN_NOISE_PRIOR_SD = 0.15  # of the log noise variance
UNRELATED_NOISE_LOG_PRIOR = -5.0  # a floor, relative to the mode of that distribution
MIN_NOISE_DF = 3.0  # a t distribution with fewer has no usable variance
MIN_PROBABILITY = 1e-6  # a less probable component is left out of the average
MIN_PRUNING_ROWS = 200  # they determine the noise variance within about 10%
MIN_POSTERIOR_ODDS = 0.01  # against the best component, to survive pruning
NOISE_TOLERANCE = 0.2  # of the log noise variance at which components are pruned
KERNEL_JITTER = 1e-12  # of the largest diagonal element; exceeds rounding errors
RESCALED_PROBABILITY = 0.002
SPARSE_RELATIONS: tuple[Relation, ...] = ("deviating", "unrelated")
SPARSE_SIZES = (1, 2, 3, 5, 8, 12, 20)
SPARSE_PROBABILITY = 0.01  # of each size, divided among all subsets of that size
SUBSET_EXPONENT = 0.6  # on their number; below 1, since similar subsets add to the evidence
SPARSE_VARIANCE = 0.2  # of a nonzero coefficient, in variances of the outcome


@dataclass(frozen=True)
class Posterior:
    """The first two moments of the mixture."""

    mean: FloatArray
    covariance: FloatArray
    prior_variances: FloatArray  # the posterior mean of the components' `variances`
    noise_variance: float
    noise_df: float  # of a chi-squared estimate with the same uncertainty
    source_weights: FloatArray  # each source's share in the estimate; the rest is the target's
    probable_prior: Prior  # without the components that the rows exclude


class Observations(NamedTuple):
    """`response` ≈ `design` @ coefficients with equal variances, in at most (functions) rows."""

    design: FloatArray  # (reduced rows, functions)
    response: FloatArray
    residual_squares: float  # of the rows that the reduction removed
    row_count: float  # effective


class Projection(NamedTuple):
    """One component in the eigenbasis of its kernel matrix, at each noise variance."""

    cross_covariance: FloatArray  # (functions, reduced rows)
    eigenvalues: FloatArray
    residuals: FloatArray  # (means, reduced rows)
    precisions: FloatArray  # (reduced rows, noise variances)
    log_posterior: FloatArray  # (means, noise variances), unnormalized


def update_prior(prior: Prior, rows: ModelRows) -> Posterior:
    """Return the posterior given the target's `rows`, of which there may be none.

    Counts and classes use one Laplace approximation of the likelihood for all components.
    """
    state = prior.hyperparameters
    if not len(rows):
        prior = prior.select_relations("exchangeable", "correlated")
    elif rows.family is GAUSSIAN:
        prior = add_rescaled_component(prior, rows.y)
    base_weights = weights = rows.compute_independent_weights(state.correlation)
    predictor = prior.components[0].means.mean(axis=0) @ rows.basis
    if len(rows) and rows.family is not GAUSSIAN:
        offset = rows.offset + predictor
        level_fit = fit_glm(rows.basis[:1], rows.y, rows.family, np.ones(1), offset=offset)
        predictor += level_fit.coefficients[0]
    for iteration in range(MAX_NEWTON_ITERATIONS):
        response, precisions = rows.compute_working_response(predictor, state.overdispersion)
        observations = reduce_rows(rows.basis, response, weights * precisions, weights.sum())
        if not iteration:
            prior = add_sparse_components(prior, observations)
        candidates, noise_grid = prior, build_noise_grid(prior, rows)
        if min(len(observations.design), observations.row_count) >= MIN_PRUNING_ROWS:
            candidates = prune_components(prior, observations, *noise_grid)
        posterior = average_components(candidates, observations, *noise_grid)
        if not len(rows):  # the variance between groups is estimated from the groups alone
            group_df = max(len(prior.source_fractions) - 1, MIN_NOISE_DF)
            return replace(posterior, noise_df=min(posterior.noise_df, group_df))
        fitted = posterior.mean @ rows.basis
        predictor, has_converged = rows.take_newton_step(predictor, fitted)
        if has_converged and rows.family is not BINOMIAL:
            residuals = (response - fitted) * np.sqrt(precisions)
            magnitudes = standardize_magnitudes(residuals, state.robust_sd)
            next_weights = base_weights * compute_outlier_weights(magnitudes, state.outlier_limit)
            has_converged = np.allclose(next_weights, weights, rtol=0.5, atol=1e-9)
            weights = next_weights
        if has_converged:
            break
    return posterior


def reduce_rows(
    basis: FloatArray, response: FloatArray, precisions: FloatArray, row_count: float
) -> Observations:
    """Whiten the rows, and replace them by their R factor if they outnumber the functions."""
    whitened_rows = (np.vstack([basis, response]) * np.sqrt(precisions)).T
    if len(whitened_rows) <= len(basis):
        return Observations(whitened_rows[:, :-1], whitened_rows[:, -1], 0.0, row_count)
    r_factor = np.linalg.qr(whitened_rows, mode="r")
    return Observations(r_factor[:-1, :-1], r_factor[:-1, -1], r_factor[-1, -1] ** 2, row_count)


def build_noise_grid(prior: Prior, rows: ModelRows) -> tuple[FloatArray, FloatArray]:
    """Return candidate noise variances of the target, and their log prior probabilities."""
    if rows.family is BINOMIAL:
        return np.ones(1), np.zeros(1)
    log_variances = np.log(prior.hyperparameters.noise_variances)
    center = float(log_variances.mean())
    # With few sources, the variance of the noise between groups is underestimated.
    sd = math.sqrt(log_variances.var() + MIN_NOISE_PRIOR_SD**2 + 1 / len(log_variances) ** 2)
    low, high = center - 3, center + 3
    if rows.family is POISSON:
        low = 0.0
    elif len(rows) > 1:
        log_total = math.log(max(rows.y.var(), MIN_NOISE_VARIANCE))
        low, high = min(low, log_total - 8), max(high, log_total + 1)
    grid = np.linspace(low, high, NOISE_GRID_SIZE)
    log_prior = -(NOISE_PRIOR_DF + 1) / 2 * np.log1p(((grid - center) / sd) ** 2 / NOISE_PRIOR_DF)
    return np.exp(grid), log_prior


def add_rescaled_component(prior: Prior, y: FloatArray) -> Prior:
    """Add an unrelated component on the scale of `y`, for a target in other units."""
    base = next(iter(prior.select_relations("unrelated").components), None)
    if base is None or not base.variances[1:].any():
        return prior
    variances = base.variances * (y.var() / 2 / base.variances[1:].sum())
    variances[0] = np.mean(y**2)
    component = base._replace(probability=RESCALED_PROBABILITY, variances=variances)
    return replace(prior, components=[*prior.components, component])


def add_sparse_components(prior: Prior, observations: Observations) -> Prior:
    """Add components in which few slopes differ from the sources', or from zero.

    Of all subsets of one size, the one that orthogonal matching pursuit finds represents the sum.
    """
    indices = prior.layout.ranked_linear_indices
    max_size = min(observations.row_count, len(indices)) / 4
    subset_sizes = [size for size in SPARSE_SIZES if size <= max_size]
    if not subset_sizes:
        return prior
    components = list(prior.components)
    for relation in SPARSE_RELATIONS:
        base = next(iter(prior.select_relations(relation).components), None)
        if base is None:
            continue
        residuals = observations.response - observations.design @ base.means[0]
        selected = [0]
        for size in range(1, subset_sizes[-1] + 1):
            selected_basis = np.linalg.qr(observations.design[:, selected]).Q
            candidates = observations.design[:, indices]
            candidates -= selected_basis @ (selected_basis.T @ candidates)
            scores = (residuals @ candidates) ** 2 / (np.vecdot(candidates.T, candidates.T) + 1e-3)
            selected.append(indices[scores.argmax()])
            if size in subset_sizes:
                variances = base.variances.copy()
                variances[selected[1:]] += SPARSE_VARIANCE
                probability = SPARSE_PROBABILITY / math.comb(len(indices), size) ** SUBSET_EXPONENT
                components.append(base._replace(probability=probability, variances=variances))
    return replace(prior, components=components)


def prune_components(
    prior: Prior, observations: Observations, noise_variances: FloatArray, log_prior: FloatArray
) -> Prior:
    """Keep the components in Occam's window (Madigan and Raftery, 1994).

    They are compared at the best component's noise variance, which is found by coordinate ascent.
    One variance needs a Cholesky factor, at a fifth of the cost of `project_components`.
    """
    components, design = prior.components, observations.design
    covariances = get_distinct_covariances(components)
    kernels = {key: design @ covariance @ design.T for key, covariance in covariances.items()}

    def compute_log_posterior(component: Component, noise_variance: float) -> float:
        is_active = component.variances > 0
        scaled_design = design[:, is_active] * np.sqrt(component.variances[is_active])
        kernel = scaled_design @ scaled_design.T + kernels.get(id(component.covariance), 0.0)
        kernel.flat[:: len(kernel) + 1] += noise_variance + KERNEL_JITTER * kernel.diagonal().max()
        factor = cholesky(kernel.T, overwrite_a=True, check_finite=False)
        residuals = observations.response - component.means @ design.T
        whitened = solve_triangular(factor, residuals.T, trans="T", check_finite=False)
        log_likelihoods = -(whitened**2).sum(axis=0) / 2 - np.log(factor.diagonal()).sum()
        return float(logsumexp(log_likelihoods, b=component.probability / len(residuals)))

    log_posteriors, previous_variance = np.zeros(len(components)), math.inf
    for _ in range(MAX_NEWTON_ITERATIONS):
        best_component = components[log_posteriors.argmax()]
        (projection,) = project_components([best_component], observations, noise_variances)
        variance = noise_variances[(projection.log_posterior + log_prior).max(axis=0).argmax()]
        if abs(math.log(previous_variance / variance)) <= NOISE_TOLERANCE:
            break
        log_posteriors = np.array(list(map(compute_log_posterior, components, repeat(variance))))
        previous_variance = variance
    is_probable = log_posteriors >= log_posteriors.max() + math.log(MIN_POSTERIOR_ODDS)
    return replace(prior, components=list(compress(components, is_probable)))


def project_components(
    components: list[Component], observations: Observations, noise_variances: FloatArray
) -> list[Projection]:
    design, response, residual_squares, row_count = observations
    shared_term = (row_count - len(design)) * np.log(noise_variances)
    shared_term += residual_squares / noise_variances
    covariances = get_distinct_covariances(components)
    products = {key: covariance @ design.T for key, covariance in covariances.items()}
    projections = []
    for component in components:
        cross_covariance = component.variances[:, None] * design.T
        cross_covariance += products.get(id(component.covariance), 0.0)
        eigenvalues, eigenvectors = np.linalg.eigh(design @ cross_covariance)
        eigenvalues = eigenvalues.clip(0)
        residuals = (response - component.means @ design.T) @ eigenvectors
        precisions = 1 / (eigenvalues[:, None] + noise_variances)
        deviance = residuals**2 @ precisions - np.log(precisions).sum(axis=0) + shared_term
        log_posterior = math.log(component.probability / len(residuals)) - deviance / 2
        projections.append(
            Projection(
                cross_covariance @ eigenvectors, eigenvalues, residuals, precisions, log_posterior
            )
        )
    return projections


def average_components(
    prior: Prior, observations: Observations, noise_variances: FloatArray, log_prior: FloatArray
) -> Posterior:
    """Weight each mean of each component, at each noise variance, by its posterior probability."""
    projections = project_components(prior.components, observations, noise_variances)
    # The noise prior of a target that is unrelated to the sources has a floor.
    flat_prior = np.logaddexp(log_prior, UNRELATED_NOISE_LOG_PRIOR) if len(log_prior) > 1 else 0
    log_posteriors = [
        projection.log_posterior + (flat_prior if member.relation == "unrelated" else log_prior)
        for member, projection in zip(prior.components, projections, strict=True)
    ]
    all_weights = softmax(np.vstack(log_posteriors))
    split_indices = np.cumsum([len(component.means) for component in prior.components])[:-1]
    max_df = max(min(len(observations.design), 1 + len(prior.layout.ranked_linear_indices)), 1)
    prior_variances = np.zeros(observations.design.shape[1])
    source_weights = np.zeros(len(prior.source_fractions))
    probable_components, means, probabilities, explained_factors = [], [], [], []
    probability_by_covariance = defaultdict[int, float](float)
    for component, projection, weights in zip(
        prior.components, projections, np.split(all_weights, split_indices), strict=True
    ):
        mean_weights, probability = weights.sum(axis=1), weights.sum()
        if probability < MIN_PROBABILITY:
            continue
        precisions = projection.precisions @ weights.sum(axis=0) / probability
        cross_covariance = projection.cross_covariance
        means.append(component.means + (projection.residuals * precisions) @ cross_covariance.T)
        probabilities.append(mean_weights)
        probable_components.append(component)
        explained_factors.append(cross_covariance * np.sqrt(probability * precisions))
        prior_variances += probability * component.variances
        probability_by_covariance[id(component.covariance)] += probability
        # What the target's rows do not determine of a linear model comes from the sources.
        prior_fraction = max(1 - projection.eigenvalues @ precisions / max_df, 0.0)
        if component.relation == "correlated":
            source_weights += prior_fraction * mean_weights
        elif component.relation != "unrelated":
            source_weights += prior_fraction * probability * prior.source_fractions
    all_means, mean_weights = np.vstack(means), np.concatenate(probabilities)
    mean = np.average(all_means, axis=0, weights=mean_weights)
    explained = np.hstack(explained_factors)
    covariance = ((all_means - mean).T * mean_weights) @ (all_means - mean)
    covariance -= explained @ explained.T
    for key, matrix in get_distinct_covariances(probable_components).items():
        covariance += probability_by_covariance[key] * matrix
    noise_weights, log_variances = all_weights.sum(axis=0), np.log(noise_variances)
    log_variance = noise_weights @ (log_variances - noise_weights @ log_variances) ** 2
    return Posterior(
        mean,
        covariance + np.diag(prior_variances),
        prior_variances,
        float(noise_weights @ noise_variances),
        max(2 / max(float(log_variance), 2 / (observations.row_count + 1000)), MIN_NOISE_DF),
        source_weights,
        replace(prior, components=probable_components),
    )
