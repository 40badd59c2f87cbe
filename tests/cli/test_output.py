"""Escaping of user text in HTML, SVG, CSV and terminal output, and protection of existing files."""

import base64
import csv
import errno
import io
import os
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest

from condrift.cli.output.serialization import serialize_columns, serialize_csv
from condrift.cli.output.terminal import show_progress

SCREEN = "screen COSTS --by region --target Home"
TRANSFER = "transfer COSTS --by region --target Home"
SPECIAL_LABELS = {
    "North": "<script>alert(1)</script>",
    "South": "=HYPERLINK(A1)",
    "City": r"$\frac{ and $",
    "Port": "東京 {{ 7 * 7 }}",
    "Hills": "a\x9bb",
}


class ReportParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(Path(path).read_text(encoding="utf-8").partition("</head>")[2])

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts += [data] * bool(data.strip())


def test_special_characters_in_labels_are_escaped(run_cli, costs):
    costs.assign(region=costs["region"].replace(SPECIAL_LABELS)).to_csv("costs.csv", index=False)
    result = run_cli(f"{SCREEN} --report r.html --csv t.csv")
    assert "\x9b" not in result.stdout
    assert r"a\x9bb" in result.stdout

    report = ReportParser("r.html")
    assert "script" not in report.tags
    assert set(SPECIAL_LABELS.values()) <= set(report.texts)
    ranking_svg = ElementTree.fromstring(base64.b64decode(report.sources[0].partition(",")[2]))
    assert {SPECIAL_LABELS["North"], SPECIAL_LABELS["City"], SPECIAL_LABELS["Port"]} <= set(
        ranking_svg.itertext()
    )

    records = list(csv.DictReader(Path("t.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert "'=HYPERLINK(A1)" in [record["name"] for record in records]
    assert (
        min(float(record["mean_shift_low"]) for record in records) < 0
    )  # numbers get no apostrophe


@pytest.mark.parametrize(
    ("command_line", "figure_count"),
    [
        (SCREEN, 4),
        ("diagnose COSTS --by region --reference Home --batch Hills", 2),
        ("transfer COSTS --by region --target Home", 2),
        ("monitor COSTS --where region=Valley --date date --reference 2023 --period quarter", 2),
        ("decompose COSTS --predictions estimate --by region --source Home --target City", 1),
        ("demo", 3),
    ],
)
def test_report_starts_with_the_decision_and_loads_no_resource(run_cli, command_line, figure_count):
    decision = run_cli(f"{command_line} --json --report r.html").json["decision"]
    report = ReportParser("r.html")
    assert report.texts[0] == decision
    assert [source[:19] for source in report.sources] == ["data:image/svg+xml;"] * figure_count


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(monkeypatch, is_terminal):
    stream, current_time = io.StringIO(), [time.time()]
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("tqdm.std.time", lambda: current_time[0])
    with show_progress("groups") as report_progress:
        current_time[0] += 5
        report_progress(3, 10)
    assert ("3/10" in stream.getvalue()) == is_terminal


def test_demo_does_not_overwrite_other_data(run_cli):
    assert run_cli("demo --write costs.csv").exit_code == 0  # the file has identical content
    Path("costs.csv").write_text("a,b\n1,2\n")
    assert "holds other data" in run_cli("demo --write costs.csv").stderr
    assert Path("costs.csv").read_text() == "a,b\n1,2\n"


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
@pytest.mark.parametrize("output_option", ["--csv", "--report"])
def test_an_output_cannot_be_a_link_to_the_input(run_cli, create_link, output_option):
    create_link("costs.csv", "link")
    content = Path("costs.csv").read_bytes()
    assert "would overwrite link" in run_cli(f"{SCREEN} {output_option} link").stderr
    assert Path("costs.csv").read_bytes() == content


def test_an_output_cannot_be_the_redirected_input(costs):
    command_line = "-m condrift screen - --outcome cost --features slope --by region --target Home"
    with open("costs.csv") as file:
        command = [sys.executable, *command_line.split(), "--csv", "costs.csv"]
        process = subprocess.run(command, stdin=file, capture_output=True, text=True)
    assert "would overwrite costs.csv" in process.stderr


@pytest.mark.parametrize(
    "command_line", ["demo --csv", "demo --report", f"{TRANSFER} --predict costs.csv --output"]
)
def test_a_full_disk_preserves_the_previous_output(run_cli, monkeypatch, command_line):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("out.txt").write_text("previous")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    result = run_cli(f"{command_line} out.txt")
    assert (result.exit_code, Path("out.txt").read_text()) == (2, "previous")
    assert "out.txt: No space left on device" in result.stderr


@pytest.mark.parametrize("cell", ["-0.1%", "-£120", "+5", "-1.234,50 €", "-12 kr", "-1e-3", "-"])
def test_a_signed_number_is_written_unchanged(cell):
    assert list(csv.reader(io.StringIO(serialize_csv(["x"], [[cell]])))) == [["x"], [cell]]


@pytest.mark.parametrize(
    "cell", ["=1", "@SUM(A1)", "-1+1", "-A1", "-$A$1", "+SUM(1)", "-2+cmd|' /C x'!A0", "\t=1", "-x"]
)
def test_a_formula_is_escaped(cell):
    assert list(csv.reader(io.StringIO(serialize_csv([cell], [])))) == [[f"'{cell}"]]


@pytest.mark.parametrize(
    "values",
    [
        ["=1", "@A1", "-1+1", "-1.5+A1", "-1.+A1", "-A1", "+SUM(1)", "\t=1", "\x1c=1", "\u3000-x"],
        ["-1.5", "-12 kr", "+5", "-", "", None, 'a "b", c', "two\nlines", "a\rb"],
        [1.5, None, float("nan"), float("inf")],
        [True, False, None],
        [["=1", "b"], [], None],
        pl.Series(["=1", "a", None], dtype=pl.Categorical),
        pl.Series([0, None]).cast(pl.Datetime),
    ],
)
def test_columns_are_serialized_like_rows(values):
    frame = pl.DataFrame({"value": values}).with_row_index()
    expected = serialize_csv(frame.columns, frame.iter_rows())
    assert serialize_columns(frame.columns, frame) == expected


@pytest.mark.parametrize("is_terminal", [True, False])
def test_csv_is_escaped_only_on_a_terminal(run_cli, costs, monkeypatch, is_terminal):
    costs.replace({"Hills": "a\x9bb\u202ec"}).to_csv("costs.csv", index=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    expected = r"a\x9bb\u202ec," if is_terminal else "a\x9bb\u202ec,"
    assert f"\n{expected}" in run_cli(f"{SCREEN} --csv -").stdout
