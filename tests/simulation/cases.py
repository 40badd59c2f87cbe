"""Pairs of a reference and a batch, and the rejection rate of a test on them."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from condrift import CDD
from tests.simulation.real_selections import Selection
from tests.simulation.samplers import Sampler
from tests.simulation.scenarios import SLOPES, Scenario

ALPHA = 0.05
HOURS_PER_DAY = 24


class Sample(NamedTuple):
    X: Any
    y: np.ndarray
    clusters: np.ndarray | None = None


# Maps (reference_size, batch_size, rng) to the reference and the batch.
type Case = Callable[[int, int, Generator], tuple[Sample, Sample]]


def create_rng(name: str, reference_size: int, batch_size: int, seed: int = 0) -> Generator:
    """Return the generator of one case at one size, so that it can be rerun in isolation."""
    return np.random.default_rng([zlib.crc32(name.encode()), reference_size, batch_size, seed])


def run_test(cdd: CDD, reference: Sample, batch: Sample, seed: int):
    """Fit `cdd` on `reference` and return its test of `batch`."""
    cdd.fit(reference.X, reference.y, **_get_cluster_option(reference), rng=seed)
    return cdd.test(batch.X, batch.y, **_get_cluster_option(batch), rng=seed)


def _get_cluster_option(sample: Sample) -> dict[str, np.ndarray]:
    """Return `clusters=` only if it is set, because the published test has no such parameter."""
    return {} if sample.clusters is None else {"clusters": sample.clusters}


def estimate_rejection_rate(
    case: Case,
    reference_size: int,
    batch_size: int,
    repeat_count: int,
    *,
    create_cdd: Callable[[], CDD] = CDD,
    name: str = "",
) -> float:
    """Return the fraction of p-values at or below `ALPHA`. `name` seeds the samples."""
    rng = create_rng(name, reference_size, batch_size)
    pvalues = [
        run_test(create_cdd(), *case(reference_size, batch_size, rng), seed).pvalue
        for seed in range(repeat_count)
    ]
    return float(np.mean(np.array(pvalues) <= ALPHA))


def build_sampler_case(sampler: Sampler) -> Case:
    return lambda reference_size, batch_size, rng: (
        Sample(*sampler(reference_size, rng, False)),
        Sample(*sampler(batch_size, rng, True)),
    )


def build_scenario_case(scenario: Scenario) -> Case:
    return lambda reference_size, batch_size, rng: (
        Sample(*scenario.sample_reference(reference_size, rng)),
        Sample(*scenario.sample_batch(batch_size, rng)),
    )


def build_selection_case(selection: Selection) -> Case:
    return lambda *arguments: tuple(Sample(*arrays) for arrays in selection.sample_pair(*arguments))


def add_outlier(case: Case) -> Case:
    """Add an error of 10 to 1e12 to one outcome, in the reference or in the batch."""

    def sample_pair(reference_size, batch_size, rng):
        samples = case(reference_size, batch_size, rng)
        samples[rng.integers(2)].y[0] += rng.choice([-1, 1]) * 10 ** rng.choice([1, 2, 4, 12])
        return samples

    return sample_pair


def drop_cluster_labels(case: Case) -> Case:
    return lambda *arguments: tuple(Sample(sample.X, sample.y) for sample in case(*arguments))


def build_clustered_case(
    scenario: Scenario, cluster_sizes: tuple[int, int] = (10, 10), shared_feature_count: int = 3
) -> Case:
    """Rows of a cluster share half the noise variance and the first `shared_feature_count` columns.

    Those columns must act linearly in `scenario`.
    """
    shared_columns = slice(shared_feature_count)

    def add_clusters(X, y, cluster_size, rng):
        clusters = np.arange(len(y)) // cluster_size
        feature_change = X[clusters * cluster_size, shared_columns] - X[:, shared_columns]
        X[:, shared_columns] += feature_change
        y += feature_change @ SLOPES[shared_columns] + rng.standard_normal(len(y))[clusters]
        return Sample(X, y, clusters)

    return lambda reference_size, batch_size, rng: (
        add_clusters(*scenario.sample_reference(reference_size, rng), cluster_sizes[0], rng),
        add_clusters(*scenario.sample_batch(batch_size, rng), cluster_sizes[1], rng),
    )


def build_bike_days_case(data_directory: Path) -> Case:
    """Assign whole days of 2011 at random to the reference and the batch, in time order."""
    table = pd.read_csv(data_directory / "bike_sharing_hour.csv.gz").query("yr == 0")
    X = table[["hr", "temp", "hum", "windspeed", "workingday", "weathersit"]].to_numpy(float)
    y, day_indices = np.log(table.cnt.to_numpy()), table.dteday.factorize()[0]

    def sample_pair(reference_size, batch_size, rng):
        day_counts = [reference_size // HOURS_PER_DAY, batch_size // HOURS_PER_DAY]
        day_rank = rng.permutation(day_indices.max() + 1)[day_indices]
        sample_index = np.digitize(day_rank, np.cumsum(day_counts))
        return tuple(
            Sample(X[mask], y[mask], day_indices[mask]) for mask in (sample_index == [[0], [1]])
        )

    return sample_pair
