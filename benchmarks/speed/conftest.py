"""Options of the timings, their BLAS thread limit, and the report of their ratios."""

import pytest
from threadpoolctl import threadpool_limits

from benchmarks.speed.ratios import REPORT_LINES


def pytest_addoption(parser):
    parser.addoption("--repeats", type=int, default=100, help="batches timed per real table")
    parser.addoption("--first-seed", type=int, default=0, help="seed of the first batch")


@pytest.fixture(autouse=True)
def limit_blas_threads():
    with threadpool_limits(1):
        yield


def pytest_terminal_summary(terminalreporter):
    if REPORT_LINES:
        terminalreporter.section("time of each baseline, divided by the time of condrift")
        terminalreporter.write_line("\n".join(REPORT_LINES))
