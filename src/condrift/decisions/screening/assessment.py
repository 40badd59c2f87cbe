"""The test of one batch, and its verdict after the adjustment for multiple testing."""

import math
from dataclasses import replace
from functools import cache
from statistics import NormalDist
from typing import Any

from condrift._formatting import format_sentence
from condrift._stats.seeding import derive_seed
from condrift._validation.dataset import Dataset
from condrift.conditional import CDD, CDDResult, Diagnosis
from condrift.decisions.screening.results import Batch, BatchVerdict

WITHIN_TOLERANCE_CLAUSE = "any drift is shown to lie within the tolerance"


def assess_batch(name: Any, dataset: Dataset, *, cdd: CDD, seed: int, max_resamples: int) -> Batch:
    """Test one batch. The result depends on `name`, `dataset` and `seed`, not on other batches."""
    seed = derive_seed(seed, str(name))
    try:
        comparison = cdd.compare_batch(dataset, subject=f"batch {name!r}")
        result = comparison.test_sequentially(seed, max_resamples)
        diagnosis = comparison.diagnose(result, seed)
    except ValueError as error:
        return Batch(name, len(dataset), reason=format_sentence(str(error)))
    verdict, reason, required_rows = _require_mean_equivalence(diagnosis, cdd)
    is_drift_free = verdict in ("no_drift", "input_shift")
    if diagnosis.within_tolerance and not is_drift_free:
        reason, required_rows = f"{WITHIN_TOLERANCE_CLAUSE} ({reason})", None
    shift = result.effect.mean_shift
    return Batch(
        name,
        result.batch_rows,
        score=result.score,
        pvalue=result.pvalue,
        n_resamples=len(result.null_distribution),
        mean_shift=shift.value,
        mean_shift_low=shift.low,
        mean_shift_high=shift.high,
        scale_ratio=result.effect.scale_ratio.value,
        overlap=result.overlap,
        detectable_shift=result.detectable_shift,
        input_score=diagnosis.inputs.score,
        input_pvalue=diagnosis.inputs.pvalue,
        verdict=verdict,
        accepted=bool(is_drift_free or diagnosis.within_tolerance),
        reason=format_sentence(reason),
        tolerance=result.tolerance,
        required_rows=required_rows,
        omitted_rows=result.omitted_rows.count,
        influential_rows=result.influential_rows,
        notes=result.notes,
    )


def apply_adjusted_pvalue(batch: Batch, adjusted_pvalue: float, alpha: float) -> Batch:
    """Withdraw a drift verdict whose `adjusted_pvalue` exceeds `alpha`. `accepted` is unchanged."""
    verdict, reason = batch.verdict, batch.reason
    if batch.pvalue <= alpha < adjusted_pvalue:
        if batch.accepted:
            verdict = "input_shift" if batch.input_pvalue <= alpha else "no_drift"
            reason = format_sentence(WITHIN_TOLERANCE_CLAUSE)
        else:
            verdict = "inconclusive"
            reason = "The p-value is significant only without the adjustment for multiple testing."
    return replace(batch, adjusted_pvalue=adjusted_pvalue, verdict=verdict, reason=reason)


def _require_mean_equivalence(
    diagnosis: Diagnosis, cdd: CDD
) -> tuple[BatchVerdict, str, int | None]:
    """Return the verdict, its reason and the required rows.

    A batch without detected drift is inconclusive unless two one-sided tests (Schuirmann, 1987)
    bound its mean shift within the tolerance.
    """
    result, options = diagnosis.conditional, cdd.options
    is_drift_free = diagnosis.verdict in ("no_drift", "input_shift")
    if is_drift_free and not (options.ignore_level or diagnosis.within_tolerance):
        shift, factor = result.effect.mean_shift, _compute_one_sided_factor(options.alpha)
        shift_bound = max(
            abs(shift.value + factor * (limit - shift.value)) for limit in (shift.low, shift.high)
        )
        if not shift_bound <= result.tolerance:
            reason = (
                f"no drift was found, but the mean shift of {shift} is not shown to lie within "
                f"the tolerance of {result.tolerance:.3g}"
            )
            return "inconclusive", reason, _estimate_required_rows(result, shift_bound)
    return diagnosis.verdict, diagnosis.reason, diagnosis.required_rows


@cache
def _compute_one_sided_factor(alpha: float) -> float:
    """Return the ratio of the one-sided to the two-sided normal critical value."""
    return max(NormalDist().inv_cdf(1 - alpha) / NormalDist().inv_cdf(1 - alpha / 2), 0.0)


def _estimate_required_rows(result: CDDResult, bound: float) -> int | None:
    """Return the rows per sample that would bring `bound` to the tolerance at the same shift."""
    shift = abs(result.effect.mean_shift.value)
    if not shift < result.tolerance < bound < math.inf:
        return None
    harmonic_mean = 2 / (1 / result.reference_rows + 1 / result.batch_rows)
    return math.ceil(harmonic_mean * ((bound - shift) / (result.tolerance - shift)) ** 2)
