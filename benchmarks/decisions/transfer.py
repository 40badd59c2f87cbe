"""Forecast error and interval coverage of the transfer estimators, against their peers.

    python -m benchmarks.decisions.transfer DATA_DIRECTORY SUITE [--sizes 10 30 100] [--repeats 20]

The peers are slow, so `--cache FILE` keeps their scores between runs.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, root_mean_squared_error

import condrift
from benchmarks.decisions import transfer_peers as peers
from benchmarks.decisions.transfer_problems import Case, Problem, build_suites

type Scores = dict[str, float]
type Method = Callable[[Problem], Scores]

BASELINES = ["target only", "pooled"]


def score_predictions(problem: Problem, predictions: np.ndarray) -> Scores:
    y = problem.split_rows(problem.y)[1]
    if predictions.ndim == 2:
        return {"error": log_loss(y, predictions, labels=np.arange(predictions.shape[1]))}
    return {"error": root_mean_squared_error(y, predictions)}


def score_interval(problem: Problem, low: np.ndarray, high: np.ndarray) -> Scores:
    y = problem.split_rows(problem.y)[1]
    return {"coverage": np.mean((low <= y) & (y <= high)), "width": np.mean(high - low)}


def build_peer_scorer(predict: Callable[..., np.ndarray], **options: Any) -> Method:
    return lambda problem: score_predictions(problem, predict(problem, **options))


def score_regressor(problem: Problem, estimator: Any = None) -> Scores:
    """Score `TransferRegressor`, on the frame if `estimator` is None, else on the design matrix."""
    X, X_test = problem.split_rows(problem.frame if estimator is None else problem.design)
    y, y_test = problem.split_rows(problem.y)
    model = condrift.TransferRegressor(estimator, target_group=0, random_state=0)
    forecast = model.fit(X, y, groups=problem.groups).predict_forecast(X_test)
    return {
        **score_predictions(problem, forecast.prediction),
        **score_interval(problem, forecast.low, forecast.high),
        "total coverage": float(forecast.total_low <= y_test.sum() <= forecast.total_high),
        "reported error": model.report_.rmse,
    }


def score_classifier(problem: Problem) -> Scores:
    (X, X_test), y = problem.split_rows(problem.frame), problem.split_rows(problem.y)[0]
    model = condrift.TransferClassifier(target_group=0, random_state=0)
    return score_predictions(problem, model.fit(X, y, groups=problem.groups).predict_proba(X_test))


def build_methods(suite: str) -> dict[str, Method]:
    """Return the methods of `suite`. Names that start with "condrift" are never cached."""
    if suite == "classes":
        method_names = [*BASELINES, "logistic with group", "boosting with group"]
        methods = {
            name: build_peer_scorer(peers.predict_probabilities, method=name)
            for name in method_names
        }
        return {"condrift": score_classifier, **methods}
    estimator = peers.TUNED_LASSO if suite == "sparse" else peers.RIDGE
    methods = {
        "condrift": score_regressor,
        "target only": build_peer_scorer(peers.predict_target_only_model, estimator=estimator),
        "pooled": build_peer_scorer(peers.predict_pooled_model, estimator=estimator),
    }
    if suite == "sparse":
        return methods | {
            "glmtrans": build_peer_scorer(peers.predict_glmtrans, estimator=estimator)
        }
    methods["condrift, Ridge"] = partial(score_regressor, estimator=Ridge())
    if suite == "simulated":
        return methods
    return methods | {
        "statsmodels": build_peer_scorer(peers.predict_mixed_model),
        "GPBoost linear": build_peer_scorer(peers.predict_gpboost),
        "GPBoost trees": build_peer_scorer(peers.predict_gpboost, tree_count=60),
        "boosting": build_peer_scorer(peers.predict_boosting_model),
        "glmtrans": build_peer_scorer(peers.predict_glmtrans),
        "MAPIE": lambda problem: score_interval(problem, *peers.predict_mapie_interval(problem).T),
    }


def measure_cases(
    cases: dict[str, Case],
    methods: dict[str, Method],
    target_size: int,
    seeds: range,
    cache_path: Path | None,
) -> pd.DataFrame:
    """Return the mean of each score, indexed by case and method."""
    cache_lines = cache_path.read_text().splitlines() if cache_path and cache_path.exists() else []
    cached_scores = dict(map(json.loads, cache_lines))
    records = []
    for case_name, draw_problem in cases.items():
        for seed in seeds:
            if (problem := draw_problem(target_size, seed)) is None:
                break
            for method_name, method in methods.items():
                cache_key = f"{case_name}/{target_size}/{seed}/{method_name}"
                scores = cached_scores.get(cache_key) or method(problem)
                if (
                    cache_path
                    and cache_key not in cached_scores
                    and not method_name.startswith("condrift")
                ):
                    with cache_path.open("a") as file:
                        print(json.dumps([cache_key, scores]), file=file)
                records.append({"case": case_name, "method": method_name, **scores})
    return pd.DataFrame(records).groupby(["case", "method"], sort=False).mean()


def print_tables(mean_scores: pd.DataFrame) -> None:
    """Print errors relative to the better baseline, then each other score."""
    for score_name in mean_scores:
        table = mean_scores[score_name].dropna().unstack().loc[mean_scores.index.unique("case")]
        if score_name == "error":
            baseline_error = table[BASELINES].min(axis=1)
            table = table.div(baseline_error, axis=0).assign(**{"baseline's own": baseline_error})
        elif score_name == "reported error":
            table /= mean_scores["error"].unstack()[table.columns]
        if score_name.endswith("coverage"):
            table.loc["mean"] = table.mean()
        else:
            table.loc["geometric mean"] = np.exp(np.log(table).mean())
        print(f"\n{score_name}\n{table.round(3).to_string()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("suite", choices=list(build_suites(Path())))
    parser.add_argument("--sizes", type=int, nargs="+", default=[30], help="target row counts")
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0, help="tuning used seeds from 100")
    parser.add_argument("--skip", nargs="+", default=[], help="names of methods to leave out")
    parser.add_argument("--cache", type=Path)
    arguments = parser.parse_args()
    cases = build_suites(arguments.data_directory)[arguments.suite]
    methods = build_methods(arguments.suite)
    methods = {name: method for name, method in methods.items() if name not in arguments.skip}
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.repeats)
    for target_size in arguments.sizes:
        print(f"\n{arguments.suite}, {target_size} target rows")
        print_tables(measure_cases(cases, methods, target_size, seeds, arguments.cache))


if __name__ == "__main__":
    main()
