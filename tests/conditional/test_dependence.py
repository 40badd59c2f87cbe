"""Serial correlation, duplicates and training rows that the caller does not declare."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from condrift import CDD
from tests.simulation import cases, dependent_rows
from tests.simulation.scenarios import DRIFTS, NULLS


@pytest.mark.parametrize("coefficient", [0.4, 0.9])
def test_serial_correlation_keeps_the_level_and_is_noted(coefficient):
    case = dependent_rows.build_autoregressive_case(coefficient)
    assert cases.estimate_rejection_rate(case, 200, 150, 80) <= 0.1
    result = cases.run_test(CDD(), *case(200, 150, np.random.default_rng(0)), 0)
    assert "serially correlated" in result.notes[0]


def test_a_large_shift_is_found_under_serial_correlation():
    case = dependent_rows.build_autoregressive_case(0.5, mean_shift=1.5)
    assert cases.estimate_rejection_rate(case, 200, 150, 10) >= 0.9


@pytest.mark.parametrize("copy_counts", [2, 3, np.arange(150) % 3 + 1])
def test_copies_of_rows_add_no_evidence(copy_counts):
    rng, scenario = np.random.default_rng(0), NULLS["input shift"]
    cdd, (X, y) = CDD().fit(*scenario.sample_reference(200, rng)), scenario.sample_batch(150, rng)
    indices = rng.permutation(np.repeat(np.arange(150), copy_counts))
    result = cdd.test(X[indices], y[indices])
    assert f"{len(indices) - 150} copies" in result.notes[0]
    assert 0.95 < result.detectable_shift / cdd.test(X, y).detectable_shift < 1.2


def test_repeats_that_rounding_explains_are_not_copies():
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(1000, 1)), rng.lognormal(8, 0.5, 1000).round()
    assert CDD().fit(X[:500], y[:500]).test(X[500:], y[500:]).notes == ()


def test_ties_of_discrete_rows_are_not_copies():
    rng = np.random.default_rng(0)
    X, y = rng.integers(3, size=(1000, 2)), rng.poisson(2, 1000)
    cdd = CDD().fit(X[:500], y[:500])
    assert cdd.test(X[500:], y[500:]).notes == ()
    assert "500 copies" in cdd.test(np.tile(X[500:], (2, 1)), np.tile(y[500:], 2)).notes[0]


@pytest.mark.parametrize("get_key", [lambda X, y: y, lambda X, y: -y, lambda X, y: X[:, 0]])
def test_sorted_rows_are_not_dependent(get_key):
    rng, scenario = np.random.default_rng(0), DRIFTS["hidden slope"]
    samples = scenario.sample_reference(300, rng), scenario.sample_batch(300, rng)
    reference, batch = (
        (X[np.argsort(get_key(X, y))], y[np.argsort(get_key(X, y))]) for X, y in samples
    )
    expected = CDD().fit(*samples[0]).test(*samples[1]).score
    assert CDD().fit(*reference).test(*batch).score == pytest.approx(expected, abs=0.5)


def test_drift_in_grouped_or_consecutive_rows_is_not_classified_as_dependence():
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(20), 50)
    X = pd.DataFrame({"store": codes.astype(str)})
    cdd = CDD().fit(X, rng.normal(size=1000))
    for shift in (rng.normal(size=20)[codes], 1.0 * (codes >= 10), 2.0 * (codes == 7)):
        result = cdd.test(X, rng.normal(size=1000) + shift, rng=0)
        assert (result.notes, result.pvalue) == ((), 0.001)


@pytest.mark.parametrize("estimator", [RandomForestRegressor, ExtraTreesRegressor])
def test_in_sample_reference_is_not_reported_as_drift(estimator):
    rng, scenario = np.random.default_rng(0), NULLS["input shift"]
    reference = scenario.sample_reference(400, rng)
    cdd = CDD(surface=estimator(20, random_state=0).fit(*reference), prefit=True).fit(*reference)
    results = [cdd.test(*scenario.sample_batch(200, rng), rng=seed) for seed in range(10)]
    assert sum(result.pvalue <= 0.05 for result in results) <= 2
    assert "trained on the reference" in results[0].notes[0]
    assert cdd.test(*DRIFTS["coefficients"].sample_batch(400, rng), rng=0).pvalue <= 0.01


def test_a_model_that_stops_working_does_not_reassure():
    rng = np.random.default_rng(0)
    X, signal = rng.normal(size=(1000, 2)), rng.normal(0, 2, 1000)
    y, predictions = signal + rng.normal(size=1000), np.r_[signal[:500], np.zeros(500)]
    cdd = CDD(prefit=True).fit(X[:500], y[:500], offset=predictions[:500])
    diagnosis = cdd.diagnose(X[500:], y[500:], offset=predictions[500:], rng=0)
    assert diagnosis.verdict in ("inconclusive", "conditional_drift")
    assert not diagnosis.within_tolerance
