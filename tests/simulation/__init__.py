"""Data generators with a known P(y | x), shared by the tests and the benchmarks."""
