"""Ridge and logistic fits without each fold, by downdating the fit to all rows."""

from typing import NamedTuple

import numpy as np

from condrift._stats.linalg import compute_gram
from condrift._stats.linear_model import expand_penalty, fit_ridge, solve_ridge
from condrift._typing import FloatArray, IntArray
from condrift.risk.samples import Samples
from condrift.risk.working_design import WorkingDesign, predict_out_of_fold, sum_outside_folds

MIN_PENALTY = 0.1
MAX_PENALTY_PER_PILOT_ROW = 4.0  # a signal too weak for the pilot rows is still fitted on all rows


class CrossFit(NamedTuple):
    """A penalized model on the leading `len(scores)` rows of a design."""

    design: WorkingDesign
    predictions: FloatArray  # out-of-fold linear predictor, for all rows of the design
    scores: FloatArray  # weighted residuals
    information: FloatArray  # without the penalty
    penalty: float

    def compute_influence(self, gradient: FloatArray) -> FloatArray:
        """Return each fitted row's influence on Σ `gradient` × linear predictor (the delta method).

        `gradient` covers leading rows. A row affects only the models of the other folds.
        """
        matrix, folds, fold_count = self.design.matrix, self.design.folds, self.design.fold_count
        gradient_sums = sum_outside_folds(
            matrix[:, : len(gradient)], gradient, folds[: len(gradient)], fold_count
        )
        directions = solve_ridge(self.information, gradient_sums.T, self.penalty).T
        directions *= fold_count / (fold_count - 1)
        row_count = len(self.scores)
        derivatives = predict_out_of_fold(directions, matrix[:, :row_count], folds[:row_count])
        return derivatives * self.scores


def cross_fit_ridge(samples: Samples, design: WorkingDesign, y: FloatArray) -> CrossFit:
    """Regress `y`, which is given on the source rows, on the design."""
    origin, unit = y.min(), float(np.ptp(y)) or 1.0  # the squares of `y` might overflow
    y = (y - origin) / unit
    weights, pilot_rows = samples.fit_weights[samples.source], design.get_pilot_rows(samples.source)
    mean_weight = float(weights[pilot_rows].mean())
    pilot_fit = fit_ridge(
        design.matrix[1:, pilot_rows], y[pilot_rows], weights=weights[pilot_rows] / mean_weight
    )
    penalty = mean_weight * min(pilot_fit.penalty, MAX_PENALTY_PER_PILOT_ROW * len(pilot_rows))
    penalty = max(penalty, MIN_PENALTY)
    predictions, information = step_without_folds(
        design, np.zeros(len(design.matrix)), weights * y, weights, penalty
    )
    scores = unit * weights * (y - predictions[samples.source])
    return CrossFit(design, origin + unit * predictions, scores, information, penalty)


def step_without_folds(
    design: WorkingDesign,
    coefficients: FloatArray,
    scores: FloatArray,
    curvatures: FloatArray,
    penalty: float,
) -> tuple[FloatArray, FloatArray]:
    """Take one Newton step from `coefficients` without each fold of the leading `len(scores)` rows.

    The step is exact for least squares. For a logistic model at its optimum it is the one-step
    jackknife (Pregibon, 1981). Return the out-of-fold linear predictor and the information.
    """
    matrix, fold_count = design.matrix, design.fold_count
    folds: IntArray = design.folds[: len(scores)]
    grams = np.empty((fold_count, len(matrix), len(matrix)))
    gradients = np.empty((fold_count, len(matrix)))
    for fold in range(fold_count):
        indices = (folds == fold).nonzero()[0]
        block = matrix.take(indices, 1)
        grams[fold], gradients[fold] = (
            compute_gram(block, curvatures[indices]),
            block @ scores[indices],
        )
    information, penalties = grams.sum(axis=0), expand_penalty(penalty, len(matrix))
    total_gradient = gradients.sum(axis=0) - penalties * coefficients
    steps = [
        solve_ridge(information - gram, total_gradient - gradient, penalties)
        for gram, gradient in zip(grams, gradients, strict=True)
    ]
    return predict_out_of_fold(coefficients + np.array(steps), matrix, design.folds), information
