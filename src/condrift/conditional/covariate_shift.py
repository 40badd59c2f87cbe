"""The permutation test of P(x), jointly and for each feature."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from condrift._formatting import Serializable, Tabular, suggest_name
from condrift._stats.pvalues import adjust_westfall_young
from condrift._stats.sequential import compute_sequential_pvalue
from condrift._typing import FloatArray
from condrift._validation.dataset import Dataset, OmittedRows, require_complete_rows
from condrift._validation.encoding import read_features
from condrift._validation.features import Features
from condrift._validation.frames import check_index_alignment
from condrift._validation.labels import encode_labels
from condrift.conditional.covariate_scores import CovariateScores
from condrift.conditional.options import Options
from condrift.conditional.pooling import PooledSample, Sample

_MIN_ROWS = 2
_MIN_PVALUE_WITHOUT_DRAWS = 0.15  # a sequential test reports an approximate p-value above this
_TIE_TOLERANCE = 1e-3  # relative; covers single-precision rounding
_MAX_PRINTED_COLUMNS = 5


@dataclass(frozen=True, slots=True)
class ColumnShift(Serializable):
    """The change of one feature's distribution.

    Attributes
    ----------
    statistic
        The strongest of its scores, on the scale of χ² with one degree of freedom.
    adjusted_pvalue
        Adjusted for all columns, to control the family-wise error rate.
    effect_size
        For a number, the batch mean minus the reference mean, in standard deviations. For a
        categorical feature, the total variation distance, from 0 to 1.
    """

    name: str
    statistic: float
    adjusted_pvalue: float
    effect_size: float
    reference_missing_rate: float
    batch_missing_rate: float


@dataclass(frozen=True, eq=False, repr=False)
class InputResult(Serializable, Tabular):
    """The test of whether P(x) in a batch equals that in the reference.

    Attributes
    ----------
    statistic, pvalue, null_distribution
        Of the joint test.
    score
        The MMD in standard deviations of its null. It ranks batches, and does not depend on `rng`.
    columns
        The features whose adjusted p-value is at most alpha, strongest first.
    by_column
        Every feature, strongest first. `result[name]` selects one.
    omitted_rows
        The batch rows that were left out.
    """

    _row_type = ColumnShift

    statistic: float
    score: float
    pvalue: float
    null_distribution: FloatArray = field(repr=False)
    columns: tuple[str, ...]
    by_column: tuple[ColumnShift, ...]
    omitted_rows: OmittedRows

    def __getitem__(self, name: str) -> ColumnShift:
        shifts = {shift.name: shift for shift in self.by_column}
        if name not in shifts:
            raise KeyError(f"the result has no column {name!r}. {suggest_name(name, shifts)}")
        return shifts[name]

    def __iter__(self) -> Iterator[ColumnShift]:
        return iter(self.by_column)

    def __str__(self) -> str:
        return self._format_summary()

    def format_columns(self) -> str:
        """Return the first few of `columns` as text."""
        unlisted_count = len(self.columns) - _MAX_PRINTED_COLUMNS
        suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
        return ", ".join(self.columns[:_MAX_PRINTED_COLUMNS]) + suffix

    def _get_rows(self) -> Sequence[ColumnShift]:
        return self.by_column

    def _format_summary(self) -> str:
        shifted_text = f"; moved: {self.format_columns()}" if self.columns else ""
        omitted_text = f"; {self.omitted_rows}" if self.omitted_rows else ""
        return f"p = {self.pvalue:.3g}, score {self.score:.2f}{shifted_text}{omitted_text}"


class _Summary(NamedTuple):
    """Each feature's distribution in one sample."""

    means: FloatArray
    variances: FloatArray
    missing_rates: FloatArray
    frequencies: dict[int, FloatArray]  # of the categories, by feature


