"""The risk functions on real data.

python -m benchmarks.risk.decomposition_real DATA_DIRECTORY [--repeats 500]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from condrift import decompose_model_risk, decompose_risk, estimate_drift_bounds
from tests.simulation.real_selections import split_by_propensity
from tests.simulation.risk_cases import is_in_interval

# The columns that Hungary recorded for nearly all patients.
HEART_FEATURES = ["age", "sex", "cp", "trestbps", "thalach", "exang", "oldpeak"]
BIKE_FEATURES = ["hr", "workingday", "season", "weathersit", "temp", "hum", "windspeed"]
HOUSE_FEATURES = ["bedrooms", "bathrooms", "floors", "view", "condition", "grade", "yr_built"]


def report_heart_disease(data_directory):
    table = pd.read_csv(data_directory / "heart_disease_4_sites.csv").dropna(subset=HEART_FEATURES)
    cleveland_patients = table[table.site == "cleveland"].sample(frac=1, random_state=0)
    training_data, source = cleveland_patients[::2], cleveland_patients[1::2]
    target = table[table.site.str.startswith("hungar")]
    model = make_pipeline(StandardScaler(), LogisticRegression())
    model.fit(training_data[HEART_FEATURES], training_data.disease)
    arguments = (
        model,
        source[HEART_FEATURES],
        source.disease,
        target[HEART_FEATURES],
        target.disease,
    )
    for loss in ("zero_one", "log"):
        print(f"Cleveland to Hungary\n{decompose_model_risk(*arguments, loss=loss, rng=0)}\n")
    print(estimate_drift_bounds(*arguments, rng=0), end="\n\n")


def report_bike_hires(data_directory):
    table = pd.read_csv(data_directory / "bike_sharing_hour.csv.gz")
    table = table.assign(y=np.log(table.cnt), day=pd.factorize(table.dteday)[0])
    first_year_data = table[table.yr == 0]
    training_data, held_out_data = (
        first_year_data[first_year_data.day % 2 == 0],
        first_year_data[first_year_data.day % 2 == 1],
    )
    model = HistGradientBoostingRegressor(random_state=0).fit(
        training_data[BIKE_FEATURES], training_data.y
    )
    for title, source, target in (
        ("Bike hires, 2011 to 2012", held_out_data, table[table.yr == 1]),
        (
            "Control: other days of 2011",
            *(held_out_data[held_out_data.day % 4 == day] for day in (1, 3)),
        ),
    ):
        result = decompose_model_risk(
            model,
            source[BIKE_FEATURES],
            source.y,
            target[BIKE_FEATURES],
            target.y,
            clusters_source=source.day,
            clusters_target=target.day,
            rng=0,
        )
        print(f"{title}\n{result}\n")


def report_input_shift(data_directory, repeat_count):
    """Split one table by its features alone, so that the conditional part is zero."""
    table = pd.read_csv(data_directory / "king_county_houses.csv.gz")
    frame = np.log(table[["sqft_living", "sqft_lot"]]).join(table[HOUSE_FEATURES])
    frame = (frame - frame.mean()) / frame.std()
    X, y = frame.to_numpy(), np.log(table.price.to_numpy())
    losses = (y - LinearRegression().fit(X, y).predict(X)) ** 2
    for title, propensity in (
        ("living area", 1 / (1 + np.exp(-frame.sqft_living))),
        ("lot above the median", np.where(frame.sqft_lot > frame.sqft_lot.median(), 0.85, 0.15)),
        ("old and large", np.where((frame.yr_built < 0) & (frame.sqft_living > 0), 0.85, 0.15)),
    ):
        coverage, covered_count = [], 0
        for seed in range(repeat_count):
            rng = np.random.default_rng(seed)
            source_indices, target_indices = split_by_propensity(
                np.asarray(propensity), 500, 500, rng
            )
            result = decompose_risk(
                X[source_indices],
                losses[source_indices],
                X[target_indices],
                losses[target_indices],
                rng=rng,
            )
            covered_count += result.covered
            if decomposition := result if result.covered else result.shared:
                coverage.append(is_in_interval(decomposition, "conditional", 0))
        print(
            f"King County by {title}: {covered_count} covered; "
            f"{np.mean(coverage):.3f} of {len(coverage)} intervals contain 0"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--repeats", type=int, default=500)
    options = parser.parse_args()
    report_heart_disease(options.data_directory)
    report_bike_hires(options.data_directory)
    report_input_shift(options.data_directory, options.repeats)


if __name__ == "__main__":
    main()
