"""Matrix products, inverse Cholesky factors and orthonormal bases."""

import math

import numpy as np
from numpy.typing import NDArray

from condrift._engines import engine
from condrift._engines.numpy_kernels import NumpyKernels
from condrift._engines.regression_protocol import RegressionKernels
from condrift._typing import FloatArray

# In multiplications, about 1 ms. Below it, the engine's kernels are as fast as BLAS and start no
# thread pool.
_MAX_ENGINE_WORK = 2**24
_BLAS_KERNELS = NumpyKernels()
# A column is collinear if its residual sum of squares is below this fraction of the first's.
_COLLINEARITY_TOLERANCE = 1e-11


def select_kernels(work: int) -> RegressionKernels:
    """Return the faster kernels for an operation of `work` multiplications."""
    return engine().kernels if work <= _MAX_ENGINE_WORK else _BLAS_KERNELS


def multiply_matrices[Real: (np.float32, np.float64)](
    left: NDArray[Real], right: NDArray[Real]
) -> NDArray[Real]:
    """Return `left @ right` for two matrices of the same dtype."""
    out = np.empty((len(left), right.shape[1]), left.dtype)
    kernels = select_kernels(len(left) * right.size)
    if right.flags.f_contiguous:
        kernels.compute_inner_products(out, left, right.T, None)
    else:
        kernels.multiply_matrices(out, left, right)
    return out


def compute_gram[Real: (np.float32, np.float64)](
    columns: NDArray[Real], weights: NDArray[Real] | None = None
) -> NDArray[Real]:
    """Return the Gram matrix of `columns` under row `weights` of the same dtype."""
    out = np.empty((len(columns), len(columns)), columns.dtype)
    select_kernels(len(out) * columns.size).compute_inner_products(out, columns, columns, weights)
    return out


def invert_cholesky_factor(matrix: FloatArray, ridge: float | FloatArray) -> FloatArray:
    """Return L⁻¹, where L Lᵀ = `matrix` + diag(`ridge`) and L is lower triangular.

    If rounding has made `matrix` indefinite, the ridge is increased until the factor exists.
    """
    kernels, out = select_kernels(len(matrix) * matrix.size), np.empty(matrix.shape)
    extra_ridge = 0.0
    while not kernels.invert_cholesky_factor(
        matrix, ridge + extra_ridge if extra_ridge else ridge, out
    ):
        extra_ridge = 10 * extra_ridge or 1e-14 * float(np.abs(matrix).max()) + 1e-300
        if not math.isfinite(extra_ridge):
            raise np.linalg.LinAlgError("matrix has values that are not finite")
    return out


def orthonormalize_columns(columns: FloatArray, weights: FloatArray | None = None) -> FloatArray:
    """Return the Gram-Schmidt basis of `columns` under row `weights`, by Cholesky QR.

    The first column must have about the largest norm. A column that is collinear with earlier
    ones becomes zero, so callers need no rank check.
    """
    return multiply_matrices(compute_orthonormalizing_factor(columns, weights), columns)


def compute_orthonormalizing_factor(columns: FloatArray, weights: FloatArray | None) -> FloatArray:
    """Return the triangular matrix that maps `columns` to `orthonormalize_columns(columns)`."""
    gram = compute_gram(columns, weights)
    ridge = _COLLINEARITY_TOLERANCE * gram.item(0) * math.sqrt(len(gram))
    return invert_cholesky_factor(gram, ridge)


def extend_basis(
    basis: FloatArray, columns: FloatArray, weights: FloatArray | None = None
) -> FloatArray:
    """Append `columns` to a result of `orthonormalize_columns` that starts with the intercept."""
    overlaps = multiply_matrices(columns if weights is None else columns * weights, basis.T)
    ridge = _COLLINEARITY_TOLERANCE * basis.item(0) ** -2 * math.sqrt(len(basis) + len(columns))
    # The Schur complement stays valid where collinearity left `basis` with norms below 1.
    complement = compute_gram(columns, weights) - compute_gram(overlaps)
    residuals = columns - multiply_matrices(overlaps, basis)
    return np.concatenate(
        [basis, multiply_matrices(invert_cholesky_factor(complement, ridge), residuals)]
    )
