"""Strict parsing of a column of numbers, with a decimal point or a decimal comma."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from condrift._typing import BoolArray, FloatArray, IntArray
from condrift.cli.readers.column import MISSING_TOKENS, RawColumn, factorize_texts
from condrift.cli.readers.units import (
    Affixes,
    is_amount_unit,
    is_currency,
    is_currency_sign,
    parse_affixes,
)

# A column with a unit of letters holds codes, such as "2B" or "E14", if its numbers are few small
# integers or its units are many.
_MAX_CODE_VALUE = 99
_MAX_CODE_COUNT = 12
_MAX_UNIT_COUNT = 3

_PARTS = (
    r"^(?<prefix>\D*?)(?<digits>(?:\d(?:[\d.,'’ ]*\d)?|[.,]\d+)(?:[eE][-+]?\d+)?)(?<suffix>.*)$"
)
_PLAIN = Affixes(is_negative=False, unit="", is_prefix=False, is_attached=False)


def _build_grammar(decimal: str, grouping: str) -> str:
    mark, separator = re.escape(decimal), f"[{grouping} '’]"
    western_pattern = rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+"
    indian_pattern = rf"[1-9]\d?(?:{separator}\d\d)+{separator}\d{{3}}"
    integer_pattern = rf"(?:\d+|{western_pattern}|{indian_pattern})"
    return rf"^(?:{integer_pattern}(?:{mark}\d+)?|{mark}\d+)(?:[eE][-+]?\d+)?$"


_GRAMMARS = {".": _build_grammar(".", ","), ",": _build_grammar(",", ".")}


@dataclass(frozen=True)
class ParsedNumbers:
    """A column under one decimal mark. Arrays have one element per row."""

    values: FloatArray  # NaN where the field is missing or invalid
    is_invalid: BoolArray
    affix_codes: IntArray  # indices into `affixes`; 0 for a plain number and where NaN
    affixes: list[Affixes]

    def get_unit_rows(self) -> dict[str, BoolArray]:
        """Return the rows of each unit, "" being none. A plain zero fits any unit."""
        codes_by_unit: dict[str, list[int]] = {}
        for code, affixes in enumerate(self.affixes):
            codes_by_unit.setdefault(affixes.unit, []).append(code)
        masks = {unit: np.isin(self.affix_codes, codes) for unit, codes in codes_by_unit.items()}
        masks[""] &= np.abs(self.values) > 0
        return {unit: mask for unit, mask in masks.items() if mask.any()}

    def find_text_rows(self) -> BoolArray:
        """Return the invalid rows, and those with a prefix that is no currency, as in "about 2"."""
        is_text = [
            affixes.is_prefix and affixes.unit != "%" and not is_currency(affixes.unit)
            for affixes in self.affixes
        ]
        return self.is_invalid | np.isin(self.affix_codes, np.flatnonzero(is_text))

    def is_numeric(self) -> bool:
        """Return whether the column holds quantities, possibly among invalid fields, not labels."""
        is_number = ~np.isnan(self.values)
        if not is_number.any():
            return not self.is_invalid.any()
        used_affixes = [
            self.affixes[code] for code in np.flatnonzero(np.bincount(self.affix_codes[is_number]))
        ]
        units = {affixes.unit for affixes in used_affixes}
        if any(unit in ("", "%") or is_currency_sign(unit) for unit in units):
            return True
        if len(units) > _MAX_UNIT_COUNT or self.is_invalid.sum() > is_number.sum():
            return False
        distinct_values = np.unique(self.values[is_number])
        has_fractions = (distinct_values % 1).any()
        has_many_values = len(distinct_values) > _MAX_CODE_COUNT
        are_code_values = np.abs(distinct_values).max() <= _MAX_CODE_VALUE and not has_fractions
        is_attached = any(affixes.is_attached for affixes in used_affixes)
        if any(affixes.is_prefix for affixes in used_affixes):
            if is_attached and (are_code_values or (distinct_values < 0).all()):  # "E14", "R-101"
                return False
            return bool(has_fractions and has_many_values) or all(map(is_currency, units))
        if not are_code_values or (has_many_values and len(units) == 1):
            return True
        return not is_attached and all(map(is_amount_unit, units))


def parse_numbers(column: RawColumn, decimal: str) -> ParsedNumbers:
    """Parse `column` with the decimal mark `decimal`, which is "." or ","."""
    numbers = column.stored_numbers
    if numbers is None or not column.values.dtype.is_numeric():
        texts = column.texts
        if decimal == ",":
            texts = texts.str.replace_many([".", ","], ["?", "."])
        parsed_numbers = texts.cast(pl.Float64, strict=False)
        numbers = parsed_numbers if numbers is None else numbers.fill_null(parsed_numbers)
    values = np.array(numbers.to_numpy(), dtype=np.float64)
    is_invalid, affix_codes = np.isinf(values), np.zeros(len(values), dtype=np.intp)
    affixes = [_PLAIN]
    if len(indices := np.flatnonzero(np.isnan(values))):
        distinct_texts, codes = factorize_texts(column.texts.gather(indices))
        *arrays, affixes = _parse_formatted_numbers(pl.Series(distinct_texts), decimal)
        values[indices], is_invalid[indices], affix_codes[indices] = (a[codes] for a in arrays)
        # Excel's accounting formats pad their numbers, and write zero as a padded dash.
        if not (values == 0).any():
            is_dash = np.array([bool(re.fullmatch(r"\s*-\s{2,}", text)) for text in distinct_texts])
            values[indices[is_dash[codes]]] = 0
    values[is_invalid] = np.nan
    return ParsedNumbers(values, is_invalid, affix_codes, affixes)


def _parse_formatted_numbers(
    texts: pl.Series, decimal: str
) -> tuple[FloatArray, BoolArray, IntArray, list[Affixes]]:
    """Return the fields of `ParsedNumbers` for texts with grouping, units or special signs."""
    texts = (
        texts.str.replace_all(r"(\d)[⁰¹²³⁴-⁹]", "$1^")  # NFKC would turn 10² into 102
        .str.normalize("NFKC")
        .str.replace_all(r"[\p{Cf}\x00-\x08]", "")
        .str.replace_all("[−–—‐]", "-")
        .str.strip_chars()
    )
    is_missing = texts.str.to_lowercase().is_in(MISSING_TOKENS).to_numpy()
    # In accounting formats, a dash beside the currency is zero. "Rs.120" has no decimal point.
    texts = texts.str.replace(r"^([\p{L}\p{Sc}.]{1,5}) *-[ ?]*$", "$1 0")
    texts = texts.str.replace(r"^- *([\p{L}\p{Sc}.]{1,5})$", "0 $1")
    texts = texts.str.replace(r"^(\p{L}{2,}\.)(\d)", "$1 $2")
    if texts.str.contains(r"^\p{L}+-?0\d").any():  # zero-padded identifiers, such as "P001"
        texts = texts.str.replace(r"^\p{L}+-?\d.*", "")
    parts = texts.str.extract_groups(_PARTS).struct.unnest()

    digits = parts["digits"].set(
        ~parts["digits"].str.contains(_GRAMMARS[decimal]).fill_null(False), None
    )
    digits = digits.str.replace_all(rf"[^\d{decimal}eE+-]", "").str.replace(",", ".", literal=True)
    magnitudes = digits.cast(pl.Float64, strict=False).to_numpy()

    affix_pairs, pair_codes = factorize_texts(
        (parts["prefix"] + "\x00" + parts["suffix"]).fill_null("\x00")
    )
    affixes = [_PLAIN]
    factors, codes = np.full(len(affix_pairs), np.nan), np.zeros(len(affix_pairs), dtype=np.intp)
    for index in np.unique(pair_codes[~np.isnan(magnitudes)]):
        if parsed := parse_affixes(*affix_pairs[index].split("\x00")):
            factors[index] = (-1 if parsed.is_negative else 1) * (100 if parsed.unit == "%" else 1)
            codes[index] = len(affixes)
            affixes.append(parsed)
    values = np.where(is_missing, np.nan, magnitudes / factors[pair_codes])
    is_number = np.isfinite(values)
    return values, ~is_number & ~is_missing, np.where(is_number, codes[pair_codes], 0), affixes


def check_units(column: RawColumn, numbers: ParsedNumbers) -> str:
    """Return the column's unit, or raise ValueError naming two rows with different units.

    Amounts without a symbol may accompany amounts in one currency.
    """
    if len(numbers.affixes) == 1:
        return ""
    rows_by_unit = numbers.get_unit_rows()
    units = [unit for unit in rows_by_unit if unit]
    if len(units) == 1 and "" in rows_by_unit and not is_amount_unit(units[0]):
        units.append("")
    if len(units) > 1:
        first_index, second_index = sorted(int(rows_by_unit[unit].argmax()) for unit in units[:2])
        raise ValueError(
            f"{column.subject} mixes units: {column.texts[first_index]!r} in row "
            f"{column.row_numbers[first_index]} and {column.texts[second_index]!r} in row "
            f"{column.row_numbers[second_index]}. Convert the column to one unit, or pass it to "
            "--categorical if it holds labels."
        )
    return units[0] if units else ""
