"""Nulls whose rows are serially correlated or duplicated, and carry no cluster labels."""

import numpy as np
from scipy.signal import lfilter

from tests.simulation.cases import Case, Sample, build_scenario_case
from tests.simulation.scenarios import NULLS, SLOPES


def sample_autoregression(shape, coefficient, rng):
    """Return stationary AR(1) series of unit variance along axis 0."""
    innovations = rng.standard_normal(shape)
    innovations[1:] *= np.sqrt(1 - coefficient**2)
    return lfilter([1], [1, -coefficient], innovations, axis=0)


def build_autoregressive_case(
    noise_coefficient: float, feature_coefficient: float = 0.0, mean_shift: float = 0.0
) -> Case:
    """Split one time series with AR(1) noise and features; the batch follows the reference."""

    def sample_pair(reference_size, batch_size, rng):
        row_count = reference_size + batch_size
        X = sample_autoregression((row_count, 5), feature_coefficient, rng)
        y = X @ SLOPES[:5] + sample_autoregression(row_count, noise_coefficient, rng)
        return (
            Sample(X[:reference_size], y[:reference_size]),
            Sample(X[reference_size:], y[reference_size:] + mean_shift),
        )

    return sample_pair


def take_rows(sample: Sample, row_indices: np.ndarray) -> Sample:
    return Sample(sample.X.take(row_indices, 0), sample.y[row_indices])


def build_duplicated_case(row_order: str, *, duplicate_reference: bool = False) -> Case:
    """Repeat each batch row twice, in the `row_order` "adjacent", "appended" or "shuffled".

    The sizes count distinct rows.
    """

    def duplicate_rows(sample, rng):
        row_indices = np.tile(np.arange(len(sample.y)), 2)
        if row_order != "appended":
            row_indices = (
                np.sort(row_indices) if row_order == "adjacent" else rng.permutation(row_indices)
            )
        return take_rows(sample, row_indices)

    def sample_pair(reference_size, batch_size, rng):
        reference, batch = build_scenario_case(NULLS["input shift"])(
            reference_size, batch_size, rng
        )
        if duplicate_reference:
            reference = duplicate_rows(reference, rng)
        return reference, duplicate_rows(batch, rng)

    return sample_pair


DEPENDENT_NULLS: dict[str, Case] = {
    **{
        f"AR(1) noise {coefficient}": build_autoregressive_case(coefficient)
        for coefficient in (0.3, 0.5, 0.7, 0.9)
    },
    "AR(1) noise 0.5, features 0.5": build_autoregressive_case(0.5, 0.5),
    "AR(1) noise 0.9, features 0.9": build_autoregressive_case(0.9, 0.9),
    **{
        f"doubled batch, {row_order}": build_duplicated_case(row_order)
        for row_order in ("adjacent", "appended", "shuffled")
    },
    "both doubled, shuffled": build_duplicated_case("shuffled", duplicate_reference=True),
}
