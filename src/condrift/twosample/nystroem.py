"""The MMD of large multivariate samples, from Nyström features summed over random bins of rows.

The rows of each sample are assigned at random to bins of equal size, and a permutation moves whole
bins (Domingo-Enrich, Dwivedi and Mackey's cheap permutation test). The rows of a sample that do not
fill a bin enter every draw with their observed label. The permutations thus form a subgroup of all
row permutations, and the landmarks do not depend on the labels, so the level is exact.

Let u and v be the two samples' sums of features, centered at the mean of the full bins. The
statistic is the MMD² over the pairs of rows in different bins:

    (|u|² - Σ|bin of u|²) / pairs_u + (|v|² - Σ|bin of v|²) / pairs_v - 2 u'v / (size_u size_v).
"""

lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np

from condrift._engines import engine
from condrift._engines.protocol import Subsets
from condrift._typing import Float32Array, FloatArray, IntArray
from condrift.twosample.kernels import (
    compute_pairwise,
    normalize_bandwidth,
    sample_rows_by_hash,
    split_rows,
)
from condrift.twosample.statistic import MMDStatistic

_LANDMARK_COUNT = 256  # a multiple of the tile width of `compute_pairwise`
_JITTER = 1e-10  # added to the diagonal of the landmarks' kernel matrix, which can be singular
_MIN_BIN_COUNT = 512  # of both samples together; power is lost in proportion to its inverse
_MIN_BINS_PER_SAMPLE = 8  # enough for more distinct splits than the limit on n_resamples
_MAX_BLOCK_ROWS, _MAX_BLOCK_BINS = 8192, 256  # per kernel call; bounds its time and memory
_ROUNDING_PER_BIN = 4e-9  # relative error of a float32 sum, which gains a term every 32 bins


class NystroemMMD(MMDStatistic):
    """The MMD of the first `first_size` rows of `points` and the rest. `seed` assigns the bins.

    The attributes of the base class count bins, not rows. Sums are divided by the bin size.
    """

    approximate = True

    def __init__(
        self, points: FloatArray, first_size: int, bandwidth: float, seed: int, workers: int
    ) -> None:
        bins, remainders = _assign_bins(first_size, len(points), seed)
        bin_size, bin_counts = bins[0].shape[1], [len(sample_bins) for sample_bins in bins]
        super().__init__(*bin_counts)
        feature_map = _FeatureMap(points, bandwidth)
        self._table = feature_map.build_table(np.concatenate(bins), workers)
        features = self._table[:-1]
        center = features.mean(axis=1, dtype=np.float64)
        features -= center[:, None].astype(np.float32)
        squared_norms = np.einsum("cb,cb->b", features, features).astype(np.float64)
        trace = float(squared_norms.sum())

        # With t the sum of the selected bins, u = t + fixed_sums[0] and v = fixed_sums[1] - t.
        fractions = np.array([len(indices) / bin_size for indices in remainders])
        remainder_sums = [feature_map.sum_features(indices[None]) for indices in remainders]
        fixed_sums = np.hstack(remainder_sums).T / bin_size - np.outer(fractions, center)
        sample_sizes = bin_counts + fractions
        weights = 1 / (sample_sizes**2 - bin_counts - fractions**2)
        cross_weight = 1 / float(sample_sizes.prod())
        self.factor = float(weights.sum()) + 2 * cross_weight
        slopes = (weights + cross_weight) * [2, -2] @ fixed_sums
        linear_terms = slopes.astype(np.float32) @ features
        self._table[-1] = linear_terms - (weights[0] - weights[1]) * squared_norms

        # The engine subtracts each column's expected sum, which is 0 for the centered features.
        self._probability = self.subset_size / self.row_count
        self._offset = self._probability * self._table[-1].sum(dtype=np.float64)
        self._offset -= weights[1] * trace + 2 * cross_weight * (fixed_sums[0] @ fixed_sums[1])
        contrast = (self._build_indicator() - self._probability).astype(np.float32)
        gram, observed_sums = np.zeros((len(features), len(features))), np.zeros(len(self._table))
        for block in split_rows(self.row_count, 1024):  # limits the length of float32 sums
            gram += features[:, block] @ features[:, block].T
            observed_sums += self._table[:, block] @ contrast[block]
        self.statistic = self._compute_statistics(observed_sums[:, None]).item()

        # Off the diagonal, each row of the centered kernel sums to minus its diagonal element.
        diagonal_squares = float(np.square(squared_norms).sum())
        square_sum = float(np.square(gram).sum()) - diagonal_squares
        self.null_sd = self._compute_null_sd(-trace, diagonal_squares, square_sum)
        # |t|² and the squared norms are summed separately, and nearly cancel for a narrow kernel.
        magnitude = self.factor * (trace * self._probability + float(squared_norms.max()))
        self.rounding += magnitude * (1e-5 + _ROUNDING_PER_BIN * self.row_count)
        self.work_per_draw = self._table.size // 8 + 8 * self.row_count

    def _compute_draws(
        self, subsets: Subsets, first_draw: int, workers: int, out: FloatArray
    ) -> None:
        sums = np.empty((len(self._table), len(out)), np.float32)
        probabilities = np.full(self.row_count, self._probability)
        engine().kernels.compute_subset_sums(
            self._table, probabilities, subsets, first_draw, workers, sums
        )
        out[:] = self._compute_statistics(sums)

    def _compute_statistics(self, sums: FloatArray | Float32Array) -> FloatArray:
        # With one contiguous row per draw, the summation order does not depend on the draw count.
        squared_norms = np.square(sums[:-1].T, order="C").sum(axis=1).astype(np.float64)
        statistics: FloatArray = self.factor * squared_norms + sums[-1] + self._offset
        return statistics


