"""Coverage of the 95% intervals of estimate_risk and decompose_risk under input shift alone.

python -m benchmarks.risk.estimation [--repeats 400] [--real-repeats 45]
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.conditional.real_protocols import compute_ranks, estimate_surface
from benchmarks.data.real_tables import MIXED, load_table
from benchmarks.risk.decomposition import estimate_importance_weighted_risk
from condrift import decompose_risk, estimate_risk
from tests.simulation.risk_cases import RISK_CASES, is_in_interval

CASE_NAMES = (
    "input shift only",
    "no change",
    "loss outside the built-in terms",
    "both nonlinear",
    "zero-one loss",
    "shift of 1 SD",
)
ROW_COUNTS = ((200, 20), (200, 150), (2000, 1500))


def measure_simulation(case, source_count, target_count, repeat_count, rng):
    expected, coverage, errors = case.compute_true_parts()["reweighted_risk"], [], []
    for _ in range(repeat_count):
        X_source, losses, X_target, _ = case.sample_losses(source_count, rng)
        estimate = estimate_risk(X_source, losses, X_target[:target_count], rng=rng)
        if estimate.covered:
            coverage.append(estimate.low <= expected <= estimate.high)
            baseline = estimate_importance_weighted_risk(X_source, losses, X_target[:target_count])
            errors.append([estimate.value - expected, baseline - expected])
    rmse, baseline_rmse = np.sqrt(np.mean(np.square(errors), axis=0))
    return {
        "covered": len(coverage) / repeat_count,
        "coverage": np.mean(coverage),
        "RMSE ratio": rmse / baseline_rmse,
    }


def measure_table(table, repeat_count, rng, row_count=1000):
    """Resample the table, with weights that depend on the features, as two known populations."""
    X, y, _ = load_table(table)
    losses, ranks, records = (y - estimate_surface(table)[0]) ** 2, compute_ranks(table), []
    for _ in range(repeat_count):
        projection = ranks @ rng.standard_normal(ranks.shape[1])
        propensity = expit(0.8 * projection / projection.std())
        source_indices, target_indices = (
            rng.choice(len(y), row_count, p=weights / weights.sum())
            for weights in (1 - propensity, propensity)
        )
        samples = X.iloc[source_indices], losses[source_indices], X.iloc[target_indices]
        estimate = estimate_risk(*samples, rng=rng)
        decomposition = decompose_risk(*samples, losses[target_indices], rng=rng)
        is_covered = estimate.low <= np.average(losses, weights=propensity) <= estimate.high
        shared_decomposition = decomposition.shared or decomposition
        records.append(
            {
                "covered": estimate.covered,
                "coverage": is_covered if estimate.covered else np.nan,
                "conditional contains 0": is_in_interval(shared_decomposition, "conditional", 0),
            }
        )
    return pd.DataFrame(records, dtype=float).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=400)
    parser.add_argument("--real-repeats", type=int, default=45)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    simulation_results = {
        (row_counts, name): measure_simulation(RISK_CASES[name], *row_counts, options.repeats, rng)
        for row_counts in ROW_COUNTS
        for name in CASE_NAMES
    }
    print(pd.DataFrame(simulation_results).T.round(3), flush=True)
    real_results = pd.DataFrame(
        {table.name: measure_table(table, options.real_repeats, rng) for table in MIXED}
    ).T
    real_results.loc["mean"] = real_results.mean()
    print(real_results.round(3))


if __name__ == "__main__":
    main()
