"""Sequential Monte Carlo p-values."""

import numpy as np
import pytest
from scipy import stats

from condrift._stats.sequential import compute_sequential_pvalue


def run_test(statistic, null):
    """Return the p-value and the number of draws, taking the draws from `null`."""
    drawn, pvalue = compute_sequential_pvalue(
        lambda start, draw_count: null[None, start : start + draw_count],
        statistic,
        len(null),
        12,
        min_pvalue=1 / (len(null) + 1),
    )
    return pvalue, drawn.shape[1]


@pytest.mark.parametrize("period", [10, 32, 500])
def test_stops_at_the_twelfth_exceedance(period):
    null = np.tile(np.arange(period) == period - 1, 50).astype(float)
    assert run_test(0.5, null) == (1 / period, 12 * period)


def test_counts_the_statistic_itself_at_max_draws():
    null = np.zeros(999)
    null[[5, 700]] = 1
    assert run_test(1.0, null) == (0.003, 999)


def test_pvalues_are_uniform_under_the_null():
    rng = np.random.default_rng(0)
    pool = rng.normal(size=2_000_000)
    starts = rng.integers(len(pool) - 9999, size=10_000)
    pvalues = np.array([run_test(rng.normal(), pool[start:][:9999])[0] for start in starts])
    for level in (0.002, 0.05, 0.5):
        assert np.mean(pvalues <= level) == pytest.approx(level, abs=3 * (level / 10_000) ** 0.5)


def test_a_statistic_far_beyond_the_null_needs_few_draws():
    pvalue, draws = run_test(60.0, np.random.default_rng(0).exponential(size=99_999))
    assert pvalue == 1e-5
    assert draws < 500


@pytest.mark.parametrize(
    "distribution", [stats.chi2(1), stats.expon(), stats.norm(), stats.poisson(0.05)]
)
def test_tail_extrapolation_does_not_understate_a_pvalue(distribution):
    rng = np.random.default_rng(0)
    pvalues = [
        run_test(distribution.isf(2e-4), distribution.rvs(99_999, random_state=rng))[0]
        for _ in range(60)
    ]
    assert np.mean(np.equal(pvalues, 1e-5)) <= 0.02
