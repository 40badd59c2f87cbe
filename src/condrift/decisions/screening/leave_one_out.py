"""The leave-one-batch-out rule: the change in a model's error from training on a batch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from condrift._stats.design import build_design
from condrift._stats.linalg import compute_gram
from condrift._stats.linear_model import solve_ridge
from condrift._typing import FloatArray, Table
from condrift._validation.dataset import (
    Dataset,
    check_offset,
    concatenate_datasets,
    require_complete_rows,
)
from condrift._validation.parameters import check_number
from condrift.conditional import CDD, fit_dataset_surface
from condrift.decisions.screening.results import Batch
from condrift.decisions.screening.rules import Acceptance, Rule, compare_with_limit

MAX_CATEGORIES = 128  # indicators per feature in the built-in model
PENALTY_PER_ROW = 1e-9  # resolves collinear columns, and categories that leave with a batch


@dataclass(frozen=True, eq=False)
class Harm(Rule):
    """Accept a batch if the RMSE with all batches exceeds that without it by at most `limit`.

    For classes, the RMSE is that of the predicted probabilities; with an exposure, of the rates.

    Parameters
    ----------
    X, y
        Held-out target rows, of shapes (rows, features) and (rows,). If given, the model is
        trained on the reference and the batches, and evaluated on these rows. Otherwise it is
        trained on the batches, and evaluated on the reference.
    offset, sample_weight, exposure
        Those of the held-out rows, of shape (rows,).
    estimator
        An unfitted estimator; by default least squares. Once per batch, a clone is seeded and
        fitted as a `surface` of `CDD` is.
    limit
        The largest acceptable increase in RMSE.
    """

    X: Table | None = field(default=None, repr=False)
    y: ArrayLike | None = field(default=None, repr=False)
    _: KW_ONLY
    offset: ArrayLike | None = field(default=None, repr=False)
    sample_weight: ArrayLike | None = field(default=None, repr=False)
    exposure: ArrayLike | None = field(default=None, repr=False)
    estimator: Any = None
    limit: float = 0.0

    def __post_init__(self) -> None:
        check_number("limit", self.limit, -math.inf)
        arguments = (self.X, self.y, self.offset, self.sample_weight, self.exposure)
        if any(value is not None for value in arguments) and (self.X is None or self.y is None):
            raise TypeError("Harm needs both X and y of the held-out rows, or neither")
        methods = (getattr(self.estimator, name, None) for name in ("fit", "predict"))
        if self.estimator is not None and not all(map(callable, methods)):
            raise TypeError(f"estimator must have fit and predict; got {self.estimator!r}")

    def decide_batch(self, batch: Batch, rank: int) -> Acceptance:
        return compare_with_limit("Harm", batch.harm, self.limit)

    def compute_harms(self, cdd: CDD, batches: Sequence[Dataset], seed: int) -> FloatArray:
        """Return the RMSE with all `batches` minus the RMSE without each of them."""
        if self.X is None and len(batches) < 2:
            raise ValueError("Harm needs at least 2 batches with a score, or held-out rows")
        datasets = [*batches, cdd.reference]
        if self.X is not None:
            datasets.append(self._read_held_out_rows(cdd, self.X))
        if cdd.reference.classes is not None:  # the model predicts the probabilities itself
            datasets = [replace(dataset, offset=None) for dataset in datasets]
        all_rows = concatenate_datasets([replace(dataset, clusters=None) for dataset in datasets])
        edges = np.cumsum([0, *map(len, datasets)]).tolist()
        exclusions = [slice(0), *(slice(*pair) for pair in pairwise(edges[: len(batches) + 1]))]
        training_count = edges[-2]
        responses, weights = _build_responses(all_rows)
        task = _TrainingTask(all_rows, responses, weights, training_count)
        if self.estimator is None:
            predictions = _predict_by_downdating(task, exclusions)
        else:
            predictions = _predict_by_refitting(task, exclusions, self.estimator, seed)
        expected, validation_weights = responses[training_count:], weights[training_count:]
        errors = np.sqrt(
            [
                np.average(((predicted - expected) ** 2).sum(axis=1), weights=validation_weights)
                for predicted in predictions
            ]
        )
        return np.asarray(errors[0] - errors[1:])

    def _read_held_out_rows(self, cdd: CDD, X: Table) -> Dataset:
        subject = "the held-out set"
        columns = {name: getattr(self, name) for name in ("offset", "sample_weight", "exposure")}
        dataset = cdd.read_batch(X, self.y, subject, **columns)
        check_offset(dataset, cdd.reference, subject)
        return require_complete_rows(dataset, subject, cdd.options.nan_policy, min_rows=1)


class _TrainingTask(NamedTuple):
    """The training rows, followed by the validation rows."""

    dataset: Dataset
    responses: FloatArray  # (rows, responses)
    weights: FloatArray
    training_count: int


def _build_responses(dataset: Dataset) -> tuple[FloatArray, FloatArray]:
    """Return what the model must predict, as (rows, responses), and the row weights."""
    responses = dataset.y[:, None]
    if dataset.classes is not None and len(dataset.classes) > 2:
        responses = 1.0 * (responses == np.arange(len(dataset.classes)))
    if dataset.offset is not None:
        responses = responses - dataset.offset[:, None]
    weights = np.ones(len(dataset)) if dataset.sample_weight is None else dataset.sample_weight
    if dataset.exposure is None:
        return responses, weights
    return responses / dataset.exposure[:, None], weights * dataset.exposure


def _predict_by_downdating(task: _TrainingTask, exclusions: list[slice]) -> Iterator[FloatArray]:
    """Yield least-squares predictions. Each exclusion costs one pass over the excluded rows."""
    dataset, responses, weights, training_count = task
    categorical_indices = dataset.features.schema.categorical_indices
    design = build_design(
        np.ascontiguousarray(dataset.features.values.T), categorical_indices, MAX_CATEGORIES
    )
    matrix = np.vstack([np.ones(len(dataset)), design.columns, design.clipped_parts])

    def compute_moments(selection: slice) -> tuple[FloatArray, FloatArray]:
        block, block_weights = matrix[:, selection], weights[selection]
        return compute_gram(block, block_weights), (block * block_weights) @ responses[selection]

    gram, moments = compute_moments(slice(training_count))
    penalty = PENALTY_PER_ROW * gram.item(0)
    for selection in exclusions:
        excluded_gram, excluded_moments = compute_moments(selection)
        coefficients = solve_ridge(gram - excluded_gram, moments - excluded_moments, penalty)
        yield matrix[:, training_count:].T @ coefficients


def _predict_by_refitting(
    task: _TrainingTask, exclusions: list[slice], estimator: Any, seed: int
) -> Iterator[FloatArray]:
    """Yield the predictions of clones of `estimator`, which all have the same seed."""
    dataset, responses, _, training_count = task
    validation_features = dataset.features.take(slice(training_count, None))
    for excluded_slice in exclusions:
        training_set = dataset.take(np.delete(np.arange(training_count), excluded_slice))
        predict = fit_dataset_surface(estimator, training_set, seed, prefit=False)
        yield predict(validation_features).reshape(responses.shape[1], -1).T
