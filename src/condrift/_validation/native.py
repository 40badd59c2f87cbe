"""The user's own table, which a user's model receives with its dtypes and missing values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
lazy import narwhals as nw

from condrift._typing import BoolArray, IntArray
from condrift._validation.frames import MAX_LIST_ROWS, find_columns, wrap_frame

_ARROW_VIEW_TYPES = {"string_view": "large_string", "binary_view": "large_binary"}


@dataclass(frozen=True, eq=False)
class NativeRows:
    """A lazy selection of rows from one or more frames."""

    tables: tuple[Any, ...]
    names: tuple[str, ...]  # of the selected columns
    positions: IntArray  # shape (rows, 2): the index of the table, and of the row in that table

    @classmethod
    def from_table(cls, table: Any, names: tuple[str, ...], row_count: int) -> NativeRows:
        build_positions = _build_positions if row_count > MAX_LIST_ROWS else _build_positions_cached
        return cls((table,), names, build_positions(row_count))

    @classmethod
    def from_parts(cls, parts: Sequence[NativeRows]) -> NativeRows:
        """Stack `parts`. Tables that no selected row refers to are released."""
        tables: list[Any] = []
        positions = []
        for part in parts:
            used_indices, table_indices = np.unique(part.positions[:, 0], return_inverse=True)
            positions.append(np.column_stack([table_indices + len(tables), part.positions[:, 1]]))
            tables += [part.tables[index] for index in used_indices]
        return cls(tuple(tables) or parts[0].tables, parts[0].names, np.concatenate(positions))

    def take(self, selection: IntArray | BoolArray | slice) -> NativeRows:
        return NativeRows(self.tables, self.names, self.positions[selection])

    def copy(self) -> NativeRows:
        """Return the same rows in new tables, which later changes by the user do not affect."""
        table_indices, row_indices = self.positions.T
        positions, tables = self.positions.copy(), []
        for index, table in enumerate(self.tables):
            selected_indices = np.flatnonzero(table_indices == index)
            positions[selected_indices, 1] = np.arange(len(selected_indices))
            columns = select_columns(table, list(self.names), "X")
            tables.append(_take_frame_rows(columns, row_indices[selected_indices]))
        return NativeRows(tuple(tables), self.names, positions)

    def collect_frame(self, backend: str) -> Any:
        """Return the rows as one frame of the library `backend`."""
        tables = self.copy().tables
        parts = [_convert_backend(table, backend) for table in filter(len, tables)] or tables[:1]
        if len(parts) == 1:
            return parts[0]
        order = np.argsort(self.positions[:, 0], kind="stable")
        return _take_frame_rows(_concatenate_frames(parts), np.argsort(order))

    def __reduce__(self) -> tuple[Any, ...]:
        compact = self.copy()  # a batch must not carry its whole source table to a worker
        return NativeRows, (compact.tables, compact.names, compact.positions)


def get_column_names(X: Any) -> list[Any] | None:
    """Return the column names of a frame, or None for anything else."""
    frame = wrap_frame(X, "X")
    return None if frame is None or frame.is_series else list(frame.names)


def select_columns(X: Any, names: list[Any] | None, subject: str) -> Any:
    """Return the columns `names` of a frame, in that order. Without names, return `X`."""
    frame = None if names is None else wrap_frame(X, subject)
    if names is None or frame is None or frame.is_series:
        return X
    indices = find_columns([str(name) for name in names], frame.index_columns(subject), subject)
    if indices == list(range(len(frame.names))):
        return frame.native
    return frame.wrapped[:, indices].to_native()


def take_native_rows(X: Any, row_indices: IntArray) -> Any:
    """Return rows of a frame as a frame, and rows of anything else as an array."""
    frame = wrap_frame(X, "X")
    if frame is None or frame.is_series:
        return np.asarray(X)[row_indices]
    return _take_frame_rows(frame.native, row_indices)


def _build_positions(row_count: int) -> IntArray:
    positions = np.zeros((row_count, 2), np.int64)
    positions[:, 1] = np.arange(row_count)
    positions.flags.writeable = False
    return positions


_build_positions_cached = lru_cache(maxsize=16)(_build_positions)


def _take_frame_rows(table: Any, row_indices: IntArray) -> Any:
    if nw.dependencies.is_pandas_dataframe(table):
        return table.take(row_indices)
    if nw.dependencies.is_pyarrow_table(table):  # Arrow's `take` has no kernel for view types
        for index, field in enumerate(table.schema):
            if plain_type := _ARROW_VIEW_TYPES.get(str(field.type)):
                table = table.set_column(index, field.name, table.column(index).cast(plain_type))
    return nw.from_native(table, eager_only=True)[row_indices].to_native()


def _convert_backend(table: Any, backend: str) -> Any:
    frame = nw.from_native(table, eager_only=True)
    if frame.implementation.value == backend:
        return table
    convert = {"polars": frame.to_polars, "pyarrow": frame.to_arrow}.get(backend, frame.to_pandas)
    return convert()


def _concatenate_frames(tables: Sequence[Any]) -> Any:
    """Stack frames of one library, promoting dtypes that differ, such as integer and float."""
    first = nw.from_native(tables[0], eager_only=True)
    library = first.implementation.to_native_namespace()
    if first.implementation.is_polars():
        return library.concat(tables, how="vertical_relaxed")
    if first.implementation.is_pyarrow():
        return library.concat_tables(tables, promote_options="permissive")
    # pandas converts categoricals with different categories to objects.
    categorical = [name for name, dtype in tables[0].dtypes.items() if dtype == "category"]
    return library.concat(tables).astype(dict.fromkeys(categorical, "category"))
