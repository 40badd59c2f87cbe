"""The prior of the target's coefficients: a mixture over the ways it can relate to the sources."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from condrift._stats.families import GAUSSIAN
from condrift._stats.glm import compute_information, fit_glm
from condrift._stats.linalg import invert_cholesky_factor
from condrift._typing import FloatArray
from condrift.decisions.transfer.hierarchical.basis import BasisLayout, TermKind
from condrift.decisions.transfer.hierarchical.likelihood import ModelRows
from condrift.decisions.transfer.hierarchical.population import Hyperparameters, Population

# Another draw from the population. Each multiple of the effect variances has the given number of
# pseudo-groups, to which the sources with about that multiple are added.
EXCHANGEABLE_PROBABILITY = 0.6
PSEUDO_GROUPS_BY_SCALE = {0.3: 1.0, 1.0: 2.0, 3.0: 1.0, 10.0: 0.3, 30.0: 0.1, 100.0: 0.05}
# Effects that are correlated with those of one source.
PROBABILITY_BY_CORRELATION = {0.8: 0.12, 1.0: 0.12}
# A deviation that no source shows. Its mean square is given in noise variances.
PROBABILITY_BY_DEVIATION = {0.1: 0.03, 0.4: 0.03, 1.5: 0.04, 6.0: 0.04, 30.0: 0.01}
PROBABILITY_BY_LEVEL_SHIFT = {2.0: 0.02, 100.0: 0.01, 1e4: 0.001}
# No relation to the sources. The surface's variance is given in variances of the outcome.
PROBABILITY_BY_UNRELATED_VARIANCE = {0.03: 0.005, 0.3: 0.02, 2.0: 0.01}
# A nonlinear variant of a component lets the target's curves and products differ too.
CURVE_DEVIATION = 0.2  # as a fraction of the prior variances of the shared curves
CURVE_SCALE_VARIANCE = 0.3  # of a factor on the whole nonlinear part of the surface
NONLINEAR_FRACTION = 0.3  # of a deviation's variance

type Relation = Literal["exchangeable", "correlated", "deviating", "unrelated"]


class Component(NamedTuple):
    """Gaussians with different `means` and the covariance diag(`variances`) + `covariance`."""

    relation: Relation
    probability: float  # of all means together
    means: FloatArray  # (1, functions), or (sources, functions) if "correlated"
    variances: FloatArray
    covariance: FloatArray | None = None


@dataclass(frozen=True)
class Prior:
    components: list[Component]
    layout: BasisLayout
    hyperparameters: Hyperparameters
    source_fractions: FloatArray  # each source's share in the estimate of the shared surface

    def select_relations(self, *relations: Relation) -> Prior:
        components = [component for component in self.components if component.relation in relations]
        return replace(self, components=components)

    @property
    def noise_variance(self) -> float:
        """The geometric mean of the sources' noise variances."""
        return float(np.exp(np.log(self.hyperparameters.noise_variances).mean()))


def get_distinct_covariances(components: list[Component]) -> dict[int, FloatArray]:
    """Return the covariance matrices by their `id`, since many components share one."""
    matrices = (component.covariance for component in components)
    return {id(matrix): matrix for matrix in matrices if matrix is not None}


