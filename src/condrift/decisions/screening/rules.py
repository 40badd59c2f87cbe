"""Acceptance rules on scores, which replace the default equivalence criterion."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from condrift._validation.parameters import MAX_ROWS, check_integer, check_number
from condrift.decisions.screening.results import Batch, Screening


class Acceptance(NamedTuple):
    accepted: bool
    reason: str


class Rule(ABC):
    """Base class of the acceptance rules."""

    @abstractmethod
    def decide_batch(self, batch: Batch, rank: int) -> Acceptance:
        """Accept or reject a batch that has a score. `rank` is 0 for the lowest score."""


@dataclass(frozen=True)
class Lowest(Rule):
    """Accept the `k` batches with the lowest scores, however high those scores are."""

    k: int

    def __post_init__(self) -> None:
        check_integer("k", self.k, 0, MAX_ROWS)

    def decide_batch(self, batch: Batch, rank: int) -> Acceptance:
        reason = f"{'Among' if rank < self.k else 'Not among'} the {self.k} lowest."
        return Acceptance(bool(rank < self.k), reason)


@dataclass(frozen=True)
class Threshold(Rule):
    """Accept the batches whose score is at most `limit`."""

    limit: float

    def __post_init__(self) -> None:
        check_number("limit", self.limit, -math.inf)

    @classmethod
    def calibrate(cls, calibration: Screening, *, quantile: float) -> Self:
        """Return the rule whose limit is the `quantile` of the scores in `calibration`."""
        check_number("quantile", quantile, 0, 1)
        return cls(_compute_quantile(calibration, "score", quantile))

    def decide_batch(self, batch: Batch, rank: int) -> Acceptance:
        return compare_with_limit("Score", batch.score, self.limit)


@dataclass(frozen=True)
class Cascade(Rule):
    """Accept a batch if its score is at most `limit` and its input score at most `input_limit`."""

    limit: float
    input_limit: float

    def __post_init__(self) -> None:
        check_number("limit", self.limit, -math.inf)
        check_number("input_limit", self.input_limit, -math.inf)

    @classmethod
    def calibrate(
        cls, calibration: Screening, *, quantile: float, input_quantile: float | None = None
    ) -> Self:
        """Return the rule whose limits are quantiles of the two scores in `calibration`.

        `input_quantile` defaults to `quantile`.
        """
        check_number("quantile", quantile, 0, 1)
        input_quantile = quantile if input_quantile is None else input_quantile
        check_number("input_quantile", input_quantile, 0, 1)
        return cls(
            _compute_quantile(calibration, "score", quantile),
            _compute_quantile(calibration, "input_score", input_quantile),
        )

    def decide_batch(self, batch: Batch, rank: int) -> Acceptance:
        drift_check = compare_with_limit("Score", batch.score, self.limit)
        if not drift_check.accepted:
            return drift_check
        input_check = compare_with_limit("Input score", batch.input_score, self.input_limit)
        return Acceptance(input_check.accepted, f"{drift_check.reason} {input_check.reason}")


def compare_with_limit(label: str, value: float, limit: float) -> Acceptance:
    """Accept if `value` <= `limit`; `label` names the value in the reason."""
    is_accepted = bool(value <= limit)
    relation = "within" if is_accepted else "above"
    return Acceptance(is_accepted, f"{label} {value:.3g} is {relation} the limit {limit:.3g}.")


def _compute_quantile(calibration: Screening, field_name: str, quantile: float) -> float:
    if not isinstance(calibration, Screening):
        raise TypeError(f"calibration must be a result of screen; got {type(calibration).__name__}")
    values = [getattr(batch, field_name) for batch in calibration if batch.has_score]
    if len(values) < 2:
        raise ValueError(f"calibration needs at least 2 batches with a score; got {len(values)}")
    return float(np.quantile(values, quantile))
