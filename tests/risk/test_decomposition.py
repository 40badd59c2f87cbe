import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from condrift import decompose_risk
from tests.simulation.risk_cases import RISK_CASES, is_in_interval


def sample_case(name="both", row_count=500, seed=0):
    return RISK_CASES[name].sample_losses(row_count, np.random.default_rng(seed))


@pytest.mark.parametrize("name", list(RISK_CASES)[:9])
def test_estimates_are_consistent(name):
    case = RISK_CASES[name]
    result = decompose_risk(*sample_case(name, 20_000), terms=case.terms, rng=0)
    for part_name, expected in case.compute_true_parts(400_000).items():
        assert (
            abs(getattr(result, part_name) - expected)
            < 3.5 * result.standard_error(part_name)
            < 0.11
        )
    assert result.cancels == (name == "cancelling")


@pytest.mark.parametrize("name", ["loss model misspecified", "density ratio misspecified"])
def test_coverage_with_one_misspecified_model(name):
    results = [
        decompose_risk(*sample_case(name, seed=seed), terms="linear", rng=seed)
        for seed in range(200)
    ]
    coverage = [is_in_interval(result, "conditional", 0.6) for result in results if result.covered]
    assert 0.9 < np.mean(coverage) < 0.99


def test_skewness_correction_with_few_high_weight_rows():
    """20 source rows represent 80% of the target, and often contain no large loss."""
    X_source, X_target = np.arange(400) < np.array([[20], [320]])
    false_positive_count = 0
    for seed in range(300):
        loss_source, loss_target = np.random.default_rng(seed).lognormal(0, 1.2, (2, 400))
        result = decompose_risk(X_source, loss_source, X_target, loss_target, terms="linear", rng=0)
        false_positive_count += result.interval("conditional")[0] > 0
    assert false_positive_count / 300 < 0.085  # 0.107 with the sample skewness alone


@settings(max_examples=60)
@given(st.data(), st.integers(10, 30), st.integers(10, 30), st.integers(1, 3))
def test_parts_sum_to_difference(data, source_count, target_count, column_count):
    shape = (source_count + target_count, column_count + 1)
    table = data.draw(arrays(float, shape, elements=st.floats(-1e6, 1e6)))
    source, target = table[:source_count], table[source_count:]
    result = decompose_risk(source[:, 1:], source[:, 0], target[:, 1:], target[:, 0], rng=0)
    assert result.difference == pytest.approx(target[:, 0].mean() - source[:, 0].mean(), abs=1e-8)
    if decomposition := result if result.covered else result.shared:
        assert decomposition.conditional + decomposition.marginal == pytest.approx(
            decomposition.difference, abs=1e-8
        )
    json.dumps(result.to_dict(), allow_nan=False)


def test_identical_inputs_have_no_marginal_part():
    X, loss_source, _, loss_target = sample_case("drift only")
    result = decompose_risk(X, loss_source, X[::-1], loss_target[::-1], rng=0)
    assert result.weights == pytest.approx(1)
    assert result.marginal == pytest.approx(0, abs=1e-9)
    assert result.overlap.effective_sample_size == pytest.approx(500)


def test_interval_is_non_negative_only_if_losses_are():
    X_source, _, *target = sample_case()
    losses = np.r_[1000, np.ones(499)]
    assert decompose_risk(X_source, losses, *target, rng=0).interval("source_risk")[0] == 0
    assert decompose_risk(X_source, losses - 2, *target, rng=0).interval("source_risk")[0] < -2


def test_constant_losses_have_no_conditional_part():
    X_source, _, X_target, _ = sample_case()
    result = decompose_risk(X_source, np.full(500, 0.1), X_target, np.full(500, 0.1), rng=0)
    assert result.interval("conditional") == pytest.approx((0, 0))
    assert not result.notes


