"""Values of `n_resamples` for which no p-value reaches alpha."""

import numpy as np
import pytest

import condrift


@pytest.mark.parametrize("create_cdd", [condrift.CDD, condrift.CDD.published])
@pytest.mark.parametrize("options", [{"n_resamples": 9}, {"alpha": 1e-4, "tolerance": 1.0}])
def test_too_few_resamples_to_reject_is_inconclusive(create_cdd, options):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 3)), rng.normal(size=400)
    cdd = create_cdd(**options).fit(X[:200], y[:200], rng=0)
    diagnosis = cdd.diagnose(X[200:], y[200:] + 3, rng=0)
    assert diagnosis.verdict == "inconclusive"
    assert "raise n_resamples" in diagnosis.reason
