"""The univariate MMD in linear time and memory, by a fast Gauss transform."""

import math
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np

from condrift._engines import engine
from condrift._engines.protocol import SortedSample, Subsets
from condrift._typing import FloatArray
from condrift.twosample.bandwidth import compute_sorted_median_distance
from condrift.twosample.statistic import MMDStatistic

# In bandwidths. At this box width, 16 nodes interpolate the kernel and its square to rounding.
_EXACT_BOX_WIDTH, _EXACT_CUTOFF_RADIUS = 1.2, 8.5
_MIN_BOX_WIDTH = 0.1
# The interpolation error with 8 nodes is this constant times box_width**8.
_INTERPOLATION_ERROR = 8e-8
# A draw meets its tolerance while its contrast's squared norm is at most this times the mean.
_MAX_CONTRAST_NORM_RATIO = 30
_MIN_PARALLEL_SORT_ROWS = 30_000


class UnivariateMMD(MMDStatistic):
    """The MMD of univariate samples `a` and `b`. `bandwidth=None` selects the median heuristic."""

    def __init__(
        self, a: FloatArray, b: FloatArray, bandwidth: float | None, workers: int = 1
    ) -> None:
        super().__init__(len(a), len(b))
        self._samples = a, b
        row_count, subset_size, centering = self.row_count, self.subset_size, self.centering
        kernels, values = engine().kernels, np.empty(row_count)
        subset_values, other_values = _sort_samples(a, b, workers)
        kernels.merge_sorted(subset_values, other_values, values)
        if bandwidth is None:
            bandwidth = compute_sorted_median_distance(values)
        exact = SortedSample(values, bandwidth, _EXACT_BOX_WIDTH, _EXACT_CUTOFF_RADIUS, centering)
        quadratic_form, kernel_sum, squared_row_sums, square_sum = kernels.compute_gauss_sums(
            exact, subset_values
        )

        # The engine's sums include the diagonal, where the kernel is 1.
        other_size = row_count - subset_size
        diagonal_form = subset_size * (1 - centering) ** 2 + other_size * centering**2
        self._offset = self._compute_centering_term(kernel_sum - row_count) - diagonal_form
        self.statistic = self.factor * (quadratic_form + self._offset)
        self.null_sd = 0.0
        if square_sum - row_count > 1e-10 * row_count:
            self.null_sd = self._compute_null_sd(
                kernel_sum - row_count,
                squared_row_sums - 2 * kernel_sum + row_count,
                square_sum - row_count,
            )

        mean_squared_norm = 1 / subset_size + 1 / other_size
        max_error = self.tolerance / (_MAX_CONTRAST_NORM_RATIO * mean_squared_norm)
        box_width = max((max_error / _INTERPOLATION_ERROR) ** (1 / 8), _MIN_BOX_WIDTH)
        cutoff_radius = min(math.sqrt(-2 * math.log(max_error)), _EXACT_CUTOFF_RADIUS)
        self._sample = SortedSample(values, bandwidth, box_width, cutoff_radius, centering)
        value_range = (values.item(-1) - values.item(0)) / bandwidth
        box_count = min(row_count / 8, value_range / box_width + 3)
        self.work_per_draw = int(row_count + 8 * box_count * cutoff_radius / box_width)

    def _compute_draws(
        self, subsets: Subsets, first_draw: int, workers: int, out: FloatArray
    ) -> None:
        engine().kernels.compute_gauss_forms(self._sample, subsets, first_draw, workers, out)
        out += self._offset
        out *= self.factor

    def _map_from_input_order(self, subsets: Subsets) -> Subsets:
        return subsets._replace(order=np.argsort(np.concatenate(self._samples), kind="stable"))


def _sort_samples(a: FloatArray, b: FloatArray, workers: int) -> tuple[FloatArray, FloatArray]:
    """Return both samples sorted, the smaller one first."""
    smaller_sample, larger_sample = (a, b) if len(a) <= len(b) else (b, a)
    if workers == 1 or len(smaller_sample) < _MIN_PARALLEL_SORT_ROWS:
        return np.sort(smaller_sample), np.sort(larger_sample)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(np.sort, smaller_sample)
        larger_sample = np.sort(larger_sample)
        return future.result(), larger_sample
