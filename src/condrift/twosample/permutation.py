"""Permutation test of one or more MMD statistics of the same rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from condrift._formatting import Serializable
from condrift._stats.pvalues import adjust_westfall_young, compute_permutation_pvalue
from condrift._typing import FloatArray
from condrift.twosample.statistic import DRAW_ACCURACY, MMDStatistic


@dataclass(frozen=True, eq=False)
class MMDResult(Serializable):
    """The result of `mmd_test` or `kernel_test`.

    Attributes:
        statistic: The MMD² for one bandwidth, or the largest of `scores` for several.
        score: `statistic` in standard deviations of its null.
        pvalue: The permutation p-value, at least 1 / (n_resamples + 1).
        null_distribution: The null draws of `statistic`, with shape (n_resamples,).
        approximate: Whether the kernel is a low-rank approximation. The level is exact either way.
        statistics: The MMD² of each bandwidth.
        scores: The score of each bandwidth.
        pvalues: The p-value of each bandwidth, adjusted for the family-wise error rate.
    """

    statistic: float
    score: float
    pvalue: float
    null_distribution: FloatArray = field(repr=False)
    approximate: bool
    statistics: tuple[float, ...] = field(repr=False)
    scores: tuple[float, ...] = field(repr=False)
    pvalues: tuple[float, ...] = field(repr=False)


class _SampledStatistic(NamedTuple):
    statistic: float
    null: FloatArray
    null_sd: float  # infinite if all splits tie, which makes the score 0
    tie_tolerance: float
    approximate: bool


def run_permutation_test(
    statistics: Iterable[MMDStatistic], n_resamples: int, seed: int, workers: int, *, shared: bool
) -> MMDResult:
    """Test `statistics` jointly. Set `shared` if they sort the rows in different orders."""
    sampled = []
    for mmd in statistics:
        null = mmd.sample_null(n_resamples, seed, workers, shared)
        null_sd = mmd.null_sd or float(null.std())
        tolerance = max(DRAW_ACCURACY * null_sd, mmd.rounding)
        null_sd = null_sd if null_sd > mmd.rounding else math.inf
        sampled.append(_SampledStatistic(mmd.statistic, null, null_sd, tolerance, mmd.approximate))
        del mmd  # frees its kernel matrix before the iterator builds the next one
    if len(sampled) > 1:
        return _combine_by_max_score(sampled)
    statistic, null, null_sd, tolerance, approximate = sampled[0]
    score, pvalue = statistic / null_sd, compute_permutation_pvalue(statistic, null, tolerance)
    return MMDResult(statistic, score, pvalue, null, approximate, (statistic,), (score,), (pvalue,))


def _combine_by_max_score(sampled: Sequence[_SampledStatistic]) -> MMDResult:
    scores = [item.statistic / item.null_sd for item in sampled]
    nulls = np.array([item.null / item.null_sd for item in sampled])
    tolerance = 2 * max(item.tie_tolerance / item.null_sd for item in sampled)
    pvalues = adjust_westfall_young(scores, nulls, tolerance)
    return MMDResult(
        statistic=max(scores),
        score=max(scores),
        pvalue=min(pvalues),
        null_distribution=nulls.max(axis=0),
        approximate=any(item.approximate for item in sampled),
        statistics=tuple(item.statistic for item in sampled),
        scores=tuple(scores),
        pvalues=tuple(pvalues),
    )
