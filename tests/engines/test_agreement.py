"""Agreement of every engine with the default instruction set, and the core's argument checks."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import condrift
from condrift import _engines as engines
from condrift._engines import load_engine
from condrift._engines.protocol import SortedSample
from condrift._engines.sampling import SubsetSampler, build_uniform_subsets
from tests.naive import sample_indicators

core = pytest.importorskip("condrift._core", reason="installed without the C++ core")
default_kernels = core.get_kernels("")


def test_the_same_seed_gives_the_same_subsets(alternative_engine):
    rng = np.random.default_rng(0)
    for subsets in (
        build_uniform_subsets(300, 150, 1),
        build_uniform_subsets(5001, 1667, 2**63),
        build_uniform_subsets(20_000, 5, 3),
        build_uniform_subsets(200, 60, 4)._replace(order=rng.permutation(200)),
        SubsetSampler.from_probabilities(rng.random(130), 5).subsets,
        SubsetSampler.from_probabilities(np.repeat([0.375, 0, 0.3], 64), 6).subsets,
    ):
        actual = sample_indicators(subsets, 50, kernels=alternative_engine.kernels)
        assert np.array_equal(actual, sample_indicators(subsets, 50, kernels=default_kernels))


def test_bit_planes_are_identical(monkeypatch, alternative_engine):
    probabilities = np.r_[0, 1, 0.5 / 4096, 1.5 / 4096, np.random.default_rng(0).random(130)]
    monkeypatch.setattr(engines, "_active_engine", load_engine("cpp"))
    expected = SubsetSampler.from_probabilities(probabilities, 0)
    monkeypatch.setattr(engines, "_active_engine", alternative_engine)
    actual = SubsetSampler.from_probabilities(probabilities, 0)
    assert np.array_equal(actual.subsets.planes, expected.subsets.planes)
    assert np.array_equal(actual.probabilities, expected.probabilities)


@pytest.mark.parametrize("shape", [(700,), (90, 5), (2100, 2)])
def test_the_same_seed_gives_the_same_test(monkeypatch, alternative_engine, shape):
    a, b = np.random.default_rng(0).standard_t(2, (2, *shape))
    results = []
    for engine in (load_engine("cpp"), alternative_engine):
        monkeypatch.setattr(engines, "_active_engine", engine)
        results.append(condrift.mmd_test(a, b, n_resamples=199, rng=0))
    expected, actual = results
    assert actual.pvalue == expected.pvalue
    assert actual.score == pytest.approx(expected.score, abs=1e-5)
    errors = np.abs(actual.null_distribution - expected.null_distribution)
    assert errors.max() < 1e-5 * expected.null_distribution.std()


def test_the_core_allocates_nothing_after_the_first_call(monkeypatch):
    monkeypatch.setattr(engines, "_active_engine", load_engine("cpp"))
    X = np.random.default_rng(0).normal(size=(350, 3))
    cdd = condrift.CDD().fit(X[:200, 1:], X[:200, 0], rng=0)
    counts = []
    for seed in range(20):
        condrift.mmd_test(X[:200, 0], X[200:, 0], rng=seed)
        cdd.test(X[200:, 1:], X[200:, 0], rng=seed)
        counts.append(core.get_allocation_count())
    assert counts[0] == counts[-1] > 0


def test_a_noncontiguous_output_raises_type_error():
    sample = SortedSample(np.arange(10.0), 1, 1, 5, 0.5)
    with pytest.raises(TypeError):
        default_kernels.compute_gauss_forms(
            sample, build_uniform_subsets(10, 5, 0), 0, 1, np.empty(20)[::2]
        )


@given(
    arrays(float, st.integers(0, 300)),
    st.tuples(st.floats(), st.floats(0, 3), st.floats(-1, 9), st.floats()),
    st.integers(-2, 310),
    st.integers(-1, 1),
    st.integers(0, 9),
)
def test_invalid_arguments_cause_no_out_of_bounds_write(
    values, settings, size, extra_rows, element_count
):
    """Given unsorted values, NaN or wrong sizes, a kernel raises ValueError or stays in bounds."""
    sample, out = SortedSample(values, *settings), np.full(element_count + 2, 7.0)
    subsets = build_uniform_subsets(4, 2, 0)._replace(row_count=len(values) + extra_rows, size=size)
    square = np.zeros((len(values), len(values)), np.float32)
    for call in (
        lambda: default_kernels.compute_gauss_forms(sample, subsets, 0, 2, out[1:-1]),
        lambda: default_kernels.compute_matrix_forms(square, values, subsets, 0, 2, out[1:-1]),
        lambda: default_kernels.compute_gauss_sums(sample, values[: max(size, 0)]),
        lambda: default_kernels.merge_sorted(
            values[: element_count // 2],
            values[::-1][: element_count - element_count // 2],
            out[1:-1],
        ),
        lambda: default_kernels.accumulate_kernel_block(
            square[:element_count].astype(float), settings[0], values, values + 0, square
        ),
        lambda: default_kernels.count_distances(values, settings[0]),
        lambda: default_kernels.sample_distances(values, settings[0], settings[3], size, out[1:-1]),
    ):
        with contextlib.suppress(ValueError):
            call()
        assert out[0] == out[-1] == 7
