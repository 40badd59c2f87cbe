"""Figures 2 and 3, and the boundaries of Table 5."""

from pathlib import Path

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.paper.criteria import ALPHA, TITLES
from benchmarks.paper.reporting.tables import POLICY_WINDOW, PartResults
from benchmarks.paper.runner import Results
from benchmarks.paper.simulated.cells import build_cells

COLORS = {
    "mmd": "#555555",
    "multi": "#999999",
    "derivative": "#c9b99b",
    "published": "#d55e00",
    "cme": "#009e73",
    "chow": "#cc79a7",
    "default": "#0072b2",
}
_CELL_TITLES = {
    "A": "A: no change",
    "B": "B: inputs alone",
    "C": "C: mean of type D",
    "D": "D: scale",
    "E": "E: coefficients",
}
_BOUNDARY_TITLES = {
    "Misspecified, level, n_cal = 300": "Misspecified: no drift",
    "Misfit": "Misfit: no drift",
    "Heteroscedastic": "Heteroscedastic: no drift",
    "Misspecified, power, n_cal = 300": "Misspecified: drift",
    "Dilution": "Dilution: drift",
}


def save_figures(results: Results, output_directory: Path) -> None:
    figures = {}
    if "tables" in results:
        figures["cells"] = _plot_table_1(results["tables"])
        figures["boundaries"] = _plot_boundaries(results["tables"])
    if "monthly" in results:
        figures["months"] = _plot_months(results["monthly"])
    for name, figure in figures.items():
        figure.savefig(output_directory / f"paper-{name}.png", dpi=85)


def _create_panels() -> tuple[Figure, list[Axes]]:
    figure = Figure((11, 6), layout="constrained")
    panels = figure.subplots(2, 3, sharey=True)
    for axes in panels[:, 0]:
        axes.set(ylabel="rejection rate", ylim=(-0.03, 1.03))
    for axes in panels.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(panels.flat)


def _plot_curves(axes: Axes, rejection_rates: PartResults, group: str, title: str) -> None:
    cells = [cell for cell in build_cells().values() if cell.group == group]
    settings = [float(cell.setting.split(" = ")[1]) for cell in cells]
    for name in filter(rejection_rates.__contains__, COLORS):
        measured_rates = [rejection_rates[name][cell.name] for cell in cells]
        line_width = 2.2 if name in ("published", "default") else 1.1
        axes.plot(
            settings, measured_rates, color=COLORS[name], linewidth=line_width, label=TITLES[name]
        )
    for name in ("mmd", "published", "cme"):
        if name in cells[0].paper_rates:
            paper_rates, label = (
                [cell.paper_rates[name] for cell in cells],
                f"{TITLES[name]}, in the paper",
            )
            axes.plot(settings, paper_rates, "o", color=COLORS[name], fillstyle="none", label=label)
    axes.axhline(0.9 if cells[-1].generator.has_drift else ALPHA, color="k", linestyle=":", lw=0.8)
    axes.set(title=title, xlabel=cells[0].setting.split(" = ")[0], xticks=settings)


def _plot_table_1(rejection_rates: PartResults) -> Figure:
    figure, (bar_axes, *panels) = _create_panels()
    criteria = [name for name in COLORS if name in rejection_rates]
    for index, name in enumerate(criteria):
        heights = [rejection_rates[name][f"{group} Δ = 0.8"] for group in _CELL_TITLES]
        offset = 0.8 * ((index + 0.5) / len(criteria) - 0.5)
        bar_axes.bar(np.arange(5) + offset, heights, 0.8 / len(criteria), color=COLORS[name])
    bar_axes.set(title="Every cell at Δ = 0.8", xticks=range(5), xticklabels=list(_CELL_TITLES))
    for axes, (group, title) in zip(panels, _CELL_TITLES.items(), strict=True):
        _plot_curves(axes, rejection_rates, group, title)
    legend_entries = panels[0].get_legend_handles_labels()
    figure.legend(*legend_entries, loc="outside lower center", ncols=5, frameon=False)
    return figure


def _plot_boundaries(rejection_rates: PartResults) -> Figure:
    figure, (*panels, legend_axes) = _create_panels()
    for axes, (group, title) in zip(panels, _BOUNDARY_TITLES.items(), strict=True):
        _plot_curves(axes, rejection_rates, group, title)
    legend_axes.set_axis_off()
    legend_axes.legend(*panels[1].get_legend_handles_labels(), loc="center", frameon=False)
    return figure


def _plot_months(curves: PartResults) -> Figure:
    figure = Figure((11, 5.6), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True)
    for column_index, price_type in enumerate(("raw", "deflated")):
        for name, curve_by_prices in curves.items():
            axes, curve = panels[int(name == "default"), column_index], curve_by_prices[price_type]
            months = np.array(list(curve), "datetime64[M]")
            statistic, low, high, pvalue = (
                np.array([point[field] for point in curve.values()])
                for field in ("value", "low", "high", "pvalue")
            )
            color, is_rejected = COLORS[name], pvalue <= ALPHA
            axes.fill_between(months, low, high, color=color, alpha=0.2, linewidth=0)
            axes.plot(
                months, statistic, "--" if name == "mmd" else "-", c=color, label=TITLES[name]
            )
            axes.plot(months[is_rejected], statistic[is_rejected], ".", color=color)
            axes.legend(frameon=False)
    for axes in panels.flat:
        axes.axvspan(*np.array(POLICY_WINDOW, "datetime64[M]"), color="#f0e442", alpha=0.2, lw=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(dates.YearLocator())
        axes.xaxis.set_major_formatter(dates.DateFormatter("%Y"))
    panels[0, 0].set(title="Log price", ylabel="MMD² over its null's root mean square")
    panels[0, 1].set(title="Log price minus the log regional index")
    panels[1, 0].set(ylabel="score")
    return figure
