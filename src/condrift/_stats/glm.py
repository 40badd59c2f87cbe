"""Ridge-penalized generalized linear models, by Newton's method.

The first column of a design matrix is the intercept.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from condrift._stats.families import Family
from condrift._stats.linalg import compute_gram, invert_cholesky_factor
from condrift._stats.linear_model import expand_penalty
from condrift._typing import FloatArray

_SAFE_STEP = 1.0  # on the link scale; a smaller Newton step needs no line search
_MAX_STEP_HALVINGS = 40
_MIN_CONTRACTION = 8  # a Hessian is reused while each step divides the decrement by this
_MIN_TUNED_PENALTY = 0.1
_MAX_TUNING_ITERATIONS = 8


class GLMFit(NamedTuple):
    coefficients: FloatArray
    linear_predictor: FloatArray  # includes the offset
    mean: FloatArray
    converged: bool


class TunedGLMFit(NamedTuple):
    fit: GLMFit
    penalty: float
    information: FloatArray  # Fisher information at the solution, without the penalty


def fit_glm(
    design: FloatArray,
    y: FloatArray,
    family: Family,
    penalty: float | FloatArray = 0.0,
    *,
    weights: FloatArray | None = None,
    offset: FloatArray | None = None,
    start: FloatArray | None = None,
    information: FloatArray | None = None,
    tolerance: float = 1e-6,
    max_iterations: int = 50,
    is_orthonormal: bool = False,
) -> GLMFit:
    """Minimize the negative log-likelihood plus ½ Σ `penalty` × coefficient².

    Parameters
    ----------
    design : (columns, rows)
    y : (rows,)
    penalty
        One value per column, or a scalar for all columns but the intercept.
    weights, offset : (rows,)
        Row weights, and a known part of the linear predictor.
    start : (columns,)
        Initial coefficients. By default only the intercept is nonzero.
    information : (columns, columns)
        Approximate Fisher information at `start`, such as that of a fit to similar rows.
    tolerance
        Bound on the squared Newton decrement: the squared distance to the optimum, in standard
        errors. `converged` is False if it is not reached within `max_iterations`.
    is_orthonormal
        Whether `design` is orthonormal. Its Hessian is then computed in single precision, which
        halves the cost and leaves the optimum unchanged.
    """
    penalties = expand_penalty(penalty, len(design))
    coefficients = _estimate_start(design, y, family, weights, offset) if start is None else start
    predictor = coefficients.dot(design) if offset is None else coefficients.dot(design) + offset
    factor = None if information is None else invert_cholesky_factor(information, penalties)

    def compute_objective(coefficients: FloatArray, predictor: FloatArray) -> float:
        losses = family.cumulant(predictor) - y * predictor
        loss = losses.sum() if weights is None else losses.dot(weights)
        return float(loss + penalties.dot(coefficients * coefficients) / 2)

    hessian_design = design.astype(np.float32) if is_orthonormal else design
    decrement = math.inf
    for iteration in range(max_iterations + 1):
        mean, previous_decrement = family.inverse_link(predictor), decrement
        gradient = design.dot(y - mean if weights is None else (y - mean) * weights)
        gradient -= penalties * coefficients
        if factor is not None:
            whitened = factor.dot(gradient)
            decrement = float(whitened.dot(whitened))
        if factor is None or decrement > max(previous_decrement / _MIN_CONTRACTION, tolerance):
            hessian = compute_information(hessian_design, mean, family, weights)
            factor = invert_cholesky_factor(hessian, penalties)
            whitened = factor.dot(gradient)
            decrement = float(whitened.dot(whitened))
        if decrement <= tolerance or iteration == max_iterations:
            break
        step = whitened.dot(factor)
        change = step.dot(design)
        if np.abs(change).max() > _SAFE_STEP:
            objective = compute_objective(coefficients, predictor)
            for _ in range(_MAX_STEP_HALVINGS):
                if compute_objective(coefficients + step, predictor + change) <= objective:
                    break
                step, change = step / 2, change / 2
        coefficients, predictor = coefficients + step, predictor + change
    return GLMFit(coefficients, predictor, mean, decrement <= tolerance)


def tune_glm(
    design: FloatArray,
    y: FloatArray,
    family: Family,
    *,
    weights: FloatArray | None = None,
    offset: FloatArray | None = None,
) -> TunedGLMFit:
    """Fit with the penalty of highest marginal likelihood, by MacKay's (1992) fixed point.

    The columns of `design` after the intercept must be standardized.
    """
    start = _estimate_start(design, y, family, weights, offset)
    mean = family.inverse_link(start.dot(design) + (0.0 if offset is None else offset))
    information = compute_information(design, mean, family, weights)
    max_penalty = max(4 * information.item(0), _MIN_TUNED_PENALTY)
    next_penalty = min(10.0, max_penalty)
    for _ in range(_MAX_TUNING_ITERATIONS):
        penalty = next_penalty
        fit = fit_glm(
            design,
            y,
            family,
            penalty,
            weights=weights,
            offset=offset,
            start=start,
            information=information,
            tolerance=1e-3,
        )
        start = fit.coefficients
        information = compute_information(design, fit.mean, family, weights)
        factor = invert_cholesky_factor(information, expand_penalty(penalty, len(design)))
        effective_parameters = float(np.vdot(factor @ information, factor)) - 1
        next_penalty = effective_parameters / (float(start[1:] @ start[1:]) + 1e-12)
        next_penalty = min(max(next_penalty, _MIN_TUNED_PENALTY), max_penalty)
        if 0.7 < next_penalty / penalty < 1.4:
            break
    return TunedGLMFit(fit, penalty, information)


def compute_information(
    design: NDArray[Any], mean: FloatArray, family: Family, weights: FloatArray | None = None
) -> FloatArray:
    """Return the Fisher information of the coefficients where the fitted values are `mean`."""
    variances = family.variance(mean) if weights is None else family.variance(mean) * weights
    if design.dtype == np.float64:
        return compute_gram(design, variances)
    # Relative to the largest, the variances neither overflow nor become subnormal.
    unit = variances.item(variances.argmax()) or 1.0
    relative = np.maximum(variances / unit, 1e-15).astype(design.dtype)
    return np.asarray(compute_gram(design, relative), np.float64) * unit


def _estimate_start(
    design: FloatArray,
    y: FloatArray,
    family: Family,
    weights: FloatArray | None,
    offset: FloatArray | None,
) -> FloatArray:
    """Return the coefficients that match the mean of `y` with the intercept alone."""
    # Half an observation keeps the link finite if `y` is constant.
    mean = (np.average(y, weights=weights) * len(y) + 0.25) / (len(y) + 0.5)
    intercept = family.link(mean)
    if offset is not None:
        intercept = intercept - family.link(
            np.average(family.inverse_link(offset), weights=weights)
        )
    start = np.zeros(len(design))
    start[0] = intercept / design.item(0)
    return start
