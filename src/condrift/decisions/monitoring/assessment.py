"""One step of a monitor: from its progress and an update to the next progress and the advice."""

import math
from dataclasses import dataclass, replace

import numpy as np

from condrift._formatting import format_sentence
from condrift._validation.dataset import Dataset
from condrift.conditional import InputResult
from condrift.decisions.monitoring.corrections import (
    Correction,
    apply_correction,
    compute_losses,
    compute_residuals,
    get_rate_weights,
    select_max_abs,
)
from condrift.decisions.monitoring.policy import build_tests, compute_alpha_spending, select_action
from condrift.decisions.monitoring.reference import Reference, compute_mean
from condrift.decisions.monitoring.results import CHANGE_ACTIONS, Advice
from condrift.decisions.monitoring.window import (
    MAX_WINDOW_ROWS,
    StreamBatch,
    Window,
    select_window_sizes,
    trim_batches,
)


@dataclass(frozen=True)
class Settings:
    """The options of `Monitor`."""

    alpha: float
    max_history: int
    max_replay: int
    buffer_rows: int
    split_loss: bool


@dataclass(frozen=True)
class Progress:
    """Everything that the advice on the next batch depends on, apart from the reference."""

    tests_since_alarm: int = 0
    correction: Correction = Correction()  # noqa: RUF009 - immutable
    batches: tuple[StreamBatch, ...] = ()  # the longest window, oldest first
    buffered_count: int = 0  # the latest of `batches` that are single rows, not yet tested
    change_point: str | None = None  # of a call for retraining that is still open


def assess_batch(
    batch: StreamBatch, progress: Progress, reference: Reference, settings: Settings, seed: int
) -> tuple[Advice, Progress]:
    """Return the advice on `batch`, and the progress after it."""
    advice = _measure_losses(batch, progress.correction, reference)
    batches, latest_size = (*progress.batches, batch), progress.buffered_count + 1
    if len(batch.dataset) > MAX_WINDOW_ROWS:
        batches, latest_size = (batch,), 1
    elif len(batch.dataset) == 1:
        if latest_size < settings.buffer_rows or len(batches) == 1:
            reason = f"The row is buffered: {latest_size} of {max(settings.buffer_rows, 2)} rows."
            progress = replace(progress, batches=batches, buffered_count=latest_size)
            return replace(advice, reason=reason, assessed=False), progress
        latest_size = max(latest_size, 2)

    windows = [
        Window(batches[-batch_count:], reference, progress.correction, seed)
        for batch_count in select_window_sizes(latest_size, len(batches))
    ]
    if is_conclusive := windows[0].is_conclusive:
        del windows[1:]
    tests = build_tests(windows)
    threshold = settings.alpha * compute_alpha_spending(progress.tests_since_alarm + 1) / len(tests)
    decision = select_action(windows, tests, threshold, settings.alpha)

    correction = progress.correction if decision.correction is None else decision.correction
    change_point = None
    if decision.changed_window is not None:
        batches = tuple(decision.changed_window.batches)
        change_point = batches[0].name
    elif is_conclusive and decision.action == "keep" and not correction:
        batches = ()  # any change lies after these rows, so pooling them would only dilute it
    open_change_point = (
        None if decision.action in ("keep", "adjust_level") else progress.change_point
    )
    if decision.action == "retrain":
        change_point = open_change_point = open_change_point or change_point

    comparison = windows[0].comparison
    if comparison.overlap:
        shift = comparison.effect.mean_shift
        advice = replace(
            advice,
            mean_shift=float(shift.value),
            mean_shift_low=float(shift.low),
            mean_shift_high=float(shift.high),
        )
    reason = decision.reason
    if comparison.is_reference_in_sample and not comparison.is_reassurance_withheld:
        advice = replace(advice, reference_loss=math.nan)
        reason += "; the model seems to be trained on the reference, whose loss is thus unknown"
    if settings.split_loss and not comparison.is_reference_in_sample:
        advice = add_loss_split(advice, batch.dataset, reference, seed)
    advice = replace(
        advice,
        action=decision.action,
        reason=reason,
        offset=correction.offset,
        expected_saving=float(decision.saving),
        score=float(decision.test.score) if math.isfinite(decision.pvalue) else math.nan,
        pvalue=decision.pvalue,
        threshold=threshold,
        window=len(decision.test.window.batches),
        overlap=float(comparison.overlap),
        carriers=decision.carriers,
        change_point=change_point,
        assessed=decision.is_assessed,
    )
    test_count = 0 if decision.action in CHANGE_ACTIONS else progress.tests_since_alarm + 1
    return (
        add_input_test(advice, comparison.test_inputs(seed), reference),
        Progress(test_count, correction, trim_batches(batches, reference), 0, open_change_point),
    )


def add_loss_split(advice: Advice, dataset: Dataset, reference: Reference, seed: int) -> Advice:
    """Return `advice` with the expected loss at the inputs of `dataset`, and both parts."""
    expected_loss = reference.estimate_expected_loss(dataset, seed)
    return replace(
        advice,
        expected_loss=expected_loss,
        input_shift_loss=expected_loss - reference.loss,
        drift_loss=advice.loss - expected_loss,
    )


def add_input_test(advice: Advice, result: InputResult | None, reference: Reference) -> Advice:
    """Return `advice` with the test of P(x). Its `reason`, a clause, becomes a sentence."""
    if result is None:
        return replace(advice, reason=format_sentence(advice.reason))
    has_shifted, reason = bool(result.pvalue <= reference.cdd.options.alpha), advice.reason
    if has_shifted:
        reason += "; the inputs moved" + f" ({result.format_columns()})" * bool(result.columns)
    return replace(
        advice,
        reason=format_sentence(reason),
        input_shift=has_shifted,
        input_pvalue=float(result.pvalue),
    )


def _measure_losses(batch: StreamBatch, correction: Correction, reference: Reference) -> Advice:
    """Return a provisional advice with the loss and the bias on all rows of `batch`."""
    dataset, outcome_type = batch.dataset, reference.outcome_type
    loss = adjusted_loss = compute_mean(
        compute_losses(dataset.y, batch.predictions, outcome_type), dataset
    )
    if correction:
        corrected = apply_correction(correction, batch.predictions, outcome_type)
        adjusted_loss = compute_mean(compute_losses(dataset.y, corrected, outcome_type), dataset)
    residuals = compute_residuals(dataset, batch.predictions)
    return Advice(
        batch.name,
        len(dataset),
        "collect_more",
        reason="",
        offset=correction.offset,
        loss=loss,
        adjusted_loss=adjusted_loss,
        bias=select_max_abs(np.average(residuals, axis=0, weights=get_rate_weights(dataset))),
        reference_loss=reference.loss,
    )
