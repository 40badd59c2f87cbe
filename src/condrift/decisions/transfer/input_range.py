"""The range of the training inputs, and how far new rows lie outside it."""

from dataclasses import dataclass

import numpy as np

from condrift._typing import BoolArray, FloatArray
from condrift._validation.features import Features

EXTRAPOLATION_LIMIT = 0.5  # robust SDs beyond the range that an input can move a prediction
MAX_EXCESS = 2.0  # bounds the widening of an interval
_NORMAL_INTERDECILE_RANGE = 2.56


@dataclass(frozen=True)
class InputRange:
    """One element per feature. The range of a categorical feature is that of its codes."""

    lows: FloatArray
    highs: FloatArray
    scales: FloatArray  # robust SDs; 0 for a categorical or constant feature
    has_missing: BoolArray
    is_two_valued: BoolArray  # such a number is encoded as an indicator

    @classmethod
    def from_features(cls, features: Features) -> InputRange:
        summaries = []
        for column, values in zip(features.schema.columns, features.values.T, strict=True):
            observed = values[~np.isnan(values)]
            low, first_decile, last_decile, high = (
                np.quantile(observed, [0, 0.1, 0.9, 1]) if len(observed) else np.zeros(4)
            )
            scale = (last_decile - first_decile or high - low) / _NORMAL_INTERDECILE_RANGE
            is_numeric = column.categories is None
            is_two_valued = is_numeric and not ((low < observed) & (observed < high)).any()
            has_missing = len(observed) < len(values)
            summaries.append((low, high, scale * is_numeric, has_missing, is_two_valued))
        lows, highs, scales, *flags = np.array(summaries).reshape(-1, 5).T
        return cls(lows, highs, scales, *(flag > 0 for flag in flags))

    def measure_excess(self, values: FloatArray) -> FloatArray:
        """Return how far (rows, features) `values` lie outside the range, as log(1 + SDs).

        An unseen category, and a missing value in a feature that had none, count as 1.
        """
        distances = np.abs(values - self._clip_values(values))
        is_numeric = self.scales > 0
        relative_distances = distances / np.where(is_numeric, self.scales, 1)
        excess = np.where(is_numeric, np.log1p(relative_distances), distances > 0)
        return np.where(np.isnan(values), ~self.has_missing, np.minimum(excess, MAX_EXCESS))

    def bound_values(self, values: FloatArray) -> FloatArray:
        """Return `values` with each number moved smoothly to within the limit of the range."""
        limits = EXTRAPOLATION_LIMIT * self.scales * ~self.is_two_valued
        # A positive feature may enter by its logarithm, so it keeps half of its minimum.
        lower_limits = np.where(self.lows > 0, np.minimum(limits, self.lows / 2), limits)
        clipped = self._clip_values(values)
        limits = np.where(values < clipped, lower_limits, limits)
        overshoot = limits * np.tanh((values - clipped) / np.where(limits > 0, limits, 1))
        return np.where(self.scales > 0, clipped + overshoot, values)

    def _clip_values(self, values: FloatArray) -> FloatArray:
        """Clip to the range. A two-valued feature takes the nearer of its values."""
        nearest_limits = np.where(2 * values > self.lows + self.highs, self.highs, self.lows)
        is_snapped = self.is_two_valued & ~np.isnan(values)
        return np.where(is_snapped, nearest_limits, values.clip(self.lows, self.highs))
