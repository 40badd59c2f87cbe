"""The cross-fitted, doubly robust estimate of the reweighted risk, and its influence function.

    reweighted risk = target mean of m(x) + density-ratio-weighted source mean of (loss − m(x))

where m(x) is the expected loss in the source.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from condrift._typing import BoolArray, FloatArray, Seed
from condrift._validation.parameters import check_choice, check_integer, create_generator
from condrift.risk.cross_fitting import cross_fit_ridge
from condrift.risk.density_ratio import (
    DensityRatio,
    check_classifier,
    fit_classifier_ratio,
    fit_density_ratio,
    read_given_ratio,
)
from condrift.risk.overlap import Overlap, Support, find_common_support
from condrift.risk.samples import MIN_ROWS, Samples
from condrift.risk.working_design import WorkingDesign

MAX_FOLDS = 100
MAX_TRIMMING_ROUNDS = 3


@dataclass(frozen=True)
class EstimatorOptions:
    classifier: Any
    given_ratio: FloatArray | None  # at each source row, omitted ones included
    selects_terms: bool
    fold_count: int
    rng: np.random.Generator

    @classmethod
    def from_arguments(
        cls,
        samples: Samples,
        source_row_count: int,
        rng: Seed,
        classifier: Any = None,
        weights: object = None,
        terms: str = "auto",
        folds: int = 10,
    ) -> Self:
        """Validate the arguments that the public risk functions share."""
        if classifier is not None and weights is not None:
            raise ValueError("pass classifier or weights, not both: each sets the density ratio")
        if classifier is not None:
            check_classifier(classifier)
        return cls(
            classifier,
            None if weights is None else read_given_ratio(weights, source_row_count, samples),
            check_choice("terms", terms, ("auto", "linear")) == "auto",
            check_integer("folds", folds, 2, MAX_FOLDS),
            create_generator(rng),
        )


class ReweightedRisk(NamedTuple):
    value: float
    influence: FloatArray  # per row; the error of `value` is approximately their sum
    expected_losses: FloatArray  # m(x), per row


@dataclass(frozen=True)
class Reweighting:
    """The part of the estimator that serves any loss on `samples`."""

    samples: Samples
    design: WorkingDesign
    ratio: DensityRatio
    source_masses: FloatArray  # the density ratio times the sample weight, with sum 1
    support: Support

    @classmethod
    def from_samples(cls, samples: Samples, options: EstimatorOptions) -> Self:
        """Select the terms for the source's `samples.values`, and fit the density ratio."""
        source, losses = samples.source, samples.values[samples.source]
        responses = [(source, losses), (slice(0, len(samples)), samples.labels)]
        design = WorkingDesign.from_samples(samples, responses, options.fold_count, options.rng)
        if options.selects_terms:
            design = design.add_regression_terms(samples, losses)
        design, ratio = fit_density_ratio(samples, design, selects_terms=options.selects_terms)
        # The support always follows the built-in ratio: given weights do not cover the target
        # rows, and many classifiers return a probability of 1 too often.
        support = find_common_support(samples, ratio.values)
        if options.given_ratio is not None:
            ratio = DensityRatio(options.given_ratio[samples.row_indices[source]])
        elif options.classifier is not None and samples.target_count >= MIN_ROWS:
            ratio = fit_classifier_ratio(options.classifier, samples, design, options.rng)
        masses = ratio.values[source] * samples.masses[source]
        return cls(samples, design, ratio, masses / masses.sum(), support)

    def estimate_risk(self, source_losses: FloatArray) -> ReweightedRisk:
        """Estimate the mean of the loss at the target's inputs under the source's P(y | x)."""
        samples, design = self.samples, self.design
        source = samples.source
        target = samples.target
        target_masses = samples.masses[samples.target]
        origin = source_losses.min()  # keeps the estimate exact for constant losses
        losses = source_losses - origin
        loss_model = cross_fit_ridge(samples, design, losses)
        expected = loss_model.predictions
        residuals = losses - expected[source]
        plug_in, correction = target_masses @ expected[target], self.source_masses @ residuals
        source_influence = self.source_masses * (residuals - correction)
        influence = np.concatenate([source_influence, target_masses * (expected[target] - plug_in)])
        # The sandwich terms propagate each model's sampling error. Each vanishes in expectation
        # if the other model is correctly specified.
        gradient = np.concatenate([-self.source_masses, target_masses])
        influence[source] += loss_model.compute_influence(gradient)
        if self.ratio.model is not None:
            influence += self.ratio.model.compute_influence(source_influence)
        return ReweightedRisk(float(origin + plug_in + correction), influence, origin + expected)

    def get_diagnostics(self) -> dict[str, Any]:
        """Return the fields that `RiskEstimate` and `RiskDecomposition` share."""
        weights = self.source_masses * len(self.source_masses)
        uncovered = self.support.is_outside[self.samples.target]
        weights.flags.writeable = uncovered.flags.writeable = False
        return {
            "overlap": Overlap.from_masses(self.source_masses, self.support),
            "weights": weights,
            "uncovered": uncovered,
            "omitted_source_rows": self.samples.omitted_rows[0],
            "omitted_target_rows": self.samples.omitted_rows[1],
        }

    def restrict_to_common_support(
        self, options: EstimatorOptions, min_target_rows: int = MIN_ROWS
    ) -> Reweighting | None:
        """Refit without the rows outside the common support; None if too few rows remain."""
        reweighting = self
        for _ in range(MAX_TRIMMING_ROUNDS):
            is_kept: BoolArray = ~reweighting.support.is_outside
            samples = reweighting.samples.take_rows(is_kept)
            given_ratio, source_rows = options.given_ratio, samples.row_indices[samples.source]
            has_weight = given_ratio is None or given_ratio[source_rows].any()
            if not (has_weight and samples.can_cross_fit(min_target_rows)):
                break
            reweighting = Reweighting.from_samples(samples, options)
            if reweighting.support.is_nearly_complete:
                return reweighting
        return None
