"""Design matrices: features as bounded, standardized columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from condrift._engines import engine
from condrift._stats.seeding import get_fixed_permutation
from condrift._typing import BoolArray, Float32Array, FloatArray, IntArray

CLIP_LIMIT = 4.0  # robust SDs at which a numeric column with an outlier is clipped
_OUTLIER_LIMIT = 4.75  # robust SDs; normal samples of any practical size stay within it
_QUANTILE_COUNT = 21  # in steps of 5%
# Quantiles stay this many SDs inside a tied extreme, so that a split at them separates the ties.
_QUANTILE_MARGIN = 1e-5
_NORMAL_INTERDECILE_RANGE = 2.56


class EncodedColumn(NamedTuple):
    """The column (x − `center`) / `scale`, where x is a feature or an indicator of one."""

    feature: int
    center: float
    scale: float
    value: float  # the feature value that an indicator marks; NaN marks a missing value


@dataclass(frozen=True)
class Encoding:
    """Numeric columns, then indicators of categories, two-valued numbers and missing values.

    A missing numeric value is encoded as the median. An unseen category sets no indicator.
    """

    columns: tuple[EncodedColumn, ...]
    numeric_count: int
    clipped: tuple[int, ...]  # indices of the numeric columns that had outliers
    has_all_categories: bool

    def transform(self, values: FloatArray) -> FloatArray:
        """Encode (features, rows) `values` as (columns, rows), with no intercept."""
        columns = self._standardize_features(values)
        limits = np.full((self.numeric_count, 1), _OUTLIER_LIMIT)
        limits[list(self.clipped)] = CLIP_LIMIT
        numeric = columns[: self.numeric_count]
        numeric.clip(-limits, limits, numeric)
        return columns

    def _standardize_features(self, values: FloatArray) -> FloatArray:
        table = np.fromiter(chain.from_iterable(self.columns), np.float64).reshape(-1, 4)
        columns = np.empty((len(table), values.shape[1]))
        engine().kernels.standardize_features(values, table, self.numeric_count, columns)
        return columns


@dataclass
class Design:
    """An encoding, and its result on the rows to which it was fitted."""

    encoding: Encoding
    columns: FloatArray
    columns_float32: Float32Array
    quantiles: Float32Array  # (numeric columns, 21), in steps of 5%
    clipped_parts: FloatArray  # what clipping removed from each clipped column, scaled to ±1

    @property
    def numeric_count(self) -> int:
        return self.encoding.numeric_count

    @cached_property
    def features(self) -> list[int]:
        """The index of the feature that each column encodes."""
        return [column.feature for column in self.encoding.columns]

    @cached_property
    def sort_order(self) -> IntArray:
        return argsort_with_random_ties(self.columns_float32)

    def build_quintile_steps(self) -> BoolArray:
        """Return whether each value exceeds each quintile, as (4, numeric columns, rows)."""
        return self.columns_float32[: self.numeric_count] > self.quantiles.T[4:17:4, :, None]


def build_design(
    values: FloatArray, categorical: Sequence[int], max_categories: int = 48
) -> Design:
    """Fit an encoding to `values` and apply it.

    Parameters
    ----------
    values : (features, rows)
        Numbers, with NaN where missing, and category codes from 0.
    categorical
        Indices of the features that hold codes.
    max_categories
        Only this many of a feature's most frequent categories get an indicator.
    """
    numeric, quantiles, clipped, indicators = _encode_numeric_features(values, categorical)
    row_count, has_all_categories = values.shape[1], True
    for feature in categorical:
        counts = np.bincount(values[feature].astype(np.int64))
        codes = counts.nonzero()[0]
        if len(codes) <= 2:
            codes = codes[1:]
        elif len(codes) > max_categories:
            codes = np.sort(np.argsort(-counts, kind="stable")[:max_categories])
            has_all_categories = False
        for code, frequency in zip(codes.tolist(), counts[codes].tolist(), strict=True):
            indicators.append(_encode_indicator(feature, code, frequency / row_count))

    encoding = Encoding((*numeric, *indicators), len(numeric), tuple(clipped), has_all_categories)
    columns = encoding._standardize_features(values)
    clipped_parts = columns[clipped]
    if clipped:
        columns[clipped] = bounded = clipped_parts.clip(-CLIP_LIMIT, CLIP_LIMIT)
        clipped_parts -= bounded
        clipped_parts /= np.abs(clipped_parts).max(axis=1, keepdims=True)
    return Design(encoding, columns, columns.astype(np.float32), quantiles, clipped_parts)


@lru_cache(maxsize=256)
def get_quantile_indices(row_count: int) -> IntArray:
    """Return the indices of the quantiles in steps of 5% among `row_count` sorted values."""
    return (np.arange(_QUANTILE_COUNT) * (row_count - 1) + 10) // 20


def select_correlated_columns(
    columns: NDArray[Any], response: NDArray[Any], max_count: int
) -> IntArray:
    """Return the sorted indices of the `columns` of largest covariance with `response`."""
    if len(columns) <= max_count:
        return np.arange(len(columns))
    covariances = np.abs(
        columns @ (response - response.sum() / len(response)).astype(columns.dtype)
    )
    return np.sort(np.argsort(-covariances, kind="stable")[:max_count])


def argsort_with_random_ties(columns: Float32Array) -> IntArray:
    """Argsort each standardized column, breaking ties by a fixed permutation of the rows."""
    row_count, order = columns.shape[1], np.empty(columns.shape, np.int64)
    resolution = 2.0**-11 if row_count <= 8192 else 2.0**-14  # values this close may count as ties
    engine().kernels.argsort_columns(columns, get_fixed_permutation(row_count), resolution, order)
    return order


def _encode_numeric_features(
    values: FloatArray, categorical: Sequence[int]
) -> tuple[list[EncodedColumn], Float32Array, list[int], list[EncodedColumn]]:
    """Return the numeric columns, their quantiles, the indices to clip, and the indicators."""
    row_count, features = values.shape[1], sorted({*range(len(values))}.difference(categorical))
    ordered = values.take(features, 0)
    ordered.sort()
    summaries = np.empty((len(features), _QUANTILE_COUNT + 3))
    engine().kernels.summarize_features(ordered, summaries)
    numeric: list[EncodedColumn] = []
    parameters: list[float] = []
    numeric_indices, clipped, indicators = [], [], []
    for index, (feature, summary) in enumerate(zip(features, summaries.tolist(), strict=True)):
        low, median, high, observed_count, high_count, median_distance = (
            summary[0],
            summary[10],
            *summary[20:],
        )
        if 0 < observed_count < row_count:
            indicators.append(_encode_indicator(feature, math.nan, 1 - observed_count / row_count))
        if high_count:
            indicators.append(_encode_indicator(feature, high, high_count / row_count))
        if high_count or low == high:
            continue
        # The interdecile range is 0 if one value fills at least 80% of the rows.
        scale = (summary[18] - summary[2]) / _NORMAL_INTERDECILE_RANGE or median_distance / 2
        minimum, maximum = (low - median) / scale, (high - median) / scale
        if max(-minimum, maximum) > _OUTLIER_LIMIT:
            clipped.append(len(numeric))
            minimum, maximum = max(minimum, -CLIP_LIMIT), min(maximum, CLIP_LIMIT)
        numeric.append(EncodedColumn(feature, median, scale, median))
        numeric_indices.append(index)
        parameters += median, scale, minimum + _QUANTILE_MARGIN, maximum - _QUANTILE_MARGIN
    medians, scales, minima, maxima = np.array(parameters).reshape(-1, 4, 1).transpose(1, 0, 2)
    quantiles = (summaries.take(numeric_indices, 0)[:, :_QUANTILE_COUNT] - medians) / scales
    bounded = np.minimum(np.maximum(quantiles, minima), maxima)
    return numeric, bounded.astype(np.float32), clipped, indicators


def _encode_indicator(feature: int, value: float, frequency: float) -> EncodedColumn:
    return EncodedColumn(feature, frequency, (frequency * (1 - frequency)) ** 0.5, value)
