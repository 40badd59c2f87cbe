"""`condrift monitor` on the simulated table, whose true differences are known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from condrift import load
from tests.simulation.streams import SimulatedStream

MONITOR = "monitor COSTS --date date"
UNTRANSFORMED_ARGUMENTS = "costs.csv --outcome cost --features floor_area,storeys,slope,frame"
VERSION_1_DIRECTORY = Path(__file__).parents[1] / "saving" / "version_1"


def test_fail_on_change_sets_exit_code_4_for_drift_only(run_cli):
    command_line = f"{MONITOR} --reference 2023 --period quarter --fail-on-change --where region="
    drift_output, null_output = run_cli(command_line + "Valley"), run_cli(command_line + "Home")
    assert (drift_output.exit_code, null_output.exit_code) == (4, 0)
    assert "2024-Q4" in null_output.stdout


def test_resumed_runs_match_a_single_run(run_cli, costs):
    command_line = f"{MONITOR} --where region=Valley --json"
    initial_command = f"{command_line} --reference 2023 --period quarter"
    expected_batches = run_cli(initial_command).json["batches"]
    assert run_cli(f"{initial_command} --during 2023 --state s").json["batches"] == []
    run_cli(f"{initial_command} --during :2024-06 --state s")
    costs["frame"] = costs["frame"].str.upper()
    costs[costs["date"] >= "2024-06"].to_csv("costs.csv", index=False)
    resumed_batches = run_cli(f"{command_line} --state s").json["batches"]
    assert [batch.pop("new") for batch in resumed_batches] == [False, False, True, True]
    assert [batch | {"new": True} for batch in resumed_batches] == expected_batches
    assert not any(batch["new"] for batch in run_cli(f"{command_line} --state s").json["batches"])
    assert (
        "another --log"
        in run_cli(f"{command_line} --state s".replace("COSTS", UNTRANSFORMED_ARGUMENTS)).stderr
    )


def test_period_that_spans_two_runs_is_one_batch(run_cli):
    command_line = f"{MONITOR} --where region=Home --reference 2023 --period year --state s --json"
    run_cli(f"{command_line} --during :2024-06")
    [batch] = run_cli(command_line).json["batches"]
    assert (batch["name"], batch["rows"]) == ("2024", 120)


def test_alpha_is_split_across_segments(run_cli):
    command_line = f"{MONITOR} --reference 2023 --period year --json"
    document = run_cli(
        f"{command_line} --by region --where region=Home,Valley,Island --report r.html"
    ).json
    batches = {batch["segment"]: batch for batch in document["batches"]}
    actions = {segment: batch["action"] for segment, batch in batches.items()}
    assert actions == {"Home": "keep", "Valley": "retrain", "Island": "keep"}
    assert document["decision"].startswith("2024: Retrain the model for Valley")
    [single_segment_batch] = run_cli(f"{command_line} --where region=Home").json["batches"]
    assert batches["Home"]["threshold"] == pytest.approx(single_segment_batch["threshold"] / 3)
    report = Path("r.html").read_text(encoding="utf-8")
    assert report.index("Valley: The loss") < report.index("<table")


def test_segment_absent_from_the_reference_is_not_assessed(run_cli, costs):
    costs[(costs["region"] == "Home") | (costs["date"] >= "2024")].to_csv("costs.csv", index=False)
    command_line = f"{MONITOR} --reference 2023 --by region --where region=Home,North --period year"
    output = run_cli(f"{command_line} --fail-on-change")
    assert output.exit_code == 5
    assert "Cannot assess North" in output.text


def test_classifier_is_monitored_and_resumed(run_cli):
    batch = SimulatedStream("multiclass").sample_batch(
        3000, 0, link_shift=np.repeat([0, 0, 2], 1000)
    )
    frame = pd.DataFrame(np.hstack([batch["X"], batch["offset"]]), columns=list("xyzpqr"))
    frame["date"] = np.repeat(["2024-01-01", "2024-02-01", "2024-03-01"], 1000)
    frame.assign(grade=np.array(list("abc"))[batch["y"]]).to_csv("rows.csv", index=False)
    command_line = "monitor rows.csv --outcome grade --features x,y,z --probabilities a=p,b=q,c=r"
    command_line += " --date date --independent --reference 2024-01 --state s --json"
    assert run_cli(f"{command_line} --during :2024-02").json["action"] not in (
        "adjust_level",
        "retrain",
    )
    document = run_cli(command_line).json
    assert document["action"] == "adjust_level"
    assert document["link_shift"][0] - document["link_shift"][2] == pytest.approx(2, abs=0.4)


def test_rows_with_the_same_date_form_a_cluster(run_cli, costs):
    """Each date has an independent random effect, and P(y | x) is constant."""
    week_starts = costs["date"].dt.to_period("W").dt.start_time
    random_effects = np.random.default_rng(0).normal(0, 0.3, week_starts.nunique())[
        pd.factorize(week_starts)[0]
    ]
    costs.assign(date=week_starts, cost=costs["cost"] * np.exp(random_effects)).to_csv(
        "costs.csv", index=False
    )
    command_line = (
        f"{MONITOR} --where region=Home,North,South,City,Port --reference 2023 --fail-on-change"
    )
    assert run_cli(f"{command_line} --state clustered").exit_code == 0
    run_cli(f"{command_line} --independent --state independent")
    assert len(np.unique(load("clustered").cdd.reference.clusters)) <= 53
    assert load("independent").cdd.reference.clusters is None


def test_a_small_alpha_is_printed_with_enough_digits(run_cli):
    assert "99.9% interval" in run_cli("screen COSTS --by region --target Home --alpha 0.001").text
    command_line = "monitor COSTS --where region=Home --date date --reference 2023 --period year"
    assert "the 0.1% risk" in run_cli(f"{command_line} --alpha 0.001").text


def test_year_feature_without_overlap_is_excluded(run_cli, costs):
    costs.assign(year=costs.date.dt.year).to_csv("costs.csv", index=False)
    output_text = run_cli(
        "monitor COSTS --features year --date date --reference 2023 --period year"
    ).text
    assert "'year' leaves no overlap and is set aside" in output_text


@pytest.mark.parametrize(
    ("name", "options", "saved_batch_count"),
    [("default", "", 6), ("configured", "--tolerance 5% --predictions estimate", 2)],
)
def test_a_version_1_state_resumes(run_cli, name, options, saved_batch_count):
    Path("costs.csv").write_bytes((VERSION_1_DIRECTORY / "costs.csv").read_bytes())
    Path("s").write_bytes((VERSION_1_DIRECTORY / f"command_{name}.state").read_bytes())
    command_line = f"{MONITOR} --where region=Valley --reference 2023 --state s --json {options}"
    assert "another --tolerance" in run_cli(f"{command_line} --tolerance 6%").stderr
    document = run_cli(command_line).json
    assert [batch["new"] for batch in document["batches"]] == [False] * saved_batch_count + [
        True
    ] * saved_batch_count
    assert document["action"] == "retrain"
