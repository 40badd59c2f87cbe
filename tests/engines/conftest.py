import pytest

from condrift._engines import load_engine


def load_supported_engine(name, instructions):
    """Return the engine, or skip the test if this installation or processor lacks it."""
    try:
        return load_engine(name, instructions)
    except (ImportError, ValueError) as error:
        pytest.skip(str(error))


@pytest.fixture(params=["baseline", "avx2", "avx512"])
def core_kernels(request):
    return load_supported_engine("cpp", request.param).kernels


@pytest.fixture(params=[("cpp", "baseline"), ("cpp", "avx512"), ("numba", "")], ids="".join)
def alternative_engine(request):
    """Each engine other than the default."""
    return load_supported_engine(*request.param)
