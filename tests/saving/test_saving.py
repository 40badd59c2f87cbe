import os
import pickle

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

from condrift import CDD, Surface, load, load_notes, save
from tests.batches import create_running_monitor, sample_arguments, sample_batch


def assert_same_results(actual_cdd, expected_cdd, **batch):
    actual, expected = actual_cdd.diagnose(**batch), expected_cdd.diagnose(**batch)
    assert repr(actual) == repr(expected)
    assert (actual.conditional.null_distribution == expected.conditional.null_distribution).all()


@pytest.fixture(name="path")
def get_file_path(tmp_path):
    return tmp_path / "fitted.condrift"


@pytest.mark.parametrize(
    "cdd",
    [
        CDD(),
        CDD(surface="spline", alpha=0.1, ignore_level=True, scale=False, n_resamples=99),
        CDD(prefit=True, nan_policy="omit"),
        CDD(surface=["linear", Surface("spline", ["age", np.int64(0)], 2)]),
        CDD.published(surface={"own": "weighted", "named": Surface(penalty=0)}, bandwidth=1),
    ],
    ids=repr,
)
def test_same_results_after_loading_or_pickling(cdd, path, each_engine):
    is_clustered = not cdd.is_published
    fitted_cdd = cdd.unfitted().fit(
        **sample_arguments(150, 0, clustered=is_clustered) | {"rng": None}
    )
    save(fitted_cdd, path)
    for restored_cdd in (load(path), pickle.loads(pickle.dumps(fitted_cdd))):
        assert restored_cdd.options == fitted_cdd.options
        assert_same_results(
            restored_cdd,
            fitted_cdd,
            **sample_arguments(60, 1, mean_shift=0.3, clustered=is_clustered),
        )


@pytest.mark.parametrize("calibration", [np.arange(30), sample_batch(40, 5)])
def test_calibration_rows_are_preserved(path, calibration):
    cdd = CDD.published().fit(*sample_batch(100, 0), calibration=calibration)
    save(cdd, str(path))
    X, y = sample_batch(50, 1)
    assert_same_results(load(str(path)), cdd, X=X, y=y, rng=0)


def test_loaded_monitor_continues_identically(path, each_engine):
    monitor = create_running_monitor()
    save(monitor, path, notes={"period": "month"})
    restored_monitors = [load(path), pickle.loads(pickle.dumps(monitor))]
    for seed in range(3, 7):
        for instance in (monitor, *restored_monitors):
            instance.update(**sample_arguments(30, seed, mean_shift=4))
    assert restored_monitors[0].history == restored_monitors[1].history == monitor.history
    assert load_notes(path) == {"period": "month"}


@pytest.mark.parametrize(
    ("surface", "mismatched_surface", "prefit"),
    [
        (
            LinearRegression().fit(*sample_batch(50, 8)),
            LinearRegression().fit(*sample_batch(50, 9)),
            True,
        ),
        (RandomForestRegressor(3), RandomForestRegressor(4), False),
        (["linear", lambda X: X[:, 0] ** 2], ["linear", lambda X: X[:, 0]], False),
    ],
)
def test_user_defined_surface_must_be_passed_to_load(path, surface, mismatched_surface, prefit):
    cdd = CDD(surface=surface, prefit=prefit).fit(*sample_batch(100, 0))
    save(cdd, path)
    with pytest.raises(ValueError, match=r"surface=\.\.\..*pickle"):
        load(path)
    with pytest.raises(ValueError, match="does not predict as the saved one"):
        load(path, surface=mismatched_surface)
    X, y = sample_batch(50, 1)
    assert_same_results(load(path, surface=surface), cdd, X=X, y=y, rng=0)


def test_save_rejects_nondeterministic_surface(path):
    class UnseededEstimator:
        def fit(self, X, y):
            self.slopes = np.random.default_rng().normal(size=3)

        def predict(self, X):
            return X @ self.slopes

    with pytest.raises(ValueError, match="pickle"):
        save(CDD(surface=UnseededEstimator()).fit(*sample_batch(100, 0)), path)
    assert not path.exists()


def test_load_rejects_a_surface_argument_for_a_built_in_surface(path):
    save(CDD().fit(*sample_batch(50, 0)), path)
    with pytest.raises(ValueError, match="omit surface="):
        load(path, surface=LinearRegression())


@pytest.mark.skipif(os.name != "posix", reason="requires permission bits")
def test_new_file_is_readable_by_owner_only(path):
    save(CDD().fit(*sample_batch(50, 0)), path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_invalid_arguments_raise(path):
    cdd = CDD().fit(*sample_batch(50, 0))
    with pytest.raises(ValueError, match="not fitted"):
        save(CDD(), path)
    with pytest.raises(TypeError, match="pickle"):
        save(LinearRegression(), path)
    with pytest.raises(TypeError, match="JSON"):
        save(cdd, path, notes={1, 2})
    with pytest.raises(FileNotFoundError, match="inside"):
        save(cdd, path / "inside")
    with pytest.raises(FileNotFoundError):
        load(path)
    with pytest.raises(ValueError, match="not a regular file"):
        load(path.parent)


@pytest.mark.parametrize(
    ("options", "convert_y", "argument_name"),
    [
        ({"tolerance": 0.1, "tolerance_unit": "relative"}, np.exp, "sample_weight"),
        ({"outcome_type": "count"}, lambda y: np.abs(y).round(), "exposure"),
        ({"tolerance": 0.5}, lambda y: np.where(y > 0, "yes", "no"), "sample_weight"),
        ({"outcome_type": "multiclass"}, lambda y: 10 * np.digitize(y, [-1, 1]), "sample_weight"),
    ],
)
def test_outcome_options_weights_and_missing_values_are_preserved(
    path, options, convert_y, argument_name
):
    def create_arguments(seed):
        X, y = sample_batch(120, seed)
        X[::7, 1] = np.nan
        return {"X": X, "y": convert_y(y), argument_name: 1 + np.arange(120) % 3, "rng": seed}

    cdd = CDD(**options).fit(**create_arguments(0))
    save(cdd, path)
    loaded_cdd = load(path)
    assert loaded_cdd.options == cdd.options
    assert (loaded_cdd.outcome_type_, loaded_cdd.classes_) == (cdd.outcome_type_, cdd.classes_)
    assert_same_results(loaded_cdd, cdd, **create_arguments(1))
