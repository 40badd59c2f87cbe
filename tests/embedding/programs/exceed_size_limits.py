"""Exceed each size limit with 256 MiB of free address space. Print each unexpected outcome."""

import resource
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from condrift import CDD, Monitor, TransferRegressor, decompose_risk, kernel_test, mmd_test, screen

rng = np.random.default_rng(0)
X = rng.normal(size=(350, 10))
y, groups = X.sum(axis=1) + rng.normal(size=350), np.arange(350) % 2
cdd = CDD().fit(X, y)
cdd.test(X, y)
identifiers = pd.DataFrame({"id": [str(row_index) for row_index in range(10_001)]})
tall_array, wide_array = np.broadcast_to(1, (50_000_001, 10)), np.broadcast_to(1, (10**5, 2_001))
tall_frame, wide_frame = pd.DataFrame(tall_array, copy=False), pd.DataFrame(np.zeros((5, 2_001)))
calls_by_limit = {
    "50,000,000": (
        lambda: cdd.test(tall_array, tall_array[:, 0]),
        lambda: cdd.test(tall_frame, tall_array[:, 0]),
        lambda: cdd.test(X, tall_array[:, 0]),
        lambda: mmd_test(y, tall_array[:, 0]),
        lambda: screen(cdd, tall_array, tall_array[:, 0], tall_array[:, 0]),
        lambda: Monitor(cdd).update(tall_array, tall_array[:, 0]),
        lambda: decompose_risk(tall_array, tall_array[:, 0], X, y),
        lambda: TransferRegressor(Ridge(), target_group=1).fit(
            tall_array, tall_array[:, 0], groups=tall_array[:, 0]
        ),
    ),
    "2,000": (
        lambda: CDD().fit(wide_array, wide_array[:, 0]),
        lambda: CDD().fit(wide_frame, y[:5]),
        lambda: mmd_test(wide_array, wide_array),
    ),
    "10,000": (lambda: CDD().fit(identifiers, np.zeros(10_001)),),
    "10,000,000": (
        lambda: CDD(n_resamples=10_000_001).fit(X, y),
        lambda: mmd_test(y, y, n_resamples=10_000_001),
        lambda: screen(cdd, X, y, groups, max_resamples=10_000_001),
    ),
    "256": (lambda: CDD(workers=257).fit(X, y), lambda: mmd_test(y, y, workers=257)),
    "20,000": (lambda: kernel_test(np.broadcast_to(1, (20_001, 20_001)), 5),),
    "100": (lambda: mmd_test(y, y, [1.0] * 101),),
}

mapped_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + 2**28,) * 2)
for limit, calls in calls_by_limit.items():
    for index, call in enumerate(calls):
        try:
            call()
            print(limit, index, "raised no error")
        except (ValueError, MemoryError) as error:
            if not (str(error).endswith(f"at most {limit}") or f"to {limit};" in str(error)):
                print(limit, index, repr(error))
