"""Properties of the two-sample functions on arbitrary multivariate points."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from condrift import kernel_test, mmd2, mmd_test
from tests import naive

pytestmark = pytest.mark.usefixtures("each_engine")


@st.composite
def generate_samples(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size_a, size_b, dimension_count = (
        draw(st.integers(2, 70)),
        draw(st.integers(2, 70)),
        draw(st.integers(2, 140)),
    )
    pooled_sample = rng.standard_t(
        draw(st.sampled_from([1, 30])), (size_a + size_b, dimension_count)
    )
    pooled_sample = pooled_sample.round(draw(st.sampled_from([0, 9]))) + draw(
        st.sampled_from([0, 1e9])
    )
    return pooled_sample[:size_a], pooled_sample[size_a:]


@settings(max_examples=50)
@given(generate_samples(), st.sampled_from([2.0**-700, 1, 2.0**700]))
def test_the_statistic_is_invariant_to_scale_and_order(samples, scale_factor):
    a, b = samples
    expected = naive.compute_mmd2(a, b, naive.compute_median_distance(np.r_[a, b]))
    assert mmd2(a * scale_factor, b * scale_factor) == pytest.approx(expected, abs=1e-12)
    assert mmd2(b[::-1, ::-1], a[:, ::-1]) == pytest.approx(expected, abs=1e-12)


@settings(max_examples=50)
@given(generate_samples(), st.sampled_from([1e-20, 1, 1e20]), st.integers(0, 2**64 - 1))
@example((np.array([[1.0, -1], [-636, 1]]), np.array([[0.0, -6], [0, -1]])), 1e-20, 0)
def test_a_scaled_kernel_matrix_gives_the_result_of_its_points(samples, scale_factor, seed):
    a, b = samples
    matrix = naive.compute_kernel_matrix(np.r_[a, b], naive.compute_median_distance(np.r_[a, b]))
    expected = naive.compute_split_statistics(matrix, naive.sample_splits(a, b, 200, seed))
    from_points = mmd_test(a, b, n_resamples=200, rng=seed)
    from_matrix = kernel_test(scale_factor * matrix, len(a), n_resamples=200, rng=seed)
    for null in (from_points.null_distribution, from_matrix.null_distribution / scale_factor):
        assert null == pytest.approx(expected, abs=max(1e-4 * expected.std(), 1e-12))
    assert from_matrix.score == pytest.approx(from_points.score, abs=1e-6)
    assert from_points.pvalue >= (1 + np.sum(expected >= from_points.statistic - 1e-15)) / 201


@pytest.mark.parametrize("row_count", [12, 500])
def test_large_row_effects_do_not_change_the_null(row_count):
    rng = np.random.default_rng(0)
    matrix = naive.compute_kernel_matrix(rng.normal(size=(row_count, 2)), 1.0)
    row_effects = rng.normal(0, 3e3, row_count)
    expected = kernel_test(matrix, 5, rng=0).null_distribution
    result = kernel_test(matrix + row_effects + row_effects[:, None], 5, rng=0)
    assert result.null_distribution == pytest.approx(expected, abs=1e-4 * expected.std())
