"""The cells of Tables 1, 4 and 5, each with the rejection rates that the paper reports for it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from benchmarks.paper.simulated.generators import Dwellings, Gaussian


class Anchor(NamedTuple):
    """A free parameter, and the one value of the paper that `anchors.py` solved it from."""

    value: float
    cell: str
    criterion: str = "published"


# In solving order: an anchor's cell depends on no parameter below it.
ANCHORS = {
    "dwelling_noise": Anchor(0.54, "C Δ = 0.8"),
    "shift_per_delta": Anchor(0.82, "B Δ = 0.3", "mmd"),
    "slope_per_delta": Anchor(0.56, "E Δ = 0.8"),
    "sensitivity_noise": Anchor(0.56, "Sensitivity δ = 0.8"),
    "coverage_noise": Anchor(0.45, "Coverage λ = 0.3"),
    "misspecified_noise": Anchor(0.49, "Misspecified, power, n_cal = 300 γ = 0"),
    "misfit_curvature": Anchor(0.61, "Misfit dx = 1"),
    "dilution_noise": Anchor(0.62, "Dilution q = 0.5"),
}


@dataclass(frozen=True)
class Cell:
    table: int
    group: str
    setting: str
    generator: Dwellings | Gaussian
    paper_rates: Mapping[str, float]
    coverages: tuple[float, ...] = ()  # the published test's fixed surfaces, if any

    @property
    def name(self) -> str:
        return f"{self.group} {self.setting}"

    @property
    def repeat_count(self) -> int:
        return 150 if self.table == 1 else 300


DELTAS = (0, 0.3, 0.8, 1.2, 1.6)
_TABLE_1 = {  # MMD, then CDD
    "A": [(0.05, 0.05, 0.05, 0.03, 0.02), (0.07, 0.05, 0.03, 0.07, 0.04)],
    "B": [(0.04, 0.59, 1.00, 1.00, 1.00), (0.04, 0.06, 0.14, 0.17, 0.18)],
    "C": [(0.05, 0.13, 0.46, 0.79, 0.92), (0.04, 0.15, 0.56, 0.89, 0.97)],
    "D": [(0.05, 0.09, 0.41, 0.84, 0.97), (0.04, 0.23, 0.99, 1.00, 1.00)],
    "E": [(0.03, 0.10, 0.61, 0.91, 0.99), (0.04, 0.19, 0.71, 0.95, 0.99)],
}
PAPER_CRITERIA = ("mmd", "multi", "derivative", "published", "cme")
_SENSITIVITY = {
    ("δ", "slope_drift", 0): (0.033, 0.043, 0.037, 0.053, 0.060),
    ("δ", "slope_drift", 0.5): (0.053, 0.067, 0.067, 0.560, 0.410),
    ("δ", "slope_drift", 0.8): (0.063, 0.140, 0.083, 0.907, 0.787),
    ("d", "feature_count", 15): (0.037, 0.083, 0.037, 0.860, 0.770),
    ("d", "feature_count", 20): (0.067, 0.077, 0.060, 0.813, 0.797),
    ("n", "batch_size", 40): (0.073, 0.083, 0.073, 0.440, 0.493),
    ("n", "batch_size", 60): (0.047, 0.080, 0.053, 0.713, 0.647),
}
_COVERAGE = {(0,): 0.040, (0.1,): 0.093, (0.3,): 0.683, (0.1, 0.3): 0.657}
_MISSPECIFIED = {  # CDD at γ = 0, 0.25, 0.5 and 1
    ("level", 300): (0.057, 0.137, 0.217, 0.270),
    ("level", 600): (0.043, 0.170, 0.357, 0.473),
    ("power", 300): (0.980, 0.937, 0.867, 0.660),
    ("power", 600): (1.000, 1.000, 1.000, 0.957),
}
_BOUNDARIES = {
    ("Misfit", 0.5): (0.530, 0.447, 0.533, 0.100, 0.227),
    ("Misfit", 1): (0.997, 0.993, 0.997, 0.587, 0.757),
    ("Misfit", 1.5): (1.000, 1.000, 1.000, 0.960, 0.987),
    ("Misfit", 2): (1.000, 1.000, 1.000, 1.000, 1.000),
    ("Heteroscedastic", 0.5): (0.503, 0.470, 0.513, 0.057, 0.067),
    ("Heteroscedastic", 1): (0.997, 0.990, 0.997, 0.087, 0.080),
    ("Heteroscedastic", 1.5): (1.000, 1.000, 1.000, 0.133, 0.093),
    ("Heteroscedastic", 2): (1.000, 1.000, 1.000, 0.197, 0.123),
    ("Dilution", 1): (1.000, 1.000, 1.000, 1.000, 1.000),
    ("Dilution", 0.5): (0.517, 0.453, 0.527, 0.910, 0.863),
    ("Dilution", 0.2): (0.067, 0.073, 0.073, 0.170, 0.310),
    ("Dilution", 0.05): (0.037, 0.047, 0.043, 0.050, 0.067),
}


def build_cells(**overrides: float) -> dict[str, Cell]:
    parameters = {name: anchor.value for name, anchor in ANCHORS.items()} | overrides
    cell_groups = (
        _build_table_1_cells(parameters),
        _build_table_4_cells(parameters),
        _build_misspecified_cells(parameters),
        _build_boundary_cells(parameters),
    )
    return {cell.name: cell for cell_group in cell_groups for cell in cell_group}


def _build_table_1_cells(parameters: Mapping[str, float]) -> Iterator[Cell]:
    for group, rate_columns in _TABLE_1.items():
        for delta, mmd_rate, cdd_rate in zip(DELTAS, *rate_columns, strict=True):
            shift_options = {
                "A": {},
                "B": {"input_shift": parameters["shift_per_delta"] * delta},
                "C": {"subgroup_shift": delta},
                "D": {"extra_scale": delta},
                "E": {"slope_change": parameters["slope_per_delta"] * delta},
            }[group]
            generator = Dwellings(noise=parameters["dwelling_noise"], **shift_options)
            yield Cell(
                1, group, f"Δ = {delta}", generator, {"mmd": mmd_rate, "published": cdd_rate}
            )


def _build_table_4_cells(parameters: Mapping[str, float]) -> Iterator[Cell]:
    base_generator = Gaussian(noise=parameters["sensitivity_noise"], slope_drift=0.8)
    for (symbol, field, parameter_value), reported_rates in _SENSITIVITY.items():
        paper_rates = dict(zip(PAPER_CRITERIA, reported_rates, strict=True))
        yield Cell(
            4,
            "Sensitivity",
            f"{symbol} = {parameter_value}",
            replace(base_generator, **{field: parameter_value}),
            paper_rates,
        )
    generator = replace(base_generator, noise=parameters["coverage_noise"], batch_size=200)
    for coverages, rate in _COVERAGE.items():
        setting = f"λ = {coverages[0]}" if len(coverages) == 1 else f"max{coverages}"
        yield Cell(4, "Coverage", setting, generator, {"published": rate}, coverages)


def _build_misspecified_cells(parameters: Mapping[str, float]) -> Iterator[Cell]:
    for (arm, calibration_size), reported_rates in _MISSPECIFIED.items():
        shift_options = {"input_shift": 0.5} if arm == "level" else {"slope_drift": 0.8}
        base_generator = Gaussian(
            noise=parameters["misspecified_noise"],
            calibration_size=calibration_size,
            **shift_options,
        )
        for gamma, rate in zip((0, 0.25, 0.5, 1), reported_rates, strict=True):
            group, generator = (
                f"Misspecified, {arm}, n_cal = {calibration_size}",
                replace(base_generator, curvature=gamma),
            )
            yield Cell(5, group, f"γ = {gamma}", generator, {"published": rate})


def _build_boundary_cells(parameters: Mapping[str, float]) -> Iterator[Cell]:
    noise = parameters["sensitivity_noise"]
    for (group, parameter_value), reported_rates in _BOUNDARIES.items():
        generator = {
            "Misfit": Gaussian(
                noise=noise, curvature=parameters["misfit_curvature"], input_shift=parameter_value
            ),
            "Heteroscedastic": Gaussian(
                noise=noise, heteroscedasticity=0.8, input_shift=parameter_value
            ),
            "Dilution": Gaussian(
                noise=parameters["dilution_noise"],
                level_drift=0.8,
                drifted_fraction=parameter_value,
            ),
        }[group]
        setting = f"{'q' if group == 'Dilution' else 'dx'} = {parameter_value}"
        yield Cell(
            5, group, setting, generator, dict(zip(PAPER_CRITERIA, reported_rates, strict=True))
        )
