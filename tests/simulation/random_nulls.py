"""Randomly generated nulls in which one region of the features selects the batch and shifts y.

`generate_null(seed)` draws the number and the distributions of the features, the shape of the
region, the selection probabilities and P(y | x). Consecutive seeds cycle through all 20
combinations of shape and outcome type.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.special import expit, ndtr

SHAPES = ("plane", "ellipsoid", "box", "tree", "ratio")
OUTCOME_TYPES = ("continuous", "count", "binary", "multiclass")
DEVELOPMENT_SEEDS = range(1_000)
HELD_OUT_SEEDS = range(1_000_000, 1_001_000)  # for measurement only, never for tuning
CALIBRATION_ROW_COUNT = 4_000  # rows that set the thresholds of a region

# Monotone maps from a standard normal latent variable to the observed feature.
_MARGINALS = (
    np.positive,
    np.positive,
    lambda latent: np.exp(0.5 * latent),
    ndtr,
    lambda latent: np.round(3 * latent),
)

type Region = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class RandomNull:
    """A sampler, `(row_count, rng, is_batch) -> (X, y)`, whose P(y | x) ignores `is_batch`."""

    name: str
    outcome_type: str
    sample_features: Callable[[int, Generator], np.ndarray]
    is_inside_region: Region
    propensities: tuple[float, float]  # P(batch | x) inside and outside the region
    compute_linear_predictor: Callable[[np.ndarray], np.ndarray]  # shape (rows, columns)

    def __call__(self, row_count: int, rng: Generator, is_batch: bool):
        X = self.sample_features(0, rng)
        while len(X) < row_count:
            candidates = self.sample_features(3 * row_count, rng)
            propensity = np.where(self.is_inside_region(candidates), *self.propensities)
            X = np.vstack([X, candidates[(rng.random(len(candidates)) < propensity) == is_batch]])
        X = X[:row_count]
        return X, _sample_outcome(self.outcome_type, self.compute_linear_predictor(X), rng)


def generate_null(seed: int) -> RandomNull:
    """Return the null of `seed`: 3 to 10 features, of which 2 to 6 define the region."""
    rng = np.random.default_rng(seed)
    shape, outcome_type = SHAPES[seed % len(SHAPES)], OUTCOME_TYPES[seed % len(OUTCOME_TYPES)]
    region_feature_count = int(rng.integers(2, 7))
    feature_count = region_feature_count + int(rng.integers(1, 5))
    marginals = [_MARGINALS[index] for index in rng.integers(len(_MARGINALS), size=feature_count)]
    sample_features = partial(_sample_features, marginals, rng.choice([0, 0.2, 0.4]))
    calibration = sample_features(CALIBRATION_ROW_COUNT, rng)
    center, scale = calibration.mean(axis=0), calibration.std(axis=0)
    region_columns = rng.choice(feature_count, region_feature_count, replace=False)
    is_inside_standardized_region = _generate_region(
        shape, ((calibration - center) / scale)[:, region_columns], rng
    )

    def is_inside_region(X):
        return is_inside_standardized_region(((X - center) / scale)[:, region_columns])

    predictor_count = int(rng.integers(3, 6)) if outcome_type == "multiclass" else 1
    slopes = rng.normal(scale=feature_count**-0.5, size=(feature_count, predictor_count))
    step_sizes = rng.choice([-1, 1], predictor_count) * rng.uniform(1, 2.5, predictor_count)
    intercepts = rng.uniform(-1.5, 1, predictor_count) - step_sizes / 2

    def compute_linear_predictor(X):
        return (
            intercepts + (X - center) / scale @ slopes + np.outer(is_inside_region(X), step_sizes)
        )

    return RandomNull(
        f"{seed}: {shape} in {region_feature_count} of {feature_count}, {outcome_type}",
        outcome_type,
        sample_features,
        is_inside_region,
        (rng.uniform(0.7, 0.9), rng.uniform(0.1, 0.3)),
        compute_linear_predictor,
    )


def _sample_features(marginals, correlation, row_count, rng):
    """Return features from an equicorrelated Gaussian copula."""
    latent = np.sqrt(1 - correlation) * rng.standard_normal((len(marginals), row_count))
    latent += np.sqrt(correlation) * rng.standard_normal(row_count)
    return np.column_stack(
        [
            transform(latent_values)
            for transform, latent_values in zip(marginals, latent, strict=True)
        ]
    )


def _generate_region(shape: str, calibration: np.ndarray, rng: Generator) -> Region:
    """Return the indicator of a region in standardized features, with 25% to 60% of the rows.

    A tree's fraction is not controlled.
    """
    if shape == "tree":
        return _generate_tree(calibration.shape[1], rng)
    feature_count = calibration.shape[1]
    weights = rng.uniform(0.5, 1.5, feature_count)
    signed_weights = weights * rng.choice([-1, 1], feature_count)
    center = rng.normal(scale=0.4, size=feature_count)
    rotation = np.linalg.qr(rng.standard_normal((feature_count, feature_count))).Q
    # Subtracting this origin makes every feature of the calibration rows at least 0.5.
    origin, in_numerator = (
        calibration.min(axis=0) - 0.5,
        np.arange(feature_count) < feature_count // 2,
    )

    def compute_ratio(Z):
        terms = np.maximum(Z - origin, 0.5) * weights
        return terms[:, in_numerator].sum(axis=1) / terms[:, ~in_numerator].sum(axis=1)

    compute_index = {
        "plane": lambda Z: Z @ signed_weights,
        "ellipsoid": lambda Z: np.linalg.norm((Z - center) @ rotation * weights, axis=1),
        "box": lambda Z: np.abs((Z - center) * weights).max(axis=1),
        "ratio": compute_ratio,
    }[shape]
    threshold = np.quantile(compute_index(calibration), rng.uniform(0.25, 0.6))
    return lambda Z: compute_index(Z) <= threshold


def _generate_tree(feature_count: int, rng: Generator) -> Region:
    """Return a binary tree of depth 2 or 3 that splits on every feature; sibling leaves differ."""
    depth = 2 if feature_count <= 3 else 3
    split_count = 2**depth - 1
    split_columns = np.resize(rng.permutation(feature_count), split_count)
    thresholds = rng.uniform(-0.6, 0.6, split_count)
    is_left_inside = rng.random(2 ** (depth - 1)) < 0.5
    is_leaf_inside = np.column_stack([is_left_inside, ~is_left_inside]).ravel()

    def is_inside_region(Z):
        node = np.zeros(len(Z), int)
        for _ in range(depth):
            node = 2 * node + 1 + (Z[np.arange(len(Z)), split_columns[node]] > thresholds[node])
        return is_leaf_inside[node - split_count]

    return is_inside_region


def _sample_outcome(outcome_type: str, predictor: np.ndarray, rng: Generator) -> np.ndarray:
    if outcome_type == "multiclass":  # the Gumbel-max trick samples from the softmax
        classes = np.argmax(predictor + rng.gumbel(size=predictor.shape), axis=1)
        return np.strings.add("class ", classes.astype(str))
    predictor = predictor[:, 0]
    if outcome_type == "count":
        return rng.poisson(np.exp(0.5 + 0.5 * predictor)).astype(float)
    if outcome_type == "binary":
        return (rng.random(len(predictor)) < expit(predictor)).astype(float)
    return predictor + rng.standard_normal(len(predictor))
