"""The shared solvers against scikit-learn, statsmodels and NumPy."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression, Ridge

from condrift._stats.families import BINOMIAL, GAUSSIAN, POISSON
from condrift._stats.glm import compute_information, fit_glm, tune_glm
from condrift._stats.linalg import (
    compute_gram,
    extend_basis,
    invert_cholesky_factor,
    multiply_matrices,
    orthonormalize_columns,
)
from condrift._stats.linear_model import fit_huber, fit_relative_scale, fit_ridge, solve_ridge
from condrift._stats.robust import compute_robust_sd


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def design(rng):
    return np.vstack([np.ones(600), rng.normal(size=(4, 600))])


def sample_outcome(family, predictor, rng):
    if family is GAUSSIAN:
        return predictor + rng.normal(size=len(predictor))
    mean = family.inverse_link(predictor)
    return (rng.poisson(mean) if family is POISSON else rng.random(len(mean)) < mean).astype(float)


@pytest.mark.parametrize(
    ("family", "reference_family"),
    [
        (GAUSSIAN, sm.families.Gaussian()),
        (POISSON, sm.families.Poisson()),
        (BINOMIAL, sm.families.Binomial()),
    ],
)
def test_glm_with_weights_and_offset_matches_statsmodels(family, reference_family, design, rng):
    weights, offset = rng.uniform(0.5, 3, 600), rng.normal(0, 0.3, 600)
    y = sample_outcome(family, np.array([0.5, 1, -0.5, 0, 0.2]) @ design + offset, rng)
    fit = fit_glm(design, y, family, weights=weights, offset=offset, tolerance=1e-14)
    expected = sm.GLM(y, design.T, reference_family, offset=offset, var_weights=weights).fit()
    assert fit.converged
    np.testing.assert_allclose(fit.coefficients, expected.params, atol=1e-6)
    information = compute_information(design, fit.mean, family, weights)
    np.testing.assert_allclose(np.linalg.inv(information), expected.normalized_cov_params, 1e-3)
    assert pickle.loads(pickle.dumps(family)) is family


def test_penalized_logistic_regression_matches_scikit_learn_under_separation(design):
    y = (design[1] > 0).astype(float)
    fit = fit_glm(design, y, BINOMIAL, 0.5, tolerance=1e-14)
    expected = LogisticRegression(alpha=0.5, solver="newton-cholesky", tol=1e-12).fit(
        design[1:].T, y
    )
    np.testing.assert_allclose(fit.coefficients[1:], expected.coef_[0], atol=1e-5)


def test_glm_reports_non_convergence(design):
    assert not fit_glm(design, (design[1] > 0) * 1.0, BINOMIAL, max_iterations=3).converged


def test_tuned_penalty_is_larger_for_noise_than_for_signal(design, rng):
    noise, signal = (sample_outcome(BINOMIAL, slope * design[1], rng) for slope in (0, 2))
    penalties = [tune_glm(design, y, BINOMIAL).penalty for y in (noise, signal)]
    assert penalties[0] > 30 * penalties[1]


def test_ridge_with_more_columns_than_rows_matches_scikit_learn(rng):
    columns, weights = rng.normal(size=(90, 40)) + rng.normal(size=40), rng.uniform(0.5, 1.5, 40)
    y = columns.mean(axis=0) + 0.1 * rng.normal(size=40)
    fit = fit_ridge(columns, y, weights=weights)
    expected = Ridge(fit.penalty).fit(columns.T, y, sample_weight=weights)
    assert fit.coefficients == pytest.approx(expected.coef_, abs=1e-9)
    # Columns of zeros select the dual form, and change nothing else.
    padded = fit_ridge(np.r_[columns[:30], np.zeros((20, 40))], y)
    assert padded.penalty == fit_ridge(columns[:30], y).penalty


def test_ridge_matches_scikit_learn(design, rng):
    y, weights = design[1] + rng.normal(size=600), rng.uniform(0.5, 1.5, 600)
    expected = Ridge(30).fit(design[1:].T, y, sample_weight=weights)
    fit = fit_ridge(design[1:], y, 30, weights=weights)
    solved = solve_ridge(compute_gram(design, weights), design @ (weights * y), 30.0)
    np.testing.assert_allclose([fit.intercept, *fit.coefficients], solved, atol=1e-9)
    np.testing.assert_allclose(solved, [expected.intercept_, *expected.coef_], atol=1e-9)


def test_ridge_with_many_columns_matches_scikit_learn(rng):
    design, y = np.vstack([np.ones(400), rng.normal(size=(300, 400))]), rng.normal(size=(400, 2))
    expected = Ridge(30).fit(design[1:].T, y)
    actual = solve_ridge(compute_gram(design), design @ y, 30.0)
    np.testing.assert_allclose(actual, [expected.intercept_, *expected.coef_.T], atol=1e-9)


def test_generalized_cross_validation_shrinks_noise_and_keeps_signal(design, rng):
    assert fit_ridge(design[1:], design[1] + 0.01 * rng.normal(size=600)).penalty < 1
    assert fit_ridge(design[1:], rng.normal(size=600)).penalty > 300


def test_huber_regression_matches_statsmodels(design, rng):
    y = design[1] + rng.normal(size=600)
    y[:20] += 100
    fit = fit_huber(orthonormalize_columns(design), y, y, 0.0, tolerance=1e-12)
    limit = np.abs(fit.winsorized_residuals).max()
    expected = sm.RLM(y, design.T, sm.robust.norms.HuberT(1.0)).fit(
        start_params=np.zeros(5), start_scale=limit, update_scale=False
    )
    np.testing.assert_allclose(fit.fitted, expected.fittedvalues, atol=1e-3)


def test_scale_regression_recovers_the_scale_and_ignores_noise(design, rng):
    basis, noise = orthonormalize_columns(design), np.abs(rng.normal(size=600))
    scale = 1 + 0.25 * design[1].clip(-2, 2)
    assert np.abs(fit_relative_scale(basis, noise * scale) - scale).mean() < 0.08
    assert fit_relative_scale(basis, noise).std() < 0.02


def test_robust_sd_is_consistent_and_resists_outliers(rng):
    values = rng.normal(0, 2, 100_000)
    values[:100] = 1e9
    assert compute_robust_sd(values) == pytest.approx(2, rel=0.02)


def test_inverse_cholesky_factor_matches_numpy(design):
    gram = design @ design.T
    expected = np.linalg.inv(np.linalg.cholesky(gram + 2 * np.eye(5)))
    np.testing.assert_allclose(invert_cholesky_factor(gram, 2.0), expected, atol=1e-12)
    assert np.isfinite(invert_cholesky_factor(np.ones((3, 3)) - 1e-9 * np.eye(3), 0.0)).all()


def test_bases_are_orthonormal_and_drop_collinear_columns(design, rng):
    weights = rng.uniform(0.5, 2, 600)
    added = np.array([design[1] + design[2], design[1] ** 2])
    basis = extend_basis(orthonormalize_columns(design, weights), added, weights)
    np.testing.assert_allclose(compute_gram(basis, weights), np.diag([1] * 5 + [0, 1]), atol=1e-4)


@pytest.mark.parametrize("row_count", [3, 90, 5000])
def test_blocked_product_equals_the_product(row_count, rng):
    left, right = rng.normal(size=(row_count, 400)), rng.normal(size=(400, 30))
    np.testing.assert_allclose(multiply_matrices(left, right), left @ right, atol=1e-10)
