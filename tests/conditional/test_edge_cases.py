"""Degenerate inputs, outliers, memory layouts and concurrency, on both engines."""

import multiprocessing
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from condrift import CDD

pytestmark = pytest.mark.usefixtures("each_engine")
parametrize_cdd = pytest.mark.parametrize(
    "create_cdd", [CDD, CDD.published], ids=["default", "published"]
)


def sample_linear(row_count, seed, feature_count=3):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((row_count, feature_count))
    return X, X[:, :3].sum(axis=1) + rng.standard_normal(row_count)


def sample_frame(row_count, seed, categories="abc"):
    X, y = sample_linear(row_count, seed)
    category = np.random.default_rng(seed).choice(list(categories), row_count)
    return pd.DataFrame({"area": X[:, 0], "age": X[:, 1], "category": category}), y + (
        category == "b"
    )


@parametrize_cdd
def test_large_shift_gives_the_minimum_pvalue_and_an_unclipped_estimate(create_cdd):
    X, y = sample_linear(20, 1)
    result = create_cdd(n_resamples=99).fit(*sample_linear(300, 0), rng=0).test(X, y + 100, rng=0)
    assert result.pvalue == 0.01
    assert result.effect.mean_shift.value == pytest.approx(100, abs=0.7)


@parametrize_cdd
def test_zero_inflated_outcome_is_rejected_in_any_unit(create_cdd):
    X, X_batch = sample_linear(100, 0)[0], sample_linear(100, 1)[0]
    y = np.repeat([0.0, 1.0], [80, 20])
    pvalues = {
        create_cdd()
        .fit(X, np.zeros(100) + shift, rng=0)
        .test(X_batch, y * unit + shift, rng=0)
        .pvalue
        for unit, shift in [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e9)]
    }
    assert len(pvalues) == 1
    assert pvalues.pop() < 0.01


@parametrize_cdd
@pytest.mark.parametrize(
    "compute_outcome", [lambda x: 0 * x + 0.1, lambda x: 2 * x, lambda x: 1e6 + x / 3]
)
def test_rounding_error_in_a_noise_free_outcome_is_not_rejected(create_cdd, compute_outcome):
    for seed in range(10):
        X, X_batch = sample_linear(80, seed)[0], sample_linear(60, 100 + seed)[0] + 0.7
        cdd = create_cdd().fit(X, compute_outcome(X[:, 0]), rng=0)
        assert cdd.test(X_batch, compute_outcome(X_batch[:, 0]), rng=0).pvalue > 0.05
    assert cdd.test(X_batch, compute_outcome(X_batch[:, 0]) + 0.01, rng=0).pvalue < 0.01


@pytest.mark.parametrize("outlier", [50, 1e12, -1e300])
@pytest.mark.parametrize("sample_index", [0, 1])
@pytest.mark.parametrize("surface", ["linear", "spline"])
def test_outcome_outlier_does_not_mask_a_mean_shift(outlier, sample_index, surface):
    samples = sample_linear(200, 0), sample_linear(80, 1)
    samples[1][1][:] += 1
    samples[sample_index][1][5] = outlier
    result = CDD(surface=surface).fit(*samples[0], rng=0).test(*samples[1], rng=0)
    assert result.pvalue == 0.001
    assert result.effect.mean_shift.low < 1 < result.effect.mean_shift.high
    assert (result.influential_reference_rows, result.influential_rows)[sample_index] == (5,)


def test_feature_outlier_does_not_mask_a_mean_shift():
    (X, y), (X_batch, y_batch) = sample_linear(200, 0), sample_linear(80, 1)
    X[3, 0] = 1e12
    assert CDD().fit(X, y).test(X_batch, y_batch + 1, rng=0).pvalue == 0.001


@parametrize_cdd
def test_disjoint_date_feature_is_the_limiting_column(create_cdd):
    (X, y), (X_batch, y_batch) = sample_frame(200, 0), sample_frame(150, 1)
    days = pd.date_range("2022-01-01", periods=350)
    cdd = create_cdd().fit(X.assign(date=days[:200]), np.exp(y / 4), rng=0)
    diagnosis = cdd.diagnose(X_batch.assign(date=days[200:]), 2 * np.exp(y_batch / 4), rng=0)
    assert diagnosis.verdict not in ("no_drift", "input_shift")
    assert not diagnosis.within_tolerance
    assert diagnosis.conditional.limiting_column == "date"
    assert "'date'" in diagnosis.conditional.blind_spot


