"""Basis functions of the shared surface: linear terms, linear splines and pairwise products."""

from dataclasses import dataclass
from enum import IntEnum
from itertools import combinations

import numpy as np

from condrift._stats.design import Encoding, build_design
from condrift._stats.terms import Factor, Term, evaluate_terms
from condrift._typing import FloatArray, IntArray

MAX_CATEGORIES = 100  # indicators per feature; `stacking` fits the rarer categories
MAX_LINEAR_COLUMNS = 1000
MAX_SPLINE_COLUMNS = 16
MAX_CROSSED_COLUMNS = 12
MAX_GROUP_SLOPES = 20
MAX_KNOTS = 10
MAX_SELECTED_COLUMNS = 40
SELECTION_FACTOR = 3.0  # times log(columns): about the largest statistic among noise columns
MAX_RANKING_ROWS = 10_000
MAX_BASIS_ELEMENTS = 100_000_000  # above this, the splines get fewer knots
MIN_LOG_SKEWNESS = 1.0  # a non-negative feature with a higher skewness is log-transformed
MIN_LOG_DISTINCT_VALUES = 11
BLOCK_ROWS = 8192  # rows are processed in blocks, so temporary matrices stay small


class TermKind(IntEnum):
    """Terms of one kind share a hyperprior on their variances."""

    INTERCEPT = 0
    LINEAR = 1
    CURVE = 2
    PRODUCT = 3
    STACKED = 4


@dataclass(frozen=True)
class Basis:
    """A map from feature values to basis functions, of which the first is the intercept.

    The axes are the encoded columns, followed by exp(`exponents` × column) for each of the
    `log_columns`, which restores the feature's original scale. Basis function j is
    `scales[j]` × `terms[j]` − `centers[j]` − `slopes[j]` × axis `parents[j]`.
    """

    log_features: IntArray
    log_shifts: FloatArray  # a log feature enters as log(max(x, 0) + shift)
    encoding: Encoding
    log_columns: IntArray
    exponents: FloatArray
    terms: tuple[Term, ...]
    parents: IntArray
    scales: FloatArray
    centers: FloatArray
    slopes: FloatArray

    def compute_columns(self, values: FloatArray) -> FloatArray:
        """Map (features, rows) `values` to (basis functions, rows)."""
        columns = self.encoding.transform(apply_logs(values, self.log_features, self.log_shifts))
        axes = build_axes(columns, self.log_columns, self.exponents)
        functions = evaluate_terms(self.terms, axes)
        functions *= self.scales[:, None]
        functions -= self.centers[:, None]
        if len(axes):
            functions -= self.slopes[:, None] * axes[self.parents]
        return functions


@dataclass(frozen=True)
class BasisLayout:
    """The role of each basis function in the priors."""

    kinds: IntArray  # a `TermKind` per function
    blocks: IntArray  # the functions of one spline or categorical feature share a variance
    effect_indices: IntArray  # functions whose coefficients vary by group, from the intercept on
    ranked_linear_indices: IntArray  # the linear functions, most relevant first

    def append_stacked_functions(self, function_count: int) -> BasisLayout:
        """Return the layout with `function_count` further functions of kind `STACKED`."""
        return BasisLayout(
            np.append(self.kinds, np.full(function_count, TermKind.STACKED)),
            np.append(self.blocks, self.blocks.max() + 1 + np.arange(function_count)),
            self.effect_indices,
            self.ranked_linear_indices,
        )


def apply_logs(values: FloatArray, features: IntArray, shifts: FloatArray) -> FloatArray:
    """Return a copy of (features, rows) `values` with `features` on a log scale."""
    values = values.copy()
    shifted_values = np.maximum(values[features], 0) + shifts[:, None]
    values[features] = np.log(np.maximum(shifted_values, np.finfo(float).tiny))
    return values


def build_axes(columns: FloatArray, log_columns: IntArray, exponents: FloatArray) -> FloatArray:
    return np.concatenate([columns, np.exp(exponents[:, None] * columns[log_columns])])


