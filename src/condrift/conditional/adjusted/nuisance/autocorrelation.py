"""Patterns along one feature that are too fine for a few smooth terms, such as rush hours."""

import numpy as np

from condrift._engines import engine
from condrift._stats.design import Design
from condrift._stats.forward_selection import SELECTION_THRESHOLD
from condrift._stats.robust import MAX_KURTOSIS, compute_kurtosis
from condrift._typing import Float32Array, FloatArray, IntArray
from condrift.conditional.adjusted.nuisance.propensity import PropensityFit
from condrift.conditional.adjusted.parameters import (
    BINS_PER_ROOT_ROW,
    MAX_BINS,
    MIN_BINNED_VARIANCE,
    WINDOWS_PER_ROOT_ROW,
)


def score_local_autocorrelation(
    design: Design, responses: Float32Array, fit: PropensityFit, clusters: IntArray | None
) -> list[float]:
    """Return a χ² score per numeric column for autocorrelation in that column's sorted order.

    `responses` holds the contrast and the weighted outcome residuals. The score adds the squared
    z-scores of their variance ratios (Lo and MacKinlay, 1988).
    """
    row_count, column_count = responses.shape[1], design.numeric_count
    if not column_count:
        return []
    if clusters is not None:  # rows of a cluster are correlated under the null, and share a label
        means = np.bincount(clusters, responses[1]) / np.bincount(clusters)
        responses = np.array([np.zeros(row_count), responses[1] - means[clusters]], np.float32)
    # Windows of 2 × stride rows, `stride` rows apart.
    stride = max(round(row_count**0.5 / WINDOWS_PER_ROOT_ROW), 1)
    window_count = row_count // stride - 1
    squares = np.empty((2, column_count))
    engine().kernels.sum_squared_windows(
        responses, design.sort_order[:column_count], stride, squares
    )
    coverage = window_count * 2 * stride * (1 - 2 * stride / row_count) / row_count
    expected_squares = np.vecdot(responses, responses) * coverage + 1e-20
    excess = np.maximum(squares.T / expected_squares, 1.0) - 1.0
    # Kish's design effect enters twice for the outcome, whose residuals are weighted.
    design_effect = row_count * float(fit.weights.dot(fit.weights)) / fit.information**2
    variance = (3 * stride - 2) / row_count * design_effect
    min_variance = (MIN_BINNED_VARIANCE * (2 * stride - 1)) ** 2 / SELECTION_THRESHOLD
    # If the outcome's variance lies in few rows, they may be neighbors, and fill few windows.
    if (kurtosis := float(compute_kurtosis(responses[1]))) > MAX_KURTOSIS:
        design_effect = max(design_effect, kurtosis / 3)
    precisions = 1 / variance, 1 / max(variance * design_effect, min_variance)
    scores: list[float] = (excess * excess).dot(precisions).tolist()
    return scores


def build_bin_indicators(column: FloatArray, max_terms: int) -> FloatArray:
    """Return indicators of the column's values if they are few, otherwise of quantile bins."""
    edges = np.unique(column)[:-1]
    if len(edges) > min(max_terms, MAX_BINS):
        edge_count = min(max_terms, int(BINS_PER_ROOT_ROW * len(column) ** 0.5), MAX_BINS)
        edges = np.unique(
            np.sort(column)[np.arange(1, edge_count + 1) * len(column) // (edge_count + 1)]
        )
    return np.equal(edges.searchsorted(column), np.arange(len(edges))[:, None]).astype(np.float64)
