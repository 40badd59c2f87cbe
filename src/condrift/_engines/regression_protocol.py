"""The part of an engine's interface that builds design matrices and fits models."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from condrift._typing import Float32Array, FloatArray, IntArray


class HuberSettings(NamedTuple):
    sd_per_quartile: float  # converts the upper quartile of the absolute residuals to an SD
    min_sd: float
    limit: float  # in SDs
    tolerance: float  # on the squared step length, in variances
    max_iterations: int


class Mixtures(NamedTuple):
    """Groups of alternatives. The blocks of whitened sums come first, then the single sums."""

    block_indices: IntArray  # per whitened sum; the next four arrays are per alternative
    variance_indices: IntArray
    group_indices: IntArray
    gains: Float32Array
    log_weights: Float32Array
    min_variance: float


class RegressionKernels(Protocol):
    """Kernels on (columns, rows) matrices. Overloaded kernels take their dtype from `out`."""

    def compute_inner_products[Real: (np.float32, np.float64)](
        self,
        out: NDArray[Real],
        left: NDArray[Real],
        right: NDArray[Real],
        weights: NDArray[Real] | None,
    ) -> None:
        """Write left diag(weights) rightᵀ."""

    def multiply_matrices[Real: (np.float32, np.float64)](
        self, out: NDArray[Real], left: NDArray[Real], right: NDArray[Real]
    ) -> None:
        """Write left @ right. Trailing zeros in the rows of `left` may be skipped."""

    def invert_cholesky_factor(
        self, matrix: FloatArray, ridge: float | FloatArray, out: FloatArray
    ) -> bool:
        """Write L⁻¹ for L Lᵀ = `matrix` + diag(`ridge`), from the upper triangle of `matrix`.

        Return False, with `out` undefined, if that sum is not positive definite.
        """

    def compute_candidate_sums(
        self,
        candidates: Float32Array,
        probes: Float32Array,
        weights: Float32Array,
        norm_factor: float,
        out: Float32Array,
    ) -> None:
        """Write each candidate's products with the responses, then its residual squared norm.

        `probes` stacks the responses and a basis multiplied by `weights`. The last column of `out`
        is `norm_factor` × the weighted squared norm + 1e-12, minus the part in the basis's span.
        """

    def project_out_column(
        self,
        candidates: Float32Array,
        weights: Float32Array,
        basis: Float32Array,
        probes: Float32Array,
        sums: Float32Array,
    ) -> None:
        """Orthonormalize `basis[-1]` against the rest of `basis`, by one Gram-Schmidt step.

        Set `probes[-1]` to its product with `weights`, and remove its direction from the responses
        in `probes` and from the `sums` of `compute_candidate_sums`.
        """

    def score_candidates(
        self,
        sums: Float32Array,
        responses: Float32Array,
        inflations: Float32Array | None,
        expected_squares: float,
        min_dispersions: FloatArray,
        combinations: Float32Array,
        statistics: Float32Array,
        out: Float32Array,
    ) -> None:
        """Write χ²₁ `statistics` as [response, candidate], and their largest combination to `out`.

        A statistic is a squared product of `sums`, divided by the residual squared norm, by
        `inflations`, and by the response's dispersion: its sum of squares over `expected_squares`,
        at least `min_dispersions` and 1e-20. `combinations` is [combination, response].
        """

    def compute_log_mixtures(
        self,
        whitened: Float32Array,
        singles: Float32Array,
        variances: Float32Array,
        mixtures: Mixtures,
        out: Float32Array,
    ) -> None:
        """Write log Σ exp(gain × square / variance + log weight) per group, as [group, draw].

        An alternative's square is the sum of squares of its block of `whitened`, or the square of
        its row of `singles`. Its variance is 1 + its row of `variances`, at least `min_variance`.
        """

    def iterate_huber(
        self,
        basis: FloatArray,
        y: FloatArray,
        weights: FloatArray | None,
        settings: HuberSettings,
        coefficients: FloatArray,
        fitted: FloatArray,
        residuals: FloatArray,
    ) -> None:
        """Regress winsorized residuals on `basis`, orthonormal under `weights`, until convergence.

        The iteration starts from the least-squares fit of the values that `residuals` holds on
        entry. On return it holds the winsorized residuals.
        """

    def fit_nested_models(
        self,
        basis: FloatArray,
        responses: FloatArray,
        columns: FloatArray,
        ridge: float,
        coefficients: FloatArray,
        variances: FloatArray,
        residuals: FloatArray,
    ) -> None:
        """Regress each response on `columns`, given a prefix of the orthonormal `basis`.

        The last response has the whole basis, each earlier one a row fewer, and each must be
        orthogonal to its prefix. `variances` is the diagonal of the inverse residual Gram matrix.
        """

    def sum_nested_grams(
        self,
        basis: Float32Array,
        columns: Float32Array,
        weights: FloatArray,
        ridge: float,
        out: FloatArray,
    ) -> None:
        """Write the weighted sum of the residual Gram matrices of `columns[1:]` in nested models.

        Each model has a prefix of `basis`, as in `fit_nested_models`, and `columns[0]`, whose
        coefficient has the penalty `ridge`.
        """

    def optimize_box(
        self,
        ranks: IntArray,
        gains: FloatArray,
        face_penalty: float,
        min_improvement: float,
        max_moves: int,
        box: IntArray,
    ) -> int:
        """Maximize the `gains` of the rows inside `box`, minus `face_penalty` per bounded face.

        `box` is [lower or upper, feature], as half-open ranges of `ranks`. Each move sets the best
        range of the one feature that improves most. Return the number of moves.
        """

    def summarize_features(self, ordered: FloatArray, out: FloatArray) -> None:
        """Write evenly spaced quantiles and three statistics of each sorted row, ignoring NaN.

        The statistics are the number of values; the frequency of the maximum if there are two
        distinct values; and, if the third quantiles from both ends tie, the median nonzero distance
        from that value. Whatever does not apply is 0.
        """

    def build_candidate_terms(
        self, axes: Float32Array, knots: Float32Array, crossed: Float32Array, out: Float32Array
    ) -> None:
        """Write the squares and cubes of `axes`, their steps, and all pair products of `crossed`.

        `knots` is [knot, axis], and a step is the indicator of axis > knot.
        """

    def build_subgroup_indicators(
        self,
        features: Float32Array,
        cut_points: Float32Array,
        quadrant_features: IntArray,
        flags: IntArray,
        out: Float32Array,
    ) -> None:
        """Write indicators of tails, of quadrants, of indicator > 0, and of features[flags] < 0.

        `features` starts with the numeric ones. `cut_points` is [tail, numeric feature], with the
        lower tails in its first half. Quadrants are [first sign, second sign, pair of features].
        """

    def standardize_features(
        self, values: FloatArray, encoding: FloatArray, numeric_count: int, out: FloatArray
    ) -> None:
        """Write (x - center) / scale for each row (feature, center, scale, marked) of `encoding`.

        In the first `numeric_count` columns x is values[feature], with NaN replaced by center. In
        the others it is the indicator of values[feature] == marked, where NaN equals NaN.
        """

    def argsort_columns(
        self, columns: Float32Array, tie_order: IntArray, resolution: float, out: IntArray
    ) -> None:
        """Write the argsort of floor(column / `resolution`), with ties in the order of `tie_order`.

        The quotients are clipped to the range of 32-bit integers.
        """

    def sum_squared_windows(
        self, responses: Float32Array, orders: IntArray, stride: int, out: FloatArray
    ) -> None:
        """Write the sum of squared window sums of response[order], as [response, order].

        Windows have 2 × `stride` rows, and start `stride` rows apart.
        """

    def sum_squared_groups(
        self, responses: FloatArray, codes: IntArray, code_count: int, out: FloatArray
    ) -> None:
        """Write Σ (group sum)² / (group size) as [response, grouping], for each row of `codes`.

        An additional last row of `out` gets the number of nonempty groups.
        """
