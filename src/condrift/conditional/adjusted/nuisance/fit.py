"""The outcome, scale and propensity models of one partition, on a shared basis."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from condrift._stats.families import POISSON
from condrift._stats.linalg import orthonormalize_columns
from condrift._stats.linear_model import fit_relative_scale
from condrift._stats.robust import MAX_KURTOSIS, StandardizedOutcome, compute_kurtosis, winsorize
from condrift._typing import FloatArray
from condrift.conditional.adjusted.nuisance.basis_search import BasisFit, search_basis
from condrift.conditional.adjusted.nuisance.outcome import (
    compute_count_scale,
    compute_noise_fraction,
    fit_outcome,
    separate_level,
)
from condrift.conditional.adjusted.nuisance.propensity import PropensityFit
from condrift.conditional.adjusted.nuisance.saturated import find_strata, fit_saturated_model
from condrift.conditional.adjusted.parameters import GROSS_OUTLIER_LIMIT, MAX_ROW_LEVERAGE
from condrift.conditional.pooling import PooledSample

_MAX_EXPOSURE_UNIT = 100.0
_MIN_RELATIVE_COUNT = 0.01  # of the mean count; stands in for the ridge penalty


class RowFits(NamedTuple):
    """One value per row. The standardized outcome is `fitted` + `residuals`."""

    fitted: FloatArray
    residuals: FloatArray
    level_part: FloatArray  # the part of `fitted` that is the partition's mean shift
    level_direction: FloatArray  # the change of `level_part` per unit of mean shift
    shrinkage: FloatArray  # √(1 − leverage): the factor by which fitting shrinks a residual
    leverage: FloatArray  # for counts, under the weights of their log-linear model
    scale: FloatArray  # σ̂(x), relative to its mean
    propensity: FloatArray  # this and the following are fields of `PropensityFit`
    weights: FloatArray
    contrast: FloatArray


class PartitionFit(NamedTuple):
    rows: RowFits
    propensity: PropensityFit
    remaining_bias: float


def fit_partition(
    sample: PooledSample, outcome: StandardizedOutcome, *, fit_scale: bool
) -> PartitionFit | None:
    """Return the fits, or None if there are too many features for the rows."""
    sample, outcome = _rescale_exposure(sample, outcome)
    y, label = outcome.values, sample.label
    has_outliers = outcome.max_magnitude > GROSS_OUTLIER_LIMIT
    start = _winsorize_around_medians(y, label) if has_outliers else y
    if (strata := find_strata(sample)) is not None:
        basis, propensity = fit_saturated_model(strata, sample)
        fit = BasisFit(basis, fit_outcome(basis, sample, outcome, start), propensity)
    elif (searched := search_basis(sample, outcome, start)) is not None:
        fit = searched
    else:
        return None

    basis, outcome_fit, propensity, remaining_bias = fit
    leverage = sample.apply_weights(np.ones(len(basis)).dot(basis * basis))
    shrinkage = np.sqrt(1.0 - MAX_ROW_LEVERAGE * leverage)
    if sample.family is POISSON and compute_kurtosis(y) > MAX_KURTOSIS:
        means = np.maximum(outcome.center + outcome.unit * outcome_fit.fitted, 0)
        weights = sample.apply_weights(means / (means.mean() or 1.0) + _MIN_RELATIVE_COUNT)
        leverage = np.square(orthonormalize_columns(basis, weights)).sum(axis=0) * weights
    level_part, level_direction = separate_level(basis, outcome_fit, sample, outcome, propensity)
    scale = np.ones(len(y))
    if fit_scale:
        if sample.family is POISSON:
            scale = compute_count_scale(
                outcome.center + outcome.unit * (outcome_fit.fitted - level_part)
            )
        # Without the noise in the level, rows that agree with that noise would get larger weights.
        noise_part = compute_noise_fraction(outcome_fit) * level_part / scale
        magnitudes = np.abs(outcome_fit.winsorized_residuals + noise_part) / shrinkage
        scale *= fit_relative_scale(basis[:-1], magnitudes, sample.weights)
    rows = RowFits(
        outcome_fit.fitted,
        y - outcome_fit.fitted,
        level_part,
        level_direction,
        shrinkage,
        leverage,
        scale,
        propensity.propensity,
        propensity.weights,
        propensity.contrast,
    )
    return PartitionFit(rows, propensity, remaining_bias)


def _rescale_exposure(
    sample: PooledSample, outcome: StandardizedOutcome
) -> tuple[PooledSample, StandardizedOutcome]:
    """Express an extreme rate per mean exposure, since the penalties assume the scale of counts."""
    if sample.family is not POISSON or sample.exposure is None:
        return sample, outcome
    unit = float(sample.exposure.mean())
    if 1 / _MAX_EXPOSURE_UNIT < unit < _MAX_EXPOSURE_UNIT:
        return sample, outcome
    offset = None if sample.offset is None else sample.offset + np.log(unit)
    return (
        replace(sample, y=sample.y * unit, offset=offset),
        outcome._replace(center=outcome.center * unit, unit=outcome.unit * unit),
    )


def _winsorize_around_medians(y: FloatArray, label: FloatArray) -> FloatArray:
    """Winsorize `y` around the median of each sample, so that a mean shift is not clipped."""
    samples = y[label == 1], y[label == 0]
    medians = np.where(
        label > 0, *(np.median(values) if len(values) > 2 else 0 for values in samples)
    )
    return medians + winsorize(y - medians, GROSS_OUTLIER_LIMIT)
