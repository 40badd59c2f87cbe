"""Strict parsing of a column of dates: exactly one format must fit the whole column."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cache

import numpy as np
lazy from babel.dates import get_month_names

from condrift._typing import BoolArray
from condrift.cli.argument_types import DateArray
from condrift.cli.column_names import clean_text
from condrift.cli.readers.column import MISSING_TOKENS, RawColumn, factorize_texts

# A format is a field order, one of the integer notations, or _UNAMBIGUOUS.
_FIELD_ORDERS = ("dmy", "mdy", "ymd")
SERIAL, _UNIX_TIME, _YEAR, _YEAR_MONTH = "serial", "unix", "year", "yyyymm"
_UNAMBIGUOUS = ""  # ISO 8601 and month names, which may accompany any other format

_LANGUAGES = "en de fr es it pt nl sv da nb fi pl cs hu ro tr ru uk el id".split()  # noqa: SIM905
_MAX_FUTURE_YEARS = 20  # for a two-digit year
_MIN_IMPLAUSIBLE_YEAR_COUNT = 8
_TIME_OF_DAY = (
    r"(?i)(?:(?:[ ,]+(?:at |um |à )?|[T_:])\d{1,2}[:h]\d\d(?::\d\d)?|T\d\d(?:\d\d){0,2}"
    r"| \d\d\.\d\d\.\d\d| \d{1,2}\s?[ap]m)(?:[.,]\d+)?(?:\s?[ap]\.?m\.?)?"
    r"(?: ?(?:Z|[A-Z]{3,4}|[-+]\d\d?(?::?\d\d)?)){0,2}(?:\[.*\])?(?<year> \d{4})?\s*$"
)


@dataclass(frozen=True)
class ParsedDates:
    values: DateArray  # the local day of each row; NaT where missing
    date_format: str | None  # the inferred format, if the column needed one


def parse_dates(
    column: RawColumn, pattern: str | None = None, preferred_format: str | None = None
) -> ParsedDates:
    """Parse `column` with the `strptime` pattern, or with the one format that fits it.

    `preferred_format` is the `date_format` of an earlier file, and decides between equal fits.
    """
    texts = column.texts
    if pattern is None or not re.search("%[HI]", pattern):
        texts = texts.str.replace(_TIME_OF_DAY, "${year}")
    distinct_texts, codes = factorize_texts(texts)
    distinct_texts = [clean_text(text) for text in distinct_texts]
    is_present = np.array([text.lower() not in MISSING_TOKENS for text in distinct_texts])[codes]
    if pattern is None:
        language = _detect_language(distinct_texts)
        parses = [_list_parses(text, language) for text in distinct_texts]
    else:
        parses = [_apply_pattern(text, pattern) for text in distinct_texts]

    formats = dict.fromkeys(name for parse in parses for name in parse if name)
    candidates = {}
    for name in formats or [_UNAMBIGUOUS]:
        distinct_days = [parse.get(name, parse.get(_UNAMBIGUOUS)) for parse in parses]
        candidates[name] = np.array(distinct_days, "datetime64[D]")[codes]
    invalid_masks = {name: is_present & np.isnat(days) for name, days in candidates.items()}
    valid_parses = {
        name: days for name, days in candidates.items() if not invalid_masks[name].any()
    }
    if not valid_parses:
        is_invalid = min(invalid_masks.values(), key=np.count_nonzero)
        qualifier = "" if (is_invalid == is_present).all() else " written like the others"
        raise column.build_error(
            is_invalid, f"is not a date{qualifier}. Correct it, or give its --date-format."
        )
    if preferred_format in valid_parses:
        date_format = preferred_format
    else:
        date_format = _select_format(column, valid_parses, is_present)
    if date_format in _FIELD_ORDERS or "%y" in date_format:
        _check_century(column, valid_parses[date_format], is_present)
    return ParsedDates(valid_parses[date_format], None if pattern else date_format or None)


def is_date_text(text: str) -> bool:
    """Return whether `text` is a date with separators or an English month name."""
    return not text.isdecimal() and bool(_list_parses(clean_text(text), "en"))


def _select_format(
    column: RawColumn, valid_parses: dict[str, DateArray], is_present: BoolArray
) -> str:
    """Return the first format of `valid_parses`, or raise ValueError if another one disagrees."""
    year_counts = {
        name: len(np.unique(days[is_present].astype("datetime64[Y]")))
        for name, days in valid_parses.items()
    }
    # Read as yy-mm-dd, the days of dd-mm-yy dates become many different years.
    is_implausible = year_counts.get("ymd", 0) >= max(
        _MIN_IMPLAUSIBLE_YEAR_COUNT, 2 * min(year_counts.values())
    )
    formats = [name for name in valid_parses if name != "ymd" or not is_implausible]
    selected_format, selected_days = formats[0], valid_parses[formats[0]]
    for other_format in formats[1:]:
        other_days = valid_parses[other_format]
        if (is_ambiguous := is_present & (other_days != selected_days)).any():
            index = int(is_ambiguous.argmax())
            text = column.texts[index].strip()
            raise column.build_error(
                is_ambiguous,
                f"could be {selected_days[index]} or {other_days[index]}. Pass --date-format "
                f"'{_build_pattern(selected_format, text)}' for the first or "
                f"'{_build_pattern(other_format, text)}' for the second.",
            )
    return selected_format


def _build_pattern(field_order: str, example: str) -> str:
    fields = re.split(r"(\D+)", example)
    year = "%Y" if len(fields[4]) == 4 else "%y"
    return fields[1].join(year if field == "y" else f"%{field}" for field in field_order)


def _check_century(column: RawColumn, days: DateArray, is_present: BoolArray) -> None:
    """Raise ValueError if two-digit years lie on both sides of the century pivot."""
    years = np.unique(days[is_present].astype("datetime64[Y]"))
    has_long_years = column.texts.str.contains(r"\d{4}").any()
    if not has_long_years and (np.diff(years) > np.timedelta64(50, "Y")).any():
        raise column.build_error(
            days < years[0] + np.timedelta64(1, "Y"),
            f"could be in {years[0]} or a century later. Write years with four digits.",
        )


def _apply_pattern(text: str, pattern: str) -> dict[str, date]:
    """ISO dates are accepted too, since one --date-format serves all files of a command."""
    with suppress(ValueError):
        day = datetime.strptime(text, pattern).date()
        return {pattern: day.replace(_expand_year(day.year % 100)) if "%y" in pattern else day}
    with suppress(ValueError):
        return {_UNAMBIGUOUS: datetime.fromisoformat(text).date()}
    return {}


def _list_parses(text: str, language: str) -> dict[str, date]:
    """Return the date that `text` is under each format that fits it."""
    with suppress(ValueError):
        return {_UNAMBIGUOUS: date.fromisoformat(text)}
    with suppress(ValueError):
        if re.fullmatch(r"(19|20)\d\d-?\d{3}", text):
            return {_UNAMBIGUOUS: datetime.strptime(text.replace("-", ""), "%Y%j").date()}
    if re.fullmatch(r"\d+(\.\d+)?", text) and (parses := _read_integer(text)):
        return parses
    parses = {}
    for name, fields in _list_field_assignments(text, language).items():
        year, month, day = fields
        with suppress(ValueError, OverflowError):
            if len(year) in (2, 4) and len(month) <= 2 and len(day) <= 2:
                full_year = int(year) if len(year) == 4 else _expand_year(int(year))
                parses[name] = date(full_year, int(month), int(day))
    return parses


def _read_integer(text: str) -> dict[str, date]:
    with suppress(ValueError):
        if re.fullmatch(r"(19|20)\d\d", text):
            return {_YEAR: date(int(text), 1, 1)}
        if re.fullmatch(r"(19|20)\d{4}", text):
            return {_YEAR_MONTH: date(int(text[:4]), int(text[4:]), 1)}
        if re.fullmatch(r"(19|20)\d{10}(\d\d)?", text):
            return {_UNAMBIGUOUS: date.fromisoformat(text[:8])}
    if re.fullmatch(r"[1-7]\d{4}(\.\d+)?", text):
        return {SERIAL: date(1899, 12, 30) + timedelta(int(text[:5]))}
    if re.fullmatch(r"1\d{9}(\d{3}|\.\d+)?", text):
        return {_UNIX_TIME: datetime.fromtimestamp(int(text[:10]), UTC).date()}
    return {}


def _list_field_assignments(text: str, language: str) -> dict[str, tuple[str, str, str]]:
    """Return the texts of (year, month, day) under each format."""
    if quarter := re.fullmatch(r"(?i)(\d{4})?[-/ ]?Q([1-4])[-/ ]?(\d{4})?", text):
        return {_UNAMBIGUOUS: (quarter[1] or quarter[3] or "", str(3 * int(quarter[2]) - 2), "1")}
    numbers = re.findall(r"\d+", text)
    if len(numbers) in (1, 2) and (month := _find_month(text, language)):
        if len(numbers) == 1:
            return {_UNAMBIGUOUS: (numbers[0], month, "1")}
        year, day = numbers if len(numbers[0]) == 4 else reversed(numbers)
        return {_UNAMBIGUOUS: (year, month, day)}
    if re.fullmatch(r"\d{4}([-/. M]|年)\d\d?月?|\d\d?[-/. ]\d{4}", text):
        month, year = sorted(numbers, key=len)
        return {_UNAMBIGUOUS: (year, month, "1")}
    if len(numbers) != 3:
        return {}
    first_field, second_field, third_field = numbers
    if len(first_field) == 4:
        return {_UNAMBIGUOUS: (first_field, second_field, third_field)}
    return {
        "dmy": (third_field, second_field, first_field),
        "mdy": (third_field, first_field, second_field),
        "ymd": (first_field, second_field, third_field),
    }


def _expand_year(two_digit_year: int) -> int:
    max_year = date.today().year + _MAX_FUTURE_YEARS
    return max_year - (max_year - two_digit_year) % 100


def _detect_language(texts: list[str]) -> str:
    """Return the first language that has a month name for every text that needs one."""
    word_sets = {
        " ".join(re.findall(r"[^\W\d]{3,}", text))
        for text in texts
        if len(re.findall(r"\d+", text)) in (1, 2)
    } - {""}
    for language in _LANGUAGES:
        if all(_find_month(words, language) for words in word_sets):
            return language
    return "en"


def _find_month(text: str, language: str) -> str | None:
    """Return the number of the last month name in `text`; a weekday would precede it."""
    for word in reversed(re.findall(r"[^\W\d]{3,}", text.casefold())):
        for name, number in _load_month_names(language):
            if name.startswith(word):
                return str(number)
    return None


@cache
def _load_month_names(language: str) -> list[tuple[str, int]]:
    return [
        (name.casefold(), number)
        for width in ("wide", "abbreviated")
        for context in ("format", "stand-alone")
        for number, name in get_month_names(width, context, language).items()
    ]
