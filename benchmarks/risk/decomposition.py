"""Coverage and error of decompose_risk on simulations with known parts.

python -m benchmarks.risk.decomposition [--repeats 1000] [--rows 500]
"""

import argparse

import numpy as np
from sklearn.linear_model import LogisticRegression

from condrift import decompose_risk, estimate_drift_bounds
from tests.simulation.risk_cases import (
    PARTS,
    RISK_CASES,
    RiskCase,
    compute_error_rate,
    is_in_interval,
)


def estimate_importance_weighted_risk(X_source, loss_source, X_target):
    """Return the reweighted risk from normalized odds of scikit-learn's logistic regression."""
    labels = np.repeat([0, 1], [len(X_source), len(X_target)])
    model = LogisticRegression().fit(np.r_[X_source, X_target], labels)
    return np.average(loss_source, weights=np.exp(model.decision_function(X_source)))


def measure_decomposition(case, repeat_count, row_count, seed):
    """Return one row of the table, as text."""
    expected, coverage, errors, shared_coverage = case.compute_true_parts(), [], [], []
    for repeat_index in range(repeat_count):
        rng = np.random.default_rng([seed, repeat_index])
        samples = case.sample_losses(row_count, rng)
        result = decompose_risk(*samples, terms=case.terms, rng=rng)
        if result.covered:
            coverage.append(
                [is_in_interval(result, part_name, expected[part_name]) for part_name in PARTS]
            )
            risks = np.array(
                [result.reweighted_risk, estimate_importance_weighted_risk(*samples[:3])]
            )
            conditional_errors = result.target_risk - risks - case.drift
            errors.append([conditional_errors, risks - expected["reweighted_risk"]])
        elif result.shared is not None:  # the drift is the same at every x
            shared_coverage.append(is_in_interval(result.shared, "conditional", case.drift))
    formatted_metrics = ["-"] * 6
    if coverage:
        rmse, baseline_rmse = np.sqrt(np.mean(np.square(errors), axis=0)).T
        metrics = (*np.mean(coverage, axis=0), rmse[0], *(rmse / baseline_rmse))
        formatted_metrics = [f"{metric:.3f}" for metric in metrics]
    shared_coverage_text = (
        f"{np.mean(shared_coverage):.3f} of {len(shared_coverage)}" if shared_coverage else "-"
    )
    return " | ".join([str(len(coverage)), *formatted_metrics, shared_coverage_text])


def measure_bounds(row_count, drift):
    """Return the mean and SD of the estimated E[TV], when P(y = 1 | x) rises by `drift`."""
    case, estimates = RiskCase(compute_error_rate, shift=0.7, drift=drift, is_zero_one=True), []
    for seed in range(100):
        samples = case.sample_losses(row_count, np.random.default_rng(seed))
        bounds = estimate_drift_bounds(lambda X: np.zeros(len(X)), *samples, rng=seed)
        estimates.append(bounds.estimated_mean_total_variation)
    return f"{np.mean(estimates):.3f} ± {np.std(estimates):.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    print(
        "| case | whole target covered | coverage: conditional | marginal | reweighted "
        "| RMSE of conditional | ratio to importance weighting | for reweighted | shared support |"
    )
    for seed, (name, case) in enumerate(RISK_CASES.items(), options.seed):
        table_row = measure_decomposition(case, options.repeats, options.rows, seed)
        print(f"| {name} | {table_row} |", flush=True)
    for drift in (0, 0.1, 0.3):
        print(f"E[TV] of {drift}: estimated {measure_bounds(options.rows, drift)}")


if __name__ == "__main__":
    main()
