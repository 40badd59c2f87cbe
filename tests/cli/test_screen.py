"""`condrift screen` on the simulated table, whose true differences are known."""

import threading

import numpy as np
import pandas as pd
import pytest

from condrift import CDD
from condrift.cli.data import reference

SCREEN = "screen COSTS --by region --target Home"
SCREEN_WITHOUT_OUTCOME = (
    "screen costs.csv --features floor_area,storeys,frame --by region --target Home"
)


def get_batches_by_name(result):
    return {batch["name"]: batch for batch in result.json["batches"]}


def assert_unchanged_regions_accepted(groups):
    """Four regions have the same P(y | x) as Home. At most one may be a false positive."""
    accepted_names = {group["name"] for group in groups if group["accepted"]}
    assert accepted_names <= {"North", "South", "City", "Port"}
    assert len(accepted_names) >= 3


def test_screen_command_output(run_cli):
    result = run_cli(f"{SCREEN} --json --csv table.csv")
    batches = get_batches_by_name(result)
    assert_unchanged_regions_accepted(batches.values())
    assert batches["Island"]["verdict"] == "level_shift"
    assert batches["Island"]["mean_shift"] == pytest.approx(np.log(1.25), abs=0.04)
    assert batches["Hills"]["verdict"] == "conditional_drift"
    table = pd.read_csv("table.csv")
    assert list(table["name"]) == list(batches)
    assert table["score"].is_monotonic_increasing
    assert run_cli(f"{SCREEN} --json").stdout == result.stdout
    assert run_cli(f"{SCREEN} --json --seed 1").stdout != result.stdout
    assert run_cli(SCREEN.replace("Home", "' HOME'")).stdout.startswith("Pool Home with ")


@pytest.mark.parametrize("extra_options", ["--ignore-level", "--tolerance 4"])
def test_a_level_shift_can_be_accepted(run_cli, extra_options):
    assert get_batches_by_name(run_cli(f"{SCREEN} {extra_options} --json"))["Island"]["accepted"]


def test_a_percentage_tolerance_is_relative_to_the_outcome(run_cli):
    """Island's costs are 25% higher."""
    strict_result, lenient_result = (
        run_cli(f"{SCREEN} --tolerance {tolerance} --json") for tolerance in ("22%", "35%")
    )
    assert [
        get_batches_by_name(result)["Island"]["accepted"]
        for result in (strict_result, lenient_result)
    ] == [
        False,
        True,
    ]
    assert "a shift of 22%" in strict_result.stderr


def test_predictions_that_include_the_shift_remove_it(run_cli, costs):
    costs["estimate"] *= np.where(costs["region"] == "Island", 1.25, 1)
    costs.to_csv("costs.csv", index=False)
    island_batch = get_batches_by_name(run_cli(f"{SCREEN} --predictions estimate --json"))["Island"]
    assert abs(island_batch["mean_shift"]) < 0.04


@pytest.mark.parametrize("log_option", [" --log", ""])
def test_price_index_adjustment_removes_inflation(run_cli, costs, log_option):
    command_line = f"{SCREEN} --json".replace(
        "COSTS", "costs.csv --outcome cost --features slope" + log_option
    )
    expected = get_batches_by_name(run_cli(command_line))
    months = costs["date"].dt.strftime("%Y-%m")
    price_index = pd.Series(100 * 1.03 ** np.arange(24), sorted(set(months)), name="level")
    price_index.rename_axis("Date").to_csv("index.csv")
    costs["level"] = months.map(price_index)
    costs.assign(cost=costs["cost"] * costs["level"] / 100).to_csv("costs.csv", index=False)
    for index_options in ("", "--date date --index-file index.csv"):
        actual = get_batches_by_name(
            run_cli(f"{command_line} --index level --index-base 100 {index_options}")
        )
        assert actual["Island"]["mean_shift"] == pytest.approx(expected["Island"]["mean_shift"])


def test_excluded_rows_are_counted(run_cli, costs):
    costs.loc[[3, 9], "slope"] = np.nan
    costs.loc[5, "cost"] = 0
    costs.loc[7, "region"] = "Lone"
    costs.to_csv("costs.csv", index=False)
    output_text = run_cli(SCREEN).text
    assert "Read 1,920 rows, and kept 1,919" in output_text
    assert "Kept the rows with missing values in slope (2)" in output_text
    assert "Left out 1 row whose cost is zero or less" in output_text
    assert "Could not be tested: Lone" in output_text


def test_categorical_option_reads_numeric_codes_as_labels(run_cli, costs):
    expected = get_batches_by_name(run_cli(f"{SCREEN} --json"))
    costs["frame"] = np.where(costs["frame"] == "steel", 98178, 98001)
    costs.to_csv("costs.csv", index=False)
    result = run_cli(f"{SCREEN} --categorical frame --json")
    assert "frame (2 labels)" in result.stderr
    assert get_batches_by_name(result)["Hills"]["score"] == expected["Hills"]["score"]


def test_a_group_with_all_rows_omitted_is_named(run_cli, costs):
    costs.assign(cost=costs.cost.where(costs.region != "Hills")).to_csv("costs.csv", index=False)
    command_line = "screen COSTS --by region --target Home --where region=Home,Hills,Port --json"
    assert "That leaves no row of Hills." in run_cli(command_line).json["notes"]


def test_threads_give_the_serial_result(run_cli, monkeypatch):
    thread_ids = set()
    compare_batch = CDD.compare_batch

    def record_thread(*arguments, **keywords):
        thread_ids.add(threading.get_ident())
        return compare_batch(*arguments, **keywords)

    expected = run_cli(f"{SCREEN} --json --workers 1").json
    monkeypatch.setattr(reference, "_MIN_THREADED_ELEMENTS", 0)
    monkeypatch.setattr(reference, "_MIN_THREADED_GROUP_ELEMENTS", 0)
    monkeypatch.setattr(CDD, "compare_batch", record_thread)
    assert run_cli(f"{SCREEN} --json --workers 2").json == expected
    assert thread_ids - {threading.get_ident()}


