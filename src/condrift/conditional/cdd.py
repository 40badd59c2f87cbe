"""The public test: fit once on a reference, then test any number of batches."""

import copy
from dataclasses import dataclass, fields
from typing import Any, Literal, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from condrift._typing import FloatArray, NanPolicy, OutcomeType, Seed, Table
from condrift._validation.dataset import (
    Dataset,
    check_matches_reference,
    find_incomplete_rows,
    read_dataset,
    require_complete_rows,
)
from condrift._validation.features import Schema
from condrift._validation.parameters import resolve_seed
from condrift.conditional.adjusted.reference import AdjustedReference
from condrift.conditional.covariate_shift import InputResult, InputTest
from condrift.conditional.diagnosis import Comparison
from condrift.conditional.options import Options, PublishedOptions, ToleranceUnit
from condrift.conditional.outcomes import resolve_batch_type, resolve_reference_type
from condrift.conditional.results import CDDResult, Diagnosis
from condrift.conditional.surfaces import Surface, resolve_surfaces
from condrift.conditional.surfaces.checks import SurfaceCheck, check_surface
lazy from condrift.conditional.published.calibration_rows import split_calibration_rows
lazy from condrift.conditional.published.reference import PublishedReference

MIN_REFERENCE_ROWS = 4
MIN_BATCH_ROWS = 2


class PreparedReference(Protocol):
    """The work of a test that does not depend on the batch."""

    def compare_batch(self, batch: Dataset, outcome_type: OutcomeType) -> Comparison: ...

    def predict_surface(self, dataset: Dataset) -> FloatArray: ...

    def get_validation_rows(self) -> Dataset: ...


@dataclass(frozen=True)
class _Fit:
    """Replaced in one assignment, so that a concurrent test sees one consistent fit."""

    reference: Dataset
    seed: int
    calibration: Dataset | None
    outcome_type: OutcomeType
    prepared: PreparedReference
    input_test: InputTest


