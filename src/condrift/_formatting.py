"""Presentation of results: numbers, text and HTML tables, records, data frames and JSON."""

import math
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import fields, is_dataclass
from datetime import date, time
from importlib.util import find_spec
from typing import Any, ClassVar
lazy import difflib
lazy import html

lazy import narwhals as nw
lazy import numpy as np

lazy from condrift._validation.parameters import check_choice

FRAME_BACKENDS = ("pandas", "polars", "pyarrow")
MAX_DISPLAY_ROWS = 40
_MAX_LISTED_NAMES = 12

type Record = Mapping[str, object]


class Serializable:
    """Mixin that gives `to_dict` to a result dataclass."""

    __slots__ = ()
    _serialized_properties: ClassVar[tuple[str, ...]] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the public fields as strict JSON values. NaN and infinity become None."""
        names = (*_get_public_field_names(self), *self._serialized_properties)
        return {name: convert_to_json_value(getattr(self, name)) for name in names}


class Tabular(ABC):
    """Mixin for a result that holds a sequence of flat dataclasses of type `_row_type`."""

    __slots__ = ()
    _row_type: ClassVar[type]

    @abstractmethod
    def _get_rows(self) -> Sequence[Any]:
        """Return the instances of `_row_type`."""

    @abstractmethod
    def _format_summary(self) -> str:
        """Return the text, of one or more lines, that precedes the table."""

    def _get_display_records(self) -> Sequence[Record]:
        """Return the table of `repr`; by default, every field of every row."""
        return self.to_records()

    def to_records(self) -> list[dict[str, Any]]:
        """Return one flat dictionary per row."""
        return convert_to_records(self._get_rows())

    def to_frame(self, backend: str | None = None) -> Any:
        """Return the rows as a data frame.

        `backend` is "pandas", "polars" or "pyarrow"; by default, the first that is installed.
        """
        library: Any = backend or next(filter(find_spec, FRAME_BACKENDS), None)
        if library is None:
            raise ImportError("to_frame needs pandas, Polars or PyArrow; to_records needs none")
        check_choice("backend", library, FRAME_BACKENDS)
        rows, names = self._get_rows(), _get_public_field_names(self._row_type)
        columns = {name: [getattr(row, name) for row in rows] for name in names}
        return nw.from_dict(columns, backend=library).to_native()

    def __repr__(self) -> str:
        table = format_text_table(self._get_display_records())
        return f"{self._format_summary()}\n{table}".rstrip()

    def _repr_html_(self) -> str:
        return format_html_table(self._format_summary(), self._get_display_records())


def convert_to_json_value(value: object) -> Any:
    """Convert `value` recursively to what `json.dumps(..., allow_nan=False)` accepts.

    Non-finite numbers become None, dates ISO 8601 text, and unknown objects their `str`.
    """
    if isinstance(value, (np.datetime64, np.timedelta64)):
        return None if np.isnat(value) else str(value)
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else None
        case Serializable():
            return value.to_dict()
        case Mapping():
            return {str(key): convert_to_json_value(item) for key, item in value.items()}
        case Sequence() | Set() if not isinstance(value, bytes):
            return [convert_to_json_value(item) for item in value]
        case date() | time():
            return value.isoformat()
    if is_dataclass(value):
        return convert_to_json_value(convert_to_records([value])[0])
    return str(value)


def convert_to_records(rows: Sequence[Any]) -> list[dict[str, Any]]:
    """Return a dictionary of the public fields of each dataclass in `rows`."""
    names = _get_public_field_names(rows[0]) if rows else []
    return [{name: getattr(row, name) for name in names} for row in rows]


def format_sentence(clause: str) -> str:
    """Capitalize `clause` and append a period."""
    return f"{clause[:1].upper()}{clause[1:]}."


def format_number(value: float, sign: str = "") -> str:
    """Format `value` with at least 3 significant digits, or as "-" if it is not finite."""
    if not math.isfinite(value):
        return "-"
    return f"{value:{sign},.0f}" if 100 <= abs(value) < 1e12 else f"{value:{sign}.3g}"


def escape_control_characters(text: str) -> str:
    """Escape control and bidirectional characters, which a terminal would interpret."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_text_table(
    records: Sequence[Record],
    *,
    right_aligned: Collection[str] = (),
    max_rows: int | None = MAX_DISPLAY_ROWS,
) -> str:
    """Format `records` as columns that are aligned in a terminal, East Asian text included.

    Numeric columns and those named in `right_aligned` are right-aligned. The middle of a table
    with more than `max_rows` rows is elided.
    """
    if not records:
        return ""
    columns = []
    for (name, first_value), texts in zip(
        records[0].items(), zip(*_format_rows(records, max_rows), strict=True), strict=True
    ):
        widths = [_measure_display_width(text) for text in texts]
        column_width = max(widths)
        justify = str.rjust if name in right_aligned or _is_number(first_value) else str.ljust
        columns.append(
            [
                justify(text, len(text) + column_width - width)
                for text, width in zip(texts, widths, strict=True)
            ]
        )
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def format_html_table(caption: str, records: Sequence[Record]) -> str:
    """Format `records` as an HTML table. `caption` and all values are escaped."""
    lines = []
    for index, texts in enumerate(_format_rows(records, MAX_DISPLAY_ROWS) if records else []):
        tag = "td" if index else "th"
        elements = (f'<{tag} style="text-align:left">{html.escape(text)}</{tag}>' for text in texts)
        lines.append(f"<tr>{''.join(elements)}</tr>")
    style = "caption-side:top;text-align:left;white-space:pre-wrap"
    return (
        f'<table><caption style="{style}">{html.escape(caption)}</caption>{"".join(lines)}</table>'
    )


def suggest_name(name: object, known_names: Iterable[object]) -> str:
    """Return "Did you mean 'x'?" for the closest of `known_names`, or else a list of them."""
    name_by_key = {_normalize_name(known): known for known in known_names if known != ""}
    key = _normalize_name(name)
    # Whole-word matches come first: by edit distance, "West Midlands" is closer to
    # "East Midlands" than to "West Midlands Region".
    matches = sorted((known for known in name_by_key if f" {key} " in f" {known} "), key=len)
    matches += difflib.get_close_matches(key, name_by_key, n=1)
    if matches:
        return f"Did you mean {name_by_key[matches[0]]!r}?"
    names = [known[:40] if isinstance(known, str) else known for known in name_by_key.values()]
    unlisted_count = len(names) - _MAX_LISTED_NAMES
    suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
    return f"It has {', '.join(map(repr, names[:_MAX_LISTED_NAMES])) or 'none'}{suffix}."


def _normalize_name(name: object) -> str:
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return " ".join(text.replace("_", " ").replace("-", " ").split())


def _get_public_field_names(dataclass_or_instance: Any) -> list[str]:
    return [field.name for field in fields(dataclass_or_instance) if field.name[0] != "_"]


def _format_rows(records: Sequence[Record], max_rows: int | None) -> list[list[str]]:
    """Return the header and the rows as text."""
    header = [escape_control_characters(name) for name in records[0]]
    if max_rows is not None and len(records) > max_rows:
        half_count = max_rows // 2
        records = [*records[:half_count], dict.fromkeys(records[0], "..."), *records[-half_count:]]
    return [header, *([format_value(value) for value in record.values()] for record in records)]


def format_value(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return format_number(value)
    return escape_control_characters(str(value))


def _measure_display_width(text: str) -> int:
    """Return the terminal columns of `text`: 2 per wide character, 0 per combining mark."""
    return sum(
        1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
        if unicodedata.category(char) not in ("Mn", "Me")
    )


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool)
