import datetime as dt
import json
from decimal import Decimal

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import polars.testing
import pyarrow as pa
import pytest

from condrift._validation.dataset import read_dataset, require_complete_rows
from condrift.decisions.saving.datasets import DatasetRecord, deserialize_dataset, serialize_dataset
from condrift.decisions.saving.schema import Archive

INSTANT = dt.datetime(2024, 3, 31, 2, 30, 0, 123_456)
COLUMNS = {
    "float": [0.1, None, 1 / 3],
    "integer": [3, 1, 2],
    "large": [2**60 + 1, 5, 5],
    "flag": [True, False, True],
    "optional flag": [True, None, False],
    "text": ["7", None, "True"],
    "day": [dt.date(2024, 2, 29), None, dt.date(1969, 1, 1)],
    "instant": [INSTANT, None, INSTANT],
    "duration": [dt.timedelta(3, 5), dt.timedelta(0), None],
    "price": [Decimal("1.10"), Decimal("2.25"), None],
}


def serialize_and_restore_dataset(dataset):
    archive = Archive()
    record = serialize_dataset(dataset, "rows", archive, with_dtypes=True)
    record = msgspec.convert(json.loads(json.dumps(msgspec.to_builtins(record))), DatasetRecord)
    return deserialize_dataset(record, "rows", archive)


def serialize_and_restore_frame(frame):
    return serialize_and_restore_dataset(read_dataset(frame, [1, 2, 3], "")).features.to_native()


def test_a_pandas_frame_keeps_its_dtypes():
    frame = pd.DataFrame(COLUMNS).assign(
        nullable=pd.array([1, None, 3], "Int16"),
        nullable_flag=pd.array([True, None, False]),
        single=np.float32([0.1, 0.2, np.nan]),
        grade=pd.Categorical([3, None, 1], [3, 2, 1], ordered=True),
        objects=pd.Series(["a", np.nan, "b"], dtype=object),
        zoned=pd.to_datetime(["2024-01-01", "2024-07-01", None]).tz_localize("Europe/Paris"),
    )
    frame[0] = [1.0, 2.0, 3.0]
    pd.testing.assert_frame_equal(serialize_and_restore_frame(frame), frame, check_exact=True)


def test_a_polars_frame_keeps_its_dtypes():
    frame = pl.DataFrame(COLUMNS).with_columns(
        pl.Series("grade", ["b", None, "a"], pl.Enum(["c", "b", "a"])),
        pl.Series("kind", ["b", None, "a"], pl.Categorical),
        pl.Series("small", [1, None, 3], pl.UInt8),
        pl.Series("nan", [1, np.nan, 3], pl.Float32),
        zoned=pl.col("instant").dt.replace_time_zone("Asia/Tokyo"),
    )
    polars.testing.assert_frame_equal(serialize_and_restore_frame(frame), frame, check_exact=True)


def test_an_arrow_table_keeps_its_dtypes():
    table = pa.table(COLUMNS | {"code": pa.array([7, None, 8]).dictionary_encode()})
    assert serialize_and_restore_frame(table).equals(table)


@pytest.mark.parametrize("y", [["a", "b", "c", "a"], [True, False] * 2, pd.Categorical([5, 6] * 2)])
def test_classes_weights_exposure_and_omitted_rows_are_preserved(y):
    arguments = {"sample_weight": [1, 0, 2, 3], "exposure": [1, 2, 3, 4], "offset": np.eye(4, 3)}
    dataset = read_dataset([1, 2, np.nan, 4], y, "", **arguments)
    expected = require_complete_rows(dataset, "", "indicator", min_rows=1)
    actual = serialize_and_restore_dataset(expected)
    assert (repr(actual.classes), actual.omitted_rows) == (
        repr(expected.classes),
        expected.omitted_rows,
    )
    np.testing.assert_array_equal(actual.features.values, [[1], [np.nan], [4]])
    for name in ("y", *arguments):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
