"""The interface of an engine: array kernels that write to the caller's buffers."""

from typing import NamedTuple, Protocol

from condrift._engines.regression_protocol import RegressionKernels
from condrift._typing import BitArray, Float32Array, FloatArray, IntArray


class Subsets(NamedTuple):
    """A sequence of random subsets of the rows. Each depends only on `seed` and its draw index."""

    seed: int
    row_count: int
    size: int  # exact size of each subset, or -1 for independent Bernoulli draws
    planes: BitArray  # [word, digit]: bit planes of the probabilities; length 1 is broadcast
    order: IntArray | None  # the source row of each output position


class SortedSample(NamedTuple):
    """Sorted values under a Gaussian kernel. `box_width` and `cutoff_radius` are in bandwidths."""

    values: FloatArray
    bandwidth: float
    box_width: float
    cutoff_radius: float  # pairs at a larger distance may be omitted
    centering: float  # the contrast of a subset with indicator s is s - centering


class Kernels(RegressionKernels, Protocol):
    """Kernels that take `subsets` fill `out` with consecutive draws, from index `first_draw`."""

    @property
    def instructions(self) -> str: ...

    def encode_bit_planes(
        self, probabilities: FloatArray, rounded: FloatArray, out: BitArray
    ) -> None:
        """Round `probabilities` to `out.shape[1]` binary digits, below 1, and write the planes."""

    def sample_masks(self, subsets: Subsets, first_draw: int, workers: int, out: BitArray) -> None:
        """For tests only: write the subsets as bit masks, [draw, word]."""

    def compute_subset_sums(
        self,
        table: Float32Array,
        probabilities: FloatArray,
        subsets: Subsets,
        first_draw: int,
        workers: int,
        out: Float32Array,
    ) -> None:
        """Write Σ table[column, row] (indicator[row] - probabilities[row]) as [column, draw]."""

    def accumulate_kernel_block(
        self,
        block: FloatArray,
        offset: float,
        contrast: FloatArray,
        row_sums: FloatArray,
        out: Float32Array,
    ) -> tuple[float, float]:
        """Return one block's terms of c'Kc and ΣK², for K = kernel - `offset` with a zero diagonal.

        `block` holds the last `len(block)` rows of a leading square submatrix of the symmetric
        kernel. Its elements below the diagonal are added to `row_sums`, and are copied to the same
        indices of `out` unless `out` is empty.
        """

    def compute_matrix_forms(
        self,
        matrix: Float32Array,
        row_effects: FloatArray,
        subsets: Subsets,
        first_draw: int,
        workers: int,
        out: FloatArray,
    ) -> None:
        """Write s'Ks for each indicator s, with K[i, j] = matrix[i, j] - row_effects[[i, j]].sum().

        K is symmetric with a zero diagonal; only the strict lower triangle of `matrix` is read.
        """

    def compute_gauss_forms(
        self, sample: SortedSample, subsets: Subsets, first_draw: int, workers: int, out: FloatArray
    ) -> None:
        """Write c'Kc for each subset's contrast c. `sample.box_width` sets the accuracy."""

    def compute_gauss_sums(
        self, sample: SortedSample, members: FloatArray
    ) -> tuple[float, float, float, float]:
        """Return c'Kc for the sorted subset `members`, ΣK, the sum of squared row sums, and ΣK²."""

    def compute_pairwise(
        self,
        points: FloatArray,
        others: FloatArray,
        gamma: float,
        lower_triangle: bool,
        out: FloatArray,
    ) -> None:
        """Write exp(-gamma d) for squared distances d as [point, other], or d if `gamma` is 0.

        With `lower_triangle`, `points` are the last rows of `others`, and only the elements below
        the diagonal are defined.
        """

    def sum_kernel_by_bin(
        self,
        points: FloatArray,
        bins: IntArray,
        landmarks: FloatArray,
        gamma: float,
        out: FloatArray,
    ) -> None:
        """Write Σ exp(-gamma |point - landmark|²) over points[bins[bin]], as [bin, landmark]."""

    def merge_sorted(self, a: FloatArray, b: FloatArray, out: FloatArray) -> None:
        """Merge two sorted arrays."""

    def count_distances(self, values: FloatArray, limit: float) -> int:
        """Return the number of pairs of sorted `values` whose distance is at most `limit`."""

    def sample_distances(
        self, values: FloatArray, low: float, high: float, step: int, out: FloatArray
    ) -> int:
        """Write every `step`-th distance in (low, high] of sorted `values`; return their count."""