@pytest.mark.parametrize("scale_factor", [1e-150, 1e150])
def test_invariance_to_units_and_row_order(scale_factor):
    samples = sample_case()
    X_source, loss_source, *target = (array * scale_factor for array in samples)
    row_order = np.argsort(loss_source)
    actual = decompose_risk(X_source[row_order], loss_source[row_order], *target, rng=0)
    expected = decompose_risk(*samples, rng=0).interval("marginal")
    assert np.divide(actual.interval("marginal"), scale_factor) == pytest.approx(expected)


@pytest.mark.parametrize("outlier_count", [1, 3, 10])
def test_estimate_is_robust_to_outliers_and_collinear_columns(outlier_count):
    X_source, loss_source, X_target, loss_target = sample_case(row_count=2000)
    expected = decompose_risk(X_source, loss_source, X_target, loss_target, rng=0)
    X_source[:outlier_count, 0] = 1e12
    X_source, X_target = (
        np.c_[X, X[:, 1], np.ones(len(X)), X[:, 1] - X[:, 2]] for X in (X_source, X_target)
    )
    actual = decompose_risk(X_source, loss_source, X_target, loss_target, rng=0)
    assert actual.conditional == pytest.approx(expected.conditional, abs=0.1)


def test_estimate_is_accurate_with_more_features_than_rows():
    rng = np.random.default_rng(0)
    X_source, X_target = rng.normal(size=(2, 60, 200))
    result = decompose_risk(X_source, rng.random(60), X_target, rng.random(60) + 1, rng=0)
    assert result.conditional == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("row_counts", [(200_000, 12), (40, 50_000)])
def test_estimate_is_accurate_with_unbalanced_sample_sizes(row_counts):
    rng = np.random.default_rng(0)
    X_source, X_target = (rng.random((row_count, 2)) for row_count in row_counts)
    result = decompose_risk(X_source, X_source.sum(1), X_target, X_target.sum(1) + 1, rng=0)
    assert result.conditional == pytest.approx(1, abs=0.05)


def test_disjoint_dates_have_no_common_support():
    X_source, loss_source, X_target, loss_target = sample_case("no change")
    days = pd.date_range("2020-01-01", periods=1000)
    source = pd.DataFrame({"size": X_source[:, 0], "day": days[:500]})
    target = pd.DataFrame({"size": X_target[:, 0], "day": days[500:]})
    result = decompose_risk(source, loss_source, target, loss_target, rng=0)
    assert np.isnan([result.conditional, *result.interval("marginal")]).all()
    assert (result.covered, result.shared, result.overlap.uncovered_share) == (False, None, 1)
    assert "'day'" in str(result)


@pytest.mark.parametrize("interval_width", [0, 1])
def test_interleaved_intervals_have_no_common_support(interval_width):
    rng = np.random.default_rng(0)
    source, target = 2 * rng.integers(10, size=(2, 500)) + interval_width * rng.random((2, 500))
    assert not decompose_risk(source, rng.random(500), target + 1, rng.random(500), rng=0).covered


@pytest.mark.parametrize("unseen_count", [15, 150])
def test_unseen_category_is_not_reported_as_drift(unseen_count):
    X_source, loss_source, X_target, loss_target = sample_case("no change")
    categories = np.resize(["a", "b"], 500)
    source = pl.DataFrame({"x": X_source[:, 0], "kind": categories})
    target = pd.DataFrame({"kind": categories, "x": X_target[:, 0]})
    target.loc[: unseen_count - 1, "kind"] = "c"
    loss_target[:unseen_count] += 50
    result = decompose_risk(source, loss_source, target, loss_target, rng=0)
    assert not result.covered
    assert result.overlap.columns == ("kind",)
    assert np.flatnonzero(result.uncovered).tolist() == list(range(unseen_count))
    assert result.shared.n_target == 500 - unseen_count
    assert is_in_interval(result.shared, "conditional", 0)


