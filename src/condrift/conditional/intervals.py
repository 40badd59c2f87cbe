"""Confidence intervals and bounds for effect sizes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from condrift._stats.intervals import SamplingDistribution, compute_student_quantile
from condrift._typing import BoolArray, FloatArray, IntArray
from condrift.conditional.results import Effect, Estimate

_POWER_QUANTILE = 0.8416  # normal quantile of the 80% power at which a shift is "detectable"
_MIN_VARIANCE_FRACTION = 0.01  # of the mean shift's variance, for one influential row
_MIN_TOTAL_VARIANCE_FRACTION = 0.5  # for all influential rows together


class DriftBounds(NamedTuple):
    """Upper confidence bounds on the drift, in residual SDs."""

    mean: float  # of E[y | x], from the level, the slopes and the subgroups
    mean_beyond_level: float
    spread: float  # of the residuals' scale and shape


class CriticalValues(NamedTuple):
    """Multiples of a standard error, from Student's distribution."""

    alpha: float
    two_sided: float
    one_sided: float
    detectable: float

    @classmethod
    def from_alpha(cls, alpha: float, sample_size: int, interface_count: int) -> Self:
        # The interfaces are correlated, so five of them cost about three two-sided tests.
        two_sided, one_sided, joint = (
            compute_student_quantile(max(sample_size - 1, 1), alpha / divisor)
            for divisor in (2, 1, interface_count + 1)
        )
        return cls(alpha, two_sided, one_sided, joint + _POWER_QUANTILE)

    def estimate_difference(self, value: float, standard_error: float) -> Estimate:
        margin = self.two_sided * standard_error
        return Estimate(value, value - margin, value + margin, standard_error)

    def estimate_mean_shift(
        self,
        value: float,
        influence: Sequence[FloatArray],
        min_standard_error: float,
        variance_inflation: float = 1.0,
    ) -> Estimate:
        """Return `value` with a sandwich interval that is corrected for skewness.

        `influence` holds each row's contribution to the error, one array per sample. A small
        sample seldom contains the rare large values of its distribution, so the interval includes
        that of `min_standard_error`, which assumes that both samples have one variance.
        """
        distribution = SamplingDistribution.from_influence(influence)
        error = distribution.standard_error * math.sqrt(variance_inflation)
        low, high = replace(distribution, standard_error=error).compute_interval(
            value, 1 - self.alpha
        )
        margin = self.two_sided * min_standard_error
        low, high = min(low, value - margin), max(high, value + margin)
        return Estimate(value, low, high, max(error, min_standard_error))

    def estimate_ratio(self, log_ratio: float, standard_error: float) -> Estimate:
        margin = self.two_sided * standard_error
        value, low, high = (_compute_bounded_exp(log_ratio + step) for step in (0, -margin, margin))
        return Estimate(value, low, high, standard_error)

    def bound_scale_change(self, log_ratio: float, standard_error: float) -> float:
        """Return an upper bound on the larger SD divided by the smaller, minus 1."""
        return _compute_bounded_exp(abs(log_ratio) + self.one_sided * standard_error) - 1

    def estimate_norm(self, chi_square: float, dimension: int, standard_error: float) -> Estimate:
        """Estimate the norm of a vector from the noncentral χ² statistic of its components."""
        root, quantile, noise = math.sqrt(chi_square), self.two_sided, dimension - 1
        squares = (
            max(chi_square - noise, 0),
            max(max(root - quantile, 0) ** 2 - noise, 0),
            max((root + quantile) ** 2 - noise, quantile**2),
        )
        value, low, high = (standard_error * math.sqrt(square) for square in squares)
        return Estimate(value, low, high, standard_error)


def find_influential_rows(influence: FloatArray, is_outlier: BoolArray) -> IntArray:
    """Return the few outliers that hold most of the mean shift's variance, the largest first."""
    indices = is_outlier.nonzero()[0]
    fractions = influence[indices] ** 2 / (influence.dot(influence) or 1.0)
    order = np.argsort(-fractions)[: np.count_nonzero(fractions >= _MIN_VARIANCE_FRACTION)]
    return indices[order if fractions[order].sum() >= _MIN_TOTAL_VARIANCE_FRACTION else order[:0]]


def build_unknown_effect(residual_sd: float) -> Effect:
    """Return the effect for samples without common support."""
    shift = Estimate(math.nan, -math.inf, math.inf, math.inf)
    magnitude = Estimate(math.nan, 0.0, math.inf, math.inf)
    return Effect(shift, magnitude, magnitude, residual_sd, math.inf, math.inf)


def _compute_bounded_exp(exponent: float) -> float:
    return math.exp(min(exponent, 700))
