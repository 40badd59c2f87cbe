"""The fitted hierarchical model: everything that prediction needs, as plain arrays."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from condrift._stats.families import BINOMIAL
from condrift._typing import FloatArray
from condrift._validation.features import Features, Schema
from condrift.decisions.transfer.forecast import (
    EXTRAPOLATION_VARIANCE,
    ErrorDistribution,
    OutcomeScale,
    PredictiveMoments,
)
from condrift.decisions.transfer.hierarchical.basis import BLOCK_ROWS, Basis
from condrift.decisions.transfer.hierarchical.local_kernel import LocalKernel
from condrift.decisions.transfer.hierarchical.stacking import Stack
from condrift.decisions.transfer.input_range import InputRange

MAX_PAIRED_ROWS = 600  # covariances between more rows are estimated from a subsample
MAX_LOG_SCALE = 3.0  # σ(x) stays within a factor exp(±this) of its typical value


@dataclass(frozen=True)
class Predictor:
    """The posterior of one linear predictor, in the units of the link scale."""

    basis: Basis
    stack: Stack
    kernel: LocalKernel
    coefficients: FloatArray
    covariance: FloatArray
    source_coefficients: FloatArray  # of the average source
    scale_coefficients: FloatArray  # of log σ(x), up to a constant
    noise_variance: float  # where log σ(x) is zero; for a count, the dispersion
    overdispersion: float
    sensitivities: FloatArray  # per feature, the variance of its linear part

    def evaluate_functions(self, values: FloatArray) -> FloatArray:
        """Map (rows, features) `values` to (functions, rows)."""
        functions = self.basis.compute_columns(values.T)
        return np.vstack(
            [
                functions,
                self.stack.compute_columns(functions, values.T),
                self.kernel.compute_columns(functions),
            ]
        )


@dataclass(frozen=True)
class HierarchicalModel:
    """One `Predictor`, or one per class against the rest for three or more classes."""

    scale: OutcomeScale
    schema: Schema
    input_range: InputRange
    predictors: tuple[Predictor, ...]
    errors: ErrorDistribution
    lower_bound: float  # of a continuous outcome: 0 if no training outcome was negative

    def measure_squared_excess(self, features: Features) -> FloatArray:
        return self.input_range.measure_excess(features.values) ** 2

    def predict_location(self, features: Features, offset: FloatArray) -> FloatArray:
        (predictor,) = self.predictors
        if self.scale == "count":  # the mean of a lognormal rate depends on its variance
            return self.predict_moments(features, offset).location
        location = offset.copy()
        for block, functions in self._iterate_blocks(predictor, features):
            location[block] += predictor.coefficients @ functions
        return location

    def predict_moments(
        self, features: Features, offset: FloatArray, predictor_index: int = 0
    ) -> PredictiveMoments:
        predictor = self.predictors[predictor_index]
        location = offset.copy()
        parameter_variance, noise_variance, local_variance = np.empty((3, len(features)))
        for block, functions in self._iterate_blocks(predictor, features):
            location[block] += predictor.coefficients @ functions
            parameter_variance[block] = compute_quadratic_forms(predictor.covariance, functions)
            noise_variance[block] = compute_relative_variances(
                predictor.scale_coefficients, functions
            )
            local_variance[block] = predictor.kernel.compute_remaining_variances(functions)
        if self.scale in ("count", "class"):
            parameter_variance += local_variance
            noise_variance *= predictor.noise_variance
        else:
            noise_variance *= predictor.noise_variance + local_variance
        link_noise_variance = noise_variance
        if self.scale == "count":
            location += np.minimum(parameter_variance, 1) / 2
            mean = np.exp(location)
            noise_variance = noise_variance * mean * (1 + predictor.overdispersion * mean)
            link_noise_variance = np.full(len(mean), predictor.overdispersion + 0.1)
        squared_excess = self.measure_squared_excess(features)
        extrapolation_variance = squared_excess @ predictor.sensitivities
        extrapolation_variance += (
            EXTRAPOLATION_VARIANCE * link_noise_variance * squared_excess.sum(axis=1)
        )

        def propagate_variance(weights: FloatArray) -> float:
            gradient = np.zeros(len(predictor.coefficients))
            for block, functions in self._iterate_blocks(predictor, features):
                gradient += functions @ weights[block]
            stride = len(features) // MAX_PAIRED_ROWS + 1
            sampled_values = self.input_range.bound_values(features.values[::stride])
            local_covariance = predictor.kernel.sum_remaining_covariances(
                predictor.evaluate_functions(sampled_values), stride * weights[::stride]
            )
            return float(gradient @ predictor.covariance @ gradient) + max(local_covariance, 0.0)

        return PredictiveMoments(
            location,
            parameter_variance,
            noise_variance,
            extrapolation_variance,
            squared_excess.any(axis=1),
            propagate_variance,
        )

    def predict_probabilities(self, features: Features) -> FloatArray:
        """Return (rows, classes) posterior predictive probabilities."""
        probabilities = []
        for index in range(len(self.predictors)):
            moments = self.predict_moments(features, np.zeros(len(features)), index)
            probabilities.append(average_sigmoid(moments.location, moments.parameter_variance))
        return combine_class_probabilities(probabilities)

    def _iterate_blocks(
        self, predictor: Predictor, features: Features
    ) -> Iterator[tuple[slice, FloatArray]]:
        for start in range(0, len(features), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            values = self.input_range.bound_values(features.values[block])
            yield block, predictor.evaluate_functions(values)


def compute_quadratic_forms(covariance: FloatArray, functions: FloatArray) -> FloatArray:
    """Return the variance of the linear predictor at each row of (functions, rows) `functions`."""
    return np.asarray(np.einsum("ij,ij->j", covariance @ functions, functions).clip(0))


def compute_relative_variances(scale_coefficients: FloatArray, functions: FloatArray) -> FloatArray:
    return np.exp(2 * np.clip(scale_coefficients @ functions, -MAX_LOG_SCALE, MAX_LOG_SCALE))


def average_sigmoid(mean: FloatArray, variance: FloatArray) -> FloatArray:
    """Return E[sigmoid(η)] for Gaussian η, by MacKay's (1992) probit approximation."""
    return BINOMIAL.inverse_link(mean / np.sqrt(1 + np.pi / 8 * variance))


def combine_class_probabilities(probabilities: list[FloatArray]) -> FloatArray:
    """Return (rows, classes), from the second of two classes, or each against the rest."""
    if len(probabilities) == 1:
        probabilities = [1 - probabilities[0], probabilities[0]]
    probability_table = np.maximum(np.column_stack(probabilities), 1e-12)
    return np.asarray(probability_table / probability_table.sum(axis=1, keepdims=True))
