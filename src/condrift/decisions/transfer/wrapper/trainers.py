"""Fits of the user's estimator to some target rows and a selection of source rows."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import TargetEncoder
from sklearn.utils import _safe_indexing  # public, despite its name
from sklearn.utils.validation import has_fit_parameter

from condrift._stats.linalg import compute_gram
from condrift._stats.linear_model import solve_ridge
from condrift._typing import FloatArray, IntArray
from condrift.decisions.transfer.cross_validation import measure_class_errors

_MAX_GRAM_ELEMENTS = 50_000_000  # of the sources' Gram matrices together
_MAX_PROBE_ROWS = 200
_UNSUPERVISED_MODULES = ("sklearn.preprocessing.", "sklearn.impute.")


@dataclass(frozen=True)
class SourceSelection:
    """The rows `sources[i]` for each i in `indices`, with one shift of y and one weight each."""

    sources: list[IntArray]
    indices: IntArray
    shifts: FloatArray
    weights: FloatArray  # against 1 for a target row


@dataclass(frozen=True)
class Task:
    """What the estimator is trained on. `y` holds class indices if there are `classes`."""

    estimator: Any
    X: Any
    y: FloatArray
    sample_weight: FloatArray | None
    classes: Any  # an array of labels, or None for regression
    seed: int


class Trainer:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.row_weights = (
            np.ones(len(task.y)) if task.sample_weight is None else task.sample_weight
        )
        self._accepts_weights = find_weight_keyword(task.estimator) is not None
        self._needs_positive_outcome: bool | None = None

    def fit_selection(self, target: IntArray, selection: SourceSelection) -> Any:
        indices, y, weights = self._build_training_set(target, selection)
        return self._fit_copy(self.task.estimator, _safe_indexing(self.task.X, indices), y, weights)

    def compute_errors(
        self, target: IntArray, selection: SourceSelection, indices: IntArray
    ) -> FloatArray:
        """Return y minus the prediction at `indices`; for classes, the root of the Brier score."""
        model, X = self._fit_for_rows(target, selection, indices)
        y, classes = self.task.y[indices], self.task.classes
        if classes is None:
            errors = y - np.asarray(model.predict(X), dtype=np.float64).reshape(len(indices))
        else:
            errors = measure_class_errors(predict_all_classes(model, X, classes), y)
        if not np.isfinite(errors).all():
            raise ValueError("the estimator predicted NaN or infinity during validation")
        return errors

    def _fit_for_rows(
        self, target: IntArray, selection: SourceSelection, indices: IntArray
    ) -> tuple[Any, Any]:
        """Return a fitted model, and its input for `indices`."""
        return self.fit_selection(target, selection), _safe_indexing(self.task.X, indices)

    def _fit_copy(self, estimator: Any, X: Any, y: FloatArray, weights: FloatArray | None) -> Any:
        if self.task.classes is None:
            return fit_estimator(estimator, X, y, weights)
        # A fold or a source may hold one class only, which most classifiers reject.
        estimator = estimator if np.ptp(y) else DummyClassifier()
        return fit_estimator(estimator, X, self.task.classes[y.astype(np.int64)], weights)

    def _build_training_set(
        self, target: IntArray, selection: SourceSelection
    ) -> tuple[IntArray, FloatArray, FloatArray | None]:
        """Return row indices in their original order, with their outcomes and weights."""
        groups = [target, *(selection.sources[index] for index in selection.indices)]
        indices, group_sizes = np.concatenate(groups), [len(group) for group in groups]
        y = self.task.y[indices] + np.repeat(np.append(0, selection.shifts), group_sizes)
        if y.min() <= 0 and selection.shifts.any() and self._check_needs_positive_outcome():
            y = np.where(y > 0, y, self.task.y.min())
        weights = np.append(1, selection.weights).repeat(group_sizes) * self.row_weights[indices]
        order = np.argsort(indices)
        if (weights == 1).all():
            return indices[order], y[order], None
        if self._accepts_weights:
            return indices[order], y[order], weights[order]
        # An estimator without weights gets each row with a probability equal to its weight.
        is_drawn = np.random.default_rng(self.task.seed).random(len(self.task.y))[indices] < weights
        order = order[is_drawn[order]]
        return indices[order], y[order], None

    def _check_needs_positive_outcome(self) -> bool:
        """Return whether y is non-negative and a trial fit fails on negative outcomes."""
        if self._needs_positive_outcome is None:
            task = self.task
            self._needs_positive_outcome = False
            if task.y.min() >= 0:
                indices = np.arange(0, len(task.y), len(task.y) // _MAX_PROBE_ROWS + 1)
                X, y = _safe_indexing(task.X, indices), task.y[indices] - task.y[indices].mean() - 2
                try:
                    with np.errstate(invalid="raise"):
                        fit_estimator(task.estimator, X, y, None)
                except ValueError, FloatingPointError:
                    self._needs_positive_outcome = True
        return self._needs_positive_outcome


class RidgeTrainer(Trainer):
    """The errors of a plain `Ridge`, from each source's Gram matrix in place of its rows."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        table = np.vstack([np.asarray(task.X, dtype=np.float64).T, task.y])
        table = np.vstack([np.ones(len(task.y)), table - table.mean(axis=1, keepdims=True)])
        self._table = np.ascontiguousarray(table)  # `take` would copy any other layout whole
        self._sources: list[IntArray] = []
        self._grams = np.empty(0)

    def compute_errors(
        self, target: IntArray, selection: SourceSelection, indices: IntArray
    ) -> FloatArray:
        gram = self._compute_gram(target)
        if len(selection.indices):
            if selection.sources is not self._sources:
                self._sources = selection.sources
                self._grams = np.array([self._compute_gram(indices) for indices in self._sources])
            weights, weighted_shifts = np.zeros((2, len(self._sources)))
            weights[selection.indices] = selection.weights
            weighted_shifts[selection.indices] = selection.weights * selection.shifts
            gram += np.tensordot(weights, self._grams, axes=1)
            gram[:, -1] += weighted_shifts @ self._grams[:, 0]
        coefficients = solve_ridge(gram[:-1, :-1], gram[:-1, -1], float(self.task.estimator.alpha))
        return np.asarray(np.append(-coefficients, 1) @ self._table.take(indices, axis=1))

    def _compute_gram(self, indices: IntArray) -> FloatArray:
        return compute_gram(self._table.take(indices, axis=1), self.row_weights[indices])


