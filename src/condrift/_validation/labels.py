"""Labels and groups as integer codes. A missing label has code -1."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import narwhals as nw

from condrift._typing import IntArray
from condrift._validation.arrays import check_length, factorize_labels
from condrift._validation.frames import MAX_LIST_ROWS, Factors, Frame, wrap_frame

_MIN_VECTORIZED_ROWS = 300  # below this length, a dict is faster than NumPy


@dataclass(frozen=True)
class Groups:
    """A partition of rows by label."""

    labels: list[Any]  # distinct, in order of first appearance
    codes: IntArray  # per row, the index in `labels`; -1 for a missing label
    row_indices: list[IntArray]  # per label, in increasing order


def split_rows_by_group(
    groups: object, name: str, row_count: int, *, allow_missing: bool = False
) -> Groups:
    """Partition `row_count` rows by the labels in `groups`; `name` is used in error messages.

    A row with a missing label is in no group if `allow_missing`, and an error otherwise.
    """
    codes, labels = encode_labels(groups, name, row_count)
    group_sizes = np.bincount(codes + 1, minlength=1)
    if group_sizes[0] and not allow_missing:
        raise ValueError(
            f"{name} has missing labels (first at row {codes.argmin()}); "
            'fill them or pass nan_policy="omit"'
        )
    if not labels:
        raise ValueError(f"{name} has no label in any row")
    # NumPy's stable sort is a radix sort for integers of up to 16 bits.
    order = np.argsort(codes.astype(np.min_scalar_type(-len(labels))), kind="stable")
    return Groups(labels, codes, np.split(order, group_sizes.cumsum()[:-1])[1:])


def encode_labels(values: Any, name: str, row_count: int) -> tuple[IntArray, list[Any]]:
    """Return a code per row, and the distinct labels in order of first appearance."""
    frame = wrap_frame(values, name)
    if frame is not None and len(frame.names) == 1:
        check_length(name, frame.row_count, row_count)
        series = frame.get_series(0)
        numbers = None if series.null_count() else frame.get_plain_values(0)
        if not isinstance(numbers, np.ndarray) and not series.dtype.is_temporal():
            codes, labels = factorize_column(frame, 0, name)
            renumbered, first_rows = _renumber_by_appearance(codes, len(labels))
            return renumbered, [labels[code] for code in codes[first_rows].tolist()]
        values = series.to_numpy()
    elif type(values) is not np.ndarray and hasattr(values, "tolist"):
        values = values.tolist()  # `asarray` would drop a mask and round nullable integers
    array = np.asarray(values, dtype=object if isinstance(values, (list, tuple)) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} must have one label per row; got shape {array.shape}")
    check_length(name, len(array), row_count)
    return _factorize_array(array, name)


def factorize_column(frame: Frame, index: int, name: str) -> Factors:
    """Return the codes of one column, and the labels that occur in it, in any order."""
    values = frame.get_plain_values(index)
    if isinstance(values, list):
        return factorize_labels(values, name)
    series = frame.get_series(index)
    if frame.row_count > MAX_LIST_ROWS and series.dtype in (nw.String, nw.Categorical, nw.Enum):
        factors = frame.factorize_text(index)
        if factors is not None:
            return factors
    if series.dtype == nw.Boolean and not series.null_count():
        return _factorize_array(series.to_numpy(), name)
    return factorize_labels(series.to_list(), name)


def _factorize_array(array: NDArray[Any], name: str) -> tuple[IntArray, list[Any]]:
    if array.dtype.kind == "M":  # `tolist` would convert nanoseconds to integers
        array = array.astype("datetime64[us]")
    if len(array) < _MIN_VECTORIZED_ROWS or array.dtype.kind == "O":
        return factorize_labels(array.tolist(), name)
    if (offsets := _compute_integer_offsets(array)) is not None:
        codes, first_rows = _renumber_by_appearance(offsets, int(offsets.max()) + 1)
        return codes, array[first_rows].tolist()
    # Groups are often contiguous, so only the first label of each run is hashed.
    run_starts = np.r_[0, np.flatnonzero(array[1:] != array[:-1]) + 1]
    codes, labels = factorize_labels(array[run_starts].tolist(), name)
    return np.repeat(codes, np.diff(run_starts, append=len(array))), labels


def _compute_integer_offsets(array: NDArray[Any]) -> IntArray | None:
    """Return `array` minus its minimum if it holds integers in a range up to its length."""
    if array.dtype.kind not in "biuf":
        return None
    minimum, maximum = float(array.min()), float(array.max())
    if not (-(2**53) < minimum <= maximum < 2**53 and maximum - minimum <= len(array)):
        return None
    integers = array.astype(np.int64, copy=False)
    if array.dtype.kind == "f" and not np.array_equal(integers, array):
        return None
    return integers - int(minimum)


def _renumber_by_appearance(
    codes: NDArray[np.integer], code_count: int
) -> tuple[IntArray, IntArray]:
    """Return `codes` renumbered in order of appearance, and the first row of each new code."""
    row_count = len(codes)
    first_rows = np.full(code_count + 1, row_count)  # code -1 indexes the last element
    np.minimum.at(first_rows, codes, np.arange(row_count))
    first_rows = np.sort(first_rows[:-1][first_rows[:-1] < row_count])
    new_codes = np.full(code_count + 1, -1)
    new_codes[codes[first_rows]] = np.arange(len(first_rows))
    return new_codes[codes], first_rows
