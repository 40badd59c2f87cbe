"""Rejection rates on simulated data, and on row selections of the files in --data."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.conditional.protocol import Options, Protocol, build_rejection_trials
from tests.simulation import cases, random_nulls, samplers, scenarios
from tests.simulation.dependent_rows import DEPENDENT_NULLS, build_autoregressive_case, take_rows
from tests.simulation.real_selections import get_selection_loaders
from tests.simulation.rules import RULE_NULLS

SMALL_SIZES = "40+40,200+80,30+150,300+20"
SUBGROUP_DRIFT_SIZE = 0.4  # root mean square over the batch, in noise SDs


def _build_trials(build_case, generators, options):
    cases_by_name = {name: build_case(generator) for name, generator in generators.items()}
    return build_rejection_trials(cases_by_name, options.method)


def build_null_trials(options: Options):
    """Level on 17 regression scenarios with shifted inputs."""
    return _build_trials(cases.build_scenario_case, scenarios.NULLS, options)


def build_drift_trials(options: Options):
    """Power on ten simulated drifts."""
    return _build_trials(cases.build_scenario_case, scenarios.DRIFTS, options)


def build_outlier_drift_trials(options: Options):
    """Power on the ten drifts when one outcome is displaced by 10 to 1e12."""
    return _build_trials(
        lambda drift: cases.add_outlier(cases.build_scenario_case(drift)), scenarios.DRIFTS, options
    )


def build_other_null_trials(options: Options):
    """Level with other dimensions, outcome types, categories and tails."""
    return _build_trials(cases.build_sampler_case, samplers.NULLS, options)


def build_other_drift_trials(options: Options):
    """Power with other dimensions, outcome types, categories and tails."""
    return _build_trials(cases.build_sampler_case, samplers.DRIFTS, options)


def build_threshold_null_trials(options: Options):
    """Level when a plane or a ball in 2 to 6 features selects the batch and shifts y."""
    return _build_trials(cases.build_sampler_case, samplers.THRESHOLD_NULLS, options)


def build_threshold_drift_trials(options: Options):
    """Power of a mean shift of 0.4 under the same planes and balls."""
    return _build_trials(
        lambda null_sampler: cases.build_sampler_case(partial(null_sampler, drift=0.4)),
        samplers.THRESHOLD_NULLS,
        options,
    )


def build_rule_null_trials(options: Options):
    """Level when a slab, a ring, a network or another named rule selects the batch."""
    return _build_trials(cases.build_sampler_case, RULE_NULLS, options)


def _build_random_trials(seeds, options):
    null_samplers = map(random_nulls.generate_null, seeds[: options.null_count])
    return _build_trials(
        cases.build_sampler_case,
        {null_sampler.name: null_sampler for null_sampler in null_samplers},
        options,
    )


def build_development_null_trials(options: Options):
    """Level on random nulls, with the seeds that are available for tuning."""
    return _build_random_trials(random_nulls.DEVELOPMENT_SEEDS, options)


def build_held_out_null_trials(options: Options):
    """Level on random nulls, with the seeds that are reserved for measurement."""
    return _build_random_trials(random_nulls.HELD_OUT_SEEDS, options)


def build_cluster_trials(options: Options):
    """Level on clustered rows with `clusters=`; includes bike days if --data is given."""
    cases_by_name = {
        name: cases.build_clustered_case(scenarios.NULLS[name])
        for name in ("no change", "input shift", "misfit dx=1")
    }
    cases_by_name["clusters of 4 and 20"] = cases.build_clustered_case(
        scenarios.Scenario(), (4, 20)
    )
    if options.data_directory:
        cases_by_name["Bike hires, days"] = cases.build_bike_days_case(options.data_directory)
    return build_rejection_trials(cases_by_name, options.method)


def build_dependence_trials(options: Options):
    """Level on dependent rows without `clusters=`; includes bike days if --data is given."""
    cases_by_name = dict(DEPENDENT_NULLS)
    if options.data_directory:
        bike_days = cases.build_bike_days_case(options.data_directory)
        cases_by_name["Bike hires, days"] = cases.drop_cluster_labels(bike_days)
    return build_rejection_trials(cases_by_name, options.method)


def build_dependent_drift_trials(options: Options):
    """Power under AR(1) noise, for a mean shift of 0.4 long-run SDs."""
    cases_by_name = {
        f"AR(1) noise {coefficient}": build_autoregressive_case(
            coefficient, mean_shift=0.4 * np.sqrt((1 + coefficient) / (1 - coefficient))
        )
        for coefficient in (0.0, 0.5, 0.9)
    }
    return build_rejection_trials(cases_by_name, options.method)


def build_row_order_trials(options: Options):
    """Power on the ten drifts, with the same independent rows in three orders.

    Singleton clusters declare the rows independent, which gives the power to compare with.
    """

    def run_trial(scenario, reference_size, batch_size, rng, seed):
        samples = cases.build_scenario_case(scenario)(reference_size, batch_size, rng)
        samples_by_order = {
            "singleton clusters": [cases.Sample(X, y, np.arange(len(y))) for X, y, _ in samples],
            "shuffled": samples,
            "sorted by y": [take_rows(sample, np.argsort(sample.y)) for sample in samples],
            "sorted by x0": [take_rows(sample, np.argsort(sample.X[:, 0])) for sample in samples],
        }
        return {
            name: options.method(*ordered_samples, seed)["rejected"]
            for name, ordered_samples in samples_by_order.items()
        }

    return {name: partial(run_trial, scenario) for name, scenario in scenarios.DRIFTS.items()}


def _sample_subgroup_drift(is_in_subgroup, row_count, rng, is_batch):
    X = pd.DataFrame(rng.standard_normal((row_count, 6))).add_prefix("x")
    y = X.to_numpy() @ scenarios.SLOPES[:6] + rng.standard_normal(row_count)
    X["region"], X["kind"] = rng.choice(list("abcd"), row_count), rng.choice(list("pqr"), row_count)
    if is_batch:
        drift_profile = is_in_subgroup(X).to_numpy(float)
        y += SUBGROUP_DRIFT_SIZE * drift_profile / max(np.sqrt(np.mean(drift_profile**2)), 0.2)
    return X, y


def build_subgroup_trials(options: Options):
    """Power on drift in a subgroup that two features define."""
    subgroups = {
        "quadrant, 25%": lambda X: (X.x1 > 0) & (X.x4 < 0),
        "corner, 6%": lambda X: (X.x1 > 0.67) & (X.x4 < -0.67),
        "category and half, 12%": lambda X: (X.region == "b") & (X.x2 > 0),
        "two categories, 8%": lambda X: (X.region == "b") & (X.kind == "q"),
        "checkerboard, zero mean": lambda X: np.sign(X.x1 * X.x4),
    }
    return _build_trials(
        lambda subgroup: cases.build_sampler_case(partial(_sample_subgroup_drift, subgroup)),
        subgroups,
        options,
    )


def build_real_selection_trials(options: Options):
    """Level on the files in --data, with the batch selected by its features."""
    if not options.data_directory:
        raise SystemExit("the real-selections protocol requires --data")

    def run_trial(selection, reference_size, batch_size, rng, seed):
        if not selection.has_enough_rows(reference_size, batch_size):
            return {}
        samples = cases.build_selection_case(selection)(reference_size, batch_size, rng)
        return {"rejected": options.method(*samples, seed)["rejected"]}

    loaders = get_selection_loaders(options.data_directory)
    return {name: partial(run_trial, load_selection()) for name, load_selection in loaders.items()}


PROTOCOLS = {
    "nulls": Protocol(build_null_trials, SMALL_SIZES, 2000),
    "drifts": Protocol(build_drift_trials, SMALL_SIZES, 2000),
    "outlier-drifts": Protocol(build_outlier_drift_trials, "200+80", 2000),
    "other-nulls": Protocol(build_other_null_trials, "40+40,200+150", 1000),
    "other-drifts": Protocol(build_other_drift_trials, "200+150", 200),
    "threshold-nulls": Protocol(
        build_threshold_null_trials, "40+40,200+150,1000+1000,5000+5000", 200
    ),
    "threshold-drifts": Protocol(build_threshold_drift_trials, "200+150", 100),
    "rule-nulls": Protocol(build_rule_null_trials, "200+150,1000+1000", 100),
    "random-nulls": Protocol(build_development_null_trials, "200+150,1000+1000", 200),
    "held-out-nulls": Protocol(build_held_out_null_trials, "200+150,1000+1000", 200),
    "clusters": Protocol(build_cluster_trials, "400+200", 2000),
    "dependence": Protocol(build_dependence_trials, "200+150,480+480", 400),
    "dependent-drifts": Protocol(build_dependent_drift_trials, "200+150,480+480", 200),
    "row-order": Protocol(build_row_order_trials, "200+80", 200),
    "subgroups": Protocol(build_subgroup_trials, "200+150", 200),
    "real-selections": Protocol(build_real_selection_trials, "40+40,200+150", 2000),
}
