"""The expected loss at new inputs, before their outcomes are known."""

import math
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from condrift._typing import NanPolicy, Seed, Table
from condrift._validation.dataset import Dataset, read_dataset
from condrift._validation.encoding import read_features
from condrift._validation.parameters import check_number
from condrift.risk.doubly_robust import EstimatorOptions, Reweighting
from condrift.risk.intervals import compute_expected_skewness, estimate_sampling_distribution
from condrift.risk.results import RiskEstimate
from condrift.risk.samples import Samples, append_log_exposure


def estimate_risk(
    X_source: Table,
    loss_source: ArrayLike,
    X_target: Table,
    *,
    level: float = 0.95,
    sample_weight_source: ArrayLike | None = None,
    sample_weight_target: ArrayLike | None = None,
    clusters_source: ArrayLike | None = None,
    clusters_target: ArrayLike | None = None,
    classifier: Any = None,
    weights: ArrayLike | None = None,
    terms: Literal["auto", "linear"] = "auto",
    folds: int = 10,
    nan_policy: NanPolicy = "indicator",
    rng: Seed = None,
) -> RiskEstimate:
    """Estimate a model's mean loss at the inputs `X_target`, assuming that P(y | x) is unchanged.

    This is the reweighted risk of `decompose_risk`, which needs no target outcomes and therefore
    cannot detect conditional drift.

    Parameters
    ----------
    X_source, loss_source
        Features and per-row losses of at least 10 rows that the model was not trained on, of
        shapes (rows, features) and (rows,).
    X_target
        The new inputs, of shape (rows, features), with at least one row.
    level
        The confidence level. The interval is for the expected loss in the population of
        `X_target`; the observed mean loss of its rows varies more.
    sample_weight_source, sample_weight_target, clusters_source, clusters_target
        As in `decompose_risk`.
    classifier, weights, terms, folds, nan_policy, rng
        As in `decompose_risk`.

    Returns
    -------
    RiskEstimate
        `value`, `low` and `high`, which are NaN if the source does not cover the target.
    """
    level = check_number("level", level, 0, 1)
    source = read_dataset(
        X_source,
        loss_source,
        "source",
        clusters=clusters_source,
        sample_weight=sample_weight_source,
        outcome_name="loss",
    )
    target = read_dataset(
        X_target,
        np.zeros(len(read_features(X_target, "target: X", source.features.schema))),
        "target",
        schema=source.features.schema,
        clusters=clusters_target,
        sample_weight=sample_weight_target,
    )
    samples = _stack_unlabeled_target(source, target, nan_policy)
    options = EstimatorOptions.from_arguments(
        samples, len(source), rng, classifier, weights, terms, folds
    )
    reweighting = Reweighting.from_samples(samples, options)
    estimate = _build_estimate(reweighting, level)
    if estimate.covered:
        return estimate
    restricted = reweighting.restrict_to_common_support(options, min_target_rows=1)
    return replace(estimate, shared=_build_estimate(restricted, level)) if restricted else estimate


def estimate_risk_ratio(source: Dataset, target: Dataset, seed: int, fold_count: int) -> float:
    """Return the expected loss at the inputs of `target` over the mean of the losses `source.y`.

    The result is NaN if `source` does not cover `target`. An exposure counts as a feature.
    """
    source, target = append_log_exposure(source), append_log_exposure(target)
    samples = _stack_unlabeled_target(source, target, "indicator")
    options = EstimatorOptions.from_arguments(samples, len(source), seed, folds=fold_count)
    reweighting = Reweighting.from_samples(samples, options)
    if not reweighting.support.is_nearly_complete:
        return math.nan
    losses = samples.values[samples.source]
    source_risk = float(samples.masses[samples.source] @ losses)
    risk = np.clip(reweighting.estimate_risk(losses).value, losses.min(), losses.max())
    return float(risk / source_risk) if source_risk else 1.0


def _stack_unlabeled_target(source: Dataset, target: Dataset, nan_policy: NanPolicy) -> Samples:
    """Return both samples with a loss of 0 for each target row. `source.y` holds the losses."""
    target = replace(target, y=np.zeros(len(target)))
    if target.clusters is not None and not target.clusters.any():
        target = replace(target, clusters=None)  # the estimate is conditional on that cluster
    return Samples.from_datasets(source, target, nan_policy, "loss", min_target_rows=1)


def _build_estimate(reweighting: Reweighting, level: float) -> RiskEstimate:
    samples, support = reweighting.samples, reweighting.support
    losses = samples.values[samples.source]
    source_risk = float(samples.masses[samples.source] @ losses)
    nan_estimate = RiskEstimate(
        **reweighting.get_diagnostics(), source_risk=source_risk, level=level
    )
    if not support.is_nearly_complete:
        return nan_estimate
    risk = reweighting.estimate_risk(losses)
    min_loss, max_loss = float(losses.min()), float(losses.max())
    value = min(max(risk.value, min_loss), max_loss)
    residuals = losses - risk.expected_losses[samples.source]
    skewness = compute_expected_skewness(reweighting.source_masses, residuals)
    distribution = estimate_sampling_distribution(samples, risk.influence, skewness)
    low, high = distribution.compute_interval(value, level)
    # Manski's bounds: a row outside the support may have any loss in the observed range.
    low -= support.unidentified_fraction * (value - min_loss)
    high += support.unidentified_fraction * (max_loss - value)
    low = max(low, 0.0 if min_loss >= 0 else -math.inf)
    return replace(
        nan_estimate, value=value, low=low, high=high, standard_error=distribution.standard_error
    )
