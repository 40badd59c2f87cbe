"""Run one seeded protocol with default settings, and print a Markdown table of mean metrics.

python -m benchmarks.conditional PROTOCOL [options]
"""

import argparse
import re
import time
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from benchmarks.conditional import (
    decision_protocols,
    input_protocols,
    real_protocols,
    simulated_protocols,
    survey_protocols,
)
from benchmarks.conditional.methods import METHODS
from benchmarks.conditional.protocol import Options, Trial
from tests.simulation.cases import create_rng

PROTOCOLS = (
    real_protocols.PROTOCOLS
    | simulated_protocols.PROTOCOLS
    | decision_protocols.PROTOCOLS
    | input_protocols.PROTOCOLS
    | survey_protocols.PROTOCOLS
)


def measure_case(name: str, trial: Trial, size_specs: str, seeds: range) -> pd.Series:
    """Return the mean of each metric of `trial`, indexed by sample sizes and metric name."""
    means_by_size = {}
    for size_spec in size_specs.split(","):
        row_counts = [int(count_text) for count_text in size_spec.split("+")]
        rng = create_rng(name, *row_counts, seeds.start)
        with threadpool_limits(1):
            records = [trial(*row_counts, rng, seed) for seed in seeds]
        means_by_size[size_spec] = pd.DataFrame(records, dtype=float).mean()
    return pd.concat(means_by_size)


def format_table(results: pd.DataFrame) -> str:
    """Format one row per case, followed by the mean and the maximum over the cases."""
    results = pd.concat([results, results.agg(["mean", "max"]).rename("**{}**".format)])
    for header_level in (0, 1):  # omit the size or the metric from the headers if there is only one
        if results.columns.nlevels > 1 and len(results.columns.unique(header_level)) == 1:
            results = results.droplevel(header_level, axis=1)
    if results.columns.nlevels > 1:
        results.columns = results.columns.map(" ".join)
    return results.astype(object).where(results.notna(), None).to_markdown(floatfmt=".3f")


def parse_arguments(arguments: list[str] | None) -> argparse.Namespace:
    descriptions = (
        f"{name:18} {protocol.build_trials.__doc__.splitlines()[0]}"
        for name, protocol in PROTOCOLS.items()
    )
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(descriptions),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("protocol", choices=PROTOCOLS, metavar="PROTOCOL")
    parser.add_argument("--repeats", type=int, help="repeats per case and size")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--filter", default="", help="regular expression on the case names")
    parser.add_argument("--sizes", help="reference+batch row counts, such as 40+40,200+150")
    parser.add_argument("--method", choices=METHODS, default="default", help="for level and power")
    parser.add_argument("--null-count", type=int, default=20, help="number of random nulls")
    parser.add_argument("--data", type=Path, help="directory of the real data files")
    parser.add_argument("--jobs", type=int, default=1, help="processes; results do not change")
    return parser.parse_args(arguments)


def main(arguments: list[str] | None = None) -> None:
    options = parse_arguments(arguments)
    protocol, start_time = PROTOCOLS[options.protocol], time.perf_counter()
    trials = protocol.build_trials(
        Options(METHODS[options.method], options.data, options.null_count)
    )
    case_names = [name for name in trials if re.search(options.filter, name)]
    if not case_names:
        raise SystemExit(f"--filter {options.filter!r} matches none of: {'; '.join(trials)}")
    size_specs = options.sizes or protocol.sizes
    seeds = range(
        options.first_seed,
        options.first_seed + (options.repeats or protocol.repeat_count),
    )
    case_metrics = Parallel(options.jobs)(
        delayed(measure_case)(name, trials[name], size_specs, seeds) for name in case_names
    )
    print(format_table(pd.DataFrame(case_metrics, index=case_names)))
    print(
        f"\n{options.protocol}, {options.method} method, {size_specs} rows, {len(seeds)} repeats "
        f"from seed {seeds.start}, {time.perf_counter() - start_time:.0f} s"
    )


if __name__ == "__main__":
    main()
