"""Level, power and false negative rate on the real tables of `benchmarks.data.real_tables`."""

from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory
from scipy.special import expit
lazy from scipy import stats
lazy from sklearn.ensemble import HistGradientBoostingRegressor
lazy from sklearn.model_selection import cross_val_predict

import condrift
from benchmarks.conditional.methods import METHODS
from benchmarks.conditional.protocol import Options, Protocol
from benchmarks.data.real_tables import MIXED, SKEWED, Table, load_table
from tests.simulation.cases import ALPHA, Sample
from tests.simulation.real_selections import split_by_propensity

SELECTIONS = ("linear", "tree", "cluster")
DRIFTS = ("level", "subgroup", "slope", "scale", "corner")
MEAN_CHANGES = ("tail", "all", "half")
DRIFT_SIZE = 0.4  # root mean square over the batch, in residual SDs
CACHE_DIRECTORY = Path.home() / ".cache" / "condrift-benchmarks"


@cache
def compute_ranks(table: Table, keep_missing: bool = False) -> np.ndarray:
    """Return the standardized ranks of the numeric features with more than 4 distinct values.

    A missing value has the lowest rank.
    """
    numeric_features = load_table(table, keep_missing=keep_missing).X.select_dtypes("number")
    ranks = numeric_features.loc[:, numeric_features.nunique() > 4].rank(na_option="top").to_numpy()
    return (ranks - ranks.mean(axis=0)) / ranks.std(axis=0)


@cache
@Memory(CACHE_DIRECTORY, verbose=0).cache
def estimate_surface(table: Table) -> tuple[np.ndarray, float]:
    """Return out-of-fold boosting predictions and their residual SD, winsorized at 0.5%."""
    X, y, _ = load_table(table)
    text_columns = X.select_dtypes(exclude=["number", "bool"])
    X = X.assign(**{name: pd.factorize(X[name], sort=True)[0] for name in text_columns})
    model = HistGradientBoostingRegressor(max_iter=60, learning_rate=0.15, random_state=0)
    predictions = cross_val_predict(model, X.to_numpy(float), y, cv=2)
    residuals = y - predictions
    return predictions, float(residuals.clip(*np.quantile(residuals, [0.005, 0.995])).std())


def select_rows(ranks, selection, reference_size, batch_size, rng):
    """Return reference and batch row indices, chosen by the features alone.

    `selection` is the form of P(batch | x): constant ("none"), logistic in a random direction
    ("linear"), an exclusive-or of two splits ("tree") or a ball in three features ("cluster").
    """
    row_count, column_count = ranks.shape
    selected_ranks = ranks[:, rng.permutation(column_count)[:3]]
    match selection:
        case "none":
            propensity = np.full(row_count, 0.5)
        case "linear":
            projection = ranks @ rng.standard_normal(column_count)
            propensity = expit(1.2 * projection / projection.std())
        case "tree":
            propensity = np.where(
                (selected_ranks[:, 0] > 0) != (selected_ranks[:, 1] > 0.4), 0.8, 0.2
            )
        case "cluster":
            distances = np.linalg.norm(selected_ranks - rng.choice(selected_ranks), axis=1)
            propensity = np.where(distances < np.quantile(distances, 0.4), 0.85, 0.2)
        case _:
            raise ValueError(f"selection must be 'none' or in {SELECTIONS}, got {selection!r}")
    return split_by_propensity(propensity, reference_size, batch_size, rng)


def inject_drift(table: Table, row_indices, drift_type: str, rng) -> np.ndarray:
    """Return the outcomes at `row_indices` after a `drift_type` change of size `DRIFT_SIZE`."""
    y, ranks = load_table(table).y[row_indices], compute_ranks(table)[row_indices]
    predictions, residual_sd = estimate_surface(table)
    if drift_type == "scale":
        return y + DRIFT_SIZE * (y - predictions[row_indices])
    first_feature, second_feature = ranks.T[rng.permutation(ranks.shape[1])[:2]]
    direction = {
        "level": np.ones(len(y)),
        "subgroup": first_feature >= np.quantile(first_feature, 0.7),
        "slope": first_feature,
        "corner": (first_feature >= np.median(first_feature))
        & (second_feature <= np.median(second_feature)),
    }[drift_type].astype(float)
    # The lower bound limits the shift in a subgroup of very few rows to 5 times DRIFT_SIZE.
    return y + DRIFT_SIZE * residual_sd * direction / max(np.sqrt(np.mean(direction**2)), 0.2)


def is_binary_outcome(y: np.ndarray) -> bool:
    return bool(np.all((y == 0) | (y == 1)))


def change_mean(y: np.ndarray, change_type: str, rng) -> np.ndarray:
    """Return `y` with its mean halved ("half") or doubled, in the top 3% ("tail") or "all" rows.

    A binary outcome loses or gains events at random.
    """
    if is_binary_outcome(y):
        flip_probability = np.where(y, 0.5, 0)
        if change_type != "half":
            flip_probability = np.where(y, 0, y.mean() / (1 - y.mean()))
        return np.abs(y - (rng.random(len(y)) < flip_probability))
    if change_type == "tail":
        tail_values = y * (y > np.quantile(y, 0.97))
        return y + tail_values * y.sum() / tail_values.sum()
    return y * {"half": 0.5, "all": 2}[change_type]


