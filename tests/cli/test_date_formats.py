"""Notations of dates and times. The result is the local day."""

import pytest

from condrift.cli.readers.files import FileFormat
from condrift.cli.readers.table import Table, TableSchema


def read_days(read_column, *cells, **file_format):
    return read_column(*cells, **file_format).read_dates("x").astype(str).tolist()


@pytest.mark.parametrize(
    "cell",
    [
        *["2024-03-30 12:00:00+01", "2024-03-30T23:59:59.123456789-08:00", "2024-03-30T00:10Z"],
        *["20240330T120000+0100", "2024-03-30T12", "2024-W13-6", "2024W136", "2024-090", "2024090"],
        *["2024-03-30 12:00:00 CET", "2024-03-30 12:00:00 +0100 CET", "20240330120000"],
        *["2024-03-30T12:00+01:00[Europe/Paris]", "03/30/2024, 10:15:00 AM", "30.03.2024 10.15.00"],
        *[
            "3/30/2024 10:15\u202fPM",
            "3/30/24 9 pm",
            "30/03/2024 10h15",
            "30. 3. 2024",
            "1711800000",
        ],
        *["Sat, 30 Mar 2024 12:00:00 GMT", "Saturday, March 30th, 2024", "30-MAR-24", "30MAR2024"],
        *["Sat Mar 30 12:00:00 UTC 2024", "30MAR2024:12:00:00", "March 30, 2024 at 9:05 AM"],
        *[
            "30. März 2024",
            "30 mars 2024",
            "30 de marzo de 2024",
            "30 марта 2024 г.",
            "2024年3月30日",
        ],
    ],
)
def test_date_and_time_formats_parse_to_the_local_day(read_column, cell):
    assert read_days(read_column, cell) == ["2024-03-30"]


@pytest.mark.parametrize(
    "cell", ["202404", "2024-04", "2024M04", "04/2024", "Apr-24", "Q2 2024", "2024-W14"]
)
def test_a_period_parses_to_its_first_day(read_column, cell):
    assert read_days(read_column, cell) == ["2024-04-01"]


def test_utc_offsets_may_differ_across_daylight_saving(read_column):
    cells = "2024-03-30 23:30:00+01", "2024-04-01 00:30:00+02"
    expected = ["2024-03-30", "2024-04-01"]
    assert read_days(read_column, *cells) == expected
    cells = "30/03/2024 23:30+0100", "01/04/2024 00:30+0200"
    assert read_days(read_column, *cells, date_format="%d/%m/%Y %H:%M%z") == expected


@pytest.mark.parametrize("date_format", [None, "%d/%m/%y"])
def test_two_digit_years_fall_in_one_century(read_column, date_format):
    days = read_days(read_column, "31/12/68", "13/01/70", date_format=date_format)
    assert days == ["1968-12-31", "1970-01-13"]
    days = read_days(read_column, "31/12/99", "13/01/00", date_format=date_format)
    assert days == ["1999-12-31", "2000-01-13"]
    with pytest.raises(ValueError, match="four digits"):
        read_days(read_column, "31/12/34", "31/12/68", date_format=date_format)


def test_days_are_not_read_as_years(read_column):
    days = read_days(read_column, *(f"{day:02}/03/22" for day in range(1, 29)))
    assert days == [f"2022-03-{day:02}" for day in range(1, 29)]


@pytest.mark.parametrize(
    "cell", ["Week 3 2024", "2024-13-01", "2024-02-30", "45", "1,234,567", "12:30"]
)
def test_invalid_date_text_raises(read_column, cell):
    with pytest.raises(ValueError, match=r"row 3: .* is not a date"):
        read_days(read_column, "2024-01-01", cell)


def test_schema_of_a_previous_file_resolves_ambiguous_formats(tmp_path):
    (path := tmp_path / "a.csv").write_text("day;x\n01/13/2024;2,5\n")
    first_table = Table(path, ["day", "x"], FileFormat())
    first_table.read_dates("day")
    schema = first_table.get_schema(first_table.read_features(["x"]))
    assert schema == TableSchema({"x": None}, "mdy", ",")
    path.write_text("day;x\n02/01/2024;1,234\n")
    second_table = Table(path, ["day", "x"], FileFormat(), schema)
    assert (str(second_table.read_dates("day")[0]), second_table.read_numbers("x")[0]) == (
        "2024-02-01",
        1.234,
    )
