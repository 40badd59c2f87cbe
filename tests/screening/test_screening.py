import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest

from condrift import CDD, screen
from tests.batches import EXAMPLE_BATCHES, sample_batch, stack_batches
from tests.helpers import measure_peak_bytes


def get_unadjusted_fields(batch):
    return batch.score, batch.pvalue, batch.input_pvalue, batch.accepted


@pytest.fixture(name="cdd", scope="module")
def fit_cdd():
    return CDD().fit(*sample_batch(300, 0), rng=0)


def test_verdicts_acceptance_and_mask(cdd, each_engine):
    X, y, groups = stack_batches(EXAMPLE_BATCHES)
    result = screen(cdd, X, y, groups, rng=0)
    assert dict(zip(result.names, result.verdicts, strict=True)) == {
        "level": "level_shift",
        "same": "no_drift",
        "slope": "conditional_drift",
        "moved": "input_shift",
        "far": "inconclusive",
        "two rows": "inconclusive",
    }
    assert (result.mask == np.isin(groups, ["same", "moved"])).all()
    assert result["level"].mean_shift_low < 1 < result["level"].mean_shift_high
    assert result["level"].score == cdd.test(*EXAMPLE_BATCHES["level"]).score


def test_batches_are_ranked_by_score_then_without_overlap_then_failed(cdd):
    batches = {"one row": sample_batch(1, 0)} | {
        name: EXAMPLE_BATCHES[name] for name in ("far", "level", "same")
    }
    assert screen(cdd, *stack_batches(batches), rng=0).names == ("same", "level", "far", "one row")


def test_batch_result_is_independent_of_other_batches(cdd):
    null_batch, shifted_batch = EXAMPLE_BATCHES["same"], EXAMPLE_BATCHES["level"]
    X, y, groups = stack_batches({"A": null_batch, "B": shifted_batch})
    interleaved_indices = np.arange(400).reshape(2, 200).T.ravel()
    expected = get_unadjusted_fields(screen(cdd, X, y, groups, rng=7)["A"])
    for sources in (
        stack_batches({"A": null_batch}),
        stack_batches({"B": shifted_batch, "A": null_batch}),
        (X[interleaved_indices], y[interleaved_indices], groups[interleaved_indices]),
    ):
        assert get_unadjusted_fields(screen(cdd, *sources, rng=7)["A"]) == expected


def test_batch_result_is_independent_of_other_categories_and_clusters():
    def build_frame(seed, categories):
        X, y = sample_batch(120, seed)
        rng = np.random.default_rng(seed)
        category_values, day_indices = rng.choice(categories, 120), rng.integers(40, size=120)
        return pd.DataFrame(
            {"x": X[:, 0], "kind": category_values, "y": y, "day": day_indices, "batch": seed}
        )

    target, batch = build_frame(0, ["p", "q"]), build_frame(1, ["p", "q", "z"])
    cdd = CDD().fit(target[["x", "kind"]], target.y, clusters=target.day, rng=0)
    expected, actual = (
        screen(cdd, frame, frame.y, frame.batch, clusters=frame.day, rng=0)[1]
        for frame in (batch, pd.concat([build_frame(2, ["p", "a", "b"]), batch]))
    )
    assert get_unadjusted_fields(actual) == pytest.approx(get_unadjusted_fields(expected))


def test_invalid_batches_fail_without_affecting_others(cdd):
    X, y = sample_batch(100, 8)
    y[17] = np.nan
    infinite_batch = sample_batch(100, 9)[0], np.full(100, np.inf)
    batches = {
        "missing": (X, y),
        "same": EXAMPLE_BATCHES["same"],
        "one": sample_batch(1, 9),
        "inf": infinite_batch,
    }
    result = screen(cdd, *stack_batches(batches), rng=0)
    assert result.verdicts == ("no_drift", "failed", "failed", "failed")
    assert result.accepted.tolist() == [True, False, False, False]
    assert np.isnan(result.pvalues[1:]).all()
    assert result["same"].adjusted_pvalue == result["same"].pvalue
    assert all(text in result["missing"].reason for text in ("'missing'", " 17"))
    assert "at least 2" in result["one"].reason


