"""A fitted estimator with what its prediction intervals need."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from condrift._stats.design import Encoding
from condrift._stats.families import POISSON
from condrift._typing import FloatArray
from condrift._validation.arrays import convert_to_vector
from condrift._validation.encoding import read_features
from condrift._validation.features import Features, Schema
from condrift.decisions.transfer.forecast import (
    EXTRAPOLATION_VARIANCE,
    ErrorDistribution,
    OutcomeScale,
    PredictiveMoments,
)
from condrift.decisions.transfer.input_range import InputRange
from condrift.decisions.transfer.wrapper.trainers import predict_all_classes


@dataclass(frozen=True)
class InputSummary:
    """The training inputs, where condrift can read them."""

    schema: Schema
    input_range: InputRange
    encoding: Encoding
    target_mean: FloatArray  # of the encoded columns
    inverse_factor: FloatArray  # of the target's centered Gram matrix, with a unit ridge


@dataclass(frozen=True)
class Calibration:
    """The nested validation errors, on the scale that the estimator was trained on."""

    errors: ErrorDistribution
    error_variance: float  # for a count, relative to its mean
    level_variance: float  # of the mean error; for a count, relative to the squared mean
    bounds: tuple[float, float]  # of the prediction for a row outside the training inputs
    inputs: InputSummary | None


@dataclass(frozen=True)
class WrappedModel:
    """`estimator` predicts y − offset, log(y) − offset, a count per unit exposure, or classes."""

    scale: OutcomeScale
    estimator: Any
    classes: Any
    calibration: Calibration | None  # None without groups
    lower_bound: float = -math.inf

    @property
    def errors(self) -> ErrorDistribution:
        return self._get_calibration().errors

    def predict_probabilities(self, X: Any) -> FloatArray:
        return predict_all_classes(self.estimator, X, self.classes)

    def measure_squared_excess(self, X: Any) -> FloatArray:
        """Return (rows, features), with no features if only the estimator can read `X`."""
        inputs, features = self._get_calibration().inputs, self._read_features(X)
        if features is None or inputs is None:
            return np.empty((X.shape[0], 0))
        return inputs.input_range.measure_excess(features.values) ** 2

    def predict_location(self, X: Any, offset: FloatArray) -> FloatArray:
        predictions = convert_to_vector(self.estimator.predict(X), "predictions", len(offset))
        if self.calibration is not None:
            clipped_predictions = predictions.clip(*self.calibration.bounds)
            if (clipped_predictions != predictions).any():
                is_extrapolated = self.measure_squared_excess(X).any(axis=1)
                predictions = np.where(is_extrapolated, clipped_predictions, predictions)
        return offset + (POISSON.link(predictions) if self.scale == "count" else predictions)

    def predict_moments(self, X: Any, offset: FloatArray) -> PredictiveMoments:
        calibration, features = self._get_calibration(), self._read_features(X)
        location = self.predict_location(X, offset)
        noise_variance = np.full(len(location), calibration.error_variance)
        link_variance = calibration.error_variance
        if self.scale == "count":
            noise_variance *= np.exp(location)
            link_variance = calibration.level_variance * calibration.errors.df
        squared_excess = self.measure_squared_excess(X).sum(axis=1)

        def propagate_variance(weights: FloatArray) -> float:
            """Add the errors of the level, and of slopes estimated from the target alone."""
            variance = float(weights.sum()) ** 2 * calibration.level_variance
            if features is None or (inputs := calibration.inputs) is None:
                return variance
            values = inputs.input_range.bound_values(features.values)
            gradient = (inputs.encoding.transform(values.T) - inputs.target_mean[:, None]) @ weights
            return variance + link_variance * float(np.sum((inputs.inverse_factor @ gradient) ** 2))

        return PredictiveMoments(
            location,
            np.zeros(len(location)),  # the validation errors include it
            noise_variance,
            2 * EXTRAPOLATION_VARIANCE * link_variance * squared_excess,
            squared_excess > 0,
            propagate_variance,
        )

    def _get_calibration(self) -> Calibration:
        if self.calibration is None:
            raise ValueError(
                "intervals around an estimator need its validation errors: pass groups to fit, "
                "with target_group as the label of every row if there are no sources"
            )
        return self.calibration

    def _read_features(self, X: Any) -> Features | None:
        inputs = self._get_calibration().inputs
        return None if inputs is None else try_read_features(X, inputs.schema)


def try_read_features(X: Any, schema: Schema | None = None) -> Features | None:
    """Return None for inputs that only the estimator can read, such as text or a sparse matrix."""
    try:
        features = read_features(X, "X", schema)
    except TypeError, ValueError:
        return None
    return None if np.isinf(features.values).any() else features
