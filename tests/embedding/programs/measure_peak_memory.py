"""Print the additional peak memory, in bytes, of `mmd_test` on a million rows per sample."""

import re
from pathlib import Path

import numpy as np

import condrift


def read_memory_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


condrift.mmd_test([0, 1], [1, 2])
a, b = np.random.default_rng(0).standard_cauchy((2, 1_000_000))
initial_bytes = read_memory_bytes("VmRSS")
condrift.mmd_test(a, b, n_resamples=299, workers=2)
print(read_memory_bytes("VmHWM") - initial_bytes)
