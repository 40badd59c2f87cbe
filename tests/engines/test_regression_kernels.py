"""The C++ regression kernels of each instruction set against their NumPy versions."""

import numpy as np
import pytest

from condrift._engines.numpy_kernels import NumpyKernels
from condrift._engines.regression_protocol import HuberSettings, Mixtures

core = pytest.importorskip("condrift._core", reason="installed without the C++ core")
each_shape = pytest.mark.parametrize(
    ("column_count", "row_count"), [(1, 1), (2, 3), (1, 40), (5, 9), (13, 350), (37, 1027)]
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def assert_kernels_agree(core_kernels):
    def check_kernel(name, *arguments, tolerance=1e-12):
        """Call both versions on copies of `arguments`, and compare the copies afterwards."""
        results = []
        for kernels in (core_kernels, NumpyKernels()):
            copies = {id(item): item.copy() for item in arguments if isinstance(item, np.ndarray)}
            getattr(kernels, name)(*(copies.get(id(item), item) for item in arguments))
            results.append(copies.values())
        for actual, expected in zip(*results, strict=True):
            scale = np.nan_to_num(np.abs(expected)).max(initial=0)
            np.testing.assert_allclose(actual, expected, 0, tolerance * scale)

    return check_kernel


@each_shape
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-13)])
@pytest.mark.parametrize("other_count", [0, 1, 7])
def test_matrix_products(
    assert_kernels_agree, rng, column_count, row_count, dtype, tolerance, other_count
):
    left, right = np.split(
        rng.normal(size=(column_count + other_count, row_count)).astype(dtype), [column_count]
    )
    for a, b in ((left, right), (right, left), (left, left)):
        for weights in (None, *rng.uniform([[0], [-1]], 1, (2, row_count)).astype(dtype)):
            out = np.full((len(a), len(b)), np.nan, dtype)
            assert_kernels_agree("compute_inner_products", out, a, b, weights, tolerance=tolerance)
        dense = rng.normal(size=(len(a), len(b))).astype(dtype)
        for coefficients in (dense, np.tril(dense)):
            out = np.full(a.shape, np.nan, dtype)
            assert_kernels_agree("multiply_matrices", out, coefficients, b, tolerance=tolerance)


@pytest.mark.parametrize("size", [0, 1, 2, 16, 17, 75])
def test_inverse_cholesky_factor(core_kernels, rng, size):
    columns = rng.normal(size=(size, 40))
    gram = columns @ columns.T
    for kernels in (core_kernels, NumpyKernels()):
        for ridge in (0.01, rng.random(size) + 0.01):
            out = np.full((size, size), np.nan)
            assert kernels.invert_cholesky_factor(np.triu(gram), ridge, out)
            expected = np.linalg.inv(np.linalg.cholesky(gram + ridge * np.eye(size)))
            np.testing.assert_allclose(out, expected, atol=1e-10)


@pytest.mark.parametrize("pivot", [0, -1, np.nan])
def test_a_nonpositive_pivot_is_reported(core_kernels, pivot):
    for kernels in (core_kernels, NumpyKernels()):
        assert not kernels.invert_cholesky_factor(np.diag([1.0, pivot, 1]), 0.0, np.empty((3, 3)))


@pytest.mark.parametrize(("basis_size", "row_count"), [(1, 5), (4, 37), (21, 1100)])
@pytest.mark.parametrize("response_count", [1, 3])
def test_candidate_sums_and_scores(
    assert_kernels_agree, rng, basis_size, row_count, response_count
):
    candidates, responses, basis = (
        rng.normal(size=(candidate_count, row_count)).astype("f4")
        for candidate_count in (19, response_count, basis_size + 1)
    )
    weights = rng.random(row_count, "f4")
    basis /= row_count**0.5
    probes, sums = (
        np.vstack([responses, basis * weights]),
        rng.random((19, response_count + 1), "f4"),
    )
    assert_kernels_agree(
        "compute_candidate_sums", candidates, probes, weights, 1.01, sums, tolerance=1e-5
    )
    assert_kernels_agree(
        "project_out_column", candidates, weights, basis, probes, sums, tolerance=1e-5
    )
    floors, combinations = np.arange(response_count) * 0.7, rng.random((2, response_count), "f4")
    outputs = np.empty((response_count, 19), "f4"), np.empty(19, "f4")
    for inflations in (None, 1 + rng.random((response_count, 19), "f4")):
        arguments = sums, responses, inflations, float(row_count), floors, combinations, *outputs
        assert_kernels_agree("score_candidates", *arguments, tolerance=1e-5)


