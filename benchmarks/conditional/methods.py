"""The tests whose level and power are compared: condrift's, and two from the literature."""

from functools import partial

lazy from sklearn.ensemble import RandomForestRegressor

from benchmarks.conditional.protocol import Method
from condrift import CDD
from tests.simulation.cases import ALPHA, run_test
lazy from benchmarks.conditional import peers


def run_cdd(create_cdd, reference, batch, seed):
    result = run_test(create_cdd(), reference, batch, seed)
    return {"rejected": result.pvalue <= ALPHA, "inconclusive": result.blind_spot is not None}


def create_forest_cdd():
    return CDD(surface=RandomForestRegressor(n_estimators=10, max_features=0.5))


METHODS: dict[str, Method] = {
    "default": partial(run_cdd, CDD),
    "published": partial(run_cdd, CDD.published),
    "forest": partial(run_cdd, create_forest_cdd),
    "kci": lambda *arguments: peers.run_kci(*arguments),
    "gcm": lambda *arguments: peers.run_gcm(*arguments),
}
