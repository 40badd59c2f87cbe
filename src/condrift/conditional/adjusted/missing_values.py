"""Adjustments for the part of the outcome that is due to missing feature values.

A design matrix encodes a missing value by an indicator. That leaves two biases. The effect of the
unobserved value still varies with the other features; and if the feature has shifted, the rows
that lack it differ between the samples although P(y | x) is unchanged.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from condrift._stats.design import select_correlated_columns
from condrift._stats.families import BINOMIAL, GAUSSIAN
from condrift._stats.linalg import compute_gram, compute_orthonormalizing_factor
from condrift._stats.linear_model import expand_penalty, fit_huber, solve_ridge
from condrift._stats.robust import compute_robust_sd, standardize_outcome, winsorize
from condrift._typing import BoolArray, FloatArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.nuisance.partition import PooledFit, fit_nuisance_models
from condrift.conditional.pooling import PooledSample


class _ImputedShifts(NamedTuple):
    """The shift of each batch row, if its missing features have shifted like the observed ones."""

    values: FloatArray  # in units of the standardized outcome
    relative_error: float  # the standard error of their sum, divided by that sum


def fit_with_missing_values(sample: PooledSample, *, fit_scale: bool) -> PooledFit | None:
    """Fit the nuisance models, with the imputed effect of missing values as a further feature.

    If values are missing at random, the batch has the imputed shifts. If instead the samples were
    selected on observed values, it has none. The multiple between the two that fits the residuals
    best becomes an offset, and the models are refitted if that offset matters.
    """
    if not (masks := _find_missing_rows(sample)) or not len(sample.design.columns):
        return fit_nuisance_models(sample, fit_scale=fit_scale)
    effects, shifts = _impute_effects(sample, masks)
    sample = replace(sample, values=np.vstack([sample.values, effects]))
    if (fit := fit_nuisance_models(sample, fit_scale=fit_scale)) is None:
        return None
    if not shifts.values.any():
        return fit
    fraction, standard_error = _fit_shift_fraction(fit, shifts.values)
    margin = parameters.IMPUTED_SHIFT_MARGIN * shifts.relative_error
    applied_fraction = min(max(fraction, min(1 - margin, 0)), 1 + margin)
    if abs(applied_fraction) <= parameters.MIN_OFFSET_SCORE * standard_error:
        return fit
    sample = _apply_shifts(sample, applied_fraction * shifts.values, fit.outcome.unit)
    if (refit := fit_nuisance_models(sample, fit_scale=fit_scale)) is None:
        return fit
    # A few noisy rows can decide the fraction, which then shifts many rows that have no noise.
    increase = _compute_level_score(refit) - _compute_level_score(fit)
    return refit if increase < parameters.MAX_OFFSET_SCORE_INCREASE else fit


def _compute_level_score(fit: PooledFit) -> float:
    """Return the absolute z-score of a mean shift, by Huber's score test."""
    residuals = fit.rows.residuals + fit.rows.level_part
    limit = parameters.MEAN_LIMIT * compute_robust_sd(residuals, fit.outcome.min_sd)
    scores = fit.rows.contrast * winsorize(residuals, limit)
    return abs(float(scores.sum())) / (float(np.linalg.norm(scores)) or 1.0)