@each_shape
@pytest.mark.parametrize("max_iterations", [0, 30])
def test_huber_iterations(assert_kernels_agree, rng, column_count, row_count, max_iterations):
    y, settings = (
        rng.standard_cauchy(row_count).round(),
        HuberSettings(0.9, 0.1, 2, 0.01, max_iterations),
    )
    orthonormal = np.linalg.qr(rng.normal(size=(row_count + 1, column_count)))[0][1:].T.copy()
    for weights in (None, rng.random(row_count) + 0.1):
        basis = orthonormal if weights is None else orthonormal / np.sqrt(weights)
        outputs = np.empty(column_count), np.empty(row_count), y.clip(-5, 5)
        assert_kernels_agree("iterate_huber", basis, y, weights, settings, *outputs, tolerance=1e-9)


@pytest.mark.parametrize("draw_count", [1, 31, 32, 99])
@pytest.mark.parametrize("scale", [1, 100])
def test_log_mixtures(assert_kernels_agree, rng, draw_count, scale):
    whitened, singles, variances = np.split(
        rng.normal(0, scale, (20, draw_count)).astype("f4"), [5, 17]
    )
    singles[3, -1] = np.nan
    indices = np.array([0, 1, 1, 2, 2]), rng.integers(3, size=15), np.arange(15) % 4
    mixtures = Mixtures(*indices, rng.random(15, "f4"), -9 * rng.random(15, "f4"), 0.1)
    arguments = whitened, singles, variances, mixtures, np.empty((4, draw_count), "f4")
    assert_kernels_agree("compute_log_mixtures", *arguments, tolerance=1e-6)


@pytest.mark.parametrize(
    ("column_count", "basis_size", "row_count"), [(1, 1, 6), (1, 9, 350), (18, 30, 1100)]
)
def test_nested_models(assert_kernels_agree, rng, column_count, basis_size, row_count):
    orthonormal = np.linalg.qr(rng.normal(size=(row_count, basis_size + 1)))[0].T.copy()
    basis, responses, columns = (
        orthonormal[:-1],
        orthonormal[-2:],
        rng.random((column_count, row_count)),
    )
    outputs = np.empty((2, column_count)), np.empty((2, column_count)), np.empty((2, row_count))
    assert_kernels_agree(
        "fit_nested_models", basis, responses, columns, 1e-6, *outputs, tolerance=1e-9
    )
    arguments = basis.astype("f4"), columns.astype("f4"), np.array([0.5, 2]), 1e-3
    assert_kernels_agree(
        "sum_nested_grams", *arguments, np.empty((column_count - 1,) * 2), tolerance=1e-5
    )


@each_shape
@pytest.mark.parametrize("max_moves", [1, 8])
def test_box_moves(assert_kernels_agree, rng, column_count, row_count, max_moves):
    for _ in range(5):
        ranks = rng.integers(row_count, size=(column_count, row_count))
        gains = rng.normal(size=row_count) + np.where(ranks[0] > row_count / 2, 1, -1)
        box = np.array([[0], [row_count]]).repeat(column_count, 1)
        box[:, -1] = rng.integers(row_count + 1, size=2)  # possibly empty or reversed
        assert_kernels_agree("optimize_box", ranks, gains, 2.0, 0.5, max_moves, box, tolerance=0)