@parametrize_cdd
@pytest.mark.parametrize(
    ("invalid_value", "description"), [(np.nan, "missing"), (np.inf, "infinite")]
)
def test_non_finite_values_raise_with_column_and_row_index(create_cdd, invalid_value, description):
    cdd, (X, y) = create_cdd(nan_policy="raise").fit(*sample_frame(50, 0)), sample_frame(30, 1)
    with pytest.raises(ValueError, match=f"batch: column 'age' has 1 {description} value .*row 17"):
        cdd.test(X.assign(age=X.age.mask(X.index == 17, invalid_value)), y)
    y[4] = invalid_value
    with pytest.raises(ValueError, match=f"batch: y has 1 {description} value .*row 4"):
        cdd.test(X, y)


@parametrize_cdd
def test_batch_requires_two_rows(create_cdd):
    cdd, (X, y) = create_cdd().fit(*sample_linear(100, 0), rng=0), sample_linear(2, 1)
    for row_count in (0, 1):
        with pytest.raises(ValueError, match="batch needs at least 2 complete rows"):
            cdd.test(X[:row_count], y[:row_count])
    assert cdd.diagnose(X, y, rng=0).verdict == "inconclusive"


@parametrize_cdd
def test_constant_duplicate_and_collinear_columns_keep_the_decision(create_cdd):
    def append_redundant_columns(X):
        return np.c_[X, np.full(len(X), 7), X[:, 0], X[:, 1] - 2 * X[:, 2]]

    (X, y), (X_batch, y_batch) = sample_linear(200, 0), sample_linear(100, 1)
    cdd = create_cdd().fit(append_redundant_columns(X), y, rng=0)
    assert cdd.test(append_redundant_columns(X_batch), y_batch, rng=0).pvalue > 0.05
    assert cdd.test(append_redundant_columns(X_batch), y_batch + 1, rng=0).pvalue == 0.001


def test_more_features_than_rows_is_inconclusive():
    diagnosis = CDD().fit(*sample_linear(30, 0, 200)).diagnose(*sample_linear(30, 1, 200), rng=0)
    assert diagnosis.verdict == "inconclusive"
    assert "too many features" in diagnosis.reason


def test_shift_is_detected_with_many_low_rank_features():
    (X, y), (X_batch, y_batch) = sample_linear(40, 0), sample_linear(40, 1)
    mixing = np.random.default_rng(0).standard_normal((3, 200))
    assert CDD().fit(X @ mixing, y).test(X_batch @ mixing, y_batch + 2, rng=0).pvalue == 0.001


@pytest.mark.parametrize(
    ("reference_categories", "batch_categories"), [("abc", "abcd"), ("abcd", "abc")]
)
def test_category_in_only_one_sample_lowers_the_overlap(reference_categories, batch_categories):
    X, y = sample_frame(200, 1, batch_categories)
    result = (
        CDD()
        .fit(*sample_frame(200, 0, reference_categories))
        .test(X, y + 50 * (X.category == "d"), rng=0)
    )
    assert result.pvalue > 0.05
    assert result.overlap < 0.9
    assert result.limiting_column == "category"
    assert result.uncovered == pytest.approx(np.mean(X.category == "d"))


@parametrize_cdd
def test_columns_are_matched_by_name(create_cdd):
    cdd, (X, y) = create_cdd().fit(*sample_frame(100, 0), rng=0), sample_frame(60, 1)
    assert cdd.test(X[["category", "age", "area"]], y).score == cdd.test(X, y).score
    with pytest.raises(ValueError, match="lacks the column 'age'"):
        cdd.test(X.drop(columns="age"), y)


@parametrize_cdd
def test_column_vectors_are_accepted_and_y_is_not_broadcast(create_cdd):
    (X, y), (X_batch, y_batch) = sample_linear(60, 0), sample_linear(40, 1)
    result = create_cdd().fit(X[:, 0], y[:, None], rng=0).test(X_batch[:, 0], y_batch[:, None])
    assert result.score == create_cdd().fit(X[:, :1], y, rng=0).test(X_batch[:, :1], y_batch).score
    with pytest.raises(ValueError, match="y has 1 rows, but the features have 60"):
        create_cdd().fit(X, y[:1])


@parametrize_cdd
def test_any_dtype_or_memory_layout_gives_the_float64_result(create_cdd):
    (X, y), (X_batch, y_batch) = (
        (np.round(9 * values) for values in sample_linear(70, seed)) for seed in (0, 1)
    )
    expected = create_cdd().fit(X, y, rng=0).test(X_batch, y_batch, rng=0)
    for array in (X, y, X_batch, y_batch):
        array.flags.writeable = False
    for convert in (
        np.asarray,
        np.float32,
        np.int32,
        np.ndarray.tolist,
        np.asfortranarray,
        lambda values: np.repeat(values, 2, axis=0)[::2],
    ):
        cdd = create_cdd().fit(convert(X), convert(y), rng=0)
        result = cdd.test(convert(X_batch), convert(y_batch), rng=0)
        assert (result.score, result.pvalue) == (expected.score, expected.pvalue)


