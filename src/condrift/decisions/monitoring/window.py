"""Recent batches, pooled so that evidence accumulates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from condrift._typing import FloatArray
from condrift._validation.dataset import Dataset, concatenate_datasets
from condrift._validation.features import Column
from condrift.conditional import Comparison
from condrift.decisions.monitoring.corrections import (
    Correction,
    apply_correction,
    compute_losses,
    compute_mean_rate,
    compute_residuals,
    fit_correction,
)
from condrift.decisions.monitoring.reference import ReducedComparison, Reference, count_units
from condrift.decisions.monitoring.residuals import MeanEstimate, Residuals, find_gross_outliers
from condrift.decisions.monitoring.segments import (
    SegmentBias,
    find_biased_segments,
    partition_column,
)

MAX_WINDOW_ROWS = 100_000
MIN_WINDOW_UNITS = 200
MIN_WINDOW_BATCHES = 2  # retained beside the next batch, so that a change can be dated
REFERENCE_MULTIPLE = 4  # with more units than this many references, the reference's error dominates
ERRORS_PER_TOLERANCE = 15  # more units are not needed once the tolerance is this many errors wide
WINDOW_GROWTH = 3
MAX_OUTLIER_EFFECT = 0.25  # on the mean, in tolerances; gross outliers within it are not removed
MIN_NEW_INPUT_FRACTION = 0.5  # of rows without overlap, from which a window counts as new inputs


@dataclass(frozen=True, eq=False)
class StreamBatch:
    """The rows of one update, and the model's uncorrected predictions for them."""

    name: str
    dataset: Dataset
    predictions: FloatArray  # shape (rows, outputs)

    @cached_property
    def unit_count(self) -> int:
        return count_units(self.dataset)


@dataclass(frozen=True, eq=False)
class Window:
    """Consecutive batches up to the latest, as one sample. Each statistic is computed on demand."""

    batches: Sequence[StreamBatch]
    reference: Reference
    correction: Correction  # in force
    seed: int

    @cached_property
    def dataset(self) -> Dataset:
        if len(self.batches) == 1:
            return self.batches[0].dataset
        return concatenate_datasets([batch.dataset for batch in self.batches])

    @cached_property
    def predictions(self) -> FloatArray:
        return np.concatenate([batch.predictions for batch in self.batches])

    @cached_property
    def comparison(self) -> Comparison:
        """The comparison of the uncorrected rows with the reference."""
        return self.reference.cdd.compare_batch(self.dataset)

    @cached_property
    def reduced(self) -> ReducedComparison | None:
        """Without a deployed model, the comparison without columns that leave no overlap."""
        if self.reference.has_model:
            return None
        return self.reference.compare_without_limiting_columns(self.dataset, self.comparison)

    @property
    def usable_comparison(self) -> Comparison:
        """`comparison`, or the reduced one if its excluded columns do not affect the outcome."""
        reduced = self.reduced
        return self.comparison if reduced is None or reduced.is_confounded else reduced.comparison

    @cached_property
    def comparison_beyond_level(self) -> Comparison:
        return self.usable_comparison.remove_level()

    @property
    def is_conclusive(self) -> bool:
        """Whether this window is large and within the tolerance, so that pooling is needless."""
        if sum(batch.unit_count for batch in self.batches) < _count_required_units(self.reference):
            return False
        comparison = self.comparison_beyond_level if self.correction else self.usable_comparison
        return comparison.within_tolerance

    @property
    def has_new_inputs(self) -> bool:
        return self.usable_comparison.uncovered >= MIN_NEW_INPUT_FRACTION

    @property
    def tolerance(self) -> float:
        """The tolerance of the conditional test, in units of y; without overlap, the model's."""
        comparison = self.usable_comparison
        return min(self.reference.tolerances) if self.has_new_inputs else comparison.tolerance

    def has_material_bias(self, fraction: float = 1.0) -> bool:
        """Return whether a significant bias reaches `fraction` of its output's tolerance."""
        return any(
            bias.pvalue <= self.reference.cdd.options.alpha
            and reaches_tolerance(bias.value, bias.standard_error, fraction * tolerance)
            for bias, tolerance in zip(self.biases, self._get_bias_tolerances(), strict=True)
        )

    def has_tolerable_bias(self) -> bool:
        """Return whether every output's bias is two standard errors within its tolerance."""
        return self.inliers is self and all(
            abs(bias.value) + 2 * bias.standard_error <= tolerance
            for bias, tolerance in zip(self.biases, self._get_bias_tolerances(), strict=True)
        )

    def _get_bias_tolerances(self) -> list[float]:
        return self.reference.tolerances if len(self.biases) > 1 else [self.tolerance]

    @cached_property
    def inliers(self) -> Window:
        """This window without gross outliers, which must not determine a correction."""
        residuals = compute_residuals(self.dataset, self.predictions)[:, 0]
        is_inlier = ~find_gross_outliers(residuals, self.reference.outlier_limit)
        outlier_effect = np.abs(residuals[~is_inlier] / len(residuals)).sum()
        if outlier_effect <= MAX_OUTLIER_EFFECT * self.reference.tolerances[0]:
            return self
        batch = StreamBatch("", self.dataset.take(is_inlier), self.predictions[is_inlier])
        return replace(self, batches=[batch])

    @cached_property
    def residuals(self) -> list[Residuals]:
        """The residuals of the corrected predictions, for each output."""
        return self.reference.build_residuals(self.dataset, self._apply_correction(self.correction))

    @cached_property
    def biases(self) -> list[MeanEstimate]:
        """The mean residual of each output after the correction.

        Without a deployed model it is the mean shift at equal inputs, because the reference
        surface is itself biased under input shift.
        """
        window = self.inliers
        if self.reference.has_model or self.predictions.shape[1] > 1:
            return [output.estimate_mean() for output in window.residuals]
        shift = window.usable_comparison.effect.mean_shift
        if not math.isfinite(shift.standard_error):
            return [MeanEstimate(0.0, math.inf)]
        bias = shift.value - float(window._compute_mean_correction()[0])
        residual_mean = window.residuals[0].estimate_mean()
        return [MeanEstimate(bias, max(shift.standard_error, residual_mean.standard_error))]

    @property
    def bias(self) -> MeanEstimate:
        """The most significant of `biases`."""
        return max(self.biases, key=lambda bias: bias.statistic)

    @cached_property
    def segment_bias(self) -> SegmentBias | None:
        """The search for biased segments among any inputs that the reference lacks."""
        reference, features = self.reference, self.dataset.features
        if not reference.has_model:
            return None
        if self.has_new_inputs:
            columns = zip(
                (*features.schema.columns, Column("prediction")),
                (*features.values.T, self.predictions[:, -1]),
                (*reference.dataset.features.values.T, reference.predictions[:, -1]),
                strict=True,
            )
            partitions = [partition_column(*column) for column in columns]
        elif not (partitions := list(reference.support.partition_new_values(features))):
            return None
        alpha = reference.cdd.options.alpha
        return find_biased_segments(partitions, self.residuals, reference.residuals, alpha)

    def fit_correction(self) -> Correction:
        """Return the correction that removes `biases`, relative to the uncorrected predictions."""
        window = self.inliers
        offsets = np.array([bias.value for bias in self.biases]) + window._compute_mean_correction()
        outcome_type = self.reference.outcome_type
        correction = fit_correction(window.dataset, window.predictions, offsets, outcome_type)
        return replace(correction, standard_error=self.bias.standard_error)

    def estimate_loss_change(self, before: Correction, after: Correction) -> MeanEstimate:
        """Return the mean loss with the correction `after` minus that with `before`."""
        window = self.inliers
        old_losses, new_losses = window._compute_losses(before), window._compute_losses(after)
        if not np.isfinite(old_losses).all() or not np.isfinite(new_losses).all():
            return MeanEstimate(0.0, math.inf)
        loss_changes = self.reference.build_row_values(window.dataset, new_losses - old_losses)
        return loss_changes.estimate_mean()

    def estimate_loss(self) -> MeanEstimate:
        """Return the mean loss of the corrected predictions."""
        losses = self._compute_losses(self.correction)
        if not np.isfinite(losses).all():
            return MeanEstimate(math.inf, 0.0)
        return self.reference.build_row_values(self.dataset, losses).estimate_mean()

    def _apply_correction(self, correction: Correction) -> FloatArray:
        return apply_correction(correction, self.predictions, self.reference.outcome_type)

    def _compute_losses(self, correction: Correction) -> FloatArray:
        predictions = self._apply_correction(correction)
        return compute_losses(self.dataset.y, predictions, self.reference.outcome_type)

    def _compute_mean_correction(self) -> FloatArray:
        corrected = self._apply_correction(self.correction)
        return compute_mean_rate(self.dataset, corrected - self.predictions)


