"""Reference surfaces m̂(x): their fitting, cross-fitting and specification tests."""

from condrift.conditional.surfaces.crossfit import fit_dataset_surface
from condrift.conditional.surfaces.fitting import Surface, needs_fitting, resolve_surfaces

__all__ = ["Surface", "fit_dataset_surface", "needs_fitting", "resolve_surfaces"]
