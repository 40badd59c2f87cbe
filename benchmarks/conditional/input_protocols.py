"""Protocols for missing feature values and for `CDD.test_inputs`."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.conditional.protocol import Options, Protocol, build_rejection_trials
from benchmarks.conditional.real_protocols import compute_ranks, select_rows
from benchmarks.data.real_tables import MIXED, load_table
from condrift import CDD
from tests.simulation.cases import ALPHA, Sample, run_test
from tests.simulation.mixed_columns import COLUMN_SDS, sample_incomplete, sample_mixed_frame

MISSING_RATES = ((0.1, 0.1), (0.8, 0.8), (0.1, 0.5), (0.8, 0.3))  # reference, batch
MECHANISMS = {
    "at random": {},
    "at random, input shift": {"shift": 0.7},
    "dependent, input shift": {"shift": 0.7, "dependence": 1.5},
    "at random, masked features shift": {"masked_shift": 0.5},
}
DRIFTS = {
    "level": lambda X: np.full(len(X), 0.5),
    "slope": lambda X: 0.6 * np.nan_to_num(X[:, 0]),
    "subgroup": lambda X: 1.0 * (X[:, 1] > 0.5),
}
INCOMPLETE_TABLES = ("credit_data", "nlswork", "baseball")


def _sample_incomplete_pair(missing_rates, mechanism, reference_size, batch_size, rng):
    dependence = mechanism.get("dependence", 0.0)
    reference = sample_incomplete(reference_size, rng, missing_rates[0], dependence=dependence)
    return reference, sample_incomplete(batch_size, rng, missing_rates[1], **mechanism)


def build_masked_level_trials(options: Options):
    """Level with three of ten features missing, at equal or different rates."""
    cases = {
        f"{name}, {missing_rates[0]:.0%} and {missing_rates[1]:.0%}": partial(
            _sample_incomplete_pair, missing_rates, mechanism
        )
        for name, mechanism in MECHANISMS.items()
        for missing_rates in MISSING_RATES
    }
    return build_rejection_trials(cases, options.method)


def _compare_nan_policies(reference, batch, seed):
    rejections = {}
    for nan_policy in ("indicator", "omit"):
        try:
            pvalue = run_test(CDD(nan_policy=nan_policy), reference, batch, seed).pvalue
        except ValueError:  # too few complete rows
            if nan_policy != "omit":
                raise
            pvalue = 1.0
        rejections[nan_policy] = pvalue <= ALPHA
    return rejections


def _run_masked_power_trial(compute_drift, reference_size, batch_size, rng, seed):
    reference, (X, y, _) = (
        sample_incomplete(row_count, rng, 0.2, masked_count=10)
        for row_count in (reference_size, batch_size)
    )
    return _compare_nan_policies(reference, Sample(X, y + compute_drift(X)), seed)


def build_masked_power_trials(options: Options):
    """Power with 20% missing in each of ten features, compared with complete-case analysis."""
    return {name: partial(_run_masked_power_trial, drift) for name, drift in DRIFTS.items()}


def _run_missing_rate_trial(method, table, reference_size, batch_size, rng, seed):
    X, y, _ = load_table(table, keep_missing=True)
    is_incomplete = X.isna().any(axis=1).to_numpy()
    in_batch = rng.random(len(y)) < np.where(is_incomplete, 0.8, 0.3)
    reference_indices, batch_indices = (
        rng.permutation(np.flatnonzero(is_selected))[:row_count]
        for is_selected, row_count in ((~in_batch, reference_size), (in_batch, batch_size))
    )
    return method(
        *(
            Sample(X.iloc[row_indices], y[row_indices])
            for row_indices in (reference_indices, batch_indices)
        ),
        seed,
    )


def build_missing_rate_trials(options: Options):
    """Level on real frames whose incomplete rows are mostly assigned to the batch."""
    return {
        table.name: partial(_run_missing_rate_trial, options.method, table)
        for table in MIXED
        if table.name.startswith(INCOMPLETE_TABLES)
    }


def run_input_test(reference, batch, seed):
    cdd = CDD().fit(reference, np.arange(len(reference), dtype=float), rng=seed)
    return cdd.test_inputs(batch, rng=seed)


def _run_input_level_trial(sample_frames, reference_size, batch_size, rng, seed):
    result = run_input_test(*sample_frames(reference_size, batch_size, rng), seed)
    return {"rejected": result.pvalue <= ALPHA, "named any": bool(result.columns)}


def _sample_mixed_frames(reference_size, batch_size, rng):
    return [sample_mixed_frame(row_count, rng, 5) for row_count in (reference_size, batch_size)]


def _sample_real_frames(table, reference_size, batch_size, rng):
    X, ranks = load_table(table, keep_missing=True).X, compute_ranks(table, True)
    return [
        X.iloc[row_indices]
        for row_indices in select_rows(ranks, "none", reference_size, batch_size, rng)
    ]


def build_input_level_trials(options: Options):
    """Level and family-wise error rate of `test_inputs`, on mixed and on real columns."""
    samplers = {table.name: partial(_sample_real_frames, table) for table in MIXED}
    samplers["50 mixed columns"] = _sample_mixed_frames
    return {name: partial(_run_input_level_trial, sampler) for name, sampler in samplers.items()}


def _run_attribution_trial(column_type, reference_size, batch_size, rng, seed):
    if column_type is None:
        column_name, column_sd = "x0", 1.0
        reference, batch = (
            pd.DataFrame(rng.standard_normal((row_count, 50))).add_prefix("x")
            for row_count in (reference_size, batch_size)
        )
    else:
        column_name, column_sd = f"{column_type} 0", COLUMN_SDS[column_type]
        reference, batch = _sample_mixed_frames(reference_size, batch_size, rng)
    batch[column_name] += 0.5 * column_sd
    result = run_input_test(reference, batch, seed)
    return {
        "named": column_name in result.columns,
        "ranked first": result.by_column[0].name == column_name,
        "named another": bool(set(result.columns) - {column_name}),
        "rejected": result.pvalue <= ALPHA,
        "t-test": 50 * stats.ttest_ind(reference[column_name], batch[column_name]).pvalue <= ALPHA,
        "KS": 50 * stats.ks_2samp(reference[column_name], batch[column_name], method="asymp").pvalue
        <= ALPHA,
    }


def build_attribution_trials(options: Options):
    """How often `test_inputs` identifies the one of 50 columns that shifted by 0.5 SD."""
    trials = {
        f"{column_type}, among mixed": partial(_run_attribution_trial, column_type)
        for column_type in COLUMN_SDS
    }
    return {"normal, among normal": partial(_run_attribution_trial, None), **trials}


PROTOCOLS = {
    "masked-level": Protocol(build_masked_level_trials, "200+150", 300),
    "masked-power": Protocol(build_masked_power_trials, "200+150", 200),
    "missing-rate": Protocol(build_missing_rate_trials, "200+150", 300),
    "input-level": Protocol(build_input_level_trials, "200+150", 200),
    "input-naming": Protocol(build_attribution_trials, "200+150", 400),
}
