"""Access to the columns of a data frame or series of any library.

narwhals reads every column. Its wrappers take 15 to 55 µs per column, which is more than a small
test spends on that column, so `get_plain_values` reads numbers and text from the library itself.
"""

import sys
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import narwhals as nw

type Factors = tuple[NDArray[np.integer], list[Any]]  # codes (-1 for missing) and their labels

MAX_LIST_ROWS = 2_000  # up to this length, a dict encodes labels faster than a frame library does


class Frame:
    """An eager frame that narwhals supports. Columns are addressed by index."""

    def __init__(self, native: Any, backend: str, names: list[Any], row_count: int) -> None:
        self.native, self.backend, self.names, self.row_count = native, backend, names, row_count
        self.is_series = False

    @cached_property
    def wrapped(self) -> nw.DataFrame[Any]:
        frame: nw.DataFrame[Any] = nw.from_native(self.native, eager_only=True)
        return frame

    def index_columns(self, subject: str) -> dict[str, int]:
        """Map the text of each column name to its index. Raise if a name is repeated."""
        index_by_name = {str(name): index for index, name in enumerate(self.names)}
        if len(index_by_name) < len(self.names):
            name = Counter(map(str, self.names)).most_common(1)[0][0]
            raise ValueError(f"{subject} has more than one column named {name!r}")
        return index_by_name

    def get_series(self, index: int) -> nw.Series[Any]:
        return self.wrapped.get_column(self.names[index])

    def get_plain_columns(self, indices: Iterable[int]) -> list[Any]:
        """Return `get_plain_values` of each of `indices`."""
        return [self.get_plain_values(index) for index in indices]

    def get_plain_values(self, index: int) -> NDArray[Any] | list[Any] | None:
        """Return a numeric column as an array, a short one of labels as a list, or else None."""
        return None

    def get_plain_matrix(self) -> NDArray[Any] | None:
        """Return all columns as one matrix if their dtypes are plain numbers, or else None."""
        return None

    def get_numbers(self, index: int) -> NDArray[Any] | None:
        """Return a column of a numeric dtype, with NaN for null; None for any other dtype."""
        values = self.get_plain_values(index)
        if values is not None:
            return None if isinstance(values, list) else values
        series = self.get_series(index)
        if series.dtype in (nw.Decimal, nw.Int128, nw.UInt128):  # NumPy has no such dtype
            series = series.cast(nw.Float64)
        return series.to_numpy() if series.dtype.is_numeric() else None

    def is_categorical(self, index: int) -> bool:
        return self.get_series(index).dtype in (nw.Categorical, nw.Enum)

    def factorize_text(self, index: int) -> Factors | None:
        """Factorize a column of text with the library's own routine, if it has one."""
        return None


class _PandasFrame(Frame):
    def get_plain_values(self, index: int) -> Any:
        # Every public accessor builds a Series, which takes 12 times as long.
        values = self.native._get_column_array(index)
        kind, is_array = values.dtype.kind, isinstance(values, np.ndarray)
        if is_array and kind in "fiu":
            return values
        if kind not in "bOU" or self.row_count > MAX_LIST_ROWS:
            return None
        if hasattr(values, "categories"):  # its own `tolist` loops in Python
            labels = np.fromiter([*values.categories.tolist(), None], object)
            return labels[values.codes].tolist()
        return (values if is_array else np.asarray(values, object)).tolist()

    def get_plain_matrix(self) -> Any:
        matrix = self.native.to_numpy()
        return matrix if matrix.dtype.kind in "fiu" else None

    def factorize_text(self, index: int) -> Factors:
        codes, labels = self.native.iloc[:, index].factorize()
        return codes, labels.tolist()


class _PolarsFrame(Frame):
    def get_plain_columns(self, indices: Iterable[int]) -> list[Any]:
        columns = self.native.get_columns()
        return [self._convert_series(columns[index]) for index in indices]

    def get_plain_values(self, index: int) -> Any:
        return self._convert_series(self.native.to_series(index))

    def get_plain_matrix(self) -> Any:
        if len(self.names) < _MIN_POLARS_MATRIX_COLUMNS:
            return None
        dtype_names = {dtype_class.__name__ for dtype_class in set(map(type, self.native.dtypes))}
        return self.native.to_numpy() if dtype_names <= _POLARS_NUMBERS else None

    def factorize_text(self, index: int) -> Factors:
        column, polars = self.native.to_series(index), sys.modules["polars"]
        labels = column.unique().drop_nulls().to_list()
        codes = column.cast(polars.Enum(labels)).to_physical()
        return codes.cast(int).fill_null(-1).to_numpy(), labels

    def _convert_series(self, column: Any) -> Any:
        dtype_name = type(column.dtype).__name__
        if dtype_name in _POLARS_NUMBERS:
            return column.to_numpy()
        if dtype_name in _POLARS_LABELS and self.row_count <= MAX_LIST_ROWS:
            return column.to_list()
        return None


