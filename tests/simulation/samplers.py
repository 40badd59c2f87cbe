"""Samplers with other dimensions, outcome types, categories and tails than `scenarios`.

A sampler maps `(row_count, rng, is_batch)` to `(X, y)`. P(x) always differs in the batch, and
P(y | x) differs only if `drift` is nonzero.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

type Sampler = Callable[[int, Generator, bool], tuple[Any, np.ndarray]]


def _sample_shifted_normal(row_count, rng, feature_count, input_shift):
    """Return standard normal features, the first two with mean `input_shift`."""
    return rng.standard_normal((row_count, feature_count)) + input_shift * (
        np.arange(feature_count) < 2
    )


def sample_one_feature(row_count, rng, is_batch, drift=0.0):
    x = rng.beta(*((3, 1.5) if is_batch else (1.5, 3)), row_count)
    return x, np.sin(7 * x) + (0.1 + 0.4 * x) * (rng.standard_normal(row_count) + drift * is_batch)


def sample_many_features(row_count, rng, is_batch, feature_count=40, drift=0.0):
    X = rng.standard_normal((row_count, feature_count)) + is_batch * 1.2 / np.sqrt(feature_count)
    mean = 3 * X.sum(axis=1) / np.sqrt(feature_count) + np.abs(X[:, 0]) + drift * is_batch
    return X, mean + rng.standard_normal(row_count)


def sample_binary(row_count, rng, is_batch, intercept=0.0, drift=0.0):
    X = _sample_shifted_normal(row_count, rng, 5, 0.8 * is_batch)
    log_odds = intercept + 1.5 * X[:, 0] + X[:, 1] - X[:, 2] + drift * is_batch
    return X, (rng.logistic(size=row_count) < log_odds).astype(float)


def sample_counts(row_count, rng, is_batch, drift=0.0):
    X = _sample_shifted_normal(row_count, rng, 4, 0.7 * is_batch)
    rate = np.exp(X @ [0.6, 0.4, -0.3, 0] + drift * is_batch)
    return X, rng.poisson(rate).astype(float)


def sample_claims(row_count, rng, is_batch):
    X = _sample_shifted_normal(row_count, rng, 6, 0.7 * is_batch)
    has_claim = rng.logistic(size=row_count) < X[:, 0] - 1.2
    return X, has_claim * np.exp(0.5 * X[:, 1] + rng.standard_normal(row_count))


def sample_prices(row_count, rng, is_batch, drift=0.0):
    X = np.exp(0.7 * _sample_shifted_normal(row_count, rng, 5, 0.7 * is_batch))
    noise = 0.25 * rng.standard_normal(row_count) + drift * is_batch
    return X, X[:, 0] * X[:, 1] ** 0.5 * X[:, 2] ** 0.3 * np.exp(noise)


def sample_heavy_tailed_inputs(row_count, rng, is_batch, drift=0.0):
    X = rng.standard_t(2, (row_count, 6)) * (1 + 0.5 * is_batch) + 0.5 * is_batch
    mean = X[:, :3].sum(axis=1) + 2 * np.tanh(X[:, 3]) + drift * is_batch
    return X, mean + rng.standard_normal(row_count)


def sample_cauchy_noise(row_count, rng, is_batch, drift=0.0):
    X = _sample_shifted_normal(row_count, rng, 3, 0.8 * is_batch)
    return X, X.sum(axis=1) + drift * is_batch + rng.standard_cauchy(row_count)


def sample_categories(row_count, rng, is_batch, category_count=8, drift=0.0):
    """Return a frame with `category_count` regions, 3 kinds and a size; `drift` affects kind 1."""
    region_effects, logit_noise = np.random.default_rng(category_count).normal(
        size=(2, category_count)
    )
    region_weights = np.exp(0.6 * is_batch * (region_effects + 0.5 * logit_noise))
    region = rng.choice(category_count, row_count, p=region_weights / region_weights.sum())
    kind = rng.choice(3, row_count, p=[0.2, 0.3, 0.5] if is_batch else [0.5, 0.3, 0.2])
    size = rng.standard_normal(row_count) + 0.4 * kind
    mean = region_effects[region] + size * (1 + 0.5 * kind) + drift * is_batch * (kind == 1)
    X = pd.DataFrame({"region": region.astype(str), "kind": kind.astype(str), "size": size})
    return X, mean + (0.6 + 0.3 * kind) * rng.standard_normal(row_count)


def sample_friedman(row_count, rng, is_batch):
    X = rng.random((row_count, 7)) ** (0.6 if is_batch else 1)
    mean = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
    return X, mean + rng.standard_normal(row_count)


def sample_mixture(row_count, rng, is_batch):
    component = rng.choice(3, row_count, p=[0.15, 0.7, 0.15] if is_batch else [0.4, 0.2, 0.4])
    X = rng.standard_normal((row_count, 4)) * 0.7 + 1.5 * (component[:, None] - 1)
    return X, 2 * np.cos(X.mean(axis=1)) + X[:, 0] + 0.5 * rng.standard_normal(row_count)


def sample_noise_free(row_count, rng, is_batch):
    X = rng.standard_normal((row_count, 3)) + 0.8 * is_batch
    return X, np.sin(X[:, 0]) + X[:, 1] ** 2


def sample_alternating_bands(row_count, rng, is_batch):
    """The reference and the batch occupy alternating unit intervals of x0, so nothing overlaps."""
    X = rng.standard_normal((row_count, 3))
    X[:, 0] = 2 * rng.integers(5, size=row_count) + is_batch + rng.random(row_count)
    return X, np.sin(np.pi * X[:, 0]) + X[:, 1] + rng.standard_normal(row_count)


def _sample_selected_features(row_count, rng, is_batch, is_inside_region):
    """Return six normal features; P(batch | x) is 0.85 where `is_inside_region(X)`, else 0.15."""
    X = rng.standard_normal((40 * row_count, 6))
    return X[(rng.random(len(X)) < np.where(is_inside_region(X), 0.85, 0.15)) == is_batch][
        :row_count
    ]


def sample_radial_peak(row_count, rng, is_batch, feature_count=2, drift=0.0):
    """A ball in `feature_count` features selects the batch, and E[y | x] peaks at its center."""

    def compute_squared_distance(X):
        return ((X[:, :feature_count] - 0.2) ** 2).sum(axis=1) / (feature_count - 1)

    X = _sample_selected_features(
        row_count, rng, is_batch, lambda X: compute_squared_distance(X) < 0.85
    )
    mean = X.sum(axis=1) + 2 * np.exp(-compute_squared_distance(X)) + drift * is_batch
    return X, mean + 0.6 * rng.standard_normal(row_count)


def sample_threshold_rule(row_count, rng, is_batch, shape="plane", feature_count=2, drift=0.0):
    """A "plane" or "ball" rule in `feature_count` features selects the batch and adds 1.5 to y."""

    def is_inside_region(X):
        features = X[:, :feature_count]
        if shape == "plane":
            return features.sum(axis=1) > 0.5 * np.sqrt(feature_count / 2)
        return (features**2).sum(axis=1) < 0.7 * feature_count

    X = _sample_selected_features(row_count, rng, is_batch, is_inside_region)
    mean = X[:, 5] + 1.5 * is_inside_region(X) + drift * is_batch
    return X, mean + 0.6 * rng.standard_normal(row_count)


NULLS: dict[str, Sampler] = {
    "one feature": sample_one_feature,
    "40 features": sample_many_features,
    "150 features": partial(sample_many_features, feature_count=150),
    "0/1 outcome": sample_binary,
    "rare 0/1 outcome": partial(sample_binary, intercept=-4.5),
    "counts": sample_counts,
    "mostly zero claims": sample_claims,
    "raw prices": sample_prices,
    "heavy-tailed inputs": sample_heavy_tailed_inputs,
    "Cauchy noise": sample_cauchy_noise,
    "8 categories": sample_categories,
    "70 categories": partial(sample_categories, category_count=70),
    "Friedman's function": sample_friedman,
    "mixture of inputs": sample_mixture,
    "no noise": sample_noise_free,
    "alternating bands": sample_alternating_bands,
    "a disc": sample_radial_peak,
    "a ball": partial(sample_radial_peak, feature_count=3),
    "an oblique rule": sample_threshold_rule,
}
DRIFTS: dict[str, Sampler] = {
    "one feature": partial(sample_one_feature, drift=0.6),
    "40 features": partial(sample_many_features, drift=0.7),
    "0/1 outcome": partial(sample_binary, drift=-1.3),
    "counts": partial(sample_counts, drift=0.4),
    "raw prices": partial(sample_prices, drift=0.15),
    "heavy-tailed inputs": partial(sample_heavy_tailed_inputs, drift=0.7),
    "Cauchy noise": partial(sample_cauchy_noise, drift=1),
    "one of three kinds": partial(sample_categories, drift=1),
    "a disc": partial(sample_radial_peak, drift=0.4),
    "an oblique rule": partial(sample_threshold_rule, drift=0.4),
}
THRESHOLD_NULLS: dict[str, Sampler] = {
    f"{shape} in {feature_count} features": partial(
        sample_threshold_rule, shape=shape, feature_count=feature_count
    )
    for shape in ("plane", "ball")
    for feature_count in range(2, 7)
}
