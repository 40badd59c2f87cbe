"""Inference of an outcome's type from its values."""

from collections.abc import Sized

import numpy as np

from condrift._typing import FloatArray, OutcomeType

_MAX_SMALLEST_COUNT = 10  # whole numbers that are all larger, such as prices, are continuous
_MAX_FRACTIONAL_FLOAT = 2.0**52  # every larger float is a whole number
_MIN_COUNT_DISPERSION = 0.5  # variance over mean; ratings on a short scale stay below it


def infer_outcome_type(
    y: FloatArray, classes: Sized | None = None, has_exposure: bool = False
) -> OutcomeType:
    """Return the type of `y`, which holds codes into `classes` if those are given.

    A numeric outcome is binary if every value is 0 or 1. It is a count if every value is a
    non-negative whole number, and it either has an exposure or is small and dispersed enough.
    """
    if classes is not None:
        return "binary" if len(classes) <= 2 else "multiclass"
    if (minimum := y.min()) < 0 or (y != np.floor(y)).any():
        return "continuous"
    if y.max() > _MAX_FRACTIONAL_FLOAT and np.median(y[y > 0]) > _MAX_FRACTIONAL_FLOAT:
        return "continuous"
    if has_exposure:
        return "count"
    if y.max() <= 1:
        return "binary"
    is_dispersed = np.minimum(y, 1e100).var() >= _MIN_COUNT_DISPERSION * y.mean()
    return "count" if minimum <= _MAX_SMALLEST_COUNT and is_dispersed else "continuous"
