"""The columns of one file as numbers, labels or dates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl

from condrift._formatting import suggest_name
from condrift._typing import BoolArray, FloatArray
from condrift.cli.argument_types import Condition, DateArray
from condrift.cli.column_names import clean_text, normalize_column_name, normalize_label
from condrift.cli.formatting import format_count
from condrift.cli.readers.column import MISSING_MARKERS, MISSING_TOKENS, Grid, RawColumn
from condrift.cli.readers.dates import SERIAL, is_date_text, parse_dates
from condrift.cli.readers.decimal_marks import guess_decimal_mark, parse_with_valid_marks
from condrift.cli.readers.files import FileFormat, get_display_name, read_grid
from condrift.cli.readers.numbers import ParsedNumbers, check_units, parse_numbers
from condrift.cli.readers.summary_rows import (
    find_footer_rows,
    find_repeated_headers,
    find_subtotal_rows,
    find_units_row,
)

_BOOLEAN_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MAX_DATE_LABELS = 12  # a feature with more distinct dates is an error
_DATE_SAMPLE_SIZE = 200


@dataclass(frozen=True)
class TableSchema:
    """What an earlier file established, so that a later file is read in the same way.

    `categories` has the labels of each categorical feature, and None for a numeric one.
    `date_format` and `decimal` decide only where the later file is ambiguous. `classes` has the
    labels of a categorical outcome.
    """

    categories: Mapping[str, Sequence[str] | None] = field(default_factory=dict)
    date_format: str | None = None
    decimal: str | None = None
    classes: Sequence[str] | None = None


class Table:
    """The `required_columns` of the file at `path`. `notes` collects messages for the user."""

    def __init__(
        self,
        path: Path,
        required_columns: Sequence[str],
        file_format: FileFormat,
        schema: TableSchema | None = None,
        *,
        all_columns: bool = False,
    ) -> None:
        grid = read_grid(path, required_columns, file_format, all_columns)
        self.name, self.header, self.notes = get_display_name(path), grid.header, grid.notes
        self._format, self._schema = file_format, schema or TableSchema()
        index_by_name = self._find_columns(required_columns)
        if not grid.has_declared_types and len(grid.body):
            grid = self._drop_summary_rows(grid, list(index_by_name.values()))
        if not len(grid.body):
            raise ValueError(f"{self.name} has a header but no rows")
        self._grid, self.row_numbers = grid, grid.row_numbers
        self._columns = {
            name: grid.get_column(index, f"{self.name}: column {name!r}")
            for name, index in index_by_name.items()
        }
        self._classes = self._schema.classes
        self._labels: dict[str, pl.Series] = {}
        self._date_format, self._decimal = self._schema.date_format, self._schema.decimal

    def __len__(self) -> int:
        return len(self.row_numbers)

    def add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def get_schema(self, X: pl.DataFrame) -> TableSchema:
        """Return the schema of the features `X`, and of the formats inferred so far."""
        categories = {
            name: dtype.categories.to_list() if isinstance(dtype, pl.Enum) else None
            for name, dtype in X.schema.items()
        }
        return TableSchema(categories, self._date_format, self._decimal, self._classes)

    def get_raw_columns(self) -> list[pl.Series]:
        """Return the unconverted columns, in the order of `header`."""
        return self._grid.body.get_columns()

    def read_features(self, names: Sequence[str], categorical: Sequence[str] = ()) -> pl.DataFrame:
        """Return Float64 and Enum columns, with null for a missing value."""
        categorical_keys = set(map(normalize_column_name, categorical))
        features = {}
        for name in names:
            known_labels = self._schema.categories.get(name)
            if known_labels is not None or normalize_column_name(name) in categorical_keys:
                features[name] = self.read_labels(name)
            elif name in self._schema.categories:
                features[name] = pl.Series(self.read_numbers(name), nan_to_null=True)
            else:
                hint = f", or pass --categorical {name!r} if the column holds labels"
                features[name] = self.read_inferred(name, hint)
        return pl.DataFrame(features)

    def read_inferred(self, name: str, hint: str = "") -> pl.Series:
        """Return numbers or labels, whichever the column holds. `hint` extends an error."""
        column = self._columns[name]
        if column.has_only_words():
            return self.read_labels(name)
        if self._grid.has_declared_types and not column.values.dtype.is_numeric():
            numbers = parse_numbers(column, ".")
            # Declared text is labels, unless it is all numbers and some have a fraction.
            is_numeric = not numbers.is_invalid.any() and bool((numbers.values % 1 > 0).any())
        else:
            numbers = self._parse_numbers(column)
            is_numeric = numbers.is_numeric()
        if is_numeric:
            return pl.Series(self._validate_numbers(column, numbers, hint), nan_to_null=True)
        texts = [text for text in column.distinct_texts[0] if text.lower() not in MISSING_TOKENS]
        if len(texts) > _MAX_DATE_LABELS and all(map(is_date_text, texts[:_DATE_SAMPLE_SIZE])):
            problem = f"is not a number, and looks like a date. Give dates as --date{hint}."
            raise column.build_error(numbers.is_invalid, problem)
        return self.read_labels(name)

    def read_numbers(self, name: str) -> FloatArray:
        """Return NaN for a missing value. A column of yes/no or true/false is 1 and 0."""
        column = self._columns[name]
        numbers = self._parse_numbers(column)
        if np.isnan(numbers.values).all() and (booleans := self._read_booleans(name)) is not None:
            return booleans
        return self._validate_numbers(column, numbers)

    def read_outcome(self, name: str, outcome_type: str) -> pl.Series:
        """Return numbers, or classes as an Enum series. Text is classes, except yes and no."""
        if outcome_type in ("continuous", "count"):
            return pl.Series(self.read_numbers(name), nan_to_null=True)
        if outcome_type == "auto" and self._classes is None:
            if (values := self.read_inferred(name)).dtype != pl.Enum:
                return values
            if (numbers := self._read_booleans(name)) is not None:
                return pl.Series(numbers, nan_to_null=True)
        labels = self._encode_labels(name, self._classes).cast(pl.String)
        labels = labels.set(labels.str.to_lowercase().is_in(MISSING_MARKERS), None)
        self._classes = sorted({*labels.drop_nulls().unique(), *(self._classes or ())})
        return labels.cast(pl.Enum(self._classes))

    def read_labels(self, name: str) -> pl.Series:
        """Return an Enum series. Spellings that differ in case or spacing are one label."""
        if name not in self._labels:
            self._labels[name] = self._encode_labels(name, self._schema.categories.get(name))
        return self._labels[name]

    def fill_merged_labels(self, name: str) -> None:
        """Fill empty labels from above if each label occurs once, as merged cells export."""
        labels = self.read_labels(name)
        label_count = len(labels) - labels.null_count()
        if labels[0] is not None and label_count == labels.n_unique() - 1 < labels.null_count():
            self._labels[name] = labels.fill_null(strategy="forward")
            self.add_note(f"{self._columns[name].subject}: empty labels were filled from above.")

    def read_dates(self, name: str) -> DateArray:
        """Return the day of each row, and NaT for a missing value."""
        column = self._columns[name]
        dates = parse_dates(column, self._format.date_format, self._schema.date_format)
        self._date_format = dates.date_format or self._date_format
        if dates.date_format == SERIAL:
            self.add_note(f"{column.subject} holds spreadsheet day numbers: 45292 is 2024-01-01.")
        return dates.values

    def match_labels(self, name: str, accepted_labels: Sequence[str]) -> BoolArray:
        """Return the rows that have one of `accepted_labels`, each of which must occur."""
        labels = self.read_labels(name)
        assert isinstance(labels.dtype, pl.Enum)
        known_labels = labels.dtype.categories.to_list()
        label_by_key = {normalize_label(label): label for label in known_labels}
        for label in accepted_labels:
            if normalize_label(label) not in label_by_key:
                hint = suggest_name(label, known_labels)
                raise ValueError(f"{self._columns[name].subject} has no {label!r}. {hint}")
        spellings = [label_by_key[normalize_label(label)] for label in accepted_labels]
        return labels.is_in(spellings).fill_null(False).to_numpy()

    def match_conditions(self, conditions: Sequence[Condition]) -> BoolArray:
        """Return the rows that satisfy all `conditions`."""
        mask = np.ones(len(self), dtype=np.bool_)
        for name, accepted_labels in conditions:
            mask &= self.match_labels(name, accepted_labels)
        return mask

    def _find_columns(self, names: Sequence[str]) -> dict[str, int]:
        indices_by_key: dict[str, list[int]] = {}
        for index, column_name in enumerate(self.header):
            indices_by_key.setdefault(normalize_column_name(column_name), []).append(index)
        index_by_name = {}
        for name in names:
            indices = indices_by_key[normalize_column_name(name)]
            indices = [index for index in indices if self.header[index] == name] or indices
            if len(indices) > 1:
                raise ValueError(f"{self.name} has {len(indices)} columns named {name!r}")
            index_by_name[name] = indices[0]
        return index_by_name

    def _drop_summary_rows(self, grid: Grid, indices: list[int]) -> Grid:
        finders: dict[str, Callable[[Grid], BoolArray]] = {
            "repeating the header": partial(find_repeated_headers, column_indices=indices),
            "of units": find_units_row,
            "of totals or notes below the table": find_footer_rows,
            "of totals": partial(find_subtotal_rows, column_indices=indices),
        }
        for description, find_rows in finders.items():
            if (is_dropped := find_rows(grid)).any():
                self.add_note(
                    f"{self.name}: left out {format_count(int(is_dropped.sum()), 'row')} "
                    f"{description} (first at row {grid.row_numbers[is_dropped.argmax()]})."
                )
                grid = grid.drop_rows(is_dropped)
        return grid

    def _read_booleans(self, name: str) -> FloatArray | None:
        texts, codes = self._columns[name].distinct_texts
        words = [text.strip().lower() for text in texts]
        if not all(word in _BOOLEAN_VALUES or word in MISSING_TOKENS for word in words):
            return None
        return np.array([_BOOLEAN_VALUES.get(word, np.nan) for word in words])[codes]

    def _encode_labels(self, name: str, known_labels: Sequence[str] | None) -> pl.Series:
        """Each label takes its spelling from `known_labels`, or else its most frequent one."""
        column = self._columns[name]
        raw_texts, codes = column.distinct_texts
        texts = [clean_text(text) for text in raw_texts]
        keys = [normalize_label(text) for text in texts]
        spellings = {normalize_label(label): label for label in known_labels or ()}
        for index in np.argsort(-np.bincount(codes), kind="stable"):
            spellings.setdefault(keys[index], texts[index])
        pairs = zip(texts, map(spellings.get, keys), strict=True)
        if renamed := [(text, spelling) for text, spelling in pairs if text != spelling]:
            suffix = f", and {len(renamed) - 1:,} more spellings likewise" * (len(renamed) > 1)
            self.add_note(
                f"{column.subject}: {renamed[0][0]!r} was read as {renamed[0][1]!r}{suffix}."
            )
        dtype = pl.Enum([spellings[key] for key in sorted(set(keys)) if key])
        labels = pl.Series(name, [spellings[key] if key else None for key in keys], dtype)
        return labels.gather(codes)

    def _validate_numbers(
        self, column: RawColumn, numbers: ParsedNumbers, hint: str = ""
    ) -> FloatArray:
        if (is_text := numbers.find_text_rows()).any():
            problem = f"is not a number. Correct it or empty the cell{hint}."
            raise column.build_error(is_text, problem)
        unit = check_units(column, numbers)
        if unit.replace(".", "")[:1].isalpha():
            self.add_note(f"{column.subject} was read as numbers in the unit {unit!r}.")
        return numbers.values

    def _parse_numbers(self, column: RawColumn) -> ParsedNumbers:
        """Parse with the decimal mark that fits the column, or else with that of the file."""
        if self._format.decimal:
            return parse_numbers(column, self._format.decimal)
        parses = parse_with_valid_marks(column)
        if len(parses) == 1:
            [(only_mark, numbers)] = parses.items()
            self._decimal = only_mark or self._decimal
            return numbers
        is_ambiguous = ~np.isnan(parses["."].values) & (parses["."].values != parses[","].values)
        if not parses["."].is_numeric():
            return parses["."]
        mark = self._unambiguous_decimal_mark or self._schema.decimal
        if mark is None:
            mark = guess_decimal_mark(parses, is_ambiguous, self._grid.delimiter)
            if mark is None:
                problem = "could have a decimal or a thousands mark. Pass --decimal point or comma."
                raise column.build_error(is_ambiguous, problem)
            first_index = int(is_ambiguous.argmax())
            if abs(parses[mark].values[first_index]) >= 1000:
                self.add_note(
                    f"{column.subject}: {column.texts[first_index].strip()!r} was read as "
                    f"{parses[mark].values[first_index]:.0f}; --decimal overrides this."
                )
        self._decimal = mark
        return parses[mark]

    @cached_property
    def _unambiguous_decimal_mark(self) -> str | None:
        """The decimal mark of the columns that are valid under one mark alone, if they agree."""
        marks = set()
        for column in self._columns.values():
            parses = parse_with_valid_marks(column)
            if len(parses) == 1 and not any(parse.is_invalid.any() for parse in parses.values()):
                marks |= parses.keys() - {""}
        return marks.pop() if len(marks) == 1 else None
