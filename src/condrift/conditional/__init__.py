"""The conditional tests: reference surface, scale, interfaces, joint statistic and verdict."""

from condrift.conditional.cdd import CDD, PublishedCDD, copy_fitted_cdd
from condrift.conditional.covariate_shift import ColumnShift, InputResult
from condrift.conditional.diagnosis import MAX_UNCOVERED_FRACTION, Comparison
from condrift.conditional.outcomes import compute_baseline, resolve_batch_type
from condrift.conditional.results import (
    Carrier,
    CDDResult,
    Diagnosis,
    Effect,
    Estimate,
    Interface,
)
from condrift.conditional.surfaces import (
    Surface,
    fit_dataset_surface,
    needs_fitting,
    resolve_surfaces,
)
from condrift.conditional.surfaces.checks import SurfaceCheck

__all__ = [
    "CDD",
    "MAX_UNCOVERED_FRACTION",
    "CDDResult",
    "Carrier",
    "ColumnShift",
    "Comparison",
    "Diagnosis",
    "Effect",
    "Estimate",
    "InputResult",
    "Interface",
    "PublishedCDD",
    "Surface",
    "SurfaceCheck",
    "compute_baseline",
    "copy_fitted_cdd",
    "fit_dataset_surface",
    "needs_fitting",
    "resolve_batch_type",
    "resolve_surfaces",
]
