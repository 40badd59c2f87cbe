"""The library calls whose time a user would notice."""

from functools import partial

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import condrift
from benchmarks.every_call import baselines
from benchmarks.every_call.baselines import OneHotEncoding, ResidualTest
from benchmarks.every_call.problems import (
    BATCH_COUNT,
    Dataset,
    Problem,
    add_missing_values,
    convert_outcome,
    convert_to_array,
)
from benchmarks.every_call.timed_call import CallSpec, TimedCall
from condrift import CDD

TRANSFER_TARGET_SIZE = 40
SINGLE_ROW_COUNT = 100


def fit_cdd(problem: Problem, create_cdd=CDD) -> CDD:
    return create_cdd().fit(problem.reference.X, problem.reference.y, rng=0)


def fit_baseline(problem: Problem) -> ResidualTest:
    return ResidualTest(problem.reference.X, problem.reference.y)


def prepare_fit_call(problem: Problem) -> TimedCall:
    reference, batch = problem.reference, problem.batch
    return TimedCall(
        lambda: CDD().fit(reference.X, reference.y, rng=0),
        partial(ResidualTest, reference.X, reference.y),
        lambda cdd: cdd.test(batch.X, batch.y, rng=0).reference_rows == problem.reference_size,
    )


def prepare_test_call(problem: Problem, method: str = "test", create_cdd=CDD) -> TimedCall:
    batch = problem.batch
    return TimedCall(
        partial(getattr(fit_cdd(problem, create_cdd), method), batch.X, batch.y, rng=0),
        partial(getattr(fit_baseline(problem), method), batch.X, batch.y),
        lambda result: getattr(result, "conditional", result).batch_rows == len(batch.y),
    )


def prepare_outcome_test(outcome_type: str, problem: Problem) -> TimedCall:
    create_cdd = partial(CDD, outcome_type=outcome_type)
    return prepare_test_call(convert_outcome(problem, outcome_type), create_cdd=create_cdd)


def prepare_input_test(problem: Problem) -> TimedCall:
    return TimedCall(
        partial(fit_cdd(problem).test_inputs, problem.batch.X, rng=0),
        partial(fit_baseline(problem).test_inputs, problem.batch.X),
        lambda result: len(result.by_column) == problem.dataset.X.shape[1],
    )


def prepare_screening(problem: Problem) -> TimedCall:
    sources, baseline = problem.sources, fit_baseline(problem)

    def run_baseline():
        masks = (sources.groups == name for name in np.unique(sources.groups))
        return [baseline.test(sources.X[mask], sources.y[mask]) for mask in masks]

    return TimedCall(
        partial(condrift.screen, fit_cdd(problem), sources.X, sources.y, sources.groups, rng=0),
        run_baseline,
        lambda screening: len(screening) == BATCH_COUNT and "failed" not in screening.verdicts,
    )


def prepare_monitor(problem: Problem) -> TimedCall:
    cdd, baseline, batches = fit_cdd(problem), fit_baseline(problem), problem.batches

    def run_monitor():
        monitor = condrift.Monitor(cdd)
        return [monitor.update(batch.X, batch.y, rng=0).action for batch in batches]

    return TimedCall(
        run_monitor,
        lambda: [baseline.diagnose(batch.X, batch.y) for batch in batches],
        lambda actions: set(actions) != {"keep"},
    )


def prepare_unlabeled_monitor(problem: Problem, *, single_rows: bool = False) -> TimedCall:
    """With `single_rows`, the baseline encodes each row and tests them together once."""
    cdd, baseline = fit_cdd(problem), fit_baseline(problem)
    tables = [batch.X for batch in problem.batches]
    if single_rows:
        tables = [problem.batch.X[index : index + 1] for index in range(SINGLE_ROW_COUNT)]

    def run_monitor():
        monitor = condrift.Monitor(cdd)
        return [monitor.update(X, rng=0).action for X in tables]

    def run_baseline():
        arrays = [baseline.encoding.transform(X) for X in tables]
        return [baseline.test_inputs(X) for X in ([np.vstack(arrays)] if single_rows else arrays)]

    return TimedCall(run_monitor, run_baseline, lambda actions: "retrain" not in actions)


def get_transfer_dataset(problem: Problem) -> Dataset:
    """Return the last reference rows as a small target, followed by the batches as sources."""
    return problem.dataset[problem.reference_size - TRANSFER_TARGET_SIZE :]


