"""Detection of a deployed model that was trained on the reference rows.

Its reference residuals are too small, which looks like more noise in the batch. P(y | x) does not
depend on the model, so a fit without the model can refute that.
"""

import math
from typing import Literal

import numpy as np

from condrift._stats.robust import compute_robust_sd, winsorize
from condrift._typing import FloatArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.nuisance.partition import PooledFit
from condrift.conditional.pooling import PooledSample


def has_larger_batch_errors(sample: PooledSample) -> bool:
    """Return whether the deployed model's errors vary clearly more in the batch."""
    if sample.prediction is None:
        return False
    errors, in_batch = np.abs(sample.y - sample.prediction), sample.label > 0
    ranks = np.sort(errors).searchsorted(errors) / len(errors)
    difference = ranks[in_batch].mean() - ranks[~in_batch].mean()
    variance = (1 / sample.batch_size + 1 / sample.reference_size) / 12
    return bool(difference > parameters.ERROR_RANK_SCORE * math.sqrt(variance))  # Wilcoxon's test


def assess_leakage(model_free_fit: PooledFit) -> Literal["evident", "possible"] | None:
    """Return whether the predictions follow the noise of the reference rows.

    A smoother's training residuals correlate positively with what it adds to the model-free fit.
    An interpolator has no training residuals at all. Without either sign, errors that grow only
    with the model may come from its training rows or from a model that has stopped working.
    """
    sample, outcome = model_free_fit.sample, model_free_fit.outcome
    assert sample.prediction is not None
    free_errors = model_free_fit.rows.residuals
    limit = parameters.RESIDUAL_LIMIT * compute_robust_sd(free_errors, outcome.min_sd)
    sides = []
    for mask in (sample.label == 0, sample.label == 1):
        errors = (sample.y - sample.prediction)[mask] / outcome.unit
        sides.append(
            [_subtract_mean(winsorize(vector, limit)) for vector in (errors, free_errors[mask])]
        )
    (reference, free_reference), (batch, free_batch) = sides
    reference_score, batch_score = (
        _compute_correlation(errors, free - errors) for errors, free in sides
    )
    is_smoother = reference_score * math.sqrt(len(reference)) > parameters.LEAKAGE_SCORE and (
        reference_score - batch_score
        > parameters.LEAKAGE_SCORE * math.sqrt(1 / len(reference) + 1 / len(batch)) / 2
    )
    is_interpolator = reference.var() < parameters.MAX_INTERPOLATION_ERROR * batch.var() and (
        batch.var() > parameters.MIN_GENERALIZATION_ERROR * free_batch.var()
    )
    if is_smoother or is_interpolator:
        return "evident"
    is_possible = (
        reference.var() < min(free_reference.var(), batch.var() / parameters.MIN_LEAKAGE_RATIO)
        and batch.var() > parameters.MIN_GENERALIZATION_ERROR * free_batch.var()
        # Real noise would add as much variance to the model-free residuals as to the model's.
        and free_batch.var() - free_reference.var() < (batch.var() - reference.var()) / 2
    )
    return "possible" if is_possible else None


def _subtract_mean(values: FloatArray) -> FloatArray:
    return values - values.mean()


def _compute_correlation(first: FloatArray, second: FloatArray) -> float:
    return float(first.dot(second)) / (math.sqrt(first.dot(first) * second.dot(second)) or 1.0)
