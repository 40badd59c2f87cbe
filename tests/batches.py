"""Simulated batches for the tests of screening, monitoring and saving."""

import numpy as np
import pandas as pd

from condrift import CDD, Monitor


def sample_batch(row_count, seed, *, mean_shift=0.0, slope=0.0, input_shift=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 3)) + np.array([input_shift, 0, 0])
    return X, X.sum(1) + mean_shift + slope * X[:, 0] + rng.normal(size=row_count)


def stack_batches(batches):
    X, y = (np.concatenate(arrays) for arrays in zip(*batches.values(), strict=True))
    return X, y, np.repeat(list(batches), [len(y) for _, y in batches.values()])


def sample_arguments(
    row_count, seed, *, mean_shift=0.0, categories=("flat", "house"), clustered=True
):
    """Return keyword arguments for `fit`, `test` or `update`, including offset and clusters."""
    X, y = sample_batch(row_count, seed, mean_shift=mean_shift)
    frame = pd.DataFrame(
        {"area": X[:, 0], "age": X[:, 1], "kind": np.resize(categories, row_count)}
    )
    clusters = np.arange(row_count) // 3 if clustered else None
    return {"X": frame, "y": y, "offset": X[:, 2], "clusters": clusters, "rng": seed}


def create_running_monitor():
    monitor = Monitor(CDD(tolerance=0.6).fit(**sample_arguments(150, 0)), alpha=0.1)
    monitor.update(**sample_arguments(60, 1, mean_shift=3), name="January")
    monitor.update(
        **sample_arguments(30, 2, mean_shift=3, categories=("flat", "house", "château")),
        name="February",
    )
    return monitor


EXAMPLE_BATCHES = {
    "level": sample_batch(200, 1, mean_shift=1),
    "same": sample_batch(200, 2),
    "slope": sample_batch(200, 3, slope=1),
    "moved": sample_batch(200, 4, input_shift=0.8),
    "far": sample_batch(200, 5, input_shift=30),
    "two rows": sample_batch(2, 7),
}
