"""The candidate strategies, and the rule that selects one from their validation losses."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from condrift._typing import FloatArray
from condrift.decisions.transfer.results import StrategyName

SOURCE_WEIGHT_LIMITS = (10, 30, 100, 300, 1000)  # in target rows
SOURCE_FRACTIONS = (0.1, 0.25, 0.5, 0.75)
# Standard errors by which a strategy must improve on the incumbent. The target alone needs fewer,
# because no source can harm it.
MIN_Z, MIN_TARGET_ONLY_Z = 2.0, 1.5

type Losses = Mapping[Strategy, FloatArray]  # one loss per independent unit


@dataclass(frozen=True)
class Strategy:
    name: StrategyName
    source_fraction: float = 1.0  # of the ranked sources, best first
    max_source_weight: float = math.inf  # of all sources together, in target rows


TARGET_ONLY, POOLED = Strategy("target_only", source_fraction=0), Strategy("pooled")


def list_strategies(source_count: int, source_row_count: int, *, can_shift: bool) -> list[Strategy]:
    """Return the candidates. The two baselines come first, so ties select them."""
    if not source_count:
        return [TARGET_ONLY]
    limits = [limit for limit in SOURCE_WEIGHT_LIMITS if 2 * limit <= source_row_count]
    if can_shift:
        weighted_strategies = [Strategy("own_level", 1.0, limit) for limit in (*limits, math.inf)]
    else:
        weighted_strategies = [Strategy("downweighted", 1.0, limit) for limit in limits]
    fraction_by_count = {math.ceil(value * source_count): value for value in SOURCE_FRACTIONS}
    fraction_by_count.pop(source_count, None)
    ranked_cuts = [Strategy("ranked_cut", fraction) for fraction in fraction_by_count.values()]
    return [TARGET_ONLY, POOLED, *weighted_strategies, *ranked_cuts]


def select_strategy(losses: Losses, incumbent: Strategy | None = None) -> Strategy:
    """Return the best strategy among `incumbent` and those significantly better than it.

    The default `incumbent` is the better of the two baselines.
    """
    baseline = incumbent or find_lowest_loss(losses.keys() & {TARGET_ONLY, POOLED}, losses)
    best_strategies = {
        strategy
        for strategy in losses
        if is_significantly_lower(
            losses[strategy],
            losses[baseline],
            MIN_TARGET_ONLY_Z if strategy == TARGET_ONLY else MIN_Z,
        )
    }
    # Sources that agree with each other may share a bias. If the target's rows contradict
    # pooling, the sources' preference for it is disregarded.
    if incumbent == POOLED and (
        best_strategies or is_significantly_lower(losses[TARGET_ONLY], losses[POOLED], 1)
    ):
        return find_lowest_loss(losses, losses)
    return find_lowest_loss({baseline, *best_strategies}, losses)


def is_significantly_lower(losses: FloatArray, baseline_losses: FloatArray, min_z: float) -> bool:
    """Return whether the paired t statistic of the gain exceeds `min_z`."""
    gains = baseline_losses - losses
    if len(gains) < 3:
        return False
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(gains.mean() > min_z * standard_error + 1e-9 * losses.mean())


def find_lowest_loss(candidates: Iterable[Strategy], losses: Losses) -> Strategy:
    """Return the candidate of lowest total loss; in a tie, the first in the order of `losses`."""
    ordered_candidates = filter(set(candidates).__contains__, losses)
    return min(ordered_candidates, key=lambda strategy: float(losses[strategy].sum()))
