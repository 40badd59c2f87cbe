"""Result types of `estimate_risk` and `decompose_risk`."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from condrift._formatting import Serializable, convert_to_json_value, format_text_table
from condrift._stats.intervals import SamplingDistribution
from condrift._typing import BoolArray, FloatArray
from condrift._validation.dataset import OmittedRows
from condrift._validation.parameters import check_choice, check_number
from condrift.risk.overlap import Overlap

type Quantity = Literal[
    "source_risk", "reweighted_risk", "target_risk", "difference", "marginal", "conditional"
]

QUANTITY_LABELS: dict[Quantity, str] = {
    "source_risk": "source risk",
    "reweighted_risk": "reweighted risk",
    "target_risk": "target risk",
    "difference": "difference",
    "marginal": "  from the inputs (marginal)",
    "conditional": "  from drift (conditional)",
}
MIN_EFFECTIVE_ROWS = 30
ASSUMPTION = (
    "The estimate assumes that P(y | x) in the target is that of the source. It cannot detect "
    "conditional drift, which requires outcomes."
)


def is_cancellation(conditional: float, marginal: float) -> bool:
    """Return whether the signs are opposite and the smaller part is at least half the larger."""
    smaller, larger = sorted((abs(conditional), abs(marginal)))
    return (conditional > 0) != (marginal > 0) and smaller >= larger / 2 > 0


@dataclass(frozen=True, eq=False, repr=False)
class _ReweightingResult(Serializable):
    overlap: Overlap
    weights: FloatArray
    uncovered: BoolArray
    omitted_source_rows: OmittedRows
    omitted_target_rows: OmittedRows

    @property
    def n_source(self) -> int:
        return len(self.weights)

    @property
    def n_target(self) -> int:
        return len(self.uncovered)

    def _build_notes(self, consequence: str | None) -> list[str]:
        """Describe omitted rows and the overlap. `consequence` is given if the estimate is NaN."""
        omitted_by_sample = {"Source": self.omitted_source_rows, "Target": self.omitted_target_rows}
        notes = [f"{name}: {omission}." for name, omission in omitted_by_sample.items() if omission]
        overlap = self.overlap
        summary = f"The source does not cover {overlap.uncovered_share:.1%} of the target"
        if overlap.columns:
            summary += f" (see {', '.join(map(repr, overlap.columns[:3]))})"
        if consequence is not None:
            return [*notes, f"{summary}, so {consequence}"]
        if overlap.uncovered_share:
            notes.append(f"{summary}. The loss of those rows is extrapolated.")
        if overlap.effective_sample_size < MIN_EFFECTIVE_ROWS:
            notes.append(
                f"The effective source sample size is only {overlap.effective_sample_size:.0f} "
                "rows, so the intervals may be too narrow."
            )
        return notes

    def _serialize_attributes(self, *names: str) -> dict[str, Any]:
        """Return `names` and the shared attributes as JSON values, without the per-row arrays."""
        names += ("n_source", "n_target", "omitted_source_rows", "omitted_target_rows")
        names += ("covered", "overlap", "notes", "shared")
        return {name: convert_to_json_value(getattr(self, name)) for name in names}


@dataclass(frozen=True, eq=False, repr=False)
class RiskEstimate(_ReweightingResult):
    """The expected loss at the target's inputs, if P(y | x) is that of the source.

    Attributes
    ----------
    value, low, high, standard_error
        The estimate and its confidence interval at `level`. NaN unless `covered`.
    source_risk
        The mean loss of the source.
    shared
        If not `covered`, the estimate for the target rows that the source covers, or None.
    overlap, weights, uncovered, omitted_source_rows, omitted_target_rows
        As in `RiskDecomposition`.
    """

    source_risk: float
    level: float
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan
    standard_error: float = math.nan
    shared: RiskEstimate | None = None

    @property
    def covered(self) -> bool:
        """Whether the target's inputs lie within the support of the source."""
        return not math.isnan(self.value)

    @property
    def notes(self) -> tuple[str, ...]:
        """The assumption of the estimate, and any caveats."""
        consequence = None if self.covered else "its expected loss is unknown."
        return (ASSUMPTION, *self._build_notes(consequence))

    def to_dict(self) -> dict[str, Any]:
        """Return strict JSON values, with None for NaN and without the per-row arrays."""
        names = ("value", "low", "high", "level", "standard_error", "source_risk")
        return self._serialize_attributes(*names)

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        lines = [self._format_estimate(), *self.notes]
        if self.shared is not None:
            lines.append(f"On the shared support: {self.shared._format_estimate()}")
        return "\n".join(lines)

    def _format_estimate(self) -> str:
        estimate = f"{self.value:.4g} ({100 * self.level:g}%: {self.low:.4g} to {self.high:.4g})"
        return (
            f"Expected loss {estimate if self.covered else 'unknown'} at {self.n_target:,} target "
            f"rows; {self.source_risk:.4g} on {self.n_source:,} source rows."
        )


