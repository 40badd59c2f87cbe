"""`condrift diagnose` on the simulated table, whose true differences are known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

BY_REGION = "diagnose COSTS --by region --reference Home"


def write_reference_and_batch(costs, batch):
    costs[costs.region == "Home"].to_csv("costs.csv", index=False)
    batch.to_csv("batch.csv", index=False)


def test_drift_is_attributed_to_its_segment(run_cli):
    document = run_cli(f"{BY_REGION} --batch Hills --json --csv t.csv").json
    assert document["verdict"] == "conditional_drift"
    assert document["carriers"][0]["column"] == "frame"
    table = pd.read_csv("t.csv")
    assert table.loc[0, ["kind", "name"]].tolist() == ["verdict", "conditional_drift"]
    assert (table.kind == "input").sum() == 4


def test_a_level_shift_is_always_formatted_as_a_percentage(run_cli):
    mean_shift = run_cli(f"{BY_REGION} --batch Island --json").json["conditional"]["effect"][
        "mean_shift"
    ]
    assert mean_shift["value"] == pytest.approx(np.log(1.25), abs=0.04)
    output_text = run_cli(f"{BY_REGION} --batch Island").text
    assert output_text.count(f"{np.expm1(mean_shift['value']):+.0%}") == 3
    assert f"{mean_shift['value']:.3g}" not in output_text


def test_shifted_columns_are_listed(run_cli):
    document = run_cli(f"{BY_REGION} --batch City --json").json
    assert set(document["inputs"]["columns"]) == {"floor_area", "storeys"}


def test_date_ranges_select_the_samples(run_cli):
    command_line = "diagnose COSTS --where region=Valley --date date --reference 2023 --json"
    explicit_result, default_result = (
        run_cli(f"{command_line} --batch 2024").json,
        run_cli(command_line).json,
    )
    assert explicit_result["verdict"] == "conditional_drift"
    assert explicit_result["conditional"] == default_result["conditional"]


def test_two_input_files_match_a_single_grouped_file(run_cli, costs):
    expected = run_cli(f"{BY_REGION} --batch Hills --json").json
    hills_frame = costs[costs.region == "Hills"]
    write_reference_and_batch(
        costs, hills_frame.assign(frame=hills_frame.frame.str.upper()).iloc[:, ::-1]
    )
    document = run_cli("diagnose COSTS batch.csv --json").json
    assert document["conditional"] == expected["conditional"]
    assert document["inputs"] == expected["inputs"]
    assert "would overwrite batch.csv" in run_cli("diagnose COSTS batch.csv --csv batch.csv").stderr


@pytest.mark.parametrize("has_outcome_column", [True, False])
def test_a_batch_without_outcomes_has_its_inputs_tested(run_cli, costs, has_outcome_column):
    city_frame = costs[costs.region == "City"].assign(cost=np.nan)
    write_reference_and_batch(
        costs, city_frame if has_outcome_column else city_frame.drop(columns=["cost", "estimate"])
    )
    document = run_cli(
        "diagnose COSTS batch.csv --predictions estimate --json --report r.html"
    ).json
    assert (document["verdict"], document["inputs"]["columns"][0]) == (None, "floor_area")
    assert "has no outcomes" in document["decision"]


@pytest.mark.parametrize("invalid_cost", [np.nan, -999])
def test_the_decision_reports_the_omitted_rows(run_cli, costs, invalid_cost):
    north_frame = costs[costs.region == "North"].reset_index()
    write_reference_and_batch(
        costs,
        north_frame.assign(cost=north_frame.cost.where(north_frame.index >= 180, invalid_cost)),
    )
    document = run_cli("diagnose COSTS batch.csv --json").json
    assert document["omitted_rows"] == 180
    assert "75% of the rows of batch.csv were left out" in document["decision"]


def test_a_changed_missing_value_rate_is_an_input_shift(run_cli, costs):
    north_frame = costs[costs.region == "North"].reset_index()
    write_reference_and_batch(
        costs, north_frame.assign(storeys=north_frame.storeys.where(north_frame.index % 4 > 0))
    )
    assert "0% to 25%" in run_cli("diagnose COSTS batch.csv").text


def test_class_probabilities_are_matched_by_name(run_cli, costs):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([2, 3, 5], len(costs))
    class_codes = (rng.random((len(costs), 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    grade = np.where(
        (costs.region == "Hills") & (class_codes == 1),
        "low",
        np.array(["low", "mid", "top"])[class_codes],
    )
    frame = costs.assign(grade=grade, **dict(zip("abc", probabilities.T, strict=True)))
    frame.to_csv("costs.csv", index=False)
    command_line = "diagnose costs.csv --outcome grade --features slope"
    command_line += " --by region --reference Home --batch Hills"
    ordered_result, reordered_result = (
        run_cli(f"{command_line} --probabilities {column_mapping} --json --report r.html").json
        for column_mapping in ("low=a,mid=b,top=c", "TOP=c,low=a,mid=b")
    )
    assert ordered_result == reordered_result
    assert ordered_result["conditional"]["outcome_class"] in ("low", "mid")
    assert ordered_result["conditional"]["pvalue"] < 0.01
    assert Path("r.html").exists()
    assert "has low, mid and top" in run_cli(f"{command_line} --probabilities low=a,mid=b").stderr
