"""Results do not depend on the units of the outcome, the features or the exposure."""

import numpy as np
import pytest

from condrift import CDD

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 300, 2)) + np.array([0, 0.5])[:, None, None]
EXPOSURE = RNG.uniform(0.2, 2, (2, 300))
MEANS = np.exp(0.6 * X[..., 0]) * EXPOSURE
COUNTS = RNG.poisson(MEANS)
AMOUNTS = RNG.gamma(2, MEANS)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("surface", ["weighted", "spline"])
@pytest.mark.parametrize(
    ("feature_unit", "outcome_unit"), [(1, 1e296), (1, 1e-200), (1e200, 1), (1e-200, 1)]
)
def test_extreme_units_of_a_surface(surface, feature_unit, outcome_unit):
    def summarize_result(X, y):
        cdd = CDD(surface=surface).fit(X[0], y[0], rng=0)
        return cdd.test(X[1], y[1], rng=0).score, cdd.check_surface().r_squared

    actual = summarize_result(X * feature_unit, AMOUNTS * outcome_unit)
    tolerances = (0.5, 0.05) if surface == "spline" else (1e-3, 1e-9)  # folds follow row hashes
    np.testing.assert_array_less(
        np.abs(np.subtract(actual, summarize_result(X, AMOUNTS))), tolerances
    )


@pytest.mark.filterwarnings("error")
def test_huge_amounts_with_an_exposure_are_not_counts():
    scores = []
    for y in (AMOUNTS, AMOUNTS * 1e296):
        cdd = CDD().fit(X[0], y[0], exposure=EXPOSURE[0])
        assert cdd.outcome_type_ == "continuous"
        scores.append(cdd.test(X[1], y[1], exposure=EXPOSURE[1], rng=0).score)
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)


@pytest.mark.parametrize("prefit", [False, True])
@pytest.mark.parametrize("unit", [1e-6, 1e5, 1e10])
def test_the_unit_of_exposure_only_rescales_the_effect(unit, prefit):
    def summarize_result(unit):
        reference, batch = (
            {"exposure": exposure * unit, "offset": mean if prefit else None}
            for exposure, mean in zip(EXPOSURE, MEANS, strict=True)
        )
        cdd = CDD(prefit=prefit).fit(X[0], COUNTS[0], **reference)
        result = cdd.test(X[1], COUNTS[1], **batch, rng=0)
        return result.score, result.effect.mean_shift.value * unit

    assert summarize_result(unit) == pytest.approx(summarize_result(1), abs=1e-3)
