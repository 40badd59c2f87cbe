"""The rows that a command analyzes."""

from argparse import ArgumentTypeError
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from condrift._formatting import format_number
from condrift._typing import BoolArray, IntArray
from condrift.cli.argument_types import DateArray, DateRange, parse_date_range
from condrift.cli.readers.table import Table

_KEYWORD_ROLES = ("offset", "clusters", "sample_weight", "exposure")


@dataclass(frozen=True)
class Dataset:
    """Features and the other columns of a subset of the rows of `table`.

    Numeric features are Float64 and categorical features are Enum. `columns` maps roles to
    arrays: "table_index" (the row's index in `table`), "y" (numbers, or the text of classes), and
    those of "offset", "clusters", "sample_weight", "exposure", "date" and "index" that the options
    name. If `log`, "y" and "offset" are logarithms. `deflate_outcome` applies the price index.
    """

    table: Table
    X: pl.DataFrame
    columns: dict[str, Any]
    log: bool
    group_column: str | None
    invalid_indices: IntArray  # into `table`: the rows excluded for a missing or invalid value

    def __len__(self) -> int:
        return len(self.X)

    @property
    def y(self) -> NDArray[Any]:
        return np.asarray(self.columns["y"])

    @property
    def dates(self) -> DateArray:
        return np.asarray(self.columns["date"])

    @property
    def groups(self) -> pl.Series:
        assert self.group_column is not None
        return self.table.read_labels(self.group_column).gather(self.columns["table_index"])

    @property
    def notes(self) -> list[str]:
        """The messages about the input, shared by all subsets. Callers append to it."""
        return self.table.notes

    @property
    def row_arguments(self) -> dict[str, Any]:
        """The per-row keyword arguments of `CDD.fit`, `CDD.test`, `screen` and `Monitor.update`."""
        return {role: self.columns[role] for role in _KEYWORD_ROLES if role in self.columns}

    def get_row_numbers(self, indices: Sequence[int]) -> list[int]:
        """Return the line or row number in the file of the rows at `indices`."""
        return [int(self.table.row_numbers[self.columns["table_index"][i]]) for i in indices]

    def select_rows(self, selection: BoolArray | IntArray) -> Self:
        indices = np.flatnonzero(selection) if selection.dtype == np.bool_ else selection
        columns = {role: values[indices] for role, values in self.columns.items()}
        return replace(self, X=self.X[indices], columns=columns)

    def assign_columns(self, **columns: Any) -> Self:
        return replace(self, columns=self.columns | columns)

    def cluster_by_day(self) -> Self:
        """Use the date as the cluster label, unless there are clusters already or no dates."""
        if "clusters" in self.columns or "date" not in self.columns:
            return self
        return self.assign_columns(clusters=self.dates.astype(np.int64))

    def find_group(self, label: str) -> tuple[str, BoolArray]:
        """Return the file's spelling of the group `label`, and the mask of its rows."""
        assert self.group_column is not None
        mask = self.table.match_labels(self.group_column, [label])[self.columns["table_index"]]
        if not mask.any():
            raise ValueError(f"no row of {label!r} is left to use. {' '.join(self.notes)}")
        return self.groups[int(mask.argmax())], mask

    def find_date_range(self, flag: str, date_range: DateRange) -> BoolArray:
        """Return the mask of the rows within `date_range`, the value of the option `flag`."""
        mask = date_range.contains_dates(self.dates)
        if not mask.any():
            span = f"{self.dates.min()} to {self.dates.max()}"
            raise ValueError(f"no row falls within {flag}; the rows run from {span}")
        return mask

    def find_sample(self, flag: str, value: str) -> tuple[str, BoolArray]:
        """Return the name and rows of the group `value`, or of that date range without groups."""
        if self.group_column:
            return self.find_group(value)
        try:
            return value, self.find_date_range(flag, parse_date_range(value))
        except ArgumentTypeError as error:
            raise ValueError(f"without --by, {flag} is a date range: {error}") from error

    def count_invalid_rows(self, value: str, date_column: str | None) -> int:
        """Count the excluded rows of the sample `value`, as in `find_sample`."""
        if self.group_column:
            mask = self.table.match_labels(self.group_column, [value])
        else:
            assert date_column is not None
            mask = parse_date_range(value).contains_dates(self.table.read_dates(date_column))
        return int(mask[self.invalid_indices].sum())

    def count_invalid_rows_by_group(self) -> Counter[str]:
        assert self.group_column is not None
        return Counter(self.table.read_labels(self.group_column).gather(self.invalid_indices))

    def get_latest_index_value(self) -> float | None:
        if "index" not in self.columns:
            return None
        latest_index = np.argsort(self.dates, kind="stable")[-1] if "date" in self.columns else -1
        return float(self.columns["index"][latest_index])

    def deflate_outcome(self, index_base: float | None) -> Self:
        """Convert the outcome to the prices of index value `index_base`. None changes nothing."""
        if index_base is None:
            return self
        factor = index_base / self.columns["index"]
        base_text = format_number(index_base)
        self.table.add_note(f"Outcomes are in the prices of index value {base_text}.")
        return self.assign_columns(y=self.y + np.log(factor) if self.log else self.y * factor)
