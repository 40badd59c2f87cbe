"""Run a measurement in a new single-threaded process."""

import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")


def run_in_new_process[T](engine: str, function: Callable[..., T], *arguments: object) -> T:
    """Return `function(*arguments)`. The engine and the thread counts are read once per process."""
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"), CONDRIFT_ENGINE=engine)
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()
