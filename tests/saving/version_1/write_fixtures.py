"""Write the format-version-1 fixtures. Run it in this directory, with commit a35c2c7 installed."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import condrift

COLUMN_OPTIONS = [
    *("--outcome", "cost", "--log", "--features", "floor_area,storeys,slope,frame"),
    *("--where", "region=Valley", "--date", "date"),
]


def sample_frame(row_count, seed, mean_shift=0.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "area": rng.normal(100, 20, row_count).round(1),
            "material": rng.choice(["brick", "steel", "timber"], row_count),
            "is_urban": rng.random(row_count) < 0.4,
        }
    )
    mean = 0.05 * X["area"] + (X["material"] == "steel") + 0.5 * X["is_urban"] + mean_shift
    return X, (mean.to_numpy() + rng.normal(size=row_count)).round(3)


def run_command(*arguments):
    subprocess.run([sys.executable, "-m", "condrift", *arguments], check=True)


def write_fixtures():
    X, y = sample_frame(120, seed=0)
    default_cdd = condrift.CDD().fit(X, y, rng=1)
    condrift.save(default_cdd, "cdd_default.condrift", notes={"owner": "estimating", "revision": 3})

    configured_cdd = condrift.CDD(
        surface={"all": "spline", "area": condrift.Surface(features=["area"], penalty=2.0)},
        scale=False,
        alpha=0.1,
        tolerance=0.4,
        tolerance_unit="outcome",
        ignore_level=True,
        nan_policy="omit",
        n_resamples=499,
        workers=2,
    ).fit(X, y, offset=0.01 * X["area"], clusters=np.arange(120) // 3, rng=2)
    condrift.save(configured_cdd, "cdd_configured.condrift")

    published_cdd = condrift.CDD.published(calibration_share=0.4).fit(X, y, rng=3)
    condrift.save(published_cdd, "cdd_published.condrift")
    calibrated_cdd = condrift.CDD.published(bandwidth=1.5).fit(X, y, calibration=range(50), rng=4)
    condrift.save(calibrated_cdd, "cdd_calibrated.condrift")

    monitor = condrift.Monitor(default_cdd, alpha=0.04, max_history=50)
    for index, mean_shift in enumerate([0, 0, 2, 2, 2], 1):
        monitor.update(*sample_frame(60, index, mean_shift), name=f"week {index}", rng=index)
    condrift.save(monitor, "monitor_frame.condrift")

    batch = sample_frame(80, seed=9, mean_shift=0.3)
    expected = {
        "published_statistic": published_cdd.test(*batch, rng=0).statistic,
        "calibrated_statistic": calibrated_cdd.test(*batch, rng=0).statistic,
        "monitor_offset": monitor.offset,
        "monitor_history": monitor.to_records(),
    }
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")

    run_command("demo", "--write", "costs.csv")
    monitor_arguments = [
        "monitor",
        "costs.csv",
        *COLUMN_OPTIONS,
        "--reference",
        "2023",
        "--during",
        ":2024-06",
    ]
    run_command(*monitor_arguments, "--state", "command_default.state")
    options = ["--tolerance", "5%", "--period", "quarter", "--predictions", "estimate"]
    run_command(*monitor_arguments, *options, "--state", "command_configured.state")


if __name__ == "__main__":
    write_fixtures()