class PipelineTrainer(Trainer):
    """Most strategies differ only in shifts and weights, so they share one fit of the encoders."""

    _encoded_rows: tuple[bytes, bytes] | None = None

    def _fit_for_rows(
        self, target: IntArray, selection: SourceSelection, indices: IntArray
    ) -> tuple[Any, Any]:
        train, y, weights = self._build_training_set(target, selection)
        if (key := (train.tobytes(), indices.tobytes())) != self._encoded_rows:
            encoder = clone(self.task.estimator[:-1])
            X_train = encoder.fit_transform(_safe_indexing(self.task.X, train))
            self._encoded = X_train, encoder.transform(_safe_indexing(self.task.X, indices))
            self._encoded_rows = key
        X_train, X_test = deepcopy(self._encoded)  # the last step may work in place
        return self._fit_copy(self.task.estimator[-1], X_train, y, weights), X_test


def create_trainer(task: Task, source_count: int) -> Trainer:
    """Return the fastest trainer that gives the estimator's own errors."""
    estimator = task.estimator
    if is_plain_ridge(estimator):
        table = np.asarray(task.X)
        weight_sum = len(task.y) if task.sample_weight is None else task.sample_weight.sum()
        if (
            table.ndim == 2
            and table.dtype.kind in "fiub"
            and source_count * table.shape[1] ** 2 <= _MAX_GRAM_ELEMENTS
            and np.isfinite(table).all()
            # Beyond this, rounding in the Gram matrices would outweigh the penalty.
            and weight_sum * table.var(axis=0).max(initial=0) < 1e12 * estimator.alpha
        ):
            return RidgeTrainer(task)
    if type(estimator) is Pipeline and len(estimator) > 1 and is_unsupervised(estimator[:-1]):
        return PipelineTrainer(task)
    return Trainer(task)


def is_plain_ridge(estimator: Any) -> bool:
    return bool(
        type(estimator) is Ridge
        and isinstance(estimator.alpha, (int, float))
        and estimator.fit_intercept
        and not estimator.positive
        and estimator.solver in ("auto", "cholesky", "svd")
    )


def is_unsupervised(steps: Any) -> bool:
    """Return whether `steps` has only scikit-learn's encoders, scalers and imputers."""
    return all(
        type(step) in (Pipeline, ColumnTransformer)
        or (
            type(step).__module__.startswith(_UNSUPERVISED_MODULES)
            and type(step) is not TargetEncoder
        )
        for step in steps.get_params().values()
        if hasattr(step, "fit")
    )


def fit_estimator(estimator: Any, X: Any, y: Any, weights: FloatArray | None) -> Any:
    """Return a fitted clone of `estimator`."""
    model, keyword = clone(estimator), find_weight_keyword(estimator)
    # The weights are passed directly, not as routed metadata. The setting is thread-local.
    with config_context(enable_metadata_routing=False):
        model.fit(X, y, **({} if weights is None else {str(keyword): weights}))
    return model


def find_weight_keyword(estimator: Any) -> str | None:
    """Return the keyword under which `estimator.fit` takes row weights, if it takes any."""
    if isinstance(estimator, Pipeline):
        name, last_step = estimator.steps[-1]
        keyword = find_weight_keyword(last_step)
        return keyword and f"{name}__{keyword}"
    if isinstance(estimator, TransformedTargetRegressor):
        regressor = estimator.regressor
        return "sample_weight" if regressor is None else find_weight_keyword(regressor)
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):  # a parameter search
        return find_weight_keyword(estimator.estimator)
    if hasattr(estimator, "named_estimators"):  # voting or stacking
        members = [
            *estimator.named_estimators.values(),
            getattr(estimator, "final_estimator", None),
        ]
        keywords = {find_weight_keyword(member) for member in members if hasattr(member, "fit")}
        return "sample_weight" if keywords == {"sample_weight"} else None
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


def predict_all_classes(model: Any, X: Any, classes: Any) -> FloatArray:
    """Return (rows, classes) probabilities, with zero for a class that `model` has not seen."""
    seen_probabilities = np.asarray(model.predict_proba(X), dtype=np.float64)
    probabilities = np.zeros((len(seen_probabilities), len(classes)))
    probabilities[:, classes.searchsorted(model.classes_)] = seen_probabilities
    return probabilities
