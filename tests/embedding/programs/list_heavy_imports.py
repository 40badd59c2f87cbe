"""Print the slow-to-import libraries that `mmd_test` loads for arrays."""

import sys

import numpy as np

import condrift

X = np.random.default_rng(0).normal(size=(3000, 3))
for sample in (X[:, 0], X[:100], X):
    condrift.mmd_test(sample, sample, n_resamples=9)
print(*{"scipy"} & set(sys.modules))
condrift.CDD().fit(X[:200, 1:], X[:200, 0]).diagnose(X[200:350, 1:], X[200:350, 0])
print(*{"numba", "sklearn", "pandas", "matplotlib", "narwhals"} & set(sys.modules))