def build_basis(
    values: FloatArray, categorical: list[int], response: FloatArray, group_codes: IntArray
) -> tuple[Basis, BasisLayout]:
    """Choose the basis for (features, rows) `values`.

    Where there are too many columns, those most associated with `response` within the groups
    are kept.
    """
    log_features, log_shifts = find_skewed_features(values, categorical)
    max_categories = min(MAX_CATEGORIES, max(MAX_LINEAR_COLUMNS // (len(categorical) or 1), 3))
    design = build_design(apply_logs(values, log_features, log_shifts), categorical, max_categories)
    encoding, columns, numeric_count = design.encoding, design.columns, design.numeric_count
    selected, unselected = select_columns(columns, numeric_count, response, group_codes)
    ranked_columns = [*selected, *unselected][:MAX_LINEAR_COLUMNS]
    numeric_columns = [column for column in ranked_columns if column < numeric_count]
    spline_columns = numeric_columns[:MAX_SPLINE_COLUMNS]
    product_pairs = list(combinations(ranked_columns[:MAX_CROSSED_COLUMNS], 2))
    is_log = np.isin(design.features, log_features)
    log_columns = np.array([column for column in spline_columns if is_log[column]], np.int64)
    # A feature that spans many orders of magnitude gets a root in place of its original scale.
    exponents = np.minimum([encoding.columns[column].scale for column in log_columns], 2.0)
    axes = build_axes(columns, log_columns, exponents)
    # An indicator's prior must not widen with its rarity, so it loses its standardization.
    axis_scales = np.array([2 * column.scale for column in encoding.columns])
    axis_scales[:numeric_count] = 1
    spare_width = MAX_BASIS_ELEMENTS // len(response) - len(ranked_columns) - len(product_pairs)
    knot_count = int(np.clip(spare_width // (len(spline_columns) or 1), 3, MAX_KNOTS))

    # Per function: its term, kind, variance block, parent axis, scale, and whether it varies.
    functions: list[tuple[Term, TermKind, object, int, float, bool]] = [
        ((), TermKind.INTERCEPT, None, 0, 1.0, True)
    ]
    varying = set(selected[:MAX_GROUP_SLOPES])
    for column in ranked_columns:
        block: object = (design.features[column], column < numeric_count)
        if column not in selected and design.features[column] not in categorical:
            block = "unselected"  # separate variances would fit the noise of many columns
        functions.append(
            ((Factor(column),), TermKind.LINEAR, block, 0, axis_scales[column], column in varying)
        )
    for axis, column in enumerate(log_columns.tolist(), len(columns)):
        scale = 1 / axes[axis].std()
        functions.append(((Factor(axis),), TermKind.CURVE, axis, column, scale, column in varying))
    for column in spline_columns:
        knots = select_knots(columns[column], knot_count)
        for index, knot in enumerate(knots):
            is_varying = column in varying and index == len(knots) // 2
            hinge = (Factor(column, "hinge", knot),)
            functions.append((hinge, TermKind.CURVE, column, column, 2.0, is_varying))
    for first, second in product_pairs:
        if design.features[first] != design.features[second]:
            product, scale = (Factor(first), Factor(second)), axis_scales[[first, second]].prod()
            functions.append((product, TermKind.PRODUCT, product, 0, scale, False))

    terms, kinds, block_keys, parents, scales, is_effect = zip(*functions, strict=True)
    centers, slopes = np.zeros((2, len(terms)))
    for index in range(1, len(terms)):
        function = scales[index] * evaluate_terms([terms[index]], axes)[0]
        if kinds[index] == TermKind.CURVE:  # orthogonal to its linear term
            deviations = axes[parents[index]] - axes[parents[index]].mean()
            slopes[index] = function @ deviations / (deviations @ deviations)
            function -= slopes[index] * axes[parents[index]]
        centers[index] = function.mean()
    block_by_key = {key: block for block, key in enumerate(dict.fromkeys(block_keys))}
    basis = Basis(
        log_features,
        log_shifts,
        encoding,
        log_columns,
        exponents,
        terms,
        np.array(parents),
        np.array(scales),
        centers,
        slopes,
    )
    blocks = np.array([block_by_key[key] for key in block_keys])
    linear_indices = 1 + np.arange(len(ranked_columns))
    return basis, BasisLayout(np.array(kinds), blocks, np.flatnonzero(is_effect), linear_indices)


def find_skewed_features(values: FloatArray, categorical: list[int]) -> tuple[IntArray, FloatArray]:
    """Return the non-negative, right-skewed features, and the shift that precedes their log."""
    shift_by_feature = {}
    for feature in sorted({*range(len(values))}.difference(categorical)):
        observed = values[feature][~np.isnan(values[feature])]
        if (observed < 0).any() or len(np.unique(observed)) < MIN_LOG_DISTINCT_VALUES:
            continue
        deviations = observed / observed.max()
        deviations -= deviations.mean()
        variance = np.mean(deviations**2)
        if np.mean(deviations**2 * deviations) > MIN_LOG_SKEWNESS * variance**1.5:
            has_zero = not observed.all()
            shift_by_feature[feature] = np.quantile(observed[observed > 0], 0.1) * has_zero
    return np.array(list(shift_by_feature), np.int64), np.array(list(shift_by_feature.values()))


def select_columns(
    columns: FloatArray, numeric_count: int, response: FloatArray, group_codes: IntArray
) -> tuple[list[int], list[int]]:
    """Return the columns that forward selection finds within the groups, and the rest, in order.

    A column's statistic adds the chi-squared statistics of a shared slope, of a shared curvature,
    and of the groups' own slopes. Where there are few columns, all are selected.
    """
    row_indices = np.arange(0, len(response), len(response) // MAX_RANKING_ROWS + 1)
    starts, codes, group_sizes = np.unique(
        group_codes[row_indices], return_index=True, return_inverse=True, return_counts=True
    )[1:]

    def sum_by_group(values: FloatArray) -> FloatArray:
        return np.add.reduceat(values, starts, axis=-1)

    def center_by_group(values: FloatArray) -> FloatArray:
        return values - (sum_by_group(values) / group_sizes).take(codes, axis=-1)

    columns, residuals = columns.take(row_indices, axis=1), center_by_group(response[row_indices])
    curvatures = (columns[:numeric_count] ** 2 @ residuals) ** 2 / (
        2 * residuals @ residuals + 1e-9
    )
    curvatures = np.pad(curvatures, (0, len(columns) - numeric_count))
    columns = center_by_group(columns)
    threshold = np.sqrt(len(group_sizes)) + SELECTION_FACTOR * np.log(len(columns) or 1)
    if len(columns) <= MAX_GROUP_SLOPES:
        threshold = -np.inf
    selected: list[int] = []
    statistics = np.zeros(len(columns))
    while len(selected) < min(MAX_SELECTED_COLUMNS, len(columns)):
        cross_products, norms = sum_by_group(columns * residuals), sum_by_group(columns**2) + 1
        residual_squares = sum_by_group(residuals**2)
        df = np.maximum(group_sizes - len(selected), group_sizes / 4)
        # Each group's precision is shrunk to the pooled one by ten rows.
        precisions = (df + 10) / (residual_squares + 10 * residual_squares.sum() / df.sum() + 1e-9)
        statistics = (cross_products @ precisions) ** 2 / (norms @ precisions) + curvatures
        statistics += (cross_products**2 / norms) @ precisions / np.sqrt(len(group_sizes))
        statistics[selected] = -np.inf
        if statistics[best_index := int(statistics.argmax())] < threshold:
            break
        selected.append(best_index)
        direction = columns[best_index] / np.sqrt(norms[best_index])[codes]
        residuals = residuals - sum_by_group(residuals * direction)[codes] * direction
        columns -= sum_by_group(columns * direction).take(codes, axis=1) * direction
    statistics[selected] = np.inf
    unselected_indices = np.argsort(-statistics, kind="stable")[len(selected) :]
    return selected, unselected_indices.tolist()


def select_knots(column: FloatArray, knot_count: int) -> list[float]:
    """Return the distinct quantiles of `column` at equal steps that lie inside its range."""
    knots = np.unique(np.quantile(column, (np.arange(knot_count) + 0.5) / knot_count))
    return knots[(column.min() < knots) & (knots < column.max())].tolist()  # type: ignore[no-any-return]