def screen_batch(cdd, X, y, seed):
    """Return the `Batch` record of screening `(X, y)` as a single batch."""
    return condrift.screen(cdd, X, y, ["batch"] * len(y), max_resamples=999, rng=seed)["batch"]


def _run_level_trial(method, table, keep_missing, reference_size, batch_size, rng, seed):
    X, y, _ = load_table(table, keep_missing=keep_missing)
    ranks, selection = compute_ranks(table, keep_missing), SELECTIONS[seed % len(SELECTIONS)]
    index_arrays = select_rows(ranks, selection, reference_size, batch_size, rng)
    return method(
        *(Sample(X.iloc[row_indices], y[row_indices]) for row_indices in index_arrays), seed
    )


def build_level_trials(options: Options):
    """Level and inconclusive results on 12 real frames under three forms of selection."""
    return {table.name: partial(_run_level_trial, options.method, table, False) for table in MIXED}


def build_missing_level_trials(options: Options):
    """Level on the real frames that have missing feature values, including those rows."""
    return {
        table.name: partial(_run_level_trial, options.method, table, True)
        for table in MIXED
        if load_table(table, keep_missing=True).X.isna().any(axis=None)
    }


def _run_power_trial(method, compare_with_model, table, reference_size, batch_size, rng, seed):
    X, y, _ = load_table(table)
    selection, drift_type = ("none", "linear")[seed % 2], DRIFTS[seed % len(DRIFTS)]
    reference_indices, batch_indices = select_rows(
        compute_ranks(table), selection, reference_size, batch_size, rng
    )
    reference = Sample(X.iloc[reference_indices], y[reference_indices])
    batch = Sample(X.iloc[batch_indices], inject_drift(table, batch_indices, drift_type, rng))
    metrics = {"rejected": method(reference, batch, seed)["rejected"]}
    if compare_with_model:
        predictions = estimate_surface(table)[0]
        cdd = condrift.CDD(prefit=True)
        cdd.fit(reference.X, reference.y, offset=predictions[reference_indices], rng=seed)
        result = cdd.test(batch.X, batch.y, offset=predictions[batch_indices], rng=seed)
        metrics["with model"] = result.pvalue <= ALPHA
    return metrics


def build_power_trials(options: Options):
    """Power on five injected drifts, alone and with a model trained on the whole table."""
    return {
        table.name: partial(
            _run_power_trial, options.method, options.method is METHODS["default"], table
        )
        for table in MIXED
        if not is_binary_outcome(load_table(table).y)
    }


def _run_false_negative_trial(table, reference_size, batch_size, rng, seed):
    X, y, _ = load_table(table)
    y = y.clip(min=0)
    records = []
    for change_type in MEAN_CHANGES:
        reference_indices, batch_indices, _ = np.split(
            rng.permutation(len(y)), [reference_size, reference_size + batch_size]
        )
        cdd = condrift.CDD().fit(X.iloc[reference_indices], y[reference_indices], rng=seed)
        changed_y = change_mean(y, change_type, rng)
        true_shift = changed_y.mean() - y.mean()
        X_batch, y_batch = X.iloc[batch_indices], changed_y[batch_indices]
        result = screen_batch(cdd, X_batch, y_batch, seed)
        advice = condrift.Monitor(cdd).update(X_batch, y_batch, rng=seed)
        welch_result = stats.ttest_ind(y_batch, y[reference_indices], equal_var=False)
        interval = welch_result.confidence_interval()
        records.append(
            {
                "reassured": result.accepted or advice.action == "keep",
                "rejected": result.pvalue <= ALPHA,
                "covered": result.mean_shift_low <= true_shift <= result.mean_shift_high,
                "Welch rejected": welch_result.pvalue <= ALPHA,
                "Welch covered": interval.low <= true_shift <= interval.high,
            }
        )
    metrics = pd.DataFrame(records).mean().to_dict()
    # Clean batches count only where Welch's test has 90% power against a 25% change of the mean.
    detectable_shift = 3.24 * y.std() * np.sqrt(1 / reference_size + 1 / batch_size)
    metrics["clean accepted"] = np.nan
    if detectable_shift < 0.25 * y.mean():
        metrics["clean accepted"] = screen_batch(cdd, X_batch, y[batch_indices], seed).accepted
    return metrics


def build_false_negative_trials(options: Options):
    """Rate of "accepted" or "keep" results when the mean of a real outcome doubles or halves."""
    return {table.name: partial(_run_false_negative_trial, table) for table in SKEWED}


PROTOCOLS = {
    "level": Protocol(build_level_trials, "200+150", 150),
    "missing-level": Protocol(build_missing_level_trials, "200+150", 150),
    "power": Protocol(build_power_trials, "200+150", 200),
    "reassurance": Protocol(build_false_negative_trials, "2000+1500", 20),
}
