"""Outcome types: which one applies, and the outcome on the scale of its model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from condrift._stats.families import BINOMIAL, FAMILY_BY_OUTCOME_TYPE, GAUSSIAN
from condrift._stats.outcome_types import infer_outcome_type
from condrift._stats.robust import compute_outlier_fence
from condrift._typing import FloatArray, OutcomeType
from condrift._validation.arrays import check_no_invalid_rows
from condrift._validation.dataset import Dataset
from condrift.conditional.options import Options
from condrift.conditional.pooling import PooledSample

# Predictions are clipped to this fraction of their mean (or of its complement), since a forest's
# probability of 0 or a linear model's negative count has no finite link.
_MIN_RELATIVE_PREDICTION = 0.02
_MAX_NEGATIVE_FRACTION = 0.01  # refunds or sentinels; the outcome still counts as non-negative
_PROBABILITY_MARGIN = 0.5  # a linear probability model may predict this far outside 0 to 1


def resolve_reference_type(reference: Dataset, options: Options) -> OutcomeType:
    """Return the given outcome type, or the one that the reference's values imply."""
    if options.outcome_type != "auto":
        _check_values(reference, options.outcome_type, "reference")
        return options.outcome_type
    outcome_type = infer_outcome_type(
        reference.y, reference.classes, reference.exposure is not None
    )
    if reference.classes is not None:
        _check_values(reference, outcome_type, "reference")
    elif reference.offset is not None and not options.prefit:
        # Without a deployed model, an offset is an additive part of y, unless it is a probability.
        is_probability = reference.offset.min() >= 0 and reference.offset.max() <= 1
        return "binary" if outcome_type == "binary" and is_probability else "continuous"
    return outcome_type if _is_compatible(reference, outcome_type) else "continuous"


def resolve_batch_type(
    batch: Dataset, reference: Dataset, reference_type: OutcomeType, options: Options, subject: str
) -> OutcomeType:
    """Return the type under which `batch` is compared with `reference`.

    An inferred type is widened if the batch has other values, such as a third class.
    """
    has_new_offset = batch.offset is not None and reference.offset is None
    if batch.classes is not None or options.outcome_type != "auto":
        if has_new_offset and reference_type != "continuous":
            raise ValueError(f"offset= must be given for both the reference and {subject}")
        outcome_type = "multiclass" if len(batch.classes or ()) > 2 else reference_type
        _check_values(batch, outcome_type, subject)
        return outcome_type
    is_compatible = not has_new_offset and _is_compatible(batch, reference_type)
    return reference_type if is_compatible else "continuous"


def encode_outcome(
    sample: PooledSample, outcome_type: OutcomeType, class_codes: Sequence[int] = (1,)
) -> PooledSample:
    """Return `sample` with the family, response, link offset and weights of `outcome_type`.

    A class outcome becomes the indicator of `class_codes`.
    """
    family = FAMILY_BY_OUTCOME_TYPE[outcome_type]
    y, offset, prediction, weights = sample.y, sample.offset, sample.prediction, sample.weights
    if family is BINOMIAL:
        y = np.isin(y, class_codes).astype(np.float64) if outcome_type == "multiclass" else y
        offset, prediction = (
            _sum_probabilities(mean, class_codes) for mean in (offset, prediction)
        )
    if (exposure := sample.exposure) is not None:
        y, weights = y / exposure, sample.apply_weights(exposure)
        offset, prediction = (
            None if mean is None else mean / exposure for mean in (offset, prediction)
        )
    if offset is not None and family is not GAUSSIAN:
        min_mean = 1e-9 if exposure is None else 1e-9 / float(exposure.mean())
        mean = min(max(float(offset.mean()), min_mean), 1 - 1e-9 if family is BINOMIAL else np.inf)
        high = 1 - _MIN_RELATIVE_PREDICTION * (1 - mean) if family is BINOMIAL else np.inf
        offset = family.link(offset.clip(_MIN_RELATIVE_PREDICTION * mean, high))
    if family is not GAUSSIAN or exposure is not None:
        given_y = None if y is sample.y else sample.y
        sample = replace(
            sample, y=y, given_y=given_y, offset=offset, prediction=prediction, family=family
        )
    return sample if weights is None else sample.with_weights(weights)


