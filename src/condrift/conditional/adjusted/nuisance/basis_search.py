"""Growth of a basis from the linear terms, until outcome and label show no pattern beyond it.

An omitted term biases the test by about the product of its z-scores for the outcome and for the
label, divided by √rows. A term's score is therefore the sum of both squared z-scores.
"""

import math
from typing import NamedTuple

import numpy as np

from condrift._stats.design import Design, build_design
from condrift._stats.families import BINOMIAL, GAUSSIAN, POISSON
from condrift._stats.forward_selection import (
    SELECTION_THRESHOLD,
    CandidateScorer,
    ScoreRule,
    SelectedTerm,
    run_forward_selection,
)
from condrift._stats.linalg import extend_basis, invert_cholesky_factor, orthonormalize_columns
from condrift._stats.robust import MAX_KURTOSIS, StandardizedOutcome
from condrift._stats.terms import CandidateTerms
from condrift._typing import Float32Array, FloatArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.nuisance.autocorrelation import (
    build_bin_indicators,
    score_local_autocorrelation,
)
from condrift.conditional.adjusted.nuisance.outcome import (
    OutcomeFit,
    compute_noise_fraction,
    compute_residual_sd,
    fit_outcome,
)
from condrift.conditional.adjusted.nuisance.propensity import PropensityFit, fit_propensity
from condrift.conditional.adjusted.nuisance.radial_basis import build_local_basis
from condrift.conditional.adjusted.nuisance.regions.joint_model import RegionFit
from condrift.conditional.adjusted.nuisance.regions.search import fit_regions
from condrift.conditional.pooling import PooledSample

_MIN_DISPERSIONS = np.array([parameters.MIN_LABEL_DISPERSION, 0.0, 0.0])


class BasisFit(NamedTuple):
    # Orthonormal, with the label last, so that a mean shift neither hides terms nor is clipped.
    basis: FloatArray
    outcome: OutcomeFit
    propensity: PropensityFit
    remaining_bias: float = 0.0  # of a contrast, due to omitted terms, in standard errors