@pytest.mark.parametrize("row_count", [1, 2, 11, 350, 351])
def test_feature_summaries(assert_kernels_agree, rng, row_count):
    normal, uniform = rng.normal(size=row_count), rng.random(row_count)
    features = [
        normal,
        normal.round(),
        normal > 0,
        0 * normal,
        np.nan * normal,
        normal * (uniform < 0.1),
    ]
    ordered = np.sort([*features, *np.where(rng.random(row_count) < 0.3, np.nan, features)])
    assert_kernels_agree("summarize_features", ordered, np.empty((12, 24)), tolerance=1e-15)


@pytest.mark.parametrize(("numeric_count", "indicator_count"), [(0, 0), (0, 2), (1, 0), (5, 3)])
def test_derived_columns(assert_kernels_agree, rng, numeric_count, indicator_count):
    column_count = numeric_count + indicator_count
    features, knots = (
        rng.normal(size=(column_count, 43)).round(1),
        rng.normal(size=(4, numeric_count)).round(1),
    )
    features, knots = features.astype("f4"), knots.astype("f4")
    out = np.empty((6 * numeric_count + column_count * (column_count - 1) // 2, 43), "f4")
    assert_kernels_agree(
        "build_candidate_terms", features[:numeric_count], knots, features, out, tolerance=0
    )
    quadrant_features, flags = (
        rng.permutation(numeric_count),
        np.arange(numeric_count + 1, column_count),
    )
    height = knots.size + 2 * numeric_count * (numeric_count - 1) + indicator_count + len(flags)
    arguments = features, knots, quadrant_features, flags, np.empty((height, 43), "f4")
    assert_kernels_agree("build_subgroup_indicators", *arguments, tolerance=0)


def test_standardized_features(assert_kernels_agree, rng):
    values = rng.choice([0, 1, 2.5, np.nan], (3, 41))
    encoding = np.array([[2, 1, 3, 1], [0, -1, 0.5, 0], [1, 0.2, 0.4, 2.5], [2, 0.3, 0.1, np.nan]])
    assert_kernels_agree("standardize_features", values, encoding, 2, np.empty((4, 41)))


@pytest.mark.parametrize("row_count", [1, 2, 350, 9000])
def test_argsort_with_ties(assert_kernels_agree, rng, row_count):
    normal = rng.normal(size=row_count)
    columns = np.float32(
        [normal, normal.round(), normal > 1, 0 * normal, 1e4 * normal, 1e30 * normal]
    )
    out = np.empty(columns.shape, np.int64)
    assert_kernels_agree(
        "argsort_columns", columns, rng.permutation(row_count), 2.0**-11, out, tolerance=0
    )


@each_shape
def test_window_and_group_sums(assert_kernels_agree, rng, column_count, row_count):
    responses = rng.normal(size=(2, row_count))
    indices = rng.integers(row_count, size=(column_count, row_count))
    for stride in (1, 4):
        out = np.empty((2, column_count))
        assert_kernels_agree("sum_squared_windows", responses.astype("f4"), indices, stride, out)
    assert_kernels_agree(
        "sum_squared_groups", responses, indices % 7, 9, np.empty((3, column_count))
    )


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_range_raises_value_error(core_kernels, index):
    values, indices = np.zeros((4, 4), "f4"), np.array([[0, 1, 2, index]])
    for call in (
        lambda: core_kernels.argsort_columns(values, indices[0], 1, np.empty((4, 4), np.int64)),
        lambda: core_kernels.sum_squared_windows(values, indices, 1, np.empty((4, 1))),
        lambda: core_kernels.sum_squared_groups(values, indices, 4, np.empty((5, 1))),
        lambda: core_kernels.sum_kernel_by_bin(values, indices, values, 1, np.empty((1, 4))),
        lambda: core_kernels.standardize_features(values, indices[:, ::-1], 1, np.empty((1, 4))),
    ):
        with pytest.raises(ValueError, match="must hold"):
            call()
