"""Containers, quoting, headers and rows that are not observations."""

import bz2
import io
import lzma
import sys
import tracemalloc
import zipfile
from compression import zstd
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest

from condrift.cli.readers import workbook
from condrift.cli.readers.files import FileFormat
from condrift.cli.readers.table import Table

HEADER = "id,region,area,cost,note"
DATA_LINES = [f"{i},{'AB'[i // 6]},{50 + i},{1000 + 37 * i},text" for i in range(12)]
COSTS = [1000 + 37 * i for i in range(12)]
COLUMN_NAMES = ["region", "area", "cost"]
CSV_TEXT = "\n".join([HEADER, *DATA_LINES])
SUM_A, SUM_B = sum(COSTS[:6]), sum(COSTS[6:])


def read_costs(read_table, *lines):
    table = read_table("\n".join(lines), COLUMN_NAMES)
    return table.read_numbers("cost").tolist(), " ".join(table.notes)


def create_zip(**contents):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize("note", ['"', '"see above', '"5 pipe'])
@pytest.mark.parametrize("second_index", [3, 9, None])
def test_unbalanced_quote_does_not_merge_rows(read_table, note, second_index):
    data_lines = [
        line.replace("text", note) if index in (2, second_index) else line
        for index, line in enumerate(DATA_LINES)
    ]
    with pytest.raises(ValueError, match="line 4 opens a quote"):
        read_costs(read_table, HEADER, *data_lines)


@pytest.mark.parametrize(
    "note", ['5" pipe', '"a, b\n\nc, d, e, f, g"', '"""x"", y"', '"Big" house']
)
def test_quotes_in_an_unused_column_keep_all_rows(read_table, note):
    assert read_costs(read_table, CSV_TEXT.replace("text", note, 2))[0] == COSTS


@pytest.mark.parametrize(
    "template",
    [
        "Subtotal,{},,{},",
        "Total,{},300,{},x",
        ",{} Total,300,{},",
        "Summe {},,,{},",
        "**Total**,{},1,{},",
    ],
)
def test_subtotals_are_excluded_and_counted(read_table, template):
    subtotal_a, subtotal_b = template.format("A", SUM_A), template.format("B", SUM_B)
    grand_total = f"Grand Total,,,{SUM_A + SUM_B},"
    costs, notes = read_costs(
        read_table, HEADER, *DATA_LINES[:6], subtotal_a, *DATA_LINES[6:], subtotal_b, grand_total
    )
    assert costs == COSTS
    assert "left out 2 rows of totals (first at row 8)" in notes


def test_totals_of_a_filtered_table_are_excluded(read_table):
    assert (
        read_costs(read_table, HEADER, *DATA_LINES[:6], ",A Total,,99000,", *DATA_LINES[6:])[0]
        == COSTS
    )


def test_a_total_loss_label_with_an_empty_feature_is_an_observation(read_table):
    data_line = "2,A,,1074,Total loss"
    assert read_costs(read_table, HEADER, *DATA_LINES[:2], data_line, *DATA_LINES[3:]) == (
        COSTS,
        "",
    )


@pytest.mark.parametrize("label", ["Total", "Total loss", "Average"])
def test_a_label_that_resembles_a_total_is_an_observation(read_table, label):
    data_lines = [
        line.replace("text", label) if index in (2, 11) else line
        for index, line in enumerate(DATA_LINES)
    ]
    assert read_costs(read_table, HEADER, *data_lines) == (COSTS, "")


@pytest.mark.parametrize(
    "lines",
    [
        [HEADER, *(f"{row},," for row in DATA_LINES)],
        [HEADER, *DATA_LINES[:5], f'{DATA_LINES[5]},"", ', *DATA_LINES[6:]],
        [f"{HEADER},,", *DATA_LINES],
        [HEADER, ",,m2,(£),", *DATA_LINES],
        [HEADER, *DATA_LINES[:6], "", f"\ufeff{HEADER.upper()}", *DATA_LINES[6:]],
        ["id,region,Size and price,,note", ",,area,cost,", *DATA_LINES],
        [
            HEADER,
            *DATA_LINES,
            "",
            "Average,,55,1200,",
            "Source: the estimating office,,,,",
            "```",
            "\x1a",
        ],
    ],
    ids=[
        "trailing",
        "one trailing",
        "header trailing",
        "units",
        "repeated",
        "two-row header",
        "footer",
    ],
)
def test_layout_variants_give_the_same_costs(read_table, lines):
    assert read_costs(read_table, *lines)[0] == COSTS


