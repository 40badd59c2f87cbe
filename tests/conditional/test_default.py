"""The default test: level, power, effect sizes, verdicts and options."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from condrift import CDD
from condrift import _engines as engines
from condrift._stats import gaussian_approximation
from condrift._validation.dataset import read_dataset
from tests.simulation import cases, samplers
from tests.simulation.real_selections import get_selection_loaders
from tests.simulation.scenarios import DRIFTS, NULLS, BaseModel, Drift, InputShift, Scenario

INPUT_SHIFT = InputShift({0: 0.8, 1: 0.8}, flag_probability=0.6)


def sample_scenario(scenario, reference_rows=300, batch_rows=300, seed=0):
    rng = np.random.default_rng(seed)
    return scenario.sample_reference(reference_rows, rng), scenario.sample_batch(batch_rows, rng)


def diagnose_scenario(scenario, *sizes, seed=0, **options):
    reference, batch = sample_scenario(scenario, *sizes, seed=seed)
    return CDD(**options).fit(*reference, rng=0).diagnose(*batch, rng=0)


def estimate_rejection_rates(build_case, generators, sizes, **options):
    return [
        cases.estimate_rejection_rate(build_case(generator), *sizes, 40, name=name, **options)
        for name, generator in generators.items()
    ]


@pytest.mark.parametrize(
    ("build_case", "nulls", "sizes"),
    [
        (cases.build_scenario_case, NULLS, (200, 80)),
        (cases.build_sampler_case, samplers.NULLS, (100, 60)),
    ],
)
def test_input_shift_keeps_the_type_1_error_rate(build_case, nulls, sizes):
    rates = estimate_rejection_rates(build_case, nulls, sizes)
    assert 0.015 < np.mean(rates) < 0.07
    assert max(rates) <= 0.2


def test_noise_free_outcome_keeps_the_type_1_error_rate():
    case = cases.build_sampler_case(samplers.sample_noise_free)
    assert cases.estimate_rejection_rate(case, 1500, 1500, 70) <= 0.1


@pytest.mark.parametrize("name", ["a disc", "an oblique rule"])
def test_selection_by_region_is_rejected_only_under_drift(name):
    null, drift = (
        cases.build_sampler_case(suite[name]) for suite in (samplers.NULLS, samplers.DRIFTS)
    )
    assert cases.estimate_rejection_rate(null, 200, 150, 200) <= 0.1
    assert cases.estimate_rejection_rate(drift, 200, 150, 30) >= 0.7


def test_oblique_step_keeps_the_type_1_error_rate_in_small_samples():
    case = cases.build_sampler_case(samplers.NULLS["an oblique rule"])
    assert cases.estimate_rejection_rate(case, 40, 40, 400) <= 0.1


def test_selection_on_real_features_keeps_the_type_1_error_rate(data_directory):
    selections = {name: load() for name, load in get_selection_loaders(data_directory).items()}
    assert (
        np.mean(estimate_rejection_rates(cases.build_selection_case, selections, (120, 80))) < 0.08
    )


def test_power_exceeds_that_of_the_published_test():
    power = np.mean(estimate_rejection_rates(cases.build_scenario_case, DRIFTS, (200, 80)))
    assert power > 0.53
    published = estimate_rejection_rates(
        cases.build_scenario_case, DRIFTS, (200, 80), create_cdd=CDD.published
    )
    assert power > 1.4 * np.mean(published)


def test_clustered_rows_keep_the_type_1_error_rate_and_power():
    case = cases.build_clustered_case(NULLS["no change"], shared_feature_count=0)
    assert cases.estimate_rejection_rate(case, 300, 200, 60) < 0.12
    assert cases.estimate_rejection_rate(cases.drop_cluster_labels(case), 300, 200, 60) < 0.15
    drifted = cases.build_clustered_case(
        Scenario(drift=Drift(mean_shift=1.5)), shared_feature_count=0
    )
    assert cases.estimate_rejection_rate(drifted, 300, 200, 10) > 0.8


@pytest.mark.parametrize(
    ("drift", "expected_interface"),
    [
        (Drift(mean_shift=0.6), "mean"),
        (Drift(scale_ratio=1.5), "scale"),
        (Drift(skewed_noise=True), "shape"),
        (Drift(hidden_slope=0.5), "slopes"),
        (Drift(subgroup_shift=1), "subgroups"),
    ],
)
def test_matching_interface_has_the_highest_score(each_engine, drift, expected_interface):
    result = diagnose_scenario(Scenario(drift=drift)).conditional
    strongest = max(result.interfaces, key=lambda interface: interface.score)
    assert (strongest.name, strongest.pvalue) == (expected_interface, 0.001)
    assert max(interface.pvalue for interface in result.interfaces) > 0.01


def test_engines_draw_the_same_null_distribution(monkeypatch):
    pytest.importorskip("condrift._core", reason="installed without the C++ core")
    nulls = []
    for name in ("cpp", "numba"):
        monkeypatch.setattr(engines, "_active_engine", engines.load_engine(name))
        nulls.append(diagnose_scenario(NULLS["input shift"]).conditional.null_distribution)
    np.testing.assert_allclose(*nulls, atol=1e-3)


def test_score_ranks_batches_at_the_minimum_pvalue():
    results = [
        diagnose_scenario(Scenario(drift=Drift(mean_shift=shift))).conditional
        for shift in (0.8, 1.5, 3)
    ]
    assert {result.pvalue for result in results} == {0.001}
    assert np.all(np.diff([result.score for result in results]) > 1)


def test_intervals_have_nominal_coverage_under_input_shift():
    scenario = Scenario(
        BaseModel(quadratic=0.5), INPUT_SHIFT, Drift(mean_shift=0.5, scale_ratio=1.4)
    )
    covered, widths = [], []
    for seed in range(100):
        reference, batch = sample_scenario(scenario, 200, 150, seed)
        effect = CDD(n_resamples=1).fit(*reference).test(*batch).effect
        shift, ratio = effect.mean_shift, effect.scale_ratio
        covered.append([shift.low < 0.5 < shift.high, ratio.low < 1.4 < ratio.high])
        widths.append(shift.high - shift.low)
    assert np.all(np.mean(covered, axis=0) >= 0.88)
    assert np.quantile(widths, 0.98) < 1  # boxes that are fitted to noise widen a few intervals


def test_power_at_the_detectable_shift_is_about_80_percent():
    shift = diagnose_scenario(Scenario(inputs=INPUT_SHIFT), 200, 150).conditional.detectable_shift
    case = cases.build_scenario_case(Scenario(inputs=INPUT_SHIFT, drift=Drift(mean_shift=shift)))
    assert 0.68 < cases.estimate_rejection_rate(case, 200, 150, 150) < 0.92


@pytest.mark.parametrize(
    ("scenario", "expected_verdict"),
    [
        (NULLS["no change"], "no_drift"),
        (NULLS["interaction"], "input_shift"),
        (Scenario(BaseModel(quadratic=1), INPUT_SHIFT, Drift(mean_shift=30)), "level_shift"),
        (Scenario(BaseModel(skewed_if_flagged=True), drift=Drift(mean_shift=1)), "level_shift"),
        (Scenario(drift=Drift(mean_shift=2, slope=0.6)), "conditional_drift"),
        (DRIFTS["scale, shifted inputs"], "conditional_drift"),
    ],
)
def test_diagnose_returns_the_expected_verdict(scenario, expected_verdict):
    verdicts = [diagnose_scenario(scenario, seed=seed).verdict for seed in range(12)]
    assert verdicts.count(expected_verdict) >= 9


def test_first_carrier_is_the_drifted_subgroup_or_slope():
    carrier = diagnose_scenario(Scenario(drift=Drift(subgroup_shift=1.2)), 600, 600).carriers[0]
    assert carrier.name == "x9 = 1"
    assert carrier.shift.low < 1.2 < carrier.shift.high
    carrier = diagnose_scenario(DRIFTS["hidden slope"], 600, 600).carriers[0]
    assert carrier.name == "slope of x0"
    assert carrier.shift.low < 0.5 < carrier.shift.high


def test_input_test_lists_the_shifted_columns():
    assert set(diagnose_scenario(Scenario(inputs=INPUT_SHIFT)).inputs.columns) == {"x0", "x1", "x9"}
    assert diagnose_scenario(NULLS["correlation change"]).inputs.pvalue < 0.01


@pytest.mark.parametrize(
    "drift", [Drift(slope=0.7), Drift(subgroup_shift=1.2), Drift(scale_ratio=1.8)]
)
def test_drift_without_a_mean_shift_is_not_within_tolerance(drift):
    assert diagnose_scenario(NULLS["no change"], 600, 600).within_tolerance
    assert not diagnose_scenario(
        Scenario(drift=drift), 600, 600, ignore_level=True
    ).within_tolerance


def test_tolerance_in_either_unit_determines_the_inconclusive_verdict():
    scenario = Scenario(BaseModel(noise_scale=10))
    assert diagnose_scenario(scenario, 30, 150).verdict == "inconclusive"
    assert diagnose_scenario(scenario, 30, 150, tolerance=1).verdict != "inconclusive"
    assert (
        diagnose_scenario(scenario, 30, 150, tolerance=1, tolerance_unit="outcome").verdict
        == "inconclusive"
    )
    assert (
        diagnose_scenario(scenario, 30, 150, tolerance=10, tolerance_unit="outcome").verdict
        != "inconclusive"
    )


def test_alternating_bands_are_inconclusive():
    rng = np.random.default_rng(0)
    cdd = CDD().fit(*samplers.sample_alternating_bands(200, rng, False))
    diagnosis = cdd.diagnose(*samplers.sample_alternating_bands(80, rng, True), rng=0)
    assert (diagnosis.verdict, diagnosis.conditional.limiting_column) == ("inconclusive", "x0")


def test_ignore_level_keeps_the_type_1_error_rate():
    scenario = Scenario(BaseModel(skewed_if_flagged=True), INPUT_SHIFT, Drift(mean_shift=3))
    case = cases.build_scenario_case(scenario)
    create_cdd = partial(CDD, ignore_level=True)
    assert cases.estimate_rejection_rate(case, 200, 150, 200, create_cdd=create_cdd) < 0.09


def test_offset_is_subtracted_from_the_outcome():
    (X, y), (X_batch, y_batch) = sample_scenario(NULLS["no change"])
    offset = np.linspace(0, 5, 600)
    cdd = CDD().fit(X, y + offset[:300], offset=offset[:300])
    result = cdd.test(X_batch, y_batch + offset[300:], offset=offset[300:])
    assert result.score == pytest.approx(CDD().fit(X, y).test(X_batch, y_batch).score, abs=1e-3)
    with pytest.raises(ValueError, match="offset= must be given"):
        cdd.test(X_batch, y_batch)


def test_scale_raises_the_score_under_heteroscedasticity():
    scenario = Scenario(
        BaseModel(noise_scale=0.3, heteroscedasticity=8), drift=Drift(mean_shift=0.5)
    )
    scores = [
        [
            diagnose_scenario(scenario, seed=seed, scale=scale).conditional.score
            for seed in range(10)
        ]
        for scale in (False, True)
    ]
    assert np.mean(scores[1]) > np.mean(scores[0]) + 2


def test_reference_subsampling_keeps_the_categories_of_the_batch():
    rng = np.random.default_rng(0)
    category = rng.choice(["common", "rare"], 50_000, p=[0.996, 0.004])
    cdd = CDD().fit(pd.DataFrame({"category": category}), rng.standard_normal(50_000))
    result = cdd.test(pd.DataFrame({"category": ["rare"] * 150}), rng.normal(0.5, 1, 150), rng=0)
    assert result.pvalue < 0.01
    assert result.blind_spot is None


def test_gaussian_approximation_matches_the_exact_null_quantiles(monkeypatch):
    def compute_null_quantiles():
        result = diagnose_scenario(NULLS["input shift"], 2000, 2000, n_resamples=99_999).conditional
        return np.quantile(result.null_distribution, [0.5, 0.95, 0.99])

    approximate = compute_null_quantiles()
    monkeypatch.setattr(gaussian_approximation, "_MIN_ROWS", 10**9)
    exact = compute_null_quantiles()
    assert not np.array_equal(approximate, exact)
    np.testing.assert_allclose(approximate, exact, atol=0.12)


def test_sequential_test_uses_a_prefix_of_the_same_draws():
    reference, batch = sample_scenario(NULLS["no change"])
    cdd = CDD().fit(*reference)
    comparison = cdd.compare_batch(read_dataset(*batch, "batch", schema=cdd.schema))
    full_null = comparison.test(7).null_distribution
    sequential = comparison.test(7, max_exceedances=10)
    draw_count = len(sequential.null_distribution)
    assert sequential.pvalue == 10 / draw_count
    np.testing.assert_allclose(sequential.null_distribution, full_null[:draw_count], atol=1e-4)


def test_pandas_polars_and_arrow_give_the_same_score():
    rng = np.random.default_rng(0)
    (X, y), (X_batch, y_batch) = (
        samplers.sample_categories(150, rng, is_batch) for is_batch in (False, True)
    )
    scores = {
        CDD()
        .fit(create_frame(X.to_dict("list")), y)
        .test(create_frame(X_batch.to_dict("list")), y_batch)
        .score
        for create_frame in (pd.DataFrame, pl.DataFrame, pa.table)
    }
    assert len(scores) == 1


def test_nan_policy_omit_drops_incomplete_rows():
    reference, (X, y) = sample_scenario(NULLS["no change"])
    X[0, 3] = y[1] = np.nan
    result = CDD(nan_policy="omit").fit(*reference).test(X, y)
    assert result.batch_rows == 298
    assert result.score == CDD().fit(*reference).test(X[2:], y[2:]).score


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"alpha": 5}, ValueError, "alpha must be between"),
        ({"surface": "cubic"}, ValueError, "surface must be one of"),
        ({"surface": np.zeros(5)}, TypeError, "pass predictions as offset="),
        ({"scale": "yes"}, TypeError, "scale must be True or False"),
        ({"prefit": True}, ValueError, "prefit=True needs a model"),
    ],
)
def test_invalid_options_raise(options, error, message):
    with pytest.raises(error, match=message):
        CDD(**options).fit(*sample_scenario(NULLS["no change"])[0])


def test_unfitted_cdd_raises_value_error():
    with pytest.raises(ValueError, match="not fitted"):
        CDD().test([1, 2], [1, 2])
