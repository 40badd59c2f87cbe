"""Search for the header among the first rows of a file."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest

from condrift._formatting import suggest_name
from condrift.cli.column_names import clean_text, normalize_column_name

MAX_HEADER_ROW = 100


class MissingColumnError(ValueError):
    """No candidate header has all required columns. The closest one lacks `columns`."""

    def __init__(self, message: str, columns: Sequence[str]) -> None:
        super().__init__(message)
        self.columns = columns


def count_matching_names(row: Sequence[object], required_columns: Sequence[str]) -> int:
    keys = set(map(normalize_column_name, required_columns))
    return len(keys.intersection(map(normalize_column_name, row)))


def find_header(
    rows: Iterable[Sequence[object]],
    file_name: str,
    required_columns: Sequence[str],
    has_header: bool = True,
) -> tuple[int, list[str]]:
    """Return the index of the first row that has all `required_columns`, and its names.

    An empty name is taken from the row above, as in the export of a header with merged cells.
    Without a header, the first non-empty row is returned, with the names "1", "2", and so on.
    """
    required_count = len(set(map(normalize_column_name, required_columns)))
    candidates: list[list[str]] = []
    for index, row in enumerate(rows):
        names = [clean_text(value) for value in row]
        if not any(names):
            continue
        if not has_header:
            names = [str(number) for number in range(1, len(names) + 1)]
        names_above = candidates[-1] if candidates else []
        merged_names = [
            name or above for name, above in zip_longest(names, names_above, fillvalue="")
        ]
        for header in (names, merged_names):
            if count_matching_names(header, required_columns) == required_count:
                return index, header
        candidates.append(names)
        if not has_header:
            break
    if not candidates:
        raise ValueError(f"{file_name} is empty")

    closest = max(candidates, key=lambda names: count_matching_names(names, required_columns))
    hint = ""
    if has_header and not count_matching_names(closest, required_columns):
        closest = max(candidates, key=lambda names: sum(map(bool, names)))
        hint = " If the file has no header, pass --no-header and name columns by number."
    keys = set(map(normalize_column_name, closest))
    missing_columns = [name for name in required_columns if normalize_column_name(name) not in keys]
    hint = suggest_name(missing_columns[0], closest) + hint
    message = f"{file_name} has no column {missing_columns[0]!r}. {hint}"
    raise MissingColumnError(message, missing_columns)
