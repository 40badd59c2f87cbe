import numpy as np
import pytest
from sklearn.ensemble import (
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.neighbors import KNeighborsRegressor

from condrift import decompose_model_risk

FOREST = RandomForestRegressor(10, random_state=0)


def sample_regression(rng, *, input_shift=0.0, mean_shift=0.0, phase=0.0, row_count=400):
    X = rng.normal(size=(row_count, 4)) + np.array([input_shift, 0, 0, 0])
    return X, X[:, 0] + 1.5 * np.sin(2 * X[:, 1] + phase) + rng.normal(mean_shift, size=row_count)


def has_drift(result):
    return (result.shared or result).interval("conditional")[0] > 0


@pytest.mark.parametrize(
    "model",
    [
        FOREST,
        KNeighborsRegressor(3),
        GradientBoostingRegressor(n_estimators=40, learning_rate=0.4, random_state=0),
        RandomForestClassifier(10, random_state=0),
    ],
)
def test_training_rows_are_not_reported_as_drift(model):
    drift_counts = np.zeros(2)
    for seed in range(12):
        rng = np.random.default_rng(seed)
        (X, y), (X_target, y_target) = (
            sample_regression(rng),
            sample_regression(rng, input_shift=0.4),
        )
        if hasattr(model, "predict_proba"):
            y, y_target = (np.where(values > 0, "yes", "no") for values in (y, y_target))
        arguments = model.fit(X, y), X, y, X_target, y_target
        drift_counts += [
            has_drift(decompose_model_risk(*arguments, check_training_rows=is_checked, rng=0))
            for is_checked in (False, True)
        ]
    assert drift_counts[0] >= 11
    assert drift_counts[1] <= 2


def test_correction_keeps_real_drift_and_is_reported():
    rng = np.random.default_rng(0)
    source, target = (
        sample_regression(rng, row_count=1500),
        sample_regression(rng, mean_shift=1, row_count=1500),
    )
    model = FOREST.fit(*source)
    result = decompose_model_risk(model, *source, *target, rng=0)
    uncorrected_result = decompose_model_risk(
        model, *source, *target, check_training_rows=False, rng=0
    )
    assert result.conditional == pytest.approx(1, abs=0.3)
    assert result.conditional + result.optimism == pytest.approx(uncorrected_result.conditional)
    assert result.marginal == pytest.approx(uncorrected_result.marginal)
    assert result.interval("conditional")[0] > 0
    assert result.interval("conditional")[1] >= uncorrected_result.interval("conditional")[1]
    assert "training data" in result.notes[-1]
    offsets = {"offset_source": model.predict(source[0]), "offset_target": model.predict(target[0])}
    offset_result = decompose_model_risk(None, *source, *target, **offsets, rng=0)
    assert offset_result.to_dict() == result.to_dict()


@pytest.mark.parametrize("drift", [{"mean_shift": 1}, {"phase": 1.5}])
def test_held_out_rows_are_not_corrected(drift):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        model = FOREST.fit(*sample_regression(rng))
        result = decompose_model_risk(
            model, *sample_regression(rng), *sample_regression(rng, **drift), rng=0
        )
        assert has_drift(result)
        assert result.optimism == 0
