"""Simulated building projects and their costs. No row describes a real project."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from condrift._typing import BoolArray, FloatArray, Seed
from condrift._validation.parameters import MAX_ROWS, check_choice, check_integer, create_generator

type Change = Literal["none", "input_shift", "level_shift", "conditional_drift"]

# The change of each region in 2023 and in 2024.
_REGIONS: dict[str, tuple[Change, Change]] = {
    "Home": ("none", "none"),
    "North": ("none", "none"),
    "South": ("none", "none"),
    "City": ("input_shift", "input_shift"),
    "Port": ("input_shift", "input_shift"),
    "Island": ("level_shift", "level_shift"),
    "Hills": ("conditional_drift", "conditional_drift"),
    "Valley": ("none", "conditional_drift"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Costs:
    """Projects in date order. `X` has the columns of `feature_names`, and `y` is log cost."""

    feature_names: ClassVar[tuple[str, ...]] = ("floor_area", "storeys", "slope", "steel_frame")

    X: FloatArray
    y: FloatArray
    prediction: FloatArray  # of y, from the floor area alone
    groups: NDArray[np.str_]
    dates: NDArray[np.datetime64]

    def take(self, rows: BoolArray | NDArray[np.int64] | slice) -> Costs:
        """Select rows by a mask, an index array or a slice."""
        return Costs(*(getattr(self, field.name)[rows] for field in fields(self)))

    def to_columns(self) -> dict[str, NDArray[Any]]:
        """Return named columns, with costs in currency units, for a data frame constructor."""
        area, storeys, slope, steel = self.X.T
        return {
            "region": self.groups,
            "date": self.dates,
            "floor_area": area.astype(np.int64),
            "storeys": storeys.astype(np.int64),
            "slope": slope,
            "frame": np.where(steel, "steel", "concrete"),
            "cost": np.exp(self.y).round().astype(np.int64),
            "estimate": np.exp(self.prediction).round().astype(np.int64),
        }

    def __repr__(self) -> str:
        return f"Costs({len(self.y):,} simulated projects; {', '.join(self.feature_names)})"


def simulated_costs(rows: int = 200, *, change: Change = "none", rng: Seed = 0) -> Costs:
    """Simulate `rows` projects from 2023. Independent batches need different values of `rng`.

    `change` is the difference from the distribution of `change="none"`:

    - "input_shift": larger and taller buildings, priced by the same rule.
    - "level_shift": every cost is 25% higher.
    - "conditional_drift": the same buildings, but steel frames and sloping sites cost more.
    """
    rows = check_integer("rows", rows, 1, MAX_ROWS)
    check_choice("change", change, get_args(Change.__value__))
    return _simulate_projects(rows, change, change, "2023", create_generator(rng))


def simulated_regions(rows: int = 240, *, rng: Seed = 0) -> Costs:
    """Simulate `rows` projects over 2023 and 2024 for each of eight regions, named in `groups`.

    Against Home: North and South are unchanged, City and Port have an input shift, Island a
    level shift and Hills a conditional drift. Valley drifts from January 2024.
    """
    rows = check_integer("rows", rows, 2, MAX_ROWS // len(_REGIONS))
    generator = create_generator(rng)
    samples = [
        _simulate_projects(row_count, change, region, year, generator)
        for region, changes in _REGIONS.items()
        for row_count, change, year in zip(
            (rows // 2, rows - rows // 2), changes, ("2023", "2024"), strict=True
        )
    ]
    columns = ([getattr(sample, field.name) for sample in samples] for field in fields(Costs))
    table = Costs(*map(np.concatenate, columns))
    return table.take(np.argsort(table.dates, kind="stable"))


def _simulate_projects(
    row_count: int, change: Change, group: str, year: str, generator: np.random.Generator
) -> Costs:
    latent_size = generator.normal(1.0 if change == "input_shift" else 0.0, 1.0, row_count)
    area = np.exp(7.0 + 0.55 * latent_size).round()
    storeys = 1.0 + generator.poisson(np.exp(0.7 + 0.45 * latent_size))
    slope = generator.gamma(3.0, 1.5, row_count).round(1)
    steel = (generator.random(row_count) < 0.4).astype(np.float64)

    # Log cost is concave in floor area, and its variance increases with floor area.
    area_effect = 8.4 + 0.9 * np.log(area)
    mean = area_effect + 0.02 * (storeys - 3) + 0.015 * (slope - 4.5) + 0.08 * (steel - 0.4)
    if change == "level_shift":
        mean += np.log(1.25)
    if change == "conditional_drift":
        mean += 0.3 * steel + 0.03 * (slope - 4.5)
    cost = np.exp(mean + generator.normal(0.0, 0.12 * (area / 1100) ** 0.5))

    days = np.sort(generator.integers(365, size=row_count)).astype("timedelta64[D]")
    return Costs(
        np.column_stack([area, storeys, slope, steel]),
        np.log(cost.round()),
        np.log(np.exp(area_effect).round()),
        np.full(row_count, group),
        np.datetime64(year, "D") + days,
    )
