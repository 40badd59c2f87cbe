"""Delimited text as a grid of strings.

Polars parses the file. Lines that are not plain RFC 4180 records on one line are first rewritten
through the `csv` module, which accepts unbalanced quotes and reports line numbers.
"""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
lazy from _csv import Reader

import chardet
import numpy as np
import polars as pl

from condrift._typing import BoolArray
from condrift.cli.readers.column import Grid
from condrift.cli.readers.header import MAX_HEADER_ROW, find_header

# Among all code pages, a detector confuses similar ones on the few words of a table.
_DETECTED_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_DELIMITERS = "\t;|,"  # in order of preference: the rarest within a column name first
_NUMERIC_FIELD = re.compile(r'[ "]*[-+]?\d[\d.,/: -]*"?')
_QUOTING_HINT = "A field that contains the delimiter, a quote or a line break must be quoted."


def read_delimited_text(
    content: bytes,
    name: str,
    required_columns: Sequence[str],
    has_header: bool,
    encoding: str | None,
    delimiter: str | None,
) -> Grid:
    text, notes = _decode_text(content, name, encoding)
    lines = pl.Series([text]).str.split("\n").explode(empty_as_null=False)
    head = [f"{line}\n" for line in lines.head(MAX_HEADER_ROW)]
    rows = (
        next(_open_reader(head[index:], delimiter or _sniff_delimiter(line)))
        for index, line in enumerate(head)
    )
    try:
        first_line, header = find_header(rows, name, required_columns, has_header)
    except csv.Error as error:
        raise ValueError(f"{name} is not a regular table: {error}. {_QUOTING_HINT}") from error
    delimiter = delimiter or _sniff_delimiter(head[first_line])
    if has_header:
        reader = _open_reader(head[first_line:], delimiter)
        next(reader)
        first_line += reader.line_num

    splitter = _RecordSplitter(name, delimiter, len(header), first_line + 1)
    records, is_record = splitter.split_records(lines[first_line:])
    schema = {str(index): pl.String for index in range(len(header))}
    body = pl.read_csv(
        # The header line fixes the width, so that short records are padded and long ones cut.
        f"{delimiter.join(schema)}\n{records.filter(is_record).str.join('\n').item()}".encode(),
        separator=delimiter,
        quote_char='"',
        schema=schema,
        truncate_ragged_lines=True,
    )
    row_numbers = np.flatnonzero(is_record) + first_line + 1
    return Grid(header, body, row_numbers, delimiter, notes=notes)


def _decode_text(content: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """Return the text with normalized line endings, and a note if its code page is a guess."""
    codec = (
        encoding
        or chardet.detect(content, max_bytes=len(content), include_encodings=_DETECTED_ENCODINGS)[
            "encoding"
        ]
    )
    hint = "Give its --encoding, or the extension of its format (.xlsx, .parquet, .gz, .zip)."
    if codec is None:
        raise ValueError(f"{name} is not a text file. {hint}")
    try:
        text = io.TextIOWrapper(io.BytesIO(content), codec).read()
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{name} cannot be read as text ({error}). {hint}") from error
    if codec.endswith("1252") and not encoding and not text.isascii():
        return text, [f"{name} was read as Windows-1252 text; --encoding names another."]
    return text, []


def _sniff_delimiter(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(line[:2_000], _DELIMITERS).delimiter
    except csv.Error:  # a title, or a table of one column
        return ","


def _open_reader(lines: Iterable[str], delimiter: str) -> Reader:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


@dataclass(frozen=True)
class _RecordSplitter:
    file_name: str
    delimiter: str
    field_count: int
    first_line_number: int

    def split_records(self, lines: pl.Series) -> tuple[pl.Series, BoolArray]:
        """Return the record that starts on each line, and the mask of non-blank records."""
        delimiter = rf"\x{ord(self.delimiter):02x}"
        field_pattern = rf'(?:"(?:[^"]|"")*"|[^" {delimiter}][^"{delimiter}]*)?'
        is_regular = lines.str.contains(f"^{field_pattern}(?:{delimiter}{field_pattern})*$")
        is_record = np.array(lines.str.contains(rf'[^\s"\x00\x1a{delimiter}]'), dtype=np.bool_)
        irregular_indices = np.flatnonzero(~is_regular.to_numpy() & is_record).tolist()
        if irregular_indices:
            texts, end = lines.to_list(), 0
            for start in irregular_indices:
                if start >= end:
                    texts[start], end = self._rewrite_record(texts, start)
                    is_record[start + 1 : end] = False
            lines = pl.Series(texts)

        field_counts = lines.str.count_matches(self.delimiter, literal=True).to_numpy()
        indices = np.flatnonzero(is_record & (field_counts >= self.field_count))
        trimmed = lines.gather(indices).str.strip_chars_end(f'{self.delimiter}" ')
        unquoted = trimmed.str.replace_all('"[^"]*"?', "")
        field_counts = unquoted.str.count_matches(self.delimiter, literal=True).to_numpy() + 1
        if (is_too_long := field_counts > self.field_count).any():
            first_index = is_too_long.argmax()
            problem = f"has {field_counts[first_index]} fields; expected {self.field_count}"
            raise self._build_error(indices[first_index], problem)
        return lines, is_record

    def _rewrite_record(self, lines: list[str], start: int) -> tuple[str, int]:
        """Return the record at `start` with every field quoted, and the index after its end."""
        remaining_lines = (f"{lines[index]}\n" for index in range(start, len(lines)))
        # An unclosed quote consumes the extra line.
        reader = _open_reader(chain(remaining_lines, ["\n"]), self.delimiter)
        try:
            fields = next(reader)
        except csv.Error as error:
            raise self._build_error(start, f"starts an invalid record ({error})") from error
        end = start + reader.line_num
        if end > len(lines):
            raise self._build_error(start, "opens a quote that is never closed")
        if any(self._is_similar_record(lines[start], line) for line in lines[start + 1 : end]):
            last_line = end - 1 + self.first_line_number
            raise self._build_error(start, f"opens a quote that encloses rows to line {last_line}")
        return self.delimiter.join(f'"{field.replace('"', '""')}"' for field in fields), end

    def _is_similar_record(self, first_line: str, line: str) -> bool:
        """Return whether both lines have all fields, with numbers (if any) in a shared position."""
        first_flags, other_flags = (
            [bool(_NUMERIC_FIELD.fullmatch(field)) for field in text.split(self.delimiter)]
            for text in (first_line, line)
        )
        if min(len(first_flags), len(other_flags)) < self.field_count:
            return False
        return not any(first_flags) or (True, True) in zip(first_flags, other_flags, strict=False)

    def _build_error(self, index: int, problem: str) -> ValueError:
        return ValueError(
            f"{self.file_name} is not a regular table: line {index + self.first_line_number} "
            f"{problem}. {_QUOTING_HINT}"
        )
