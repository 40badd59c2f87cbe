"""A Gaussian process for what the target's rows share with their near neighbors alone.

Repeated observations of one firm or one site are such neighbors. The process has an exponential
kernel, and enters as the basis functions of its Nyström approximation.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import cdist

from condrift._stats.linalg import invert_cholesky_factor
from condrift._typing import FloatArray, IntArray
from condrift.decisions.transfer.hierarchical.prior import Prior, get_distinct_covariances

MAX_CENTERS = 100
MAX_KERNEL_COLUMNS = 12
LENGTH_SCALE = 0.2  # in root mean square SDs of the weighted columns
KERNEL_RIDGE = 1e-6
LOCAL_VARIANCE = 0.6  # in noise variances
LOCAL_PROBABILITY = 0.4


@dataclass(frozen=True)
class LocalKernel:
    functions: IntArray  # the basis functions that distances are measured in
    weights: FloatArray
    centers: FloatArray  # (centers, functions), already weighted
    inverse_factor: FloatArray  # of the centers' kernel matrix
    variance: float = 0.0  # the posterior mean of the process's variance

    def compute_columns(self, basis: FloatArray) -> FloatArray:
        """Map (functions, rows) `basis` to (centers, rows)."""
        points = basis[self.functions].T * self.weights
        return np.asarray(self.inverse_factor @ np.exp(-cdist(self.centers, points)))

    def compute_remaining_variances(self, functions: FloatArray) -> FloatArray:
        """Return the variance of the process that its functions, the last of `functions`, omit."""
        local_basis = functions[len(functions) - len(self.centers) :]
        return np.asarray(self.variance * (1 - np.square(local_basis).sum(axis=0)).clip(0))

    def sum_remaining_covariances(self, functions: FloatArray, weights: FloatArray) -> float:
        """Return the weighted sum of that part's covariances between distinct rows."""
        local_basis = functions[len(functions) - len(self.centers) :]
        points = functions[self.functions].T * self.weights
        covariances = np.exp(-cdist(points, points)) - local_basis.T @ local_basis
        np.fill_diagonal(covariances, 0)
        return self.variance * float(weights @ covariances @ weights)


def build_local_kernel(
    target_basis: FloatArray, linear_indices: IntArray, coefficients: FloatArray
) -> LocalKernel:
    """Center the kernel at the target's rows. A column's weight grows with its shared slope."""
    functions = linear_indices[:MAX_KERNEL_COLUMNS]
    magnitudes = np.abs(coefficients[functions])
    weights = np.sqrt(magnitudes / (magnitudes.sum() or 1)) / LENGTH_SCALE
    stride = target_basis.shape[1] // (MAX_CENTERS + 1) + 1
    centers = target_basis[functions, ::stride].T * weights
    factor = invert_cholesky_factor(np.exp(-cdist(centers, centers)), KERNEL_RIDGE)
    return LocalKernel(functions, weights, centers, factor)


def extend_prior(prior: Prior, center_count: int, *, has_variants: bool) -> Prior:
    """Append the kernel's functions, with zero variance except in new variants of components."""
    padding = (0, center_count)
    covariances = get_distinct_covariances(prior.components)
    covariances = {key: np.pad(covariance, padding) for key, covariance in covariances.items()}
    components = []
    for component in prior.components:
        padded = component._replace(
            means=np.pad(component.means, ((0, 0), padding)),
            variances=np.pad(component.variances, padding),
            covariance=covariances.get(id(component.covariance)),
        )
        if has_variants and center_count and component.relation in ("exchangeable", "correlated"):
            local_variance = LOCAL_VARIANCE * prior.noise_variance
            variances = np.pad(component.variances, padding, constant_values=local_variance)
            probability = LOCAL_PROBABILITY * component.probability
            components.append(padded._replace(probability=component.probability - probability))
            padded = padded._replace(probability=probability, variances=variances)
        components.append(padded)
    return replace(prior, components=components)
