"""Repeated, revised, pending and single-row batches; concurrency; bounded state."""

import json
import math
import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from condrift import CDD, Monitor, load, save
from tests.simulation.streams import OUTCOME_TYPES, SimulatedStream

STREAM = SimulatedStream()


def sample_batch(batch_number, row_count=60, stream=STREAM):
    """Return the arguments of one update. The level changes at batch 4."""
    batch = stream.sample_batch(row_count, batch_number, link_shift=1.5 * (batch_number >= 4))
    return batch | {"name": f"week {batch_number}", "rng": 0}


def run_stream(batches, stream=STREAM, **options):
    monitor = stream.create_monitor(200, 0, **options)
    for batch in batches:
        monitor.update(**batch)
    return monitor


@pytest.mark.parametrize("name", ["week 1", None])
def test_repeated_batch_is_idempotent(name):
    batch = sample_batch(1) | {"name": name}
    monitor = run_stream([batch, sample_batch(2)])
    expected = pickle.dumps(monitor)
    reordered_batch = batch | {key: batch[key][::-1] for key in ("X", "y", "offset")}
    for repeated_batch in (batch, batch | {"rng": None}, reordered_batch):
        assert monitor.update(**repeated_batch) is monitor.history[0]
    assert pickle.dumps(monitor) == expected


def test_repeat_under_a_new_name_adds_no_evidence():
    repeated_batches = [
        sample_batch(1) | {"name": f"retry {batch_number}"} for batch_number in range(3)
    ]
    monitor = run_stream([sample_batch(1), *repeated_batches, sample_batch(2)])
    assert "repeat batch 'week 1'" in monitor.history[1].reason
    assert monitor.history[-1] == run_stream(map(sample_batch, (1, 2))).history[-1]


def test_equal_discrete_rows_are_not_repeats():
    rng = np.random.default_rng(0)
    monitor = Monitor(CDD().fit(rng.integers(2, size=(200, 1)), rng.integers(2, size=200)))
    for _ in range(40):
        monitor.update([[1]], [1], rng=0)
    assert len(monitor.history) == 40
    assert monitor.offset > 0.3


def test_corrected_batch_matches_the_history_of_a_single_run():
    batches = list(map(sample_batch, range(1, 7)))
    monitor = run_stream([batches[0], batches[1] | {"y": 100 * batches[1]["y"]}, *batches[2:]])
    expected = run_stream(batches)
    assert monitor.history != expected.history
    assert monitor.update(**batches[1]) == expected.history[1]
    assert (monitor.history, monitor.offset) == (expected.history, expected.offset)


def test_revision_beyond_the_replay_limit_raises_with_rebuild_instructions():
    monitor = run_stream(map(sample_batch, range(1, 6)), max_replay=2)
    assert monitor.revisable == ("week 4", "week 5")
    assert monitor.update(**sample_batch(1)) is monitor.history[0]
    with pytest.raises(ValueError, match=r"only from batch 'week 4'.*create a new Monitor"):
        monitor.update(**sample_batch(9) | {"name": "week 1"})


def test_roll_back_removes_the_latest_batches():
    monitor = run_stream(map(sample_batch, range(1, 6)))
    monitor.roll_back("week 3")
    assert (monitor.offset, len(monitor.history)) == (0, 2)
    with pytest.raises(ValueError, match="no batch named 'week 3'"):
        monitor.roll_back("week 3")


def test_generated_name_replaces_no_batch():
    monitor = run_stream([sample_batch(1) | {"name": 2}, sample_batch(2) | {"name": None}])
    assert [advice.name for advice in monitor.history] == ["2", "3"]


def test_batch_without_outcomes_reports_input_shift_and_expected_loss():
    X = STREAM.sample_batch(100, 1, input_shift=0.5)["X"]
    advice = run_stream([]).update(X, name="May", rng=0)
    assert (advice.action, advice.input_shift, advice.assessed) == ("collect_more", True, False)
    assert advice.expected_loss == pytest.approx(1, abs=0.35)
    assert math.isnan(advice.loss)


def test_pending_batches_can_be_completed_after_retraining():
    monitor = run_stream([sample_batch(1), sample_batch(2) | {"y": None}])
    monitor.replace_reference(monitor.cdd)
    assert math.isfinite(monitor.update(**sample_batch(2)).loss)
    assert len(monitor.history) == 2


@pytest.mark.parametrize("seed", range(len(OUTCOME_TYPES)))
def test_random_updates_and_restarts_match_the_history_of_a_single_run(seed, tmp_path):
    stream, rng = SimulatedStream(OUTCOME_TYPES[seed]), np.random.default_rng(seed)
    batches = [sample_batch(batch_number, 150, stream) for batch_number in range(1, 9)]
    monitor, path = run_stream([], stream), tmp_path / "state"
    for index, batch in enumerate(batches):
        partial_batch = batch | {key: batch[key][:70] for key in ("X", "y", "offset")}
        monitor.update(**[batch, batch | {"y": None}, partial_batch][rng.integers(3)])
        save(monitor, path)
        monitor.update(**batches[rng.integers(index + 1)])
        if rng.random() < 0.5:  # a crash loses the updates since the save
            monitor = load(path)
    for index in rng.permutation(len(batches)):
        monitor.update(**batches[index])
        monitor.update(**batches[index] | {"y": None})  # a stale retry erases no outcome
    expected = run_stream(batches, stream)
    assert (monitor.history, monitor.link_shift) == (expected.history, expected.link_shift)
    assert monitor.link_shift


