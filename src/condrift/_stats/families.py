"""Exponential families with their canonical links."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.special import expit, logit

from condrift._typing import FloatArray

_MAX_LOG_MEAN = 300.0  # the square of the mean must be finite
_MIN_MEAN = 1e-12  # a mean of exactly 0 or 1 has no finite link


@dataclass(frozen=True)
class Family:
    """The negative log-likelihood of y at the linear predictor η is cumulant(η) − y η."""

    name: str
    link: Callable[[Any], FloatArray]
    inverse_link: Callable[[FloatArray], FloatArray]
    variance: Callable[[Any], FloatArray]  # of y, as a function of its mean
    cumulant: Callable[[FloatArray], FloatArray]

    def __reduce__(self) -> str:
        return self.name.upper()


def _compute_bounded_exp(log_mean: FloatArray) -> FloatArray:
    return np.exp(np.minimum(log_mean, _MAX_LOG_MEAN))


GAUSSIAN = Family("gaussian", np.asarray, np.asarray, np.ones_like, lambda eta: eta * eta / 2)
POISSON = Family(
    "poisson",
    lambda mean: np.log(np.maximum(mean, _MIN_MEAN)),
    _compute_bounded_exp,
    np.asarray,
    _compute_bounded_exp,
)
BINOMIAL = Family(
    "binomial",
    lambda mean: logit(np.clip(mean, _MIN_MEAN, 1 - _MIN_MEAN)),
    lambda eta: expit(eta),
    lambda mean: mean * (1 - mean),
    lambda eta: np.logaddexp(eta, 0),
)
# A multi-class outcome is modelled one class against the rest.
FAMILY_BY_OUTCOME_TYPE = {
    "continuous": GAUSSIAN,
    "count": POISSON,
    "binary": BINOMIAL,
    "multiclass": BINOMIAL,
}
