"""Plots of one batch against the reference."""

from typing import Protocol

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from condrift._typing import FloatArray, Table
from condrift._validation.dataset import check_offset, require_complete_rows
from condrift.conditional import copy_fitted_cdd
from condrift.plot import style
lazy from condrift.conditional import CDD

_MAX_POINTS = 600
_BIN_COUNT = 10
_SAMPLE_STYLES = (("reference", style.BLUE, "o"), ("batch", style.RED, "^"))


class _TestResult(Protocol):
    @property
    def statistic(self) -> float: ...
    @property
    def pvalue(self) -> float: ...
    @property
    def null_distribution(self) -> FloatArray: ...


def residual_projection(
    cdd: CDD,
    X: Table,
    y: ArrayLike,
    *,
    offset: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot outcomes against the reference surface, with histograms of the residuals.

    The surface is the diagonal. Both drift and a misspecified surface move a batch off it. For
    classes, the points are the rates in deciles of the predicted probability of one class.

    Parameters
    ----------
    cdd : CDD
        A fitted test.
    X : array or data frame of shape (rows, features)
    y : array of shape (rows,)
    offset, exposure : array of shape (rows,), optional
        The batch, as for `CDD.test`.
    ax : Axes, optional
        The axes to draw on and return. By default a new figure is created.
    """
    cdd = copy_fitted_cdd(cdd)
    batch = cdd.read_batch(X, y, offset=offset, exposure=exposure)
    check_offset(batch, cdd.reference, "the batch")
    if (batch.exposure is None) != (cdd.reference.exposure is None):
        raise ValueError("exposure= must be given for both the reference and the batch, or neither")
    batch = require_complete_rows(batch, "batch", cdd.options.nan_policy, min_rows=1)
    outcomes = [cdd.reference.y, batch.y]
    fitted = [cdd.predict_dataset(cdd.reference), cdd.predict_dataset(batch)]
    y_label = "Outcome"
    if cdd.classes_:
        code = len(cdd.classes_) - 1
        if fitted[1].ndim == 2:
            code = _find_most_changed_class(batch.y, fitted[1])
        outcomes = [(codes == code).astype(np.float64) for codes in outcomes]
        fitted = [values if values.ndim == 1 else values[:, code] for values in fitted]
        y_label = f"Rate of {style.format_label(cdd.classes_[code])}"

    ax = style.prepare_axes(ax)
    residuals = [outcome - values for outcome, values in zip(outcomes, fitted, strict=True)]
    edges = np.linspace(*_compute_axis_limits(np.concatenate(residuals)), 26)
    inset = ax.inset_axes((0.8, 0.0, 0.2, 1.0))
    for index, (label, color, marker) in enumerate(_SAMPLE_STYLES):
        points = np.stack([fitted[index], outcomes[index]])
        if cdd.classes_:
            bins = np.array_split(
                points[:, points[0].argsort()], min(_BIN_COUNT, len(points[0])), 1
            )
            points, area = np.array([indices.mean(axis=1) for indices in bins]).T, 50
        else:
            points, area = points[:, :: -(-len(points[0]) // _MAX_POINTS)], 14
        ax.scatter(points[0], points[1], area, color, marker=marker, alpha=0.55, lw=0, label=label)
        fractions = np.histogram(residuals[index], edges)[0] / len(residuals[index])
        inset.stairs(fractions, edges, orientation="horizontal", color=color, fill=True, alpha=0.45)

    low, high = _compute_axis_limits(np.concatenate(fitted))
    ax.plot([low, high], [low, high], color=style.BLACK, lw=1, label="reference surface")
    ax.set_xlim(low, low + (high - low) / 0.76)  # the rest lies under the inset
    if not cdd.classes_:
        ax.set_ylim(*_compute_axis_limits(np.concatenate([*outcomes, *fitted])))
    ax.set_xticks([tick for tick in ax.get_xticks() if low <= tick <= high])
    ax.set(xlabel=f"{y_label} that the reference surface predicts", ylabel=y_label)
    inset.axhline(0, color=style.BLACK, lw=1)
    inset.set(xticks=[], xlabel="Share of rows", ylabel="Residual")
    inset.yaxis.set(ticks_position="right", label_position="right")
    inset.spines["top"].set_visible(False)
    style.add_legend(ax)
    return ax


def null_distribution(result: _TestResult, *, ax: Axes | None = None) -> Axes:
    """Plot a histogram of a test's null distribution, and the observed statistic.

    Parameters
    ----------
    result : CDDResult, InputResult or MMDResult
    ax : Axes, optional
        The axes to draw on and return. By default a new figure is created.
    """
    style.check_result_type(
        result, "null_distribution", "a test's result, such as diagnosis.conditional"
    )
    ax = style.prepare_axes(ax)
    draws = result.null_distribution
    ax.hist(draws, bins=40, color=style.SKY, label=f"{len(draws):,} draws under no change")
    label = f"observed: {result.statistic:.3g} (p = {result.pvalue:.3g})"
    ax.axvline(result.statistic, color=style.RED, lw=2, label=label)
    ax.set(xlabel="Statistic", ylabel="Draws")
    style.add_legend(ax)
    return ax


def _find_most_changed_class(codes: FloatArray, probabilities: FloatArray) -> int:
    rates = np.equal.outer(codes, np.arange(probabilities.shape[1])).mean(axis=0)
    return int(np.abs(rates - probabilities.mean(axis=0)).argmax())


def _compute_axis_limits(values: FloatArray) -> tuple[float, float]:
    """Return limits that exclude values more than one 2%-98% span beyond those quantiles."""
    low, high = np.quantile(values, [0.02, 0.98], method="nearest")
    span = (high - low) or 1.0
    low, high = max(values.min(), low - span), min(values.max(), high + span)
    return float(low - 0.04 * span), float(high + 0.04 * span)
