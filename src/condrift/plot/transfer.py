"""Plots of a transfer estimator's report and explanation."""

from operator import attrgetter

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from condrift._formatting import format_number
from condrift.plot import style
lazy from condrift.decisions.transfer import Explanation, FeatureEffect, TransferReport

_MAX_EFFECTS = 20
_MAX_VALUE_LENGTH = 16


def transfer_errors(report: TransferReport, *, log: bool = False, ax: Axes | None = None) -> Axes:
    """Plot the cross-validated RMSE beside those of target-only and pooled training.

    Parameters
    ----------
    report : TransferReport
        The `report_` of a transfer estimator that was fitted with groups.
    log : bool
        The errors are of a logarithm: show them as percentages.
    ax : Axes, optional
        The axes to draw on and return. By default a new figure is created.
    """
    style.check_result_type(
        report, "pooled_rmse", "the report_ of a TransferRegressor fitted with groups"
    )
    if not report.rounds:
        raise ValueError(f"report has no validation errors: the target had {report.n_target} rows")
    ax = style.prepare_axes(ax)
    errors = np.array([report.rmse, report.target_only_rmse, report.pooled_rmse])
    standard_error = report.rmse_standard_error
    if log:
        errors, standard_error = np.expm1(errors), standard_error * np.exp(report.rmse)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    name = "Hierarchical model" if report.strategy == "hierarchical" else "Selected strategy"
    bars = ax.barh(
        [name, "The target alone", "Everything pooled"],
        errors,
        0.6,
        xerr=[standard_error, 0, 0],
        color=[style.BLUE, style.GRAY, style.GRAY],
    )
    labels = [f"{error:.1%}" if log else format_number(error) for error in errors]
    ax.bar_label(bars, labels, padding=5)
    ax.invert_yaxis()
    ax.margins(x=0.12)
    ax.set_xlabel("Root mean squared error")
    return ax


def feature_effects(explanation: Explanation, *, ax: Axes | None = None) -> Axes:
    """Plot the 20 largest effects in the target, with their intervals, and those in the sources.

    Parameters
    ----------
    explanation : Explanation
        The result of `explain`, for the built-in model.
    ax : Axes, optional
        The axes to draw on and return. By default a new figure is created.
    """
    style.check_result_type(explanation, "effects", "the result of a transfer estimator's explain")
    ax, effects = style.prepare_axes(ax), explanation.effects[:_MAX_EFFECTS]
    get_values = attrgetter("effect", "low", "high", "source_effect")
    values = np.array([get_values(effect) for effect in effects]).reshape(-1, 4)
    if explanation.scale == "log":
        values = np.expm1(values)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    estimates, low, high, source_effect = values.T
    positions = np.arange(len(effects))
    ax.axvline(0, color=style.GRAY, linewidth=0.8)
    ax.hlines(positions, low, high, color=style.BLUE)
    ax.plot(estimates, positions, "o", color=style.BLUE, label="Target")
    ax.plot(source_effect, positions + 0.25, "D", color=style.GRAY, markersize=4, label="Sources")
    ax.set_yticks(positions, [_format_effect_label(effect) for effect in effects])
    ax.set_ylim(max(len(effects), 1) - 0.4, -0.6)
    ax.set_xlabel(f"Change in the {'log odds' if explanation.scale == 'log_odds' else 'outcome'}")
    style.add_legend(ax)
    return ax


def _format_effect_label(effect: FeatureEffect) -> str:
    """Truncate each part separately, so that a long baseline does not hide the value."""
    baseline, value = (
        style.format_label(text, _MAX_VALUE_LENGTH) for text in effect.format_values()
    )
    prefix = "" if effect.outcome_class is None else f"{style.format_label(effect.outcome_class)}, "
    return f"{prefix}{style.format_label(effect.feature)}, {baseline} to {value}"
