import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from condrift._validation.arrays import convert_to_vector
from condrift._validation.encoding import read_features
from condrift._validation.features import MISSING_CATEGORY

parametrize_libraries = pytest.mark.parametrize(
    "create_frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]
)


class ArrowStream:
    """An object with nothing but the Arrow stream interface."""

    def __init__(self, columns):
        self.table = pa.table(columns)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.table.__arrow_c_stream__(requested_schema)


@parametrize_libraries
def test_every_library_gives_the_same_codes(create_frame):
    columns = {
        "area": [1, 2, None],
        "kind": ["b", None, "a"],
        "new": [True, False, True],
        "day": [dt.date(1970, 1, 3), dt.date(1970, 1, 2), dt.date(1971, 1, 1)],
    }
    features = read_features(create_frame(columns), "X")
    np.testing.assert_array_equal(
        features.values, [[1, 1, 1, 2], [2, 2, 0, 1], [np.nan, 0, 1, 365]]
    )
    categories = [column.categories for column in features.schema.columns]
    assert categories == [None, ("a", "b", MISSING_CATEGORY), ("False", "True"), None]
    assert np.argwhere(features.find_missing()).tolist() == [[1, 1], [2, 0]]
    batch = read_features(create_frame(columns), "X", features.schema)
    np.testing.assert_array_equal(batch.values, features.values)
    assert batch.schema is features.schema


@pytest.mark.parametrize(
    "create_frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, ArrowStream]
)
def test_columns_are_matched_by_name_and_unseen_categories_are_appended(create_frame):
    schema = read_features(pd.DataFrame({"u": [1, 2], "kind": ["m", "z"]}), "X").schema
    frame = create_frame({"extra": [0, 0, 0], "kind": ["z", "a", None], "u": [5, 6, 7]})
    batch = read_features(frame, "X", schema)
    assert batch.values.tolist() == [[5, 1], [6, 2], [7, 3]]
    assert batch.schema.columns[1].categories == ("m", "z", "a", MISSING_CATEGORY)
    assert batch.encode_one_hot(schema).tolist() == [[5, 0, 1], [6, 0, 0], [7, 0, 0]]


def test_integer_and_boolean_categories_match_across_dtypes():
    reference = pd.DataFrame({"zip": pd.Categorical([98001, 98002]), "new": [False, True]})
    batch = pd.DataFrame({"zip": [98002.0, 98001.0], "new": [1, 0]})
    schema = read_features(reference, "X").schema
    assert read_features(batch, "X", schema).values.tolist() == [[1, 1], [0, 0]]


def test_a_label_with_the_text_of_the_missing_category_is_not_missing():
    frame = pd.DataFrame({"kind": [MISSING_CATEGORY, None]})
    batch = read_features(frame, "X", read_features(frame, "X").schema)
    assert batch.find_missing().tolist() == [[False], [True]]


NUMERIC_COLUMNS = {
    "pandas Int64": lambda: pd.Series([3, None], dtype="Int64"),
    "pandas Float32": lambda: pd.Series([3, None], dtype="Float32"),
    "pandas float16": lambda: pd.Series([3, None], dtype="float16"),
    "pandas Sparse": lambda: pd.Series(pd.arrays.SparseArray([3, np.nan])),
    "pandas Decimal": lambda: pd.Series([Decimal(3), None]),
    "pandas object": lambda: pd.Series([3, pd.NA], dtype=object),
    "pandas Arrow": lambda: pd.Series([3, None], dtype="int32[pyarrow]"),
    "Polars Int128": lambda: pl.Series([3, None], dtype=pl.Int128),
    "Polars Decimal": lambda: pl.Series([Decimal("3.0"), None]),
    "Polars Float16": lambda: pl.Series([3, None], dtype=pl.Float16),
    "Arrow decimal32": lambda: pa.chunked_array([[Decimal(3), None]], pa.decimal32(5, 2)),
    "Arrow decimal64": lambda: pa.chunked_array([[Decimal(3), None]], pa.decimal64(12, 2)),
    "Arrow decimal256": lambda: pa.chunked_array([[Decimal(3), None]], pa.decimal256(50, 2)),
    "Arrow float16": lambda: pa.chunked_array([[3.0, None]]).cast(pa.float16()),
}
TEMPORAL_COLUMNS = {
    "pandas timedelta": lambda: pd.Series(pd.to_timedelta(["72h", None])),
    "pandas zoned": lambda: pd.Series(pd.to_datetime(["1970-01-04T02:00+02:00", None])),
    "pandas period": lambda: pd.Series([pd.Period("1970-01-04"), None]),
    "pandas date": lambda: pd.Series([dt.date(1970, 1, 4), None]),
    "Polars date": lambda: pl.Series([dt.date(1970, 1, 4), None]),
    "Polars duration": lambda: pl.Series([dt.timedelta(3), None]),
    "Arrow date64": lambda: pa.chunked_array([[dt.date(1970, 1, 4), None]], pa.date64()),
    "Arrow seconds": lambda: pa.chunked_array([[dt.datetime(1970, 1, 4), None]], pa.timestamp("s")),
}


