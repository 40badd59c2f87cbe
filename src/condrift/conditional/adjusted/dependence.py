"""Dependence that the caller did not declare: duplicated rows and serial correlation."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from condrift._stats.clusters import compact_codes
from condrift._stats.robust import compute_robust_sd, winsorize
from condrift._stats.seeding import hash_rows
from condrift._typing import BitArray, FloatArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.nuisance.partition import PooledFit
from condrift.conditional.pooling import PooledSample


class SerialBlocks(NamedTuple):
    sample: PooledSample  # with the blocks as its clusters
    length: int
    variance_inflation: float  # for the correlation that remains between adjacent blocks


def merge_duplicates(sample: PooledSample) -> PooledSample:
    """Replace exact copies of a row, beyond what ties explain, by one row with their weight."""
    if not _has_ties(sample.y):
        return sample
    columns = np.vstack([sample.values[: len(sample.schema.columns)], sample.y])
    if not _has_ties(hashes := hash_rows(columns)):
        return sample
    weights = sample.apply_weights(np.ones(len(sample)))
    merged_weights = weights.copy()
    for side in (0, 1):
        indices = (sample.label == side).nonzero()[0]
        keys, first_indices, groups, counts = np.unique(hashes[indices], True, True, True)
        if len(keys) < parameters.MIN_DISTINCT_ROWS or len(keys) == len(indices):
            continue
        # Ties have multiplicities of every size, so a common divisor shows copies. So do repeats
        # of a row whose value in some column hardly any other row has, unless both samples have it.
        copy_counts = np.full(len(keys), np.gcd.reduce(counts))
        if _has_copies(columns.take(indices[first_indices], 1), len(indices) - len(keys)):
            copy_counts = np.where(np.isin(keys, hashes[sample.label != side]), copy_counts, counts)
        order = np.argsort(groups, kind="stable")
        ranks = np.arange(len(order)) - np.repeat(counts.cumsum() - counts, counts)
        is_first = ranks % np.repeat(copy_counts, counts) == 0
        merged_weights[indices] = 0
        merged_weights[indices[order[is_first]]] = np.add.reduceat(
            weights[indices[order]], is_first.nonzero()[0]
        )
    if (kept_indices := merged_weights.nonzero()[0]).size == len(sample):
        return sample
    return sample.take(kept_indices).with_weights(merged_weights[kept_indices])


def _has_copies(distinct_rows: FloatArray, repeat_count: int) -> bool:
    """Return whether some column has so few ties that chance cannot explain the repeated rows."""
    ordered, row_count = np.sort(distinct_rows), distinct_rows.shape[1]
    tie_counts = row_count - 1 - np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1)
    tie_count = tie_counts.item(index := int(tie_counts.argmin()))
    if tie_count > parameters.MAX_TIED_FRACTION * row_count:
        return False
    # Two rows that tie in that column repeat each other if they agree in all other columns.
    counts = np.unique_counts(hash_rows(np.delete(distinct_rows, index, 0))).counts
    agreement = counts.dot(counts - 1) / row_count**2
    return bool(
        repeat_count * (1 - agreement) > parameters.MIN_REPEAT_RATIO * tie_count * agreement
    )


def find_serial_blocks(fit: PooledFit) -> SerialBlocks | None:
    """Return blocks of consecutive rows if the residuals are correlated in the given order."""
    sample = fit.sample
    residuals = fit.rows.residuals / fit.rows.scale
    sd = compute_robust_sd(residuals, fit.outcome.min_sd)
    reference_size = sample.reference_size
    if sd <= fit.outcome.resolution or len(sample) < parameters.MIN_ROWS_FOR_SERIAL_TEST:
        return None
    order = np.arange(len(sample))
    if len(fit.bases) > 1:
        order = np.argsort(sample.row_indices + sample.label * (sample.row_indices.max() + 1))
    residuals = winsorize(residuals, parameters.SERIAL_RESIDUAL_LIMIT * sd).take(order)
    sides = order[:reference_size], order[reference_size:]
    series = [
        _standardize_series(residuals[:reference_size]),
        _standardize_series(residuals[reference_size:]),
    ]
    scores = [float(values[1:].dot(values[:-1])) / math.sqrt(len(values)) for values in series]
    if not _is_significant(scores, series):
        return None

    # Sorting by y, or drift in consecutive or grouped rows, also correlates adjacent residuals.
    for side, indices in enumerate(sides):
        values = sample.values.take(indices, 1)
        if any(_is_sorted(y[indices]) for y in (sample.y, sample.given_y) if y is not None):
            scores[side] = 0.0
        elif scores[side] > 0:
            # The pooled fit passes some of the batch's drift along a feature to the reference.
            centered = _center_within_runs(series[side], values)
            if side or centered is not series[side] or any(map(_is_sorted, values)):
                scores[side] = min(scores[side], _score_local_correlation(centered))
    if not _is_significant(scores, series):
        return None

    dependent = [
        values for values, score in zip(series, scores, strict=True) if score > max(scores) / 4
    ]
    length, variance_ratio = _select_block_length(dependent, len(sample) // parameters.MIN_BLOCKS)
    clusters = np.empty(len(sample), np.int64)
    for side, indices in enumerate(sides):
        block_count = max(round(len(indices) / length), min(len(indices), 2))
        blocks = np.arange(len(indices)) * block_count // len(indices)
        clusters[indices] = blocks + side * len(sample)
    inflation = 1 + parameters.BLOCK_INFLATION * variance_ratio / length
    return SerialBlocks(replace(sample, clusters=compact_codes(clusters)), length, inflation)


def _has_ties(values: FloatArray | BitArray) -> bool:
    ordered = np.sort(values)
    return bool(np.count_nonzero(ordered[1:] == ordered[:-1]))


def _standardize_series(values: FloatArray) -> FloatArray:
    centered = values - values.sum() / len(values)
    return centered / (math.sqrt(centered.dot(centered) / len(values)) or 1.0)


def _is_significant(scores: list[float], series: list[FloatArray]) -> bool:
    """Return whether the lag-1 z-scores of the samples are significant together or alone."""
    sizes = [len(values) for values in series]
    pooled = (scores[0] * sizes[0] ** 0.5 + scores[1] * sizes[1] ** 0.5) / sum(sizes) ** 0.5
    return pooled > parameters.POOLED_SERIAL_SCORE or max(scores) > parameters.SINGLE_SERIAL_SCORE


def _is_sorted(values: FloatArray) -> bool:
    """Return whether nearly all changes have one sign, as after a sort within groups."""
    signs = np.sign(np.diff(values))
    return bool(abs(signs.sum()) > parameters.SORTED_SIGN_BALANCE * np.count_nonzero(signs))


def _center_within_runs(series: FloatArray, values: FloatArray) -> FloatArray:
    """Center `series` within the groups of the finest feature by which the rows are grouped."""
    is_change = values[:, 1:] != values[:, :-1]
    change_counts = is_change.sum(axis=1)
    for feature in np.argsort(-change_counts).tolist():
        has_long_runs = 4 * change_counts[feature] < len(series)
        if has_long_runs and len(np.unique(values[feature])) == change_counts[feature] + 1:
            runs = np.r_[0, is_change[feature].cumsum()]
            return _standardize_series(
                series - (np.bincount(runs, series) / np.bincount(runs))[runs]
            )
    return series


def _score_local_correlation(series: FloatArray) -> float:
    """Return a z-score for lag-1 correlation that neither a step nor a short segment can raise.

    It is the midmean, over eight segments, of the lag-1 correlation minus that at lags near √n.
    """
    lag = int(math.sqrt(len(series)))
    if (product_count := (len(series) - 2 * lag) // 8 * 8) <= 0:
        return 0.0
    sums = np.r_[0, series.cumsum()]
    distant = (sums[2 * lag : 2 * lag + product_count] - sums[lag : lag + product_count]) / lag
    products = series[:product_count] * (series[1 : product_count + 1] - distant)
    return float(np.sort(products.reshape(8, -1).mean(axis=1))[2:6].mean()) * math.sqrt(
        product_count
    )


def _select_block_length(series: list[FloatArray], max_length: int) -> tuple[int, float]:
    """Return a length well above the variance ratio of sums of that length, and that ratio.

    The variance ratio rises to the integrated autocorrelation time as the length grows.
    """
    sums, length = [np.r_[0, values.cumsum()] for values in series], 2
    while True:
        ratios = [
            # The second factor restores the variance that centering the series removes.
            np.mean((cumsum[length:] - cumsum[:-length]) ** 2)
            / (length * (1 - length / len(cumsum)))
            for cumsum in sums
            if len(cumsum) > 2 * length
        ]
        ratio = float(np.mean(ratios)) if ratios else length / 2
        if length >= min(parameters.BLOCK_LENGTH_FACTOR * ratio, max_length):
            return length, ratio
        length = min(math.ceil(1.4 * length), max_length)
