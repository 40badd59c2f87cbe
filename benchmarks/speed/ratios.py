"""Time a call and its baselines within one benchmark, and record the ratios."""

import statistics
import time
from collections.abc import Callable, Mapping

REPORT_LINES: list[str] = []  # printed after pytest-benchmark's table


def measure_median_seconds(call: Callable[[], object], min_seconds: float = 0.4) -> float:
    """Repeat `call` for `min_seconds` seconds, at least once, and return its median duration."""
    durations = []
    while sum(durations) < min_seconds:
        start_time = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def compare_timings[T](
    benchmark, call: Callable[[], T], baselines: Mapping[str, Callable[[], object]]
) -> T:
    """Benchmark `call` and return its result; report each baseline's time divided by its time."""
    call()  # runs imports and compilation before the timing
    result = benchmark(call)
    median_seconds = benchmark.stats["median"]
    ratios = {
        name: measure_median_seconds(run_baseline) / median_seconds
        for name, run_baseline in baselines.items()
    }
    benchmark.extra_info.update(ratios)
    ratio_text = ", ".join(f"{name} {ratio:.2f}×" for name, ratio in ratios.items())
    REPORT_LINES.append(f"{benchmark.name}: {median_seconds * 1e3:.3f} ms; {ratio_text}")
    return result
