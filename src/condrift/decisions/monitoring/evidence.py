"""The tests of a window: for drift at equal inputs, in a segment, of a model's bias, of classes."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from condrift._typing import BoolArray
from condrift.conditional import Carrier, CDDResult, Comparison
from condrift.decisions.monitoring.reference import compute_mean, count_units
from condrift.decisions.monitoring.segments import SegmentBias
from condrift.decisions.monitoring.window import Window, reaches_tolerance

MAX_DRAWS = 200_000
MIN_SMALL_SEGMENT_SHIFT = 2  # in tolerances: the shift from which a segment of any size matters
MAX_SCANNED_SEGMENTS = 10_000  # the Bonferroni factor of a scan
MAX_NEW_CLASS_FRACTION = 0.01  # of the rows; each such row has the largest possible loss
MIN_CORRECTION_SIZE = 0.5  # in tolerances: the bias on all rows that a correction must remove
MIN_REVISION_ERRORS = 4  # standard errors of a correction, from which a tolerable bias revises it
MIN_SEGMENT_SIZE = 0.5  # in tolerances: the RMS effect from which one segment justifies retraining


class StructuralChange(NamedTuple):
    """A change that no constant correction removes."""

    size: float  # root mean square change of E[y | x] beyond the level, in units of y
    description: str


class WindowTest(ABC):
    """A test whose rejection can call for a change."""

    score: float  # approximately a log likelihood ratio

    def __init__(self, window: Window) -> None:
        self.window = window

    @abstractmethod
    def compute_pvalue(self, alpha: float) -> float:
        """Return the p-value, accurately enough to compare it with `alpha`."""

    @property
    @abstractmethod
    def is_within_tolerance(self) -> bool:
        """Whether any change is shown to be smaller than the tolerance."""

    @property
    @abstractmethod
    def has_level_change(self) -> bool:
        """Whether the mean moved by an amount that matters."""

    @property
    @abstractmethod
    def may_have_structural_change(self) -> bool:
        """Whether a change beyond the mean could be large enough to matter."""

    @property
    def has_drifted_segment(self) -> bool:
        """Whether this test shows that some segment lies beyond the tolerance."""
        return False

    @abstractmethod
    def find_structural_change(self, alpha: float) -> StructuralChange | None:
        """Return the change beyond the mean, if it matters and is significant at `alpha`."""

    @abstractmethod
    def find_carriers(self) -> tuple[Carrier, ...]:
        """Return the segments and slopes that depart from the overall shift."""


class DriftTest(WindowTest):
    """The conditional test. While a correction is in force, `BiasTest` covers the level instead."""

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self.comparison = (
            window.comparison_beyond_level if window.correction else window.usable_comparison
        )
        self.score = self.comparison.score if self.comparison.overlap else -math.inf

    @staticmethod
    def applies_to(window: Window) -> bool:
        """A deployed model is judged on all rows, and not on the few that overlap."""
        return not (window.reference.has_model and window.has_new_inputs)

    def compute_pvalue(self, alpha: float) -> float:
        if not self.comparison.overlap:
            return math.nan
        return float(self._run_test(self.comparison, alpha).pvalue)

    @property
    def is_within_tolerance(self) -> bool:
        return self.comparison.within_tolerance

    @property
    def has_level_change(self) -> bool:
        if self.comparison.options.ignore_level:
            return False
        shift = self.window.inliers.usable_comparison.effect.mean_shift
        is_significant = shift.low > 0 or shift.high < 0
        return is_significant and reaches_tolerance(
            shift.value, shift.standard_error, self.window.tolerance
        )

    @property
    def may_have_structural_change(self) -> bool:
        effect = self.comparison.effect
        bound = (effect.bound_beyond_level - effect.size.standard_error) * effect.residual_sd
        return (
            bound > self.window.tolerance
            and not self.window.comparison_beyond_level.within_tolerance
        )

    def find_structural_change(self, alpha: float) -> StructuralChange | None:
        if not self.may_have_structural_change:
            return None
        result = self._run_test(self.window.comparison_beyond_level, alpha)
        if result.pvalue > alpha:
            return None
        effect = self.comparison.effect
        rms_shift, mean_shift = effect.size.value * effect.residual_sd, abs(effect.mean_shift.value)
        rms_change = math.sqrt(max(rms_shift - mean_shift, 0)) * math.sqrt(rms_shift + mean_shift)
        name = max(result.interfaces, key=lambda interface: interface.score).name
        return StructuralChange(rms_change, f"the strongest evidence is from the {name} interface")

    def find_carriers(self) -> tuple[Carrier, ...]:
        return self.comparison.find_carriers()

    def _run_test(self, comparison: Comparison, alpha: float) -> CDDResult:
        max_draws = min(math.ceil(4 / alpha), MAX_DRAWS)
        return comparison.test_sequentially(self.window.seed, max_draws, alpha / 4)


class SegmentTest(WindowTest):
    """The conditional test's scan of segments, including categories too rare for `DriftTest`."""

    has_level_change = False

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        comparison = window.usable_comparison
        self._segment = None
        if window.correction or comparison.drifted_segment:
            self._segment = window.comparison_beyond_level.drifted_segment
        self._has_drifted_segment = bool(
            self._segment or (not window.correction and comparison.drifted_segment)
        )
        self._statistic = self._segment.score if self._segment else 0.0
        self.score = self._statistic**2 / 2 - math.log(MAX_SCANNED_SEGMENTS)

    @staticmethod
    def applies_to(window: Window) -> bool:
        return DriftTest.applies_to(window) and window.usable_comparison.overlap > 0

    def compute_pvalue(self, alpha: float) -> float:
        return min(MAX_SCANNED_SEGMENTS * math.erfc(self._statistic / math.sqrt(2)), 1.0)

    @property
    def is_within_tolerance(self) -> bool:
        return not self._has_drifted_segment

    @property
    def has_drifted_segment(self) -> bool:
        return self._has_drifted_segment

    @property
    def may_have_structural_change(self) -> bool:
        if self._segment is None:
            return False
        shift, tolerance = self._segment.shift, self.window.tolerance
        has_large_shift = max(shift.low, -shift.high) > MIN_SMALL_SEGMENT_SHIFT * tolerance
        return has_large_shift or self._estimate_size() > MIN_SEGMENT_SIZE * tolerance

    def find_structural_change(self, alpha: float) -> StructuralChange | None:
        if not self.may_have_structural_change:
            return None
        return StructuralChange(self._estimate_size(), "one segment moved beyond the tolerance")

    def find_carriers(self) -> tuple[Carrier, ...]:
        segment = self._segment or self.window.usable_comparison.drifted_segment
        return (segment,) if segment else ()

    def _estimate_size(self) -> float:
        """Return a lower estimate of the shift times the root of the segment's fraction."""
        standard_error = self.window.usable_comparison.effect.mean_shift.standard_error
        return self._statistic * standard_error if self._segment else 0.0


