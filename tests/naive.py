"""Direct reference implementations of what the engines compute."""

import itertools

import numpy as np

from condrift import engine
from condrift._engines.sampling import build_uniform_subsets
from condrift._validation.parameters import resolve_seed


def compute_kernel_matrix(points, bandwidth):
    points = np.asarray(points, float).reshape(len(points), -1)
    return np.exp(-0.5 * (((points[:, None] - points) / bandwidth) ** 2).sum(axis=2))


def compute_split_statistics(kernel_matrix, indicators):
    """Return the unbiased MMD² of each row of 0/1 `indicators`."""
    kernel_matrix = kernel_matrix - np.diag(np.diag(kernel_matrix))
    in_a = np.atleast_2d(indicators).astype(float)
    in_b = 1 - in_a
    size_a, size_b = in_a.sum(1), in_b.sum(1)
    within_a, within_b, between_samples = (
        ((left_indicators @ kernel_matrix) * right_indicators).sum(1)
        for left_indicators, right_indicators in ((in_a, in_a), (in_b, in_b), (in_a, in_b))
    )
    return (
        within_a / (size_a * (size_a - 1))
        + within_b / (size_b * (size_b - 1))
        - 2 * between_samples / (size_a * size_b)
    )


def compute_mmd2(a, b, bandwidth):
    pooled_sample = np.concatenate([a, b])
    kernel_matrix = compute_kernel_matrix(pooled_sample, bandwidth)
    return compute_split_statistics(kernel_matrix, np.arange(len(pooled_sample)) < len(a))[0]


def enumerate_splits(row_count, subset_size):
    subsets = itertools.combinations(range(row_count), subset_size)
    return np.array([np.isin(range(row_count), subset) for subset in subsets])


def sample_indicators(subsets, draw_count, first_draw=0, workers=1, kernels=None):
    """Return the engine's subsets as 0/1 indicators, [draw, row]."""
    mask_words = np.empty((draw_count, -(-subsets.row_count // 64)), np.uint64)
    (kernels or engine().kernels).sample_masks(subsets, first_draw, workers, mask_words)
    return np.unpackbits(mask_words.view(np.uint8), axis=1, bitorder="little")[
        :, : subsets.row_count
    ]


def sample_splits(a, b, draw_count, seed):
    """Return the splits that `mmd_test(a, b, rng=seed)` draws."""
    subsets = build_uniform_subsets(len(a) + len(b), min(len(a), len(b)), resolve_seed(seed))
    return sample_indicators(subsets, draw_count)


def compute_null(points, bandwidth, splits):
    return compute_split_statistics(compute_kernel_matrix(points, bandwidth), splits)


def compute_median_distance(points):
    points = np.asarray(points, float).reshape(len(points), -1)
    first_indices, second_indices = np.triu_indices(len(points), 1)
    distances = np.sqrt(((points[first_indices] - points[second_indices]) ** 2).sum(axis=1))
    if not distances.any():
        return 1.0
    return np.median(distances) or np.median(distances[distances > 0])
