"""ModelRows of a generalized linear model, and their Gaussian approximation."""

from dataclasses import dataclass, replace

import numpy as np

from condrift._stats.families import GAUSSIAN, Family
from condrift._stats.robust import compute_robust_sd
from condrift._typing import FloatArray, IntArray

MAX_NEWTON_STEP = 2.0  # on the link scale
NEWTON_TOLERANCE = 0.05  # root mean square step, on the link scale
MAX_NEWTON_ITERATIONS = 12
MIN_NOISE_VARIANCE = 1e-8  # of the standardized outcome
MIN_WORKING_VARIANCE = 1e-8


@dataclass(frozen=True)
class ModelRows:
    """Training rows. A Gaussian `y` is standardized, and its `offset` is zero."""

    family: Family
    basis: FloatArray  # (functions, rows)
    y: FloatArray
    offset: FloatArray  # on the link scale
    weights: FloatArray  # frequency weights
    group_codes: IntArray  # non-decreasing
    clusters: IntArray | None

    def __len__(self) -> int:
        return len(self.y)

    def take_rows(self, indices: IntArray) -> ModelRows:
        """Select rows by increasing `indices`. A contiguous range shares this object's memory."""
        is_contiguous = len(indices) and indices[-1] - indices[0] == len(indices) - 1
        selection = slice(indices[0], indices[-1] + 1) if is_contiguous else indices
        return replace(
            self,
            basis=self.basis[:, selection],
            y=self.y[selection],
            offset=self.offset[selection],
            weights=self.weights[selection],
            group_codes=self.group_codes[selection],
            clusters=None if self.clusters is None else self.clusters[selection],
        )

    def compute_means(self, predictor: FloatArray) -> FloatArray:
        return self.family.inverse_link(predictor + self.offset)

    def compute_working_response(
        self, predictor: FloatArray, overdispersion: float
    ) -> tuple[FloatArray, ...]:
        """Return the working response at `predictor`, and its precision at unit dispersion.

        A count has the negative binomial variance mean × (1 + `overdispersion` × mean).
        """
        if self.family is GAUSSIAN:
            return self.y, np.ones(len(self))
        means = self.compute_means(predictor)
        variances = np.maximum(self.family.variance(means), MIN_WORKING_VARIANCE)
        return predictor + (self.y - means) / variances, variances / (1 + overdispersion * means)

    def take_newton_step(self, start: FloatArray, end: FloatArray) -> tuple[FloatArray, bool]:
        """Return the next point of linearization, and whether the iteration has converged."""
        if self.family is GAUSSIAN:
            return end, True
        step = np.clip(end - start, -MAX_NEWTON_STEP, MAX_NEWTON_STEP)
        return start + step, bool(np.mean(step**2) < NEWTON_TOLERANCE**2)

    def compute_independent_weights(self, correlation: float) -> FloatArray:
        """Return `weights` divided by Kish's design effect of each row's cluster."""
        if self.clusters is None:
            return self.weights
        return self.weights / (1 + correlation * (np.bincount(self.clusters)[self.clusters] - 1))


def standardize_magnitudes(residuals: FloatArray, reference_sd: float) -> FloatArray:
    """Return |`residuals`| in units of their robust SD, which is at least `reference_sd`."""
    return np.abs(residuals) / compute_robust_sd(residuals, reference_sd)


def compute_outlier_weights(magnitudes: FloatArray, limit: float) -> FloatArray:
    """Return weights that are 1 up to `limit`, and under which larger residuals lose influence."""
    return (limit / np.maximum(magnitudes, limit)) ** 4
