"""The unbiased MMD² and the moments of its permutation null, from sums of a kernel matrix.

Let s be the indicator of one sample, and K̃ the kernel matrix with a zero diagonal, centered so that
every row sums to zero (U-centering). Then MMD² = factor · s'K̃s, and its permutation mean is 0.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from condrift._engines.protocol import Subsets
from condrift._engines.sampling import build_uniform_subsets, compute_chunk_size
from condrift._typing import FloatArray

DRAW_ACCURACY = 1e-4  # in standard deviations of the null
ROUNDING_ERROR = 1e-13  # of a statistic, for kernel values up to 1
_REORDERING_WORK_PER_ROW = 16  # in the units of `work_per_draw`


class MMDStatistic(ABC):
    """The MMD² of two samples under one kernel. A draw selects the rows of the smaller sample.

    Attributes:
        statistic: The observed MMD².
        null_sd: The standard deviation of the null, or 0 if it is below the rounding error.
        approximate: Whether the kernel is a low-rank approximation.
        rounding: A bound on the rounding error of `statistic` and of each draw.
        work_per_draw: The cost of a draw, in rows times panels of eight columns.
    """

    statistic: float
    null_sd: float
    approximate = False
    rounding = ROUNDING_ERROR

    def __init__(self, first_size: int, second_size: int) -> None:
        m, n = min(first_size, second_size), max(first_size, second_size)
        self.subset_size, self.row_count = m, m + n
        self._subset_rows = slice(m) if first_size == m else slice(n, None)
        self.factor = 1 / (m * (m - 1)) + 1 / (n * (n - 1)) + 2 / (m * n)
        self.centering = (m - 1) / (m + n - 2)
        self.work_per_draw = self.row_count

    @property
    def tolerance(self) -> float:
        """The maximum error of a draw."""
        return max(DRAW_ACCURACY * self.null_sd, self.rounding)

    def sample_null(
        self, draw_count: int, seed: int, workers: int, shared: bool = False
    ) -> FloatArray:
        """Return null draws. With `shared`, all statistics of the same rows use the same splits."""
        subsets = build_uniform_subsets(self.row_count, self.subset_size, seed)
        work_per_draw, out = self.work_per_draw, np.empty(draw_count)
        if shared:
            subsets = self._map_from_input_order(subsets)
            work_per_draw += _REORDERING_WORK_PER_ROW * self.row_count
        chunk_size = compute_chunk_size(work_per_draw, workers)
        for start in range(0, draw_count, chunk_size):
            self._compute_draws(subsets, start, workers, out[start : start + chunk_size])
        return out

    @abstractmethod
    def _compute_draws(
        self, subsets: Subsets, first_draw: int, workers: int, out: FloatArray
    ) -> None: ...

    def _map_from_input_order(self, subsets: Subsets) -> Subsets:
        return subsets

    def _build_indicator(self) -> FloatArray:
        """Return the indicator of the smaller sample, in input order."""
        indicator = np.zeros(self.row_count)
        indicator[self._subset_rows] = 1
        return indicator

    def _compute_centering_term(self, kernel_sum: float) -> float:
        """Return s'K̃s - c'Kc for c = s - centering, where K has a zero diagonal."""
        m, n = self.subset_size, self.row_count
        return kernel_sum * self.centering * (n - m - 1) / ((n - 1) * (n - 2))

    def _compute_null_sd(
        self, kernel_sum: float, squared_row_sums: float, square_sum: float
    ) -> float:
        """Return the null's standard deviation from ΣK, Σ(row sum)² and ΣK², without diagonal."""
        m, n = self.subset_size, self.row_count
        centered_squares = (
            square_sum - 2 * squared_row_sums / (n - 2) + kernel_sum**2 / ((n - 1) * (n - 2))
        )
        if centered_squares <= 1e-10 * square_sum:
            return 0.0
        pair_fraction = math.perm(m, 2) * math.perm(n - m, 2) / math.perm(n, 4)
        return self.factor * math.sqrt(2 * centered_squares * pair_fraction)
