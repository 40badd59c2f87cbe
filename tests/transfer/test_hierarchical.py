"""The built-in model: its numerics against reference implementations, and its simulated error."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit, softmax
from scipy.stats import multivariate_normal
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge
from statsmodels.regression.mixed_linear_model import MixedLM

from condrift import TransferClassifier
from condrift._stats.families import GAUSSIAN
from condrift.decisions.transfer.hierarchical import posterior
from condrift.decisions.transfer.hierarchical.basis import BasisLayout, TermKind
from condrift.decisions.transfer.hierarchical.likelihood import ModelRows
from condrift.decisions.transfer.hierarchical.population import fit_population
from condrift.decisions.transfer.hierarchical.posterior import average_components, reduce_rows
from condrift.decisions.transfer.hierarchical.prior import Component, Prior
from condrift.decisions.transfer.hierarchical.stacking import export_trees, fit_boosters
from tests.transfer.samples import (
    SLOPES,
    compute_rmse,
    fit_regressor,
    sample_groups,
    sample_projects,
)

LINEAR_LAYOUT = BasisLayout(
    np.array([TermKind.INTERCEPT, TermKind.LINEAR]), np.arange(2), np.arange(2), np.array([1])
)


def test_the_population_matches_a_linear_mixed_model():
    rng = np.random.default_rng(0)
    group_codes = np.repeat(np.arange(40), 25)
    basis = np.vstack([np.ones(1000), rng.normal(size=1000)])
    coefficients = rng.normal([0.5, 1.0], [0.5, 0.3], (40, 2))
    y = np.vecdot(basis.T, coefficients[group_codes]) + rng.normal(0, 0.7, 1000)
    observations = ModelRows(GAUSSIAN, basis, y, np.zeros(1000), np.ones(1000), group_codes, None)
    population = fit_population(observations, LINEAR_LAYOUT)
    expected = MixedLM(y, basis.T, group_codes, exog_re=basis.T).fit()
    assert population.coefficients.shared == pytest.approx(expected.fe_params, abs=0.05)
    assert compute_rmse(population.predictor, expected.fittedvalues) < 0.05
    noise_variances = population.hyperparameters.noise_variances
    assert noise_variances.mean() == pytest.approx(expected.scale, rel=0.05)


@pytest.mark.parametrize("row_count", [1, 2, 9])
def test_the_posterior_is_the_exact_gaussian_mixture(row_count):
    rng = np.random.default_rng(0)
    basis, y = rng.normal(size=(2, row_count)), rng.normal(size=row_count)
    components = [
        Component(
            "deviating", 0.7, np.array([[1.0, 0]]), np.array([0.1, 0.2]), np.full((2, 2), 0.3)
        ),
        Component("unrelated", 0.3, np.zeros((1, 2)), np.array([2.0, 1])),
    ]
    log_weights, posterior_means, covariances = [], [], []
    for component in components:
        covariance = np.diag(component.variances) + 0.3 * (component.covariance is not None)
        kernel = basis.T @ covariance @ basis + 0.5 * np.eye(row_count)
        kalman_gain, prior_mean = covariance @ basis @ np.linalg.inv(kernel), component.means[0]
        density = multivariate_normal(prior_mean @ basis, kernel).logpdf(y)
        log_weights.append(np.log(component.probability) + density)
        posterior_means.append(prior_mean + kalman_gain @ (y - prior_mean @ basis))
        covariances.append(covariance - kalman_gain @ basis.T @ covariance)
    weights = softmax(log_weights)
    expected_covariance = np.tensordot(weights, covariances, 1)
    expected_covariance += np.cov(np.transpose(posterior_means), aweights=weights, ddof=0)

    prior = Prior(components, LINEAR_LAYOUT, None, np.ones(1))
    observations = reduce_rows(basis, y, np.ones(row_count), row_count)
    posterior = average_components(prior, observations, np.array([0.5]), np.zeros(1))
    assert posterior.mean == pytest.approx(weights @ posterior_means)
    assert posterior.covariance == pytest.approx(expected_covariance)


def test_exported_trees_predict_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    basis = rng.normal(size=(4, 900))
    residuals = 1 + np.sign(basis[1] * basis[3]) + rng.normal(0, 0.3, 900)
    basis_indices, fold_indices = np.array([3, 1]), np.arange(900) % 3
    boosters, _ = fit_boosters(basis[basis_indices].T, residuals, np.ones(900), fold_indices, 0)
    expected = np.mean([booster.predict(basis[basis_indices].T) for booster in boosters], axis=0)
    assert export_trees(boosters, basis_indices).sum_predictions(basis) == pytest.approx(expected)


def test_boosting_is_stacked_only_if_it_reduces_the_error():
    rng = np.random.default_rng(0)
    X, groups = rng.uniform(-1, 1, (2000, 3)), np.arange(2000) // 200
    X_new = rng.uniform(-1, 1, (500, 3))
    noise = rng.normal(0, 0.2, 2000)

    def compute_step_function(X):
        return 2.0 * ((X[:, 0] > 0.3) & (X[:, 1] < -0.2) & (X[:, 2] > -0.5))

    linear_model, step_model = (
        fit_regressor(X, y + noise, groups) for y in (X[:, 0], compute_step_function(X))
    )
    assert not len(linear_model.model_.predictors[0].stack.trees.roots)
    assert (
        compute_rmse(step_model.predict(X_new), compute_step_function(X_new)) < 0.25
    )  # 0.4 without trees


@pytest.mark.parametrize(
    ("levels", "signs", "max_rmse"),
    [
        ([0] * 8, [1] * 8, 0.25),
        ([3, -2, 5, 8, -6, 1, 2, 9], [1] * 8, 0.35),
        ([0] * 8, [1, -1] * 4, 0.35),
        ([50] * 8, [1] * 8, 0.35),
    ],
    ids=["clean", "other levels", "half harmful", "one distant level"],
)
def test_informative_sources_reduce_the_rmse(levels, signs, max_rmse):
    errors = []
    for seed in range(3):
        X, y, groups = sample_groups(levels, signs, seed=seed)
        errors.append(compute_rmse(fit_regressor(X, y, groups).predict(X), X @ SLOPES))
    assert np.mean(errors) < max_rmse  # ridge on the target alone has about 0.65


def test_harmful_sources_get_zero_weight_and_do_not_increase_the_rmse():
    X, y, groups = sample_groups([0] * 8, [1, -1] * 4)
    sources = fit_regressor(X, y, groups).report_.sources
    assert {source.name for source in sources if source.used} <= {1, 3, 5, 7}
    assert max(source.score for source in sources[:4]) < min(source.score for source in sources[4:])
    errors = []
    for seed in range(5):
        X, y, groups = sample_groups([0] * 4, [-1] * 4, seed=seed)
        models = fit_regressor(X, y, groups), Ridge().fit(X[:30], y[:30])
        errors.append([np.hypot(1, compute_rmse(model.predict(X), X @ SLOPES)) for model in models])
    assert np.divide(*np.mean(errors, axis=0)) < 1.03


def test_sparse_signal_has_a_lower_rmse_than_lasso():
    rng = np.random.default_rng(0)
    X, groups = rng.normal(size=(900, 150)), np.repeat([0, 1, 2, 3, -1], [60, 80, 80, 80, 600])
    true_means = 0.6 * np.where(groups == 3, X[:, 10:15].sum(axis=1), X[:, :5].sum(axis=1))
    y = true_means + rng.normal(size=900)
    model, lasso = (
        fit_regressor(X[:300], y[:300], groups[:300]),
        LassoCV(alphas=20).fit(X[:60], y[:60]),
    )
    model_rmse, lasso_rmse = (
        compute_rmse(estimator.predict(X[300:]), true_means[300:]) for estimator in (model, lasso)
    )
    assert model_rmse < 0.75 * lasso_rmse


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_with_missing_values_requires_no_preprocessing(library):
    frame, true_means, groups = sample_projects(target_size=330)
    frame.loc[::7, "frame"] = None
    true_means = true_means + 0.5 * (np.arange(len(frame)) % 5 == 0)
    frame.loc[::5, "age"] = np.nan  # the missingness itself is informative
    y = true_means + np.random.default_rng(99).normal(0, 0.2, len(true_means))
    table = frame if library is pd else pl.from_pandas(frame)
    model = fit_regressor(table[300:], y[300:], groups[300:])
    assert compute_rmse(model.predict(table[:300]), true_means[:300]) < 0.13


def test_rare_categories_without_indicator_columns_are_fitted():
    rng = np.random.default_rng(0)
    category_codes, groups = rng.integers(400, size=4000), np.arange(4000) // 200
    true_means = rng.normal(size=400)[category_codes]
    frame = pd.DataFrame({"postcode": category_codes.astype(str)})
    model = fit_regressor(frame, true_means + rng.normal(0, 0.3, 4000), groups)
    assert compute_rmse(model.predict(frame), true_means) < 0.3


def test_a_large_target_fits_a_nonlinear_term_absent_from_the_sources():
    X, y, groups = sample_groups(target_size=500)
    nonlinear_term = np.sin(2 * X[:, 0])
    model = fit_regressor(X, y + nonlinear_term * (groups == 0), groups)
    assert compute_rmse(model.predict(X), X @ SLOPES + nonlinear_term) < 0.35
    assert model.report_.rmse == pytest.approx(1.03, abs=0.1)
    assert model.report_.rounds == 3  # of 100 rows each


@pytest.mark.parametrize("signs", [(1, 1, 1, 1), (-1, -1, -1, -1)])
def test_pruning_the_prior_does_not_change_the_forecast(signs, monkeypatch):
    X, y, groups = sample_groups(signs=signs, target_size=280)
    actual = fit_regressor(X, y, groups).predict_interval(X[:50])
    monkeypatch.setattr(posterior, "MIN_PRUNING_ROWS", np.inf)
    assert actual == pytest.approx(fit_regressor(X, y, groups).predict_interval(X[:50]), abs=0.03)


@pytest.mark.parametrize(("sign", "low", "high"), [(1, 0.4, 0.9), (-1, 0, 0.1)])
def test_source_weight_of_a_large_target_follows_the_similarity(sign, low, high):
    X, y, groups = sample_groups(signs=[sign] * 4, target_size=400, source_size=500)
    assert low <= fit_regressor(X, y, groups).report_.weight <= high


def test_sources_are_credited_for_the_categories_of_a_large_target_with_another_slope():
    X, y, groups = sample_groups(target_size=300, source_size=600)
    rng = np.random.default_rng(1)
    codes = rng.integers(60, size=len(y))
    y += rng.normal(size=60)[codes] + (groups == 0) * X[:, 0]
    report = fit_regressor(
        pd.DataFrame(X).add_prefix("x").assign(site=codes.astype(str)), y, groups
    ).report_
    assert report.rmse < report.target_only_rmse
    assert report.weight > 0.3


def test_repeated_units_of_the_target_get_separate_intercepts():
    X, y, groups = sample_groups([0] * 8, target_size=40)
    unit_indices = np.arange(40) % 10
    X[:40] = X[unit_indices]
    true_means = X[:40] @ SLOPES + np.random.default_rng(99).normal(size=10)[unit_indices]
    y[:40] = true_means + np.random.default_rng(98).normal(0, 0.7, 40)
    assert compute_rmse(fit_regressor(X, y, groups).predict(X[:40]), true_means) < 0.5


def test_a_target_on_another_scale_is_fitted_from_the_target_rows():
    X, y, groups = sample_groups(target_size=60)
    model = fit_regressor(X, y * np.where(groups == 0, 1e5, 1), groups)
    assert compute_rmse(model.predict(X) / 1e5, X @ SLOPES) < 0.6


def test_noise_variance_is_estimated_from_sources_of_two_rows():
    levels = np.random.default_rng(99).normal(size=200)
    X, y, groups = sample_groups(levels, target_size=4, source_size=2)
    interval_widths = np.diff(fit_regressor(X, y, groups).predict_interval(X))
    assert 3.2 < np.median(interval_widths) < 4.6  # 3.3 with a known mean


def test_fit_is_robust_to_an_outlier_in_the_target():
    X, y, groups = sample_groups(levels=(1, 2, -1, 0))
    y[3] = 1e9
    assert compute_rmse(fit_regressor(X, y, groups).predict(X), X @ SLOPES) < 0.45


@pytest.mark.parametrize(("scale", "shift"), [(1e9, 1e12), (1e-9, 0)])
def test_predictions_are_equivariant_to_the_outcome_scale(scale, shift):
    X, y, groups = sample_groups(levels=(1, 2))
    expected = fit_regressor(X, y, groups).predict_interval(X)
    actual = fit_regressor(X * scale, y * scale + shift, groups).predict_interval(X * scale)
    assert (actual - shift) / scale == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("is_constant", [False, True])
def test_an_outcome_without_noise_is_reproduced(is_constant):
    X, _, groups = sample_groups()
    y = np.full(len(X), 3.0) if is_constant else X @ SLOPES
    assert fit_regressor(X, y, groups).predict(X) == pytest.approx(y, abs=0.02)


def test_counts_are_proportional_to_exposure():
    X, _, groups = sample_groups([0] * 8, target_size=40)
    rng = np.random.default_rng(99)
    exposure = rng.uniform(100, 2000, len(X))
    true_rates = 0.003 * np.exp(0.4 * X[:, 0] + np.r_[0.4, rng.normal(0, 0.3, 8)][groups])
    model = fit_regressor(X, rng.poisson(true_rates * exposure), groups, exposure=exposure)
    predicted_rates = model.predict(X[:40], exposure=np.ones(40))
    assert compute_rmse(np.log(predicted_rates), np.log(true_rates[:40])) < 0.15
    assert model.predict(X[:40], exposure=exposure[:40]) == pytest.approx(
        predicted_rates * exposure[:40]
    )


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
def test_class_probabilities_have_a_lower_rmse_than_a_target_only_fit(estimator):
    X, _, groups = sample_groups([0] * 6, target_size=25)
    probabilities = expit(X @ SLOPES)
    y = np.where(np.random.default_rng(99).random(len(X)) < probabilities, "late", "early")
    model = TransferClassifier(estimator, target_group=0, cv=3, random_state=0)
    model.fit(X, y, groups=groups)
    target_only_model = LogisticRegression().fit(X[:25], y[:25])
    model_rmse, target_only_rmse = (
        compute_rmse(classifier.predict_proba(X)[:, 1], probabilities)
        for classifier in (model, target_only_model)
    )
    assert model.classes_.tolist() == ["early", "late"]
    assert model_rmse < 0.6 * target_only_rmse


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
def test_a_class_absent_from_the_target_has_a_probability_column(estimator):
    X, y, groups = sample_groups([0] * 3, target_size=12)
    labels = np.digitize(y, [-1, 1.5])
    labels[:12] = np.minimum(labels[:12], 1)
    model = TransferClassifier(estimator, target_group=0, cv=3, random_state=0)
    probabilities = model.fit(X, labels, groups=groups).predict_proba(X)
    assert probabilities.shape == (len(X), 3)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert model.score(X[:12], labels[:12]) > 0.6
