"""How often decompose_model_risk reports drift when the source is the model's training data.

python -m benchmarks.risk.training_rows [--repeats 48]
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

from benchmarks.conditional.real_protocols import compute_ranks, inject_drift, select_rows
from benchmarks.data.real_tables import MIXED, load_table
from condrift import decompose_model_risk

ROW_COUNT = 600
MODELS = {
    "forest": RandomForestRegressor(20, random_state=0),
    "forest, leaves of 5": RandomForestRegressor(20, min_samples_leaf=5, random_state=0),
    "boosting": HistGradientBoostingRegressor(max_iter=30, learning_rate=0.2),
}


def measure_repeat(table, rng):
    """Yield one record per model, source and drift, under a shift of the inputs."""
    frame, y, _ = load_table(table)
    X = frame.apply(
        lambda values: values if values.dtype.kind in "fiub" else pd.factorize(values)[0]
    ).to_numpy(float)
    source_pool, target_indices = select_rows(
        compute_ranks(table), "linear", 2 * ROW_COUNT, ROW_COUNT, rng
    )
    training_indices, held_out_indices = np.array_split(source_pool, 2)
    outcomes = {
        "none": y[target_indices],
        "noise": inject_drift(table, target_indices, "scale", rng),
    }
    for name, model in MODELS.items():
        model.fit(X[training_indices], y[training_indices])
        for source_name, source_indices in (
            ("training", training_indices),
            ("held out", held_out_indices),
        ):
            for drift, y_target in outcomes.items():
                record = {"model": name, "source": source_name, "drift": drift}
                for column, is_checked in (("unchecked", False), ("default", True)):
                    samples = X[source_indices], y[source_indices], X[target_indices], y_target
                    result = decompose_model_risk(
                        model, *samples, check_training_rows=is_checked, rng=0
                    )
                    record[column] = (result.shared or result).interval("conditional")[0] > 0
                yield record


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=48)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    rng, records = np.random.default_rng(options.seed), []
    tables = [table for table in MIXED if len(np.unique(load_table(table).y)) > 2]
    for repeat_index in range(options.repeats):
        records += measure_repeat(tables[repeat_index % len(tables)], rng)
    print(pd.DataFrame(records).groupby(["source", "drift", "model"]).mean().round(2))


if __name__ == "__main__":
    main()
