"""The built-in surfaces: ridge regression on the features or on additive linear splines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from condrift._stats.linear_model import fit_ridge
from condrift._stats.robust import compute_magnitude
from condrift._typing import FloatArray, IntArray
from condrift._validation.features import Features

_HINGE_SCALE = 3.0  # a hinge is penalized this factor squared times as much as a slope
_MIN_RELATIVE_SCALE = 0.3  # of the mean absolute residual; bounds the weight of any row
# Ridge regression takes cubic time in its columns, so further categories are backfitted.
_MAX_INDICATORS = 256
_BACKFITTING_PASSES = 4


@dataclass(frozen=True)
class AdditiveModel:
    """An intercept, a piecewise linear function per number, and an effect per category."""

    intercept: float
    slopes: FloatArray  # shape (1 + knots, features); zero for a categorical or unused feature
    knots: FloatArray  # shape (knots, features)
    fill_values: FloatArray  # per feature, what replaces a missing number
    missing_effects: FloatArray  # per feature, added where the number is missing
    categorical: IntArray  # indices of the categorical features
    category_effects: FloatArray  # of each feature's categories, then 0 for an unseen one
    first_effects: IntArray  # shape (categorical features, 1): indices into `category_effects`
    last_effects: IntArray
    minimum: float = -math.inf

    def __call__(self, features: Features) -> FloatArray:
        """Return the predictions, with shape (rows,)."""
        values = features.values
        predictions: FloatArray = values.dot(self.slopes[0])
        if np.count_nonzero(np.isnan(predictions)):
            is_missing = np.isnan(values)
            values = np.where(is_missing, self.fill_values, values)
            predictions = values.dot(self.slopes[0]) + is_missing.dot(self.missing_effects)
        for index in range(len(self.knots)):
            predictions += np.maximum(values - self.knots[index], 0).dot(self.slopes[index + 1])
        if len(self.categorical):
            indices = values.T[self.categorical].astype(np.int64)
            indices += self.first_effects
            np.minimum(indices, self.last_effects, out=indices)
            predictions += np.add.reduce(self.category_effects.take(indices))
        predictions += self.intercept
        return predictions if self.minimum == -math.inf else np.maximum(predictions, self.minimum)


def fit_regression(
    features: Features,
    y: FloatArray,
    kind: str,
    penalty: float | None,
    feature_subset: Sequence[int] | None = None,
    weights: FloatArray | None = None,
) -> AdditiveModel:
    """Fit the surface `kind` on the `feature_subset` features, by default all of them.

    Without a `penalty`, generalized cross-validation selects one. "weighted" is feasible
    generalized least squares, with the scale of `fit_scale`.
    """
    knot_count = int(np.clip(len(y) ** 0.3, 3, 9)) if kind == "spline" else 0
    weights = np.ones(len(y)) if weights is None else weights
    model = _fit_additive_model(features, y, weights, feature_subset, knot_count, penalty)
    if kind == "weighted":
        scales = fit_scale(features, y - model(features), feature_subset)(features)
        weights = weights / (scales / compute_magnitude(scales)) ** 2
        model = _fit_additive_model(features, y, weights, feature_subset, knot_count, penalty)
    return model


def fit_scale(
    features: Features, residuals: FloatArray, feature_subset: Sequence[int] | None = None
) -> AdditiveModel:
    """Fit σ̂(x) by Glejser's (1969) regression of the absolute residuals, bounded away from 0."""
    magnitudes = np.abs(residuals)
    if np.median(magnitudes):
        magnitudes = np.minimum(magnitudes, 4 * np.quantile(magnitudes, 0.9))
    # One knot lets the scale increase on both sides of a feature's median.
    weights = np.ones(len(magnitudes))
    model = _fit_additive_model(features, magnitudes, weights, feature_subset, 1, None)
    return replace(model, minimum=_MIN_RELATIVE_SCALE * float(magnitudes.mean()) or 1.0)


def compute_fill_values(values: FloatArray) -> FloatArray:
    """Return the median of the observed values of each column, or 0 if there is none."""
    sorted_values = np.sort(values, axis=0)  # NaN sorts last
    indices = np.count_nonzero(~np.isnan(values), axis=0) // 2
    medians: FloatArray = np.nan_to_num(sorted_values[indices, np.arange(values.shape[1])])
    return medians