class _ArrowFrame(Frame):
    def get_plain_values(self, index: int) -> Any:
        column = self.native.column(index)
        dtype_name = str(column.type)
        if dtype_name in _ARROW_NUMBERS:
            return column.to_numpy()
        if dtype_name in _ARROW_LABELS and self.row_count <= MAX_LIST_ROWS:
            return column.to_pylist()
        return None

    def factorize_text(self, index: int) -> Factors | None:
        column = self.native.column(index)
        if str(getattr(column.type, "value_type", column.type)) not in ("string", "large_string"):
            return None
        # An existing dictionary may hold nulls and unused labels, so it is rebuilt.
        encoded = column.cast("large_string").combine_chunks().dictionary_encode()
        codes = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
        return codes.to_numpy(), encoded.dictionary.to_pylist()


_MIN_POLARS_MATRIX_COLUMNS = 32  # fewer columns are read faster one by one
_POLARS_NUMBERS = {"Float32", "Float64"} | {
    f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)
}
_POLARS_LABELS = {"String", "Categorical", "Enum", "Boolean"}
_ARROW_NUMBERS = {"float", "double"} | {name.lower() for name in _POLARS_NUMBERS}
_ARROW_LABELS = {"string", "large_string", "string_view", "bool"}


def wrap_frame(table: Any, subject: str) -> Frame | None:
    """Wrap a frame, a series or an Arrow stream. Return None for anything else."""
    if isinstance(table, (np.ndarray, list, tuple)):
        return None
    if _is_instance(table, "pandas", "DataFrame"):
        return _PandasFrame(table, "pandas", table.columns.tolist(), len(table))
    if _is_instance(table, "polars", "DataFrame"):
        return _PolarsFrame(table, "polars", table.columns, table.height)
    if _is_instance(table, "pyarrow", "Table"):
        return _ArrowFrame(table, "pyarrow", table.schema.names, table.num_rows)
    wrapped = nw.from_native(table, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.Series):
        frame = wrap_frame(wrapped.to_frame().to_native(), subject)
        assert frame is not None
        frame.is_series = True
        return frame
    if isinstance(wrapped, nw.DataFrame):
        native, backend = wrapped.to_native(), wrapped.implementation.value
        return Frame(native, backend, wrapped.columns, len(wrapped))
    if hasattr(table, "__arrow_c_stream__"):
        stream_backend: Any = "pyarrow" if find_spec("pyarrow") else "polars"
        return wrap_frame(nw.from_arrow(table, backend=stream_backend).to_native(), subject)
    if isinstance(wrapped, nw.LazyFrame):
        raise TypeError(f"{subject} is a lazy frame; collect it first")
    return None


def _is_instance(table: object, module_name: str, class_name: str) -> bool:
    """Check the type of `table` without importing its library, which is optional."""
    return isinstance(table, getattr(sys.modules.get(module_name), class_name, ()))


def find_columns(names: Collection[str], index_by_name: dict[str, int], subject: str) -> list[int]:
    """Return the index of each of `names`. Raise if `subject` lacks one."""
    try:
        return [index_by_name[name] for name in names]
    except KeyError as error:
        raise ValueError(
            f"{subject} lacks the column {error.args[0]!r}; it has {list(index_by_name)}"
        ) from None


def match_columns(table: Any, subject: str, other: Any, other_subject: str) -> list[int] | None:
    """Return the index in `table` of each column of `other`; None unless both are frames."""
    frame, other_frame = wrap_frame(table, subject), wrap_frame(other, other_subject)
    if frame is None or other_frame is None:
        return None
    names = other_frame.index_columns(other_subject)
    return find_columns(names, frame.index_columns(subject), subject)


def check_index_alignment(subject: str, **arguments: object) -> None:
    """Raise if two pandas `arguments` have the same unique index labels in different orders.

    Rows are paired by position, so such arguments would pair unrelated rows.
    """
    first_name, first_index = "", None
    for name, argument in arguments.items():
        index: Any = getattr(argument, "index", None)
        if not hasattr(index, "equals"):
            continue
        if first_index is None:
            first_name, first_index = name, index
        elif (
            not index.equals(first_index)
            and len(index) == len(first_index)
            and index.is_unique
            and set(index) == set(first_index)
        ):
            raise ValueError(
                f"{subject}: {first_name} and {name} have the same index labels in different "
                f"orders. Pass {name}.loc[{first_name}.index] to pair rows by label, or "
                f"{name}.to_numpy() to pair them by position"
            )
