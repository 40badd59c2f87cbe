"""The choice between a smooth region and a sum of boxes."""

import math
from collections.abc import Sequence

import numpy as np

from condrift._stats.design import Design
from condrift._stats.families import BINOMIAL
from condrift._stats.forward_selection import SELECTION_THRESHOLD
from condrift._stats.linalg import compute_gram, invert_cholesky_factor
from condrift._stats.linear_model import solve_ridge
from condrift._typing import Float32Array, FloatArray, IntArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.nuisance.regions.boxes import BoxSearch, fit_boxes
from condrift.conditional.adjusted.nuisance.regions.joint_model import (
    JointModel,
    RegionFit,
    compute_threshold_scale,
)
from condrift.conditional.adjusted.nuisance.regions.sigmoid import fit_smooth_region
from condrift.conditional.pooling import PooledSample


def fit_regions(
    sample: PooledSample,
    design: Design,
    basis: FloatArray,
    y: FloatArray,
    propensity: FloatArray,
    max_terms: int,
    earlier: Sequence[RegionFit] = (),
) -> RegionFit | None:
    """Return the best regions, or None unless they explain both the label and `y`.

    `basis` is orthonormal. It holds the intercept, the linear terms, the `earlier` regions, and
    last the label. `propensity` is the logistic fit on those terms.
    """
    model, label = JointModel(basis, y, sample.label), sample.label
    if earlier:  # what those leave of the label gives the next direction
        columns = np.vstack([fit.columns for fit in earlier])
        terms = np.vstack([np.ones(len(y)), design.columns, columns])
        coefficients = solve_ridge(compute_gram(terms), terms.dot(label), 1.0)
        label = label - coefficients[-len(columns) :].dot(columns)
    features = design.columns[indices := _rank_features(design, model, label)]
    is_numeric = indices < design.numeric_count
    sigmoid = fit_smooth_region(model, features, is_numeric, label)
    may_move_more = sigmoid.gains[0] > sigmoid.penalty and sample.family is not BINOMIAL
    if (
        may_move_more
        and (response := _find_affected_response(model, sigmoid, features)) is not None
    ):
        model = JointModel(basis, response, sample.label)
        sigmoid = fit_smooth_region(model, features, is_numeric, label)

    imbalance_factor = _compute_imbalance_factor(sample)
    logistic_gain = model.fit_columns(propensity[None], 0, 0).gains.item(0)
    search = BoxSearch(features[: parameters.MAX_BOX_FEATURES], imbalance_factor)
    max_boxes = min(max_terms, parameters.MAX_BOXES)
    boxes = fit_boxes(model, search, max_boxes, sigmoid.score, logistic_gain)

    def is_confounder(fit: RegionFit) -> bool:
        """Return whether `fit` explains both the label and the outcome beyond its penalty."""
        label_gain, outcome_gain = fit.gains.tolist()
        gain_without_drift = label_gain + model.compute_larger_sample_gain(fit)
        if gain_without_drift < min(imbalance_factor - 1, 1) * fit.penalty:
            return False
        min_gain = (fit.penalty + parameters.MIN_REGION_SCORE) * compute_threshold_scale(len(y))
        min_shared_gain = parameters.MIN_REGION_GAIN * sample.rows_per_unit
        return bool(
            min(label_gain, outcome_gain) > min_shared_gain and label_gain + outcome_gain > min_gain
        )

    is_better = boxes.score - boxes.estimation_loss > sigmoid.score - sigmoid.estimation_loss
    if is_better or not is_confounder(sigmoid):
        return boxes if is_confounder(boxes) else None
    # What the boxes explain beyond the sigmoid and beyond noise is missing from it.
    missing_gain = boxes.score - sigmoid.score - parameters.BOX_OVERFIT * boxes.parameter_count
    return sigmoid._replace(estimation_loss=sigmoid.estimation_loss + max(missing_gain, 0))


def _find_affected_response(
    model: JointModel, fit: RegionFit, features: FloatArray
) -> FloatArray | None:
    """Return the score of the scale or of a slope, if `fit` moves that more than the mean."""
    label, residuals = model.responses
    region = label - fit.residuals[0]
    region -= region.dot(label) * label
    responses = np.vstack(
        [np.abs(residuals), features[: parameters.MAX_PLANE_FEATURES] * residuals]
    )
    statistics = responses.dot(region) ** 2 / (responses.var(axis=1) * region.dot(region) + 1e-30)
    is_stronger = statistics.max() > fit.gains[1] + SELECTION_THRESHOLD
    return responses[statistics.argmax()] if is_stronger else None


def _compute_imbalance_factor(sample: PooledSample) -> float:
    """Return the ratio of least-squares to binomial gain for isolating a row of the smaller sample.

    Where it is large, a region could pick out such rows by their outcome, and absorb their drift.
    """
    fraction = max(min(sample.batch_size, len(sample) - sample.batch_size), 1) / len(sample)
    return max((1 - fraction) / fraction / (-2 * math.log(fraction)), 1)


def _score_interactions(columns: Float32Array, responses: FloatArray) -> FloatArray:
    """Return each column's largest χ² score for a product with another, beyond that of noise."""
    label, outcome = (compute_gram(columns, response) for response in responses.astype(np.float32))
    variances = compute_gram(np.square(columns)) / columns.shape[1] + 0.1
    scores = (label**2 + outcome**2) / variances
    np.fill_diagonal(scores, 0)
    excess: FloatArray = np.maximum(scores.max(axis=1) - 4 * math.log(len(columns)), 0)
    return excess


def _rank_features(design: Design, model: JointModel, label: FloatArray) -> IntArray:
    """Order the columns by their slope for the label plus their nonlinearity in both models."""
    columns, row_count = design.columns, len(label)
    root = invert_cholesky_factor(compute_gram(columns), 0.05 * row_count)
    slopes = root.dot(columns.dot((label - label.mean()) / label.std())).dot(root)
    scores = slopes**2 * row_count
    magnitudes = np.abs(columns[: design.numeric_count])
    magnitudes -= magnitudes.mean(axis=1, keepdims=True)
    variances = np.vecdot(magnitudes, magnitudes) / row_count + 1e-9
    scores[: design.numeric_count] += (magnitudes.dot(model.responses.T) ** 2).sum(1) / variances
    if len(columns) > parameters.MAX_QUADRIC_FEATURES:
        paired = np.argsort(-scores, kind="stable")[: parameters.MAX_PAIRED_FEATURES]
        scores[paired] += _score_interactions(design.columns_float32[paired], model.responses)
    return np.argsort(-scores, kind="stable")
