"""CPU timing of the calls, and the printed table."""

import argparse
import resource
import statistics
import time
from collections.abc import Callable

from benchmarks.every_call import commands, library_calls
from benchmarks.every_call.problems import build_problem
from benchmarks.every_call.timed_call import TimedCall

CALLS = library_calls.CALLS | commands.CALLS
TIME_BUDGET_SECONDS = 0.15  # no further repeat starts once a call has used this much


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and of its finished subprocesses."""
    child_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + child_usage.ru_utime + child_usage.ru_stime


def measure_call(call: Callable[[], object], max_repeat_count: int) -> tuple[float, object]:
    """Return the median CPU seconds of `call`, and its last result."""
    durations = []
    while len(durations) < max_repeat_count and sum(durations) < TIME_BUDGET_SECONDS:
        start_time = get_cpu_seconds()
        result = call()
        durations.append(get_cpu_seconds() - start_time)
    return statistics.median(durations), result


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def measure_cell(call: TimedCall, engine: str, max_repeat_count: int) -> str:
    if engine == "numba":  # a table can need kernels that the warm-up did not compile
        call.run()
    seconds, result = measure_call(call.run, max_repeat_count)
    if not call.is_valid(result):
        raise AssertionError(f"{call.run} returned an invalid result: {result}")
    speedup = measure_call(call.run_baseline, max_repeat_count)[0] / seconds
    return f"{format_number(1e3 * seconds)} ({format_number(speedup)}×)"


def print_table(engine: str, call_names: list[str], options: argparse.Namespace) -> None:
    print(f"\n| Call, {engine} engine: ms (ratio) | {' | '.join(options.tables)} |")
    print("|---" * (len(options.tables) + 1) + "|")
    for name in call_names:
        spec = CALLS[name]
        if name not in commands.CALLS:  # run imports and compilation before the timing
            warm_up_call = spec.prepare(build_problem("small", options.first_seed))
            warm_up_call.run(), warm_up_call.run_baseline()
        cells = (
            measure_cell(
                spec.prepare(build_problem(table_name, options.first_seed)), engine, options.repeats
            )
            if table_name in spec.tables
            else ""
            for table_name in options.tables
        )
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
