"""Edge cases that span several layers, and that cause errors in similar libraries."""

import numpy as np
import pytest

from condrift import CDD, decompose_risk, mmd2, mmd_test, screen
from tests import naive
from tests.batches import sample_batch
from tests.helpers import measure_peak_bytes

pytestmark = pytest.mark.usefixtures("each_engine")


def measure_warm_peak_bytes(call):
    """Return the peak memory of a second `call()`, because the first can compile kernels."""
    call()
    return measure_peak_bytes(call)


@pytest.mark.parametrize("outlier_type", ["one of 1e12", "cauchy"])
@pytest.mark.parametrize("create_cdd", [CDD, CDD.published], ids=["default", "published"])
def test_outliers_neither_raise_peak_memory_nor_mask_a_shift(create_cdd, outlier_type):
    X, y = sample_batch(5000, 1, mean_shift=1)
    y_outlying = y + (outlier_type == "cauchy") * np.random.default_rng(0).standard_cauchy(5000)
    y_outlying[0] += (outlier_type != "cauchy") * 1e12
    cdd = create_cdd(n_resamples=99).fit(*sample_batch(5000, 0), rng=0)
    assert cdd.test(X, y_outlying, rng=0).pvalue == 0.01
    assert measure_warm_peak_bytes(lambda: cdd.test(X, y_outlying)) < 2 * measure_warm_peak_bytes(
        lambda: cdd.test(X, y)
    )
    assert mmd2(y[:500], y_outlying[:500], 1) == pytest.approx(
        naive.compute_mmd2(y[:500], y_outlying[:500], 1), abs=1e-12
    )


def test_memory_is_linear_for_30_against_200_000_rows():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=30), rng.normal(size=200_000)
    # A single float for each row and draw would be a hundred times the input.
    assert measure_warm_peak_bytes(lambda: mmd_test(a, b, n_resamples=199)) < 10 * b.nbytes


def test_the_published_test_accepts_more_features_than_rows():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 200)), rng.normal(size=60)
    cdd = CDD.published().fit(X[:30], y[:30], rng=0)
    assert cdd.test(X[30:], y[30:], rng=0).pvalue > 0.05
    assert cdd.test(X[30:], y[30:] + 10, rng=0).pvalue == 0.001


@pytest.mark.parametrize("correction", ["bh", "holm"])
def test_100_null_batches_keep_the_nominal_error_rate(correction):
    groups, rejection_count = np.repeat(np.arange(100), 30), 0
    for seed in range(10):
        cdd = CDD().fit(*sample_batch(100, [seed, 0]), rng=0)
        result = screen(
            cdd, *sample_batch(3000, [seed, 1]), groups, correction=correction, rng=seed
        )
        rejection_count += result.adjusted_pvalues.min() <= 0.05
    assert rejection_count <= 2  # 0.5 rejections are expected


def test_identical_inputs_leave_no_marginal_part():
    X, y = sample_batch(300, 0)
    result = decompose_risk(X, y**2, X, (y + 1) ** 2, rng=0)
    assert result.weights == pytest.approx(1, abs=1e-6)
    assert result.marginal == pytest.approx(0, abs=1e-6)
