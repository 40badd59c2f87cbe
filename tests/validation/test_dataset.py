import datetime as dt
import pickle

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from condrift._validation.dataset import (
    OmittedRows,
    concatenate_datasets,
    find_incomplete_rows,
    read_dataset,
    require_complete_rows,
)

parametrize_libraries = pytest.mark.parametrize(
    "create_frame", [pd.DataFrame, pl.DataFrame, pa.table]
)
INCOMPLETE_FRAME = pd.DataFrame(
    {"area": [1, np.nan, np.nan, 4, 5], "kind": ["a", None, "a", None, "b"]}
)


def test_raise_names_the_first_column_with_missing_values():
    dataset = read_dataset(INCOMPLETE_FRAME, range(5), "batch 'HX3'")
    message = r"batch 'HX3': column 'area' has 2 missing values \(first at row 1\)"
    with pytest.raises(ValueError, match=message):
        require_complete_rows(dataset, "batch 'HX3'", "raise", min_rows=2)
    with pytest.raises(ValueError, match="column 'kind' has 2 missing values"):
        require_complete_rows(
            read_dataset(INCOMPLETE_FRAME[["kind"]], range(5), ""), "", "raise", min_rows=2
        )


def test_omit_counts_the_rows_by_column():
    dataset = read_dataset(INCOMPLETE_FRAME, range(5), "", clusters=["a", "a", "b", None, "c"])
    complete_dataset = require_complete_rows(dataset, "batch", "omit", min_rows=2)
    assert complete_dataset.y.tolist() == [0, 4]
    assert complete_dataset.omitted_rows == OmittedRows(3, {"area": 2, "kind": 2, "clusters": 1})
    with pytest.raises(ValueError, match=r"got 2; 3 rows omitted \('area': 2"):
        require_complete_rows(dataset, "batch", "omit", min_rows=3)


def test_indicator_keeps_missing_features_and_rejects_a_missing_outcome():
    dataset = read_dataset(INCOMPLETE_FRAME, range(5), "")
    assert require_complete_rows(dataset, "", "indicator", min_rows=2) is dataset
    with pytest.raises(ValueError, match="y has 1 missing value"):
        require_complete_rows(
            read_dataset(INCOMPLETE_FRAME, [0, 1, None, 3, 4], ""), "", "indicator", min_rows=2
        )


@pytest.mark.parametrize("nan_policy", ["indicator", "raise", "omit"])
@pytest.mark.parametrize("name", ["X", "y", "offset", "sample_weight", "exposure"])
def test_infinity_is_always_an_error(name, nan_policy):
    dataset = read_dataset(subject="", **{"X": [1, 2], "y": [1, 2], name: [1, np.inf]})
    with pytest.raises(ValueError, match=f"{name} has 1 infinite value"):
        require_complete_rows(dataset, "", nan_policy, min_rows=1)


def test_rows_of_weight_zero_are_omitted_and_counted():
    dataset = read_dataset([1, 2, 3], [1, None, 3], "", sample_weight=[1, 0, 2], exposure=[4, 5, 6])
    complete_dataset = require_complete_rows(dataset, "", "indicator", min_rows=1)
    assert (complete_dataset.sample_weight.tolist(), complete_dataset.exposure.tolist()) == (
        [1, 2],
        [4, 6],
    )
    assert complete_dataset.omitted_rows == OmittedRows(1, {"sample_weight": 1})
    assert find_incomplete_rows(dataset, "indicator").tolist() == [False, True, False]


@pytest.mark.parametrize(("name", "invalid_value"), [("sample_weight", -1), ("exposure", 0)])
def test_weights_and_exposures_out_of_range_are_errors(name, invalid_value):
    with pytest.raises(ValueError, match=rf"{name} has 1 .*negative value \(first at row 1\)"):
        read_dataset([1, 2], [1, 2], "batch", **{name: [1, invalid_value]})


@pytest.mark.parametrize(
    "create_vector",
    [
        list,
        lambda labels: np.array(labels, object),
        pd.Series,
        pd.Categorical,
        lambda labels: pd.DataFrame({"y": labels}),
        pl.Series,
        lambda labels: pl.Series(labels, dtype=pl.Categorical),
        pa.array,
        lambda labels: pa.chunked_array([pa.array(labels).dictionary_encode()]),
    ],
)
def test_text_outcomes_are_class_codes(create_vector):
    reference = read_dataset([1, 2, 3], create_vector(["no", None, "maybe"]), "")
    assert reference.classes == ("maybe", "no")
    np.testing.assert_array_equal(reference.y, [1, np.nan, 0])
    batch = read_dataset([1, 2], create_vector(["all", "no"]), "", classes=reference.classes)
    assert (batch.classes, batch.y.tolist()) == (("maybe", "no", "all"), [2, 1])


@pytest.mark.parametrize(
    ("y", "classes", "expected_codes"),
    [
        ([True, True], (False, True), [1, 1]),
        (pl.Series([True, False]), (False, True), [1, 0]),
        (pd.Series([7, 3], dtype="category"), (3, 7), [1, 0]),
        (pd.Series([7, 3], dtype="Int64"), None, [7, 3]),
        ([7, 3], None, [7, 3]),
    ],
)
def test_boolean_and_categorical_outcomes_are_classes_and_numbers_are_not(
    y, classes, expected_codes
):
    dataset = read_dataset([1, 2], y, "")
    assert (dataset.classes, dataset.y.tolist()) == (classes, expected_codes)


