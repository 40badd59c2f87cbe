"""The propensity: the probability that a row with given features belongs to the batch."""

import math
from typing import NamedTuple

import numpy as np

from condrift._stats.families import BINOMIAL
from condrift._stats.glm import fit_glm
from condrift._stats.linalg import compute_orthonormalizing_factor, multiply_matrices
from condrift._typing import Float32Array, FloatArray
from condrift.conditional.adjusted.parameters import (
    MIN_PENALTY,
    MIN_PROBABILITY,
    MIN_SHIFT_SIGNAL,
    NEWTON_TOLERANCE,
)
from condrift.conditional.pooling import PooledSample


class PropensityFit(NamedTuple):
    """A column c is projected off the basis by c − (c `weighted_basis`ᵀ) `basis`."""

    propensity: FloatArray
    weights: FloatArray  # row weight × propensity × (1 − propensity)
    contrast: FloatArray  # row weight × (label − propensity), made orthogonal to the basis
    basis: Float32Array  # orthonormal under `weights`
    weighted_basis: Float32Array
    information: float  # the sum of `weights`


def fit_propensity(basis: FloatArray, sample: PooledSample) -> PropensityFit:
    """Fit ridge logistic regression, with an empirical Bayes penalty.

    `basis` is orthonormal under the row weights, and starts with the intercept.
    """
    label, row_weights, total_weight = sample.label, sample.weights, basis.item(0) ** -2
    sums = basis.dot(sample.apply_weights(label))
    frequency = min(max(sums.item(0) * basis.item(0), MIN_PROBABILITY), 1 - MIN_PROBABILITY)
    variance = frequency * (1 - frequency)
    # The label's χ² statistic on the basis, split into its expectation and the excess.
    noise = (len(basis) - 1) * sample.rows_per_unit
    signal = (float(sums.dot(sums)) - sums.item(0) ** 2) / variance - noise
    if signal <= MIN_SHIFT_SIGNAL * noise + 1e-6:
        basis_float32 = (basis / variance**0.5).astype(np.float32)
        weights = sample.apply_weights(np.full(len(label), variance))
        return PropensityFit(
            np.full(len(label), frequency),
            weights,
            sample.apply_weights(label - sums.dot(basis)),
            basis_float32,
            basis_float32 * weights.astype(np.float32),
            variance * total_weight,
        )

    penalty = max(variance * noise / signal, MIN_PENALTY / total_weight)
    # Linear discriminant analysis gives a start that is often within the tolerance.
    r_squared = min(signal / total_weight, 0.5)
    start = sums / (variance * (1 - r_squared) + penalty)
    squared_distance = r_squared / (variance * (1 - r_squared))
    intercept = math.log(frequency / (1 - frequency)) + squared_distance * (frequency - 0.5)
    start[0] = intercept / basis.item(0)
    fit = fit_glm(
        basis,
        label,
        BINOMIAL,
        penalty,
        weights=row_weights,
        start=start,
        tolerance=NEWTON_TOLERANCE,
    )
    propensity = fit.mean * (1 - 2 * MIN_PROBABILITY) + MIN_PROBABILITY
    weights = sample.apply_weights(propensity * (1 - propensity))
    factor = compute_orthonormalizing_factor(basis, weights)
    contrast = sample.apply_weights(label - propensity)
    contrast -= factor.dot(basis.dot(contrast)).dot(factor).dot(basis) * weights
    orthonormal = multiply_matrices(factor.astype(np.float32), basis.astype(np.float32))
    return PropensityFit(
        propensity,
        weights,
        contrast,
        orthonormal,
        orthonormal * weights.astype(np.float32),
        (factor.item(0) * basis.item(0)) ** -2,
    )