class CDD:
    """Test whether P(y | x) in a batch equals that in a reference, under any change of P(x).

    The test is a generalized covariance measure between the outcome and the sample label, with a
    conditional randomization null.

    Parameters
    ----------
    surface
        The reference surface: "linear", "weighted", "spline", a `Surface`, an object with `fit`
        and `predict` (cross-fitted), a function of X, or a list or dict of these.
    scale
        Divide the residuals by a fitted σ̂(x).
    prefit
        `surface` is a deployed model. Without a model, pass its predictions as `offset`.
    alpha
        The level of the verdicts, and one minus the level of the intervals.
    tolerance, tolerance_unit
        The drift that matters, in residual standard deviations ("sd"), in units of y ("outcome")
        or as a fraction of the mean of y ("relative"). The default is 0.5 residual SDs, and at
        most 25% of the mean of a non-negative outcome or of the rarer class's rate.
    outcome_type
        "continuous", "count", "binary" or "multiclass"; "auto" infers it from the reference.
    ignore_level
        A constant difference in y is not drift.
    nan_policy
        "indicator" treats a missing feature value as information. "raise" rejects any missing
        value, and "omit" drops and counts its row.
    n_resamples, workers
        The number of null draws, and of threads that make them.

    References
    ----------
    Shah and Peters (2020), The hardness of conditional independence testing and the generalised
    covariance measure. Candès, Fan, Janson and Lv (2018), Panning for gold.
    """

    is_published = False

    def __init__(
        self,
        *,
        surface: Any = "linear",
        scale: bool = True,
        prefit: bool = False,
        alpha: float = 0.05,
        tolerance: float | None = None,
        tolerance_unit: ToleranceUnit = "sd",
        outcome_type: OutcomeType | Literal["auto"] = "auto",
        ignore_level: bool = False,
        nan_policy: NanPolicy = "indicator",
        n_resamples: int = 999,
        workers: int = 1,
    ) -> None:
        self.options = Options(
            surface=surface,
            scale=scale,
            prefit=prefit,
            alpha=alpha,
            tolerance=tolerance,
            tolerance_unit=tolerance_unit,
            outcome_type=outcome_type,
            ignore_level=ignore_level,
            nan_policy=nan_policy,
            n_resamples=n_resamples,
            workers=workers,
        )
        self._fit: _Fit | None = None

    @staticmethod
    def published(
        *,
        scale: bool = False,
        calibration_share: float = 0.5,
        bandwidth: float | None = None,
        **options: Any,
    ) -> PublishedCDD:
        """Return the paper's test: exact if nothing changes, but it also rejects on input shift.

        Parameters
        ----------
        calibration_share
            The fraction of the reference that fits the surface and sets the bandwidth.
        bandwidth
            Of the Gaussian kernel. By default the median distance of the calibration residuals.
        scale, **options
            As for `CDD`.
        """
        shared = vars(CDD(scale=scale, **options).options)
        return PublishedCDD(
            PublishedOptions(**shared, calibration_share=calibration_share, bandwidth=bandwidth)
        )

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        *,
        offset: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        rng: Seed = None,
    ) -> Self:
        """Set these rows as the reference, and return this object.

        Parameters
        ----------
        X : (rows, features)
            An array, or a frame whose columns are matched by name.
        y : (rows,)
            Numbers, or class labels.
        offset : (rows,) or (rows, classes)
            A known part of y. With `prefit=True`, the deployed model's prediction on the scale of
            y: a mean, a probability, or one probability per class.
        clusters : (rows,)
            Labels of rows that depend on each other. Without them, duplicates and serial
            correlation in the given order are detected.
        sample_weight : (rows,)
            Sampling weights. Only their ratios within a sample matter.
        exposure : (rows,)
            The time or size to which a count or an amount is proportional.
        rng
            Seeds the folds and the estimator of a cross-fitted surface.
        """
        dataset = self._read_reference(
            X, y, offset=offset, clusters=clusters, sample_weight=sample_weight, exposure=exposure
        )
        return self.fit_dataset(dataset, resolve_seed(rng))

    def test(
        self,
        X: Table,
        y: ArrayLike,
        *,
        offset: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        rng: Seed = None,
    ) -> CDDResult:
        """Test one batch, given as in `fit`. Only the null draws and p-values depend on `rng`."""
        batch = self.read_batch(
            X, y, offset=offset, clusters=clusters, sample_weight=sample_weight, exposure=exposure
        )
        return self.compare_batch(batch).test(resolve_seed(rng))

    def diagnose(
        self,
        X: Table,
        y: ArrayLike,
        *,
        offset: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        rng: Seed = None,
    ) -> Diagnosis:
        """Test the outcome and the inputs of one batch, given as in `fit`, and return a verdict."""
        batch = self.read_batch(
            X, y, offset=offset, clusters=clusters, sample_weight=sample_weight, exposure=exposure
        )
        comparison, seed = self.compare_batch(batch), resolve_seed(rng)
        return comparison.diagnose(
            comparison.test(seed), seed, n_resamples=self.options.n_resamples
        )

    def test_inputs(
        self, X: Table, *, clusters: ArrayLike | None = None, rng: Seed = None
    ) -> InputResult:
        """Test whether P(x) in a batch equals that in the reference. No outcome is needed."""
        input_test, options = self._fitted.input_test, self.options
        batch = input_test.read_batch(X, clusters)
        return input_test.test_batch(batch, resolve_seed(rng), options.n_resamples, options.workers)

    def check_surface(self) -> SurfaceCheck:
        """Test the first surface's reference residuals for misfit and heteroscedasticity."""
        prepared = self._fitted.prepared
        dataset = prepared.get_validation_rows()
        predictions = prepared.predict_surface(dataset)
        return check_surface(dataset, predictions, self.options.n_resamples, self.seed)

    def unfitted(self, **changes: Any) -> CDD:
        """Return an unfitted test of the same kind, with the same options except `changes`."""
        options = {field.name: getattr(self.options, field.name) for field in fields(self.options)}
        return (CDD.published if self.is_published else CDD)(**options | changes)

    @property
    def outcome_type_(self) -> OutcomeType:
        """The given or inferred type of the reference's outcome."""
        return self._fitted.outcome_type

    @property
    def classes_(self) -> tuple[Any, ...] | None:
        """The labels of a binary or multi-class outcome, in the order of `offset`'s columns."""
        return self.reference.classes or ((0, 1) if self.outcome_type_ == "binary" else None)

    def __sklearn_clone__(self) -> CDD:
        return self.unfitted()

    def __repr__(self) -> str:
        defaults = vars((CDD.published() if self.is_published else CDD()).options)
        options = vars(self.options).items()
        changed = [f"{name}={value!r}" for name, value in options if value != defaults[name]]
        state = "" if self._fit is None else f" fitted on {len(self.reference):,} rows"
        return f"CDD{'.published' * self.is_published}({', '.join(changed)}){state}"

    # The remaining members take or return internal types, for the other packages of condrift.

    def fit_dataset(self, dataset: Dataset, seed: int, calibration: Dataset | None = None) -> Self:
        """Fit on rows that have been read. The same arguments give the same fit."""
        reference = self._copy_complete_rows(dataset, "reference", MIN_REFERENCE_ROWS)
        surfaces = resolve_surfaces(self.options.surface, prefit=self.options.prefit).values()
        has_built_in_surface = any(isinstance(surface, Surface) for surface in surfaces)
        if self.options.prefit and has_built_in_surface and reference.offset is None:
            raise ValueError("prefit=True needs a model as surface=, or its predictions as offset=")
        outcome_type = resolve_reference_type(reference, self.options)
        prepared: PreparedReference
        if isinstance(self.options, PublishedOptions):
            if calibration is not None:
                calibration = self._copy_complete_rows(calibration, "calibration", MIN_BATCH_ROWS)
            prepared = PublishedReference(reference, calibration, self.options, seed)
        else:
            prepared = AdjustedReference(reference, self.options, seed)
        input_test = InputTest(reference, self.options)
        self._fit = _Fit(reference, seed, calibration, outcome_type, prepared, input_test)
        return self

    def read_batch(self, X: Table, y: object, subject: str = "batch", **columns: object) -> Dataset:
        """Read all rows with the reference's columns, categories and classes."""
        reference = self.reference
        schema, classes = reference.features.schema, reference.classes
        return read_dataset(X, y, subject, schema=schema, classes=classes, **columns)  # type: ignore[arg-type]

    def compare_batch(self, batch: Dataset, subject: str = "batch") -> Comparison:
        """Do all of a test that needs no draws, for rows from `read_batch`."""
        fit, options = self._fitted, self.options
        check_matches_reference(batch, fit.reference, subject)
        complete = require_complete_rows(
            batch, subject, options.nan_policy, min_rows=MIN_BATCH_ROWS
        )
        outcome_type = resolve_batch_type(
            complete, fit.reference, fit.outcome_type, options, subject
        )
        comparison = fit.prepared.compare_batch(complete, outcome_type)
        comparison.input_test, comparison.batch = fit.input_test, complete
        if comparison.influential_rows and len(complete) < len(batch):
            kept_indices = np.flatnonzero(~find_incomplete_rows(batch, options.nan_policy))
            comparison.influential_rows = tuple(
                kept_indices.take(comparison.influential_rows).tolist()
            )
        comparison.report_rows(fit.reference.omitted_rows)
        return comparison

    def predict_dataset(self, dataset: Dataset) -> FloatArray:
        """Return the first surface's predictions of y, as (rows,) or (rows, classes)."""
        predictions = self._fitted.prepared.predict_surface(dataset).T
        if dataset.exposure is not None and not self.options.prefit:
            predictions = predictions * dataset.exposure
        if dataset.offset is None:
            return predictions
        return dataset.offset if dataset.offset.ndim == 2 else predictions + dataset.offset

    @property
    def reference(self) -> Dataset:
        return self._fitted.reference

    @property
    def calibration(self) -> Dataset | None:
        """The calibration rows that the caller gave to the published test."""
        return self._fitted.calibration

    @property
    def schema(self) -> Schema:
        return self._fitted.reference.features.schema

    @property
    def seed(self) -> int:
        return self._fitted.seed

    @property
    def _fitted(self) -> _Fit:
        if self._fit is None:
            raise ValueError("this CDD is not fitted yet; call fit(X, y) on the target first")
        return self._fit

    def _read_reference(self, X: Table, y: ArrayLike, **columns: Any) -> Dataset:
        dataset = read_dataset(X, y, "reference", **columns)
        outcome_type = self.options.outcome_type
        if dataset.classes is None and outcome_type in ("binary", "multiclass"):
            is_indicator = (dataset.y == 0) | (dataset.y == 1) | np.isnan(dataset.y)
            if outcome_type == "multiclass" or not is_indicator.all():  # the numbers are labels
                return read_dataset(X, y, "reference", classes=(), **columns)
        return dataset

    def _copy_complete_rows(self, dataset: Dataset, subject: str, min_rows: int) -> Dataset:
        """Copy the rows, so that the caller may modify its arrays after `fit`."""
        dataset = require_complete_rows(
            dataset, subject, self.options.nan_policy, min_rows=min_rows
        )
        return dataset.copy()


