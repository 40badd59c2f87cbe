"""Outcomes that lie in a few rows, and designs in which single rows have a high leverage."""

import numpy as np
import pandas as pd
import pytest

from condrift import CDD


def sample_sparse_costs(row_count, fraction, rng):
    """Return costs that are proportional to the first feature, which is 0 in most rows."""
    X = rng.normal(size=(row_count, 8))
    X[:, 0] = (rng.random(row_count) < fraction) * rng.lognormal(size=row_count)
    return X, X[:, 0] * rng.lognormal(sigma=0.02, size=row_count)


def diagnose_scaled_costs(fraction, factor, seed, *, is_count=False):
    rng = np.random.default_rng(seed)
    (X, y), (X_batch, y_batch) = (sample_sparse_costs(size, fraction, rng) for size in (350, 300))
    y_batch = y_batch * factor
    if is_count:
        y, y_batch = rng.poisson(5 * y), rng.poisson(5 * y_batch)
    return CDD().fit(X, y).diagnose(X_batch, y_batch, rng=0)


@pytest.mark.parametrize("is_count", [False, True])
@pytest.mark.parametrize("factor", [0.5, 2])
@pytest.mark.parametrize("fraction", [0.02, 0.06])
def test_a_scaled_sparse_cost_never_reassures(fraction, factor, is_count):
    for seed in range(10):
        diagnosis = diagnose_scaled_costs(fraction, factor, seed, is_count=is_count)
        assert diagnosis.verdict not in ("no_drift", "input_shift")
        assert not diagnosis.within_tolerance


def test_a_doubled_sparse_cost_is_detected_and_an_unchanged_one_is_not():
    doubled, unchanged = (
        sum(
            diagnose_scaled_costs(0.06, factor, seed).conditional.pvalue <= 0.05
            for seed in range(20)
        )
        for factor in (2, 1)
    )
    assert doubled >= 14
    assert unchanged <= 3


def test_categories_of_two_rows_keep_the_level():
    rejection_count = 0
    for rng in map(np.random.default_rng, range(30)):
        days = np.arange(400) // 2
        X = pd.DataFrame({"day": days.astype(str), "kind": np.arange(400) % 2})
        levels = rng.lognormal(3, 1, 200)[days]
        y = levels * rng.lognormal(sigma=0.3, size=400)
        reference, batch = np.split(rng.permutation(400), 2)
        cdd = CDD(n_resamples=99).fit(X.iloc[reference], y[reference])
        rejection_count += cdd.test(X.iloc[batch], y[batch], rng=0).pvalue <= 0.05
    assert rejection_count <= 4


@pytest.mark.filterwarnings("error")
def test_rounding_errors_of_a_determined_class_are_not_drift():
    for rng in map(np.random.default_rng, range(10)):
        X = pd.DataFrame({"code": rng.choice(list("abcdef"), 600), "x": rng.normal(size=600)})
        X.loc[rng.random(600) < 0.3, "x"] = np.nan
        y = X["code"].map(dict(zip("abcdef", "ppqqrr", strict=True)))
        assert CDD().fit(X[:300], y[:300]).test(X[300:], y[300:], rng=0).pvalue == 1


def test_overrides_of_a_rare_determined_class_never_reassure():
    for rng in map(np.random.default_rng, range(20)):
        X = rng.normal(size=(650, 40))
        X[:, 0] = rng.random(650) < 0.03
        y = X[:, 0].copy()
        y[350:] *= rng.random(300) < 0.5
        diagnosis = CDD().fit(X[:350], y[:350]).diagnose(X[350:], y[350:], rng=0)
        assert diagnosis.verdict not in ("no_drift", "input_shift")


def test_unequal_weights_keep_the_level_with_many_features():
    rejection_count = 0
    for rng in map(np.random.default_rng, range(60)):
        X, weights = rng.normal(size=(400, 40)), rng.lognormal(sigma=0.7, size=400)
        y = X[:, 0] + rng.normal(size=400)
        cdd = CDD(n_resamples=99).fit(X[:200], y[:200], sample_weight=weights[:200])
        result = cdd.test(X[200:], y[200:], sample_weight=weights[200:], rng=0)
        rejection_count += result.pvalue <= 0.05
    assert rejection_count <= 6


@pytest.mark.parametrize("reference_count", [0, 1])
def test_a_few_uncovered_rows_that_double_the_mean_never_reassure(reference_count):
    for rng in map(np.random.default_rng, range(10)):
        X = pd.DataFrame({"x": rng.normal(size=800), "kind": "usual"})
        y = 10 + X["x"].to_numpy() + rng.normal(size=800)
        X.loc[[*range(reference_count), 797, 798, 799], "kind"] = "rare"
        y[-3:] *= 130
        diagnosis = CDD().fit(X[:400], y[:400]).diagnose(X[400:], y[400:], rng=0)
        assert diagnosis.verdict not in ("no_drift", "input_shift")
        assert not diagnosis.within_tolerance
