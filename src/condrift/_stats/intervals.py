"""Confidence intervals from each row's influence on an estimate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

lazy from scipy.special import stdtrit

from condrift._typing import FloatArray


@lru_cache(maxsize=1024)
def compute_student_quantile(degrees_of_freedom: float, upper_tail: float) -> float:
    """Return the value that Student's t exceeds with probability `upper_tail`."""
    return -float(stdtrit(degrees_of_freedom, upper_tail))


@dataclass(frozen=True)
class SamplingDistribution:
    """The first three moments of an estimate's error."""

    standard_error: float
    skewness: float = 0.0
    degrees_of_freedom: float = math.inf

    @classmethod
    def from_influence(cls, samples: Sequence[FloatArray]) -> Self:
        """Estimate the distribution of an error that is the sum of all influence values.

        `samples` holds one array per independent sample of fixed size, with one value per row or
        cluster. The degrees of freedom are Satterthwaite's, reduced for kurtosis.
        """
        variance = third_moment = half_variance_of_variance = 0.0
        # In this unit, fourth powers neither overflow nor underflow.
        unit = math.sqrt(sum(float(influence.dot(influence)) for influence in samples)) or 1.0
        for influence in samples:
            if (unit_count := len(influence)) < 2:
                continue
            centered = (influence - influence.sum() / unit_count) / unit
            squares = centered * centered
            sum_of_squares = float(centered.dot(centered))
            sample_variance = sum_of_squares * unit_count / (unit_count - 1)
            variance += sample_variance
            third_moment += float(squares.dot(centered))
            half_variance_of_variance += max(
                sample_variance**2 / (unit_count - 1),
                (float(squares.dot(squares)) - sum_of_squares**2 / unit_count) / 2,
            )
        if variance < 1e-28:
            return cls(0.0)
        return cls(
            unit * math.sqrt(variance),
            third_moment / variance**1.5,
            variance**2 / half_variance_of_variance,
        )

    def compute_interval(self, estimate: float, level: float) -> tuple[float, float]:
        """Return Student's interval, corrected for skewness by Hall's (1992) transformation."""
        quantile = compute_student_quantile(self.degrees_of_freedom, (1 - level) / 2)
        # Beyond this skewness the cubic is flat inside the interval, and the limits diverge.
        skewness = math.copysign(min(abs(self.skewness), 0.5 / abs(quantile)), self.skewness)
        upper, lower = quantile, -quantile
        if abs(skewness) > 1e-6:
            upper, lower = (
                3 / skewness * (math.cbrt(1 + skewness * (value - skewness / 6)) - 1)
                for value in (upper, lower)
            )
        return estimate - self.standard_error * upper, estimate - self.standard_error * lower