class PublishedCDD(CDD):
    """The test that `CDD.published` returns."""

    is_published = True
    options: PublishedOptions

    def __init__(self, options: PublishedOptions) -> None:
        self.options, self._fit = options, None

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        *,
        rng: Seed = None,
        calibration: Any = None,
        **columns: ArrayLike | None,
    ) -> Self:
        """Calibrate on some rows, keep the others to compare batches with, and return this object.

        Parameters
        ----------
        X, y, rng, **columns
            As for `CDD.fit`.
        calibration
            A mask or indices of the calibration rows; by default a random `calibration_share`.
            A tuple (X, y) or (X, y, offset) gives separate rows, and all of `X` is then compared.
        """
        dataset = self._read_reference(X, y, **columns)
        reference, calibration_rows = split_calibration_rows(dataset, calibration)
        return self.fit_dataset(reference, resolve_seed(rng), calibration_rows)


def copy_fitted_cdd(cdd: CDD) -> CDD:
    """Return a copy that shares the fit, and is unaffected by a later `fit` of `cdd`."""
    if not isinstance(cdd, CDD):
        raise TypeError(f"cdd must be a fitted CDD; got {type(cdd).__name__}")
    _ = cdd.reference  # raises ValueError if there is no fit
    return copy.copy(cdd)