class InputTest:
    """Tests the features of batches against those of `reference`. Weights are not used."""

    def __init__(self, reference: Dataset, options: Options) -> None:
        self._reference, self._options = reference, options

    def read_batch(self, X: object, clusters: object) -> Dataset:
        """Read a batch that has no outcome, and apply the policy for missing values."""
        check_index_alignment("batch", X=X, clusters=clusters)
        if (clusters is None) != (self._reference.clusters is None):
            raise ValueError("clusters= must be given for both the reference and batch")
        features = read_features(X, "batch: X", self._reference.features.schema)
        batch = Dataset(features, np.zeros(len(features)))
        if clusters is not None:
            batch = replace(batch, clusters=encode_labels(clusters, "clusters", len(batch))[0])
        return require_complete_rows(batch, "batch", self._options.nan_policy, min_rows=_MIN_ROWS)

    def test_batch(
        self,
        batch: Dataset,
        seed: int,
        max_draws: int,
        workers: int,
        max_exceedances: int | None = None,
        pooled: PooledSample | None = None,
    ) -> InputResult:
        """Permute the sample labels of the rows or clusters.

        With `max_exceedances`, only as many draws are made as decide the test, and only a
        rejection has results by column. `pooled` is the conditional test's sample, if it has one.
        """
        alpha, omitted_rows = self._options.alpha, batch.omitted_rows
        scores = CovariateScores(self._pool_samples(batch, pooled))
        statistic, *feature_statistics = scores.compute_statistics(scores.sums)[:, 0].tolist()
        score, approximate_pvalue = scores.approximate_test(max([0.0, *feature_statistics]))
        if max_exceedances and approximate_pvalue > max(_MIN_PVALUE_WITHOUT_DRAWS, 3 * alpha):
            return InputResult(
                statistic, score, approximate_pvalue, np.empty(0), (), (), omitted_rows
            )

        threshold, *thresholds = (
            value - _TIE_TOLERANCE * (1 + abs(value)) for value in (statistic, *feature_statistics)
        )
        null, pvalue = compute_sequential_pvalue(
            scores.create_null_sampler(seed, workers),
            threshold,
            max_draws,
            max_exceedances,
            expected_pvalue=approximate_pvalue + 1e-9,
        )
        shifts: list[ColumnShift] = []
        if max_exceedances is None or pvalue <= alpha:
            statistics = [max(value, 0.0) for value in feature_statistics]
            pvalues = adjust_westfall_young(thresholds, null[1:], 0.0)
            shift_fields = statistics, pvalues, *self._describe_columns(batch.features)
            shifts += map(ColumnShift, batch.features.schema.names, *shift_fields, strict=True)
            shifts.sort(key=lambda shift: (shift.adjusted_pvalue, -shift.statistic))
        shifted_names = tuple(shift.name for shift in shifts if shift.adjusted_pvalue <= alpha)
        return InputResult(
            statistic, score, pvalue, null[0].copy(), shifted_names, tuple(shifts), omitted_rows
        )

    @cached_property
    def _sample(self) -> Sample:
        return _build_sample(self._reference)

    @cached_property
    def _summary(self) -> _Summary:
        return _summarize_features(self._reference.features)

    def _pool_samples(self, batch: Dataset, pooled: PooledSample | None) -> PooledSample:
        """The conditional test subsamples by feature values, so only its full sample is reused."""
        reference, sample = self._sample, _build_sample(batch)
        if len(sample) > (row_count := sample.count_useful_rows(reference)):
            sample = sample.take(np.sort(sample.random_order[:row_count]))
        elif pooled is not None and len(reference) <= reference.count_useful_rows(sample):
            return pooled
        return PooledSample.from_samples(reference, sample, batch.features.schema)

    def _describe_columns(self, features: Features) -> list[list[float]]:
        """Return each feature's effect size, and its missing rates in the reference and batch."""
        reference, batch = self._summary, _summarize_features(features)
        with np.errstate(all="ignore"):  # a constant column has no standard deviation
            differences = batch.means - reference.means
            effect_sizes = differences / np.sqrt((reference.variances + batch.variances) / 2)
        effect_sizes[differences == 0] = 0
        for feature, frequencies in batch.frequencies.items():
            known_frequencies = reference.frequencies[feature]
            shared_mass = np.minimum(frequencies[: len(known_frequencies)], known_frequencies).sum()
            effect_sizes[feature] = 1 - shared_mass
        return [
            values.tolist()
            for values in (effect_sizes, reference.missing_rates, batch.missing_rates)
        ]


def _build_sample(dataset: Dataset) -> Sample:
    return Sample.from_dataset(Dataset(dataset.features, dataset.y, clusters=dataset.clusters))


def _summarize_features(features: Features) -> _Summary:
    values, row_count = features.values.T.copy(), len(features)
    frequencies = {
        feature: np.bincount(values[feature].astype(np.int64), minlength=len(column.categories))
        / row_count
        for feature, column in enumerate(features.schema.columns)
        if column.categories is not None
    }
    is_missing = np.isnan(values)
    missing_counts = np.add.reduce(is_missing, 1)
    observed_counts, missing_rates = row_count - missing_counts, missing_counts / row_count
    for feature, code in features.schema.missing_codes.items():
        missing_rates[feature] = frequencies[feature][code]
    with np.errstate(all="ignore"):  # a column without values has no moments
        maxima = np.fmax.reduce(values, 1)
        values -= maxima[:, None]  # exactly 0 in a constant column
        values[is_missing] = 0
        means = np.add.reduce(values, 1) / observed_counts
        sums_of_squares = np.maximum(np.vecdot(values, values) - observed_counts * means**2, 0)
        variances = sums_of_squares / np.maximum(observed_counts - 1, 1)
        return _Summary(maxima + means, variances, missing_rates, frequencies)