def test_inputs_absent_from_target_have_no_weight():
    x = np.random.default_rng(0).normal(size=1000)
    is_source_only = np.arange(1000) < 300
    result = decompose_risk(
        np.c_[x, is_source_only],
        1 + 9 * is_source_only,
        np.c_[x, 0 * is_source_only],
        np.ones(1000),
        rng=0,
    )
    assert (result.marginal, result.conditional) == pytest.approx((-2.7, 0), abs=0.01)
    assert result.weights[is_source_only].mean() < 0.05


def test_coverage_with_clusters():
    day_indices, coverage = np.repeat(np.arange(40), 24), []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        X = np.stack([rng.random((2, 960)), rng.random((2, 40))[:, day_indices]], axis=-1)
        losses = rng.normal(size=(2, 40))[:, day_indices] + rng.normal(size=(2, 960))
        result = decompose_risk(
            X[0],
            losses[0],
            X[1],
            losses[1],
            clusters_source=day_indices,
            clusters_target=day_indices,
            rng=seed,
        )
        coverage.append(is_in_interval(result, "conditional", 0))
    assert np.mean(coverage) > 0.86


def test_given_density_ratio_replaces_built_in_model():
    samples = sample_case(row_count=4000)
    true_ratio = np.exp(0.7 * samples[0][:, 0])
    weights_result = decompose_risk(*samples, weights=7 * true_ratio, rng=0)
    assert weights_result.weights == pytest.approx(true_ratio / true_ratio.mean())
    classifier = GaussianNB(var_smoothing=1e3)  # nearly constant probabilities
    classifier_result = decompose_risk(*samples, classifier=classifier, rng=0)
    assert (
        classifier_result.overlap.effective_sample_size
        > 3800
        > weights_result.overlap.effective_sample_size
    )
    assert not hasattr(classifier, "theta_")
    assert (weights_result.conditional, classifier_result.conditional) == pytest.approx(
        (0.6, 0.6), abs=0.12
    )


def test_rng_seeds_the_classifier():
    classifier = RandomForestClassifier(3, min_samples_leaf=20)
    first_result, second_result = (
        decompose_risk(*sample_case(), classifier=classifier, folds=2, rng=0) for _ in range(2)
    )
    assert first_result.weights.tolist() == second_result.weights.tolist()
    assert classifier.random_state is None


def test_missing_values_raise_or_are_omitted():
    samples = sample_case()
    samples[0][17, 2] = np.nan
    with pytest.raises(ValueError, match=r"source: column 2 .* 17"):
        decompose_risk(*samples, nan_policy="raise")
    result = decompose_risk(
        *samples, weights=np.exp(samples[0][:, 2] / 9), nan_policy="omit", rng=0
    )
    assert result.n_source == 499


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": -np.ones(500)}, "negative"),
        ({"weights": np.zeros(500)}, "all zero"),
        ({"weights": np.ones(3)}, "3 rows"),
        ({"weights": np.ones(500), "classifier": LogisticRegression()}, "not both"),
        ({"classifier": "forest"}, "predict_proba"),
        ({"classifier": LogisticRegression}, "must be an instance"),
        ({"clusters_target": np.ones(500)}, "one cluster"),
        ({"folds": 1}, "folds"),
        ({"terms": "all"}, "terms"),
        ({"nan_policy": "skip"}, "nan_policy"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        decompose_risk(*sample_case(), **options)


def test_too_few_rows_raise():
    with pytest.raises(ValueError, match="at least 10"):
        decompose_risk(*sample_case(row_count=9))


def test_read_only_inputs_are_accepted_and_the_result_is_picklable():
    samples = sample_case()
    for array in samples:
        array.flags.writeable = False
    result = decompose_risk(*samples, rng=0)
    assert pickle.loads(pickle.dumps(result)).to_dict() == decompose_risk(*samples, rng=0).to_dict()


def test_scikit_learn_is_not_imported():
    script = (
        "import sys, condrift; x = list(range(20)); print(condrift.decompose_risk(x, x, x, x));"
        "assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