def test_empty_group_labels_are_forward_filled_in_csv(run_cli, costs):
    command_line = "screen COSTS --by region --target Home --json"
    costs = costs.sort_values("region", kind="stable")
    costs.to_csv("costs.csv")
    expected = run_cli(command_line).json["batches"]
    costs.assign(region=costs.region.mask(costs.region.duplicated())).to_csv("costs.csv")
    assert run_cli(command_line).json["batches"] == expected


def test_merged_cells_of_a_workbook_are_expanded(tmp_path):
    excel_file = openpyxl.Workbook()
    header_rows = [["region", "Figures", None], [None, "area", "cost"]]
    for row in [*header_rows, ["A", 1.234, 10], [None, "2,5", 20], ["B", 3, 30], [None, 4, 40]]:
        excel_file.active.append(row)
    for cell_range in ("A1:A2", "B1:C1", "A3:A4"):
        excel_file.active.merge_cells(cell_range)
    excel_file.save(path := tmp_path / "s.xlsx")
    table = Table(path, COLUMN_NAMES, FileFormat())
    assert table.read_labels("region").to_list() == ["A", "A", "B", None]
    assert table.read_numbers("area").tolist() == [1.234, 2.5, 3, 4]


@pytest.mark.parametrize("sheet_name", ["Notes", "Data"])
def test_isolated_cell_does_not_allocate_the_sheet_range(tmp_path, monkeypatch, sheet_name):
    excel_file = openpyxl.Workbook()
    excel_file.active.title = "Notes"
    excel_file.create_sheet("Data").append(COLUMN_NAMES)
    excel_file["Data"].append(["A", 50, 1000.5])
    excel_file[sheet_name]["XFD5000"] = " "
    excel_file.save(path := tmp_path / "s.xlsx")
    monkeypatch.delattr(workbook, "CalamineWorkbook")  # its allocations are not traced
    tracemalloc.start()
    table = Table(path, COLUMN_NAMES, FileFormat())
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.read_numbers("cost").tolist() == [1000.5]
    assert peak_bytes < 20e6


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.csv.bz2", bz2.compress(CSV_TEXT.encode())),
        ("s.csv.xz", lzma.compress(CSV_TEXT.encode())),
        ("s.csv.zst", zstd.compress(CSV_TEXT.encode())),
        ("s.zip", create_zip(**{"data/s.csv": CSV_TEXT, "__MACOSX/._s.csv": "metadata"})),
    ],
    ids=["bz2", "xz", "zst", "zip"],
)
def test_compressed_files_are_read_and_truncated_ones_raise(read_table, name, content):
    assert read_table(content, COLUMN_NAMES, name=name).read_numbers("cost").tolist() == COSTS
    with pytest.raises(ValueError, match="cannot be decompressed"):
        read_table(content[:-20], COLUMN_NAMES, name=name)


def test_an_archive_of_several_files_is_an_error(read_table):
    with pytest.raises(ValueError, match=r"expected one file .* \['a', 'b'\]"):
        read_table(create_zip(a=CSV_TEXT, b=CSV_TEXT), COLUMN_NAMES, name="s.zip")


def test_table_is_read_from_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV_TEXT.encode("utf-16"))))
    assert Table(Path("-"), COLUMN_NAMES, FileFormat()).read_numbers("cost").tolist() == COSTS


@pytest.mark.parametrize("file_name", ["part-0.parquet", "000000_0"])
def test_a_partitioned_parquet_directory_is_read(tmp_path, file_name):
    for (region,), partition in pl.read_csv(CSV_TEXT.encode()).group_by("region"):
        partition.drop("region").write_parquet(
            tmp_path / f"region={region}" / file_name, mkdir=True
        )
    (tmp_path / "_SUCCESS").touch()
    partition.write_parquet(tmp_path / "_temporary" / "0" / file_name, mkdir=True)
    table = Table(tmp_path, COLUMN_NAMES, FileFormat())
    assert table.read_numbers("cost").tolist() == COSTS
    assert table.read_labels("region").to_list() == ["A"] * 6 + ["B"] * 6


def test_parquet_dtypes_are_preserved(tmp_path):
    frame = pl.DataFrame(
        {"code": ["12", "12A", "1e3"], "zip": ["01234", "98178", None], "x": [1.234, np.nan, None]}
    )
    frame.with_columns(amount=pl.lit(12.5).cast(pl.Decimal(9, 2))).write_parquet(tmp_path / "s.pq")
    column_names = [*frame.columns, "amount"]
    features = Table(tmp_path / "s.pq", column_names, FileFormat()).read_features(column_names)
    assert features.rows() == [
        ("12", "01234", 1.234, 12.5),
        ("12A", "98178", None, 12.5),
        ("1e3", None, None, 12.5),
    ]
