"""Rejection rates and times of `mmd_test` and goodpoints' CTT on large multivariate samples.

python -m benchmarks.twosample.power [--repeats 100]
"""

import argparse
import statistics
import time

import numpy as np

import condrift
from benchmarks.twosample.peers import run_compress_then_test

ALPHA = 0.05
# Name: rows of a, rows of b, dimensions, standard deviation per axis (the bandwidth is 1), and
# the changes of b in standard deviations: mean of axis 0, scale, and fraction in a narrow cluster.
CASES = {
    "no change": (20_000, 10_000, 8, 0.35, 0, 1, 0),
    "mean": (20_000, 10_000, 8, 0.35, 0.05, 1, 0),
    "larger scale": (20_000, 10_000, 8, 0.35, 0, 1.015, 0),
    "smaller scale": (20_000, 10_000, 8, 0.35, 0, 0.985, 0),
    "larger scale, equal sizes": (15_000, 15_000, 8, 0.35, 0, 1.015, 0),
    "cluster": (20_000, 10_000, 8, 0.35, 0, 1, 0.015),
    "mean, narrow kernel": (20_000, 10_000, 8, 1, 0.08, 1, 0),
    "cluster, narrow kernel": (20_000, 10_000, 8, 1, 0, 1, 0.01),
    "mean, equal sizes": (16_384, 16_384, 8, 0.35, 0.045, 1, 0),
    "mean, prime sizes": (28_997, 1_009, 2, 0.7, 0.1, 1, 0),
    "mean, 40 dimensions": (5_003, 2_999, 40, 0.16, 0.13, 1, 0),
}


def generate_samples(case, rng):
    size_a, size_b, dimension_count, axis_sd, mean_shift, scale, cluster_fraction = case
    a, b = (
        rng.normal(size=(size_a, dimension_count)),
        rng.normal(0, scale, (size_b, dimension_count)),
    )
    b[:, 0] += mean_shift
    in_cluster = rng.random(size_b) < cluster_fraction
    b[in_cluster] = rng.normal(size=dimension_count) + 0.1 * b[in_cluster]
    return axis_sd * a, axis_sd * b


def measure_case(case, repeat_count):
    """Return the rejection rate and the median CPU seconds of `mmd_test`, and those of CTT."""
    rng = np.random.default_rng(0)
    test_functions = (
        lambda a, b: condrift.mmd_test(a, b, 1.0, rng=rng).pvalue <= ALPHA,
        run_compress_then_test,
    )
    rejections, durations = ([], []), ([], [])
    for _ in range(repeat_count):
        a, b = generate_samples(case, rng)
        for index, run_test in enumerate(test_functions):
            start_time = time.process_time()
            rejections[index].append(run_test(a, b))
            durations[index].append(time.process_time() - start_time)
    return zip(np.mean(rejections, axis=1), map(statistics.median, durations), strict=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    repeats = parser.parse_args().repeats
    print("| Case | Rows | Dimensions | `mmd_test` rejects | CTT rejects | Time | CTT's time |")
    for name, case in CASES.items():
        (rate, seconds), (peer_rate, peer_seconds) = measure_case(case, repeats)
        print(
            f"| {name} | {case[0]:,} + {case[1]:,} | {case[2]} | {rate:.2f} | {peer_rate:.2f} "
            f"| {1e3 * seconds:.0f} ms | {peer_seconds / seconds:.1f}× |",
            flush=True,
        )
