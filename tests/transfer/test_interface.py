"""Behavior that the built-in model and the wrapper share: arguments, errors and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from condrift import CDD, TransferClassifier, TransferRegressor
from tests.transfer.samples import (
    SLOPES,
    compute_rmse,
    fit_regressor,
    parametrize_estimators,
    sample_groups,
)


@parametrize_with_checks(
    [
        TransferRegressor(),
        TransferRegressor(Ridge()),
        TransferClassifier(),
        TransferClassifier(LogisticRegression()),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@parametrize_estimators
@pytest.mark.parametrize("time_source", ["times", "row order"])
def test_validation_in_time_order_never_trains_on_later_rows(estimator, time_source):
    X, y, groups = sample_groups(target_size=60)
    row_order = np.random.default_rng(0).permutation(len(y))
    X, y, groups = X[row_order], y[row_order], groups[row_order]
    days = pd.date_range("2020-01-01", periods=len(y))
    options = {"times": days} if time_source == "times" else {"cv": TimeSeriesSplit(5)}
    original_report = fit_regressor(X, y, groups, estimator, **options).report_
    last_fold_start = np.flatnonzero(groups == 0)[-10]
    y[(np.arange(len(y)) > last_fold_start) & (groups > 0)] += 3
    perturbed_report = fit_regressor(X, y, groups, estimator, **options).report_
    # The built-in model's priors are relative to the scale of all outcomes.
    tolerance = 1e-6 if estimator else 0.01
    assert perturbed_report.rmse == pytest.approx(original_report.rmse, rel=tolerance)
    assert perturbed_report.pooled_rmse == pytest.approx(original_report.pooled_rmse, rel=tolerance)


@parametrize_estimators
def test_an_offset_is_subtracted_in_fit_and_added_in_predict(estimator):
    X, y, groups = sample_groups()
    offset = np.arange(len(y))
    model = fit_regressor(X, y + offset, groups, estimator, offset=offset)
    expected = fit_regressor(X, y, groups, estimator).predict_interval(X) + offset[:, None]
    assert model.predict_interval(X, offset=offset) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(ValueError, match="pass offset to both"):
        model.predict(X)


@parametrize_estimators
def test_cross_validation_routes_the_offset_to_score(estimator):
    X, y, groups = sample_groups()
    offset = np.random.default_rng(0).normal(0, 30, len(y))
    folds = PredefinedSplit(np.where(groups == 0, np.arange(len(y)) % 2, -1))
    model, arguments = TransferRegressor(estimator, target_group=0), {"offset": offset}
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(
            model, X, y + offset, cv=folds, params=arguments | {"groups": groups}
        )
    assert scores.min() > 0.99


def test_groups_are_passed_by_metadata_routing():
    X, y, groups = sample_groups(levels=(3, 6))
    model = TransferRegressor(Ridge(), target_group=0, cv=3, random_state=0)
    folds = PredefinedSplit(np.where(groups == 0, np.arange(len(y)) % 2, -1))
    parameter_grid = {"transferregressor__estimator__alpha": [1e4, 1]}
    grid_search = GridSearchCV(
        make_pipeline(StandardScaler(), model), parameter_grid, cv=folds, error_score="raise"
    )
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        grid_search.fit(X, y)
    with sklearn.config_context(enable_metadata_routing=True):
        grid_search.fit(X, y, groups=groups)
    assert grid_search.best_index_ == 1
    assert grid_search.best_estimator_[-1].report_.n_target == 30


@parametrize_estimators
def test_rows_of_negligible_weight_have_no_influence(estimator):
    X, y, groups = sample_groups(target_size=60)
    is_corrupted = np.arange(len(y)) % 3 == 0
    for weight in (0, 1e-9):
        weights = np.where(is_corrupted, weight, 1)
        model = fit_regressor(X, y + 4 * is_corrupted, groups, estimator, sample_weight=weights)
        assert compute_rmse(model.predict(X), X @ SLOPES) < 0.45
        assert model.report_.rmse < 1.3
        assert np.median(np.diff(model.predict_interval(X))) < 4.5


@parametrize_estimators
def test_fit_is_robust_to_an_outlier_in_a_source(estimator):
    X, y, groups = sample_groups()
    y[100] = 1e12
    assert compute_rmse(fit_regressor(X, y, groups, estimator).predict(X), X @ SLOPES) < 0.9


@parametrize_estimators
def test_columns_named_by_numbers_are_matched_by_name(estimator):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)))
    model = fit_regressor(X, X[0], np.arange(60) % 3, estimator)
    assert model.predict(X[[1, 0]]) == pytest.approx(model.predict(X))


@parametrize_estimators
def test_a_failed_fit_discards_the_previous_model(estimator):
    X, y, groups = sample_groups()
    model = fit_regressor(X, y, groups, estimator)
    with pytest.raises(ValueError, match="groups has"):
        model.fit(X, y, groups=groups[1:], offset=X[:, 1])
    with pytest.raises(ValueError, match="not fitted"):
        model.predict(X, offset=X[:, 1])


@parametrize_estimators
@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"groups": None}, "needs fit"),
        ({"target_group": None}, {}, "must name"),
        ({"target_group": "0"}, {}, "Did you mean 0"),
        ({}, {"groups": [0] * 349 + [None]}, "row 349"),
        ({}, {"groups": [0] * 9}, "9 rows"),
        ({}, {"X": [np.ones((30, 2)), np.ones((320, 2))]}, "X is a list of 2 tables"),
        ({}, {"X": np.ones((350, 2001))}, "at most 2,000"),
        ({}, {"y": np.full(350, np.nan)}, "y has 350 missing"),
        ({}, {"offset": np.full(350, np.nan)}, "offset has 350 missing"),
        ({}, {"sample_weight": np.full(350, -1)}, "negative"),
        ({}, {"exposure": np.ones(350)}, "a count must be at least 0"),
        ({"log": True}, {}, "log=True needs y > 0"),
        ({"log": True, "outcome_type": "count"}, {}, "does not apply to a count"),
        ({}, {"times": ["1 May"] * 350}, "not text"),
        ({}, {"y": pd.Series(range(350)), "groups": pd.Series([0] * 350)[::-1]}, "index labels"),
        ({"cv": 1}, {}, "cv must be from"),
        ({"cv": [([0, 1], [200])]}, {}, "target's 30 rows"),
        ({"cv": [([0, 1], [1])]}, {}, "both"),
        ({"ranking": "score"}, {}, "must be a CDD"),
        ({"estimator": None, "ranking": CDD()}, {}, "ranking needs an estimator"),
        ({"estimator": LogisticRegression()}, {}, "must be a regressor"),
        ({"estimator": "ridge"}, {}, "must be a regressor; got str"),
        ({"estimator": Ridge(), "target_group": 9}, {}, "has no rows"),
        ({"estimator": Ridge()}, {"groups": [0] * 3 + [1] * 347}, "at least 5 rows"),
        ({"estimator": Ridge()}, {"times": np.ones(350)}, "cv and times leave no split"),
        ({"estimator": Ridge()}, {"clusters": np.ones(350)}, "3 clusters"),
    ],
)
def test_invalid_input_is_named(estimator, options, arguments, message):
    X, y, groups = sample_groups()
    model = TransferRegressor(estimator, target_group=0).set_params(**options)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(**{"X": X, "y": y, "groups": groups} | arguments)


def test_a_target_without_rows_is_checked_for_misspelling():
    X, y, group_codes = sample_groups()
    groups = np.array(["Northwest", "site 1", "site 2", "site 3", "site 4"])[group_codes]
    with pytest.raises(ValueError, match="Did you mean 'Northwest'"):
        TransferRegressor(target_group="north west").fit(X, y, groups=groups)
    with pytest.warns(UserWarning, match="Did you mean 'Northwest'"):
        TransferRegressor(target_group="Nortwest").fit(X, y, groups=groups)
    assert TransferRegressor(target_group="site 5").fit(X, y, groups=groups).report_.n_target == 0
