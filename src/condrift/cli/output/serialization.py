"""Serialization to JSON and CSV."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence

lazy import polars as pl

from condrift._formatting import convert_to_json_value
from condrift.cli.readers.units import parse_affixes

# An operator at the start, unless it is the sign of a plain decimal number.
_POSSIBLE_FORMULA = r"^[\s\x1c-\x1f]*(?:[=+@]|-(?:[^0-9]|[0-9]+(?:[^0-9.]|\.[0-9]*[^0-9]|\.$)))"
_SIGNED_NUMBER = re.compile(r"(?P<prefix>\D*?)[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?(?P<suffix>.*)")


def serialize_json(document: Mapping[str, object]) -> str:
    """Return strict JSON, in which NaN and infinity are null."""
    return json.dumps(convert_to_json_value(document), indent=2, allow_nan=False)


def serialize_csv(header: Sequence[object], rows: Iterable[Iterable[object]]) -> str:
    """Return CSV text in which no field is a spreadsheet formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_escape_csv_formula, header))
    writer.writerows(map(_escape_csv_formula, row) for row in rows)
    return text.getvalue()


def serialize_columns(header: Sequence[object], columns: Iterable[pl.Series]) -> str:
    """Return `serialize_csv` of a large table, without a Python call per field."""
    frame = pl.DataFrame(
        {str(index): _escape_column(column) for index, column in enumerate(columns)}
    )
    return serialize_csv(header, []) + frame.write_csv(include_header=False)


def _escape_column(column: pl.Series) -> pl.Series:
    """Apply `_escape_csv_formula` to each value of `column`."""
    if column.dtype.is_integer():
        return column
    if column.dtype.is_float():
        return column.set(~column.is_finite().fill_null(True), None)
    if column.dtype == pl.Boolean:
        return column.cast(pl.String).str.to_titlecase()
    if column.dtype != pl.String:
        values = map(_escape_csv_formula, column.to_list())
        texts = ["" if value is None else str(value) for value in values]
        return pl.Series(texts, dtype=pl.String).replace("", None)
    candidates = column.filter(column.str.contains(_POSSIBLE_FORMULA)).unique()
    return column.replace({"": None} | {text: _escape_csv_formula(text) for text in candidates})


def _escape_csv_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, (list, tuple)):
        value = "; ".join(map(str, value))
    if not isinstance(value, str):
        return convert_to_json_value(value)
    text = value.strip()
    if not text.startswith(("=", "+", "-", "@")) or not text.strip("-"):
        return value
    number = _SIGNED_NUMBER.fullmatch(text)
    affixes = number and parse_affixes(number["prefix"], number["suffix"])
    # A unit of letters before the digits could make a cell reference, as in "-A1".
    is_number = affixes and not (
        affixes.is_prefix and affixes.unit.isalpha() and affixes.is_attached
    )
    return value if is_number else f"'{value}"
