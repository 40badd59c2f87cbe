"""Simulated batches of each outcome type, with a deployed model's predictions."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from condrift import CDD, Monitor

OUTCOME_TYPES = ("continuous", "count", "binary", "multiclass")
MODELS = ("none", "correct", "misspecified")
_SLOPES = np.array([0.6, -0.4, 0.3])
_CURVATURE = 0.25  # of the term in x0² that the misspecified model lacks


@dataclass(frozen=True)
class SimulatedStream:
    """Three standard normal features, and a linear predictor with one quadratic term."""

    outcome_type: str = "continuous"
    model: str = "correct"

    def sample_batch(self, row_count, rng, *, input_shift=0.0, link_shift=0.0, slope=0.0):
        """Return the arguments of `fit` and `update`. The drift is on the link scale."""
        rng = np.random.default_rng(rng)
        X = rng.normal(size=(row_count, 3)) + input_shift
        linear_predictor = X @ _SLOPES
        quadratic_predictor = linear_predictor + _CURVATURE * (np.minimum(X[:, 0] ** 2, 9) - 1)
        means = self._compute_means(quadratic_predictor + link_shift + slope * X[:, 1], X)
        if self.outcome_type == "continuous":
            y = means + rng.normal(size=row_count)
        elif self.outcome_type == "count":
            y = rng.poisson(means)
        elif self.outcome_type == "binary":
            y = (rng.random(row_count) < means).astype(int)
        else:
            y = (rng.random((row_count, 1)) > means.cumsum(axis=1)[:, :-1]).sum(axis=1)
        if self.model == "none":
            return {"X": X, "y": y}
        predictor = quadratic_predictor if self.model == "correct" else linear_predictor
        return {"X": X, "y": y, "offset": self._compute_means(predictor, X)}

    def create_monitor(self, row_count, rng, **options):
        cdd = CDD(prefit=self.model != "none", outcome_type=self.outcome_type)
        return Monitor(cdd.fit(**self.sample_batch(row_count, rng), rng=0), **options)

    def _compute_means(self, predictor, X):
        if self.outcome_type == "multiclass":
            return softmax(np.column_stack([predictor, 0.5 * X[:, 2], 0 * predictor]), axis=1)
        if self.outcome_type == "count":
            return np.exp(0.5 + predictor)
        return expit(predictor) if self.outcome_type == "binary" else predictor
