"""The plot of a risk decomposition."""

from typing import Any

from matplotlib.axes import Axes

from condrift._formatting import format_number
from condrift.plot import style
lazy from condrift.risk import RiskDecomposition

# A bar: its label, the attribute of the result, its base and its color.
type _Step = tuple[str, Any, float, str]


def waterfall(result: RiskDecomposition, *, ax: Axes | None = None) -> Axes:
    """Plot the source risk, the marginal and conditional terms and the target risk.

    Lines are 95% intervals. If the source does not cover the target, the plot shows the common
    support, and its title says so.

    Parameters
    ----------
    result : RiskDecomposition
        The result of `decompose_risk` or `decompose_model_risk`.
    ax : Axes, optional
        The axes to draw on and return. By default a new figure is created.
    """
    style.check_result_type(
        result, "interval", "the result of decompose_risk or decompose_model_risk"
    )
    ax = style.prepare_axes(ax)
    if not result.covered and result.shared is not None:
        result = result.shared
        ax.set_title("On the inputs that source and target share", loc="left", fontsize="medium")
    changes: list[_Step] = [("Change, not split", "difference", result.source_risk, style.ORANGE)]
    if result.covered:
        changes = [
            ("Other inputs\n(marginal)", "marginal", result.source_risk, style.BLUE),
            ("Drift\n(conditional)", "conditional", result.reweighted_risk, style.RED),
        ]
    steps: list[_Step] = [
        ("Source risk", "source_risk", 0.0, style.GRAY),
        *changes,
        ("Target risk", "target_risk", 0.0, style.GRAY),
    ]
    for index, (_, name, start, color) in enumerate(steps):
        value, (low, high) = getattr(result, name), result.interval(name)
        ax.bar(index, value, 0.6, start, color=color)
        ax.vlines(index, start + low, start + high, color=style.BLACK, lw=1.2)
        text = format_number(value, "" if name.endswith("risk") else "+")
        top = (index, start + max(high, 0))
        ax.annotate(text, top, (0, 4), textcoords="offset points", ha="center")
        if index < len(steps) - 1:
            ax.hlines(start + value, index + 0.3, index + 0.7, color=style.BLACK, lw=0.7)
    ax.set_xticks(range(len(steps)), [step[0] for step in steps])
    ax.margins(y=0.12)
    ax.set_ylabel("Mean loss")
    return ax
