"""Candidate nonlinear terms: powers, steps, hinges and products of standardized columns."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from condrift._engines import engine
from condrift._stats.design import (
    CLIP_LIMIT,
    Design,
    get_quantile_indices,
    select_correlated_columns,
)
from condrift._stats.robust import winsorize
from condrift._typing import Float32Array, FloatArray, IntArray

_MAX_CURVED_COLUMNS = 24
_MAX_CROSSED_COLUMNS = 14
_MIN_ROWS_FOR_DECILE_KNOTS = 600


class Factor(NamedTuple):
    """A function of one column: itself, the step 1[x > knot], or the hinge max(x, knot)."""

    column: int
    kind: Literal["linear", "step", "hinge"] = "linear"
    knot: float = 0.0


type Term = tuple[Factor, ...]  # the product of its factors


def evaluate_terms(terms: Sequence[Term], columns: NDArray[Any]) -> FloatArray:
    """Return the values of `terms` on (columns, rows) `columns`, as (terms, rows)."""
    values = np.ones((len(terms), columns.shape[1]))
    for product, term in zip(values, terms, strict=True):
        for index, kind, knot in term:
            if kind == "step":
                product *= columns[index].astype(np.float32) > knot
            else:
                product *= columns[index] if kind == "linear" else np.maximum(columns[index], knot)
    return values


@lru_cache(maxsize=32)
def get_pair_indices(item_count: int, min_distance: int = 1) -> tuple[IntArray, ...]:
    """Return the indices i and j of all pairs of `item_count` items with j − i ≥ `min_distance`."""
    return np.triu_indices(item_count, min_distance)


class CandidateTerms:
    """The values of all candidates, in `matrix`, and the definition of each.

    The candidates start as squares, cubes and steps of each axis, and products of two columns.
    The axes are the numeric columns most related to `response`, then the standardized
    `linear_predictors`, which a `Term` indexes after the columns of `design`.
    """

    def __init__(
        self, design: Design, response: FloatArray, linear_predictors: FloatArray | None = None
    ) -> None:
        row_count, columns = len(response), design.columns_float32
        numeric = columns[: design.numeric_count]
        curved = select_correlated_columns(numeric, response, _MAX_CURVED_COLUMNS)
        self.axes, quantiles = columns.take(curved, 0), design.quantiles.take(curved, 0)
        self._axis_columns: list[int] = curved.tolist()
        if linear_predictors is not None:
            predictor_axes = winsorize(linear_predictors, CLIP_LIMIT).astype(np.float32)
            self.axes = np.concatenate([self.axes, predictor_axes])
            predictor_axes.sort()
            quantiles = np.concatenate(
                [quantiles, predictor_axes.take(get_quantile_indices(row_count), 1)]
            )
            self._axis_columns += range(len(columns), len(columns) + len(predictor_axes))
        knots = quantiles.T[:, :, None]
        self._hinge_knots = self._step_knots = knots[2:19:2]
        if row_count < _MIN_ROWS_FOR_DECILE_KNOTS:
            self._hinge_knots, self._step_knots = knots[5:16:5], knots[2:19:4]
        crossed = select_correlated_columns(columns, response, _MAX_CROSSED_COLUMNS)
        self._crossed = columns.take(crossed, 0)
        self._crossed_factors = [Factor(column) for column in crossed.tolist()]

        self._univariate_count = (2 + len(self._step_knots)) * len(self.axes)
        self._initial_count = self._univariate_count + math.comb(len(crossed), 2)
        self._buffer = np.empty((2 * self._initial_count, row_count), np.float32)
        self.matrix = self._buffer[: self._initial_count]
        engine().kernels.build_candidate_terms(
            self.axes, self._step_knots[:, :, 0], self._crossed, self.matrix
        )
        self._appended_terms: list[Term] = []
        self.has_hinges = False

    def get_term(self, index: int) -> Term:
        """Return the definition of `matrix[index]`."""
        if index >= self._initial_count:
            return self._appended_terms[index - self._initial_count]
        if index >= self._univariate_count:
            pairs = get_pair_indices(len(self._crossed))
            index -= self._univariate_count
            return tuple(self._crossed_factors[members[index]] for members in pairs)
        kind, axis = divmod(index, len(self.axes))
        if kind < 2:
            return (Factor(self._axis_columns[axis]),) * (kind + 2)
        return (Factor(self._axis_columns[axis], "step", self._step_knots.item(kind - 2, axis, 0)),)

    def append_hinges(self) -> Float32Array:
        """Append a hinge at each knot of each axis, and return their values."""
        self.has_hinges = True
        terms: list[Term] = [
            (Factor(column, "hinge", knot),)
            for knots in self._hinge_knots[:, :, 0].tolist()
            for column, knot in zip(self._axis_columns, knots, strict=True)
        ]
        hinges = self._append_rows(terms)
        np.maximum(
            self.axes,
            self._hinge_knots,
            out=hinges.reshape(len(self._hinge_knots), *self.axes.shape),
        )
        return hinges

    def append_interactions(
        self, term: Term, values: Float32Array, others: Sequence[tuple[Term, Float32Array]]
    ) -> Float32Array:
        """Append the products of `term` with the crossed columns and with `others`."""
        terms = [(*term, factor) for factor in self._crossed_factors]
        products = self._append_rows(terms + [term + other for other, _ in others])
        products[: len(terms)] = self._crossed
        for index, (_, other_values) in enumerate(others, len(terms)):
            products[index] = other_values
        products *= values
        return products

    def _append_rows(self, terms: Sequence[Term]) -> Float32Array:
        """Extend `matrix` by one uninitialized row per term, and return those rows."""
        start, end = len(self.matrix), len(self.matrix) + len(terms)
        if end > len(self._buffer):
            self._buffer = np.empty((2 * end, self.matrix.shape[1]), np.float32)
            self._buffer[:start] = self.matrix
        self.matrix = self._buffer[:end]
        self._appended_terms += terms
        return self.matrix[start:]
