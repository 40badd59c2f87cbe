import math

import numpy as np
import pytest
from scipy import stats

from condrift._engines.sampling import SubsetSampler, build_uniform_subsets, compute_centered_sums
from tests.naive import sample_indicators

pytestmark = pytest.mark.usefixtures("each_engine")


@pytest.mark.parametrize(("row_count", "size"), [(4, 2), (8, 4), (9, 2), (10, 3), (7, 5), (70, 2)])
def test_every_subset_is_equally_likely(row_count, size):
    indicators = sample_indicators(build_uniform_subsets(row_count, size, 11), 120_000)
    _, counts = np.unique(
        indicators @ np.random.default_rng(0).integers(2**50, size=row_count), return_counts=True
    )
    assert (indicators.sum(axis=1) == size).all()
    assert len(counts) == math.comb(row_count, size)
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize(("row_count", "size"), [(300, 150), (333, 111), (1000, 7), (129, 64)])
def test_rows_are_unbiased_and_pairs_and_successive_draws_are_uncorrelated(row_count, size):
    indicators = sample_indicators(build_uniform_subsets(row_count, size, 0), 20_000).astype(
        np.float32
    )
    fraction = size / row_count
    scores = (indicators - fraction) / math.sqrt(fraction * (1 - fraction))
    pairs = (scores.T @ scores)[np.triu_indices(row_count, 1)] / len(indicators) + 1 / (
        row_count - 1
    )
    assert np.abs(scores.mean(axis=0)).max() * math.sqrt(len(indicators)) < 4.5
    pair_probabilities = stats.hypergeom.pmf([0, 1, 2], row_count, size, 2)
    pair_variance = pair_probabilities @ np.square(
        [fraction / (1 - fraction), 1, (1 - fraction) / fraction]
    )
    assert pairs.var() * len(indicators) == pytest.approx(pair_variance, rel=0.05)
    assert abs((scores[1:] * scores[:-1]).mean()) * math.sqrt(scores.size) < 4


@pytest.mark.parametrize("probabilities", [np.linspace(0, 1, 150), np.repeat([0.375, 0, 0.5], 64)])
def test_rows_are_drawn_with_their_own_probabilities(probabilities):
    sampler = SubsetSampler.from_probabilities(probabilities, 0)
    frequencies, expected = (
        sample_indicators(sampler.subsets, 40_000).mean(axis=0),
        sampler.probabilities,
    )
    assert expected == pytest.approx(probabilities, abs=1 / 4096)
    assert (
        np.abs(frequencies - expected) <= 4.5 * np.sqrt(expected * (1 - expected) / 40_000)
    ).all()


def test_a_draw_depends_only_on_its_seed_and_index():
    subsets = build_uniform_subsets(5000, 1700, 2**64 - 1)
    all_draws = sample_indicators(subsets, 2100)
    assert np.array_equal(
        sample_indicators(subsets, 2000, first_draw=100, workers=3), all_draws[100:]
    )
    assert not np.array_equal(sample_indicators(subsets._replace(seed=0), 10), all_draws[:10])


@pytest.mark.parametrize(
    ("column_count", "row_count"), [(1, 1), (8, 128), (21, 351), (48, 33), (75, 70)]
)
def test_centered_sums_match_a_matrix_product(monkeypatch, column_count, row_count):
    monkeypatch.setattr("condrift._engines.sampling._MAX_WORK_PER_CALL", 20_000)
    rng = np.random.default_rng(0)
    table = rng.normal(size=(column_count, row_count)).astype(np.float32)
    sampler = SubsetSampler.from_probabilities(rng.random(row_count), 9)
    expected = (
        table @ (sample_indicators(sampler.subsets, 203, first_draw=17) - sampler.probabilities).T
    )
    assert compute_centered_sums(table, sampler, 17, 203, 1) == pytest.approx(expected, abs=2e-5)


def test_float32_sums_of_a_million_equal_rows_are_accurate():
    row_count = 1_000_000
    sampler = SubsetSampler.from_probabilities(np.full(row_count, 0.3), 0)
    counts = sample_indicators(sampler.subsets, 16).sum(axis=1) - sampler.probabilities.sum()
    sums = compute_centered_sums(np.full((1, row_count), 0.7, np.float32), sampler, 0, 16, 1)[0]
    assert np.abs(sums / np.float32(0.7) - counts).max() < 1e-4 * math.sqrt(0.21 * row_count)
