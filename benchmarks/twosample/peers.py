"""The peers of `mmd_test`. Each makes RESAMPLE_COUNT null draws at a bandwidth of 1."""

import numpy as np

from condrift._typing import FloatArray

RESAMPLE_COUNT = 999


def run_eummd_test(a: FloatArray, b: FloatArray) -> float:
    """Return the p-value of eummd's exact Laplace-kernel test. eummd is GPL, and used only here."""
    import eummd

    return float(eummd.eummd(a, b, beta=1.0, numperm=RESAMPLE_COUNT, seednum=1)["pval"])


def run_compress_then_test(a: FloatArray, b: FloatArray) -> float:
    """Return 1.0 if goodpoints' approximate Compress Then Test rejects, else 0.0."""
    from goodpoints.ctt import ctt

    a, b = a.reshape(len(a), -1), b.reshape(len(b), -1)
    result = ctt(a, b, g=2, B=RESAMPLE_COUNT, lam=2**0.5, null_seed=0, statistic_seed=1)
    return float(result.rejects)


def run_dense_numpy_test(a: FloatArray, b: FloatArray) -> float:
    """Return the p-value from the full kernel matrix, with all draws in one BLAS product."""
    points = np.concatenate([a, b]).reshape(len(a) + len(b), -1)
    half_norms = (points**2).sum(axis=1) / 2
    kernel = np.exp(points @ points.T - half_norms[:, None] - half_norms)
    return run_dense_kernel_test(kernel, len(a))


def run_dense_kernel_test(kernel: FloatArray, size_a: int) -> float:
    """Return the p-value for the first `size_a` rows against the rest. Overwrites the diagonal."""
    size_b = len(kernel) - size_a
    np.fill_diagonal(kernel, 0)
    indicators = np.tile(np.repeat([1.0, 0.0], [size_a, size_b]), (RESAMPLE_COUNT + 1, 1))
    np.random.default_rng(0).permuted(indicators[1:], axis=1, out=indicators[1:])
    row_sums = kernel.sum(axis=1)
    within_a = np.einsum("ij,ij->i", indicators @ kernel, indicators)
    between_samples = indicators @ row_sums - within_a
    within_b = row_sums.sum() - within_a - 2 * between_samples
    statistics = (
        within_a / (size_a * (size_a - 1))
        + within_b / (size_b * (size_b - 1))
        - 2 * between_samples / (size_a * size_b)
    )
    return float(np.mean(statistics >= statistics[0]))
