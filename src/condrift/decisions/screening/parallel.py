"""A map over batches, serial or in chunks on joblib's active backend."""

import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from itertools import starmap
from typing import Any

lazy import joblib

from condrift._validation.dataset import Dataset
from condrift.decisions.screening.results import Batch

type NamedDataset = tuple[Any, Dataset]
type BatchFunction = Callable[[Any, Dataset], Batch]

# Amortizes the serialization of the fitted CDD, which is sent with each chunk, and bounds memory.
MAX_CHUNK_ROWS = 4_000
MIN_CHUNK_COUNT = 16  # for load balancing


def map_batches(
    function: BatchFunction, batches: Iterable[NamedDataset], row_count: int, workers: int | None
) -> Iterator[Batch]:
    """Yield `function(name, dataset)` for each of `batches`, which total `row_count` rows.

    The order is preserved. If `workers` is None, `joblib.parallel_config` sets the worker count.
    """
    # A backend cannot have been configured unless joblib has been imported.
    if workers == 1 or (workers is None and "joblib" not in sys.modules):
        yield from starmap(function, batches)
        return
    if find_spec("joblib") is None:
        raise ModuleNotFoundError(
            f"screen(workers={workers}) requires joblib; pip install joblib", name="joblib"
        )
    can_stream = joblib.parallel.get_active_backend()[0].supports_return_generator
    parallel = joblib.Parallel(
        workers, return_as="generator" if can_stream else "list", batch_size=1
    )
    chunks = _split_chunks(batches, min(MAX_CHUNK_ROWS, row_count // MIN_CHUNK_COUNT))
    for results in parallel(joblib.delayed(_map_chunk)(function, chunk) for chunk in chunks):
        yield from results


def _map_chunk(function: BatchFunction, chunk: list[NamedDataset]) -> list[Batch]:
    return list(starmap(function, chunk))


def _split_chunks(batches: Iterable[NamedDataset], min_rows: int) -> Iterator[list[NamedDataset]]:
    chunk, row_count = [], 0
    for name, dataset in batches:
        chunk.append((name, dataset))
        row_count += len(dataset)
        if row_count >= min_rows:
            yield chunk
            chunk, row_count = [], 0
    if chunk:
        yield chunk
