"""Hypothesis profiles, and fixtures that several test packages use."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from condrift import _engines as engines

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "search", settings.get_profile("seeded"), derandomize=False, max_examples=3000
)
settings.load_profile("seeded")


@pytest.fixture(name="each_engine", params=["cpp", "numba"])
def activate_engine(request, monkeypatch):
    """Run the test once per engine, and return the engine's name."""
    if request.param == "cpp":
        pytest.importorskip("condrift._core", reason="installed without the C++ core")
    monkeypatch.setattr(engines, "_active_engine", engines.load_engine(request.param))
    return request.param


@pytest.fixture(name="data_directory", scope="session")
def find_data_directory():
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the real data sets are not in ../shared/data")
    return directory
