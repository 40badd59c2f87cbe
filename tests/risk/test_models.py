import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression

from condrift import decompose_model_risk, estimate_drift_bounds

RNG = np.random.default_rng(0)
X_SOURCE, X_TARGET = RNG.normal(size=(2, 300, 2))
Y_SOURCE, Y_TARGET = (X @ [1, -2] + RNG.normal(size=300) for X in (X_SOURCE, X_TARGET))


@pytest.mark.parametrize(
    ("loss", "metric"),
    [
        ("squared", metrics.mean_squared_error),
        ("absolute", metrics.mean_absolute_error),
        (lambda y, predictions: (y - predictions) ** 2, metrics.mean_squared_error),
    ],
)
def test_regression_losses_match_scikit_learn(loss, metric):
    model = LinearRegression().fit(X_SOURCE, Y_SOURCE)
    result = decompose_model_risk(
        model, X_SOURCE, Y_SOURCE, X_TARGET, Y_TARGET[:, None], loss=loss, rng=0
    )
    assert result.target_risk == pytest.approx(metric(Y_TARGET, model.predict(X_TARGET)))


def test_classification_losses_with_text_labels():
    y_source, y_target = (
        np.array(["low", "mid", "high"])[np.digitize(y, [-1, 1])] for y in (Y_SOURCE, Y_TARGET)
    )
    model = LogisticRegression().fit(X_SOURCE, y_source)
    for loss, expected in (
        ("log", metrics.log_loss(y_target, model.predict_proba(X_TARGET))),
        ("brier", metrics.brier_score_loss(y_target, model.predict_proba(X_TARGET))),
        ("zero_one", metrics.zero_one_loss(y_target, model.predict(X_TARGET))),
    ):
        result = decompose_model_risk(
            model, X_SOURCE, y_source, X_TARGET, y_target, loss=loss, rng=0
        )
        assert result.target_risk == pytest.approx(expected)


def test_function_receives_columns_in_source_order_and_offset_is_added():
    def predict_outcome(frame):
        return frame.to_numpy() @ [1, -2]

    source, target = pd.DataFrame(X_SOURCE), pd.DataFrame(X_TARGET)[[1, 0]]
    offsets = {"offset_source": np.zeros(300), "offset_target": np.full(300, 5)}
    result = decompose_model_risk(
        predict_outcome, source, Y_SOURCE, target, Y_TARGET + 5, **offsets, rng=0
    )
    expected = metrics.mean_squared_error(Y_TARGET, X_TARGET @ [1, -2])
    assert result.target_risk == pytest.approx(expected)
    with pytest.raises(ValueError, match="column '0'"):
        decompose_model_risk(predict_outcome, source, Y_SOURCE, target[[1]], Y_TARGET)


