"""The source and the target as one stacked sample."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from condrift._stats.clusters import compact_codes
from condrift._typing import BoolArray, FloatArray, IntArray, NanPolicy
from condrift._validation.dataset import (
    Dataset,
    OmittedRows,
    find_incomplete_rows,
    require_complete_rows,
)
from condrift._validation.features import Column, Features, Schema, concatenate_features
from condrift._validation.parameters import NAN_POLICIES, check_choice

MIN_ROWS = 10  # per sample


@dataclass(frozen=True)
class Samples:
    """The rows of the source, followed by those of the target."""

    schema: Schema
    feature_values: FloatArray  # (features, rows)
    values: FloatArray  # losses or outcomes
    source_count: int
    sample_weight: FloatArray
    clusters: IntArray | None  # no code occurs in both samples
    row_indices: IntArray  # in the concatenated arguments, before any row was dropped
    omitted_rows: tuple[OmittedRows, OmittedRows]

    @classmethod
    def from_datasets(
        cls,
        source: Dataset,
        target: Dataset,
        nan_policy: NanPolicy,
        outcome_name: str,
        min_target_rows: int = MIN_ROWS,
    ) -> Self:
        """Apply `nan_policy` and stack."""
        check_choice("nan_policy", nan_policy, NAN_POLICIES)
        omitted_masks = [find_incomplete_rows(dataset, nan_policy) for dataset in (source, target)]
        source = require_complete_rows(
            source, "source", nan_policy, min_rows=MIN_ROWS, outcome_name=outcome_name
        )
        target = require_complete_rows(
            target, "target", nan_policy, min_rows=min_target_rows, outcome_name=outcome_name
        )
        clusters = None
        if source.clusters is not None or target.clusters is not None:
            source_codes = _get_cluster_codes(source, "source")
            target_codes = _get_cluster_codes(target, "target") + source_codes.max() + 1
            clusters = np.concatenate([source_codes, target_codes])
        features = concatenate_features(
            [replace(dataset.features, native=None) for dataset in (source, target)]
        )
        return cls(
            features.schema,
            np.ascontiguousarray(features.values.T),
            np.concatenate([source.y, target.y]),
            len(source),
            np.concatenate([_get_relative_weights(source), _get_relative_weights(target)]),
            clusters,
            np.flatnonzero(~np.concatenate(omitted_masks)),
            (source.omitted_rows, target.omitted_rows),
        )

    def __len__(self) -> int:
        return len(self.values)

    @property
    def target_count(self) -> int:
        return len(self) - self.source_count

    @property
    def source(self) -> slice:
        return slice(0, self.source_count)

    @property
    def target(self) -> slice:
        return slice(self.source_count, len(self))

    @cached_property
    def labels(self) -> FloatArray:
        """0 for a source row and 1 for a target row."""
        return np.repeat([0.0, 1.0], [self.source_count, self.target_count])

    @cached_property
    def masses(self) -> FloatArray:
        """`sample_weight`, normalized to sum to 1 in each sample."""
        sample_weights = (self.sample_weight[self.source], self.sample_weight[self.target])
        return np.concatenate([weights / weights.sum() for weights in sample_weights])

    @cached_property
    def fit_weights(self) -> FloatArray:
        """`sample_weight`, normalized to sum to Kish's effective size in each sample."""
        sample_masses = (self.masses[self.source], self.masses[self.target])
        return np.concatenate([masses / masses.dot(masses) for masses in sample_masses])

    def take_rows(self, is_kept: BoolArray) -> Samples:
        return replace(
            self,
            feature_values=self.feature_values.compress(is_kept, axis=1),
            values=self.values[is_kept],
            source_count=int(is_kept[self.source].sum()),
            sample_weight=self.sample_weight[is_kept],
            clusters=None if self.clusters is None else self.clusters[is_kept],
            row_indices=self.row_indices[is_kept],
        )

    def can_cross_fit(self, min_target_rows: int) -> bool:
        """Return whether there are enough rows, and at least two clusters in each sample."""
        if self.source_count < MIN_ROWS or self.target_count < min_target_rows:
            return False
        return self.clusters is None or all(
            np.ptp(self.clusters[selection]) > 0 for selection in (self.source, self.target)
        )

    def get_cluster_codes(self, selection: slice | IntArray) -> IntArray | None:
        """Return consecutive cluster codes of `selection`, or None if rows are independent."""
        return None if self.clusters is None else compact_codes(self.clusters[selection])


def append_log_exposure(dataset: Dataset) -> Dataset:
    """Return `dataset` with any log exposure as a feature, on which the expected loss depends."""
    if dataset.exposure is None:
        return dataset
    features = dataset.features
    schema = replace(features.schema, columns=(*features.schema.columns, Column("exposure")))
    values = np.column_stack([features.values, np.log(dataset.exposure)])
    return replace(dataset, features=Features(values, schema))


def _get_cluster_codes(dataset: Dataset, subject: str) -> IntArray:
    if dataset.clusters is None:
        return np.arange(len(dataset))
    if np.ptp(dataset.clusters) == 0:
        raise ValueError(f"{subject}: all rows are in one cluster; an interval needs at least 2")
    return dataset.clusters


def _get_relative_weights(dataset: Dataset) -> FloatArray:
    weights = dataset.sample_weight
    return np.ones(len(dataset)) if weights is None else weights / weights.max()
