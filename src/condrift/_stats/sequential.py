"""Sequential Monte Carlo p-values (Besag and Clifford, 1991)."""

import math
from collections.abc import Callable

import numpy as np

from condrift._stats.pvalues import compute_permutation_pvalue
from condrift._typing import FloatArray

MIN_DRAWS_FOR_TAIL_BOUND = 384
_MIN_ROUND_DRAWS = 256  # amortizes the overhead of a round
_ROUND_GROWTH = 3  # each round adds at most this many times the draws made so far


def compute_sequential_pvalue(
    draw: Callable[[int, int], FloatArray],
    threshold: float,
    max_draws: int,
    max_exceedances: int | None = None,
    *,
    expected_pvalue: float = 0.5,
    min_pvalue: float | None = None,
) -> tuple[FloatArray, float]:
    """Draw from the null until the p-value is determined. Return the draws and the p-value.

    Parameters
    ----------
    draw
        `draw(start, draw_count)` returns (statistics, draws) values. The first is tested.
    threshold
        The observed statistic minus its tie tolerance.
    max_exceedances
        Stop at this many draws that reach `threshold`. None makes all `max_draws` draws.
    expected_pvalue
        Sets the size of the first round of draws, which does not affect exceedance counts.
    min_pvalue
        If no draw reaches `threshold` and the tail of the null bounds the p-value below this
        value, stop and return it.
    """
    draw_count = max_draws
    if max_exceedances is not None:
        draw_count = int(min(draw_count, 8 + 2 * max_exceedances / expected_pvalue))
    null = draw(0, draw_count if min_pvalue is None else min(draw_count, MIN_DRAWS_FOR_TAIL_BOUND))
    while max_exceedances is not None:
        exceedances, drawn_count = (~(null[0] < threshold)).nonzero()[0], null.shape[1]
        if len(exceedances) >= max_exceedances:
            draw_count = int(exceedances[max_exceedances - 1]) + 1
            return null[:, :draw_count], max_exceedances / draw_count
        can_extrapolate = not len(exceedances) and drawn_count >= MIN_DRAWS_FOR_TAIL_BOUND
        if min_pvalue and can_extrapolate and _bound_tail(threshold, null[0]) <= min_pvalue:
            return null, min_pvalue
        if drawn_count == max_draws:
            break
        draw_count = min(_ROUND_GROWTH * drawn_count, max_draws - drawn_count)
        if len(exceedances):  # about as many draws as reach `max_exceedances` at the observed rate
            remaining_ratio = (max_exceedances + 1) / len(exceedances) - 1
            draw_count = min(draw_count, max(int(remaining_ratio * drawn_count), _MIN_ROUND_DRAWS))
        if min_pvalue and drawn_count < MIN_DRAWS_FOR_TAIL_BOUND:
            draw_count = min(MIN_DRAWS_FOR_TAIL_BOUND, max_draws) - drawn_count
        null = np.concatenate([null, draw(drawn_count, draw_count)], axis=1)
    return null, compute_permutation_pvalue(threshold, null[0], 0.0)


def _bound_tail(threshold: float, null: FloatArray) -> float:
    """Bound P(null ≥ `threshold`) by an exponential tail fitted to the largest draws.

    The scale of the tail is increased by three standard errors.
    """
    tail_count = int(2 * math.sqrt(len(null)))
    tail = np.sort(null)[-tail_count - 1 :]
    if len(np.unique(tail)) < tail_count // 2:  # a discrete null cannot be extrapolated
        return 1.0
    scale = float(np.mean(tail[1:] - tail[0])) / (1 - 3 / math.sqrt(tail_count + 9))
    return tail_count / len(null) * math.exp((float(tail[0]) - threshold) / scale)
