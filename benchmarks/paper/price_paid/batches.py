"""The 120 source batches of one seed, and the forecast that is trained on some of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.paper.price_paid.sales import Study, encode_sales
from benchmarks.paper.samples import Sample, Trial

BATCH_COUNT, BATCH_SIZE, CALIBRATION_SIZE = 120, 150, 300
IS_CALIBRATION_BATCH = np.arange(BATCH_COUNT) < 40  # those of the first five sources
IS_EVALUATED = ~IS_CALIBRATION_BATCH


def build_injections(first_index: int, step: int) -> np.ndarray:
    """Return each batch's injected shift: 0.4 and 0.8 alternately in every `step`-th batch."""
    injections = np.zeros(BATCH_COUNT)
    injections[first_index::step] = np.resize([0.4, 0.8], len(injections[first_index::step]))
    return injections


SCREENING_INJECTIONS, FORCED_INJECTIONS = build_injections(0, 3), build_injections(40, 2)


@dataclass(frozen=True)
class SourceBatches:
    prior: pd.DataFrame  # the target's training rows
    sources: pd.DataFrame  # with the column `batch`

    @classmethod
    def from_study(cls, study: Study, injections: np.ndarray, seed: int) -> SourceBatches:
        """Split each source into 8 periods with equal numbers of sales, and subsample each."""
        rng, source_samples = np.random.default_rng(seed), []

        def subsample_rows(row_indices: np.ndarray, row_count: int, postcode: str) -> np.ndarray:
            if len(row_indices) < row_count:
                raise ValueError(
                    f"{postcode} has {len(row_indices)} sales; expected at least {row_count}"
                )
            return rng.choice(row_indices, row_count, replace=False)

        for postcode, sales in study.sources.items():
            periods = np.array_split(np.arange(len(sales)), 8)
            source_samples.append(
                sales.iloc[
                    np.ravel(
                        [
                            subsample_rows(row_indices, BATCH_SIZE, postcode)
                            for row_indices in periods
                        ]
                    )
                ]
            )
        sources = pd.concat(source_samples, ignore_index=True)
        sources["batch"] = np.arange(BATCH_COUNT).repeat(BATCH_SIZE)
        sources["log_price"] += injections[sources.batch] * (sources.property_type == "D")
        reference_sales = study.windows["reference"]
        row_indices = subsample_rows(
            np.arange(len(reference_sales)), CALIBRATION_SIZE + BATCH_SIZE, study.target
        )
        return cls(reference_sales.iloc[row_indices], sources)

    def build_trials(self) -> list[Trial]:
        """Return one trial per batch, with deflated prices because the batches span four years."""
        prior_sample, source_sample = (
            encode_sales(sales, deflated=True) for sales in (self.prior, self.sources)
        )
        target_samples = (
            prior_sample.take(slice(CALIBRATION_SIZE)),
            prior_sample.take(slice(CALIBRATION_SIZE, None)),
        )
        indices_by_batch = np.arange(len(source_sample.y)).reshape(BATCH_COUNT, BATCH_SIZE)
        return [
            Trial(*target_samples, source_sample.take(row_indices))
            for row_indices in indices_by_batch
        ]

    def select_batch_sales(self, is_selected: np.ndarray) -> pd.DataFrame:
        return self.sources[is_selected[self.sources.batch]]

    def compute_forecast_errors(
        self, is_accepted: np.ndarray, test_sales: pd.DataFrame, *, deflated: bool = False
    ) -> np.ndarray:
        """Return mean predicted minus mean actual log price, per month and property type."""
        training_sample = _build_forecast_sample(
            pd.concat([self.prior, self.select_batch_sales(is_accepted)]), deflated
        )
        X, y = _build_forecast_sample(test_sales, deflated)
        errors = pd.Series(
            X @ np.linalg.lstsq(*training_sample, rcond=None)[0] - y, test_sales.index
        )
        return errors.groupby([test_sales.month, test_sales.property_type]).mean().to_numpy()


def _build_forecast_sample(sales: pd.DataFrame, deflated: bool) -> Sample:
    """Encode type, new build, tenure, and the interactions of type with the other two.

    The log index is a feature, as in the paper, or else has the fixed coefficient 1: the few
    months of the prior cannot estimate that coefficient.
    """
    X, y = encode_sales(sales, deflated=deflated)
    type_indicators, other_indicators = X[:, :4], X[:, 4:]
    interactions = (type_indicators[:, :, None] * other_indicators[:, None, :]).reshape(len(y), -1)
    return Sample(np.column_stack([X, interactions, sales.log_index * (not deflated)]), y)
