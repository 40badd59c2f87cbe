"""Ridge, Huber and scale regression."""

from typing import NamedTuple

import numpy as np
lazy from scipy.linalg.lapack import dposv

from condrift._engines import engine
from condrift._engines.regression_protocol import HuberSettings
from condrift._stats.linalg import compute_gram, invert_cholesky_factor
from condrift._stats.robust import HALF_NORMAL_UPPER_QUARTILE
from condrift._typing import FloatArray

_PENALTIES_PER_ROW = np.logspace(-9, 2, 34)  # candidates, for standardized columns
_GCV_INFLATION = 1.2  # of the degrees of freedom; prevents interpolation in small samples
_INTERCEPT_PENALTY = 1e-9
_MIN_LAPACK_COLUMNS = 256  # from which a solve is faster than the inverse factor
_HUBER_LIMIT = 3.5  # robust SDs
_HUBER_TOLERANCE = 0.3  # squared step length, in standard errors
_MAX_HUBER_ITERATIONS = 30
MIN_RELATIVE_SCALE = 0.4  # of the mean of σ(x); bounds the weight of any row


class RidgeFit(NamedTuple):
    intercept: float
    coefficients: FloatArray
    penalty: float


class HuberFit(NamedTuple):
    coefficients: FloatArray
    fitted: FloatArray
    winsorized_residuals: FloatArray


def expand_penalty(penalty: float | FloatArray, column_count: int) -> FloatArray:
    """Return one penalty per column. A scalar applies to all but the first, the intercept."""
    if isinstance(penalty, np.ndarray):
        return penalty
    penalties = np.full(column_count, penalty + _INTERCEPT_PENALTY)
    penalties[0] = _INTERCEPT_PENALTY
    return penalties


def solve_ridge(gram: FloatArray, moments: FloatArray, penalty: float | FloatArray) -> FloatArray:
    """Solve the ridge normal equations for one or more columns of `moments`.

    Subtracting the contribution of some rows from `gram` and `moments` gives the fit without them.
    `penalty` is expanded by `expand_penalty`.
    """
    penalties = expand_penalty(penalty, len(gram))
    if len(gram) >= _MIN_LAPACK_COLUMNS:
        _, coefficients, error_code = dposv(
            (gram + np.diag(penalties)).T, moments, overwrite_a=True
        )
        if not error_code:
            return np.asarray(coefficients)
    factor = invert_cholesky_factor(gram, penalties)
    return factor.T @ (factor @ moments)


def fit_ridge(
    columns: FloatArray,
    y: FloatArray,
    penalty: float | None = None,
    *,
    weights: FloatArray | None = None,
) -> RidgeFit:
    """Fit ridge regression with an unpenalized intercept, which is not among `columns`.

    By default `penalty` minimizes generalized cross-validation (Golub, Heath and Wahba, 1979),
    which requires columns of about unit variance and `weights` with mean 1. A penalty of 0 gives
    the minimum-norm least-squares solution.
    """
    row_count = len(y)
    weights = np.ones(row_count) if weights is None else weights
    means, mean_y = columns @ weights / weights.sum(), float(y @ weights / weights.sum())
    root_weights = np.sqrt(weights)
    centered, response = (columns - means[:, None]) * root_weights, (y - mean_y) * root_weights
    is_dual = len(columns) > row_count  # the rows' Gram matrix is smaller, with the same spectrum
    gram = compute_gram(centered.T.copy() if is_dual else centered)
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_positive = eigenvalues > 1e-12 * eigenvalues.max(initial=0)
    eigenvalues, eigenvectors = eigenvalues[is_positive], eigenvectors[:, is_positive]
    projections = (response if is_dual else centered @ response) @ eigenvectors
    if penalty is None:
        shrinkage = eigenvalues / (eigenvalues + row_count * _PENALTIES_PER_ROW[:, None])
        explained = projections**2 if is_dual else projections**2 / eigenvalues
        errors = (
            max(float(response @ response - explained.sum()), 0.0)
            + (1 - shrinkage) ** 2 @ explained
        )
        residual_df = np.maximum(row_count - 1 - _GCV_INFLATION * shrinkage.sum(axis=1), 1e-9)
        penalty = row_count * float(_PENALTIES_PER_ROW[np.argmin(errors / residual_df**2)])
    coefficients = eigenvectors @ (projections / (eigenvalues + penalty))
    coefficients = centered @ coefficients if is_dual else coefficients
    return RidgeFit(mean_y - float(means @ coefficients), coefficients, penalty)


def fit_huber(
    basis: FloatArray,
    y: FloatArray,
    start: FloatArray,
    min_sd: float,
    weights: FloatArray | None = None,
    tolerance: float = _HUBER_TOLERANCE,
) -> HuberFit:
    """Fit Huber's (1964) M-estimator by iterated regression of the winsorized residuals.

    `basis` is orthonormal under `weights`. The iteration begins at the least-squares fit of
    `start`, which is `y` without its gross outliers. The robust SD is at least `min_sd`.
    """
    df_correction = (len(y) / max(len(y) - len(basis), 1)) ** 0.5
    settings = HuberSettings(
        df_correction / HALF_NORMAL_UPPER_QUARTILE,
        df_correction * min_sd,
        _HUBER_LIMIT,
        tolerance,
        _MAX_HUBER_ITERATIONS,
    )
    fit = HuberFit(np.empty(len(basis)), np.empty(len(y)), start.astype(np.float64))
    engine().kernels.iterate_huber(basis, y, weights, settings, *fit)
    return fit


def fit_relative_scale(
    basis: FloatArray, magnitudes: FloatArray, weights: FloatArray | None = None
) -> FloatArray:
    """Return σ(x) relative to its mean, by Glejser's (1969) regression of absolute residuals.

    `basis` is orthonormal under `weights` and starts with the intercept. The fit is shrunk by a
    James-Stein factor, and is constant unless it explains more than noise would.
    """
    row_count, term_count = len(magnitudes), len(basis) - 1
    weighted = magnitudes if weights is None else magnitudes * weights
    coefficients = basis.dot(weighted)
    mean, fitted_squares = coefficients.item(0) * basis.item(0), coefficients.dot(coefficients)
    noise_variance = (weighted.dot(magnitudes) - fitted_squares) / max(row_count - len(basis), 1)
    explained = fitted_squares - coefficients.item(0) ** 2
    explained_by_noise = noise_variance * (term_count + 2 * term_count**0.5)
    if explained <= max(explained_by_noise, 1e-12 * fitted_squares) or mean <= 1e-12:
        return np.ones(row_count)
    variation = coefficients[1:].dot(basis[1:]) * ((1 - explained_by_noise / explained) / mean)
    scale: FloatArray = np.maximum(1 + variation, MIN_RELATIVE_SCALE)
    return scale
