"""Splits of the target's rows, and the report of the errors on them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import TimeSeriesSplit, check_cv

from condrift._stats.folds import assign_folds
from condrift._typing import BoolArray, FloatArray, IntArray
from condrift._validation.parameters import MAX_ROWS, check_integer
from condrift.decisions.transfer.results import Source, StrategyName, TransferReport
from condrift.decisions.transfer.training_data import TrainingData

DEFAULT_FOLD_COUNT = 5
MIN_FOLD_COUNT = 3
MIN_VALIDATION_ROWS = 5
SUFFICIENT_TEST_ROWS = 250  # they estimate a normal RMSE within about 4.5%


class Split(NamedTuple):
    """Increasing indices of target rows, in the whole table."""

    train: IntArray
    test: IntArray


class SourceSummary(NamedTuple):
    """The fields of `Source`, with one element per source."""

    scores: FloatArray
    is_used: BoolArray
    chosen_shares: FloatArray
    weights: FloatArray
    levels: FloatArray


def split_target(cv: Any, data: TrainingData, seed: int) -> list[Split]:
    """Split the target by `cv`, without a shared cluster or a later row in any training part."""
    indices, clusters, times = data.target, data.clusters, data.times
    if times is not None:
        indices = indices[np.argsort(times[indices], kind="stable")]
    splits = []
    for train, test in generate_positions(cv, data, indices, seed):
        if np.append(train, test).max(initial=0) >= len(indices):
            raise ValueError(f"cv must split the target's {len(indices)} rows, not the whole table")
        train_indices, test_indices = np.sort(indices[train]), np.sort(indices[test])
        if np.isin(train_indices, test_indices).any():
            raise ValueError("cv puts a row in both the training and the validation part")
        if clusters is not None:
            train_indices = train_indices[~np.isin(clusters[train_indices], clusters[test_indices])]
        if times is not None and len(test_indices):
            train_indices = train_indices[times[train_indices] < times[test_indices].min()]
        if len(train_indices) and len(test_indices):
            splits.append(Split(train_indices, test_indices))
    return splits


def select_sufficient_splits(splits: list[Split]) -> list[Split]:
    """Return the fewest of the last `splits` that have `SUFFICIENT_TEST_ROWS` together."""
    row_counts = np.cumsum([len(split.test) for split in reversed(splits)])
    return splits[-1 - int(row_counts.searchsorted(SUFFICIENT_TEST_ROWS)) :]


def generate_positions(
    cv: Any, data: TrainingData, indices: IntArray, seed: int
) -> Iterable[tuple[IntArray, IntArray]]:
    """Return the training and test positions in `indices` of each split."""
    clusters = None if data.clusters is None else data.clusters[indices]
    if cv is None or isinstance(cv, (int, np.integer)):
        fold_count = DEFAULT_FOLD_COUNT if cv is None else cv
        fold_count = min(check_integer("cv", fold_count, MIN_FOLD_COUNT, MAX_ROWS), len(indices))
        if data.times is None:
            rng = np.random.default_rng(seed)
            folds = assign_folds(len(indices), fold_count, rng, clusters=clusters)
            test_masks = (folds == fold for fold in set(folds))
            return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in test_masks]
        cv = TimeSeriesSplit(min(fold_count, len(indices) - 1))
    splitter = check_cv(cv)
    if hasattr(splitter, "get_metadata_routing"):  # a splitter warns if it ignores `groups`
        clusters = clusters if "groups" in splitter.get_metadata_routing().split.requests else None
    return list(splitter.split(np.zeros((len(indices), 1)), data.y[indices], clusters))


def infer_times(splits: list[Split], data: TrainingData) -> FloatArray | None:
    """Return row indices as times if the splits run forward through interleaved groups."""
    if data.times is not None or not splits:
        return data.times
    is_forward = all(split.train[-1] < split.test[0] for split in splits)
    is_interleaved = data.target[-1] - data.target[0] >= len(data.target)
    return np.arange(len(data.y), dtype=np.float64) if is_forward and is_interleaved else None


def measure_class_errors(probabilities: FloatArray, class_indices: FloatArray) -> FloatArray:
    """Return the root of each row's Brier score, which is |y − p| for two classes."""
    indicators = class_indices[:, None] == np.arange(probabilities.shape[1])
    return np.asarray(np.sqrt(((indicators - probabilities) ** 2).sum(axis=1) / 2))


def build_report(
    data: TrainingData,
    splits: list[Split],
    errors: Sequence[FloatArray],
    *,
    strategy: StrategyName,
    strategy_share: float,
    weight: float,
    summary: SourceSummary,
    order: IntArray,
) -> TransferReport:
    """Summarize the errors of the selected, the target-only and the pooled model.

    `errors` has those three arrays, over the test rows of `splits`. `order` ranks the sources.
    """
    rmses, standard_error = [math.nan] * 3, math.nan
    if splits:
        indices = np.concatenate([split.test for split in splits])
        weights = data.weights[indices] / data.weights[indices].sum()
        rmses = [math.sqrt(weights @ values**2) for values in errors]
        influence = np.bincount(data.get_units(indices), weights * (errors[0] ** 2 - rmses[0] ** 2))
        standard_error = float(np.linalg.norm(influence)) / (2 * rmses[0] or 1)
    source_fields = list(zip(*(array.tolist() for array in summary), strict=True))
    sources = tuple(
        Source(data.source_names[index], len(data.sources[index]), *source_fields[index])
        for index in order
    )
    rmse, target_only_rmse, pooled_rmse = rmses
    return TransferReport(
        strategy,
        weight,
        len(data.target),
        rmse,
        target_only_rmse,
        pooled_rmse,
        standard_error,
        len(splits),
        strategy_share,
        sources,
    )
