"""A table of features as one float64 matrix, with categories as codes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
lazy import narwhals as nw

from condrift._typing import BoolArray, FloatArray, IntArray
from condrift._validation.arrays import take_array_rows
from condrift._validation.native import NativeRows

MISSING_CATEGORY = "<missing>"


@dataclass(frozen=True)
class Column:
    """A numeric column, or a categorical one with the text of each category."""

    name: str
    categories: tuple[str, ...] | None = None
    # Whether the numbers are dates or durations in days; None if that is unknown.
    is_temporal: bool | None = field(default=None, compare=False)

    @cached_property
    def code_by_label(self) -> dict[object, int]:
        """The code of each category's text, of None for `MISSING_CATEGORY`, and of Booleans."""
        codes: dict[object, int] = {text: code for code, text in enumerate(self.categories or ())}
        if MISSING_CATEGORY in codes:
            codes[None] = codes.pop(MISSING_CATEGORY)
        return codes | {flag: codes[str(flag)] for flag in (False, True) if str(flag) in codes}

    @property
    def missing_code(self) -> int | None:
        return self.code_by_label.get(None)


@dataclass(frozen=True)
class Schema:
    """The columns of a table. `backend` is the frame's library, or None for an array."""

    columns: tuple[Column, ...]
    backend: str | None = None

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def categorical_indices(self) -> tuple[int, ...]:
        return tuple(
            index for index, column in enumerate(self.columns) if column.categories is not None
        )

    @cached_property
    def has_categories(self) -> bool:
        return bool(self.categorical_indices)

    @cached_property
    def has_only_numbers(self) -> bool:
        return not (self.has_categories or any(column.is_temporal for column in self.columns))

    @cached_property
    def missing_codes(self) -> dict[int, int]:
        """The code of `MISSING_CATEGORY`, by the index of each column that has it."""
        return {
            index: column.missing_code
            for index, column in enumerate(self.columns)
            if column.categories is not None and column.missing_code is not None
        }


@dataclass(frozen=True)
class Features:
    """`values` has shape (rows, columns). A categorical column holds indices of its categories.

    A missing number is NaN. A missing category has the code of `MISSING_CATEGORY`.
    """

    values: FloatArray
    schema: Schema
    native: NativeRows | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, selection: IntArray | BoolArray | slice) -> Features:
        native = None if self.native is None else self.native.take(selection)
        return Features(take_array_rows(self.values, selection), self.schema, native)

    def copy(self) -> Features:
        """Return features that share no memory with the user's table."""
        native = None if self.native is None else self.native.copy()
        return Features(self.values.copy(), self.schema, native)

    def find_missing(self) -> BoolArray:
        """Return a mask of shape (rows, columns) of the missing numbers and categories."""
        is_missing = np.isnan(self.values)
        for index, code in self.schema.missing_codes.items():
            is_missing[:, index] = self.values[:, index] == code
        return is_missing

    def to_native(self) -> Any:
        """Return the rows for a user's model: a new array, or a frame of the reference's library.

        The frame has the user's dtypes. If that frame is not available, categories are text.
        """
        backend: Any = self.schema.backend
        if backend is None:
            return self.values.copy()
        if self.native is not None:
            return self.native.collect_frame(backend)
        columns: dict[str, Any] = {}
        for column, values in zip(self.schema.columns, self.values.T, strict=True):
            columns[column.name] = values
            if column.categories is not None:
                labels = [None if text == MISSING_CATEGORY else text for text in column.categories]
                columns[column.name] = [labels[code] for code in values.astype(int).tolist()]
        return nw.from_dict(columns, backend=backend).to_native()

    def encode_one_hot(self, schema: Schema | None = None) -> FloatArray:
        """Return numeric columns unchanged, and an indicator for each category of `schema`."""
        schema = schema or self.schema
        if not schema.has_categories:
            return self.values
        blocks = [
            values[:, None]
            if column.categories is None
            else values[:, None] == np.arange(len(column.categories))
            for column, values in zip(schema.columns, self.values.T, strict=True)
        ]
        return np.hstack(blocks, dtype=np.float64)


@lru_cache(maxsize=16)
def build_array_schema(column_count: int) -> Schema:
    return Schema(tuple(Column(f"x{index}") for index in range(column_count)))


def concatenate_features(parts: Sequence[Features]) -> Features:
    """Stack features that were read against one schema and may have appended categories to it."""
    schema, values = parts[0].schema, np.concatenate([part.values for part in parts])
    if any(part.schema is not schema for part in parts):
        columns = list(schema.columns)
        for index, column in enumerate(columns):
            if column.categories is not None:
                part_categories = [part.schema.columns[index].categories or () for part in parts]
                categories = max(part_categories, key=len)
                if any(labels != categories[: len(labels)] for labels in part_categories):
                    codes = [part.values[:, index] for part in parts]
                    values[:, index], categories = concatenate_codes(codes, part_categories)
                if categories != column.categories:
                    columns[index] = Column(column.name, categories)
        schema = Schema(tuple(columns), schema.backend)
    native_parts = [part.native for part in parts if part.native is not None]
    native = NativeRows.from_parts(native_parts) if len(native_parts) == len(parts) else None
    return Features(values, schema, native)


def concatenate_codes[T](
    part_codes: Sequence[FloatArray], part_labels: Sequence[tuple[T, ...]]
) -> tuple[FloatArray, tuple[T, ...]]:
    """Return the codes of all parts in the union of their labels, and that union. NaN stays."""
    code_by_label: dict[T, int] = {}
    recoded = []
    for codes, labels in zip(part_codes, part_labels, strict=True):
        new_codes = [code_by_label.setdefault(label, len(code_by_label)) for label in labels]
        indices = np.nan_to_num(codes, nan=-1).astype(np.int64)
        recoded.append(np.array([*new_codes, np.nan])[indices])
    return np.concatenate(recoded), tuple(code_by_label)
