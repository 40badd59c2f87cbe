"""The dtypes and labels from which a user's frame is rebuilt out of the encoded features."""

import math
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
lazy import narwhals as nw

from condrift._typing import FloatArray
from condrift._validation.arrays import is_missing
from condrift._validation.features import Features

# A subclass precedes its base class. A label of any other type is saved as text.
_LABEL_TYPES = {
    label_type.__name__: label_type
    for label_type in (bool, int, float, Decimal, datetime, date, time, timedelta, str)
}


class LabelsRecord(Struct):
    """Python values of one type, with None for a missing one."""

    type: str
    values: list[Any]


class DtypeRecord(Struct, omit_defaults=True):
    """One column of a frame."""

    name: str | int | float | bool
    dtype: str  # as pandas names it; for other libraries, as narwhals does
    parameters: dict[str, Any]  # of the narwhals dtype
    labels: LabelsRecord | None  # one per distinct encoded value; None if those are the values
    missing_is_nan: bool
    categories: LabelsRecord | None = None  # all that a pandas dtype declares
    ordered: bool = False


def serialize_labels(labels: Sequence[Any]) -> LabelsRecord:
    labels = [None if is_missing(label) else _convert_scalar(label) for label in labels]
    valid_labels = [label for label in labels if label is not None]
    for name, label_type in _LABEL_TYPES.items():
        if all(isinstance(label, label_type) for label in valid_labels):
            values = msgspec.to_builtins(labels, enc_hook=lambda label: label.isoformat())
            return LabelsRecord(name, values)
    if all(isinstance(label, (int, float)) for label in valid_labels):
        return LabelsRecord("float", labels)
    return LabelsRecord("str", [None if label is None else str(label) for label in labels])


def deserialize_labels(record: LabelsRecord) -> list[Any]:
    label_type: Any = _LABEL_TYPES.get(record.type)
    if label_type is None:
        raise ValueError(f"labels have the unknown type {record.type!r}")
    return msgspec.convert(record.values, list[label_type | None])


def serialize_dtypes(features: Features) -> list[DtypeRecord]:
    """Return what `rebuild_frame` needs beside `features.values`."""
    frame = nw.from_native(features.to_native(), eager_only=True)
    return [
        _serialize_dtype(series, values, is_numeric=column.categories is None)
        for series, values, column in zip(
            frame.iter_columns(), features.values.T, features.schema.columns, strict=True
        )
    ]


def rebuild_frame(features: Features, records: Sequence[DtypeRecord]) -> Any:
    """Return the frame that `features` encode, with a default index."""
    backend: Any = features.schema.backend
    implementation = nw.Implementation.from_backend(backend)
    columns = {
        record.name: _rebuild_column(values, record, implementation)
        for record, values in zip(records, features.values.T, strict=True)
    }
    library = implementation.to_native_namespace()
    return library.table(columns) if implementation.is_pyarrow() else library.DataFrame(columns)


def _serialize_dtype(series: nw.Series[Any], values: FloatArray, is_numeric: bool) -> DtypeRecord:
    first_rows = np.unique(values, return_index=True)[1]
    labels = series[first_rows].to_list()
    is_exact = series.dtype.is_float() or (
        series.dtype.is_integer() and not (np.abs(values) >= 2**53).any()
    )
    name = _convert_scalar(series.name)
    record = DtypeRecord(
        name=name if isinstance(name, (int, float)) else str(name),
        dtype=type(series.dtype).__name__,
        parameters={
            key: getattr(series.dtype, key)
            for key in ("time_unit", "time_zone", "categories", "precision", "scale")
            if hasattr(series.dtype, key)
        },
        labels=None if is_numeric and is_exact else serialize_labels(labels),
        missing_is_nan=any(isinstance(label, float) and math.isnan(label) for label in labels),
    )
    if series.implementation.is_pandas_like():
        dtype = series.to_native().dtype
        record.dtype, record.parameters = str(dtype), {}
        if record.dtype == "category":
            record.categories = serialize_labels(dtype.categories.tolist())
            record.ordered = bool(dtype.ordered)
    return record


def _rebuild_column(
    values: FloatArray, record: DtypeRecord, implementation: nw.Implementation
) -> Any:
    uniques, indices = np.unique(values, return_inverse=True)
    if record.labels is not None:
        labels = deserialize_labels(record.labels)
    else:
        number_type = int if "int" in record.dtype.lower() else float
        labels = [None if math.isnan(value) else number_type(value) for value in uniques.tolist()]
    if len(labels) != len(uniques):
        raise ValueError(
            f"column {record.name!r} has {len(labels)} labels for {len(uniques)} codes"
        )
    if record.missing_is_nan:
        labels = [math.nan if label is None else label for label in labels]
    elements = [labels[index] for index in indices.tolist()]

    library = implementation.to_native_namespace()
    if implementation.is_pandas_like():
        if record.categories is None:
            return library.Series(elements, dtype=record.dtype)
        categories = deserialize_labels(record.categories)
        return library.Series(library.Categorical(elements, categories, record.ordered))
    if implementation.is_pyarrow() and record.dtype == "Categorical":
        return library.array(elements).dictionary_encode()
    dtype_class = getattr(nw.dtypes, record.dtype, None)
    if not (isinstance(dtype_class, type) and issubclass(dtype_class, nw.dtypes.DType)):
        raise ValueError(f"column {record.name!r} has the unknown dtype {record.dtype!r}")
    dtype = None if dtype_class is nw.Unknown else dtype_class(**record.parameters)
    backend: Any = implementation
    return nw.new_series("", elements, dtype, backend=backend).to_native()


def _convert_scalar(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
