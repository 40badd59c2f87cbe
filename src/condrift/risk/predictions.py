"""Calls of a user's fitted model on the user's own table."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from condrift._typing import IntArray, NanPolicy, Table
from condrift._validation.dataset import Dataset, find_incomplete_rows, require_complete_rows
from condrift._validation.native import take_native_rows


@dataclass(frozen=True)
class ModelInput:
    """The rows of the user's table that `nan_policy` keeps."""

    X: Any
    row_indices: IntArray
    subject: str
    has_missing_values: bool

    @classmethod
    def from_table(
        cls, X: Table, dataset: Dataset, subject: str, nan_policy: NanPolicy
    ) -> ModelInput:
        """Validate `dataset`, which was read from `X`, before any model receives `X`."""
        require_complete_rows(dataset, subject, nan_policy, min_rows=1)
        row_indices = np.flatnonzero(~find_incomplete_rows(dataset, nan_policy))
        is_complete = len(row_indices) == len(dataset)
        has_missing_values = nan_policy == "indicator" and bool(
            dataset.features.find_missing().any()
        )
        X = X if is_complete else take_native_rows(X, row_indices)
        return cls(X, row_indices, subject, has_missing_values)

    def call_model(self, model: Any, method_name: str) -> Any:
        """Return the result of `model`'s method, or of `model` itself if it is a function."""
        function = getattr(model, method_name, model)
        if not callable(function):
            raise TypeError(
                f"model must have {method_name}, or be a function of X; got {type(model).__name__}"
            )
        try:
            predictions, row_count = function(self.X), len(self.row_indices)
        except ValueError as error:
            if self.has_missing_values:
                error.add_note(
                    f"{self.subject}: X has missing values; if the model rejects them, pass "
                    'nan_policy="omit"'
                )
            raise
        if np.shape(predictions)[:1] != (row_count,):
            raise ValueError(
                f"{self.subject}: for {row_count:,} rows, the model returned the shape "
                f"{np.shape(predictions)}"
            )
        return predictions
