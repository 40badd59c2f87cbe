"""The reference of a monitor: the fitted test, and the model's errors on its rows."""

import hashlib
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from condrift._stats.clusters import compact_codes, estimate_intraclass_correlation
from condrift._stats.families import FAMILY_BY_OUTCOME_TYPE
from condrift._stats.seeding import derive_seed, hash_rows
from condrift._typing import BitArray, FloatArray
from condrift._validation.dataset import Dataset
from condrift._validation.features import Features
from condrift.conditional import CDD, Comparison, compute_baseline, copy_fitted_cdd
from condrift.decisions.monitoring.baseline import BaselineModel
from condrift.decisions.monitoring.corrections import (
    compute_losses,
    compute_residuals,
    encode_outputs,
    get_exposures,
    get_rate_weights,
    get_weights,
)
from condrift.decisions.monitoring.residuals import Residuals, find_gross_outliers
from condrift.decisions.monitoring.segments import ReferenceSupport
from condrift.risk import estimate_risk_ratio

RELATIVE_ROUNDING = 1e-8  # of the predictions; smaller residuals are rounding errors
MAX_COLLISION_PROBABILITY = 1e-4  # that two independent batches are equal
MIN_EXCLUSION_UNCOVERED = 0.9  # fraction of rows without overlap from which a column is excluded
MAX_EXCLUDED_COLUMNS = 4
MIN_LOSS_SAMPLE_UNITS, MAX_LOSS_SAMPLE_ROWS = 10, 10_000  # for the expected loss
LOSS_FOLD_COUNT = 5
MIN_HALF_ROWS = 10  # on each side of a column's median, to test its effect


class Digest(NamedTuple):
    """Hashes of a batch's content. 0 stands for an unknown or absent part."""

    inputs: int = 0
    rows: int = 0


class ReducedComparison(NamedTuple):
    """A comparison without the columns that leave no overlap."""

    comparison: Comparison
    columns: tuple[str, ...]
    is_confounded: bool  # the outcome depends on one of `columns` in the reference


