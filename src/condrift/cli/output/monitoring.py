"""The presentation of a stream's state by `condrift monitor`."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from condrift._formatting import format_number
from condrift.cli.formatting import (
    format_count,
    format_list,
    format_pvalue,
    format_shift,
    format_shift_cells,
    translate_reason,
)
from condrift.cli.output.result import DisplayTable, FigureSpec
lazy import condrift.plot as plot
lazy from condrift import Advice, Monitor

ACTIONS_BY_SEVERITY = ("retrain", "adjust_level", "collect_more", "keep")
_MAX_PLOTTED_SEGMENTS = 12
_LOSS_NAMES = {"continuous": "mean squared error", "count": "mean Poisson deviance"}


class Entry(NamedTuple):
    """The advice on one segment in one period. Without --by, `segment` is empty."""

    segment: str
    advice: Advice
    is_new: bool  # this run added or changed it


def select_action(last_entries: Sequence[Entry]) -> str | None:
    """Return the most severe action of the latest period's entries."""
    actions = [entry.advice.action for entry in last_entries]
    return min(actions, key=ACTIONS_BY_SEVERITY.index, default=None)


def format_decision(
    last_entries: Sequence[Entry], monitors: Mapping[str, Monitor], log: bool
) -> str:
    """Return the headline for the entries of the latest period."""
    if not last_entries:
        return "The reference is saved. There are no later rows yet."
    advice = last_entries[0].advice
    if last_entries[0].segment:
        return f"{advice.name}: {_format_segment_decision(last_entries)}."
    correction = _format_correction(monitors[""], log)
    suffix = f", with its predictions moved by {correction}" if correction else ""
    if not advice.assessed:
        return f"{advice.name}: This period cannot be assessed."
    action = {
        "keep": f"Keep the model{suffix}",
        "adjust_level": f"Move the model's predictions by {correction}, without retraining"
        if correction
        else "Use the model's predictions without the earlier correction",
        "retrain": "Retrain the model",
        "collect_more": f"Cannot tell yet; keep the model meanwhile{suffix}",
    }[advice.action]
    return f"{advice.name}: {action}."


def format_details(entries: Sequence[Entry], last_entries: Sequence[Entry], log: bool) -> list[str]:
    """Return the latest loss and reasons, each change once, and the periods not assessed."""
    details = []
    for segment, advice, _ in last_entries:
        if not segment:
            details += [*_format_loss(advice), translate_reason(advice.reason, log)]
        elif advice.action in ACTIONS_BY_SEVERITY[:2]:
            details.append(f"{segment}: {translate_reason(advice.reason, log)}")
    changes: dict[tuple[str, str, str | None], list[Advice]] = {}
    unassessed: dict[str, list[str]] = {}
    for segment, advice, _ in entries:
        if advice.action in ACTIONS_BY_SEVERITY[:2]:
            changes.setdefault((segment, advice.action, advice.change_point), []).append(advice)
        if not advice.assessed:
            unassessed.setdefault(segment, []).append(advice.name)
    for (segment, action, change_point), change_advice in changes.items():
        text = "Retraining" if action == "retrain" else "A new level"
        text += f" was required{f' for {segment}' * bool(segment)} in {change_advice[0].name}"
        if later_count := len(change_advice) - 1:
            text += f", and in {format_count(later_count, 'later period')}"
        text += f". The change began in {change_point}" * bool(change_point)
        names = [advice.carriers[0].name for advice in change_advice if advice.carriers]
        names = list(dict.fromkeys(names))
        details.append(text + f", and shows in: {format_list(names[:3])}" * bool(names) + ".")
    for segment, names in unassessed.items():
        details.append(
            f"Not assessed{f' for {segment}' * bool(segment)}: {format_list(names[::-1])}."
        )
    if select_action(last_entries) == "retrain":
        details.append("After retraining, start again with a later --reference.")
    return details


