"""Every criterion as a function of `(trial, resample_count, seed)`.

The MMD family and CME compare the batch with the reference, as in the paper. The published CDD
also fits on the calibration rows, so Chow's test and the default receive those as well;
`default_small` is the default without them, with the same rows as CME.
"""

import math
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import special
from scipy.spatial.distance import pdist, squareform

import condrift
from benchmarks.paper.cme import ConditionalEmbeddings, compute_median_distance, standardize_columns
from benchmarks.paper.samples import Sample, Trial, concatenate_samples

ALPHA = 0.05
BANDWIDTH_FACTORS = (0.25, 0.5, 1, 2, 4)
LEAST_SQUARES = condrift.Surface("linear", penalty=0)


class Result(Protocol):
    @property
    def score(self) -> float: ...

    @property
    def pvalue(self) -> float: ...


class ScoreAndPValue(NamedTuple):
    score: float
    pvalue: float


type Criterion = Callable[[Trial, int, int], Result]


def build_joint_points(trial: Trial) -> tuple[np.ndarray, float]:
    """Return the standardized (x, y) of the reference and the batch, and their median distance."""
    points = standardize_columns(np.column_stack(concatenate_samples(trial.reference, trial.batch)))
    return points, compute_median_distance(points)


def run_joint_mmd(
    trial: Trial, resample_count: int, seed: int, bandwidth_factors: tuple[float, ...] = (1,)
) -> Result:
    points, bandwidth = build_joint_points(trial)
    reference_points, batch_points = np.split(points, [len(trial.reference.y)])
    bandwidths = [factor * bandwidth for factor in bandwidth_factors]
    return condrift.mmd_test(
        reference_points, batch_points, bandwidths, n_resamples=resample_count, rng=seed
    )


def run_multi_bandwidth_mmd(trial: Trial, resample_count: int, seed: int) -> Result:
    return run_joint_mmd(trial, resample_count, seed, BANDWIDTH_FACTORS)


def compute_derivative_kernel(points: np.ndarray, bandwidth: float) -> np.ndarray:
    """Return k + h² Σᵢ ∂ᵢ∂′ᵢk, which is k · (1 + D − r²/h²) for Gaussian k in D dimensions."""
    squared_distances = squareform(pdist(points / bandwidth, "sqeuclidean"))
    return np.exp(-squared_distances / 2) * (1 + points.shape[1] - squared_distances)


def run_derivative_mmd(trial: Trial, resample_count: int, seed: int) -> Result:
    kernel = compute_derivative_kernel(*build_joint_points(trial))
    return condrift.kernel_test(
        kernel, len(trial.reference.y), n_resamples=resample_count, rng=seed
    )


def run_cme(trial: Trial, resample_count: int, seed: int) -> Result:
    embeddings = ConditionalEmbeddings(trial.reference, trial.batch)
    observed_statistic = embeddings.compute_distance(embeddings.labels)
    null_distribution = np.fromiter(
        embeddings.sample_null(np.random.default_rng(seed)), float, resample_count
    )
    pvalue = (1 + np.count_nonzero(null_distribution >= observed_statistic)) / (1 + resample_count)
    return ScoreAndPValue(
        (observed_statistic - null_distribution.mean()) / null_distribution.std(), pvalue
    )


def is_rejected_by_cme(trial: Trial, resample_count: int, seed: int) -> bool:
    """Return whether `run_cme` has p ≤ ALPHA; stop resampling once it cannot."""
    embeddings = ConditionalEmbeddings(trial.reference, trial.batch)
    observed_statistic = embeddings.compute_distance(embeddings.labels)
    exceedance_count = 1
    for null_statistic in islice(
        embeddings.sample_null(np.random.default_rng(seed)), resample_count
    ):
        exceedance_count += null_statistic >= observed_statistic
        if exceedance_count / (1 + resample_count) > ALPHA:
            return False
    return True


def run_chow_test(trial: Trial, resample_count: int, seed: int) -> Result:
    """Run the F test of equal regression coefficients. The score is the standardized F."""
    target = trial.target
    target_rss, target_rank = _fit_least_squares(target)
    batch_rss, batch_rank = _fit_least_squares(trial.batch)
    pooled_rss, rank = _fit_least_squares(concatenate_samples(target, trial.batch))
    numerator_df = target_rank + batch_rank - rank
    denominator_df = len(target.y) + len(trial.batch.y) - target_rank - batch_rank
    separate_rss = target_rss + batch_rss
    f_statistic = (pooled_rss - separate_rss) / numerator_df / (separate_rss / denominator_df)
    pvalue = float(special.fdtrc(numerator_df, denominator_df, f_statistic))
    return ScoreAndPValue((f_statistic - 1) * math.sqrt(numerator_df / 2), pvalue)


def _fit_least_squares(sample: Sample) -> tuple[float, int]:
    """Return the residual sum of squares and the rank of the design matrix."""
    design = np.column_stack([np.ones(len(sample.y)), sample.X])
    coefficients, _, rank, _ = np.linalg.lstsq(design, sample.y, rcond=None)
    return float(np.square(sample.y - design @ coefficients).sum()), int(rank)


def fit_published_cdd(
    calibration: Sample, reference: Sample, resample_count: int, surface: Any = LEAST_SQUARES
) -> condrift.CDD:
    cdd = condrift.CDD.published(surface=surface, n_resamples=resample_count)
    return cdd.fit(*reference, calibration=tuple(calibration), rng=0)


def run_published_cdd(
    trial: Trial, resample_count: int, seed: int, surface: Any = LEAST_SQUARES
) -> Result:
    cdd = fit_published_cdd(trial.calibration, trial.reference, resample_count, surface)
    return cdd.test(*trial.batch, rng=seed)


def run_default_cdd(trial: Trial, resample_count: int, seed: int) -> Result:
    cdd = condrift.CDD(n_resamples=resample_count).fit(*trial.target, rng=0)
    return cdd.test(*trial.batch, rng=seed)


def run_default_without_calibration(trial: Trial, resample_count: int, seed: int) -> Result:
    cdd = condrift.CDD(n_resamples=resample_count).fit(*trial.reference, rng=0)
    return cdd.test(*trial.batch, rng=seed)


CRITERIA: dict[str, Criterion] = {
    "mmd": run_joint_mmd,
    "multi": run_multi_bandwidth_mmd,
    "derivative": run_derivative_mmd,
    "published": run_published_cdd,
    "cme": run_cme,
    "chow": run_chow_test,
    "default": run_default_cdd,
    "default_small": run_default_without_calibration,
}
TITLES = {
    "mmd": "MMD",
    "multi": "Multi-bandwidth",
    "derivative": "Derivative",
    "published": "Published CDD",
    "cme": "CME",
    "chow": "Chow",
    "default": "Default",
    "default_small": "Default, n rows",
}
