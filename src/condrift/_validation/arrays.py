"""Conversion of array-likes to float64 arrays. A missing value becomes NaN."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from condrift._typing import BoolArray, FloatArray, IntArray
from condrift._validation.frames import Frame, wrap_frame
from condrift._validation.parameters import MAX_COLUMNS, MAX_ROWS, check_limit

_FLOAT64 = np.dtype(np.float64)


def convert_to_floats(values: object, name: str, *, max_columns: int = MAX_COLUMNS) -> FloatArray:
    """Return a C-ordered float64 array of 1 or 2 dimensions, which may share memory with `values`.

    `name` identifies the argument in error messages.
    """
    if type(values) is np.ndarray and values.dtype is _FLOAT64 and values.strides == (8,):
        check_limit(name, len(values), "rows", MAX_ROWS)
        return values
    array = _convert_to_array(values, name)
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array of numbers; got {type(values).__name__}")
    if array.ndim > 2:
        raise ValueError(f"{name} must have one or two dimensions; got shape {array.shape}")
    check_limit(name, len(array), "rows", MAX_ROWS)
    if array.ndim == 2:
        check_limit(name, array.shape[1], "columns", max_columns)
    if array.dtype.kind == "O":
        numbers = [convert_to_float(element, name) for element in array.flat]
        array = np.array(numbers).reshape(array.shape)
    elif array.dtype.kind not in "fiub":
        description = "text" if array.dtype.kind in "UST" else array.dtype
        raise TypeError(f"{name} must hold real numbers; got {description}")
    floats = np.ascontiguousarray(array, dtype=np.float64)
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        return np.where(np.ma.getmaskarray(values), np.nan, floats)
    return floats


def convert_to_vector(values: object, name: str, row_count: int | None = None) -> FloatArray:
    """Return a float64 array of shape (row_count,). A single column is accepted."""
    array = convert_to_floats(values, name)
    if array.ndim == 2:
        if array.shape[1] != 1:
            raise ValueError(f"{name} must have one number per row; got shape {array.shape}")
        array = array[:, 0]
    if row_count is not None:
        check_length(name, len(array), row_count)
    return array


def convert_to_float(value: Any, name: str) -> float:
    """Convert one Python object. Text is an error, even if it would parse as a number."""
    if isinstance(value, (str, bytes)):
        raise TypeError(f"{name} must hold real numbers; got the text {value!r}")
    try:
        return np.nan if is_missing(value) else float(value)
    except TypeError, ValueError, OverflowError:
        raise TypeError(f"{name} must hold real numbers; got {type(value).__name__}") from None


def take_array_rows(array: FloatArray, selection: IntArray | BoolArray | slice) -> FloatArray:
    """Return `array[selection]`. For indices, `take` is three times as fast as indexing."""
    if isinstance(selection, slice) or selection.dtype == bool or not array.flags.c_contiguous:
        return array[selection]
    return array.take(selection, 0)


def factorize_labels(values: Sequence[Hashable], name: str) -> tuple[IntArray, list[Any]]:
    """Return codes (-1 for a missing value) and the distinct labels in order of appearance."""
    try:
        code_by_label = dict.fromkeys(values, -1)
    except TypeError:
        raise TypeError(f"{name} must hold scalar labels, such as text or numbers") from None
    labels = [label for label in code_by_label if type(label) is str or not is_missing(label)]
    code_by_label.update(zip(labels, range(len(labels)), strict=True))
    return np.fromiter(map(code_by_label.__getitem__, values), np.int64, len(values)), labels


def check_length(name: str, length: int, row_count: int) -> None:
    if length != row_count:
        raise ValueError(f"{name} has {length:,} rows, but the features have {row_count:,}")


def is_all_finite(values: FloatArray) -> bool:
    # On a small array, counting takes a third of the time of `all`.
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)


def check_finite(values: FloatArray, subject: str, advice: str = "fill or drop them") -> None:
    """Raise if `values` holds NaN or infinity. `advice` ends the message for NaN."""
    if is_all_finite(values):
        return
    if values.ndim == 2:
        column = int(np.isfinite(values).all(axis=0).argmin())
        values, subject = values[:, column], f"{subject}: column {column}"
    check_no_invalid_rows(np.isinf(values), subject, "infinite", "correct or drop such rows")
    check_no_invalid_rows(np.isnan(values), subject, "missing", advice)


def check_no_invalid_rows(is_invalid: BoolArray, subject: str, adjective: str, advice: str) -> None:
    """Raise a ValueError with the count of invalid rows and the index of the first, if any."""
    if invalid_count := int(np.count_nonzero(is_invalid)):
        raise ValueError(
            f"{subject} has {invalid_count:,} {adjective} value{'s' * (invalid_count != 1)} "
            f"(first at row {is_invalid.argmax()}); {advice}"
        )


def _convert_to_array(values: object, name: str) -> NDArray[Any]:
    has_numpy_dtype = isinstance(getattr(values, "dtype", None), np.dtype)
    frame = None if has_numpy_dtype else wrap_frame(values, name)
    if frame is not None and frame.names:
        columns = [_get_column_array(frame, index) for index in range(len(frame.names))]
        return columns[0] if frame.is_series else np.array(columns).T
    try:
        return np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length") from None


def _get_column_array(frame: Frame, index: int) -> NDArray[Any]:
    numbers = frame.get_numbers(index)
    if numbers is not None:
        return numbers
    return np.fromiter(frame.get_series(index).to_list(), object, frame.row_count)


def is_missing(value: object) -> bool:
    # pandas.NA has no truth value, and pandas is optional, so it is recognized by name.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)
