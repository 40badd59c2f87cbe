"""Normalization of column names and labels, for matching them against option values."""

import re
import unicodedata

_INVISIBLE = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\u200e\u200f\ufeff]")
_INTEGRAL_FLOAT = re.compile(r"^(-?\d+)\.0$")


def clean_text(value: object) -> str:
    """Remove invisible characters and extra whitespace. A code stored as 7.0 becomes 7."""
    text = unicodedata.normalize("NFC", _INVISIBLE.sub("", str(value)))
    return _INTEGRAL_FLOAT.sub(r"\1", " ".join(text.split()))


def normalize_label(value: object) -> str:
    """Return the key that spellings of one label share, whatever their case and spacing."""
    key = unicodedata.normalize("NFKC", clean_text(value)).casefold()
    return key.rstrip(".") or key


def normalize_column_name(value: object) -> str:
    """Return the key of a column name, under which "Floor Area" equals "floor_area"."""
    return normalize_label(value).replace("_", " ").replace("-", " ")
