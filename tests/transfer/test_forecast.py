"""Prediction intervals, totals, extrapolation and the explanation."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import PoissonRegressor, Ridge

from condrift import TransferClassifier, TransferRegressor, plot
from tests.transfer.samples import (
    SLOPES,
    fit_regressor,
    parametrize_estimators,
    sample_groups,
    sample_projects,
)

TEST_SIZE = 300


def measure_coverage(model, draw_sample, repeat_count):
    """Return the mean coverage of rows and of totals, and the ratio of the totals' means.

    The first `TEST_SIZE` rows of a sample are of the target, and are held out.
    """
    results = []
    for seed in range(repeat_count):
        X, y, groups, arguments = draw_sample(seed)
        test_arguments, train_arguments = (
            {name: values[row_slice] for name, values in arguments.items()}
            for row_slice in np.s_[:TEST_SIZE, TEST_SIZE:]
        )
        model.fit(X[TEST_SIZE:], y[TEST_SIZE:], groups=groups[TEST_SIZE:], **train_arguments)
        test_arguments.pop("clusters", None)
        forecast, y = model.predict_forecast(X[:TEST_SIZE], **test_arguments), y[:TEST_SIZE]
        is_covered = (forecast.low <= y) & (y <= forecast.high)
        is_total_covered = forecast.total_low <= y.sum() <= forecast.total_high
        results.append((is_covered.mean(), is_total_covered, forecast.total, y.sum()))
    row_coverage, total_coverage, predicted_total, actual_total = np.mean(results, axis=0)
    return row_coverage, total_coverage, predicted_total / actual_total


@parametrize_estimators
def test_log_scale_intervals_cover_rows_and_totals_and_the_mean_is_unbiased(estimator):
    def draw_sample(seed):
        X, y, groups = sample_groups((1, -1, 2, 0), target_size=TEST_SIZE + 30, seed=seed)
        return X, np.exp(0.6 * y - 0.5 * X @ SLOPES), groups, {}

    model = TransferRegressor(estimator, target_group=0, log=True, random_state=0)
    row_coverage, total_coverage, total_ratio = measure_coverage(model, draw_sample, 25)
    assert row_coverage == pytest.approx(0.9, abs=0.03)
    assert total_coverage >= 0.8
    assert total_ratio == pytest.approx(1, abs=0.1)  # the sum of the medians has a ratio of 0.84


def test_intervals_of_a_target_without_rows_include_the_variation_between_groups():
    def draw_sample(seed):
        rng = np.random.default_rng([99, seed])
        X, y, groups = sample_groups(rng.normal(0, 2, 8), None, TEST_SIZE, 30, seed)
        return X, y + rng.normal(0, 2) * (groups == 0), groups, {}

    model = TransferRegressor(target_group=0, random_state=0)
    row_coverage, total_coverage, _ = measure_coverage(model, draw_sample, 25)
    assert 0.78 < row_coverage < 0.99
    assert total_coverage >= 0.8
    assert model.report_.n_target == model.report_.rounds == 0
    assert model.report_.rmse > 1.3


def test_clusters_widen_the_interval_of_a_total():
    X, y, groups = sample_groups((1, -1, 2, 0), target_size=60)
    clusters = np.arange(len(y)) // 10
    y += np.random.default_rng(99).normal(0, 1.5, clusters.max() + 1)[clusters]
    model, interval_widths = TransferRegressor(target_group=0, random_state=0), []
    for cluster_labels in (None, clusters):
        forecast = model.fit(X, y, groups=groups, clusters=cluster_labels).predict_forecast(X)
        interval_widths.append(forecast.total_high - forecast.total_low)
    assert interval_widths[1] > 1.5 * interval_widths[0]


@pytest.mark.parametrize(("estimator", "repeat_count"), [(None, 12), (PoissonRegressor(), 2)])
def test_intervals_cover_overdispersed_counts(estimator, repeat_count):
    def draw_sample(seed):
        rng = np.random.default_rng([99, seed])
        X, _, groups = sample_groups((0, 0), target_size=TEST_SIZE + 60, seed=seed)
        exposure = rng.uniform(5, 20, len(X))
        true_means = exposure * np.exp(0.3 * X[:, 0]) * rng.gamma(4, 1 / 4, len(X))
        return X[:, :2], rng.poisson(true_means), groups, {"exposure": exposure}

    model = TransferRegressor(estimator, target_group=0, cv=3, random_state=0)
    row_coverage, _, total_ratio = measure_coverage(model, draw_sample, repeat_count)
    assert 0.87 < row_coverage < 0.96
    assert total_ratio == pytest.approx(1, abs=0.1)


def test_intervals_cover_new_rows_of_a_target_that_is_noisier_than_the_sources():
    """The local Gaussian process can fit the target's noise, which underestimates its variance."""

    def draw_sample(seed):
        X, y, groups = sample_groups([0] * 8, target_size=TEST_SIZE + 100, seed=seed)
        return X, y + 0.3 * (y - X @ SLOPES) * (groups == 0), groups, {}

    model = TransferRegressor(target_group=0, cv=3, random_state=0)
    assert measure_coverage(model, draw_sample, 4)[0] == pytest.approx(0.9, abs=0.04)