def build_table(
    entries: Sequence[Entry], monitor: Monitor, segment_column: str | None, alpha: float, log: bool
) -> DisplayTable:
    cdd = monitor.cdd
    model = "the model" if cdd.options.prefit else "a linear model of the reference"
    return DisplayTable(
        [_format_row(entry, segment_column, log) for entry in entries],
        numeric_columns=("rows", "loss", "drift", "inputs", "shift", "interval", "offset", "p"),
        legend=(
            f"Loss: the {_LOSS_NAMES.get(cdd.outcome_type_, 'log loss')} of {model}"
            f"{', in logarithms' * log}. Drift and inputs: what each adds to the reference's loss. "
            "Shift: the outcome against the reference's for the same features. Offset: the total "
            "to apply to the model's predictions. Evidence accumulates over periods, and the "
            f"{100 * alpha:g}% risk of a false alarm is for all of them"
            f"{' and all segments' * bool(segment_column)} together, so neither a small p alone "
            "nor drift within the tolerance requires a change."
        ),
        row_comments=[translate_reason(entry.advice.reason, log) for entry in entries],
    )


def build_figures(monitors: Mapping[str, Monitor], outcome: str, log: bool) -> list[FigureSpec]:
    """Return the loss of each segment, those that need action first, or one stream's shift too."""

    def get_severity(segment: str) -> int:
        return min(ACTIONS_BY_SEVERITY.index(advice.action) for advice in monitors[segment].history)

    def build_figure(segment: str, quantity: str, caption: str) -> FigureSpec:
        return FigureSpec(
            f"{segment}: " * bool(segment) + caption,
            lambda ax: plot.timeline(monitors[segment], quantity=quantity, ax=ax),
            percent_axis="y" if log and quantity == "shift" else None,
        )

    figures = []
    segments = sorted((name for name in monitors if monitors[name].history), key=get_severity)
    for segment in segments[:_MAX_PLOTTED_SEGMENTS]:
        if any(math.isfinite(advice.loss) for advice in monitors[segment].history):
            caption = "The loss in each period, its two parts, the change points and the actions."
            figures.append(build_figure(segment, "loss", caption))
        if not segment:
            caption = f"Each period's shift in {outcome}, with its interval."
            figures.append(build_figure(segment, "shift", caption))
    return figures


def _format_segment_decision(last_entries: Sequence[Entry]) -> str:
    segments: dict[str, list[str]] = {}
    for segment, advice, _ in last_entries:
        segments.setdefault(advice.action if advice.assessed else "unassessed", []).append(segment)
    phrases = {
        "retrain": "retrain the model for",
        "adjust_level": "move its predictions for",
        "unassessed": "cannot assess",
        "collect_more": "cannot tell yet for",
        "keep": "keep the model for",
    }
    text = "; ".join(
        f"{phrase} {format_list(segments[key])}"
        for key, phrase in phrases.items()
        if key in segments
    )
    return text[0].upper() + text[1:]


def _format_correction(monitor: Monitor, log: bool) -> str:
    """Return the correction in force as an amount or a percentage; empty if there is none."""
    outcome_type, shifts = monitor.cdd.outcome_type_, monitor.link_shift
    if not shifts:
        return ""
    if outcome_type == "continuous":
        return format_shift(shifts[0], log)
    percentages = ", ".join(format_shift(shift, log=True) for shift in shifts)
    return percentages if outcome_type == "count" else f"{percentages} in the odds"


def _format_loss(advice: Advice) -> list[str]:
    if not (math.isfinite(advice.loss) and math.isfinite(advice.reference_loss)):
        return []
    text = f"The loss is {format_number(advice.loss)}"
    if advice.adjusted_loss != advice.loss:
        text += f" ({format_number(advice.adjusted_loss)} with the correction)"
    text += f", against {format_number(advice.reference_loss)} on the reference"
    if math.isfinite(advice.drift_loss):
        text += (
            f": {format_number(advice.drift_loss, '+')} from drift and "
            f"{format_number(advice.input_shift_loss, '+')} from the inputs"
        )
    return [f"{text}."]


def _format_row(entry: Entry, segment_column: str | None, log: bool) -> dict[str, str]:
    advice = entry.advice
    return {
        "period": advice.name,
        **({"segment": entry.segment} if segment_column else {}),
        "rows": f"{advice.rows:,}",
        "action": advice.action.replace("_", " ") if advice.assessed else "not assessed",
        "loss": format_number(advice.loss),
        "drift": format_number(advice.drift_loss, "+"),
        "inputs": format_number(advice.input_shift_loss, "+"),
        **format_shift_cells(advice.mean_shift, advice.mean_shift_low, advice.mean_shift_high, log),
        "offset": format_shift(advice.offset, log) if advice.offset else "-",
        "p": format_pvalue(advice.pvalue),
    }
