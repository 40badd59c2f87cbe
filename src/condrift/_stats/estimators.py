"""Copies of a user's estimator."""

from copy import deepcopy
from typing import Any


def clone_estimator(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy of `estimator`, with each unset `random_state` set from `seed`.

    An estimator without scikit-learn's cloning protocol is deep-copied.
    """
    has_protocol = hasattr(estimator, "__sklearn_clone__")
    copy = estimator.__sklearn_clone__() if has_protocol else deepcopy(estimator)
    if hasattr(copy, "get_params") and hasattr(copy, "set_params"):
        parameters = copy.get_params().items()
        unset = [name for name, value in parameters if "random_state" in name and value is None]
        copy.set_params(**dict.fromkeys(unset, seed % 2**32))
    return copy