def test_interval_width_is_proportional_to_the_noise_sd():
    X, y, groups = sample_groups([0] * 10)
    y = X @ SLOPES + (y - X @ SLOPES) * np.exp(X[:, 3] / 2)
    model = TransferRegressor(target_group=0, random_state=0).fit(X, y, groups=groups)
    X_new = np.zeros((2, 8))
    X_new[:, 3] = -1, 1
    low_noise_width, high_noise_width = np.diff(model.predict_interval(X_new)).ravel()
    assert high_noise_width / low_noise_width == pytest.approx(np.e, rel=0.25)


@parametrize_estimators
def test_intervals_are_nested_and_have_one_row_per_input(estimator):
    X, y, groups = sample_groups()
    model = TransferRegressor(estimator, target_group=0, random_state=0).fit(X, y, groups=groups)
    intervals = np.array(
        [model.predict_interval(X, coverage) for coverage in (0.5, 0.9, 0.99, 0.999)]
    )
    assert intervals.shape == (4, len(X), 2)
    assert (np.diff(intervals, axis=0) * [-1, 1] > 0).all()
    with pytest.raises(ValueError, match="coverage must be between 0 and 1"):
        model.predict_interval(X, coverage=90)


@parametrize_estimators
def test_extrapolated_row_is_clipped_and_flagged_with_a_wider_interval(estimator):
    X, y, groups = sample_groups()
    model = TransferRegressor(estimator, target_group=0, random_state=0).fit(X, y, groups=groups)
    X_new = np.zeros((2, 8))
    X_new[1, 0] = 1e6
    forecast = model.predict_forecast(X_new)
    assert forecast.extrapolated.tolist() == [False, True]
    assert model.find_extrapolated_rows(X_new).tolist() == [False, True]
    assert forecast.prediction == pytest.approx(model.predict(X_new))
    assert 2 < forecast.prediction[1] < 2 * y.max()
    interval_widths = forecast.high - forecast.low
    assert interval_widths[1] > 2 * interval_widths[0]
    assert json.loads(json.dumps(forecast.to_dict(), allow_nan=False))["extrapolated"][1] is True
    assert forecast.to_frame("pandas").shape == (2, 5)


@pytest.mark.parametrize(
    "dtype", [str, pd.CategoricalDtype(["concrete", "glass", "steel", "timber"])]
)
def test_missing_values_and_unseen_categories_are_predicted_and_flagged(dtype):
    frame, true_means, groups = sample_projects()
    y = np.exp(true_means + np.random.default_rng(99).normal(0, 0.2, len(true_means)))
    model = TransferRegressor(target_group=0, log=True, random_state=0)
    model.fit(frame.astype({"frame": dtype}), y, groups=groups)
    new_frame = pd.DataFrame(
        {"area": [150, None, 150, 150], "age": 20, "frame": ["steel", "steel", "glass", None]}
    )
    forecast = model.predict_forecast(new_frame.astype({"frame": dtype}))
    assert forecast.extrapolated.tolist() == [False, True, True, True]
    assert forecast.prediction == pytest.approx(forecast.prediction[0], rel=0.3)
    bound_ratios = forecast.high / forecast.low
    assert (bound_ratios[1:] > bound_ratios[0]).all()