class Reference:
    """A fitted `CDD`, with what the monitor derives from its rows."""

    def __init__(self, cdd: CDD) -> None:
        self.cdd = cdd = copy_fitted_cdd(cdd)
        self.dataset = dataset = cdd.reference
        self.outcome_type: str = cdd.outcome_type_
        if dataset.exposure is not None and dataset.y.mean() > 0:
            self.outcome_type = "count"  # only a factor corrects every exposure alike
        self.has_model: bool = cdd.options.prefit
        self.unit_count = count_units(dataset)
        self.support = ReferenceSupport(dataset.features)
        self._baseline: BaselineModel | None = None
        if self.has_model:
            self.predictions = self.predict_means(dataset)
        else:
            output_count = len(dataset.classes or ()) if self.outcome_type == "multiclass" else 1
            self._baseline = BaselineModel(dataset, self.outcome_type, output_count, cdd.seed)
            self.predictions = self._baseline.reference_predictions
        losses = compute_losses(dataset.y, self.predictions, self.outcome_type)
        self.loss = compute_mean(losses, dataset)
        self._loss_sample: Dataset | None = None
        if math.isfinite(self.loss) and self.unit_count >= MIN_LOSS_SAMPLE_UNITS:
            self._loss_sample = _build_loss_dataset(dataset, losses, cdd.seed)

        residuals = compute_residuals(dataset, self.predictions)
        is_inlier = ~find_gross_outliers(residuals[:, 0], 0.0) | self.has_classes
        max_residual = float(np.abs(residuals[is_inlier]).max())
        self.outlier_limit = math.inf if self.has_classes else 2 * max_residual
        scale = max_residual or 1.0
        self._residual_sds = sds = scale * np.std(residuals[is_inlier] / scale, axis=0)
        rates = encode_outputs(dataset, residuals.shape[1]) / get_exposures(dataset)[:, None]
        self.tolerances = [  # of each output, in units of y
            cdd.options.resolve_tolerance(
                sd or 1.0, *compute_baseline(y, get_rate_weights(dataset))
            )[0]
            for sd, y in zip(sds.tolist(), rates.T, strict=True)
        ]
        self.tolerance_in_sds = float(min(self.tolerances / np.where(sds, sds, 1.0)))
        self._has_whole_outcomes = not (dataset.y % 1).any()
        self._correlation = 0.0
        if dataset.clusters is not None:
            centered = (residuals[is_inlier] - residuals[is_inlier].mean(axis=0)) / scale
            clusters = compact_codes(dataset.clusters[is_inlier])
            self._correlation = max(
                estimate_intraclass_correlation(output, clusters) for output in centered.T
            )
        self.residuals = self.build_residuals(dataset, self.predictions)

        copy_counts = np.unique_counts(self._hash_rows(dataset.features, dataset.y)).counts
        self._collision_probability = (copy_counts @ (copy_counts - 1) + 1) / len(dataset) ** 2
        self._reduced_tests: dict[tuple[int, ...], tuple[CDD, bool]] = {}

    @property
    def has_classes(self) -> bool:
        return self.outcome_type in ("binary", "multiclass")

    def predict_means(self, dataset: Dataset) -> FloatArray:
        """Return the uncorrected predictions, with shape (rows, outputs)."""
        if self._baseline is not None:
            return self._baseline.predict_means(dataset)
        return self.cdd.predict_dataset(dataset).reshape(len(dataset), -1)

    def build_residuals(self, dataset: Dataset, predictions: FloatArray) -> list[Residuals]:
        """Return the residuals of each output of `predictions`."""
        min_sds = self._residual_sds
        if self.outcome_type != "continuous":
            variances = FAMILY_BY_OUTCOME_TYPE[self.outcome_type].variance(predictions)
            variances = variances.mean(axis=0).clip(0)
            min_sds = np.sqrt(variances / np.mean(np.square(get_exposures(dataset))))
            if not self._has_whole_outcomes:  # amounts have no natural unit of dispersion
                min_sds = np.minimum(min_sds, self._residual_sds)
        min_sds = min_sds.clip(RELATIVE_ROUNDING * np.abs(predictions).max())
        weights, outputs = get_rate_weights(dataset), compute_residuals(dataset, predictions).T
        return [
            replace(self.build_row_values(dataset, values), weights=weights, min_sd=float(min_sd))
            for values, min_sd in zip(outputs, min_sds, strict=True)
        ]

    def build_row_values(self, dataset: Dataset, values: FloatArray) -> Residuals:
        """Return `values`, one per row of `dataset`, with its weights and clusters."""
        weights, clusters = get_weights(dataset), dataset.clusters
        return Residuals(values, weights, clusters, 0.0, self._correlation, self.unit_count)

    def estimate_expected_loss(self, dataset: Dataset, seed: int) -> float:
        """Return the loss at the inputs of `dataset` if P(y | x) is unchanged; NaN if unknown."""
        if self._loss_sample is None or len(dataset) == 1:  # one row does not justify the fit
            return math.nan
        target = _build_loss_dataset(dataset, dataset.y, seed)
        if not get_weights(target).any():
            return math.nan
        # The subsample's own error cancels in the ratio.
        return self.loss * estimate_risk_ratio(self._loss_sample, target, seed, LOSS_FOLD_COUNT)

    def compute_digest(self, dataset: Dataset, *, has_outcomes: bool = True) -> Digest:
        """Return the hashes of `dataset`. They ignore row order if reference rows are distinct."""

        def combine_hashes(hashes: BitArray) -> int:
            content = np.sort(hashes) if self.is_identifiable(1) else hashes
            return int.from_bytes(hashlib.blake2b(content.data, digest_size=6).digest()) + 1

        inputs = combine_hashes(self._hash_rows(dataset.features))
        if not has_outcomes:
            return Digest(inputs)
        arrays = [dataset.y, dataset.offset, dataset.sample_weight, dataset.exposure]
        if dataset.clusters is not None:  # the codes depend on the row order; the sizes do not
            arrays.append(np.bincount(dataset.clusters)[dataset.clusters].astype(np.float64))
        columns = np.column_stack([array for array in arrays if array is not None]).T
        return Digest(inputs, combine_hashes(self._hash_rows(dataset.features, *columns)))

    def is_identifiable(self, row_count: int) -> bool:
        """Return whether two equal batches of `row_count` rows must be copies of each other."""
        return bool(self._collision_probability**row_count <= MAX_COLLISION_PROBABILITY)

    def compare_without_limiting_columns(
        self, dataset: Dataset, comparison: Comparison
    ) -> ReducedComparison | None:
        """Repeat `comparison` without the columns that leave no overlap, if there are any."""
        names, is_confounded = dataset.features.schema.names, False
        exclusions: tuple[int, ...] = ()
        while comparison.uncovered >= MIN_EXCLUSION_UNCOVERED:
            if comparison.limiting_column not in names or len(exclusions) == MAX_EXCLUDED_COLUMNS:
                return None
            exclusions = (*exclusions, names.index(comparison.limiting_column))
            if exclusions not in self._reduced_tests:
                self._reduced_tests[exclusions] = self._fit_reduced_test(exclusions)
            cdd, has_effect = self._reduced_tests[exclusions]
            is_confounded |= has_effect
            comparison = cdd.compare_batch(_clear_columns(dataset, exclusions))
        columns = tuple(names[index] for index in exclusions)
        return ReducedComparison(comparison, columns, is_confounded) if exclusions else None

    def _fit_reduced_test(self, exclusions: tuple[int, ...]) -> tuple[CDD, bool]:
        """Return the test without `exclusions`, and whether y depends on the last of them.

        That dependence is tested between the reference's rows on either side of the median.
        """
        seed, reduced = self.cdd.seed, _clear_columns(self.dataset, exclusions)

        def fit_test(dataset: Dataset) -> CDD:
            overrides = {} if self.cdd.is_published else {"outcome_type": self.cdd.outcome_type_}
            return self.cdd.unfitted(surface="linear", **overrides).fit_dataset(dataset, seed)

        values = np.nan_to_num(self.dataset.features.values[:, exclusions[-1]])
        median = np.median(values)
        is_low = min(values < median, values <= median, key=lambda mask: abs(mask.mean() - 0.5))
        has_effect = False
        if min(is_low.sum(), (~is_low).sum()) >= MIN_HALF_ROWS:
            comparison = fit_test(reduced.take(is_low)).compare_batch(reduced.take(~is_low))
            is_significant = comparison.test(seed).pvalue <= self.cdd.options.alpha
            has_effect = is_significant and not comparison.within_tolerance
        return fit_test(reduced), has_effect

    def _hash_rows(self, features: Features, *arrays: FloatArray) -> BitArray:
        """Hash categories by their text, since the codes of new ones depend on the row order."""
        columns = list(features.values.T)
        for index, reference_column in enumerate(self.dataset.features.schema.columns):
            known_count = len(reference_column.categories or ())
            if new_labels := (features.schema.columns[index].categories or ())[known_count:]:
                keys = [*range(known_count), *(derive_seed(0, label) for label in new_labels)]
                columns[index] = np.array(keys, np.float64)[columns[index].astype(np.int64)]
        return hash_rows(np.array([*columns, *arrays]))


