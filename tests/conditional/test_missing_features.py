"""Missing feature values beside an outcome that the observed features nearly determine."""

import numpy as np
import pytest

from condrift import CDD

OUTCOME_FUNCTIONS = {
    "binary": lambda X, rng: X[:, 0] > 0,
    "product": lambda X, rng: X[:, 1] * X[:, 2] + X[:, 1] + 0.01 * rng.normal(size=len(X)),
    "exact in most rows": lambda X, rng: X[:, 0] + (rng.random(len(X)) < 0.02),
}


def sample_rows(compute_outcome, row_count, rng):
    """Return rows whose last feature is a noisy copy of the outcome's linear part, half missing."""
    X = rng.normal(size=(row_count, 3))
    X[:, 0] = X[:, 0] > 0
    proxy = X[:, 0] + X[:, 1] + 0.2 * rng.normal(size=row_count)
    proxy[rng.random(row_count) < 0.5] = np.nan
    return np.c_[X, proxy], compute_outcome(X, rng)


@pytest.mark.parametrize("name", OUTCOME_FUNCTIONS)
def test_imputed_shifts_are_not_detected_as_drift(name):
    rejection_count = 0
    for rng in map(np.random.default_rng, range(30)):
        cdd = CDD(n_resamples=99).fit(*sample_rows(OUTCOME_FUNCTIONS[name], 350, rng))
        result = cdd.test(*sample_rows(OUTCOME_FUNCTIONS[name], 300, rng), rng=0)
        rejection_count += result.pvalue <= 0.05
    assert rejection_count <= 4


@pytest.mark.filterwarnings("error")
def test_a_feature_that_is_constant_where_it_is_observed():
    for rng in map(np.random.default_rng, range(20)):
        X = np.c_[rng.normal(size=500), np.where(rng.random(500) < 0.8, np.nan, 1.0)]
        y = X[:, 0] + np.isnan(X[:, 1]) + rng.normal(size=500)
        result = CDD().fit(X[:300], y[:300]).test(X[300:], y[300:], rng=0)
        assert np.isfinite(result.effect.mean_shift.value)
