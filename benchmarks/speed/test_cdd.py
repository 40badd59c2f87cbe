"""Speed of the conditional tests on simulated data: one thread, 999 resamples."""

import itertools
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest

from benchmarks.speed.ratios import REPORT_LINES, compare_timings, measure_median_seconds
from benchmarks.twosample.peers import run_eummd_test
from condrift import CDD
from tests.simulation import samplers
from tests.simulation.cases import Sample, build_sampler_case, build_scenario_case
from tests.simulation.scenarios import NULLS

SIZES = (200, 150)
EUMMD = {
    "eummd": partial(run_eummd_test, *np.split(np.random.default_rng(0).normal(size=350), [200]))
}


def sample_frames(*arguments):
    samples = build_scenario_case(NULLS["no change"])(*arguments)
    return [Sample(pd.DataFrame(sample.X).add_prefix("x"), sample.y) for sample in samples]


CASES = {
    "no change": build_scenario_case(NULLS["no change"]),
    "input shift": build_scenario_case(NULLS["input shift"]),
    "misfit": build_scenario_case(NULLS["misfit dx=1"]),
    "frame": sample_frames,
    "categories": build_sampler_case(samplers.sample_categories),
    "heavy tails": build_sampler_case(samplers.sample_heavy_tailed_inputs),
    "200 features": build_sampler_case(partial(samplers.sample_many_features, feature_count=200)),
}


def build_cycling_call(
    case_name, row_counts=SIZES, *, create_cdd=CDD, method="test", pair_count=25
):
    """Return a call that cycles through `pair_count` sample pairs; the time varies by pair."""
    rng, calls = np.random.default_rng(0), []
    for _ in range(pair_count):
        reference, batch = CASES[case_name](*row_counts, rng)
        cdd = create_cdd().fit(reference.X, reference.y, rng=0)
        calls.append(partial(getattr(cdd, method), batch.X, batch.y, rng=1))
    call_cycle = itertools.cycle(calls)
    return lambda: next(call_cycle)()


@pytest.mark.benchmark(min_rounds=500)
@pytest.mark.parametrize("case_name", CASES)
def test_default_cdd_speed(benchmark, case_name):
    assert (
        0
        < compare_timings(benchmark, build_cycling_call(case_name, pair_count=500), EUMMD).pvalue
        <= 1
    )
    durations = benchmark.stats["data"]
    REPORT_LINES.append(
        f"  99th percentile ÷ median {np.quantile(durations, 0.99) / np.median(durations):.2f}"
    )


def test_diagnose_speed(benchmark):
    diagnosis = compare_timings(
        benchmark, build_cycling_call("no change", method="diagnose"), EUMMD
    )
    assert 0 < diagnosis.inputs.pvalue <= 1


def test_published_cdd_speed(benchmark):
    call = build_cycling_call("no change", create_cdd=CDD.published)
    assert 0 < compare_timings(benchmark, call, EUMMD).pvalue <= 1


@pytest.mark.parametrize("case_name", ["no change", "input shift"])
def test_speed_with_a_large_reference(benchmark, case_name):
    small_reference_call, large_reference_call = (
        build_cycling_call(case_name, (reference_size, 150), pair_count=5)
        for reference_size in (200, 100_000)
    )
    result = compare_timings(
        benchmark, small_reference_call, {"100,000 reference rows": large_reference_call}
    )
    assert large_reference_call().detectable_shift < result.detectable_shift


@pytest.mark.parametrize("row_count", [100, 1_000, 10_000, 100_000, 1_000_000])
def test_growth_with_rows(row_count):
    pair_count = 5 if row_count <= 10_000 else 1
    call = build_cycling_call("input shift", (row_count // 2,) * 2, pair_count=pair_count)
    tracemalloc.start()
    assert call().batch_rows == row_count // 2
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    milliseconds = 1e3 * measure_median_seconds(call)
    REPORT_LINES.append(f"{row_count:,} rows: {milliseconds:.1f} ms, {peak_bytes / 1e6:.2f} MB")
