"""Rare categories, and categories that only one sample has."""

from dataclasses import replace

import numpy as np

from condrift._stats.clusters import estimate_intraclass_correlation
from condrift._stats.robust import standardize_outcome, winsorize
from condrift._typing import BoolArray, FloatArray
from condrift.conditional.adjusted import parameters
from condrift.conditional.pooling import PooledSample


def merge_rare_categories(sample: PooledSample) -> PooledSample:
    """Shrink rare categories into one, whose code follows the schema's last.

    Treated as a random effect with intraclass correlation ρ, a category of m rows would keep less
    than half of its own mean if m < (1 − ρ) / ρ. An indicator for it then costs more information
    than it explains. ρ is the larger of the outcome's and a multiple of the label's, so categories
    that confound the test keep their indicators.
    """
    values = sample.values
    centered: list[FloatArray] = []
    for feature in sample.categorical:
        codes = sample.values[feature].astype(np.int64)
        counts = np.bincount(codes)
        is_rare = (counts > 0) & (counts <= parameters.MAX_RARE_CATEGORY_ROWS)
        if np.count_nonzero(is_rare) < 2:
            continue
        if not centered:
            y = winsorize(standardize_outcome(sample.y).values, parameters.RANDOM_EFFECT_LIMIT)
            centered = [y - y.mean(), sample.label - sample.label.mean()]
        outcome, label = (estimate_intraclass_correlation(response, codes) for response in centered)
        correlation = max(outcome, parameters.LABEL_CORRELATION_FACTOR * label)
        is_rare &= counts * correlation < 1 - correlation
        if np.count_nonzero(is_rare) >= 2:
            values = values.copy() if values is sample.values else values
            values[feature, is_rare[codes]] = len(sample.schema.columns[feature].categories or ())
    return sample if values is sample.values else replace(sample, values=values)


def find_shared_categories(sample: PooledSample) -> tuple[BoolArray | None, int | None]:
    """Return a mask of the rows whose categories both samples have, or None if all have.

    Also return the feature that excludes the most batch rows.
    """
    is_shared, limiting_feature, max_loss = None, None, 0.0
    for feature in sample.categorical:
        codes = sample.values[feature].astype(np.int64)
        counts, batch_counts = np.bincount(codes), np.bincount(codes, sample.label)
        is_one_sided = (counts > 0) & ((batch_counts == 0) | (batch_counts == counts))
        if is_one_sided.any():
            is_kept = ~is_one_sided[codes]
            is_shared = is_kept if is_shared is None else is_shared & is_kept
            loss = batch_counts[is_one_sided].sum() + counts[is_one_sided].sum() / len(sample)
            if loss > max_loss:
                limiting_feature, max_loss = feature, loss
    return is_shared, limiting_feature
