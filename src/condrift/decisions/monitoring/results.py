"""The result of one update of a monitor."""

import math
from dataclasses import dataclass, fields
from typing import Literal

from condrift._formatting import Serializable
from condrift.conditional import Carrier

type Action = Literal["keep", "adjust_level", "retrain", "collect_more"]

CHANGE_ACTIONS = ("adjust_level", "retrain")


@dataclass(frozen=True, slots=True, eq=False)
class Advice(Serializable):
    """The action that one batch and its predecessors call for. An unmeasured value is NaN.

    Losses are means over all rows of the batch: squared error for a continuous outcome, Poisson
    deviance for a count, and log loss for classes. Without a deployed model, they are those of the
    reference surface.

    Attributes
    ----------
    name, rows
        The batch's name and row count.
    action, reason
        "keep", "adjust_level", "retrain" or "collect_more", and a sentence that explains it.
    offset
        The mean amount that the correction in force adds to the predictions, in units of y.
    expected_saving
        The reduction in mean squared error that the action is expected to give.
    score, pvalue, threshold, window
        The deciding test, which pools the latest `window` batches, and its share of `alpha`.
    mean_shift, mean_shift_low, mean_shift_high
        This batch minus the reference at equal inputs, before any correction, and its interval.
    overlap, input_shift, input_pvalue
        The comparison of this batch's inputs with the reference's.
    loss, adjusted_loss, bias
        The loss without and with the correction that was in force when the batch arrived, and
        the mean of y minus the uncorrected prediction (for classes, of the most biased class).
    reference_loss, expected_loss
        The loss on the reference, and the loss at this batch's inputs if P(y | x) had not changed.
    input_shift_loss, drift_loss
        `expected_loss - reference_loss` and `loss - expected_loss`.
    carriers
        The segments and slopes that drifted.
    change_point
        With "adjust_level" or "retrain", the name of the first batch after the change.
    assessed
        False if the batch permits no conclusion: it has no outcomes, repeats another batch, or
        lies outside the reference's inputs with a loss or shift that cannot be attributed.
    """

    name: str
    rows: int
    action: Action
    reason: str
    offset: float = 0.0
    expected_saving: float = 0.0
    score: float = math.nan
    pvalue: float = math.nan
    threshold: float = math.nan
    window: int = 0
    mean_shift: float = math.nan
    mean_shift_low: float = math.nan
    mean_shift_high: float = math.nan
    overlap: float = math.nan
    input_shift: bool = False
    input_pvalue: float = math.nan
    loss: float = math.nan
    adjusted_loss: float = math.nan
    bias: float = math.nan
    reference_loss: float = math.nan
    expected_loss: float = math.nan
    input_shift_loss: float = math.nan
    drift_loss: float = math.nan
    carriers: tuple[Carrier, ...] = ()
    change_point: str | None = None
    assessed: bool = True

    def __eq__(self, other: object) -> bool:
        """Compare all fields. NaN equals NaN, so that a loaded history equals the saved one."""
        return isinstance(other, Advice) and get_field_values(self) == get_field_values(other)

    def __hash__(self) -> int:
        return hash((self.name, self.action, self.reason))

    def __str__(self) -> str:
        return f"batch {self.name!r}: {self.action}. {self.reason}"


def get_field_values(advice: Advice) -> dict[str, object]:
    """Return the fields by name. Every NaN is `math.nan`, which containers compare by identity."""
    values = {field.name: getattr(advice, field.name) for field in fields(advice)}
    return {name: value if value == value else math.nan for name, value in values.items()}
