"""Interpretation of the text around a number: its sign, and its currency or other unit."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache

lazy from babel import Locale, UnknownLocaleError
lazy from babel.core import get_global
lazy from babel.numbers import get_territory_currencies, list_currencies

_MAX_CURRENCY_LENGTH = 5
_WORD = re.compile(r"[^\W\d_]+[./]*")
_UNIT = re.compile(r"(?:[^\W\d_]|[°'\"/])(?:[^\W\d_]|[°./ ])*(?:\^?[23])?")


@dataclass(frozen=True)
class Affixes:
    is_negative: bool
    unit: str  # empty for a plain number
    is_prefix: bool
    is_attached: bool  # no space separates the unit from the digits


def parse_affixes(prefix: str, suffix: str) -> Affixes | None:
    """Parse the text before and after the digits. Return None unless it is a sign and a unit.

    Negative numbers are -12, 12- and (12), with the unit inside or outside the sign.
    """
    is_attached = prefix.rstrip("-")[-1:].isalpha() or suffix[:1].isalpha()
    suffix = re.sub(r"^[.,]-+", "", suffix)  # "12,-" is a whole amount
    minus_count = prefix.count("-") + suffix.count("-")
    parentheses = prefix.count("("), suffix.count(")")
    if parentheses not in ((0, 0), (1, 1)) or minus_count + parentheses[0] + prefix.count("+") > 1:
        return None
    prefix, suffix = prefix.strip(" (+-"), suffix.strip(" )-")
    is_valid_prefix = prefix in ("", "%") or is_currency_sign(prefix) or _WORD.fullmatch(prefix)
    is_valid_suffix = suffix in ("", "%") or is_currency_sign(suffix) or _UNIT.fullmatch(suffix)
    if not is_valid_prefix or not is_valid_suffix:
        return None
    unit = f"{prefix} {suffix}".strip()
    return Affixes(minus_count + parentheses[0] == 1, unit, bool(prefix), is_attached)


def is_currency_sign(text: str) -> bool:
    """Return whether `text` is a Unicode currency symbol with at most a prefix, as in "US$"."""
    symbols = [character for character in text if unicodedata.category(character) == "Sc"]
    letters = text.replace(symbols[0], "").strip() if len(symbols) == 1 else "?"
    return not letters or (letters.isalpha() and len(letters) <= 3)


def is_currency(text: str) -> bool:
    """Return whether `text` is a currency's sign, ISO 4217 code or local abbreviation."""
    if is_currency_sign(text):
        return True
    if not 0 < len(text) <= _MAX_CURRENCY_LENGTH:
        return False
    return text.upper() in list_currencies() or text.rstrip(".") in _load_local_currency_symbols()


def is_amount_unit(unit: str) -> bool:
    """Return whether `unit` is a currency. A single letter is more often a multiplier: "12K"."""
    return is_currency_sign(unit) or (len(unit) > 1 and is_currency(unit))


@cache
def _load_local_currency_symbols() -> frozenset[str]:
    """Return each territory's symbols for its own currencies, such as "kr" and "zł"."""
    symbols = {"Fr", "SFr", "Kr"}  # in common use, but absent from CLDR
    for territory in get_global("territory_languages"):
        try:
            locale = Locale.parse(f"und_{territory}")
        except UnknownLocaleError:
            continue
        for code in get_territory_currencies(territory):
            symbols.add(locale.currency_symbols.get(code, code).rstrip(".\u200f"))
    return frozenset(symbols)
