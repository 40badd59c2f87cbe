"""The public two-sample functions."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from condrift._typing import FloatArray, Seed
from condrift._validation.arrays import check_finite, convert_to_floats
from condrift._validation.parameters import (
    MAX_KERNEL_ROWS,
    check_integer,
    check_limit,
    check_number,
    check_resample_count,
    check_workers,
    resolve_seed,
)
from condrift.twosample.bandwidth import compute_median_bandwidth
from condrift.twosample.dense import DenseMMD
from condrift.twosample.kernels import generate_kernel_blocks, split_triangle_rows
from condrift.twosample.nystroem import NystroemMMD
from condrift.twosample.permutation import MMDResult, run_permutation_test
from condrift.twosample.statistic import MMDStatistic
from condrift.twosample.univariate import UnivariateMMD
lazy from condrift._validation.frames import match_columns

_MAX_DENSE_ROWS = 4096
_MAX_BANDWIDTHS = 100


def mmd2(a: ArrayLike, b: ArrayLike, bandwidth: float | None = None) -> float:
    """Return the unbiased estimate of the squared maximum mean discrepancy (Gretton et al., 2012).

    The kernel is exp(-|a - b|² / (2 bandwidth²)). Time is linear in the row count for univariate
    samples, and quadratic for multivariate samples.

    Args:
        a: The first sample, with shape (m,) or (m, dimensions) and m >= 2.
        b: The second sample, with shape (n,) or (n, dimensions) and n >= 2. The columns of two
            data frames are matched by name.
        bandwidth: A positive number, or None for the median distance of the pooled rows.

    Returns:
        The estimate, which can be negative.
    """
    first_sample, second_sample = _validate_samples(a, b)
    checked_bandwidth = None if bandwidth is None else check_number("bandwidth", bandwidth)
    if first_sample.ndim == 1:
        return UnivariateMMD(first_sample, second_sample, checked_bandwidth).statistic
    points = np.concatenate((first_sample, second_sample))
    bandwidth = checked_bandwidth or compute_median_bandwidth(points)
    generate_blocks = partial(generate_kernel_blocks, points, bandwidth)
    sizes = len(first_sample), len(second_sample)
    return DenseMMD(generate_blocks, *sizes, store_matrix=False).statistic


def mmd_test(
    a: ArrayLike,
    b: ArrayLike,
    bandwidth: float | Sequence[float] | FloatArray | None = None,
    *,
    n_resamples: int = 999,
    rng: Seed = None,
    workers: int = 1,
) -> MMDResult:
    """Test whether two samples have the same distribution, by a permutation test of `mmd2`.

    Above 4,096 pooled multivariate rows the statistic uses a Nyström approximation of the kernel,
    and random bins of rows are permuted. The level of the test remains exact, and the statistic
    then depends slightly on `rng`.

    Args:
        a: The first sample, with shape (m,) or (m, dimensions) and m >= 2.
        b: The second sample, with shape (n,) or (n, dimensions) and n >= 2.
        bandwidth: A positive number, or None for the median distance of the pooled rows. A
            sequence of up to 100 bandwidths is tested jointly, by the maximum standardized
            statistic under shared permutations (Westfall and Young, 1993).
        n_resamples: The number of permutations.
        rng: A seed or generator for the permutations.
        workers: The number of threads. The result does not depend on it.

    Returns:
        The statistic, its score, the p-value and the null draws.
    """
    first_sample, second_sample = _validate_samples(a, b)
    n_resamples, seed = check_resample_count(n_resamples), resolve_seed(rng)
    workers = check_workers(workers)
    statistics = (
        _build_statistic(first_sample, second_sample, checked_bandwidth, seed, workers)
        for checked_bandwidth in _validate_bandwidths(bandwidth)
    )
    return run_permutation_test(statistics, n_resamples, seed, workers, shared=False)


def kernel_test(
    kernel: ArrayLike, size: int, *, n_resamples: int = 999, rng: Seed = None, workers: int = 1
) -> MMDResult:
    """Run `mmd_test` on a precomputed kernel matrix.

    Args:
        kernel: The symmetric kernel matrix of the pooled rows, with shape (m + n, m + n).
        size: The size m of the first sample, whose rows come first in `kernel`.
        n_resamples: The number of permutations.
        rng: A seed or generator for the permutations.
        workers: The number of threads. The result does not depend on it.

    Returns:
        The statistic, its score, the p-value and the null draws.
    """
    matrix = convert_to_floats(kernel, "kernel", max_columns=MAX_KERNEL_ROWS)
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or len(matrix) < 4:
        raise ValueError(f"kernel must be square, with at least 4 rows; got shape {matrix.shape}")
    check_finite(matrix, "kernel")
    size = check_integer("size", size, 2, len(matrix) - 2)
    options = check_resample_count(n_resamples), resolve_seed(rng), check_workers(workers)
    max_element = float(np.abs(matrix).max())
    if not (max_element == 0 or 1e-30 < max_element < 1e30):
        raise ValueError(f"max(abs(kernel)) must be between 1e-30 and 1e30; got {max_element:g}")
    if (asymmetry := np.abs(matrix - matrix.T).max()) > 1e-6 * max_element:
        raise ValueError(f"kernel must be symmetric; it differs from kernel.T by {asymmetry:g}")

    def generate_blocks() -> Iterator[FloatArray]:
        for row_slice in split_triangle_rows(len(matrix)):
            yield matrix[row_slice, : row_slice.stop].copy()

    statistic = DenseMMD(generate_blocks, size, len(matrix) - size, max_element=max_element)
    return run_permutation_test([statistic], *options, shared=False)


def _build_statistic(
    a: FloatArray, b: FloatArray, bandwidth: float | None, seed: int, workers: int
) -> MMDStatistic:
    if a.ndim == 1:
        return UnivariateMMD(a, b, bandwidth, workers)
    points = np.concatenate((a, b))
    bandwidth = bandwidth or compute_median_bandwidth(points)
    if len(points) > _MAX_DENSE_ROWS:
        return NystroemMMD(points, len(a), bandwidth, seed, workers)
    return DenseMMD(partial(generate_kernel_blocks, points, bandwidth), len(a), len(b))


def _validate_samples(a: ArrayLike, b: ArrayLike) -> tuple[FloatArray, FloatArray]:
    first_sample, second_sample = _validate_sample(a, "a"), _validate_sample(b, "b")
    if first_sample.shape[1:] != second_sample.shape[1:]:
        raise ValueError(
            f"a and b must have the same number of columns; got shapes {first_sample.shape} "
            f"and {second_sample.shape}"
        )
    are_frames = first_sample.ndim == 2 and hasattr(a, "columns") and hasattr(b, "columns")
    if are_frames and (column_indices := match_columns(b, "b", a, "a")) is not None:
        second_sample = second_sample.take(column_indices, axis=1)
    return first_sample, second_sample


def _validate_sample(values: ArrayLike, name: str) -> FloatArray:
    sample = convert_to_floats(values, name)
    if len(sample) < 2 or sample.size == 0:
        raise ValueError(f"{name} needs at least 2 rows and 1 column; got shape {sample.shape}")
    check_finite(sample, name)
    return sample[:, 0] if sample.shape[1:] == (1,) else sample


def _validate_bandwidths(bandwidth: object) -> Sequence[float | None]:
    if bandwidth is None:
        return [None]
    if isinstance(bandwidth, np.ndarray):
        bandwidth = bandwidth.tolist()
    bandwidths = bandwidth if isinstance(bandwidth, (list, tuple)) else [bandwidth]
    if not bandwidths:
        raise ValueError("bandwidth is an empty list; pass at least one value, or None")
    check_limit("bandwidth", len(bandwidths), "values", _MAX_BANDWIDTHS)
    return [check_number("bandwidth", checked_bandwidth) for checked_bandwidth in bandwidths]
