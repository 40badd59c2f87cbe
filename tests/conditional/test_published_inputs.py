"""The published test and the built-in surfaces on missing values, copies and many categories."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

from condrift import CDD
from condrift._validation.encoding import read_features
from condrift.conditional.surfaces.regression import fit_regression
from tests.batches import sample_batch
from tests.simulation.mixed_columns import sample_incomplete


def test_the_linear_surface_is_least_squares_on_indicators():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"u": rng.normal(size=80), "kind": rng.choice(["a", "b", None], 80)})
    X.loc[::5, "u"] = np.nan
    y, weights = rng.normal(size=80), rng.random(80)
    design = np.c_[X["u"].fillna(0), X["u"].isna(), pd.get_dummies(X["kind"])].astype(float)
    expected = LinearRegression().fit(design, y, weights).predict(design)
    features = read_features(X, "X")
    assert fit_regression(features, y, "linear", 0, None, weights)(features) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("kind", ["linear", "weighted", "spline"])
def test_the_effects_of_thousands_of_categories_are_learned(kind):
    def sample_stores(seed):
        rng = np.random.default_rng(seed)
        stores, u = rng.integers(2_000, size=10_000), rng.normal(size=10_000)
        return pd.DataFrame({"u": u, "store": stores.astype(str)}), u + 2 * np.cos(stores), rng

    X, mean, rng = sample_stores(0)
    features = read_features(X, "X")
    model = fit_regression(features, mean + rng.normal(size=10_000), kind, None)
    X, mean, _ = sample_stores(1)
    # Unshrunken means of about 5 rows have an error of 0.5, and no effects one of 1.4.
    assert np.std(model(read_features(X, "X", features.schema)) - mean) < 0.49


@pytest.mark.parametrize("surface", ["linear", "weighted", "spline"])
def test_the_published_test_keeps_incomplete_rows(surface):
    rng, pvalues = np.random.default_rng(0), []
    for seed in range(20):
        reference, (X, y, _) = sample_incomplete(200, rng, 0.5), sample_incomplete(150, rng, 0.5)
        cdd = CDD.published(surface=surface, scale=True).fit(reference.X, reference.y, rng=seed)
        result = cdd.test(X, y, rng=seed)
        pvalues.append([result.pvalue, cdd.test(X, y + 1.2, rng=seed).pvalue])
        assert (result.batch_rows, result.uncovered) == (150, 0)
    null_count, drift_count = np.sum(np.array(pvalues) <= 0.05, axis=0)
    assert null_count <= 3
    assert drift_count >= 18


def test_missing_values_that_the_reference_lacks_are_uncovered():
    X, y = sample_batch(100, 1)
    X[:60, 2] = np.nan
    result = CDD.published().fit(*sample_batch(200, 0), rng=0).test(X, y, rng=0)
    assert (result.uncovered, result.limiting_column) == (0.6, "x2")


@pytest.mark.parametrize("surface", ["spline", RandomForestRegressor(5)], ids=["spline", "forest"])
def test_copies_of_calibration_rows_are_omitted_and_counted(surface):
    (X, y), (new_X, new_y) = sample_batch(200, 0), sample_batch(50, 1)
    cdd = CDD.published(surface=surface).fit(X, y, calibration=np.arange(100), rng=0)
    result = cdd.test(np.r_[X[:80], new_X], np.r_[y[:80], new_y], rng=0)
    assert (result.batch_rows, result.omitted_rows.count) == (50, 80)
    assert result.statistic == pytest.approx(cdd.test(new_X, new_y, rng=0).statistic)
    with pytest.raises(ValueError, match="100 of the 100 batch rows are copies"):
        cdd.test(X[:100], y[:100])


@pytest.mark.parametrize("value_count", [2, 6, 20])
def test_discrete_rows_that_coincide_by_chance_are_kept(value_count):
    rng = np.random.default_rng(0)
    for seed in range(10):
        X, y = rng.integers(value_count, size=(500, 2)), rng.poisson(1, 500)
        cdd = CDD.published().fit(X[:300], y[:300], rng=seed)
        assert cdd.test(X[300:], y[300:], rng=0).batch_rows == 200
        assert cdd.test(X[300:], 0 * y[300:], rng=0).pvalue <= 0.01


@pytest.mark.parametrize("name", ["sample_weight", "exposure"])
def test_the_published_test_rejects_weights(name):
    with pytest.raises(ValueError, match="takes no sample_weight or exposure"):
        CDD.published().fit(*sample_batch(50, 0), **{name: np.ones(50)})
