"""Frames with mixed column types, and regressions with missing feature values."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from tests.simulation.cases import Sample

COLUMN_SAMPLERS = {
    "normal": lambda rng, row_count: rng.standard_normal(row_count),
    "lognormal": lambda rng, row_count: rng.lognormal(0, 0.8, row_count),
    "count": lambda rng, row_count: rng.poisson(2, row_count) * 1.0,
    "uniform": lambda rng, row_count: rng.random(row_count),
    "heavy-tailed": lambda rng, row_count: rng.standard_t(4, row_count),
    "incomplete": lambda rng, row_count: np.where(
        rng.random(row_count) < 0.3, np.nan, rng.standard_normal(row_count)
    ),
    "flag": lambda rng, row_count: rng.random(row_count) < 0.3,
    "rare flag": lambda rng, row_count: rng.random(row_count) < 0.01,
    "few categories": lambda rng, row_count: rng.choice(["a", "b", "c", None], row_count),
    "many categories": lambda rng, row_count: np.minimum(rng.zipf(1.5, row_count), 99).astype(str),
}
COLUMN_SDS = {
    "normal": 1.0,
    "lognormal": float(np.sqrt(np.expm1(0.64) * np.exp(0.64))),
    "uniform": 12**-0.5,
    "heavy-tailed": 2**0.5,
}


def sample_mixed_frame(row_count, rng, repeat_count=1):
    """Return `repeat_count` independent columns of each type, named like "normal 0"."""
    return pd.DataFrame(
        {
            f"{column_type} {index}": sample_column(rng, row_count)
            for index in range(repeat_count)
            for column_type, sample_column in COLUMN_SAMPLERS.items()
        }
    )


def sample_incomplete(
    row_count, rng, rate, *, masked_count=3, dependence=0.0, shift=0.0, masked_shift=0.0
):
    """Return ten correlated features, of which the last `masked_count` are missing at `rate`.

    The log-odds of a missing value increase with `dependence` times the first feature. `shift`
    moves that feature and, through their correlation, the others. `masked_shift` moves the
    masked features alone, and so changes the distribution of the values that are not observed.
    """
    X = rng.standard_normal((row_count, 10))
    X[:, 0] += shift
    X[:, 1:] = 0.4 * X[:, :1] + np.sqrt(1 - 0.4**2) * X[:, 1:]
    X[:, -masked_count:] += masked_shift
    y = X @ np.linspace(0.6, 0.3, 10) + rng.standard_normal(row_count)
    probabilities = expit(logit(rate) + dependence * (X[:, :1] - shift))
    X[:, -masked_count:][rng.random((row_count, masked_count)) < probabilities] = np.nan
    return Sample(X, y)
