"""`mmd_test` against its peers: 999 draws, one thread, a bandwidth of 1."""

from functools import partial

import numpy as np
import pytest

import condrift
from benchmarks.speed.ratios import compare_timings
from benchmarks.twosample.peers import run_compress_then_test, run_dense_numpy_test, run_eummd_test
from condrift import _engines as engines

pytestmark = pytest.mark.benchmark(max_time=0.4, min_rounds=5)


def generate_samples(size_a, size_b, *row_shape):
    """Return two normal samples with a mean shift, which every test must detect."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(size_a, *row_shape)), rng.normal(1, size=(size_b, *row_shape))


def bind_mmd_test(a, b, **options):
    return lambda: condrift.mmd_test(a, b, 1.0, rng=0, **options)


def bind_peer(peer, a, b):
    def run_peer():
        assert peer(a, b) < 0.05

    return run_peer


def compare_peer_timings(benchmark, a, b, **other_peers):
    """Time `mmd_test` against eummd and `other_peers`, and return its p-value."""
    peers = {"eummd": bind_peer(run_eummd_test, a, b), **other_peers}
    return compare_timings(benchmark, bind_mmd_test(a, b), peers).pvalue


@pytest.mark.parametrize(("size_a", "size_b"), [(150, 150), (100, 200), (150, 300)])
def test_small_samples(benchmark, size_a, size_b):
    a, b = generate_samples(size_a, size_b)
    assert (
        compare_peer_timings(benchmark, a, b, dense=bind_peer(run_dense_numpy_test, a, b)) == 0.001
    )


@pytest.mark.parametrize("size_ratio", [1, 2])
@pytest.mark.parametrize("row_count", [1024, 2048, 16_384, 131_072])
def test_large_samples(benchmark, row_count, size_ratio):
    a, b = generate_samples(row_count // size_ratio, row_count)
    assert compare_peer_timings(benchmark, a, b, CTT=lambda: run_compress_then_test(a, b)) == 0.001


def test_unbalanced_samples(benchmark):
    a, b = generate_samples(30, 100_000)
    assert compare_peer_timings(benchmark, a, b) == 0.001


@pytest.mark.parametrize("row_count", [150, 1024, 16_384, 131_072])
def test_heavy_tails(benchmark, row_count):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, row_count))
    heavy_tailed_calls = {
        "t3": bind_mmd_test(*rng.standard_t(3, (2, row_count))),
        "Cauchy": bind_mmd_test(*rng.standard_cauchy((2, row_count))),
        "outlier": bind_mmd_test(a, np.r_[b[1:], 1e12]),
    }
    assert compare_timings(benchmark, bind_mmd_test(a, b), heavy_tailed_calls).pvalue > 0.01


@pytest.mark.parametrize("row_count", [16_384, 131_072, 1_000_000])
def test_two_workers(benchmark, row_count):
    a, b = generate_samples(row_count, row_count)
    assert (
        compare_timings(
            benchmark, bind_mmd_test(a, b, workers=2), {"one worker": bind_mmd_test(a, b)}
        ).pvalue
        == 0.001
    )


@pytest.mark.parametrize(
    ("size_a", "size_b"), [(150, 150), (100, 200), (1024, 1024), (8192, 16_384)]
)
def test_numba_engine(benchmark, monkeypatch, size_a, size_b):
    monkeypatch.setattr(engines, "_active_engine", engines.load_engine("numba"))
    a, b = generate_samples(size_a, size_b)
    assert compare_peer_timings(benchmark, a, b) == 0.001


@pytest.mark.parametrize("dimension_count", [2, 10, 200, 2000])
@pytest.mark.parametrize("row_count", [5, 10, 40, 150, 1000])
def test_multivariate_samples(benchmark, row_count, dimension_count):
    a, b = (
        sample * (2 / dimension_count) ** 0.5
        for sample in generate_samples(row_count, row_count, dimension_count)
    )
    result = compare_timings(
        benchmark, bind_mmd_test(a, b), {"dense": lambda: run_dense_numpy_test(a, b)}
    )
    assert result.pvalue == pytest.approx(run_dense_numpy_test(a, b), abs=0.03)


def test_multivariate_scaling(benchmark):
    a, b = (sample / 3 for sample in generate_samples(50_000, 50_000, 10))
    assert compare_timings(
        benchmark, bind_mmd_test(a[:5000], b[:5000]), {"10× rows": bind_mmd_test(a, b)}
    ).approximate


@pytest.mark.parametrize("bandwidth", [1.0, None])
def test_large_multivariate_samples(benchmark, bandwidth):
    a, b = (sample / 3 for sample in generate_samples(20_000, 10_000, 8))
    run_mmd_test = partial(condrift.mmd_test, a, b, bandwidth, rng=0)
    assert (
        compare_timings(
            benchmark, run_mmd_test, {"CTT": lambda: run_compress_then_test(a, b)}
        ).pvalue
        == 0.001
    )


@pytest.mark.parametrize("row_count", [1024, 16_384, 131_072])
def test_avx512_instructions(benchmark, monkeypatch, row_count):
    try:
        avx512_engine, avx2_engine = (
            engines.load_engine("cpp", name) for name in ("avx512", "avx2")
        )
    except ValueError as error:
        pytest.skip(str(error))
    run_mmd_test = bind_mmd_test(*generate_samples(row_count, row_count))

    def run_test_on_engine(engine):
        monkeypatch.setattr(engines, "_active_engine", engine)
        return run_mmd_test()

    result = compare_timings(
        benchmark,
        partial(run_test_on_engine, avx512_engine),
        {"AVX2": partial(run_test_on_engine, avx2_engine)},
    )
    assert result.pvalue == 0.001
