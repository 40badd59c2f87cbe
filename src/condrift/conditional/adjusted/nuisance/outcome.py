"""The outcome's mean on a basis whose last column is the label: Huber regression or a GLM."""

import math
from typing import NamedTuple

import numpy as np

from condrift._stats.families import GAUSSIAN, POISSON
from condrift._stats.glm import fit_glm
from condrift._stats.linear_model import MIN_RELATIVE_SCALE, fit_huber
from condrift._stats.robust import StandardizedOutcome, compute_outlier_fence, winsorize
from condrift._typing import FloatArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.nuisance.propensity import PropensityFit
from condrift.conditional.pooling import PooledSample


class OutcomeFit(NamedTuple):
    coefficients: FloatArray  # on the link scale
    fitted: FloatArray  # this and the following are in the units of the standardized outcome
    winsorized_residuals: FloatArray  # of counts, divided by `compute_count_scale`
    level: float  # the least-squares coefficient of the label's basis column


def fit_outcome(
    basis: FloatArray,
    sample: PooledSample,
    outcome: StandardizedOutcome,
    start: FloatArray,
    predictor: FloatArray | None = None,
) -> OutcomeFit:
    """Fit the model of `sample.family`. `start` is `outcome.values` without its gross outliers.

    Newton's method starts from the linear `predictor` of an earlier fit, without the offset.
    """
    family, weights = sample.family, sample.weights
    if family is GAUSSIAN:
        fit = fit_huber(basis, outcome.values, start, outcome.min_sd, weights)
        return OutcomeFit(*fit, fit.coefficients.item(-1))
    y = sample.y if family is not POISSON else _bound_counts(sample, outcome, predictor)
    # As for the propensity, the ridge penalty follows the ratio of noise to signal.
    residuals = y if sample.offset is None else y - family.inverse_link(sample.offset)
    weighted = sample.apply_weights(residuals)
    sums = basis.dot(weighted)
    dispersion = (weighted.dot(residuals) - sums.dot(sums)) / max(len(y) - len(basis), 1)
    noise = dispersion * (len(basis) - 2)
    signal = max(sums[1:-1].dot(sums[1:-1]) - noise, parameters.MIN_OUTCOME_SIGNAL * noise, 1e-12)
    mean_variance = max(float(family.variance(np.average(y, weights=weights))), 1e-9)
    min_penalty = parameters.MIN_PENALTY * basis.item(0) ** 2
    # With few events per column, the signal is overestimated and the fit would follow single rows.
    event_count = np.count_nonzero(y) if family is POISSON else min(y.sum(), len(y) - y.sum())
    factor = 1 + (parameters.MIN_EVENTS_PER_COLUMN * len(basis) / (event_count + 1)) ** 2
    penalties = np.full(len(basis), max(factor * mean_variance * noise / signal, min_penalty))
    penalties[[0, -1]] = 0.01 * min_penalty
    coefficients = None if predictor is None else basis.dot(sample.apply_weights(predictor))
    # At a constant mean, the information on an orthonormal basis is known.
    is_constant = predictor is None and sample.offset is None
    glm = fit_glm(
        basis,
        y,
        family,
        penalties,
        weights=weights,
        offset=sample.offset,
        start=coefficients,
        is_orthonormal=True,
        information=mean_variance * np.eye(len(basis)) if is_constant else None,
        tolerance=parameters.OUTCOME_NEWTON_TOLERANCE * max(dispersion / mean_variance, 1e-6),
    )
    # Least squares fits what the penalty left, so that the leverages of the basis apply.
    mean = glm.mean + basis[:-1].dot(sample.apply_weights(y - glm.mean)).dot(basis[:-1])
    fitted = (mean - outcome.center) / outcome.unit
    level = glm.coefficients.item(-1) * mean_variance / outcome.unit
    residuals = (y - mean) / outcome.unit
    if family is POISSON:
        residuals /= compute_count_scale(glm.mean)
        variance = float(sample.apply_weights(residuals).dot(residuals)) * basis.item(0) ** 2
        limit = parameters.PEARSON_RESIDUAL_LIMIT * variance**0.5
        residuals = residuals if sample.exposure is not None else winsorize(residuals, limit)
    return OutcomeFit(glm.coefficients, fitted, residuals, level)


def compute_residual_sd(fit: OutcomeFit) -> float:
    residuals = fit.winsorized_residuals
    return math.sqrt(residuals.dot(residuals) / max(len(residuals) - len(fit.coefficients), 1))


def compute_noise_fraction(fit: OutcomeFit) -> float:
    """Return the fraction of the fitted mean shift that noise could explain."""
    limit = parameters.MAX_NOISE_SHIFT * compute_residual_sd(fit)
    return limit / abs(fit.level) if abs(fit.level) > limit else 1.0


def compute_count_scale(mean: FloatArray) -> FloatArray:
    """Return the Poisson SD of each row relative to its average, with a floor."""
    sd = np.sqrt(np.maximum(mean, 0)) + 1e-9
    return np.maximum(sd / sd.mean(), MIN_RELATIVE_SCALE)


def _bound_counts(
    sample: PooledSample, outcome: StandardizedOutcome, predictor: FloatArray | None
) -> FloatArray:
    """Return the counts, clipped where they far exceed both the others and their prediction."""
    if outcome.max_magnitude <= parameters.GROSS_OUTLIER_LIMIT:
        return sample.y
    limit = outcome.center + parameters.GROSS_OUTLIER_LIMIT * outcome.unit
    limit = max(limit, min(compute_outlier_fence(sample.y), parameters.GROSS_OUTLIER_LIMIT * limit))
    log_mean = sum(part for part in (predictor, sample.offset) if part is not None)
    expected = POISSON.inverse_link(log_mean + np.zeros(len(sample)))
    return np.minimum(sample.y, np.maximum(limit, parameters.MAX_COUNT_RATIO * expected))


def separate_level(
    basis: FloatArray,
    fit: OutcomeFit,
    sample: PooledSample,
    outcome: StandardizedOutcome,
    propensity: PropensityFit,
) -> tuple[FloatArray, FloatArray]:
    """Return the part of the fit that is due to the label, and the direction of that part.

    A generalized linear model is refitted without the label. Where the two fits differ too little
    to give a direction, that is the label's residual times the variance function.
    """
    label_norm = float(basis[-1].dot(sample.apply_weights(sample.label)))
    coefficient = fit.coefficients.item(-1) if label_norm > 1e-3 else 0.0
    if sample.family is GAUSSIAN:
        return basis[-1] * coefficient, basis[-1] * label_norm
    without_label = np.vstack([basis[:-1], np.zeros(len(sample))])
    predictor = fit.coefficients[:-1].dot(basis[:-1])
    null_fit = fit_outcome(without_label, sample, outcome, outcome.values, predictor)
    level_part, residuals = fit.fitted - null_fit.fitted, fit.winsorized_residuals
    min_square = parameters.MIN_SEPARATE_LEVEL_SCORE**2 * residuals.dot(residuals) / len(sample)
    if fit.level**2 > min_square:
        return level_part, level_part * (label_norm / (coefficient or 1.0))
    variances = np.maximum(
        sample.family.variance(outcome.center + outcome.unit * null_fit.fitted), 1e-9
    )
    return level_part, (sample.label - propensity.propensity) * variances / outcome.unit
