import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import condrift
from condrift._validation.parameters import resolve_seed
from condrift.twosample.bandwidth import compute_median_bandwidth
from condrift.twosample.permutation import run_permutation_test
from condrift.twosample.univariate import UnivariateMMD
from tests import naive

pytestmark = pytest.mark.usefixtures("each_engine")

DISTRIBUTIONS = {
    "normal": lambda rng, row_count: rng.normal(size=row_count),
    "t3": lambda rng, row_count: rng.standard_t(3, row_count),
    "cauchy": lambda rng, row_count: rng.standard_cauchy(row_count),
    "ties": lambda rng, row_count: rng.integers(0, 4, row_count) / 10,
    "rounded": lambda rng, row_count: rng.normal(size=row_count).round(1),
    "rare ones": lambda rng, row_count: 1.0 * (rng.random(row_count) < 0.03),
    "clusters": lambda rng, row_count: (
        rng.integers(0, 3, row_count) + 1e-4 * rng.normal(size=row_count)
    ),
    "one cluster": lambda rng, row_count: 1e-5 * rng.normal(size=row_count),
    "far from zero": lambda rng, row_count: 1e9 + rng.normal(size=row_count),
}


@st.composite
def generate_samples(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size_a, size_b = draw(st.integers(2, 200)), draw(st.integers(2, 400))
    pooled_sample = DISTRIBUTIONS[draw(st.sampled_from(list(DISTRIBUTIONS)))](rng, size_a + size_b)
    for outlier in draw(st.lists(st.sampled_from([0.3, 1.0, 7.0, -1e6, 1e12]), max_size=3)):
        pooled_sample[rng.integers(size_a + size_b)] = outlier
    return pooled_sample[:size_a], pooled_sample[size_a:] + draw(st.sampled_from([0, 0, 0.5]))


BANDWIDTH_STRATEGY = st.one_of(st.none(), st.floats(-3, 3).map(lambda power: 10**power))
FLOAT_LIST_STRATEGY = st.lists(
    st.floats(-1e12, 1e12).map(lambda x: round(x, 9)), min_size=2, max_size=40
)


@given(
    st.one_of(generate_samples(), st.tuples(FLOAT_LIST_STRATEGY, FLOAT_LIST_STRATEGY)),
    BANDWIDTH_STRATEGY,
    st.integers(0, 2**64 - 1),
)
def test_statistic_and_every_draw_match_the_double_sum(samples, bandwidth, seed):
    a, b = samples
    pooled_sample = np.sort(np.r_[a, b])
    resolved_bandwidth = bandwidth or naive.compute_median_distance(pooled_sample)
    assert condrift.mmd2(a, b, bandwidth) == pytest.approx(
        naive.compute_mmd2(a, b, resolved_bandwidth), abs=1e-12
    )

    result = condrift.mmd_test(a, b, bandwidth, n_resamples=300, rng=seed)
    expected = naive.compute_null(
        pooled_sample, resolved_bandwidth, naive.sample_splits(a, b, 300, seed)
    )
    null_sd = UnivariateMMD(np.array(a), np.array(b), resolved_bandwidth).null_sd or expected.std()
    assert np.abs(result.null_distribution - expected).max() <= max(1e-4 * null_sd, 1e-10)
    assert result.pvalue >= (1 + np.sum(expected >= result.statistic - 1e-15)) / 301


@given(generate_samples())
def test_median_bandwidth_is_exact(samples):
    pooled_sample = np.concatenate(samples)
    assert compute_median_bandwidth(pooled_sample) == pytest.approx(
        naive.compute_median_distance(pooled_sample), rel=1e-15
    )


@pytest.mark.parametrize("distribution", ["normal", "cauchy", "ties"])
def test_draws_match_for_2500_univariate_rows(distribution):
    pooled_sample = DISTRIBUTIONS[distribution](np.random.default_rng(1), 2500)
    a, b = pooled_sample[:900], pooled_sample[900:]
    result = condrift.mmd_test(a, b, 0.7, n_resamples=100, rng=5)
    kernel_matrix = naive.compute_kernel_matrix(np.sort(pooled_sample), 0.7)
    expected = naive.compute_split_statistics(kernel_matrix, naive.sample_splits(a, b, 100, 5))
    assert result.statistic == pytest.approx(naive.compute_mmd2(a, b, 0.7), abs=1e-12)
    assert np.abs(result.null_distribution - expected).max() < 1e-4 * expected.std()


def test_draws_match_when_one_sample_has_three_rows():
    pooled_sample = np.random.default_rng(1).normal(size=2000)
    a, b = pooled_sample[:3], pooled_sample[3:]
    null_distribution = condrift.mmd_test(a, b, 1, n_resamples=200, rng=5).null_distribution
    expected = naive.compute_null(np.sort(pooled_sample), 1, naive.sample_splits(a, b, 200, 5))
    assert np.abs(null_distribution - expected).max() < 1e-4 * expected.std()


@pytest.mark.parametrize("dimension_count", [1, 3])
@pytest.mark.parametrize(("size_a", "size_b"), [(2, 2), (3, 7), (6, 6), (9, 4)])
def test_moments_and_pvalue_match_full_enumeration(size_a, size_b, dimension_count):
    pooled_sample = (
        np.random.default_rng(size_a).normal(size=(size_a + size_b, dimension_count)).round(1)
    )
    all_statistics = naive.compute_null(
        pooled_sample, 1.3, naive.enumerate_splits(size_a + size_b, size_a)
    )
    result = condrift.mmd_test(
        pooled_sample[:size_a], pooled_sample[size_a:], 1.3, n_resamples=40_000, rng=0
    )
    assert all_statistics.mean() == pytest.approx(0, abs=1e-14)
    assert result.score == pytest.approx(all_statistics[0] / all_statistics.std(), rel=1e-9)
    assert result.pvalue == pytest.approx(
        np.mean(all_statistics >= all_statistics[0] - 1e-12), abs=0.01
    )


def test_pvalue_and_moments_match_scipy():
    rng = np.random.default_rng(3)
    a, b = rng.normal(size=6), rng.normal(0.8, size=7)
    expected = stats.permutation_test(
        (a, b),
        lambda sample_a, sample_b: naive.compute_mmd2(sample_a, sample_b, 1),
        n_resamples=np.inf,
        alternative="greater",
    )
    actual = condrift.mmd_test(a, b, 1, n_resamples=100_000, rng=0)
    assert actual.pvalue == pytest.approx(expected.pvalue, abs=0.005)
    assert actual.score == pytest.approx(expected.statistic / expected.null_distribution.std())


@pytest.mark.parametrize(
    ("size_a", "size_b", "dimension_count"), [(5, 4, 2), (130, 70, 10), (40, 300, 3)]
)
def test_several_dimensions_match_the_double_sum(size_a, size_b, dimension_count):
    pooled_sample = np.random.default_rng(0).standard_t(3, (size_a + size_b, dimension_count))
    pooled_sample[0, 0] = 1e12
    a, b, bandwidth = (
        pooled_sample[:size_a],
        pooled_sample[size_a:],
        naive.compute_median_distance(pooled_sample),
    )
    kernel_matrix = naive.compute_kernel_matrix(pooled_sample, bandwidth)
    expected = naive.compute_split_statistics(kernel_matrix, naive.sample_splits(a, b, 200, 7))
    assert condrift.mmd2(a, b) == pytest.approx(naive.compute_mmd2(a, b, bandwidth), abs=1e-12)
    for result in (
        condrift.mmd_test(a, b, n_resamples=200, rng=7),
        condrift.kernel_test(kernel_matrix, size_a, n_resamples=200, rng=7),
    ):
        assert not result.approximate
        assert np.abs(result.null_distribution - expected).max() < 1e-4 * expected.std()


def test_statistics_share_their_permutations():
    rng = np.random.default_rng(0)
    cases = [(rng.normal(size=70), rng.normal(mean_shift, size=90), 1.0) for mean_shift in (0, 1)]
    result = run_permutation_test(
        [UnivariateMMD(*case) for case in cases], 500, resolve_seed(3), 1, shared=True
    )
    splits = naive.sample_splits(*cases[0][:2], 500, 3)
    standardized_nulls = [
        naive.compute_null(np.r_[a, b], bandwidth, splits) / UnivariateMMD(a, b, bandwidth).null_sd
        for a, b, bandwidth in cases
    ]
    assert result.null_distribution == pytest.approx(np.max(standardized_nulls, axis=0), abs=1e-4)
    assert result.pvalue == result.pvalues[1] < 0.05 < result.pvalues[0]


def test_several_bandwidths_take_the_largest_score():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=80), rng.normal(size=60) * 1.5
    separate_results = [condrift.mmd_test(a, b, bandwidth, rng=2) for bandwidth in (0.2, 1, 5)]
    joint_result = condrift.mmd_test(a, b, [0.2, 1, 5], rng=2)
    standardized_nulls = [
        result.null_distribution * result.score / result.statistic for result in separate_results
    ]
    assert joint_result.score == max(result.score for result in separate_results)
    assert joint_result.null_distribution == pytest.approx(np.max(standardized_nulls, axis=0))


