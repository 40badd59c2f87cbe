"""`TransferRegressor`."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from sklearn.base import RegressorMixin, is_classifier
lazy from sklearn.metrics import r2_score

from condrift._typing import FloatArray
from condrift._validation.frames import check_index_alignment
from condrift._validation.parameters import check_choice, check_flag, check_number
from condrift.conditional import CDD
from condrift.decisions.transfer.base import BaseTransferEstimator, count_rows
from condrift.decisions.transfer.forecast import (
    OutcomeScale,
    build_forecast,
    compute_point_predictions,
)
from condrift.decisions.transfer.results import Forecast
from condrift.decisions.transfer.training_data import read_offset

_ROUTED_ARGUMENTS = {"offset": True, "exposure": True}


class TransferRegressor(RegressorMixin, BaseTransferEstimator):  # type: ignore[misc]
    """Predict a number for a small target group, with what helps from the other groups.

    The built-in model is a hierarchical additive model with empirical Bayes priors. It takes a
    raw frame and needs no tuning. A given `estimator` is instead trained on the target and on the
    source rows that lower its cross-validated error.

    Parameters
    ----------
    estimator
        Any scikit-learn regressor or pipeline, which receives X unchanged, or None.
    target_group
        The label in `groups` to predict for. The built-in model accepts a label without rows.
        With neither, the model is fitted to all rows as one group.
    log
        Model log(y). Outcomes and predictions stay in the units of y.
    outcome_type
        "count" models a non-negative outcome with a log link. "auto" does so if `fit` is given
        `exposure`, and otherwise means "continuous".
    cv
        A number of folds (5 by default), or a splitter of the target's rows.
    ranking
        A `CDD` whose scores rank the sources for `estimator`. By default they are ranked by the
        target's error under a model trained on each alone.
    random_state
        Seeds the folds, and every part of `estimator` whose own seed is unset.

    Attributes
    ----------
    report_ : TransferReport
        The error to expect and the sources' weights. None without groups.
    estimator_
        The fitted copy of `estimator`.

    References
    ----------
    Breslow and Clayton (1993), Approximate inference in generalized linear mixed models.
    Varma and Simon (2006), Bias in error estimation when using cross-validation for model
    selection.
    """

    __metadata_request__fit: ClassVar = {"groups": True, **_ROUTED_ARGUMENTS}
    __metadata_request__predict: ClassVar = _ROUTED_ARGUMENTS
    __metadata_request__score: ClassVar = _ROUTED_ARGUMENTS

    def __init__(
        self,
        estimator: Any = None,
        *,
        target_group: Any = None,
        log: bool = False,
        outcome_type: Literal["auto", "continuous", "count"] = "auto",
        cv: Any = None,
        ranking: CDD | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(
            estimator, target_group=target_group, cv=cv, ranking=ranking, random_state=random_state
        )
        self.log = log
        self.outcome_type = outcome_type

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Fit the model, and estimate its error on new target rows.

        Parameters
        ----------
        X : frame or (rows, features)
            The built-in model accepts categories and missing values.
        y, groups : (rows,)
            The outcome, and the label of each row's group.
        sample_weight : (rows,)
            Relative importance. A row of weight zero is left out.
        exposure : (rows,)
            The time or size to which a count is proportional.
        offset : (rows,)
            A known part of y; of log(y) for a count or under `log=True`.
        clusters : (rows,)
            Labels of dependent rows. A cluster stays within one validation fold.
        times : (rows,)
            Numbers or dates. Validation then trains only on earlier rows, of every group.
        """
        estimator = self.estimator
        if estimator is not None and (not hasattr(estimator, "fit") or is_classifier(estimator)):
            raise TypeError(f"estimator must be a regressor; got {type(estimator).__name__}")
        self._fit_model(
            X,
            y,
            self._select_scale(has_exposure=exposure is not None),
            groups=groups,
            sample_weight=sample_weight,
            exposure=exposure,
            offset=offset,
            clusters=clusters,
            times=times,
        )
        self.has_offset_, self.has_exposure_ = offset is not None, exposure is not None
        return self

    def predict(
        self, X: Any, *, offset: ArrayLike | None = None, exposure: ArrayLike | None = None
    ) -> FloatArray:
        """Return the (rows,) means for the target group; under `log=True`, the medians."""
        inputs, total_offset = self._read_rows(X, offset, exposure)
        location = self.model_.predict_location(inputs, total_offset)
        return compute_point_predictions(location, self.model_.scale, self.model_.lower_bound)

    def predict_interval(
        self,
        X: Any,
        coverage: float = 0.9,
        *,
        offset: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> FloatArray:
        """Return (rows, 2) bounds that contain each row's outcome with probability `coverage`."""
        forecast = self.predict_forecast(X, coverage, offset=offset, exposure=exposure)
        return np.column_stack([forecast.low, forecast.high])

    def predict_forecast(
        self,
        X: Any,
        coverage: float = 0.9,
        *,
        offset: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Forecast:
        """Return predictions, intervals and extrapolation flags for the rows and for their total.

        The total's interval includes the model's own error, which all rows share.
        """
        coverage = check_number("coverage", coverage, 0, 1)
        inputs, total_offset = self._read_rows(X, offset, exposure)
        model = self.model_
        moments = model.predict_moments(inputs, total_offset)
        return build_forecast(moments, model.errors, model.scale, coverage, model.lower_bound)

    def score(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> float:
        """Return the coefficient of determination R² of `predict`."""
        predictions = self.predict(X, offset=offset, exposure=exposure)
        return float(r2_score(y, predictions, sample_weight=sample_weight))

    def _select_scale(self, *, has_exposure: bool) -> OutcomeScale:
        check_choice("outcome_type", self.outcome_type, ("auto", "continuous", "count"))
        is_log = check_flag("log", self.log)
        if has_exposure and self.outcome_type == "continuous":
            raise ValueError('exposure needs outcome_type="count" or "auto"; got "continuous"')
        if not has_exposure and self.outcome_type != "count":
            return "log" if is_log else "continuous"
        if is_log:
            raise ValueError("log=True does not apply to a count, whose model has a log link")
        return "count"

    def _read_rows(self, X: Any, offset: Any, exposure: Any) -> tuple[Any, FloatArray]:
        inputs = self._read_inputs(X)
        check_index_alignment("predict", X=X, offset=offset, exposure=exposure)
        for name, values in (("offset", offset), ("exposure", exposure)):
            if getattr(self, f"has_{name}_") != (values is not None):
                raise ValueError(
                    f"pass {name} to both fit and predict or score, or to neither. Inside "
                    "cross-validation it arrives only after "
                    "sklearn.set_config(enable_metadata_routing=True)"
                )
        return inputs, read_offset(offset, exposure, count_rows(inputs))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only |= self.log is True or self.outcome_type == "count"
        return tags
