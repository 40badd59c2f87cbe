"""Invariants of screening, monitoring, saving and transfer on generated tables."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from condrift import CDD, Monitor, Surface, TransferRegressor, load, save, screen
from condrift.datasets import simulated_costs, simulated_regions
from condrift.decisions.saving import load_notes
from condrift.decisions.screening import Cascade, Harm, Lowest, Threshold

DISTRIBUTIONS = {
    "normal": lambda rng, row_count: rng.normal(size=row_count),
    "cauchy": lambda rng, row_count: rng.standard_cauchy(row_count),
    "counts": lambda rng, row_count: rng.poisson(0.7, row_count) * 1.0,
    "constant": lambda rng, row_count: np.full(row_count, 0.3),
}
CDD_STRATEGY = st.one_of(
    st.builds(
        CDD,
        surface=st.sampled_from(["linear", "spline", Surface("linear", ["u"], 2.0)]),
        scale=st.booleans(),
        ignore_level=st.booleans(),
    ),
    st.builds(CDD.published),
)


@st.composite
def draw_tables(draw, min_row_count=2):
    """Return a reference and up to four batches, each as (X, y), with the same column types."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    sample_feature, sample_noise = (
        draw(st.sampled_from(list(DISTRIBUTIONS.values()))) for _ in range(2)
    )

    def draw_table(row_count, mean_shift):
        feature_values, categories = (
            sample_feature(rng, row_count),
            rng.choice(["flat", "house", "château"], row_count),
        )
        return pd.DataFrame(
            {"u": feature_values, "kind": categories}
        ), feature_values + mean_shift + sample_noise(rng, row_count)

    batch_specs = st.tuples(st.integers(min_row_count, 150), st.sampled_from([0, 0, 0.3, 5]))
    batches = [
        draw_table(*batch_spec)
        for batch_spec in draw(st.lists(batch_specs, min_size=1, max_size=4))
    ]
    return draw_table(draw(st.integers(12, 200)), 0), batches


def stack_frames(batches):
    X, y = zip(*batches, strict=True)
    return pd.concat(X), np.concatenate(y), np.repeat(range(len(y)), list(map(len, y)))


def screen_batches(cdd, batches, **options):
    return screen(cdd, *stack_frames(batches), max_resamples=499, rng=0, **options)


@settings(max_examples=30)
@given(CDD_STRATEGY, draw_tables(min_row_count=1), st.sampled_from(["bh", "holm"]))
def test_a_screening_is_ranked_and_batches_are_tested_independently(cdd, tables, correction):
    reference, batches = tables
    result = screen_batches(cdd.fit(*reference, rng=0), batches, correction=correction)
    tested_batches = [batch for batch in result if batch.verdict != "failed"]
    assert {batch.name for batch in tested_batches} == {
        index for index, (_, y) in enumerate(batches) if len(y) > 1
    }
    assert [batch.score for batch in tested_batches] == sorted(
        batch.score for batch in tested_batches
    )
    assert all(0 < batch.pvalue <= batch.adjusted_pvalue <= 1 for batch in tested_batches)
    accepted_names = [batch.name for batch in tested_batches if batch.accepted]
    assert np.array_equal(result.mask, np.isin(stack_frames(batches)[2], accepted_names))
    single_batch = screen_batches(cdd, batches[:1])[0]
    np.testing.assert_equal(
        (single_batch.score, single_batch.pvalue), (result[0].score, result[0].pvalue)
    )


@settings(max_examples=15)
@given(draw_tables(), st.integers(1, 4), st.floats(0.1, 5))
def test_a_rule_changes_only_the_acceptance(tables, max_accepted_count, max_score):
    reference, batches = tables
    cdd = CDD().fit(*reference, rng=0)
    default_result = screen_batches(cdd, batches)
    lowest_result, threshold_result, cascade_result, harm_result = results = [
        screen_batches(cdd, batches, rule=rule)
        for rule in (
            Lowest(max_accepted_count),
            Threshold(max_score),
            Cascade(max_score, max_score),
            Harm(*reference),
        )
    ]
    for result in results:
        assert (result.names, result.verdicts) == (default_result.names, default_result.verdicts)
        assert np.array_equal(result.pvalues, default_result.pvalues)
    assert lowest_result.accepted.sum() <= max_accepted_count
    assert (threshold_result.scores[threshold_result.accepted] <= max_score).all()
    assert (cascade_result.accepted <= threshold_result.accepted).all()
    assert all(np.isfinite(batch.harm) for batch in harm_result)