def prepare_built_in_transfer(problem: Problem, *, is_classifier: bool = False) -> TimedCall:
    dataset = get_transfer_dataset(convert_outcome(problem, "binary") if is_classifier else problem)
    create_model = condrift.TransferClassifier if is_classifier else condrift.TransferRegressor
    model = create_model(target_group="site 0", random_state=0)

    def fit_boosting_model():
        X = dataset.X.assign(group=dataset.groups)
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        return HistGradientBoostingRegressor(early_stopping=False).fit(X, dataset.y)

    return TimedCall(
        partial(model.fit, dataset.X, dataset.y, groups=dataset.groups),
        fit_boosting_model,
        lambda fitted_model: np.isfinite(fitted_model.predict(problem.reference.X)).all(),
    )


def create_ridge_model(X):
    """Return `Ridge()`, in a pipeline with one-hot encoding if `X` has categories."""
    if OneHotEncoding(X).columns is None:
        return Ridge()
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    category_selector = make_column_selector(dtype_exclude="number")
    return make_pipeline(
        make_column_transformer((encoder, category_selector), remainder="passthrough"), Ridge()
    )


def prepare_ridge_transfer(problem: Problem) -> TimedCall:
    dataset = get_transfer_dataset(problem)
    estimator, is_target = create_ridge_model(dataset.X), dataset.groups == "site 0"
    model = condrift.TransferRegressor(estimator, target_group="site 0", random_state=0)
    return TimedCall(
        partial(model.fit, dataset.X, dataset.y, groups=dataset.groups),
        partial(baselines.fit_weighted_pooled_model, estimator, dataset.X, dataset.y, is_target),
        lambda fitted_model: fitted_model.report_.rmse > 0.3,
    )


def prepare_risk_decomposition(problem: Problem) -> TimedCall:
    source, target = problem.reference, problem.batch
    return TimedCall(
        partial(condrift.decompose_risk, source.X, source.losses, target.X, target.losses, rng=0),
        partial(baselines.estimate_doubly_robust_risk, source.X, source.losses, target.X),
        lambda result: abs((result.shared or result).conditional) < 0.3,
    )


def prepare_risk_estimation(problem: Problem) -> TimedCall:
    arguments = problem.reference.X, problem.reference.losses, problem.batch.X
    return TimedCall(
        partial(condrift.estimate_risk, *arguments, rng=0),
        partial(baselines.estimate_doubly_robust_risk, *arguments),
        lambda result: result.low <= problem.batch.losses.mean() + 0.3,
    )


def prepare_mmd_test(problem: Problem) -> TimedCall:
    """Compare the encoded features, scaled so that typical distances are near the bandwidth."""
    X = convert_to_array(problem).dataset.X
    scaled_problem = problem.replace_data(X=X / X.std(axis=0) / X.shape[1] ** 0.5)
    samples = scaled_problem.reference.X, scaled_problem.batch.X
    return TimedCall(
        partial(condrift.mmd_test, *samples, 1.0, rng=0),
        partial(baselines.run_fastest_mmd_test, *samples),
        lambda result: len(result.null_distribution) == 999,
    )


CALLS = {
    "CDD.fit": CallSpec(prepare_fit_call),
    "CDD.test": CallSpec(prepare_test_call, compare_engines=True),
    "CDD.test, array": CallSpec(lambda problem: prepare_test_call(convert_to_array(problem))),
    **{
        f"CDD.test, {outcome_type}": CallSpec(partial(prepare_outcome_test, outcome_type))
        for outcome_type in ("count", "binary", "multiclass")
    },
    "CDD.test, missing values": CallSpec(
        lambda problem: prepare_test_call(add_missing_values(problem))
    ),
    "CDD.test_inputs": CallSpec(prepare_input_test, compare_engines=True),
    "CDD.diagnose": CallSpec(partial(prepare_test_call, method="diagnose"), compare_engines=True),
    "CDD.published().test": CallSpec(
        partial(prepare_test_call, create_cdd=CDD.published), compare_engines=True
    ),
    "mmd_test": CallSpec(prepare_mmd_test, compare_engines=True),
    "screen": CallSpec(prepare_screening),
    "Monitor.update": CallSpec(prepare_monitor),
    "Monitor.update, no y": CallSpec(prepare_unlabeled_monitor),
    "Monitor.update, single rows": CallSpec(
        partial(prepare_unlabeled_monitor, single_rows=True), tables=("small", "diamonds")
    ),
    "TransferRegressor().fit": CallSpec(prepare_built_in_transfer),
    "TransferClassifier().fit": CallSpec(partial(prepare_built_in_transfer, is_classifier=True)),
    "TransferRegressor(Ridge()).fit": CallSpec(
        prepare_ridge_transfer, tables=("small", "large", "wide", "categorical")
    ),
    "decompose_risk": CallSpec(prepare_risk_decomposition),
    "estimate_risk": CallSpec(prepare_risk_estimation),
}
