"""`TransferRegressor` around a user's estimator."""

import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.linear_model import GammaRegressor, LinearRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, KFold, PredefinedSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils import get_tags

from condrift import CDD, TransferRegressor
from condrift.decisions.transfer.wrapper.trainers import (
    SourceSelection,
    Task,
    Trainer,
    create_trainer,
    find_weight_keyword,
    fit_estimator,
)
from tests.transfer.samples import SLOPES, compute_rmse, fit_regressor, sample_groups


def fit_wrapper(X, y, groups, estimator=None, **arguments):
    return fit_regressor(X, y, groups, Ridge() if estimator is None else estimator, **arguments)


def test_clean_sources_are_pooled():
    X, y, groups = sample_groups()
    model = fit_wrapper(X, y, groups)
    assert model.report_.strategy == "pooled"
    assert model.predict(X) == pytest.approx(Ridge().fit(X, y).predict(X))


def test_harmful_sources_are_excluded():
    X, y, groups = sample_groups(signs=(-1, -1, -1, -1))
    model = fit_wrapper(X, y, groups)
    assert not any(source.used or source.chosen_share for source in model.report_.sources)
    assert model.predict(X) == pytest.approx(Ridge().fit(X[:30], y[:30]).predict(X))


def test_source_levels_are_estimated_and_removed():
    X, y, groups = sample_groups(levels=(3, 6, -2, 9))
    model = fit_wrapper(X, y, groups)
    assert model.report_.strategy == "own_level"
    levels = model.report_.to_frame("pandas").sort_values("name").level
    assert levels.tolist() == pytest.approx([3, 6, -2, 9], abs=0.5)
    assert model.predict(X) == pytest.approx(X @ SLOPES, abs=0.8)


@pytest.mark.parametrize("ranking", [None, CDD()])
def test_a_ranked_cut_keeps_the_useful_sources(ranking):
    samples = sample_groups(signs=(-1, 1, -1, 1), target_size=20, seed=1)
    report = fit_wrapper(*samples, ranking=ranking).report_
    assert {source.name for source in report.sources[:2]} == {2, 4}
    assert all(source.name in (2, 4) for source in report.sources if source.used)
    assert report.strategy == "ranked_cut"


def test_a_prefit_ranking_takes_its_predictions_from_the_offset():
    X, groups = np.random.default_rng(0).normal(size=(150, 3)), np.arange(150) % 3
    y = X.sum(axis=1) + 3 * (groups == 1)
    model = fit_wrapper(X[:, :2], y, groups, ranking=CDD(prefit=True), offset=X[:, 0])
    assert [source.name for source in model.report_.sources] == [2, 1]


@pytest.mark.parametrize("is_weighted", [False, True])
def test_ridge_equals_a_pipeline_of_ridge_on_a_non_negative_outcome(is_weighted):
    X, y, groups = sample_groups(levels=(6, 9), target_size=15)
    y = np.exp(y / 4)  # shifting the sources to the target's level makes some outcomes negative
    weights = np.random.default_rng(0).uniform(0.2, 2, len(y)) if is_weighted else None
    ridge_model, pipeline_model = (
        fit_wrapper(X, y, groups, estimator, cv=3, sample_weight=weights)
        for estimator in (Ridge(3.0), make_pipeline(Ridge(3.0)))
    )
    assert ridge_model.report_.rmse == pytest.approx(pipeline_model.report_.rmse)
    assert ridge_model.predict(X) == pytest.approx(pipeline_model.predict(X))
    pd.testing.assert_frame_equal(
        *(model.report_.to_frame("pandas") for model in (ridge_model, pipeline_model))
    )


@pytest.mark.parametrize(
    "estimator",
    [GammaRegressor(alpha=0.1), TransformedTargetRegressor(func=np.log, inverse_func=np.exp)],
)
def test_shifted_outcomes_stay_positive_if_the_estimator_requires_it(estimator):
    X, y, groups = sample_groups(levels=(3, 6))
    model = fit_wrapper(X, np.exp(y / 2), groups, estimator, cv=3)
    assert np.log(model.predict(X)).mean() == pytest.approx(0, abs=0.5)


def test_target_tags_are_those_of_the_estimator():
    assert get_tags(TransferRegressor(PoissonRegressor())).target_tags.positive_only
    assert not get_tags(TransferRegressor(Ridge())).target_tags.positive_only


@pytest.mark.parametrize(
    "estimator",
    [
        TransformedTargetRegressor(make_pipeline(StandardScaler(), Ridge())),
        GridSearchCV(Ridge(), {"alpha": [0.1, 1]}, cv=2),
        VotingRegressor([("ridge", Ridge()), ("linear", LinearRegression())]),
        StackingRegressor([("ridge", Ridge())], cv=2),
    ],
)
def test_meta_estimators_receive_weights(estimator):
    X, y, _ = sample_groups()
    is_corrupted = np.arange(len(y)) % 3 == 0
    model = fit_estimator(estimator, X, y + 50 * is_corrupted, np.where(is_corrupted, 1e-9, 1))
    assert compute_rmse(model.predict(X), X @ SLOPES) < 0.4


def test_sample_weight_raises_if_an_ensemble_member_does_not_support_it():
    ensemble = VotingRegressor([("ridge", Ridge()), ("neighbors", KNeighborsRegressor())])
    assert find_weight_keyword(ensemble) is None
    X, y, groups = sample_groups()
    with pytest.raises(TypeError, match="takes no sample_weight"):
        fit_wrapper(X, y, groups, ensemble, sample_weight=np.linspace(0.1, 1, len(y)))


