"""A command in its own process imports lazily, and gives the same result."""

import json
import subprocess
import sys

import pytest

COLUMN_OPTIONS = "--outcome cost --features floor_area,storeys,frame --by region --date date --json"
SCRIPT = """
import sys
from condrift.cli import main
exit_code = main()
print(*sys.modules, file=sys.stderr)
sys.exit(exit_code)
"""


@pytest.mark.parametrize(
    "command_line",
    [
        "screen costs.csv.gz --target Home",
        "diagnose costs.parquet --reference Home --batch Hills",
        "decompose costs.xlsx --source Home --target Hills --predictions estimate",
    ],
)
def test_lazy_imports_give_the_same_result(run_cli, costs, command_line):
    costs = costs[costs.region.isin(["Home", "Hills"])]
    costs.assign(cost=costs.cost.map("CHF {:,}".format)).to_csv("costs.csv.gz")
    costs.to_parquet("costs.parquet")
    costs.to_excel("costs.xlsx")
    command = [sys.executable, "-c", SCRIPT, *f"{command_line} {COLUMN_OPTIONS}".split()]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == run_cli(f"{command_line} {COLUMN_OPTIONS}").json
    imported_modules = set(process.stderr.splitlines()[-1].split())
    assert not imported_modules & {"joblib", "matplotlib", "pandas", "pyarrow", "sklearn"}


@pytest.mark.parametrize(
    "command_line",
    [
        "predict model.condrift costs.csv --json",
        f"monitor costs.csv --reference 2023 --period year {COLUMN_OPTIONS}",
    ],
)
def test_lazy_imports_give_the_same_predictions_and_advice(run_cli, command_line):
    run_cli(f"transfer costs.csv --target Home --save model.condrift {COLUMN_OPTIONS}")
    command = [sys.executable, "-c", SCRIPT, *command_line.split()]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == run_cli(command_line).json
    assert "scipy.stats._stats_py" not in process.stderr
