"""The generators have the properties that the level and power figures rely on."""

import numpy as np
import pytest

from tests.simulation.dependent_rows import build_duplicated_case, sample_autoregression
from tests.simulation.random_nulls import generate_null


@pytest.mark.parametrize("seed", range(20))
def test_the_region_of_a_random_null_confounds_the_sample_and_the_outcome(seed):
    random_null, rng = generate_null(seed), np.random.default_rng(0)
    reference, batch = (random_null(1000, rng, is_batch)[0] for is_batch in (False, True))
    assert (
        random_null.is_inside_region(batch).mean()
        > random_null.is_inside_region(reference).mean() + 0.2
    )

    X = np.vstack([reference, batch])
    design = np.column_stack([random_null.is_inside_region(X), X, np.ones(len(X))])
    step_sizes = np.linalg.lstsq(design, random_null.compute_linear_predictor(X))[0][0]
    assert np.all(np.abs(step_sizes) >= 1)


def test_autoregression_is_stationary_from_its_first_row():
    series = sample_autoregression((3, 20_000), 0.9, np.random.default_rng(0))
    expected = 0.9 ** np.abs(np.subtract.outer(range(3), range(3)))
    assert np.cov(series) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("row_order", ["adjacent", "appended", "shuffled"])
def test_every_batch_row_occurs_twice(row_order):
    reference, batch = build_duplicated_case(row_order)(30, 20, np.random.default_rng(0))
    assert len(np.unique(reference.y)) == len(reference.y) == 30
    occurrence_counts = np.unique(np.column_stack([batch.X, batch.y]), axis=0, return_counts=True)[
        1
    ]
    assert occurrence_counts.tolist() == [2] * 20