def test_a_mostly_missing_feature_omits_no_rows(run_cli, costs):
    costs.assign(slope=costs.slope.where(costs.index % 4 == 0)).to_csv("costs.csv", index=False)
    batches = get_batches_by_name(run_cli(f"{SCREEN} --json"))
    assert {batch["rows"] for batch in batches.values()} == {240}
    assert batches["Island"]["verdict"] == "level_shift"


def test_omitted_rows_are_counted_by_group(run_cli, costs):
    costs.loc[costs.index[costs.region == "North"][:120], "cost"] = 0
    costs.to_csv("costs.csv", index=False)
    assert get_batches_by_name(run_cli(f"{SCREEN} --json"))["North"]["omitted_rows"] == 120
    assert "50% of the rows of North were left out" in run_cli(SCREEN).text


def test_a_text_outcome_is_multiclass(run_cli, costs):
    grade = pd.cut(costs.cost / costs.estimate, [0, 0.93, 1.07, np.inf], labels=[*"abc"])
    costs.assign(grade=grade).to_csv("costs.csv", index=False)
    result = run_cli(f"{SCREEN_WITHOUT_OUTCOME} --outcome grade --json --report r.html")
    assert result.json["outcome_type"] == "multiclass"
    assert get_batches_by_name(result)["Island"]["pvalue"] < 0.01
    assert "grade (classes a, b and c)" in result.stderr


def test_exposure_explains_a_difference_in_counts(run_cli, costs):
    exposure_years = np.where(costs.region == "North", 30.0, 10.0)
    claims = np.random.default_rng(0).poisson(0.5 * exposure_years)
    costs.assign(years=exposure_years, claims=claims).to_csv("costs.csv", index=False)
    command_line = f"{SCREEN_WITHOUT_OUTCOME} --outcome claims --json"
    assert get_batches_by_name(run_cli(command_line))["North"]["mean_shift"] == pytest.approx(
        10, abs=1
    )
    north_batch = get_batches_by_name(run_cli(f"{command_line} --exposure years --report r.html"))[
        "North"
    ]
    assert north_batch["mean_shift"] == pytest.approx(0, abs=0.05)


def test_mean_shift_is_weighted(run_cli, costs):
    is_shifted = (costs.region == "North") & (costs.index % 2 == 0)
    sample_weight = np.where(costs.index % 2 == 0, 9, 1)
    costs.assign(cost=costs.cost * np.exp(0.4 * is_shifted), w=sample_weight).to_csv("costs.csv")
    mean_shifts = [
        get_batches_by_name(run_cli(f"{SCREEN} --json {extra_options}"))["North"]["mean_shift"]
        for extra_options in ("", "--weights w")
    ]
    assert mean_shifts == pytest.approx([0.2, 0.36], abs=0.06)


def test_default_tolerance_on_the_log_scale_is_at_most_25_percent(run_cli, costs):
    noise = np.random.default_rng(0).lognormal(0, 1.5, len(costs))
    costs.assign(cost=costs.cost * noise).to_csv("costs.csv", index=False)
    assert get_batches_by_name(run_cli(f"{SCREEN} --json"))["North"]["tolerance"] == np.log(1.25)


def test_a_small_target_is_reported_once(run_cli, costs):
    costs.drop(costs.index[costs.region == "Home"][12:]).to_csv("costs.csv", index=False)
    required_row_count = run_cli(f"{SCREEN} --json").json["required_target_rows"]
    output_text = run_cli(SCREEN).text
    assert required_row_count > 12
    assert f"12, where about {required_row_count:,} are needed" in output_text
    assert output_text.count("condrift transfer") == output_text.count("too few rows") == 1
    assert "about 0.0%" not in output_text


def test_a_group_without_overlap_has_no_score(run_cli, costs):
    costs.loc[costs.region == "North", "frame"] = "timber"
    costs.to_csv("costs.csv", index=False)
    assert (
        get_batches_by_name(run_cli(f"{SCREEN} --json --report r.html"))["North"]["score"] is None
    )
    assert "North 240 no cannot tell - - - " in run_cli(SCREEN).text


def test_influential_rows_are_reported_by_line_number(run_cli, costs):
    row_index = costs.index[costs.region == "North"][7]
    costs.loc[row_index, "cost"] *= 1000
    costs.to_csv("costs.csv", index=False)
    output_text = run_cli(f"{SCREEN_WITHOUT_OUTCOME} --outcome cost").text
    assert f"The mean of North is decided by row {row_index + 2} of costs.csv" in output_text


def test_rows_with_the_same_date_form_a_cluster(run_cli, costs):
    """Each region has a random effect per month, and P(y | x) is constant. Rows are shuffled."""
    months = costs.date.dt.to_period("M").dt.start_time
    random_effects = np.random.default_rng(0).normal(0, 0.3, 200)[
        costs.groupby(["region", months]).ngroup()
    ]
    frame = costs.assign(date=months, cost=costs.cost * np.exp(random_effects))
    frame.sample(frac=1, random_state=0).to_csv("costs.csv", index=False)
    clustered_batch, independent_batch = (
        get_batches_by_name(run_cli(f"{SCREEN} --date date --json {extra_options}"))["North"]
        for extra_options in ("", "--independent")
    )
    interval_widths = [
        batch["mean_shift_high"] - batch["mean_shift_low"]
        for batch in (clustered_batch, independent_batch)
    ]
    assert interval_widths[0] > 2 * interval_widths[1]
