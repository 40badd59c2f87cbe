"""Look-up of each row's price index value in a table of index values by date."""

import numpy as np

from condrift._typing import FloatArray
from condrift.cli.argument_types import DateArray
from condrift.cli.options import DataOptions
from condrift.cli.readers.files import FileFormat
from condrift.cli.readers.table import Table

_MIN_DAILY_STEP = 5  # days; a daily series skips weekends and holidays


def load_index_values(options: DataOptions, dates: DateArray, notes: list[str]) -> FloatArray:
    """Return the value in `options.index_file` for each of `dates`, and extend `notes`."""
    assert options.index_file is not None
    assert options.index is not None
    columns = [options.index, options.index_date, *(column for column, _ in options.index_where)]
    table = Table(options.index_file, columns, FileFormat.from_options(options, is_main=False))
    values, entry_dates = table.read_numbers(options.index), table.read_dates(options.index_date)
    is_entry = table.match_conditions(options.index_where) & ~np.isnat(entry_dates)
    is_entry &= ~np.isnan(values)
    entry_dates, first_indices, entry_counts = np.unique(
        entry_dates[is_entry], return_index=True, return_counts=True
    )
    if len(entry_dates) < 2:
        raise ValueError(f"{table.name} needs index values for at least two dates")
    if entry_counts.max() > 1:
        repeated_date = entry_dates[entry_counts.argmax()]
        raise ValueError(
            f"{table.name} has {entry_counts.max()} index values for {repeated_date}. "
            "Select one series with --index-where COLUMN=VALUE."
        )
    notes += table.notes
    return look_up_index_values(entry_dates, values[is_entry][first_indices], dates)


def look_up_index_values(
    entry_dates: DateArray, values: FloatArray, dates: DateArray
) -> FloatArray:
    """Return the value of the entry that covers each of `dates`, or NaN if none does.

    An entry covers one median step of the sorted `entry_dates`, so missing entries are not filled.
    """
    unit = "M" if np.diff(entry_dates).min() >= np.timedelta64(28, "D") else "D"
    starts, periods = (
        days.astype(f"datetime64[{unit}]").view(np.int64) for days in (entry_dates, dates)
    )
    step = np.sort(np.diff(starts))[(len(starts) - 2) // 2]
    if unit == "D":
        step = max(step, _MIN_DAILY_STEP)
    elif step == 3 or (step in (6, 12) and starts[0] % step == step - 1):
        starts = starts - starts % step  # the entry is dated in the last month of its period
    indices = np.searchsorted(starts, periods, side="right") - 1
    return np.where((indices >= 0) & (periods - starts[indices] < step), values[indices], np.nan)
