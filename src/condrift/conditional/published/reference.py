"""The part of the published test that does not depend on the batch."""

from dataclasses import replace

import numpy as np

from condrift._stats.robust import winsorize
from condrift._typing import BoolArray, FloatArray, IntArray, OutcomeType
from condrift._validation.dataset import Dataset, OmittedRows
from condrift.conditional.options import PublishedOptions
from condrift.conditional.outcomes import compute_baseline
from condrift.conditional.published.calibration import CalibratedSurface, CopyDetector
from condrift.conditional.published.comparison import PublishedComparison, ResidualSummary
from condrift.conditional.published.support import Support
from condrift.conditional.surfaces import needs_fitting, resolve_surfaces

_MIN_ROWS = 2
# The residual SD is winsorized at the larger of these limits. The test itself never clips.
_OUTLIER_LIMIT_IN_BANDWIDTHS = 6.0
_OUTLIER_LIMIT_IN_IQRS = 4.5
_NOISE_RESOLUTION = 1e-6  # of the interdecile range of y; smaller residuals are noise-free
_ROUNDING = 1e-14  # relative to the magnitude of y
_MAX_MAGNITUDE = 1e150  # the square must be finite


class PublishedReference:
    """Surfaces that are fitted on the calibration rows, and the residuals of the other rows."""

    def __init__(
        self, compared: Dataset, calibration: Dataset | None, options: PublishedOptions, seed: int
    ) -> None:
        _check_supported(compared)
        compared_indices = None
        if calibration is None:
            order = np.random.default_rng(seed).permutation(len(compared))
            calibration_count = int(options.calibration_share * len(order))
            calibration_count = min(max(calibration_count, _MIN_ROWS), len(order) - _MIN_ROWS)
            compared_indices = order[calibration_count:]
            calibration = compared.take(order[:calibration_count])
            compared = compared.take(compared_indices)
        elif (calibration.offset is None) != (compared.offset is None):
            raise ValueError("offset must be given for both the reference and the calibration")
        self.options, self.compared = options, compared

        sorted_values, decile_index = np.sort(calibration.outcome), (len(calibration) - 1) // 10
        _check_magnitude(sorted_values)
        low, high = sorted_values.item(decile_index), sorted_values.item(-1 - decile_index)
        self.resolution = _NOISE_RESOLUTION * (high - low) + _ROUNDING * max(-low, high)
        surfaces = resolve_surfaces(options.surface, prefit=options.prefit)
        self.names = tuple(surfaces)
        self.surfaces = [
            CalibratedSurface(surface, calibration, options, seed, self.resolution)
            for surface in surfaces.values()
        ]
        raw_residuals, sorted_values, self.residuals = self._compute_residuals(compared)
        self.summary = self._summarize_residuals(raw_residuals, sorted_values, compared_indices)
        self.baseline = compute_baseline(compared.y, np.ones(len(compared)))
        self.support = Support(compared.features, calibration.features)
        self._copy_detector = None
        if any(needs_fitting(surface, prefit=options.prefit) for surface in surfaces.values()):
            tolerance = 100 * _ROUNDING * (high - low + max(-low, high))
            residuals = self.surfaces[0].calibration_residuals
            self._copy_detector = CopyDetector(calibration, compared, residuals, tolerance)

    def compare_batch(self, batch: Dataset, outcome_type: OutcomeType) -> PublishedComparison:
        """Prepare the test of `batch`, without its copies of calibration rows."""
        _check_supported(batch)
        raw_residuals, sorted_residuals, residuals = self._compute_residuals(batch)
        detector, row_indices = self._copy_detector, None
        if detector and (is_copy := detector.find_copies(batch, sorted_residuals)) is not None:
            batch, row_indices = _omit_copies(batch, is_copy), np.flatnonzero(~is_copy)
            raw_residuals, sorted_residuals, residuals = self._compute_residuals(batch)
        summary = self._summarize_residuals(raw_residuals, sorted_residuals, row_indices)
        comparison = PublishedComparison(self, batch, residuals, summary)
        comparison.outcome_type, comparison.omitted_rows = outcome_type, batch.omitted_rows
        return comparison

    def predict_surface(self, dataset: Dataset) -> FloatArray:
        return self.surfaces[0].predict(dataset.features)

    def get_validation_rows(self) -> Dataset:
        return self.compared

    def _compute_residuals(
        self, dataset: Dataset
    ) -> tuple[FloatArray, FloatArray, list[FloatArray]]:
        """Return the first surface's raw residuals, those sorted, and all tested residuals."""
        residual_pairs = [surface.compute_residuals(dataset) for surface in self.surfaces]
        sorted_residuals = np.sort(residual_pairs[0][0])
        _check_magnitude(sorted_residuals)
        return residual_pairs[0][0], sorted_residuals, [tested for _, tested in residual_pairs]

    def _summarize_residuals(
        self, raw_residuals: FloatArray, sorted_residuals: FloatArray, row_indices: IntArray | None
    ) -> ResidualSummary:
        row_count = len(sorted_residuals)
        median = sorted_residuals.item(row_count // 2)
        iqr = sorted_residuals.item(3 * row_count // 4 - 1) - sorted_residuals.item(row_count // 4)
        bandwidth_limit = _OUTLIER_LIMIT_IN_BANDWIDTHS * self.surfaces[0].median_distance
        outlier_limit = max(bandwidth_limit, _OUTLIER_LIMIT_IN_IQRS * iqr)
        centered, outlier_indices = sorted_residuals - median, np.empty(0, np.int64)
        mean = winsorized_mean = float(np.add.reduce(centered)) / row_count
        if max(centered.item(-1), -centered.item(0)) > outlier_limit:
            centered = winsorize(centered, outlier_limit)
            outlier_indices = (abs(raw_residuals - median) > outlier_limit).nonzero()[0]
            winsorized_mean = float(np.add.reduce(centered)) / row_count
        sum_of_squares = float(centered.dot(centered)) - row_count * winsorized_mean**2
        variance = max(sum_of_squares, 0) / (row_count - 1)
        return ResidualSummary(median + mean, variance, raw_residuals, outlier_indices, row_indices)


def _omit_copies(batch: Dataset, is_copy: BoolArray) -> Dataset:
    copy_count = int(np.count_nonzero(is_copy))
    if len(batch) - copy_count < _MIN_ROWS:
        raise ValueError(
            f"{copy_count:,} of the {len(batch):,} batch rows are copies of calibration rows, "
            f"which the surface was fitted on; the test needs at least {_MIN_ROWS} other rows"
        )
    omitted_rows = batch.omitted_rows + OmittedRows(
        copy_count, {"copy of a calibration row": copy_count}
    )
    return replace(batch.take(~is_copy), omitted_rows=omitted_rows)


def _check_supported(dataset: Dataset) -> None:
    if dataset.clusters is not None:
        raise ValueError("the published test takes rows as independent; use CDD() for clusters")
    if dataset.sample_weight is not None or dataset.exposure is not None:
        raise ValueError("the published test takes no sample_weight or exposure; use CDD()")
    if len(dataset.classes or ()) > 2:
        raise ValueError("the published test needs a numeric or binary y; use CDD() for classes")


def _check_magnitude(sorted_values: FloatArray) -> None:
    if not (sorted_values.item(0) >= -_MAX_MAGNITUDE and sorted_values.item(-1) <= _MAX_MAGNITUDE):
        raise ValueError("y, or a prediction of it, lies beyond ±1e150; correct or rescale it")
