"""Select the training rows of a user's estimator, fit it, and calibrate its intervals."""

from typing import Any

import numpy as np

from condrift._stats.design import build_design
from condrift._stats.estimators import clone_estimator
from condrift._stats.linalg import compute_gram, invert_cholesky_factor
from condrift._typing import FloatArray, IntArray
from condrift._validation.encoding import read_features
from condrift.conditional import CDD
from condrift.decisions.transfer.cross_validation import (
    MIN_FOLD_COUNT,
    MIN_VALIDATION_ROWS,
    SourceSummary,
    Split,
    build_report,
)
from condrift.decisions.transfer.forecast import ErrorDistribution, estimate_error_quantiles
from condrift.decisions.transfer.input_range import InputRange
from condrift.decisions.transfer.results import TransferReport
from condrift.decisions.transfer.training_data import TrainingData
from condrift.decisions.transfer.wrapper.model import (
    Calibration,
    InputSummary,
    WrappedModel,
    try_read_features,
)
from condrift.decisions.transfer.wrapper.selection import NestedValidation, OuterFold
from condrift.decisions.transfer.wrapper.sources import SourcePool, build_drift_ranking
from condrift.decisions.transfer.wrapper.strategies import POOLED, TARGET_ONLY, list_strategies
from condrift.decisions.transfer.wrapper.trainers import (
    SourceSelection,
    Task,
    create_trainer,
    find_weight_keyword,
    fit_estimator,
)

BOUND_MARGIN = 0.25  # of the range of the training outcomes, for rows outside the training inputs


def build_task(estimator: Any, X: Any, data: TrainingData, seed: int) -> Task:
    """Remove the offset from y. A count becomes a rate, weighted by its exposure."""
    y, weights = data.y - data.offset, data.sample_weight
    if data.scale == "count":
        exposure = np.exp(data.offset)
        y = data.y / exposure
        weights = data.weights * exposure / exposure.mean() if data.offset.any() else weights
    if weights is not None and find_weight_keyword(estimator) is None:
        raise TypeError(
            f"{type(estimator).__name__}.fit takes no sample_weight, "
            "which the arguments sample_weight and exposure need"
        )
    classes = np.array(data.classes) if data.scale == "class" else None
    return Task(clone_estimator(estimator, seed), X, y, weights, classes, seed)


def train_without_groups(task: Task, data: TrainingData) -> WrappedModel:
    y = task.y if task.classes is None else task.classes[task.y.astype(np.int64)]
    estimator = fit_estimator(task.estimator, task.X, y, task.sample_weight)
    return WrappedModel(data.scale, estimator, task.classes, None)


def train_wrapped_model(
    task: Task, data: TrainingData, splits: list[Split], ranking: CDD | None
) -> tuple[WrappedModel, TransferReport]:
    """Select a strategy, train the estimator under it, and report its nested validation error."""
    check_target_size(data, splits)
    trainer = create_trainer(task, len(data.sources))
    inputs, design = summarize_inputs(task.X, data)
    score_sources = None
    if ranking is not None:
        dataset = data.build_dataset(read_features(task.X, "X"))
        score_sources = build_drift_ranking(ranking, dataset, task.seed)
    source_row_count = sum(map(len, data.sources))
    strategies = list_strategies(len(data.sources), source_row_count, can_shift=not data.classes)
    pool = SourcePool(trainer, design, data.sources, data.target, score_sources, strategies)
    validation = NestedValidation(data, pool, splits)
    strategy, folds = validation.select_strategy(data.target, pool), validation.run_outer_folds()
    selection = pool.select_sources(strategy, data.target)

    indices = np.concatenate([split.test for split in splits])
    exposure = np.exp(data.offset[indices]) if data.scale == "count" else 1.0
    errors = [
        exposure * np.concatenate([fold.errors[baseline or fold.strategy] for fold in folds])
        for baseline in (None, TARGET_ONLY, POOLED if data.sources else TARGET_ONLY)
    ]
    summary = summarize_sources(pool, selection, folds)
    report = build_report(
        data,
        splits,
        errors,
        strategy=strategy.name,
        strategy_share=sum(fold.strategy.name == strategy.name for fold in folds) / len(folds),
        weight=float(summary.weights @ pool.sizes / (pool.sizes[selection.indices].sum() or 1)),
        summary=summary,
        order=np.argsort(summary.scores, kind="stable"),
    )
    bounds = compute_prediction_bounds(task.y, data.target, selection)
    calibration = Calibration(*calibrate_errors(data, indices, errors[0]), bounds, inputs)
    estimator = trainer.fit_selection(data.target, selection)
    return WrappedModel(data.scale, estimator, task.classes, calibration), report