@pytest.mark.parametrize("name", NUMERIC_COLUMNS | TEMPORAL_COLUMNS)
def test_numeric_and_temporal_dtypes_are_numbers(name):
    column = (NUMERIC_COLUMNS | TEMPORAL_COLUMNS)[name]()
    features = read_features(column, "X")
    assert features.schema.columns[0].categories is None
    for values in (features.values, read_features(column, "X", features.schema).values):
        np.testing.assert_array_equal(values[:, 0], [3, np.nan])
    if name in NUMERIC_COLUMNS:
        np.testing.assert_array_equal(convert_to_vector(column, "y"), [3, np.nan])


def test_nulls_of_a_chunked_dictionary_and_masked_elements_are_nan():
    chunks = [pa.array(chunk).dictionary_encode() for chunk in ([1.0], [None, 2.0])]
    for values in (pa.chunked_array(chunks), np.ma.array([1, 7, 2], mask=[0, 1, 0])):
        np.testing.assert_array_equal(convert_to_vector(values, "y"), [1, np.nan, 2])


@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"unsupported": [[1], [2]]}),
        pl.DataFrame({"unsupported": [{"a": 1}, {"a": 2}]}),
        pa.table({"unsupported": [[1], [2]]}),
        pd.DataFrame({"unsupported": [1j, 2j]}),
        pd.DataFrame({"unsupported": pd.interval_range(0, 2)}),
        pd.DataFrame({"unsupported": [object(), object()]}),
    ],
)
def test_an_unsupported_dtype_is_an_error_that_names_the_column(frame):
    with pytest.raises(TypeError, match="column 'unsupported'"):
        read_features(frame, "X")


@pytest.mark.parametrize(
    ("batch", "error", "message"),
    [
        (pd.DataFrame({"u": [1]}), ValueError, "lacks the column 'kind'"),
        (pd.DataFrame({"u": ["n/a"], "kind": ["a"]}), TypeError, "'u', which is numeric in the"),
        (pd.DataFrame([[1, 2]], columns=["u", "u"]), ValueError, "more than one column named 'u'"),
        (pa.table([[1], [2]], names=["u", "u"]), ValueError, "more than one column named 'u'"),
        (pd.DataFrame({"u": [1, 2], "kind": [1, "?"]}), ValueError, "mixes numbers with text"),
        (pl.LazyFrame({"u": [1]}), TypeError, "collect it first"),
        (np.ones((3, 2)), TypeError, "must both be frames"),
        (np.ones((3, 5)), ValueError, "has 5 columns, but the reference has 2"),
        (pd.DataFrame({"u": 1, "kind": map(str, range(10_001))}), ValueError, "at most 10,000"),
    ],
)
def test_a_batch_that_does_not_match_the_schema_is_an_error(batch, error, message):
    schema = read_features(pd.DataFrame({"u": [1, 2], "kind": ["a", "b"]}), "X").schema
    with pytest.raises(error, match=message):
        read_features(batch, "X", schema)


@pytest.mark.parametrize("row_count", [6, 3000])
@pytest.mark.parametrize(
    "create_frame",
    [
        lambda labels: pd.DataFrame({"kind": labels}),
        lambda labels: pd.DataFrame({"kind": pd.Series(labels, dtype=object)}),
        lambda labels: pd.DataFrame({"kind": pd.Series(labels, dtype="string")}),
        lambda labels: pd.DataFrame({"kind": pd.Categorical(labels, ["unused", "b", "a"])}),
        lambda labels: pl.DataFrame({"kind": labels}),
        lambda labels: pl.DataFrame({"kind": labels}, {"kind": pl.Categorical}),
        lambda labels: pl.DataFrame({"kind": labels}, {"kind": pl.Enum(["unused", "b", "a"])}),
        lambda labels: pl.Series("kind", labels),
        lambda labels: pa.table({"kind": pa.chunked_array([labels[:1], labels[1:]])}),
        lambda labels: pa.table({"kind": pa.array(labels, pa.string_view())}),
        lambda labels: pa.table({"kind": pa.array(["unused", *labels]).dictionary_encode()[1:]}),
    ],
)
def test_a_null_is_a_category_and_an_unused_label_is_not(create_frame, row_count):
    frame = create_frame(["b", None, "a"] * (row_count // 3))
    features = read_features(frame, "X")
    assert features.schema.columns[0].categories == ("a", "b", MISSING_CATEGORY)
    for values in (features.values, read_features(frame, "X", features.schema).values):
        assert values[:, 0].tolist() == [1, 2, 0] * (row_count // 3)


@parametrize_libraries
def test_a_long_frame_of_mixed_number_types_is_read_in_the_reference_order(create_frame):
    rng = np.random.default_rng(0)
    dtypes = [np.float64, np.float32, np.int64, np.uint64, np.int8]
    columns = {dtype.__name__: (100 * rng.random(20_001)).astype(dtype) for dtype in dtypes}
    schema = read_features(create_frame(dict(reversed(columns.items()))), "X").schema
    expected = np.column_stack(list(columns.values()))[:, ::-1]
    np.testing.assert_array_equal(
        read_features(create_frame(columns), "X", schema).values, expected
    )


@parametrize_libraries
def test_a_numeric_batch_with_a_timestamp_is_read_like_the_reference(create_frame):
    columns = {"when": [dt.datetime(1970, 1, 3), None], "size": [0.5, 2.0], "count": [1, None]}
    for frame in (create_frame(columns), create_frame({"size": [0.5, 2.0], "count": [1, None]})):
        reference = read_features(frame, "X")
        batch = read_features(frame, "X", reference.schema)
        np.testing.assert_array_equal(batch.values, reference.values)
