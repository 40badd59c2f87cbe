"""The nuisance models: propensity, regions, local bases and rare categories."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from condrift import CDD
from condrift._stats.linalg import orthonormalize_columns
from condrift._validation.dataset import read_dataset
from condrift.conditional.adjusted.nuisance.autocorrelation import build_bin_indicators
from condrift.conditional.adjusted.nuisance.propensity import fit_propensity
from condrift.conditional.adjusted.nuisance.regions.search import fit_regions
from condrift.conditional.pooling import PooledSample, Sample
from tests.simulation import cases, random_nulls, rules

REGIONS = {
    "plane": lambda X: X[:, :4] @ [1, -2, 1, 1] > 0.5,
    "ellipsoid": lambda X: (X[:, 0] + X[:, 1]) ** 2 + X[:, 2] ** 2 < 1.5,
    "box": lambda X: (np.abs(X[:, :3] - 0.2) < 1.1).all(axis=1),
    "tree": lambda X: np.where(X[:, 0] > 0.2, X[:, 1] > -0.3, X[:, 2] < 0.1),
}


def pool_rows(X, y, in_batch):
    """Return the pooled sample, its linear basis with the label last, and its features."""
    datasets = [read_dataset(X[mask], y[mask], "rows") for mask in (~in_batch, in_batch)]
    sample = PooledSample.from_samples(
        *map(Sample.from_dataset, datasets), datasets[0].features.schema
    )
    columns = np.vstack([np.ones(len(y)), sample.design.columns, sample.label])
    return sample, orthonormalize_columns(columns), sample.values.T


def test_the_propensity_is_recovered_and_its_contrast_is_orthogonal_to_the_basis():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    sample, basis, X = pool_rows(X, X[:, 0], rng.random(2000) < expit(X[:, 0] - X[:, 1] / 2))
    fit = fit_propensity(basis[:-1], sample)
    assert np.abs(fit.propensity - expit(X[:, 0] - X[:, 1] / 2)).mean() < 0.025
    np.testing.assert_allclose(basis[:-1] @ fit.contrast, 0, atol=1e-6)


@pytest.mark.parametrize("shape", REGIONS)
def test_a_region_that_selects_the_batch_and_shifts_y_is_recovered(shape):
    rng, is_inside = np.random.default_rng(0), REGIONS[shape]
    X = rng.normal(size=(1200, 5))
    y = X[:, 4] + 2 * is_inside(X) + rng.normal(size=1200)
    sample, basis, X = pool_rows(X, y, rng.random(1200) < np.where(is_inside(X), 0.8, 0.2))
    propensity = fit_propensity(basis[:-1], sample).propensity
    regions = fit_regions(sample, sample.design, basis, sample.y, propensity, 20)
    columns = np.vstack([np.ones(1200), regions.columns]).T
    assert np.linalg.lstsq(columns, is_inside(X))[1].item() < 0.1 * 1200 * is_inside(X).var()


def test_drift_is_not_fitted_as_a_region():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 5))
    in_batch = rng.random(600) < expit(X[:, 0])
    sample, basis, _ = pool_rows(X, X[:, 1] + in_batch + rng.normal(size=600), in_batch)
    propensity = fit_propensity(basis[:-1], sample).propensity
    assert fit_regions(sample, sample.design, basis, sample.y, propensity, 20) is None


def test_random_rules_keep_the_level():
    nulls = [random_nulls.generate_null(seed) for seed in range(200, 220)]
    rates = [
        cases.estimate_rejection_rate(cases.build_sampler_case(null), 200, 150, 8) for null in nulls
    ]
    assert np.mean(rates) <= 0.1


def test_bins_are_the_values_if_those_are_few_and_quantiles_otherwise():
    hours = np.arange(240.0) % 24
    np.testing.assert_array_equal(build_bin_indicators(hours, 30), hours == np.arange(23)[:, None])
    np.testing.assert_allclose(build_bin_indicators(np.arange(240.0), 11).sum(axis=1), 20, atol=1)


def test_rare_categories_are_kept_unless_they_predict_the_label():
    rng = np.random.default_rng(0)

    def sample_rows(first_code):
        codes = first_code + rng.integers(150, size=200)
        return pd.DataFrame({"customer": codes.astype(str)}), rng.normal(size=200)

    cdd = CDD().fit(*sample_rows(0))
    assert cdd.test(*sample_rows(0)).overlap > 0.85
    assert cdd.test(*sample_rows(150)).overlap == 0


@pytest.mark.parametrize("seed", [16, 88, 143, 173])
def test_rules_without_a_marginal_pattern_keep_the_type_1_error_rate(seed):
    """The nulls are an off-center ellipsoid, and trees whose sibling leaves cancel."""
    case = cases.build_sampler_case(random_nulls.generate_null(seed))
    assert cases.estimate_rejection_rate(case, 200, 150, 30) <= 0.14


@pytest.mark.parametrize("sizes", [(1000, 100), (60, 600)])
def test_rules_keep_the_type_1_error_rate_in_samples_of_unequal_size(sizes):
    rejection_rates = [
        cases.estimate_rejection_rate(
            cases.build_sampler_case(random_nulls.generate_null(seed)), *sizes, 10
        )
        for seed in (204, 208, 216, 232, 236)
    ]
    assert np.mean(rejection_rates) <= 0.14


@pytest.mark.parametrize(
    "name", ["slab", "parity among 30 features", "ball that changes the scale"]
)
def test_named_rules_keep_the_type_1_error_rate_in_large_samples(name):
    case = cases.build_sampler_case(rules.RULE_NULLS[name])
    assert cases.estimate_rejection_rate(case, 1000, 1000, 12) <= 0.25
