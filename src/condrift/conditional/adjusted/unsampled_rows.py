"""Outliers among the rows of a large batch that the pooled sample leaves out.

A subsample represents the bulk of a batch, but not the rare values that can decide its mean. Their
part of the mean is added by a difference estimator (Särndal, Swensson and Wretman, 1992).
"""

from typing import NamedTuple

import numpy as np

from condrift._stats.linear_model import fit_ridge
from condrift._stats.robust import compute_robust_sd, standardize_outcome, winsorize
from condrift._typing import FloatArray, IntArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.pooling import PooledSample, Sample

_CHUNK_ROWS = 16_384


class UnsampledOutliers(NamedTuple):
    shift: float  # the correction of the mean shift, in units of y
    influence: FloatArray  # of each outlier that was left out
    row_indices: IntArray


def find_unsampled_outliers(batch: Sample, pooled: PooledSample) -> UnsampledOutliers | None:
    """Return the outliers of a linear fit, or None if `pooled` holds every row of `batch`."""
    if pooled.batch_size == len(batch):
        return None
    y = batch.y if batch.offset is None else batch.y - batch.offset
    weights = np.ones(len(y)) if batch.weights is None else batch.weights
    if batch.exposure is not None:
        y, weights = y / batch.exposure, weights * batch.exposure
    in_batch, outcome = pooled.label > 0, standardize_outcome(y)
    sampled, design = pooled.row_indices[in_batch], pooled.design
    bounded = winsorize(outcome.values[sampled], parameters.GROSS_OUTLIER_LIMIT)
    fit = fit_ridge(design.columns[:, in_batch], bounded)
    residuals = outcome.values - fit.intercept
    for start in range(0, len(y), _CHUNK_ROWS):
        span = slice(start, start + _CHUNK_ROWS)
        residuals[span] -= fit.coefficients @ design.encoding.transform(batch.values[:, span])
    limit = parameters.RESIDUAL_LIMIT * compute_robust_sd(residuals[sampled], outcome.min_sd)
    excess = (residuals - winsorize(residuals, limit)) * weights * outcome.unit
    shift = excess.sum() / weights.sum() - excess[sampled].sum() / weights[sampled].sum()
    excess[sampled] = 0
    outliers = excess.nonzero()[0]
    return UnsampledOutliers(float(shift), excess[outliers] / weights.sum(), outliers)
