"""Figure 3: each inspected month of the target against its reference window."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import condrift
from benchmarks.paper.cme import compute_median_distance
from benchmarks.paper.criteria import fit_published_cdd, run_joint_mmd
from benchmarks.paper.price_paid.sales import Study, encode_sales
from benchmarks.paper.samples import Sample, Trial, concatenate_samples

CURVES = ("mmd", "published", "default")
BAND_SAMPLE_SIZE, BAND_RESAMPLE_COUNT, NULL_RESAMPLE_COUNT, RESAMPLE_COUNT = 150, 20, 200, 999

type Statistic = Callable[[Sample, Sample], float]  # of a reference and a month


def compute_monthly_curve(study: Study, criterion: str, *, deflated: bool) -> dict[str, Any]:
    """Return the statistic, its band and its p-values for each inspected month.

    MMD² is divided by its root mean square between two samples of the reference window; the
    default's score is not rescaled. Bands compare `BAND_SAMPLE_SIZE` rows per sample.
    """
    rng = np.random.default_rng(3)
    window_sample = encode_sales(study.windows["reference"], deflated=deflated)
    compute_statistic = (
        partial(_STATISTICS[criterion], window_sample)
        if criterion != "mmd"
        else _build_joint_statistic(window_sample)
    )

    def sample_null_pair() -> list[Sample]:
        row_indices = rng.permutation(len(window_sample.y))[: 2 * BAND_SAMPLE_SIZE]
        return [
            window_sample.take(sample_indices) for sample_indices in np.array_split(row_indices, 2)
        ]

    def subsample_rows(sample: Sample) -> Sample:
        return sample.take(rng.permutation(len(sample.y))[:BAND_SAMPLE_SIZE])

    null_scale = 1.0
    if criterion != "default":
        null_scale = np.sqrt(
            np.mean(
                [compute_statistic(*sample_null_pair()) ** 2 for _ in range(NULL_RESAMPLE_COUNT)]
            )
        )
    curve = {}
    for month, sales in study.windows["inspected"].groupby("month"):
        batch = encode_sales(sales, deflated=deflated)
        resampled_statistics = [
            compute_statistic(subsample_rows(window_sample), subsample_rows(batch))
            for _ in range(BAND_RESAMPLE_COUNT)
        ]
        low, high = np.percentile(resampled_statistics, [10, 90]) / null_scale
        statistic, pvalue = (
            compute_statistic(window_sample, batch) / null_scale,
            _compute_pvalue(criterion, window_sample, batch),
        )
        curve[month] = {"value": statistic, "low": low, "high": high, "pvalue": pvalue}
        curve[month]["placebo"] = _compute_pvalue(
            criterion, *shuffle_within_strata(window_sample, batch, rng)
        )
    return curve


def shuffle_within_strata(
    window_sample: Sample, batch: Sample, rng: np.random.Generator
) -> list[Sample]:
    """Shuffle y among rows with equal inputs, which removes drift and keeps the input shift."""
    X, y = concatenate_samples(window_sample, batch)
    shuffled_y = np.empty_like(y)
    shuffled_y[np.lexsort(X.T)] = y[np.lexsort([rng.random(len(y)), *X.T])]
    window_y, batch_y = np.split(shuffled_y, [len(window_sample.y)])
    return [Sample(window_sample.X, window_y), Sample(batch.X, batch_y)]


def _build_joint_statistic(window_sample: Sample) -> Statistic:
    """Return the MMD² of (x, y), with scales and bandwidth fixed by `window_sample` as for CDD."""
    points = np.column_stack(window_sample)
    scales = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 1)
    bandwidth = compute_median_distance(points[:: 1 + len(points) // 4000] / scales)
    return lambda *samples: condrift.mmd2(
        *(np.column_stack(sample) / scales for sample in samples), bandwidth
    )


def _compute_published_statistic(window_sample: Sample, reference: Sample, batch: Sample) -> float:
    return fit_published_cdd(window_sample, reference, 19).test(*batch, rng=0).statistic


def _compute_default_score(window_sample: Sample, reference: Sample, batch: Sample) -> float:
    return condrift.CDD(n_resamples=19).fit(*reference, rng=0).test(*batch, rng=0).score


_STATISTICS = {"published": _compute_published_statistic, "default": _compute_default_score}


def _compute_pvalue(criterion: str, window_sample: Sample, batch: Sample) -> float:
    if criterion == "mmd":
        return run_joint_mmd(Trial(window_sample, window_sample, batch), RESAMPLE_COUNT, 0).pvalue
    if criterion == "published":
        return (
            fit_published_cdd(window_sample, window_sample, RESAMPLE_COUNT)
            .test(*batch, rng=0)
            .pvalue
        )
    return (
        condrift.CDD(n_resamples=RESAMPLE_COUNT)
        .fit(*window_sample, rng=0)
        .test(*batch, rng=0)
        .pvalue
    )
