"""Helpers that several test packages and the benchmarks use."""

import tracemalloc

lazy from condrift.cli import main


def run_command(arguments):
    """Run the command line `arguments` in this process, and return its exit code."""
    try:
        return main(arguments)
    except SystemExit as error:  # raised by argparse
        return error.code


def measure_peak_bytes(call):
    """Return the peak memory that `call()` allocates through Python and NumPy."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
