"""The exact decomposition and its bounds, for discrete distributions given as tables."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from condrift._formatting import Serializable
from condrift._typing import FloatArray
from condrift._validation.arrays import check_finite, convert_to_floats, convert_to_vector
from condrift.risk.results import is_cancellation

PROBABILITY_SUM_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class ExactDecomposition(Serializable):
    """The result of `decompose_tables`. The risks and parts are those of `RiskDecomposition`.

    Attributes
    ----------
    total_variation, discrepancy
        At each value of x, the total variation distance TV between the two P(y | x), and the
        absolute change Δ in the expected loss. NaN where either P(y | x) was not given.
    mean_total_variation, discrepancy_bound
        E[TV] and E[Δ] under the target's P(x). `abs(conditional)` cannot exceed E[Δ].
    uncovered_share
        The target's probability of the values of x that have probability 0 in the source.
    shared
        If the source's P(y | x) is missing where the target has mass, `reweighted_risk`, both
        parts and both bounds are NaN, and this is the decomposition on the other values of x.
    """

    source_risk: float
    target_risk: float
    reweighted_risk: float
    conditional: float
    marginal: float
    mean_total_variation: float
    discrepancy_bound: float
    uncovered_share: float
    total_variation: FloatArray = field(repr=False)
    discrepancy: FloatArray = field(repr=False)
    losses: FloatArray = field(repr=False)
    shared: ExactDecomposition | None = None

    _serialized_properties = ("cancels",)

    @property
    def cancels(self) -> bool:
        """Whether the parts have opposite signs and the smaller is at least half the larger."""
        return is_cancellation(self.conditional, self.marginal)

    def total_variation_bound(self, loss_range: tuple[float, float] | None = None) -> float:
        """Return (b − a) E[TV], for a loss that always lies in `loss_range` = (a, b)."""
        return compute_range_width(loss_range, self.losses) * self.mean_total_variation


def total_variation(p: ArrayLike, q: ArrayLike) -> float:
    """Return the total variation distance, sum(|p − q|) / 2, which lies in [0, 1].

    `p` and `q` are probability vectors of the same shape (outcomes,).
    """
    p, q = _read_distribution(p, "p"), _read_distribution(q, "q")
    if p.shape != q.shape:
        raise ValueError(f"p has {len(p)} probabilities, but q has {len(q)}")
    return float(_compute_total_variation(p, q))


def decompose_tables(
    px_source: ArrayLike,
    py_source: ArrayLike,
    px_target: ArrayLike,
    py_target: ArrayLike,
    losses: ArrayLike,
) -> ExactDecomposition:
    """Decompose the change in risk exactly, from each population's P(x) and P(y | x).

    Parameters
    ----------
    px_source, px_target
        P(x = i), of shape (inputs,).
    py_source, py_target
        P(y = j | x = i), of shape (inputs, outcomes). A row may be all NaN where P(x = i) = 0.
    losses
        The loss of the prediction at x = i when y = j, of shape (inputs, outcomes) or (outcomes,).

    Returns
    -------
    ExactDecomposition
        The risks, the conditional and marginal parts, and the bounds on the conditional part.
    """
    px_source = _read_distribution(px_source, "px_source")
    px_target = _read_distribution(px_target, "px_target")
    if px_source.shape != px_target.shape:
        raise ValueError(
            f"px_source has {len(px_source)} entries, but px_target has {len(px_target)}"
        )
    py_source = _read_conditional_table(py_source, px_source, "py_source")
    py_target = _read_conditional_table(py_target, px_target, "py_target")
    losses = np.array(convert_to_floats(losses, "losses"))
    check_finite(losses, "losses", "expected a finite loss for every outcome")
    shape = py_source.shape
    if py_target.shape != shape or losses.shape not in (shape, shape[1:]):
        raise ValueError(
            "py_source, py_target and losses must agree in shape; "
            f"got {shape}, {py_target.shape} and {losses.shape}"
        )
    return compute_exact_decomposition(px_source, py_source, px_target, py_target, losses)


def compute_exact_decomposition(
    px_source: FloatArray,
    py_source: FloatArray,
    px_target: FloatArray,
    py_target: FloatArray,
    losses: FloatArray,
) -> ExactDecomposition:
    """`decompose_tables` for validated arrays."""
    source_losses = np.einsum("...j,...j", py_source, losses)
    target_losses = np.einsum("...j,...j", py_target, losses)
    source_risk = _compute_expectation(source_losses, px_source)
    target_risk = _compute_expectation(target_losses, px_target)
    reweighted_risk = _compute_expectation(source_losses, px_target)
    distances = _compute_total_variation(py_source, py_target)
    discrepancy = np.abs(target_losses - source_losses)
    shared, px_shared = None, np.where(np.isnan(source_losses), 0, px_target)
    if np.isnan(reweighted_risk) and px_shared.any():
        px_shared /= px_shared.sum()
        shared = compute_exact_decomposition(px_source, py_source, px_shared, py_target, losses)
    return ExactDecomposition(
        source_risk=source_risk,
        target_risk=target_risk,
        reweighted_risk=reweighted_risk,
        conditional=target_risk - reweighted_risk,
        marginal=reweighted_risk - source_risk,
        mean_total_variation=_compute_expectation(distances, px_target),
        discrepancy_bound=_compute_expectation(discrepancy, px_target),
        uncovered_share=float(px_target[px_source == 0].sum()),
        total_variation=distances,
        discrepancy=discrepancy,
        losses=losses,
        shared=shared,
    )


def compute_range_width(loss_range: tuple[float, float] | None, losses: FloatArray) -> float:
    """Return b − a for `loss_range` = (a, b), which must contain all `losses`."""
    if loss_range is None:
        raise ValueError(
            "the total variation bound requires loss_range=(a, b); for an unbounded loss no such "
            "bound exists. discrepancy_bound requires no range"
        )
    limits = convert_to_vector(loss_range, "loss_range")
    if len(limits) != 2 or not np.isfinite(limits).all() or limits[0] > limits[1]:
        raise ValueError(f"loss_range must be two finite numbers (low, high); got {loss_range}")
    if losses.min() < limits[0] or losses.max() > limits[1]:
        raise ValueError(
            f"the losses range from {losses.min():g} to {losses.max():g}, "
            f"outside loss_range={loss_range}"
        )
    return float(limits[1] - limits[0])


def _compute_total_variation(p: FloatArray, q: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("...j->...", np.abs(p - q)) / 2)


def _compute_expectation(values: FloatArray, probabilities: FloatArray) -> float:
    """Return the weighted sum of `values`, ignoring NaN where the probability is 0."""
    return float(np.where(probabilities > 0, values, 0) @ probabilities)


def _read_distribution(values: ArrayLike, name: str) -> FloatArray:
    probabilities = convert_to_vector(values, name)
    probability_sum = probabilities.sum()
    if not abs(probability_sum - 1) <= PROBABILITY_SUM_TOLERANCE or probabilities.min() < 0:
        raise ValueError(
            f"{name} must be probabilities, non-negative and with sum 1; got {probabilities}"
        )
    return np.asarray(probabilities / probability_sum)


def _read_conditional_table(values: ArrayLike, px: FloatArray, name: str) -> FloatArray:
    table = convert_to_floats(values, name)
    if table.ndim != 2 or len(table) != len(px):
        raise ValueError(
            f"{name} needs a row for each of the {len(px)} values of x and a column for each "
            f"outcome; got shape {table.shape}"
        )
    row_sums = table @ np.ones(table.shape[1])
    is_invalid = ~(np.abs(row_sums - 1) <= PROBABILITY_SUM_TOLERANCE)
    is_invalid[np.flatnonzero(table < 0) // table.shape[1]] = True
    for index in np.flatnonzero(is_invalid):
        if px[index] > 0 or not np.isnan(table[index]).all():
            _read_distribution(table[index], f"row {index} of {name}")  # raises ValueError
    return np.asarray(table / row_sums[:, None])
