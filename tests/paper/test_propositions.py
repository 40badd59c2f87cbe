"""Propositions 1 and 2, numerically."""

import numpy as np
import pytest
from scipy.special import factorial

import condrift

SHIFT, VARIANCE = 0.3592, 2.0


def compute_input_shift_mmd2(a):
    """Return equation 17 for N((a, 0), I) against N(0, I)."""
    return 2 / 3 * (1 - np.exp(-(a**2) / 6))


def compute_conditional_mmd2(variance):
    """Return equation 17 for N(0, diag(1, c²)) against N(0, I)."""
    return 1 / 3 + (3 * (1 + 2 * variance)) ** -0.5 - 2 * (3 * (2 + variance)) ** -0.5


def sample_normal_points(rng, row_count, a=0.0, variance=1.0):
    return rng.normal([a, 0], [1, variance**0.5], (row_count, 2))


def compute_feature_map(values):
    """Evaluate an orthonormal basis of the Gaussian RKHS at bandwidth 1, to order 39."""
    orders = np.arange(40)
    return (
        np.exp(-(values[:, None] ** 2) / 2) * values[:, None] ** orders / factorial(orders) ** 0.5
    )


def test_a_linear_modification_only_reweights_the_same_difference():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=60), rng.normal(0.5, 1, 40)
    features_a, features_b = compute_feature_map(a), compute_feature_map(b)

    def compute_statistic(operator):
        mapped_features = np.r_[features_a, features_b] @ operator.T
        return condrift.kernel_test(
            mapped_features @ mapped_features.T, 60, n_resamples=19, rng=0
        ).statistic

    assert compute_statistic(np.eye(40)) == pytest.approx(condrift.mmd2(a, b, 1.0), rel=1e-6)
    # Equation 14, where each aᵢ² is estimated without bias, as equation 6 does for their sum.
    operator = rng.normal(size=(40, 40))
    eigenvalues, eigenvectors = np.linalg.eigh(operator.T @ operator)
    projections_a, projections_b = features_a @ eigenvectors, features_b @ eigenvectors
    squared_differences = (
        (projections_a.mean(0) - projections_b.mean(0)) ** 2
        - projections_a.var(0, ddof=1) / 60
        - projections_b.var(0, ddof=1) / 40
    )
    assert compute_statistic(operator) == pytest.approx(eigenvalues @ squared_differences, rel=1e-6)


def test_an_operator_with_a_null_space_can_lose_the_difference():
    values = np.random.default_rng(1).normal(1, 1, 100)
    mapped_features = compute_feature_map(np.r_[values, -values])
    even_features = mapped_features[:, ::2]
    assert condrift.kernel_test(mapped_features @ mapped_features.T, 100, rng=0).pvalue == 0.001
    assert condrift.kernel_test(even_features @ even_features.T, 100, rng=0).pvalue > 0.5


def test_both_changes_have_the_same_mmd():
    assert compute_input_shift_mmd2(SHIFT) == pytest.approx(0.014182, abs=2e-6)
    assert compute_conditional_mmd2(VARIANCE) == pytest.approx(0.014182, abs=2e-6)


@pytest.mark.parametrize(
    ("shift_options", "expected"),
    [({"a": a}, compute_input_shift_mmd2(a)) for a in (SHIFT, 1, 3)]
    + [({"variance": variance}, compute_conditional_mmd2(variance)) for variance in (VARIANCE, 9)],
)
def test_equation_17_holds_for_samples(shift_options, expected):
    rng = np.random.default_rng(2)
    mmd2_estimates = [
        condrift.mmd2(
            sample_normal_points(rng, 800), sample_normal_points(rng, 800, **shift_options), 1.0
        )
        for _ in range(100)
    ]
    standard_error = np.std(mmd2_estimates, ddof=1) / 10
    assert standard_error < 0.06 * expected
    assert np.mean(mmd2_estimates) == pytest.approx(expected, abs=3.5 * standard_error)


@pytest.mark.parametrize(
    ("shift_options", "verdict"),
    [({"a": SHIFT}, "input_shift"), ({"variance": VARIANCE}, "conditional_drift")],
)
def test_diagnose_distinguishes_changes_with_equal_mmd(shift_options, verdict):
    verdicts = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        reference, batch = (
            sample_normal_points(rng, 800),
            sample_normal_points(rng, 800, **shift_options),
        )
        cdd = condrift.CDD(n_resamples=199).fit(reference[:, :1], reference[:, 1], rng=seed)
        verdicts.append(cdd.diagnose(batch[:, :1], batch[:, 1], rng=seed).verdict)
    assert verdicts.count(verdict) >= 17
