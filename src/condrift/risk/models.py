"""The risk decomposition from a fitted model or from its predictions."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from condrift._stats.families import FAMILY_BY_OUTCOME_TYPE
from condrift._typing import FloatArray, NanPolicy, OutcomeType, Seed, Table
from condrift._validation.arrays import convert_to_vector
from condrift._validation.dataset import Dataset, concatenate_datasets, read_dataset
from condrift._validation.encoding import has_class_labels
from condrift._validation.native import get_column_names, select_columns
from condrift._validation.parameters import NAN_POLICIES, check_choice, check_flag
from condrift.risk.decomposition import decompose_samples
from condrift.risk.doubly_robust import EstimatorOptions
from condrift.risk.losses import (
    CLASS_LOSSES,
    PROBABILITY_LOSSES,
    Loss,
    find_class_columns,
    read_probabilities,
    row_losses,
)
from condrift.risk.optimism import ModelOutputs, correct_for_optimism
from condrift.risk.predictions import ModelInput
from condrift.risk.results import RiskDecomposition
from condrift.risk.samples import Samples, append_log_exposure


class _Evaluation(NamedTuple):
    """A model on one sample. `y` and `predictions` cover the rows of `model_input`."""

    losses: Dataset
    model_input: ModelInput
    y: NDArray[Any]
    predictions: Any


def decompose_model_risk(
    model: Any,
    X_source: Table,
    y_source: ArrayLike,
    X_target: Table,
    y_target: ArrayLike,
    *,
    loss: Loss | None = None,
    outcome_type: OutcomeType | Literal["auto"] = "auto",
    offset_source: ArrayLike | None = None,
    offset_target: ArrayLike | None = None,
    exposure_source: ArrayLike | None = None,
    exposure_target: ArrayLike | None = None,
    sample_weight_source: ArrayLike | None = None,
    sample_weight_target: ArrayLike | None = None,
    clusters_source: ArrayLike | None = None,
    clusters_target: ArrayLike | None = None,
    check_training_rows: bool = True,
    classifier: Any = None,
    weights: ArrayLike | None = None,
    terms: Literal["auto", "linear"] = "auto",
    folds: int = 10,
    nan_policy: NanPolicy = "indicator",
    rng: Seed = None,
) -> RiskDecomposition:
    """Apply `decompose_risk` to the per-row losses of a fitted model.

    Parameters
    ----------
    model
        An object with `predict` (or `predict_proba`), or a function of X. It receives the tables
        as they were passed. If None, the offsets are the predictions.
    X_source, y_source, X_target, y_target
        Features and outcomes, of shapes (rows, features) and (rows,).
    loss
        As in `row_losses`. By default it follows `outcome_type`: "squared" for "continuous",
        "poisson" for "count", and for classes "zero_one", or "log" if the predictions are
        probabilities.
    outcome_type
        "auto" means classes for a classifier or for text labels, "count" with an exposure, and
        otherwise "continuous".
    offset_source, offset_target
        A known part of y, of shape (rows,), which is added to the predictions. If `model` is
        None, means or class probabilities, of shape (rows,) or (rows, classes).
    exposure_source, exposure_target
        Positive exposures, of shape (rows,). `model` predicts the rate per unit of exposure. A
        change in the distribution of the exposure counts as input shift.
    check_training_rows
        Whether to test if the source is the model's training data, and if so to correct for the
        optimism of its losses, which would otherwise be attributed to drift.
    sample_weight_source, sample_weight_target, clusters_source, clusters_target
        As in `decompose_risk`.
    classifier, weights, terms, folds, nan_policy, rng
        As in `decompose_risk`.

    Returns
    -------
    RiskDecomposition
        With `loss_name` and `optimism` set.
    """
    check_choice("nan_policy", nan_policy, NAN_POLICIES)
    check_flag("check_training_rows", check_training_rows)
    _check_pair("offset", offset_source, offset_target)
    _check_pair("exposure", exposure_source, exposure_target)
    if model is None and offset_source is None:
        raise TypeError("model=None requires the predictions as offset_source and offset_target")
    has_classes = _has_class_outcome(model, y_source, loss, outcome_type)
    has_additive_offset = model is not None and offset_source is not None
    if has_classes and (has_additive_offset or exposure_source is not None):
        raise ValueError("an offset or exposure has no meaning for a model that predicts classes")
    source = read_dataset(
        X_source,
        y_source,
        "source",
        classes=() if has_classes else None,
        offset=offset_source,
        clusters=clusters_source,
        sample_weight=sample_weight_source,
        exposure=exposure_source,
    )
    target = read_dataset(
        X_target,
        y_target,
        "target",
        schema=source.features.schema,
        classes=source.classes,
        offset=offset_target,
        clusters=clusters_target,
        sample_weight=sample_weight_target,
        exposure=exposure_target,
    )
    X_target = select_columns(X_target, get_column_names(X_source), "target: X")
    classes = getattr(model, "classes_", None)
    if classes is None and not _are_class_indices(source.classes or ()):
        classes = source.classes
    source_input = ModelInput.from_table(X_source, source, "source", nan_policy)
    target_input = ModelInput.from_table(X_target, target, "target", nan_policy)
    if loss is None and has_classes:
        loss = "log" if _returns_probabilities(model, source_input) else "zero_one"
    elif loss is None:
        is_count = outcome_type == "count" or (
            outcome_type == "auto" and exposure_source is not None
        )
        loss = "poisson" if is_count else "squared"
    evaluations = [
        _evaluate_model(model, source_input, source, loss, classes),
        _evaluate_model(model, target_input, target, loss, classes),
    ]
    samples = Samples.from_datasets(
        evaluations[0].losses, evaluations[1].losses, nan_policy, "loss"
    )
    options = EstimatorOptions.from_arguments(
        samples, len(source), rng, classifier, weights, terms, folds
    )
    if check_training_rows:
        get_outputs = partial(_collect_outputs, model, evaluations, loss, classes, has_classes)
        result = decompose_samples(samples, options, partial(correct_for_optimism, get_outputs))
    else:
        result = decompose_samples(samples, options)
    loss_name = loss if isinstance(loss, str) else None
    shared = result.shared and replace(result.shared, loss_name=loss_name)
    return replace(result, loss_name=loss_name, shared=shared)


def _check_pair(name: str, source_value: object, target_value: object) -> None:
    if (source_value is None) != (target_value is None):
        raise ValueError(f"pass both {name}_source and {name}_target, or neither")


def _has_class_outcome(model: Any, y: ArrayLike, loss: Loss | None, outcome_type: str) -> bool:
    """Return whether the loss is computed from class labels."""
    check_choice("outcome_type", outcome_type, ("auto", *FAMILY_BY_OUTCOME_TYPE))
    if isinstance(loss, str):
        return loss in CLASS_LOSSES
    if outcome_type != "auto":
        return outcome_type in ("binary", "multiclass")
    # A Boolean outcome is also a number, for a model that predicts its mean.
    has_labels = has_class_labels(y, "source: y") and np.asarray(y).dtype != bool
    return has_labels or hasattr(model, "classes_")


def _returns_probabilities(model: Any, model_input: ModelInput) -> bool:
    if model is None or hasattr(model, "classes_"):
        return model is None
    predictions = np.asarray(model_input.call_model(model, "predict"))
    is_matrix = predictions.size > len(predictions)
    return predictions.dtype.kind == "f" and (is_matrix or bool((predictions % 1 > 0).any()))


def _evaluate_model(
    model: Any, model_input: ModelInput, dataset: Dataset, loss: Loss, classes: Any
) -> _Evaluation:
    indices = model_input.row_indices
    y: NDArray[Any] = dataset.y[indices]
    if dataset.classes is not None:
        y = np.asarray(dataset.classes)[y.astype(np.int64)]
    offset = None if dataset.offset is None else dataset.offset[indices]
    predictions: Any = offset
    if model is not None:
        method_name = "predict_proba" if loss in PROBABILITY_LOSSES else "predict"
        predictions = model_input.call_model(model, method_name)
        if dataset.exposure is not None:
            predictions = convert_to_vector(predictions, "predictions") * dataset.exposure[indices]
        if offset is not None:
            predictions = convert_to_vector(predictions, "predictions") + offset
    losses = np.where(np.isnan(dataset.y), np.nan, 0.0)
    losses[indices] = row_losses(y, predictions, loss=loss, classes=classes)
    dataset = replace(append_log_exposure(dataset), y=losses, classes=None)
    return _Evaluation(dataset, model_input, y, predictions)


def _collect_outputs(
    model: Any,
    evaluations: list[_Evaluation],
    loss: Loss,
    classes: Any,
    has_classes: bool,
    samples: Samples,
) -> ModelOutputs:
    """Return the outcomes and predictions on the rows of `samples`."""
    source, target = evaluations
    target_indices = target.model_input.row_indices + len(source.losses)
    evaluated_indices = np.concatenate([source.model_input.row_indices, target_indices])
    positions = evaluated_indices.searchsorted(samples.row_indices)
    y = np.concatenate([source.y, target.y])[positions]
    if has_classes:
        labels, class_counts = np.unique(y[samples.source], return_counts=True)
        label = labels[class_counts.argmax()].item()
        probabilities = [
            _predict_class(model, evaluation, loss, classes, label) for evaluation in evaluations
        ]
        predictions = np.concatenate(probabilities)[positions]
        return ModelOutputs(loss, y, 1.0 * (y == label), predictions, label)
    vectors = [
        convert_to_vector(evaluation.predictions, "predictions") for evaluation in evaluations
    ]
    outputs = ModelOutputs(loss, y, 1.0 * y, np.concatenate(vectors)[positions])
    dataset = concatenate_datasets(
        [replace(evaluation.losses, clusters=None) for evaluation in evaluations]
    )
    dataset = dataset.take(samples.row_indices)
    if dataset.offset is not None and model is not None:
        outputs = outputs._replace(offset=dataset.offset)
    return outputs if dataset.exposure is None else outputs._replace(exposure=dataset.exposure)


def _predict_class(
    model: Any, evaluation: _Evaluation, loss: Loss, classes: Any, label: Any
) -> FloatArray:
    """Return the predicted probability of `label`; 0 or 1 if the model only predicts labels."""
    predictions = evaluation.predictions
    if loss not in PROBABILITY_LOSSES:
        if not (hasattr(model, "predict_proba") and label in list(getattr(model, "classes_", ()))):
            return np.asarray(
                np.asarray(predictions).reshape(len(predictions), -1)[:, 0] == label, float
            )
        predictions = evaluation.model_input.call_model(model, "predict_proba")
    probabilities = read_probabilities(predictions, loss)
    return probabilities[:, find_class_columns([label], 1, classes, probabilities.shape[1])[0]]


def _are_class_indices(classes: tuple[Any, ...]) -> bool:
    """Return whether the labels can index columns of probabilities, as 0, 1, ... do."""
    return classes in ((), (1,)) or (classes[0] == 0 and all(label % 1 == 0 for label in classes))
