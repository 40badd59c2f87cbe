"""The results of a test and of a diagnosis."""

from dataclasses import dataclass, field
from typing import Any, Literal

from condrift._formatting import Serializable
from condrift._typing import FloatArray, OutcomeType
from condrift._validation.dataset import OmittedRows
from condrift.conditional.covariate_shift import InputResult

type Verdict = Literal[
    "no_drift", "input_shift", "level_shift", "conditional_drift", "inconclusive"
]


@dataclass(frozen=True)
class Estimate(Serializable):
    """A value with its interval at level 1 − alpha. A ratio's standard error is that of its log."""

    value: float
    low: float
    high: float
    standard_error: float

    def convert_unit(self, factor: float) -> Estimate:
        """Return the estimate in another unit. `factor` is positive."""
        return Estimate(*(factor * part for part in vars(self).values()))

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return f"{self.value:.3g} ({self.low:.3g} to {self.high:.3g})"


@dataclass(frozen=True)
class Effect(Serializable):
    """The difference between batch and reference at equal inputs. NaN without overlap."""

    mean_shift: Estimate  # batch minus reference, in units of y (per unit of any exposure)
    scale_ratio: Estimate  # batch over reference
    size: Estimate  # root mean square change of E[y | x], in residual SDs
    residual_sd: float  # in units of y
    bound: float  # upper confidence bound on the largest drift of any kind, in residual SDs
    bound_beyond_level: float  # the same, without the mean shift

    def __str__(self) -> str:
        return f"mean shift {self.mean_shift}, scale ratio {self.scale_ratio}"


@dataclass(frozen=True)
class Interface(Serializable):
    """One family of alternatives. Its p-value is adjusted for all interfaces."""

    name: str
    score: float
    pvalue: float


@dataclass(frozen=True, eq=False)
class CDDResult(Serializable):
    """The test of whether P(y | x) in the batch equals that in the reference."""

    statistic: float
    score: float  # ranks batches, independently of the seed; NaN without overlap
    pvalue: float
    null_distribution: FloatArray = field(repr=False)
    interfaces: tuple[Interface, ...]
    effect: Effect
    overlap: float  # the fraction of information that input shift leaves
    uncovered: float  # the fraction of the batch outside the reference's support
    detectable_shift: float  # the mean shift that is found with power 0.8, in units of y
    limiting_column: str | None  # the column that costs most overlap, if much is lost
    blind_spot: str | None  # why a shift above the tolerance could have been missed
    reference_rows: int
    batch_rows: int
    tolerance: float  # the mean shift that matters, in units of y
    required_rows: int | None  # on each side, if more rows would remove `blind_spot`
    outcome_type: OutcomeType
    outcome_class: Any  # the class whose rate `effect` and `tolerance` describe
    influential_rows: tuple[int, ...]  # indices of the few batch rows that decide the mean
    influential_reference_rows: tuple[int, ...]
    omitted_rows: OmittedRows  # of the batch
    notes: tuple[str, ...]  # what was omitted, merged or treated as dependent

    def __str__(self) -> str:
        rate = "" if self.outcome_class is None else f"rate of {self.outcome_class!r}: "
        lines = [
            f"p = {self.pvalue:.3g}, score {self.score:.2f} "
            f"({self.batch_rows:,} rows against {self.reference_rows:,})",
            f"{rate}{self.effect}",
            f"overlap {self.overlap:.2f}, detectable shift {self.detectable_shift:.3g}, "
            f"tolerance {self.tolerance:.3g}",
            ", ".join(
                f"{interface.name} p = {interface.pvalue:.3g}" for interface in self.interfaces
            ),
            self.blind_spot and f"could miss a shift: {self.blind_spot}",
            *self.notes,
        ]
        return "\n  ".join(filter(None, lines))


@dataclass(frozen=True)
class Carrier(Serializable):
    """A subgroup or a slope in which drift shows."""

    name: str
    column: str
    score: float  # standard errors by which it departs from the batch's overall shift
    shift: Estimate  # in units of y; for a slope, per unit of the column

    def __str__(self) -> str:
        return f"{self.name}: {self.shift}"


@dataclass(frozen=True, eq=False)
class Diagnosis(Serializable):
    """The test of P(y | x), the test of P(x), and the verdict of both."""

    verdict: Verdict
    reason: str
    conditional: CDDResult
    inputs: InputResult
    beyond_level: CDDResult | None  # the test without the level; made only after a rejection
    carriers: tuple[Carrier, ...]
    within_tolerance: bool  # the drift is shown to be under the tolerance, whatever the p-value

    _serialized_properties = ("required_rows",)

    @property
    def required_rows(self) -> int | None:
        """The rows on each side that would decide an inconclusive result, if any number would."""
        return self.conditional.required_rows if self.verdict == "inconclusive" else None

    def __str__(self) -> str:
        lines = [
            f"{self.verdict}: {self.reason}",
            f"conditional: {self.conditional}",
            f"inputs: {self.inputs}",
            *(f"carried by {carrier}" for carrier in self.carriers),
        ]
        return "\n".join(lines)
