"""Import time, interrupt latency, and peak memory over many calls.

python -m benchmarks.speed.embedding imports | interrupts | memory CALLS
"""

import argparse
import resource
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

import condrift
from condrift._typing import FloatArray


def sample_regression(
    row_count: int, feature_count: int, seed: int
) -> tuple[FloatArray, FloatArray]:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, feature_count))
    return X, X.sum(axis=1) + rng.normal(size=row_count)


def measure_import_time() -> None:
    for statement in (
        "pass",
        "condrift.mmd_test; condrift.engine()",
        "condrift.CDD; condrift.engine()",
    ):
        script = (
            "import time, numpy; start = time.perf_counter(); "
            f"import condrift; {statement}; print(time.perf_counter() - start)"
        )
        durations = [
            float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(7)
        ]
        milliseconds = 1e3 * statistics.median(durations)
        print(f"import condrift; {statement}: {milliseconds:.1f} ms beyond NumPy")


def measure_interrupt_latency() -> None:
    (X, y), (X_new, y_new) = (
        sample_regression(1_000_000, 10, 0),
        sample_regression(1_000_000, 10, 1),
    )
    default_cdd = condrift.CDD(n_resamples=10**7).fit(X, y)
    published_cdd = condrift.CDD.published(n_resamples=10**7).fit(X, y)
    calls: dict[str, Callable[[], object]] = {
        "mmd_test": lambda: condrift.mmd_test(y, y_new, n_resamples=10**7),
        "mmd_test, 10 dimensions": lambda: condrift.mmd_test(X, X_new, n_resamples=10**7),
        "mmd2, 10 dimensions": lambda: condrift.mmd2(X, X_new),
        "default test": lambda: default_cdd.test(X_new, y_new),
        "published test": lambda: published_cdd.test(X_new, y_new),
        "decompose_risk": lambda: condrift.decompose_risk(X, y**2, X_new, y_new**2),
    }
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for name, call in calls.items():
        latencies = []
        for delay in (0.1, 0.6, 1.3):
            deadline = time.perf_counter() + delay
            signal.setitimer(signal.ITIMER_REAL, delay)
            try:
                call()
            except KeyboardInterrupt:
                latencies.append(time.perf_counter() - deadline)
            signal.setitimer(signal.ITIMER_REAL, 0)
        print(f"{name}: stopped within {max(latencies):.2f} s")


def measure_peak_memory(call_count: int) -> None:
    cdd = condrift.CDD().fit(*sample_regression(200, 10, 0))
    batches = [sample_regression(150, 10, seed) for seed in range(1, 101)]
    for call_number in range(1, call_count + 1):
        cdd.test(*batches[call_number % 100])
        if call_number == 1000 or call_number % 25_000 == 0:
            peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{call_number:,} calls: peak of {peak_megabytes:.1f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["imports", "interrupts", "memory"])
    parser.add_argument("calls", type=int, nargs="?", default=1_000_000)
    arguments = parser.parse_args()
    if arguments.measurement == "memory":
        measure_peak_memory(arguments.calls)
    else:
        {"imports": measure_import_time, "interrupts": measure_interrupt_latency}[
            arguments.measurement
        ]()
