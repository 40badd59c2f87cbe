"""The real-data experiments, on synthetic files in the official layout."""

import csv

import numpy as np
import pandas as pd
import pytest

from benchmarks.paper.__main__ import main
from benchmarks.paper.price_paid import batches, monthly, screening
from benchmarks.paper.price_paid.batches import (
    FORCED_INJECTIONS,
    IS_EVALUATED,
    SCREENING_INJECTIONS,
    SourceBatches,
)
from benchmarks.paper.price_paid.sales import encode_sales, load_study, read_sales
from benchmarks.paper.reporting.figures import save_figures
from benchmarks.paper.reporting.tables import format_report
from benchmarks.paper.samples import concatenate_samples

SOURCES = [f"HX{number}" for number in range(1, 16)]
MONTHS = pd.period_range("2022-01", "2026-06", freq="M").astype(str)
DRIFTED_MONTH = "2022-12"


@pytest.fixture(name="input_paths", scope="module")
def write_input_files(tmp_path_factory):
    """All postcodes have the same price distribution, except PE in `DRIFTED_MONTH`."""
    directory, rng = tmp_path_factory.mktemp("sales"), np.random.default_rng(0)
    price_index = pd.Series(np.linspace(90, 130, len(MONTHS)), MONTHS)
    postcodes = np.repeat(["PE1", *SOURCES], [100 * len(MONTHS)] + [36 * len(MONTHS)] * 15)
    months, property_types = (
        np.resize(MONTHS, len(postcodes)),
        rng.choice(list("DSTFO"), len(postcodes)),
    )
    log_price = 7.5 + 0.5 * (property_types == "D") + rng.normal(0, 0.2, len(postcodes))
    log_price += 0.5 * ((postcodes == "PE1") & (months == DRIFTED_MONTH))
    sales = pd.DataFrame("", range(len(postcodes)), range(16))
    sales[1] = (np.exp(log_price) * price_index[months].to_numpy()).round().astype(int)
    sales[2], sales[3] = pd.Series(months) + "-15 00:00", pd.Series(postcodes) + " 1AA"
    sales[4], sales[5], sales[6] = property_types, "N", rng.choice(["F", "L"], len(postcodes))
    sales.loc[len(sales) - 1, 3] = ""
    for year, year_sales in sales.groupby(sales[2].str[:4]):
        year_sales.to_csv(
            directory / f"pp-{year}.csv", header=False, index=False, quoting=csv.QUOTE_ALL
        )
    pd.concat(
        pd.DataFrame({"Date": MONTHS + "-01", "Region_Name": region, "Index_SA": price_index})
        for region in ("East of England", "Yorkshire and The Humber")
    ).to_csv(directory / "index.csv")
    return sorted(directory.glob("pp-*.csv")), directory / "index.csv"


@pytest.fixture(name="study", scope="module")
def load_synthetic_study(input_paths):
    return load_study(*input_paths, "PE", SOURCES, "2026-06")


def test_time_windows_match_the_paper(study):
    month_ranges = {
        name: (sales.month.min(), sales.month.max()) for name, sales in study.windows.items()
    }
    assert month_ranges == {
        "inspected": ("2022-01", "2025-05"),
        "reference": ("2025-06", "2025-12"),
        "harm": ("2026-01", "2026-02"),
        "test": ("2026-03", "2026-06"),
    }
    assert study.sources["HX1"].month.max() == "2025-12"
    assert set(study.sources["HX1"].postcode_district) == {"HX1"}


def test_injection_has_the_papers_counts_and_changes_only_detached_prices(study):
    assert (
        np.count_nonzero(SCREENING_INJECTIONS)
        == np.count_nonzero(FORCED_INJECTIONS[IS_EVALUATED])
        == 40
    )
    assert np.mean(SCREENING_INJECTIONS[IS_EVALUATED] > 0) == 0.325
    assert FORCED_INJECTIONS.sum() == pytest.approx(24)
    clean_sales, injected_sales = (
        SourceBatches.from_study(study, injections, 0).sources
        for injections in (0 * SCREENING_INJECTIONS, SCREENING_INJECTIONS)
    )
    price_changes = (injected_sales.log_price - clean_sales.log_price).groupby(
        [clean_sales.property_type, clean_sales.batch]
    )
    assert price_changes.mean()["D"].to_numpy() == pytest.approx(SCREENING_INJECTIONS)
    assert not price_changes.max()[["S", "T", "F"]].any()