@pytest.mark.parametrize(
    "select_row",
    [
        lambda X, index: X.iloc[[index]],
        lambda X, index: X.iloc[index],
        lambda X, index: X.iloc[index].to_dict(),
        lambda X, index: X.iloc[index].tolist(),
    ],
    ids=["frame", "series", "dict", "list"],
)
def test_single_rows_are_buffered_and_all_tested(select_row):
    def sample_frame(row_count, seed, link_shift):
        batch = STREAM.sample_batch(row_count, seed, link_shift=link_shift)
        X = pd.DataFrame(batch["X"], columns=list("abc")).assign(
            kind=np.resize(["p", "q"], row_count)
        )
        return X, batch["y"], batch["offset"]

    X, y, offset = sample_frame(200, 0, 0)
    monitor = Monitor(CDD(prefit=True).fit(X, y, offset=offset, rng=0))
    X, y, offset = sample_frame(10, 1, 3)
    for index in range(10):
        advice = monitor.update(select_row(X, index), y[index], offset=offset[index], rng=0)
        assert advice.bias == pytest.approx(y[index] - offset[index])
    assert [record.action for record in monitor.history] == ["collect_more"] * 9 + ["adjust_level"]
    assert (advice.offset, advice.change_point) == (pytest.approx(np.mean(y - offset)), "1")


def test_state_size_is_bounded_although_new_categories_arrive():
    def sample_frame(seed):
        batch = STREAM.sample_batch(100, seed)
        categories = ["p", "q"] * 49 + [f"new {seed}"] * 2
        return pd.DataFrame({"x": batch["X"][:, 0], "kind": categories}), batch["y"]

    monitor, state_sizes = Monitor(CDD().fit(*sample_frame(0), rng=0), max_history=3), []
    for seed in range(10, 40):
        monitor.update(*sample_frame(seed), name=seed, rng=0)
        state_sizes.append(len(pickle.dumps(monitor)))
    assert state_sizes[-1] < 1.02 * state_sizes[12]
    assert [advice.name for advice in monitor.history] == ["37", "38", "39"]


@pytest.mark.parametrize(
    ("invalid_arguments", "message"),
    [
        ({"y": np.r_[np.nan, np.ones(59)]}, "batch 'week 2': y has 1 missing value"),
        ({"offset": None}, "offset= must be given"),
        ({"clusters": np.arange(60)}, "clusters="),
    ],
)
def test_rejected_batch_leaves_the_state_unchanged(invalid_arguments, message):
    monitor = run_stream([sample_batch(1)])
    expected = pickle.dumps(monitor)
    with pytest.raises(ValueError, match=message):
        monitor.update(**sample_batch(2) | invalid_arguments)
    assert pickle.dumps(monitor) == expected


def test_mutating_the_input_arrays_or_the_cdd_does_not_affect_the_monitor():
    cdd, batch = CDD(prefit=True).fit(**STREAM.sample_batch(200, 0), rng=0), sample_batch(1)
    monitor = Monitor(cdd)
    cdd.fit(**STREAM.sample_batch(200, 0, link_shift=9))
    monitor.update(**batch)
    batch["y"] += 100
    assert monitor.update(**sample_batch(2)) == run_stream(map(sample_batch, (1, 2))).history[-1]


def test_concurrent_updates_record_every_batch():
    monitor = run_stream([])
    with ThreadPoolExecutor(8) as executor:
        list(
            executor.map(lambda seed: monitor.update(**STREAM.sample_batch(60, seed)), range(1, 17))
        )
    assert [advice.name for advice in monitor.history] == list(map(str, range(1, 17)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_child_can_update_after_a_fork_during_an_update():
    has_entered, may_return = threading.Event(), threading.Event()

    def predict_first_column(X):
        if threading.current_thread().name == "updater":
            has_entered.set()
            may_return.wait(30)
        return X[:, 0]

    stream = SimulatedStream(model="none")
    monitor = Monitor(
        CDD(surface=predict_first_column, prefit=True).fit(**stream.sample_batch(200, 0))
    )
    thread = threading.Thread(
        target=monitor.update, kwargs=stream.sample_batch(60, 1), name="updater"
    )
    thread.start()
    assert has_entered.wait(30)
    context = multiprocessing.get_context("fork")
    child_process = context.Process(
        target=monitor.update, kwargs=stream.sample_batch(60, 2), daemon=True
    )
    child_process.start()
    child_process.join(30)
    may_return.set()
    thread.join()
    assert child_process.exitcode == 0


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_history_converts_to_text_frames_and_json(backend):
    monitor = run_stream([])
    assert len(monitor.to_frame(backend)) == 0
    monitor.update(STREAM.sample_batch(50, 1)["X"])
    monitor.update(**STREAM.sample_batch(200, 2, slope=1), name="<b>May", rng=0)
    assert len(monitor.to_frame(backend)) == 2
    assert "x1" in monitor.to_records()[1]["carriers"]
    assert "retrain" in str(monitor)
    assert "&lt;b&gt;May" in monitor._repr_html_()
    document = json.loads(json.dumps(monitor.to_dict(), allow_nan=False))
    assert document["history"][1]["carriers"][0]["column"] == "x1"


def test_invalid_arguments_raise():
    monitor = run_stream([])
    with pytest.raises(ValueError, match="not fitted"):
        Monitor(CDD())
    with pytest.raises(ValueError, match="alpha"):
        Monitor(monitor.cdd, alpha=5)
    with pytest.raises(TypeError, match="fitted CDD"):
        monitor.replace_reference(None)
