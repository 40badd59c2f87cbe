import os

import numpy as np
import pytest
from sklearn.base import clone

from condrift import CDD, mmd_test
from condrift._validation.parameters import check_workers
from tests.batches import sample_batch


@pytest.mark.parametrize("seed", [0, 5, np.int64(5), 2**70])
def test_an_integer_rng_equals_the_generator_that_it_seeds(seed):
    cdd, (X, y) = CDD().fit(*sample_batch(60, 0), rng=0), sample_batch(40, 1)
    for run_test in (lambda rng: cdd.test(X, y, rng=rng), lambda rng: mmd_test(*X.T[:2], rng=rng)):
        expected = run_test(np.random.default_rng(seed)).null_distribution
        assert np.array_equal(run_test(seed).null_distribution, expected)
        assert not np.array_equal(run_test(seed + 1).null_distribution, expected)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="requires CPU affinity")
def test_workers_minus_one_uses_the_cpu_affinity():
    allowed_cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed_cpus)})
    try:
        assert check_workers(-1) == 1
    finally:
        os.sched_setaffinity(0, allowed_cpus)


@pytest.mark.parametrize("create_cdd", [CDD, CDD.published])
def test_clone_returns_an_unfitted_test_with_the_same_options(create_cdd):
    cdd = create_cdd(alpha=0.1).fit(*sample_batch(60, 0), rng=0)
    assert clone(cdd).options == cdd.options
    with pytest.raises(ValueError, match="not fitted"):
        clone(cdd).test(*sample_batch(40, 1))
