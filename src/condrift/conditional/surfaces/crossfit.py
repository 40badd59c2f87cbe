"""Cross-fitted predictions, which are out of sample for the reference and for every batch."""

from typing import Any

import numpy as np
lazy import narwhals as nw

from condrift._stats.clusters import compact_codes
from condrift._stats.folds import assign_folds
from condrift._stats.robust import winsorize_outcome
from condrift._stats.seeding import generate_tie_break_keys, hash_rows
from condrift._typing import BitArray, FloatArray, IntArray
from condrift._validation.dataset import Dataset
from condrift._validation.features import Features
from condrift._validation.native import NativeRows
from condrift.conditional.surfaces.fitting import Predictor, fit_surface, needs_fitting

_FOLD_COUNT = 5
_MAX_VARYING_CATEGORIES = 16  # of one feature; the leakage of outcomes grows with this count
_OUTLIER_LIMIT = 20  # in units of `winsorize_outcome`; keeps a gross outlier out of the models


class CrossFit:
    """One model per fold, trained on the other folds. Batch rows are assigned to the same folds.

    Equal rows share a fold. Where a discrete outcome makes rows equal by chance, that would let
    the prediction reveal the outcome, so all rows with equal features share a fold. With an
    exposure, the models predict the rate.
    """

    def __init__(self, surface: Any, reference: Dataset, seed: int, *, prefit: bool) -> None:
        self._modal_rows: dict[int, Features] = {}
        if not needs_fitting(surface, prefit=prefit):
            self._models = [fit_dataset_surface(surface, reference, seed, prefit=prefit)]
            return
        self._modal_rows = _find_modal_rows(reference.features)
        self._hash_rows = _hash_features if _has_tied_outcomes(reference) else hash_dataset_rows
        self._hashes, first_rows, distinct_indices = np.unique(
            self._hash_rows(reference), return_index=True, return_inverse=True
        )
        units = compact_codes(
            distinct_indices if reference.clusters is None else reference.clusters
        )
        fold_count = min(_FOLD_COUNT, int(units.max()) + 1)
        rng = np.random.default_rng(seed)
        self._folds = assign_folds(len(units), fold_count, rng, clusters=units)[first_rows]
        folds, self._models = self._folds[distinct_indices], []
        for fold in range(fold_count):
            training_set = reference.take(folds != fold) if (folds != fold).any() else reference
            self._models.append(
                fit_dataset_surface(surface, training_set, seed, prefit=prefit, winsorize=True)
            )

    def predict(self, dataset: Dataset) -> FloatArray:
        """Return predictions as (rows,), or as (classes, rows) for more than two classes."""
        return self._predict_by_fold(dataset, dataset.features)

    def predict_basis_columns(self, dataset: Dataset) -> FloatArray:
        """Predict with each feature of many categories held at its most frequent one.

        Within a small category, the folds' predictions differ by the outcomes that each left out.
        Beside that category's indicator, they would reveal the outcomes of the reference rows.
        """
        features = dataset.features
        for index, modal_row in self._modal_rows.items():
            features = _fill_column(features, index, modal_row)
        return self._predict_by_fold(dataset, features)

    def _predict_by_fold(self, dataset: Dataset, features: Features) -> FloatArray:
        if len(self._models) == 1:
            return self._models[0](features)
        folds = self._assign_folds(dataset)
        fold_predictions = [
            model(features.take(is_in_fold))
            for fold, model in enumerate(self._models)
            if (is_in_fold := folds == fold).any()
        ]
        predictions_by_fold = np.concatenate(fold_predictions, axis=-1)
        predictions = np.empty_like(predictions_by_fold)
        predictions[..., np.argsort(folds, kind="stable")] = predictions_by_fold
        return predictions

    def _assign_folds(self, dataset: Dataset) -> IntArray:
        """A copy of a reference row gets that row's fold, whose model was not trained on it."""
        hashes = self._hash_rows(dataset)
        if dataset.clusters is None:
            keys = (hashes >> np.uint64(33)).astype(np.int64)
        else:
            keys = generate_tie_break_keys(int(dataset.clusters.max()) + 1)[dataset.clusters]
        indices = np.minimum(self._hashes.searchsorted(hashes), len(self._hashes) - 1)
        is_copy = self._hashes[indices] == hashes
        return np.where(is_copy, self._folds[indices], keys % len(self._models))


def fit_dataset_surface(
    surface: Any, dataset: Dataset, seed: int, *, prefit: bool, winsorize: bool = False
) -> Predictor:
    """Call `fit_surface` with the outcome, classes and weights of `dataset`."""
    y, weights = dataset.y, dataset.sample_weight
    if len(dataset.classes or ()) <= 2 and (dataset.offset is None or dataset.offset.ndim == 1):
        y = dataset.outcome
        if dataset.exposure is not None:
            y = y / dataset.exposure
            weights = dataset.exposure if weights is None else weights * dataset.exposure
        if winsorize:
            y = winsorize_outcome(y, _OUTLIER_LIMIT)
    return fit_surface(
        surface, dataset.features, y, seed, prefit=prefit, classes=dataset.classes, weights=weights
    )


def hash_dataset_rows(dataset: Dataset) -> BitArray:
    """Return a hash of the features and the outcome of each row."""
    return hash_rows(np.vstack([dataset.features.values.T, dataset.y]))


def _find_modal_rows(features: Features) -> dict[int, Features]:
    """Return a row with the most frequent category, by the index of each feature that has many."""
    modal_rows = {}
    for index, column in enumerate(features.schema.columns):
        if len(column.categories or ()) > _MAX_VARYING_CATEGORIES:
            codes = features.values[:, index].astype(np.int64)
            row_indices = np.flatnonzero(codes == np.bincount(codes).argmax())
            modal_rows[index] = features.take(row_indices[:1])
    return modal_rows


def _fill_column(features: Features, index: int, row: Features) -> Features:
    """Return `features` with the value of `row` throughout the column `index`."""
    values, schema, native = features.values.copy(), features.schema, None
    values[:, index] = row.values[0, index]
    if features.native is not None and row.native is not None:
        frame = nw.from_native(features.to_native(), eager_only=True)
        row_frame = nw.from_native(row.to_native(), eager_only=True)
        column = row_frame[np.zeros(len(values), np.int64)].get_column(row_frame.columns[index])
        frame = frame.with_columns(column.alias(frame.columns[index]))
        native = NativeRows.from_table(frame.to_native(), schema.names, len(values))
    return Features(values, schema, native)


def _hash_features(dataset: Dataset) -> BitArray:
    # The row of zeros gives a table without features a hash.
    return hash_rows(np.vstack([dataset.features.values.T, np.zeros(len(dataset))]))


def _has_tied_outcomes(dataset: Dataset) -> bool:
    """Return whether rows repeat although the features do not determine the outcome."""
    distinct_count = len(np.unique(hash_dataset_rows(dataset)))
    return len(dataset) > distinct_count > len(np.unique(_hash_features(dataset)))