def test_omitted_rows_are_excluded_from_mask():
    X, y = sample_batch(200, 2)
    y[5], groups = np.nan, ["a"] * 199 + [None]
    cdd = CDD(nan_policy="omit").fit(*sample_batch(300, 0), rng=0)
    result = screen(cdd, X, y, groups, rng=0)
    assert np.flatnonzero(~result.mask).tolist() == [5, 199]
    assert result["a"].rows == 198
    with pytest.raises(ValueError, match="no label in any row"):
        screen(cdd, X, y, np.full(200, np.nan))


def test_small_target_accepts_nothing():
    result = screen(
        CDD().fit(*sample_batch(10, 0)), *stack_batches({"same": EXAMPLE_BATCHES["same"]}), rng=0
    )
    assert result.verdicts == ("inconclusive",)
    assert not result.mask.any()


def test_significant_drift_within_tolerance_is_accepted():
    sources = stack_batches(
        {"small": sample_batch(5000, 1, mean_shift=0.15), "large": sample_batch(5000, 2, slope=0.8)}
    )
    result = screen(CDD().fit(*sample_batch(5000, 0)), *sources, rng=0)
    assert result.pvalues.max() < 0.001
    assert result["small"].accepted
    assert "within the tolerance" in result["small"].reason
    assert not result["large"].accepted
    assert not screen(
        CDD(tolerance=0.1).fit(*sample_batch(5000, 0)), *sources, rng=0
    ).accepted.any()


def test_adjustment_does_not_change_acceptance():
    cdd = CDD(tolerance=0.3).fit(*sample_batch(300, 0), rng=0)
    batches = {seed: sample_batch(200, seed, mean_shift=0.2) for seed in range(1, 41)}
    result = screen(cdd, *stack_batches(batches), correction="holm", rng=0)
    nonsignificant_batches = [
        batch for batch in result if batch.pvalue <= 0.05 < batch.adjusted_pvalue
    ]
    assert nonsignificant_batches
    for batch in nonsignificant_batches:
        unadjusted_batch = screen(cdd, *stack_batches({batch.name: batches[batch.name]}), rng=0)[
            batch.name
        ]
        assert unadjusted_batch.verdict in ("level_shift", "conditional_drift")
        assert (batch.verdict, batch.accepted) == ("inconclusive", unadjusted_batch.accepted)


@pytest.mark.parametrize("correction", ["bh", "holm"])
def test_one_drifted_batch_is_detected_among_100_null_batches(cdd, correction):
    batches = {seed: sample_batch(80, seed, mean_shift=seed == 1) for seed in range(1, 102)}
    result = screen(cdd, *stack_batches(batches), correction=correction, rng=0)
    assert [batch.name for batch in result if batch.adjusted_pvalue <= 0.05] == [1]
    assert result[1].pvalue * 5000 <= 0.05
    assert np.median([batch.n_resamples for batch in result]) < 100


def test_familywise_error_rate_under_input_shift():
    groups, rejection_count = np.repeat(np.arange(10), 60), 0
    for seed in range(80):
        cdd = CDD().fit(*sample_batch(100, [seed, 0]), rng=0)
        result = screen(cdd, *sample_batch(600, [seed, 1], input_shift=0.7), groups, rng=seed)
        rejection_count += result.adjusted_pvalues.min() <= 0.05
    assert rejection_count <= 9  # the expected count is at most 4


def test_published_test_is_supported():
    result = screen(
        CDD.published().fit(*sample_batch(400, 0), rng=0), *stack_batches(EXAMPLE_BATCHES), rng=0
    )
    assert result["same"].accepted
    assert result["level"].adjusted_pvalue < 0.001


def test_lookup_by_name(cdd):
    result = screen(cdd, *stack_batches({"Island": EXAMPLE_BATCHES["same"]}), rng=0)
    assert "Island" in result
    assert result["Island"] in result
    assert "Iceland" not in result
    with pytest.raises(KeyError, match="Did you mean 'Island'"):
        result["Iceland"]


