"""Rejection rates in the simulated cells."""

import zlib
from functools import partial

import numpy as np

from benchmarks.paper.criteria import ALPHA, CRITERIA, is_rejected_by_cme, run_published_cdd
from benchmarks.paper.samples import Trial
from benchmarks.paper.simulated.cells import Cell

RESAMPLE_COUNT = 200
TABLE_STREAM, ANCHOR_STREAM, LEVEL_STREAM = range(3)  # independent streams of trials


def estimate_rejection_rate(
    cell: Cell, criterion: str, repeat_count: int, stream: int = TABLE_STREAM
) -> float:
    """Return the fraction of p-values at or below `ALPHA`; all criteria use the same trials."""
    # The coverage cells differ in the surface alone, so they share their trials.
    seed_key = cell.group if cell.coverages else cell.name
    rng = np.random.default_rng([zlib.crc32(seed_key.encode()), stream])
    rejection_count = 0
    for _ in range(repeat_count):
        trial, seed = cell.generator.sample_trial(rng), int(rng.integers(2**63))
        rejection_count += bool(_is_rejected(criterion, cell, trial, seed))
    return rejection_count / repeat_count


def is_criterion_applicable(criterion: str, cell: Cell) -> bool:
    """Only the published test has a coverage; other criteria run on those trials once, at λ = 0."""
    return criterion == "published" or not any(cell.coverages)


def _is_rejected(criterion: str, cell: Cell, trial: Trial, seed: int) -> bool:
    if criterion == "cme":
        return is_rejected_by_cme(trial, RESAMPLE_COUNT, seed)
    if criterion == "published" and cell.coverages:
        surfaces = [
            partial(cell.generator.compute_surface, coverage=coverage)
            for coverage in cell.coverages
        ]
        return run_published_cdd(trial, RESAMPLE_COUNT, seed, surfaces).pvalue <= ALPHA
    return CRITERIA[criterion](trial, RESAMPLE_COUNT, seed).pvalue <= ALPHA
