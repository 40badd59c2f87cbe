"""Grouped samples with a known E[y | x], and helpers to fit them. Group 0 is the target."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from condrift import TransferRegressor

SLOPES = np.array([1.0, -1, 0.5, 0, 0, 0.5, 0, 1])

parametrize_estimators = pytest.mark.parametrize(
    "estimator", [None, Ridge()], ids=["built-in", "ridge"]
)


def sample_groups(levels=(0, 0, 0, 0), signs=None, target_size=30, source_size=80, seed=0):
    """Return X, y and groups. Source g has the mean `levels[g]` + `signs[g]` × X @ SLOPES."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(len(levels) + 1), [target_size] + [source_size] * len(levels))
    X = rng.normal(size=(len(groups), len(SLOPES)))
    signs = np.r_[1, np.ones(len(levels)) if signs is None else signs]
    y = X @ SLOPES * signs[groups] + np.r_[0, levels][groups]
    return X, y + rng.normal(size=len(y)), groups


def sample_projects(target_size=30, source_count=8, source_size=100, seed=0):
    """Return a frame, its mean log cost, and groups that differ in level."""
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(source_count + 1), [target_size] + [source_size] * source_count)
    frame = pd.DataFrame(
        {
            "area": rng.lognormal(5, 0.6, len(groups)),
            "age": rng.uniform(0, 60, len(groups)),
            "frame": rng.choice(["steel", "concrete", "timber"], len(groups)),
        }
    )
    log_cost = 7 + 0.8 * np.log(frame.area) + ((frame.age - 30) / 30) ** 2 / 2
    log_cost += 0.3 * (frame.frame == "steel") + np.r_[0, rng.normal(0, 0.3, source_count)][groups]
    return frame, log_cost.to_numpy(), groups


def compute_rmse(predictions, expected):
    return np.sqrt(np.mean((predictions - expected) ** 2))


def fit_regressor(X, y, groups, estimator=None, cv=None, ranking=None, **arguments):
    model = TransferRegressor(estimator, target_group=0, cv=cv, ranking=ranking, random_state=0)
    return model.fit(X, y, groups=groups, **arguments)