@pytest.mark.parametrize("outlier", [0.05, -0.05])
def test_draws_match_for_one_outlier_beside_a_narrow_cluster(outlier):
    pooled_sample = np.sort(np.r_[outlier, 1e-7 * np.random.default_rng(0).normal(size=70)])
    a, b = pooled_sample[30:32], np.delete(pooled_sample, [30, 31])
    expected = naive.compute_null(pooled_sample, 0.42, naive.sample_splits(a, b, 999, 0))
    assert condrift.mmd_test(a, b, 0.42, rng=0).null_distribution == pytest.approx(
        expected, abs=1e-12
    )


def test_rounding_error_does_not_accumulate_over_a_million_ties():
    distinct_values, value_counts = (
        np.array([0.1, 0.37, 0.9, 1.23]),
        [100_000, 350_000, 250_000, 300_000],
    )
    pooled_sample = np.repeat(distinct_values, value_counts)
    a, b = pooled_sample[::2], pooled_sample[1::2]
    selected_counts = np.add.reduceat(
        naive.sample_splits(a, b, 20, 0), np.cumsum([0, *value_counts[:-1]]), 1, int
    )
    kernel_matrix, sample_size = naive.compute_kernel_matrix(distinct_values, 1), len(a)

    def compute_mmd2_from_counts(counts_a):
        counts_b = value_counts - counts_a
        return (
            counts_a @ kernel_matrix @ counts_a
            + counts_b @ kernel_matrix @ counts_b
            - 2 * sample_size
        ) / (
            sample_size * (sample_size - 1)
        ) - 2 * counts_a @ kernel_matrix @ counts_b / sample_size**2

    expected = np.array([compute_mmd2_from_counts(counts_a) for counts_a in selected_counts])
    result = condrift.mmd_test(a, b, 1, n_resamples=20, rng=0)
    assert result.statistic == pytest.approx(
        compute_mmd2_from_counts(np.divide(value_counts, 2)), abs=1e-12
    )
    assert np.abs(result.null_distribution - expected).max() < 1e-4 * expected.std()
