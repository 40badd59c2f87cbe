"""A small version of the simulated tables, with margins for its few repeats."""

import numpy as np
import pytest

from benchmarks.paper import runner
from benchmarks.paper.__main__ import main
from benchmarks.paper.reporting.inference import is_outside_interval, summarize_paired_differences
from benchmarks.paper.simulated.cells import ANCHORS, build_cells
from benchmarks.paper.simulated.rejection_rates import estimate_rejection_rate

CELLS = build_cells()


@pytest.mark.parametrize("anchor", ANCHORS.values(), ids=ANCHORS)
def test_anchor_cells_reproduce_the_published_rate(anchor):
    cell = CELLS[anchor.cell]
    paper_rate = cell.paper_rates[anchor.criterion]
    margin = 3.5 * (paper_rate * (1 - paper_rate) / 100) ** 0.5
    assert estimate_rejection_rate(cell, anchor.criterion, 100) == pytest.approx(
        paper_rate, abs=margin
    )


def test_default_keeps_its_level_under_input_shift():
    rejection_rates = [
        estimate_rejection_rate(cell, "default", 40) for cell in runner.get_distinct_null_cells()
    ]
    assert np.mean(rejection_rates) <= 0.075
    assert max(rejection_rates) <= 0.2


@pytest.mark.parametrize("criterion", ["mmd", "multi", "derivative", "published", "cme", "chow"])
def test_baselines_reject_a_mean_shift_and_keep_their_level(criterion):
    assert estimate_rejection_rate(CELLS["Dilution q = 1"], criterion, 8) >= 0.75
    assert estimate_rejection_rate(CELLS["A Δ = 0"], criterion, 40) <= 0.15


def test_default_has_more_power_than_the_published_test():
    drift_cells = [
        cell for cell in CELLS.values() if cell.generator.has_drift and not cell.coverages
    ]
    default_power, published_power = (
        np.mean([estimate_rejection_rate(cell, criterion, 12) for cell in drift_cells])
        for criterion in ("default", "published")
    )
    assert default_power > published_power > 0.5


def test_a_second_interface_restores_the_power_of_a_flat_surface():
    assert estimate_rejection_rate(CELLS["Coverage λ = 0"], "published", 60) <= 0.15
    assert estimate_rejection_rate(CELLS["Coverage max(0.1, 0.3)"], "published", 60) >= 0.45


def test_wilson_interval_matches_the_paper():
    # 0.883 of 300 has the interval 0.842 to 0.915.
    is_outside = [is_outside_interval(rate, 0.883, 300) for rate in (0.841, 0.843, 0.914, 0.916)]
    assert is_outside == [True, False, False, True]


def test_paired_differences_have_the_expected_intervals_and_pvalues():
    positive_differences = np.arange(1.0, 11)
    summaries = summarize_paired_differences(
        {"positive": [*positive_differences, np.nan], "none": np.zeros(10)}
    )
    assert summaries["positive"].mean == 5.5
    assert (summaries["positive"].low, summaries["positive"].high) == pytest.approx(
        (3.7, 7.3), abs=0.2
    )
    assert summaries["positive"].pvalue == pytest.approx(2 / 2**10)
    assert summaries["positive"].adjusted_pvalue == pytest.approx(2 * 2 / 2**10)
    assert summaries["none"] == (0, 0, 0, 1, 1)


def test_command_adds_columns_to_earlier_results(tmp_path, capsys):
    options = ["--fraction", "0.003", "--workers", "1", "--out", str(tmp_path)]
    main([*options, "--only", "published"])
    main([*options, "--only", "default", "cme", "--without", "cme"])
    assert "| Cell | Published CDD | Default |" in capsys.readouterr().out
    (output_directory,) = tmp_path.iterdir()
    assert runner.load_results(output_directory)["tables"]["published"].keys() == CELLS.keys()
    assert {"report.md", "paper-cells.png"} <= {path.name for path in output_directory.iterdir()}
