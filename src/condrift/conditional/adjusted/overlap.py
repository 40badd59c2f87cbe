"""Common support: per feature and without a model, then by the fitted propensity."""

from typing import NamedTuple

import numpy as np

from condrift._stats.families import BINOMIAL
from condrift._stats.robust import MAX_STANDARDIZED_VALUE
from condrift._stats.seeding import get_fixed_permutation
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.nuisance.partition import PooledFit
from condrift.conditional.pooling import PooledSample


class Separation(NamedTuple):
    """The feature along which the samples mix least."""

    feature: int | None  # None unless they clearly mix little
    is_disjoint: bool


def find_separating_feature(sample: PooledSample) -> Separation:
    """Apply the Wald-Wolfowitz runs test along each column.

    Neighbors differ in label with probability 2e(1 − e), for any propensity function e.
    """
    if sample.clusters is not None:  # rows of a cluster may be adjacent, so one represents it
        order = get_fixed_permutation(len(sample))
        sample = sample.take(order[np.unique(sample.clusters[order], return_index=True)[1]])
    if len(sample) > parameters.MAX_ROWS_FOR_RUNS_TEST:
        sample = sample.take(
            get_fixed_permutation(len(sample))[: parameters.MAX_ROWS_FOR_RUNS_TEST]
        )
    design, batch_size = sample.design, sample.batch_size
    expected_changes = 2 * batch_size * (1 - batch_size / len(sample))
    max_changes = parameters.SEPARATING_CHANGE_FRACTION * expected_changes
    labels = sample.label.take(design.sort_order)
    # A run of batch rows has two ends, and one pair of neighbors fewer than it has rows.
    pair_counts = np.vecdot(labels[:, 1:], labels[:, :-1]).tolist()
    column_index = max(sample.feature_columns, key=pair_counts.__getitem__, default=None)
    if column_index is None or 2 * (batch_size - pair_counts[column_index] - 1) >= max_changes:
        return Separation(None, False)
    is_change = labels[column_index, 1:] != labels[column_index, :-1]
    changes = int(np.count_nonzero(is_change))
    # Where samples mix, however unevenly, many runs have one row. Between bands, few have.
    singleton_run_count = np.count_nonzero(is_change[1:] & is_change[:-1])
    has_few_changes = changes + 2 * changes**0.5 + 2 < 0.5 * expected_changes
    return Separation(
        design.features[column_index] if changes + changes**0.5 + 1 < max_changes else None,
        bool(has_few_changes and singleton_run_count <= changes // 8),
    )


def measure_overlap(fit: PooledFit, sample: PooledSample, precision: float) -> tuple[float, float]:
    """Return the overlap, and the fraction of the batch that the reference does not cover.

    `precision` is that of the mean shift. `sample` includes the rows that `fit` excludes.
    """
    label, propensity = fit.sample.label, fit.rows.propensity
    batch_weight = float(sample.apply_weights(sample.label).sum())
    reference_weight = float(sample.apply_weights(1 - sample.label).sum())
    max_precision = batch_weight * reference_weight / (batch_weight + reference_weight)
    max_precision *= 1 - fit.leverage if sample.clusters is None else 1
    max_odds = parameters.UNCOVERED_ODDS * max(batch_weight / reference_weight, 1)
    is_uncovered = propensity > max_odds / (1 + max_odds)
    if is_uncovered.any():
        reference_propensities = np.sort(propensity[is_uncovered & (label == 0)])
        if len(reference_propensities) > parameters.MIN_COVERING_ROWS:
            is_uncovered = propensity > reference_propensities[-parameters.MIN_COVERING_ROWS]
    covered_weight = float(fit.sample.apply_weights(label).dot(~is_uncovered))
    return min(precision / max_precision, 1.0), max(1 - covered_weight / batch_weight, 0.0)


def measure_absorbed_outcome(fit: PooledFit) -> float:
    """Return the fraction of the outcome that lies in rows which the model fits individually.

    It is the leverage, weighted by the distance of y from its median, beyond the mean leverage.
    If a few rows hold most of a cost and are fitted exactly, a change in them leaves no residual.
    A logistic fit can also separate the events, so for a class it is R² times the number of
    columns per two events, up to 1.
    """
    if fit.sample.family is BINOMIAL:
        y, residuals = fit.sample.y, fit.rows.residuals * fit.outcome.unit
        if not (event_count := min(y.sum(), len(y) - y.sum())):
            return 0.0
        r_squared = 1 - residuals.dot(residuals) / (len(y) * y.var())
        column_count = sum(len(partition.basis) for partition in fit.bases)
        return float(r_squared * min(column_count / (2 * event_count), 1))
    distances, leverage = fit.sample.apply_weights(np.abs(fit.outcome.values)), fit.rows.leverage
    mean_leverage = float(leverage.mean())
    excess = float(distances.dot(leverage)) / (float(distances.sum()) or 1.0) - mean_leverage
    return excess / max(1 - mean_leverage, 1e-9)


def measure_uncovered_outcome(fit: PooledFit, sample: PooledSample) -> float:
    """Return the fraction of the batch's |y − median| that the contrast omits.

    `sample` includes the rows that `fit` excludes.
    """
    outcome, batch_weights = fit.outcome, sample.apply_weights(sample.label)
    covered = np.abs(outcome.values).dot(fit.rows.contrast * fit.sample.label) / fit.contrast_mass
    covered *= fit.sample.apply_weights(fit.sample.label).sum()
    limit = MAX_STANDARDIZED_VALUE * outcome.unit
    total = np.minimum(np.abs(sample.outcome - outcome.center), limit).dot(
        batch_weights / batch_weights.sum()
    )
    return float(1 - covered / batch_weights.sum() * outcome.unit / total) if total else 0.0
