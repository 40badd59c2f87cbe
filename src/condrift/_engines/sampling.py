"""Random subsets of rows, identical on both engines, and the sums of a table over them."""

from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from condrift._engines import engine
from condrift._engines.protocol import Subsets
from condrift._typing import BitArray, Float32Array, FloatArray

# Rows times draws times panels of eight columns: about 50 ms in the C++ core.
_MAX_WORK_PER_CALL = 2**29
_PROBABILITY_DIGITS = 12


class SubsetSampler(NamedTuple):
    """A sequence of random subsets, with the inclusion probability of each row."""

    subsets: Subsets
    probabilities: FloatArray

    @classmethod
    def from_subset_size(cls, row_count: int, size: int, seed: int) -> Self:
        """Sample uniformly from the subsets of `size` rows."""
        subsets = build_uniform_subsets(row_count, size, seed)
        return cls(subsets, np.full(row_count, size / row_count))

    @classmethod
    def from_probabilities(cls, probabilities: FloatArray, seed: int) -> Self:
        """Include rows independently, with `probabilities` rounded to multiples of 1/4096 below 1.

        A draw consumes one random bit per row and significant binary digit.
        """
        row_count = len(probabilities)
        rounded = np.empty(row_count)
        planes = np.empty((-(-row_count // 64), _PROBABILITY_DIGITS), np.uint64)
        engine().kernels.encode_bit_planes(probabilities, rounded, planes)
        return cls(Subsets(seed, row_count, -1, planes, None), rounded)


def compute_centered_sums(
    table: Float32Array, sampler: SubsetSampler, first_draw: int, draw_count: int, workers: int
) -> Float32Array:
    """Return Σ table[column, row] (indicator[row] - probability[row]) as [column, draw]."""
    kernels, chunks = engine().kernels, []
    subsets, probabilities = sampler
    chunk_size = compute_chunk_size(table.size // 8 + table.shape[1], workers)
    for start in range(0, draw_count, chunk_size):
        out = np.empty((len(table), min(chunk_size, draw_count - start)), np.float32)
        kernels.compute_subset_sums(table, probabilities, subsets, first_draw + start, workers, out)
        chunks.append(out)
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks, axis=1)


def compute_chunk_size(work_per_draw: int, workers: int) -> int:
    """Return a number of draws per kernel call that keeps KeyboardInterrupt responsive."""
    return max(_MAX_WORK_PER_CALL // work_per_draw, 8) * min(workers, 8)


def build_uniform_subsets(row_count: int, size: int, seed: int) -> Subsets:
    return Subsets(seed, row_count, size, _select_proposal_planes(row_count, size), None)


@lru_cache(maxsize=1024)
def _select_proposal_planes(row_count: int, size: int) -> BitArray:
    """Return the bit planes of the Bernoulli probability that minimizes the cost of a draw.

    A draw samples each row independently, then flips random rows until the subset has `size` rows.
    More digits in the probability consume more random words, and leave fewer rows to flip.
    """

    def estimate_cost(proposal: tuple[int, int]) -> float:
        digit_count, numerator = proposal
        probability = numerator / 2**digit_count
        surplus = probability * row_count - size
        mean_excess = 0.4 * (row_count * probability * (1 - probability)) ** 0.5
        removals = max(surplus + mean_excess / 2, mean_excess - max(-surplus, 0) / 2, 0)
        removals *= numerator > 0
        insertions = max(removals - surplus, 0)
        attempts = removals * row_count / max(size, 1)
        attempts += insertions * row_count / max(row_count - size, 1)
        return float(digit_count * row_count / 64 + 8 * attempts)

    proposals = [
        (digit_count, min(round(size / row_count * 2**digit_count), 2**digit_count - 1))
        for digit_count in range(11)
    ]
    digit_count, numerator = min(proposals, key=estimate_cost)
    planes = [(numerator >> digit & 1) * (2**64 - 1) for digit in range(digit_count)]
    return np.array([planes], np.uint64)
