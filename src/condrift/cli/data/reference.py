"""The conditional test that the options specify: its fit, and the screening of groups with it."""

import math
import os
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
lazy from joblib import parallel_config

from condrift import CDD
from condrift.cli.data.dataset import Dataset
from condrift.cli.formatting import format_magnitude
from condrift.cli.options import DriftOptions
from condrift.cli.output.terminal import show_progress
lazy from condrift import Screening, screen

_DEFAULT_SD_TOLERANCE = 0.5
_DEFAULT_LOG_TOLERANCE = math.log(1.25)
_NORMAL_INTERQUARTILE_RANGE = 1.349
# Threads are faster only where array calls are long enough to release the GIL most of the time.
# Sizes are in elements: rows times (features + `_ELEMENTS_PER_ROW`).
_ELEMENTS_PER_ROW = 10  # the work on a row that does not depend on the feature count
_MIN_THREADED_ELEMENTS = 1_000_000  # about 1 s of tests; the import of joblib takes 0.1 s
_MIN_THREADED_GROUP_ELEMENTS = 25_000
_MAX_DEFAULT_THREADS = 4


def fit_reference(options: DriftOptions, reference: Dataset, *, published: bool = False) -> CDD:
    """Fit the test on `reference`, and add its tolerance to the notes."""
    if published and options.ignore_level:
        raise ValueError("--ignore-level cannot be combined with --published")

    def fit_test(tolerance: float | None, unit: Any) -> CDD:
        cdd = (CDD.published if published else CDD)(
            alpha=options.alpha,
            prefit="offset" in reference.columns,
            outcome_type="continuous" if options.log else options.outcome_type,
            ignore_level=options.ignore_level,
            tolerance=tolerance,
            tolerance_unit=unit,
        )
        return cdd.fit(reference.X, reference.y, **reference.row_arguments, rng=options.seed)

    tolerance = options.tolerance
    if tolerance and not tolerance.is_relative:
        cdd = fit_test(tolerance.size, "sd")
    elif tolerance and options.log:
        cdd = fit_test(math.log1p(tolerance.size), "outcome")
    elif tolerance and reference.y.dtype != object and (reference.y < 0).any():
        cdd = fit_test(tolerance.size * _compute_mean_magnitude(reference), "outcome")
    elif tolerance:
        cdd = fit_test(tolerance.size, "relative")
    elif options.log:  # the library's default would take 25% of the logarithm
        cdd = fit_test(_DEFAULT_SD_TOLERANCE, "sd")
        if _DEFAULT_SD_TOLERANCE * _estimate_residual_sd(cdd) > _DEFAULT_LOG_TOLERANCE:
            cdd = fit_test(_DEFAULT_LOG_TOLERANCE, "outcome")
    else:
        cdd = fit_test(None, "sd")
    reference.table.add_note(_describe_tolerance(cdd, options.log))
    return cdd


def add_tolerance_note(cdd: CDD, reference: Dataset, tolerances: Iterable[float]) -> None:
    """Extend the note of `fit_reference` with the median of the tests' `tolerances`."""
    values = [value for value in tolerances if math.isfinite(value)]
    if values and cdd.options.tolerance_unit != "outcome":
        index = reference.notes.index(_describe_tolerance(cdd, reference.log))
        tolerance_text = format_magnitude(float(np.median(values)), reference.log)
        reference.notes[index] += f" Here that is a shift of about {tolerance_text}."


def screen_sources(
    cdd: CDD, sources: Dataset, seed: int, correction: Any = "bh", workers: int | None = None
) -> Screening:
    """Screen the groups of `sources`. Large groups run on threads, which need no start-up."""
    groups = sources.groups
    element_count = len(sources) * (sources.X.width + _ELEMENTS_PER_ROW)
    min_count = max(_MIN_THREADED_ELEMENTS, _MIN_THREADED_GROUP_ELEMENTS * groups.n_unique())
    is_large = element_count >= min_count
    if workers is None:
        workers = min(os.process_cpu_count() or 1, _MAX_DEFAULT_THREADS) if is_large else 1
    with (
        threadpool_limits(1),  # BLAS rounding depends on its thread count; --workers must not
        parallel_config("threading") if is_large and workers != 1 else nullcontext(),
        show_progress("groups") as update_progress,
    ):
        return screen(
            cdd,
            sources.X,
            sources.y,
            groups,
            **sources.row_arguments,
            correction=correction,
            workers=workers,
            progress=update_progress,
            rng=seed,
        )


def _compute_mean_magnitude(reference: Dataset) -> float:
    """Return the mean of |y| per unit of exposure. The largest value cannot increase it."""
    magnitudes = np.abs(reference.y)
    total = magnitudes.clip(max=np.sort(magnitudes)[-2:][0]).sum()
    return float(total / reference.columns.get("exposure", np.ones(len(reference))).sum())


def _estimate_residual_sd(cdd: CDD) -> float:
    """Return the residual SD of the reference surface, from the interquartile range."""
    low, high = np.quantile(cdd.reference.y - cdd.predict_dataset(cdd.reference), [0.25, 0.75])
    return float(high - low) / _NORMAL_INTERQUARTILE_RANGE


def _describe_tolerance(cdd: CDD, log: bool) -> str:
    tolerance, unit = cdd.options.tolerance, cdd.options.tolerance_unit
    baseline = "the rarer class's rate" if cdd.classes_ else "the mean"
    if tolerance is None and (cdd.reference.y < 0).any():
        return "Tolerance: at most 0.5 residual SDs."
    if tolerance is None:
        return f"Tolerance: 0.5 residual SDs, and at most 25% of {baseline}."
    if unit == "outcome":
        return f"Tolerance: a shift of {format_magnitude(tolerance, log)}."
    if unit == "relative":
        return f"Tolerance: {100 * tolerance:g}% of {baseline}."
    return f"Tolerance: {tolerance:g} residual SDs."
