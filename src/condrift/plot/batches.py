"""Plots of a screening."""

from matplotlib.axes import Axes

from condrift._validation.parameters import MAX_ROWS, check_integer
from condrift.plot import style
lazy from condrift.decisions.screening import Batch, Screening

_VERDICT_STYLES = {
    "no_drift": (style.GREEN, "o"),
    "input_shift": (style.BLUE, "s"),
    "level_shift": (style.ORANGE, "^"),
    "conditional_drift": (style.RED, "D"),
    "inconclusive": (style.GRAY, "X"),
}
_DECISION_STYLES = {
    "accepted": (style.GREEN, "o"),
    "not accepted": (style.RED, "D"),
    "inconclusive": (style.GRAY, "X"),
}
_MAX_LABELED_POINTS = 20


def ranked_batches(screening: Screening, *, most: int = 30, ax: Axes | None = None) -> Axes:
    """Plot the lowest drift scores of a screening, in ascending order from the top.

    Parameters
    ----------
    screening : Screening
        The result of `screen`. Batches without a score are not plotted.
    most : int
        The maximum number of batches to show.
    ax : Axes, optional
        The axes to draw on and return. By default a new figure is created.
    """
    style.check_result_type(screening, "batches", "the result of screen")
    check_integer("most", most, 1, MAX_ROWS)
    ax = style.prepare_axes(ax)
    scored = [batch for batch in screening if batch.has_score]
    displayed = scored[:most]
    for label, (color, marker) in _DECISION_STYLES.items():
        if ranks := [rank for rank, batch in enumerate(displayed) if _get_decision(batch) == label]:
            scores = [displayed[rank].score for rank in ranks]
            ax.scatter(scores, ranks, s=55, color=color, marker=marker, label=label, zorder=3)
    style.set_score_scale(ax, "x", (batch.score for batch in displayed))
    ax.set_yticks(range(len(displayed)), [style.format_label(batch.name) for batch in displayed])
    ax.set_ylim(max(len(displayed), 1) - 0.4, -0.6)
    ax.grid(axis="y", color="#e3e7ec")
    suffix = f"; the first {most} of {len(scored):,} batches" * (len(scored) > most)
    ax.set_xlabel(f"Drift score (lower is more like the target){suffix}")
    _list_unscored_batches(ax, screening)
    style.add_legend(ax)
    return ax


def conditional_against_inputs(screening: Screening, *, ax: Axes | None = None) -> Axes:
    """Plot each batch's drift score (y axis) against its input score (x axis), by verdict.

    Parameters
    ----------
    screening : Screening
        The result of `screen`. Batches without a score are not plotted.
    ax : Axes, optional
        The axes to draw on and return. By default a new figure is created.
    """
    style.check_result_type(screening, "batches", "the result of screen")
    ax = style.prepare_axes(ax)
    scored = [batch for batch in screening if batch.has_score]
    for verdict, (color, marker) in _VERDICT_STYLES.items():
        if batches := [batch for batch in scored if batch.verdict == verdict]:
            ax.scatter(
                [batch.input_score for batch in batches],
                [batch.score for batch in batches],
                s=50 if len(scored) <= _MAX_LABELED_POINTS else 22,
                color=color,
                marker=marker,
                alpha=0.85,
                label=verdict.replace("_", " "),
            )
    style.set_score_scale(ax, "x", (batch.input_score for batch in scored))
    style.set_score_scale(ax, "y", (batch.score for batch in scored))
    ax.margins(0.1)
    ax.autoscale_view()
    if len(scored) <= _MAX_LABELED_POINTS:
        _label_points(ax, scored)
    ax.set_xlabel("Input score (how far the inputs moved)")
    ax.set_ylabel("Drift score (outcome given the inputs)")
    _list_unscored_batches(ax, screening)
    style.add_legend(ax)
    return ax


def _get_decision(batch: Batch) -> str:
    if batch.accepted:
        return "accepted"
    return "inconclusive" if batch.verdict == "inconclusive" else "not accepted"


def _list_unscored_batches(ax: Axes, screening: Screening) -> None:
    """Name the batches without overlap below the x label, since they have no position."""
    unscored_batches = (batch for batch in screening if not batch.has_score and not batch.failed)
    if names := [style.format_label(batch.name) for batch in unscored_batches]:
        suffix = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
        ax.set_xlabel(f"{ax.get_xlabel()}\nNo overlap, so no score: {', '.join(names[:3])}{suffix}")


def _label_points(ax: Axes, batches: list[Batch]) -> None:
    """Write each name to the right of its point, shifted upward to avoid earlier labels."""
    to_axes = ax.transScale + ax.transLimits
    label_positions: list[tuple[float, float]] = []
    for batch in sorted(batches, key=lambda batch: batch.score):
        axes_x, axes_y = to_axes.transform((batch.input_score, batch.score))
        height = max(
            [axes_y, *(top + 0.05 for left, top in label_positions if abs(left - axes_x) < 0.1)]
        )
        label_positions.append((axes_x, height))
        ax.annotate(
            style.format_label(batch.name),
            (batch.input_score, batch.score),
            (axes_x + 0.015, height),
            textcoords="axes fraction",
            va="center",
            fontsize="small",
            arrowprops={"arrowstyle": "-", "color": style.GRAY, "lw": 0.5, "relpos": (0, 0.5)}
            if height - axes_y > 0.02
            else None,
        )