def _impute_effects(
    sample: PooledSample, masks: dict[int, BoolArray]
) -> tuple[FloatArray, _ImputedShifts]:
    """Return the effect of each row's missing values on y, by regression imputation.

    Where a feature is observed, its effect is regressed on the other features and the label. The
    label's coefficient is the shift to expect where the feature is missing.
    """
    design, label, row_count = sample.design, sample.label, len(sample)
    outcome = standardize_outcome(sample.outcome)
    y = winsorize(outcome.values, parameters.IMPUTATION_OUTCOME_LIMIT)
    max_columns = min(parameters.MAX_IMPUTATION_COLUMNS, row_count // 4)
    indices = select_correlated_columns(design.columns, y, max_columns)
    columns = np.vstack([np.ones(row_count), design.columns[indices], label - label.mean()])
    features = np.array([-1, *np.take(design.features, indices), -1])
    penalties = expand_penalty(parameters.IMPUTATION_PENALTY, len(columns))
    gram = compute_gram(columns)
    slopes = solve_ridge(gram, columns @ y, penalties)

    imputed, shifts, shift_variance = np.zeros(row_count), np.zeros(row_count), 0.0
    for feature, is_missing in masks.items():
        is_feature_column = features == feature
        observed_count = row_count - np.count_nonzero(is_missing)
        if not is_feature_column.any() or observed_count < 2 * parameters.MIN_ROWS_FOR_SAMPLE_SD:
            continue
        observed_gram = gram - compute_gram(columns.compress(is_missing, 1))
        feature_slopes = slopes * is_feature_column
        # The feature's own columns are excluded by a prohibitive penalty.
        moments = np.array(
            [observed_gram @ feature_slopes, np.arange(len(columns)) == len(columns) - 1]
        )
        coefficients, inverse_row = solve_ridge(
            observed_gram, moments.T, penalties + 1e12 * is_feature_column
        ).T
        errors = feature_slopes - coefficients
        variance = errors @ observed_gram @ errors / max(observed_count - len(columns), 1)
        imputed += is_missing * (coefficients[:-1] @ columns[:-1] - feature_slopes @ columns)
        shifts += is_missing * coefficients[-1]
        shift_variance += is_missing.dot(label) ** 2 * variance * inverse_row[-1]

    shifts *= label
    standard_error = max(shift_variance, 0) ** 0.5
    return imputed, _ImputedShifts(shifts, standard_error / (abs(shifts.sum()) + 1e-12))


def _apply_shifts(sample: PooledSample, shifts: FloatArray, unit: float) -> PooledSample:
    """Add `shifts`, which are multiples of `unit`, to the offset.

    An offset in the batch alone moves a point mass of y, which looks like a change of shape. One
    at zero or at a bound therefore gets no shift. If the other values are tied too, only the mean
    remains comparable.
    """
    values, counts = np.unique(sample.y, return_counts=True)
    mode, mode_count = values.item(counts.argmax()), counts.max()
    has_point_mass = mode_count >= parameters.MIN_POINT_MASS * len(sample)
    is_discrete = has_point_mass and 2 * (len(values) - 1) < len(sample) - mode_count
    offset = shifts * unit
    if sample.family is not GAUSSIAN:  # to the link scale, by its derivative at the mean
        offset /= float(sample.family.variance(sample.y.mean())) or 1.0
    elif has_point_mass and mode in (0, values[0], values[-1]):
        distances = np.abs(sample.y - mode) * (shifts != 0)
        offset *= distances / (distances.sum() or 1.0) * np.count_nonzero(shifts)
    is_shifted = np.linalg.norm(shifts) > parameters.MAX_IGNORED_SHIFT
    return replace(
        sample,
        offset=offset if sample.offset is None else sample.offset + offset,
        has_shifted_ties=bool(is_discrete and is_shifted),
    )


def _fit_shift_fraction(fit: PooledFit, shifts: FloatArray) -> tuple[float, float]:
    """Return the coefficient of `shifts` for the residuals of `fit`, and its standard error.

    The fit is Huber's, like the test's score of the mean: where most rows have no noise, an offset
    that follows the other rows would be detected as drift. The label joins the regression only if
    its robust score test exceeds `MIN_SEPARATE_LEVEL_SCORE`.
    """
    rows, sample = fit.rows, fit.sample
    columns = np.array([shifts[fit.order], sample.label])
    for partition in fit.bases:
        block = columns[:, partition.rows]
        block -= block @ partition.weighted_basis.T @ partition.basis
    columns /= rows.scale
    weights = rows.weights / rows.weights.mean()
    factor = compute_orthonormalizing_factor(columns, weights)
    y = (rows.residuals + rows.level_part) / rows.scale
    min_sd = 1.0 if sample.family is BINOMIAL else fit.outcome.resolution
    start = winsorize(y, parameters.RESIDUAL_LIMIT * compute_robust_sd(y, min_sd))
    basis = factor @ columns
    coefficients, _, residuals = fit_huber(basis[:1], y, start, min_sd, weights)
    label_scores = basis[1] * weights * residuals
    if abs(label_scores.sum()) > parameters.MIN_SEPARATE_LEVEL_SCORE * np.linalg.norm(label_scores):
        coefficients, _, residuals = fit_huber(basis, y, start, min_sd, weights)
    sd = max(float(np.sqrt(np.mean(residuals**2))), fit.outcome.resolution)
    return float(coefficients @ factor[: len(coefficients), 0]), sd * factor.item(0)


def _find_missing_rows(sample: PooledSample) -> dict[int, BoolArray]:
    """Return the mask of missing values of each feature that has any."""
    values = sample.values
    masks = {
        index: np.isnan(values[index])
        for index in np.isnan(values.sum(axis=1)).nonzero()[0].tolist()
    }
    for feature, code in sample.schema.missing_codes.items():
        if (is_missing := values[feature] == code).any():
            masks[feature] = is_missing
    return masks
