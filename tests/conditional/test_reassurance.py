"""No verdict reassures while the mean, a tail or a segment has changed by more than matters."""

import numpy as np
import pandas as pd
import pytest

from condrift import CDD

both_tests = pytest.mark.parametrize("create_cdd", [CDD, CDD.published])


def sample_linear(row_count, rng):
    X = rng.normal(size=(row_count, 4))
    return X, 20 + 2 * X[:, 0] + rng.normal(size=row_count)


def sample_claims(row_count, rng):
    amounts = (rng.random(row_count) < 0.1) * rng.lognormal(7, 1, row_count)
    return rng.normal(size=(row_count, 2)), amounts


def is_reassuring(diagnosis):
    return diagnosis.within_tolerance or diagnosis.verdict in ("no_drift", "input_shift")


@both_tests
def test_sentinel_rows_are_named_and_count_in_the_mean(create_cdd):
    rng = np.random.default_rng(0)
    cdd, (X, y) = (
        create_cdd(nan_policy="omit").fit(*sample_linear(1000, rng), rng=0),
        sample_linear(1000, rng),
    )
    y[0], y[100:1000:90] = np.nan, -999
    diagnosis = cdd.diagnose(X, y, rng=0)
    assert not is_reassuring(diagnosis)
    assert sorted(diagnosis.conditional.influential_rows) == list(range(100, 1000, 90))
    assert diagnosis.conditional.effect.mean_shift.value == pytest.approx(-10.2, abs=1)
    assert "10 batch rows decide the mean shift" in str(diagnosis)


def test_outliers_count_when_a_large_batch_is_subsampled():
    rng = np.random.default_rng(0)
    cdd, (X, y) = CDD().fit(*sample_linear(200, rng)), sample_linear(60_000, rng)
    assert is_reassuring(cdd.diagnose(X, y, rng=0))
    y[[7, 30_000]] += 60_000
    diagnosis = cdd.diagnose(X, y, rng=0)
    assert not is_reassuring(diagnosis)
    assert sorted(diagnosis.conditional.influential_rows) == [7, 30_000]
    assert diagnosis.conditional.effect.mean_shift.value == pytest.approx(2, abs=0.25)


def test_a_small_category_of_a_large_batch_is_tested():
    rng = np.random.default_rng(0)
    reference = pd.DataFrame({"site": np.where(np.arange(300) < 15, "small", "large")})
    batch = pd.DataFrame({"site": np.where(np.arange(90_000) % 3000 == 0, "small", "large")})
    y = rng.normal(size=len(batch)) + 4 * (batch.site == "small")
    diagnosis = CDD().fit(reference, rng.normal(size=300)).diagnose(batch, y, rng=0)
    assert not is_reassuring(diagnosis)
    assert diagnosis.carriers[0].name == "site = small"


def test_intervals_cover_the_change_of_a_heavy_tailed_mean():
    rng, true_shift = np.random.default_rng(0), 0.1 * np.exp(7.5)
    covered_count = 0
    for _ in range(30):
        cdd, (X, y) = CDD().fit(*sample_claims(1500, rng)), sample_claims(1500, rng)
        diagnosis = cdd.diagnose(X, 2 * y, rng=0)
        assert not is_reassuring(diagnosis)
        shift = diagnosis.conditional.effect.mean_shift
        covered_count += shift.low < true_shift < shift.high
    assert covered_count >= 26


@pytest.mark.parametrize(
    "find_segment",
    [
        lambda X: X[:, 1] > 1.88,
        lambda X: np.abs(X[:, 2] - 0.3) < 0.04,
        lambda X: (X[:, 1] > 0.94) & (X[:, 3] < -0.94),
    ],
    ids=["tail", "band", "corner"],
)
def test_four_tolerances_in_three_percent_of_the_rows_do_not_reassure(find_segment):
    rng = np.random.default_rng(0)
    for seed in range(5):
        cdd, (X, y) = CDD().fit(*sample_linear(2000, rng)), sample_linear(1500, rng)
        diagnosis = cdd.diagnose(X, y + 2 * find_segment(X), rng=seed)
        assert (diagnosis.verdict, diagnosis.within_tolerance) == ("conditional_drift", False)


def test_the_default_tolerance_is_the_smaller_of_both_rules():
    rng = np.random.default_rng(0)
    X, y = sample_linear(4000, rng)
    events = rng.random(4000) < 0.95

    def get_tolerance(y, **options):
        return CDD(**options).fit(X[:2000], y[:2000]).test(X[2000:], y[2000:]).tolerance

    assert get_tolerance(y) == pytest.approx(0.5, rel=0.05)
    assert get_tolerance(events) == pytest.approx(0.25 * (1 - events[:2000].mean()), rel=0.05)
    assert get_tolerance(y, tolerance=0.1, tolerance_unit="relative") == pytest.approx(2, rel=0.02)
    assert get_tolerance(y, tolerance=3, tolerance_unit="outcome") == 3


@pytest.mark.parametrize("sampler", [sample_linear, sample_claims])
@pytest.mark.parametrize("outlier", [1e9, -1e9])
def test_an_outlier_in_the_reference_does_not_widen_the_tolerance(sampler, outlier):
    rng = np.random.default_rng(0)
    (X, y), batch = sampler(300, rng), sampler(200, rng)
    expected = CDD().fit(X, y).test(*batch).tolerance
    y[np.argsort(y)[150]] = outlier
    assert CDD().fit(X, y).test(*batch).tolerance <= 1.03 * expected


def test_the_required_rows_decide_an_inconclusive_result():
    rng = np.random.default_rng(0)

    def diagnose(row_count):
        cdd = CDD(tolerance=0.2).fit(*sample_linear(row_count, rng))
        return cdd.diagnose(*sample_linear(row_count, rng), rng=0)

    small = diagnose(100)
    assert small.verdict == "inconclusive"
    assert diagnose(round(0.5 * small.required_rows)).conditional.blind_spot
    assert diagnose(round(1.1 * small.required_rows)).conditional.blind_spot is None


@both_tests
def test_a_batch_without_overlap_has_no_score(create_cdd):
    rng = np.random.default_rng(0)
    cdd, (X, y) = create_cdd().fit(*sample_linear(200, rng), rng=0), sample_linear(100, rng)
    result = cdd.test(X + np.array([0, 50, 0, 0]), y)
    assert np.isnan(result.score)
    assert result.required_rows is None


def test_omitting_most_of_a_batch_does_not_reassure():
    rng = np.random.default_rng(0)
    cdd, (X, y) = CDD(nan_policy="omit").fit(*sample_linear(600, rng)), sample_linear(2000, rng)
    X[600:, 1] = np.nan
    diagnosis = cdd.diagnose(X, y, rng=0)
    assert not is_reassuring(diagnosis)
    assert dict(diagnosis.conditional.omitted_rows.by_column) == {"x1": 1400}


@pytest.mark.parametrize("is_count", [False, True])
def test_noisy_segment_is_not_reported_as_drifted(is_count):
    rng, segment_count = np.random.default_rng(0), 0
    for _ in range(100):
        X = np.r_[rng.normal(size=(200, 3)), rng.normal(0.4, 1, (400, 3))]
        scale = np.exp(0.6 * X[:, 0])
        y = rng.poisson(2 * scale**2) if is_count else rng.normal(X[:, 1], scale)
        cdd = CDD().fit(X[:200], y[:200])
        segment_count += bool(cdd.compare_batch(cdd.read_batch(X[200:], y[200:])).drifted_segment)
    assert segment_count <= 2