@parametrize_cdd
def test_fit_copies_the_input_arrays(create_cdd):
    X, y = sample_linear(100, 0)
    cdd = create_cdd().fit(X, y, rng=0)
    expected_score = cdd.test(*sample_linear(50, 1)).score
    X[:], y[:] = 0, 0
    assert cdd.test(*sample_linear(50, 1)).score == expected_score
    assert cdd.reference.y.any()


@parametrize_cdd
@pytest.mark.parametrize(
    "get_key", [lambda X, y: y, lambda X, y: X[:, 0]], ids=["outcome", "feature"]
)
def test_sorted_rows_keep_the_type_1_error_rate(create_cdd, get_key):
    def sort_rows(X, y):
        order = np.argsort(get_key(X, y))
        return X[order], y[order]

    rejection_count = 0
    for seed in range(40):  # the reference is large enough to be subsampled
        cdd = create_cdd(n_resamples=99).fit(*sort_rows(*sample_linear(2500, seed)), rng=seed)
        rejection_count += (
            cdd.test(*sort_rows(*sample_linear(60, 100 + seed)), rng=seed).pvalue <= 0.05
        )
    assert rejection_count <= 6


def test_copy_of_the_reference_is_not_rejected_with_a_forest_surface():
    from sklearn.ensemble import RandomForestRegressor

    X, y = sample_linear(200, 0)
    cdd = CDD(surface=RandomForestRegressor(10)).fit(X, y, rng=0)
    assert cdd.test(X[::-1], y[::-1], rng=0).pvalue > 0.9


@parametrize_cdd
def test_results_depend_only_on_batch_and_seed(create_cdd):
    reference, batch, other_batch = (
        sample_linear(200, 0),
        sample_linear(100, 1),
        sample_linear(100, 2),
    )
    global_rng_state = np.random.get_state()[1].copy()  # noqa: NPY002
    cdd = create_cdd().fit(*reference, rng=0)
    first = cdd.test(*batch, rng=5)
    draws = first.null_distribution.copy()
    cdd.test(*other_batch, rng=5)
    np.testing.assert_array_equal(first.null_distribution, draws)
    for equivalent_cdd in (
        cdd,
        create_cdd(workers=4).fit(*reference, rng=0),
        pickle.loads(pickle.dumps(cdd)),
    ):
        np.testing.assert_array_equal(equivalent_cdd.test(*batch, rng=5).null_distribution, draws)
    assert cdd.test(*batch, rng=6).score == first.score
    np.testing.assert_array_equal(np.random.get_state()[1], global_rng_state)  # noqa: NPY002


def test_small_shift_in_a_large_sample_is_significant_and_within_tolerance():
    X, y = sample_linear(100_000, 1)
    diagnosis = CDD().fit(*sample_linear(100_000, 0)).diagnose(X, y + 0.02, rng=0)
    assert diagnosis.verdict == "level_shift"
    assert diagnosis.within_tolerance
    shift = diagnosis.conditional.effect.mean_shift
    assert 0 < shift.low < 0.02 < shift.high < 0.04


def test_small_reference_or_disjoint_batch_is_inconclusive():
    diagnosis = CDD().fit(*sample_linear(10, 0)).diagnose(*sample_linear(100, 1), rng=0)
    assert (diagnosis.verdict, diagnosis.reason[:12]) == ("inconclusive", "too few rows")
    X, y = sample_linear(100, 1)
    X[:, 1] += 12
    diagnosis = CDD().fit(*sample_linear(200, 0)).diagnose(X, y + 12, rng=0)
    assert (diagnosis.verdict, diagnosis.conditional.limiting_column) == ("inconclusive", "x1")


@parametrize_cdd
def test_threads_and_a_forked_process_reproduce_the_pvalues(create_cdd):
    cdd = create_cdd(workers=2).fit(*sample_linear(200, 0), rng=0)

    def compute_pvalue(seed):
        return cdd.test(*sample_linear(80, seed), rng=seed).pvalue

    expected = [compute_pvalue(seed) for seed in range(16)]
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(compute_pvalue, range(16))) == expected
    context = multiprocessing.get_context("fork")
    pvalue_queue = context.Queue()
    child = context.Process(target=lambda: pvalue_queue.put(compute_pvalue(3)), daemon=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # fork() in a multi-threaded process
        child.start()
    assert pvalue_queue.get(timeout=60) == expected[3]
    child.join()
