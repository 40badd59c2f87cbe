"""Outcome types, row weights, missing values, and what a screening reports about its rows."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from condrift import CDD, Harm, screen
from tests.batches import sample_batch, stack_batches


def sample_classes(row_count, seed, probabilities, labels=("a", "b", "c")):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(row_count, 2)), rng.choice(labels, row_count, p=probabilities)


@pytest.mark.parametrize("rule", [None, Harm(), Harm(estimator=LogisticRegression())])
@pytest.mark.parametrize(
    ("reference_probabilities", "drifted_probabilities"),
    [([0.6, 0.4, 0], [0.3, 0.7, 0]), ([0.4, 0.3, 0.3], [0.4, 0.1, 0.5])],
)
def test_changed_class_probabilities_are_rejected(
    reference_probabilities, drifted_probabilities, rule
):
    cdd = CDD().fit(*sample_classes(2500, 0, reference_probabilities), rng=0)
    batches = {
        "same": sample_classes(2500, 1, reference_probabilities),
        "other": sample_classes(2500, 2, drifted_probabilities),
    }
    result = screen(cdd, *stack_batches(batches), rule=rule, rng=0)
    assert (result["same"].accepted, result["other"].accepted) == (True, False)


def test_new_class_affects_only_its_own_batch():
    cdd = CDD().fit(*sample_classes(1500, 0, [0.5, 0.5, 0]), rng=0)
    batches = {"same": sample_classes(1500, 1, [0.5, 0.5, 0])}
    expected = screen(cdd, *stack_batches(batches), rng=0)["same"]
    batches["new"] = sample_classes(1500, 2, [0.4, 0.4, 0.2])
    result = screen(cdd, *stack_batches(batches), rng=0)
    assert (result["same"].score, result["same"].accepted) == (expected.score, True)
    assert (result["new"].failed, result["new"].accepted) == (False, False)


@pytest.mark.parametrize("rule", [None, Harm()])
def test_counts_are_compared_per_unit_of_exposure(rule):
    rng = np.random.default_rng(0)
    X, exposure = (
        rng.normal(size=(3, 1500, 2)),
        rng.uniform(0.5, 1.5, (3, 1500)) * [[1], [3], [0.5]],
    )
    y = rng.poisson(exposure * [[1], [1], [2]])
    cdd = CDD().fit(X[0], y[0], exposure=exposure[0], rng=0)
    sources = stack_batches({"longer": (X[1], y[1]), "double rate": (X[2], y[2])})
    result = screen(cdd, *sources, exposure=exposure[1:].ravel(), rule=rule, rng=0)
    assert (result["longer"].accepted, result["double rate"].accepted) == (True, False)
    assert result["double rate"].mean_shift == pytest.approx(1, abs=0.2)
    with pytest.raises(ValueError, match="exposure="):
        screen(cdd, *sources)


def test_rows_of_zero_weight_are_excluded_and_counted():
    X, y = sample_batch(400, 1)
    y[:100] += 5
    weights = np.r_[np.zeros(100), np.resize([1, 2], 300)]
    cdd = CDD().fit(*sample_batch(400, 0), rng=0)
    result = screen(cdd, X, y, ["a"] * 400, sample_weight=weights, rng=0)
    assert result.mask.tolist() == (weights > 0).tolist()
    assert (result["a"].rows, result["a"].omitted_rows) == (300, 100)
    assert "100 rows omitted" in str(result)
    assert not screen(cdd, X, y, ["a"] * 400, rng=0).mask.any()


def test_rows_with_missing_features_are_tested_by_default():
    (X_target, y_target), (X, y) = sample_batch(400, 0), sample_batch(400, 1)
    X_target[::4, 1] = X[::3, 1] = np.nan
    result = screen(CDD().fit(X_target, y_target, rng=0), X, y, ["a"] * 400, rng=0)
    assert result.mask.all()
    assert not result.notes
    cdd = CDD(nan_policy="omit").fit(X_target, y_target, rng=0)
    result = screen(cdd, X, y, [*["a"] * 399, None], rng=0)
    assert result["a"].omitted_rows == 133
    assert "'x1': 133" in str(result["a"])
    assert "Target: 100 rows omitted" in result.notes[0]
    assert "134 rows omitted" in result.notes[1]


def test_influential_rows_index_the_rows_given_to_screen():
    X, y, groups = stack_batches({"same": sample_batch(500, 1), "sentinels": sample_batch(500, 2)})
    y[[600, 777]] = -999
    result = screen(CDD().fit(*sample_batch(500, 0), rng=0), X, y, groups, rng=0)
    assert not result["sentinels"].accepted
    assert sorted(result["sentinels"].influential_rows) == [600, 777]
    assert result.required_target_rows is None
    json.dumps(result.to_dict(), allow_nan=False)
    for backend in ("pandas", "polars", "pyarrow"):
        assert len(result.to_frame(backend)) == 2


def test_accepted_mean_shifts_pass_the_equivalence_test():
    """When power is low, a non-significant result is no evidence of equivalence."""
    cdd = CDD(tolerance=0.4).fit(*sample_batch(200, 0), rng=0)
    batches = {seed: sample_batch(130, seed, mean_shift=0.15) for seed in range(1, 81)}
    result = screen(cdd, *stack_batches(batches), rng=0)
    inconclusive_batches = [
        batch for batch in result if "is not shown to lie within" in batch.reason
    ]
    assert inconclusive_batches
    harmonic_mean = 2 / (1 / 200 + 1 / 130)
    assert all(
        not batch.accepted and batch.required_rows > harmonic_mean for batch in inconclusive_batches
    )
    accepted_batches = [batch for batch in result if batch.accepted]
    assert accepted_batches
    for (
        batch
    ) in accepted_batches:  # the 90% interval is about 0.84 times as wide as the 95% interval
        margin = 0.83 * (batch.mean_shift_high - batch.mean_shift)
        assert batch.mean_shift + margin <= batch.tolerance


def test_large_shift_in_a_small_segment_is_not_accepted():
    X, y = sample_batch(1500, 1)
    y += 2 * (np.abs(X[:, 1] - 0.5) < 0.045)
    assert not screen(
        CDD().fit(*sample_batch(2000, 0), rng=0), X, y, ["a"] * 1500, rng=0
    ).mask.any()


def test_small_target_is_reported_once_with_the_required_row_count():
    sources = stack_batches({seed: sample_batch(300, seed) for seed in range(1, 11)})
    result = screen(CDD().fit(*sample_batch(20, 0), rng=0), *sources, rng=0)
    assert not result.accepted.any()
    assert str(result).count("TransferRegressor") == str(result).count("would decide") == 1
    assert 40 < result.required_target_rows < 150
    larger_target_result = screen(
        CDD().fit(*sample_batch(result.required_target_rows, 0), rng=0), *sources, rng=0
    )
    assert larger_target_result.accepted.mean() > 0.5
    assert larger_target_result.required_target_rows is None


def test_small_batches_do_not_set_required_target_rows():
    sources = stack_batches({seed: sample_batch(15, seed) for seed in range(1, 6)})
    result = screen(CDD().fit(*sample_batch(500, 0), rng=0), *sources, rng=0)
    assert result.required_target_rows is None
    assert all(batch.required_rows > 15 for batch in result if batch.pvalue > 0.05)


def test_harm_estimator_receives_the_users_frame():
    X, y, groups = stack_batches(
        {"same": sample_batch(200, 1), "shifted": sample_batch(200, 2, mean_shift=2)}
    )
    X_target, y_target = sample_batch(200, 0)
    target, sources = (
        pd.DataFrame({"x": values[:, 0], "flag": values[:, 1] > 0}) for values in (X_target, X)
    )
    encoder = OneHotEncoder(categories=[[False, True]])  # rejects the text "True"
    model = make_pipeline(
        make_column_transformer((encoder, ["flag"]), remainder="passthrough"), LinearRegression()
    )
    cdd = CDD().fit(target, y_target, rng=0)
    actual, expected = (
        screen(cdd, sources, y, groups, rule=rule, rng=0)["shifted"].harm
        for rule in (Harm(estimator=model), Harm())
    )
    assert actual == pytest.approx(expected, abs=1e-6)


def test_groups_in_another_index_order_are_rejected():
    X, y = sample_batch(100, 1)
    groups = pd.Series(np.arange(100) % 2)[::-1]
    with pytest.raises(ValueError, match="groups have the same index labels"):
        screen(CDD().fit(*sample_batch(100, 0)), pd.DataFrame(X), y, groups)