def count_units(dataset: Dataset) -> int:
    """Return the number of clusters, or of rows if there are none."""
    return len(dataset) if dataset.clusters is None else len(np.unique(dataset.clusters))


def compute_mean(values: FloatArray, dataset: Dataset) -> float:
    """Return the mean of `values`, weighted by the `sample_weight` of `dataset`."""
    with np.errstate(over="ignore"):
        return float(np.average(values, weights=dataset.sample_weight))


def _build_loss_dataset(dataset: Dataset, losses: FloatArray, seed: int) -> Dataset:
    """Return at most `MAX_LOSS_SAMPLE_ROWS` rows of `dataset`, with `losses` as y."""
    dataset = replace(dataset, y=losses, offset=None, classes=None)
    if len(dataset) <= MAX_LOSS_SAMPLE_ROWS:
        return dataset
    rng = np.random.default_rng(seed)
    return dataset.take(np.sort(rng.choice(len(dataset), MAX_LOSS_SAMPLE_ROWS, replace=False)))


def _clear_columns(dataset: Dataset, indices: tuple[int, ...]) -> Dataset:
    """Return `dataset` with the columns `indices` set to a constant."""
    values = dataset.features.values.copy()
    values[:, indices] = 0
    return replace(dataset, features=Features(values, dataset.features.schema))
