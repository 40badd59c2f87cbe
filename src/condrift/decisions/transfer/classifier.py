"""`TransferClassifier`."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from sklearn.base import ClassifierMixin
lazy from sklearn.utils.multiclass import check_classification_targets

from condrift._typing import FloatArray
from condrift._validation.arrays import check_finite
from condrift.decisions.transfer.base import BaseTransferEstimator


class TransferClassifier(ClassifierMixin, BaseTransferEstimator):  # type: ignore[misc]
    """Predict class probabilities for a small target group, with what helps from the others.

    The built-in model is the hierarchical model of `TransferRegressor` with a logit link; for
    three or more classes, one per class against the rest. A given `estimator` needs
    `predict_proba`, and is trained on the source rows that lower its cross-validated Brier score.

    Parameters
    ----------
    estimator, target_group, cv, ranking, random_state
        As in `TransferRegressor`.

    Attributes
    ----------
    classes_ : (classes,)
        The sorted labels of all groups, including those that the target has not shown.
    report_, estimator_
        As in `TransferRegressor`.
    """

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        *,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Fit to the class labels `y`. The arguments are those of `TransferRegressor.fit`."""
        if self.estimator is not None and not hasattr(self.estimator, "predict_proba"):
            raise TypeError(
                "estimator must be a classifier with predict_proba; "
                f"got {type(self.estimator).__name__}"
            )
        data = self._fit_model(
            X,
            y,
            "class",
            groups=groups,
            sample_weight=sample_weight,
            clusters=clusters,
            times=times,
        )
        self.classes_ = np.array(data.classes)
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        """Return (rows, classes) probabilities for the target group, in the order of `classes_`."""
        inputs = self._read_inputs(X)
        return self.model_.predict_probabilities(inputs)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the (rows,) most probable classes."""
        indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[indices])

    def _check_outcome(self, y: Any) -> Any:
        y = super()._check_outcome(y)
        labels = np.asarray(y)
        if labels.dtype.kind == "f":
            check_finite(labels, "y")
            check_classification_targets(labels)  # rejects continuous values
        return y
