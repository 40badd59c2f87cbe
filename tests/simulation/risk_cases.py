"""Simulated source and target losses whose risk decomposition is known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

FEATURE_COUNT = 5
PARTS = ("conditional", "marginal", "reweighted_risk")


@dataclass(frozen=True)
class RiskCase:
    """Standard normal inputs; in the target, the first has mean `shift` and SD `scale`.

    The expected loss is `expected_loss(X)` in the source, and `drift` more in the target.
    """

    expected_loss: Callable
    shift: float = 0
    scale: float = 1
    drift: float = 0
    terms: str = "auto"
    is_zero_one: bool = False

    def sample_inputs(self, row_count, rng):
        X_source, X_target = rng.normal(size=(2, row_count, FEATURE_COUNT))
        X_target[:, 0] = self.shift + self.scale * X_target[:, 0]
        return X_source, X_target

    def sample_losses(self, row_count, rng):
        """Return X_source, loss_source, X_target and loss_target."""
        X_source, X_target = self.sample_inputs(row_count, rng)
        mean_losses = np.array(
            [self.expected_loss(X_source), self.expected_loss(X_target) + self.drift]
        )
        if self.is_zero_one:
            losses = (rng.random(mean_losses.shape) < mean_losses).astype(np.float64)
        else:
            losses = (np.sqrt(mean_losses - 0.25) + rng.normal(0, 0.5, mean_losses.shape)) ** 2
        return X_source, losses[0], X_target, losses[1]

    def compute_true_parts(self, row_count=1_000_000):
        """Return the population value of each of `PARTS`, by Monte Carlo integration."""
        inputs = self.sample_inputs(row_count, np.random.default_rng(0))
        source_risk, reweighted_risk = (self.expected_loss(X).mean() for X in inputs)
        marginal_part = 0 if (self.shift, self.scale) == (0, 1) else reweighted_risk - source_risk
        return dict(zip(PARTS, (self.drift, marginal_part, reweighted_risk), strict=True))


def compute_quadratic_loss(X):
    return 1 + (0.5 + 0.6 * X[:, 0] + 0.3 * X[:, 1]) ** 2


def compute_linear_loss(X):
    return (3 + 0.5 * X[:, 0] + 0.3 * X[:, 1]).clip(0.25)


def compute_oscillating_loss(X):
    return 2 + np.sin(2 * X[:, 0] * X[:, 1]) + np.cos(2 * X[:, 0] + X[:, 2]) * 0.75


def compute_error_rate(X):
    return 0.05 + 0.5 / (1 + np.exp(-2 * X[:, 0]))


RISK_CASES = {
    "input shift only": RiskCase(compute_quadratic_loss, shift=0.7),
    "drift only": RiskCase(compute_quadratic_loss, drift=0.6),
    "both": RiskCase(compute_quadratic_loss, shift=0.7, drift=0.6),
    "cancelling": RiskCase(compute_quadratic_loss, shift=0.7, drift=-0.6),
    "loss model misspecified": RiskCase(compute_quadratic_loss, 0.7, drift=0.6, terms="linear"),
    "density ratio misspecified": RiskCase(compute_linear_loss, 0.7, 0.6, 0.6, terms="linear"),
    "loss outside the built-in terms": RiskCase(compute_oscillating_loss, shift=0.7, drift=0.6),
    "both nonlinear": RiskCase(compute_quadratic_loss, shift=0.3, scale=1.2, drift=0.6),
    "zero-one loss": RiskCase(compute_error_rate, shift=0.7, drift=0.1, is_zero_one=True),
    "no change": RiskCase(compute_quadratic_loss),
    "shift of 1 SD": RiskCase(compute_quadratic_loss, shift=1, drift=0.6),
    "shift of 1.5 SD": RiskCase(compute_quadratic_loss, shift=1.5, drift=0.6),
    "shift of 2.5 SD": RiskCase(compute_quadratic_loss, shift=2.5, drift=0.6),
}


def is_in_interval(decomposition, name, value):
    """Return whether the 95% interval of the quantity `name` contains `value`."""
    low, high = decomposition.interval(name)
    return low <= value <= high
