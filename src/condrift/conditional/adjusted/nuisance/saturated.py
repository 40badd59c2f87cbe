"""The saturated model, for many rows in a few strata: one mean and one propensity per stratum.

No term can then be missing, and both fits have closed forms.
"""

import math

import numpy as np

from condrift._typing import FloatArray, IntArray
from condrift.conditional.adjusted.nuisance.propensity import PropensityFit
from condrift.conditional.adjusted.parameters import (
    MAX_CATEGORY_COMBINATIONS,
    MAX_STRATA,
    MIN_PROBABILITY,
    MIN_ROWS_FOR_SATURATED_MODEL,
)
from condrift.conditional.pooling import PooledSample


def find_strata(sample: PooledSample) -> IntArray | None:
    """Return each row's stratum code, or None if the saturated model does not apply."""
    if len(sample) < MIN_ROWS_FOR_SATURATED_MODEL or sample.clusters is not None:
        return None
    if not 0 < len(sample.categorical) == len(sample.values):
        return None
    category_counts = [int(code) + 1 for code in sample.values.max(axis=1)]
    if math.prod(category_counts) > MAX_CATEGORY_COMBINATIONS:
        return None
    combinations = (np.cumprod([1.0, *category_counts[:-1]]) @ sample.values).astype(np.int64)
    is_present = np.bincount(combinations) > 0
    return (np.cumsum(is_present) - 1)[combinations] if is_present.sum() <= MAX_STRATA else None


def fit_saturated_model(strata: IntArray, sample: PooledSample) -> tuple[FloatArray, PropensityFit]:
    """Return the orthonormal basis with the label last, and the propensity fit."""
    totals = np.bincount(strata, sample.weights)
    frequencies = np.bincount(strata, sample.apply_weights(sample.label)) / totals
    label_residuals = sample.label - frequencies[strata]
    contrast = sample.apply_weights(label_residuals)

    root_totals = np.sqrt(totals)
    directions = np.linalg.qr(np.c_[root_totals, np.eye(len(totals))])[0].T / root_totals
    directions[0] = totals.sum() ** -0.5
    basis = np.empty((len(totals) + 1, len(strata)))
    directions.take(strata, axis=1, out=basis[:-1], mode="clip")
    basis[-1] = label_residuals / max(math.sqrt(contrast @ label_residuals), 1e-9)

    propensities = frequencies.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    variances = propensities * (1 - propensities)
    weights = sample.apply_weights(variances[strata])
    indicators = np.diag((totals * variances) ** -0.5).astype(np.float32).take(strata, axis=1)
    return basis, PropensityFit(
        propensities[strata],
        weights,
        contrast,
        indicators,
        indicators * weights.astype(np.float32),
        totals @ variances,
    )
