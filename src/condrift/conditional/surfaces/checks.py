"""Score tests of a surface for misspecification, and of its residuals for heteroscedasticity."""

from dataclasses import dataclass

import numpy as np

from condrift._engines.sampling import SubsetSampler, compute_centered_sums
from condrift._formatting import Serializable
from condrift._stats.clusters import compact_codes, sum_by_cluster
from condrift._stats.design import Design, build_design, select_correlated_columns
from condrift._stats.linalg import orthonormalize_columns
from condrift._stats.pvalues import compute_permutation_pvalue
from condrift._stats.robust import (
    compute_magnitude,
    compute_robust_sd,
    standardize_outcome,
    winsorize,
)
from condrift._stats.terms import get_pair_indices
from condrift._typing import Float32Array, FloatArray, IntArray
from condrift._validation.dataset import Dataset

_MAX_INTERACTING_COLUMNS = 12
_MAX_ROWS = 20_000
_OUTLIER_LIMIT = 4  # robust SDs
_MIN_SCORE_NORM = 1e-4  # keeps a term in the span of the null model from scoring on rounding
_TIE_TOLERANCE = 1e-3


@dataclass(frozen=True)
class SurfaceCheck(Serializable):
    """The fit of the reference surface to the reference rows."""

    r_squared: float  # out of sample
    residual_sd: float
    misfit_pvalue: float
    misfit_column: str | None  # along which the mean of the residuals varies most
    heteroscedasticity_pvalue: float
    heteroscedasticity_column: str | None  # along which their scale varies most

    def __str__(self) -> str:
        return (
            f"R² {self.r_squared:.3f}, residual SD {self.residual_sd:.3g}\n"
            f"  misfit: p = {self.misfit_pvalue:.3g}, most in {self.misfit_column}\n"
            f"  heteroscedasticity: p = {self.heteroscedasticity_pvalue:.3g}, "
            f"most in {self.heteroscedasticity_column}"
        )


def check_surface(
    dataset: Dataset, predictions: FloatArray, n_resamples: int, seed: int
) -> SurfaceCheck:
    """Test the residuals against a set of terms by their maximum score, under random sign flips."""
    if len(dataset.classes or ()) > 2:
        raise ValueError("check_surface needs a numeric or binary outcome; y has more classes")
    if dataset.exposure is not None:
        predictions = predictions * dataset.exposure
    residuals = dataset.outcome - predictions
    unit = float(compute_magnitude(np.r_[dataset.outcome, residuals]))
    variance = float((dataset.outcome / unit).var())
    r_squared = 1 - float(np.mean((residuals / unit) ** 2)) / variance if variance else 1.0
    residual_sd = float((residuals / unit).std()) * unit
    if len(dataset) > _MAX_ROWS:
        subsample = np.random.default_rng(seed).permutation(len(dataset))[:_MAX_ROWS]
        dataset, residuals = dataset.take(subsample), residuals[subsample]

    schema, outcome = dataset.features.schema, standardize_outcome(dataset.outcome)
    values = np.ascontiguousarray(dataset.features.values.T)
    design = build_design(values, schema.categorical_indices)
    residuals = (residuals - np.median(residuals)) / outcome.unit
    robust_sd = compute_robust_sd(residuals, outcome.min_sd)
    if not len(design.columns) or robust_sd <= outcome.resolution:
        return SurfaceCheck(r_squared, residual_sd, 1.0, None, 1.0, None)
    residuals = winsorize(residuals, _OUTLIER_LIMIT * robust_sd)
    terms, term_names = _build_terms(design, schema.names, outcome.values)
    clusters = None if dataset.clusters is None else compact_codes(dataset.clusters)

    # A surface's linear error is mostly its own sampling error, so the null model absorbs it.
    intercept = null_model = np.ones((1, len(dataset)))
    if len(design.columns) < min(len(terms), len(dataset) / 2):
        null_model = np.vstack([intercept, design.columns])
    misfit = _run_score_test(terms, residuals, null_model, clusters, n_resamples, seed)
    magnitudes = np.abs(residuals)
    if not outcome.tie_distance:
        magnitudes = np.argsort(np.argsort(magnitudes, kind="stable")) / len(dataset)
    scale = _run_score_test(terms, magnitudes, intercept, clusters, n_resamples, seed)
    return SurfaceCheck(
        r_squared, residual_sd, misfit[0], term_names[misfit[1]], scale[0], term_names[scale[1]]
    )


def _build_terms(
    design: Design, feature_names: tuple[str, ...], y: FloatArray
) -> tuple[Float32Array, list[str]]:
    """Return linear, polynomial, step and interaction terms, and the features of each by name."""
    linear = design.columns_float32
    numeric = linear[: design.numeric_count]
    interacting = select_correlated_columns(linear, y.clip(-3, 3), _MAX_INTERACTING_COLUMNS)
    first_indices, second_indices = interacting[np.array(get_pair_indices(len(interacting)))]
    nonlinear = [numeric * numeric, numeric * numeric * numeric, *design.build_quintile_steps()]
    names = [feature_names[feature] for feature in design.features]
    name_pairs = (
        dict.fromkeys((names[i], names[j]))
        for i, j in zip(first_indices, second_indices, strict=True)
    )
    return (
        np.vstack([linear, *nonlinear, linear[first_indices] * linear[second_indices]]),
        [*names, *names[: design.numeric_count] * len(nonlinear), *map(" × ".join, name_pairs)],
    )


def _run_score_test(
    terms: Float32Array,
    response: FloatArray,
    null_model: FloatArray,
    clusters: IntArray | None,
    n_resamples: int,
    seed: int,
) -> tuple[float, int]:
    """Return the p-value of the largest absolute score of `terms`, and the index of that term."""
    basis = orthonormalize_columns(null_model)
    basis_float32 = basis.astype(np.float32)
    residuals = (response - basis @ response @ basis) / (np.linalg.norm(response) or 1)
    scores = terms - (terms @ basis_float32.T).dot(basis_float32)
    scores *= residuals.astype(np.float32)
    if clusters is not None:
        scores = sum_by_cluster(scores, clusters).astype(np.float32)
    scores /= np.sqrt(np.vecdot(scores, scores))[:, None] + _MIN_SCORE_NORM
    observed = np.abs(scores.sum(axis=1))
    sampler = SubsetSampler.from_probabilities(np.full(scores.shape[1], 0.5), seed)
    null = 2 * np.abs(compute_centered_sums(scores, sampler, 0, n_resamples, 1)).max(axis=0)
    return compute_permutation_pvalue(observed.max(), null, _TIE_TOLERANCE), int(observed.argmax())
