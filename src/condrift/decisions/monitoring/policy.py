"""Alpha spending, and the choice of an action from the tests of the recent batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from condrift.conditional import MAX_UNCOVERED_FRACTION, Carrier
from condrift.decisions.monitoring.corrections import Correction, format_correction
from condrift.decisions.monitoring.evidence import (
    MIN_CORRECTION_SIZE,
    BiasTest,
    DriftTest,
    NewClassTest,
    SegmentTest,
    WindowTest,
)
from condrift.decisions.monitoring.results import Action
from condrift.decisions.monitoring.window import Window

SPENDING_TIME_SCALE = 20  # tests; the first 100 spend 64% of alpha
WARNING_ALPHA_FRACTION = 0.2  # a p-value below this fraction of alpha prevents "keep"
MIN_LEVEL_FRACTION = 0.9  # of the removable loss; a correction that removes this much comes first
MIN_HARM_STATISTIC = 2.5  # t statistic of the added loss from which a correction is replaced
MAX_UNEXPLAINED_LOSS_RATIO = 2.0  # to the reference's loss, for "keep" outside the support
MAX_LIMITING_OVERLAP = 0.5  # below it, a deployed model's small bias suffices for "keep"
MIN_EXTRAPOLATION_FRACTION = 0.1  # of rows without overlap, from which that ratio applies


@dataclass(frozen=True)
class Decision:
    action: Action
    reason: str
    test: WindowTest
    pvalue: float
    correction: Correction | None = None  # replaces the one in force
    saving: float = 0.0
    carriers: tuple[Carrier, ...] = ()
    changed_window: Window | None = None  # the batches since the change
    is_assessed: bool = True


def compute_alpha_spending(test_number: int) -> float:
    """Return the fraction of alpha for a stream's `test_number`-th update, counted from 1.

    The fractions of an endless stream sum to 1. By Boole's inequality, that bounds the probability
    of any false alarm under the dependence that the shared reference causes.
    """
    remaining_before, remaining_after = (
        1 / (1 + math.log1p(test_count / SPENDING_TIME_SCALE))
        for test_count in (test_number - 1, test_number)
    )
    return remaining_before - remaining_after


def build_tests(windows: Sequence[Window]) -> list[WindowTest]:
    """Return the tests that apply to `windows`."""
    tests: list[WindowTest] = [
        test_type(window)
        for window in windows
        for test_type in (DriftTest, BiasTest, NewClassTest)
        if test_type.applies_to(window)
    ]
    # The scan of segments is too costly for every window.
    scanned_windows = filter(SegmentTest.applies_to, dict.fromkeys((windows[0], windows[-1])))
    return [*tests, *map(SegmentTest, scanned_windows)]


def select_action(
    windows: Sequence[Window], tests: Sequence[WindowTest], threshold: float, alpha: float
) -> Decision:
    """Return the decision for `windows`, which are ordered from the shortest to the longest.

    `threshold` is the significance level of each of `tests`, and `alpha` that of the stream.
    """
    warning_alpha = WARNING_ALPHA_FRACTION * alpha
    pvalues = {test: test.compute_pvalue(warning_alpha) for test in tests}
    # A new class also moves the other classes' levels, but only retraining removes its loss.
    ranked_tests = sorted(tests, key=lambda test: (not isinstance(test, NewClassTest), -test.score))
    flagged_tests = [
        test for test in ranked_tests if pvalues[test] <= warning_alpha or test.has_drifted_segment
    ]
    top_test, decision = ranked_tests[0], None
    for test in flagged_tests:
        if decision := _select_corrective_action(test, windows, threshold, warning_alpha):
            break
    if decision is None or decision.correction is None:
        withdrawal = _withdraw_harmful_correction(windows, top_test, pvalues[top_test])
        decision = withdrawal or decision
    if decision is not None:
        return decision

    decision = Decision("collect_more", "", top_test, pvalues[top_test])
    if reason := _explain_missing_overlap(windows[0]):
        return replace(decision, reason=reason, is_assessed=False)
    for test in flagged_tests:
        if not test.is_within_tolerance and not test.window.comparison.is_reassurance_withheld:
            return _build_warning_decision(test, pvalues[test])
    for window in windows:
        if window.comparison.is_reassurance_withheld:
            reason, is_assessed = str(window.comparison.blind_spot), window is not windows[0]
            return replace(decision, reason=reason, is_assessed=is_assessed)
    if reason := _explain_low_precision(windows):
        return replace(decision, reason=reason)
    if windows[0].usable_comparison.uncovered > MAX_UNCOVERED_FRACTION:
        reason = "the reference lacks these inputs, but the model's bias is within the tolerance"
    elif flagged_tests:
        reason = "any drift is shown to lie within the tolerance"
    else:
        reason = "no drift was found"
    return replace(decision, action="keep", reason=reason + _format_exclusion(windows[0]))


def _build_warning_decision(test: WindowTest, pvalue: float) -> Decision:
    carriers = test.find_carriers()
    reason = f"{_format_subject(test.window)} signs of drift{_format_carriers(carriers)}, "
    reason += "but they justify no change yet"
    return Decision("collect_more", reason, test, pvalue, carriers=carriers)


def _select_corrective_action(
    test: WindowTest, windows: Sequence[Window], threshold: float, warning_alpha: float
) -> Decision | None:
    """Return the cheapest action that lowers the loss, if `test` rejects and its effect matters."""
    if not (test.has_level_change or test.may_have_structural_change):
        return None
    if (pvalue := test.compute_pvalue(threshold)) > threshold:
        return None
    change_test = _locate_change_point(test, windows)
    window = change_test.window
    change = change_test.find_structural_change(warning_alpha)
    carriers = change_test.find_carriers() if change else ()
    decision = Decision("retrain", "", test, pvalue, carriers=carriers, changed_window=window)
    subject = _format_subject(window)
    subject += ", on inputs that the reference lacks," * window.has_new_inputs
    bias = window.bias
    level_tests = [test, change_test, *[BiasTest(window)] * bool(window.correction)]
    can_adjust = any(level_test.has_level_change for level_test in level_tests)
    can_adjust &= not isinstance(test, NewClassTest) and _is_correction_justified(window)
    total_shift = math.hypot(change.size if change else 0.0, bias.value * can_adjust)
    is_mostly_level = can_adjust and abs(bias.value) >= math.sqrt(MIN_LEVEL_FRACTION) * total_shift
    if change and not is_mostly_level:
        reason = f"{subject} a change that no correction removes: "
        reason += change.description + _format_carriers(carriers) + _format_exclusion(window)
        return replace(decision, reason=reason, saving=total_shift * total_shift)
    if not can_adjust:
        return None
    return _adjust_level(window, decision, f"{subject} a change of level")


def _locate_change_point(test: WindowTest, windows: Sequence[Window]) -> WindowTest:
    """Return the test of the batches since the change point.

    The change point maximizes the log likelihood ratio of the batches after it, as in CUSUM
    (Page, 1954). The search bisects the intervals on both sides of the best window size so far.
    """
    test_type, batches = type(test), windows[-1].batches
    tests = (test if window is test.window else test_type(window) for window in windows)
    test_by_size = {len(candidate.window.batches): candidate for candidate in tests}
    while True:
        sizes = sorted(test_by_size)
        best_index = int(np.argmax([test_by_size[midpoint].score for midpoint in sizes]))
        neighbors = pairwise(sizes[max(best_index - 1, 0) : best_index + 2])
        midpoints = [(low + high) // 2 for low, high in neighbors if high - low > 1]
        if not midpoints:
            return test_by_size[sizes[best_index]]
        for midpoint in midpoints:
            test_by_size[midpoint] = test_type(replace(test.window, batches=batches[-midpoint:]))


def _is_correction_justified(window: Window, min_size: float = MIN_CORRECTION_SIZE) -> bool:
    """Return whether a new correction lowers the loss on all rows of `window` by enough."""
    return (
        window.has_material_bias(min_size)
        and window.estimate_loss_change(window.correction, window.fit_correction()).value <= 0
    )


def _withdraw_harmful_correction(
    windows: Sequence[Window], test: WindowTest, pvalue: float
) -> Decision | None:
    """Replace the correction if it raises the loss: on all recent rows, or significantly."""
    if not windows[0].correction:
        return None
    loss_changes = {
        window: window.estimate_loss_change(Correction(), window.correction) for window in windows
    }
    for window in sorted(windows, key=lambda window: -loss_changes[window].statistic):
        change = loss_changes[window]
        is_significant = change.statistic >= MIN_HARM_STATISTIC and change.pvalue <= 0.05
        if change.value > 0 and (is_significant or (window is windows[-1] and len(windows) > 1)):
            decision = Decision("adjust_level", "", test, pvalue, changed_window=window)
            return _adjust_level(
                window, decision, f"{_format_subject(window)} that the correction raises the loss"
            )
    return None


def _adjust_level(window: Window, decision: Decision, reason_prefix: str) -> Decision:
    """Return `decision` with the correction for `window`; with none if the model is unbiased."""
    reference, bias = window.reference, window.bias
    uncorrected_window = replace(window, correction=Correction()) if window.correction else window
    # After a correction that became harmful, a tolerable bias does not justify another.
    is_harmful = window.estimate_loss_change(Correction(), window.correction).value > 0
    min_size = 1 if is_harmful else MIN_CORRECTION_SIZE
    is_justified = _is_correction_justified(uncorrected_window, min_size)
    correction = window.fit_correction() if is_justified else Correction()
    reason = (
        f"{reason_prefix}, with a bias of "
        f"{bias.to_estimate(reference.cdd.options.alpha)}: "
        f"{format_correction(correction, reference.outcome_type)}{_format_exclusion(window)}"
    )
    saving = max(abs(bias.value) - bias.standard_error, 0) * (abs(bias.value) + bias.standard_error)
    return replace(
        decision, action="adjust_level", reason=reason, correction=correction, saving=saving
    )


def _explain_missing_overlap(window: Window) -> str | None:
    """Return why the lack of overlap prevents a conclusion about `window`, if it does."""
    reference, comparison = window.reference, window.usable_comparison
    if reference.has_model and comparison.uncovered >= MIN_EXTRAPOLATION_FRACTION:
        loss = window.estimate_loss()
        if loss.value - loss.standard_error > MAX_UNEXPLAINED_LOSS_RATIO * reference.loss:
            return (
                f"the loss is {loss.value:.3g} against {reference.loss:.3g} on the reference, "
                f"which lacks the inputs of {comparison.uncovered:.0%} of the rows; no bias that "
                "retraining would remove was found, so it may be noise at those inputs"
            )
    if reference.has_model or comparison.uncovered <= MAX_UNCOVERED_FRACTION:
        return None
    reason = str(comparison.blind_spot)
    if (reduction := window.reduced) is not None:
        reason += (
            f"; without {', '.join(map(repr, reduction.columns))} the outcome moved by "
            f"{reduction.comparison.effect.mean_shift}, but drift cannot be told from that "
            "column's effect. Monitor a deployed model (prefit=True), or fit the reference on "
            "newer rows"
        )
    return reason


def _explain_low_precision(windows: Sequence[Window]) -> str | None:
    """Return why a change above the tolerance could have been missed, if it could."""
    latest_window, comparisons = windows[0], [window.usable_comparison for window in windows]
    ignores_level, comparison = comparisons[0].options.ignore_level, comparisons[0]
    is_covered = comparison.uncovered <= MAX_UNCOVERED_FRACTION
    can_test = is_covered and any(
        not candidate.blind_spot or candidate.within_tolerance for candidate in comparisons
    )
    if not can_test and not (
        latest_window.reference.has_model
        and comparison.overlap < MAX_LIMITING_OVERLAP
        and any(ignores_level or window.has_tolerable_bias() for window in windows)
    ):
        return comparisons[-1 if is_covered else 0].blind_spot
    if ignores_level:
        return None
    # The pooled windows must not mask a shift above the tolerance in the latest batch.
    if latest_window.inliers is not latest_window:
        outlier_count = len(latest_window.dataset) - len(latest_window.inliers.dataset)
        outliers = f"{outlier_count:,} outlier{'s' * (outlier_count > 1)}"
        return f"{outliers} in y would decide this batch's mean; check them"
    shift = comparison.effect.mean_shift
    if latest_window.correction or not can_test:
        shift = latest_window.bias.to_estimate(comparison.options.alpha)
    margin = 2 * min(shift.standard_error, latest_window.tolerance)
    if abs(shift.value) > max(latest_window.tolerance, margin):
        return f"this batch is off by {shift}, which is above the tolerance but too uncertain"
    return None


def _format_subject(window: Window) -> str:
    batch_count = len(window.batches)
    if batch_count == 1:
        return "this batch shows"
    return f"the {batch_count} batches from {window.batches[0].name!r} show"


def _format_carriers(carriers: Sequence[Carrier]) -> str:
    return f" ({carriers[0].name})" if carriers else ""


def _format_exclusion(window: Window) -> str:
    if window.reduced is None:
        return ""
    return (
        f"; {', '.join(map(repr, window.reduced.columns))} leaves no overlap and is set aside, so "
        "drift cannot be told from that column's effect"
    )
