"""Time to read a batch of 150 rows against the schema of a reference.

    pytest benchmarks/speed/test_read_frame.py --benchmark-quiet

The baseline only extracts the same columns through narwhals, without encoding any category.
"""

import timeit

import narwhals as nw
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from benchmarks.data.real_tables import MIXED, load_table
from benchmarks.speed.ratios import REPORT_LINES
from condrift._validation.encoding import read_features

TABLES = [table for table in MIXED if table.name.startswith(("credit_data", "wa_churn", "Caravan"))]
LIBRARIES = {
    "pandas, object text": pd.DataFrame.copy,
    "pandas, str text": lambda X: X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "str")),
    "Polars": pl.from_pandas,
    "Arrow": pa.table,
}


@pytest.fixture(name="timings", scope="module")
def collect_timings():
    timings_by_table = {table.name: {} for table in TABLES}
    yield timings_by_table
    REPORT_LINES.append(pd.DataFrame(timings_by_table).to_markdown())


def extract_columns(frame):
    columns = nw.from_native(frame).iter_columns()
    return [
        column.to_numpy() if column.dtype.is_numeric() else column.to_list() for column in columns
    ]


@pytest.mark.parametrize("table", TABLES, ids=lambda table: table.name)
@pytest.mark.parametrize("library", LIBRARIES)
def test_read_batch(benchmark, timings, library, table):
    X, convert_frame = load_table(table).X, LIBRARIES[library]
    schema, batch = read_features(convert_frame(X[:200]), "X").schema, convert_frame(X[200:350])
    features = benchmark.pedantic(read_features, (batch, "X", schema), rounds=300)
    assert features.values.shape == (150, X.shape[1])
    baseline_seconds = min(timeit.repeat(lambda: extract_columns(batch), number=1, repeat=50))
    timings[table.name][library] = (
        f"{1e6 * benchmark.stats['min']:.0f} / {1e6 * baseline_seconds:.0f} µs"
    )
