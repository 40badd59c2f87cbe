"""Other methods for transfer problems. Each returns predictions for the problem's test rows."""

import warnings
from typing import Any

import gpboost
import numpy as np
from mapie.regression import SplitConformalRegressor
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LassoCV, LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import KFold
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams

from benchmarks.decisions.transfer_problems import Problem

RIDGE = Ridge()
TUNED_RIDGE = RidgeCV(alphas=np.logspace(-1, 4, 11))
TUNED_LASSO = LassoCV(alphas=20, eps=0.02, cv=5)


def predict_target_only_model(problem: Problem, estimator: Any = RIDGE) -> np.ndarray:
    (X, X_test), y = problem.split_rows(problem.design), problem.split_rows(problem.y)[0]
    in_target = problem.groups == 0
    return clone(estimator).fit(X[in_target], y[in_target]).predict(X_test)


def predict_pooled_model(problem: Problem, estimator: Any = RIDGE) -> np.ndarray:
    (X, X_test), y = problem.split_rows(problem.design), problem.split_rows(problem.y)[0]
    return clone(estimator).fit(X, y).predict(X_test)


def append_group_codes(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    X, X_test = problem.split_rows(problem.design)
    return np.c_[X, problem.groups], np.c_[X_test, np.zeros(len(X_test))]


def build_boosting_model(
    problem: Problem, estimator_type: type = HistGradientBoostingRegressor
) -> Any:
    return estimator_type(categorical_features=[problem.design.shape[1]], early_stopping=False)


def predict_boosting_model(problem: Problem) -> np.ndarray:
    """Predict by gradient boosting, with the group as a categorical feature."""
    X, X_test = append_group_codes(problem)
    return build_boosting_model(problem).fit(X, problem.split_rows(problem.y)[0]).predict(X_test)


def predict_mixed_model(problem: Problem) -> np.ndarray:
    """Predict with statsmodels' mixed model, with independent random intercepts and slopes."""
    X, X_test = problem.split_rows(np.c_[np.ones(len(problem.y)), problem.design])
    is_varying = np.r_[True, X[:, 1:].std(axis=0) > 0]
    X, X_test, y = X[:, is_varying], X_test[:, is_varying], problem.split_rows(problem.y)[0]
    column_count = X.shape[1]
    free_parameters = MixedLMParams.from_components(np.ones(column_count), np.eye(column_count))
    with warnings.catch_warnings(action="ignore"):
        model = MixedLM(y, X, problem.groups, exog_re=X)
        fitted_model = model.fit(free=free_parameters, method="lbfgs", maxiter=20)
    # The conditional mean of the target's effects, in a form that allows a singular covariance.
    Z, covariance = X[problem.groups == 0], np.asarray(fitted_model.cov_re)
    residuals = y[problem.groups == 0] - Z @ fitted_model.fe_params
    marginal_covariance = Z @ covariance @ Z.T + fitted_model.scale * np.eye(len(Z))
    random_effects = covariance @ Z.T @ np.linalg.solve(marginal_covariance, residuals)
    return X_test @ (fitted_model.fe_params + random_effects)


def predict_gpboost(problem: Problem, *, tree_count: int = 0) -> np.ndarray:
    """Predict with GPBoost's random effects; the mean has `tree_count` trees, or is linear if 0."""
    (X, X_test), y = problem.split_rows(problem.design), problem.split_rows(problem.y)[0]
    is_varying = X.std(axis=0) > 0
    X, X_test = X[:, is_varying], X_test[:, is_varying]
    model = gpboost.GPModel(
        group_data=problem.groups,
        group_rand_coef_data=X,
        ind_effect_group_rand_coef=[1] * X.shape[1],
        matrix_inversion_method="cholesky",
    )
    target_arguments = {
        "group_data_pred": np.zeros(len(X_test), int),
        "group_rand_coef_data_pred": X_test,
    }
    if tree_count:
        options = {"learning_rate": 0.01, "max_depth": 4, "verbose": -1}
        booster = gpboost.train(options, gpboost.Dataset(X, y), tree_count, gp_model=model)
        return booster.predict(X_test, **target_arguments)["response_mean"]
    model.fit(y, X=np.c_[np.ones(len(X)), X])
    return model.predict(X_pred=np.c_[np.ones(len(X_test)), X_test], **target_arguments)["mu"]


def predict_glmtrans(problem: Problem, estimator: Any = TUNED_RIDGE) -> np.ndarray:
    """A rule after glmtrans (Tian and Feng, 2023): detect sources, pool them, and correct.

    A source is pooled if it leaves the target's 3-fold loss within 2 SD of the target-only loss.
    The correction is a second penalized fit, to the target's residuals.
    """
    (X, X_test), y = problem.split_rows(problem.design), problem.split_rows(problem.y)[0]
    target_indices = np.flatnonzero(problem.groups == 0)
    losses = np.empty((problem.groups.max() + 1, 3))
    for fold_index, (train_indices, test_indices) in enumerate(KFold(3).split(target_indices)):
        for group_code in range(len(losses)):
            row_indices = np.r_[
                target_indices[train_indices],
                np.flatnonzero((problem.groups == group_code) & (group_code > 0)),
            ]
            predictions = (
                clone(estimator)
                .fit(X[row_indices], y[row_indices])
                .predict(X[target_indices[test_indices]])
            )
            losses[group_code, fold_index] = np.mean(
                (y[target_indices[test_indices]] - predictions) ** 2
            )
    threshold = losses[0].mean() + 2 * max(losses[0].std(ddof=1), 0.01)
    is_pooled = (losses.mean(axis=1) <= threshold)[problem.groups]
    pooled_model = clone(estimator).fit(X[is_pooled], y[is_pooled])
    correction_model = clone(estimator).fit(
        X[target_indices], y[target_indices] - pooled_model.predict(X[target_indices])
    )
    return pooled_model.predict(X_test) + correction_model.predict(X_test)


def predict_mapie_interval(problem: Problem) -> np.ndarray:
    """Return 90% split-conformal intervals of boosting, calibrated on half the target rows."""
    (X, X_test), y = append_group_codes(problem), problem.split_rows(problem.y)[0]
    is_calibration = (problem.groups == 0) & (np.arange(len(y)) % 2 == 0)
    model = SplitConformalRegressor(
        build_boosting_model(problem), confidence_level=0.9, prefit=False
    )
    model.fit(X[~is_calibration], y[~is_calibration])
    model.conformalize(X[is_calibration], y[is_calibration])
    return model.predict_interval(X_test)[1][:, :, 0]


def predict_probabilities(problem: Problem, method: str) -> np.ndarray:
    """Return the class probabilities of `method`, mixed with 1% of the uniform distribution."""
    (X, X_test), y = problem.split_rows(problem.design), problem.split_rows(problem.y)[0]
    estimator = LogisticRegression(max_iter=1000)
    if method == "target only":
        X, y = X[problem.groups == 0], y[problem.groups == 0]
    elif method == "logistic with group":
        indicators = np.eye(problem.groups.max() + 1)
        X, X_test = (
            np.c_[X, indicators[problem.groups]],
            np.c_[X_test, indicators[[0] * len(X_test)]],
        )
    elif method == "boosting with group":
        X, X_test = append_group_codes(problem)
        estimator = build_boosting_model(problem, HistGradientBoostingClassifier)
        estimator.set_params(early_stopping=True, random_state=0)
    classes, class_count = np.unique(y).astype(int), int(problem.y.max()) + 1
    probabilities = np.zeros((len(X_test), class_count))
    probabilities[:, classes] = estimator.fit(X, y).predict_proba(X_test) if len(classes) > 1 else 1
    return 0.99 * probabilities + 0.01 / class_count
