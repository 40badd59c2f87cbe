"""Export variants of a file give the clean file's values, or an error that names the cause."""

import datetime
import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from condrift.cli.data.price_index import look_up_index_values
from condrift.cli.readers.files import FileFormat
from condrift.cli.readers.table import Table

COLUMN_NAMES = ["town", "sold", "floor_area", "type"]
CLEAN_CSV = """\
town,sold,floor_area,type
Köln,2022-03-01,1250.5,T
Leeds,2022-03-31,80,F
Köln,2022-12-02,95.25,T
"""
EXPECTED_COLUMNS = [
    ["Köln", "Leeds", "Köln"],
    [datetime.date(2022, 3, 1), datetime.date(2022, 3, 31), datetime.date(2022, 12, 2)],
    [1250.5, 80, 95.25],
    ["T", "F", "T"],
]
SEMICOLON_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")


def read_values(table):
    town_column, date_column, area_column, type_column = COLUMN_NAMES
    columns = (
        table.read_labels(town_column),
        table.read_dates(date_column).tolist(),
        table.read_inferred(area_column),
        table.read_inferred(type_column),
    )
    return [list(column) for column in columns]


EXPORT_VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons and decimal commas": SEMICOLON_CSV,
    "thousands points": SEMICOLON_CSV.replace("1250", "1.250"),
    "thousands spaces": SEMICOLON_CSV.replace("1250", "1\u00a0250"),
    "thousands commas and currency": CLEAN_CSV.replace("1250.5", '"£1,250.50"'),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "spaces after commas": CLEAN_CSV.replace(",", ", "),
    "windows": CLEAN_CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN_CSV.replace("\n", "\r"),
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.replace(",", "\t").encode("utf-16"),
    "blank rows": CLEAN_CSV.replace("Leeds", "\n,,,\n  \nLeeds") + "\n\n",
    "title": 'Sales, by town; 12" pipes\n"unclosed\n\n' + SEMICOLON_CSV,
    "separator line": "sep=;\n" + SEMICOLON_CSV,
    "totals": CLEAN_CSV + "Total,,1425.75,\n",
    "other names": CLEAN_CSV.replace("town,sold,floor_area", 'TOWN , Sold,"Floor\nArea"'),
    "other label spellings": CLEAN_CSV.replace("Köln,2022-12", " KO\u0308LN ,2022-12"),
    "unbalanced quote": CLEAN_CSV.replace("type", "type,note").replace(",T\n", ',T,5" pipe\n', 1),
    "times": CLEAN_CSV.replace("-01,", "-01 23:30,").replace("-31,", "-31T00:10:00+09:00,"),
}


@pytest.mark.parametrize("content", EXPORT_VARIANTS.values(), ids=EXPORT_VARIANTS)
def test_export_variants_give_the_clean_values(read_table, content):
    assert read_values(read_table(content, COLUMN_NAMES)) == EXPECTED_COLUMNS


@pytest.mark.parametrize(
    "date_format",
    ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y", '"%B %d, %Y"', "%Y%m%d"],
)
def test_date_formats_are_inferred(read_column, date_format):
    assert (
        read_column(*(day.strftime(date_format) for day in EXPECTED_COLUMNS[1]))
        .read_dates("x")
        .tolist()
        == EXPECTED_COLUMNS[1]
    )


def test_gzip_file_with_glob_characters_in_its_name(read_table):
    read_table("town\nelsewhere\n", ["town"], name="s1.csv")
    assert read_values(read_table(CLEAN_CSV, COLUMN_NAMES, name="s[1].csv")) == EXPECTED_COLUMNS
    assert (
        read_values(read_table(gzip.compress(CLEAN_CSV.encode()), COLUMN_NAMES, name="S.CSV.GZ"))
        == EXPECTED_COLUMNS
    )


def test_parquet_file_is_read(tmp_path):
    frame = pd.DataFrame(dict(zip(COLUMN_NAMES, EXPECTED_COLUMNS, strict=True))).astype(
        {"type": "category"}
    )
    frame["sold"] = pd.to_datetime(frame["sold"]).dt.tz_localize("Asia/Tokyo")
    frame.assign(nested=[[1], [2], [3]]).to_parquet(tmp_path / "s.parquet")
    assert (
        read_values(Table(tmp_path / "s.parquet", COLUMN_NAMES, FileFormat())) == EXPECTED_COLUMNS
    )