@pytest.mark.parametrize("create_table", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_omitted_rows_are_not_passed_to_the_model(create_table):
    source, complete_target = create_table(X_SOURCE), create_table(X_TARGET)
    incomplete_target, y = create_table(np.r_[[[np.nan, 0]], X_TARGET]), np.r_[0, Y_TARGET]
    model = LinearRegression().fit(source, Y_SOURCE)
    with pytest.raises(ValueError, match='pass nan_policy="omit"'):
        decompose_model_risk(model, source, Y_SOURCE, incomplete_target, y)
    result = decompose_model_risk(
        model, source, Y_SOURCE, incomplete_target, y, nan_policy="omit", rng=0
    )
    expected_risk = metrics.mean_squared_error(Y_TARGET, model.predict(complete_target))
    assert result.target_risk == pytest.approx(expected_risk)

    model = LogisticRegression().fit(source, Y_SOURCE > 0)
    actual, expected = (
        estimate_drift_bounds(model, source, Y_SOURCE > 0, *target, nan_policy="omit", rng=0)
        for target in ((incomplete_target, y > 0), (complete_target, Y_TARGET > 0))
    )
    assert actual.estimated_discrepancy_bound == expected.estimated_discrepancy_bound


@pytest.mark.parametrize(
    ("predictions", "shape_pattern"), [(1.0, r"\(\)"), (np.ones(5), r"\(5,\)")]
)
def test_predictions_of_the_wrong_shape_raise(predictions, shape_pattern):
    with pytest.raises(ValueError, match=f"shape {shape_pattern}"):
        decompose_model_risk(lambda X: predictions, X_SOURCE, Y_SOURCE, X_TARGET, Y_TARGET)


def test_default_loss_follows_the_outcome_type():
    y_source, y_target = (np.where(y > 0, "late", "early") for y in (Y_SOURCE, Y_TARGET))
    samples, model = (X_SOURCE, y_source, X_TARGET, y_target), LogisticRegression()
    assert decompose_model_risk(model.fit(*samples[:2]), *samples, rng=0).loss_name == "zero_one"
    source_probabilities, target_probabilities = (
        model.predict_proba(X)[:, 1] for X in (X_SOURCE, X_TARGET)
    )
    result = decompose_model_risk(
        None,
        *samples,
        offset_source=source_probabilities,
        offset_target=target_probabilities,
        rng=0,
    )
    assert result.loss_name == "log"
    assert result.target_risk == pytest.approx(metrics.log_loss(y_target, target_probabilities))
    function_result = decompose_model_risk(model.predict_proba, *samples, rng=0)
    assert function_result.target_risk == pytest.approx(result.target_risk)


@pytest.mark.parametrize("rate_ratio", [1, 2])
def test_change_of_exposure_is_input_shift(rate_ratio):
    def predict_rate(X):
        return np.exp(X[:, 0] / 3)

    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(2, 3000, 2)), rng.lognormal([[-2], [-1.4]], 0.8, (2, 3000))
    y = rng.poisson([predict_rate(X[0]), rate_ratio * predict_rate(X[1])] * exposure)
    exposure_options = {"exposure_source": exposure[0], "exposure_target": exposure[1]}
    result = decompose_model_risk(predict_rate, X[0], y[0], X[1], y[1], **exposure_options, rng=0)
    expected = metrics.mean_poisson_deviance(y[1], predict_rate(X[1]) * exposure[1])
    assert result.target_risk == pytest.approx(expected)
    assert result.interval("marginal")[0] > 0
    assert (result.interval("conditional")[0] > 0) == (rate_ratio > 1)


def test_sample_weights_give_weighted_risks_and_zero_weights_are_counted():
    model, weights = LinearRegression().fit(X_SOURCE, Y_SOURCE), np.arange(300) % 4
    samples = X_SOURCE, Y_SOURCE, X_TARGET, Y_TARGET
    result = decompose_model_risk(model, *samples, sample_weight_target=weights, rng=0)
    expected = metrics.mean_squared_error(Y_TARGET, model.predict(X_TARGET), sample_weight=weights)
    assert result.target_risk == pytest.approx(expected)
    assert (result.n_target, result.omitted_target_rows.count) == (225, 75)


def test_model_receives_the_users_frame_with_missing_values():
    received_frames = []

    def predict_zero(frame):
        received_frames.append(frame)
        return np.zeros(len(frame))

    frame = pd.DataFrame({"x": X_SOURCE[:, 0], "flag": Y_SOURCE > 0, "code": np.arange(300) % 3})
    frame = frame.astype({"code": "category"})
    frame.loc[::7, "x"] = np.nan
    result = decompose_model_risk(
        predict_zero, frame, Y_SOURCE, frame.iloc[:, ::-1], Y_SOURCE, rng=0
    )
    assert result.n_target == 300
    assert received_frames
    for actual in received_frames:
        pd.testing.assert_frame_equal(actual, frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": None}, "requires the predictions"),
        ({"model": "forest"}, "model must have predict"),
        ({"exposure_source": np.ones(300)}, "both exposure_source and exposure_target"),
        ({"outcome_type": "ordinal"}, "outcome_type must be"),
        ({"loss": "log", "offset_source": Y_SOURCE, "offset_target": Y_TARGET}, "no meaning"),
    ],
)
def test_invalid_arguments_raise(options, message):
    samples = {
        "X_source": X_SOURCE,
        "y_source": Y_SOURCE,
        "X_target": X_TARGET,
        "y_target": Y_TARGET,
    }
    with pytest.raises((TypeError, ValueError), match=message):
        decompose_model_risk(**{"model": lambda X: X[:, 0]} | samples | options)
