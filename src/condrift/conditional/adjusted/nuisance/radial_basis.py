"""Radial basis functions, for a batch that is a region in two or three features.

Forward selection stops while many small terms are missing, and together those bias the test.
Only features on which the label depends can do so. They get a complete local basis.
"""

import numpy as np
lazy from scipy.cluster.vq import vq
lazy from scipy.spatial.distance import cdist

from condrift._engines import engine
from condrift._stats.design import Design
from condrift._stats.seeding import get_fixed_permutation
from condrift._stats.terms import get_pair_indices
from condrift._typing import Float32Array, FloatArray, IntArray
from condrift.conditional.adjusted.parameters import (
    CENTERS_PER_ROOT_UNIT,
    GRID_CELL_PENALTY,
    GRID_OUTCOME_WEIGHT,
    KMEANS_ITERATIONS,
    MAX_GRID_CANDIDATES,
    MIN_CENTERS,
    MIN_GRID_GAIN,
    MIN_UNITS_PER_CENTER,
    RADIAL_WIDTH,
)

_BIN_COUNT = 5  # quintiles


def build_local_basis(
    design: Design, label: FloatArray, responses: Float32Array, max_terms: int, rows_per_unit: float
) -> list[FloatArray]:
    """Return radial basis functions of the columns that predict `label`, if at least two do.

    `responses` holds the contrast and the weighted outcome residuals.
    """
    unit_count = len(label) / rows_per_unit
    center_count = int(
        min(
            CENTERS_PER_ROOT_UNIT * unit_count**0.5,
            unit_count / MIN_UNITS_PER_CENTER,
            max_terms - 1,
        )
    )
    if center_count < MIN_CENTERS:
        return []
    if not (indices := _select_grid_columns(design, label, responses[1], rows_per_unit)):
        return []
    return [_build_radial_basis(design.columns[indices], center_count)]


def _select_grid_columns(
    design: Design, label: FloatArray, residuals: Float32Array, rows_per_unit: float
) -> list[int]:
    """Return the two or three columns whose quintile grid best predicts `label`.

    The outcome residuals also count for the first two, since a small batch carries little signal.
    """
    row_count, columns, numeric_count = len(label), design.columns_float32, design.numeric_count
    if len(columns) < 2:
        return []
    quintiles = design.build_quintile_steps().sum(axis=0)
    bins = np.concatenate([quintiles, columns[numeric_count:] > 0], dtype=np.int64)
    responses, response_weights = np.array([label, residuals]), np.array([1, GRID_OUTCOME_WEIGHT])

    def compute_log_variances(grids: IntArray, cell_count: int) -> FloatArray:
        """Return the penalized log variance within grid elements, as (responses, grids)."""
        sums = np.empty((3, len(grids)))
        engine().kernels.sum_squared_groups(responses, grids, cell_count, sums)
        between_squares, model_df = sums[:2], np.minimum(sums[2] * rows_per_unit, row_count - 1)
        within_squares = np.maximum(
            np.vecdot(responses, responses)[:, None] - between_squares, 1e-20
        )
        penalty = GRID_CELL_PENALTY * model_df / row_count
        return np.asarray(np.log(within_squares / (row_count - model_df)) + penalty)

    single_scores = response_weights @ compute_log_variances(bins, _BIN_COUNT)
    candidates = np.argsort(single_scores, kind="stable")[:MAX_GRID_CANDIDATES]
    first, second = candidates[np.array(get_pair_indices(len(candidates)))]
    grids = bins[first] * _BIN_COUNT + bins[second]
    pair_scores = compute_log_variances(grids, _BIN_COUNT**2)
    best_index = (response_weights @ pair_scores).argmin()
    if not response_weights @ pair_scores[:, best_index] < single_scores.min() - MIN_GRID_GAIN:
        return []
    selected = [int(first[best_index]), int(second[best_index])]
    triple_scores = compute_log_variances(
        grids[best_index] * _BIN_COUNT + bins[candidates], _BIN_COUNT**3
    )
    if triple_scores[0].min() < pair_scores[0, best_index] - MIN_GRID_GAIN:
        selected.append(int(candidates[triple_scores[0].argmin()]))
    return selected


def _build_radial_basis(points: FloatArray, center_count: int) -> FloatArray:
    """Return normalized Gaussian radial basis functions around k-means centers of `points`."""
    coordinates = np.ascontiguousarray(points.T)
    centers = coordinates[get_fixed_permutation(len(coordinates))[:center_count]]
    for _ in range(KMEANS_ITERATIONS):  # Lloyd's algorithm; kmeans2 warns of duplicate centers
        nearest = vq(coordinates, centers, check_finite=False)[0]
        counts = np.bincount(nearest, minlength=center_count)[:, None]
        sums = np.transpose([np.bincount(nearest, axis, center_count) for axis in points])
        centers = np.where(counts > 0, sums / np.maximum(counts, 1), centers)
    distances = cdist(centers, coordinates, "sqeuclidean")
    nearest_distances = distances.min(axis=0)
    width = RADIAL_WIDTH * np.sort(nearest_distances)[len(coordinates) // 2] + 1e-3
    # The floor avoids subnormal numbers, which slow every later product.
    kernels = np.exp(np.maximum((nearest_distances - distances) / width, -30))
    return np.asarray(kernels / kernels.sum(axis=0))