def test_text_is_an_error_where_the_outcome_is_numeric():
    schema = read_dataset([1, 2], [1, 2], "").features.schema
    with pytest.raises(TypeError, match="y must hold real numbers"):
        read_dataset([1, 2], ["a", "b"], "", schema=schema)
    with pytest.raises(TypeError, match="loss must hold real numbers"):
        read_dataset([1, 2], ["a", "b"], "", outcome_name="loss")
    with pytest.raises(ValueError, match="y mixes numbers with text such as 'n/a'"):
        read_dataset([1, 2], [1.5, "n/a"], "")
    with pytest.raises(TypeError, match="y holds numbers as text"):
        read_dataset(range(30), np.arange(30.0).astype(str), "")


def test_class_probabilities_in_a_frame_are_matched_by_name():
    probabilities = pd.DataFrame({"c": [0.5] * 3, "a": 0.2, "b": 0.3})
    dataset = read_dataset([1, 2, 3], ["a", "b", "c"], "", offset=probabilities)
    assert dataset.take(slice(1)).offset.tolist() == [[0.2, 0.3, 0.5]]


@pytest.mark.parametrize("name", ["y", "offset", "clusters", "sample_weight", "exposure"])
def test_an_index_in_another_order_is_an_error(name):
    X, vector = pd.DataFrame({"a": [3, 1, 2]}), pd.Series([1, 2, 3])
    arguments = {"y": [1, 2, 3], name: vector}
    with pytest.raises(ValueError, match=f"X and {name} have the same index labels in different"):
        read_dataset(X.sort_values("a"), subject="batch", **arguments)
    assert len(read_dataset(X.set_axis([5, 6, 7]), subject="batch", **arguments)) == 3


@parametrize_libraries
def test_the_native_table_follows_take_concatenation_and_pickling(create_frame):
    day = dt.datetime(2024, 1, 1)
    reference = read_dataset(
        create_frame({"flag": [True, False], "day": [day, None], "count": [1, 2]}), [0, 1], ""
    )
    columns = {"count": [3, 4], "extra": [0, 0], "day": [day, day], "flag": [False, True]}
    batch = read_dataset(create_frame(columns), [2, 3], "", schema=reference.features.schema)
    selected_dataset = concatenate_datasets([reference, batch]).take(np.array([3, 0, 2]))
    expected = create_frame({"flag": [True, True, False], "day": [day] * 3, "count": [4, 1, 3]})
    for dataset in (
        selected_dataset,
        selected_dataset.copy(),
        pickle.loads(pickle.dumps(selected_dataset)),
    ):
        actual, expected_frame = (
            nw.from_native(dataset.features.to_native()),
            nw.from_native(expected),
        )
        assert (actual.schema, actual.rows()) == (expected_frame.schema, expected_frame.rows())
    assert len(selected_dataset.take(slice(0)).features.to_native()) == 0


def test_a_batch_of_another_library_is_converted_to_that_of_the_reference():
    schema = read_dataset(pd.DataFrame({"flag": [True]}), [0], "").features.schema
    batch = read_dataset(pl.DataFrame({"flag": [False]}), [0], "", schema=schema)
    pd.testing.assert_frame_equal(batch.features.to_native(), pd.DataFrame({"flag": [False]}))


def test_a_copy_is_independent_of_the_users_frame():
    X = pd.DataFrame({"a": [1.0, 2.0]})
    dataset = read_dataset(X, X["a"], "").copy()
    X.loc[0, "a"] = 9
    assert dataset.features.to_native()["a"].tolist() == dataset.y.tolist() == [1, 2]


def test_concatenation_merges_categories_and_classes_and_separates_clusters():
    reference = read_dataset(pd.DataFrame({"kind": ["a"]}), ["p"], "", clusters=[7])
    options = {"schema": reference.features.schema, "classes": reference.classes, "clusters": [7]}
    first_batch = read_dataset(
        pd.DataFrame({"kind": ["c"]}), ["r"], "", sample_weight=[2], **options
    )
    second_batch = read_dataset(pd.DataFrame({"kind": ["b"]}), ["q"], "", **options)
    merged_dataset = concatenate_datasets([reference, first_batch, second_batch, first_batch])
    assert merged_dataset.features.schema.columns[0].categories == ("a", "c", "b")
    assert merged_dataset.classes == ("p", "r", "q")
    assert (
        merged_dataset.features.values[:, 0].tolist() == merged_dataset.y.tolist() == [0, 1, 2, 1]
    )
    assert merged_dataset.clusters.tolist() == [0, 1, 2, 3]
    assert merged_dataset.sample_weight.tolist() == [1, 2, 1, 2]


def test_arrow_streams_are_read_once():
    X = pa.table({"kind": pa.array(["a", None], pa.string_view())})
    dataset = read_dataset(X.to_reader(), pa.table({"y": [1.5, 2.5]}).to_reader(), "").copy()
    assert (dataset.y.tolist(), dataset.features.to_native().to_pydict()) == (
        [1.5, 2.5],
        X.to_pydict(),
    )
