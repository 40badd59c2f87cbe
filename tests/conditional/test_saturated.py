"""The saturated model: one mean and one propensity per stratum of a large categorical table."""

import numpy as np
import pandas as pd
import pytest

from condrift import CDD
from condrift.conditional.adjusted.nuisance import saturated


def sample_sales(row_count, rng, *, is_batch, drift=0.0):
    """Two features interact in the mean and the scale, and their frequencies shift in the batch."""
    frequencies = [0.1, 0.2, 0.698, 0.002] if is_batch else [0.6, 0.3, 0.1, 0]
    codes = rng.choice(4, row_count, p=frequencies)
    is_new = rng.random(row_count) < np.where(codes == 1, 0.8 if is_batch else 0.2, 0.3)
    noise = (1 + codes * is_new) * (rng.exponential(size=row_count) - 1)
    y = 3.0 * ((codes == 1) ^ is_new) + noise + drift * (codes == 0)
    return pd.DataFrame({"category": pd.Categorical(codes), "is_new": is_new}), y


def run_test(seed, drift=0.0):
    rng = np.random.default_rng(seed)
    cdd = CDD(n_resamples=199).fit(*sample_sales(1200, rng, is_batch=False), rng=0)
    return cdd.test(*sample_sales(1200, rng, is_batch=True, drift=drift), rng=seed)


def test_shifted_stratum_frequencies_keep_the_type_1_error_rate():
    assert np.mean([run_test(seed).pvalue <= 0.05 for seed in range(200)]) <= 0.08


def test_saturated_model_agrees_with_the_basis_search(monkeypatch):
    actual = run_test(0, drift=0.8)
    monkeypatch.setattr(saturated, "MAX_STRATA", 0)
    expected = run_test(0, drift=0.8)
    assert actual.pvalue == expected.pvalue == 0.005
    assert actual.score != expected.score
    assert actual.score == pytest.approx(expected.score, rel=0.2)
    expected_shift = expected.effect.mean_shift.value
    assert actual.effect.mean_shift.value == pytest.approx(expected_shift, abs=0.02)


def test_mean_shift_is_the_overlap_weighted_mean_of_the_stratum_differences():
    rng = np.random.default_rng(0)
    reference = sample_sales(1200, rng, is_batch=False)
    batch = sample_sales(1200, rng, is_batch=True, drift=0.8)
    reference_strata, batch_strata = (
        pd.Series(y).groupby([X.category.astype(int), X.is_new]) for X, y in (reference, batch)
    )
    weights = 1 / (1 / reference_strata.size() + 1 / batch_strata.size())
    differences = batch_strata.mean() - reference_strata.mean()
    expected = (weights * differences).sum() / weights.sum()
    actual = CDD(n_resamples=1).fit(*reference).test(*batch).effect.mean_shift.value
    assert actual == pytest.approx(expected, rel=1e-6)
