"""Baselines in NumPy and scikit-learn. Imports are lazy, so a script loads only those it uses."""

import numpy as np
lazy import pandas as pd
lazy from sklearn.base import clone
lazy from sklearn.linear_model import LogisticRegression, Ridge
lazy from sklearn.model_selection import StratifiedKFold, cross_val_predict
lazy from sklearn.preprocessing import scale

from benchmarks.twosample import peers

MIN_COMPRESSION_ROWS = 4_000  # pooled rows from which Compress Then Test is the fastest peer
SOURCE_WEIGHTS = (0, 0.1, 0.3, 1)
FOLD_COUNT = 5


class OneHotEncoding:
    """Converts a table to a float array with the indicator columns of `X`, and NaN as 0."""

    def __init__(self, X) -> None:
        self.columns = None
        if not isinstance(X, np.ndarray) and X.select_dtypes("number").shape != X.shape:
            self.columns = pd.get_dummies(X).columns

    def transform(self, X) -> np.ndarray:
        if isinstance(X, np.ndarray):
            return X
        if self.columns is not None:
            X = pd.get_dummies(X).reindex(columns=self.columns, fill_value=False)
        return X.to_numpy(float, na_value=0)


def run_fastest_mmd_test(sample_a: np.ndarray, sample_b: np.ndarray) -> float:
    if len(sample_a) + len(sample_b) >= MIN_COMPRESSION_ROWS:
        return peers.run_compress_then_test(sample_a, sample_b)
    run_test = peers.run_eummd_test if sample_a.ndim == 1 else peers.run_dense_numpy_test
    return run_test(sample_a, sample_b)


class ResidualTest:
    """Least squares on the reference, then the fastest MMD test of the two samples' residuals."""

    def __init__(self, X, y: np.ndarray) -> None:
        self.encoding = OneHotEncoding(X)
        self.X = self.encoding.transform(X)
        self.center, self.scale = self.X.mean(axis=0), self.X.std(axis=0) + 1e-12
        design = self._build_design(self.X)
        gram = design.T @ design + 1e-6 * np.eye(design.shape[1])
        self.coefficients = np.linalg.solve(gram, design.T @ y)
        self.residuals = y - design @ self.coefficients

    def predict(self, X) -> np.ndarray:
        return self._build_design(X) @ self.coefficients

    def test(self, X, y: np.ndarray) -> float:
        return run_fastest_mmd_test(self.residuals, y - self.predict(X))

    def test_inputs(self, X) -> float:
        return run_fastest_mmd_test(
            *(self._build_design(table)[:, 1:] / len(self.center) ** 0.5 for table in (self.X, X))
        )

    def diagnose(self, X, y: np.ndarray) -> tuple[float, float]:
        X = self.encoding.transform(X)
        return self.test(X, y), self.test_inputs(X)

    def _build_design(self, X) -> np.ndarray:
        return np.c_[np.ones(len(X)), (self.encoding.transform(X) - self.center) / self.scale]


def fit_weighted_pooled_model(estimator, X, y: np.ndarray, is_target: np.ndarray):
    """Return a fit with a cross-validated weight on the sources, and its nested RMSE (126 fits)."""
    source_indices, target_indices = np.flatnonzero(~is_target), np.flatnonzero(is_target)
    indexer = getattr(X, "iloc", X)
    parameter_prefix = f"{estimator.steps[-1][0]}__" if hasattr(estimator, "steps") else ""

    def fit_model(training_indices, weight):
        row_indices = np.r_[training_indices, source_indices] if weight else training_indices
        fit_arguments = {
            f"{parameter_prefix}sample_weight": np.where(is_target[row_indices], 1, weight)
        }
        return clone(estimator).fit(indexer[row_indices], y[row_indices], **fit_arguments)

    def compute_validation_loss(row_indices, get_weight):
        loss = 0.0
        for fold_index in range(FOLD_COUNT):
            test_indices = row_indices[fold_index::FOLD_COUNT]
            train_indices = np.setdiff1d(row_indices, test_indices)
            predictions = fit_model(train_indices, get_weight(train_indices)).predict(
                indexer[test_indices]
            )
            loss += np.sum((y[test_indices] - predictions) ** 2)
        return loss

    def select_weight(row_indices):
        return min(
            SOURCE_WEIGHTS,
            key=lambda weight: compute_validation_loss(row_indices, lambda _: weight),
        )

    rmse = (compute_validation_loss(target_indices, select_weight) / len(target_indices)) ** 0.5
    return fit_model(target_indices, select_weight(target_indices)), rmse


def estimate_doubly_robust_risk(
    X_source, losses: np.ndarray, X_target, fold_count: int = 10
) -> float:
    """Return the reweighted risk from linear terms, with no interval and no overlap check."""
    encode_features, source_size = OneHotEncoding(X_source).transform, len(X_source)
    X = scale(np.r_[encode_features(X_source), encode_features(X_target)])
    labels = np.repeat([0, 1], [source_size, len(X_target)])
    splits = list(StratifiedKFold(fold_count, shuffle=True, random_state=0).split(X, labels))
    log_odds = cross_val_predict(
        LogisticRegression(), X, labels, cv=splits, method="decision_function"
    )
    expected_losses = np.empty(len(X))
    for train_indices, test_indices in splits:
        train_indices = train_indices[train_indices < source_size]
        expected_losses[test_indices] = (
            Ridge().fit(X[train_indices], losses[train_indices]).predict(X[test_indices])
        )
    residuals = losses - expected_losses[:source_size]
    correction = np.average(residuals, weights=np.exp(log_odds[:source_size]))
    return float(expected_losses[source_size:].mean() + correction)
