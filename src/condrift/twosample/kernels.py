"""Distances and Gaussian kernel values between multivariate points."""

import math
from collections.abc import Iterator

import numpy as np

from condrift._engines import engine
from condrift._stats.seeding import hash_rows
from condrift._typing import FloatArray

_BLOCK_ELEMENTS = 2**17


def generate_kernel_blocks(points: FloatArray, bandwidth: float) -> Iterator[FloatArray]:
    """Yield row blocks of the kernel matrix. Only the elements below the diagonal are defined."""
    scaled_points, gamma = normalize_bandwidth(points, bandwidth)
    for row_slice in split_triangle_rows(len(points)):
        yield compute_pairwise(
            scaled_points[row_slice], scaled_points[: row_slice.stop], gamma, lower_triangle=True
        )


def normalize_bandwidth(points: FloatArray, bandwidth: float) -> tuple[FloatArray, float]:
    """Return points and gamma such that the kernel exp(-gamma |a - b|²) has no overflow."""
    if 1e-100 < bandwidth < 1e100:
        return points, 0.5 / bandwidth**2
    unit = round_to_power_of_two(bandwidth)
    return rescale_points(points, unit), 0.5 / (bandwidth / unit) ** 2


def compute_pairwise(
    points: FloatArray, other_points: FloatArray, gamma: float, *, lower_triangle: bool = False
) -> FloatArray:
    """Return exp(-gamma d) for the squared distances d as [point, other], or d if `gamma` is 0."""
    out = np.empty((len(points), len(other_points)))
    engine().kernels.compute_pairwise(points, other_points, gamma, lower_triangle, out)
    return out


def sample_rows_by_hash(points: FloatArray, sample_size: int) -> FloatArray:
    """Return `sample_size` pseudorandom rows, which do not depend on the order of `points`."""
    ranks = np.random.default_rng(0).choice(len(points), sample_size, replace=False)
    return points[np.argsort(hash_rows(points.T))[ranks]]


def split_triangle_rows(row_count: int) -> Iterator[slice]:
    """Yield row ranges of a square matrix whose blocks fit the L2 cache."""
    return split_rows(row_count, max(_BLOCK_ELEMENTS // row_count, 32))


def split_rows(row_count: int, block_size: int) -> Iterator[slice]:
    for start in range(0, row_count, block_size):
        yield slice(start, min(start + block_size, row_count))


def round_to_power_of_two(value: float) -> float:
    """Return the largest power of two that is at most `value`. Division by it is exact."""
    return math.ldexp(0.5, math.frexp(value)[1])


def rescale_points(points: FloatArray, unit: float) -> FloatArray:
    with np.errstate(over="ignore"):
        scaled_points = points / unit
    if not np.isfinite(scaled_points).all():
        raise ValueError(f"the values overflow in units of the bandwidth ({unit:g}); rescale them")
    return scaled_points
