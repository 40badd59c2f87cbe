"""`condrift screen` as a whole process on the Price Paid file, against the pandas script.

PRICE_PAID=path/to/price_paid_9_areas.csv.gz pytest benchmarks/speed/test_command.py
"""

import json
import os
from functools import partial

import numpy as np
import pandas as pd
import pytest

from benchmarks.every_call.commands import run_module
from benchmarks.speed.ratios import compare_timings

PRICE_PAID = os.environ.get("PRICE_PAID", "")
FEATURES = ["property_type", "new_build", "tenure"]

pytestmark = pytest.mark.skipif(not PRICE_PAID, reason="set PRICE_PAID to the Price Paid file")


# A district of the median size (2,426 rows), and one of the largest (21,068 rows).
@pytest.mark.parametrize("target", ["EC1R", "TF1"])
def test_screen_command_speed(benchmark, tmp_path, target):
    sales = pd.read_csv(PRICE_PAID)
    path = tmp_path / "sales.csv"
    sales[FEATURES].assign(  # the column names that the script expects
        y=np.log(sales["price"]).round(5),
        prediction=0,
        site=sales["postcode_district"].replace(target, "site 0"),
        date=sales["date"],
    ).to_csv(path, index=False)
    options = ["--outcome=y", "--features", ",".join(FEATURES), "--by=site", "--target=site 0"]
    run_command = partial(run_module, "condrift", "screen", path, *options, "--json")
    run_script = partial(run_module, "benchmarks.every_call.script", "screen", path)
    document = json.loads(compare_timings(benchmark, run_command, {"pandas script": run_script}))
    batch_row_count = sum(batch["rows"] + batch["omitted_rows"] for batch in document["batches"])
    assert document["target_rows"] + batch_row_count == len(sales)