def test_unseen_value_of_a_binary_feature_maps_to_the_nearest_value():
    X, y, groups = sample_groups()
    X[:, 3] = 2023 + np.arange(len(y)) % 2
    model = TransferRegressor(target_group=0).fit(X, y + 2 * X[:, 3], groups=groups)
    X_new = np.zeros((4, 8))
    X_new[:, 3] = 2023, 2024, 2025, 2023.2
    forecast = model.predict_forecast(X_new)
    assert forecast.prediction[2:] == pytest.approx(forecast.prediction[[1, 0]])
    assert forecast.extrapolated.tolist() == [False, False, True, True]


def test_intervals_of_a_wrapped_estimator_require_groups():
    X, y, _ = sample_groups()
    with pytest.raises(ValueError, match="pass groups to fit"):
        TransferRegressor(Ridge()).fit(X, y).predict_interval(X)


def test_explanation_identifies_the_differing_effect_and_the_drifted_sources():
    frame, true_means, groups = sample_projects(target_size=120)
    is_steel = (frame.frame == "steel").to_numpy()
    noise = np.random.default_rng(99).normal(0, 0.1, len(true_means))
    y = np.exp(true_means + 0.4 * is_steel * (groups == 0) + noise)
    model = TransferRegressor(target_group=0, log=True, random_state=0).fit(frame, y, groups=groups)
    explanation = model.explain(frame, y, groups=groups, coverage=0.99)
    for effect in explanation.effects:
        assert effect.differs_from_sources == ("steel" in (effect.baseline, effect.value))
    (area_effect,) = (effect for effect in explanation.effects if effect.feature == "area")
    assert (
        area_effect.low < 0.8 * np.log(area_effect.value / area_effect.baseline) < area_effect.high
    )
    assert {source.verdict for source in explanation.sources} == {"conditional_drift"}
    assert sum(source.weight for source in explanation.sources) == pytest.approx(
        model.report_.weight
    )
    assert explanation.scale == "log"
    assert "%" in str(explanation)
    json.dumps(explanation.to_dict(), allow_nan=False)
    assert len(plot.feature_effects(explanation).get_yticks()) == len(explanation.effects)
    assert {source.verdict for source in model.explain(frame).sources} == {None}


@parametrize_estimators
def test_verdicts_separate_clean_from_harmful_sources(estimator):
    X, y, groups = sample_groups(signs=(1, -1, 1, -1), target_size=60)
    model = TransferRegressor(estimator, target_group=0, random_state=0).fit(X, y, groups=groups)
    sources = model.explain(X, y, groups=groups).sources
    assert {source.name for source in sources if source.pvalue < 0.01} == {2, 4}


def test_a_classifier_explains_log_odds_for_each_class():
    X, y, groups = sample_groups(target_size=60)
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [-1, 1])]
    model = TransferClassifier(target_group=0, random_state=0).fit(X, labels, groups=groups)
    explanation = model.explain(X, labels, groups=groups)
    effects_by_class = {
        effect.outcome_class: effect for effect in explanation.effects if effect.feature == "x0"
    }
    assert effects_by_class["low"].high < 0 < effects_by_class["high"].low
    assert all(source.verdict for source in explanation.sources)


def test_effect_label_shows_the_value_after_a_long_baseline():
    X, y, groups = sample_projects(source_count=2)
    X["frame"] = np.where(X.frame == "steel", "steel", "concrete or timber, " * 3)
    ax = plot.feature_effects(fit_regressor(X, y, groups).explain(X))
    assert any(label.get_text().endswith("… to steel") for label in ax.get_yticklabels())