def _fit_additive_model(
    features: Features,
    y: FloatArray,
    weights: FloatArray,
    feature_subset: Sequence[int] | None,
    knot_count: int,
    penalty: float | None,
) -> AdditiveModel:
    values, columns = features.values, features.schema.columns
    weights = weights / weights.mean()
    feature_subset = range(len(columns)) if feature_subset is None else sorted(set(feature_subset))
    numeric = [index for index in feature_subset if columns[index].categories is None]
    categorical = [index for index in feature_subset if columns[index].categories is not None]

    numbers, fill_values = values.T[numeric], np.zeros(len(columns))
    is_missing = np.isnan(numbers)
    incomplete = np.flatnonzero(is_missing.any(axis=1))
    fill_values[numeric] = compute_fill_values(numbers.T)
    numbers = np.where(is_missing, fill_values[numeric, None], numbers)
    knots = np.zeros((knot_count, len(columns)))
    if knot_count and numeric:
        probabilities = np.arange(1, knot_count + 1) / (knot_count + 1)
        knots[:, numeric] = np.quantile(numbers, probabilities, axis=1)
    hinges = [np.maximum(numbers - knot[numeric, None], 0) for knot in knots]
    design = np.concatenate([numbers, *hinges, is_missing[incomplete]])
    slope_count = len(numeric) * (1 + knot_count)
    scale_factors = np.ones(len(design))
    scale_factors[len(numeric) : slope_count] = _HINGE_SCALE

    codes = values.T[categorical].astype(np.int64)
    unit, column_units = float(compute_magnitude(y)), compute_magnitude(design)
    design /= column_units[:, None]
    intercept, coefficients, effects = _fit_coefficients(
        design, scale_factors, codes, y / unit, weights, penalty
    )
    coefficients = coefficients * unit / column_units
    slopes, missing_effects = np.zeros((1 + knot_count, len(columns))), np.zeros(len(columns))
    slopes[:, numeric] = coefficients[:slope_count].reshape(1 + knot_count, len(numeric))
    missing_effects[np.array(numeric, np.int64)[incomplete]] = coefficients[slope_count:]
    effect_offsets = np.cumsum([0, *(len(effect) + 1 for effect in effects)])
    return AdditiveModel(
        intercept * unit,
        slopes,
        knots,
        fill_values,
        missing_effects,
        np.array(categorical, np.int64),
        np.concatenate([[], *(np.append(effect * unit, 0.0) for effect in effects)]),
        effect_offsets[:-1, None],
        effect_offsets[1:, None] - 1,
    )


def _fit_coefficients(
    design: FloatArray,
    scale_factors: FloatArray,
    codes: IntArray,
    y: FloatArray,
    weights: FloatArray,
    penalty: float | None,
) -> tuple[float, FloatArray, list[FloatArray]]:
    """Return the intercept, the coefficients of `design`, and the effects of each row of `codes`.

    The features with the fewest categories enter the ridge regression as standardized indicators.
    The others are fitted by backfitting (Hastie and Tibshirani, 1990).
    """
    effects = [np.zeros(feature_codes.max() + 1) for feature_codes in codes]
    observed = [np.flatnonzero(np.bincount(feature_codes)) for feature_codes in codes]
    order = sorted(range(len(codes)), key=lambda index: len(observed[index]))
    indicator_counts = np.cumsum([len(observed[index]) for index in order])
    dense_count = np.count_nonzero(indicator_counts <= _MAX_INDICATORS)
    dense_indices, backfitted_indices = order[:dense_count], order[dense_count:]

    columns = np.concatenate(
        [design, *(codes[index] == observed[index][:, None] for index in dense_indices)]
    )
    is_constant = np.ptp(columns, axis=1) == 0
    means = columns @ weights / len(y)
    columns -= means[:, None]
    scales = np.sqrt(np.vecdot(columns * weights, columns) / len(y))
    scales[is_constant] = np.inf
    scales[: len(design)] *= scale_factors
    columns /= scales[:, None]

    fit, category_part = fit_ridge(columns, y, penalty, weights=weights), np.zeros(len(y))
    for _ in range(_BACKFITTING_PASSES if backfitted_indices else 0):
        residuals = y - fit.intercept - fit.coefficients @ columns
        for index in backfitted_indices:
            category_part -= effects[index][codes[index]]
            partial_residuals = residuals - category_part
            effects[index] = _fit_shrunken_means(codes[index], partial_residuals, weights, penalty)
            category_part += effects[index][codes[index]]
        fit = fit_ridge(columns, y - category_part, penalty, weights=weights)

    coefficients, start = fit.coefficients / scales, len(design)
    for index in dense_indices:
        effects[index][observed[index]] = coefficients[start : start + len(observed[index])]
        start += len(observed[index])
    return fit.intercept - float(means @ coefficients), coefficients[: len(design)], effects


def _fit_shrunken_means(
    codes: IntArray, residuals: FloatArray, weights: FloatArray, penalty: float | None
) -> FloatArray:
    """Return each category's mean residual, shrunk by `penalty` or else as a random effect."""
    weight_sums, sums = np.bincount(codes, weights), np.bincount(codes, weights * residuals)
    means = np.divide(sums, weight_sums, out=np.zeros(len(sums)), where=weight_sums > 0)
    if penalty is not None:
        return means / (1 + penalty / len(codes))
    # The analysis-of-variance estimates of the variances within and between categories.
    category_count, between_squares = np.count_nonzero(weight_sums), float(sums @ means)
    within_squares = max(float(weights @ residuals**2) - between_squares, 0.0)
    if category_count == len(codes):
        return np.zeros(len(means))
    within = within_squares / (len(codes) - category_count)
    between = max(between_squares - category_count * within, 0.0) / len(codes)
    return means * (weight_sums * between) / np.maximum(weight_sums * between + within, 1e-300)
