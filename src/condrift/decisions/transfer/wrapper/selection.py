"""Selection of a strategy by cross-validation on the target, nested to estimate its error."""

from typing import NamedTuple

import numpy as np

from condrift._typing import FloatArray, IntArray
from condrift.decisions.transfer.cross_validation import Split
from condrift.decisions.transfer.training_data import TrainingData
from condrift.decisions.transfer.wrapper.sources import SourcePool
from condrift.decisions.transfer.wrapper.strategies import Strategy, select_strategy
from condrift.decisions.transfer.wrapper.trainers import SourceSelection

type Errors = dict[Strategy, FloatArray]


class OuterFold(NamedTuple):
    """The selection made without one fold, and each strategy's errors on that fold."""

    strategy: Strategy
    selection: SourceSelection
    errors: Errors


class NestedValidation:
    def __init__(self, data: TrainingData, all_sources: SourcePool, splits: list[Split]) -> None:
        self.data, self.all_sources, self.splits = data, all_sources, splits
        self._pool_by_time: dict[float, SourcePool] = {}
        self._errors_by_fit: dict[tuple[bytes, SourcePool], Errors] = {}

    def select_strategy(self, target: IntArray, pool: SourcePool) -> Strategy:
        """Return the strategy for the rows `target`. No other target row has any part in it."""
        test_indices, fold_errors = [], []
        for split in self.splits:
            train, test = (np.intersect1d(indices, target) for indices in split)
            if len(train) > 1 and len(test):
                test_indices.append(test)
                fold_errors.append(self._compute_errors(train, test))
        if not test_indices:
            return pool.preferred_strategy or pool.strategies[0]
        indices = np.concatenate(test_indices)
        unit_codes, weights = self.data.get_units(indices), pool.trainer.row_weights[indices]
        losses: Errors = {}
        for strategy in pool.strategies:
            errors = np.concatenate([errors[strategy] for errors in fold_errors])
            losses[strategy] = np.bincount(unit_codes, weights * errors**2).astype(np.float64)
        return select_strategy(losses, pool.preferred_strategy)

    def run_outer_folds(self) -> list[OuterFold]:
        folds = []
        for train, test in self.splits:
            pool = self._get_pool_before(test)
            strategy = self.select_strategy(train, pool)
            selection = pool.select_sources(strategy, train)
            folds.append(OuterFold(strategy, selection, self._compute_errors(train, test)))
        return folds

    def _compute_errors(self, train: IntArray, test: IntArray) -> Errors:
        """Return each strategy's errors. The fit without folds i and j is cached for both."""
        pool, target = self._get_pool_before(test), self.data.target
        compute_errors = pool.trainer.compute_errors
        if (key := (train.tobytes(), pool)) not in self._errors_by_fit:
            self._errors_by_fit[key] = {
                strategy: compute_errors(train, pool.select_sources(strategy, train), target)
                for strategy in pool.strategies
            }
        indices = target.searchsorted(test)
        return {strategy: errors[indices] for strategy, errors in self._errors_by_fit[key].items()}

    def _get_pool_before(self, test: IntArray) -> SourcePool:
        pool = self.all_sources
        if self.data.times is None:
            return pool
        if (start := float(self.data.times[test].min())) not in self._pool_by_time:
            sources = self.data.select_sources_before(test)
            self._pool_by_time[start] = SourcePool(
                pool.trainer, pool.inputs, sources, pool.target, pool.ranking, pool.strategies
            )
        return self._pool_by_time[start]
