"""Print how CPU time and peak memory grow with five times as many columns or categories.

python -m benchmarks.speed.growth [--filter REGEX] [--engine NAME]

Each size runs in a new process. The time includes `fit`; the memory is the process's peak
resident set, which includes the interpreter and the data.
"""

import argparse
import re
import resource
import time
import timeit
from functools import partial

import numpy as np
import pandas as pd

import condrift
from benchmarks.speed.isolation import run_in_new_process

COLUMN_COUNTS, CATEGORY_COUNTS = (400, 2_000), (2_000, 10_000)
WIDE_ROW_COUNT, CATEGORICAL_ROW_COUNT = 3_000, 20_000  # per sample
WARM_UP_SIZE, WARM_UP_ROW_COUNT = 10, 300


def sample_columns(column_count, is_batch, rng, row_count=WIDE_ROW_COUNT):
    """Return correlated columns, of which four affect y and two shift in the batch."""
    X = rng.standard_normal((row_count, column_count))
    X += 0.5 * rng.standard_normal((row_count, 1))
    X[:, :2] += 0.3 * is_batch
    y = X[:, :3].sum(axis=1) + np.abs(X[:, 3]) + rng.standard_normal(row_count)
    return pd.DataFrame(X, copy=False).add_prefix("x"), y


def sample_categories(category_count, is_batch, rng, row_count=CATEGORICAL_ROW_COUNT):
    """Return four numeric columns and a categorical one, in which every category occurs."""
    X, y = sample_columns(4, is_batch, rng, row_count)
    codes = (category_count * rng.random(row_count) ** 2).astype(int)
    codes[:category_count] = np.arange(category_count)
    codes = rng.permutation(codes)
    return X.assign(store=np.strings.add("store ", codes.astype(str))), y + np.cos(codes)


def run_cdd(create_cdd, method, reference, batch):
    return getattr(create_cdd().fit(*reference, rng=0), method)(*batch, rng=0)


def run_decomposition(reference, batch):
    return condrift.decompose_risk(reference[0], reference[1] ** 2, batch[0], batch[1] ** 2, rng=0)


def run_input_test(reference, batch):
    return condrift.CDD().fit(*reference, rng=0).test_inputs(batch[0], rng=0)


CALLS = {
    "diagnose": partial(run_cdd, condrift.CDD, "diagnose"),
    "test": partial(run_cdd, condrift.CDD, "test"),
    "published test": partial(run_cdd, condrift.CDD.published, "test"),
    "test_inputs": run_input_test,
    "decompose_risk": run_decomposition,
}
DIMENSIONS = {
    "columns": (sample_columns, COLUMN_COUNTS),
    "categories": (sample_categories, CATEGORY_COUNTS),
}


def measure_time_and_memory(call_name, dimension, dimension_size, options) -> tuple[float, float]:
    """Return the minimum CPU seconds of the call, and the peak resident memory in GB."""
    resource.setrlimit(resource.RLIMIT_DATA, (int(options.memory_limit * 1e9),) * 2)
    call, sample_table = CALLS[call_name], DIMENSIONS[dimension][0]
    rng = np.random.default_rng(options.first_seed)
    call(
        *(
            sample_table(WARM_UP_SIZE, is_batch, rng, WARM_UP_ROW_COUNT)
            for is_batch in (False, True)
        )
    )
    samples = [sample_table(dimension_size, is_batch, rng) for is_batch in (False, True)]
    durations = timeit.repeat(
        partial(call, *samples), timer=time.process_time, number=1, repeat=options.repeats
    )
    return min(durations), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def measure_growth(call_name, dimension, options) -> list[str]:
    """Return the table cells: the times, their ratio and the peak memory."""
    try:
        (small_seconds, small_memory), (large_seconds, large_memory) = (
            run_in_new_process(
                options.engine,
                measure_time_and_memory,
                call_name,
                dimension,
                dimension_size,
                options,
            )
            for dimension_size in DIMENSIONS[dimension][1]
        )
    except MemoryError:
        return ["", "", "MemoryError"]
    return [
        f"{small_seconds:.2f} / {large_seconds:.2f}",
        f"{large_seconds / small_seconds:.1f}",
        f"{small_memory:.2f} / {large_memory:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--filter", default="", help='regular expression on "CALL, DIMENSION"')
    parser.add_argument("--engine", choices=("cpp", "numba"), default="cpp")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--memory-limit", type=float, default=8, help="GB of virtual memory")
    options = parser.parse_args()
    print("| Call | Sizes | Seconds | Time ratio | Peak memory, GB |\n|---|---|---|---|---|")
    for dimension, (_, (small_size, large_size)) in DIMENSIONS.items():
        for call_name in CALLS:
            if re.search(options.filter, f"{call_name}, {dimension}"):
                cells = " | ".join(measure_growth(call_name, dimension, options))
                print(
                    f"| {call_name} | {small_size:,} / {large_size:,} {dimension} | {cells} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
