"""The validated options of both tests."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from condrift._typing import NanPolicy, OutcomeType
from condrift._validation.parameters import (
    NAN_POLICIES,
    check_choice,
    check_flag,
    check_number,
    check_resample_count,
    check_workers,
)
from condrift.conditional.surfaces import resolve_surfaces

type ToleranceUnit = Literal["sd", "outcome", "relative"]

DEFAULT_SD_TOLERANCE = 0.5
DEFAULT_RELATIVE_TOLERANCE = 0.25
_OUTCOME_TYPES = ("auto", "continuous", "count", "binary", "multiclass")


class Tolerance(NamedTuple):
    mean: float  # the change of E[y | x] that matters, in units of y
    spread: float  # the relative change of the residuals' scale or shape that matters


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `CDD`."""

    surface: Any
    scale: bool
    prefit: bool
    alpha: float
    tolerance: float | None
    tolerance_unit: ToleranceUnit
    outcome_type: OutcomeType | Literal["auto"]
    ignore_level: bool
    nan_policy: NanPolicy
    n_resamples: int
    workers: int

    def __post_init__(self) -> None:
        units = ("sd", "outcome", "relative")
        self._set_fields(
            scale=check_flag("scale", self.scale),
            prefit=check_flag("prefit", self.prefit),
            alpha=check_number("alpha", self.alpha, 0, 1),
            tolerance=None if self.tolerance is None else check_number("tolerance", self.tolerance),
            tolerance_unit=check_choice("tolerance_unit", self.tolerance_unit, units),
            outcome_type=check_choice("outcome_type", self.outcome_type, _OUTCOME_TYPES),
            ignore_level=check_flag("ignore_level", self.ignore_level),
            nan_policy=check_choice("nan_policy", self.nan_policy, NAN_POLICIES),
            n_resamples=check_resample_count(self.n_resamples),
            workers=check_workers(self.workers),
        )
        resolve_surfaces(self.surface, prefit=self.prefit)

    def resolve_tolerance(
        self, residual_sd: float, baseline: float, is_non_negative: bool
    ) -> Tolerance:
        """Return the tolerance for an outcome whose mean or rarer class's rate is `baseline`."""
        if self.tolerance_unit == "relative":
            fraction = self.tolerance or DEFAULT_RELATIVE_TOLERANCE
            return Tolerance(fraction * baseline, self.tolerance or DEFAULT_SD_TOLERANCE)
        if self.tolerance_unit == "outcome":
            mean = self.tolerance or DEFAULT_SD_TOLERANCE
            return Tolerance(mean, mean / residual_sd)
        if self.tolerance is None:
            mean = DEFAULT_SD_TOLERANCE * residual_sd
            relative = DEFAULT_RELATIVE_TOLERANCE * baseline if is_non_negative else mean
            return Tolerance(min(mean, relative), DEFAULT_SD_TOLERANCE)
        return Tolerance(self.tolerance * residual_sd, self.tolerance)

    def _set_fields(self, **values: object) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True, kw_only=True)
class PublishedOptions(Options):
    """The keywords of `CDD.published`."""

    calibration_share: float
    bandwidth: float | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ignore_level:
            raise ValueError(
                "the published test cannot ignore the level; use CDD(ignore_level=True)"
            )
        self._set_fields(
            calibration_share=check_number("calibration_share", self.calibration_share, 0, 1),
            bandwidth=None if self.bandwidth is None else check_number("bandwidth", self.bandwidth),
        )
