"""A worksheet of an Excel or OpenDocument workbook as a grid."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook
lazy import openpyxl

from condrift._formatting import suggest_name
from condrift.cli.column_names import normalize_column_name
from condrift.cli.readers.column import Grid
from condrift.cli.readers.header import MAX_HEADER_ROW, count_matching_names, find_header

type Rows = list[list[Any]]  # empty cells are ""; rows may differ in length
type SheetReader = Callable[[str, int | None], Rows]  # of the sheet's name and a row limit

_DIMENSION = re.compile(rb'dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')
_MAX_DENSE_CELLS = 1_000_000  # a sheet of this size is cheap, however empty


def read_workbook(
    content: bytes, name: str, required_columns: Sequence[str], has_header: bool, sheet: str | None
) -> Grid:
    """Read `sheet`, or else the one sheet that has the `required_columns`."""
    try:
        open_workbook = _open_openpyxl if _has_sparse_sheet(content) else _open_calamine
        sheet_names, read_sheet = open_workbook(content)
        candidates = [
            candidate
            for candidate in sheet_names
            if sheet is None or normalize_column_name(candidate) == normalize_column_name(sheet)
        ]
        if not candidates:
            hint = suggest_name(sheet or "", sheet_names)
            raise ValueError(f"{name} has no sheet {sheet!r}. {hint}")
        if len(candidates) > 1:
            heads = {candidate: read_sheet(candidate, MAX_HEADER_ROW) for candidate in candidates}
            candidates = [_select_sheet(heads, name, required_columns)]
        rows = read_sheet(candidates[0], None)
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ValueError(f"{name} cannot be opened as a workbook: {error}") from error

    header_index, header = find_header(rows[:MAX_HEADER_ROW], name, required_columns, has_header)
    while not header[-1]:
        header.pop()
    indices = [
        index
        for index in range(header_index + has_header, len(rows))
        if any(str(cell).strip() for cell in rows[index][: len(header)])
    ]
    texts, numbers = {}, {}
    for position in range(len(header)):
        cells = [rows[index][position] if position < len(rows[index]) else "" for index in indices]
        texts[str(position)] = pl.Series(map(_format_cell, cells), dtype=pl.String)
        numbers[str(position)] = pl.Series(map(_get_stored_number, cells), dtype=pl.Float64)
    row_numbers = np.array(indices, dtype=np.int64) + 1
    return Grid(header, pl.DataFrame(texts), row_numbers, stored_numbers=pl.DataFrame(numbers))


def _select_sheet(heads: dict[str, Rows], name: str, required_columns: Sequence[str]) -> str:
    match_counts = {
        sheet: max((count_matching_names(row, required_columns) for row in rows), default=-1)
        for sheet, rows in heads.items()
    }
    best_count = max(match_counts.values())
    best_sheets = [sheet for sheet in match_counts if match_counts[sheet] == best_count]
    required_count = count_matching_names(required_columns, required_columns)
    if len(best_sheets) > 1 and best_count == required_count:
        raise ValueError(
            f"{name} has these columns on the sheets {best_sheets}. Choose with --sheet."
        )
    return best_sheets[0]


def _has_sparse_sheet(content: bytes) -> bool:
    """Return whether an XLSX sheet spans more cells than its XML has bytes.

    Calamine allocates the whole span, so one isolated cell at XFD5000 would take 2.6 GB.
    """
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return False
    archive = zipfile.ZipFile(io.BytesIO(content))
    for member in archive.infolist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", member.filename):
            with archive.open(member) as file:
                match = _DIMENSION.search(file.read(4096))
            if match:
                width = sum(
                    (letter - 64) * 26**power for power, letter in enumerate(reversed(match[1]))
                )
                if width * int(match[2]) > max(member.file_size, _MAX_DENSE_CELLS):
                    return True
    return False


def _open_calamine(content: bytes) -> tuple[list[str], SheetReader]:
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    is_opendocument = b"opendocument.spreadsheet" in content[:128]  # its merges are not exposed

    def read_sheet(name: str, max_rows: int | None) -> Rows:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=not is_opendocument)
        rows = sheet.to_python(skip_empty_area=False, nrows=max_rows)
        for (top, left), (bottom, _) in () if is_opendocument else sheet.merged_cell_ranges:
            for row in rows[top + 1 : bottom + 1]:
                if left < len(row):
                    row[left] = rows[top][left]
        return rows

    return workbook.sheet_names, read_sheet


def _open_openpyxl(content: bytes) -> tuple[list[str], SheetReader]:
    with warnings.catch_warnings(action="ignore"):  # on unsupported styles and extensions
        workbook = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)

    def read_sheet(name: str, max_rows: int | None) -> Rows:
        sheet = workbook[name]
        sheet.reset_dimensions()  # otherwise each row is padded to the declared width
        rows = sheet.iter_rows(max_row=max_rows, values_only=True)
        return [["" if cell is None else cell for cell in row] for row in rows]

    return [sheet.title for sheet in workbook.worksheets], read_sheet


def _format_cell(cell: object) -> str:
    """A workbook stores the code 98178 as 98178.0. Dates become ISO 8601 text."""
    is_integral = isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16
    return f"{cell:.0f}" if is_integral else str(cell)


def _get_stored_number(cell: object) -> float | None:
    if isinstance(cell, timedelta):
        return cell / timedelta(days=1)
    return float(cell) if isinstance(cell, (int, float)) and not isinstance(cell, bool) else None
