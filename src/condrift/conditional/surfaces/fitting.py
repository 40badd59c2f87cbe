"""The `surface` option: built-in surfaces, a user's estimators and fixed functions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from condrift._formatting import suggest_name
from condrift._typing import FloatArray
from condrift._validation.features import Features, Schema
from condrift._validation.parameters import check_choice, check_number
from condrift.conditional.surfaces.regression import fit_regression
from condrift.conditional.surfaces.user_models import UserModel, fit_user_model

type Predictor = Callable[[Features], FloatArray]

_KINDS = ("linear", "weighted", "spline")
_MAX_SURFACES = 64


@dataclass(frozen=True)
class Surface:
    """A built-in estimate of E[y | x], by ridge regression.

    Parameters
    ----------
    kind
        "linear"; "weighted", which weights rows by a fitted 1 / σ̂(x)²; or "spline", which adds
        an additive linear spline of each numeric feature.
    features
        Names or indices of the features to use. By default, all of them.
    penalty
        The ridge penalty on standardized columns; 0 gives least squares. By default,
        generalized cross-validation selects it.
    """

    kind: str = "linear"
    features: Sequence[str | int] | None = None
    penalty: float | None = None

    def __post_init__(self) -> None:
        check_choice("surface", self.kind, _KINDS)
        if isinstance(self.features, str):
            raise TypeError(f"features must be a list of columns; got {self.features!r}")
        if self.features is not None:
            object.__setattr__(self, "features", tuple(self.features))
        if self.penalty is not None and self.penalty != 0:
            check_number("penalty", self.penalty)


def resolve_surfaces(surface: Any, *, prefit: bool) -> dict[str, Any]:
    """Return the `surface` option as a `Surface` or a user's object per interface name."""
    if isinstance(surface, Mapping):
        named = {str(name): item for name, item in surface.items()}
    elif isinstance(surface, (list, tuple)):
        named = {
            f"{_get_surface_name(item)} {number}": item for number, item in enumerate(surface, 1)
        }
    else:
        named = {_get_surface_name(surface): surface}
    if not 1 <= len(named) <= _MAX_SURFACES:
        raise ValueError(f"surface must hold from 1 to {_MAX_SURFACES} surfaces; got {len(named)}")
    return {name: _validate_surface(item, prefit=prefit) for name, item in named.items()}


def needs_fitting(surface: Any, *, prefit: bool) -> bool:
    return not prefit and (isinstance(surface, Surface) or hasattr(surface, "fit"))


def fit_surface(
    surface: Any,
    features: Features,
    y: FloatArray,
    seed: int,
    *,
    prefit: bool,
    classes: Sequence[Any] | None = None,
    weights: FloatArray | None = None,
) -> Predictor:
    """Return a function from features to predictions. A user's estimator is cloned, not modified.

    With two `classes`, it predicts the probability of the second. With more, it returns the shape
    (classes, rows).
    """
    if not isinstance(surface, Surface):
        if needs_fitting(surface, prefit=prefit):
            return fit_user_model(surface, features, y, seed, len(classes or ()), weights)
        return UserModel.from_features(surface, features, classes)
    if prefit:
        return _predict_zero  # the predictions are the offset
    feature_subset = _find_feature_indices(surface, features.schema)
    fit = partial(
        fit_regression,
        kind=surface.kind,
        penalty=surface.penalty,
        feature_subset=feature_subset,
        weights=weights,
    )
    if classes is None or len(classes) <= 2:
        return fit(features, y)
    return partial(
        _predict_classes, [fit(features, 1.0 * (y == code)) for code in range(len(classes))]
    )


def _predict_zero(features: Features) -> FloatArray:
    return np.zeros(len(features))


def _predict_classes(predictors: Sequence[Predictor], features: Features) -> FloatArray:
    return np.array([predict(features) for predict in predictors])


def _get_surface_name(surface: Any) -> str:
    if isinstance(surface, Surface):
        return surface.kind
    if isinstance(surface, str):
        return surface
    return str(getattr(surface, "__name__", type(surface).__name__)).strip("<>")


def _validate_surface(surface: Any, *, prefit: bool) -> Any:
    if isinstance(surface, str):
        return Surface(surface)
    if isinstance(surface, type):
        raise TypeError(f"surface must be an instance; got the class {surface.__name__}")
    if isinstance(surface, Surface) or hasattr(surface, "predict") or callable(surface):
        return surface
    methods = "predict" if prefit else "fit and predict"
    raise TypeError(
        f"surface must be one of {', '.join(map(repr, _KINDS))}, a Surface, a function or an "
        f"object with {methods}; got {type(surface).__name__} (pass predictions as offset=)"
    )


def _find_feature_indices(surface: Surface, schema: Schema) -> list[int] | None:
    if surface.features is None:
        return None
    indices: dict[str | int, int] = {name: index for index, name in enumerate(schema.names)}
    indices.update({index: index for index in range(len(schema.columns))})
    for feature in surface.features:
        if feature not in indices:
            raise ValueError(
                f"surface names the column {feature!r}, which X lacks. "
                f"{suggest_name(feature, schema.names)}"
            )
    return [indices[feature] for feature in surface.features]
