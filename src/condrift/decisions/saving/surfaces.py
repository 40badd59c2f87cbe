"""Serialization of surfaces: the parameters of a built-in one, the predictions of any other."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct, field

from condrift._typing import FloatArray
from condrift._validation.dataset import Dataset
from condrift.conditional import CDD, Surface, fit_dataset_surface, resolve_surfaces
from condrift.decisions.saving.datasets import DatasetRecord, deserialize_dataset
from condrift.decisions.saving.schema import Archive, SurfaceError

MAX_PROBE_ROWS = 256
PREDICTION_TOLERANCE = 1e-5  # of the predictions' range: covers single-precision rounding

_PICKLE_HINT = "or serialize the object with pickle"


class SurfaceRecord(Struct, omit_defaults=True):
    """Exactly one of `user_defined`, `named`, `sequence`, `name` and `kind` is set."""

    user_defined: list[str] | None = field(default=None, name="own")  # their names
    named: dict[str, SurfaceRecord] | None = None
    sequence: list[SurfaceRecord] | None = field(default=None, name="several")
    name: str | None = None  # a built-in surface given as a string
    kind: str | None = None  # a `Surface`, with the next two fields
    features: list[str | int] | None = None
    penalty: float | None = None


def has_user_surface(cdd: CDD) -> bool:
    """Return whether `cdd` has a user-defined surface, which needs the dtypes of saved rows."""
    return bool(_list_user_surfaces(cdd))


def serialize_surface(cdd: CDD, archive: Archive, reference: DatasetRecord) -> SurfaceRecord:
    """Return the record of the `surface` option of `cdd`, and add its arrays to `archive`.

    A user-defined surface must predict the same on the saved `reference` rows as it does now.
    """
    surface, prefit, names = cdd.options.surface, cdd.options.prefit, _list_user_surfaces(cdd)
    if not names:
        return _serialize_built_in(surface)
    predictions = _predict_probe_rows(surface, cdd.reference, cdd.seed, prefit=prefit)
    saved_dataset = deserialize_dataset(reference, "reference", archive)
    saved_predictions = _predict_probe_rows(surface, saved_dataset, cdd.seed, prefit=prefit)
    if not _are_predictions_close(predictions, saved_predictions):
        raise ValueError(
            f"surface {names} is not reproducible: its predictions on the saved rows differ by up "
            f"to {np.abs(predictions - saved_predictions).max():.2g}. Set its random_state and "
            f"do not let it use the frame's index, {_PICKLE_HINT}"
        )
    archive.arrays["surface"] = predictions
    return SurfaceRecord(user_defined=names)


def deserialize_surface(
    record: SurfaceRecord, archive: Archive, reference: Dataset, seed: int, *, prefit: bool
) -> Any:
    """Return the built-in surface of `record`, or `archive.surface` if it predicts as saved."""
    surface = archive.surface
    if record.user_defined is None:
        if surface is not None:
            raise SurfaceError("the file has a built-in surface; omit surface=")
        return _deserialize_built_in(record)
    names = ", ".join(map(repr, record.user_defined))
    expected = archive.get_array("surface")
    if surface is None:
        raise SurfaceError(
            f"the file was saved with your own surface ({names}), and contains no code; call "
            f"load(path, surface=...), {_PICKLE_HINT}"
        )
    try:
        actual = _predict_probe_rows(surface, reference, seed, prefit=prefit)
    except (TypeError, ValueError, AttributeError) as error:
        raise SurfaceError(f"surface= fails on the saved rows: {error}") from error
    if not _are_predictions_close(expected, actual):
        raise SurfaceError(
            f"surface= does not predict as the saved one did ({names}); pass the same surface, "
            f"{_PICKLE_HINT}"
        )
    return surface


def _list_user_surfaces(cdd: CDD) -> list[str]:
    surfaces = resolve_surfaces(cdd.options.surface, prefit=cdd.options.prefit)
    return [name for name, surface in surfaces.items() if not isinstance(surface, Surface)]


def _predict_probe_rows(surface: Any, reference: Dataset, seed: int, *, prefit: bool) -> FloatArray:
    """Return predictions for evenly spaced reference rows, with shape (rows, surfaces)."""
    features = reference.features
    probe_features = features.take(slice(None, None, math.ceil(len(features) / MAX_PROBE_ROWS)))
    members = resolve_surfaces(surface, prefit=prefit).values()
    predictors = (fit_dataset_surface(member, reference, seed, prefit=prefit) for member in members)
    return np.column_stack([predict(probe_features).T for predict in predictors])


def _are_predictions_close(expected: FloatArray, actual: FloatArray) -> bool:
    tolerance = PREDICTION_TOLERANCE * float(np.ptp(actual))
    return expected.shape == actual.shape and np.allclose(expected, actual, 1e-12, tolerance)


def _serialize_built_in(surface: Any) -> SurfaceRecord:
    match surface:
        case str():
            return SurfaceRecord(name=surface)
        case Mapping():
            return SurfaceRecord(
                named={str(name): _serialize_built_in(member) for name, member in surface.items()}
            )
        case list() | tuple():
            return SurfaceRecord(sequence=[_serialize_built_in(member) for member in surface])
    features = surface.features and [
        feature if isinstance(feature, str) else int(feature) for feature in surface.features
    ]
    penalty = None if surface.penalty is None else float(surface.penalty)
    return SurfaceRecord(kind=surface.kind, features=features, penalty=penalty)


def _deserialize_built_in(record: Any) -> Any:
    if record.named is not None:
        return {name: _deserialize_built_in(member) for name, member in record.named.items()}
    if record.sequence is not None:
        return [_deserialize_built_in(member) for member in record.sequence]
    if record.name is not None:
        return record.name
    return Surface(record.kind, record.features, record.penalty)