@dataclass(frozen=True, eq=False, repr=False)
class RiskDecomposition(_ReweightingResult):
    """`target_risk` − `source_risk` = `conditional` + `marginal`.

    Attributes
    ----------
    source_risk, target_risk
        The mean loss of each sample.
    reweighted_risk
        The risk at the target's inputs under the source's P(y | x). It and both parts are NaN
        unless `covered`.
    shared
        If not `covered`, the decomposition on the common support, or None if that is too small.
    overlap
        Diagnostics of the weights and of the common support.
    weights, uncovered
        The weight of each source row, with mean 1, and whether each target row is outside the
        support of the source. Neither has entries for omitted rows.
    omitted_source_rows, omitted_target_rows
        The rows left out under `nan_policy="omit"` or for a `sample_weight` of 0.
    optimism
        If the source appears to be the model's training data, the estimated amount by which its
        mean loss is too low. `source_risk` and `reweighted_risk` include it. Otherwise 0.
    loss_name
        The built-in loss that `decompose_model_risk` applied, or None.
    """

    source_risk: float
    target_risk: float
    reweighted_risk: float
    _distributions: dict[Quantity, SamplingDistribution]
    _min_risk: float
    shared: RiskDecomposition | None = None
    optimism: float = 0.0
    loss_name: str | None = None
    _without_optimism: RiskDecomposition | None = field(default=None)

    @property
    def difference(self) -> float:
        return self.target_risk - self.source_risk

    @property
    def conditional(self) -> float:
        """The change in risk due to the change in P(y | x), at the target's inputs."""
        return self.target_risk - self.reweighted_risk

    @property
    def marginal(self) -> float:
        """The change in risk due to the change in P(x), under the source's P(y | x)."""
        return self.reweighted_risk - self.source_risk

    @property
    def covered(self) -> bool:
        """Whether the target's inputs lie within the support of the source."""
        return not math.isnan(self.reweighted_risk)

    @property
    def cancels(self) -> bool:
        """Whether both parts differ from 0 at the 5% level, and one offsets half the other."""
        intervals = self.interval("conditional"), self.interval("marginal")
        is_significant = all(low > 0 or high < 0 for low, high in intervals)
        return is_significant and is_cancellation(self.conditional, self.marginal)

    def standard_error(self, name: Quantity) -> float:
        """Return the standard error of a risk, of `difference`, or of a part."""
        return self._distributions[check_choice("name", name, QUANTITY_LABELS)].standard_error

    def interval(self, name: Quantity, level: float = 0.95) -> tuple[float, float]:
        """Return the confidence interval of a risk, of `difference`, or of a part.

        If `optimism` is not 0, the interval also contains the one without that correction.
        """
        distribution = self._distributions[check_choice("name", name, QUANTITY_LABELS)]
        level = check_number("level", level, 0, 1)
        low, high = distribution.compute_interval(getattr(self, name), level)
        if self._without_optimism is not None:
            uncorrected_low, uncorrected_high = self._without_optimism.interval(name, level)
            low, high = min(low, uncorrected_low), max(high, uncorrected_high)
        return (max(low, self._min_risk) if name.endswith("risk") else low), high

    @property
    def notes(self) -> tuple[str, ...]:
        """Caveats of the estimates, as sentences."""
        consequence = None
        if not self.covered:
            consequence = "the whole difference cannot be split. " + (
                "The shared support has too few rows for a split."
                if self.shared is None
                else "It is split on the shared support only."
            )
        notes = self._build_notes(consequence)
        if self._without_optimism is not None:
            notes.append(
                "The source appears to be the model's training data: its mean loss of "
                f"{self._without_optimism.source_risk:.3g} is too low by about "
                f"{self.optimism:.3g}. The estimates are corrected, and each interval contains "
                "the uncorrected one. Held-out source rows give narrower intervals."
            )
        if self.cancels:
            notes.append("The two parts cancel: the difference understates the drift.")
        return tuple(notes)

    def to_dict(self) -> dict[str, Any]:
        """Return strict JSON values, with None for NaN and without the per-row arrays."""
        intervals = {
            name: None if math.isnan(getattr(self, name)) else list(self.interval(name))
            for name in QUANTITY_LABELS
        }
        attributes = self._serialize_attributes(
            *QUANTITY_LABELS, "cancels", "optimism", "loss_name"
        )
        return attributes | {"intervals": intervals}

    def __repr__(self) -> str:
        loss = f" ({self.loss_name} loss)" if self.loss_name else ""
        records = []
        for name, label in QUANTITY_LABELS.items():
            value, (low, high) = getattr(self, name), self.interval(name)
            texts = (
                ("unknown", "")
                if math.isnan(value)
                else (f"{value:.4g}", f"{low:.4g} to {high:.4g}")
            )
            records.append({"": label, "estimate": texts[0], "95% interval": texts[1]})
        lines = [
            f"Risk{loss} on {self.n_source:,} source and {self.n_target:,} target rows",
            format_text_table(records, right_aligned=("estimate",)),
            f"Effective source rows {self.overlap.effective_sample_size:,.0f}; "
            f"largest weight {self.overlap.largest_weights[0]:.3g}.",
            *self.notes,
        ]
        if self.shared is not None:
            lines += ["", "On the shared support:", repr(self.shared)]
        return "\n".join(lines)
