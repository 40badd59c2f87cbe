"""A call against its baseline, and the tables on which the two are timed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.every_call.problems import TABLES, Problem


@dataclass(frozen=True)
class TimedCall:
    run: Callable[[], Any]
    run_baseline: Callable[[], Any]
    is_valid: Callable[[Any], Any]  # checks the result of `run`


@dataclass(frozen=True)
class CallSpec:
    """One row of the printed table. `prepare` does the work that is not timed."""

    prepare: Callable[[Problem], TimedCall]
    compare_engines: bool = False
    tables: tuple[str, ...] = tuple(TABLES)
