"""Inference of a column's decimal mark."""

import re

import numpy as np

from condrift._typing import BoolArray
from condrift.cli.readers.column import RawColumn
from condrift.cli.readers.numbers import ParsedNumbers, parse_numbers
from condrift.cli.readers.units import is_amount_unit

_SAMPLE_ROWS = 20
_REQUIRES_DECIMAL_POINT = re.compile(r"-?(?:\d+\.(?:\d{1,2}|\d{4,})|(?:0|\d{4,})\.\d+)")


def parse_with_valid_marks(column: RawColumn) -> dict[str, ParsedNumbers]:
    """Return the parses with the fewest errors, by decimal mark. The key is "" if both agree."""
    with_point = parse_numbers(column, ".")
    if column.values.dtype.is_numeric():
        return {"": with_point}
    texts = column.texts
    if column.stored_numbers is not None:
        texts = texts.filter(column.stored_numbers.is_null())
    sample = texts[:_SAMPLE_ROWS].to_list()
    if not with_point.is_invalid.any() and any(map(_REQUIRES_DECIMAL_POINT.fullmatch, sample)):
        return {".": with_point}
    if not texts.str.contains(r"[.,]\d").any():
        return {"": with_point}
    with_comma = parse_numbers(column, ",")
    point_errors, comma_errors = with_point.is_invalid.sum(), with_comma.is_invalid.sum()
    if point_errors != comma_errors or point_errors:
        return {".": with_point} if point_errors <= comma_errors else {",": with_comma}
    if np.array_equal(with_point.values, with_comma.values, equal_nan=True):
        return {"": with_point}
    return {".": with_point, ",": with_comma}


def guess_decimal_mark(
    parses: dict[str, ParsedNumbers], is_ambiguous: BoolArray, delimiter: str | None
) -> str | None:
    """Return the decimal mark of a column whose marks are all followed by three digits."""
    first_index = int(is_ambiguous.argmax())
    grouped_mark = max(parses, key=lambda mark: abs(parses[mark].values[first_index]))
    numbers = parses[grouped_mark]
    unit = numbers.affixes[numbers.affix_codes[first_index]].unit
    is_unit_price = unit in ("$", "£") and delimiter == ","  # such as fuel at $3.459
    if is_amount_unit(unit) and not is_unit_price:
        return grouped_mark
    if delimiter == ",":
        return "."
    # With three decimals, the amounts from 100 to 999 would have a mark too.
    unmarked = np.unique(np.abs(numbers.values[~is_ambiguous]))
    has_both = min(((unmarked >= 100) & (unmarked < 1000)).sum(), is_ambiguous.sum()) >= 3
    return grouped_mark if has_both and not (unmarked >= 1000).any() else None
