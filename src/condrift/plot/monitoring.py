"""The plot of a monitor's history."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from condrift._typing import FloatArray
from condrift._validation.parameters import check_choice
from condrift.plot import style
lazy from condrift.decisions.monitoring import Advice, Monitor

_ACTION_STYLES = {
    "keep": (style.GREEN, "o"),
    "collect_more": (style.GRAY, "X"),
    "adjust_level": (style.ORANGE, "^"),
    "retrain": (style.RED, "D"),
}
_MAX_TICKS = 14


def timeline(monitor: Monitor, *, quantity: str = "loss", ax: Axes | None = None) -> Axes:
    """Plot each batch's loss or mean shift, marked by its action, and the change points.

    Parameters
    ----------
    monitor : Monitor
        A monitor with at least one batch.
    quantity : {"loss", "shift"}
        "loss" shows the model's loss, and what input shift and drift add to the reference's.
        "shift" shows the mean shift with its interval, and the offset in force; it is also shown
        if no batch has a loss. A batch without a measurement is marked on the horizontal axis.
    ax : Axes, optional
        The axes to draw on and return. By default a new figure is created.
    """
    style.check_result_type(monitor, "history", "a Monitor")
    check_choice("quantity", quantity, ("loss", "shift"))
    history = monitor.history
    if not history:
        raise ValueError("the monitor has seen no batch yet")
    ax = style.prepare_axes(ax)
    has_losses = np.isfinite(_get_values(history, "loss")).any()
    heights = (_draw_losses if quantity == "loss" and has_losses else _draw_shifts)(ax, history)
    _draw_actions(ax, history, heights)

    change_points = {advice.change_point for advice in history}
    start_indices = [index for index, advice in enumerate(history) if advice.name in change_points]
    for line_index, start in enumerate(start_indices):
        label = None if line_index else "change point"
        ax.axvline(start - 0.5, color=style.BLACK, lw=1, ls=":", label=label)
    ticks = range(0, len(history), -(-len(history) // _MAX_TICKS))
    names = [style.format_label(history[index].name) for index in ticks]
    ax.set_xticks(ticks, names, rotation=35, ha="right", rotation_mode="anchor")
    ax.set_xlim(-0.7, len(history) - 0.3)
    style.add_legend(ax)
    return ax


def _get_values(history: Sequence[Advice], name: str) -> FloatArray:
    values = np.array([getattr(advice, name) for advice in history], np.float64)
    return np.where(np.isfinite(values), values, np.nan)


def _draw_losses(ax: Axes, history: Sequence[Advice]) -> FloatArray:
    """Draw the two parts as steps from the reference's loss, and return the losses."""
    positions = np.arange(len(history))
    losses, adjusted, reference, expected = (
        _get_values(history, name)
        for name in ("loss", "adjusted_loss", "reference_loss", "expected_loss")
    )
    edges = np.arange(len(history) + 1) - 0.5
    ax.stairs(reference, edges, baseline=None, color=style.GRAY, lw=1, label="reference")
    # Side by side, since parts of opposite sign would hide each other.
    for left, bottom, top, color, label in (
        (-0.4, reference, expected, style.SKY, "from inputs"),
        (0.0, expected, losses, style.ORANGE, "from drift"),
    ):
        if np.isfinite(top - bottom).any():
            corners = (positions[:, None] + [left, left + 0.4, np.nan]).ravel()
            limits = bottom.repeat(3), top.repeat(3)
            ax.fill_between(corners, *limits, color=color, alpha=0.55, lw=0, label=label)
    ax.plot(positions, losses, color=style.BLACK, lw=1)
    if not np.array_equal(adjusted, losses, equal_nan=True):
        ax.plot(positions, adjusted, color=style.BLUE, lw=1.5, ls="--", label="with correction")
    ax.set_ylim(bottom=0)
    ax.set_ylabel("Loss")
    return losses


def _draw_shifts(ax: Axes, history: Sequence[Advice]) -> FloatArray:
    """Draw the intervals and the offset, and return the mean shifts."""
    positions = np.arange(len(history))
    shifts, lows, highs, offsets = (
        _get_values(history, name)
        for name in ("mean_shift", "mean_shift_low", "mean_shift_high", "offset")
    )
    is_bounded = np.isfinite(highs - lows)
    ax.axhline(0, color=style.GRAY, lw=0.8)
    ax.vlines(positions[is_bounded], lows[is_bounded], highs[is_bounded], color=style.GRAY, lw=1)
    if offsets.any():
        ax.step(positions, offsets, where="post", color=style.BLUE, lw=1.5, label="offset in force")
    ax.set_ylabel("Mean shift from the reference")
    return np.where(is_bounded, shifts, np.nan)


def _draw_actions(ax: Axes, history: Sequence[Advice], heights: FloatArray) -> None:
    positions, is_measured = np.arange(len(history)), np.isfinite(heights)
    for action, (color, marker) in _ACTION_STYLES.items():
        has_action = np.array([advice.action == action for advice in history])
        if not has_action.any():
            continue
        is_shown, label = has_action & is_measured, action.replace("_", " ")
        ax.scatter(
            positions[is_shown], heights[is_shown], 45, color, marker=marker, label=label, zorder=3
        )
        if len(unmeasured := positions[has_action & ~is_measured]):
            transform, zeros = ax.get_xaxis_transform(), np.zeros(len(unmeasured))
            ax.plot(unmeasured, zeros, marker, color=color, transform=transform, clip_on=False)
