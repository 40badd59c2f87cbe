"""Models of the mixed model's residuals, whose predictions become further basis functions.

On the training rows those predictions are out of fold, so the mixed model estimates their
weight without bias (stacked generalization; Wolpert, 1992).
"""

from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from condrift._stats.folds import assign_folds
from condrift._stats.target_encoding import compute_target_encoding
from condrift._typing import FloatArray, IntArray
from condrift.decisions.transfer.hierarchical.likelihood import ModelRows
from condrift.decisions.transfer.hierarchical.population import Population

FOLD_COUNT = 3
MIN_STACKING_ROWS = 300
MAX_BOOSTED_COLUMNS = 30
MAX_TREE_DEPTH = 7
MIN_BOOSTING_Z = 2.0  # of the correlation of the first fold's predictions with the residuals
CATEGORY_FOLD_COUNT = 10
PRIOR_WEIGHT = 3  # a category's mean residual is shrunk to zero by this many rows
MAX_TRAVERSED_NODES = 2**16  # trees × rows per block, so that the arrays stay in cache


@dataclass(frozen=True)
class Trees:
    """A sum of regression trees, as arrays over all nodes. A leaf is its own child."""

    roots: IntArray
    functions: IntArray  # the index of the basis function that a node splits on
    thresholds: FloatArray
    children: IntArray  # (nodes, 2); the second child has values above the threshold
    values: FloatArray

    def sum_predictions(self, basis: FloatArray) -> FloatArray:
        predictions = np.zeros(basis.shape[1])
        if not len(self.roots):
            return predictions
        block_rows = MAX_TRAVERSED_NODES // len(self.roots) + 1
        for start in range(0, len(predictions), block_rows):
            block = basis[: self.functions.max() + 1, start : start + block_rows].T.copy()
            row_starts = np.arange(len(block))[:, None] * block.shape[1]
            nodes = np.tile(self.roots, (len(block), 1))
            for _ in range(MAX_TREE_DEPTH):
                split_values = block.take(row_starts + self.functions.take(nodes))
                nodes = self.children.take(2 * nodes + (split_values > self.thresholds.take(nodes)))
            predictions[start : start + block_rows] = self.values.take(nodes).sum(axis=1)
        return predictions


@dataclass(frozen=True)
class Stack:
    """Boosted trees, and the mean residual of each category of the high-cardinality features."""

    trees: Trees
    category_means: dict[int, FloatArray]  # by feature index; the last element is for unseen codes

    def compute_columns(self, basis: FloatArray, values: FloatArray) -> FloatArray:
        """Return (stacked functions, rows), from the other functions and the feature `values`."""
        lookups = [
            means.take(values[feature].astype(np.int64), mode="clip")
            for feature, means in self.category_means.items()
        ]
        return np.array([self.trees.sum_predictions(basis), *lookups])


def fit_stack(
    rows: ModelRows,
    population: Population,
    linear_indices: IntArray,
    codes_by_feature: dict[int, IntArray],
    seed: int,
) -> tuple[Stack, FloatArray]:
    """Return the stack, and its out-of-fold (stacked functions, rows) values on `rows`."""
    rng = np.random.default_rng(seed)
    residuals, weights = population.residuals, population.precisions / population.precisions.mean()
    folds = assign_folds(len(rows), CATEGORY_FOLD_COUNT, rng, clusters=rows.clusters)
    category_means, lookups = {}, []
    for feature, codes in codes_by_feature.items():
        encoding, means = compute_target_encoding(codes, folds, residuals, weights, PRIOR_WEIGHT)
        category_means[feature] = np.append(means, 0.0)
        lookups.append(encoding)
        residuals = residuals - encoding
    folds = assign_folds(len(rows), FOLD_COUNT, rng, clusters=rows.clusters)
    functions = linear_indices[:MAX_BOOSTED_COLUMNS]
    boosters, predictions = fit_boosters(rows.basis[functions].T, residuals, weights, folds, seed)
    stack = Stack(export_trees(boosters, functions), category_means)
    return stack, np.array([predictions, *lookups])


def fit_boosters(
    X: FloatArray, residuals: FloatArray, weights: FloatArray, folds: IntArray, seed: int
) -> tuple[list[HistGradientBoostingRegressor], FloatArray]:
    """Return one booster per fold and the out-of-fold predictions, or no booster and zeros."""
    predictions = np.zeros(len(X))
    boosters: list[HistGradientBoostingRegressor] = []
    if len(X) < MIN_STACKING_ROWS or not X.size or folds.max() < FOLD_COUNT - 1:
        return [], predictions
    # The boosters fit the gradient of the loss, which needs no weights and is bounded for classes.
    gradients = weights * residuals
    for fold in range(FOLD_COUNT):
        is_test = folds == fold
        booster = HistGradientBoostingRegressor(
            learning_rate=0.15,
            max_leaf_nodes=24,
            max_depth=MAX_TREE_DEPTH,
            min_samples_leaf=10,
            l2_regularization=10.0,
            max_features=0.7,
            early_stopping=True,
            n_iter_no_change=6,
            random_state=seed,
        )
        booster.fit(X[~is_test], gradients[~is_test], X_val=X[is_test], y_val=gradients[is_test])
        predictions[is_test] = booster.predict(X[is_test])
        products = predictions[is_test] * gradients[is_test]
        if not boosters and products.sum() <= MIN_BOOSTING_Z * np.linalg.norm(products):
            return [], np.zeros(len(X))
        boosters.append(booster)
    return boosters, predictions


def export_trees(boosters: list[HistGradientBoostingRegressor], functions: IntArray) -> Trees:
    """Return the mean of `boosters`, which were fitted to the basis `functions`, as plain arrays.

    scikit-learn has no public access to these trees; a test compares the two predictions.
    """
    if not boosters:
        no_indices = np.empty(0, np.int64)
        return Trees(no_indices, no_indices, np.empty(0), no_indices.reshape(0, 2), np.empty(0))
    trees = [predictor.nodes for booster in boosters for (predictor,) in booster._predictors]
    nodes, node_counts = np.concatenate(trees), [len(tree) for tree in trees]
    roots = np.cumsum([0, *node_counts[:-1]])
    children = (np.array([nodes["left"], nodes["right"]]) + np.repeat(roots, node_counts)).T.copy()
    leaves = np.flatnonzero(nodes["is_leaf"])
    children[leaves] = leaves[:, None]
    values = nodes["value"].copy()
    values[: node_counts[0]] += sum(booster._baseline_prediction.item() for booster in boosters)
    thresholds = nodes["num_threshold"].copy()
    return Trees(
        roots, functions[nodes["feature_idx"]], thresholds, children, values / len(boosters)
    )
