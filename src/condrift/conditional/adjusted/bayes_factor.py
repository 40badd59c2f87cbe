"""From the sums of the score matrix to each interface's score and to the joint statistic.

Where sums S have covariance C under the null, a drift drawn from N(0, P⁻¹) has the Gaussian log
Bayes factor

    ½ Sᵀ(C + P)⁻¹S − ½ log det(I + P⁻¹C).

That puts alternatives of any dimension on one scale without reference to the draws. An interface's
score is the log of the prior mean of its alternatives' Bayes factors. The joint statistic is that
of all interfaces: a soft maximum.
"""

import numpy as np

from condrift._engines import engine
from condrift._engines.regression_protocol import Mixtures
from condrift._stats.linalg import compute_gram, invert_cholesky_factor, multiply_matrices
from condrift._typing import Float32Array, FloatArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.score_matrix import ScoreMatrix


class LogBayesFactor:
    """The statistic as a function of the sums.

    Parameters
    ----------
    matrix
        The score matrix of the rows or clusters that are drawn.
    label_variances : (units,)
    information
        The variance of the number of units in a drawn batch.
    """

    def __init__(
        self, matrix: ScoreMatrix, label_variances: Float32Array, information: float
    ) -> None:
        # The prior is for a plausible drift or, in many rows, for one that is just detectable.
        noncentrality = information * parameters.PLAUSIBLE_DRIFT**2
        noncentrality = max(noncentrality, parameters.MIN_NONCENTRALITY)
        noncentrality = min(noncentrality, parameters.MAX_NONCENTRALITY)
        self._layout, self._score_count = layout, score_count = matrix.layout, matrix.score_count
        scores, first_slope = matrix.values[:score_count], layout.first_slope
        block_width = len(layout.block_indices)
        variances = np.square(scores).dot(label_variances) + 1e-6 * information
        precisions = layout.prior_precision_map.dot(variances[:block_width]) / noncentrality
        precisions[first_slope:] /= matrix.importance[: block_width - first_slope]

        covariance = compute_gram(scores[:block_width], label_variances)
        # In Cholesky order, the scale is tested beyond the mean, and the shape beyond both.
        factor = invert_cholesky_factor(covariance * layout.is_whitened_together, precisions)
        self._whitening = factor.astype(np.float32)

        # Each alternative's Bayes factor at sums of zero, times its weight within its group.
        log_shrinkages = np.log(factor.diagonal() ** 2 * precisions)
        block_factors = np.exp(0.5 * np.bincount(layout.block_indices, log_shrinkages))
        group_totals = np.bincount(layout.group_indices, matrix.importance)[layout.group_indices]
        single_factors = matrix.importance / (group_totals * (1 + noncentrality) ** 0.5)
        weights = layout.prior_weights * np.concatenate([block_factors, single_factors])

        gains = np.full(len(weights), 0.5, np.float32)
        gains[len(block_factors) :] = (
            0.5 * noncentrality / (1 + noncentrality) / variances[first_slope:]
        )
        term_count = len(matrix.values) - score_count
        self._mixtures = Mixtures(
            layout.block_indices,
            np.maximum(np.arange(term_count - len(gains), term_count), 0),
            layout.interface_indices,
            gains,
            np.log(weights + 1e-300).astype(np.float32),
            parameters.MIN_RELATIVE_VARIANCE,
        )

    def compute_scores(self, sums: Float32Array) -> FloatArray:
        """Return (1 + interfaces, draws) scores, the joint statistic first.

        `sums` holds the sums of the score columns, then the relative excess of each variance term.
        """
        layout, score_count = self._layout, self._score_count
        whitened = multiply_matrices(self._whitening, sums[: len(self._whitening)])
        singles, terms = sums[layout.first_slope : score_count], sums[score_count:]
        scores = np.empty((1 + len(layout.interfaces), sums.shape[1]), np.float32)
        engine().kernels.compute_log_mixtures(whitened, singles, terms, self._mixtures, scores[1:])
        maxima = np.maximum.reduce(scores[1:])
        scores[0] = maxima + np.log(layout.interface_weights.dot(np.exp(scores[1:] - maxima)))
        return scores.astype(np.float64)
