"""A numeric matrix for the scikit-learn estimators of `transfer --model`."""

from typing import Any

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

from condrift._typing import FloatArray

# A feature with more categories is target-encoded, so the width does not grow with them.
_MAX_ONE_HOT_CATEGORIES = 64


class FeatureEncoder:
    """One-hot, target and standard encoding. Outside a pipeline, `Ridge` validates faster."""

    def fit_transform(self, X: pl.DataFrame, y: Any, seed: int) -> FloatArray:
        frame = _convert_labels(X)
        labels, numbers = frame.select(cs.string()), frame.select(~cs.string())
        self._known_labels = {column.name: column.unique().to_list() for column in labels}
        self._complete_names = [column.name for column in numbers if not column.has_nulls()]
        one_hot_names = [
            name for name in labels.columns if labels[name].n_unique() <= _MAX_ONE_HOT_CATEGORIES
        ]
        target_names = [name for name in labels.columns if name not in one_hot_names]
        target_encoder = TargetEncoder(
            target_type="auto" if y.dtype == object else "continuous",
            cv=KFold(shuffle=True, random_state=seed),
        )
        imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
        self._transformer = make_column_transformer(
            (OneHotEncoder(sparse_output=False, handle_unknown="ignore"), one_hot_names),
            (make_pipeline(target_encoder, StandardScaler()), target_names),
            remainder=make_pipeline(imputer, StandardScaler()),
        )
        return np.column_stack([self._transformer.fit_transform(frame, y), np.zeros(len(X))])

    def transform(self, X: pl.DataFrame) -> FloatArray:
        """The last column counts unexpected labels and missing values, which flags their rows."""
        frame = _convert_labels(X)
        masks = [~frame[name].is_in(labels) for name, labels in self._known_labels.items()]
        masks += [frame[name].is_null() for name in self._complete_names]
        unseen_counts = sum((mask.to_numpy() for mask in masks), np.zeros(len(X)))
        return np.column_stack([self._transformer.transform(frame), unseen_counts])


def _convert_labels(X: pl.DataFrame) -> pl.DataFrame:
    """Return `X` with categories as text, in which a missing label is empty."""
    return X.with_columns(pl.col(pl.Enum).cast(pl.String).fill_null(""))
