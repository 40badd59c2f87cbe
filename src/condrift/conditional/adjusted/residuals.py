"""The residuals of the pooled fit, raw and winsorized, with the mean shift of each."""

import math
from typing import NamedTuple

import numpy as np

from condrift._stats.families import BINOMIAL, GAUSSIAN
from condrift._stats.robust import compute_outlier_fence, compute_robust_sd, winsorize
from condrift._typing import FloatArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.nuisance.partition import PooledFit


class Residuals(NamedTuple):
    """Standardized outcome minus the fit without the label, so that they include the level."""

    raw: FloatArray
    winsorized: FloatArray
    raw_level: float  # Σ contrast × residual / Σ contrast × label
    winsorized_level: float
    noise: FloatArray  # winsorized, without the level, and corrected for leverage
    sd: float  # at the shared inputs, without gross outliers, which must not widen a tolerance


def compute_residuals(fit: PooledFit) -> Residuals:
    rows, sample = fit.rows, fit.sample
    if sample.family is BINOMIAL:
        bounded = rows.residuals
    elif sample.family is GAUSSIAN and sample.exposure is None:
        bounded = _winsorize_by_sample(fit)
    else:
        # The mean of a clipped count depends on its rate and exposure, so the limit is wide.
        root_weights = np.sqrt(sample.apply_weights(np.ones(len(sample))))
        sd = max(_compute_trimmed_sd(rows.residuals * root_weights), fit.outcome.min_sd)
        bounded = winsorize(rows.residuals, parameters.GROSS_RESIDUAL_LIMIT * sd / root_weights)
    raw, winsorized = rows.residuals + rows.level_part, bounded + rows.level_part
    corrected, weights = rows.residuals / rows.shrinkage, rows.weights
    if sample.family is BINOMIAL:
        sd = math.sqrt((corrected * weights).dot(corrected) / fit.information)
    else:
        if not np.array_equal(bounded, rows.residuals):
            magnitudes = np.abs(rows.residuals)
            min_fence = parameters.GROSS_RESIDUAL_LIMIT * fit.outcome.min_sd
            is_kept = magnitudes <= max(compute_outlier_fence(magnitudes), min_fence)
            corrected, weights = corrected[is_kept], weights[is_kept]
        sd = _compute_trimmed_sd(corrected * np.sqrt(weights / weights.mean()))
    return Residuals(
        raw,
        winsorized,
        float(rows.contrast.dot(raw)) / fit.contrast_mass,
        float(rows.contrast.dot(winsorized)) / fit.contrast_mass,
        bounded / rows.shrinkage,
        max(sd, fit.outcome.resolution),
    )


def _compute_trimmed_sd(residuals: FloatArray) -> float:
    """Return the root mean square, without the largest residual if that is an outlier."""
    squares = residuals * residuals
    largest = squares.item(index := int(squares.argmax()))
    squares[index] = 0
    variance = float(squares.sum()) / (len(squares) - 1)
    if largest > parameters.TRIMMED_RESIDUAL_LIMIT**2 * variance:
        return math.sqrt(variance)
    return math.sqrt(variance + (largest - variance) / len(squares))


def _winsorize_by_sample(fit: PooledFit) -> FloatArray:
    """Return the residuals, each winsorized by the robust SD of its own sample."""
    sample, residuals, min_sd = fit.sample, fit.rows.residuals, fit.outcome.min_sd
    limit = parameters.RESIDUAL_LIMIT
    if min(sample.batch_size, sample.reference_size) < parameters.MIN_ROWS_FOR_SAMPLE_SD:
        return winsorize(residuals, limit * compute_robust_sd(residuals, min_sd))
    in_batch = sample.label > 0
    limits = [limit * compute_robust_sd(residuals[mask], min_sd) for mask in (in_batch, ~in_batch)]
    return winsorize(residuals, np.where(in_batch, *limits))
