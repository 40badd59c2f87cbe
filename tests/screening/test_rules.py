import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression

from condrift import CDD, Cascade, Harm, Lowest, Threshold, screen
from tests.batches import EXAMPLE_BATCHES, sample_batch, stack_batches

TARGET = sample_batch(300, 0)
SOURCES = stack_batches(
    {name: EXAMPLE_BATCHES[name] for name in ("level", "same", "slope", "moved", "far")}
)


@pytest.fixture(name="cdd", scope="module")
def fit_cdd():
    return CDD().fit(*TARGET, rng=0)


@pytest.fixture(name="calibration", scope="module")
def screen_calibration_batches(cdd):
    return screen(
        cdd, *stack_batches({seed: sample_batch(200, seed) for seed in range(10, 50)}), rng=0
    )


def get_accepted_names(cdd, rule, sources=SOURCES):
    return {batch.name for batch in screen(cdd, *sources, rule=rule, rng=0) if batch.accepted}


def test_lowest_accepts_k_batches(cdd):
    assert get_accepted_names(cdd, Lowest(2)) == {"same", "moved"}
    assert (
        get_accepted_names(cdd, Lowest(1), stack_batches({"one row": sample_batch(1, 0)})) == set()
    )


@pytest.mark.parametrize("rule", [Lowest(99), Threshold(1e9), Cascade(1e9, 1e9), Harm(limit=1e9)])
def test_no_rule_accepts_a_batch_without_overlap(cdd, rule):
    assert get_accepted_names(cdd, rule) == {"same", "moved", "level", "slope"}


def test_threshold_limit_is_the_calibration_quantile(cdd, calibration):
    rule = Threshold.calibrate(calibration, quantile=0.99)
    assert rule.limit == np.quantile(calibration.scores, 0.99)
    assert get_accepted_names(cdd, rule) == {"same", "moved"}


def test_calibration_ignores_batches_without_overlap(cdd):
    result = screen(cdd, *SOURCES, rng=0)
    expected = np.median([batch.score for batch in result if batch.name != "far"])
    assert Threshold.calibrate(result, quantile=0.5).limit == pytest.approx(expected)


def test_cascade_rejects_input_shift(cdd, calibration):
    result = screen(cdd, *SOURCES, rule=Cascade.calibrate(calibration, quantile=0.99), rng=0)
    assert [batch.name for batch in result if batch.accepted] == ["same"]
    assert "Input score" in result["moved"].reason
    assert "Input score" not in result["level"].reason


@pytest.mark.parametrize("estimator", [None, LinearRegression()])
@pytest.mark.parametrize("held_out", [(), sample_batch(500, 99)])
def test_harm_equals_refitting_without_each_batch(cdd, estimator, held_out):
    X, y, groups = SOURCES
    result = screen(cdd, X, y, groups, rule=Harm(*held_out, estimator=estimator), rng=0)
    if held_out:
        X, y, groups = np.r_[X, TARGET[0]], np.r_[y, TARGET[1]], np.r_[groups, ["target"] * 300]

    def compute_rmse(*excluded_names):
        is_training = ~np.isin(groups, ["far", *excluded_names])
        X_validation, y_validation = held_out or TARGET
        predictions = LinearRegression().fit(X[is_training], y[is_training]).predict(X_validation)
        return np.sqrt(np.mean((predictions - y_validation) ** 2))

    for name in ("level", "same", "slope", "moved"):
        expected = compute_rmse() - compute_rmse(name)
        assert result[name].harm == pytest.approx(expected, abs=1e-6)
        assert result[name].accepted == (expected <= 0)
    assert result["same"].accepted
    assert not hasattr(estimator, "coef_")


def test_rng_seeds_the_harm_estimator(cdd):
    rule = Harm(estimator=ExtraTreesRegressor(3))
    harm, same_seed_harm, other_seed_harm = (
        screen(cdd, *SOURCES, rule=rule, rng=seed)["same"].harm for seed in (0, 0, 1)
    )
    assert harm == same_seed_harm != other_seed_harm


def test_harm_is_invariant_to_constant_and_duplicate_columns(cdd):
    def append_columns(X):
        return np.c_[X, X[:, 0], np.full(len(X), 0.1)]

    X, y, groups = SOURCES
    wide_cdd = CDD().fit(append_columns(TARGET[0]), TARGET[1], rng=0)
    actual = screen(wide_cdd, append_columns(X), y, groups, rule=Harm(), rng=0)
    for expected in screen(cdd, X, y, groups, rule=Harm(), rng=0):
        assert actual[expected.name].harm == pytest.approx(expected.harm, abs=1e-6, nan_ok=True)


def test_invalid_rules_raise(cdd, calibration):
    with pytest.raises(ValueError, match="k must be"):
        Lowest(-1)
    with pytest.raises(ValueError, match="limit must be"):
        Threshold(np.nan)
    with pytest.raises(ValueError, match="quantile must be"):
        Cascade.calibrate(calibration, quantile=90)
    with pytest.raises(TypeError, match="result of screen"):
        Threshold.calibrate([1.0, 2.0], quantile=0.5)
    with pytest.raises(TypeError, match="both X and y"):
        Harm(TARGET[0])
    with pytest.raises(ValueError, match="at least 2 batches"):
        get_accepted_names(cdd, Harm(), stack_batches({"same": EXAMPLE_BATCHES["same"]}))
