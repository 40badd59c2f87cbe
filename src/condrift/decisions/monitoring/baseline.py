"""The model whose loss is monitored if the caller has deployed none."""

from functools import partial

import numpy as np

from condrift._stats.design import build_design
from condrift._stats.families import FAMILY_BY_OUTCOME_TYPE
from condrift._stats.folds import assign_folds
from condrift._stats.glm import fit_glm, tune_glm
from condrift._stats.linear_model import fit_ridge
from condrift._stats.robust import standardize_outcome, winsorize
from condrift._typing import FloatArray
from condrift._validation.dataset import Dataset
from condrift.decisions.monitoring.corrections import encode_outputs, get_weights

FOLD_COUNT = 5
MAX_TRAINING_ROWS = 20_000
OUTLIER_LIMIT = 20  # in units of `standardize_outcome`; outliers are winsorized at this limit


class BaselineModel:
    """A ridge-penalized generalized linear model of the reference, one per output.

    `reference_predictions` are cross-fitted, so that their loss is not optimistic.
    """

    def __init__(self, reference: Dataset, outcome_type: str, output_count: int, seed: int) -> None:
        self._family, self._output_count = FAMILY_BY_OUTCOME_TYPE[outcome_type], output_count
        rng, features = np.random.default_rng(seed), reference.features
        folds = assign_folds(len(reference), FOLD_COUNT, rng, clusters=reference.clusters)
        row_indices = np.sort(rng.permutation(len(reference))[:MAX_TRAINING_ROWS])
        categorical_indices = features.schema.categorical_indices
        self._encoding = build_design(features.values[row_indices].T, categorical_indices).encoding
        self._center, self._unit = 0.0, 1.0

        training = reference.take(row_indices)
        design, offsets = self._build_design(training), self._compute_link_offsets(training)
        weights = get_weights(training) / get_weights(training).mean()
        masks = [folds[row_indices] != fold for fold in range(FOLD_COUNT)]
        fold_weights = [weights, *(weights * mask if mask.any() else weights for mask in masks)]
        fits = [
            self._fit_folds(design, y, offset, fold_weights)
            for y, offset in zip(encode_outputs(training, output_count).T, offsets, strict=True)
        ]
        self._coefficients, *fold_coefficients = np.transpose(fits, (1, 0, 2))
        self.reference_predictions = np.empty((len(reference), output_count))
        for fold, coefficients in enumerate(fold_coefficients):
            is_held_out = folds == fold
            held_out = reference.take(is_held_out)
            self.reference_predictions[is_held_out] = self._compute_means(held_out, coefficients)

    def predict_means(self, dataset: Dataset) -> FloatArray:
        """Return the mean of y, with shape (rows, outputs)."""
        return self._compute_means(dataset, self._coefficients)

    def _compute_means(self, dataset: Dataset, coefficients: FloatArray) -> FloatArray:
        linear_predictor = self._center + self._unit * (coefficients @ self._build_design(dataset))
        means = self._family.inverse_link(linear_predictor + self._compute_link_offsets(dataset)).T
        return means / means.sum(axis=1, keepdims=True) if self._output_count > 1 else means

    def _build_design(self, dataset: Dataset) -> FloatArray:
        columns = self._encoding.transform(dataset.features.values.T)
        return np.vstack([np.ones(len(dataset)), columns])

    def _compute_link_offsets(self, dataset: Dataset) -> FloatArray:
        """Return the known part of the linear predictor, with shape (outputs, rows)."""
        known_means = dataset.offset
        if known_means is None and self._family.name == "poisson":
            known_means = dataset.exposure
        if known_means is None:
            return np.zeros((self._output_count, len(dataset)))
        return self._family.link(np.atleast_2d(known_means.T))

    def _fit_folds(
        self, design: FloatArray, y: FloatArray, offset: FloatArray, weights: list[FloatArray]
    ) -> list[FloatArray]:
        """Return the coefficients for each of `weights`. The first selects the penalty."""
        if self._family.name == "gaussian":
            outcome = standardize_outcome(y - offset)
            self._center, self._unit = outcome.center, outcome.unit
            y = winsorize(outcome.values, OUTLIER_LIMIT)
            penalty = fit_ridge(design[1:], y, weights=weights[0]).penalty
            fits = [fit_ridge(design[1:], y, penalty, weights=vector) for vector in weights]
            return [np.r_[fit.intercept, fit.coefficients] for fit in fits]
        tuned = tune_glm(design, y, self._family, weights=weights[0], offset=offset)
        refit = partial(fit_glm, design, y, self._family, tuned.penalty, offset=offset)
        start = tuned.fit.coefficients
        return [refit(weights=vector, start=start).coefficients for vector in weights]
