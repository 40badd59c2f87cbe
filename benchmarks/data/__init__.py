"""Loaders of the real tables that the benchmarks read. No data is stored in the repository."""
