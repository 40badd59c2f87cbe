"""Grouping of dates into named calendar periods."""

from datetime import date, timedelta

import polars as pl

_INTERVALS = {"day": "1d", "week": "1w", "month": "1mo", "quarter": "1q", "year": "1y"}


def split_into_periods(rows: pl.DataFrame, period: str) -> dict[date, pl.DataFrame]:
    """Return the rows of each period by its first day. `rows` must be sorted by "date"."""
    starts = rows["date"].dt.truncate(_INTERVALS[period])
    rows_by_start, offset = {}, 0
    for row_count, start in starts.rle().struct.unnest().iter_rows():
        rows_by_start[start] = rows.slice(offset, row_count)
        offset += row_count
    return rows_by_start


def compute_period_end(start: date, period: str) -> date:
    """Return the last day of the period that begins on `start`."""
    next_start: date = pl.Series([start]).dt.offset_by(_INTERVALS[period]).item()
    return next_start - timedelta(days=1)


def format_period_name(start: date, period: str) -> str:
    if period == "week":
        year, week, _ = start.isocalendar()
        return f"{year}-W{week:02}"
    if period == "quarter":
        return f"{start.year}-Q{(start.month + 2) // 3}"
    return start.isoformat()[: {"day": 10, "month": 7, "year": 4}[period]]
