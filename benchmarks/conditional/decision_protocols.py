"""Decisions that depend on the tolerance, and on how the reference rows were obtained."""

from functools import partial

import numpy as np
import pandas as pd
lazy from sklearn.ensemble import RandomForestRegressor

import condrift
from benchmarks.conditional.protocol import Options, Protocol
from benchmarks.conditional.real_protocols import is_binary_outcome, screen_batch
from benchmarks.data.real_tables import MIXED, SKEWED, encode_standardized, load_table
from tests.simulation import samplers
from tests.simulation.cases import ALPHA, Sample, build_sampler_case, build_scenario_case
from tests.simulation.scenarios import DRIFTS, NULLS, SLOPES

SEGMENT_FRACTION = 0.03
SEGMENT_SHIFT = 2.0  # four times the default tolerance of 0.5 residual SDs
MONITORED_BATCH_COUNT = 3


def _sample_segmented_rows(row_count, rng):
    """Return a frame with a category "rare" in `SEGMENT_FRACTION` of the rows, and y with SD 1."""
    X = pd.DataFrame(rng.standard_normal((row_count, 5))).add_prefix("x")
    y = X.to_numpy() @ SLOPES[:5] + rng.standard_normal(row_count)
    is_rare = rng.random(row_count) < SEGMENT_FRACTION
    return X.assign(region=np.where(is_rare, "rare", rng.choice(list("abcde"), row_count))), y


def _select_upper_tail(values):
    return values > values.quantile(1 - SEGMENT_FRACTION)


def _run_segment_trial(is_in_segment, reference_size, batch_size, rng, seed):
    cdd = condrift.CDD().fit(*_sample_segmented_rows(reference_size, rng), rng=seed)
    X, y = _sample_segmented_rows(batch_size, rng)
    y += SEGMENT_SHIFT * np.asarray(is_in_segment(X))
    diagnosis = cdd.diagnose(X, y, rng=seed)
    return {
        "rejected": diagnosis.conditional.pvalue <= ALPHA,
        "within tolerance": diagnosis.within_tolerance,
        "accepted": screen_batch(cdd, X, y, seed).accepted,
        "keep": condrift.Monitor(cdd).update(X, y, rng=seed).action == "keep",
    }


def build_segment_trials(options: Options):
    """False negatives when 3% of the batch shifts by four tolerances; "no shift" is the control."""
    segments = {
        "a rare category": lambda X: X.region == "rare",
        "upper tail of x0": lambda X: _select_upper_tail(X.x0),
        "lower tail of x3": lambda X: _select_upper_tail(-X.x3),
        "corner of x1 and x2": lambda X: _select_upper_tail(np.minimum(X.x1, X.x2)),
        "rows unrelated to x": lambda X: np.arange(len(X)) < SEGMENT_FRACTION * len(X),
        "no shift": lambda X: np.zeros(len(X)),
    }
    return {name: partial(_run_segment_trial, segment) for name, segment in segments.items()}


def _split_table(X, y, reference_size, batch_size, rng):
    row_indices = rng.choice(len(y), reference_size + batch_size, replace=False)
    return tuple(
        Sample(X.take(sample_indices, 0), y[sample_indices])
        for sample_indices in np.split(row_indices, [reference_size])
    )


def _compute_tolerance(X, y, batch, seed):
    """Return the default tolerance in units of y."""
    return condrift.CDD().fit(X, y, rng=seed).test(batch.X, batch.y, rng=seed).tolerance


def _run_outlier_trial(case, reference_size, batch_size, rng, seed):
    reference, batch = case(reference_size, batch_size, rng)
    contaminated_y = reference.y.copy()
    error_in_sds = (10, 1e3, 1e9)[seed % 3]
    contaminated_y[rng.integers(reference_size)] += np.ceil(error_in_sds * reference.y.std())
    tolerance_ratio = _compute_tolerance(
        reference.X, contaminated_y, batch, seed
    ) / _compute_tolerance(reference.X, reference.y, batch, seed)
    return {
        "tolerance ratio": tolerance_ratio,
        "over 1.05": tolerance_ratio > 1.05,
        "over 1.2": tolerance_ratio > 1.2,
    }


def build_outlier_trials(options: Options):
    """The default tolerance with one reference outlier of 10 to 1e9 SDs, as a ratio."""
    cases = {"normal noise": build_scenario_case(NULLS["no change"])}
    for name in ("raw prices", "counts", "mostly zero claims"):
        cases[name] = build_sampler_case(samplers.NULLS[name])
    for table in SKEWED:
        X, y, _ = load_table(table)
        if not is_binary_outcome(y):
            cases[table.name] = partial(_split_table, X, y.clip(min=0))
    return {name: partial(_run_outlier_trial, case) for name, case in cases.items()}


def _run_training_rows_trial(case, reference_size, batch_size, rng, seed):
    reference, stream = case(reference_size, MONITORED_BATCH_COUNT * batch_size, rng)
    forest = RandomForestRegressor(n_estimators=20, random_state=seed).fit(reference.X, reference.y)
    cdd = condrift.CDD(surface=forest, prefit=True).fit(reference.X, reference.y, rng=seed)
    batches = [
        (stream.X[row_indices], stream.y[row_indices])
        for row_indices in np.split(np.arange(len(stream.y)), MONITORED_BATCH_COUNT)
    ]
    monitor = condrift.Monitor(cdd)
    actions = [monitor.update(X, y, rng=seed).action for X, y in batches]
    return {
        "rejected": cdd.test(*batches[0], rng=seed).pvalue <= ALPHA,
        "retrain": "retrain" in actions,
    }


def build_training_rows_trials(options: Options):
    """A forest's training rows as the reference with `prefit=True`; the last case has drift."""
    cases = {name: build_scenario_case(NULLS[name]) for name in ("no change", "input shift")}
    for table in MIXED:
        if table.item in ("Wage", "airfare"):
            X, y, _ = load_table(table)
            cases[table.name] = partial(_split_table, encode_standardized(X), y)
    cases["drift: coefficients"] = build_scenario_case(DRIFTS["coefficients"])
    return {name: partial(_run_training_rows_trial, case) for name, case in cases.items()}


PROTOCOLS = {
    "segment-shift": Protocol(build_segment_trials, "2000+1500", 40),
    "reference-outlier": Protocol(build_outlier_trials, "200+150,2000+1500", 30),
    "training-rows": Protocol(build_training_rows_trials, "500+200", 20),
}
