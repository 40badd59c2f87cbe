"""Samplers of each outcome type, with weights, exposure, predictions or missing values.

Each returns the keyword arguments of `CDD.fit` and `CDD.test`. The batch has shifted inputs, and
`drift` is added to its linear predictor.
"""

import numpy as np
from scipy.special import expit, softmax

from condrift import CDD

CLASSES = np.array(["cash", "card", "credit"])


def sample_features(row_count, rng, is_batch):
    return rng.standard_normal((row_count, 4)) + is_batch * np.array([0.6, 0.3, 0, 0])


def sample_counts(row_count, rng, is_batch, drift=0.0, with_model=False):
    """Negative binomial counts."""
    X = sample_features(row_count, rng, is_batch)
    mean = np.exp(0.5 * X[:, 0] - 0.3 * X[:, 2])
    y = rng.poisson(mean * np.exp(drift * is_batch) * rng.gamma(4, 1 / 4, row_count))
    return {"X": X, "y": y} | ({"offset": mean} if with_model else {})


def sample_claim_counts(row_count, rng, is_batch, drift=0.0):
    """Poisson counts whose exposure is about four times as large in the batch."""
    X = sample_features(row_count, rng, is_batch)
    exposure = rng.uniform(0.05, 1, row_count) * (1 + 3 * is_batch)
    y = rng.poisson(exposure * np.exp(0.5 * X[:, 0] - 0.5 + drift * is_batch))
    return {"X": X, "y": y, "exposure": exposure}


def sample_claim_amounts(row_count, rng, is_batch, drift=0.0):
    """Compound Poisson amounts with exposure."""
    sample = sample_claim_counts(row_count, rng, is_batch, drift)
    return sample | {"y": rng.gamma(2 * sample["y"] + 1e-9, 500) * (sample["y"] > 0)}


def sample_events(row_count, rng, is_batch, drift=0.0, intercept=-1.0, with_model=False):
    X = sample_features(row_count, rng, is_batch)
    log_odds = intercept + X[:, 0] - 0.5 * X[:, 2]
    y = rng.random(row_count) < expit(log_odds + drift * is_batch)
    return {"X": X, "y": y * 1} | ({"offset": expit(log_odds)} if with_model else {})


def sample_classes(row_count, rng, is_batch, drift=0.0, with_model=False):
    """Three classes; `drift` favors "credit". The offset's columns are in sorted class order."""
    X = sample_features(row_count, rng, is_batch)
    logits = np.column_stack([0.8 * X[:, 0], -0.5 * X[:, 1], 0.5 * X[:, 2]])
    drifted_logits = logits + np.array([0, 0, drift * is_batch])
    y = CLASSES[np.argmax(drifted_logits + rng.gumbel(size=logits.shape), axis=1)]
    offset = softmax(logits, axis=1)[:, np.argsort(CLASSES)]
    return {"X": X, "y": y} | ({"offset": offset} if with_model else {})


def sample_weighted_survey(row_count, rng, is_batch, drift=0.0):
    """The batch oversamples large outcomes by a factor of 3; `sample_weight` corrects for it."""
    X = sample_features(4 * row_count, rng, is_batch)
    y = X[:, 0] + rng.standard_normal(len(X)) + drift * is_batch
    probabilities = np.where(is_batch & (y < 1), 1 / 3, 1)
    sampled_indices = np.flatnonzero(rng.random(len(y)) < probabilities)[:row_count]
    return {
        "X": X[sampled_indices],
        "y": y[sampled_indices],
        "sample_weight": 1 / probabilities[sampled_indices],
    }


def sample_hidden_shift(row_count, rng, is_batch, drift=0.0):
    """The feature that shifts most is missing at random in half of the rows."""
    X = sample_features(row_count, rng, is_batch)
    y = 2 * X[:, 0] + X[:, 1] + rng.standard_normal(row_count) + drift * is_batch
    X[rng.random(row_count) < 0.5, 0] = np.nan
    return {"X": X, "y": y}


def run_tests(sampler, row_counts, repeat_count, drift=0.0, method="test", **options):
    """Return the results of `method` on `repeat_count` seeded pairs of samples."""
    rng, results = np.random.default_rng(0), []
    for seed in range(repeat_count):
        reference, batch = (
            sampler(row_counts[0], rng, False),
            sampler(row_counts[1], rng, True, drift),
        )
        cdd = CDD(prefit="offset" in reference, **{"n_resamples": 199} | options)
        results.append(getattr(cdd.fit(**reference, rng=seed), method)(**batch, rng=seed))
    return results
