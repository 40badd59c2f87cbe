"""The description of a benchmark: named trials, each repeated and averaged."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from numpy.random import Generator

from tests.simulation.cases import Case, Sample

type Metrics = Mapping[str, float]
# Maps (reference, batch, seed) to "rejected" and, if the method reports it, "inconclusive".
type Method = Callable[[Sample, Sample, int], Metrics]
# Maps (reference_size, batch_size, rng, seed) to the metrics of one repeat. An empty result or
# a NaN value means that the metric does not apply.
type Trial = Callable[[int, int, Generator, int], Metrics]


@dataclass(frozen=True)
class Options:
    method: Method
    data_directory: Path | None
    null_count: int


@dataclass(frozen=True)
class Protocol:
    """`build_trials` has a docstring whose first line is shown by `--help`."""

    build_trials: Callable[[Options], Mapping[str, Trial]]
    sizes: str  # the default of --sizes
    repeat_count: int  # the default of --repeats


def build_rejection_trials(cases: Mapping[str, Case], method: Method) -> dict[str, Trial]:
    """Return trials that report whether `method` rejects on each of `cases`."""

    def build_trial(case):
        def run_trial(reference_size, batch_size, rng, seed):
            reference, batch = case(reference_size, batch_size, rng)
            return {"rejected": method(reference, batch, seed)["rejected"]}

        return run_trial

    return {name: build_trial(case) for name, case in cases.items()}
