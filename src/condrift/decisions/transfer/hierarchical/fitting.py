"""The fit of one linear predictor: the sources first, then the target given their prior."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from condrift._stats.families import BINOMIAL, GAUSSIAN, POISSON
from condrift._stats.glm import fit_glm
from condrift._stats.robust import standardize_outcome, winsorize, winsorize_outcome
from condrift._typing import FloatArray, IntArray
from condrift._validation.features import Features
from condrift.decisions.transfer.cross_validation import Split
from condrift.decisions.transfer.hierarchical.basis import BLOCK_ROWS, build_basis
from condrift.decisions.transfer.hierarchical.likelihood import ModelRows
from condrift.decisions.transfer.hierarchical.local_kernel import (
    LocalKernel,
    build_local_kernel,
    extend_prior,
)
from condrift.decisions.transfer.hierarchical.model import (
    Predictor,
    average_sigmoid,
    compute_quadratic_forms,
    compute_relative_variances,
)
from condrift.decisions.transfer.hierarchical.population import (
    NOISE_PRIOR_ROWS,
    Population,
    fit_population,
)
from condrift.decisions.transfer.hierarchical.posterior import MIN_NOISE_DF, Posterior, update_prior
from condrift.decisions.transfer.hierarchical.prior import (
    Prior,
    build_correlated_components,
    build_pooled_prior,
    build_prior,
)
from condrift.decisions.transfer.hierarchical.stacking import Stack, fit_stack
from condrift.decisions.transfer.training_data import NO_ROWS, TrainingData

# A target this large also enters the population, so that it shapes the curves and the trees.
MIN_LARGE_TARGET_ROWS, MIN_LARGE_TARGET_FRACTION = 300, 0.1
MAX_FULL_VALIDATION_ROWS = 150  # above this, validation skips components that the fit excluded
GROSS_OUTLIER_LIMIT = 50.0  # 90% quantiles of the distance from the group's median
NORMAL_90_PERCENT_DISTANCE = 1.645
MAX_STANDARDIZED_OUTCOME = 1e9
SCALE_PENALTY = 30.0  # ridge penalty of the regression for log σ(x)
MAX_SUMMARY_ROWS = 50_000  # σ(x) and the error quantiles use an evenly spaced subsample
SCALE_PRIOR_ROWS = 10
MAX_LOOKUP_FEATURES = 100


@dataclass(frozen=True)
class SourceFit:
    """What one set of population rows determines."""

    population: Population
    stack: Stack
    kernel: LocalKernel
    prior: Prior
    pooled_prior: Prior
    shared_coefficients: FloatArray
    scale_coefficients: FloatArray
    mean_relative_variance: float
    standardized_errors: FloatArray  # (2, rows): errors and their weights
    target_rows: ModelRows  # all of the target's, with this fit's stacked and local functions


class FoldResult(NamedTuple):
    means: FloatArray  # (3, test rows): of this model, the target alone, and everything pooled
    standardized_errors: FloatArray  # (2, test rows): errors and their weights
    source_weights: FloatArray


class PredictorFitter:
    """Holds the rows in the order: target, then each source. Groups have codes in that order."""

    def __init__(self, data: TrainingData, features: Features, y: FloatArray, seed: int) -> None:
        self.data, self.seed = data, seed
        groups = [data.target, *data.sources]
        order = np.concatenate(groups)
        self.positions = np.empty(len(y), np.int64)
        self.positions[order] = np.arange(len(order))
        self.values = features.values.T.take(order, axis=1)
        group_codes = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        min_large_rows = max(MIN_LARGE_TARGET_ROWS, MIN_LARGE_TARGET_FRACTION * len(order))
        self.is_target_large = len(data.target) >= min_large_rows

        family = {"count": POISSON, "class": BINOMIAL}.get(data.scale, GAUSSIAN)
        y, offset, self.center, self.unit = y[order], data.offset[order], 0.0, 1.0
        if family is GAUSSIAN:
            y, offset = self._standardize_outcome(y - offset, groups), np.zeros(len(y))
            response = y
        else:
            total_exposure = np.exp(offset).sum()
            self.center = float(family.link(np.array((y.sum() + 0.5) / (total_exposure + 1))))
            offset = offset + self.center
            response = np.sqrt(y / family.inverse_link(offset))

        columns, categorical = features.schema.columns, list(features.schema.categorical_indices)
        self.basis, layout = build_basis(self.values, categorical, response, group_codes)
        indicator_counts = np.bincount(
            [column.feature for column in self.basis.encoding.columns], minlength=len(columns)
        )
        self.lookup_features = [
            index
            for index in categorical
            if len(columns[index].categories or ()) > max(indicator_counts[index], 2)
        ][:MAX_LOOKUP_FEATURES]
        self.layout = layout.append_stacked_functions(1 + len(self.lookup_features))
        functions = np.zeros((len(self.layout.kinds), len(y)))
        for start in range(0, len(y), BLOCK_ROWS):
            block = slice(start, start + BLOCK_ROWS)
            functions[: len(layout.kinds), block] = self.basis.compute_columns(
                self.values[:, block]
            )
        clusters = None if data.clusters is None else data.clusters[order]
        if clusters is not None:  # a label that two groups use denotes two clusters
            clusters = np.unique(clusters * len(groups) + group_codes, return_inverse=True)[1]
        weights = normalize_weights(data.weights[order], group_codes)
        self.rows = ModelRows(family, functions, y, offset, weights, group_codes, clusters)

    def _standardize_outcome(self, y: FloatArray, groups: list[IntArray]) -> FloatArray:
        by_group = filter(len, np.split(y, np.cumsum([len(group) for group in groups])[:-1]))
        y = np.concatenate([winsorize_outcome(values, GROSS_OUTLIER_LIMIT) for values in by_group])
        outcome = standardize_outcome(y)
        self.center, self.unit = outcome.center, outcome.unit / NORMAL_90_PERCENT_DISTANCE
        return winsorize(outcome.values * NORMAL_90_PERCENT_DISTANCE, MAX_STANDARDIZED_OUTCOME)

    def fit_sources(self, target: IntArray, sources: list[IntArray]) -> SourceFit:
        """Fit the population to the rows `sources`, and to `target` if it is large or alone."""
        indices = np.concatenate([NO_ROWS, *sources])
        if self.is_target_large or not len(indices):
            indices = np.append(target, indices)
        positions, layout, basis_size = self.positions[indices], self.layout, len(self.basis.terms)
        self.rows.basis[basis_size:] = 0
        model_rows = self.rows.take_rows(positions)
        population = fit_population(model_rows, layout)
        codes = {index: self.values[index, positions].astype(int) for index in self.lookup_features}
        linear_indices = layout.ranked_linear_indices
        stack, stacked_values = fit_stack(model_rows, population, linear_indices, codes, self.seed)
        if stacked_values.any():
            held_out = np.setdiff1d(np.arange(len(self.data.target)), positions)
            self.rows.basis[basis_size:, held_out] = stack.compute_columns(
                self.rows.basis[:, held_out], self.values[:, held_out]
            )
            self.rows.basis[basis_size:, positions] = model_rows.basis[basis_size:] = stacked_values
            population = fit_population(model_rows, layout, population)
        target_rows = self.rows.take_rows(np.arange(len(self.data.target)))
        has_sources, shared = population.group_codes.any(), population.coefficients.shared
        centers = target_rows.basis if has_sources else target_rows.basis[:, :0]
        kernel = build_local_kernel(centers, linear_indices, shared)
        center_count, prior = len(kernel.centers), build_prior(population, model_rows, layout)
        scale_coefficients, mean_variance, errors = fit_scale_function(
            population, model_rows, layout.effect_indices
        )
        target_basis = np.vstack([target_rows.basis, kernel.compute_columns(target_rows.basis)])
        return SourceFit(
            population,
            stack,
            kernel,
            extend_prior(prior, center_count, has_variants=True),
            extend_prior(
                build_pooled_prior(prior, population, model_rows), center_count, has_variants=False
            ),
            np.pad(shared, (0, center_count)),
            np.pad(scale_coefficients, (0, center_count)),
            mean_variance,
            errors,
            replace(target_rows, basis=target_basis),
        )

    def fit_target(self, fit: SourceFit, target: IntArray, prior: Prior | None = None) -> Posterior:
        """Return the posterior given the rows `target`, with weights for all sources."""
        population, weights = fit.population, np.zeros(1 + len(self.data.sources))
        if population.group_codes.any():
            prior = prior or fit.prior
            posterior = update_prior(prior, fit.target_rows.take_rows(self.positions[target]))
            group_weights = posterior.source_weights
            if 0 in population.group_codes:
                group_weights = reassign_target_weight(group_weights, prior.source_fractions)
            weights[population.group_codes] = group_weights
            posterior = replace(posterior, source_weights=weights[1:])
            return inflate_for_kurtosis(posterior, population) if len(target) else posterior
        # The population is the target alone, so its fit is the posterior already.
        component = build_correlated_components(population, self.layout)[-1]
        assert component.covariance is not None
        df = max(len(target) / 2, MIN_NOISE_DF)
        inflation = df / (df - 2)  # the posterior mean of the noise variance exceeds its estimate
        return Posterior(
            component.means[0],
            inflation * component.covariance,
            component.variances,
            inflation * fit.prior.noise_variance,
            df,
            weights[1:],
            fit.prior,
        )

    def validate_split(self, split: Split, fit: SourceFit, posterior: Posterior) -> FoldResult:
        """Repeat the whole fit without the test rows of `split`, and predict them."""
        prior = posterior.probable_prior if len(split.train) > MAX_FULL_VALIDATION_ROWS else None
        if self.data.times is not None or 0 in fit.population.group_codes:
            fit = self.fit_sources(split.train, self.data.select_sources_before(split.test))
            prior = None
        test_rows = fit.target_rows.take_rows(self.positions[split.test])
        priors = (prior, fit.prior.select_relations("unrelated"), fit.pooled_prior)
        posteriors = [self.fit_target(fit, split.train, model_prior) for model_prior in priors]
        locations = np.array([model.mean @ test_rows.basis for model in posteriors])
        variances = np.array(
            [compute_quadratic_forms(model.covariance, test_rows.basis) for model in posteriors]
        )
        noise_variance, local_variance = self.estimate_variances(fit, posteriors[0], split.train)
        kernel = replace(fit.kernel, variance=local_variance)
        noise_variances = noise_variance + kernel.compute_remaining_variances(test_rows.basis)
        noise_variances *= compute_relative_variances(fit.scale_coefficients, test_rows.basis)
        errors = (test_rows.y - locations[0]) / np.sqrt(noise_variances + variances[0])
        if test_rows.family is BINOMIAL:
            means = average_sigmoid(locations + self.center, variances)
        else:
            offset = self.center + self.data.offset[split.test]
            means = test_rows.family.inverse_link(self.unit * locations + offset)
        return FoldResult(
            means, np.array([errors, test_rows.weights]), posteriors[0].source_weights
        )

    def estimate_variances(
        self, fit: SourceFit, posterior: Posterior, target: IntArray
    ) -> FloatArray:
        """Return the variances of the noise and of the local process where log σ(x) is zero."""
        noise_variance = posterior.noise_variance
        # The kernel's functions are the last, and all have the same prior variance.
        local_variance = posterior.prior_variances[-1] if len(fit.kernel.centers) else 0.0
        if self.rows.family is GAUSSIAN:
            # The sources' noise includes their local variance, which prediction adds again.
            prior_fraction = NOISE_PRIOR_ROWS / (NOISE_PRIOR_ROWS + len(target))
            noise_variance -= min(prior_fraction * local_variance, noise_variance / 2)
        functions = fit.target_rows.basis[:, self.positions[target]]
        variance_sum = compute_relative_variances(fit.scale_coefficients, functions).sum()
        variance_sum += SCALE_PRIOR_ROWS * fit.mean_relative_variance
        factor = (len(target) + SCALE_PRIOR_ROWS) / float(variance_sum)
        return np.array([noise_variance * factor, local_variance * factor])

    def build_predictor(self, fit: SourceFit, posterior: Posterior) -> Predictor:
        """Convert `posterior` from standardized units to those of the link scale."""
        intercept = self.center * (np.arange(len(posterior.mean)) == 0)
        coefficients = self.unit * posterior.mean + intercept
        covariance = self.unit**2 * posterior.covariance
        indices, encoding = self.layout.ranked_linear_indices, self.basis.encoding
        columns = np.array([self.basis.terms[index][0].column for index in indices], np.int64)
        features = np.array([column.feature for column in encoding.columns], np.int64)[columns]
        mean_squares = (coefficients**2 + covariance.diagonal())[indices]
        mean_squares[columns >= encoding.numeric_count] *= 4  # an indicator function spans 2
        column_counts = np.bincount(features, minlength=len(self.values)).clip(1)
        variances = self.unit**2 * self.estimate_variances(fit, posterior, self.data.target)
        noise_variance, local_variance = variances.tolist()
        return Predictor(
            self.basis,
            fit.stack,
            replace(fit.kernel, variance=local_variance),
            coefficients,
            covariance,
            self.unit * fit.shared_coefficients + intercept,
            fit.scale_coefficients,
            noise_variance,
            fit.population.hyperparameters.overdispersion,
            np.bincount(features, mean_squares, len(self.values)) / column_counts,
        )

    def compare_sources(self, fit: SourceFit, posterior: Posterior) -> FloatArray:
        """Return each source's level and shape difference from the target, as (2, sources)."""
        row_count = len(self.data.target) or len(self.rows)
        functions = fit.target_rows.basis if len(self.data.target) else self.rows.basis
        functions = functions[:, :: row_count // 200 + 1]
        coefficients = fit.population.coefficients
        differences = (fit.shared_coefficients - posterior.mean) @ functions
        differences = differences + coefficients.effects @ functions[self.layout.effect_indices]
        differences = self.unit * differences[fit.population.group_codes > 0]
        return np.array([differences.mean(axis=1), differences.std(axis=1)])


def reassign_target_weight(weights: FloatArray, fractions: FloatArray) -> FloatArray:
    """Return the group `weights` with the sources' part of the first, the target's, moved to them.

    If the target holds a fraction f of the population's information, `weights` sum to 1 / (1 + f).
    The sources get 1 − f of the target's weight, in proportion to their `fractions`.
    """
    moved_weight = weights[0] * (2 - 1 / max(weights.sum(), 0.5))
    return np.append(0, weights[1:] + moved_weight * fractions[1:] / fractions[1:].sum())


def inflate_for_kurtosis(posterior: Posterior, population: Population) -> Posterior:
    """Widen `posterior` if the residuals have excess kurtosis.

    A variance estimated from such rows has fewer degrees of freedom (Box, 1953), and is usually
    too small, because a small sample lacks the rare large values.
    """
    df = posterior.noise_df
    reduced_df = max(df * 2 / max(population.kurtosis - 1, 2), MIN_NOISE_DF)
    factor = reduced_df / (reduced_df - 2) * (df - 2) / df
    return replace(
        posterior,
        covariance=factor * posterior.covariance,
        noise_variance=factor * posterior.noise_variance,
        noise_df=reduced_df,
    )


def normalize_weights(weights: FloatArray, group_codes: IntArray) -> FloatArray:
    """Scale `weights` so that no group's sum exceeds its effective sample size (Kish, 1965).

    The target's sum equals it, and the ratios between groups are kept where that bound allows.
    """
    weights = weights / weights.max()
    weight_sums = np.bincount(group_codes, weights)
    norms = np.bincount(group_codes, weights**2)
    factors = np.divide(weight_sums, norms, out=np.full(len(norms), np.inf), where=norms > 0)
    return np.asarray(weights * np.minimum(factors, factors[0])[group_codes])


def fit_scale_function(
    population: Population, rows: ModelRows, effect_indices: IntArray
) -> tuple[FloatArray, float, FloatArray]:
    """Regress absolute residuals on the effect functions and the surface, with a log link.

    Returns the coefficients of log σ(x), the mean of σ(x)², and the standardized residuals. The
    mean is fitted without these weights: where the surface is only approximate, they would trade
    accuracy on the noisy rows, which dominate the error, for accuracy on the others.
    """
    coefficients = np.zeros(len(rows.basis))
    if rows.family is not GAUSSIAN:
        return coefficients, 1.0, np.empty((2, 0))
    row_slice = slice(None, None, len(rows) // MAX_SUMMARY_ROWS + 1)
    functions, weights = rows.basis[:, row_slice], population.weights[row_slice]
    errors = population.residuals[row_slice] * np.sqrt(
        population.precisions[row_slice] / weights.clip(1e-300)
    )
    errors = winsorize(errors, population.hyperparameters.outlier_limit)
    surface = population.coefficients.shared @ functions
    surface_coefficients = population.coefficients.shared / max(surface.std(), 0.01)
    design = np.vstack([functions[effect_indices], surface_coefficients @ functions])
    fit = fit_glm(design, np.abs(errors), POISSON, SCALE_PENALTY, weights=weights)
    coefficients += fit.coefficients[-1] * surface_coefficients
    coefficients[effect_indices] += fit.coefficients[:-1]
    coefficients[0] -= fit.linear_predictor.mean()
    relative_variances = compute_relative_variances(coefficients, functions)
    errors /= np.sqrt(relative_variances)
    errors /= np.sqrt(np.average(errors**2, weights=weights)) or 1.0
    return coefficients, float(relative_variances.mean()), np.array([errors, weights])
