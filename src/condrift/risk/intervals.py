"""Sampling distributions of risks, from the influence of each row."""

import math
from dataclasses import replace

import numpy as np

from condrift._stats.intervals import SamplingDistribution
from condrift._typing import FloatArray
from condrift.risk.samples import Samples


def estimate_sampling_distribution(
    samples: Samples, influence: FloatArray, min_source_skewness: float = 0.0
) -> SamplingDistribution:
    """Return the distribution of an error that is the sum of `influence` over both samples.

    The source's contribution is at least as skewed as `min_source_skewness`, in that direction.
    """
    unit, influences = float(np.abs(influence).max()) or 1.0, []
    for row_slice in (samples.source, samples.target):
        values, clusters = influence[row_slice] / unit, samples.get_cluster_codes(row_slice)
        if clusters is not None:
            values = np.bincount(clusters, values - values.mean())
        influences.append(values)
    distribution = SamplingDistribution.from_influence(influences)
    skewness = distribution.skewness
    if min_source_skewness and distribution.standard_error:
        source = SamplingDistribution.from_influence(influences[:1])
        if source.skewness * min_source_skewness < min_source_skewness**2:
            fraction = (source.standard_error / distribution.standard_error) ** 3
            skewness += fraction * (min_source_skewness - source.skewness)
    standard_error = unit * distribution.standard_error
    return replace(distribution, standard_error=standard_error, skewness=skewness)


def compute_expected_skewness(coefficients: FloatArray, residuals: FloatArray) -> float:
    """Return the skewness of Σ coefficient × residual, for identically distributed residuals.

    If a few rows carry most of the weight, they rarely include a large loss. Their sample
    skewness is then too low in exactly the samples where their mean is.
    """
    centered = residuals - residuals.mean()
    return math.sqrt(len(centered)) * _sum_unit_cubes(coefficients) * _sum_unit_cubes(centered)


def _sum_unit_cubes(values: FloatArray) -> float:
    """Return Σ value³ after scaling `values` to unit norm."""
    values = values / (np.abs(values).max() or 1.0)
    squares = values * values
    return float(squares @ values / max(squares.sum(), 1.0) ** 1.5)