class BiasTest(WindowTest):
    """Student's t-tests of the mean residual: overall, and in segments of new inputs."""

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._segments = window.segment_bias or SegmentBias()
        self._tests_level = _should_test_level(window)
        self.score = self._segments.score
        pvalues = [self._segments.pvalue] if window.segment_bias else []
        if self._tests_level:
            self.score = max(self.score, window.bias.statistic**2 / 2)
            pvalues.append(window.bias.pvalue * len(window.biases))
        self._pvalue = min(min(pvalues, default=1.0) * max(len(pvalues), 1), 1.0)

    @staticmethod
    def applies_to(window: Window) -> bool:
        """Under input shift within the reference's support, a bias is no reason for a change."""
        return _should_test_level(window) or window.segment_bias is not None

    def compute_pvalue(self, alpha: float) -> float:
        return self._pvalue

    @property
    def is_within_tolerance(self) -> bool:
        is_level_tolerable = not self._tests_level or self.window.has_tolerable_bias()
        return is_level_tolerable and not self.has_drifted_segment

    @property
    def has_level_change(self) -> bool:
        window, fraction = self.window, 1.0
        if window.correction and window.tolerance:
            # Revising a correction is cheap, but must not merely refine its estimate.
            fraction = MIN_REVISION_ERRORS * window.correction.standard_error / window.tolerance
        return self._tests_level and window.has_material_bias(
            min(max(fraction, MIN_CORRECTION_SIZE), 1)
        )

    @property
    def may_have_structural_change(self) -> bool:
        fraction = MIN_SEGMENT_SIZE if self.has_drifted_segment else 1
        return self._segments.size > fraction * self.window.tolerance

    def find_structural_change(self, alpha: float) -> StructuralChange | None:
        if self._segments.pvalue > alpha or not self.may_have_structural_change:
            return None
        return StructuralChange(self._segments.size, "the model's bias differs between segments")

    def find_carriers(self) -> tuple[Carrier, ...]:
        is_significant = self._segments.pvalue <= self.window.reference.cdd.options.alpha
        return self._segments.carriers if is_significant else ()

    @property
    def has_drifted_segment(self) -> bool:
        return any(
            max(carrier.shift.low, -carrier.shift.high) > self.window.tolerance
            for carrier in self.find_carriers()
        )


class NewClassTest(WindowTest):
    """Fisher's exact test of classes that the reference lacks, which no correction can predict."""

    has_level_change = False

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        is_new, dataset = _find_new_classes(window), window.dataset
        self._fraction = compute_mean(is_new.astype(np.float64), dataset)
        unit_count = count_units(dataset)
        remaining_unit_counts = unit_count - np.arange(count_units(dataset.take(is_new)))
        self.score = float(np.log1p(window.reference.unit_count / remaining_unit_counts).sum())

    @staticmethod
    def applies_to(window: Window) -> bool:
        return window.reference.has_classes and bool(_find_new_classes(window).any())

    def compute_pvalue(self, alpha: float) -> float:
        return math.exp(-self.score)

    @property
    def is_within_tolerance(self) -> bool:
        return not self.may_have_structural_change

    @property
    def may_have_structural_change(self) -> bool:
        return self._fraction > min(MAX_NEW_CLASS_FRACTION, *self.window.reference.tolerances)

    def find_structural_change(self, alpha: float) -> StructuralChange | None:
        description = (
            f"{self._fraction:.1%} of the outcomes are in classes that the reference lacks"
        )
        return StructuralChange(self._fraction, description)

    def find_carriers(self) -> tuple[Carrier, ...]:
        return ()


def _find_new_classes(window: Window) -> BoolArray:
    return np.isin(window.dataset.y, np.arange(max(window.predictions.shape[1], 2)), invert=True)


def _should_test_level(window: Window) -> bool:
    reference = window.reference
    if reference.cdd.options.ignore_level:
        return False
    return bool(window.correction) or (reference.has_model and window.has_new_inputs)
