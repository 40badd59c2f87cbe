"""Conversion of option values from text. Each parser raises `ArgumentTypeError`."""

import csv
import math
import re
from argparse import ArgumentTypeError
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

lazy import numpy as np
lazy from numpy.typing import NDArray

lazy from condrift._typing import BoolArray

type Day = np.datetime64
type DateArray = NDArray[np.datetime64]
type Condition = tuple[str, list[str]]  # a column and its accepted labels


@dataclass(frozen=True)
class Tolerance:
    """A fraction of the outcome if `is_relative`, and otherwise residual standard deviations."""

    size: float
    is_relative: bool


@dataclass(frozen=True)
class DateRange:
    """The days from `first` to `last`, inclusive."""

    first: Day
    last: Day

    def __str__(self) -> str:
        return f"{self.first}:{self.last}"

    def contains_dates(self, dates: DateArray) -> BoolArray:
        return (dates >= self.first) & (dates <= self.last)


def parse_names(text: str) -> list[str]:
    """Parse a comma-separated list, in which a name with a comma is double-quoted."""
    fields = next(csv.reader([" ".join(text.split())], skipinitialspace=True), [])
    names = [name.strip() for name in fields if name.strip()]
    if not names:
        raise ArgumentTypeError("expected at least one name")
    return names


def parse_condition(text: str) -> Condition:
    column, separator, labels = text.partition("=")
    if not separator or not column.strip():
        raise ArgumentTypeError(f"expected COLUMN=VALUE or COLUMN=VALUE,VALUE; got {text!r}")
    return column.strip(), parse_names(labels)


def parse_class_columns(text: str) -> dict[str, str]:
    """Parse "a=p_a,b=p_b" as column names by class."""
    assignments = [assignment.rpartition("=") for assignment in parse_names(text)]
    if not all(label and column for label, _, column in assignments):
        raise ArgumentTypeError(f"expected CLASS=COLUMN,CLASS=COLUMN; got {text!r}")
    return {label.strip(): column.strip() for label, _, column in assignments}


def parse_tolerance(text: str) -> Tolerance:
    match = re.fullmatch(r"(\d*\.?\d+) *(%|sd)?", text.strip().lower())
    if not match or float(match[1]) == 0:
        raise ArgumentTypeError(
            f"expected a positive percentage such as 5%, or residual SDs such as 0.5; got {text!r}"
        )
    is_relative = match[2] == "%"
    return Tolerance(float(match[1]) / (100 if is_relative else 1), is_relative)


def parse_percentage(text: str) -> float:
    """Parse "10%" as 0.1."""
    if not text.endswith("%"):
        raise ArgumentTypeError(f"expected a percentage such as 10%; got {text!r}")
    return parse_tolerance(text).size


def parse_date_range(text: str) -> DateRange:
    """Parse FROM:TO or one period. Each end is a year, a month or a day, or is empty."""
    start, separator, end = (part.strip() for part in text.partition(":"))
    end = end if separator else start
    try:
        if not all(re.fullmatch(r"(\d{4}(-\d\d){0,2})?", part) for part in (start, end)):
            raise ValueError
        first_day = np.datetime64(start or "0001").astype("datetime64[D]")
        last_period = np.datetime64(end or "9999")
        unit: Any = np.datetime_data(last_period.dtype)
        next_period = last_period + np.timedelta64(1, unit)
        last_day = next_period.astype("datetime64[D]") - np.timedelta64(1, "D")
    except ValueError:
        raise ArgumentTypeError(
            f"expected a date as 2023, 2023-06 or 2023-06-30, or a range FROM:TO; got {text!r}"
        ) from None
    if first_day > last_day:
        raise ArgumentTypeError(f"{text!r} ends before it starts")
    return DateRange(first_day, last_day)


def parse_date_format(text: str) -> str:
    try:
        datetime.strptime(datetime.now(UTC).strftime(text), text)
    except (ValueError, re.PatternError) as error:
        raise ArgumentTypeError(f"invalid strptime format {text!r}: {error}") from error
    return text


def parse_positive_number(text: str) -> float:
    try:
        if 0 < (value := float(text)) < math.inf:
            return value
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a positive number; got {text!r}")


def parse_seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**63:
        raise ArgumentTypeError(f"expected a non-negative integer; got {text!r}")
    return int(text)


def parse_delimiter(text: str) -> str:
    delimiter = "\t" if text in ("tab", "\\t") else text
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ArgumentTypeError(f"expected one ASCII character, or the word tab; got {text!r}")
    return delimiter


def parse_decimal_mark(text: str) -> str:
    if text not in ("point", "comma"):
        raise ArgumentTypeError(f"expected point or comma; got {text!r}")
    return "." if text == "point" else ","
