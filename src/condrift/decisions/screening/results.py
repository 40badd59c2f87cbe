"""Result types of `screen`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from condrift._formatting import Record, Serializable, Tabular, format_sentence, suggest_name
from condrift._stats.pvalues import CORRECTIONS, Correction
from condrift._typing import BoolArray, FloatArray

type BatchVerdict = Literal[
    "no_drift", "input_shift", "level_shift", "conditional_drift", "inconclusive", "failed"
]


@dataclass(frozen=True, slots=True)
class Batch(Serializable):
    """The result for one batch. All estimates are NaN if the batch failed.

    Attributes
    ----------
    name, rows
        The label in `groups`, and the number of rows tested.
    score, pvalue, adjusted_pvalue, n_resamples
        The conditional test. `score` is NaN without overlap. `adjusted_pvalue` is corrected for
        the number of batches.
    mean_shift, mean_shift_low, mean_shift_high
        Batch mean minus reference mean at equal inputs, in units of y, and its interval.
    scale_ratio, overlap, detectable_shift
        As in `CDDResult`.
    input_score, input_pvalue
        The test of P(x).
    harm
        The leave-one-batch-out change in error; NaN unless the rule is `Harm`.
    verdict, accepted, reason
        A verdict of `Diagnosis` or "failed"; whether to train on the batch; and why.
    tolerance
        The mean shift that matters, in units of y.
    required_rows
        If inconclusive, the rows in both the reference and the batch that would decide, or None.
    omitted_rows
        The number of rows left out for a missing value or a `sample_weight` of 0.
    influential_rows
        The few rows that decide `mean_shift`, if any, as indices into the rows given to `screen`.
    notes
        What was omitted, merged or treated as dependent. Like `reason`, they count row indices
        from the first row of the batch.
    """

    name: Any
    rows: int
    score: float = math.nan
    pvalue: float = math.nan
    adjusted_pvalue: float = math.nan
    n_resamples: int = 0
    mean_shift: float = math.nan
    mean_shift_low: float = math.nan
    mean_shift_high: float = math.nan
    scale_ratio: float = math.nan
    overlap: float = math.nan
    detectable_shift: float = math.nan
    input_score: float = math.nan
    input_pvalue: float = math.nan
    harm: float = math.nan
    verdict: BatchVerdict = "failed"
    accepted: bool = False
    reason: str = ""
    tolerance: float = math.nan
    required_rows: int | None = None
    omitted_rows: int = 0
    influential_rows: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def failed(self) -> bool:
        return self.verdict == "failed"

    @property
    def has_score(self) -> bool:
        """False if the batch failed or has no overlap with the reference."""
        return not math.isnan(self.score)

    def __str__(self) -> str:
        decision = "accepted" if self.accepted else "not accepted"
        summary = f"{self.name!r}: {self.verdict}, {decision}. {self.reason}"
        return " ".join([summary, *map(format_sentence, self.notes)])


@dataclass(frozen=True, eq=False, repr=False)
class Screening(Tabular, Serializable):
    """The batches in increasing order of score, then those without overlap, then failed ones.

    Every array except `mask` is in that order. `screening[name]` returns one `Batch`.

    Attributes
    ----------
    required_target_rows
        If the target is too small to show equivalence, the rows that it needs; otherwise None.
    notes
        Sentences about the screening as a whole: a target that is too small, and omitted rows.
    """

    batches: tuple[Batch, ...]
    alpha: float
    correction: Correction
    required_target_rows: int | None
    notes: tuple[str, ...]
    _mask: BoolArray

    _row_type = Batch

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.batches)

    def __contains__(self, name: object) -> bool:
        return name in self.batches if isinstance(name, Batch) else name in self._batch_by_name

    def __getitem__(self, name: object) -> Batch:
        if name not in self._batch_by_name:
            raise KeyError(f"no batch is named {name!r}. {suggest_name(name, self.names)}")
        return self._batch_by_name[name]

    @property
    def names(self) -> tuple[Any, ...]:
        return tuple(batch.name for batch in self)

    @property
    def verdicts(self) -> tuple[BatchVerdict, ...]:
        return tuple(batch.verdict for batch in self)

    @property
    def scores(self) -> FloatArray:
        return np.array([batch.score for batch in self])

    @property
    def pvalues(self) -> FloatArray:
        return np.array([batch.pvalue for batch in self])

    @property
    def adjusted_pvalues(self) -> FloatArray:
        return np.array([batch.adjusted_pvalue for batch in self])

    @property
    def accepted(self) -> BoolArray:
        return np.array([batch.accepted for batch in self], dtype=bool)

    @property
    def mask(self) -> BoolArray:
        """For each source row, whether it was tested and its batch was accepted."""
        return self._mask.copy()

    @cached_property
    def _batch_by_name(self) -> dict[object, Batch]:
        return {batch.name: batch for batch in self}

    def _get_rows(self) -> tuple[Batch, ...]:
        return self.batches

    def _format_summary(self) -> str:
        row_count = sum(batch.rows for batch in self if batch.accepted)
        failed_count = sum(batch.failed for batch in self)
        headline = (
            f"{self.accepted.sum():,} of {len(self):,} batches accepted ({row_count:,} rows)"
            f"{f', {failed_count:,} failed' if failed_count else ''}; "
            f"alpha {self.alpha:g}, {CORRECTIONS[self.correction]} adjustment"
        )
        return "\n".join([headline, *self.notes])

    def _get_display_records(self) -> list[Record]:
        return [
            {
                "batch": str(batch.name),
                "rows": batch.rows,
                "score": round(batch.score, 2),
                "p": batch.pvalue,
                "adjusted p": batch.adjusted_pvalue,
                "shift": batch.mean_shift,
                "overlap": round(batch.overlap, 2),
                "verdict": batch.verdict,
                "accepted": batch.accepted,
                "reason": batch.reason,
            }
            for batch in self.sort_for_display()
        ]

    def sort_for_display(self) -> list[Batch]:
        """Return accepted batches first; inconclusive ones, whose scores are low, near the end."""
        return sorted(
            self,
            key=lambda batch: (not batch.accepted, batch.failed, batch.verdict == "inconclusive"),
        )
