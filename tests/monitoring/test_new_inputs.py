"""Batches whose inputs are outside the support of the reference."""

import math

import numpy as np
import pandas as pd
import pytest

from condrift import CDD, Monitor

DESTINATIONS = [f"D{index:02}" for index in range(28)]


def sample_month(seed, temperature, row_count=1500, noise_sd=16.0):
    """Return delays with an unbiased model's predictions. Each destination has 3.6% of the rows."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "temp": rng.normal(temperature, 6, row_count),
            "distance": rng.normal(size=row_count),
            "dest": rng.choice(DESTINATIONS, row_count),
        }
    )
    offset = 10 * X["distance"].to_numpy()
    return {"X": X, "y": offset + rng.normal(0, noise_sd, row_count), "offset": offset, "rng": 0}


@pytest.fixture(name="monitor")
def create_monitor():
    return Monitor(CDD(prefit=True).fit(**sample_month(0, 35)))


def test_unbiased_model_is_kept_and_the_mean_shift_is_unknown(monitor):
    advice = monitor.update(**sample_month(1, 85))
    assert (advice.action, advice.overlap) == ("keep", 0)
    assert math.isnan(advice.mean_shift)
    assert advice.loss == pytest.approx(256, rel=0.1)


def test_bias_is_corrected_without_overlap(monitor):
    batch = sample_month(1, 85)
    advice = monitor.update(**batch | {"y": batch["y"] + 120})
    assert (advice.action, advice.change_point) == ("adjust_level", "1")
    assert (advice.offset, advice.bias) == pytest.approx((120, 120), abs=2)
    batch = sample_month(2, 85)
    advice = monitor.update(**batch | {"y": batch["y"] + 120})
    assert advice.action == "keep"
    assert math.isnan(advice.mean_shift)


def test_slope_change_without_overlap_triggers_retraining(monitor):
    batch = sample_month(1, 85)
    advice = monitor.update(**batch | {"y": batch["y"] - 2 * batch["offset"]})
    assert advice.action == "retrain"


def test_larger_noise_without_overlap_returns_collect_more(monitor):
    advice = monitor.update(**sample_month(1, 85, noise_sd=100))
    assert (advice.action, advice.assessed) == ("collect_more", False)
    assert "noise" in advice.reason


def test_shift_in_a_small_overlap_sets_no_offset(monitor):
    batch = sample_month(1, 60)
    is_covered = (batch["X"]["temp"] < 52).to_numpy()
    advice = monitor.update(**batch | {"y": batch["y"] - 12 * is_covered})
    assert advice.mean_shift < -5
    assert advice.offset == 0


@pytest.mark.parametrize("temperature", [35, 85])
def test_drifted_segment_and_its_first_month_are_named(monitor, temperature):
    for seed, month in enumerate(["May", "June", "July", "August"], 1):
        batch = sample_month(seed, temperature)
        batch["y"] += 40 * (batch["X"]["dest"] == "D07").to_numpy() * (seed > 2)
        advice = monitor.update(**batch, name=month)
    assert [record.action for record in monitor.history] == ["keep", "keep", "retrain", "retrain"]
    assert (advice.carriers[0].name, advice.change_point) == ("dest = D07", "July")


def test_one_of_many_categories_is_named():
    def sample_many_destinations(seed, mean_shift):
        batch = sample_month(seed, 35, 3000)
        destination_codes = np.random.default_rng([seed, 1]).integers(90, size=3000)
        batch["X"]["dest"] = [f"D{code}" for code in destination_codes]
        return batch | {"y": batch["y"] + mean_shift * (destination_codes == 77)}

    advice = Monitor(CDD(prefit=True).fit(**sample_many_destinations(0, 0))).update(
        **sample_many_destinations(1, 70)
    )
    assert (advice.action, advice.carriers[0].name) == ("retrain", "dest = D77")


def test_bias_in_a_new_category_is_detected(monitor):
    batch = sample_month(1, 35)
    batch["X"].loc[:149, "dest"] = "NEW"
    batch["y"][:150] += 40
    advice = monitor.update(**batch)
    assert (advice.action, advice.carriers[0].name) == ("retrain", "dest = NEW")


@pytest.mark.parametrize("has_model", [True, False])
def test_year_column_does_not_change_the_actions(has_model):
    def run_stream(with_year):
        def sample_batch(seed, year, mean_shift):
            batch = sample_month(seed, 35, 400)
            batch["X"] = (
                batch["X"].drop(columns="dest").assign(**{"year": year} if with_year else {})
            )
            return batch | {
                "y": batch["y"] + mean_shift,
                "offset": batch["offset"] if has_model else None,
            }

        monitor = Monitor(CDD(prefit=has_model).fit(**sample_batch(0, 2011, 0)))
        return [monitor.update(**sample_batch(seed, 2012, 30 * (seed > 1))) for seed in (1, 2, 3)]

    expected, actual = run_stream(with_year=False), run_stream(with_year=True)
    assert [record.action for record in actual] == [record.action for record in expected]
    assert actual[1].offset == pytest.approx(expected[1].offset, abs=1)
    assert has_model or "'year' leaves no overlap and is set aside" in actual[1].reason


def test_shift_of_a_predictive_column_is_not_reported_as_drift():
    def sample_batch(seed, temperature):
        batch = sample_month(seed, temperature, 400)
        return batch["X"].drop(columns="dest"), batch["y"] + 3 * batch["X"]["temp"]

    advice = Monitor(CDD().fit(*sample_batch(0, 35), rng=0)).update(*sample_batch(1, 85), rng=0)
    assert (advice.action, advice.assessed) == ("collect_more", False)
    assert "without 'temp'" in advice.reason
    assert "cannot be told from that column's effect" in advice.reason
