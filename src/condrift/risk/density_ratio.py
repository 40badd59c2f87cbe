"""The ratio of target to source input density: built in, from a classifier, or given."""

from typing import Any, NamedTuple

import numpy as np

from condrift._stats.estimators import clone_estimator
from condrift._stats.families import BINOMIAL
from condrift._stats.glm import fit_glm
from condrift._typing import FloatArray
from condrift._validation.arrays import check_no_invalid_rows, convert_to_floats, convert_to_vector
from condrift.risk.cross_fitting import CrossFit, step_without_folds
from condrift.risk.samples import MIN_ROWS, Samples
from condrift.risk.working_design import WorkingDesign

MAX_LOG_RATIO = 35.0
SELECTION_ROUNDS = 2  # a strong term changes the variances under which the others are scored


class DensityRatio(NamedTuple):
    values: FloatArray  # at the source rows, and for the built-in model also at the target rows
    model: CrossFit | None = None  # the built-in model, whose sampling error is then propagated


def fit_density_ratio(
    samples: Samples, design: WorkingDesign, *, selects_terms: bool
) -> tuple[WorkingDesign, DensityRatio]:
    """Estimate the ratio as the out-of-fold odds of a ridge logistic regression of the labels.

    Return also `design` with the terms selected for that regression.
    """
    if samples.target_count < MIN_ROWS:  # the estimate then relies on the loss model alone
        return design, DensityRatio(np.ones(len(samples)))
    labels, weights, pilot = samples.labels, samples.fit_weights, design.pilot
    design, (fit, penalty, _) = design.fit_logistic(
        samples, pilot, labels[pilot], SELECTION_ROUNDS * selects_terms
    )
    if len(pilot) < len(samples):
        start = fit.coefficients.copy()
        means = [
            np.average(labels[selection], weights=weights[selection])
            for selection in (pilot, slice(None))
        ]
        start[0] += np.diff(BINOMIAL.link(np.array(means))).item()
        # `step_without_folds` takes the last Newton step, so a loose tolerance suffices.
        fit = fit_glm(
            design.matrix, labels, BINOMIAL, penalty, weights=weights, start=start, tolerance=1.0
        )
    scores, curvatures = weights * (labels - fit.mean), weights * BINOMIAL.variance(fit.mean)
    log_odds, information = step_without_folds(
        design, fit.coefficients, scores, curvatures, penalty
    )
    source_sizes, target_sizes = (
        weights[selection].sum()
        - np.bincount(design.folds[selection], weights[selection], design.fold_count)
        for selection in (samples.source, samples.target)
    )
    log_ratios = log_odds - np.log(target_sizes / source_sizes)[design.folds]
    values = np.exp(log_ratios.clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))
    return design, DensityRatio(values, CrossFit(design, log_odds, scores, information, penalty))


def check_classifier(classifier: Any) -> None:
    if not (hasattr(classifier, "fit") and hasattr(classifier, "predict_proba")):
        raise TypeError(
            f"classifier must have fit and predict_proba; got {type(classifier).__name__}"
        )
    if isinstance(classifier, type):
        raise TypeError(f"classifier must be an instance, such as {classifier.__name__}()")


def fit_classifier_ratio(
    classifier: Any, samples: Samples, design: WorkingDesign, rng: np.random.Generator
) -> DensityRatio:
    """Estimate the ratio as the out-of-fold odds of seeded clones of `classifier`."""
    X, labels = design.matrix[1 : 1 + design.feature_column_count].T, samples.labels.astype(int)
    source_folds, probabilities = design.folds[samples.source], np.empty(samples.source_count)
    is_weighted = np.ptp(samples.sample_weight) > 0
    for fold in np.unique(source_folds):
        model = clone_estimator(classifier, int(rng.integers(2**32)))
        is_training, held_out = design.folds != fold, np.flatnonzero(source_folds == fold)
        options = {"sample_weight": samples.fit_weights[is_training]} if is_weighted else {}
        model.fit(X[is_training], labels[is_training], **options)
        predicted = convert_to_floats(model.predict_proba(X[held_out]), "classifier.predict_proba")
        if predicted.shape != (len(held_out), 2) or not ((predicted >= 0) & (predicted <= 1)).all():
            raise ValueError("classifier.predict_proba must return two probabilities per row")
        probabilities[held_out] = predicted[:, 1]
    # A continuity correction of half a row keeps the odds finite.
    probabilities = probabilities.clip(1e-12, 1 - 0.5 / (samples.target_count + 1))
    return DensityRatio(probabilities / (1 - probabilities))


def read_given_ratio(weights: object, source_row_count: int, samples: Samples) -> FloatArray:
    """Validate the argument `weights`, and scale it to a maximum of 1 on the rows in `samples`."""
    values = convert_to_vector(weights, "weights", source_row_count)
    is_used = np.zeros(source_row_count, bool)
    is_used[samples.row_indices[samples.source]] = True
    advice = "expected a density ratio of at least 0"
    check_no_invalid_rows(is_used & ~np.isfinite(values), "weights", "missing or infinite", advice)
    check_no_invalid_rows(values < 0, "weights", "negative", advice)
    if not values[is_used].any():
        raise ValueError("weights are all zero")
    return np.asarray(values / values[is_used].max())
