"""The default test of one batch: pool the rows, fit, measure, and redraw the labels."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from condrift._stats.families import GAUSSIAN
from condrift._stats.pvalues import adjust_westfall_young
from condrift._stats.robust import compute_robust_sd, standardize_outcome
from condrift._stats.sequential import compute_sequential_pvalue
from condrift._typing import FloatArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.categories import find_shared_categories, merge_rare_categories
from condrift.conditional.adjusted.dependence import (
    SerialBlocks,
    find_serial_blocks,
    merge_duplicates,
)
from condrift.conditional.adjusted.effect_modifiers import build_effect_modifiers
from condrift.conditional.adjusted.effects import Effects
from condrift.conditional.adjusted.missing_values import fit_with_missing_values
from condrift.conditional.adjusted.nuisance.partition import PooledFit, fit_nuisance_models
from condrift.conditional.adjusted.overlap import (
    Separation,
    find_separating_feature,
    measure_absorbed_outcome,
    measure_overlap,
    measure_uncovered_outcome,
)
from condrift.conditional.adjusted.randomization import MixtureNull, NullModel, RandomizationNull
from condrift.conditional.adjusted.residuals import compute_residuals
from condrift.conditional.adjusted.score_matrix import build_score_matrix
from condrift.conditional.adjusted.segments import find_drifted_segment
from condrift.conditional.adjusted.unsampled_rows import UnsampledOutliers
from condrift.conditional.diagnosis import MAX_UNCOVERED_FRACTION, Comparison, DrawPlan
from condrift.conditional.intervals import DriftBounds, build_unknown_effect
from condrift.conditional.options import Options
from condrift.conditional.outcomes import compute_baseline
from condrift.conditional.pooling import PooledSample
from condrift.conditional.results import Carrier, Interface

_TIE_TOLERANCE = 1e-3  # of the statistic, whose sums are in single precision


class _RandomizedComparison(Comparison):
    """A comparison whose statistic is a log Bayes factor under redrawn labels."""

    _null: NullModel | None
    _pooled: PooledSample

    def _set_null(self, null: NullModel | None) -> None:
        self._null = null
        self.statistic = 0.0 if null is None else null.observed[0]
        self.score = self.statistic if self.overlap else math.nan

    def _draw_null(self, plan: DrawPlan) -> tuple[FloatArray, float, tuple[Interface, ...]]:
        def draw_scores(start: int, draw_count: int) -> FloatArray:
            if self._null is None:
                return np.zeros((1, draw_count))
            return self._null.draw_scores(plan.seed, start, draw_count, plan.workers)

        draws, pvalue = compute_sequential_pvalue(
            draw_scores,
            self.statistic - _TIE_TOLERANCE,
            plan.max_draws,
            plan.max_exceedances,
            expected_pvalue=0.15 * math.exp(-min(max(self.statistic, -1.5), 20)),
            min_pvalue=plan.min_pvalue,
        )
        if self._null is None:
            return draws[0], pvalue, (Interface("mean", self.score, 1.0),)
        if draws.shape[1] < plan.max_draws and pvalue > self.options.alpha:
            return draws[0], pvalue, ()  # too few draws to distinguish the interfaces
        scores = self._null.observed[1:]
        pvalues = adjust_westfall_young(scores, draws[1:], _TIE_TOLERANCE)
        interfaces = map(Interface, self._null.interfaces, scores, pvalues, strict=True)
        return draws[0], pvalue, tuple(interfaces)

    def _get_pooled_sample(self) -> PooledSample:
        return self._pooled


class AdjustedComparison(_RandomizedComparison):
    """The test of one numeric or binary outcome. `pooled` comes from `encode_outcome`."""

    def __init__(
        self, pooled: PooledSample, unsampled: UnsampledOutliers | None, options: Options
    ) -> None:
        self.options, self._pooled = options, pooled
        if pooled.clusters is None and len(distinct := merge_duplicates(pooled)) < len(pooled):
            copy_count = len(pooled) - len(distinct)
            self.notes = (
                f"{copy_count:,} copies of other rows were merged with them"
                if copy_count > 1
                else "one copy of another row was merged with it",
            )
            self._pooled = pooled = distinct
        sample = merge_rare_categories(pooled)
        is_shared, one_sided_feature = find_shared_categories(sample)
        sample = sample if is_shared is None else sample.take(is_shared.nonzero()[0])
        is_mixed = 0 < sample.batch_size < len(sample) >= parameters.MIN_POOLED_ROWS
        separation = find_separating_feature(sample) if is_mixed else Separation(None, False)
        feature, has_most_rows = separation.feature, sample.batch_size > pooled.batch_size / 2
        if one_sided_feature is not None and (feature is None or not has_most_rows):
            feature = one_sided_feature
        self.limiting_column = None if feature is None else pooled.schema.names[feature]
        is_mixed = is_mixed and not separation.is_disjoint
        self.fit = fit = self._fit_nuisance_models(sample) if is_mixed else None
        used_sizes = pooled.reference_size, pooled.batch_size
        if fit is None or fit.contrast_mass < parameters.MIN_CONTRAST_MASS:
            self._record_no_overlap(is_high_dimensional=is_mixed and fit is None and has_most_rows)
            return

        self._residuals, self._modifiers = compute_residuals(fit), build_effect_modifiers(fit)
        effects = Effects(fit, self._residuals, self._modifiers, unsampled, options.alpha)
        self._effects, self.effect = effects, effects.effect
        self.detectable_shift = effects.detectable_shift
        self.influential_rows = effects.influential_rows
        self.influential_reference_rows = effects.influential_reference_rows
        precision = fit.contrast_mass**2 / effects.contrast_variance
        self.overlap, self.uncovered = measure_overlap(fit, pooled, precision)
        in_reference = fit.sample.label == 0
        overlap_weights = fit.sample.apply_weights(fit.rows.propensity)[in_reference]
        baseline = compute_baseline(fit.sample.y[in_reference], overlap_weights)
        self._assess_power(
            effects.bounds,
            options.resolve_tolerance(self.effect.residual_sd, *baseline),
            used_sizes,
            is_high_dimensional=len(fit.sample.design.columns) > len(sample) / 4,
        )
        absorbed, uncovered = measure_absorbed_outcome(fit), measure_uncovered_outcome(fit, pooled)
        if absorbed > parameters.MAX_ABSORBED_OUTCOME or uncovered > MAX_UNCOVERED_FRACTION:
            self.is_reassurance_withheld = True
            self.blind_spot = self.blind_spot or (
                f"{max(absorbed, uncovered):.0%} of the outcome lies in rows that have too few "
                "similar rows to be compared with"
            )
        self._build_null(fit)

    def remove_level(self) -> AdjustedComparison:
        centered = copy(self)
        vars(centered).pop("drifted_segment", None)
        centered.options = replace(self.options, ignore_level=True)
        if self.fit is not None:
            centered._build_null(self.fit)
        return centered

    def find_carriers(self) -> tuple[Carrier, ...]:
        if self.fit is None:
            return ()
        carriers, segment = self._effects.find_carriers(), self.drifted_segment
        # A segment is listed if no tested subgroup describes the drift as well.
        if segment and segment.score > 2 * max(
            (carrier.score for carrier in carriers), default=0.0
        ):
            level = self.effect.mean_shift
            if not segment.shift.low < level.value < segment.shift.high:
                return (segment, *carriers)[: parameters.MAX_CARRIERS]
        return carriers

    def _find_drifted_segment(self) -> Carrier | None:
        if self.fit is None:
            return None
        arguments = self.fit, self._residuals, self._modifiers, self._effects, self.tolerance
        return find_drifted_segment(*arguments, ignore_level=self.options.ignore_level)

    def _fit_nuisance_models(self, sample: PooledSample) -> PooledFit | None:
        """Fit the models, and refit with blocks as clusters if rows are serially correlated."""
        fit = fit_with_missing_values(sample, fit_scale=self.options.scale)
        blocks: SerialBlocks | None = None
        for _ in range(parameters.BLOCK_REFITS if sample.clusters is None else 0):
            candidate = fit and find_serial_blocks(fit)
            if not candidate or (
                blocks and candidate.length < parameters.MIN_BLOCK_GROWTH * blocks.length
            ):
                break
            blocks, fit = (
                candidate,
                fit_nuisance_models(candidate.sample, fit_scale=self.options.scale),
            )
        if fit is None or blocks is None:
            return fit
        self._pooled = blocks.sample
        self.notes += (
            "rows are serially correlated in the order given, so blocks of about "
            f"{blocks.length:,} rows were treated as clusters; pass clusters= if they are known",
        )
        return fit._replace(variance_inflation=fit.variance_inflation * blocks.variance_inflation)

    def _build_null(self, fit: PooledFit) -> None:
        ignore_level, sample = self.options.ignore_level, fit.sample
        matrix = build_score_matrix(
            fit, self._residuals, self._modifiers, ignore_level=ignore_level
        )
        is_heteroscedastic = sample.weights is not None or (
            ignore_level and sample.family is not GAUSSIAN
        )
        self._set_null(
            matrix and RandomizationNull(fit, matrix, is_heteroscedastic=is_heteroscedastic)
        )

    def _record_no_overlap(self, *, is_high_dimensional: bool) -> None:
        self.fit, pooled = None, self._pooled
        self.overlap, self.uncovered, self.detectable_shift = 0.0, 1.0, math.inf
        y = pooled.y[pooled.label == 0]
        outcome = standardize_outcome(y)
        self.effect = build_unknown_effect(
            compute_robust_sd(outcome.values, outcome.min_sd) * outcome.unit
        )
        baseline = compute_baseline(y, np.ones(len(y)))
        tolerance = self.options.resolve_tolerance(self.effect.residual_sd, *baseline)
        bounds = DriftBounds(math.inf, math.inf, math.inf)
        self._assess_power(bounds, tolerance, (1, 1), is_high_dimensional=is_high_dimensional)
        self._set_null(None)


class MulticlassComparison(_RandomizedComparison):
    """The tests of each class against the rest, joined by the mean of their Bayes factors.

    The effect is that of the class with the most evidence. Any class can leave a blind spot.
    """

    def __init__(self, by_class: Mapping[Any, AdjustedComparison]) -> None:
        self._by_class = by_class
        self.outcome_class = max(by_class, key=lambda label: by_class[label].statistic)
        leading = by_class[self.outcome_class]
        vars(self).update({name: getattr(leading, name) for name in _COPIED_ATTRIBUTES})
        notes = dict.fromkeys(note for test in by_class.values() for note in test.notes)
        self.notes = tuple(notes)[:2]
        self.is_reference_in_sample = any(test.is_reference_in_sample for test in by_class.values())
        undecided = {label: test for label, test in by_class.items() if test.blind_spot}
        self.blind_spot, self.required_rows = leading.blind_spot, None
        if undecided and leading.overlap:
            label = max(undecided, key=lambda label: undecided[label].required_rows or math.inf)
            self.blind_spot = f"for class {label!r}, {undecided[label].blind_spot}"
            self.required_rows = undecided[label].required_rows
        nulls = [test._null for test in by_class.values() if test._null is not None]
        nulls = [null for null in nulls if null.interfaces == nulls[0].interfaces]
        self._set_null(MixtureNull(nulls) if nulls else None)

    @property
    def within_tolerance(self) -> bool:
        comparisons = self._by_class.values()
        return not self.is_reassurance_withheld and all(
            test.within_tolerance for test in comparisons
        )

    def remove_level(self) -> MulticlassComparison:
        centered = MulticlassComparison(
            {label: test.remove_level() for label, test in self._by_class.items()}
        )
        centered.sizes = self.sizes
        centered.outcome_type = self.outcome_type
        centered.omitted_rows = self.omitted_rows
        return centered

    def find_carriers(self) -> tuple[Carrier, ...]:
        carriers = [
            _add_class(carrier, label)
            for label, test in self._by_class.items()
            for carrier in test.find_carriers()
        ]
        return tuple(
            sorted(carriers, key=lambda carrier: -carrier.score)[: parameters.MAX_CARRIERS]
        )

    def _find_drifted_segment(self) -> Carrier | None:
        segments = [
            _add_class(test.drifted_segment, label)
            for label, test in self._by_class.items()
            if test.drifted_segment
        ]
        return max(segments, key=lambda segment: segment.score, default=None)


_COPIED_ATTRIBUTES = (
    "options",
    "effect",
    "overlap",
    "uncovered",
    "detectable_shift",
    "limiting_column",
    "tolerance",
    "_pooled",
)


def _add_class(carrier: Carrier, label: Any) -> Carrier:
    return replace(carrier, name=f"class {label!r} where {carrier.name}")
