"""Property-based tests of `CDD`: value ranges and invariances."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from condrift import CDD

DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.standard_normal(size),
    "cauchy": lambda rng, size: rng.standard_cauchy(size) ** 3,
    "constant": lambda rng, size: np.full(size, 0.3),
    "flag": lambda rng, size: rng.random(size) < 0.2,
    "sparse": lambda rng, size: rng.exponential(size=size) * (rng.random(size) < 0.05),
    "counts": lambda rng, size: rng.poisson(0.7, size),
    "time": lambda rng, size: 1.7e9 + np.arange(size),
    "tiny": lambda rng, size: 1e-100 * rng.standard_normal(size),
    "outlier": lambda rng, size: np.r_[rng.standard_normal(size - 1), -1e100],
}
distributions = st.sampled_from(sorted(DISTRIBUTIONS))
seeds = st.integers(0, 2**32)


@settings(max_examples=150)
@given(
    feature_distributions=st.lists(distributions, min_size=1, max_size=6),
    outcome_distribution=distributions,
    category_count=st.sampled_from([1, 2, 5, 80]),
    sizes=st.tuples(st.integers(4, 120), st.integers(2, 120)),
    cluster_size=st.sampled_from([None, None, 1, 7, 500]),
    create_cdd=st.sampled_from([CDD, CDD, CDD.published]),
    surface=st.sampled_from(["linear", "linear", "weighted", "spline"]),
    seed=seeds,
)
def test_any_table_gives_finite_values_and_ordered_intervals(
    feature_distributions,
    outcome_distribution,
    category_count,
    sizes,
    cluster_size,
    create_cdd,
    surface,
    seed,
):
    rng = np.random.default_rng(seed)

    def sample_arguments(row_count):
        X = {
            f"x{index}": DISTRIBUTIONS[distribution](rng, row_count) * 1.0
            for index, distribution in enumerate(feature_distributions)
        }
        X["category"] = rng.integers(category_count, size=row_count).astype(str)
        clusters = (
            np.arange(row_count) // cluster_size if cluster_size and create_cdd is CDD else None
        )
        return {
            "X": pd.DataFrame(X),
            "y": DISTRIBUTIONS[outcome_distribution](rng, row_count),
            "clusters": clusters,
        }

    cdd = create_cdd(surface=surface, n_resamples=99).fit(**sample_arguments(sizes[0]), rng=0)
    diagnosis = cdd.diagnose(**sample_arguments(sizes[1]), rng=0)
    result, effect = diagnosis.conditional, diagnosis.conditional.effect
    assert np.isfinite(result.score) == (result.overlap > 0)
    assert np.isfinite([result.statistic, diagnosis.inputs.score]).all()
    assert np.isfinite(result.null_distribution).all()
    assert 0.01 <= result.pvalue <= 1
    assert 0 <= result.overlap <= 1
    assert result.detectable_shift >= 0
    assert effect.bound >= 0
    for estimate in (effect.mean_shift, effect.scale_ratio, effect.size):
        assert estimate.low <= estimate.value <= estimate.high or not result.overlap
    assert 0 < cdd.check_surface().misfit_pvalue <= 1


@settings(max_examples=25)
@given(seed=seeds, unit=st.sampled_from([1e-9, -3, 1e9]), origin=st.sampled_from([0, 1e4]))
def test_results_are_invariant_to_units_and_row_order(seed, unit, origin):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((200, 4)) + 0.5 * (np.arange(200) >= 120)[:, None]
    y = X.sum(axis=1) + rng.standard_normal(200)

    def run_test(X, y):
        return CDD(n_resamples=1).fit(X[:120], y[:120]).test(X[120:], y[120:])

    order = np.r_[rng.permutation(120), 120 + rng.permutation(80)]
    expected = run_test(X, y)
    actual = run_test(abs(unit) * (X[order] + origin), unit * (y[order] + origin))
    assume(
        not expected.notes and not actual.notes
    )  # a permutation can be flagged as serially correlated
    assert actual.score == pytest.approx(expected.score, abs=0.01)
    assert actual.effect.mean_shift.value / unit == pytest.approx(
        expected.effect.mean_shift.value, abs=0.001
    )
