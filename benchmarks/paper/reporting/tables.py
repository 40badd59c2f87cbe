"""The results as Markdown, with the paper's values in brackets."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.paper.criteria import ALPHA, TITLES
from benchmarks.paper.reporting.inference import is_outside_interval, summarize_paired_differences
from benchmarks.paper.runner import Results
from benchmarks.paper.simulated.cells import ANCHORS, Cell, build_cells

type PartResults = Mapping[str, Mapping[str, Any]]  # by criterion and key

POLICY_WINDOW = ("2022-09", "2023-06")
_METRICS = {  # heading and number of decimals
    "accepted": ("Accepted", 1),
    "contamination": ("Contamination", 3),
    "rmse": ("RMSE", 3),
    "within 5%": ("Within 5%", 1),
    "within 10%": ("Within 10%", 1),
    "deflated rmse": ("RMSE, index as offset", 3),
}
_PAPER_TABLE_2 = {
    "No screening": (80.0, 0.325, 0.2224, 43.0, 62.6),
    "MMD": (68.6, 0.327, 0.2079, 34.6, 62.2),
    "Multi-bandwidth": (68.7, 0.313, 0.2051, 35.7, 61.7),
    "Derivative": (68.7, 0.323, 0.2073, 35.0, 61.9),
    "Published CDD, cascade": (29.6, 0.043, 0.1575, 37.2, 62.2),
    "Published CDD": (36.8, 0.077, 0.1833, 41.5, 63.9),
}
_PAPER_FORCED = {
    "mmd": (5.88, 8.92, 13.23),
    "multi": (4.04, 7.34, 12.23),
    "derivative": (5.55, 8.75, 13.08),
    "published": (4.13, 6.84, 10.85),
    "cme": (1.47, 4.01, 8.69),
}


def format_report(results: Results) -> str:
    formatters = {
        "tables": _format_simulations,
        "level": _format_level,
        "monthly": _format_monthly,
        "screening": _format_screening,
        "forced": _format_forced,
    }
    markdown_blocks = []
    for part_name, format_section in formatters.items():
        if part_results := results.get(part_name):
            markdown_blocks += format_section(
                {name: part_results[name] for name in TITLES if name in part_results}
            )
    return "\n\n".join(markdown_blocks) + "\n"


def _collect_arm_metrics(part_results: PartResults) -> dict[str, dict[str, np.ndarray]]:
    """Return each arm's metrics over the seeds, with the paper's arms first."""
    arms = {
        arm: {
            metric: np.array(
                [seed_results[arm][metric] for seed_results in results_by_seed.values()]
            )
            for metric in _METRICS
        }
        for results_by_seed in part_results.values()
        for arm in results_by_seed["0"]
    }
    return {arm: arms[arm] for arm in (*_PAPER_TABLE_2, *arms) if arm in arms}


def _format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _get_marker(cell: Cell, criterion: str, rate: float) -> str:
    if any((cell.name, criterion) == anchor[1:] for anchor in ANCHORS.values()):
        return "†"
    return "✗" if is_outside_interval(rate, cell.paper_rates[criterion], cell.repeat_count) else ""


def _format_rate(cell: Cell, criterion: str, rate: float | None) -> str:
    if rate is None:
        return ""
    if criterion not in cell.paper_rates:
        return f"{rate:.3f}"
    decimal_count = 2 if cell.table == 1 else 3
    marker = _get_marker(cell, criterion, rate)
    return f"{rate:.3f} ({cell.paper_rates[criterion]:.{decimal_count}f}){marker}"


def _format_simulations(part_results: PartResults) -> Iterator[str]:
    cells = build_cells().values()
    yield "## Summary of the simulations"
    table_rows = []
    for criterion, rates in part_results.items():
        null_rates = [rates[cell.name] for cell in cells if not cell.generator.has_drift]
        drift_rates = [
            rates[cell.name] for cell in cells if cell.generator.has_drift and not cell.coverages
        ]
        markers = [
            _get_marker(cell, criterion, rates[cell.name])
            for cell in cells
            if criterion in cell.paper_rates
        ]
        outside_text = (
            f"{markers.count('✗')} of {len(markers) - markers.count('†')}" if markers else ""
        )
        summaries = (
            f"{value:.3f}" for value in (max(null_rates), np.mean(null_rates), np.mean(drift_rates))
        )
        table_rows.append([TITLES[criterion], *summaries, outside_text])
    header = [f"Worst of {len(null_rates)} cells without drift", "Their mean"]
    yield _format_table(
        ["Criterion", *header, f"Mean of {len(drift_rates)} drift cells", "Outside"], table_rows
    )
    yield "✗ is outside the Wilson 95% interval of the paper's value; † is an anchor."
    for table_number in (1, 4, 5):
        yield f"## Table {table_number}"
        yield _format_table(
            ["Cell", *(TITLES[criterion] for criterion in part_results)],
            (
                [
                    cell.name,
                    *(
                        _format_rate(cell, name, part_results[name].get(cell.name))
                        for name in part_results
                    ),
                ]
                for cell in cells
                if cell.table == table_number
            ),
        )


def _format_level(part_results: PartResults) -> Iterator[str]:
    yield "## The default in the cells without drift, on fresh trials"
    yield _format_table(
        ["Cell", *(TITLES[criterion] for criterion in part_results)],
        (
            [cell, *(f"{rates[cell]:.3f}" for rates in part_results.values())]
            for cell in next(iter(part_results.values()))
        ),
    )


def _format_monthly(part_results: PartResults) -> Iterator[str]:
    def format_median(statistics: Sequence[float]) -> str:
        return f"{np.median(statistics):.2f}" if statistics else ""

    yield "## Figure 3"
    table_rows = []
    for price_type in ("raw", "deflated"):
        for criterion, curves in part_results.items():
            statistics = {month: point["value"] for month, point in curves[price_type].items()}
            policy_months = {
                month for month in statistics if POLICY_WINDOW[0] <= month <= POLICY_WINDOW[1]
            }
            month_groups = policy_months, statistics.keys() - policy_months
            medians = [
                format_median([statistics[month] for month in months]) for months in month_groups
            ]
            peak_months = sorted(statistics, key=statistics.__getitem__, reverse=True)[:2]
            rejection_counts = (
                sum(point[field] <= ALPHA for point in curves[price_type].values())
                for field in ("pvalue", "placebo")
            )
            rejections = [
                f"{rejection_count} of {len(statistics)}" for rejection_count in rejection_counts
            ]
            peak_text = ", ".join(f"{month}: {statistics[month]:.1f}" for month in peak_months)
            table_rows.append([price_type, TITLES[criterion], *medians, peak_text, *rejections])
    medians = ["Median, {} to {}".format(*POLICY_WINDOW), "Other months"]
    yield _format_table(
        ["Prices", "Criterion", *medians, "Peaks", "Rejections", "Placebo"], table_rows
    )


def _format_screening(part_results: PartResults) -> Iterator[str]:
    arms = _collect_arm_metrics(part_results)

    def format_entry(arm: str, metric: str) -> str:
        finite_values = arms[arm][metric][np.isfinite(arms[arm][metric])]
        decimal_count = _METRICS[metric][1]
        if not finite_values.size:
            return ""
        sd_text = f" ± {finite_values.std(ddof=1):.3f}" if metric == "rmse" else ""
        paper_values = dict(zip(_METRICS, _PAPER_TABLE_2.get(arm, ()), strict=False))
        paper_text = (
            f" ({paper_values[metric]:.{decimal_count}f})" if metric in paper_values else ""
        )
        return f"{finite_values.mean():.{decimal_count}f}{sd_text}{paper_text}"

    yield "## Table 2"
    yield _format_table(
        ["Arm", *(heading for heading, _ in _METRICS.values())],
        ([arm, *(format_entry(arm, metric) for metric in _METRICS)] for arm in arms),
    )
    baselines = [arm for arm in list(_PAPER_TABLE_2)[:4] if arm in arms]
    for method in ("Published CDD, cascade", "Default, cascade"):
        if method in arms and baselines:
            yield _format_comparisons(arms, method, baselines)


def _format_comparisons(arms: PartResults, method: str, baselines: Sequence[str]) -> str:
    """As in the paper, the adjustment is over the baselines and four metrics."""
    metrics = list(_METRICS)[1:5]
    differences = {
        (arm, name): arms[method][name] - arms[arm][name] for arm in baselines for name in metrics
    }
    entries = {}
    for (arm, metric), difference in summarize_paired_differences(differences).items():
        mean, low, high = (f"{value:+.{_METRICS[metric][1]}f}" for value in difference[:3])
        pvalues = f"p {difference.pvalue:.2g}, q {difference.adjusted_pvalue:.2g}"
        entries[arm, metric] = f"{mean} ({low} to {high}), {pvalues}"
    return _format_table(
        [f"{method}, minus", *(_METRICS[metric][0] for metric in metrics)],
        ([arm, *(entries.get((arm, metric), "") for metric in metrics)] for arm in baselines),
    )


def _format_forced(part_results: PartResults) -> Iterator[str]:
    def format_entry(criterion: str, index: int, count_label: str) -> str:
        mean = np.mean(
            [seed_results[count_label] for seed_results in part_results[criterion].values()]
        )
        return f"{mean:.2f}" + (
            f" ({_PAPER_FORCED[criterion][index]})" if criterion in _PAPER_FORCED else ""
        )

    yield "## Table 4: forced acceptance"
    yield _format_table(
        ["S(k)", *(TITLES[criterion] for criterion in part_results)],
        (
            [
                count_label,
                *(format_entry(criterion, index, count_label) for criterion in part_results),
            ]
            for index, count_label in enumerate(next(iter(part_results.values()))["0"])
        ),
    )
