"""Score functions of the residuals, projected off the basis: the columns that the draws sum."""

import math
from typing import NamedTuple

import numpy as np

from condrift._stats.families import BINOMIAL, GAUSSIAN
from condrift._stats.linalg import multiply_matrices
from condrift._stats.robust import compute_robust_sd, winsorize
from condrift._typing import Float32Array, FloatArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.effect_modifiers import EffectModifiers
from condrift.conditional.adjusted.layout import ColumnGroup, Layout, ScoreBlock, build_layout
from condrift.conditional.adjusted.nuisance.partition import PooledFit
from condrift.conditional.adjusted.residuals import Residuals

# Two cosines and two sines. With these weights they are Fourier features of a Gaussian kernel
# about one SD wide.
_FREQUENCIES = np.array([[1.2], [2.4], [1.2], [2.4]], np.float32)
_PHASES = np.array([[math.pi / 2], [math.pi / 2], [0], [0]], np.float32)
_SHAPE_WEIGHTS = tuple(np.exp(-0.3 * _FREQUENCIES.ravel() ** 2).tolist())
_BLOCKS: tuple[ScoreBlock, ...] = (
    ScoreBlock("mean", (1.0,)),
    ScoreBlock("scale", (1.0,)),
    ScoreBlock("shape", _SHAPE_WEIGHTS, residual_fraction=0.25),
)
_DERIVATIVE_STEP = 0.25  # robust SDs
_MAX_ROUNDING_ERROR = 3.0  # times the outcome's resolution, in a fit without noise
_TIE_GAP = 1e-9  # robust SDs
_TIE_MARGINS = np.array([[-0.02], [0.02]])  # relative; for the lower and the upper tail


class ScoreMatrix(NamedTuple):
    """`values` holds the score columns, then the variance terms.

    The square of a column's sum is divided by Σ term × (label − propensity)². The last score
    columns have one term each: those of categories, and of the outcome's tails. All others share
    the first term, which is 1.
    """

    values: Float32Array
    score_count: int
    layout: Layout
    importance: FloatArray  # of each single-column alternative


def build_score_matrix(
    fit: PooledFit, residuals: Residuals, modifiers: EffectModifiers, *, ignore_level: bool
) -> ScoreMatrix | None:
    """Return the matrix, or None if the level is ignored and the outcome has nothing else."""
    rows, sample, modifier_columns = fit.rows, fit.sample, modifiers.columns
    level = residuals.winsorized_level * rows.level_direction if ignore_level else 0.0
    # A class has only its mean. The distribution of a count depends on its rate and exposure.
    has_only_mean = sample.family is BINOMIAL or sample.exposure is not None
    has_only_mean = has_only_mean or sample.has_shifted_ties
    if has_only_mean or (ignore_level and sample.family is not GAUSSIAN):
        mean = ((residuals.winsorized - level) / (rows.shrinkage * residuals.sd)).astype(np.float32)
        if residuals.sd <= fit.outcome.resolution:
            mean[np.abs(mean) <= _MAX_ROUNDING_ERROR] = 0
        outcome_scores, tail_scores = mean[None], mean[None][:0]
        sensitivity = rows.contrast * rows.level_direction
        blocks = _BLOCKS[:1]
    else:
        z = _standardize_residuals(fit, residuals.raw - level)
        thresholds = _find_tail_thresholds(z)
        raw_factor = rows.scale / (math.sqrt(np.square(z * rows.scale).mean()) or 1.0)
        scores = _compute_scores(z, thresholds, raw_factor)
        mean, sensitivity, blocks = scores[0], rows.weights / rows.scale, _BLOCKS
        if ignore_level:
            # The error of the estimated level moves each sum by that score's derivative.
            forward_scores, backward_scores = (
                _compute_scores(z + step, thresholds, raw_factor)
                for step in (_DERIVATIVE_STEP, -_DERIVATIVE_STEP)
            )
            derivatives = (forward_scores - backward_scores).dot(sensitivity.astype(np.float32))
            scores = scores - derivatives[:, None] / (derivatives.item(0) + 1e-9) * mean
        else:
            mean = scores[0] = (
                mean * rows.scale.astype(np.float32) ** -parameters.PRECISION_EXPONENT
            )
        outcome_scores = scores[: -parameters.TAIL_COLUMN_COUNT]
        tail_scores = scores[-parameters.TAIL_COLUMN_COUNT :]
    if ignore_level:
        outcome_scores, blocks = outcome_scores[1:], blocks[1:]
        row_weights = (sensitivity / (sensitivity.sum() or 1.0)).astype(np.float32)
        modifier_columns = modifier_columns - modifier_columns.dot(row_weights)[:, None]
    if not (score_count := len(outcome_scores) + len(modifier_columns) + len(tail_scores)):
        return None

    category_count, first_tail = len(modifiers.category_slopes), score_count - len(tail_scores)
    values = np.empty((score_count + 1 + category_count + len(tail_scores), len(mean)), np.float32)
    values[: len(outcome_scores)], values[first_tail:score_count] = outcome_scores, tail_scores
    np.multiply(modifier_columns, mean, values[len(outcome_scores) : first_tail])
    for span, basis, weighted_basis in fit.bases:
        block = values[:score_count, span]
        block -= multiply_matrices(multiply_matrices(block, weighted_basis.T), basis)
    terms = values[score_count:]
    terms[0] = 1.0
    categories = modifier_columns[len(modifier_columns) - category_count :]
    np.square(categories, terms[1 : 1 + category_count])
    np.square(values[first_tail:score_count], terms[1 + category_count :])
    groups = (
        ColumnGroup("slopes", modifiers.slope_count, 1.0),
        ColumnGroup("subgroups", modifiers.cut_points.size, 1.0),
        ColumnGroup("subgroups", modifiers.quadrant_count, parameters.QUADRANT_WEIGHT),
        ColumnGroup("subgroups", category_count, 1.0),
        ColumnGroup("tails", len(tail_scores), 1.0),
    )
    importance = np.concatenate([modifiers.importance, np.ones(len(tail_scores))])
    return ScoreMatrix(values, score_count, build_layout(blocks, groups), importance)


