"""The regression kernels in NumPy and SciPy.

The Numba engine uses them at every size, since BLAS needs no compilation. The C++ engine uses the
matrix routines for large operands.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.linalg.lapack import dpotrf, dtrtri

from condrift._engines.regression_protocol import HuberSettings, Mixtures
from condrift._typing import Float32Array, FloatArray, IntArray


class NumpyKernels:
    """Implements `regression_protocol.RegressionKernels`."""

    def compute_inner_products[Real: (np.float32, np.float64)](
        self,
        out: NDArray[Real],
        left: NDArray[Real],
        right: NDArray[Real],
        weights: NDArray[Real] | None,
    ) -> None:
        if weights is not None and left is right and not (weights < 0).any():
            # This form keeps the symmetric BLAS routine.
            left = right = left * np.sqrt(weights)
        elif weights is not None:
            left = left * weights
        np.matmul(left, right.T, out)

    def multiply_matrices[Real: (np.float32, np.float64)](
        self, out: NDArray[Real], left: NDArray[Real], right: NDArray[Real]
    ) -> None:
        np.matmul(left, right, out)

    def invert_cholesky_factor(
        self, matrix: FloatArray, ridge: float | FloatArray, out: FloatArray
    ) -> bool:
        if not len(matrix):
            return True
        out[:] = matrix.T
        out.ravel()[:: len(out) + 1] += ridge
        upper, error_code = dpotrf(out.T, overwrite_a=True)
        if error_code or np.isnan(upper.item(-1)):
            return False
        out[:] = dtrtri(upper, overwrite_c=True)[0].T
        return True

    def compute_candidate_sums(
        self,
        candidates: Float32Array,
        probes: Float32Array,
        weights: Float32Array,
        norm_factor: float,
        out: Float32Array,
    ) -> None:
        products, response_count = candidates @ probes.T, out.shape[1] - 1
        out[:, :-1], overlaps = products[:, :response_count], products[:, response_count:]
        squared_norms = np.square(candidates).dot(weights)
        out[:, -1] = squared_norms * norm_factor + 1e-12 - np.vecdot(overlaps, overlaps)

    def project_out_column(
        self,
        candidates: Float32Array,
        weights: Float32Array,
        basis: Float32Array,
        probes: Float32Array,
        sums: Float32Array,
    ) -> None:
        direction, responses = basis[-1], probes[: sums.shape[1] - 1]
        direction -= probes[len(responses) : -1].dot(direction).dot(basis[:-1])
        direction /= (float(np.square(direction).dot(weights)) + 1e-20) ** 0.5
        probes[-1] = direction * weights
        coefficients, overlaps = responses.dot(direction), candidates.dot(probes[-1])
        responses -= np.outer(coefficients, probes[-1])
        sums[:, :-1] -= np.outer(overlaps, coefficients)
        sums[:, -1] -= overlaps * overlaps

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
        dispersions = np.vecdot(responses, responses).astype(np.float64) / expected_squares
        dispersions = np.maximum(dispersions, np.maximum(min_dispersions, 1e-20))
        statistics[:] = np.square(sums.T[:-1]) / sums.T[-1] / dispersions[:, None]
        if inflations is not None:
            statistics /= inflations
        combinations.dot(statistics).max(axis=0, out=out)

    def compute_log_mixtures(
        self,
        whitened: Float32Array,
        singles: Float32Array,
        variances: Float32Array,
        mixtures: Mixtures,
        out: Float32Array,
    ) -> None:
        membership = (
            np.arange(len(mixtures.gains) - len(singles))[:, None] == mixtures.block_indices
        )
        exponents = np.concatenate([membership.dot(np.square(whitened)), np.square(singles)])
        exponents /= np.maximum(variances + 1, mixtures.min_variance)[mixtures.variance_indices]
        exponents *= mixtures.gains[:, None]
        exponents += mixtures.log_weights[:, None]
        for group in range(len(out)):
            members = exponents[mixtures.group_indices == group]
            maxima = members.max(axis=0)
            # The floor avoids subnormal numbers, which are slow.
            out[group] = maxima + np.log(np.exp(np.maximum(members - maxima, -80)).sum(axis=0))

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
        weighted_basis, rank = basis if weights is None else basis * weights, 3 * len(y) // 4
        coefficients[:] = weighted_basis.dot(residuals)
        for iteration in range(settings.max_iterations + 1):
            residuals[:] = y - coefficients.dot(basis, fitted)
            quartile = np.partition(np.abs(residuals), rank).item(rank)
            sd = max(quartile * settings.sd_per_quartile, settings.min_sd)
            residuals.clip(-settings.limit * sd, settings.limit * sd, residuals)
            step = weighted_basis.dot(residuals)
            if (
                step.dot(step) < settings.tolerance * sd * sd
                or iteration == settings.max_iterations
            ):
                return
            coefficients += step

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
        overlaps = columns.dot(basis.T)
        for model, (size, gram) in enumerate(
            _generate_nested_grams(columns, overlaps, len(responses))
        ):
            inverse = np.linalg.inv(gram + ridge * np.eye(len(gram)))
            coefficients[model] = inverse.dot(columns.dot(responses[model]))
            variances[model] = inverse.diagonal()
            projection = coefficients[model].dot(overlaps[:, :size]).dot(basis[:size])
            residuals[model] = responses[model] - coefficients[model].dot(columns) + projection

    def sum_nested_grams(
        self,
        basis: Float32Array,
        columns: Float32Array,
        weights: FloatArray,
        ridge: float,
        out: FloatArray,
    ) -> None:
        out[:] = 0
        grams = _generate_nested_grams(columns, columns.dot(basis.T), len(weights))
        for weight, (_, gram) in zip(weights, grams, strict=True):
            out += weight * (gram[1:, 1:] - gram[1:, :1] * gram[:1, 1:] / (gram[0, 0] + ridge))

    def optimize_box(
        self,
        ranks: IntArray,
        gains: FloatArray,
        face_penalty: float,
        min_improvement: float,
        max_moves: int,
        box: IntArray,
    ) -> int:
        feature_count, row_count = ranks.shape
        features, sums = np.arange(feature_count), np.zeros((feature_count, row_count + 1))
        codes = (ranks + row_count * features[:, None]).ravel()
        for move in range(max_moves):
            is_inside = (ranks >= box[0, :, None]) & (ranks < box[1, :, None])
            is_inside_others = is_inside.sum(axis=0) - is_inside == feature_count - 1
            totals = np.bincount(codes, (is_inside_others * gains).ravel(), codes.size)
            np.cumsum(totals.reshape(ranks.shape), axis=1, out=sums[:, 1:])
            start_costs, end_gains = sums + face_penalty, sums - face_penalty
            start_costs[:, 0], end_gains[:, -1] = 0, sums[:, -1]
            values = end_gains - np.minimum.accumulate(start_costs, axis=1)
            improvements = (
                values.max(axis=1) - end_gains[features, box[1]] + start_costs[features, box[0]]
            )
            if not improvements[feature := improvements.argmax()] >= min_improvement:
                return move
            end = values[feature].argmax()
            box[:, feature] = start_costs[feature, : end + 1].argmin(), end
        return max_moves

    def summarize_features(self, ordered: FloatArray, out: FloatArray) -> None:
        out[:], step_count = 0, out.shape[1] - 4
        for values, summary in zip(ordered, out, strict=True):
            if not len(values := values[: values.searchsorted(np.nan)]):
                continue
            ranks = (np.arange(step_count + 1) * (len(values) - 1) + step_count // 2) // step_count
            summary[:-3], summary[-3] = values.take(ranks), len(values)
            above_min = values[values.searchsorted(values[0], "right") :]
            if len(above_min) and above_min[0] == values[-1]:
                summary[-2] = len(above_min)
            if summary[2] == summary[-6] and len(above_min):
                summary[-1] = np.median(np.abs(values[values != summary[2]] - summary[2]))

    def build_candidate_terms(
        self, axes: Float32Array, knots: Float32Array, crossed: Float32Array, out: Float32Array
    ) -> None:
        first, second = np.triu_indices(len(crossed), 1)
        squares, steps = axes * axes, (axes > knots[:, :, None]).reshape(-1, out.shape[1])
        np.concatenate([squares, squares * axes, steps, crossed[first] * crossed[second]], out=out)

    def build_subgroup_indicators(
        self,
        features: Float32Array,
        cut_points: Float32Array,
        quadrant_features: IntArray,
        flags: IntArray,
        out: Float32Array,
    ) -> None:
        tail_count, numeric = len(cut_points) // 2, features[: cut_points.shape[1]]
        first, second = quadrant_features[np.array(np.triu_indices(len(quadrant_features), 1))]
        halves = np.array([features < 0, features > 0])
        blocks = [
            numeric < cut_points[:tail_count, :, None],
            numeric > cut_points[tail_count:, :, None],
            halves[:, None, first] & halves[None, :, second],
            halves[1, len(numeric) :],
            halves[0, flags],
        ]
        np.concatenate([block.reshape(-1, out.shape[1]) for block in blocks], out=out)

    def standardize_features(
        self, values: FloatArray, encoding: FloatArray, numeric_count: int, out: FloatArray
    ) -> None:
        features, centers, scales, marked = encoding.T[:, :, None]
        values.take(features.ravel().astype(np.int64), 0, out)
        numeric = out[:numeric_count]
        indicators = out[numeric_count:]
        marked = marked[numeric_count:]
        np.copyto(numeric, centers[:numeric_count], where=np.isnan(numeric))
        indicators[:] = (indicators == marked) | (np.isnan(indicators) & np.isnan(marked))
        out -= centers
        out /= scales

    def argsort_columns(
        self, columns: Float32Array, tie_order: IntArray, resolution: float, out: IntArray
    ) -> None:
        # Sorting each key and its tie-break rank as one integer is faster than a stable argsort.
        keys = np.floor(columns.take(tie_order, 1) / np.float64(resolution)).clip(
            -(2**31), 2**31 - 1
        )
        items = keys.astype(np.int64) << 32 | np.arange(len(tie_order))
        items.sort()
        tie_order.take(items & (2**32 - 1), out=out)

    def sum_squared_windows(
        self, responses: Float32Array, orders: IntArray, stride: int, out: FloatArray
    ) -> None:
        shape = *out.shape, orders.shape[1] // stride, stride
        halves = responses.take(orders[:, : shape[2] * stride], 1).reshape(shape) @ np.ones(stride)
        windows = halves[..., 1:] + halves[..., :-1]
        np.vecdot(windows, windows, out)

    def sum_squared_groups(
        self, responses: FloatArray, codes: IntArray, code_count: int, out: FloatArray
    ) -> None:
        shape, size = (len(codes), code_count), len(codes) * code_count
        groups = (codes + code_count * np.arange(len(codes))[:, None]).ravel()
        sizes = np.bincount(groups, minlength=size).reshape(shape)
        for index, response in enumerate(responses):
            sums = np.bincount(groups, np.tile(response, len(codes)), size).reshape(shape)
            out[index] = (sums**2 / np.maximum(sizes, 1)).sum(axis=1)
        out[-1] = np.count_nonzero(sizes, axis=1)


def _generate_nested_grams(
    columns: NDArray[Any], overlaps: NDArray[Any], model_count: int
) -> Iterator[tuple[int, FloatArray]]:
    """Yield the basis size of each model, and the Gram matrix of the residuals of `columns`."""
    gram, basis_size = columns.dot(columns.T).astype(np.float64), overlaps.shape[1]
    for size in range(basis_size - model_count + 1, basis_size + 1):
        yield size, gram - overlaps[:, :size].dot(overlaps[:, :size].T)
