"""Nulls on real tables: each row is assigned to the batch with a probability that depends on x."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

HOUSE_FEATURES = (
    "sqft_living sqft_lot bedrooms bathrooms floors view condition grade yr_built lat long"
)
BIKE_FEATURES = "hr temp hum windspeed workingday weathersit season yr"
RUSH_HOURS = (7, 8, 9, 17, 18, 19)
BUILDING_FEATURES = (
    "floor_area lot_area prelim_total_cost prelim_unit_cost prelim_unit_cost_base_year duration "
    "unit_price_at_start start_year"
)
HEART_FEATURES = "age sex cp trestbps restecg thalach exang oldpeak"


@dataclass(frozen=True)
class Selection:
    X: pd.DataFrame | np.ndarray
    y: np.ndarray
    propensity: np.ndarray  # P(batch | x) of each row

    def has_enough_rows(self, reference_size: int, batch_size: int) -> bool:
        expected_batch_size = self.propensity.sum()
        expected_reference_size = len(self.y) - expected_batch_size
        return bool(
            batch_size < 0.9 * expected_batch_size
            and reference_size < 0.9 * expected_reference_size
        )

    def sample_pair(self, reference_size: int, batch_size: int, rng: np.random.Generator):
        """Return `(X, y)` of the reference and of the batch."""
        index_arrays = split_by_propensity(self.propensity, reference_size, batch_size, rng)
        return tuple(
            (self.X.take(row_indices, 0), self.y[row_indices]) for row_indices in index_arrays
        )


def split_by_propensity(propensity, reference_size, batch_size, rng):
    """Return disjoint reference and batch row indices, given P(batch | x) of each row."""
    in_batch = rng.random(len(propensity)) < propensity
    reference_indices = rng.permutation(np.flatnonzero(~in_batch))[:reference_size]
    return reference_indices, rng.permutation(np.flatnonzero(in_batch))[:batch_size]


def get_selection_loaders(data_directory: Path) -> dict[str, Callable[[], Selection]]:
    """Return, by name, the functions that read a table and build its selection."""

    def load_houses(compute_propensity, log_outcome=True):
        table = pd.read_csv(data_directory / "king_county_houses.csv.gz")
        price = np.log(table.price) if log_outcome else table.price
        return _build_selection(table, HOUSE_FEATURES, price, compute_propensity(table))

    def load_bikes(compute_propensity):
        table = pd.read_csv(data_directory / "bike_sharing_hour.csv.gz")
        return _build_selection(table, BIKE_FEATURES, table.cnt, compute_propensity(table))

    def load_sales():
        table = pd.read_csv(data_directory / "price_paid_9_areas.csv.gz")
        table = table[(table.postcode_area == "TF") & (table.date >= "2021")]
        X = table[["property_type", "new_build", "tenure"]]
        return Selection(
            X, np.log(table.price.to_numpy()), _compute_step_propensity(table.property_type == "D")
        )

    def load_buildings():
        table = pd.read_csv(data_directory / "residential_building.csv.gz")
        cost, propensity = (
            table.actual_construction_cost,
            _compute_logistic_propensity(table.prelim_unit_cost),
        )
        return _build_selection(table, BUILDING_FEATURES, cost, propensity)

    def load_heart_disease():
        table = pd.read_csv(data_directory / "heart_disease_4_sites.csv")
        table = table.dropna(subset=HEART_FEATURES.split())
        return _build_selection(
            table, HEART_FEATURES, table.disease, _compute_logistic_propensity(table.age)
        )

    return {
        "King County price, living area": lambda: load_houses(
            lambda frame: _compute_logistic_propensity(frame.sqft_living), log_outcome=False
        ),
        "King County log price, large lot": lambda: load_houses(
            lambda frame: _compute_step_propensity(frame.sqft_lot > frame.sqft_lot.median())
        ),
        "King County log price, north-west": lambda: load_houses(
            lambda frame: _compute_step_propensity(
                (frame.lat > frame.lat.median()) & (frame.long < frame.long.median())
            )
        ),
        "King County log price, city centre": lambda: load_houses(
            lambda frame: _compute_step_propensity(
                np.hypot(frame.lat - 47.61, 0.67 * (frame.long + 122.3)) < 0.1
            )
        ),
        "King County log price, a corridor": lambda: load_houses(
            lambda frame: _compute_step_propensity(
                abs(frame.lat - 47.6 + 0.7 * (frame.long + 122.25)) < 0.06
            )
        ),
        "Bike hires, temperature": lambda: load_bikes(
            lambda frame: _compute_logistic_propensity(frame.temp)
        ),
        "Bike hires, rush hours": lambda: load_bikes(
            lambda frame: _compute_step_propensity(frame.hr.isin(RUSH_HOURS))
        ),
        "Bike hires, rush hours of working days": lambda: load_bikes(
            lambda frame: _compute_step_propensity(
                frame.hr.isin(RUSH_HOURS) & (frame.workingday == 1)
            )
        ),
        "Price Paid TF, detached": load_sales,
        "Construction cost, estimated cost": load_buildings,
        "Heart disease, age": load_heart_disease,
    }


def _compute_logistic_propensity(values: pd.Series) -> np.ndarray:
    """Return a propensity whose log odds are 1.5 times the z-score of `values`."""
    return (1 / (1 + np.exp(-1.5 * (values - values.mean()) / values.std()))).to_numpy()


def _compute_step_propensity(is_selected: pd.Series) -> np.ndarray:
    return np.where(is_selected, 0.85, 0.15)


def _build_selection(table, feature_names, y, propensity):
    return Selection(table[feature_names.split()].to_numpy(float), y.to_numpy(float), propensity)
