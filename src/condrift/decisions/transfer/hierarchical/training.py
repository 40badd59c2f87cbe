"""Fit and validate the built-in model."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from condrift._typing import FloatArray
from condrift._validation.features import Features
from condrift.decisions.transfer.cross_validation import (
    SourceSummary,
    Split,
    build_report,
    measure_class_errors,
)
from condrift.decisions.transfer.forecast import ErrorDistribution, estimate_error_quantiles
from condrift.decisions.transfer.hierarchical.fitting import FoldResult, PredictorFitter
from condrift.decisions.transfer.hierarchical.model import (
    HierarchicalModel,
    Predictor,
    combine_class_probabilities,
)
from condrift.decisions.transfer.input_range import InputRange
from condrift.decisions.transfer.results import TransferReport
from condrift.decisions.transfer.training_data import TrainingData

# The error distribution mixes the target's validation errors with this many rows' worth of the
# sources' residuals, and of a t distribution.
SOURCE_ERROR_ROWS, T_ERROR_ROWS = 150, 10
MIN_USED_WEIGHT = 0.1  # of an equal share; a source with less is reported as unused


class PredictorFit(NamedTuple):
    predictor: Predictor
    errors: ErrorDistribution
    folds: list[FoldResult]
    source_table: FloatArray  # (3, sources): weights, levels and scores


def train_hierarchical_model(
    data: TrainingData, features: Features, splits: list[Split], seed: int
) -> tuple[HierarchicalModel, TransferReport]:
    """Fit the model to `data`, and repeat the fit for each of `splits` to report its error."""
    merged = data.merge_copies(features)
    splits = [Split(*(np.intersect1d(part, merged.target) for part in split)) for split in splits]
    splits = [split for split in splits if len(split.train) and len(split.test)]
    outcomes = [data.y]
    if len(data.classes) > 2:
        outcomes = [(data.y == index).astype(np.float64) for index in range(len(data.classes))]
    fits = [fit_predictor(PredictorFitter(merged, features, y, seed), splits) for y in outcomes]
    indices = np.concatenate([data.target, *data.sources])
    is_non_negative = data.y[indices].min() >= 0 and not data.offset.any()
    model = HierarchicalModel(
        data.scale,
        features.schema,
        InputRange.from_features(features.take(indices)),
        tuple(fit.predictor for fit in fits),
        fits[0].errors,
        0.0 if is_non_negative else -math.inf,
    )
    weights, levels, scores = np.mean([fit.source_table for fit in fits], axis=0)
    min_weight = MIN_USED_WEIGHT / max(len(weights), 1)
    fold_weights = [[fold.source_weights for fold in fit.folds] or [weights] for fit in fits]
    chosen_shares = np.mean(np.mean(fold_weights, axis=0) >= min_weight, axis=0)
    if len(fits) > 1:  # the levels of the classes have no common direction
        levels = np.full(len(levels), np.nan)
    report = build_report(
        replace(data, sample_weight=merged.sample_weight),
        splits,
        collect_errors(data, fits, splits),
        strategy="hierarchical",
        strategy_share=1.0,
        weight=float(weights.sum()),
        summary=SourceSummary(scores, weights >= min_weight, chosen_shares, weights, levels),
        order=np.lexsort((scores, -weights)),
    )
    if not splits:
        sample_indices = indices[:: len(indices) // 1000 + 1]
        rmse = estimate_rmse(model, features.take(sample_indices), data.offset[sample_indices])
        report = replace(report, rmse=rmse)
    return model, report


def fit_predictor(fitter: PredictorFitter, splits: list[Split]) -> PredictorFit:
    data = fitter.data
    fit = fitter.fit_sources(data.target, data.sources)
    posterior = fitter.fit_target(fit, data.target)
    source_table = np.vstack([posterior.source_weights, fitter.compare_sources(fit, posterior)])
    folds = [fitter.validate_split(split, fit, posterior) for split in splits]

    df, (source_errors, source_weights) = posterior.noise_df, fit.standardized_errors
    t_errors = stdtrit(df, (np.arange(200) + 0.5) / 200) * math.sqrt(1 - 2 / df)
    samples: list[ArrayLike] = [
        [t_errors, np.full(len(t_errors), T_ERROR_ROWS / len(t_errors))],
        [source_errors, source_weights / max(source_weights.sum() / SOURCE_ERROR_ROWS, 1)],
        *(fold.standardized_errors for fold in folds),
    ]
    quantiles = estimate_error_quantiles(*np.hstack(samples))
    model_rows = fitter.rows
    weights = model_rows.compute_independent_weights(fit.population.hyperparameters.correlation)
    errors = ErrorDistribution(quantiles, float(df), float(np.mean(model_rows.weights / weights)))
    return PredictorFit(fitter.build_predictor(fit, posterior), errors, folds, source_table)


def collect_errors(
    data: TrainingData, fits: list[PredictorFit], splits: list[Split]
) -> list[FloatArray]:
    """Return the validation errors of this model, the target alone, and everything pooled."""
    if not splits:
        return []
    y = data.y[np.concatenate([split.test for split in splits])]
    means = np.array([np.hstack([fold.means for fold in fit.folds]) for fit in fits])
    if data.scale != "class":
        return list(y - means[0])
    tables = (combine_class_probabilities(list(by_class)) for by_class in means.swapaxes(0, 1))
    return [measure_class_errors(probabilities, y) for probabilities in tables]


def estimate_rmse(model: HierarchicalModel, features: Features, offset: FloatArray) -> float:
    """Return the root mean squared error that `model` itself expects at `features`."""
    if model.scale == "class":
        return math.sqrt(np.mean(1 - (model.predict_probabilities(features) ** 2).sum(axis=1)) / 2)
    moments = model.predict_moments(features, offset)
    gradient = np.exp(moments.location) if model.scale == "count" else 1.0
    return math.sqrt(np.mean(moments.noise_variance + gradient**2 * moments.parameter_variance))
