"""Intervals, and the paper's paired comparisons over seeds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

BOOTSTRAP_RESAMPLE_COUNT = 2000


class Difference(NamedTuple):
    mean: float
    low: float
    high: float
    pvalue: float  # Wilcoxon's signed-rank test
    adjusted_pvalue: float  # by Benjamini and Hochberg, over the differences given together


def is_outside_interval(rate: float, paper_rate: float, repeat_count: int) -> bool:
    """Return whether `rate` is outside the Wilson 95% interval of `paper_rate`."""
    low, high = stats.binomtest(round(paper_rate * repeat_count), repeat_count).proportion_ci(
        method="wilson"
    )
    return not low <= rate <= high


def summarize_paired_differences(
    differences: Mapping[tuple[str, str], Sequence[float] | np.ndarray],
) -> dict[tuple[str, str], Difference]:
    """Summarize each sequence of per-seed differences, omitting non-finite values."""
    summaries = {}
    for name, values in differences.items():
        finite_values = np.asarray(values)[np.isfinite(values)]
        if finite_values.size:
            resamples = np.random.default_rng(0).choice(
                finite_values, (BOOTSTRAP_RESAMPLE_COUNT, len(finite_values))
            )
            low, high = np.percentile(resamples.mean(axis=1), [2.5, 97.5])
            pvalue = (
                stats.wilcoxon(finite_values[finite_values != 0]).pvalue
                if finite_values.any()
                else 1.0
            )
            summaries[name] = finite_values.mean(), low, high, pvalue
    qvalues = stats.false_discovery_control([summary[-1] for summary in summaries.values()])
    return {
        name: Difference(*summaries[name], qvalue)
        for name, qvalue in zip(summaries, qvalues, strict=True)
    }