def _standardize_residuals(fit: PooledFit, residuals: FloatArray) -> FloatArray:
    z = residuals / (fit.rows.shrinkage * fit.rows.scale)
    sd = compute_robust_sd(z, fit.outcome.min_sd)
    if sd <= fit.outcome.resolution:
        z[np.abs(z) <= _MAX_ROUNDING_ERROR * sd] = 0
    return z / sd


def _find_tail_thresholds(z: FloatArray) -> FloatArray:
    """Return the lower and the upper quantiles of `z` at the tail fractions, as (2, fractions)."""
    tail_sizes = [
        max(round(fraction * len(z)), 1) for fraction in parameters.OUTCOME_TAIL_FRACTIONS
    ]
    ordered, indices = (
        np.sort(z),
        np.array([tail_sizes, [-1 - tail_size for tail_size in tail_sizes]]),
    )
    thresholds = ordered.take(indices)
    # Equal rows of the two samples differ by their leverage, and must not straddle a threshold.
    gaps = np.abs(ordered.take([indices - 1, indices + 1], mode="wrap") - thresholds).min(axis=0)
    if np.count_nonzero(is_tied := gaps < _TIE_GAP):
        thresholds += is_tied * np.abs(thresholds) * _TIE_MARGINS
        thresholds[0, ::-1].sort()
        thresholds[1].sort()
    return thresholds


def _compute_scores(z: FloatArray, thresholds: FloatArray, raw_factor: FloatArray) -> Float32Array:
    """Return the scores of the mean, the scale, the shape and the tails."""
    scores = np.empty((2 + len(_FREQUENCIES) + parameters.TAIL_COLUMN_COUNT, len(z)), np.float32)
    bounded = winsorize(z, parameters.SHAPE_LIMIT).astype(np.float32)
    scores[0] = winsorize(bounded, parameters.MEAN_LIMIT)
    np.minimum(bounded * bounded, parameters.SCALE_LIMIT**2, out=scores[1])
    np.sin(_FREQUENCIES * bounded + _PHASES, scores[2 : -parameters.TAIL_COLUMN_COUNT])
    scores[-3] = z * raw_factor
    scores[-2] = len(thresholds[0]) - thresholds[0, ::-1].searchsorted(z, "right")
    scores[-1] = thresholds[1].searchsorted(z)
    return scores
