"""Counts, events, classes, weights, exposure and missing values in the default test."""

import json
from functools import partial

import numpy as np
import pytest
from sklearn.base import clone

from condrift import CDD
from tests.simulation import outcomes

SAMPLERS = {
    "counts": outcomes.sample_counts,
    "counts with a model": partial(outcomes.sample_counts, with_model=True),
    "counts with exposure": outcomes.sample_claim_counts,
    "events": outcomes.sample_events,
    "events with a model": partial(outcomes.sample_events, intercept=-2.5, with_model=True),
    "classes": outcomes.sample_classes,
    "classes with a model": partial(outcomes.sample_classes, with_model=True),
    "sampling weights": outcomes.sample_weighted_survey,
    "a shifted feature is missing": outcomes.sample_hidden_shift,
}
X = np.random.default_rng(0).normal(size=(60, 2))
COUNTS = np.random.default_rng(1).poisson(2, 60)


@pytest.mark.parametrize("name", SAMPLERS)
def test_input_shift_keeps_the_level_and_the_coverage(name):
    results = outcomes.run_tests(SAMPLERS[name], (300, 150), 60)
    assert np.mean([result.pvalue <= 0.05 for result in results]) <= 0.125
    shifts = [result.effect.mean_shift for result in results]
    assert np.mean([shift.low < 0 < shift.high for shift in shifts]) >= 0.85


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_shift_on_the_link_scale_is_a_level_shift(name):
    diagnoses = outcomes.run_tests(SAMPLERS[name], (1200, 800), 6, 1.0, "diagnose")
    assert [diagnosis.verdict for diagnosis in diagnoses].count("level_shift") >= 4
    assert not any(diagnosis.within_tolerance for diagnosis in diagnoses)


def test_ignoring_the_weights_would_reject():
    def sample_without_weights(*arguments):
        return outcomes.sample_weighted_survey(*arguments) | {"sample_weight": None}

    results = outcomes.run_tests(sample_without_weights, (600, 600), 3)
    assert all(result.pvalue <= 0.05 for result in results)


def test_constant_weights_change_nothing():
    cdd = CDD().fit(X[:30], COUNTS[:30], sample_weight=np.full(30, 7))
    expected = CDD().fit(X[:30], COUNTS[:30]).test(X[30:], COUNTS[30:]).score
    assert cdd.test(X[30:], COUNTS[30:], sample_weight=np.full(30, 0.1)).score == expected


def test_amounts_are_compared_per_unit_of_exposure():
    results = outcomes.run_tests(outcomes.sample_claim_amounts, (300, 150), 40)
    assert np.mean([result.pvalue <= 0.05 for result in results]) <= 0.125
    drifted = outcomes.run_tests(outcomes.sample_claim_amounts, (900, 600), 3, np.log(2))
    assert all(result.effect.mean_shift.low > result.tolerance for result in drifted)


def test_the_shift_of_an_event_rate_is_not_winsorized_under_a_model():
    rng = np.random.default_rng(0)
    features, predictions = rng.normal(size=(4000, 2)), np.full(4000, 0.045)
    cdd = CDD(prefit=True).fit(features, rng.random(4000) < 0.045, offset=predictions)
    for rate in (0.0, 0.15):
        shift = cdd.test(features, rng.random(4000) < rate, offset=predictions).effect.mean_shift
        assert shift.value == pytest.approx(rate - 0.045, abs=0.015)


def test_the_class_that_changed_is_named():
    (result,) = outcomes.run_tests(outcomes.sample_classes, (1500, 1500), 1, 1.0)
    assert (result.outcome_type, result.outcome_class) == ("multiclass", "credit")


def test_a_new_class_is_drift():
    rng = np.random.default_rng(0)
    cdd = CDD().fit(rng.normal(size=(500, 2)), rng.choice(["no", "yes"], 500))
    labels = rng.choice(["no", "yes", "unknown"], 500, p=[0.47, 0.47, 0.06])
    diagnosis = cdd.diagnose(rng.normal(size=(500, 2)), labels, rng=0)
    assert diagnosis.conditional.pvalue <= 0.01
    assert diagnosis.conditional.outcome_class == "unknown"


@pytest.mark.parametrize(
    ("y", "options", "expected_type", "expected_classes"),
    [
        (COUNTS + 0.5, {}, "continuous", None),
        (1000 + 50 * COUNTS, {}, "continuous", None),
        (COUNTS, {}, "count", None),
        ((COUNTS > 1) * 1, {}, "binary", (0, 1)),
        (np.where(COUNTS > 1, "late", "early"), {}, "binary", ("early", "late")),
        (COUNTS % 3, {"outcome_type": "multiclass"}, "multiclass", (0, 1, 2)),
        (COUNTS % 2 + 1, {"outcome_type": "binary"}, "binary", (1, 2)),
    ],
)
def test_the_outcome_type_is_inferred_or_given(y, options, expected_type, expected_classes):
    cdd = CDD(**options).fit(X, y)
    assert (cdd.outcome_type_, cdd.classes_) == (expected_type, expected_classes)
    assert cdd.test(X[::-1], y).outcome_type == expected_type


def test_an_inferred_type_is_widened_and_a_given_one_is_enforced():
    assert CDD().fit(X, COUNTS).test(X, COUNTS - 0.5).outcome_type == "continuous"
    with pytest.raises(ValueError, match=r"batch: y has .* negative"):
        CDD(outcome_type="count").fit(X, COUNTS).test(X, COUNTS - 0.5)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"outcome_type": "binary"}, {"y": COUNTS}, "classes; two are expected"),
        ({"outcome_type": "count"}, {"y": COUNTS.astype(str)}, "y holds labels"),
        ({}, {"y": COUNTS > 1, "exposure": np.ones(60)}, "not to classes"),
        ({"prefit": True}, {"y": COUNTS > 1, "offset": 5.0 * COUNTS}, "probabilities are expected"),
        ({}, {"y": (COUNTS % 3).astype(str), "offset": np.ones(60) / 3}, "one probability per"),
    ],
)
def test_arguments_that_contradict_the_type_are_errors(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        CDD(**options).fit(X, **arguments)


def test_results_are_strict_json_and_the_test_can_be_cloned():
    cdd = clone(CDD(alpha=0.1)).fit(X, COUNTS)
    assert cdd.options.alpha == 0.1
    for batch in (X[::-1], X + 50):
        record = json.loads(json.dumps(cdd.diagnose(batch, COUNTS).to_dict(), allow_nan=False))
    assert record["conditional"]["score"] is None
