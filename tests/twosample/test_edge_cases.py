import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest

from condrift import kernel_test, mmd2, mmd_test
from tests import naive

pytestmark = pytest.mark.usefixtures("each_engine")


def sample_normal_array(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def test_the_statistic_is_not_clipped_at_zero():
    assert mmd2([0, 1], [0, 1], bandwidth=1) == pytest.approx(math.exp(-0.5) - 1, abs=1e-15)


@pytest.mark.parametrize("column_count", [1, 2])
@pytest.mark.parametrize("row_count", [4, 50, 700])
@pytest.mark.parametrize("last_value", [0, 1])
def test_pvalue_is_one_when_every_split_ties(row_count, last_value, column_count):
    b = np.zeros((row_count, column_count))
    b[-1] = last_value
    result = mmd_test(np.zeros((row_count, column_count)), b, rng=0)
    assert (result.pvalue, result.score) == (1, 0)


def test_rounding_error_preserves_ties():
    a, b = [0.1, 0.2, 0.3], [0.1, 0.3, 0.4]
    kernel_matrix = naive.compute_kernel_matrix(a + b, naive.compute_median_distance(a + b))
    all_statistics = naive.compute_split_statistics(kernel_matrix, naive.enumerate_splits(6, 3))
    expected = np.mean(all_statistics >= all_statistics[0] - 1e-12)
    assert mmd_test(a, b, n_resamples=50_000, rng=0).pvalue == pytest.approx(expected, abs=0.01)


def test_to_dict_is_strict_json():
    result = mmd_test(
        sample_normal_array(20), sample_normal_array(20, seed=1), [1, 2], n_resamples=9, rng=0
    )
    record = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (record["pvalue"], record["scores"]) == (result.pvalue, list(result.scores))


def test_pvalue_is_never_zero():
    assert (
        mmd_test(
            sample_normal_array(40), sample_normal_array(40, seed=1) + 100, n_resamples=99, rng=0
        ).pvalue
        == 0.01
    )


@pytest.mark.parametrize(
    ("scale_factor", "shift"), [(1e-9, 0), (1e9, 0), (1, 1e9), (1e-200, 0), (1e200, 0)]
)
@pytest.mark.parametrize("column_count", [1, 2])
def test_zero_median_distance_is_scale_and_shift_invariant(scale_factor, shift, column_count):
    a, b = (
        np.zeros((100, column_count)),
        np.repeat([[0.0] * column_count, [1.0] * column_count], [80, 20], axis=0),
    )
    expected = mmd_test(a, b, rng=0)
    actual = mmd_test(a * scale_factor + shift, b * scale_factor + shift, rng=0)
    assert actual.pvalue == expected.pvalue < 0.01
    assert actual.score == pytest.approx(expected.score)


@pytest.mark.parametrize("bandwidth", [1e2, 1e4, 1e5])
def test_a_large_bandwidth_detects_a_mean_shift(bandwidth):
    result = mmd_test(
        sample_normal_array(100), sample_normal_array(100, seed=1) + 1, bandwidth, rng=0
    )
    assert result.pvalue == 0.001
    assert 10 < result.score < 60


def test_every_row_of_a_large_sample_is_used():
    a, b = sample_normal_array(30), sample_normal_array(200_000, seed=1)
    original_result = mmd_test(a, b, 1, n_resamples=99, rng=0)
    b[123_456] = 50
    assert original_result.statistic != mmd2(a, b, 1)
    assert mmd_test(a + 2, b, 1, n_resamples=99, rng=0).pvalue == 0.01


def test_result_is_invariant_to_layout_and_dtype_and_inputs_are_unchanged():
    a, b = (
        (10 * sample_normal_array(30, 2)).round(),
        (10 * sample_normal_array(20, 2, seed=1)).round(),
    )
    read_only_array = a.copy()
    read_only_array.flags.writeable = False
    variants = [a.astype("f4"), a.astype(int), a.tolist(), np.asfortranarray(a), read_only_array]
    for variant in [*variants, np.repeat(a, 2, axis=0)[::2], pd.DataFrame(a)]:
        assert mmd_test(variant, b, rng=0).score == mmd_test(a, b, rng=0).score
    column = a[:, 0].copy()
    assert mmd2(column, b[:, :1]) == mmd2(a[:, 0], b[:, 0])
    assert np.array_equal(column, read_only_array[:, 0])


def test_frame_columns_are_matched_by_name():
    a = pd.DataFrame(sample_normal_array(30, 2) + np.array([0, 9]), columns=["u", "v"])
    assert mmd2(a, a[["v", "u"]]) == mmd2(a, a)
    with pytest.raises(ValueError, match="b lacks the column 'u'"):
        mmd2(a, a.rename(columns={"u": "w"}))


def test_a_constant_boolean_column_is_converted_to_float():
    a = pd.DataFrame({"u": sample_normal_array(30), "flag": True})
    assert mmd2(a, a) == mmd2(a.astype(float), a.astype(float))


def test_results_share_no_buffer_and_the_global_generator_is_unchanged():
    generator_state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    first_result = mmd_test(sample_normal_array(50), sample_normal_array(50, seed=1))
    snapshot = first_result.null_distribution.copy()
    second_result = mmd_test(sample_normal_array(50), sample_normal_array(50, seed=1))
    assert np.array_equal(first_result.null_distribution, snapshot)
    assert not np.array_equal(second_result.null_distribution, snapshot)
    assert pickle.dumps(np.random.get_state()) == generator_state  # noqa: NPY002


@pytest.mark.parametrize("shape", [(30_000,), (300, 4), (2200, 2)])
def test_results_are_bit_identical_for_any_workers(shape):
    a, b = sample_normal_array(*shape), np.random.default_rng(1).standard_t(2, shape)
    serial_result = mmd_test(a, b, 1, rng=4)
    for workers in (2, 7):
        parallel_result = mmd_test(a, b, 1, rng=4, workers=workers)
        assert np.array_equal(parallel_result.null_distribution, serial_result.null_distribution)
        assert (parallel_result.statistic, parallel_result.score, parallel_result.pvalue) == (
            serial_result.statistic,
            serial_result.score,
            serial_result.pvalue,
        )


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"a": [1, np.nan, 2]}, ValueError, r"a has 1 missing value \(first at row 1\)"),
        ({"a": np.ma.array([1, 2, 3], mask=[0, 0, 1])}, ValueError, "a has 1 missing"),
        ({"b": [[1, 2], [3, np.inf]]}, ValueError, "b: column 1 has 1 infinite value"),
        ({"a": [1]}, ValueError, "a needs at least 2 rows"),
        ({"b": []}, ValueError, "b needs at least 2 rows"),
        ({"a": [[1, 2], [3, 4]]}, ValueError, "same number of columns"),
        ({"a": [[1, 2], [3]]}, ValueError, "a must be rectangular"),
        ({"a": np.zeros((2, 2, 2))}, ValueError, "a must have one or two dimensions"),
        ({"a": ["1", "2"]}, TypeError, "a must hold real numbers; got text"),
        ({"a": [1j, 2]}, TypeError, "a must hold real numbers; got complex"),
        ({"a": None}, TypeError, "a must be an array"),
        ({"a": [-1e308, 1e308]}, ValueError, "overflows"),
        ({"a": np.broadcast_to(0.0, 10**12)}, ValueError, "takes at most 50,000,000"),
        ({"bandwidth": 0}, ValueError, "bandwidth must be finite and above 0"),
        ({"bandwidth": np.nan}, ValueError, "bandwidth must be finite"),
        ({"bandwidth": "median"}, TypeError, "bandwidth must be a number"),
        ({"bandwidth": []}, ValueError, "bandwidth is an empty list"),
        ({"n_resamples": 0}, ValueError, "n_resamples must be from 1"),
        ({"n_resamples": 10**12}, ValueError, "n_resamples must be from 1"),
        ({"n_resamples": 9.5}, TypeError, "n_resamples must be an integer"),
        ({"workers": 0}, ValueError, "workers must be at least 1"),
        ({"rng": -1}, ValueError, "rng must be"),
        ({"rng": "seed"}, TypeError, "rng must be"),
    ],
)
def test_invalid_input_names_the_argument_and_the_cause(arguments, error, message):
    with pytest.raises(error, match=message):
        mmd_test(**{"a": [1, 2, 3], "b": [2, 3, 5], **arguments})


@pytest.mark.parametrize(
    ("kernel", "first_sample_size", "message"),
    [(np.ones((4, 5)), 2, "square"), (np.tri(5), 2, "symmetric"), (np.eye(5), 4, "size must be")],
)
def test_an_invalid_kernel_raises_value_error(kernel, first_sample_size, message):
    with pytest.raises(ValueError, match=message):
        kernel_test(kernel, first_sample_size)
