"""Sums and variances over clusters of dependent rows. Cluster codes run from 0 without gaps."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from condrift._typing import FloatArray, IntArray


def compact_codes(labels: NDArray[np.integer]) -> IntArray:
    """Return codes from 0 without gaps, in the sorted order of `labels`."""
    return np.asarray(np.unique(labels, return_inverse=True)[1], np.int64)


def sum_by_cluster(columns: NDArray[Any], clusters: IntArray) -> FloatArray:
    """Reduce a (columns, rows) matrix to (columns, clusters)."""
    counts = np.bincount(clusters)
    ordered = columns.take(np.argsort(clusters, kind="stable"), axis=1)
    sums: FloatArray = np.add.reduceat(ordered, counts.cumsum() - counts, axis=1).astype(np.float64)
    return sums


def estimate_intraclass_correlation(
    residuals: FloatArray, clusters: IntArray, leverage: float = 0.0
) -> float:
    """Return the moment estimate of the correlation of two rows of one cluster, from 0 to 1.

    `leverage` is the fraction of the cluster sums' variance that the fit has absorbed.
    """
    sums, counts = np.bincount(clusters, residuals), np.bincount(clusters)
    sum_of_squares, pair_count = residuals @ residuals, counts @ (counts - 1)
    if not pair_count or not sum_of_squares:
        return 0.0
    covariance = (sums @ sums / (1 - leverage) - sum_of_squares) / pair_count
    return float(np.clip(covariance / (sum_of_squares / len(residuals)), 0, 1))


def compute_cluster_variances(
    coefficients: NDArray[Any], clusters: IntArray, correlation: float
) -> FloatArray:
    """Return Var(Σ coefficient × residual) in each cluster, as (columns, clusters).

    The residuals have unit variance and the exchangeable `correlation` within a cluster.
    """
    shared = sum_by_cluster(coefficients, clusters) ** 2
    return correlation * shared + (1 - correlation) * sum_by_cluster(coefficients**2, clusters)
