"""Conversion of the arguments of one row to those of a batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import narwhals as nw

from condrift._validation.features import Schema


def convert_single_row(X: Any, schema: Schema) -> Any | None:
    """Return `X` as a table of one row, or None if it is a table already.

    A row is a mapping or a pandas Series from column names to scalars, a vector with one value
    per column, or a scalar if there is one column.
    """
    if isinstance(X, Mapping) or (getattr(X, "ndim", None) == 1 and hasattr(X, "items")):
        values = {str(name): value for name, value in X.items()}
        if schema.backend and all(
            name in values and np.ndim(values[name]) == 0 for name in schema.names
        ):
            return _build_frame([values[name] for name in schema.names], schema)
        if isinstance(X, Mapping):
            return None
    if isinstance(X, (list, tuple)):
        is_vector = len(X) > 0 and np.ndim(X[0]) == 0
    else:
        is_vector = getattr(X, "ndim", None) == 1
    if np.isscalar(X):
        row = [X]
    elif is_vector and len(X) == len(schema.columns) > 1:
        row = list(X)
    else:
        return None
    return _build_frame(row, schema) if schema.backend and len(row) == len(schema.names) else [row]


def convert_single_value(value: Any) -> Any:
    """Return the scalar, or the class probabilities, of one row with a leading axis."""
    if value is None or np.shape(value)[:1] == (1,):
        return value
    return [value] if np.ndim(value) == 0 else np.asarray(value)[None]


def _build_frame(row: list[Any], schema: Schema) -> Any:
    backend: Any = schema.backend
    columns: dict[str, Any] = {name: [value] for name, value in zip(schema.names, row, strict=True)}
    return nw.from_dict(columns, backend=backend).to_native()
