"""The default test's reference, and the choice of the comparisons that a batch needs."""

from dataclasses import replace

import numpy as np

from condrift._stats.families import BINOMIAL
from condrift._typing import FloatArray, OutcomeType
from condrift._validation.dataset import Dataset
from condrift.conditional.adjusted import parameters
from condrift.conditional.adjusted.comparison import AdjustedComparison, MulticlassComparison
from condrift.conditional.adjusted.in_sample import assess_leakage, has_larger_batch_errors
from condrift.conditional.adjusted.overlap import find_separating_feature
from condrift.conditional.adjusted.unsampled_rows import find_unsampled_outliers
from condrift.conditional.diagnosis import Comparison
from condrift.conditional.options import Options
from condrift.conditional.outcomes import encode_outcome
from condrift.conditional.pooling import PooledSample, Sample
from condrift.conditional.surfaces import Surface, fit_dataset_surface, resolve_surfaces
from condrift.conditional.surfaces.crossfit import CrossFit


class AdjustedReference:
    def __init__(self, reference: Dataset, options: Options, seed: int) -> None:
        self._reference, self._options = reference, options
        self._surfaces = resolve_surfaces(options.surface, prefit=options.prefit)
        # The pooled fit spans every linear surface, so those need no model.
        self._models = {
            name: CrossFit(surface, reference, seed, prefit=options.prefit)
            for name, surface in self._surfaces.items()
            if not isinstance(surface, Surface) or surface.kind == "spline"
        }
        self._sample = self._build_sample(reference)

    def compare_batch(self, batch: Dataset, outcome_type: OutcomeType) -> Comparison:
        sample = self._build_sample(batch)
        pooled = self._pool_samples(sample, batch)
        comparison: Comparison
        if outcome_type != "multiclass":
            encoded = encode_outcome(pooled, outcome_type)
            comparison = self._compare_outcome(encoded, sample)
            if outcome_type == "binary" and len(batch.classes or ()) == 2:
                comparison.outcome_class = (batch.classes or ())[1]
        else:
            comparison = MulticlassComparison(
                {
                    label: self._compare_outcome(encoded, sample)
                    for label, encoded in _encode_classes(pooled, batch.classes or ())
                }
            )
        comparison.sizes = len(self._sample), len(sample)
        comparison.outcome_type, comparison.omitted_rows = outcome_type, batch.omitted_rows
        return comparison

    def predict_surface(self, dataset: Dataset) -> FloatArray:
        """Return the first surface's predictions. A linear surface is fitted on demand."""
        name, surface = next(iter(self._surfaces.items()))
        if name in self._models:
            return self._models[name].predict(dataset)
        predict = fit_dataset_surface(surface, self._reference, 0, prefit=self._options.prefit)
        return predict(dataset.features)

    def get_validation_rows(self) -> Dataset:
        """Return the rows on which the surface is checked."""
        return self._reference

    def _build_sample(self, dataset: Dataset) -> Sample:
        predictions = [model.predict_basis_columns(dataset) for model in self._models.values()]
        sample = Sample.from_dataset(dataset, np.vstack(predictions) if predictions else None)
        if self._options.prefit:
            sample.prediction = dataset.offset
            if predictions:
                offset = 0.0 if dataset.offset is None else dataset.offset
                sample.prediction = predictions[0].T + offset
        return sample

    def _pool_samples(self, batch: Sample, dataset: Dataset) -> PooledSample:
        schema = dataset.features.schema
        pooled = PooledSample.from_samples(self._sample, batch, schema)
        if pooled.reference_size == len(self._sample):
            return pooled
        if (feature := find_separating_feature(pooled).feature) is None:
            return pooled
        # Subsampling may have dropped the reference rows that resemble the batch.
        is_categorical = feature in pooled.categorical
        similar = self._sample.restrict_to_support(batch, feature, is_categorical=is_categorical)
        if len(similar) < min(len(batch), parameters.MIN_COVERING_ROWS):
            return pooled
        return PooledSample.from_samples(similar, batch, schema)

    def _compare_outcome(self, pooled: PooledSample, batch: Sample) -> AdjustedComparison:
        """Compare the samples, without the deployed model if it was trained on the reference."""
        options, is_bounded = self._options, pooled.family is BINOMIAL
        if has_larger_batch_errors(pooled):
            feature_count = len(pooled.schema.columns)
            # Beside a model, the offset is a known part of y and stays. Otherwise it is the model.
            offset = pooled.offset if self._models else None
            model_free = replace(pooled, values=pooled.values[:feature_count], offset=offset)
            model_free_batch = replace(
                batch,
                values=batch.values[:feature_count],
                offset=None if offset is None else batch.offset,
            )
            unsampled = (
                None if is_bounded else find_unsampled_outliers(model_free_batch, model_free)
            )
            comparison = AdjustedComparison(model_free, unsampled, options)
            if comparison.fit is not None and (leakage := assess_leakage(comparison.fit)):
                comparison.is_reference_in_sample = True
                comparison.notes += (
                    "the model appears to have been trained on the reference rows, so the test "
                    "was made without it; fit on rows that the model has not seen for more power",
                )
                if leakage == "possible":
                    comparison.withhold_reassurance(
                        "the model's errors are much larger in the batch, which a test without "
                        "the model does not confirm: either it was trained on the reference rows, "
                        "or its predictions have stopped working"
                    )
                return comparison
        unsampled = None if is_bounded else find_unsampled_outliers(batch, pooled)
        return AdjustedComparison(pooled, unsampled, options)


def _encode_classes(
    pooled: PooledSample, classes: tuple[object, ...]
) -> list[tuple[object, PooledSample]]:
    """Return one binary sample per class. Beyond `MAX_TESTED_CLASSES`, the rarest form one."""
    counts = np.bincount(pooled.y.astype(np.int64))
    codes = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
    tested, merged = codes[: parameters.MAX_TESTED_CLASSES], codes[parameters.MAX_TESTED_CLASSES :]
    samples = [
        (classes[code], encode_outcome(pooled, "multiclass", [code])) for code in sorted(tested)
    ]
    if merged:
        samples.append(
            (f"any of {len(merged):,} rare classes", encode_outcome(pooled, "multiclass", merged))
        )
    return samples
