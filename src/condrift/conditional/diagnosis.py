"""A prepared test of one batch, and the verdict on it. Both tests derive from `Comparison`."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

from condrift._typing import FloatArray, OutcomeType
from condrift._validation.dataset import Dataset, OmittedRows
from condrift.conditional.covariate_shift import InputResult, InputTest
from condrift.conditional.intervals import DriftBounds
from condrift.conditional.options import Options, Tolerance
from condrift.conditional.pooling import PooledSample
from condrift.conditional.results import (
    Carrier,
    CDDResult,
    Diagnosis,
    Effect,
    Interface,
    Verdict,
)

MAX_UNCOVERED_FRACTION = 1 / 3
# A mean shift whose interval lies within the tolerance was not missed. Other kinds of drift still
# need power, so the detectable shift may exceed the tolerance only by this factor.
_MAX_EQUIVALENT_DETECTABLE_RATIO = 1.2
_SECONDARY_TEST_EXCEEDANCES = 10
_SEQUENTIAL_TEST_EXCEEDANCES = 12


class DrawPlan(NamedTuple):
    """The arguments of `compute_sequential_pvalue`, and those of the draws."""

    seed: int
    max_draws: int
    max_exceedances: int | None
    min_pvalue: float | None
    workers: int


class Comparison(ABC):
    """The comparison of a batch with the reference. The attributes do not depend on any seed.

    They are documented as the fields of `CDDResult`.
    """

    options: Options
    input_test: InputTest
    batch: Dataset  # the rows that `nan_policy` keeps
    statistic: float
    score: float
    effect: Effect
    overlap: float
    uncovered: float
    detectable_shift: float
    limiting_column: str | None
    sizes: tuple[int, int]
    tolerance: float
    blind_spot: str | None
    required_rows: int | None
    outcome_type: OutcomeType = "continuous"
    outcome_class: Any = None
    influential_rows: tuple[int, ...] = ()
    influential_reference_rows: tuple[int, ...] = ()
    omitted_rows = OmittedRows()
    notes: tuple[str, ...] = ()
    is_reference_in_sample = False
    is_reassurance_withheld = False
    _bounds: DriftBounds
    _spread_tolerance: float

    def test(
        self,
        seed: int,
        n_resamples: int | None = None,
        max_exceedances: int | None = None,
        workers: int | None = None,
        min_pvalue: float | None = None,
    ) -> CDDResult:
        """Draw from the null, stopping early as in `compute_sequential_pvalue`."""
        max_draws = n_resamples or self.options.n_resamples
        workers = workers or self.options.workers
        plan = DrawPlan(seed, max_draws, max_exceedances, min_pvalue, workers)
        null, pvalue, interfaces = self._draw_null(plan)
        return CDDResult(
            self.statistic,
            self.score,
            pvalue,
            null,
            interfaces,
            self.effect,
            self.overlap,
            self.uncovered,
            self.detectable_shift,
            self.limiting_column,
            self.blind_spot,
            *self.sizes,
            self.tolerance,
            self.required_rows,
            self.outcome_type,
            self.outcome_class,
            self.influential_rows,
            self.influential_reference_rows,
            self.omitted_rows,
            self.notes,
        )

    def test_sequentially(
        self, seed: int, max_draws: int, min_pvalue: float | None = None
    ) -> CDDResult:
        """Test with as few draws as determine the p-value, down to `min_pvalue`."""
        min_pvalue = min_pvalue or 1 / (max_draws + 1)
        return self.test(seed, max_draws, _SEQUENTIAL_TEST_EXCEEDANCES, None, min_pvalue)

    def test_inputs(
        self, seed: int, n_resamples: int | None = None, workers: int | None = None
    ) -> InputResult:
        """Test P(x). Without `n_resamples`, make only as many draws as decide the test."""
        max_draws = n_resamples or self._secondary_draw_count
        max_exceedances = None if n_resamples else _SECONDARY_TEST_EXCEEDANCES
        workers, pooled = workers or self.options.workers, self._get_pooled_sample()
        return self.input_test.test_batch(
            self.batch, seed, max_draws, workers, max_exceedances, pooled
        )

    def diagnose(
        self,
        result: CDDResult,
        seed: int,
        workers: int | None = None,
        *,
        alarm: bool | None = None,
        n_resamples: int | None = None,
    ) -> Diagnosis:
        """Return the verdict on `result`.

        `alarm` overrides its p-value. `n_resamples` is for the tests of P(x) and without the level.
        """
        options, shift = self.options, self.effect.mean_shift
        alarm = result.pvalue <= options.alpha if alarm is None else alarm
        inputs, beyond_level = self.test_inputs(seed, n_resamples, workers), None
        centered: Comparison = self
        if alarm and not options.ignore_level:
            centered = self.remove_level()
            max_exceedances = None if n_resamples else _SECONDARY_TEST_EXCEEDANCES
            draws = n_resamples or self._secondary_draw_count
            beyond_level = centered.test(seed, draws, max_exceedances, workers)
        carriers: tuple[Carrier, ...] = ()
        verdict: Verdict
        if (
            beyond_level
            and beyond_level.pvalue > options.alpha
            and not _has_minimum_pvalue(beyond_level)
            and not shift.low <= 0 <= shift.high
            and centered.drifted_segment is None
        ):
            verdict = "level_shift"
            subject = (
                "the outcome" if self.outcome_class is None else f"class {self.outcome_class!r}"
            )
            reason = f"{subject} moved by {shift}, and no other change was found"
        elif alarm:
            verdict, carriers = "conditional_drift", self.find_carriers()
            interfaces = (beyond_level and beyond_level.interfaces) or result.interfaces
            name = (
                max(interfaces, key=lambda interface: interface.score).name
                if interfaces
                else "joint"
            )
            reason = f"P(y | x) changed; the strongest evidence is from the {name} interface"
            if carriers and name in ("slopes", "subgroups"):
                reason += f" ({carriers[0].name})"
        elif result.pvalue > options.alpha and _has_minimum_pvalue(result):
            verdict = "inconclusive"
            reason = (
                f"too few draws: none of {len(result.null_distribution):,} reached the statistic, "
                f"yet p cannot fall to alpha; raise n_resamples to {math.ceil(1 / options.alpha):,}"
            )
        elif segment := self.drifted_segment:
            verdict, carriers = "conditional_drift", (segment,)
            reason = f"P(y | x) changed by more than the tolerance in one segment ({segment})"
        elif self.blind_spot:
            verdict, reason = "inconclusive", self.blind_spot
        elif abs(shift.value) > self.tolerance and not options.ignore_level:
            verdict = "inconclusive"
            reason = f"the test does not reject, but the mean shift is {shift}"
        elif inputs.pvalue <= options.alpha:
            columns = f" ({inputs.format_columns()})" if inputs.columns else ""
            verdict, reason = "input_shift", f"the inputs moved{columns}, but no drift was found"
        else:
            verdict, reason = "no_drift", "no change was found in the inputs or in P(y | x)"
        if alarm and self.uncovered > MAX_UNCOVERED_FRACTION:
            reason += f"; but {self.blind_spot}"
        return Diagnosis(
            verdict, reason, result, inputs, beyond_level, carriers, self.within_tolerance
        )

    def withhold_reassurance(self, reason: str) -> None:
        """Set a blind spot that more rows would not remove."""
        self.is_reassurance_withheld, self.blind_spot, self.required_rows = True, reason, None

    def report_rows(self, omitted_reference_rows: OmittedRows) -> None:
        """Note the omitted and the influential rows. Omitting many leaves a blind spot."""
        untested_count = self.omitted_rows.count - self.omitted_rows.by_column.get(
            "sample_weight", 0
        )
        untested_fraction = untested_count / (untested_count + self.sizes[1])
        if untested_fraction > MAX_UNCOVERED_FRACTION:
            self.withhold_reassurance(
                f"{untested_fraction:.0%} of the batch was not tested: {self.omitted_rows}"
            )
        for subject, omitted, influential in (
            ("batch", self.omitted_rows, self.influential_rows),
            ("reference", omitted_reference_rows, self.influential_reference_rows),
        ):
            if omitted:
                self.notes += (f"{subject}: {omitted}",)
            if influential:
                indices = [*map(str, influential[:5]), *["..."] * (len(influential) > 5)]
                clause = (
                    f"{len(influential)} {subject} rows decide"
                    if influential[1:]
                    else f"one {subject} row decides"
                )
                self.notes += (f"{clause} the mean shift (row index {', '.join(indices)})",)

    @property
    def within_tolerance(self) -> bool:
        """Whether the drift is shown to be under the tolerance, whatever the p-value."""
        bounds = self._bounds
        mean_bound = bounds.mean_beyond_level if self.options.ignore_level else bounds.mean
        return (
            mean_bound * self.effect.residual_sd <= self.tolerance
            and bounds.spread <= self._spread_tolerance
            and self.uncovered <= MAX_UNCOVERED_FRACTION
            and not self.is_reassurance_withheld
            and self.drifted_segment is None
        )

    @cached_property
    def drifted_segment(self) -> Carrier | None:
        """The segment of the inputs whose shift is most clearly beyond the tolerance, if any."""
        return self._find_drifted_segment()

    def find_carriers(self) -> tuple[Carrier, ...]:
        """Return the subgroups and slopes that depart most from the overall shift."""
        return ()

    @abstractmethod
    def remove_level(self) -> Comparison:
        """Return the comparison that treats a constant shift on the link scale as no drift."""

    @abstractmethod
    def _draw_null(self, plan: DrawPlan) -> tuple[FloatArray, float, tuple[Interface, ...]]:
        """Return the null draws, the p-value and the interfaces."""

    def _get_pooled_sample(self) -> PooledSample | None:
        """Return the encoded rows, if the test of P(x) can reuse them."""
        return None

    def _find_drifted_segment(self) -> Carrier | None:
        return None

    def _assess_power(
        self,
        bounds: DriftBounds,
        tolerance: Tolerance,
        used_sizes: tuple[int, int],
        *,
        is_high_dimensional: bool = False,
    ) -> None:
        """Set `tolerance`, `blind_spot` and `required_rows`, once the effect and overlap are set.

        `used_sizes` holds the rows of each sample from which `detectable_shift` was computed.
        """
        self._bounds, (self.tolerance, self._spread_tolerance) = bounds, tolerance
        self.blind_spot = self.required_rows = None
        column, detectable = self.limiting_column, self.detectable_shift
        subject = "the inputs leave" if column is None else f"column {column!r} leaves"
        shift = self.effect.mean_shift
        is_equivalent = (
            max(-shift.low, shift.high) <= self.tolerance
            and detectable <= _MAX_EQUIVALENT_DETECTABLE_RATIO * self.tolerance
        )
        if not self.overlap and is_high_dimensional:
            self.blind_spot = "too many features for these rows; pass fewer, or summaries of them"
        elif not self.overlap:
            self.blind_spot = f"{subject} no overlap between batch and reference"
        elif self.uncovered > MAX_UNCOVERED_FRACTION:
            self.blind_spot = f"{subject} {self.uncovered:.0%} of the batch without overlap"
        elif detectable <= self.tolerance or is_equivalent:
            if abs(shift.value) <= self.tolerance:
                self.influential_rows = self.influential_reference_rows = ()
        elif not self.tolerance:
            self.blind_spot = "the reference has no events, so a relative change has no tolerance"
        else:
            if self.influential_rows or self.influential_reference_rows:
                cause = "a few rows decide the mean"
            elif is_high_dimensional:
                cause = "too many features for these rows"
            elif self.overlap < 0.8 and detectable * math.sqrt(self.overlap) <= self.tolerance:
                cause = f"{subject} too little overlap ({self.overlap:.2f})"
            else:
                cause = "too few rows"
            harmonic_mean = 2 / (1 / used_sizes[0] + 1 / used_sizes[1])
            ratio = min(detectable / self.tolerance, 1e6)
            self.required_rows = math.ceil(harmonic_mean * ratio**2)
            self.blind_spot = (
                f"{cause}: the smallest detectable shift is {detectable:.3g}, above the tolerance "
                f"of {self.tolerance:.3g}; about {self.required_rows:,} rows on each side would "
                "decide"
            )

    @property
    def _secondary_draw_count(self) -> int:
        """The number of draws after which an early stop can no longer put p above alpha."""
        draw_count = math.ceil(_SECONDARY_TEST_EXCEEDANCES / self.options.alpha) - 1
        return min(draw_count, self.options.n_resamples)


def _has_minimum_pvalue(result: CDDResult) -> bool:
    return result.pvalue * (len(result.null_distribution) + 1) < 1.5
