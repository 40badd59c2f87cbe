"""Each baseline against a naive implementation of its definition."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from benchmarks.paper import cme, criteria
from benchmarks.paper.samples import Sample, Trial
from benchmarks.paper.simulated.generators import Gaussian


def sample_small_trial(seed, batch_size=12, **shift_options):
    generator = Gaussian(
        noise=0.5, batch_size=batch_size, calibration_size=30, feature_count=5, **shift_options
    )
    return generator.sample_trial(np.random.default_rng(seed))


def evaluate_gaussian(a, b, bandwidth):
    return np.exp(-np.sum((a - b) ** 2) / (2 * bandwidth**2))


def compute_gram(points, other_points, bandwidth, kernel=evaluate_gaussian):
    return np.array([[kernel(a, b, bandwidth) for b in other_points] for a in points])


def compute_naive_median_distance(points):
    return np.median([np.linalg.norm(a - b) for a, b in combinations(points, 2) if any(a != b)])


def build_joint_points(trial):
    points = stats.zscore(np.r_[np.c_[trial.reference], np.c_[trial.batch]])
    return points, compute_naive_median_distance(points)


def compute_unbiased_mmd2(kernel_matrix, first_indices):
    """Evaluate equation 6 of the paper; `first_indices` are the rows of the first sample."""

    def compute_within_mean(row_indices):
        return np.mean([kernel_matrix[i, j] for i, j in combinations(row_indices, 2)])

    second_indices = [index for index in range(len(kernel_matrix)) if index not in first_indices]
    return (
        compute_within_mean(first_indices)
        + compute_within_mean(second_indices)
        - 2 * kernel_matrix[np.ix_(first_indices, second_indices)].mean()
    )


def evaluate_derivative_kernel(a, b, bandwidth, step_size=1e-3):
    """Return k + h² Σ ∂ᵢ∂′ᵢk, by central differences."""
    mixed_derivative = sum(
        sign_a
        * sign_b
        * evaluate_gaussian(a + sign_a * displacement, b + sign_b * displacement, bandwidth)
        for displacement in step_size * np.eye(len(a))
        for sign_a in (1, -1)
        for sign_b in (1, -1)
    )
    return (
        evaluate_gaussian(a, b, bandwidth) + bandwidth**2 * mixed_derivative / (2 * step_size) ** 2
    )


@pytest.mark.parametrize(
    ("name", "kernel", "bandwidth_factors"),
    [
        ("mmd", evaluate_gaussian, [1]),
        ("multi", evaluate_gaussian, [0.25, 0.5, 1, 2, 4]),
        ("derivative", evaluate_derivative_kernel, [1]),
    ],
)
def test_joint_criteria_match_full_enumeration(name, kernel, bandwidth_factors):
    trial = sample_small_trial(1, batch_size=5, input_shift=2)
    points, bandwidth = build_joint_points(trial)
    splits = list(combinations(range(10), 5))  # the first is the observed one
    kernel_matrices = [
        compute_gram(points, points, factor * bandwidth, kernel) for factor in bandwidth_factors
    ]
    statistics = np.array(
        [[compute_unbiased_mmd2(matrix, split) for split in splits] for matrix in kernel_matrices]
    )
    max_scores = stats.zscore(statistics, axis=1).max(axis=0)

    result = criteria.CRITERIA[name](trial, 20_000, 0)
    assert result.statistics == pytest.approx(statistics[:, 0], rel=1e-4)
    assert result.score == pytest.approx(max_scores[0], rel=1e-4)
    assert result.pvalue == pytest.approx(np.mean(max_scores >= max_scores[0] - 1e-6), abs=0.012)


def test_published_criterion_is_equation_6_on_least_squares_residuals():
    trial = sample_small_trial(2, slope_drift=0.8)
    calibration = trial.calibration
    coefficients = np.linalg.lstsq(np.c_[np.ones(30), calibration.X], calibration.y, rcond=None)[0]
    calibration_residuals, *sample_residuals = (
        (sample.y - coefficients[0] - sample.X @ coefficients[1:])[:, None] for sample in trial
    )
    residuals = np.concatenate(sample_residuals)
    expected = compute_unbiased_mmd2(
        compute_gram(residuals, residuals, compute_naive_median_distance(calibration_residuals)),
        range(12),
    )
    assert criteria.run_published_cdd(trial, 19, 0).statistic == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("has_repeated_inputs", [False, True])
def test_cme_is_the_distance_between_ridge_embeddings(has_repeated_inputs):
    _, reference, batch = sample_small_trial(3, slope_drift=0.8)
    if has_repeated_inputs:
        reference, batch = (
            Sample(np.sign(sample.X[:, :2]), sample.y) for sample in (reference, batch)
        )
    X, y = stats.zscore(np.r_[reference.X, batch.X]), np.r_[reference.y, batch.y][:, None]
    embeddings = cme.ConditionalEmbeddings(reference, batch)
    for labels in (embeddings.labels, np.arange(24) % 3 == 0):
        weights = np.zeros((24, 24))  # column j holds μ_batch(xⱼ) − μ_reference(xⱼ) in the φ(yᵢ)
        for row_mask, sign in ((labels, 1), (~labels, -1)):
            regularized_inverse = np.linalg.inv(
                compute_gram(X[row_mask], X[row_mask], compute_naive_median_distance(X))
                + np.eye(row_mask.sum())
            )
            weights[row_mask] = (
                sign
                * regularized_inverse
                @ compute_gram(X[row_mask], X, compute_naive_median_distance(X))
            )
        outcome_kernel = compute_gram(y, y, compute_naive_median_distance(y))
        expected = np.mean([column @ outcome_kernel @ column for column in weights.T])
        assert embeddings.compute_distance(labels) == pytest.approx(expected, rel=1e-6)


def test_cme_propensity_fits_a_shift_and_shrinks_noise():
    rng = np.random.default_rng(0)
    labels = np.arange(2000) >= 1000
    X = rng.normal(size=(2000, 5))
    assert cme.estimate_shrunk_propensity(X, labels).std() < 0.02
    X[:, 0] += labels - 0.5  # the true log odds are then X₀
    assert (
        np.abs(cme.estimate_shrunk_propensity(X, labels) - 1 / (1 + np.exp(-X[:, 0]))).mean() < 0.03
    )


def test_stopping_cme_early_changes_no_decision():
    trials = [sample_small_trial(seed, batch_size=25, level_drift=0.4) for seed in range(20)]
    rejections = [criteria.is_rejected_by_cme(trial, 59, 7) for trial in trials]
    assert rejections == [criteria.run_cme(trial, 59, 7).pvalue <= 0.05 for trial in trials]
    assert 0 < sum(rejections) < 20


def test_chow_is_the_wald_test_of_the_interactions_with_the_domain():
    trial = sample_small_trial(4, slope_drift=0.8)
    base_design = np.c_[np.ones(54), np.r_[trial.target.X, trial.batch.X]]
    design = np.c_[base_design, base_design * (np.arange(54) >= 42)[:, None]]
    y, inverse_gram = np.r_[trial.target.y, trial.batch.y], np.linalg.inv(design.T @ design)
    coefficients = inverse_gram @ design.T @ y
    variance = np.sum((y - design @ coefficients) ** 2) / (54 - 12)
    wald_statistic = (
        coefficients[6:] @ np.linalg.solve(variance * inverse_gram[6:, 6:], coefficients[6:]) / 6
    )
    assert criteria.run_chow_test(trial, 0, 0).pvalue == pytest.approx(
        stats.f.sf(wald_statistic, 6, 42)
    )

    collinear_trial = Trial(
        *(Sample(np.c_[sample.X, sample.X[:, 0]], sample.y) for sample in trial)
    )
    assert criteria.run_chow_test(collinear_trial, 0, 0) == pytest.approx(
        criteria.run_chow_test(trial, 0, 0)
    )
