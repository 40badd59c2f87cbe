import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from condrift import CDD
from tests.simulation.mixed_columns import sample_mixed_frame


def fit_cdd(X, create_cdd=CDD, **arguments):
    return create_cdd().fit(X, np.random.default_rng(0).normal(size=len(X)), rng=0, **arguments)


@pytest.fixture
def frames():
    rng = np.random.default_rng(1)
    return sample_mixed_frame(200, rng), sample_mixed_frame(150, rng)


@pytest.mark.parametrize("sizes", [(100, 80), (400, 15)])
def test_the_level_and_the_family_wise_error_rate_hold_on_mixed_columns(sizes):
    rng, results = np.random.default_rng(0), []
    for seed in range(100):
        reference, batch = (sample_mixed_frame(size, rng) for size in sizes)
        results.append(fit_cdd(reference).test_inputs(batch, rng=seed))
    assert sum(result.pvalue <= 0.05 for result in results) <= 10
    assert sum(bool(result.columns) for result in results) <= 10
    assert 0.4 < np.mean([result.pvalue for result in results]) < 0.6


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("normal 0", lambda column: column + 0.8),
        ("normal 0", lambda column: column * 2),
        ("uniform 0", lambda column: column.mask(column.index % 4 == 0)),
        ("incomplete 0", lambda column: column.mask(column.index % 2 == 0)),
        ("flag 0", lambda column: column | (column.index % 2 == 0)),
        ("few categories 0", lambda column: column.mask(column.index % 2 == 0)),
        ("many categories 0", lambda column: column.mask(column.index % 6 == 0, "unseen")),
    ],
    ids=[
        "mean",
        "scale",
        "new missing",
        "more missing",
        "flag",
        "missing category",
        "new category",
    ],
)
def test_the_changed_column_alone_is_named(frames, name, change):
    reference, batch = frames
    result = fit_cdd(reference).test_inputs(batch.assign(**{name: change(batch[name])}), rng=0)
    assert result.pvalue <= 0.01
    assert result.columns == (name,) == (result.by_column[0].name,)


def test_effect_sizes_and_missing_rates_follow_their_definitions(frames):
    reference, batch = frames
    result = fit_cdd(reference).test_inputs(pl.from_pandas(batch), rng=0)
    for name in ("incomplete 0", "few categories 0"):
        rates = result[name].reference_missing_rate, result[name].batch_missing_rate
        assert rates == pytest.approx([frame[name].isna().mean() for frame in frames])
    first, second = (frame["incomplete 0"] for frame in frames)
    expected = (second.mean() - first.mean()) / np.sqrt((first.var() + second.var()) / 2)
    assert result["incomplete 0"].effect_size == pytest.approx(expected)
    first, second = (frame["few categories 0"].value_counts(True, dropna=False) for frame in frames)
    assert result["few categories 0"].effect_size == pytest.approx((first - second).abs().sum() / 2)
    with pytest.raises(KeyError, match="Did you mean 'flag 0'"):
        result["Flag_0"]


@pytest.mark.parametrize("create_cdd", [CDD, CDD.published])
def test_diagnose_reports_the_same_test_and_a_changed_missing_rate(frames, create_cdd):
    reference, batch = frames
    batch.loc[::3, "incomplete 0"] = np.nan
    cdd, y = fit_cdd(reference, create_cdd), np.random.default_rng(1).normal(size=150)
    diagnosis, result = cdd.diagnose(batch, y, rng=0), cdd.test_inputs(batch, rng=0)
    assert result.columns == ("incomplete 0",)
    assert diagnosis.verdict in ("input_shift", "inconclusive")
    assert diagnosis.inputs.to_dict() == result.to_dict()


def test_subsampling_a_large_batch_changes_neither_the_level_nor_the_missing_rates():
    rng = np.random.default_rng(0)
    reference, batch = sample_mixed_frame(200, rng), sample_mixed_frame(20_000, rng)
    cdd = fit_cdd(reference)
    result = cdd.diagnose(batch, rng.normal(size=20_000), rng=0).inputs
    assert result.pvalue == cdd.test_inputs(batch, rng=0).pvalue > 0.05
    assert result["incomplete 0"].batch_missing_rate == batch["incomplete 0"].isna().mean()


def test_omitted_rows_are_counted(frames):
    reference, batch = frames
    result = fit_cdd(reference, lambda: CDD(nan_policy="omit")).test_inputs(batch, rng=0)
    assert result.omitted_rows.count == batch.isna().any(axis=1).sum()
    assert "incomplete 0" in str(result)


def test_a_change_of_dependence_alone_is_found_and_names_no_column():
    rng = np.random.default_rng(0)
    reference, batch = rng.normal(size=(2, 300, 3))
    batch = np.sqrt(0.3) * batch + np.sqrt(0.7) * rng.normal(size=(300, 1))
    result = fit_cdd(reference).test_inputs(batch, rng=0)
    assert (result.pvalue <= 0.01, result.columns) == (True, ())


def test_clusters_are_permuted_whole():
    rng, clusters, pvalues = np.random.default_rng(0), np.arange(200) // 10, []
    for seed in range(30):
        reference, batch = rng.normal(size=(2, 20, 3))[:, clusters]
        cdd = fit_cdd(reference, clusters=clusters)
        pvalues.append(cdd.test_inputs(batch, clusters=clusters, rng=seed).pvalue)
    assert np.sum(np.array(pvalues) <= 0.05) <= 4
    with pytest.raises(ValueError, match="clusters= must be given"):
        cdd.test_inputs(batch)


def test_constant_and_empty_columns_give_strict_json():
    reference = pd.DataFrame({"same": 0.1, "moved": 1.0, "empty": np.nan}, range(30))
    cdd = fit_cdd(reference)
    assert cdd.test_inputs(reference, rng=0).pvalue == 1
    result = cdd.test_inputs(reference.assign(moved=2.0), rng=0)
    assert (result.columns, result["same"].effect_size) == (("moved",), 0)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["columns"] == ["moved"]
    assert result.to_frame("polars")["name"].to_list() == ["moved", "same", "empty"]


def test_the_score_of_many_columns_is_standardized():
    rng, scores = np.random.default_rng(0), []
    for _ in range(50):
        reference, batch = rng.normal(size=(2, 60, 150)) + 0.3 * rng.normal(size=(2, 60, 1))
        scores.append(fit_cdd(reference).test_inputs(batch, rng=0).score)
    assert 0.65 < np.std(scores) < 1.35
