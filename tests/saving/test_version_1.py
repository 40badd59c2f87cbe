"""Files of format version 1 load with all their content. Never regenerate the fixtures."""

import json
from pathlib import Path

import numpy as np
import pytest

from condrift import CDD, Surface, load, load_notes, save
from tests.saving.version_1.write_fixtures import sample_frame

DIRECTORY = Path(__file__).parent / "version_1"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())
X, Y = sample_frame(120, seed=0)
BATCH = sample_frame(80, seed=9, mean_shift=0.3)


@pytest.fixture(name="load_fixture", params=["original", "saved again"])
def create_fixture_loader(request, tmp_path):
    def load_file(name):
        loaded_object = load(DIRECTORY / name)
        if request.param == "original":
            return loaded_object
        save(loaded_object, tmp_path / name)
        return load(tmp_path / name)

    return load_file


def assert_same_statistic_and_pvalue(actual, expected, **arguments):
    actual, expected = (cdd.test(*BATCH, **arguments, rng=0) for cdd in (actual, expected))
    assert (actual.statistic, actual.pvalue) == (expected.statistic, expected.pvalue)


def test_default_cdd_matches_new_fit(load_fixture):
    cdd = load_fixture("cdd_default.condrift")
    assert cdd.schema.names == ("area", "material", "is_urban")
    assert cdd.schema.columns[1].categories == ("brick", "steel", "timber")
    np.testing.assert_array_equal(cdd.reference.y, Y)
    assert_same_statistic_and_pvalue(cdd, CDD().fit(X, Y, rng=1))


def test_notes_are_preserved():
    assert load_notes(DIRECTORY / "cdd_default.condrift") == {"owner": "estimating", "revision": 3}


def test_configured_cdd_keeps_options_offset_and_clusters(load_fixture):
    cdd = load_fixture("cdd_configured.condrift")
    expected = CDD(
        surface={"all": "spline", "area": Surface(features=["area"], penalty=2.0)},
        scale=False,
        alpha=0.1,
        tolerance=0.4,
        tolerance_unit="outcome",
        ignore_level=True,
        nan_policy="omit",
        n_resamples=499,
        workers=2,
    ).fit(X, Y, offset=0.01 * X["area"], clusters=np.arange(120) // 3, rng=2)
    expected.fit_dataset(expected.reference, seed=2)  # version 1 used an integer rng as the seed
    assert cdd.options == expected.options
    assert_same_statistic_and_pvalue(
        cdd, expected, offset=0.01 * BATCH[0]["area"], clusters=np.arange(80) // 2
    )


@pytest.mark.parametrize("name", ["published", "calibrated"])
def test_published_cdd_reproduces_released_statistic(load_fixture, name):
    statistic = load_fixture(f"cdd_{name}.condrift").test(*BATCH, rng=0).statistic
    assert statistic == pytest.approx(EXPECTED[f"{name}_statistic"], rel=1e-4)


def test_monitor_keeps_history_offset_and_window(load_fixture):
    monitor = load_fixture("monitor_frame.condrift")
    assert (monitor.alpha, monitor.offset) == (0.04, EXPECTED["monitor_offset"])
    for actual, expected in zip(monitor.to_records(), EXPECTED["monitor_history"], strict=True):
        assert {key: actual[key] for key in expected} == expected
    assert monitor.update(*sample_frame(60, 6, mean_shift=2), rng=0).action == "keep"
    assert monitor.history[-1].name == "6"
    assert monitor.update(*sample_frame(120, 7), rng=0).action == "adjust_level"
    assert monitor.offset == pytest.approx(0, abs=0.3)


def test_monitor_keeps_offsets_clusters_and_new_categories(load_fixture):
    monitor = load_fixture("monitor_array.condrift")
    assert [advice.name for advice in monitor.history] == ["January", "February"]
    assert (monitor.alpha, monitor.cdd.options.tolerance) == (0.1, 0.6)
    assert monitor.offset == 2.885211175043952
    assert len(np.unique(monitor.cdd.reference.clusters)) == 50


@pytest.mark.parametrize(
    ("name", "row_counts"), [("default", [10, 15, 8, 12, 11, 6]), ("configured", [33, 29])]
)
def test_command_state_keeps_history_and_notes(load_fixture, name, row_counts):
    monitor = load_fixture(f"command_{name}.state")
    assert [advice.rows for advice in monitor.history] == row_counts
    assert load_notes(DIRECTORY / f"command_{name}.state")["last_date"] == "2024-06-30"


@pytest.mark.parametrize("name", ["default", "published"])
def test_version_1_default_tolerance_loads_as_none(load_fixture, name):
    assert load_fixture(f"cdd_{name}.condrift").options.tolerance is None
