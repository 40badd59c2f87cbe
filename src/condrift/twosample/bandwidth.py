"""The median heuristic for the bandwidth of a Gaussian kernel."""

import math

import numpy as np

from condrift._engines import engine
from condrift._typing import FloatArray
from condrift.twosample.kernels import (
    compute_pairwise,
    rescale_points,
    round_to_power_of_two,
    sample_rows_by_hash,
    split_triangle_rows,
)

_MAX_EXACT_ROWS = 4096
_SUBSAMPLE_ROWS = 2048


def compute_median_bandwidth(points: FloatArray) -> float:
    """Return the median distance between two of `points`, shaped (rows,) or (rows, dimensions).

    If that median is 0, return the median of the positive distances, or 1 if there are none.
    Above 4,096 multivariate rows, use a subsample of 2,048 that does not depend on the row order.
    """
    if points.ndim == 1:
        return compute_sorted_median_distance(np.sort(points))
    if len(points) > _MAX_EXACT_ROWS:
        points = sample_rows_by_hash(points, _SUBSAMPLE_ROWS)
    unit = _estimate_distance_unit(points)
    squares = _compute_squared_distances(rescale_points(points, unit))
    zero_count = len(squares) - np.count_nonzero(squares)
    if zero_count == len(squares):
        return 1.0
    rank_sum = len(squares) + (zero_count if zero_count > len(squares) // 2 else 0)
    squares.partition(rank_sum // 2)
    upper_median = squares[rank_sum // 2]
    lower_median = upper_median if rank_sum % 2 else squares[: rank_sum // 2].max()
    return unit * (math.sqrt(lower_median) + math.sqrt(upper_median)) / 2


def compute_sorted_median_distance(values: FloatArray) -> float:
    """Return `compute_median_bandwidth` of sorted univariate `values`, in a few linear passes."""
    pair_count = len(values) * (len(values) - 1) // 2
    if values[0] == values[-1]:
        return 1.0
    if math.isinf(float(values[-1]) - float(values[0])):
        raise ValueError(
            f"the range of the values, {values[0]:g} to {values[-1]:g}, overflows; rescale them"
        )
    median = _select_distances(values, (pair_count - 1) // 2, pair_count // 2)
    if median == 0:
        rank_sum = engine().kernels.count_distances(values, 0.0) + pair_count
        median = _select_distances(values, (rank_sum - 1) // 2, rank_sum // 2)
    return median


def _select_distances(values: FloatArray, lower_rank: int, upper_rank: int) -> float:
    """Return the mean of two adjacent order statistics of the pairwise distances (0-based ranks).

    Both lie in the bracket (low, high]. Each iteration narrows the bracket, by sampling or by
    linear interpolation, until its distances fit in a buffer.
    """
    kernels, capacity = engine().kernels, max(len(values), 4096)
    buffer = np.empty(capacity)
    low, high = -1.0, float(values[-1] - values[0])
    low_count, high_count = 0, len(values) * (len(values) - 1) // 2
    use_interpolation = False
    while math.nextafter(low, math.inf) < high:
        candidate_count = high_count - low_count
        step = -(-candidate_count // capacity)
        if use_interpolation and step > 1:
            estimate = low + (high - low) * ((lower_rank - low_count) / candidate_count)
            margin = (high - low) * max(0.4 / step, 0.005)
            new_low, new_high = estimate - margin, estimate + margin
        else:
            sample = np.sort(buffer[: kernels.sample_distances(values, low, high, step, buffer)])
            index = (lower_rank - low_count) // step
            if step == 1:
                return float(sample[index] / 2 + sample[upper_rank - low_count] / 2)
            radius = math.isqrt(capacity)
            new_low = sample.item(max(index - radius, 0))
            new_high = sample.item(min(index + radius, len(sample) - 1))
        for attempt, limit in enumerate((math.nextafter(new_low, -math.inf), new_high, new_low)):
            has_narrowed = high_count - low_count < candidate_count
            if not low < limit < high or (attempt == 2 and has_narrowed):
                continue  # the third limit is needed only if ties stall the first two
            pair_count = kernels.count_distances(values, limit) if limit >= 0 else 0
            if pair_count <= lower_rank:
                low, low_count = limit, pair_count
            elif pair_count > upper_rank:
                high, high_count = limit, pair_count
            else:
                ranks = lower_rank, upper_rank
                return sum(_select_distances(values, rank, rank) / 2 for rank in ranks)
        use_interpolation = 10 * (high_count - low_count) < candidate_count
    return high


def _compute_squared_distances(points: FloatArray) -> FloatArray:
    """Return the squared distance of each unordered pair, in no particular order."""
    squares = np.empty(len(points) * (len(points) - 1) // 2)
    for row_slice in split_triangle_rows(len(points)):
        block = compute_pairwise(
            points[row_slice], points[: row_slice.stop], 0.0, lower_triangle=True
        )
        begin, end = (index * (index - 1) // 2 for index in (row_slice.start, row_slice.stop))
        middle = begin + len(block) * row_slice.start
        squares[begin:middle].reshape(len(block), row_slice.start)[:] = block[:, : row_slice.start]
        squares[middle:end] = block[:, row_slice.start :][np.tri(len(block), k=-1, dtype=bool)]
    return squares


def _estimate_distance_unit(points: FloatArray) -> float:
    """Return a unit in which typical squared distances neither overflow nor underflow."""
    differences = np.abs(np.diff(points / 2, axis=0)).max(axis=1)
    differences = np.sort(differences[differences > 0])
    return round_to_power_of_two(differences[len(differences) // 2]) if len(differences) else 1.0
