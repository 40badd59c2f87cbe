"""The functions of x along which a change of the mean is tested: slopes and subgroups."""

import math
from typing import NamedTuple

import numpy as np

from condrift._engines import engine
from condrift._stats.design import select_correlated_columns
from condrift._stats.robust import winsorize
from condrift._stats.terms import get_pair_indices
from condrift._typing import Float32Array, FloatArray, IntArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.nuisance.partition import PooledFit
from condrift.conditional.pooling import PooledSample


class EffectModifiers(NamedTuple):
    """`columns` holds centered features (the slopes), then indicators of subgroups.

    The subgroups are the tails of numeric features, the quadrants of pairs of them, the
    categories, and the complements of flags.
    """

    columns: Float32Array
    design_indices: IntArray  # the design column of each slope; numeric columns come first
    cut_points: Float32Array  # (tails, numeric features), the lower tails first
    quadrant_slopes: IntArray  # the slopes whose pairs form quadrants
    category_slopes: list[int]  # the slope of each category, then of each flag's complement
    importance: FloatArray  # prior weight of each column; about 1 on average
    row_weights: Float32Array  # the overlap weights, which sum to 1

    @property
    def slope_count(self) -> int:
        return len(self.design_indices)

    @property
    def numeric_count(self) -> int:
        return int(self.cut_points.shape[1])

    @property
    def quadrant_count(self) -> int:
        return 2 * len(self.quadrant_slopes) * (len(self.quadrant_slopes) - 1)

    def describe_column(self, index: int, sample: PooledSample) -> tuple[str, str, float]:
        """Return a column's description, its feature's name, and its scale in feature units."""
        design_indices, design = self.design_indices.tolist(), sample.design
        if index < self.slope_count:
            encoded = design.encoding.columns[design_indices[index]]
            name = sample.schema.names[encoded.feature]
            return f"slope of {name}", name, encoded.scale
        if (index := index - self.slope_count) < self.cut_points.size:
            tail, slope = divmod(index, self.numeric_count)
            is_upper = tail >= len(self.cut_points) // 2
            cut_point = self.cut_points.item(tail, slope)
            return *describe_tail(sample, design_indices[slope], cut_point, is_upper), 1.0
        if (index := index - self.cut_points.size) < self.quadrant_count:
            quadrant, pair = divmod(index, self.quadrant_count // 4)
            pairs = get_pair_indices(len(self.quadrant_slopes))
            (first, name), (second, _) = (
                describe_tail(
                    sample, design_indices[self.quadrant_slopes[members[pair]]], 0, is_upper
                )
                for members, is_upper in zip(pairs, (quadrant >= 2, quadrant % 2 == 1), strict=True)
            )
            return f"{first} and {second}", name, 1.0
        index -= self.quadrant_count
        encoded = design.encoding.columns[design_indices[self.category_slopes[index]]]
        is_complement = index >= self.slope_count - self.numeric_count
        return *describe_category(sample, encoded.feature, encoded.value, is_complement), 1.0


def describe_tail(
    sample: PooledSample, design_index: int, cut_point: float, is_upper: bool
) -> tuple[str, str]:
    """Return the text of a condition on a numeric design column, and its feature's name."""
    encoded = sample.design.encoding.columns[design_index]
    name = sample.schema.names[encoded.feature]
    threshold = encoded.center + encoded.scale * cut_point
    return f"{name} {'>' if is_upper else '<'} {threshold:.4g}", name


def describe_category(
    sample: PooledSample, feature: int, value: float, is_complement: bool = False
) -> tuple[str, str]:
    """Return the text of the condition that `feature` has `value`, and the feature's name."""
    column = sample.schema.columns[feature]
    if math.isnan(value):
        return f"{column.name} is {'present' if is_complement else 'missing'}", column.name
    text = f"{value:g}"
    if column.categories is not None:
        text = (*column.categories, "a rare category")[int(value)]
    return f"{column.name} {'!=' if is_complement else '='} {text}", column.name


def build_effect_modifiers(fit: PooledFit) -> EffectModifiers:
    sample, design = fit.sample, fit.sample.design
    fitted = winsorize(fit.rows.fitted, 1e3).astype(np.float32)
    # A surface's prediction is excluded: cross-fitting ties it to the reference's noise.
    indices = np.array(sample.feature_columns, np.int64)
    features = design.columns_float32.take(indices, 0)
    if len(indices) > parameters.MAX_MODIFIER_COLUMNS:
        selected = select_correlated_columns(features, fitted, parameters.MAX_MODIFIER_COLUMNS)
        indices, features = indices[selected], features[selected]
    numeric_count = int(indices.searchsorted(design.numeric_count))
    sources = [design.features[index] for index in indices[numeric_count:].tolist()]
    flags = [
        numeric_count + index
        for index, feature in enumerate(sources)
        if sources.count(feature) == 1
    ]

    row_weights = (fit.rows.weights / fit.information).astype(np.float32)
    centered = features - features.dot(row_weights)[:, None]
    # A feature with a larger effect can drift by more, so half of the prior follows that effect.
    squared_effects = np.square(centered.dot(fitted * row_weights), dtype=np.float64)
    importance = 0.5 + squared_effects * (0.5 * len(indices) / (squared_effects.sum() + 1e-30))

    smaller_size = min(sample.batch_size, sample.reference_size)
    lower_quantiles = parameters.TAIL_QUANTILES[smaller_size < parameters.MIN_ROWS_FOR_FAR_TAILS :]
    tail_count = len(lower_quantiles)
    quantile_indices = [*lower_quantiles, *(20 - index for index in lower_quantiles)]
    cut_points = design.quantiles.take(indices[:numeric_count], 0).T.take(quantile_indices, 0)
    quadrant_slopes = (-importance[:numeric_count]).argsort()[: parameters.MAX_QUADRANT_FEATURES]
    category_slopes = [*range(numeric_count, len(indices)), *flags]
    quadrant_count = 4 * math.comb(len(quadrant_slopes), 2)
    column_count = len(indices) + cut_points.size + quadrant_count + len(category_slopes)
    columns = np.empty((column_count, len(sample)), np.float32)
    centered.clip(-parameters.SLOPE_LIMIT, parameters.SLOPE_LIMIT, columns[: len(indices)])
    engine().kernels.build_subgroup_indicators(
        features, cut_points, quadrant_slopes, np.array(flags, np.int64), columns[len(indices) :]
    )
    importances = [
        importance,
        *[importance[:numeric_count]] * (2 * tail_count),
        np.ones(quadrant_count),
        importance.take(category_slopes),
    ]
    return EffectModifiers(
        columns,
        indices,
        cut_points,
        quadrant_slopes,
        category_slopes,
        np.concatenate(importances),
        row_weights,
    )
