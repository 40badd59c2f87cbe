"""Two published tests of whether y is independent of the sample label, given the features."""

import numpy as np
import pandas as pd
from causallearn.utils.KCI.KCI import KCI_CInd
from scipy import optimize, stats
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV

from benchmarks.data.real_tables import encode_standardized
from tests.simulation.cases import ALPHA, Sample


def pool_samples(reference: Sample, batch: Sample):
    """Return the standardized design matrix, outcome and batch indicator of all rows."""
    X = pd.concat([pd.DataFrame(reference.X), pd.DataFrame(batch.X)], ignore_index=True)
    batch_indicator = np.repeat([0.0, 1.0], [len(reference.y), len(batch.y)])
    return (
        encode_standardized(X),
        stats.zscore(np.r_[reference.y, batch.y]),
        stats.zscore(batch_indicator),
    )


def run_kci(reference: Sample, batch: Sample, seed: int):
    """The kernel conditional independence test, with causal-learn's default settings."""
    X, y, batch_indicator = pool_samples(reference, batch)
    pvalue, _ = KCI_CInd().compute_pvalue(y[:, None], batch_indicator[:, None], X)
    return {"rejected": pvalue <= ALPHA}


def compute_cross_fitted_residuals(X: np.ndarray, response: np.ndarray, seed: int) -> np.ndarray:
    """Return the residuals of a non-negative stack of two predictions that exclude each row.

    The predictions are those of leave-one-out ridge regression and out-of-bag extra trees.
    """
    ridge = RidgeCV(np.logspace(-1, 4, 6), scoring="neg_mean_squared_error", store_cv_results=True)
    ridge.fit(X, response)
    forest = ExtraTreesRegressor(
        40, min_samples_leaf=3, bootstrap=True, oob_score=True, random_state=seed
    ).fit(X, response)
    ridge_predictions = ridge.cv_results_[:, list(ridge.alphas).index(ridge.alpha_)]
    predictions = np.column_stack([ridge_predictions, forest.oob_prediction_])
    return response - predictions @ optimize.nnls(predictions, response)[0]


def run_gcm(reference: Sample, batch: Sample, seed: int):
    """The generalized covariance measure: a t-test of the product of the two residuals."""
    X, y, batch_indicator = pool_samples(reference, batch)
    products = compute_cross_fitted_residuals(X, y, seed)
    products *= compute_cross_fitted_residuals(X, batch_indicator, seed)
    return {"rejected": stats.ttest_1samp(products, 0).pvalue <= ALPHA}
