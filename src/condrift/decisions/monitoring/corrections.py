"""Losses of predictions, and constant corrections of them on the link scale.

Predictions are on the outcome's scale, with shape (rows, outputs). There is one output per class
of a multi-class outcome, and otherwise one.
"""

import math
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import softmax

from condrift._stats.families import BINOMIAL, FAMILY_BY_OUTCOME_TYPE, POISSON
from condrift._stats.glm import fit_glm
from condrift._typing import FloatArray
from condrift._validation.dataset import Dataset
from condrift.risk import row_losses

MIN_COUNT_PREDICTION = 1e-6  # keeps the deviance finite where a model predicts 0 or less
MIN_PROBABILITY = 1e-15
MAX_CLASS_SWEEPS = 50  # passes of coordinate descent over the classes
SHIFT_TOLERANCE = 1e-4  # on the link scale


@dataclass(frozen=True)
class Correction:
    """A constant that is added to the predictions on the link scale."""

    link_shift: tuple[float, ...] = ()  # one value per output; empty for no correction
    offset: float = 0.0  # its mean effect on the rows that it was fitted to, in units of y
    standard_error: float = 0.0  # of `offset`

    def __bool__(self) -> bool:
        return bool(self.link_shift)


def apply_correction(
    correction: Correction, predictions: FloatArray, outcome_type: str
) -> FloatArray:
    """Return the corrected `predictions`."""
    if not correction:
        return predictions
    shift = np.array(correction.link_shift)
    if outcome_type == "count":
        return predictions * np.exp(shift)
    if outcome_type == "multiclass":
        return np.asarray(softmax(POISSON.link(predictions) + shift, axis=1))
    family = FAMILY_BY_OUTCOME_TYPE[outcome_type]
    return family.inverse_link(family.link(predictions) + shift)


def fit_correction(
    dataset: Dataset, predictions: FloatArray, offsets: FloatArray, outcome_type: str
) -> Correction:
    """Return the correction that adds `offsets` to the mean rate of each output.

    If `offsets` are the mean residuals, it minimizes the loss, since every link is canonical.
    """
    means, weights = compute_mean_rate(dataset, predictions), get_weights(dataset)
    half_event = 0.5 / get_exposures(dataset).sum()  # a mean of exactly 0 or 1 has no finite link
    if outcome_type == "continuous":
        shift = offsets
    elif outcome_type == "count":
        shift = POISSON.link(np.maximum(means + offsets, half_event)) - POISSON.link(means)
    else:
        target_rates = np.clip(means + offsets, half_event, 1 - half_event)
        if outcome_type == "multiclass":
            target_rates /= target_rates.sum()
        shift = _fit_logit_shift(predictions, weights / weights.mean(), target_rates, outcome_type)
    return Correction(tuple(shift.tolist()), select_max_abs(offsets))


def format_correction(correction: Correction, outcome_type: str) -> str:
    """Return an imperative clause that describes `correction`."""
    if not correction:
        return "use the predictions without a correction"
    shift = correction.link_shift
    if outcome_type == "continuous":
        return f"move the predictions by {shift[0]:+.3g}"
    factors = ", ".join(f"{math.exp(value):.3g}" for value in shift)
    if outcome_type == "multiclass":
        return f"multiply the class probabilities by {factors} and renormalize"
    return f"multiply the predicted {'counts' if outcome_type == 'count' else 'odds'} by {factors}"


def compute_losses(y: FloatArray, predictions: FloatArray, outcome_type: str) -> FloatArray:
    """Return each row's squared error, Poisson deviance or log loss."""
    if outcome_type == "continuous":
        with np.errstate(over="ignore"):
            return np.square(y - predictions[:, 0])
    if outcome_type == "count":
        means = np.maximum(predictions[:, 0], MIN_COUNT_PREDICTION)
        # A negative count has no deviance, so its distance from 0 is added to that of 0.
        return np.asarray(row_losses(y.clip(0), means, loss="poisson") - 2 * y.clip(max=0))
    if outcome_type == "binary":
        predictions = np.hstack([1 - predictions, predictions])
    is_observed = y[:, None] == np.arange(predictions.shape[1])  # nowhere for a new class
    return np.asarray(-np.log((predictions * is_observed).sum(axis=1).clip(MIN_PROBABILITY, 1)))


def compute_residuals(dataset: Dataset, predictions: FloatArray) -> FloatArray:
    """Return the outputs of `dataset` minus `predictions`, per unit of exposure."""
    observed = encode_outputs(dataset, predictions.shape[1])
    return (observed - predictions) / get_exposures(dataset)[:, None]


def encode_outputs(dataset: Dataset, output_count: int) -> FloatArray:
    """Return y, or the indicator of each class, with shape (rows, outputs)."""
    y = dataset.y[:, None]
    if dataset.classes is None:
        return y
    return np.equal(y, np.arange(output_count) if output_count > 1 else 1).astype(np.float64)


def compute_mean_rate(dataset: Dataset, values: FloatArray) -> FloatArray:
    """Return the mean of each column of `values` per unit of exposure."""
    return np.asarray(get_weights(dataset) @ values / get_rate_weights(dataset).sum())


def get_weights(dataset: Dataset) -> FloatArray:
    return np.ones(len(dataset)) if dataset.sample_weight is None else dataset.sample_weight


def get_exposures(dataset: Dataset) -> FloatArray:
    return np.ones(len(dataset)) if dataset.exposure is None else dataset.exposure


def get_rate_weights(dataset: Dataset) -> FloatArray:
    """Return the weights of values that are given per unit of exposure."""
    return get_weights(dataset) * get_exposures(dataset)


def select_max_abs(values: FloatArray) -> float:
    """Return the element of `values` with the largest magnitude."""
    return float(values[np.abs(values).argmax()])


def _fit_logit_shift(
    probabilities: FloatArray, weights: FloatArray, targets: FloatArray, outcome_type: str
) -> FloatArray:
    """Return the shifts that give the mean probabilities `targets`, by coordinate descent."""
    shift, intercept = np.zeros(len(targets)), np.ones((1, len(probabilities)))
    for _ in range(MAX_CLASS_SWEEPS):
        previous_shift = shift.copy()
        for index, target in enumerate(targets):
            corrected = apply_correction(Correction(tuple(shift)), probabilities, outcome_type)
            fit = fit_glm(
                intercept,
                np.full(len(corrected), target),
                BINOMIAL,
                weights=weights,
                offset=BINOMIAL.link(corrected[:, index]),
                start=np.zeros(1),
            )
            shift[index] += fit.coefficients[0]
        if np.abs(shift - previous_shift).max() < SHIFT_TOLERANCE:
            break
    return shift
