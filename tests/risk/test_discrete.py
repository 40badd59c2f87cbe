import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from condrift import decompose_tables, estimate_drift_bounds, total_variation

BINARY_TABLES = ([0.5, 0.5], [[0.9, 0.1], [0.6, 0.4]], [0.75, 0.25], [[0.7, 0.3], [0.8, 0.2]])
TERNARY_TABLES = ([0.5, 0.5], [[0.6, 0.3, 0.1]] * 2, [0.3, 0.7], [[0.6, 0.1, 0.3], [0.3, 0.6, 0.1]])


def draw_distribution(data, *shape):
    outcome_counts = data.draw(arrays(float, shape, elements=st.integers(0, 9)))
    outcome_counts[..., 0] += outcome_counts.sum(axis=-1) == 0
    return outcome_counts / outcome_counts.sum(axis=-1, keepdims=True)


def sample_table(input_probabilities, outcome_probabilities, row_count, rng):
    x = rng.choice(len(input_probabilities), row_count, p=input_probabilities)
    return x, (rng.random((row_count, 1)) > np.cumsum(outcome_probabilities, axis=1)[x]).sum(axis=1)


def test_binary_tables_match_the_analytic_decomposition():
    result = decompose_tables(*BINARY_TABLES, [0, 1])
    risks = (result.target_risk, result.source_risk, result.reweighted_risk)
    assert risks == pytest.approx((0.275, 0.250, 0.175))
    assert (result.conditional, result.marginal) == pytest.approx((0.100, -0.075))
    assert result.discrepancy == pytest.approx([0.2, 0.2])
    assert result.total_variation_bound((0, 1)) == pytest.approx(0.2)
    assert result.total_variation_bound((-1, 4)) == pytest.approx(1.0)
    assert result.cancels


def test_large_total_variation_without_change_in_risk():
    result = decompose_tables([1], [[0.8, 0.2]], [1], [[0.2, 0.8]], [0.25, 0.25])
    assert result.total_variation_bound((0, 1)) == pytest.approx(0.6)
    assert (result.conditional, result.discrepancy_bound) == pytest.approx((0, 0))
    assert not result.cancels


def test_small_total_variation_with_large_change_in_risk():
    result = decompose_tables([1], [[1, 0]], [1], [[0.99, 0.01]], [0, 100**2])
    assert (result.mean_total_variation, result.conditional) == pytest.approx((0.01, 100))
    with pytest.raises(ValueError, match="no such bound exists"):
        result.total_variation_bound()
    with pytest.raises(ValueError, match="outside loss_range"):
        result.total_variation_bound((0, 1))


@given(st.data(), st.integers(1, 8))
def test_total_variation_is_a_metric_bounded_by_one(data, outcome_count):
    p, q, r = draw_distribution(data, 3, outcome_count)
    assert total_variation(p, p) == 0
    assert total_variation(p, q) == total_variation(q, p) == pytest.approx((p - q)[p > q].sum())
    assert total_variation(p, q) <= min(total_variation(p, r) + total_variation(r, q), 1) + 1e-12


@given(st.data(), st.integers(1, 5), st.integers(1, 5))
def test_parts_sum_to_difference_and_bounds_are_ordered(data, input_count, outcome_count):
    shapes = 2 * [(input_count,), (input_count, outcome_count)]
    tables = [draw_distribution(data, *shape) for shape in shapes]
    losses = data.draw(arrays(float, shapes[1], elements=st.floats(-50, 50)))
    result = decompose_tables(*tables, losses)
    source_risk, target_risk = (
        np.einsum("i,ij,ij", *distributions, losses) for distributions in (tables[:2], tables[2:])
    )
    assert result.conditional + result.marginal == pytest.approx(
        target_risk - source_risk, abs=1e-9
    )
    total_variation_bound = result.total_variation_bound((losses.min(), losses.max()))
    assert (
        abs(result.conditional) - 1e-9 <= result.discrepancy_bound <= total_variation_bound + 1e-9
    )


def test_input_value_outside_the_source_support_gives_nan_parts():
    result = decompose_tables([1, 0], [[0.9, 0.1], [np.nan] * 2], *BINARY_TABLES[2:], [0, 1])
    assert np.isnan([result.conditional, result.marginal, result.discrepancy_bound]).all()
    assert result.uncovered_share == 0.25
    document = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert document["conditional"] is None
    assert document["shared"]["conditional"] == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("table_index", "invalid_table", "message"),
    [
        (0, [0.5, 0.6], "px_source must be probabilities"),
        (1, [[1.1, -0.1], [0.6, 0.4]], "row 0 of py_source"),
        (3, [[np.nan] * 2, [0.6, 0.4]], "row 0 of py_target"),
        (3, [0.3, 0.2], "a column for each outcome"),
        (2, [1], "px_target has 1"),
        (4, [0, 1, 2], "agree in shape"),
        (4, [0, np.inf], "infinite"),
    ],
)
def test_invalid_tables_raise(table_index, invalid_table, message):
    tables = [*BINARY_TABLES, [0, 1]]
    tables[table_index] = invalid_table
    with pytest.raises(ValueError, match=message):
        decompose_tables(*tables)


@pytest.mark.parametrize("tables", [BINARY_TABLES, TERNARY_TABLES])
def test_estimated_bounds_converge_to_exact_bounds(tables):
    rng = np.random.default_rng(0)
    samples = (*sample_table(*tables[:2], 8000, rng), *sample_table(*tables[2:], 8000, rng))
    actual = estimate_drift_bounds(np.zeros_like, *samples, rng=0)
    expected = decompose_tables(*tables, np.arange(len(tables[1][0])) > 0)
    assert actual.estimated_discrepancy_bound == pytest.approx(expected.discrepancy_bound, abs=0.02)
    assert actual.estimated_total_variation_bound((0, 1)) == pytest.approx(
        expected.mean_total_variation, abs=0.02
    )
    json.dumps(actual.to_dict(), allow_nan=False)
    with pytest.raises(ValueError, match="loss_range"):
        actual.estimated_total_variation_bound()


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.tuples(*[st.integers(40, 150)] * 2), st.integers(2, 4))
def test_estimated_bounds_are_ordered(seed, row_counts, outcome_count):
    rng = np.random.default_rng(seed)
    source, target = (
        (rng.normal(size=(row_count, 2)), rng.integers(outcome_count, size=row_count))
        for row_count in row_counts
    )
    bounds = estimate_drift_bounds(lambda X: 1 * (X[:, 0] > 0), *source, *target, rng=0)
    upper_bound = bounds.estimated_total_variation_bound((0, 1))
    assert 0 <= bounds.estimated_discrepancy_bound <= upper_bound + 1e-12 <= 1 + 2e-12


def test_estimated_bounds_require_discrete_outcome_and_overlap():
    x = np.linspace(0, 1, 50)
    with pytest.raises(ValueError, match="discrete outcome"):
        estimate_drift_bounds(np.zeros_like, x, x, x, x, loss="squared")
    with pytest.raises(ValueError, match="covers only 0 rows"):
        estimate_drift_bounds(np.zeros_like, x, x > 0.5, x + 9, x > 0.5)