def test_sources_with_similar_inputs_get_larger_weights():
    X, y, groups = sample_groups(levels=(3, 6, -2, 9), target_size=15)
    X[:, 3] += np.array([0, 9, 0, 6, 3])[groups]
    y += np.vecdot(X, np.random.default_rng(0).normal(0, 0.15, (5, 8))[groups])
    weights = fit_wrapper(X, y, groups).report_.to_frame("pandas").set_index("name").weight
    assert 1 >= weights[2] > weights[4] > weights[3] > weights[1] > 0


def test_the_reported_error_is_that_of_refitting_without_each_fold():
    X, y, groups = sample_groups(levels=(0, 0), signs=(1, -1), seed=2)
    folds, errors = np.arange(30) % 5, []
    for fold in range(5):
        is_training = np.r_[folds != fold, np.ones(160, bool)]
        cv = PredefinedSplit(folds[folds != fold])
        model = fit_wrapper(X[is_training], y[is_training], groups[is_training], cv=cv)
        errors.append(model.estimator_.predict(X[~is_training]) - y[~is_training])
    report = fit_wrapper(X, y, groups, cv=PredefinedSplit(folds)).report_
    assert report.rmse == pytest.approx(compute_rmse(np.ravel(errors), 0))


def test_clusters_stay_in_one_fold():
    X, y, groups = (
        np.repeat(array, 4, axis=0) for array in sample_groups(levels=(0,), signs=(-1,))
    )
    unclustered_report, clustered_report = (
        fit_wrapper(X, y, groups, KNeighborsRegressor(1), cv=3, clusters=clusters).report_
        for clusters in (None, np.arange(len(y)) // 4)
    )
    assert unclustered_report.rmse < 0.9 < 1.2 < clustered_report.rmse


@pytest.mark.parametrize("library", [pd, pl])
def test_a_pipeline_receives_the_users_frame(library):
    X, y, groups = sample_groups(levels=(3, 6))
    categories = np.where(X[:, 1] > 0, "up", "down")
    frame = library.DataFrame({"a": X[:, 0], "flag": X[:, 2] > 0, "kind": categories})
    seen_types = set()

    def record_types(table):
        seen_types.add((type(table), str(table.dtypes)))
        return table

    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    column_transformer = make_column_transformer((encoder, ["kind"]), (StandardScaler(), ["a"]))
    pipeline = make_pipeline(FunctionTransformer(record_types), column_transformer, Ridge())
    model = fit_wrapper(frame, y, groups, pipeline, cv=3)
    assert model.predict(frame[["kind", "flag", "a"]]) == pytest.approx(model.predict(frame))
    assert seen_types == {(type(frame), str(frame.dtypes))}


def test_sparse_features_and_lists_are_accepted():
    X, y, groups = sample_groups(levels=(3,))
    expected = fit_wrapper(X, y, groups, cv=3).predict_interval(X)
    for table in (sparse.csr_array(X), X.tolist()):
        model = fit_wrapper(table, y, groups, cv=3)
        assert model.predict_interval(table) == pytest.approx(expected, abs=0.1)


def test_a_seed_determines_the_result_and_the_global_generator_is_unused():
    X, y, groups = sample_groups(levels=(3,))
    model = fit_wrapper(X, y, groups, ExtraTreeRegressor(), cv=3)
    refitted_model = pickle.loads(pickle.dumps(clone(model).fit(X, y, groups=groups)))
    assert refitted_model.report_.to_dict() == model.report_.to_dict()
    generator_state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    model.set_params(random_state=None).fit(X, y, groups=groups)
    assert pickle.dumps(np.random.get_state()) == generator_state  # noqa: NPY002


@pytest.mark.parametrize("estimator", [None, LinearRegression()])
@pytest.mark.parametrize("group_sizes", [[8], [5, 1], [8, 2, 3, 40]])
def test_small_groups_give_a_report_in_every_format(group_sizes, estimator):
    X, y, _ = (values[: sum(group_sizes)] for values in sample_groups())
    groups = np.repeat(["home", "<b>", "c", "d"][: len(group_sizes)], group_sizes)
    model = TransferRegressor(estimator, target_group="home", cv=KFold(4))
    report = model.fit(X, y, groups=groups).report_
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["n_target"] == group_sizes[0]
    assert report.description in str(report)
    assert "<b>" not in report._repr_html_()


@pytest.mark.parametrize(
    ("encoder", "last_step", "is_shared"),
    [
        (OneHotEncoder(handle_unknown="ignore"), Ridge(copy_X=False), True),
        (OneHotEncoder(handle_unknown="ignore"), KNeighborsRegressor(3), True),
        (TargetEncoder(), Ridge(), False),
    ],
)
def test_sharing_an_encoding_changes_no_error(encoder, last_step, is_shared):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=90), "kind": rng.choice(list("abc"), 90)})
    y = X["size"].to_numpy() + rng.normal(size=90)
    column_transformer = make_column_transformer((encoder, ["kind"]), remainder=StandardScaler())
    task = Task(make_pipeline(column_transformer, last_step), X, y, None, None, 0)
    specialized_trainer, general_trainer = create_trainer(task, 2), Trainer(task)
    assert (type(specialized_trainer) is not Trainer) == is_shared
    target_indices, *source_indices = np.split(np.arange(90), 3)
    for source_count, mean_shift, weight in [
        (2, 0, 1),
        (2, 3, 0.2),
        (2, -1, 0.7),
        (1, 0, 1),
    ] * is_shared:
        mean_shifts, weights = np.full(source_count, mean_shift), np.full(source_count, weight)
        arguments = (
            target_indices[:20],
            SourceSelection(source_indices, np.arange(source_count), mean_shifts, weights),
            target_indices,
        )
        expected = general_trainer.compute_errors(*arguments)
        assert specialized_trainer.compute_errors(*arguments) == pytest.approx(expected)
