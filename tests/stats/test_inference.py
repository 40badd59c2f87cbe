"""P-values, intervals, folds and estimator cloning against SciPy, statsmodels and scikit-learn."""

import numpy as np
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.pipeline import make_pipeline
from statsmodels.stats.multitest import multipletests

from condrift._stats.clusters import estimate_intraclass_correlation, sum_by_cluster
from condrift._stats.estimators import clone_estimator
from condrift._stats.folds import assign_folds
from condrift._stats.gaussian_approximation import build_surrogate_matrix
from condrift._stats.intervals import SamplingDistribution, compute_student_quantile
from condrift._stats.pvalues import adjust_pvalues


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("correction", "method"), [("bh", "fdr_bh"), ("holm", "holm")])
def test_adjusted_pvalues_match_statsmodels(correction, method, rng):
    pvalues = rng.random(30) ** 3
    expected = multipletests(pvalues, method=method)[1]
    actual = adjust_pvalues(np.r_[np.nan, pvalues], correction)
    np.testing.assert_allclose(actual, np.r_[np.nan, expected])


def test_student_quantile_is_exact_for_few_degrees_of_freedom():
    assert compute_student_quantile(5, 0.0005) == pytest.approx(6.869, abs=1e-3)


def test_interval_of_symmetric_samples_is_welchs():
    first, second = np.linspace(-1, 1, 12), np.linspace(-3, 5, 7)
    distribution = SamplingDistribution.from_influence([first / 12, -second / 7])
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    np.testing.assert_allclose(distribution.compute_interval(-1.0, 0.95), expected)


def test_skewness_correction_improves_coverage_of_a_lognormal_mean(rng):
    samples, mean = rng.lognormal(size=(2000, 60)), np.exp(0.5)
    low, high = np.transpose(
        [
            SamplingDistribution.from_influence([sample / 60]).compute_interval(sample.mean(), 0.95)
            for sample in samples
        ]
    )
    student_coverage = np.mean(stats.ttest_1samp(samples, mean, axis=1).pvalue > 0.05)
    assert np.mean((low < mean) & (mean < high)) > student_coverage + 0.015


def test_folds_keep_clusters_together_and_balance_strata(rng):
    clusters = rng.integers(20, size=300) * 3
    folds = assign_folds(300, 5, rng, clusters=clusters)
    assert len(set(zip(clusters, folds, strict=True))) == 20
    labels = np.arange(300) < 50
    folds = assign_folds(300, 5, rng, stratify_by=labels)
    np.testing.assert_array_equal(np.bincount(folds, labels), 10)


def test_clone_is_unfitted_and_seeded(rng):
    pipeline = make_pipeline(RandomForestRegressor(2, warm_start=True))
    clone = clone_estimator(pipeline.fit(rng.random((9, 1)), rng.random(9)), 7)
    assert not hasattr(clone[0], "estimators_")
    assert (clone[0].random_state, pipeline[0].random_state) == (7, None)


def test_cluster_sums_and_intraclass_correlation(rng):
    clusters = rng.permutation(np.arange(20_000) % 2000)
    residuals = rng.normal(size=2000)[clusters] + rng.normal(size=20_000)
    expected = np.bincount(clusters, residuals)
    np.testing.assert_allclose(sum_by_cluster(residuals[None], clusters)[0], expected)
    assert estimate_intraclass_correlation(residuals, clusters) == pytest.approx(0.5, abs=0.03)


def test_surrogate_matrix_has_the_given_covariance(rng):
    covariance = np.cov(rng.normal(size=(4, 9)))
    matrix, probabilities = build_surrogate_matrix(covariance)
    actual = (matrix * probabilities * (1 - probabilities)) @ matrix.T
    np.testing.assert_allclose(actual, covariance, atol=1e-5)
