"""Out-of-fold target encoding of categories (Micci-Barreca, 2001)."""

import math

import numpy as np

from condrift._typing import FloatArray, IntArray


def compute_target_encoding(
    codes: IntArray, folds: IntArray, y: FloatArray, weights: FloatArray, prior_weight: float
) -> tuple[FloatArray, FloatArray]:
    """Return each row's mean of `y` in its category outside its fold, and each category's mean.

    The means use the row `weights`, and are shrunk to 0 by `prior_weight`.
    """
    shape = int(folds.max()) + 1, int(codes.max()) + 1
    flat_indices = np.ravel_multi_index((folds, codes), shape)
    y_sums, weight_sums = (
        np.bincount(flat_indices, terms, math.prod(shape)).reshape(shape)
        for terms in (weights * y, weights)
    )
    y_totals, weight_totals = y_sums.sum(axis=0), weight_sums.sum(axis=0) + prior_weight
    out_of_fold_means = (y_totals - y_sums) / (weight_totals - weight_sums)
    return out_of_fold_means.take(flat_indices), y_totals / weight_totals
