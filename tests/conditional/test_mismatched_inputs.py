"""Batches, offsets and surfaces that do not match the reference."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import Ridge

import condrift
from condrift import CDD

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 2)), RNG.normal(size=60)
DATES = [dt.date(2024, 1, 1 + index % 28) for index in range(60)]
NUMBERS = [20240101 + index % 28 for index in range(60)]
PROBABILITIES = RNG.dirichlet([5, 5, 5], 60)


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(("reference", "batch"), [(DATES, NUMBERS), (NUMBERS, DATES)])
def test_dates_against_numbers_are_an_error(create_frame, reference, batch, tmp_path):
    cdd = CDD().fit(create_frame({"day": reference}), Y)
    condrift.save(cdd, tmp_path / "saved")
    for fitted in (cdd, condrift.load(tmp_path / "saved")):
        with pytest.raises(TypeError, match=r"column 'day' holds .* but the reference's holds"):
            fitted.test(create_frame({"day": batch}), Y)
        assert fitted.test(create_frame({"day": reference}), Y, rng=0).overlap > 0.9


def test_an_array_does_not_match_dates_but_an_empty_column_does():
    cdd = CDD().fit(pd.DataFrame({"day": DATES}), Y)
    with pytest.raises(TypeError, match="column 'day' holds numbers"):
        cdd.test(np.array(NUMBERS), Y)
    assert cdd.test(pd.DataFrame({"day": np.full(60, np.nan)}), Y, rng=0).batch_rows == 60


def test_offset_columns_must_match_the_classes():
    with pytest.raises(ValueError, match=r"one probability per class, with shape \(60, 2\)"):
        CDD(prefit=True).fit(X, ["a", "c"] * 30, offset=PROBABILITIES)
    cdd = CDD(prefit=True).fit(X, ["a", "b", "c"] * 20, offset=PROBABILITIES)
    with pytest.raises(ValueError, match=r"batch: offset must have the reference's columns"):
        cdd.test(X, ["a", "b"] * 30, offset=PROBABILITIES[:, :2])


def test_an_offset_frame_names_a_class_that_the_reference_lacks():
    offset = pd.DataFrame(PROBABILITIES, columns=["a", "b", "c"])
    cdd = CDD(prefit=True).fit(X, ["a", "c"] * 30, offset=offset)
    assert cdd.classes_ == ("a", "c", "b")
    result = cdd.test(X[::-1], ["a", "b", "c"] * 20, offset=offset, rng=0)
    assert result.pvalue <= 0.01
    assert result.outcome_class == "b"


def test_an_estimator_needs_a_feature():
    with pytest.raises(ValueError, match="X has no columns"):
        CDD(surface=Ridge()).fit(X[:, :0], Y)
