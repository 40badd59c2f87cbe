import json
import shlex
from dataclasses import dataclass

import pandas as pd
import pytest

from condrift.cli.readers.files import FileFormat
from condrift.cli.readers.table import Table
from condrift.datasets import simulated_regions
from tests.helpers import run_command

COSTS_ARGUMENTS = "costs.csv --outcome cost --log --features floor_area,storeys,slope,frame"


@dataclass
class CommandOutput:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout, parse_constant=pytest.fail)

    @property
    def text(self):
        """Standard output with its whitespace collapsed."""
        return " ".join(self.stdout.split())


@pytest.fixture(name="costs")
def write_costs_table(tmp_path, monkeypatch):
    """Return the simulated table, and write it to costs.csv in the working directory."""
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(simulated_regions().to_columns())
    frame.to_csv("costs.csv", index=False)
    return frame


@pytest.fixture(name="run_cli")
def create_cli_runner(costs, capsys):
    """Return a function that runs a command line, in which COSTS expands to COSTS_ARGUMENTS."""

    def run_command_line(command_line):
        exit_code = run_command(shlex.split(command_line.replace("COSTS", COSTS_ARGUMENTS)))
        return CommandOutput(exit_code, *capsys.readouterr())

    return run_command_line


@pytest.fixture(name="read_table")
def create_table_reader(tmp_path):
    def read_content(content, column_names, name="s.csv", **file_format):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Table(path, column_names, FileFormat(**file_format))

    return read_content


@pytest.fixture(name="read_column")
def create_column_reader(read_table):
    """Return a function that reads a semicolon-separated file whose column x contains `cells`."""
    return lambda *cells, **file_format: read_table(
        "x;other\n" + "".join(f"{cell};a\n" for cell in cells), ["x"], **file_format
    )