def check_target_size(data: TrainingData, splits: list[Split]) -> None:
    if len(data.target) < MIN_VALIDATION_ROWS:
        raise ValueError(
            f"with an estimator, the target needs at least {MIN_VALIDATION_ROWS} rows to validate "
            f"on; got {len(data.target)}. The built-in model (estimator=None) needs none"
        )
    if (unit_count := data.get_units(data.target).max() + 1) < MIN_FOLD_COUNT:
        raise ValueError(
            f"the target needs at least {MIN_FOLD_COUNT} clusters to validate on; got {unit_count}"
        )
    if not splits:
        cause = "cv leaves" if data.times is None else "cv and times leave"
        raise ValueError(f"{cause} no split of the target with rows to train and to validate on")


def summarize_inputs(X: Any, data: TrainingData) -> tuple[InputSummary | None, FloatArray]:
    """Return the summary of `X` and its design matrix, which is empty if `X` is unreadable."""
    if (features := try_read_features(X)) is None:
        return None, np.empty((0, len(data.y)))
    design = build_design(features.values.T, features.schema.categorical_indices)
    target_columns = design.columns[:, data.target]
    mean = target_columns.mean(axis=1)
    factor = invert_cholesky_factor(compute_gram(target_columns - mean[:, None]), 1.0)
    input_range = InputRange.from_features(features)
    return InputSummary(features.schema, input_range, design.encoding, mean, factor), design.columns


def summarize_sources(
    pool: SourcePool, selection: SourceSelection, folds: list[OuterFold]
) -> SourceSummary:
    weights, levels = np.zeros((2, len(pool.sources)))
    weights[selection.indices] = selection.weights
    levels[selection.indices] -= selection.shifts
    selected_indices = np.concatenate([fold.selection.indices for fold in folds])
    chosen_shares = np.bincount(selected_indices, minlength=len(weights)) / len(folds)
    return SourceSummary(
        pool.score_sources(pool.target), weights > 0, chosen_shares, weights, levels
    )


def compute_prediction_bounds(
    y: FloatArray, target: IntArray, selection: SourceSelection
) -> tuple[float, float]:
    """Return the range of the outcomes that the estimator is trained on, with a margin."""
    shifts = zip(selection.indices, selection.shifts, strict=True)
    source_outcomes = (y[selection.sources[index]] + shift for index, shift in shifts)
    outcomes = np.concatenate([y[target], *source_outcomes])
    margin = BOUND_MARGIN * np.ptp(outcomes)
    return float(outcomes.min() - margin), float(outcomes.max() + margin)


def calibrate_errors(
    data: TrainingData, indices: IntArray, errors: FloatArray
) -> tuple[ErrorDistribution, float, float]:
    """Return the distribution, the variance and the shared variance of the `errors` at `indices`.

    The quantiles are the conformal ones of the absolute errors (cross-conformal; Vovk, 2015).
    """
    weights = data.weights[indices] / data.weights[indices].sum()
    unit_codes = data.get_units(indices)
    mean, mean_square = float(weights @ errors), float(weights @ errors**2)
    df = max(float(unit_codes.max()), 2.0)
    unit_errors = np.bincount(unit_codes, weights * (errors - mean))
    mean_variance = float(unit_errors @ unit_errors) * (1 + 1 / df)
    independent_variance = mean_square * float(weights @ weights)
    design_effect = max(mean_variance / (independent_variance or 1), 1.0)
    magnitudes = np.abs(errors) / (np.sqrt(mean_square) or 1)
    quantiles = estimate_error_quantiles(
        np.concatenate([-magnitudes, [0.0], magnitudes]),
        np.concatenate([weights, [weights.mean()], weights]),
    )
    distribution = ErrorDistribution(quantiles, df, 1.0 if data.clusters is None else design_effect)
    level_variance = mean**2 + mean_variance
    if data.scale != "count":
        return distribution, mean_square, level_variance
    mean_count = max(float(weights @ data.y[indices]), 1 / len(indices))
    return distribution, max(mean_square / mean_count, 1.0), level_variance / mean_count**2
