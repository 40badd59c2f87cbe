"""Simulated regression scenarios on which level and power are measured.

There are ten features: nine standard normal ones, and a binary flag that is 1 in 30% of the
reference rows. A scenario in `NULLS` changes P(x) only; one in `DRIFTS` changes P(y | x).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np
from numpy.random import Generator

FEATURE_COUNT = 10
FLAG_COLUMN = FEATURE_COUNT - 1
SLOPES = np.linspace(1, 0.2, FEATURE_COUNT)


@dataclass(frozen=True)
class BaseModel:
    """The terms and the noise that the reference and the batch share."""

    quadratic: float = 0  # coefficient of x4² − 1
    sine: float = 0  # coefficient of sin(2 x4)
    interaction: float = 0  # coefficient of x0 x1
    noise_scale: float = 1
    heteroscedasticity: float = 0  # the noise SD is proportional to 1 + heteroscedasticity |x0|
    student_noise: bool = False  # 3 degrees of freedom
    skewed_if_flagged: bool = False
    lognormal_x1: bool = False


@dataclass(frozen=True)
class InputShift:
    """P(x) in the batch."""

    means: Mapping[int, float] = field(default_factory=dict)  # by column index
    x4_scale: float = 1  # applied after `means`
    correlation: float = 0
    flag_probability: float = 0.3


@dataclass(frozen=True)
class Drift:
    """The change of P(y | x) in the batch."""

    mean_shift: float = 0
    subgroup_shift: float = 0  # added where the flag is 1
    slope: float = 0  # along x0 − x1 + x2
    hidden_slope: float = 0  # along x0; the noise shrinks so that the residual variance is constant
    tail_fraction: float = 0.5  # the fraction of rows with the largest x0 that get `tail_shift`
    tail_shift: float = 0
    scale_ratio: float = 1
    skewed_noise: bool = False


@dataclass(frozen=True)
class Scenario:
    model: BaseModel = field(default_factory=BaseModel)
    inputs: InputShift = field(default_factory=InputShift)
    drift: Drift = field(default_factory=Drift)

    def sample_reference(self, row_count: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        return Scenario(self.model).sample_batch(row_count, rng)

    def sample_batch(self, row_count: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        X = self._sample_features(row_count, rng)
        model, drift, (x0, x1, x2, _, x4) = self.model, self.drift, X.T[:5]
        flag = X[:, FLAG_COLUMN]
        mean = X @ SLOPES + model.quadratic * (x4**2 - 1) + model.sine * np.sin(2 * x4)
        mean += model.interaction * x0 * x1
        mean += drift.mean_shift + drift.subgroup_shift * flag + drift.hidden_slope * x0
        mean += drift.slope * (x0 - x1 + x2) / np.sqrt(3)
        mean += drift.tail_shift * (x0 > NormalDist().inv_cdf(1 - drift.tail_fraction))

        if model.student_noise:
            noise = rng.standard_t(3, row_count) / np.sqrt(3)
        else:
            noise = rng.standard_normal(row_count)
        is_skewed = drift.skewed_noise | (model.skewed_if_flagged & (flag == 1))
        noise = np.where(is_skewed, rng.standard_exponential(row_count) - 1, noise)
        scale = model.noise_scale * (1 + model.heteroscedasticity * np.abs(x0))
        return X, mean + noise * scale * drift.scale_ratio * np.sqrt(1 - drift.hidden_slope**2)

    def _sample_features(self, row_count: int, rng: Generator) -> np.ndarray:
        inputs = self.inputs
        X = np.sqrt(1 - inputs.correlation) * rng.standard_normal((row_count, FEATURE_COUNT))
        X += np.sqrt(inputs.correlation) * rng.standard_normal((row_count, 1))
        X[:, FLAG_COLUMN] = rng.random(row_count) < inputs.flag_probability
        X[:, list(inputs.means)] += list(inputs.means.values())
        X[:, 4] *= inputs.x4_scale
        if self.model.lognormal_x1:
            X[:, 1] = np.exp(0.8 * X[:, 1])
        return X


_TWO_MEANS = dict.fromkeys((0, 1), 0.8)

NULLS = {
    "no change": Scenario(),
    "input shift": Scenario(inputs=InputShift(dict.fromkeys(range(3), 0.8), flag_probability=0.6)),
    "large input shift": Scenario(
        inputs=InputShift(dict.fromkeys(range(3), 1.6), flag_probability=0.8)
    ),
    "misspecified": Scenario(BaseModel(quadratic=1), InputShift({4: 0.5})),
    "misfit dx=1": Scenario(BaseModel(quadratic=0.5), InputShift({4: 1})),
    "misfit dx=2": Scenario(BaseModel(quadratic=0.5), InputShift({4: 2})),
    "wider inputs": Scenario(BaseModel(quadratic=0.5), InputShift(x4_scale=1.6)),
    "interaction": Scenario(BaseModel(interaction=1), InputShift(_TWO_MEANS)),
    "wave": Scenario(BaseModel(sine=1), InputShift({4: 1})),
    "heteroscedastic dx=1": Scenario(BaseModel(heteroscedasticity=0.8), InputShift({0: 1})),
    "heteroscedastic dx=2": Scenario(BaseModel(heteroscedasticity=0.8), InputShift({0: 2})),
    "heavy tails": Scenario(BaseModel(student_noise=True), InputShift(_TWO_MEANS)),
    "skewed subgroup": Scenario(
        BaseModel(skewed_if_flagged=True), InputShift(flag_probability=0.8)
    ),
    "skewed input": Scenario(
        BaseModel(lognormal_x1=True, heteroscedasticity=0.5), InputShift({1: 0.7})
    ),
    "correlation change": Scenario(BaseModel(interaction=1), InputShift(correlation=0.6)),
    "sharp wave, far shift": Scenario(BaseModel(sine=1, noise_scale=0.3), InputShift({4: 2.5})),
    "narrower inputs": Scenario(BaseModel(sine=1), InputShift({4: 3.5}, x4_scale=0.2)),
}

_SHIFTED_INPUTS = InputShift(_TWO_MEANS, flag_probability=0.6)

DRIFTS = {
    "mean": Scenario(drift=Drift(mean_shift=0.4)),
    "subgroup mean": Scenario(drift=Drift(subgroup_shift=0.8)),
    "scale": Scenario(drift=Drift(scale_ratio=1.3)),
    "coefficients": Scenario(drift=Drift(slope=0.5)),
    "hidden slope": Scenario(drift=Drift(hidden_slope=0.5)),
    "top 20%": Scenario(drift=Drift(tail_fraction=0.2, tail_shift=0.8)),
    "top 5%": Scenario(drift=Drift(tail_fraction=0.05, tail_shift=2)),
    "shape": Scenario(drift=Drift(skewed_noise=True)),
    "mean, shifted inputs": Scenario(inputs=_SHIFTED_INPUTS, drift=Drift(mean_shift=0.6)),
    "scale, shifted inputs": Scenario(inputs=_SHIFTED_INPUTS, drift=Drift(scale_ratio=1.5)),
}
