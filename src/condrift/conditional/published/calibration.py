"""A surface, its scale and its bandwidth, fitted on the calibration rows."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from condrift._typing import BitArray, BoolArray, FloatArray
from condrift._validation.dataset import Dataset
from condrift.conditional.options import PublishedOptions
from condrift.conditional.surfaces import fit_dataset_surface
from condrift.conditional.surfaces.crossfit import hash_dataset_rows
from condrift.conditional.surfaces.regression import fit_scale
from condrift.twosample import compute_median_bandwidth

_MIN_COPY_COUNT = 3  # fewer in-sample residuals do not affect a test


class CalibratedSurface:
    """A frozen surface. Residuals within `resolution` are 0 if all calibration residuals are."""

    def __init__(
        self,
        surface: Any,
        calibration: Dataset,
        options: PublishedOptions,
        seed: int,
        resolution: float,
    ) -> None:
        features = calibration.features
        self.predict = fit_dataset_surface(surface, calibration, seed, prefit=options.prefit)
        residuals = calibration.outcome - self.predict(features)
        is_noise_free = bool(np.abs(residuals).max() <= resolution)
        self._resolution = resolution if is_noise_free else None
        # Without noise the calibration rows give no scale, so each test uses its pooled rows.
        bandwidth = None if is_noise_free else compute_median_bandwidth(residuals)
        self.median_distance, self._scale = bandwidth or math.inf, None
        if options.scale and not is_noise_free:
            self._scale = fit_scale(features, residuals)
            bandwidth = compute_median_bandwidth(residuals / self._scale(features))
        self.bandwidth = options.bandwidth or bandwidth
        self.calibration_residuals = 0 * residuals if is_noise_free else residuals

    def compute_residuals(self, dataset: Dataset) -> tuple[FloatArray, FloatArray]:
        """Return the residuals in units of y, and as they are tested."""
        residuals = dataset.outcome - self.predict(dataset.features)
        if self._resolution is not None:
            residuals[np.abs(residuals) <= self._resolution] = 0
        if self._scale is None:
            return residuals, residuals
        return residuals, residuals / self._scale(dataset.features)


class CopyDetector:
    """Finds copies of calibration rows in a batch. Their residuals are in sample, so too small.

    Discrete rows also coincide at random. The compared rows measure how often, and a batch has
    copies only if it matches significantly more of the calibration rows that occur once.
    """

    def __init__(
        self, calibration: Dataset, compared: Dataset, residuals: FloatArray, tolerance: float
    ) -> None:
        self._calibration, self._compared = calibration, compared
        self._residual_bounds = np.append(np.sort(residuals), np.inf) + tolerance
        self._tolerance = tolerance

    def find_copies(self, batch: Dataset, sorted_residuals: FloatArray) -> BoolArray | None:
        """Return a mask of the copies, or None if there is none."""
        # A copy has the residual of its original, and comparing those is cheaper than hashing.
        bounds = self._residual_bounds
        distances = bounds[bounds.searchsorted(sorted_residuals)] - sorted_residuals
        if np.count_nonzero(distances <= 2 * self._tolerance) < _MIN_COPY_COUNT:
            return None
        original_hashes, null_match_count = self._originals
        hashes = hash_dataset_rows(batch)
        is_copy = original_hashes[original_hashes.searchsorted(hashes)] == hashes
        size_ratio = len(batch) / len(self._compared)
        expected_count = null_match_count * size_ratio
        null_sd = math.sqrt(expected_count * (1 + size_ratio))
        threshold = expected_count + 3 * null_sd + _MIN_COPY_COUNT
        return is_copy if len(np.unique(hashes[is_copy])) >= threshold else None

    @cached_property
    def _originals(self) -> tuple[BitArray, int]:
        """The sorted hashes that occur once, and the number of compared rows with such a hash."""
        hashes, counts = np.unique(hash_dataset_rows(self._calibration), return_counts=True)
        hashes = np.append(hashes[counts == 1], np.uint64(2**64 - 1))  # a sentinel for searches
        return hashes, int(np.isin(hash_dataset_rows(self._compared), hashes).sum())
