"""Detection of a source that is the model's training data, and correction of its losses.

A model's loss on its training rows is too low, by its optimism. A baseline that is cross-fitted
here has no optimism, and drift changes its loss by about as much as the model's. The optimism is
therefore estimated by a difference in differences: the model's conditional part minus the
baseline's.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import chdtr

from condrift._stats.linalg import compute_gram, invert_cholesky_factor
from condrift._typing import FloatArray
from condrift.risk.cross_fitting import cross_fit_ridge
from condrift.risk.decomposition import CONTRASTS, Risks, build_decomposition
from condrift.risk.doubly_robust import Reweighting
from condrift.risk.losses import PROBABILITY_LOSSES, Loss, row_losses
from condrift.risk.results import RiskDecomposition
from condrift.risk.samples import Samples

# Drift that adds this multiple of the model's loss would also increase the baseline's loss.
MAX_UNCONFIRMED_INCREASE = 2.0
ORTHOGONALITY_ALPHA = 0.005  # bounds the rate of false detections on held-out rows
MAX_ORTHOGONALITY_COLUMNS = 128
MIN_ROWS_PER_COLUMN = 4
BLOCK_ROWS = 16_384  # bounds the memory of the orthogonality test
MAX_BASELINE_CLASSES = 20  # the most frequent classes get a regression each
MIN_RELATIVE_MEAN = 0.1  # floor of a baseline probability or count, relative to its mean


class ModelOutputs(NamedTuple):
    """Outcomes and predictions on the rows of a `Samples`."""

    loss: Loss
    y: NDArray[Any]  # numbers, or class labels
    outcomes: FloatArray  # `y`, or for classes the indicator of `label`
    predictions: FloatArray  # of `outcomes`
    label: object = None
    offset: FloatArray | float = 0.0
    exposure: FloatArray | float = 1.0


def correct_for_optimism(
    get_outputs: Callable[[Samples], ModelOutputs],
    reweighting: Reweighting,
    risks: Risks,
    result: RiskDecomposition,
) -> RiskDecomposition:
    """Return `result`, corrected if it shows drift and the source appears to be training data."""
    if not result.interval("conditional")[0] > 0:
        return result
    source, conditional = reweighting.samples.source, CONTRASTS["conditional"]
    outputs = get_outputs(reweighting.samples)
    baseline_losses, baseline_predictions = _fit_baseline(reweighting, outputs)
    if not np.isfinite(baseline_losses).all():  # outside the domain of a user's loss
        return result
    baseline, (drift_low, drift_high) = _decompose_values(reweighting, baseline_losses)
    optimism = float(conditional @ (risks.values - baseline.values))
    influence = conditional @ (risks.influences - baseline.influences)

    # On training rows, the residual and the departure from the baseline share the row's noise.
    residuals = outputs.outcomes - outputs.predictions
    differences = outputs.predictions - baseline_predictions
    products = residuals * differences
    has_excess_covariance = _decompose_values(reweighting, products)[1][1] < 0
    if drift_low > 0:  # the baseline confirms drift, so only a gross optimism is corrected
        is_gross = optimism > abs(result.source_risk) and float(products[source].sum()) >= 0
        is_detected = is_gross and has_excess_covariance
    else:
        is_gross = result.conditional > MAX_UNCONFIRMED_INCREASE * abs(result.reweighted_risk)
        is_detected = (has_excess_covariance or is_gross) and drift_high >= 0
    # The orthogonality test detects the small optimism of boosting and of linear models.
    if not is_detected and (
        _compute_orthogonality_pvalue(reweighting, residuals[source]) > ORTHOGONALITY_ALPHA
    ):
        return result

    optimism, is_affected = max(optimism, 0.0), np.array([1.0, 1.0, 0.0])
    corrected = Risks(
        risks.values + optimism * is_affected,
        risks.influences + np.outer(is_affected, influence),
        baseline.residuals,
    )
    return replace(
        build_decomposition(reweighting, corrected), optimism=optimism, _without_optimism=result
    )


def _fit_baseline(reweighting: Reweighting, outputs: ModelOutputs) -> tuple[FloatArray, FloatArray]:
    """Return the baseline's losses, and its counterpart of `outputs.predictions`."""
    source, y, loss = reweighting.samples.source, outputs.y, outputs.loss
    if outputs.label is None:
        rates = (y - outputs.offset) / outputs.exposure
        predictions = _predict_out_of_fold(reweighting, rates[source]) * outputs.exposure
        predictions += outputs.offset
        if loss == "poisson":
            predictions = predictions.clip(MIN_RELATIVE_MEAN * y[source].mean())
        return row_losses(y, predictions, loss=loss), predictions
    classes, codes, class_counts = np.unique(y, return_inverse=True, return_counts=True)
    frequencies = class_counts / len(y)
    probabilities = np.tile(frequencies, (len(y), 1))
    for code in np.argsort(-class_counts, kind="stable")[:MAX_BASELINE_CLASSES]:
        probabilities[:, code] = _predict_out_of_fold(reweighting, 1.0 * (codes[source] == code))
    probabilities = probabilities.clip(MIN_RELATIVE_MEAN * frequencies)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    predicted = (
        probabilities if loss in PROBABILITY_LOSSES else classes[probabilities.argmax(axis=1)]
    )
    if len(classes) == 1:
        return np.zeros(len(y)), probabilities[:, 0]
    losses = row_losses(y, predicted, loss=loss, classes=classes.tolist())
    return losses, probabilities[:, classes.tolist().index(outputs.label)]


