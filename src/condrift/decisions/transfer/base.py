"""What `TransferRegressor` and `TransferClassifier` share."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

try:
    from sklearn.base import BaseEstimator, MetaEstimatorMixin
except ModuleNotFoundError as error:
    raise ImportError(
        "the transfer estimators need scikit-learn: pip install scikit-learn"
    ) from error
from sklearn.utils import check_array, check_random_state, column_or_1d, get_tags, indexable
from sklearn.utils.validation import check_is_fitted, validate_data

from condrift._typing import BoolArray
from condrift._validation.arrays import check_finite
from condrift._validation.encoding import read_features
from condrift._validation.features import Features, Schema
from condrift._validation.frames import check_index_alignment
from condrift._validation.native import get_column_names, select_columns
from condrift._validation.parameters import MAX_COLUMNS, MAX_ROWS, check_limit, check_number
from condrift.conditional import CDD
from condrift.decisions.transfer.cross_validation import (
    MIN_VALIDATION_ROWS,
    infer_times,
    select_sufficient_splits,
    split_target,
)
from condrift.decisions.transfer.explanation import diagnose_sources, estimate_effects
from condrift.decisions.transfer.forecast import OutcomeScale
from condrift.decisions.transfer.hierarchical.model import HierarchicalModel
from condrift.decisions.transfer.hierarchical.training import train_hierarchical_model
from condrift.decisions.transfer.results import EffectScale, Explanation, TransferReport
from condrift.decisions.transfer.training_data import (
    NO_ROWS,
    TrainingData,
    check_absent_target,
    read_training_data,
)
from condrift.decisions.transfer.wrapper.model import WrappedModel, try_read_features
from condrift.decisions.transfer.wrapper.training import (
    build_task,
    train_without_groups,
    train_wrapped_model,
)

_EFFECT_SCALES: dict[OutcomeScale, EffectScale] = {
    "continuous": "outcome",
    "log": "log",
    "count": "log",
    "class": "log_odds",
}


class BaseTransferEstimator(MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    __metadata_request__fit: ClassVar = {"groups": True}

    model_: HierarchicalModel | WrappedModel
    report_: TransferReport | None

    def __init__(
        self,
        estimator: Any = None,
        *,
        target_group: Any = None,
        cv: Any = None,
        ranking: CDD | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.target_group = target_group
        self.cv = cv
        self.ranking = ranking
        self.random_state = random_state

    @property
    def estimator_(self) -> Any:
        """The fitted copy of `estimator`; None for the built-in model."""
        check_is_fitted(self)
        return self.model_.estimator if isinstance(self.model_, WrappedModel) else None

    @property
    def categories_(self) -> dict[str, tuple[str, ...] | None]:
        """The built-in model's features, each with its categories or, if numeric, None."""
        check_is_fitted(self)
        if not isinstance(self.model_, HierarchicalModel):
            raise AttributeError("categories_ exists only for the built-in model")
        return {column.name: column.categories for column in self.model_.schema.columns}

    def find_extrapolated_rows(self, X: Any) -> BoolArray:
        """Return the (rows,) mask that `Forecast.extrapolated` describes."""
        inputs = self._read_inputs(X)
        return np.asarray(self.model_.measure_squared_excess(inputs).any(axis=1))

    def explain(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        coverage: float = 0.9,
        cdd: CDD | None = None,
        **row_arguments: Any,
    ) -> Explanation:
        """Return each feature's effect in the target, and each source's weight and verdict.

        Parameters
        ----------
        X : frame or (rows, features)
            The rows over which the effects are averaged; with `groups`, the target's among them.
        y, groups : (rows,)
            If both are given, each source is tested against the target for conditional drift.
        coverage
            The probability of the effects' credible intervals.
        cdd
            The test's options; by default `CDD()`.
        **row_arguments
            `offset`, `clusters`, `sample_weight` and `exposure`, as in `fit`.

        Returns
        -------
        Explanation
            It has no effects if the model is a user's estimator.
        """
        check_is_fitted(self)
        coverage, model = check_number("coverage", coverage, 0, 1), self.model_
        inputs = self._read_inputs(X)
        features = inputs if isinstance(inputs, Features) else try_read_features(inputs)
        dataset, target, rows_by_source = None, NO_ROWS, {}
        if y is not None and features is not None:
            check_index_alignment("explain", X=X, y=y, groups=groups, **row_arguments)
            data = read_training_data(
                len(features), y, model.scale, self.target_group, groups=groups, **row_arguments
            )
            dataset, target = data.build_dataset(features), data.target
            rows_by_source = dict(zip(data.source_names, data.sources, strict=True))
        sources = self.report_.sources if self.report_ else ()
        effects: tuple[Any, ...] = ()
        if isinstance(model, HierarchicalModel):
            values = inputs.values[target] if len(target) >= MIN_VALIDATION_ROWS else inputs.values
            classes = getattr(self, "classes_", np.empty(0)).tolist()
            effects = estimate_effects(model, values, classes, coverage, has_sources=bool(sources))
        verdicts = diagnose_sources(
            sources, cdd or CDD(), dataset, target, rows_by_source, self._draw_seed()
        )
        return Explanation(_EFFECT_SCALES[model.scale], coverage, effects, verdicts)

    def _fit_model(self, X: Any, y: Any, scale: OutcomeScale, **arguments: Any) -> TrainingData:
        self.__dict__.pop("model_", None)  # a failed fit must not leave the previous model
        if self.ranking is not None and not isinstance(self.ranking, CDD):
            raise TypeError(f"ranking must be a CDD or None; got {type(self.ranking).__name__}")
        if self.ranking is not None and self.estimator is None:
            raise ValueError("ranking needs an estimator: the built-in model weights the sources")
        check_index_alignment("fit", X=X, y=y, **arguments)
        X = convert_table(X)
        validate_data(self, X, y, skip_check_array=True)
        self._column_names = get_column_names(X)
        inputs = X if self.estimator is not None else self._read_features(X)
        row_count, seed = count_rows(inputs), self._draw_seed()
        data = read_training_data(
            row_count, self._check_outcome(y), scale, self.target_group, **arguments
        )
        if len(data.classes) == 1:
            raise ValueError(f"y has 1 class, {data.classes[0]!r}; expected at least 2")
        if not len(data.target):
            is_allowed = self.estimator is None
            check_absent_target(self.target_group, data.source_names, is_allowed=is_allowed)
        has_groups, splits = self.target_group is not None, []
        if has_groups and len(data.target) >= MIN_VALIDATION_ROWS:
            splits = split_target(self.cv, data, seed)
            data = replace(data, times=infer_times(splits, data))
        model: HierarchicalModel | WrappedModel
        if self.estimator is None:
            if self.cv is None:  # each fold of a large target repeats the whole fit
                splits = select_sufficient_splits(splits)
            model, report = train_hierarchical_model(data, inputs, splits, seed)
        elif has_groups:
            task = build_task(self.estimator, X, data, seed)
            model, report = train_wrapped_model(task, data, splits, self.ranking)
        else:
            model = train_without_groups(build_task(self.estimator, X, data, seed), data)
        self.model_, self.report_ = model, report if has_groups else None
        return data

    def _check_outcome(self, y: Any) -> Any:
        """Apply scikit-learn's conventions for the type and shape of an array `y`."""
        if hasattr(y, "__array__") and not hasattr(y, "shape"):
            y = np.asarray(y)
        if isinstance(y, np.ndarray) and (np.iscomplexobj(y) or y.shape[1:] == (1,)):
            return column_or_1d(y, warn=True)
        return y

    def _read_inputs(self, X: Any) -> Any:
        """Return `X` as `model_` takes it: encoded, or with the columns in the order of `fit`."""
        check_is_fitted(self)
        if isinstance(self.model_, HierarchicalModel):
            return self._read_features(convert_table(X), self.model_.schema)
        return select_columns(convert_table(X), self._column_names, "X")

    def _read_features(self, X: Any, schema: Schema | None = None) -> Features:
        if get_column_names(X) is None:
            X = check_array(X, dtype=np.float64, ensure_all_finite=False, estimator=self)
            if X.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input"
                )
        features = read_features(X, "X", schema)
        if not len(features):
            raise ValueError("X has no rows")
        for index in np.flatnonzero(np.isinf(features.values).any(axis=0)):
            column = np.where(np.isnan(features.values[:, index]), 0, features.values[:, index])
            check_finite(column, f"X: column {features.schema.names[index]!r}")
        return features

    def _draw_seed(self) -> int:
        """Draw from `random_state`. NumPy's global generator is never used."""
        state = np.random.RandomState() if self.random_state is None else self.random_state
        return int(check_random_state(state).randint(2**31))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.estimator is None:
            tags.input_tags.allow_nan = True
        else:
            estimator_tags = get_tags(self.estimator)
            tags.input_tags = estimator_tags.input_tags
            tags.target_tags.positive_only = estimator_tags.target_tags.positive_only
        return tags


def convert_table(X: Any) -> Any:
    """Return `X` as a frame, an array or a sparse matrix, within the size limits."""
    if isinstance(X, (list, tuple)) and len(X) and np.ndim(X[0]) > 1:
        raise ValueError(
            f"X is a list of {len(X)} tables; expected one table. Stack the tables, and likewise "
            "y, and pass each row's label in groups"
        )
    if (names := get_column_names(X)) is not None:
        X = select_columns(X, names, "X")
    else:
        (X,) = indexable(X)
        X = X if hasattr(X, "shape") else np.asarray(X)
    check_limit("X", count_rows(X), "rows", MAX_ROWS)
    if len(X.shape) > 1 and not hasattr(X, "nnz"):  # a sparse matrix may be wider
        check_limit("X", X.shape[1], "columns", MAX_COLUMNS)
    return X


def count_rows(inputs: Any) -> int:
    return len(inputs) if isinstance(inputs, Features) else int(inputs.shape[0])
