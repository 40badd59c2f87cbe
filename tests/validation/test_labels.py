import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from condrift._validation.labels import encode_labels, split_rows_by_group

parametrize_lengths = pytest.mark.parametrize("repeat_count", [1, 1000], ids=["few", "many"])


@parametrize_lengths
@pytest.mark.parametrize("create_vector", [list, np.array, pd.Series, pl.Series])
@pytest.mark.parametrize(
    "labels",
    [
        [7, -3],
        [True, False],
        [2.0, -1.0],
        [0.5, 0.25],
        [2**62 + 1, 2**62],
        [np.inf, 0.0],
        ["z", "a"],
    ],
    ids=str,
)
def test_labels_are_listed_in_order_of_appearance(labels, create_vector, repeat_count):
    codes = [0, 0, 1, 0] * repeat_count
    actual = encode_labels(create_vector([labels[code] for code in codes]), "y", len(codes))
    assert (actual[0].tolist(), actual[1]) == (codes, labels)
    assert type(actual[1][0]) is type(labels[0])


@parametrize_lengths
@pytest.mark.parametrize(
    "create_vector",
    [
        pd.Series,
        lambda labels: pd.Series(pd.Categorical(labels, ["unused", "a", "z"])),
        lambda labels: pd.DataFrame({"y": labels}),
        pl.Series,
        lambda labels: pa.chunked_array([labels]),
        lambda labels: pa.chunked_array([pa.array(labels).dictionary_encode()]),
        lambda labels: pa.array(labels).dictionary_encode(null_encoding="encode"),
        lambda labels: np.ma.array(
            [label or "z" for label in labels], mask=[label is None for label in labels]
        ),
    ],
)
def test_a_missing_label_is_encoded_as_minus_one(create_vector, repeat_count):
    codes, labels = encode_labels(
        create_vector([None, "z", "a"] * repeat_count), "y", 3 * repeat_count
    )
    assert (codes.tolist(), labels) == ([-1, 0, 1] * repeat_count, ["z", "a"])
    with pytest.raises(ValueError, match="y has"):
        encode_labels(create_vector(["z", "a"] * repeat_count), "y", 3 * repeat_count)


@parametrize_lengths
@pytest.mark.parametrize(
    "create_vector",
    [
        lambda labels: pd.Series(labels, dtype="Int64"),
        lambda labels: pd.array(labels, dtype="Int64"),
        lambda labels: pd.Series(labels, dtype="Int64").astype("category"),
        pl.Series,
        lambda labels: pa.chunked_array([labels]),
    ],
)
def test_large_nullable_integers_remain_distinct(create_vector, repeat_count):
    vector = create_vector([2**60, None, 2**60 + 1] * repeat_count)
    codes, labels = encode_labels(vector, "groups", 3 * repeat_count)
    assert (codes.tolist(), labels) == ([0, -1, 1] * repeat_count, [2**60, 2**60 + 1])


def test_rows_are_split_by_group_in_order_of_appearance():
    labels = ["b", None, "a", "b"]
    groups = split_rows_by_group(labels, "groups", 4, allow_missing=True)
    assert groups.labels == ["b", "a"]
    assert [indices.tolist() for indices in groups.row_indices] == [[0, 3], [2]]
    with pytest.raises(ValueError, match=r"groups has missing labels \(first at row 1\)"):
        split_rows_by_group(labels, "groups", 4)


@pytest.mark.parametrize("group_count", [127, 128, 129, 40_000])
def test_every_row_is_in_its_group(group_count):
    labels = np.tile(np.arange(group_count), 2)
    groups = split_rows_by_group(labels, "groups", len(labels))
    assert np.array_equal(groups.row_indices, np.arange(len(labels)).reshape(2, -1).T)
