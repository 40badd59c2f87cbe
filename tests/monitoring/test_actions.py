"""The action for each kind of change."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor

from condrift import CDD, Monitor
from tests.simulation.streams import MODELS, OUTCOME_TYPES, SimulatedStream

CHANGE_ACTIONS = {"adjust_level", "retrain"}
STREAM = SimulatedStream()


def update_with_batches(monitor, batch_count, row_count, stream=STREAM, **shift_options):
    """Update `monitor` with `batch_count` new batches, and return the action of each."""
    first_seed = len(monitor.history) + 1
    return [
        monitor.update(**stream.sample_batch(row_count, seed, **shift_options), rng=0).action
        for seed in range(first_seed, first_seed + batch_count)
    ]


def create_monitor(row_count=300, scale=1, **options):
    reference = STREAM.sample_batch(row_count, 0)
    y, offset = scale * reference["y"], scale * reference["offset"]
    return Monitor(CDD(prefit=True, **options).fit(reference["X"], y, offset=offset, rng=0))


@pytest.mark.parametrize("model", MODELS)
def test_input_shift_returns_keep_and_is_reported(model):
    stream = SimulatedStream(model=model)
    monitor = stream.create_monitor(400, 0)
    assert update_with_batches(monitor, 3, 200, stream, input_shift=0.5) == ["keep"] * 3
    assert all(advice.input_shift and "x0" in advice.reason for advice in monitor.history)
    assert monitor.offset == monitor.history[-1].expected_saving == 0


@pytest.mark.parametrize("model", MODELS)
def test_level_shift_is_corrected_once_and_reverted_when_it_ends(model):
    stream = SimulatedStream(model=model)
    monitor = stream.create_monitor(300, 0)
    actions = update_with_batches(monitor, 4, 200, stream, link_shift=2)
    assert actions == ["adjust_level", "keep", "keep", "keep"]
    first_advice, last_advice = monitor.history[0], monitor.history[-1]
    assert first_advice.offset == last_advice.offset == pytest.approx(2, abs=0.25)
    assert first_advice.expected_saving == pytest.approx(4, abs=1)
    assert last_advice.mean_shift == pytest.approx(2, abs=0.25)
    assert [advice.change_point for advice in monitor.history] == ["1", None, None, None]
    assert update_with_batches(monitor, 1, 200, stream) == ["adjust_level"]
    assert monitor.offset == 0


def test_harmful_correction_is_reverted_although_the_bias_is_within_the_tolerance():
    monitor = create_monitor(2000)
    assert update_with_batches(monitor, 1, 2000, link_shift=0.6) == ["adjust_level"]
    assert update_with_batches(monitor, 1, 2000, link_shift=0.17) == ["adjust_level"]
    assert monitor.offset < 0.25


def test_shift_that_removes_the_models_bias_gets_no_correction():
    monitor = Monitor(CDD(prefit=True).fit(**STREAM.sample_batch(300, 0, link_shift=-1), rng=0))
    assert not CHANGE_ACTIONS & set(update_with_batches(monitor, 2, 200))
    assert monitor.history[-1].mean_shift == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("model", ["none", "correct"])
@pytest.mark.parametrize("outcome_type", OUTCOME_TYPES)
def test_correction_is_on_the_link_scale(outcome_type, model):
    stream = SimulatedStream(outcome_type, model)
    monitor = stream.create_monitor(2000, 0)
    assert update_with_batches(monitor, 2, 2000, stream, link_shift=1)[0] == "adjust_level"
    assert monitor.history[1].action not in CHANGE_ACTIONS
    assert monitor.history[1].adjusted_loss < monitor.history[1].loss
    predictions = SimulatedStream(outcome_type).sample_batch(50, 9)["offset"]
    adjusted_predictions = monitor.adjust_predictions(predictions)
    if outcome_type == "multiclass":
        np.testing.assert_allclose(adjusted_predictions.sum(axis=1), 1)
        predictions, adjusted_predictions = (
            probabilities[:, 0] / (probabilities[:, 0] + probabilities[:, 2])
            for probabilities in (predictions, adjusted_predictions)
        )
    apply_link = {"continuous": lambda mean: mean, "count": np.log}.get(
        outcome_type, lambda probabilities: np.log(probabilities / (1 - probabilities))
    )
    np.testing.assert_allclose(
        apply_link(adjusted_predictions) - apply_link(predictions), 1, atol=0.25
    )


def test_binary_probabilities_may_have_a_column_per_class():
    stream = SimulatedStream("binary")
    monitor = stream.create_monitor(1000, 0)
    update_with_batches(monitor, 1, 1000, stream, link_shift=1.5)
    expected = monitor.adjust_predictions([0.2, 0.5])
    actual = monitor.adjust_predictions([[0.8, 0.2], [0.5, 0.5]])
    np.testing.assert_allclose(actual, np.column_stack([1 - expected, expected]))
    assert monitor.adjust_predictions(0.5) == expected[1] > 0.7
    with pytest.raises(ValueError, match="probabilities from 0 to 1"):
        monitor.adjust_predictions([2.0])


def test_doubled_rate_is_corrected_under_changed_exposure():
    def sample_claims(seed, rate, max_exposure):
        rng = np.random.default_rng(seed)
        X, exposure = rng.normal(size=(2000, 2)), rng.uniform(0.1, max_exposure, 2000)
        y = rng.poisson(rate * exposure * np.exp(0.3 * X[:, 0]))
        return {"X": X, "y": y, "exposure": exposure, "rng": 0}

    monitor = Monitor(CDD().fit(**sample_claims(0, 0.3, 2)))
    assert monitor.update(**sample_claims(1, 0.3, 6)).action == "keep"
    assert monitor.update(**sample_claims(2, 0.6, 3)).action == "adjust_level"
    assert monitor.adjust_predictions([1.0]) == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize("outcome_type", ["binary", "multiclass"])
def test_new_class_triggers_retraining(outcome_type):
    def sample_labels(seed, new_class_count=0):
        batch = SimulatedStream(outcome_type, "none").sample_batch(500, seed)
        batch["y"][:new_class_count] = 3
        return batch["X"], np.array(list("abcd"))[batch["y"]]

    monitor = Monitor(CDD().fit(*sample_labels(0), rng=0))
    assert monitor.update(*sample_labels(1, 1), rng=0).action not in CHANGE_ACTIONS
    advice = monitor.update(*sample_labels(2, 100), rng=0)
    assert advice.action == "retrain"
    assert "classes that the reference lacks" in advice.reason


def test_loss_and_bias_are_weighted_means_over_all_rows():
    reference, batch = STREAM.sample_batch(300, 0), STREAM.sample_batch(100, 1, input_shift=9)
    weights = np.arange(1, 101)
    advice = create_monitor().update(**batch, sample_weight=weights, rng=0)
    residuals = batch["y"] - batch["offset"]
    assert advice.loss == pytest.approx(np.average(residuals**2, weights=weights))
    assert advice.bias == pytest.approx(np.average(residuals, weights=weights))
    assert advice.reference_loss == pytest.approx(
        np.mean((reference["y"] - reference["offset"]) ** 2)
    )


@pytest.mark.parametrize(("input_shift", "drift"), [(0.6, 0), (0, 1)])
def test_loss_is_split_into_input_shift_and_drift(input_shift, drift):
    def sample_batch(seed, input_shift=0.0, drift=0.0):
        rng = np.random.default_rng(seed)
        X = rng.normal(input_shift, size=(3000, 1))
        y = drift + np.exp(X[:, 0] / 2) * rng.normal(size=3000)
        return {"X": X, "y": y, "offset": np.zeros(3000), "rng": 0}

    advice = Monitor(CDD(prefit=True).fit(**sample_batch(0))).update(
        **sample_batch(1, input_shift, drift)
    )
    expected = np.exp(0.5) * np.expm1(input_shift)
    assert advice.input_shift_loss == pytest.approx(expected, abs=0.4)
    assert advice.drift_loss == pytest.approx(drift**2, abs=0.4)
    assert advice.input_shift_loss + advice.drift_loss == pytest.approx(
        advice.loss - advice.reference_loss
    )


def test_slope_change_triggers_retraining_until_the_reference_is_replaced():
    monitor = create_monitor()
    assert update_with_batches(monitor, 1, 200, link_shift=1) == ["adjust_level"]
    assert update_with_batches(monitor, 3, 200, link_shift=1, slope=1) == ["retrain"] * 3
    assert [advice.change_point for advice in monitor.history] == ["1", "2", "2", "2"]
    assert monitor.history[-1].carriers[0].column == "x1"
    assert monitor.history[-1].expected_saving == pytest.approx(1, abs=0.4)
    monitor.replace_reference(CDD(prefit=True).fit(**STREAM.sample_batch(300, 99), rng=0))
    assert monitor.offset == 0
    assert update_with_batches(monitor, 2, 200) == ["keep"] * 2


def test_large_level_change_is_corrected_before_a_slope():
    actions = update_with_batches(create_monitor(), 2, 200, link_shift=6, slope=1)
    assert actions == ["adjust_level", "retrain"]


def test_larger_noise_variance_triggers_retraining_with_a_small_expected_saving():
    batch = STREAM.sample_batch(300, 1)
    batch["y"] = batch["offset"] + 2.5 * (batch["y"] - batch["offset"])
    advice = create_monitor().update(**batch, rng=0)
    assert advice.action == "retrain"
    assert advice.expected_saving < 0.2


def test_evidence_accumulates_and_the_change_point_is_estimated():
    monitor = create_monitor()
    actions = update_with_batches(monitor, 30, 4)
    assert (actions[0], actions[-1]) == ("collect_more", "keep")
    detection_delay = update_with_batches(monitor, 15, 4, link_shift=1).index("adjust_level")
    assert detection_delay >= 2
    assert int(monitor.history[30 + detection_delay].change_point) == pytest.approx(31, abs=2)


@pytest.mark.parametrize("unchanged_count", [1, 4, 7])
def test_change_point_is_found_between_the_tested_window_sizes(unchanged_count):
    monitor = create_monitor(1000, tolerance=0.2)
    update_with_batches(monitor, unchanged_count, 40)
    actions = update_with_batches(monitor, 8, 40, link_shift=0.45)
    advice = monitor.history[unchanged_count + actions.index("adjust_level")]
    assert int(advice.change_point) == pytest.approx(unchanged_count + 1, abs=1)


def test_large_batch_within_the_tolerance_does_not_mask_later_ones():
    monitor = create_monitor()
    assert update_with_batches(monitor, 1, 2000) + update_with_batches(monitor, 1, 5) == [
        "keep",
        "collect_more",
    ]
    assert update_with_batches(monitor, 1, 2000, link_shift=1) == ["adjust_level"]
    assert monitor.history[-1].change_point in ("2", "3")


def test_tolerance_determines_the_action():
    lenient_monitor, strict_monitor = create_monitor(4000), create_monitor(4000, tolerance=0.1)
    assert update_with_batches(lenient_monitor, 3, 2000, link_shift=0.25) == ["keep"] * 3
    assert "within the tolerance" in lenient_monitor.history[-1].reason
    assert update_with_batches(strict_monitor, 1, 2000, link_shift=0.25) == ["adjust_level"]


def test_ignore_level_triggers_no_action_for_a_level_shift():
    monitor = create_monitor(ignore_level=True)
    assert update_with_batches(monitor, 2, 200, link_shift=3) == ["keep"] * 2
    assert update_with_batches(monitor, 1, 200, link_shift=3, slope=1) == ["retrain"]


@pytest.mark.parametrize("slope", [0, 2])
def test_rounding_errors_trigger_no_action(slope):
    def sample_noise_free_batch(seed, intercept):
        X = np.random.default_rng(seed).normal(size=(100, 3))
        return X, slope * X[:, 0] + intercept

    monitor = Monitor(CDD().fit(*sample_noise_free_batch(0, 3.5)))
    for seed, intercept in enumerate([3.5, 3.5, 3.6, 3.6, 3.6], 1):
        monitor.update(*sample_noise_free_batch(seed, intercept), rng=0)
    assert [advice.action for advice in monitor.history] == [
        "keep",
        "keep",
        "adjust_level",
        "keep",
        "keep",
    ]
    assert monitor.offset == pytest.approx(0.1)


@pytest.mark.parametrize("model", ["none", "correct"])
@pytest.mark.parametrize(
    ("link_shift", "expected_action"), [(0, "collect_more"), (1, "adjust_level")]
)
def test_outlier_neither_returns_keep_nor_determines_the_correction(
    model, link_shift, expected_action
):
    stream = SimulatedStream(model=model)
    batch = stream.sample_batch(200, 1, link_shift=link_shift)
    batch["y"][0] = 1e12
    advice = stream.create_monitor(300, 0).update(**batch, rng=0)
    assert (advice.action, advice.offset) == (expected_action, pytest.approx(link_shift, abs=0.25))


def test_loss_beyond_the_float_range_is_infinite():
    batch = STREAM.sample_batch(200, 1, slope=1)
    monitor = create_monitor(scale=1e160)
    advice = monitor.update(batch["X"], 1e160 * batch["y"], offset=1e160 * batch["offset"], rng=0)
    assert (advice.action, advice.loss, advice.expected_saving) == ("retrain", np.inf, np.inf)


def test_error_of_a_small_reference_does_not_accumulate():
    """With this tolerance, only alpha spending prevents an alarm."""
    alarm_count = 0
    for seed in range(25):
        cdd = CDD(prefit=True, tolerance=0.01).fit(**STREAM.sample_batch(50, [seed, 0]), rng=0)
        monitor = Monitor(cdd, split_loss=False)
        batches = [STREAM.sample_batch(100, [seed, batch_number]) for batch_number in range(1, 13)]
        alarm_count += any(
            monitor.update(**batch, rng=0).action in CHANGE_ACTIONS for batch in batches
        )
    assert alarm_count <= 2


def test_alpha_spending_restarts_only_after_an_alarm():
    monitor = create_monitor()
    update_with_batches(monitor, 1, 200)
    monitor.replace_reference(monitor.cdd)
    assert update_with_batches(monitor, 1, 200, link_shift=2) == ["adjust_level"]
    monitor.replace_reference(monitor.cdd)
    update_with_batches(monitor, 1, 200)
    first_threshold, second_threshold, third_threshold = (
        advice.threshold for advice in monitor.history
    )
    assert second_threshold < first_threshold == third_threshold


def test_cluster_labels_are_local_to_their_batch():
    def sample_days(day_count, seed):
        batch = STREAM.sample_batch(10 * day_count, seed)
        batch["y"] += np.random.default_rng([seed, 1]).normal(size=day_count).repeat(10)
        return batch | {"clusters": np.arange(day_count).repeat(10), "rng": 0}

    monitor = Monitor(CDD(prefit=True).fit(**sample_days(100, 0)))
    actions = [monitor.update(**sample_days(1, seed)).action for seed in range(1, 41)]
    assert not CHANGE_ACTIONS & set(actions)
    assert "keep" in actions[-5:]


def test_training_rows_as_the_reference_show_no_drift():
    stream = SimulatedStream(model="none")
    reference = stream.sample_batch(400, 0)
    forest = RandomForestRegressor(20, random_state=0).fit(reference["X"], reference["y"])
    monitor = Monitor(CDD(surface=forest, prefit=True).fit(**reference, rng=0))
    assert not CHANGE_ACTIONS & set(update_with_batches(monitor, 3, 200, stream))
    assert not any(advice.drift_loss > 0.3 for advice in monitor.history)


def test_model_with_sign_flipped_predictions_does_not_return_keep():
    monitor, batch = create_monitor(1000), STREAM.sample_batch(1000, 1)
    advice = monitor.update(**batch | {"offset": -2 * batch["offset"]}, rng=0)
    assert advice.action == "retrain" or not advice.assessed
    assert advice.loss > 4 * advice.reference_loss


def test_missing_features_are_monitored():
    def sample_frame(seed, shift_if_missing=0.0):
        batch = STREAM.sample_batch(400, seed)
        is_missing = np.arange(400) % 4 == 0
        batch["X"] = pd.DataFrame(batch["X"], columns=list("abc")).assign(
            c=lambda frame: frame.c.mask(is_missing)
        )
        return batch | {"y": batch["y"] + shift_if_missing * is_missing, "rng": 0}

    monitor = Monitor(CDD(prefit=True).fit(**sample_frame(0)))
    assert monitor.update(**sample_frame(1)).action == "keep"
    advice = monitor.update(**sample_frame(2, 2.0))
    assert (advice.action, advice.rows, advice.carriers[0].column) == ("retrain", 400, "c")
