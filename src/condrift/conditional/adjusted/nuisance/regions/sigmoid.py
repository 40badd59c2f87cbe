"""A region that is bounded smoothly: a sigmoid of a polynomial in the features."""

import math
from itertools import combinations_with_replacement

import numpy as np
lazy from scipy.special import expit, logit

from condrift._stats.linalg import compute_gram, invert_cholesky_factor
from condrift._stats.robust import winsorize
from condrift._stats.terms import get_pair_indices
from condrift._typing import BoolArray, FloatArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.nuisance.regions.joint_model import (
    JointModel,
    RegionFit,
)


def fit_smooth_region(
    model: JointModel, features: FloatArray, is_numeric: BoolArray, label: FloatArray
) -> RegionFit:
    """Return the best of a plane, a quadric and a cubic surface in the leading `features`.

    The stronger a confounder, the more a small error in its boundary biases the test. A higher
    degree is therefore tried whenever the gains could pay for its terms.
    """
    linear = np.vstack([np.ones(len(label)), features[: parameters.MAX_PLANE_FEATURES]])
    best_fit = _fit_sigmoid(model, linear, label)
    numeric_indices = is_numeric[: parameters.MAX_BOX_FEATURES].nonzero()[0]
    numeric = features[numeric_indices[: parameters.MAX_QUADRIC_FEATURES]]
    if not len(numeric):
        return best_fit
    first, second = get_pair_indices(len(numeric))
    quadratic = np.vstack([linear, (numeric**2 - 1) / 2**0.5, numeric[first] * numeric[second]])
    is_strong = best_fit.gains.min() > parameters.MIN_GAIN_PER_TERM * len(quadratic)
    if is_strong or _has_curvature(best_fit, quadratic, len(linear)):
        best_fit = max(best_fit, _fit_sigmoid(model, quadratic, label), key=lambda fit: fit.score)
    triples = list(combinations_with_replacement(numeric[: parameters.MAX_CUBIC_FEATURES], 3))
    if best_fit.gains.min() > parameters.MIN_GAIN_PER_TERM * (len(quadratic) + len(triples)):
        cubic = np.vstack([quadratic, np.prod(triples, axis=1) / 2])
        best_fit = max(best_fit, _fit_sigmoid(model, cubic, label), key=lambda fit: fit.score)
    return best_fit


def _has_curvature(plane: RegionFit, terms: FloatArray, linear_count: int) -> bool:
    """Return whether the terms after the linear ones explain the residuals, by a score test."""
    root = invert_cholesky_factor(compute_gram(terms), 1.0)[linear_count:]
    whitened = root.dot(terms.dot(plane.residuals.T))
    excess = np.square(whitened).sum(axis=0).dot(plane.precisions) - whitened.size
    return bool(excess > parameters.MIN_CURVATURE_SCORE * math.sqrt(2 * whitened.size))


def _fit_sigmoid(model: JointModel, terms: FloatArray, label: FloatArray) -> RegionFit:
    """Fit expit(weights · terms) by Gauss-Newton steps, with automatic relevance determination."""
    root = invert_cholesky_factor(
        compute_gram(terms), parameters.SIGMOID_START_PENALTY * len(terms)
    )
    weights = root.dot(terms.dot(label - label.mean())).dot(root)
    weights *= parameters.SIGMOID_START_SLOPE / (weights.dot(terms).std() or 1.0)
    # The boundary starts at the peak of the residuals' CUSUM along the label's predictor.
    order = np.argsort(predictor := weights.dot(terms))
    cusums = model.responses.take(order, 1).cumsum(axis=1)
    weights[0] -= predictor[order[np.square(cusums).sum(axis=0).argmax()]]
    prior_precisions = np.full(len(terms), parameters.SIGMOID_PENALTY)
    terms_float32, parameter_count = terms.astype(np.float32), float(len(terms))
    columns = np.empty((1 + len(terms), len(label)), np.float32)
    fits: list[RegionFit] = []
    for _ in range(parameters.SIGMOID_ITERATIONS):
        membership = expit(winsorize(weights.dot(terms), 20))
        fit = model.fit_columns(
            membership[None], parameter_count, parameters.SIGMOID_PARAMETER_PENALTY
        )
        fits.append(fit)
        if len(fits) > 2 and fit.score < fits[-3].score + parameters.SIGMOID_TOLERANCE:
            break
        slopes = membership * (1 - membership)
        columns[0] = membership
        np.multiply(terms_float32, slopes.astype(np.float32), columns[1:])
        coefficients = fit.coefficients[:, 0]
        scales = fit.precisions * coefficients
        gradient = terms.dot(scales.dot(fit.residuals) * slopes) - prior_precisions * weights
        hessian = model.compute_hessian(columns, scales * coefficients)
        root = invert_cholesky_factor(hessian, prior_precisions)
        step = root.dot(gradient).dot(root)
        max_length = parameters.SIGMOID_MAX_STEP * math.sqrt(weights.dot(weights))
        weights = weights + step * min(1, max_length / (math.sqrt(step.dot(step)) + 1e-12))
        posterior_variances = np.vecdot(root.T, root.T)
        parameter_count = len(terms) - float(prior_precisions.dot(posterior_variances))
        prior_precisions = 1 / (
            parameters.SIGMOID_PRIOR_FACTOR * (weights**2 + posterior_variances)
        )
        prior_precisions[0] = 1e-3
    fit = max(fits, key=lambda fit: fit.score)
    # The label may jump where the outcome varies smoothly, so other slopes may join the unit.
    columns = expit(logit(fit.columns) * np.array(parameters.SIGMOID_RELATIVE_SLOPES)[:, None])
    ridge_parameter_count = fit.parameter_count + 2 * (len(columns) - 1)
    ridge_fit = model.fit_columns(
        columns, ridge_parameter_count, parameters.SIGMOID_PARAMETER_PENALTY
    )
    fit = max(fit, ridge_fit, key=lambda fit: fit.score)
    return fit._replace(estimation_loss=parameters.LOSS_PER_SIGMOID_PARAMETER * fit.parameter_count)
