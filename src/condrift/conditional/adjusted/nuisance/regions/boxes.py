"""A region that is a sum of axis-parallel boxes, such as the leaves of a decision tree."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from condrift._engines import engine
from condrift._stats.linalg import compute_gram, multiply_matrices
from condrift._typing import BoolArray, Float32Array, FloatArray, IntArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.nuisance.regions.joint_model import (
    JointModel,
    RegionFit,
)


class BoxSearch:
    """Coordinate ascent on the faces of axis-parallel boxes, given as ranges of ranks."""

    def __init__(self, features: FloatArray, penalty_factor: float) -> None:
        feature_count, row_count = features.shape
        order = np.argsort(features)
        ordered = np.take_along_axis(features, order, 1)
        # Tied values share the rank of the first.
        is_first = np.c_[np.ones(feature_count, bool), ordered[:, 1:] > ordered[:, :-1]]
        self._ranks = np.empty_like(order)
        np.put_along_axis(
            self._ranks, order, np.maximum.accumulate(is_first * np.arange(row_count), 1), 1
        )
        self._narrow_ranks = self._ranks.astype(np.min_scalar_type(row_count))  # compare faster
        self.face_penalty = parameters.BOX_FACE_PENALTY * math.log(row_count * feature_count)
        self.face_penalty *= penalty_factor
        self._starts = np.empty((0, 2, feature_count), np.int64)
        self._indicators = np.empty((0, row_count), np.float32)
        cuts = [int(quantile * row_count) for quantile in parameters.BOX_START_QUANTILES]
        self._add_starts(
            self._split_features([(index, cut) for cut in cuts for index in range(feature_count)])
        )

    def _split_features(self, cuts: list[tuple[int, int]]) -> IntArray:
        """Return both half-spaces of each (feature, rank), as boxes."""
        (feature_count, row_count), indices = self._ranks.shape, np.arange(len(cuts))
        boxes = np.zeros((2, len(cuts), 2, feature_count), np.int64)
        boxes[:, :, 1] = row_count
        features, ranks = np.array(cuts, np.int64).reshape(-1, 2).T
        boxes[0, indices, 0, features] = boxes[1, indices, 1, features] = ranks
        return boxes.reshape(-1, 2, feature_count)

    def _add_starts(self, boxes: IntArray) -> None:
        self._starts = np.concatenate([self._starts, boxes])
        indicators = self.compute_membership(boxes)
        self._indicators = np.concatenate([self._indicators, indicators], dtype=np.float32)
        self._pair_variances = _compute_variances(compute_gram(self._indicators), indicators)

    def add_derived_starts(self, box: IntArray) -> None:
        """Add `box` as a starting box, with its variants that remove or reverse one face."""
        row_count, variants = self._ranks.shape[1], [box]
        faces = np.argwhere((box > 0) & (box < row_count)).tolist()
        for side, feature in faces[: parameters.MAX_VARIED_FACES]:
            removed = box.copy()
            removed[side, feature] = side * row_count
            reversed_face = removed.copy()
            reversed_face[:, feature] = (
                (box[1, feature], row_count) if side else (0, box[0, feature])
            )
            variants += [removed, reversed_face]
        self._add_starts(np.array(variants))

    def find_start(self, fit: RegionFit) -> IntArray:
        """Return the intersection of three starting boxes in which both residuals differ most.

        Sibling leaves of a tree cancel in their parent, so a beam search extends the best pairs.
        """
        indicators = self._indicators
        scores = _score_boxes(indicators, indicators, self._pair_variances, fit)
        beam_width = min(parameters.BOX_BEAM_WIDTH, scores.size)
        best_pairs = np.triu(scores).argpartition(-beam_width, axis=None)[-beam_width:]
        first, second = np.divmod(best_pairs, len(scores))
        pairs = indicators[first] * indicators[second]
        counts = multiply_matrices(pairs, indicators.T)
        triple_scores = _score_boxes(pairs, indicators, _compute_variances(counts, pairs), fit)
        pair, third = divmod(int(triple_scores.argmax()), len(indicators))
        members = np.array([first[pair], second[pair], third])
        self._pair_variances[members[:, None], members] = np.inf  # do not start here again
        starts = self._starts[members]
        return np.array([starts[:, 0].max(axis=0), starts[:, 1].min(axis=0)])

    def compute_membership(self, boxes: IntArray) -> BoolArray:
        """Return whether each row lies within each box, as (boxes, rows)."""
        ranks, bounds = self._narrow_ranks, boxes[..., None].astype(self._narrow_ranks.dtype)
        return np.asarray(((ranks >= bounds[:, 0]) & (ranks < bounds[:, 1])).all(axis=1))

    def count_faces(self, box: IntArray) -> int:
        return int(np.count_nonzero(box[0]) + np.count_nonzero(box[1] < self._ranks.shape[1]))

    def refine_box(self, box: IntArray, fit: RegionFit, index: int) -> IntArray | None:
        """Move the faces of one box while the likelihood rises. Return None if none moves."""
        coefficients = fit.coefficients[:, index]
        scales = fit.precisions * coefficients
        # Twice the log-likelihood ratio of each row for being inside rather than outside.
        gains = 2 * scales.dot(fit.residuals) + scales.dot(coefficients) * (
            2 * fit.columns[index] - 1
        )
        box, settings = box.copy(), (self.face_penalty, 0.5, parameters.BOX_MOVES)
        return box if engine().kernels.optimize_box(self._ranks, gains, *settings, box) else None


def _compute_variances(counts: Float32Array, indicators: NDArray[Any]) -> Float32Array:
    """Return the variance of a sum of standardized residuals over `counts` rows, with a ridge."""
    variances: Float32Array = counts * (1 - counts / indicators.shape[1])
    return variances + parameters.BOX_START_PENALTY


def _score_boxes(
    first: Float32Array, second: Float32Array, variances: Float32Array, fit: RegionFit
) -> Float32Array:
    """Return the χ² score of both residuals in each box of `first` within each of `second`."""
    sums = np.empty((2, len(first), len(second)), np.float32)
    scaled = fit.residuals * np.sqrt(fit.precisions)[:, None]
    for out, residuals in zip(sums, scaled.astype(np.float32), strict=True):
        engine().kernels.compute_inner_products(out, first, second, residuals)
    scores: Float32Array = (sums[0] ** 2 + sums[1] ** 2) / variances
    return scores


def fit_boxes(
    model: JointModel, search: BoxSearch, max_boxes: int, sigmoid_score: float, logistic_gain: float
) -> RegionFit:
    """Add boxes greedily, and refine all of them by backfitting.

    Boxes can also follow a nonlinear outcome, or noise that resembles drift, and each adds a
    little to the score. So the first few must show a confounder: the label's gain counts beyond
    `logistic_gain`, that of the logistic fit, and the outcome's no more than the label's would in
    samples of equal size.
    """
    boxes: list[IntArray] = []

    def fit_current_boxes() -> RegionFit:
        columns = search.compute_membership(np.array(boxes)).astype(np.float64)
        face_count = sum(map(search.count_faces, boxes))
        return model.fit_columns(columns, face_count, search.face_penalty)

    best_fit, failure_count = model.fit_columns(model.responses[:0], 0, 0), 0
    for attempt in range(2 * max_boxes):
        previous_boxes = boxes.copy()
        boxes.append(search.find_start(best_fit))
        fit = fit_current_boxes()
        last_index = len(boxes) - 1
        for index in [last_index] * parameters.BOX_REFINEMENTS + [*range(last_index)]:
            if (refined := search.refine_box(boxes[index], fit, index)) is not None:
                boxes[index] = refined
                fit = fit_current_boxes()
        # A new box can make an earlier one redundant.
        while len(boxes) > 1:
            costs = [search.face_penalty * search.count_faces(box) for box in boxes]
            surplus = fit.compute_wald_statistics() - costs
            if surplus[min_index := int(surplus.argmin())] > 0:
                break
            del boxes[min_index]
            fit = fit_current_boxes()
        if fit.score > best_fit.score + 1:
            best_fit, failure_count = fit, 0
            search.add_derived_starts(boxes[-1])
        else:
            boxes[:], failure_count = previous_boxes, failure_count + 1
        if attempt < len(parameters.MIN_BOX_SCORES):
            label_gain = best_fit.gains[0] - logistic_gain
            outcome_gain = min(best_fit.gains[1], label_gain / model.balance)
            if label_gain + outcome_gain - best_fit.penalty < parameters.MIN_BOX_SCORES[attempt]:
                return best_fit._replace(penalty=math.inf)
        is_behind = (
            attempt >= 2 and best_fit.score < parameters.MIN_BOX_SCORE_FRACTION * sigmoid_score
        )
        if is_behind or failure_count == parameters.MAX_BOX_FAILURES or len(boxes) == max_boxes:
            break
    return best_fit._replace(
        estimation_loss=parameters.LOSS_PER_BOX_FACE * best_fit.parameter_count
    )
