"""Reconstructions of the paper's data generators, which it does not specify."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from benchmarks.paper.samples import Sample, Trial


@dataclass(frozen=True, kw_only=True)
class TrialGenerator(ABC):
    noise: float
    batch_size: int = 80  # also the size of the reference
    calibration_size: int = 300

    def sample_trial(self, rng: np.random.Generator) -> Trial:
        return Trial(
            self.sample_rows(self.calibration_size, rng, is_batch=False),
            self.sample_rows(self.batch_size, rng, is_batch=False),
            self.sample_rows(self.batch_size, rng, is_batch=True),
        )

    @abstractmethod
    def sample_rows(
        self, row_count: int, rng: np.random.Generator, *, is_batch: bool
    ) -> Sample: ...


@dataclass(frozen=True, kw_only=True)
class Dwellings(TrialGenerator):
    """Table 1: four standard normal features, then indicators of the types D, S and T (else F)."""

    input_shift: float = 0.0  # of each normal feature; also raises the log odds of type D
    subgroup_shift: float = 0.0
    extra_scale: float = 0.0
    slope_change: float = 0.0  # added to the first slope, and subtracted from the second

    @property
    def has_drift(self) -> bool:
        return bool(self.subgroup_shift or self.extra_scale or self.slope_change)

    def sample_rows(self, row_count: int, rng: np.random.Generator, *, is_batch: bool) -> Sample:
        input_mean = self.input_shift * is_batch
        odds = np.array([0.3 * np.exp(input_mean), 0.3, 0.25, 0.15])
        type_indicators = np.eye(4)[rng.choice(4, row_count, p=odds / odds.sum()), :3]
        X = np.hstack([rng.normal(input_mean, 1, (row_count, 4)), type_indicators])
        y = X @ [0.2, 0.2, 0.1, 0.1, 0.8, 0.4, 0.2]
        if is_batch:
            y += self.subgroup_shift * type_indicators[:, 0] + self.slope_change * (
                X[:, 0] - X[:, 1]
            )
        return Sample(
            X, y + rng.normal(0, self.noise * (1 + self.extra_scale * is_batch), row_count)
        )


@dataclass(frozen=True, kw_only=True)
class Gaussian(TrialGenerator):
    """Tables 4 and 5: standard normal features, with slope 0.4 on X₀ and 0.1 on the others."""

    feature_count: int = 10
    curvature: float = 0.0  # γ, in both domains
    heteroscedasticity: float = 0.0  # in both domains
    input_shift: float = 0.0  # dx, along X₄
    slope_drift: float = 0.0  # δ, subtracted from X₀'s slope: 0.8 reverses it
    level_drift: float = 0.0  # δ of the dilution experiment
    drifted_fraction: float = 1.0  # q

    @property
    def has_drift(self) -> bool:
        return bool(self.slope_drift or self.level_drift)

    def compute_surface(self, X: np.ndarray, coverage: float = 1.0) -> np.ndarray:
        """Return the target's linear part, with its slope on X₀ multiplied by `coverage` (λ)."""
        return 0.4 * coverage * X[:, 0] + 0.1 * X[:, 1:].sum(axis=1)

    def sample_rows(self, row_count: int, rng: np.random.Generator, *, is_batch: bool) -> Sample:
        X = rng.standard_normal((row_count, self.feature_count))
        X[:, 4] += self.input_shift * is_batch
        y = self.compute_surface(X) + self.curvature * (X[:, 4] ** 2 - 1)
        y += rng.normal(0, self.noise * (1 + self.heteroscedasticity * np.abs(X[:, 0])))
        if is_batch:
            y -= self.slope_drift * X[:, 0]
            y[np.argsort(-X[:, 0])[: round(self.drifted_fraction * row_count)]] += self.level_drift
        return Sample(X, y)
