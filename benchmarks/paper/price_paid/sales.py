"""Price Paid sales, in the paper's windows of time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.paper.samples import Sample

PROPERTY_TYPES = ("D", "S", "T", "F")
REGIONS = {
    "PE": "East of England",
    "TF": "West Midlands Region",
    "HR": "West Midlands Region",
    "SR": "North East",
    "HX": "Yorkshire and The Humber",
    "HG": "Yorkshire and The Humber",
}
# The 15 largest districts of SR, HR, HX and HG in the source window, the largest first.
SOURCES = "HG1,SR8,HX3,HG3,SR4,HG2,SR2,SR3,HR4,HX2,HR2,HR1,SR6,HG4,SR7"
# First and last month, counted back from `last_month`, which in the paper is June 2026.
WINDOWS = {
    "inspected": (53, 13),
    "reference": (12, 6),
    "sources": (53, 6),
    "harm": (5, 4),
    "test": (3, 0),
}
_OFFICIAL_COLUMNS = {
    1: "price",
    2: "date",
    3: "postcode",
    4: "property_type",
    5: "new_build",
    6: "tenure",
}


@dataclass(frozen=True)
class Study:
    target: str
    windows: Mapping[str, pd.DataFrame]  # the target's sales
    sources: Mapping[str, pd.DataFrame]  # in date order


def read_sales(path: Path) -> pd.DataFrame:
    """Read an official file (no header, every field quoted) or an extract with a header."""
    if "price" in pd.read_csv(path, nrows=0).columns:
        sales = pd.read_csv(path, dtype={"category": str})
    else:
        sales = pd.read_csv(path, header=None, usecols=list(_OFFICIAL_COLUMNS)).rename(
            columns=_OFFICIAL_COLUMNS
        )
        sales["postcode_district"] = sales.postcode.str.extract(r"^(\S+)", expand=False)
        sales["postcode_area"] = sales.postcode.str.extract(r"^([A-Z]+)", expand=False)
    column_names = ["price", "date", "postcode_area", "postcode_district", "property_type"]
    return sales.loc[
        sales.property_type.isin(PROPERTY_TYPES), [*column_names, "new_build", "tenure"]
    ]


def load_study(
    sales_paths: Sequence[Path],
    index_path: Path,
    target: str = "TF",
    sources: Sequence[str] = tuple(SOURCES.split(",")),
    last_month: str = "2025-03",
    regions: Mapping[str, str] = REGIONS,
) -> Study:
    """Load the sales of `target` and `sources`, each a postcode area or district."""
    if len(set(sources)) != 15:
        raise ValueError(
            f"sources has {len(set(sources))} distinct postcodes; the study needs 15 sources"
        )
    sales = pd.concat(map(read_sales, sales_paths), ignore_index=True)
    price_index = pd.read_csv(index_path)
    index_values = price_index.set_index(
        [price_index.Region_Name, price_index.Date.str[:7]]
    ).Index_SA

    def select_sales(postcode: str, window_name: str) -> pd.DataFrame:
        start_month, end_month = (
            str(pd.Period(last_month, "M") - month_count) for month_count in WINDOWS[window_name]
        )
        selected_sales = sales[
            (sales.postcode_area == postcode) | (sales.postcode_district == postcode)
        ]
        selected_sales = selected_sales.assign(month=selected_sales.date.str[:7]).sort_values(
            "date", kind="stable"
        )
        selected_sales = selected_sales[selected_sales.month.between(start_month, end_month)]
        if selected_sales.empty:
            raise ValueError(f"{postcode} has no sales from {start_month} to {end_month}")
        area = selected_sales.postcode_area.iloc[0]
        if regions.get(area) not in index_values.index:
            raise ValueError(f"{index_path} has no region for {area}; pass --region {area}=REGION")
        monthly_index = selected_sales.month.map(index_values[regions[area]])
        if monthly_index.isna().any():
            missing_month = selected_sales.month[monthly_index.isna()].min()
            raise ValueError(f"{index_path} has no Index_SA for {regions[area]} in {missing_month}")
        return selected_sales.assign(
            log_price=np.log(selected_sales.price), log_index=np.log(monthly_index)
        )

    windows = {
        window_key: select_sales(target, window_key)
        for window_key in WINDOWS
        if window_key != "sources"
    }
    return Study(
        target, windows, {postcode: select_sales(postcode, "sources") for postcode in sources}
    )


def encode_sales(sales: pd.DataFrame, *, deflated: bool) -> Sample:
    """Return indicators of property type, new build and leasehold, and the log price."""
    indicators = [*(sales.property_type == property_type for property_type in PROPERTY_TYPES)]
    indicators += [sales.new_build == "Y", sales.tenure == "L"]
    y = sales.log_price - sales.log_index * deflated
    return Sample(np.column_stack(indicators).astype(float), y.to_numpy())
