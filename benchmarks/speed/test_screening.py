"""`screen` against loops of `test` and `diagnose` on batches already split."""

import time
from functools import partial

import numpy as np
import pytest
from scipy.stats import gmean

from benchmarks.conditional.real_protocols import DRIFTS, inject_drift, is_binary_outcome
from benchmarks.data.real_tables import MIXED, load_table
from benchmarks.speed.ratios import REPORT_LINES
from condrift import CDD, screen
from tests.helpers import measure_peak_bytes

REFERENCE_SIZE, BATCH_SIZE, BATCH_COUNT = 200, 150, 30


def build_problem(table, batch_count=BATCH_COUNT):
    """Return the arguments of `screen`. Every third batch drifts."""
    rng, (X, y, _) = np.random.default_rng(0), load_table(table)
    cdd = CDD().fit(X.iloc[:REFERENCE_SIZE], y[:REFERENCE_SIZE], rng=0)
    candidate_indices = np.arange(REFERENCE_SIZE, len(y))
    row_indices = np.array(
        [rng.choice(candidate_indices, BATCH_SIZE, replace=False) for _ in range(batch_count)]
    )
    outcomes = y[row_indices]
    for batch_index in range(0, batch_count, 3):
        if is_binary_outcome(y):
            outcomes[batch_index] = np.maximum(outcomes[batch_index], rng.random(BATCH_SIZE) < 0.2)
        else:
            outcomes[batch_index] = inject_drift(
                table, row_indices[batch_index], DRIFTS[batch_index % len(DRIFTS)], rng
            )
    return (
        cdd,
        X.iloc[row_indices.ravel()],
        outcomes.ravel(),
        np.repeat(range(batch_count), BATCH_SIZE),
    )


def measure_cpu_seconds(call):
    start_time = time.process_time()
    call()
    return time.process_time() - start_time


@pytest.mark.parametrize("max_resamples", [999, 99_999])
def test_screen_of_real_frames(benchmark, max_resamples):
    def measure_speedups(table):
        cdd, X, y, groups = build_problem(table)
        batches = [(X[groups == group], y[groups == group]) for group in range(BATCH_COUNT)]
        run_screening = partial(screen, cdd, X, y, groups, max_resamples=max_resamples, rng=0)

        def run_test_loop():
            return [cdd.test(*batch, rng=0) for batch in batches]

        def run_diagnose_loop():
            return [cdd.diagnose(*batch, rng=0) for batch in batches]

        screening = run_screening()
        scores = [screening[group].score for group in range(BATCH_COUNT)]
        assert scores == pytest.approx([result.score for result in run_test_loop()], nan_ok=True)
        calls = run_screening, run_test_loop, run_diagnose_loop
        min_seconds = np.min([list(map(measure_cpu_seconds, calls)) for _ in range(2)], axis=0)
        test_ratio, diagnose_ratio = min_seconds[1:] / min_seconds[0]
        REPORT_LINES.append(
            f"{table.name}: {1e3 * min_seconds[0] / BATCH_COUNT:.2f} ms per batch; "
            f"test {test_ratio:.2f}×, diagnose {diagnose_ratio:.2f}×"
        )
        return test_ratio, diagnose_ratio

    ratios = benchmark.pedantic(lambda: [measure_speedups(table) for table in MIXED], rounds=1)
    REPORT_LINES.append("geometric mean: test {:.2f}×, diagnose {:.2f}×".format(*gmean(ratios)))


def test_time_and_memory_are_linear_in_batches():
    durations, peak_bytes = [], []
    for batch_count in (100, 500):
        call = partial(screen, *build_problem(MIXED[0], batch_count), max_resamples=999, rng=0)
        durations.append(measure_cpu_seconds(call))
        peak_bytes.append(measure_peak_bytes(call))
        REPORT_LINES.append(
            f"{batch_count} batches: {durations[-1]:.2f} s, {peak_bytes[-1] / 1e6:.1f} MB"
        )
    assert durations[1] < 7 * durations[0]
    assert peak_bytes[1] < 5.5 * peak_bytes[0]
