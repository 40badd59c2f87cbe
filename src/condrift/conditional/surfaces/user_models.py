"""A user's estimator or function as a surface. It receives the user's own table."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
lazy import narwhals as nw

from condrift._stats.estimators import clone_estimator
from condrift._typing import FloatArray
from condrift._validation.arrays import (
    check_finite,
    check_length,
    convert_to_floats,
    convert_to_vector,
)
from condrift._validation.features import Features, Schema
from condrift.conditional.surfaces.regression import compute_fill_values

# "native" is the user's table, "imputed" has medians for its missing numbers, and "one_hot" is
# an imputed array with indicators for categories.
type InputFormat = Literal["native", "imputed", "one_hot"]

_SUBJECT = "the surface's prediction"
_TRIAL_ROWS = 8


@dataclass(frozen=True)
class UserModel:
    """A fitted estimator or a function, with the format in which it accepts features."""

    model: Any
    schema: Schema
    fill_values: FloatArray
    has_native_rows: bool  # False if the training rows came from a file without their dtypes
    classes: Sequence[Any] | None
    input_format: InputFormat = "native"

    @classmethod
    def from_features(
        cls, model: Any, features: Features, classes: Sequence[Any] | None
    ) -> UserModel:
        fill_values = compute_fill_values(features.values)
        return cls(model, features.schema, fill_values, features.native is not None, classes)

    def __call__(self, features: Features) -> FloatArray:
        """Return predictions as (rows,), or as (classes, rows) for more than two classes."""
        try:
            return self._predict_table(self.format_input(features), len(features))
        except ValueError:
            if self.input_format != "native" or not np.isnan(features.values).any():
                raise
        return replace(self, input_format="imputed")(features)

    def format_input(self, features: Features) -> Any:
        if not self.has_native_rows:
            features = replace(features, native=None)
        if self.input_format == "native":
            return features.to_native()
        is_missing = np.isnan(features.values)
        values = np.where(is_missing, self.fill_values, features.values)
        if self.input_format == "one_hot" or self.schema.backend is None:
            return Features(values, features.schema).encode_one_hot(self.schema)
        frame = nw.from_native(features.to_native(), eager_only=True)
        for index in np.flatnonzero(is_missing.any(axis=0)):
            name = frame.columns[index]
            frame = frame.with_columns(
                nw.new_series(name, values[:, index], backend=frame.implementation)
            )
        return frame.to_native()

    def _predict_table(self, X: Any, row_count: int) -> FloatArray:
        model, classes = self.model, self.classes
        model_classes = np.asarray(getattr(model, "classes_", ())).tolist()
        has_probabilities = hasattr(model, "predict_proba")
        if classes is not None and model_classes:
            if has_probabilities:
                probabilities = model.predict_proba(X)
            else:
                probabilities = np.asarray(model.predict(X))[:, None] == np.array(model_classes)
            output = probabilities @ _match_classes(model_classes, classes)
        elif has_probabilities and len(model_classes) == 2:
            output = model.predict_proba(X) @ convert_to_vector(model_classes, "surface.classes_")
        else:
            output = model.predict(X) if hasattr(model, "predict") else model(X)
        predictions = convert_to_floats(output, _SUBJECT)
        check_length(_SUBJECT, len(predictions), row_count)
        check_finite(predictions, _SUBJECT, "expected a finite value for each row")
        if classes is not None and predictions.shape[1:] == (len(classes),):
            return predictions.T.copy() if len(classes) > 2 else 1 - predictions[:, 0]
        if classes is not None and len(classes) > 2:
            raise ValueError(
                f"y has {len(classes)} classes, so surface must be a classifier or return one "
                f"probability per class; got predictions of shape {predictions.shape}"
            )
        return convert_to_vector(predictions, _SUBJECT)


def fit_user_model(
    estimator: Any,
    features: Features,
    y: FloatArray,
    seed: int,
    class_count: int,
    weights: FloatArray | None,
) -> UserModel:
    """Fit a clone of `estimator` in the first input format that it accepts.

    A classifier is fitted on class codes. `weights` are passed if `fit` has `sample_weight`.
    """
    template = UserModel.from_features(None, features, range(class_count) or None)
    errors = []
    for input_format in _list_input_formats(estimator, features):
        model = clone_estimator(estimator, seed)
        fitted_model = replace(template, model=model, input_format=input_format)
        arguments = {}
        if weights is not None and "sample_weight" in inspect.signature(model.fit).parameters:
            arguments["sample_weight"] = weights
        try:
            model.fit(fitted_model.format_input(features), y.copy(), **arguments)
            if features.schema.backend is not None or np.isnan(features.values).any():
                fitted_model(features.take(slice(_TRIAL_ROWS)))
        except Exception as error:  # each library has its own exceptions for an unusable input
            errors.append(error)
        else:
            return fitted_model
    if not features.schema.columns:
        raise ValueError("X has no columns, so surface cannot be fitted; omit it") from errors[0]
    raise errors[0]


def _list_input_formats(estimator: Any, features: Features) -> list[InputFormat]:
    is_frame = features.schema.backend is not None
    if is_frame and features.native is None and not hasattr(estimator, "steps"):
        return ["one_hot"]  # without dtypes, only a pipeline can make use of the frame
    formats: list[InputFormat] = ["native"]
    if np.isnan(features.values).any():
        formats.append("imputed")
    return [*formats, "one_hot"] if is_frame else formats


def _match_classes(model_classes: list[Any], classes: Sequence[Any]) -> FloatArray:
    """Return the 0/1 matrix that maps a model's probability columns to `classes`."""
    if set(model_classes).isdisjoint(classes):
        if model_classes != list(range(len(classes))):
            raise ValueError(f"surface has the classes {model_classes}, but y has {list(classes)}")
        classes = model_classes  # the model was trained on class codes
    return np.array([[label == other for other in classes] for label in model_classes], float)
