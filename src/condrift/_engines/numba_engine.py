"""The Numba engine: runs the compiled kernels on tiles of draws, in Python threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from condrift._engines import numba_kernels as compiled
from condrift._engines.numpy_kernels import NumpyKernels
from condrift._engines.protocol import SortedSample, Subsets
from condrift._typing import BitArray, Float32Array, FloatArray

_MAX_TILE_WORDS = 2**21
_MAX_TILE_DRAWS = 1024
_MIN_WORK_PER_THREAD = 4_000_000  # rows times panels times draws
_IDENTITY_ORDER = np.empty(0, np.int64)


class NumbaKernels(NumpyKernels):
    """Implements `protocol.Kernels`."""

    instructions = "native"
    encode_bit_planes = staticmethod(compiled.encode_bit_planes)
    compute_pairwise = staticmethod(compiled.compute_pairwise)
    accumulate_kernel_block = staticmethod(compiled.accumulate_kernel_block)
    sum_kernel_by_bin = staticmethod(compiled.sum_kernel_by_bin)
    merge_sorted = staticmethod(compiled.merge_sorted)
    count_distances = staticmethod(compiled.count_distances)
    sample_distances = staticmethod(compiled.sample_distances)

    def sample_masks(self, subsets: Subsets, first_draw: int, workers: int, out: BitArray) -> None:
        def process_tile(masks: BitArray, offset: int) -> None:
            out[offset : offset + len(masks)] = masks

        _process_tiles(subsets, first_draw, len(out), workers, 1, process_tile)

    def compute_subset_sums(
        self,
        table: Float32Array,
        probabilities: FloatArray,
        subsets: Subsets,
        first_draw: int,
        workers: int,
        out: Float32Array,
    ) -> None:
        table = np.ascontiguousarray(table, np.float32)
        expected_sums = np.einsum("cr,r->c", table, probabilities)

        def process_tile(masks: BitArray, offset: int) -> None:
            compiled.compute_subset_sums(table, expected_sums, masks, offset, out)

        work_panels = len(table) // 8 + 1
        _process_tiles(subsets, first_draw, out.shape[1], workers, work_panels, process_tile)

    def compute_matrix_forms(
        self,
        matrix: Float32Array,
        row_effects: FloatArray,
        subsets: Subsets,
        first_draw: int,
        workers: int,
        out: FloatArray,
    ) -> None:
        def process_tile(masks: BitArray, offset: int) -> None:
            compiled.compute_matrix_forms(matrix, row_effects, masks, offset, out)

        _process_tiles(subsets, first_draw, len(out), workers, len(matrix) // 16 + 1, process_tile)

    def compute_gauss_forms(
        self, sample: SortedSample, subsets: Subsets, first_draw: int, workers: int, out: FloatArray
    ) -> None:
        def process_tile(masks: BitArray, offset: int) -> None:
            compiled.compute_gauss_forms(*sample, masks, offset, out)

        _process_tiles(subsets, first_draw, len(out), workers, 1, process_tile)

    def compute_gauss_sums(
        self, sample: SortedSample, members: FloatArray
    ) -> tuple[float, float, float, float]:
        return compiled.compute_gauss_sums(*sample, members)


def _process_tiles(
    subsets: Subsets,
    first_draw: int,
    draw_count: int,
    workers: int,
    work_panels: int,
    callback: Callable[[BitArray, int], None],
) -> None:
    """Call `callback(masks, offset)` for each tile. `work_panels` is the cost per row and draw."""
    seed, row_count, size, planes, order = subsets
    order, word_count = _IDENTITY_ORDER if order is None else order, -(-row_count // 64)
    useful_threads = row_count * work_panels * draw_count // _MIN_WORK_PER_THREAD
    thread_count = max(min(workers, draw_count, useful_threads), 1)
    thread_draws = -(-draw_count // thread_count)
    tile_draws = max(min(_MAX_TILE_WORDS // word_count, _MAX_TILE_DRAWS, thread_draws), 1)

    def run_tile(offset: int) -> None:
        masks = np.empty((min(tile_draws, draw_count - offset), word_count), np.uint64)
        start = first_draw + offset
        compiled.sample_masks(np.uint64(seed), row_count, size, planes, order, start, masks)
        callback(masks, offset)

    offsets = range(0, draw_count, tile_draws)
    if thread_count == 1:
        for offset in offsets:
            run_tile(offset)
    else:
        # Numba's parallel loops are neither fork-safe nor safe for concurrent callers.
        with ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(run_tile, offsets))
