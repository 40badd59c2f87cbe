"""The test of large multivariate samples."""

import numpy as np
import pytest
from scipy import stats

import condrift
from condrift._validation.parameters import resolve_seed
from condrift.twosample import mmd, nystroem
from tests import naive

pytestmark = pytest.mark.usefixtures("each_engine")


@pytest.fixture(name="few_bins")
def lower_binning_thresholds(monkeypatch):
    monkeypatch.setattr(mmd, "_MAX_DENSE_ROWS", 100)
    monkeypatch.setattr(nystroem, "_MIN_BIN_COUNT", 24)


def compute_between_bin_mmd2(matrix, bin_codes, in_first):
    """Return the MMD² of a kernel `matrix` over the pairs of rows in different bins."""
    in_different_bins = bin_codes[:, None] != bin_codes
    within_first, within_second, between_samples = (
        matrix[np.outer(left_mask, right_mask) & in_different_bins].mean()
        for left_mask, right_mask in (
            (in_first, in_first),
            (~in_first, ~in_first),
            (in_first, ~in_first),
        )
    )
    return within_first + within_second - 2 * between_samples


@pytest.mark.usefixtures("few_bins")
@pytest.mark.parametrize(("size_a", "size_b"), [(240, 240), (173, 331), (400, 43)])
def test_statistic_and_draws_match_the_double_sum_over_different_bins(size_a, size_b):
    points = np.random.default_rng(0).normal(size=(size_a + size_b, 2))
    points[:size_a] += 0.2
    result = condrift.mmd_test(points[:size_a], points[size_a:], 2, n_resamples=20, rng=1)

    bins, remainders = nystroem._assign_bins(size_a, size_a + size_b, resolve_seed(1))
    row_groups = [*bins[0], *bins[1], *remainders]
    assert sorted(np.concatenate(row_groups)) == list(range(size_a + size_b))
    bin_codes = np.empty(size_a + size_b, int)
    for bin_code, row_indices in enumerate(row_groups):
        bin_codes[row_indices] = bin_code
    bin_count, subset_size = len(row_groups) - 2, len(bins[0])
    null_splits = naive.sample_splits(*bins, 20, 1)
    centering_matrix = np.eye(size_a + size_b) - (bin_codes < bin_count) / np.sum(
        bin_codes < bin_count
    )
    kernel_matrix = centering_matrix @ naive.compute_kernel_matrix(points, 2) @ centering_matrix.T
    expected = [
        compute_between_bin_mmd2(kernel_matrix, bin_codes, np.r_[split, 1, 0][bin_codes] == 1)
        for split in (np.arange(bin_count) < subset_size, *null_splits)
    ]
    actual = [result.statistic, *result.null_distribution]
    assert actual == pytest.approx(expected, abs=1e-3 * np.std(expected[1:]))


@pytest.mark.usefixtures("few_bins")
def test_pvalues_are_uniform_for_sorted_samples_that_leave_a_remainder(monkeypatch):
    monkeypatch.setattr(nystroem, "_LANDMARK_COUNT", 16)
    rng, ranks = np.random.default_rng(0), []
    for _ in range(600):
        a, b = (
            sample[sample[:, 0].argsort()] for sample in np.split(rng.normal(size=(290, 2)), [71])
        )
        ranks.append(round(10 * condrift.mmd_test(a, b, 1, n_resamples=9, rng=rng).pvalue))
    assert stats.chisquare(np.bincount(ranks, minlength=11)[1:]).pvalue > 0.001


@pytest.mark.parametrize(("size_a", "size_b"), [(3001, 2003), (5000, 50)])
def test_the_score_is_in_standard_deviations_of_the_null(size_a, size_b):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(size_a, 4)), rng.normal(2 / size_b**0.5, size=(size_b, 4))
    result = condrift.mmd_test(a, b, 2, n_resamples=5000, rng=0)
    assert result.statistic / result.score == pytest.approx(result.null_distribution.std(), rel=0.1)
    assert result.pvalue < 0.05


@pytest.mark.parametrize(("size_a", "size_b"), [(300, 300), (450, 150)])
def test_nystroem_is_close_to_the_dense_test_and_sets_approximate(monkeypatch, size_a, size_b):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(size_a, 3)), rng.normal(0.1, size=(size_b, 3))
    dense_result = condrift.mmd_test(a, b, 2, rng=1)
    monkeypatch.setattr(mmd, "_MAX_DENSE_ROWS", 500)
    low_rank_result = condrift.mmd_test(a, b, 2, rng=1)
    assert low_rank_result.approximate
    assert low_rank_result.score == pytest.approx(dense_result.score, abs=0.01)
    assert low_rank_result.statistic == pytest.approx(dense_result.statistic, rel=1e-3)
    assert (
        stats.ks_2samp(low_rank_result.null_distribution, dense_result.null_distribution).pvalue
        > 0.001
    )


@pytest.mark.parametrize("size_a", [40, 2000])
def test_nystroem_does_not_reject_on_rounding_error_for_a_diagonal_kernel(size_a):
    a, b = np.split(np.random.default_rng(size_a).normal(size=(5000, 10)), [size_a])
    result = condrift.mmd_test(a, b, 0.01, n_resamples=99, rng=0)
    assert result.approximate
    assert result.pvalue == 1
    assert abs(result.score) < 0.5
