"""Null draws whose cost does not grow with the number of rows.

A sum over many bounded rows is approximately normal. A short surrogate matrix whose sums have the
same covariance under Bernoulli(½) draws then has the same null distribution.
"""

from functools import lru_cache

import numpy as np

from condrift._typing import Float32Array, FloatArray

_MIN_ROWS = 2500
_MIN_INFORMATION = 400.0
_MIN_SURROGATE_ROWS = 512


def should_use_gaussian_approximation(row_count: int, information: float) -> bool:
    """`information` is the variance of the number of rows in a drawn subset."""
    return row_count >= _MIN_ROWS and information >= _MIN_INFORMATION


def build_surrogate_matrix(covariance: FloatArray) -> tuple[Float32Array, FloatArray]:
    """Return the surrogate matrix for `covariance`, and the inclusion probabilities of its rows."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    # The symmetric square root does not depend on the signs of the eigenvectors.
    square_root = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))) @ eigenvectors.T
    matrix = (2 * square_root @ _get_orthonormal_columns(len(square_root))).astype(np.float32)
    return matrix, np.full(matrix.shape[1], 0.5)


@lru_cache(maxsize=8)
def _get_orthonormal_columns(column_count: int) -> FloatArray:
    shape = max(_MIN_SURROGATE_ROWS, 2 * column_count), column_count
    return np.ascontiguousarray(np.linalg.qr(np.random.default_rng(0).uniform(-1, 1, shape))[0].T)
