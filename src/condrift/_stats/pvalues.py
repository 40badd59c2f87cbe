"""Monte Carlo p-values and adjustments for multiple testing."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from condrift._typing import FloatArray

type Correction = Literal["bh", "holm"]
CORRECTIONS = {"bh": "Benjamini-Hochberg", "holm": "Holm"}


def compute_permutation_pvalue(
    statistic: float, null: NDArray[np.floating], tie_tolerance: float
) -> float:
    """Return the add-one p-value of `statistic` among the `null` draws (Phipson and Smyth, 2010).

    A NaN, or a draw within `tie_tolerance` below `statistic`, is a tie and cannot cause rejection.
    """
    smaller_count = np.count_nonzero(null < statistic - tie_tolerance)
    return float(1 + null.size - smaller_count) / (1 + null.size)


def adjust_westfall_young(
    observed: Sequence[float], null: NDArray[np.floating], tie_tolerance: float
) -> list[float]:
    """Return the step-down max-T p-values of Westfall and Young (1993).

    `observed` holds standardized statistics, and `null` has the shape (statistics, draws).
    """
    ascending = sorted(range(len(observed)), key=observed.__getitem__)
    pvalues, maxima = [0.0] * len(observed), None
    for index in ascending:
        maxima = null[index] if maxima is None else np.maximum(maxima, null[index])
        pvalues[index] = compute_permutation_pvalue(observed[index], maxima, tie_tolerance)
    running_maximum = 0.0
    for index in reversed(ascending):
        pvalues[index] = running_maximum = max(running_maximum, pvalues[index])
    return pvalues


def adjust_pvalues(pvalues: FloatArray, correction: Correction) -> FloatArray:
    """Return Benjamini-Hochberg or Holm adjusted p-values. A NaN stays, and is not counted."""
    test_count = np.count_nonzero(~np.isnan(pvalues))
    order = np.argsort(pvalues)[:test_count]
    ranks = np.arange(1, test_count + 1)
    if correction == "holm":
        scaled = np.maximum.accumulate(pvalues[order] * ranks[::-1])
    else:
        scaled = np.minimum.accumulate((pvalues[order] * (test_count / ranks))[::-1])[::-1]
    adjusted = np.full(len(pvalues), np.nan)
    adjusted[order] = np.minimum(scaled, 1)
    return adjusted
