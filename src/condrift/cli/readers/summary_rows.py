"""Detection of rows that are not observations: repeated headers, units, totals and footnotes."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from condrift._typing import BoolArray
from condrift.cli.column_names import normalize_column_name
from condrift.cli.readers.column import MISSING_TOKENS, Grid, RawColumn
from condrift.cli.readers.numbers import parse_numbers

_SUBTOTAL_WORDS = "sub-? ?totals?|grand total|sous-total|zwischensumme|gesamtergebnis|小計|小计"
_TOTAL_WORDS = (
    f"{_SUBTOTAL_WORDS}|totals?|totale|totaal|totalt|sum|summe|suma|soma|somme|gesamt|insgesamt"
    "|ergebnis|razem|итого|всего|合計|合计|総計|总计"
)
_SUBTOTAL_LABEL, _TOTAL_LABEL = (
    rf"(?i)^[ *]*(?:{words})(?:$|[ :(*-])|[ -](?:{words})[ :*]*$"
    for words in (_SUBTOTAL_WORDS, _TOTAL_WORDS)
)
_FOOTER_LABEL = re.compile(rf"(?i)\W*({_TOTAL_WORDS}|average|mean|median)\W*")
_UNIT = re.compile(r"\D{1,20}|\D{0,10}m[23]\D{0,10}")
_MAX_FOOTER_ROWS = 10
_SUM_TOLERANCE = 1e-3  # relative; displayed totals are rounded


def find_repeated_headers(grid: Grid, column_indices: Sequence[int]) -> BoolArray:
    """Return the rows in which every used column holds its own name."""
    indices = np.arange(len(grid.body))
    for column_index in column_indices:
        key = normalize_column_name(grid.header[column_index])
        pattern = rf"(?i)^\W*{'[ _-]*'.join(map(pl.escape_regex, key.split()))}\W*$"
        texts = grid.get_column(column_index, "").texts.gather(indices)
        indices = indices[texts.str.contains(pattern).to_numpy()]
        if not len(indices):
            break
    is_header = np.zeros(len(grid.body), dtype=np.bool_)
    is_header[indices] = True
    return is_header


def find_units_row(grid: Grid) -> BoolArray:
    """Return the first row if its only cells are units, such as "$" or "m2", above numbers."""
    is_units_row = np.zeros(len(grid.body), dtype=np.bool_)
    if len(grid.body) > 1:
        cell_pairs = [
            (first_cell.strip(), second_cell or "")
            for first_cell, second_cell in zip(*grid.body[:2].rows(), strict=True)
            if (first_cell or "").strip().lower() not in MISSING_TOKENS
        ]
        is_units_row[0] = bool(cell_pairs) and all(
            _UNIT.fullmatch(first_cell) and re.fullmatch(r"\W*\d[\d\W]*", second_cell)
            for first_cell, second_cell in cell_pairs
        )
    return is_units_row


def find_footer_rows(grid: Grid) -> BoolArray:
    """Return the last rows that hold only a note, or start with a unique label such as "Total"."""
    is_footer = np.zeros(len(grid.body), dtype=np.bool_)
    for index in range(len(grid.body) - 1, 0, -1)[:_MAX_FOOTER_ROWS]:
        row = grid.body.row(index)
        cells = [(position, cell) for position, cell in enumerate(row) if (cell or "").strip()]
        if not cells:
            continue
        column_index, text = cells[0]
        is_note = len(cells) == 1 < grid.body.width and bool(re.search(r"[^\W\d]\W+\w|^\W+$", text))
        is_unique = (grid.body.to_series(column_index) == text).sum() == 1
        if not is_unique or not (is_note or _FOOTER_LABEL.fullmatch(text)):
            break
        is_footer[index] = True
    return is_footer


def find_subtotal_rows(grid: Grid, column_indices: Sequence[int]) -> BoolArray:
    """Return the rows that hold sums of other rows.

    "Total" may also be a firm or part of a category, so a label alone is not sufficient.
    """
    # One search of a whole column excludes those of numbers, in a third of the time.
    has_letters = grid.body.select(pl.all().str.join().str.contains(r"[^\x00-@]")).row(0)
    is_subtotal = np.zeros(len(grid.body), dtype=np.bool_)
    candidates = []
    for column_index in np.flatnonzero(has_letters).tolist():
        texts = grid.get_column(column_index, "").texts
        if (is_candidate := texts.str.contains(_TOTAL_LABEL).to_numpy()).any():
            candidates.append(is_candidate)
            is_subtotal |= texts.str.contains(_SUBTOTAL_LABEL).to_numpy()
    is_observation = ~np.any([is_subtotal, *candidates], axis=0)
    for is_candidate in candidates:
        if 3 * is_candidate.sum() <= len(is_candidate) and is_observation.any():
            columns = [grid.get_column(index, "") for index in column_indices]
            if _are_aggregates(columns, is_candidate, is_observation):
                is_subtotal |= is_candidate
    return is_subtotal


def _are_aggregates(
    columns: list[RawColumn], is_candidate: BoolArray, is_observation: BoolArray
) -> bool:
    """Return whether the candidates sum the observations in some column.

    Totals of a filtered table do not. They alone leave a column empty, and exceed all observations
    in another.
    """
    has_exclusive_blanks = exceeds_observations = False
    for column in columns:
        is_empty = (column.texts.str.strip_chars() == "").to_numpy()
        has_exclusive_blanks |= bool(
            is_empty[is_candidate].all() and not is_empty[is_observation].any()
        )
        parses = (parse_numbers(column, mark) for mark in ".,")
        numbers = min(parses, key=lambda parse: parse.is_invalid.sum())
        values = np.nan_to_num(numbers.values)
        total = values[is_observation].sum()
        # Each level of nested totals adds the whole sum once.
        ratio = values[is_candidate].sum() / total if total else 0
        if round(ratio) in (1, 2, 3) and abs(ratio - round(ratio)) < _SUM_TOLERANCE:
            return True
        exceeds_observations |= bool(
            np.median(values[is_candidate]) > np.abs(values[is_observation]).max()
        )
    return has_exclusive_blanks and exceeds_observations
