"""The conditional mean embedding (CME) test, which the paper names but does not specify.

Each domain's kernel ridge regression of φ(y) on x is an embedding μ(x). The statistic is the mean
of ‖μ_batch(x) − μ_reference(x)‖² over the pooled inputs. Null draws redraw each row's label from a
logistic propensity, and refit both embeddings.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special
from scipy.linalg import lapack
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import LogisticRegression

from benchmarks.paper.samples import Sample, concatenate_samples

RIDGE = 1.0  # added to the kernel matrix's diagonal


def standardize_columns(values: np.ndarray) -> np.ndarray:
    scale = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(scale > 0, scale, 1)


def compute_median_distance(points: np.ndarray) -> float:
    """Return the median nonzero distance; with categories, most distances can be zero."""
    distances = pdist(points)
    return float(np.median(distances[distances > 0]))


def compute_gaussian_kernel(points: np.ndarray, bandwidth: float) -> np.ndarray:
    return np.exp(squareform(pdist(points, "sqeuclidean")) / (-2 * bandwidth**2))


def estimate_shrunk_propensity(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return logistic propensities, with James-Stein shrinkage of the log odds to a constant.

    Without shrinkage, the null draws add sampling imbalance to the observed one and lose power.
    """
    model = LogisticRegression(solver="newton-cholesky").fit(inputs, labels)
    logits, null_logit = model.decision_function(inputs), special.logit(labels.mean())
    signs = np.where(labels, 1, -1)
    likelihood_ratio = (
        2 * (special.log_expit(signs * logits) - special.log_expit(signs * null_logit)).sum()
    )
    shrinkage_factor = 1 - inputs.shape[1] / max(likelihood_ratio, inputs.shape[1])
    return special.expit(null_logit + shrinkage_factor * (logits - null_logit))


class ConditionalEmbeddings:
    """Kernel ridge fits over the distinct inputs, with φ(y) from a pivoted Cholesky factor."""

    def __init__(self, reference: Sample, batch: Sample) -> None:
        X, y = concatenate_samples(reference, batch)
        self.inputs, outcomes = standardize_columns(X), y[:, None]
        self.labels = np.arange(len(y)) >= len(reference.y)
        distinct_inputs, self._input_indices, input_counts = np.unique(
            self.inputs, axis=0, return_inverse=True, return_counts=True
        )
        self._input_indices, self._input_weights = (
            self._input_indices.ravel(),
            input_counts / len(y),
        )
        self._kernel = compute_gaussian_kernel(
            distinct_inputs, compute_median_distance(self.inputs)
        )
        outcome_kernel = compute_gaussian_kernel(outcomes, compute_median_distance(outcomes))
        factor, pivots, rank, _ = lapack.dpstrf(outcome_kernel, tol=1e-9, lower=True)
        self._features = np.tril(factor[:, :rank])[np.argsort(pivots)]
        self._flat_indices = (self._input_indices[:, None] * rank + np.arange(rank)).ravel()

    def compute_distance(self, labels: np.ndarray) -> float:
        differences = self._kernel @ (
            self._fit_coefficients(labels) - self._fit_coefficients(~labels)
        )
        return float(self._input_weights @ np.einsum("ij,ij->i", differences, differences))

    def sample_null(self, rng: np.random.Generator) -> Iterator[float]:
        propensity = estimate_shrunk_propensity(self.inputs, self.labels)
        while True:
            labels = rng.random(len(propensity)) < propensity
            if 0 < labels.sum() < len(labels):
                yield self.compute_distance(labels)

    def _fit_coefficients(self, row_mask: np.ndarray) -> np.ndarray:
        row_counts = np.bincount(self._input_indices, row_mask)
        feature_sums = np.bincount(self._flat_indices, (self._features * row_mask[:, None]).ravel())
        feature_sums = feature_sums.reshape(len(row_counts), -1)
        present_indices = row_counts.nonzero()[0]
        row_counts = row_counts[present_indices]
        system_matrix = self._kernel.take(present_indices, 0).take(present_indices, 1)
        system_matrix.flat[:: len(present_indices) + 1] += RIDGE / row_counts
        # Inputs that are absent from `row_mask` keep a coefficient of zero.
        feature_sums[present_indices] = lapack.dposv(
            system_matrix.T, feature_sums[present_indices] / row_counts[:, None], 1, 1, 1
        )[1]
        return feature_sums
