"""decompose_risk against the same estimator on scikit-learn, and its growth with the table."""

import time
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest

from benchmarks.every_call.baselines import estimate_doubly_robust_risk
from benchmarks.speed.ratios import REPORT_LINES, compare_timings
from condrift import decompose_risk, estimate_risk

RELEVANT_FEATURE_COUNT, SHIFT, SLOPE = 10, 0.15, 0.1
REWEIGHTED_RISK = (
    1 + RELEVANT_FEATURE_COUNT * SLOPE**2 + (SHIFT * RELEVANT_FEATURE_COUNT * SLOPE) ** 2
)


def sample_losses(row_count, column_count=20, category_count=0):
    rng = np.random.default_rng(0)
    tables = rng.normal(size=(2, row_count, column_count))
    tables[1, :, :RELEVANT_FEATURE_COUNT] += SHIFT
    losses = rng.normal(SLOPE * tables[..., :RELEVANT_FEATURE_COUNT].sum(axis=-1)) ** 2
    if category_count:
        categories = rng.integers(category_count, size=(2, row_count)).astype(str)
        tables = [
            pd.DataFrame(X).assign(shop=labels)
            for X, labels in zip(tables, categories, strict=True)
        ]
    return tables[0], losses[0], tables[1], losses[1]


@pytest.mark.parametrize("row_count", [200, 100_000])
def test_decomposition_speed(benchmark, row_count):
    samples = sample_losses(row_count)
    run_peer = partial(estimate_doubly_robust_risk, *samples[:3])
    peer_estimate = run_peer()
    result = compare_timings(
        benchmark, partial(decompose_risk, *samples, rng=0), {"scikit-learn": run_peer}
    )
    expected = pytest.approx([REWEIGHTED_RISK] * 2, abs=8 / row_count**0.5)
    assert [result.reweighted_risk, peer_estimate] == expected


@pytest.mark.parametrize(
    "shapes",
    [
        [(40_000, 20), (200_000, 20)],
        [(3_000, 400), (3_000, 2_000)],
        [(20_000, 10, 2_000), (20_000, 10, 10_000)],
    ],
    ids=["rows", "columns", "categories"],
)
def test_time_and_memory_are_linear(shapes):
    estimate_risk(*sample_losses(100)[:3])  # imports SciPy
    measurements = []
    for shape in shapes:
        samples = sample_losses(*shape)
        tracemalloc.start()
        start_time = time.process_time()
        decompose_risk(*samples, rng=0)
        measurements.append(
            [time.process_time() - start_time, tracemalloc.get_traced_memory()[1] / 1e6]
        )
        tracemalloc.stop()
        REPORT_LINES.append(f"{shape}: {measurements[-1][0]:.2f} s, {measurements[-1][1]:.0f} MB")
    assert (np.divide(measurements[1], measurements[0]) < [8, 5.5]).all()
