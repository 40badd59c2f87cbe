"""Test one postcode area's house sales month by month against a reference window.

    python -m benchmarks.conditional.price_paid_monthly price_paid_9_areas.csv.gz [--index FILE]

Contains HM Land Registry data © Crown copyright and database right 2021, under the Open
Government Licence v3.0.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from condrift import CDD
from tests.simulation.cases import ALPHA

FEATURES = ["property_type", "new_build", "tenure"]


def read_sales(path: Path, area: str, index_path: Path | None, region: str) -> pd.DataFrame:
    """Return the sales in `area`, with y = log price and the log price index as `offset`."""
    sales = pd.read_csv(path).query("postcode_area == @area")
    sales = sales.assign(month=sales.date.str[:7], y=np.log(sales.price), offset=0.0)
    if index_path is None:
        return sales
    price_index = pd.read_csv(index_path).query("Region_Name == @region")
    if price_index.empty:
        raise SystemExit(f"{index_path} has no region named {region!r}")
    log_index = np.log(price_index.Index_SA).set_axis(price_index.Date.str[:7])
    return sales.assign(offset=sales.month.map(log_index)).dropna(subset="offset")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--area", default="TF")
    parser.add_argument("--reference", nargs=2, default=["2021-01", "2021-12"], metavar="YYYY-MM")
    parser.add_argument("--until", default="2025-03", metavar="YYYY-MM")
    parser.add_argument("--index", type=Path, help="deflate prices by this house price index")
    parser.add_argument("--region", default="West Midlands Region", help="region of the index")
    arguments = parser.parse_args()

    sales = read_sales(arguments.path, arguments.area, arguments.index, arguments.region)
    first_month, last_month = arguments.reference
    reference = sales[sales.month.between(first_month, last_month)]
    later_sales = sales[sales.month.between(last_month, arguments.until, inclusive="right")]
    default_cdd, published_cdd = (
        cdd.fit(reference[FEATURES], reference.y, offset=reference.offset, rng=0)
        for cdd in (CDD(), CDD.published())
    )
    records = []
    for month, batch in later_sales.groupby("month"):
        diagnosis = default_cdd.diagnose(batch[FEATURES], batch.y, offset=batch.offset, rng=0)
        published_result = published_cdd.test(batch[FEATURES], batch.y, offset=batch.offset, rng=0)
        records.append(
            {
                "month": month,
                "sales": len(batch),
                "score": diagnosis.conditional.score,
                "p": diagnosis.conditional.pvalue,
                "price change": np.expm1(diagnosis.conditional.effect.mean_shift.value),
                "verdict": diagnosis.verdict,
                "published score": published_result.score,
                "published p": published_result.pvalue,
            }
        )
    results = pd.DataFrame(records)
    print(f"{arguments.area}: {len(reference):,} reference sales, {first_month} to {last_month}")
    print(results.to_markdown(index=False, floatfmt=".3f"))
    print(
        f"rejections in {len(results)} months: default {(results['p'] <= ALPHA).sum()}, "
        f"published {(results['published p'] <= ALPHA).sum()}"
    )


if __name__ == "__main__":
    main()
