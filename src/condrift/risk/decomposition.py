"""The risk decomposition from per-row losses."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from condrift._typing import FloatArray, NanPolicy, Seed, Table
from condrift._validation.dataset import read_dataset
from condrift.risk.doubly_robust import EstimatorOptions, Reweighting
from condrift.risk.intervals import compute_expected_skewness, estimate_sampling_distribution
from condrift.risk.results import Quantity, RiskDecomposition
from condrift.risk.samples import Samples

# Each quantity as a linear combination of the source, reweighted and target risks.
CONTRASTS: dict[Quantity, FloatArray] = {
    "source_risk": np.array([1.0, 0, 0]),
    "reweighted_risk": np.array([0.0, 1, 0]),
    "target_risk": np.array([0.0, 0, 1]),
    "difference": np.array([-1.0, 0, 1]),
    "marginal": np.array([-1.0, 1, 0]),
    "conditional": np.array([0.0, -1, 1]),
}
MAX_EXTRAPOLATION_ERROR = 2.0  # standard errors that uncovered rows may add to `conditional`


class Risks(NamedTuple):
    """The source, reweighted and target risks of one loss."""

    values: FloatArray  # (3,)
    influences: FloatArray  # (3, rows)
    residuals: FloatArray  # loss − m(x), per row

    @classmethod
    def from_losses(cls, reweighting: Reweighting, losses: FloatArray) -> Self:
        samples, min_loss = reweighting.samples, losses.min()
        reweighted = reweighting.estimate_risk(losses[samples.source])
        values = np.full(3, min(max(reweighted.value, min_loss), losses.max()))
        influences = np.zeros((3, len(losses)))
        influences[1] = reweighted.influence
        for index, row_slice in ((0, samples.source), (2, samples.target)):
            masses = samples.masses[row_slice]
            values[index] = min_loss + masses @ (losses[row_slice] - min_loss)
            influences[index, row_slice] = masses * (losses[row_slice] - values[index])
        return cls(values, influences, losses - reweighted.expected_losses)


type Adjustment = Callable[[Reweighting, Risks, RiskDecomposition], RiskDecomposition]


def decompose_risk(
    X_source: Table,
    loss_source: ArrayLike,
    X_target: Table,
    loss_target: ArrayLike,
    *,
    sample_weight_source: ArrayLike | None = None,
    sample_weight_target: ArrayLike | None = None,
    clusters_source: ArrayLike | None = None,
    clusters_target: ArrayLike | None = None,
    classifier: Any = None,
    weights: ArrayLike | None = None,
    terms: Literal["auto", "linear"] = "auto",
    folds: int = 10,
    nan_policy: NanPolicy = "indicator",
    rng: Seed = None,
) -> RiskDecomposition:
    """Split the change in a fixed model's mean loss into conditional drift and input shift.

        target − source = (target − reweighted) + (reweighted − source) = conditional + marginal

    The reweighted risk is the mean loss at the target's inputs under the source's P(y | x). Its
    estimate is cross-fitted, and consistent if the density ratio or the loss model is correct.

    Parameters
    ----------
    X_source, X_target
        Features, of shape (rows, features), with at least 10 rows each.
    loss_source, loss_target
        Per-row losses, of shape (rows,), on rows that the model was not trained on. Losses alone
        cannot reveal training rows; `decompose_model_risk` checks for them.
    sample_weight_source, sample_weight_target
        Non-negative sampling weights, of shape (rows,). Each risk is a weighted mean.
    clusters_source, clusters_target
        Labels of dependent rows, such as those of one day, of shape (rows,).
    classifier
        An unfitted classifier with `fit` and `predict_proba` that replaces the built-in density
        ratio model. Its clones receive standardized, one-hot encoded features.
    weights
        The known density ratio at each source row, up to a factor, of shape (rows,).
    terms
        "auto" selects powers, products, hinges and steps of the features; "linear" does not.
    folds
        The number of cross-fitting folds.
    nan_policy
        "indicator" treats a missing feature value as information, "raise" rejects it, and "omit"
        drops and counts the rows with any missing value.
    rng
        A seed or generator, for the folds and for `classifier`.

    Returns
    -------
    RiskDecomposition
        The three risks and the two parts, with confidence intervals and overlap diagnostics.

    References
    ----------
    Chernozhukov et al. (2018). Double/debiased machine learning for treatment and structural
    parameters. The Econometrics Journal 21(1).
    """
    source = read_dataset(
        X_source,
        loss_source,
        "source",
        clusters=clusters_source,
        sample_weight=sample_weight_source,
        outcome_name="loss",
    )
    target = read_dataset(
        X_target,
        loss_target,
        "target",
        schema=source.features.schema,
        clusters=clusters_target,
        sample_weight=sample_weight_target,
        outcome_name="loss",
    )
    samples = Samples.from_datasets(source, target, nan_policy, "loss")
    options = EstimatorOptions.from_arguments(
        samples, len(source), rng, classifier, weights, terms, folds
    )
    return decompose_samples(samples, options)


def decompose_samples(
    samples: Samples, options: EstimatorOptions, adjust: Adjustment = lambda _, __, result: result
) -> RiskDecomposition:
    """Decompose the losses `samples.values`, and pass each identified result through `adjust`."""
    reweighting = Reweighting.from_samples(samples, options)
    risks = Risks.from_losses(reweighting, samples.values)
    result = build_decomposition(reweighting, risks)
    extrapolation_error = (samples.masses * risks.residuals)[samples.target][result.uncovered].sum()
    max_error = MAX_EXTRAPOLATION_ERROR * result.standard_error("conditional")
    if reweighting.support.is_nearly_complete and abs(extrapolation_error) <= max_error:
        return adjust(reweighting, risks, result)
    shared = None
    if restricted := reweighting.restrict_to_common_support(options):
        risks = Risks.from_losses(restricted, restricted.samples.values)
        shared = adjust(restricted, risks, build_decomposition(restricted, risks))
    return replace(result, reweighted_risk=math.nan, shared=shared)


def build_decomposition(reweighting: Reweighting, risks: Risks) -> RiskDecomposition:
    """Return the result for `risks`, with the sampling distribution of each quantity."""
    samples, distributions = reweighting.samples, {}
    for name, contrast in CONTRASTS.items():
        min_skewness = 0.0
        if contrast[1]:
            source_masses = samples.masses[samples.source]
            coefficients = contrast[0] * source_masses + contrast[1] * reweighting.source_masses
            min_skewness = compute_expected_skewness(coefficients, risks.residuals[samples.source])
        influence = contrast @ risks.influences
        distributions[name] = estimate_sampling_distribution(samples, influence, min_skewness)
    source_risk, reweighted_risk, target_risk = risks.values.tolist()
    return RiskDecomposition(
        **reweighting.get_diagnostics(),
        source_risk=source_risk,
        target_risk=target_risk,
        reweighted_risk=reweighted_risk,
        _distributions=distributions,
        _min_risk=0.0 if samples.values.min() >= 0 else -math.inf,
    )
