"""Table 2, and the forced acceptance of Table 4, one seed at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import condrift
from benchmarks.paper.criteria import CRITERIA, TITLES, fit_published_cdd
from benchmarks.paper.price_paid.batches import (
    FORCED_INJECTIONS,
    IS_CALIBRATION_BATCH,
    IS_EVALUATED,
    SCREENING_INJECTIONS,
    SourceBatches,
)
from benchmarks.paper.price_paid.sales import Study, encode_sales
from benchmarks.paper.samples import Trial
from condrift.decisions.screening import Cascade, Harm, Lowest, Screening, Threshold

SEED_COUNT, FORCED_RESAMPLE_COUNT, SCREENING_RESAMPLE_COUNT = 30, 100, 200
FORCED_COUNTS = (40, 50, 60)
# The paper gives no quantiles. These are the fractions of batches that its Table 2 accepts.
MMD_QUANTILE, CDD_QUANTILE = 68.6 / 80, 36.8 / 80

type Arms = Iterator[tuple[str, np.ndarray]]  # a name, and the batches that it accepts


def measure_forced_acceptance(study: Study, criterion: str, seed: int) -> dict[str, float]:
    """Return S(k), the injected strength in the k evaluated batches of lowest score."""
    trials = SourceBatches.from_study(study, FORCED_INJECTIONS, seed).build_trials()
    evaluated_trials = [trials[batch_index] for batch_index in np.flatnonzero(IS_EVALUATED)]
    ranking = np.argsort(
        _compute_scores(evaluated_trials, criterion, FORCED_RESAMPLE_COUNT, seed), kind="stable"
    )
    return {
        f"k = {accepted_count}": float(
            FORCED_INJECTIONS[IS_EVALUATED][ranking[:accepted_count]].sum()
        )
        for accepted_count in FORCED_COUNTS
    }


def evaluate_screening_arms(study: Study, criterion: str, seed: int) -> dict[str, dict[str, float]]:
    """Return the metrics of each screening rule that uses `criterion`."""
    batches = SourceBatches.from_study(study, SCREENING_INJECTIONS, seed)
    arms = _ARMS.get(criterion, _run_threshold_arm)(study, batches, criterion, seed)
    metrics_by_arm, test_sales = {}, study.windows["test"]
    for name, is_accepted in arms:
        metrics_by_arm[name] = compute_metrics(
            is_accepted, batches.compute_forecast_errors(is_accepted, test_sales)
        )
        deflated_metrics = compute_metrics(
            is_accepted, batches.compute_forecast_errors(is_accepted, test_sales, deflated=True)
        )
        metrics_by_arm[name]["deflated rmse"] = deflated_metrics["rmse"]
    return metrics_by_arm


def compute_metrics(is_accepted: np.ndarray, errors: np.ndarray) -> dict[str, float]:
    relative_errors = np.abs(np.expm1(errors))
    return {
        "accepted": float(is_accepted.sum()),
        "contamination": float(np.mean(SCREENING_INJECTIONS[is_accepted] > 0))
        if is_accepted.any()
        else np.nan,
        "rmse": float(np.sqrt(np.mean(errors**2))),
        "within 5%": 100 * float(np.mean(relative_errors <= 0.05)),
        "within 10%": 100 * float(np.mean(relative_errors <= 0.10)),
    }


def _compute_scores(
    trials: Sequence[Trial], criterion: str, resample_count: int, seed: int
) -> np.ndarray:
    return np.array([CRITERIA[criterion](trial, resample_count, seed).score for trial in trials])


def _run_threshold_arm(study: Study, batches: SourceBatches, criterion: str, seed: int) -> Arms:
    """Threshold at `CDD_QUANTILE` for a conditional `criterion`, else at `MMD_QUANTILE`."""
    quantile = MMD_QUANTILE if criterion in ("mmd", "multi", "derivative") else CDD_QUANTILE
    scores = _compute_scores(batches.build_trials(), criterion, SCREENING_RESAMPLE_COUNT, seed)
    threshold = np.quantile(scores[IS_CALIBRATION_BATCH], quantile)
    yield TITLES[criterion], IS_EVALUATED & (scores <= threshold)


def _run_published_arms(study: Study, batches: SourceBatches, criterion: str, seed: int) -> Arms:
    trial = batches.build_trials()[0]
    cdd = fit_published_cdd(trial.calibration, trial.reference, SCREENING_RESAMPLE_COUNT)
    yield "No screening", IS_EVALUATED
    yield "Prior alone", np.zeros_like(IS_EVALUATED)
    yield "Uninjected batches", IS_EVALUATED & (SCREENING_INJECTIONS == 0)
    yield from _run_calibrated_rules("Published CDD", cdd, batches, seed)
    harm_rule = Harm(*encode_sales(study.windows["harm"], deflated=True))
    yield (
        "Harmless batches",
        _get_accepted_mask(_screen_batches(cdd, batches, IS_EVALUATED, seed, harm_rule)),
    )


def _run_default_arms(study: Study, batches: SourceBatches, criterion: str, seed: int) -> Arms:
    target = batches.build_trials()[0].target
    cdd = condrift.CDD().fit(*target, rng=0)
    yield from _run_calibrated_rules("Default", cdd, batches, seed)
    yield "Default, own rule", _get_accepted_mask(_screen_batches(cdd, batches, IS_EVALUATED, seed))
    cdd = condrift.CDD(ignore_level=True).fit(*target, rng=0)
    yield next(_run_calibrated_rules("Default, ignore_level", cdd, batches, seed))


_ARMS = {"published": _run_published_arms, "default": _run_default_arms}


def _run_calibrated_rules(name: str, cdd: condrift.CDD, batches: SourceBatches, seed: int) -> Arms:
    calibration = _screen_batches(cdd, batches, IS_CALIBRATION_BATCH, seed)
    threshold_rule = Threshold.calibrate(calibration, quantile=CDD_QUANTILE)
    yield (
        name,
        _get_accepted_mask(_screen_batches(cdd, batches, IS_EVALUATED, seed, threshold_rule)),
    )
    cascade_rule = Cascade.calibrate(
        calibration, quantile=CDD_QUANTILE, input_quantile=MMD_QUANTILE
    )
    yield (
        f"{name}, cascade",
        _get_accepted_mask(_screen_batches(cdd, batches, IS_EVALUATED, seed, cascade_rule)),
    )
    lowest_rule = Lowest(round(CDD_QUANTILE * IS_EVALUATED.sum()))
    yield (
        f"{name}, {lowest_rule.k} lowest",
        _get_accepted_mask(_screen_batches(cdd, batches, IS_EVALUATED, seed, lowest_rule)),
    )


def _screen_batches(
    cdd: condrift.CDD, batches: SourceBatches, is_selected: np.ndarray, seed: int, rule: Any = None
) -> Screening:
    sales = batches.select_batch_sales(is_selected)
    X, y = encode_sales(sales, deflated=True)
    groups = sales.batch.to_numpy()
    return condrift.screen(
        cdd, X, y, groups, rule=rule, max_resamples=SCREENING_RESAMPLE_COUNT, rng=seed
    )


def _get_accepted_mask(screening: Screening) -> np.ndarray:
    return np.isin(np.arange(len(IS_EVALUATED)), np.array(screening.names)[screening.accepted])