@settings(max_examples=25)
@given(CDD_STRATEGY, draw_tables())
def test_a_monitor_changes_its_offset_only_with_adjust_level(cdd, tables):
    reference, batches = tables
    monitor = Monitor(cdd.fit(*reference, rng=0), max_history=3)
    for batch in batches:
        previous_offset, advice = monitor.offset, monitor.update(*batch, rng=0)
        assert advice.offset == monitor.offset
        assert advice.action == "adjust_level" or advice.offset == pytest.approx(previous_offset)
        assert 0 < advice.threshold < 0.05
        if advice.action in ("adjust_level", "retrain"):
            assert advice.pvalue <= advice.threshold or previous_offset  # reverting needs no alarm
            assert advice.expected_saving >= 0
        else:
            assert advice.expected_saving == 0
    assert len(monitor.history) == min(len(batches), 3)


@settings(max_examples=20)
@given(CDD_STRATEGY, draw_tables(), st.dictionaries(st.text(), st.text() | st.integers()))
def test_a_loaded_object_gives_the_results_of_the_saved_one(cdd, tables, notes):
    reference, (*earlier_batches, last_batch) = tables
    monitor = Monitor(cdd.fit(*reference, rng=0))
    for batch in earlier_batches:
        monitor.update(*batch, rng=0)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "saved")
        save(cdd, path, notes=notes)
        assert load_notes(path) == notes
        expected, actual = (instance.test(*last_batch, rng=0) for instance in (cdd, load(path)))
        save(monitor, path)
        loaded_monitor = load(path)
    assert (actual.score, actual.pvalue) == (expected.score, expected.pvalue)
    for instance in (monitor, loaded_monitor):
        instance.update(*last_batch, rng=0)
    np.testing.assert_equal(loaded_monitor.to_records(), monitor.to_records())


@settings(max_examples=20)
@given(draw_tables(), st.floats(-100, 100))
def test_transfer_subtracts_the_offset_in_fit_and_adds_it_in_predict(tables, slope):
    frame, y, groups = stack_frames([tables[0], *tables[1]])
    X = pd.get_dummies(frame, dtype=float).to_numpy()
    offset = slope * np.arange(len(y))

    def fit_model(outcome, **options):
        model = TransferRegressor(Ridge(), target_group=0, cv=3, random_state=0)
        return model.fit(X, outcome, groups=groups, **options)

    base_model, offset_model = fit_model(y + offset - offset), fit_model(y + offset, offset=offset)
    assert offset_model.predict(X, offset=offset) == pytest.approx(base_model.predict(X) + offset)
    report = offset_model.report_
    assert report.n_target == len(tables[0][1])
    assert np.isfinite([report.rmse, report.target_only_rmse, report.pooled_rmse]).all()
    assert any(source.used for source in report.sources) == (report.strategy != "target_only")


@settings(max_examples=15)
@given(st.integers(2, 60), st.integers(0, 2**32))
def test_simulated_data_has_the_requested_rows_and_is_seeded(row_count, seed):
    for simulate_data, group_count in ((simulated_costs, 1), (simulated_regions, 8)):
        dataset, same_seed_dataset, other_seed_dataset = (
            simulate_data(row_count, rng=rng) for rng in (seed, seed, seed + 1)
        )
        assert (
            np.unique(dataset.groups, return_counts=True)[1].tolist() == [row_count] * group_count
        )
        np.testing.assert_equal(dataset.to_columns(), same_seed_dataset.to_columns())
        assert not np.array_equal(dataset.y, other_seed_dataset.y)
