"""Each plot function draws the values of its result on the `ax` argument."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import condrift
from condrift import plot
from condrift.datasets import simulated_costs, simulated_regions

REFERENCE = simulated_costs(rng=0)
SHIFTED_BATCH = simulated_costs(150, change="level_shift", rng=1)


@pytest.fixture(name="cdd", scope="module")
def fit_cdd():
    return condrift.CDD().fit(REFERENCE.X, REFERENCE.y, rng=0)


@pytest.fixture(name="screening", scope="module")
def screen_regions(cdd):
    regions = simulated_regions(100)
    groups = np.r_[["Lone"], regions.groups[1:]]  # a batch of one row fails
    return condrift.screen(cdd, regions.X, regions.y, groups, rng=0)


@pytest.fixture(name="ax")
def create_axes():
    return Figure().add_subplot()


def get_points_by_label(ax):
    collections = [
        collection for collection in ax.collections if not collection.get_label().startswith("_")
    ]
    return {
        collection.get_label(): np.asarray(collection.get_offsets()) for collection in collections
    }


def test_residual_projection_shows_the_shift_despite_an_outlier(cdd, ax):
    assert (
        plot.residual_projection(cdd, SHIFTED_BATCH.X, np.r_[1e12, SHIFTED_BATCH.y[1:]], ax=ax)
        is ax
    )
    residuals = {
        name: np.median(points[:, 1] - points[:, 0])
        for name, points in get_points_by_label(ax).items()
    }
    assert residuals == pytest.approx({"reference": 0, "batch": np.log(1.25)}, abs=0.05)
    assert ax.get_ylim()[1] < 25


def test_null_distribution_plot_shows_all_draws_and_the_statistic(cdd, ax):
    result = cdd.test(SHIFTED_BATCH.X, SHIFTED_BATCH.y, rng=0)
    assert plot.null_distribution(result, ax=ax) is ax
    assert sum(bar.get_height() for bar in ax.patches) == 999
    assert ax.lines[0].get_xdata()[0] == result.statistic


def test_ranked_batches_plot_follows_the_screening_order(screening, ax):
    assert plot.ranked_batches(screening, most=5, ax=ax) is ax
    assert tuple(label.get_text() for label in ax.get_yticklabels()) == screening.names[:5]
    accepted_scores = screening.scores[:5][screening.accepted[:5]]
    assert list(get_points_by_label(ax)["accepted"][:, 0]) == list(accepted_scores)


def test_conditional_against_inputs_plots_both_scores(screening, ax):
    assert plot.conditional_against_inputs(screening, ax=ax) is ax
    island_batch = screening["Island"]
    assert [island_batch.input_score, island_batch.score] in get_points_by_label(ax)[
        "level shift"
    ].tolist()
    assert len(ax.texts) == 8


def test_timeline_plots_the_loss_of_each_batch(cdd, ax):
    monitor = condrift.Monitor(cdd)
    with pytest.raises(ValueError, match="no batch yet"):
        plot.timeline(monitor, ax=ax)
    advice = monitor.update(SHIFTED_BATCH.X, SHIFTED_BATCH.y, rng=0)
    assert plot.timeline(monitor, ax=ax) is ax
    assert get_points_by_label(ax)["adjust level"].tolist() == [[0, advice.loss]]


def test_waterfall_bars_end_at_the_risks(ax):
    losses = [
        condrift.row_losses(sample.y, sample.prediction) for sample in (REFERENCE, SHIFTED_BATCH)
    ]
    result = condrift.decompose_risk(REFERENCE.X, losses[0], SHIFTED_BATCH.X, losses[1], rng=0)
    assert plot.waterfall(result, ax=ax) is ax
    bar_ends = [bar.get_y() + bar.get_height() for bar in ax.patches]
    expected_risks = [
        result.source_risk,
        result.reweighted_risk,
        result.target_risk,
        result.target_risk,
    ]
    assert bar_ends == pytest.approx(expected_risks)


def test_missing_offset_is_not_plotted_as_drift(ax):
    cdd = condrift.CDD().fit(REFERENCE.X, REFERENCE.y, offset=REFERENCE.prediction, rng=0)
    with pytest.raises(ValueError, match="offset= must be given"):
        plot.residual_projection(cdd, SHIFTED_BATCH.X, SHIFTED_BATCH.y, ax=ax)


@pytest.mark.parametrize("name", sorted({*plot.__all__} - {"residual_projection"}))
def test_wrong_result_type_raises(cdd, name):
    with pytest.raises(TypeError, match=r"this plot needs .*; got Diagnosis"):
        getattr(plot, name)(cdd.diagnose(SHIFTED_BATCH.X, SHIFTED_BATCH.y, rng=0))


@pytest.mark.parametrize("plot_screening", [plot.ranked_batches, plot.conditional_against_inputs])
def test_a_batch_without_overlap_is_named_and_not_plotted(cdd, ax, plot_screening):
    regions = simulated_regions(100)
    X = regions.X + 1e6 * (regions.groups == "North")[:, None]
    plot_screening(condrift.screen(cdd, X, regions.y, regions.groups, rng=0), ax=ax)
    assert sum(map(len, get_points_by_label(ax).values())) == 7
    assert ax.get_xlabel().endswith("no score: North")


def test_residual_projection_of_classes_shows_the_rate_that_changed(ax):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 2))
    cdd = condrift.CDD().fit(X, rng.choice([*"abc"], 900), rng=0)
    plot.residual_projection(cdd, X, rng.choice([*"abc"], 900, p=[0.2, 0.2, 0.6]), ax=ax)
    class_rates = {name: points[:, 1].mean() for name, points in get_points_by_label(ax).items()}
    assert ax.get_ylabel() == "Rate of c"
    assert class_rates == pytest.approx({"reference": 1 / 3, "batch": 0.6}, abs=0.05)
