"""The `calibration` argument of the published test's `fit`."""

from dataclasses import replace
from typing import Any

import numpy as np

from condrift._typing import BoolArray
from condrift._validation.dataset import Dataset, read_dataset


def split_calibration_rows(reference: Dataset, calibration: Any) -> tuple[Dataset, Dataset | None]:
    """Return the rows to compare batches with, and the rows that `calibration` selects or holds."""
    if calibration is None:
        return reference, None
    if not isinstance(calibration, tuple):
        mask = _convert_to_mask(calibration, len(reference))
        return reference.take(~mask), reference.take(mask)
    if len(calibration) not in (2, 3):
        raise ValueError("calibration must be (X, y), (X, y, offset), a mask or indices")
    X, y, offset = *calibration[:2], calibration[2] if len(calibration) == 3 else None
    schema, classes = reference.features.schema, reference.classes
    dataset = read_dataset(X, y, "calibration", schema=schema, classes=classes, offset=offset)
    # The reference's schema includes categories that only the calibration rows have.
    features = replace(reference.features, schema=dataset.features.schema)
    return replace(reference, features=features), dataset


def _convert_to_mask(calibration: Any, row_count: int) -> BoolArray:
    selection = np.asarray(calibration)
    if selection.dtype == bool and selection.shape == (row_count,):
        return selection
    is_index_vector = selection.dtype.kind in "iu" and selection.ndim == 1
    if not is_index_vector or ((selection < 0) | (selection >= row_count)).any():
        raise ValueError(
            f"calibration must be a tuple (X, y), a mask of {row_count:,} rows, "
            "or indices below that"
        )
    return np.isin(np.arange(row_count), selection)
