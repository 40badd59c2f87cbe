import json

import numpy as np
import pandas as pd
import pytest

from condrift import decompose_risk, estimate_risk
from tests.simulation.risk_cases import RISK_CASES

CASE = RISK_CASES["input shift only"]


def sample_arguments(row_count=500, seed=0):
    return CASE.sample_losses(row_count, np.random.default_rng(seed))[:3]


def test_coverage_under_input_shift():
    expected = CASE.compute_true_parts()["reweighted_risk"]
    estimates = [estimate_risk(*sample_arguments(300, seed), rng=seed) for seed in range(300)]
    coverage = [
        estimate.low <= expected <= estimate.high for estimate in estimates if estimate.covered
    ]
    assert len(coverage) > 280
    assert 0.92 <= np.mean(coverage) <= 0.98


def test_estimate_equals_reweighted_risk_and_states_its_assumption():
    samples = CASE.sample_losses(500, np.random.default_rng(0))
    estimate, decomposition = estimate_risk(*samples[:3], rng=0), decompose_risk(*samples, rng=0)
    assert estimate.value == pytest.approx(decomposition.reweighted_risk)
    assert (estimate.low, estimate.high) == pytest.approx(decomposition.interval("reweighted_risk"))
    assert "assumes that P(y | x)" in str(estimate)
    assert json.loads(json.dumps(estimate.to_dict(), allow_nan=False))["high"] == estimate.high
    narrow_estimate = estimate_risk(*samples[:3], level=0.5, rng=0)
    assert estimate.low < narrow_estimate.low < narrow_estimate.high < estimate.high


@pytest.mark.parametrize("row_count", [1, 2, 9, 10])
@pytest.mark.parametrize("has_clusters", [False, True])
def test_estimate_is_accurate_with_few_target_rows(row_count, has_clusters):
    X_source, losses, X_target = sample_arguments(3000)
    X_target = X_target[:row_count].clip(-2, 2)
    cluster_options = {
        "clusters_source": np.arange(3000) // 5,
        "clusters_target": ["today"] * row_count,
    }
    estimate = estimate_risk(
        X_source, losses, X_target, **cluster_options if has_clusters else {}, rng=0
    )
    assert estimate.value == pytest.approx(CASE.expected_loss(X_target).mean(), rel=0.2)


@pytest.mark.parametrize("row_count", [1, 500])
def test_target_outside_source_support_has_no_estimate(row_count):
    X_source, losses, X_target = sample_arguments()
    estimate = estimate_risk(X_source, losses, X_target[:row_count] + 50, rng=0)
    assert np.isnan([estimate.value, estimate.low, estimate.high]).all()
    assert (estimate.covered, estimate.shared) == (False, None)
    assert "does not cover 100.0%" in str(estimate)
    assert estimate.to_dict()["value"] is None


def test_partial_support_gives_shared_estimate_or_wider_interval():
    X_source, losses, X_target = sample_arguments()
    complete_estimate = estimate_risk(X_source, losses, X_target, rng=0)
    X_target[:15, 2] = 50
    extrapolated_estimate = estimate_risk(X_source, losses, X_target, rng=0)
    assert extrapolated_estimate.high - complete_estimate.high > 0.02 * (
        losses.max() - complete_estimate.value
    )
    X_target[:150, 2] = 50
    partial_estimate = estimate_risk(X_source, losses, X_target, rng=0)
    assert (partial_estimate.covered, partial_estimate.overlap.columns) == (False, ("x2",))
    assert partial_estimate.shared.low < complete_estimate.value < partial_estimate.shared.high


def test_sample_weights_restore_the_population():
    """The source oversamples large losses, and the target large values of the first feature."""
    rng = np.random.default_rng(0)
    X_source, losses, X_target = sample_arguments(20_000)
    sampling_rates = np.where(losses > 2, 1, 0.3), np.where(X_target[:, 0] > 1, 1, 0.3)
    in_source, in_target = (rng.random(20_000) < rate for rate in sampling_rates)
    estimate = estimate_risk(
        X_source[in_source],
        losses[in_source],
        X_target[in_target],
        sample_weight_source=1 / sampling_rates[0][in_source],
        sample_weight_target=7 / sampling_rates[1][in_target],
        rng=0,
    )
    expected = CASE.compute_true_parts()["reweighted_risk"]
    assert abs(estimate.value - expected) < 3 * estimate.standard_error < 0.2


def test_missingness_is_an_input():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2, 4000, 2))
    is_missing = rng.random((2, 4000)) < [[0.1], [0.6]]
    X[is_missing, 0] = np.nan
    losses = rng.exponential(1 + 2 * is_missing[0])
    estimate = estimate_risk(X[0], losses, X[1], rng=0)
    assert abs(estimate.value - 2.2) < 3 * estimate.standard_error < 0.35
    complete_case_estimate = estimate_risk(X[0], losses, X[1], nan_policy="omit", rng=0)
    assert complete_case_estimate.omitted_target_rows.by_column == {"x0": is_missing[1].sum()}
    assert f"{is_missing[1].sum():,} rows omitted" in str(complete_case_estimate)
    assert not estimate_risk(np.nan_to_num(X[0]), losses, X[1], rng=0).covered


def test_shift_among_many_categories_is_reweighted():
    rng = np.random.default_rng(0)
    category_losses = rng.uniform(0.5, 2.5, 400)
    probabilities = category_losses**2 / (category_losses @ category_losses)
    source_codes, target_codes = (
        rng.integers(400, size=10_000),
        rng.choice(400, 10_000, p=probabilities),
    )
    frames = [pd.DataFrame({"shop": codes.astype(str)}) for codes in (source_codes, target_codes)]
    estimate = estimate_risk(
        frames[0], rng.exponential(category_losses[source_codes]), frames[1], rng=0
    )
    assert estimate.value == pytest.approx(probabilities @ category_losses, abs=0.08)
    assert estimate.value - estimate.source_risk > 0.3


def test_rare_unseen_categories_are_within_the_support():
    rng = np.random.default_rng(0)
    source, target = (pd.DataFrame({"shop": rng.zipf(1.3, 300).astype(str)}) for _ in range(2))
    assert (~target.shop.isin(source.shop)).mean() > 0.1
    assert estimate_risk(source, rng.exponential(size=300), target, rng=0).covered
    target.loc[:60, "shop"] = "new"
    assert not estimate_risk(source, rng.exponential(size=300), target, rng=0).covered


@pytest.mark.parametrize("shifted_column_count", [2, 400])
def test_estimate_is_accurate_on_a_wide_table(shifted_column_count):
    rng = np.random.default_rng(0)
    shift_direction = (np.arange(400) < shifted_column_count) / shifted_column_count**0.5
    X_source, X_target = rng.normal(size=(2, 3000, 400))
    losses = 5 + X_source @ shift_direction + rng.normal(size=3000)
    estimate = estimate_risk(X_source, losses, X_target + 0.7 * shift_direction, rng=0)
    assert estimate.value == pytest.approx(5.7, abs=0.15)  # the source risk is 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "level must be"),
        ({"X_target": np.empty((0, 5))}, "at least 1 "),
        ({"X_target": np.zeros((5, 2))}, "2 columns"),
        ({"loss_source": np.full(500, np.nan)}, "loss has 500 missing"),
        ({"sample_weight_target": -np.ones(500)}, "negative"),
    ],
)
def test_invalid_arguments_raise(options, message):
    arguments = dict(zip(("X_source", "loss_source", "X_target"), sample_arguments(), strict=True))
    with pytest.raises(ValueError, match=message):
        estimate_risk(**arguments | options)
