"""What the sources determine without the target: their levels, their ranking, and a strategy."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from condrift._stats.folds import assign_folds
from condrift._typing import FloatArray, IntArray
from condrift._validation.dataset import Dataset
from condrift.conditional import CDD
from condrift.decisions.transfer.training_data import NO_ROWS
from condrift.decisions.transfer.wrapper.strategies import Strategy, select_strategy
from condrift.decisions.transfer.wrapper.trainers import SourceSelection, Trainer

MIN_SOURCE_ROWS = 10  # a smaller source is pooled with the others, but never fitted alone
PSEUDO_TARGET_COUNT = 16
MAX_BACKFITTING_ITERATIONS = 10
BACKFITTING_TOLERANCE = 0.02  # change of the levels, in residual SDs

type Ranking = Callable[[IntArray, list[IntArray]], FloatArray]


class SourcePool:
    """The source rows that are available at one time. Some of `sources` may be empty."""

    def __init__(
        self,
        trainer: Trainer,
        inputs: FloatArray,
        sources: list[IntArray],
        target: IntArray,
        ranking: Ranking | None,
        strategies: list[Strategy],
    ) -> None:
        """`inputs` is the (columns, rows) design matrix by which groups count as similar."""
        self.trainer, self.inputs, self.sources, self.target = trainer, inputs, sources, target
        self.ranking, self.strategies = ranking, strategies
        self.sizes = np.array([len(source) for source in sources], dtype=np.int64)
        self._scores_by_target: dict[bytes, FloatArray] = {}

    def select_sources(
        self, strategy: Strategy, target: IntArray, excluded_index: int = -1
    ) -> SourceSelection:
        """Return the rows, shifts and weights that `strategy` adds to the rows `target`."""
        indices = np.flatnonzero(self.sizes) if strategy.source_fraction else NO_ROWS
        indices = indices[indices != excluded_index]
        if strategy.name == "ranked_cut":
            best_first = indices[np.argsort(self.score_sources(target)[indices], kind="stable")]
            indices = np.sort(best_first[: math.ceil(strategy.source_fraction * len(indices))])
        shifts, weights = np.zeros(len(indices)), np.ones(len(indices))
        if strategy.name in ("own_level", "downweighted") and len(indices):
            similarity = compute_similarity_weights(
                self._input_means[indices], self.inputs[:, target].mean(axis=1)
            )
            similarity /= similarity @ self.sizes[indices]
            weights = np.minimum(1, strategy.max_source_weight * similarity)
            if strategy.name == "own_level":
                levels, residuals = self._common_fit
                row_weights = self.trainer.row_weights[target]
                shifts = np.average(residuals[target], weights=row_weights) - levels[indices]
        return SourceSelection(self.sources, indices, shifts, weights)

    def score_sources(self, target: IntArray) -> FloatArray:
        """Return each source's dissimilarity to the rows `target`; NaN sorts last."""
        if self.ranking is None:
            losses = self._single_source_losses[:, self.target.searchsorted(target)]
            weights = self.trainer.row_weights[target]
            return np.asarray(np.sqrt(losses @ weights / weights.sum()))
        if (key := target.tobytes()) not in self._scores_by_target:
            self._scores_by_target[key] = self.ranking(target, self.sources)
        return self._scores_by_target[key]

    @cached_property
    def preferred_strategy(self) -> Strategy | None:
        """The strategy selected when each source in turn is a target of the target's size.

        The sources have the power to distinguish similar strategies, which a small target lacks.
        """
        rng = np.random.default_rng(self.trainer.task.seed)
        pseudo_targets = rng.permutation(np.flatnonzero(self.sizes >= MIN_SOURCE_ROWS))
        if len(pseudo_targets) < 2:
            return None
        strategies = [strategy for strategy in self.strategies if strategy.name != "ranked_cut"]
        losses = np.empty((PSEUDO_TARGET_COUNT, len(strategies)))
        for repeat, index in enumerate(np.resize(pseudo_targets, PSEUDO_TARGET_COUNT).tolist()):
            indices = rng.permutation(self.sources[index])
            train, test = np.split(indices, [min(len(self.target), int(0.75 * len(indices)))])
            for column, strategy in enumerate(strategies):
                selection = self.select_sources(strategy, train, excluded_index=index)
                errors = self.trainer.compute_errors(train, selection, test)
                losses[repeat, column] = errors**2 @ self.trainer.row_weights[test]
        # Relative log losses keep one noisy source from dominating the total.
        losses = np.log(losses / (losses.mean(axis=1, keepdims=True) + 1e-300) + 1e-12)
        return select_strategy(dict(zip(strategies, losses.T - losses.min(), strict=True)))

    @cached_property
    def _input_means(self) -> FloatArray:
        input_sums = np.array([self.inputs[:, indices].sum(axis=1) for indices in self.sources])
        return np.asarray(input_sums / self.sizes.clip(1)[:, None])

    @cached_property
    def _single_source_losses(self) -> FloatArray:
        """Squared errors at every target row, of a model trained on each source alone."""
        losses = np.full((len(self.sources), len(self.target)), np.nan)
        for index in np.flatnonzero(self.sizes >= MIN_SOURCE_ROWS):
            selection = SourceSelection(self.sources, np.array([index]), np.zeros(1), np.ones(1))
            losses[index] = self.trainer.compute_errors(NO_ROWS, selection, self.target) ** 2
        return losses

    @cached_property
    def _common_fit(self) -> tuple[FloatArray, FloatArray]:
        """Each source's intercept, and each row's y minus one model of all sources.

        Intercepts and model are backfitted. The model is cross-fitted on two halves, since a
        flexible one leaves no residuals on its own rows.
        """
        trainer, source_indices = self.trainer, np.concatenate(self.sources)
        codes = np.repeat(np.arange(len(self.sources)), self.sizes)
        weights, residuals = trainer.row_weights[source_indices], trainer.task.y.copy()

        def compute_levels() -> FloatArray:
            weight_sums = np.bincount(codes, weights, len(self.sources)).clip(1e-300)
            weighted_residuals = weights * residuals[source_indices]
            return np.asarray(np.bincount(codes, weighted_residuals, len(self.sizes)) / weight_sums)

        if len(source_indices) < 2 * MIN_SOURCE_ROWS:
            return compute_levels(), residuals
        # Centered levels keep y on its own scale, for an estimator that needs it positive.
        levels = compute_levels() - residuals[source_indices].mean()
        indices = np.flatnonzero(self.sizes)
        folds = np.empty(len(residuals), np.int64)
        rng = np.random.default_rng(trainer.task.seed)
        folds[source_indices] = assign_folds(len(source_indices), 2, rng, stratify_by=codes)
        halves = [[source[folds[source] == fold] for source in self.sources] for fold in (0, 1)]
        for _ in range(MAX_BACKFITTING_ITERATIONS):
            residuals[self.target] = 0
            for fold, half in enumerate(halves):
                test = source_indices[folds[source_indices] != fold]
                selection = SourceSelection(half, indices, -levels[indices], np.ones(len(indices)))
                errors = trainer.compute_errors(NO_ROWS, selection, np.append(test, self.target))
                residuals[test] = errors[: len(test)]
                residuals[self.target] += errors[len(test) :] / 2
            previous_levels, levels = levels, compute_levels()
            tolerance = BACKFITTING_TOLERANCE * np.std(residuals[source_indices] - levels[codes])
            if np.std((levels - previous_levels)[codes]) <= tolerance:
                break
        return levels, residuals


def compute_similarity_weights(source_means: FloatArray, target_mean: FloatArray) -> FloatArray:
    """Return weights that decay with the rank of the distance between mean inputs.

    Where a model is only locally correct, groups with similar inputs have similar slopes.
    """
    distances = ((source_means - target_mean) ** 2).sum(axis=1)
    ranks = np.sort(distances).searchsorted(distances)
    return np.asarray(np.exp(-ranks / max(len(source_means) / 5, 4)))


def build_drift_ranking(cdd: CDD, dataset: Dataset, seed: int) -> Ranking:
    """Return a ranking by drift score against the given target rows, and no others."""

    def score_sources(target: IntArray, sources: list[IntArray]) -> FloatArray:
        scores = np.full(len(sources), np.nan)
        if len(target) >= MIN_SOURCE_ROWS:
            fitted_cdd = cdd.unfitted().fit_dataset(dataset.take(target), seed)
            for index, indices in enumerate(sources):
                if len(indices) >= MIN_SOURCE_ROWS:
                    comparison = fitted_cdd.compare_batch(dataset.take(indices), "a source")
                    scores[index] = comparison.score
        return scores

    return score_sources
