"""Per-row losses from outcomes and predictions."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import kl_div

from condrift._typing import FloatArray, IntArray
from condrift._validation.arrays import convert_to_floats, convert_to_vector
from condrift._validation.labels import encode_labels
from condrift._validation.parameters import check_choice

type LossName = Literal["squared", "absolute", "poisson", "zero_one", "log", "brier"]
type Loss = LossName | Callable[[Any, Any], Any]

PROBABILITY_LOSSES = ("log", "brier")
CLASS_LOSSES = ("zero_one", *PROBABILITY_LOSSES)
LOSS_NAMES = ("squared", "absolute", "poisson", *CLASS_LOSSES)
MIN_PREDICTION = 1e-15  # floor of a probability or a mean count, so that its logarithm is finite


def row_losses(
    y: ArrayLike,
    predictions: ArrayLike,
    *,
    loss: Loss = "squared",
    classes: Sequence[Any] | None = None,
) -> FloatArray:
    """Compute the loss of each row.

    Parameters
    ----------
    y
        Outcomes or class labels, of shape (rows,).
    predictions
        Of shape (rows,): means, or labels for "zero_one". For "log" and "brier", probabilities of
        shape (rows, classes), or of shape (rows,) for the second of two classes.
    loss
        "squared", "absolute", "poisson" (the deviance), "zero_one", "log", "brier", or a function
        `loss(y, predictions)` of whole arrays that returns shape (rows,).
    classes
        The class of each column of probabilities; by default 0, 1, ...

    Returns
    -------
    numpy.ndarray
        Of shape (rows,); NaN where the outcome or the prediction is missing.
    """
    shapes = np.shape(y), np.shape(predictions)
    if not all(shapes):
        raise TypeError("y and predictions must be arrays with one entry per row")
    row_count, prediction_count = (shape[0] for shape in shapes)
    if prediction_count != row_count:
        raise ValueError(
            f"y has {row_count:,} rows, but there are {prediction_count:,} predictions"
        )
    if callable(loss):
        losses = loss(_squeeze_column(y), _squeeze_column(predictions))
        if np.ndim(losses) == 0:
            raise ValueError("loss must return one number per row, not their mean")
        return convert_to_vector(losses, "the result of loss", row_count)
    if check_choice("loss", loss, LOSS_NAMES) in PROBABILITY_LOSSES:
        probabilities = read_probabilities(predictions, loss)
        codes = find_class_columns(y, row_count, classes, probabilities.shape[1])
        observed = np.where(codes < 0, np.nan, probabilities[np.arange(row_count), codes])
        if loss == "log":
            return np.asarray(-np.log(observed.clip(MIN_PREDICTION)))
        squares = np.vecdot(probabilities, probabilities) - 2 * observed + 1
        # The convention for two classes counts one of the two equal squared errors.
        return np.asarray(squares.clip(0) / (2 if probabilities.shape[1] == 2 else 1))
    if loss == "zero_one":
        return _compute_zero_one_losses(y, predictions, row_count)
    y, predictions = convert_to_vector(y, "y"), convert_to_vector(predictions, "predictions")
    if loss == "poisson":
        return _compute_poisson_deviances(y, predictions)
    return (y - predictions) ** 2 if loss == "squared" else np.abs(y - predictions)


def read_probabilities(predictions: ArrayLike, loss: Loss) -> FloatArray:
    """Return validated probabilities of shape (rows, classes)."""
    probabilities = convert_to_floats(predictions, "predictions")
    if probabilities.ndim == 1 or probabilities.shape[1] == 1:
        probabilities = np.array([1 - probabilities.ravel(), probabilities.ravel()]).T
    row_sums = probabilities @ np.ones(probabilities.shape[1])
    if (np.abs(row_sums - 1) > 1e-3).any() or ((probabilities < 0) | (probabilities > 1)).any():
        raise ValueError(f"loss={loss!r} needs probabilities from 0 to 1, with sum 1 in each row")
    return probabilities


def find_class_columns(
    y: ArrayLike, row_count: int, classes: Sequence[Any] | None, class_count: int
) -> IntArray:
    """Return the index in `classes` of each label of `y`, or -1 for a missing label."""
    class_labels = list(range(class_count)) if classes is None else np.asarray(classes).tolist()
    if len(class_labels) != class_count:
        raise ValueError(f"there are {len(class_labels)} classes, but {class_count} probabilities")
    codes, labels = encode_labels(y, "y", row_count)
    if unknown_labels := [label for label in labels if label not in class_labels]:
        raise ValueError(
            f"y contains {unknown_labels[0]!r}, which is not among the classes {class_labels}"
        )
    return np.array([*map(class_labels.index, labels), -1])[codes]


def _squeeze_column(values: ArrayLike) -> Any:
    """Convert shape (rows, 1) to (rows,), so that a user's `y - predictions` cannot broadcast."""
    array = np.asarray(values)
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def _compute_poisson_deviances(y: FloatArray, means: FloatArray) -> FloatArray:
    for name, values in (("y", y), ("predictions", means)):
        if (values < 0).any():
            index = (values < 0).argmax()
            raise ValueError(
                f"loss='poisson' needs non-negative {name}; "
                f"got {values[index]:g} at row index {index}"
            )
    return np.asarray(2 * kl_div(y, means.clip(MIN_PREDICTION)))


def _compute_zero_one_losses(y: ArrayLike, predictions: ArrayLike, row_count: int) -> FloatArray:
    if _is_integer_vector(y) and _is_integer_vector(predictions):  # no label can be missing
        return np.asarray(np.asarray(y) != np.asarray(predictions), np.float64)
    true_codes, labels = encode_labels(y, "y", row_count)
    predicted_codes, predicted_labels = encode_labels(predictions, "predictions", row_count)
    code_by_label = {label: code for code, label in enumerate(labels)}
    unknown_labels = [label for label in predicted_labels if label not in code_by_label]
    if any(isinstance(label, float) and not label.is_integer() for label in unknown_labels):
        raise ValueError("loss='zero_one' needs predicted labels, not scores or probabilities")
    if (
        unknown_labels
        and labels
        and isinstance(unknown_labels[0], str) != isinstance(labels[0], str)
    ):
        raise ValueError(
            f"y has labels like {labels[0]!r}, but predictions like {unknown_labels[0]!r}"
        )
    recoded = np.array([*(code_by_label.get(label, -1) for label in predicted_labels), -1])
    is_missing = (true_codes < 0) | (predicted_codes < 0)
    return np.where(is_missing, np.nan, recoded[predicted_codes] != true_codes)


def _is_integer_vector(values: Any) -> bool:
    dtype = getattr(values, "dtype", None)
    is_masked = isinstance(values, np.ndarray) and type(values) is not np.ndarray
    return (
        isinstance(dtype, np.dtype) and dtype.kind in "biu" and values.ndim == 1 and not is_masked
    )
