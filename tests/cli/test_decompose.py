"""`condrift decompose` on the simulated table, whose true differences are known."""

import numpy as np
import pytest

DECOMPOSE = "decompose COSTS --predictions estimate"


@pytest.mark.parametrize(
    ("sample_options", "has_drift"),
    [
        ("--by region --source Home --target Hills", True),
        ("--by region --source Home --target North", False),
        ("--where region=Valley --date date --source 2023 --target 2024-01:", True),
    ],
)
def test_decompose_command_separates_drift_from_input_shift(run_cli, sample_options, has_drift):
    result = run_cli(f"{DECOMPOSE} {sample_options} --json").json
    assert (result["intervals"]["conditional"][0] > 0) == has_drift
    assert result["decision"].startswith("Drift raises") == has_drift
    assert result["conditional"] + result["marginal"] == pytest.approx(result["difference"])
    assert (
        "exceeds the" in run_cli(f"{DECOMPOSE} {sample_options} --tolerance 50%").text
    ) == has_drift


def test_decompose_without_overlap(run_cli, costs):
    costs.loc[costs["region"] == "Hills", "frame"] = "timber"
    costs.to_csv("costs.csv", index=False)
    result = run_cli(f"{DECOMPOSE} --by region --source Home --target Hills --json --report r.html")
    assert result.json["conditional"] is None
    assert "cannot be split" in result.json["decision"]


def test_counts_with_exposure_use_the_poisson_deviance(run_cli, costs):
    rng = np.random.default_rng(0)
    exposure_years = rng.uniform(1, 5, len(costs))
    claims = rng.poisson(exposure_years * np.where(costs.region == "Hills", 2, 1))
    costs.assign(years=exposure_years, expected=exposure_years, claims=claims, w=2).to_csv(
        "costs.csv", index=False
    )
    column_options = (
        "--outcome claims --features slope --predictions expected --exposure years --weights w"
    )
    command_line = (
        f"decompose costs.csv {column_options} --by region --source Home --target Hills --json"
    )
    document = run_cli(command_line).json
    assert (document["loss"], document["intervals"]["conditional"][0] > 0) == ("poisson", True)


def test_a_text_outcome_uses_the_log_loss(run_cli, costs):
    is_late = np.random.default_rng(0).random(len(costs)) < np.where(
        costs.region == "Hills", 0.6, 0.2
    )
    costs.assign(status=np.where(is_late, "late", "early"), p=0.2).to_csv("costs.csv", index=False)
    column_options = "--outcome status --features slope --predictions p"
    result = run_cli(
        f"decompose costs.csv {column_options} --by region --source Home --target Hills --json"
    )
    assert result.json["conditional"] == pytest.approx(0.4 * np.log(4), abs=0.15)
    assert "p is taken as the probability of 'late'" in result.stderr