def reaches_tolerance(value: float, standard_error: float, tolerance: float) -> bool:
    """Return whether |`value`| is at most one standard error below `tolerance`.

    By the estimate alone, a shift equal to the tolerance would never be called in half of all
    streams, since the reference's error persists. By the upper confidence bound, much smaller
    shifts would be called.
    """
    return abs(value) + standard_error > tolerance


def select_window_sizes(min_size: int, max_size: int) -> list[int]:
    """Return batch counts that grow geometrically from `min_size`, and `max_size`.

    Whenever a change began, one of these windows contains most of its batches and few others.
    """
    batch_counts = [min_size]
    while 1.5 * WINDOW_GROWTH * batch_counts[-1] < max_size:
        batch_counts.append(WINDOW_GROWTH * batch_counts[-1])
    return [*batch_counts, max_size] if max_size > min_size else batch_counts


def _count_required_units(reference: Reference) -> int:
    """Return the number of rows or clusters beyond which pooling adds little."""
    required_units = REFERENCE_MULTIPLE * reference.unit_count
    if reference.tolerance_in_sds * math.sqrt(required_units) > ERRORS_PER_TOLERANCE:
        required_units = math.ceil((ERRORS_PER_TOLERANCE / reference.tolerance_in_sds) ** 2)
    return max(required_units, MIN_WINDOW_UNITS)


def trim_batches(batches: Sequence[StreamBatch], reference: Reference) -> tuple[StreamBatch, ...]:
    """Drop the oldest of `batches` while enough units remain to resolve the tolerance."""
    required_units = _count_required_units(reference)
    batch_count = unit_count = row_count = 0
    for batch in reversed(batches):
        row_count += len(batch.dataset)
        has_required_units = unit_count >= required_units and batch_count >= MIN_WINDOW_BATCHES
        if has_required_units or row_count > MAX_WINDOW_ROWS:
            break
        batch_count, unit_count = batch_count + 1, unit_count + batch.unit_count
    return tuple(batches[len(batches) - batch_count :])
