"""Guarantees to an application that embeds the library."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import condrift

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and /proc")


def run_program(name, **environment):
    process = subprocess.run(
        [sys.executable, "-W", "error", Path(__file__).parent / "programs" / f"{name}.py"],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def sample_regression(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4))
    return X, X.sum(axis=1) + rng.normal(size=row_count)


def run_seeded_test(cdd, seed):
    result = cdd.test(*sample_regression(60 + 400 * (seed % 3), seed), rng=seed)
    return result.score, result.pvalue, result.null_distribution.tobytes()


@pytest.fixture(
    name="cdd", params=[condrift.CDD, condrift.CDD.published], ids=["default", "published"]
)
def fit_cdd(request, each_engine):
    return request.param(workers=2).fit(*sample_regression(1500, 99), rng=0)


def test_eight_threads_can_share_a_fitted_object(cdd):
    with ThreadPoolExecutor(8) as executor:
        concurrent_results = list(executor.map(run_seeded_test, [cdd] * 32, range(32)))
    assert concurrent_results == [run_seeded_test(cdd, seed) for seed in range(32)]


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_child_process_gets_the_same_result(cdd, each_engine, monkeypatch, start_method):
    monkeypatch.setenv("CONDRIFT_ENGINE", each_engine)
    expected = run_seeded_test(cdd, 2)
    with multiprocessing.get_context(start_method).Pool(1) as pool:
        assert pool.apply_async(run_seeded_test, (cdd, 2)).get(timeout=200) == expected


@linux_only
def test_keyboard_interrupt_stops_a_long_call_and_leaves_the_object_usable(cdd):
    """Without the interrupt, each call would run for minutes."""
    expected, (X, y) = run_seeded_test(cdd, 1), sample_regression(600, 0)
    samples = np.random.default_rng(0).normal(size=(2, 1_000_000))
    batches = np.tile(X, (100, 1)), np.tile(y, 100), np.arange(100).repeat(600)
    previous_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for call in (
            lambda: condrift.mmd_test(*samples, 1.0, n_resamples=10_000_000, workers=2),
            lambda: [condrift.screen(cdd, *batches, workers=1) for _ in range(1000)],
        ):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            with pytest.raises(KeyboardInterrupt):
                call()
    finally:
        signal.signal(signal.SIGALRM, previous_handler)
    assert run_seeded_test(cdd, 1) == expected


def test_array_inputs_import_no_optional_library():
    pytest.importorskip("condrift._core", reason="installed without the C++ core")
    assert run_program("list_heavy_imports", CONDRIFT_ENGINE="cpp") == ""


def test_no_global_state_changes():
    assert run_program("list_global_state_changes") == ""


@linux_only
def test_peak_memory_is_under_500_megabytes_for_a_million_rows_per_sample(each_engine):
    assert int(run_program("measure_peak_memory", CONDRIFT_ENGINE=each_engine)) < 500e6


@linux_only
def test_size_limits_are_checked_before_allocation():
    assert run_program("exceed_size_limits") == ""


def test_numba_is_the_fallback_without_the_core_or_a_writable_cache(tmp_path):
    # Regular files at the cache directories' paths make them unwritable, even for root.
    package_directory, regular_file = tmp_path / "condrift", tmp_path / "file"
    ignore_patterns = shutil.ignore_patterns("_core*", "__pycache__")
    shutil.copytree(Path(condrift.__file__).parent, package_directory, ignore=ignore_patterns)
    (package_directory / "_engines" / "__pycache__").touch()
    regular_file.touch()
    cache_variables = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], f"{regular_file}/cache"
    )
    output = run_program(
        "print_engine", PYTHONPATH=str(tmp_path), CONDRIFT_ENGINE="", **cache_variables
    )
    engine_name, statistic_text = output.split()
    assert (engine_name, float(statistic_text)) == ("numba", pytest.approx(np.exp(-0.5) - 1))
