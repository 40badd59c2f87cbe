"""Invalid options and files produce an error message and an exit code, without a traceback."""

import subprocess
import sys
from pathlib import Path

import pytest

SCREEN = "screen COSTS --by region --target Home"
TEXT_OUTCOME = "screen costs.csv --outcome region --features slope --by frame --target steel"
MONITOR = "monitor COSTS --date date"
MINIMAL_ARGUMENTS = "costs.csv --outcome cost --features slope"
DECOMPOSE = "decompose COSTS --predictions estimate"


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("", "required"),
        ("screen none.csv --outcome a --features b --by c --target d", "none.csv: No such file"),
        (f"{SCREEN} --outcome cots", "no column 'cots'. Did you mean 'cost'?"),
        (f"{SCREEN} --target Hoem", "has no 'Hoem'. Did you mean 'Home'?"),
        (f"{SCREEN} --outcome date", "row 2 (and 1,919 more): '2023-01-01' is not a number"),
        (f"{SCREEN} --features cost", "cannot be a feature too"),
        (f"{SCREEN} --features Slope", "twice"),
        (f"{SCREEN} --features date", "looks like a date"),
        (f"{SCREEN} --categorical zipcode", "not among the --features"),
        (f"{SCREEN} --where region=Home", "no group but 'Home'"),
        (f"{SCREEN} --where region=North", "no row of 'Home' is left"),
        (f"{SCREEN} --where region", "COLUMN=VALUE"),
        (f"{SCREEN} --during 2023", "--during requires --date"),
        (f"{SCREEN} --date date --during 1999", "Left out 1,920 rows outside --during"),
        (f"{SCREEN} --date date --during 01/02/2023", "expected a date as"),
        (f"{SCREEN} --date date --date-format %Q", "%Q"),
        (f"{SCREEN} --date date --index-file costs.csv --index slope", "--index-where"),
        (f"{SCREEN} --tolerance lots", "such as 5%"),
        (f"{SCREEN} --alpha 5", "alpha must be between 0 and 1"),
        (f"{SCREEN} --encoding klingon", "unknown encoding"),
        (f"{SCREEN} --csv costs.csv", "would overwrite costs.csv"),
        (f"{SCREEN} --report nowhere/r.html", "does not exist"),
        (f"{SCREEN} --report .", "is a directory"),
        (f"{SCREEN} --csv out.xlsx", "writes plain CSV"),
        (f"{SCREEN} --predictions cost", "cannot be --predictions"),
        (f"{SCREEN} --alpha 1e-9", "no p-value as low as alpha"),
        (f"{SCREEN} --json --csv -", "both print"),
        (f"{SCREEN} --exposure slope", "omit --log"),
        (f"{SCREEN} --outcome-type count", "--log requires a continuous outcome"),
        (f"{TEXT_OUTCOME} --outcome-type binary", "require two"),
        (f"{TEXT_OUTCOME} --predictions slope", "Pass --probabilities"),
        (f"{TEXT_OUTCOME} --exposure storeys", "holds classes"),
        ("diagnose COSTS", "give a second file"),
        ("diagnose COSTS --reference Home", "require --by"),
        ("diagnose COSTS --date date --reference 2023:2024", "leaves none for the batch"),
        ("diagnose COSTS --by region --reference Home --batch home", "share rows"),
        ("decompose COSTS --by region --source Home --target Hills", "--predictions"),
        (MONITOR, "give --reference"),
        (f"{MONITOR} --reference 2020", "the rows run from 2023-01-01"),
        (f"{MONITOR} --reference 2023:2024", "no rows to monitor"),
        (f"{DECOMPOSE} --source Home --target Hills", "give --by"),
        (f"{DECOMPOSE} --date date --source Home --target Hills", "a date range"),
        (f"{DECOMPOSE} --date date --source 2023 --target 2023-06:", "share rows"),
        ("transfer COSTS --by region --target Home --output o.csv", "requires --predict"),
    ],
)
def test_invalid_options_exit_with_code_2_and_name_the_cause(run_cli, command_line, message):
    result = run_cli(command_line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_high_cardinality_text_outcome_is_not_inferred_as_classes(run_cli, costs):
    costs.assign(cost="approx " + costs.cost.astype(str)).to_csv("costs.csv")
    assert "is not numbers, and has" in run_cli(SCREEN.replace("COSTS", MINIMAL_ARGUMENTS)).stderr


def test_corrupt_state_file_is_rejected_and_unchanged(run_cli):
    Path("s").write_text("not a state")
    assert run_cli(f"{MONITOR} --reference 2023 --state s").exit_code == 2
    assert Path("s").read_text() == "not a state"


@pytest.mark.parametrize(
    "command", ["diagnose", "screen", "transfer", "monitor", "decompose", "demo"]
)
def test_the_example_in_the_help_runs(run_cli, costs, command):
    costs.head().to_csv("new.csv", index=False)
    example_command = run_cli(f"{command} --help").stdout.rpartition("  condrift ")[2]
    assert run_cli(example_command.replace("\\\n", "")).exit_code == 0


def test_only_the_demo_runs_without_the_cli_extra(costs):
    script = """if True:
        import runpy, sys
        packages = "babel chardet jinja2 joblib matplotlib pandas polars pyarrow sklearn tqdm"
        sys.modules.update(dict.fromkeys(packages.split()))
        runpy.run_module("condrift", run_name="__main__")
    """

    def run_command_without_extra(command_line):
        command = [sys.executable, "-c", script, *command_line.split()]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert "conditional drift" in run_command_without_extra("demo").stdout
    assert run_command_without_extra("demo --write other.csv").returncode == 0
    failed_process = run_command_without_extra(
        "screen costs.csv --outcome cost --features slope --by region --target Home"
    )
    assert failed_process.returncode == 3
    assert ".[cli]" in failed_process.stderr
