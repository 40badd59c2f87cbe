"""`condrift transfer` and `condrift predict` on the simulated table."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from condrift import CDD, TransferRegressor, save

TRANSFER = "transfer COSTS --by region --target Home"
COLUMN_OPTIONS = "--features floor_area,storeys,slope,frame --by region --target Home"


@pytest.fixture(name="held_out_frame")
def hold_out_target_rows(costs):
    """Keep 30 rows of Home in costs.csv, and return its other 210."""
    home_frame = costs[costs["region"] == "Home"]
    costs.drop(home_frame.index[30:]).to_csv("costs.csv", index=False)
    return home_frame[30:].reset_index(drop=True)


@pytest.mark.parametrize(
    "options", ["", "--model linear", "--predictions estimate --date date --forecast"]
)
def test_transfer_predicts_every_new_row_with_an_interval(run_cli, held_out_frame, options):
    new_frame = held_out_frame.rename(columns=str.upper)
    new_frame.loc[0, "FRAME"], new_frame.loc[1, "SLOPE"], new_frame.loc[2, "FLOOR_AREA"] = (
        "timber",
        None,
        10**7,
    )
    new_frame.assign(FRAME=new_frame["FRAME"].str.title()).iloc[:, ::-1].to_excel(
        "new.xlsx", index=False
    )
    result = run_cli(f"{TRANSFER} {options} --predict new.xlsx --output out.csv --json")
    output = pd.read_csv("out.csv")
    assert output["predicted_cost"].notna().all()
    assert output["predicted_cost_extrapolated"][:4].tolist() == [True, True, True, False]
    assert "1 row predicted with an unseen frame (first at row 2)" in result.stderr
    assert result.json["predictions"][3]["row"] == 5
    assert result.json["predictions"][3]["low"] == pytest.approx(output["predicted_cost_low"][3])
    assert result.json["total"]["value"] == pytest.approx(output["predicted_cost_mean"].sum())
    output = output[3:]
    is_covered = output["COST"].between(output["predicted_cost_low"], output["predicted_cost_high"])
    assert 0.8 < is_covered.mean() < 0.99
    rmse = np.sqrt((np.log(output["predicted_cost"] / output["COST"]) ** 2).mean())
    assert rmse < (0.3 if "linear" in options else 0.18)  # log cost has an SD of 0.55
    assert result.json["rmse"] == pytest.approx(rmse, rel=0.6)


def test_transfer_reports_effects_and_source_verdicts(run_cli):
    result = run_cli(f"{TRANSFER} --tolerance 0.5 --json").json
    assert result["effects"][0]["feature"] == "floor_area"
    sources = {source["name"]: source for source in result["sources"]}
    assert sources["Island"]["verdict"] == "level_shift"
    assert sources["Island"]["level"] == pytest.approx(0.25, abs=0.05)
    accepted_names = {name for name, source in sources.items() if source["accepted"]}
    assert len(accepted_names) >= 3
    assert accepted_names <= {"North", "South", "City", "Port"}


@pytest.mark.parametrize(
    "options",
    [
        "--outcome cost --log --predictions estimate",
        "--outcome defects --exposure estimate",
        "--outcome overrun",
        "--outcome band",
    ],
)
def test_predict_reproduces_the_predictions_of_transfer(run_cli, costs, options):
    cost_ratio = costs["cost"] / costs["estimate"]
    table = costs.assign(
        defects=np.random.default_rng(0).poisson(costs["estimate"] / 1e6),
        overrun=np.where(cost_ratio > 1.05, "yes", "no"),
        band=pd.qcut(costs["cost"], 3, ["small", "medium", "large"]),
    )[:400]
    table.to_csv("table.csv", index=False)
    table[:20].to_csv("new.csv", index=False)
    command_line = f"transfer table.csv {options} {COLUMN_OPTIONS}"
    command_line += " --predict new.csv --output first.csv --save m"
    expected = run_cli(f"{command_line} --json").json["predictions"]
    assert run_cli("predict m new.csv --output second.csv --json").json["predictions"] == expected
    assert Path("first.csv").read_text() == Path("second.csv").read_text()
    predictions = pd.DataFrame(expected)["prediction"]
    if "band" in options:
        assert (predictions == table["band"][:20]).mean() > 0.7
    elif "overrun" in options:
        assert predictions.between(0, 1).all()
    else:
        assert np.corrcoef(predictions, table["estimate"][:20])[0, 1] > 0.9


def test_predict_loads_a_model_saved_through_the_api(run_cli, costs):
    X = costs[["floor_area", "frame"]]
    model = TransferRegressor(target_group="Home", log=True)
    save(model.fit(X, costs["cost"], groups=costs["region"]), "model", notes="version 3")
    predictions = run_cli("predict model costs.csv --coverage 0.5 --json").json["predictions"]
    interval_bounds = pd.DataFrame(predictions)[["low", "high"]].to_numpy()
    assert interval_bounds == pytest.approx(model.predict_interval(X, 0.5))
    save(CDD().fit(X, costs["cost"]), "test")
    assert "holds a CDD" in run_cli("predict test costs.csv").stderr


def test_a_target_without_rows_must_be_declared(run_cli):
    command_line = "transfer COSTS --by region --target Moon"
    assert "has no 'Moon'" in run_cli(command_line).stderr
    assert run_cli(f"{command_line} --new-target --report r.html --json").json["n_target"] == 0
    assert "'Home' has rows" in run_cli(f"{TRANSFER} --new-target").stderr
    assert "'home' has rows" in run_cli(f"{TRANSFER} --target home --new-target").stderr


def test_a_linear_model_uses_a_feature_of_many_categories(run_cli, costs):
    rng = np.random.default_rng(0)
    site_codes = rng.integers(150, size=len(costs))
    y = rng.normal(size=150)[site_codes] + rng.normal(0, 0.3, len(costs))
    costs.assign(site=[f"s{code}" for code in site_codes], y=y).to_csv("sites.csv", index=False)
    command_line = "transfer sites.csv --outcome y --features site --by region --target Home"
    assert run_cli(f"{command_line} --model linear --json").json["rmse"] < 0.45


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        (f"{TRANSFER} --model forest --save m", "--save requires the default model"),
        (f"{TRANSFER} --coverage 90", "between 0 and 1"),
        (f"{TRANSFER} --save costs.csv", "would overwrite"),
        ("predict costs.csv costs.csv", "was not written by condrift.save"),
    ],
)
def test_invalid_options_are_named(run_cli, command_line, message):
    assert message in run_cli(command_line).stderr


def test_output_preserves_workbook_integers_and_existing_prediction_columns(run_cli, costs):
    costs.head(2).assign(zipcode=98178).to_excel("new.xlsx", index=False)
    assert run_cli(f"{TRANSFER} --predict new.xlsx --output first.csv --save m").exit_code == 0
    assert pd.read_csv("first.csv", dtype=str).zipcode.tolist() == ["98178"] * 2
    second_run = run_cli("predict m first.csv --output second.csv")
    assert "already has a column 'predicted_cost'" in second_run.stderr