def build_prior(population: Population, rows: ModelRows, layout: BasisLayout) -> Prior:
    """Return the mixture prior that `population`, fitted to `rows`, implies for a new group."""
    state, coefficients = population.hyperparameters, population.coefficients
    effect_variances = np.zeros(len(layout.kinds))
    effect_variances[layout.effect_indices] = state.effect_variances.values
    sampling_variances = len(layout.effect_indices) * state.noise_variances / population.group_sizes
    precisions = 1 / (state.group_scales * effect_variances.sum() + sampling_variances)
    prior = Prior([], layout, state, precisions / precisions.sum())

    mean, covariance = coefficients.shared[None], coefficients.shared_covariance
    is_nonlinear = layout.kinds > TermKind.LINEAR
    nonlinear_part = coefficients.shared * is_nonlinear
    curve_covariance = covariance + CURVE_SCALE_VARIANCE * np.outer(nonlinear_part, nonlinear_part)
    curve_variances = CURVE_DEVIATION * state.shared_variances.values[layout.blocks]
    curve_variances *= is_nonlinear & (layout.kinds != TermKind.STACKED)
    level, linear, nonlinear = compute_unit_variances(rows, layout)
    nonlinear *= NONLINEAR_FRACTION

    components = build_correlated_components(population, layout)
    scales = np.array(list(PSEUDO_GROUPS_BY_SCALE))
    scale_indices = np.abs(np.log(state.group_scales[:, None] / scales)).argmin(axis=1)
    pseudo_counts = list(PSEUDO_GROUPS_BY_SCALE.values())
    group_counts = np.bincount(scale_indices, minlength=len(scales)) + pseudo_counts
    for scale, group_count in zip(scales, group_counts, strict=True):
        probability = EXCHANGEABLE_PROBABILITY * group_count / group_counts.sum() / 2
        variances = scale * effect_variances
        components += [
            Component("exchangeable", probability, mean, variances, covariance),
            Component(
                "exchangeable", probability, mean, variances + curve_variances, curve_covariance
            ),
        ]
    for noise_ratio, probability in PROBABILITY_BY_LEVEL_SHIFT.items():
        variances = effect_variances + noise_ratio * prior.noise_variance * level
        components.append(Component("deviating", probability, mean, variances, covariance))
    for noise_ratio, probability in PROBABILITY_BY_DEVIATION.items():
        variance = noise_ratio * prior.noise_variance
        variances = effect_variances + variance * (level / 4 + linear)
        with_curves = variances + variance * nonlinear
        components += [
            Component("deviating", probability, mean, variances, covariance),
            Component("deviating", probability / 3, mean, with_curves, curve_covariance),
        ]
    for variance, probability in PROBABILITY_BY_UNRELATED_VARIANCE.items():
        variances = (4 + variance) * level + variance * linear
        components += [
            Component("unrelated", probability, 0 * mean, variances),
            Component("unrelated", probability / 3, 0 * mean, variances + variance * nonlinear),
        ]
    return replace(prior, components=components)


def compute_unit_variances(rows: ModelRows, layout: BasisLayout) -> tuple[FloatArray, ...]:
    """Return variances under which the level, linear or nonlinear part has unit mean square."""
    mean_squares = np.vecdot(rows.basis, rows.basis) / len(rows)

    def normalize_kind(kind: TermKind) -> FloatArray:
        is_kind = layout.kinds == kind
        return np.asarray(is_kind / max(mean_squares[is_kind].sum(), 1.0))

    nonlinear = (normalize_kind(TermKind.CURVE) + normalize_kind(TermKind.PRODUCT)) / 2
    return normalize_kind(TermKind.INTERCEPT), normalize_kind(TermKind.LINEAR), nonlinear


def build_correlated_components(population: Population, layout: BasisLayout) -> list[Component]:
    """Return components centered near each source. All use the sources' mean covariance."""
    state, coefficients = population.hyperparameters, population.coefficients
    indices, components = layout.effect_indices, []
    for correlation, probability in PROBABILITY_BY_CORRELATION.items():
        means = np.tile(coefficients.shared, (len(coefficients.effects), 1))
        means[:, indices] += correlation * coefficients.effects
        # The covariance of (I − gain) β, plus that of the effects given β.
        gain = correlation * coefficients.gains.mean(axis=0)
        covariance = coefficients.shared_covariance.copy()
        covariance[indices] -= gain @ covariance
        covariance[:, indices] -= covariance @ gain.T
        effect_covariance = coefficients.conditional_covariances.mean(axis=0)
        covariance[np.ix_(indices, indices)] += correlation**2 * effect_covariance
        variances = np.zeros(len(covariance))
        variances[indices] = (1 - correlation**2) * state.effect_variances.values
        components.append(Component("correlated", probability, means, variances, covariance))
    return components


def build_pooled_prior(prior: Prior, population: Population, rows: ModelRows) -> Prior:
    """Return the prior of the baseline that ignores the groups: a linear model of `rows`."""
    linear_count = 1 + len(prior.layout.ranked_linear_indices)
    design, weights = rows.basis[:linear_count], population.weights
    dispersion = prior.noise_variance if rows.family is GAUSSIAN else 1.0
    linear_blocks = prior.layout.blocks[:linear_count]
    penalties = 1 / prior.hyperparameters.shared_variances.values[linear_blocks]
    fit = fit_glm(
        design, rows.y, rows.family, penalties, weights=weights / dispersion, offset=rows.offset
    )
    information = compute_information(design, fit.mean, rows.family, weights / dispersion)
    padding = 0, len(rows.basis) - linear_count
    factor = np.pad(invert_cholesky_factor(information, penalties), padding)
    means = np.pad(fit.coefficients, padding)[None]
    component = Component("exchangeable", 1.0, means, np.zeros(len(factor)), factor.T @ factor)
    return replace(prior, components=[component])
