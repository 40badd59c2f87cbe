"""`screen`: validate, test each batch, adjust the p-values, rank, and apply the rule."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median_high

import numpy as np
from numpy.typing import ArrayLike

from condrift._stats.pvalues import CORRECTIONS, Correction, adjust_pvalues
from condrift._typing import BoolArray, IntArray, Seed, Table
from condrift._validation.dataset import Dataset, check_matches_reference, find_incomplete_rows
from condrift._validation.frames import check_index_alignment
from condrift._validation.labels import Groups, encode_labels, split_rows_by_group
from condrift._validation.parameters import (
    MAX_DRAWS,
    check_choice,
    check_integer,
    check_workers,
    resolve_seed,
)
from condrift.conditional import CDD, copy_fitted_cdd
from condrift.decisions.screening.assessment import apply_adjusted_pvalue, assess_batch
from condrift.decisions.screening.leave_one_out import Harm
from condrift.decisions.screening.parallel import map_batches
from condrift.decisions.screening.results import Batch, Screening
from condrift.decisions.screening.rules import Rule


def screen(
    cdd: CDD,
    X: Table,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    offset: ArrayLike | None = None,
    clusters: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    rule: Rule | None = None,
    correction: Correction = "bh",
    max_resamples: int = 99_999,
    workers: int | None = None,
    progress: Callable[[int, int], object] | None = None,
    rng: Seed = None,
) -> Screening:
    """Test each batch of source rows against a fitted `cdd`, and select the batches to train on.

    By default a batch is accepted on evidence of equivalence to the reference, at the `alpha`
    and the tolerance of `cdd`. A batch that cannot be tested gets the verdict "failed" and does
    not affect the others.

    Parameters
    ----------
    cdd
        A `CDD` fitted on the target.
    X, y
        The source rows, of shapes (rows, features) and (rows,).
    groups
        The batch label of each row, of shape (rows,).
    offset, clusters, sample_weight, exposure
        As in `CDD.test`, with one entry per row.
    rule
        `Lowest`, `Threshold`, `Cascade` or `Harm`, in place of the default criterion.
    correction
        "bh" (Benjamini-Hochberg) or "holm". Adjusted p-values affect verdicts, not acceptance.
    max_resamples
        The limit of sequential resampling. No p-value is below 1 / (1 + `max_resamples`).
    workers
        The number of joblib workers. By default, that of `joblib.parallel_config`.
    progress
        Called as `progress(completed_count, batch_count)` after each batch.
    rng
        A seed or generator. Each batch derives its own seed from it and from the batch label.

    Returns
    -------
    Screening
        One `Batch` per label, ranked by score, and the `mask` of the rows to train on.

    References
    ----------
    Besag and Clifford (1991). Sequential Monte Carlo p-values. Biometrika 78(2).
    """
    cdd = copy_fitted_cdd(cdd)
    alpha, nan_policy = cdd.options.alpha, cdd.options.nan_policy
    if rule is not None and not isinstance(rule, Rule):
        raise TypeError(f"rule must be None, Lowest, Threshold, Cascade or Harm; got {rule!r}")
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function of (done, total); got {progress!r}")
    check_choice("correction", correction, CORRECTIONS)
    max_resamples = check_integer("max_resamples", max_resamples, 1, MAX_DRAWS)
    if 1 / (max_resamples + 1) > alpha:
        raise ValueError(
            f"max_resamples={max_resamples:,} gives no p-value as low as alpha={alpha:g}; "
            "increase either"
        )
    workers = None if workers is None else check_workers(workers)
    seed = resolve_seed(rng)
    check_index_alignment("sources", X=X, y=y, groups=groups)
    source = cdd.read_batch(
        X,
        y,
        "sources",
        offset=offset,
        clusters=clusters,
        sample_weight=sample_weight,
        exposure=exposure,
    )
    if len(source) == 0:
        raise ValueError("the sources have no rows")
    check_matches_reference(source, cdd.reference, "the sources")
    partition = split_rows_by_group(
        groups, "groups", len(source), allow_missing=nan_policy == "omit"
    )

    assess_dataset = partial(assess_batch, cdd=cdd, seed=seed, max_resamples=max_resamples)
    datasets = (_take_batch(source, indices, cdd.reference) for indices in partition.row_indices)
    results = map_batches(
        assess_dataset, zip(partition.labels, datasets, strict=True), len(source), workers
    )
    batches: list[Batch] = []
    for batch, indices in zip(results, partition.row_indices, strict=True):
        if batch.influential_rows:
            batch = replace(
                batch, influential_rows=tuple(indices.take(batch.influential_rows).tolist())
            )
        batches.append(batch)
        if progress is not None:
            progress(len(batches), len(partition.labels))

    adjusted_pvalues = adjust_pvalues(np.array([batch.pvalue for batch in batches]), correction)
    for index, adjusted_pvalue in enumerate(adjusted_pvalues.tolist()):
        batches[index] = apply_adjusted_pvalue(batches[index], adjusted_pvalue, alpha)
    is_complete = ~find_incomplete_rows(source, nan_policy)
    if isinstance(rule, Harm):
        _assign_harms(batches, rule, cdd, source, partition, is_complete, seed)
    ranking = sorted(range(len(batches)), key=lambda index: _get_rank_key(batches[index]))
    for rank, index in enumerate(ranking):
        if rule is not None and batches[index].has_score:
            is_batch_accepted, reason = rule.decide_batch(batches[index], rank)
            batches[index] = replace(batches[index], accepted=is_batch_accepted, reason=reason)
    # The last element serves the code -1 of a missing label.
    is_accepted = np.array([*(batch.accepted for batch in batches), False])
    mask = is_accepted[partition.codes] & is_complete
    ranked_batches = [batches[index] for index in ranking]
    required_rows = None if rule else _report_small_target(ranked_batches, len(cdd.reference))
    notes = _build_notes(ranked_batches, required_rows, cdd.reference, partition)
    return Screening(tuple(ranked_batches), alpha, correction, required_rows, notes, mask)


def _take_batch(source: Dataset, indices: IntArray, reference: Dataset) -> Dataset:
    """Return the rows at `indices`, with clusters and classes coded as if read alone."""
    dataset = source.take(indices)
    if dataset.clusters is not None:
        labels = np.where(dataset.clusters < 0, np.nan, dataset.clusters)
        dataset = replace(dataset, clusters=encode_labels(labels, "clusters", len(dataset))[0])
    if source.classes and reference.classes and len(source.classes) > len(reference.classes):
        codes = np.union1d(np.arange(len(reference.classes)), dataset.y[~np.isnan(dataset.y)])
        y = np.where(np.isnan(dataset.y), np.nan, codes.searchsorted(dataset.y))
        dataset = replace(dataset, y=y, classes=tuple(source.classes[int(code)] for code in codes))
    return dataset


def _report_small_target(batches: list[Batch], target_size: int) -> int | None:
    """Return the rows that the target needs, if its size leaves most batches undecided.

    The reason of each such batch is then shortened, because `Screening.notes` gives it once.
    """
    # `required_rows` is a harmonic mean of both sizes, which cannot exceed twice the target's.
    required_by_index = {
        index: batch.required_rows
        for index, batch in enumerate(batches)
        if batch.required_rows
        and not batch.influential_rows
        and target_size < batch.required_rows
        and target_size < max(batch.rows, batch.required_rows / 2)
    }
    if len(required_by_index) <= sum(batch.accepted for batch in batches):
        return None
    for index in required_by_index:
        batches[index] = replace(batches[index], reason="Too few rows to show equivalence.")
    return median_high(required_by_index.values())


def _build_notes(
    batches: list[Batch], required_target_rows: int | None, reference: Dataset, partition: Groups
) -> tuple[str, ...]:
    notes = []
    if required_target_rows is not None:
        notes.append(
            f"The target's {len(reference):,} rows are too few to show equivalence: about "
            f"{required_target_rows:,} rows in both the target and a batch would decide. To borrow "
            "from these batches anyway, use transfer (TransferRegressor or TransferClassifier)."
        )
    if reference.omitted_rows:
        notes.append(f"Target: {reference.omitted_rows}.")
    count_by_cause = {
        "incomplete or zero weight": sum(batch.omitted_rows for batch in batches),
        "no label in groups": int(np.count_nonzero(partition.codes < 0)),
    }
    if omitted_count := sum(count_by_cause.values()):
        details = ", ".join(f"{cause}: {size:,}" for cause, size in count_by_cause.items() if size)
        noun = "row" if omitted_count == 1 else "rows"
        notes.append(f"Sources: {omitted_count:,} {noun} omitted ({details}).")
    return tuple(notes)


def _get_rank_key(batch: Batch) -> tuple[bool, float]:
    return batch.failed, batch.score if batch.has_score else math.inf


def _assign_harms(
    batches: list[Batch],
    rule: Harm,
    cdd: CDD,
    source: Dataset,
    partition: Groups,
    is_complete: BoolArray,
    seed: int,
) -> None:
    """Set `harm` on each batch that has a score. Other batches are not trained on."""
    scored_indices = [index for index, batch in enumerate(batches) if batch.has_score]
    if scored_indices:
        row_indices = (partition.row_indices[index] for index in scored_indices)
        datasets = [source.take(indices[is_complete[indices]]) for indices in row_indices]
        for index, harm in zip(
            scored_indices, rule.compute_harms(cdd, datasets, seed), strict=True
        ):
            batches[index] = replace(batches[index], harm=float(harm))
