"""The joint model of the label and the outcome, by whose likelihood regions are compared."""

import math
from typing import NamedTuple

import numpy as np

from condrift._engines import engine
from condrift._typing import Float32Array, FloatArray
from condrift.conditional.adjusted import parameters


class RegionFit(NamedTuple):
    columns: FloatArray  # (regions, rows): the membership of each row
    coefficients: FloatArray  # (2, regions): for the label and the outcome
    variances: FloatArray  # of the coefficients, at unit residual variance
    residuals: FloatArray  # (2, rows)
    precisions: FloatArray  # (2,): the inverse residual variances
    gains: FloatArray  # twice the log-likelihood ratios of the label and the outcome
    parameter_count: float = 0.0
    penalty: float = 0.0
    estimation_loss: float = 0.0

    @property
    def score(self) -> float:
        return self.gains.item(0) + self.gains.item(1) - self.penalty

    def compute_wald_statistics(self) -> FloatArray:
        """Return the sum of both models' Wald statistics for each region."""
        return np.asarray(self.precisions.dot(self.coefficients**2 / self.variances))

    def estimate_remaining_bias(self) -> float:
        """Return the bias that errors in the boundaries leave in a contrast, in standard errors.

        It is a fraction of the bias that the regions remove: the likelihood that is lost to the
        estimation of their boundaries, over the likelihood that they gain.
        """
        removed_bias = math.sqrt(self.gains.clip(0).prod() / self.columns.shape[1])
        remaining_bias = removed_bias * min(self.estimation_loss / float(self.gains.sum()), 1)
        return math.hypot(
            remaining_bias,
            parameters.BOUNDARY_SELECTION_BIAS / compute_threshold_scale(self.columns.shape[1]),
        )


class JointModel:
    """Least squares of the label on a basis, and of the outcome on that basis and the label."""

    def __init__(self, basis: FloatArray, y: FloatArray, label: FloatArray) -> None:
        """`basis` is orthonormal, and its last column is the label's residual."""
        self._basis, self._basis_float32 = basis, basis.astype(np.float32)
        batch_fraction = float(label.sum()) / len(label)
        self._is_in_larger_sample = label == round(batch_fraction)
        self.balance = 4 * batch_fraction * (1 - batch_fraction)  # 1 for samples of equal size
        residuals = y - basis.dot(y).dot(basis)
        self.responses = np.array([basis[-1], residuals / (np.linalg.norm(residuals) or 1.0)])

    def fit_columns(self, columns: FloatArray, parameter_count: float, penalty: float) -> RegionFit:
        """`penalty` is per parameter."""
        region_count, row_count = columns.shape
        estimates = (
            np.empty((2, region_count)),
            np.empty((2, region_count)),
            np.empty((2, row_count)),
        )
        engine().kernels.fit_nested_models(self._basis, self.responses, columns, 1e-6, *estimates)
        squares = np.maximum(np.vecdot(estimates[2], estimates[2]), parameters.MIN_REGION_RESIDUAL)
        gains = -row_count * np.log(squares)
        return RegionFit(
            columns,
            *estimates,
            row_count / squares,
            gains,
            parameter_count,
            penalty * parameter_count,
        )

    def compute_larger_sample_gain(self, fit: RegionFit) -> float:
        """Return the outcome's gain in the larger sample, which drift in the other cannot cause."""
        residuals = np.array([self.responses[1], fit.residuals[1]])[:, self._is_in_larger_sample]
        null_squares, fitted_squares = (
            np.vecdot(residuals, residuals) + parameters.MIN_REGION_RESIDUAL
        )
        return len(residuals[0]) * max(math.log(null_squares / fitted_squares), 0)

    def compute_hessian(self, columns: Float32Array, curvatures: FloatArray) -> FloatArray:
        """Return the Gauss-Newton Hessian of the region `columns[0]`, followed by its derivatives.

        The coefficients of the region and of the basis are profiled out (variable projection).
        """
        hessian = np.empty((len(columns) - 1, len(columns) - 1))
        engine().kernels.sum_nested_grams(self._basis_float32, columns, curvatures, 1e-3, hessian)
        return hessian


def compute_threshold_scale(row_count: int) -> float:
    """Return the factor on thresholds. In few rows, even a weak region biases the test."""
    return float(
        min(row_count / parameters.SMALL_SAMPLE_ROWS, 1) ** parameters.SMALL_SAMPLE_EXPONENT
    )