def test_screening_converts_to_text_html_frames_and_json(cdd):
    name = "<script>\x1b[2J\n"
    result = screen(
        cdd, *stack_batches({name: EXAMPLE_BATCHES["same"], "one": sample_batch(1, 0)}), rng=0
    )
    assert str(result).startswith("1 of 2 batches accepted (200 rows), 1 failed")
    assert len(str(result).splitlines()) == 4
    assert "\x1b" not in str(result)
    assert "<script>" not in result._repr_html_()
    assert "&lt;script&gt;" in result._repr_html_()
    assert result.to_frame().name.tolist() == [name, "one"]
    assert result.to_frame("polars")["accepted"].to_list() == [True, False]
    assert result.to_frame("pyarrow").column_names == list(result.to_records()[0])
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    document = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert [batch["score"] for batch in document["batches"]] == [result[name].score, None]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"cdd": CDD()}, ValueError, "not fitted"),
        ({"cdd": "cdd"}, TypeError, "fitted CDD"),
        ({"groups": ["a"] * 19}, ValueError, "groups has 19 rows"),
        ({"groups": np.zeros(21)}, ValueError, "groups has 21 rows"),
        ({"groups": np.r_[np.zeros(19), np.nan]}, ValueError, "missing labels .* 19"),
        ({"X": np.empty((0, 3)), "y": [], "groups": []}, ValueError, "no rows"),
        ({"clusters": np.arange(20)}, ValueError, "clusters="),
        ({"correction": "none"}, ValueError, "correction must be"),
        ({"rule": "lowest"}, TypeError, "rule must be"),
        ({"progress": True}, TypeError, "progress must be a function"),
        ({"max_resamples": 10}, ValueError, "max_resamples"),
        ({"workers": 0}, ValueError, "workers"),
    ],
)
def test_invalid_arguments_raise(cdd, arguments, error, message):
    X, y = sample_batch(20, 0)
    with pytest.raises(error, match=message):
        screen(**{"cdd": cdd, "X": X, "y": y, "groups": ["a"] * 20} | arguments)


def test_peak_memory_per_batch_is_below_the_size_of_its_rows(cdd):
    def measure_screening_bytes(batch_count):
        X, y = (np.concatenate([array] * batch_count) for array in sample_batch(150, 1))
        groups = np.repeat(np.arange(batch_count), 150)
        return measure_peak_bytes(lambda: screen(cdd, X, y, groups, max_resamples=99, rng=0))

    measure_screening_bytes(2)
    assert (measure_screening_bytes(140) - measure_screening_bytes(40)) / 100 < 150 * 4 * 8


def test_worker_processes_reproduce_serial_result(cdd):
    sources, progress_calls = stack_batches(EXAMPLE_BATCHES), []
    actual = screen(
        cdd, *sources, workers=2, progress=lambda *call: progress_calls.append(call), rng=0
    )
    assert actual.to_dict() == screen(cdd, *sources, workers=1, rng=0).to_dict()
    assert progress_calls == [(completed_count, 6) for completed_count in range(1, 7)]


def test_backend_without_generator_support(cdd):
    class ListBackend(joblib.parallel.ThreadingBackend):
        supports_return_generator = False

    with joblib.parallel_config(backend=ListBackend(), n_jobs=2):
        actual = screen(cdd, *stack_batches(EXAMPLE_BATCHES), rng=0)
    assert (
        actual.to_dict() == screen(cdd, *stack_batches(EXAMPLE_BATCHES), workers=1, rng=0).to_dict()
    )


def test_dask_cluster_reproduces_serial_result(cdd):
    distributed = pytest.importorskip("distributed")
    sources = stack_batches(EXAMPLE_BATCHES)
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        distributed.Client(cluster) as client,
        joblib.parallel_config(backend="dask"),
    ):
        actual = screen(cdd, *sources, rng=0)
        task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert sum(task_counts.values()) > 1
    assert actual.to_dict() == screen(cdd, *sources, workers=1, rng=0).to_dict()
