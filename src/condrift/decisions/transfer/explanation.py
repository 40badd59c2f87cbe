"""Feature effects of the built-in model, and the conditional test of each source."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from condrift._typing import FloatArray, IntArray
from condrift._validation.dataset import Dataset
from condrift._validation.features import Column
from condrift.conditional import CDD
from condrift.decisions.transfer.hierarchical.model import HierarchicalModel
from condrift.decisions.transfer.results import FeatureEffect, Source, SourceVerdict

MAX_BACKGROUND_ROWS = 50  # an effect is averaged over this many evenly spaced rows
MAX_CONTRASTED_CATEGORIES = 8
MIN_TESTED_ROWS = 10


def estimate_effects(
    model: HierarchicalModel,
    values: FloatArray,
    classes: Sequence[Any],
    coverage: float,
    *,
    has_sources: bool,
) -> tuple[FeatureEffect, ...]:
    """Return the effects of changing one feature of the (rows, features) `values` at a time."""
    values = model.input_range.bound_values(values)
    background = values[:: math.ceil(len(values) / MAX_BACKGROUND_ROWS)]
    critical_value = float(stdtrit(model.errors.df, (1 + coverage) / 2))
    labels = list(classes[-len(model.predictors) :]) or [None]
    effects = []
    for index, column in enumerate(model.schema.columns):
        for baseline, value in list_contrasts(column, values[:, index]):
            modified_values = np.tile(background, (2, 1))
            modified_values[:, index] = np.repeat([baseline, value], len(background))
            for predictor, label in zip(model.predictors, labels, strict=True):
                before, after = np.hsplit(predictor.evaluate_functions(modified_values), 2)
                contrast = (after - before).mean(axis=1)
                effect = float(contrast @ predictor.coefficients)
                variance = max(float(contrast @ predictor.covariance @ contrast), 0.0)
                margin = critical_value * math.sqrt(variance)
                source_effect = float(contrast @ predictor.source_coefficients)
                source_effect = source_effect if has_sources else math.nan
                difference = effect - source_effect
                effects.append(
                    FeatureEffect(
                        column.name,
                        describe_value(column, baseline),
                        describe_value(column, value),
                        effect,
                        effect - margin,
                        effect + margin,
                        source_effect,
                        difference,
                        difference - margin,
                        difference + margin,
                        label,
                    )
                )
    return tuple(sorted(effects, key=lambda feature_effect: -abs(feature_effect.effect)))


def list_contrasts(column: Column, values: FloatArray) -> Iterator[tuple[float, float]]:
    """Yield the pairs of values or category codes between which an effect is reported."""
    if column.categories is not None:
        frequencies = np.bincount(values.astype(np.int64))[: len(column.categories)]
        codes = np.argsort(-frequencies, kind="stable")[: np.count_nonzero(frequencies)].tolist()
        yield from ((codes[0], code) for code in codes[1 : 1 + MAX_CONTRASTED_CATEGORIES])
    elif len(observed := values[~np.isnan(values)]) and np.ptp(observed):
        low, high = np.quantile(observed, [0.25, 0.75], method="nearest").tolist()
        yield (low, high) if low < high else (float(observed.min()), float(observed.max()))


def describe_value(column: Column, value: float) -> float | str:
    return value if column.categories is None else column.categories[int(value)]


def diagnose_sources(
    sources: Sequence[Source],
    cdd: CDD,
    dataset: Dataset | None,
    target: IntArray,
    rows_by_source: dict[Any, IntArray],
    seed: int,
) -> tuple[SourceVerdict, ...]:
    """Test the rows of each source against those of the target, where both have enough."""
    fitted_cdd = None
    if dataset is not None and len(target) >= MIN_TESTED_ROWS:
        fitted_cdd = cdd.unfitted().fit_dataset(dataset.take(target), seed)
    verdicts = []
    for source in sources:
        verdict, pvalue, indices = None, math.nan, rows_by_source.get(source.name, ())
        if fitted_cdd is not None and dataset is not None and len(indices) >= MIN_TESTED_ROWS:
            comparison = fitted_cdd.compare_batch(dataset.take(np.asarray(indices)), "a source")
            diagnosis = comparison.diagnose(comparison.test(seed), seed)
            verdict, pvalue = diagnosis.verdict, diagnosis.conditional.pvalue
        verdicts.append(
            SourceVerdict(source.name, source.rows, source.weight, source.level, verdict, pvalue)
        )
    return tuple(verdicts)
