"""The published test of one batch."""

import math
from copy import copy
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from condrift._stats.sequential import compute_sequential_pvalue
from condrift._typing import FloatArray, IntArray
from condrift._validation.dataset import Dataset
from condrift.conditional.diagnosis import Comparison, DrawPlan
from condrift.conditional.intervals import CriticalValues, DriftBounds, find_influential_rows
from condrift.conditional.results import Effect, Estimate, Interface
from condrift.twosample import UnivariateMMD, run_permutation_test

if TYPE_CHECKING:
    from condrift.conditional.published.reference import PublishedReference


class ResidualSummary(NamedTuple):
    """The residuals of one sample from the first surface, in units of y."""

    mean: float
    winsorized_variance: float
    values: FloatArray
    outliers: IntArray  # indices into `values`
    row_indices: IntArray | None  # among the caller's rows; None if those are all used

    def map_rows(self, indices: IntArray) -> tuple[int, ...]:
        """Convert indices into `values` to indices of the caller's rows."""
        return tuple((indices if self.row_indices is None else self.row_indices[indices]).tolist())


class PublishedComparison(Comparison):
    """The MMD between the residuals of the compared reference rows and those of the batch."""

    def __init__(
        self,
        reference: PublishedReference,
        batch: Dataset,
        residuals: list[FloatArray],
        summary: ResidualSummary,
    ) -> None:
        self.options, self._reference = reference.options, reference
        self.sizes, self._residuals = (len(reference.compared), len(batch)), residuals
        overlap = reference.support.measure_overlap(batch.features)
        self.overlap, self.uncovered, self.limiting_column = overlap
        self._set_statistics(reference.residuals, residuals)
        bounds = self._estimate_effect(reference.summary, summary)
        tolerance = self.options.resolve_tolerance(self.effect.residual_sd, *reference.baseline)
        self._assess_power(bounds, tolerance, self.sizes)

    def _set_statistics(self, reference: list[FloatArray], batch: list[FloatArray]) -> None:
        self._mmds = mmds = [
            UnivariateMMD(a, b, surface.bandwidth)
            for a, b, surface in zip(reference, batch, self._reference.surfaces, strict=True)
        ]
        null_sds = {mmd: mmd.null_sd if mmd.null_sd > mmd.rounding else math.inf for mmd in mmds}
        self.score = max([mmd.statistic / null_sds[mmd] for mmd in mmds])
        self.statistic, self.tie_tolerance = mmds[0].statistic, mmds[0].tolerance
        if len(mmds) > 1:
            self.statistic = self.score
            self.tie_tolerance = 2 * max(mmd.tolerance / null_sds[mmd] for mmd in mmds)
        if not self.overlap:
            self.score = math.nan

    def _estimate_effect(self, reference: ResidualSummary, batch: ResidualSummary) -> DriftBounds:
        """Set the effect sizes and the detectable shift."""
        m, n = self.sizes
        reference_variance = reference.winsorized_variance
        batch_variance = batch.winsorized_variance
        min_variance = self._reference.resolution**2 + 1e-300
        pooled_variance = ((m - 1) * reference_variance + (n - 1) * batch_variance) / (m + n - 2)
        sd = math.sqrt(pooled_variance + min_variance)
        critical = CriticalValues.from_alpha(self.options.alpha, m + n - 2, len(self._mmds) + 1)
        unit_error = math.sqrt(1 / m + 1 / n) if pooled_variance > min_variance else 0.0
        error = max(math.sqrt(reference_variance / m + batch_variance / n), sd * unit_error)
        if len(reference.outliers) or len(batch.outliers):
            shift = self._estimate_shift_with_outliers(reference, batch, critical, error, sd)
        else:
            shift = critical.estimate_difference(batch.mean - reference.mean, error)
        variance_ratio = (batch_variance + min_variance) / (reference_variance + min_variance)
        log_ratio, log_ratio_error = math.log(variance_ratio) / 2, unit_error * math.sqrt(0.5)
        error = shift.standard_error
        effect_size = critical.estimate_norm((shift.value / (error or sd)) ** 2, 1, error / sd)
        scale_bound = critical.bound_scale_change(log_ratio, log_ratio_error)
        mean_bound = max(effect_size.high, -shift.low / sd, shift.high / sd)
        scale_ratio = critical.estimate_ratio(log_ratio, log_ratio_error)
        drift_bound = max(mean_bound, scale_bound)
        self.effect = Effect(shift, scale_ratio, effect_size, sd, drift_bound, scale_bound)
        self.detectable_shift = critical.detectable * error
        return DriftBounds(mean_bound, 0.0, scale_bound)

    def _estimate_shift_with_outliers(
        self,
        reference: ResidualSummary,
        batch: ResidualSummary,
        critical: CriticalValues,
        min_error: float,
        sd: float,
    ) -> Estimate:
        """Return the difference of the raw means, and set the influential rows."""
        m, n = self.sizes
        influence = [
            (reference.mean - reference.values) / (m * sd),
            (batch.values - batch.mean) / (n * sd),
        ]
        is_outlier = np.zeros(m + n, bool)
        is_outlier[reference.outliers] = is_outlier[m:][batch.outliers] = True
        indices = find_influential_rows(np.concatenate(influence), is_outlier)
        if len(indices):
            self.influential_reference_rows = reference.map_rows(indices[indices < m])
            self.influential_rows = batch.map_rows(indices[indices >= m] - m)
        difference = (batch.mean - reference.mean) / sd
        return critical.estimate_mean_shift(difference, influence, min_error / sd).convert_unit(sd)

    def _draw_null(self, plan: DrawPlan) -> tuple[FloatArray, float, tuple[Interface, ...]]:
        seed, max_draws, max_exceedances, min_pvalue, workers = plan
        shared, results = len(self._mmds) > 1, []

        def draw_null(start: int, draw_count: int) -> FloatArray:
            # The interfaces' p-values need all draws, so each round repeats the earlier ones.
            results.append(
                run_permutation_test(self._mmds, start + draw_count, seed, workers, shared=shared)
            )
            return results[-1].null_distribution[None, start:]

        if max_exceedances is None:
            null, pvalue = draw_null(0, max_draws), results[-1].pvalue
        else:
            threshold = self.statistic - self.tie_tolerance
            null, pvalue = compute_sequential_pvalue(
                draw_null, threshold, max_draws, max_exceedances, min_pvalue=min_pvalue
            )
        names, result = self._reference.names, results[-1]
        interfaces = map(Interface, names, result.scores, result.pvalues, strict=True)
        return null[0], pvalue, tuple(interfaces)

    def remove_level(self) -> Comparison:
        centered = copy(self)
        centered._set_statistics(
            [residuals - np.median(residuals) for residuals in self._reference.residuals],
            [residuals - np.median(residuals) for residuals in self._residuals],
        )
        return centered
