"""Run the experiments as small jobs, and keep one file of results for each part and criterion."""

import json
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from benchmarks.paper.price_paid.monthly import CURVES, compute_monthly_curve
from benchmarks.paper.price_paid.sales import Study
from benchmarks.paper.price_paid.screening import (
    SEED_COUNT,
    evaluate_screening_arms,
    measure_forced_acceptance,
)
from benchmarks.paper.simulated.cells import Cell, build_cells
from benchmarks.paper.simulated.rejection_rates import (
    LEVEL_STREAM,
    estimate_rejection_rate,
    is_criterion_applicable,
)

SIMULATED_PARTS, REAL_DATA_PARTS = ("tables", "level"), ("monthly", "screening", "forced")
LEVEL_REPEAT_COUNT = 1000

type Results = dict[str, dict[str, dict[str, Any]]]  # by part, criterion and key


class Job(NamedTuple):
    part: str
    criterion: str
    key: str
    compute: Callable[[], Any]


def create_jobs(
    part_name: str, criterion: str, study: Study | None, fraction: float
) -> Iterator[Job]:
    create_job = partial(Job, part_name, criterion)
    if part_name == "tables":
        for cell in build_cells().values():
            if is_criterion_applicable(criterion, cell):
                repeat_count = math.ceil(fraction * cell.repeat_count)
                yield create_job(
                    cell.name, partial(estimate_rejection_rate, cell, criterion, repeat_count)
                )
    elif part_name == "level" and criterion.startswith("default"):
        repeat_count = math.ceil(fraction * LEVEL_REPEAT_COUNT)
        for cell in get_distinct_null_cells():
            yield create_job(
                cell.name,
                partial(estimate_rejection_rate, cell, criterion, repeat_count, LEVEL_STREAM),
            )
    elif part_name == "monthly" and criterion in CURVES:
        for price_type in ("raw", "deflated"):
            yield create_job(
                price_type,
                partial(compute_monthly_curve, study, criterion, deflated=price_type == "deflated"),
            )
    elif part_name in ("screening", "forced"):
        run_experiment = (
            evaluate_screening_arms if part_name == "screening" else measure_forced_acceptance
        )
        for seed in range(max(2, math.ceil(fraction * SEED_COUNT))):
            yield create_job(str(seed), partial(run_experiment, study, criterion, seed))


def get_distinct_null_cells() -> list[Cell]:
    """Return one cell per generator without drift, for a more precise estimate of the level."""
    cell_by_generator: dict[object, Cell] = {}
    for cell in build_cells().values():
        if not cell.generator.has_drift:
            cell_by_generator.setdefault(cell.generator, cell)
    return list(cell_by_generator.values())


def run_jobs(jobs: Sequence[Job], output_directory: Path, workers: int) -> Counter[tuple[str, str]]:
    """Write each file once its jobs are done. Return the CPU seconds by part and criterion."""
    job_counts = Counter((job.part, job.criterion) for job in jobs)
    seconds_by_file: Counter[tuple[str, str]] = Counter()
    results_by_file = defaultdict(dict)
    results = Parallel(workers, return_as="generator")(
        delayed(_measure_cpu_time)(job.compute) for job in jobs
    )
    for job, (job_result, cpu_seconds) in zip(
        jobs, tqdm(results, total=len(jobs), unit="job"), strict=True
    ):
        file_key = job.part, job.criterion
        results_by_file[file_key][job.key] = job_result
        seconds_by_file[file_key] += cpu_seconds
        if len(results_by_file[file_key]) == job_counts[file_key]:
            (output_directory / "{}.{}.json".format(*file_key)).write_text(
                json.dumps(results_by_file[file_key])
            )
    return seconds_by_file


def load_results(output_directory: Path) -> Results:
    results: Results = defaultdict(dict)
    for path in sorted(output_directory.glob("*.*.json")):
        part_name, criterion = path.stem.split(".")
        results[part_name][criterion] = json.loads(path.read_text())
    return dict(results)


def _measure_cpu_time(compute: Callable[[], Any]) -> tuple[Any, float]:
    start_time = time.process_time()
    with threadpool_limits(1):  # the matrices are too small to gain from threads
        return compute(), time.process_time() - start_time
