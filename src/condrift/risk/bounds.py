"""Estimates of the two bounds on conditional drift, from samples with a discrete outcome."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from condrift._formatting import Serializable
from condrift._stats.families import BINOMIAL
from condrift._stats.glm import tune_glm
from condrift._typing import FloatArray, NanPolicy, Seed, Table
from condrift._validation.arrays import check_finite
from condrift._validation.dataset import read_dataset
from condrift._validation.native import get_column_names, select_columns
from condrift._validation.parameters import create_generator
from condrift.risk.density_ratio import SELECTION_ROUNDS, fit_density_ratio
from condrift.risk.discrete import compute_exact_decomposition, compute_range_width
from condrift.risk.losses import PROBABILITY_LOSSES, Loss, row_losses
from condrift.risk.overlap import find_common_support
from condrift.risk.predictions import ModelInput
from condrift.risk.samples import MIN_ROWS, Samples
from condrift.risk.working_design import WorkingDesign

MAX_OUTCOMES = 20
FOLD_COUNT = 5


@dataclass(frozen=True, eq=False)
class BoundEstimates(Serializable):
    """Plug-in estimates of the bounds of `ExactDecomposition`, from fitted P(y | x).

    Sampling noise biases them upward, and drift that the fits cannot represent downward. The
    means are over the covered target rows, and the per-row arrays are NaN at the others.
    """

    estimated_mean_total_variation: float
    estimated_discrepancy_bound: float
    uncovered_share: float
    estimated_total_variation: FloatArray = field(repr=False)
    estimated_discrepancy: FloatArray = field(repr=False)
    losses: FloatArray = field(repr=False)  # (target rows, outcomes)

    def estimated_total_variation_bound(
        self, loss_range: tuple[float, float] | None = None
    ) -> float:
        """Return (b − a) E[TV], for a loss that always lies in `loss_range` = (a, b)."""
        return compute_range_width(loss_range, self.losses) * self.estimated_mean_total_variation


def estimate_drift_bounds(
    model: Any,
    X_source: Table,
    y_source: ArrayLike,
    X_target: Table,
    y_target: ArrayLike,
    *,
    loss: Loss = "zero_one",
    nan_policy: NanPolicy = "indicator",
    rng: Seed = None,
) -> BoundEstimates:
    """Estimate the bounds E[Δ] and E[TV] on the conditional part of a change in risk.

    Parameters
    ----------
    model
        A fitted model, or a function of X.
    X_source, y_source, X_target, y_target
        Features and outcomes, of shapes (rows, features) and (rows,), with at most 20 outcomes.
    loss, nan_policy, rng
        As in `decompose_model_risk`.

    Returns
    -------
    BoundEstimates
        Both means over the target, and their terms at each target row.
    """
    source = read_dataset(X_source, y_source, "source", classes=())
    target = read_dataset(
        X_target, y_target, "target", schema=source.features.schema, classes=source.classes
    )
    outcomes = target.classes or ()
    if len(outcomes) > MAX_OUTCOMES:
        raise ValueError(
            f"y has {len(outcomes):,} distinct values, but the bounds require a discrete outcome "
            f"with at most {MAX_OUTCOMES}; decompose_risk accepts any outcome"
        )
    samples = Samples.from_datasets(source, target, nan_policy, "y")
    X_target = select_columns(X_target, get_column_names(X_source), "target: X")
    predictions = ModelInput.from_table(X_target, target, "target", nan_policy).call_model(
        model, "predict_proba" if loss in PROBABILITY_LOSSES else "predict"
    )
    classes = getattr(model, "classes_", None)
    losses = np.column_stack(
        [
            row_losses(np.full(samples.target_count, y), predictions, loss=loss, classes=classes)
            for y in outcomes
        ]
    )
    check_finite(losses.sum(axis=1), "target: the model's loss")

    # With two outcomes, the model of the first is the complement of that of the second.
    indicators = np.eye(len(outcomes))[int(len(outcomes) == 2) :, samples.values.astype(np.int64)]
    responses = [(slice(0, len(samples)), values) for values in (samples.labels, *indicators)]
    design = WorkingDesign.from_samples(samples, responses, FOLD_COUNT, create_generator(rng))
    ratio = fit_density_ratio(samples, design, selects_terms=True)[1]
    support = find_common_support(samples, ratio.values)
    is_covered = ~support.is_outside[samples.target]
    if (covered_count := np.count_nonzero(is_covered)) < MIN_ROWS:
        raise ValueError(
            f"the source covers only {covered_count} rows of the target; at least {MIN_ROWS} are "
            "required to compare outcomes at equal inputs"
        )
    py_source, py_target = _estimate_conditionals(samples, design, indicators, len(outcomes))
    py_source[~is_covered] = np.nan
    px = is_covered / covered_count
    decomposition = compute_exact_decomposition(px, py_source, px, py_target, losses)
    return BoundEstimates(
        decomposition.mean_total_variation,
        decomposition.discrepancy_bound,
        support.uncovered_fraction,
        decomposition.total_variation,
        decomposition.discrepancy,
        losses,
    )


def _estimate_conditionals(
    samples: Samples, design: WorkingDesign, indicators: FloatArray, outcome_count: int
) -> list[FloatArray]:
    """Return each sample's P(y | x) at the target rows, by one-vs-rest logistic regression."""
    for row_slice in (samples.source, samples.target):
        indices = design.get_pilot_rows(row_slice)
        for indicator in indicators:
            design = design.fit_logistic(samples, indices, indicator[indices], SELECTION_ROUNDS)[0]
    conditionals = []
    for row_slice in (samples.source, samples.target):
        matrix = np.ascontiguousarray(design.matrix[:, row_slice])
        fits = [tune_glm(matrix, indicator[row_slice], BINOMIAL).fit for indicator in indicators]
        log_odds = np.array([fit.coefficients for fit in fits]) @ design.matrix[:, samples.target]
        log_odds = np.concatenate([-log_odds, log_odds]) if outcome_count == 2 else log_odds
        probabilities = BINOMIAL.inverse_link(log_odds)
        conditionals.append((probabilities / probabilities.sum(axis=0)).T)
    return conditionals
