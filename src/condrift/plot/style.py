"""Shared plot styling. The colors are the Okabe-Ito palette, which is color-blind safe."""

from collections.abc import Iterable
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator
lazy import matplotlib.pyplot as pyplot

BLUE, SKY, GREEN, ORANGE, RED = "#0072b2", "#56b4e9", "#009e73", "#e69f00", "#d55e00"
GRAY, BLACK = "#8a929c", "#1c2430"

_MAX_LABEL_LENGTH = 28
_MAX_LINEAR_SCORE = 10
_SCORE_TICKS = [-3, -1, 0, *(step * 10**power for power in range(8) for step in (1, 3))]


def check_result_type(result: object, attribute: str, expected: str) -> None:
    """Raise TypeError unless `result` has `attribute`. `expected` describes the required type."""
    if not hasattr(result, attribute):
        raise TypeError(f"this plot needs {expected}; got {type(result).__name__}")


def prepare_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure, without the top and right spines."""
    if ax is None:
        ax = pyplot.figure(figsize=(8, 4.5), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def add_legend(ax: Axes) -> None:
    """Add a legend above `ax` if any artist has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            loc="lower left",
            bbox_to_anchor=(0, 1.01),
            ncols=5,
            frameon=False,
            borderaxespad=0,
            handletextpad=0.4,
            columnspacing=1.4,
        )


def format_label(name: object, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Truncate a user's label, and escape the dollar signs that would start mathtext."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    if len(text) > max_length:
        text = f"{text[: max_length - 1]}…"
    return text.replace("$", r"\$")


def set_score_scale(ax: Axes, axis: Literal["x", "y"], scores: Iterable[float]) -> None:
    """Use a symmetric log scale for large `scores`, so that those near zero stay distinct."""
    if max(map(abs, scores), default=0) > _MAX_LINEAR_SCORE:
        getattr(ax, f"set_{axis}scale")("symlog", linthresh=1, linscale=0.5)
        getattr(ax, f"{axis}axis").set(
            major_locator=FixedLocator(_SCORE_TICKS), major_formatter="{x:,.0f}"
        )
