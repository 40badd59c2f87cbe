"""A file's fields before conversion: the grid below the header, and one of its columns."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from condrift._typing import BoolArray, IntArray

# Lowercase texts that stand for a missing value. The words of MISSING_TOKENS can also be classes.
MISSING_MARKERS = frozenset(
    {"", "-", "--", "–", "—", ".", "..", "...", "?", "na", "n/a", "n.a.", "nan", "nat", "null"}
    | {"<na>", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
MISSING_TOKENS = MISSING_MARKERS | {"none", "missing", "unknown"}
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Grid:
    """The non-blank rows below the header. Columns of `body` are named by position, from "0"."""

    header: list[str]
    body: pl.DataFrame
    row_numbers: IntArray  # the line of a text file or the row of a sheet, from 1
    delimiter: str | None = None
    # For a worksheet, whose `body` is text: the cells that are stored as numbers, otherwise null.
    stored_numbers: pl.DataFrame | None = None
    has_declared_types: bool = False
    notes: list[str] = field(default_factory=list)

    def drop_rows(self, is_dropped: BoolArray) -> Self:
        if not is_dropped.any():
            return self
        numbers = self.stored_numbers
        return replace(
            self,
            body=self.body.filter(~is_dropped),
            row_numbers=self.row_numbers[~is_dropped],
            stored_numbers=None if numbers is None else numbers.filter(~is_dropped),
        )

    def get_column(self, index: int, subject: str) -> RawColumn:
        values, numbers = self.body.to_series(index), self.stored_numbers
        if values.dtype.is_numeric():
            return RawColumn(subject, values, values.cast(pl.Float64), self.row_numbers)
        stored_numbers = None if numbers is None else numbers.to_series(index)
        return RawColumn(subject, values, stored_numbers, self.row_numbers)


@dataclass(frozen=True)
class RawColumn:
    subject: str  # the file and the column, for messages
    values: pl.Series
    stored_numbers: pl.Series | None  # the values that the file stores as numbers, otherwise null
    row_numbers: IntArray

    @cached_property
    def texts(self) -> pl.Series:
        """Each value as text. A missing value is the empty string."""
        texts = self.values if self.values.dtype == pl.String else self.values.cast(pl.String)
        if self.values.dtype.is_float():
            texts = texts.set(self.values.is_nan().fill_null(False), "")
        return texts.fill_null("") if texts.has_nulls() else texts

    @cached_property
    def distinct_texts(self) -> tuple[list[str], IntArray]:
        """The distinct texts in order of appearance, and each row's index into them."""
        return factorize_texts(self.texts)

    def has_only_words(self) -> bool:
        """Return whether no value has a digit, and some are not missing."""
        if self.values.dtype.is_numeric() or _DIGIT.search("".join(self.texts[:20].to_list())):
            return False
        texts = self.distinct_texts[0]
        is_empty = all(text.strip().lower() in MISSING_TOKENS for text in texts)
        return not is_empty and not _DIGIT.search("".join(texts))

    def build_error(self, is_invalid: BoolArray, problem: str) -> ValueError:
        """Return an error that names the first invalid row and counts the others."""
        first_index, other_count = int(is_invalid.argmax()), np.count_nonzero(is_invalid) - 1
        suffix = f" (and {other_count:,} more)" if other_count else ""
        return ValueError(
            f"{self.subject}, row {self.row_numbers[first_index]}{suffix}: "
            f"{self.texts[first_index][:60]!r} {problem}"
        )


def factorize_texts(texts: pl.Series) -> tuple[list[str], IntArray]:
    """Return the distinct values of `texts`, which has no nulls, and each element's index."""
    distinct_texts = texts.unique(maintain_order=True)
    codes = texts.cast(pl.Enum(distinct_texts)).to_physical().to_numpy().astype(np.intp)
    return distinct_texts.to_list(), codes
