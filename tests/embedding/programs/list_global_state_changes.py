"""Print the names of the process-wide settings that the library changes."""

import logging
import os
import pickle
import random
import warnings

import numba  # noqa: F401
import numpy as np
import pandas  # noqa: F401
import scipy.stats  # noqa: F401
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_info

lazy import condrift


def get_global_state():
    return {
        "numpy generator": pickle.dumps(np.random.get_state()),  # noqa: NPY002
        "python generator": random.getstate(),
        "warning filters": list(warnings.filters),
        "floating-point errors": np.geterr(),
        "print options": np.get_printoptions(),
        "thread pools": threadpool_info(),
        "environment": dict(os.environ),
        "root logger": (logging.root.level, list(logging.root.handlers)),
    }


initial_state = get_global_state()
X = np.random.default_rng(0).normal(size=(300, 3))
y, groups = X.sum(axis=1) + X[::-1, 0], np.arange(300) % 3
cdd = condrift.CDD().fit(X[:99], y[:99])
condrift.mmd_test(X, X)
condrift.screen(cdd, X, y, groups)
condrift.Monitor(cdd).update(X, y)
condrift.decompose_risk(X, y**2, X + 0.1, y**2)
condrift.TransferRegressor(Ridge(), target_group=0).fit(X, y, groups=groups)
print(*(name for name, value in get_global_state().items() if value != initial_state[name]))
