"""Robust scale estimates and winsorization."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from condrift._typing import FloatArray

HALF_NORMAL_UPPER_QUARTILE = 1.15
MAX_KURTOSIS = 10.0  # above it, few rows hold most of the variance; normal data have 3
MAX_STANDARDIZED_VALUE = 1e15  # larger values are clipped, so that their squares stay finite
_MIN_FENCE_RATIO = 2.0
_TIE_DISTANCE_IN_SDS = 2.5  # the usual distance from a tied value counts as at most this


def compute_robust_sd(residuals: FloatArray, floor: float = 0.0) -> float:
    """Return a standard deviation about zero from the upper quartile of |`residuals`|.

    It is consistent for normal data, has a breakdown point of 25%, and is at least `floor`.
    """
    magnitudes = np.abs(residuals)
    magnitudes.partition(index := 3 * len(magnitudes) // 4)
    return max(magnitudes.item(index) / HALF_NORMAL_UPPER_QUARTILE, floor)


def compute_kurtosis(residuals: NDArray[np.floating]) -> FloatArray:
    """Return the kurtosis about zero along the last axis, or 0 where all `residuals` are zero."""
    squares = np.square(residuals, dtype=np.float64)
    kurtosis: FloatArray = (
        np.vecdot(squares, squares) * squares.shape[-1] / (squares.sum(axis=-1) ** 2 + 1e-300)
    )
    return kurtosis


def compute_magnitude(values: FloatArray) -> FloatArray:
    """Return a power of two near the largest of |`values`|, along the last axis.

    Division by it is exact, and the squares of the quotients neither overflow nor all underflow.
    """
    magnitude: FloatArray = np.ldexp(0.5, np.frexp(np.abs(values).max(axis=-1))[1])
    return magnitude


def winsorize[Real: (np.float32, np.float64)](
    values: NDArray[Real], limit: float | NDArray[Real]
) -> NDArray[Real]:
    """Return `values` clipped to ±`limit`."""
    return np.minimum(np.maximum(values, -limit), limit)


def compute_outlier_fence(magnitudes: FloatArray) -> float:
    """Return the limit beyond which a non-negative value is a gross outlier, even in heavy tails.

    It extends the step from the median to the 90% quantile of the positive values twice more on
    the log scale. One outlier barely moves it.
    """
    ordered = np.sort(magnitudes)
    positive = ordered[ordered.searchsorted(0.0, "right") :]
    if len(positive) < 3:
        return math.inf
    median, decile = positive.item(len(positive) // 2), positive.item(len(positive) * 9 // 10 - 1)
    return decile * min(max(decile / median, _MIN_FENCE_RATIO), 1e6) ** 2


def winsorize_outcome(y: FloatArray, limit: float) -> FloatArray:
    """Return `y` clipped at `limit` times its `StandardizedOutcome.unit` from its median."""
    outcome = standardize_outcome(y)
    return y.clip(outcome.center - limit * outcome.unit, outcome.center + limit * outcome.unit)


class StandardizedOutcome(NamedTuple):
    """y = `center` + `unit` × `values`. Nine in ten nonzero `values` lie within ±1."""

    values: FloatArray
    center: float
    unit: float
    max_magnitude: float  # of `values`
    tie_distance: float  # median nonzero |value| if a quarter of the rows are tied, else 0
    resolution: float  # smaller residuals are rounding error

    @property
    def min_sd(self) -> float:
        """Floor for a robust SD, so that rare nonzero values among ties are not outliers."""
        return max(self.tie_distance / _TIE_DISTANCE_IN_SDS, self.resolution)


def standardize_outcome(y: FloatArray) -> StandardizedOutcome:
    """Center `y` at its median, and scale it by the 90% quantile of the nonzero distances."""
    row_count, ordered = len(y), np.sort(y)
    center, quarter = ordered.item(row_count // 2), row_count // 4 or 1
    centered = y - center
    distances = np.sort(np.abs(centered))
    distances = distances[distances.searchsorted(0.0, "right") :]
    if not len(distances):
        return StandardizedOutcome(centered, center, 1.0, 0.0, 0.0, 1.0)
    unit = distances.item((len(distances) - 1) * 9 // 10)
    has_ties = np.count_nonzero(ordered[quarter:] == ordered[:-quarter])
    tie_distance = distances.item((len(distances) - 1) // 2) / unit if has_ties else 0.0
    max_distance = min(distances.item(-1), MAX_STANDARDIZED_VALUE * unit, 1e308)
    if max_distance < distances.item(-1):
        centered = winsorize(centered, max_distance)
    resolution = 1e-6 + 1e-14 * abs(center) / unit
    return StandardizedOutcome(
        centered / unit, center, unit, max_distance / unit, tie_distance, resolution
    )
