"""The MMD from a full kernel matrix."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from condrift._engines import engine
from condrift._engines.protocol import Subsets
from condrift._typing import FloatArray
from condrift.twosample.statistic import DRAW_ACCURACY, ROUNDING_ERROR, MMDStatistic


class DenseMMD(MMDStatistic):
    """The MMD from row blocks of a kernel matrix, each ending at its last row's diagonal element.

    `generate_blocks` is called once or twice. `max_element` is the magnitude of the largest kernel
    value. With `store_matrix=False`, memory is linear in the row count and there are no draws.
    """

    def __init__(
        self,
        generate_blocks: Callable[[], Iterable[FloatArray]],
        first_size: int,
        second_size: int,
        *,
        max_element: float = 1.0,
        store_matrix: bool = True,
    ) -> None:
        super().__init__(first_size, second_size)
        row_count, accumulate_block = self.row_count, engine().kernels.accumulate_kernel_block
        contrast = self._build_indicator() - self.centering
        self._matrix = np.empty((row_count, row_count) if store_matrix else (0, 0), np.float32)
        row_sums, quadratic_form, square_sum, offset = np.zeros(row_count), 0.0, 0.0, None
        for block in generate_blocks():
            if offset is None:
                # MMD² is invariant to a constant; subtracting one preserves float32 precision.
                offset = np.sort(block[-1, :-1]).item((block.shape[1] - 1) // 2)
            block_sums = accumulate_block(block, offset, contrast, row_sums, self._matrix)
            quadratic_form, square_sum = quadratic_form + block_sums[0], square_sum + block_sums[1]
        kernel_sum = float(row_sums.sum())
        self.statistic = self.factor * (quadratic_form + self._compute_centering_term(kernel_sum))
        squared_row_sums = float(np.square(row_sums).sum())
        self.null_sd = self._compute_null_sd(kernel_sum, squared_row_sums, square_sum)
        self.work_per_draw = row_count * (row_count // 16 + 1)
        self._row_effects = (row_sums - kernel_sum / (2 * (row_count - 1))) / (row_count - 2)
        # Elements were rounded to float32 before centering, which large row effects make inexact.
        float32_error = 1e-6 * self.factor * self.subset_size * math.sqrt(square_sum) / row_count
        if store_matrix and offset is not None and 0 < DRAW_ACCURACY * self.null_sd < float32_error:
            self._store_centered_matrix(generate_blocks(), self._row_effects + offset / 2)
            float32_error = DRAW_ACCURACY * self.null_sd
        self.rounding = ROUNDING_ERROR * max_element + float32_error

    def _store_centered_matrix(self, blocks: Iterable[FloatArray], row_effects: FloatArray) -> None:
        for block in blocks:
            start, stop = block.shape[1] - len(block), block.shape[1]
            effects = row_effects[start:stop, None] + row_effects[:stop]
            self._matrix[start:stop, :stop] = np.tril(block, start - 1) - effects
        self._row_effects = np.zeros(self.row_count)

    def _compute_draws(
        self, subsets: Subsets, first_draw: int, workers: int, out: FloatArray
    ) -> None:
        engine().kernels.compute_matrix_forms(
            self._matrix, self._row_effects, subsets, first_draw, workers, out
        )
        out *= self.factor
