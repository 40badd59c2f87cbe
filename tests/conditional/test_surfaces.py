"""Reference surfaces, their checks, and the published test that uses them."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from condrift import CDD, Surface
from tests.simulation import cases, samplers
from tests.simulation.scenarios import DRIFTS, NULLS, SLOPES, BaseModel, InputShift, Scenario


def sample_scenario(scenario, *sizes):
    rng = np.random.default_rng(0)
    return [scenario.sample_reference(row_count, rng) for row_count in sizes[:-1]] + [
        scenario.sample_batch(sizes[-1], rng)
    ]


def test_published_statistic_matches_the_equations_of_the_paper(each_engine):
    calibration, reference, batch = sample_scenario(DRIFTS["mean"], 60, 50, 40)
    cdd = CDD.published(surface=Surface(penalty=0), n_resamples=19_999)
    result = cdd.fit(*reference, calibration=calibration).test(*batch, rng=0)

    model = LinearRegression().fit(*calibration)
    calibration_residuals, a, b = (y - model.predict(X) for X, y in (calibration, reference, batch))
    bandwidth = np.median(pdist(calibration_residuals[:, None]))

    def compute_kernel(u, v):
        return np.exp(-((u[:, None] - v) ** 2) / (2 * bandwidth**2))

    within = sum((compute_kernel(v, v).sum() - len(v)) / (len(v) * (len(v) - 1)) for v in (a, b))
    null = result.null_distribution
    assert result.statistic == pytest.approx(within - 2 * compute_kernel(a, b).mean(), abs=1e-10)
    assert result.pvalue == pytest.approx((1 + np.sum(null >= result.statistic)) / 20_000, abs=1e-4)
    assert result.score == pytest.approx((result.statistic - null.mean()) / null.std(), rel=0.06)


def test_calibration_accepts_a_share_a_mask_indices_or_separate_rows():
    (X, y), batch = sample_scenario(NULLS["no change"], 100, 40)
    assert CDD.published(calibration_share=0.3).fit(X, y).test(*batch).reference_rows == 70
    statistics = {
        CDD.published().fit(X, y, calibration=np.arange(100) < 30).test(*batch).statistic,
        CDD.published().fit(X, y, calibration=np.arange(30)).test(*batch).statistic,
        CDD.published().fit(X[30:], y[30:], calibration=(X[:30], y[:30])).test(*batch).statistic,
    }
    assert len(statistics) == 1
    with pytest.raises(ValueError, match="calibration must be"):
        CDD.published().fit(X, y, calibration=[100])


def test_published_test_is_exact_only_without_input_shift():
    def estimate_rate(name):
        case = cases.build_scenario_case(NULLS[name])
        return cases.estimate_rejection_rate(
            case, 200, 80, 200, create_cdd=CDD.published, name=name
        )

    assert 0.015 < estimate_rate("no change") < 0.09
    assert estimate_rate("misfit dx=2") > 0.9


def test_second_surface_detects_drift_that_the_first_misses(each_engine):
    reference, batch = sample_scenario(DRIFTS["hidden slope"], 2000, 1000)
    surfaces = {"true": lambda X: X @ SLOPES, "without x0": Surface(features=range(1, 10))}
    result = CDD.published(surface=surfaces).fit(*reference, rng=0).test(*batch, rng=0)
    correct, misspecified = result.interfaces
    assert correct.pvalue > 0.05
    assert (misspecified.name, misspecified.score) == ("without x0", result.score)
    assert misspecified.pvalue == result.pvalue < 0.05


@pytest.mark.parametrize(
    ("base_model", "options"),
    [
        (BaseModel(heteroscedasticity=2), {"surface": "weighted", "scale": True}),
        (BaseModel(sine=1.5), {"surface": "spline"}),
    ],
)
def test_correctly_specified_surface_removes_a_published_false_rejection(base_model, options):
    reference, batch = sample_scenario(
        Scenario(base_model, InputShift({0: 1.3, 4: 3.5}, x4_scale=0.2)), 4000, 200
    )
    assert CDD.published().fit(*reference, rng=0).test(*batch, rng=0).pvalue < 0.01
    assert CDD.published(**options).fit(*reference, rng=0).test(*batch, rng=0).pvalue > 0.05


def test_prefit_model_or_offset_lowers_the_detectable_shift():
    def predict(X):
        return 5 * np.sin(3 * X[:, 0] * X[:, 1] + X[:, 2])

    (X, y), (X_batch, y_batch) = sample_scenario(DRIFTS["mean"], 400, 400)
    y, y_batch = y + predict(X), y_batch + predict(X_batch)
    model_result = CDD(surface=predict, prefit=True).fit(X, y).test(X_batch, y_batch, rng=0)
    offset_cdd = CDD(prefit=True).fit(X, y, offset=predict(X))
    assert model_result.pvalue < 0.01
    assert offset_cdd.test(X_batch, y_batch, offset=predict(X_batch), rng=0).pvalue < 0.01
    assert (
        CDD().fit(X, y).test(X_batch, y_batch).detectable_shift
        > 2.5 * model_result.detectable_shift
    )


def test_estimator_is_cloned_and_seeded():
    reference, batch = sample_scenario(NULLS["interaction"], 100, 60)
    forest = RandomForestRegressor(5)
    scores = [
        CDD(surface=forest).fit(*reference, rng=seed).test(*batch).score for seed in (1, 1, 2)
    ]
    assert scores[0] == scores[1] != scores[2]
    assert forest.random_state is None
    assert not hasattr(forest, "estimators_")


def test_classifiers_and_frame_pipelines_are_valid_surfaces():
    rng = np.random.default_rng(0)
    reference, batch = (
        samplers.sample_binary(300, rng, is_batch, drift=-2) for is_batch in (False, True)
    )
    assert CDD(surface=LogisticRegression()).fit(*reference).test(*batch).pvalue < 0.01
    X = pd.DataFrame({"category": rng.choice(list("abc"), 200)})
    y = 3 * (X.category == "a") + rng.standard_normal(200)
    cdd = CDD(surface=make_pipeline(OneHotEncoder(), LinearRegression())).fit(X, y, rng=0)
    assert cdd.check_surface().r_squared > 0.6


def test_nan_predictions_raise_value_error():
    reference, _ = sample_scenario(NULLS["no change"], 50, 2)
    with pytest.raises(ValueError, match="the surface's prediction has 50 missing"):
        CDD(surface=lambda X: np.full(len(X), np.nan)).fit(*reference)


@pytest.mark.parametrize("create_cdd", [CDD, CDD.published])
def test_check_surface_detects_misfit_and_heteroscedasticity_at_the_nominal_level(create_cdd):
    def check_model(base_model, seed=0):
        reference = Scenario(base_model).sample_reference(600, np.random.default_rng(seed))
        return create_cdd().fit(*reference, rng=0).check_surface()

    nonlinear = check_model(BaseModel(quadratic=0.5))
    heteroscedastic = check_model(BaseModel(heteroscedasticity=2))
    assert nonlinear.misfit_pvalue < 0.01
    assert nonlinear.misfit_column == "x4"
    assert heteroscedastic.heteroscedasticity_pvalue < 0.01
    assert heteroscedastic.heteroscedasticity_column == "x0"
    null_checks = [check_model(BaseModel(), seed) for seed in range(30)]
    assert sum(check.misfit_pvalue <= 0.05 for check in null_checks) <= 5
    assert sum(check.heteroscedasticity_pvalue <= 0.05 for check in null_checks) <= 5
