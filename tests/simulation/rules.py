"""Nulls in which a named rule selects the batch and changes the mean, scale or a slope of y."""

from functools import partial

import numpy as np

INSIDE_PROPENSITY, OUTSIDE_PROPENSITY = 0.8, 0.2
JUMP = 1.5  # in noise SDs, as a relative change of the scale, or as a slope


def _evaluate_network(X, feature_count):
    """Return the sign of a fixed network with four tanh units."""
    rng = np.random.default_rng(feature_count)
    weights = rng.normal(scale=2 * feature_count**-0.5, size=(feature_count, 4))
    return np.tanh(X[:, :feature_count] @ weights + rng.normal(size=4) / 2).sum(axis=1) > 0


def _is_in_ball(X):
    return np.square(X[:, :3]).sum(axis=1) < 2.4


def sample_rule(feature_count, is_inside, affected, row_count, rng, is_batch):
    """Return standard normal features and y. `affected` is "mean", "scale" or "slope"."""
    X = rng.standard_normal((6 * row_count + 50, feature_count))
    propensity = np.where(is_inside(X), INSIDE_PROPENSITY, OUTSIDE_PROPENSITY)
    X = X[(rng.random(len(X)) < propensity) == is_batch][:row_count]
    noise = rng.standard_normal(row_count)
    direction = {"mean": 1, "scale": noise, "slope": X[:, -1]}[affected]
    return X, 0.7 * X[:, -1] + 0.4 * X[:, -2] + noise + JUMP * is_inside(X) * direction


RULE_NULLS = {
    name: partial(sample_rule, *arguments)
    for name, arguments in {
        "slab": (6, lambda X: np.abs(X[:, :3].sum(axis=1)) < 1.2, "mean"),
        "wedge": (6, lambda X: np.minimum(X[:, 0] + X[:, 1], X[:, 2] - X[:, 3]) > -0.5, "mean"),
        "ring": (6, lambda X: np.abs(np.hypot(X[:, 0], X[:, 1]) - 1.2) < 0.45, "mean"),
        "stripes": (6, lambda X: np.sin(2 * (X[:, 0] + X[:, 1])) > 0, "mean"),
        "parity of 3 signs": (6, lambda X: X[:, :3].prod(axis=1) > 0, "mean"),
        "2 of 5 conditions": (6, lambda X: (X[:, :5] > 0.5).sum(axis=1) >= 2, "mean"),
        "network in 3 features": (6, partial(_evaluate_network, feature_count=3), "mean"),
        "network in 6 features": (6, partial(_evaluate_network, feature_count=6), "mean"),
        "plane in 12 features": (15, lambda X: X[:, :12].sum(axis=1) > 0, "mean"),
        "ball among 30 features": (30, _is_in_ball, "mean"),
        "parity among 30 features": (30, lambda X: X[:, 5] * X[:, 21] > 0, "mean"),
        "ball that changes the scale": (6, _is_in_ball, "scale"),
        "plane that changes a slope": (6, lambda X: X[:, :3].sum(axis=1) > 0, "slope"),
    }.items()
}
