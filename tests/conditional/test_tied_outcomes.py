"""Outcomes with point masses, combined with missing values, discrete features and sorted rows."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from condrift import CDD

OUTCOME_SAMPLERS = {
    "claims": lambda x, rng: rng.poisson(0.15 * np.exp(0.4 * x)) * rng.exponential(size=len(x)),
    "rare counts": lambda x, rng: rng.poisson(0.15 * np.exp(0.4 * x)),
    "fixed fees": lambda x, rng: rng.poisson(0.15 * np.exp(0.4 * x)) * 99.5,
    "counts": lambda x, rng: rng.poisson(1.5 * np.exp(0.4 * x)),
    "ratings": lambda x, rng: rng.normal(3.5 + 0.3 * x, 0.8).round().clip(1, 5),
}


def estimate_level(sample_rows, repeat_count=30):
    """Return the rejection rate on two samples from `sample_rows(row_count, rng)`."""
    pvalues = []
    for rng in map(np.random.default_rng, range(repeat_count)):
        cdd = CDD(n_resamples=99).fit(*sample_rows(500, rng))
        pvalues.append(cdd.test(*sample_rows(350, rng), rng=0).pvalue)
    return np.mean(np.array(pvalues) <= 0.05)


@pytest.mark.parametrize("name", ["claims", "rare counts", "fixed fees"])
def test_missing_features_keep_the_level(name):
    def sample_rows(row_count, rng):
        X = rng.normal(size=(row_count, 2))
        y = OUTCOME_SAMPLERS[name](X[:, 0], rng)
        return np.where(rng.random(X.shape) < 0.8, np.nan, X), y

    assert estimate_level(sample_rows) <= 0.2


@pytest.mark.parametrize("name", ["counts", "ratings"])
def test_a_discrete_feature_keeps_the_level(name):
    def sample_rows(row_count, rng):
        x = np.sign(rng.normal(size=row_count))
        return x, OUTCOME_SAMPLERS[name](x, rng)

    assert estimate_level(sample_rows) <= 0.2


@pytest.mark.parametrize("surface", ["spline", DecisionTreeClassifier()])
@pytest.mark.parametrize("value_count", [1, 2])
def test_cross_fitting_on_discrete_rows_finds_a_halved_rate(surface, value_count):
    rng = np.random.default_rng(0)
    X = rng.integers(value_count, size=(2, 1000))
    y = rng.random((2, 1000)) < [[0.4], [0.2]]
    result = CDD(surface=surface).fit(X[0], y[0], rng=0).test(X[1], y[1], rng=0)
    assert result.pvalue <= 0.01
    assert result.effect.mean_shift.value == pytest.approx(y[1].mean() - y[0].mean(), abs=0.02)


@pytest.mark.parametrize("has_exposure", [False, True])
def test_rows_sorted_by_class_or_count_are_not_serially_correlated(has_exposure):
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(2, 600, 2)), rng.uniform(0.8, 1.2, (2, 600))
    y = np.sort(rng.poisson(2, (2, 600)).clip(0, 3))
    reference, batch = ({"exposure": values} if has_exposure else {} for values in exposure)
    cdd = CDD(outcome_type="count" if has_exposure else "multiclass").fit(X[0], y[0], **reference)
    assert cdd.test(X[1], y[1], **batch, rng=0).notes == ()