def test_workbook_with_a_notes_sheet_and_a_title_is_read(tmp_path):
    excel_file = openpyxl.Workbook()
    excel_file.active.append(["Notes on each town"])
    sheet = excel_file.create_sheet("Data")
    for row in (["Sales"], [], COLUMN_NAMES, *zip(*EXPECTED_COLUMNS, strict=True)):
        sheet.append([None, *row])
    excel_file.save(path := tmp_path / "s.xlsx")
    table = Table(path, COLUMN_NAMES, FileFormat())
    assert read_values(table) == EXPECTED_COLUMNS
    assert table.row_numbers.tolist() == [4, 5, 6]

    excel_file.copy_worksheet(sheet)
    excel_file.save(path)
    with pytest.raises(ValueError, match="Choose with --sheet"):
        Table(path, COLUMN_NAMES, FileFormat())
    assert read_values(Table(path, COLUMN_NAMES, FileFormat(sheet="data"))) == EXPECTED_COLUMNS


def test_columns_without_a_header_are_named_by_number(read_table):
    table = read_table(CLEAN_CSV.partition("\n")[2], ["1", "3"], has_header=False)
    assert table.read_numbers("3").tolist() == EXPECTED_COLUMNS[2]


def test_explicit_encoding_is_used_and_an_inferred_one_is_reported(read_table):
    content = "town,x\nТверь,1\n".encode("cp1251")
    assert list(read_table(content, ["town"], encoding="cp1251").read_labels("town")) == ["Тверь"]
    assert "--encoding" in read_table(content, ["town"]).notes[0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1"] * 30_000 + ["5.7"], [1] * 30_000 + [5.7]),
        (["1e3", "−2", "(3)", "１２"], [1000, -2, -3, 12]),
        (["5%", "12,5 %"], [0.05, 0.125]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1,234", "12,34,567"], [1234, 1234567]),
        (["n/a", "#DIV/0!", "", "2"], [np.nan, np.nan, np.nan, 2]),
    ],
)
def test_numeric_text_is_parsed(read_column, cells, expected):
    np.testing.assert_array_equal(read_column(*cells).read_inferred("x"), expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "about 2", "3"], "row 3: 'about 2' is not a number.*--categorical"),
        (["1", "inf"], "'inf' is not a number"),
        (["1", "1e999"], "'1e999' is not a number"),
        (["1", "1_000"], "'1_000' is not a number"),
        (["1.5", "2.5", "3,5"], "row 4: '3,5' is not a number"),
        (["950", "1.234"], "row 3: '1.234' could have a decimal or a thousands mark"),
        (["£5", "€6"], "mixes units: '£5' in row 2 and '€6' in row 3"),
        ([f"2022-03-{day}" for day in range(10, 30)], "looks like a date"),
    ],
)
def test_numeric_column_is_not_silently_read_as_labels(read_column, cells, message):
    with pytest.raises(ValueError, match=message):
        read_column(*cells).read_features(["x"])


def test_ambiguous_separator_is_resolved_by_another_column_or_an_option(read_table, read_column):
    assert read_table("x;y\n1.234;2,5\n", ["x", "y"]).read_numbers("x") == [1234]
    assert read_table('x,y\n1.234,"2,5"\n', ["x", "y"]).read_numbers("x") == [1234]
    assert read_table("x,y\n1.234,2\n", ["x", "y"]).read_numbers("x") == [1.234]
    assert read_column("1.234", decimal=".").read_numbers("x") == [1.234]
    assert read_column("1.234", decimal=",").read_numbers("x") == [1234]


def test_codes_and_null_like_text_are_preserved_as_labels(read_column):
    labels = read_column("98178.0", "98178", "01234", "NA", "None", "").read_labels("x")
    assert list(labels[:5]) == ["98178", "98178", "01234", "NA", "None"]
    assert labels[5] is None


def test_boolean_text_is_parsed_as_zero_or_one(read_column):
    np.testing.assert_array_equal(
        read_column("TRUE", "no", "", "n/a").read_numbers("x"), [1, 0, np.nan, np.nan]
    )


