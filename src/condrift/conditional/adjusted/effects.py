"""Effect sizes: contrasts weighted by overlap, which describe the inputs that both samples have."""

import math

import numpy as np

from condrift._stats.clusters import compute_cluster_variances
from condrift._stats.families import BINOMIAL
from condrift._stats.linalg import compute_gram, invert_cholesky_factor
from condrift._typing import FloatArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.effect_modifiers import EffectModifiers
from condrift.conditional.adjusted.nuisance.partition import PooledFit
from condrift.conditional.adjusted.residuals import Residuals
from condrift.conditional.adjusted.unsampled_rows import UnsampledOutliers
from condrift.conditional.intervals import (
    CriticalValues,
    DriftBounds,
    find_influential_rows,
)
from condrift.conditional.results import Carrier, Effect, Estimate


class Effects:
    """The size of the drift, its upper bounds, and the subgroups in which it lies.

    The mean shift is the overlap-weighted effect of Li, Morgan and Zaslavsky (2018), computed from
    residuals that are not winsorized.
    """

    influential_rows: tuple[int, ...] = ()
    influential_reference_rows: tuple[int, ...] = ()

    def __init__(
        self,
        fit: PooledFit,
        residuals: Residuals,
        modifiers: EffectModifiers,
        unsampled: UnsampledOutliers | None,
        alpha: float,
    ) -> None:
        self._fit, self._residuals, self._modifiers = fit, residuals, modifiers
        contrast, sample, unit, sd = fit.rows.contrast, fit.sample, fit.outcome.unit, residuals.sd
        self.contrast_variance = float(contrast.dot(contrast))
        unit_count, self.variance_inflation = len(sample), fit.variance_inflation
        if sample.clusters is not None:
            variances = compute_cluster_variances(contrast[None], sample.clusters, fit.correlation)
            self.variance_inflation *= max(float(variances.sum()) / self.contrast_variance, 1)
            unit_count = variances.size
        self.critical = critical = CriticalValues.from_alpha(
            alpha, round(unit_count * (1 - fit.leverage)), parameters.INTERFACE_COUNT
        )
        # The standard error of a contrast of values with unit variance.
        self._unit_error = math.sqrt(self.contrast_variance * self.variance_inflation)
        self._unit_error *= (sd > fit.outcome.resolution) / fit.contrast_mass
        self._beyond_level = residuals.raw - residuals.raw_level * fit.rows.level_direction

        shift = self._estimate_mean_shift(unsampled)
        level, error = shift.value / unit / sd, shift.standard_error / unit / sd
        log_ratio, log_error = self._estimate_log_scale_ratio()
        with_level, beyond_level, slope_norm = self._measure_mean_drift(level)
        slope_count, margin = modifiers.slope_count, critical.one_sided * error
        chi_square = (slope_norm / (error or 1)) ** 2
        size = critical.estimate_norm(
            chi_square + (level / (error or 1)) ** 2, slope_count + 1, error
        )
        slope_size = critical.estimate_norm(chi_square, slope_count or 1, error)
        level_bound = max(-shift.low, shift.high) / unit / sd
        spread_bound = 0.0
        if sample.family is not BINOMIAL and sample.exposure is None:
            shape_bound = self._measure_shape_drift() + critical.one_sided * self._unit_error
            spread_bound = max(critical.bound_scale_change(log_ratio, log_error), shape_bound)
        self.bounds = DriftBounds(
            max(size.high, with_level + margin, level_bound),
            max(slope_size.high, beyond_level + margin),
            spread_bound,
        )
        self.detectable_shift = critical.detectable * shift.standard_error
        self.effect = Effect(
            shift,
            critical.estimate_ratio(log_ratio, log_error),
            size,
            sd * unit,
            max(self.bounds.mean, spread_bound),
            max(self.bounds.mean_beyond_level, spread_bound),
        )

    def find_carriers(self) -> tuple[Carrier, ...]:
        """Return the subgroups and slopes that depart most from the level, one per feature.

        They are scored on winsorized residuals, so that an outlier is not a carrier.
        """
        fit, residuals, modifiers = self._fit, self._residuals, self._modifiers
        contrast, slope_count, sd = fit.rows.contrast, modifiers.slope_count, residuals.sd
        winsorized = residuals.winsorized - residuals.winsorized_level * fit.rows.level_direction
        # In residual SDs, so that single precision neither overflows nor underflows.
        contributions = (contrast * winsorized / sd).astype(np.float32)
        variances = contrast**2 * ((residuals.noise / sd) ** 2 + 1) * (self.variance_inflation / 2)
        centered = modifiers.columns - modifiers.columns.dot(modifiers.row_weights)[:, None]
        errors = np.sqrt(np.square(centered).dot(variances.astype(np.float32)) + 1e-9)
        scores = np.abs(centered.dot(contributions)) / errors
        scores[modifiers.numeric_count : slope_count] = 0  # an indicator is reported as a subgroup
        candidates = (scores >= parameters.MIN_CARRIER_SCORE).nonzero()[0]
        is_slope = candidates < slope_count
        columns = np.where(is_slope[:, None], centered[candidates], modifiers.columns[candidates])
        masses = np.square(columns).dot(modifiers.row_weights) * fit.contrast_mass + 1e-30
        raw = np.where(is_slope[:, None], self._beyond_level, residuals.raw)
        shifts = (columns * raw).dot(contrast) / masses
        raw_variances = contrast**2 * ((self._beyond_level / fit.rows.shrinkage) ** 2 + sd**2) / 2
        errors = np.sqrt(np.square(columns).dot(raw_variances) * self.variance_inflation) / masses
        carriers: dict[str, Carrier] = {}
        # Both values of a flag have equal scores, and the one with the larger shift is the carrier.
        for index in np.lexsort((-np.abs(shifts), -scores[candidates].round(2))).tolist():
            name, column, scale = modifiers.describe_column(int(candidates[index]), fit.sample)
            unit = fit.outcome.unit / scale
            shift = self.critical.estimate_difference(
                shifts.item(index) * unit, errors.item(index) * unit
            )
            carriers.setdefault(
                column, Carrier(name, column, scores.item(candidates[index]), shift)
            )
            if len(carriers) == parameters.MAX_CARRIERS:
                break
        return tuple(carriers.values())

    def _estimate_mean_shift(self, unsampled: UnsampledOutliers | None) -> Estimate:
        """Return the mean shift in units of y, and set the influential rows of both samples."""
        fit, residuals, sample = self._fit, self._residuals, self._fit.sample
        noise, unit = self._beyond_level / fit.rows.shrinkage, fit.outcome.unit
        influence = fit.rows.contrast * noise / fit.contrast_mass
        mean_square = float((fit.rows.weights * noise).dot(noise)) / fit.information
        min_error = math.sqrt(mean_square) * self._unit_error
        value, in_batch, row_indices = residuals.raw_level, sample.label > 0, sample.row_indices
        is_outlier = residuals.raw != residuals.winsorized
        if unsampled is not None:
            value += unsampled.shift / unit
            is_unsampled = np.ones(len(unsampled.influence), bool)
            influence = np.r_[influence, unsampled.influence / unit]
            in_batch, is_outlier = np.r_[in_batch, is_unsampled], np.r_[is_outlier, is_unsampled]
            row_indices = np.r_[row_indices, unsampled.row_indices]
        if np.count_nonzero(is_outlier):
            influential = find_influential_rows(influence, is_outlier)
            self.influential_rows, self.influential_reference_rows = (
                tuple(row_indices[influential[mask]].tolist())
                for mask in (in_batch[influential], ~in_batch[influential])
            )
        samples = influence[~in_batch], influence[in_batch]
        shift = self.critical.estimate_mean_shift(
            value, samples, min_error, self.variance_inflation
        )
        return shift.convert_unit(unit)

    def _estimate_log_scale_ratio(self) -> tuple[float, float]:
        """Return the log ratio of the samples' mean absolute residuals, and its standard error."""
        fit, magnitudes = self._fit, np.abs(self._residuals.noise)
        contrast, label, floor = fit.rows.contrast, fit.sample.label, fit.outcome.resolution
        batch = float((contrast * label).dot(magnitudes)) / fit.contrast_mass
        reference = max(batch - float(contrast.dot(magnitudes)) / fit.contrast_mass, floor)
        batch = max(batch, floor)
        if max(batch, reference) <= floor:
            return 0.0, 0.0
        # Both samples are taken to have one shape, since a small one cannot estimate its own.
        relative = magnitudes / (label * (batch - reference) + reference) - 1
        variance = float(relative.dot(relative)) / max(len(magnitudes) - 2, 1)
        return math.log(batch / reference), math.sqrt(variance) * self._unit_error

    def _measure_mean_drift(self, level: float) -> tuple[float, float, float]:
        """Return, in residual SDs, three measures of the change of E[y | x].

        They are the largest subgroup shift times the root of the subgroup's weight, with and
        without `level`, and the root mean square change due to the slopes.
        """
        modifiers, fit = self._modifiers, self._fit
        columns, slope_count = modifiers.columns, modifiers.slope_count
        if not slope_count or not self._unit_error:
            return abs(level), 0.0, 0.0
        scale = fit.contrast_mass * self._residuals.sd
        sums = columns.dot((fit.rows.contrast * self._beyond_level / scale).astype(np.float32))
        gram = compute_gram(columns[:slope_count], modifiers.row_weights).astype(np.float64)
        whitened = invert_cholesky_factor(gram, 1e-3).dot(sums[:slope_count])
        root_weights = np.sqrt(columns[slope_count:].dot(modifiers.row_weights) + 1e-9)
        beyond_level = (sums[slope_count:] / root_weights).astype(np.float64)
        return (
            float(np.abs(beyond_level + level * root_weights).max(initial=abs(level))),
            float(np.abs(beyond_level).max(initial=0)),
            math.sqrt(whitened.dot(whitened)),
        )

    def _measure_shape_drift(self) -> float:
        """Return the standardized change in the mean of sin(2z), a bounded measure of skewness."""
        if not self._unit_error:
            return 0.0
        standardized: FloatArray = self._residuals.noise * (2 / self._residuals.sd)
        change = self._fit.rows.contrast.dot(np.sin(standardized.astype(np.float32)))
        return abs(float(change)) / self._fit.contrast_mass * math.sqrt(2)
