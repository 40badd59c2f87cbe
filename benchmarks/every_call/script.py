"""The baseline of a command: pandas reads the file, and the matching call's baseline runs on it.

python -m benchmarks.every_call.script COMMAND FILE
"""

import pickle
import sys
from pathlib import Path

import pandas as pd
lazy from sklearn.linear_model import Ridge
lazy from sklearn.preprocessing import scale

from benchmarks.every_call import baselines


def write_predictions(table: pd.DataFrame, path: Path) -> None:
    model = pickle.loads(path.with_suffix(".pickle").read_bytes())
    predictions = model.predict(table[model.feature_names_in_])
    table.assign(predicted=predictions).to_csv(path.with_suffix(".baseline.csv"), index=False)


def run_baseline(command: str, path: str) -> object:
    X = pd.read_csv(path, parse_dates=["date"] if command == "monitor" else None)
    if command == "predict":
        return write_predictions(X, Path(path))
    y, predictions, sites, dates = (X.pop(name) for name in ("y", "prediction", "site", "date"))
    X, y = baselines.OneHotEncoding(X).transform(X), y.to_numpy()
    is_reference = (sites == "site 0").to_numpy()
    if command == "transfer":
        return baselines.fit_weighted_pooled_model(Ridge(), scale(X), y, is_reference)
    if command == "decompose":
        losses = (y - predictions.to_numpy())[is_reference] ** 2
        return baselines.estimate_doubly_robust_risk(X[is_reference], losses, X[sites == "site 1"])
    baseline = baselines.ResidualTest(X[is_reference], y[is_reference])
    if command == "diagnose":
        return baseline.diagnose(X[sites == "site 1"], y[sites == "site 1"])
    labels = dates.dt.month if command == "monitor" else sites
    run_test = baseline.test if command == "screen" else baseline.diagnose
    batches = labels[~is_reference].groupby(labels)
    return [run_test(X[batch.index], y[batch.index]) for _, batch in batches]


if __name__ == "__main__":
    print(run_baseline(*sys.argv[1:]))
