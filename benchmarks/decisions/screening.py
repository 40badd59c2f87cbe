"""Acceptance of clean and drifted batches by `screen`, on the Price Paid sales of area TF.

python -m benchmarks.decisions.screening DATA_DIRECTORY [--seeds 40] [--rows 30 60 200]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from condrift import CDD, screen

FEATURES = ["property_type", "new_build", "tenure"]
BATCH_COUNT, BATCH_SIZE = 60, 150
LOWEST_FRACTION = 0.37  # the fraction that the paper's cascade accepted
# Added to the log price of detached houses, so that a third of the batches drift.
DRIFTS = np.resize([0, 0, 0.4, 0, 0, 0.8], BATCH_COUNT)
DRIFT_VERDICTS = ("level_shift", "conditional_drift")


def read_sales(data_directory):
    sales = pd.read_csv(data_directory / "price_paid_9_areas.csv.gz")
    sales = sales[(sales.postcode_area == "TF") & (sales.date >= "2021")]
    return sales[FEATURES].astype("category").assign(y=np.log(sales.price))


def screen_sales(sales, target_size, drifts, seed, *, has_input_shift=False):
    """Screen one batch per entry of `drifts`. Input shift is in the property type."""
    rng = np.random.default_rng([seed, target_size])
    row_order = rng.permutation(len(sales))
    target, source_sales = sales.iloc[row_order[:target_size]], sales.iloc[row_order[target_size:]]
    if has_input_shift:
        is_detached = (source_sales.property_type == "D").to_numpy()
        detached_counts = rng.binomial(BATCH_SIZE, rng.uniform(0.05, 0.85, len(drifts)))
        requires_detached = (np.arange(BATCH_SIZE) < detached_counts[:, None]).ravel()
        row_indices = np.empty(len(requires_detached), int)
        for detached_flag in (True, False):
            slot_indices = np.flatnonzero(requires_detached == detached_flag)
            row_indices[slot_indices] = np.flatnonzero(is_detached == detached_flag)[
                : len(slot_indices)
            ]
        source_sales = source_sales.iloc[row_indices]
    source = source_sales.iloc[: BATCH_SIZE * len(drifts)]
    groups = np.repeat(np.arange(len(drifts)), BATCH_SIZE)
    y = source.y + drifts[groups] * (source.property_type == "D")
    cdd = CDD().fit(target[FEATURES], target.y, rng=rng)
    return screen(cdd, source[FEATURES], y, groups, rng=rng)


def measure_acceptance(sales, target_size, seed_count):
    """Return rates over the batches of all seeds."""
    results = [screen_sales(sales, target_size, DRIFTS, seed) for seed in range(seed_count)]
    is_drifted = np.array([DRIFTS[list(result.names)] > 0 for result in results])
    is_accepted = np.array([result.accepted for result in results])
    return {
        "drifted among lowest": is_drifted[:, : round(LOWEST_FRACTION * BATCH_COUNT)].mean(),
        "drifted among accepted": is_drifted[is_accepted].mean() if is_accepted.any() else np.nan,
        "clean accepted": is_accepted[~is_drifted].mean(),
        "batches accepted": is_accepted.sum(),
    }


def measure_false_discovery_rate(sales, target_size, drifts, seed_count):
    """Return the rate and its standard error under input shift, as text."""
    proportions = []
    for seed in range(seed_count):
        result = screen_sales(sales, target_size, drifts, seed, has_input_shift=True)
        is_false_discovery = [
            drifts[batch.name] == 0 for batch in result if batch.verdict in DRIFT_VERDICTS
        ]
        proportions.append(np.mean(is_false_discovery) if is_false_discovery else 0.0)
    return f"{np.mean(proportions):.3f} ± {np.std(proportions) / seed_count**0.5:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--rows", type=int, nargs="+", default=[30, 60, 200])
    options = parser.parse_args()
    sales, seed_count = read_sales(options.data_directory), options.seeds
    table = {
        target_size: measure_acceptance(sales, target_size, seed_count)
        for target_size in options.rows
    }
    print(pd.DataFrame(table).round(3), flush=True)
    for target_size in options.rows:
        null_rate = measure_false_discovery_rate(sales, target_size, np.zeros(30), 4 * seed_count)
        mixed_rate = measure_false_discovery_rate(sales, target_size, DRIFTS[:30], seed_count)
        print(
            f"{target_size} target rows, input shift: "
            f"FDR {null_rate} all clean, {mixed_rate} a third drifted"
        )


if __name__ == "__main__":
    main()
