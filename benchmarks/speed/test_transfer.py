"""The time of a transfer fit, against boosting and as the table grows."""

from functools import partial
from typing import Any

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from benchmarks.data.real_tables import GROUPED, Table
from benchmarks.decisions.transfer_peers import append_group_codes, build_boosting_model
from benchmarks.decisions.transfer_problems import (
    build_real_case,
    load_standardized_table,
    simulate_sources,
)
from benchmarks.speed.ratios import compare_timings
from tests.transfer.samples import fit_regressor


@pytest.mark.parametrize("table", GROUPED, ids=lambda table: table.name)
def test_built_in_model_against_boosting(benchmark: Any, table: Table) -> None:
    problem = build_real_case(partial(load_standardized_table, table))(30, 0)
    frame, y = problem.split_rows(problem.frame)[0], problem.split_rows(problem.y)[0]
    fit_boosting = partial(build_boosting_model(problem).fit, append_group_codes(problem)[0], y)
    fit_model = partial(fit_regressor, frame, y, problem.groups)
    report = compare_timings(benchmark, fit_model, {"boosting": fit_boosting}).report_
    assert report.rmse < 1.5 * report.pooled_rmse


def test_ridge_wrapper(benchmark: Any) -> None:
    problem = simulate_sources(30, 0, harmful_count=0)
    (X, X_test), (y, y_test) = problem.split_rows(problem.design), problem.split_rows(problem.y)
    fit_model = partial(fit_regressor, X, y, problem.groups)
    baselines = {
        "in a pipeline": partial(fit_model, make_pipeline(Ridge())),
        "built-in model": fit_model,
    }
    model = compare_timings(benchmark, partial(fit_model, Ridge()), baselines)
    assert np.std(model.predict(X_test) - y_test) < 1.15


@pytest.mark.parametrize("row_count", [10_000, 100_000, 1_000_000])
def test_built_in_model_with_a_group_per_thousand_rows(benchmark: Any, row_count: int) -> None:
    rng, group_count = np.random.default_rng(0), row_count // 1000
    X = rng.normal(size=(row_count, 9))
    groups = np.r_[np.zeros(30, int), rng.integers(1, group_count, row_count - 30)]
    true_mean = X[:, 0] + np.sin(2 * X[:, 1]) + ((X[:, 2] > 0.5) & (X[:, 3] > 0) & (X[:, 4] < 1))
    y = true_mean + rng.normal(size=group_count)[groups] + rng.normal(size=row_count)
    model = benchmark.pedantic(fit_regressor, (X, y, groups))
    assert np.std(model.predict(X[:1000]) - true_mean[:1000]) < 0.3