def _predict_out_of_fold(reweighting: Reweighting, y: FloatArray) -> FloatArray:
    """Predict each half of the folds with terms selected on the other, to avoid selection bias."""
    samples = reweighting.samples
    design = reweighting.design.add_discrete_encodings(samples, y)
    predictions, halves = np.empty(len(samples)), design.folds % 2
    for half in (0, 1):
        selection = replace(design, pilot=design.pilot[halves[design.pilot] != half])
        selected_design = replace(selection.add_regression_terms(samples, y), pilot=design.pilot)
        half_predictions = cross_fit_ridge(samples, selected_design, y).predictions
        np.copyto(predictions, half_predictions, where=halves == half)
    return predictions.clip(y.min(), y.max())


def _decompose_values(
    reweighting: Reweighting, values: FloatArray
) -> tuple[Risks, tuple[float, float]]:
    """Treat `values` as losses. Return their risks, and the interval of their conditional part."""
    samples = reweighting.samples
    design = reweighting.design.add_regression_terms(samples, values[samples.source])
    risks = Risks.from_losses(replace(reweighting, design=design), values)
    return risks, build_decomposition(reweighting, risks).interval("conditional")


def _compute_orthogonality_pvalue(reweighting: Reweighting, residuals: FloatArray) -> float:
    """Return the lower tail of a robust score test of `residuals` on steps of the features.

    Training makes residuals more orthogonal to the features than independent noise is. On held-out
    rows misfit only increases the statistic, so the p-value is valid for any model.
    """
    samples, encoded = reweighting.samples, reweighting.design.encoded
    max_columns = min(MAX_ORTHOGONALITY_COLUMNS, len(residuals) // MIN_ROWS_PER_COLUMN)
    linear = encoded.columns[:max_columns, samples.source]
    knot_count = min((max_columns - len(linear)) // max(encoded.numeric_count, 1), 19)
    knot_indices = np.linspace(0, 20, knot_count + 2).round().astype(np.int64)[1:-1]
    knots = encoded.quantiles[: len(linear)].T[knot_indices, :, None]
    scores = residuals * samples.fit_weights[samples.source]
    scores /= np.abs(scores).max() or 1.0
    column_count = 1 + len(linear) + knots.size
    gram, score_sums = np.zeros((column_count, column_count)), np.zeros(column_count)
    for start in range(0, len(scores), BLOCK_ROWS):
        block = linear[:, start : start + BLOCK_ROWS]
        steps = (block[: knots.shape[1]] > knots).reshape(-1, block.shape[1])
        terms = (
            np.vstack([np.ones(block.shape[1]), block, steps]) * scores[start : start + BLOCK_ROWS]
        )
        gram, score_sums = gram + compute_gram(terms), score_sums + terms.sum(axis=1)
    if not gram.any():
        return 1.0
    factor = invert_cholesky_factor(gram, 1e-9 * gram.item(0))
    rank = float(np.vdot(factor @ gram, factor))
    return float(chdtr(rank, np.sum((factor @ score_sums) ** 2)))