def test_forecast_errors_are_grouped_by_month_and_property_type(study):
    source_batches = SourceBatches.from_study(study, SCREENING_INJECTIONS, 0)
    errors = source_batches.compute_forecast_errors(IS_EVALUATED, study.windows["test"])
    assert errors.shape == (16,)
    assert (errors > 0.1).sum() == 4  # the injection raises the forecasts for detached houses
    metrics = screening.compute_metrics(IS_EVALUATED, np.log([1.04, 0.92, 1.0, 1.2]))
    assert (metrics["within 5%"], metrics["within 10%"]) == (50, 75)
    assert metrics["rmse"] == pytest.approx(0.1022, abs=1e-4)


def test_screening_removes_injected_batches(study):
    results = {
        criterion: {
            str(seed): screening.evaluate_screening_arms(study, criterion, seed) for seed in (0, 1)
        }
        for criterion in ("published", "default")
    }
    arms = results["published"]["0"] | results["default"]["0"]
    for arm in ("Published CDD, cascade", "Default", "Default, own rule"):
        assert arms[arm]["contamination"] < 0.1
        assert arms[arm]["rmse"] < 0.7 * arms["No screening"]["rmse"]
    assert "| No screening | -0." in format_report({"screening": results})


def test_a_perfect_ranking_accepts_the_smallest_injections_first(study):
    injected_totals = screening.measure_forced_acceptance(study, "chow", 0)
    assert injected_totals == pytest.approx({"k = 40": 0, "k = 50": 4, "k = 60": 8}, abs=0.9)
    assert "| k = 60 | 8." in format_report({"forced": {"chow": {"0": injected_totals}}})


def test_placebo_shuffle_preserves_the_joint_distribution(study):
    samples = [encode_sales(study.windows[name], deflated=False) for name in ("reference", "test")]
    original_sample, shuffled_samples = (
        concatenate_samples(*samples),
        monthly.shuffle_within_strata(*samples, np.random.default_rng(0)),
    )
    assert np.mean(original_sample.y == concatenate_samples(*shuffled_samples).y) < 0.1
    assert sorted(np.c_[original_sample].tolist()) == sorted(
        np.c_[concatenate_samples(*shuffled_samples)].tolist()
    )


def test_monthly_curves_peak_in_the_drifted_month(study, monkeypatch, tmp_path):
    monkeypatch.setattr(monthly, "BAND_RESAMPLE_COUNT", 2)
    results = {}
    for criterion in monthly.CURVES:
        curve = monthly.compute_monthly_curve(study, criterion, deflated=True)
        assert max(curve, key=lambda month: curve[month]["value"]) == DRIFTED_MONTH
        assert curve[DRIFTED_MONTH]["pvalue"] < 0.01 < curve[DRIFTED_MONTH]["placebo"]
        results[criterion] = {"raw": curve, "deflated": curve}
    assert format_report({"monthly": results}).count(f"| {DRIFTED_MONTH}: ") == 6
    save_figures({"monthly": results}, tmp_path)
    assert (tmp_path / "paper-months.png").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "ZZ"], "ZZ has no sales"),
        (["--sources", "HX1,HX2"], "needs 15 sources"),
        (["--region", "PE=Narnia"], "--region PE=REGION"),
    ],
)
def test_command_error_names_the_missing_input(input_paths, capsys, options, message):
    input_options = [
        "--sales",
        *map(str, input_paths[0]),
        "--index",
        str(input_paths[1]),
        "--target",
        "PE",
    ]
    with pytest.raises(SystemExit):
        main([*input_options, *options])
    assert message in capsys.readouterr().err


def test_too_few_sales_are_an_error(study, monkeypatch):
    monkeypatch.setattr(batches, "CALIBRATION_SIZE", 10_000)
    with pytest.raises(ValueError, match=r"PE has \d+ sales; expected at least 10150"):
        SourceBatches.from_study(study, SCREENING_INJECTIONS, 0)


def test_official_layout_is_parsed(data_directory):
    first_sale = read_sales(data_directory / "price_paid_official_layout.csv").iloc[0]
    assert (first_sale.postcode_area, first_sale.postcode_district, first_sale.price) == (
        "RG",
        "RG30",
        295_000,
    )