class _FeatureMap:
    """Nyström features of `points`, minus those of the landmarks' mean to preserve precision."""

    def __init__(self, points: FloatArray, bandwidth: float) -> None:
        self._points, self._gamma = normalize_bandwidth(points, bandwidth)
        self._landmarks = sample_rows_by_hash(self._points, _LANDMARK_COUNT)
        kernel = compute_pairwise(self._landmarks, self._landmarks, self._gamma)
        self._mean_kernel = kernel.mean(axis=0)
        factor = np.linalg.cholesky(kernel + _JITTER * np.eye(_LANDMARK_COUNT))
        self._whitening = np.linalg.inv(factor)

    def build_table(self, bins: IntArray, workers: int) -> Float32Array:
        """Return the mean features of `bins` as [feature, bin], followed by one undefined row."""
        table = np.empty((_LANDMARK_COUNT + 1, len(bins)), np.float32)

        def fill_block(block: slice) -> None:
            table[:-1, block] = self.sum_features(bins[block]) / bins.shape[1]

        blocks = split_rows(len(bins), min(-(-_MAX_BLOCK_ROWS // bins.shape[1]), _MAX_BLOCK_BINS))
        if workers == 1:
            for block in blocks:
                fill_block(block)
        else:
            with ThreadPoolExecutor(workers) as pool:
                list(pool.map(fill_block, blocks))
        return table

    def sum_features(self, bins: IntArray) -> FloatArray:
        """Return the feature sums of `bins` as [feature, bin]. Only the sums are whitened."""
        sums = np.empty((len(bins), _LANDMARK_COUNT))
        engine().kernels.sum_kernel_by_bin(self._points, bins, self._landmarks, self._gamma, sums)
        sums -= bins.shape[1] * self._mean_kernel
        return self._whitening @ sums.T


def _assign_bins(
    first_size: int, row_count: int, seed: int
) -> tuple[list[IntArray], list[IntArray]]:
    """Return each sample's row indices as [bin, position], and its rows that fill no bin.

    The smaller sample comes first.
    """
    rng = np.random.default_rng(seed)
    samples = [rng.permutation(first_size), first_size + rng.permutation(row_count - first_size)]
    samples.sort(key=len)
    bin_size = max(min(row_count // _MIN_BIN_COUNT, len(samples[0]) // _MIN_BINS_PER_SAMPLE), 1)
    bins = [
        indices[: len(indices) - len(indices) % bin_size].reshape(-1, bin_size)
        for indices in samples
    ]
    return bins, [indices[binned.size :] for indices, binned in zip(samples, bins, strict=True)]