def test_cells_missing_from_the_end_of_a_row_are_empty(read_table):
    table = read_table("a,b,c\n1,2,x\n3\n4,5,y\n", ["b", "c"])
    np.testing.assert_array_equal(table.read_numbers("b"), [2, np.nan, 5])
    assert table.read_labels("c").is_null().to_list() == [False, True, False]


def test_a_group_named_total_is_kept(read_table):
    assert len(read_table("firm,x\nTotal,1\nShell,2\nTotal,3\n", ["firm"])) == 3


def test_ambiguous_dates_require_a_date_format(read_column):
    with pytest.raises(ValueError, match=r"2022-03-01 or 2022-01-03.*'%d/%m/%y'"):
        read_column("01/03/22").read_dates("x")
    assert (
        read_column("01/03/22", date_format="%d/%m/%y").read_dates("x").tolist()
        == EXPECTED_COLUMNS[1][:1]
    )
    with pytest.raises(ValueError, match="row 4: 'today' is not a date"):
        read_column("13/03/2022", "14/03/2022", "today").read_dates("x")


@pytest.mark.parametrize(
    ("cell", "date_format"),
    [("2022-01-03", "%Y-%d-%m"), ("01/03/2022 11:30 PM", "%d/%m/%Y %I:%M %p")],
)
def test_explicit_date_format_resolves_ambiguity(read_column, cell, date_format):
    assert (
        read_column(cell, date_format=date_format).read_dates("x").tolist()
        == EXPECTED_COLUMNS[1][:1]
    )


def test_excel_serial_dates_and_quarters_are_parsed(read_column):
    assert str(read_column("45292").read_dates("x")[0]) == "2024-01-01"
    assert str(read_column("2024 Q2").read_dates("x")[0]) == "2024-04-01"


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "s.csv", "is empty"),
        (CLEAN_CSV.partition("\n")[0], "s.csv", "a header but no rows"),
        (CLEAN_CSV.replace("floor_area", "floor_areas"), "s.csv", "Did you mean 'floor_areas'"),
        (CLEAN_CSV.partition("\n")[2], "s.csv", "--no-header"),
        (CLEAN_CSV.replace("1250.5", "1,250.5"), "s.csv", "line 2 has 5 fields; expected 4"),
        (CLEAN_CSV.replace("Leeds", '"Leeds'), "s.csv", "not a regular table"),
        (CLEAN_CSV.replace("type", "type,type"), "s.csv", "2 columns named 'type'"),
        (gzip.compress(CLEAN_CSV.encode())[:30], "s.csv.gz", "cannot be decompressed"),
        (CLEAN_CSV, "s.xlsx", "cannot be opened as a workbook"),
        (CLEAN_CSV, "s.parquet", "cannot be opened as Parquet"),
        (gzip.compress(CLEAN_CSV.encode(), mtime=0), "s.csv", "extension of its format"),
    ],
    ids=lambda value: value if len(value) < 35 and isinstance(value, str) else "",
)
def test_malformed_files_raise_with_the_cause(read_table, content, name, message):
    with pytest.raises(ValueError, match=message):
        read_table(content, COLUMN_NAMES, name=name)


@pytest.mark.parametrize(
    ("period_starts", "expected"),
    [
        (["2022-01-01", "2022-02-01", "2022-04-01"], [np.nan, 1, 2, np.nan, 3, np.nan]),
        (["2022-01-31", "2022-02-28", "2022-03-31"], [np.nan, 1, 2, 3, np.nan, np.nan]),
        (["2021-12-31", "2022-03-31", "2022-06-30"], [1, 2, 2, 2, 3, np.nan]),
        (["2021-06-30", "2021-12-31", "2022-06-30"], [2, 3, 3, 3, 3, np.nan]),
        (["2020", "2021", "2022"], [2, 3, 3, 3, 3, 3]),
    ],
)
def test_price_index_value_applies_to_its_period(period_starts, expected):
    lookup_dates = [
        "2021-12-31",
        "2022-01-01",
        "2022-02-28",
        "2022-03-15",
        "2022-04-30",
        "2022-07-01",
    ]
    period_starts, lookup_dates = (
        np.array(date_strings, "datetime64[D]") for date_strings in (period_starts, lookup_dates)
    )
    np.testing.assert_array_equal(
        look_up_index_values(period_starts, np.arange(1, 4), lookup_dates), expected
    )
