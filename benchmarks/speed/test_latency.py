"""Latency of `test` on real frames of 200 + 150 rows, with 999 resamples.

    pytest benchmarks/speed/test_latency.py --benchmark-quiet [--repeats N] [--first-seed N] [-k F]

The baseline is eummd's two-sample test of as many numbers. The time of a batch is the minimum of
three calls; the median and the 99th percentile are taken over the batches of a table.
"""

import time
import timeit
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import gmean

from benchmarks.conditional.real_protocols import compute_ranks, select_rows
from benchmarks.data.real_tables import MIXED, load_table
from benchmarks.speed.ratios import REPORT_LINES
from benchmarks.twosample.peers import run_eummd_test
from condrift import CDD

REFERENCE_SIZE, BATCH_SIZE = 200, 150
CALLS_PER_BATCH = 3
METHODS = {"default": CDD, "published": CDD.published}
LIBRARIES = {"pandas": lambda frame: frame, "polars": pl.from_pandas}

parametrize_tables = pytest.mark.parametrize("table", MIXED, ids=lambda table: table.name)


@pytest.fixture(name="ratios", scope="module")
def collect_ratios():
    """Collect ratios by column title and table name, and report them at the end."""
    ratios_by_title = defaultdict(dict)
    yield ratios_by_title
    frame = pd.DataFrame(ratios_by_title)
    REPORT_LINES.append(
        pd.concat([frame, frame.agg([gmean, "min", "max"])]).to_markdown(floatfmt=".2f")
    )


@pytest.fixture(name="seeds")
def get_seeds(pytestconfig):
    first_seed = pytestconfig.getoption("first_seed")
    return range(first_seed, first_seed + pytestconfig.getoption("repeats"))


def prepare_calls(table, seeds, method="default", library="pandas"):
    """Return one call of `test` per seed, each with its own fitted reference and batch."""
    X, y, _ = load_table(table)
    convert_frame, calls = LIBRARIES[library], []
    for seed in seeds:
        reference_indices, batch_indices = select_rows(
            compute_ranks(table), "linear", REFERENCE_SIZE, BATCH_SIZE, np.random.default_rng(seed)
        )
        cdd = METHODS[method]().fit(
            convert_frame(X.iloc[reference_indices]), y[reference_indices], rng=seed
        )
        calls.append(
            partial(cdd.test, convert_frame(X.iloc[batch_indices]), y[batch_indices], rng=seed)
        )
    return calls


def measure_eummd_seconds():
    samples = np.split(np.random.default_rng(0).normal(size=350), [REFERENCE_SIZE])
    return min(timeit.repeat(partial(run_eummd_test, *samples), number=1, repeat=5))


@parametrize_tables
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("method", METHODS)
def test_latency(benchmark, ratios, seeds, method, library, table):
    call_iterator = iter(np.repeat(prepare_calls(table, seeds, method, library), CALLS_PER_BATCH))
    result = benchmark.pedantic(lambda: next(call_iterator)(), rounds=CALLS_PER_BATCH * len(seeds))
    assert 0 < result.pvalue <= 1
    durations = np.reshape(benchmark.stats["data"], (-1, CALLS_PER_BATCH)).min(axis=1)
    median_seconds = np.median(durations)
    ratios[f"{method}, {library}"][table.name] = measure_eummd_seconds() / median_seconds
    if method == "default":
        ratios[f"p99 ÷ median, {library}"][table.name] = (
            np.quantile(durations, 0.99) / median_seconds
        )
        ratios[f"ms, {library}"][table.name] = 1e3 * median_seconds


@parametrize_tables
def test_speedup_with_two_threads(benchmark, ratios, seeds, table):
    calls = prepare_calls(table, seeds)

    def run_calls(thread_count):
        with ThreadPoolExecutor(thread_count) as executor:
            return list(executor.map(lambda call: call().pvalue, calls))

    serial_seconds = []
    for _ in range(2):
        start_time = time.perf_counter()
        expected = run_calls(1)
        serial_seconds.append(time.perf_counter() - start_time)
    assert benchmark.pedantic(run_calls, (2,), rounds=2) == expected
    ratios["two threads"][table.name] = min(serial_seconds) / benchmark.stats["min"]