def search_basis(
    sample: PooledSample, outcome: StandardizedOutcome, start: FloatArray
) -> BasisFit | None:
    """Return the fit on the selected basis, or None if there are too many features for the rows.

    `start` is `outcome.values` without its gross outliers.
    """
    row_count, label, design, weights = len(sample), sample.label, sample.design, sample.weights
    if not design.encoding.has_all_categories:
        design = build_design(sample.values, sample.categorical, parameters.MAX_FITTED_CATEGORIES)
    if (linear := _select_linear_columns(design)) is None:
        return None

    def fit_basis(
        basis: FloatArray, start: FloatArray, previous: BasisFit | None = None
    ) -> BasisFit:
        predictor = None
        if previous is not None and sample.family is not GAUSSIAN:
            predictor = previous.outcome.coefficients.dot(previous.basis)
        outcome_fit = fit_outcome(basis, sample, outcome, start, predictor)
        return BasisFit(basis, outcome_fit, fit_propensity(basis[:-1], sample))

    columns = np.concatenate([np.ones((1, row_count)), linear, label[None]])
    basis = orthonormalize_columns(columns, weights)
    if sample.family is POISSON and len(linear):
        # With the log of the least-squares fit as a term, the model also holds the identity link.
        counts = sample.apply_weights(outcome.center + outcome.unit * start)
        mean = basis[:-1].dot(counts).dot(basis[:-1])
        log_mean = np.log(
            np.maximum(mean, 0) / (mean.mean() + 1e-12) + parameters.IDENTITY_LINK_FLOOR
        )
        basis = extend_basis(basis[:-1], np.array([log_mean, label]), weights)
    fit = fit_basis(basis, start)
    selection = _TermSelection(design, _compute_linear_predictors(fit, sample), sample)
    responses = _build_responses(fit, outcome)
    scorer: CandidateScorer | None = selection.build_scorer(fit.propensity, responses)
    max_columns, regions = (row_count + len(linear)) // 2, list[RegionFit]()
    for _ in range(parameters.MAX_REGION_STAGES if len(linear) else 0):
        if max_columns <= len(fit.basis) or not (scorer and _suggests_region(scorer, fit)):
            break
        y = _build_region_response(sample, start, fit)
        basis = (
            fit.basis if weights is None else orthonormalize_columns(fit.basis / fit.basis.item(0))
        )
        propensity, max_terms = fit.propensity.propensity, max_columns - len(basis)
        if not (region := fit_regions(sample, design, basis, y, propensity, max_terms, regions)):
            break
        regions.append(region)
        added_columns = np.concatenate([region.columns, label[None]])
        fit = fit_basis(extend_basis(fit.basis[:-1], added_columns, weights), start, fit)
        responses = _build_responses(fit, outcome)
        scorer = selection.build_scorer(fit.propensity, responses)
    remaining_bias = math.hypot(*(region.estimate_remaining_bias() for region in regions))
    binning_thresholds: list[float] = []
    is_confounded = False
    for iteration in range(parameters.MAX_SEARCH_ITERATIONS):
        if (capacity := max_columns - len(fit.basis)) <= 0:
            break
        scores = score_local_autocorrelation(design, responses[:2], fit.propensity, sample.clusters)
        # Smooth terms reduce a feature's score without removing its bias, so a feature that is
        # flagged in the first iteration is binned at a lower threshold.
        binning_thresholds = binning_thresholds or [
            parameters.REPEAT_BINNING_THRESHOLD
            if score >= SELECTION_THRESHOLD
            else parameters.BINNING_THRESHOLD
            for score in scores
        ]
        flagged = [
            (score, index)
            for index, score in enumerate(scores)
            if score >= binning_thresholds[index]
        ]
        max_terms = min(capacity // 3, int(row_count**0.5 / 2), parameters.MAX_TERMS_PER_ITERATION)
        selected = []
        if max_terms and iteration < parameters.MAX_SELECTION_ITERATIONS:
            scorer = scorer or selection.build_scorer(fit.propensity, responses)
            selected = selection.select_terms(scorer, max_terms)
        if selected:
            new_blocks = [np.array([term.values for term in selected], np.float64)]
            needs_local_basis = _is_nonlinear_in_both(selected, row_count)
        elif flagged:
            score, index = max(flagged)
            new_blocks = [build_bin_indicators(design.columns[index], capacity)]
            needs_local_basis, binning_thresholds[index] = score > parameters.STRONG_SCORE, np.inf
        else:
            break
        if needs_local_basis and not is_confounded:
            is_confounded, capacity = True, capacity - len(new_blocks[0])
            new_blocks += build_local_basis(
                design, label, responses[:2], capacity, sample.rows_per_unit
            )
        basis = extend_basis(fit.basis[:-1], np.concatenate([*new_blocks, label[None]]), weights)
        fit = fit_basis(basis, fit.outcome.fitted + fit.outcome.winsorized_residuals, fit)
        is_single_term = len(selected) == len(new_blocks) == 1 and not flagged
        if is_single_term and selected[0].score <= parameters.WEAK_SCORE:
            break
        responses, scorer = _build_responses(fit, outcome), None
    local_bias = is_confounded * (parameters.OMITTED_TERM_ROWS / row_count) ** 0.5
    return fit._replace(remaining_bias=max(remaining_bias, local_bias))


class _TermSelection:
    """Forward selection for the label and the outcome, resumed after each refit."""

    def __init__(self, design: Design, predictors: FloatArray, sample: PooledSample) -> None:
        self._candidates = CandidateTerms(design, predictors[0], predictors)
        self._selected: list[SelectedTerm] = []
        self._clusters = sample.clusters
        # In many rows, a term that the label ignores only reduces noise, and must be strong.
        weight = min(parameters.MAX_ROWS_FOR_OUTCOME_TERMS / len(sample), 1)
        # The score is the label's statistic plus that of the outcome's mean or of its scale.
        combinations = [[1, weight, 0], [1, 0, weight * parameters.SCALE_SCORE_WEIGHT]]
        self._rule = ScoreRule(np.array(combinations, np.float32), _MIN_DISPERSIONS, MAX_KURTOSIS)

    def build_scorer(self, fit: PropensityFit, responses: Float32Array) -> CandidateScorer:
        candidates, clusters = self._candidates.matrix, self._clusters
        return CandidateScorer(
            candidates, fit.basis, fit.weighted_basis, fit.weights, responses, clusters, self._rule
        )

    def select_terms(self, scorer: CandidateScorer, max_terms: int) -> list[SelectedTerm]:
        selected = run_forward_selection(self._candidates, scorer, max_terms, self._selected)
        self._selected += selected
        return selected


def _suggests_region(scorer: CandidateScorer, fit: BasisFit) -> bool:
    """Return whether the mean seems shifted, or a candidate term explains label and outcome.

    An omitted region looks like a mean shift, and no single term need show it.
    """
    residuals = fit.outcome.winsorized_residuals
    variance = residuals.dot(residuals) / len(residuals)
    if fit.outcome.level**2 > parameters.APPARENT_SHIFT_SCORE**2 * variance:
        return True
    label, mean, scale = scorer.compute_scores()[0]
    outcome = np.maximum(mean, parameters.SCALE_SCORE_WEIGHT * scale)
    is_shared = label > parameters.REGION_LABEL_STATISTIC
    is_shared &= label + outcome > parameters.REGION_TOTAL_STATISTIC
    is_shared &= label * outcome > parameters.MIN_REGION_BIAS**2 * max(len(residuals), 400)
    return bool(is_shared.any())


def _build_region_response(sample: PooledSample, start: FloatArray, fit: BasisFit) -> FloatArray:
    """Return the outcome on a scale on which least squares can locate a region.

    Several classes are scored by their mean label residual. That is the combination of the classes
    in which an omitted region looks like drift, and it shows the region better than any one class.
    """
    if sample.family is GAUSSIAN:
        return start
    if sample.family is not BINOMIAL or sample.given_y is None or sample.offset is not None:
        return fit.outcome.winsorized_residuals
    codes = sample.given_y.astype(np.int64)
    return (np.bincount(codes, fit.basis[-1]) / np.maximum(np.bincount(codes), 1))[codes]


def _is_nonlinear_in_both(selected: list[SelectedTerm], row_count: int) -> bool:
    """Return whether `selected` shows nonlinearity in both the outcome and the propensity.

    The threshold on the propensity statistic is lower in small samples, where an omitted term
    causes more bias, and for a term with a strong score, since few of those are examined.
    """
    minimum = parameters.MIN_PROPENSITY_STATISTIC
    threshold = max(SELECTION_THRESHOLD * min(row_count / parameters.SMALL_SAMPLE_ROWS, 1), minimum)
    outcome_score = sum(term.score - term.statistics[0] for term in selected)
    return outcome_score > SELECTION_THRESHOLD and any(
        term.statistics[0] > (minimum if term.score > parameters.STRONG_SCORE else threshold)
        for term in selected
    )


def _select_linear_columns(design: Design) -> FloatArray | None:
    """Return the linear columns, reduced to independent ones or principal components if many."""
    columns, clipped_parts = design.columns, design.clipped_parts
    column_count, row_count = columns.shape
    if column_count + len(clipped_parts) <= row_count // 3:
        return np.concatenate([columns, clipped_parts])
    max_columns = int(parameters.MAX_COLUMN_RATIO * row_count) - 2
    centered = columns - columns.mean(axis=1, keepdims=True)
    if column_count <= max_columns:
        # The Cholesky diagonal holds each column's residual norm, given the earlier columns.
        factor = invert_cholesky_factor(centered @ centered.T, 1e-9 * row_count)
        reduced = centered[factor.diagonal() ** -2 > 1e-4 * np.vecdot(centered, centered)]
    else:
        _, singular_values, components = np.linalg.svd(centered, full_matrices=False)
        variances = singular_values**2
        unexplained = 1 - np.cumsum(variances) / (variances.sum() + 1e-300)
        rank = int(np.count_nonzero(unexplained > 1e-5)) + 1
        if rank > max_columns:
            rank = row_count // 2
            is_too_large = rank > min(max_columns, len(unexplained))
            if is_too_large or unexplained[rank - 1] > parameters.MAX_UNEXPLAINED_VARIANCE:
                return None
        reduced = components[:rank] * row_count**0.5
    return np.concatenate([reduced, clipped_parts[: (max_columns - len(reduced)) // 3]])


def _compute_linear_predictors(fit: BasisFit, sample: PooledSample) -> FloatArray:
    """Return the standardized linear predictors of the outcome and of the label.

    A link function is nonlinear along the first, and a selection rule splits along the second.
    """
    linear = fit.basis[1:-1]
    slopes = np.array(
        [fit.outcome.coefficients[1:-1], linear.dot(sample.apply_weights(sample.label))]
    )
    slopes /= np.sqrt(np.vecdot(slopes, slopes) + 1e-200)[:, None] * fit.basis.item(0)
    predictors: FloatArray = slopes.dot(linear)
    return predictors


def _build_responses(fit: BasisFit, outcome: StandardizedOutcome) -> Float32Array:
    """Return the contrast, the weighted residuals and their absolute values.

    The residuals keep as much of the mean shift as noise could explain. Selecting terms for
    residuals from which it was removed would inflate the estimate of that shift.
    """
    basis, (_, _, residuals, level), propensity, _ = fit
    weighted = residuals + compute_noise_fraction(fit.outcome) * level * basis[-1]
    weighted *= propensity.weights if compute_residual_sd(fit.outcome) > outcome.resolution else 0.0
    return np.array([propensity.contrast, weighted, np.abs(weighted)], np.float32)
