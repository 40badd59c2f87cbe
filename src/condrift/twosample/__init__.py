"""Kernel two-sample tests based on the maximum mean discrepancy (MMD)."""

lazy from condrift.twosample.bandwidth import compute_median_bandwidth
lazy from condrift.twosample.mmd import kernel_test, mmd2, mmd_test
lazy from condrift.twosample.permutation import MMDResult, run_permutation_test
lazy from condrift.twosample.univariate import UnivariateMMD

__all__ = [
    "MMDResult",
    "UnivariateMMD",
    "compute_median_bandwidth",
    "kernel_test",
    "mmd2",
    "mmd_test",
    "run_permutation_test",
]
