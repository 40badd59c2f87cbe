"""Design matrices and term selection."""

import numpy as np
import pytest
import statsmodels.api as sm

from condrift._stats.design import argsort_with_random_ties, build_design
from condrift._stats.forward_selection import CandidateScorer, ScoreRule, select_terms
from condrift._stats.linalg import orthonormalize_columns
from condrift._stats.target_encoding import compute_target_encoding
from condrift._stats.terms import CandidateTerms, Factor, evaluate_terms


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_design_encodes_outliers_missing_values_and_categories(rng):
    values = np.vstack([rng.normal(size=(2, 500)), rng.integers(3, size=500), np.ones(500)])
    values[0, 0], values[1, :100] = 1e9, np.nan
    design = build_design(values, [2])
    assert design.features == [0, 1, 1, 2, 2, 2]
    assert design.columns[0].max() == 4
    assert design.columns[0].std() == pytest.approx(1, abs=0.1)
    assert not design.columns[1, :100].any()
    np.testing.assert_array_equal(design.columns[2] > 0, np.isnan(values[1]))
    np.testing.assert_allclose(design.columns[2:].std(axis=1), 1)
    np.testing.assert_array_equal(design.encoding.transform(values), design.columns)


def test_encoding_bounds_new_rows(rng):
    encoding = build_design(np.array([rng.normal(size=99), np.arange(99) % 3]), [1]).encoding
    columns = encoding.transform(np.array([[1e9, np.nan], [7.0, 0.0]]))
    np.testing.assert_array_equal(columns[0], [4.75, 0])
    np.testing.assert_array_equal(columns[1:] > 0, [[0, 1], [0, 0], [0, 0]])


@pytest.mark.parametrize("row_count", [200, 10_000])
def test_argsort_sorts_and_shuffles_ties(row_count, rng):
    column = rng.integers(-2, 2, row_count).astype(np.float32)
    order = argsort_with_random_ties(column[None])[0]
    np.testing.assert_array_equal(column[order], np.sort(column))
    assert np.mean(np.diff(order) > 0) == pytest.approx(0.5, abs=0.1)


def test_term_definitions_reproduce_the_candidate_values(rng):
    design = build_design(rng.normal(size=(3, 300)), [])
    candidates = CandidateTerms(design, design.columns[0])
    candidates.append_hinges()
    candidates.append_interactions(candidates.get_term(7), candidates.matrix[7], [])
    terms = [candidates.get_term(index) for index in range(len(candidates.matrix))]
    np.testing.assert_allclose(evaluate_terms(terms, design.columns), candidates.matrix, atol=1e-4)


def test_score_statistics_match_the_lagrange_multiplier_test(rng):
    x = rng.normal(size=400)
    y, linear = x + 0.2 * x**2 + rng.normal(size=400), np.array([np.ones(400), x])
    basis = orthonormalize_columns(linear).astype(np.float32)
    candidates, responses = np.float32([x**2]), np.float32([y])
    rule = ScoreRule(np.float32([[1], [2]]), np.zeros(1))
    scorer = CandidateScorer(candidates, basis, basis, np.ones(400), responses, None, rule)
    restricted = sm.OLS(y, linear.T).fit()
    expected = sm.OLS(y, np.c_[linear.T, x**2]).fit().compare_lm_test(restricted)[0]
    statistics, scores = scorer.compute_scores()
    assert (statistics.item(), scores.item()) == pytest.approx((expected, 2 * expected), rel=0.01)


def test_selection_finds_an_interaction_and_nothing_in_noise(rng):
    design = build_design(rng.normal(size=(4, 500)), [])
    linear, noise = np.vstack([np.ones(500), design.columns]), rng.normal(size=500)
    y = design.columns[1] * design.columns[3] + noise
    assert select_terms(design, linear, y, 5, threshold=14) == [(Factor(1), Factor(3))]
    assert select_terms(design, linear, noise, 5, threshold=14) == []


def test_target_encoding_excludes_the_fold_of_each_row(rng):
    codes, folds = rng.integers(5, size=(2, 60))
    y, weights = rng.random((2, 60))
    encoding, category_means = compute_target_encoding(codes, folds, y, weights, 2.0)
    same_category = weights * (codes == codes[:, None])
    other_folds = same_category * (folds != folds[:, None])
    assert encoding == pytest.approx(other_folds @ y / (other_folds.sum(1) + 2))
    assert category_means[codes] == pytest.approx(same_category @ y / (same_category.sum(1) + 2))
