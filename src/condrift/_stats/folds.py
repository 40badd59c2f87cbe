"""Fold assignment for cross-fitting and cross-validation."""

import numpy as np

from condrift._stats.clusters import compact_codes
from condrift._typing import FloatArray, IntArray


def assign_folds(
    row_count: int,
    fold_count: int,
    rng: np.random.Generator,
    *,
    clusters: IntArray | None = None,
    stratify_by: FloatArray | IntArray | None = None,
) -> IntArray:
    """Return each row's fold index. Fold sizes differ by at most one row or cluster.

    Rows of one cluster share a fold. Without `clusters`, `stratify_by` assigns the folds
    cyclically in its sorted order, so that each fold has about the same distribution of it.
    """
    if clusters is not None:
        codes = compact_codes(clusters)
        return rng.permutation(int(codes.max()) + 1)[codes] % fold_count
    order = rng.permutation(row_count)
    if stratify_by is not None:
        order = order[np.argsort(stratify_by[order], kind="stable")]
    folds = np.empty(row_count, np.int64)
    folds[order] = np.arange(row_count) % fold_count
    return folds
