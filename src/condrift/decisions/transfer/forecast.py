"""Prediction intervals for rows and for their total, from any model's predictive moments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtr, ndtri, softmax, stdtrit
lazy from scipy.stats import nbinom

from condrift._stats.families import POISSON
from condrift._typing import BoolArray, FloatArray
from condrift.decisions.transfer.results import Forecast

type OutcomeScale = Literal["continuous", "log", "count", "class"]

NORMAL_SCORES = np.linspace(-4, 4, 81)  # at which the error quantiles are stored
TAIL_DF = 5.0  # beyond the sample, the error quantiles follow a t distribution
MAX_SMEARING_SCORE = 3.0  # the mean of exp(error) ignores the extrapolated tails
MAX_LOG_VARIANCE = 25.0
# Per unit of squared `InputRange.measure_excess`, a row gains at least this many noise variances.
EXTRAPOLATION_VARIANCE = 0.5


@dataclass(frozen=True)
class ErrorDistribution:
    """The distribution of prediction errors, in units of their predicted SD."""

    quantiles: FloatArray  # at `NORMAL_SCORES`
    df: float  # of the estimate of the noise variance
    design_effect: float = 1.0  # by which clusters inflate the noise variance of a total

    def get_quantile(self, probability: float) -> float:
        return float(np.interp(ndtri(probability), NORMAL_SCORES, self.quantiles))


@dataclass(frozen=True)
class PredictiveMoments:
    """Per row, on the link scale. Only a count's `noise_variance` is on the outcome's scale."""

    location: FloatArray
    parameter_variance: FloatArray
    noise_variance: FloatArray
    extrapolation_variance: FloatArray
    is_extrapolated: BoolArray
    # Maps row weights to the variance of the weighted sum of `location`.
    propagate_variance: Callable[[FloatArray], float]


def estimate_error_quantiles(errors: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the weighted quantiles of `errors` at `NORMAL_SCORES`.

    With equal weights, the k-th of n errors is the conformal quantile k / (n + 1).
    """
    order = np.argsort(errors)
    errors, weights = errors[order], weights[order]
    margin = weights.min() / 2
    positions = (weights.cumsum() - weights / 2 + margin) / (weights.sum() + 2 * margin)
    probabilities = ndtr(NORMAL_SCORES)
    clipped = probabilities.clip(min(positions[0], 0.4), max(positions[-1], 0.6))
    tail_factors = np.divide(
        stdtrit(TAIL_DF, probabilities),
        stdtrit(TAIL_DF, clipped),
        out=np.ones(len(clipped)),
        where=clipped != probabilities,
    )
    median = np.interp(0.5, positions, errors)
    return np.asarray(median + tail_factors * (np.interp(clipped, positions, errors) - median))


def build_forecast(
    moments: PredictiveMoments,
    errors: ErrorDistribution,
    scale: OutcomeScale,
    coverage: float,
    lower_bound: float,
) -> Forecast:
    """Return equal-tailed intervals of probability `coverage`, on the outcome's scale."""
    tails = np.array([1 - coverage, 1 + coverage]) / 2
    location, noise_variance = moments.location, moments.noise_variance
    model_variance = moments.parameter_variance + moments.extrapolation_variance
    prediction = compute_point_predictions(location, scale, lower_bound)
    if scale == "count":
        mean = gradient = prediction
        variance = noise_variance + mean**2 * np.expm1(np.minimum(model_variance, MAX_LOG_VARIANCE))
        low, high = (compute_count_quantile(mean, variance, tail) for tail in tails)
    else:
        sd = np.sqrt(noise_variance + model_variance)
        low, high = (
            compute_point_predictions(location + errors.get_quantile(tail) * sd, scale, lower_bound)
            for tail in tails
        )
        mean, gradient = prediction, np.ones(len(location))
    shared_variance = 0.0
    if scale == "log":
        mean = gradient = prediction * compute_smearing_factor(errors, np.sqrt(noise_variance))
        shared_variance = float(mean @ noise_variance) ** 2 / (2 * errors.df)  # of that factor
        noise_variance = mean**2 * np.expm1(np.minimum(noise_variance, MAX_LOG_VARIANCE))
    shared_variance += max(moments.propagate_variance(gradient), 0.0)
    shared_variance += float(gradient @ np.sqrt(moments.extrapolation_variance)) ** 2
    total = mean.sum()
    total_variance = shared_variance + errors.design_effect * noise_variance.sum()
    scores = stdtrit(errors.df, tails)
    if scale == "continuous" or not total:
        total_bounds = total + scores * np.sqrt(total_variance)
        total_bounds = np.maximum(total_bounds, lower_bound)
    elif scale == "log":  # the lognormal with these moments (Fenton, 1960)
        log_variance = np.log1p(total_variance / total**2)
        total_bounds = total * np.exp(scores * np.sqrt(log_variance) - log_variance / 2)
    else:
        total_bounds = compute_count_quantile(np.array(total), np.array(total_variance), tails)
    return Forecast(
        coverage,
        prediction,
        mean,
        low,
        high,
        moments.is_extrapolated,
        float(total),
        *total_bounds.tolist(),
    )


def compute_point_predictions(
    location: FloatArray, scale: OutcomeScale, lower_bound: float
) -> FloatArray:
    if scale == "continuous":
        return np.maximum(location, lower_bound)
    return POISSON.inverse_link(location)


def compute_smearing_factor(errors: ErrorDistribution, sd: FloatArray) -> FloatArray:
    """Return E[exp(`sd` × error)], by Duan's (1983) smearing estimate."""
    weights = softmax(-(NORMAL_SCORES**2) / 2)
    scores = NORMAL_SCORES.clip(-MAX_SMEARING_SCORE, MAX_SMEARING_SCORE)
    quantiles = np.interp(scores, NORMAL_SCORES, errors.quantiles)
    # Only their shape is used, since the quantiles include a margin for coverage.
    quantiles -= weights @ quantiles
    quantiles /= np.sqrt(weights @ quantiles**2) or 1.0
    smearing_factor = np.zeros(len(sd))
    for quantile, weight in zip(quantiles, weights, strict=True):
        smearing_factor += weight * POISSON.inverse_link(sd * quantile)
    return smearing_factor


def compute_count_quantile(
    mean: FloatArray, variance: FloatArray, probability: float | FloatArray
) -> FloatArray:
    """Return a quantile of the negative binomial distribution with these moments."""
    mean = np.maximum(mean, 1e-12)
    success_probability = np.clip(mean / np.maximum(variance, mean), 1e-12, 1 - 1e-6)
    success_count = mean * success_probability / (1 - success_probability)
    return np.asarray(nbinom.ppf(probability, success_count, success_probability))