def compute_baseline(y: FloatArray, weights: FloatArray) -> tuple[float, bool]:
    """Return the value to which a relative tolerance refers, and whether the default uses it.

    It is the weighted mean of `y` without gross outliers, and with its largest value winsorized.
    For two values, it is the distance of the mean from the nearer one.
    """
    ordered = np.sort(y)
    low, high = ordered.item(0), ordered.item(-1)
    is_two_valued = ordered.searchsorted(low, "right") == ordered.searchsorted(high)
    if is_two_valued and ((low, high) == (0, 1) or (ordered[1], ordered[-2]) == (low, high)):
        mean = float(y.dot(weights) / weights.sum())
        return min(mean - low, high - mean), True
    max_negative_count = max(_MAX_NEGATIVE_FRACTION * len(y), len(y) >= 20)
    is_non_negative = bool(ordered.searchsorted(0.0) <= max_negative_count)
    fence = compute_outlier_fence(ordered if is_non_negative else np.abs(ordered))
    if low < 0 or high > fence:
        is_kept = (y <= fence) & (y >= (0 if is_non_negative else -fence))
        weights, ordered = weights * is_kept, ordered[: ordered.searchsorted(fence, "right")]
    bounded = np.minimum(y, ordered.item(-min(2, len(ordered))))
    return abs(float(bounded.dot(weights) / (weights.sum() or 1.0))), is_non_negative


def _sum_probabilities(
    probabilities: FloatArray | None, class_codes: Sequence[int]
) -> FloatArray | None:
    """Return the probability of `class_codes`. A vector holds that of the second of two classes."""
    if probabilities is None:
        return None
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    known_codes = [code for code in class_codes if code < probabilities.shape[1]]
    total: FloatArray = probabilities[:, known_codes].sum(axis=1)
    return total


def _is_compatible(dataset: Dataset, outcome_type: OutcomeType) -> bool:
    y, offset = dataset.y, dataset.offset
    if outcome_type == "binary":
        is_near = offset is None or np.abs(offset - 0.5).max() <= 0.5 + _PROBABILITY_MARGIN
        return bool(is_near and ((y == 0) | (y == 1)).all())
    return outcome_type != "count" or bool(y.min() >= 0 and (y == np.floor(y)).all())


def _check_values(dataset: Dataset, outcome_type: OutcomeType, subject: str) -> None:
    """Raise `ValueError` if the outcome, offset or exposure contradicts `outcome_type`."""
    y, offset, classes = dataset.y, dataset.offset, dataset.classes
    expected = f'expected for outcome_type="{outcome_type}"'
    if outcome_type in ("continuous", "count"):
        if classes is not None and classes != (False, True):
            raise ValueError(
                f"{subject}: y holds labels such as {classes[0]!r}; numbers are {expected}"
            )
        if outcome_type == "count":
            check_no_invalid_rows(y < 0, f"{subject}: y", "negative", f"none is {expected}")
        return
    if dataset.exposure is not None:
        raise ValueError(f"{subject}: exposure= applies to counts and amounts, not to classes")
    if outcome_type == "binary":
        if len(classes or ()) > 2:
            raise ValueError(f"{subject}: y has {len(classes or ())} classes; two are {expected}")
        check_no_invalid_rows(
            (y != 0) & (y != 1), f"{subject}: y", "other", f"0 or 1 is {expected}"
        )
    if offset is None:
        return
    class_count = max(len(classes or ()), 2)
    has_class_columns = offset.ndim == 2 or class_count > 2
    if subject == "reference" and has_class_columns and offset.shape[1:] != (class_count,):
        raise ValueError(
            f"{subject}: offset must hold one probability per class, with shape "
            f"({len(y)}, {class_count}); got {offset.shape}. If y lacks a class, pass a frame "
            "whose columns are named after the classes"
        )
    is_invalid = np.abs(offset - 0.5) > 0.5 + _PROBABILITY_MARGIN
    is_invalid = is_invalid.reshape(len(y), -1).any(axis=1)
    check_no_invalid_rows(
        is_invalid, f"{subject}: offset", "invalid", f"probabilities are {expected}"
    )
