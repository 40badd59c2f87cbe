"""Validation of scalar options, and the limits on input sizes."""

import math
import os
from collections.abc import Collection
from functools import lru_cache

import numpy as np

from condrift._typing import Seed

MAX_ROWS = 50_000_000
MAX_COLUMNS = 2_000
MAX_CATEGORIES = 10_000
MAX_KERNEL_ROWS = 20_000
MAX_DRAWS = 10_000_000
MAX_WORKERS = 256

NAN_POLICIES = ("indicator", "raise", "omit")


def check_integer(name: str, value: object, low: int, high: int) -> int:
    """Return `value` if it is an integer in the closed interval [low, high]."""
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise TypeError(f"{name} must be an integer; got {value!r}")
    if not low <= value <= high:
        raise ValueError(f"{name} must be from {low:,} to {high:,}; got {value:,}")
    return int(value)


def check_number(name: str, value: object, low: float = 0, high: float = math.inf) -> float:
    """Return `value` if it is a number in the open interval (low, high)."""
    if isinstance(value, bool) or not isinstance(value, (int, float, np.integer, np.floating)):
        raise TypeError(f"{name} must be a number; got {value!r}")
    if not low < value < high:
        expected = (
            f"finite and above {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        )
        raise ValueError(f"{name} must be {expected}; got {value}")
    return float(value)


def check_choice[T](name: str, value: T, choices: Collection[str]) -> T:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
    return value


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False; got {value!r}")
    return bool(value)


def check_limit(subject: str, item_count: int, unit: str, limit: int) -> None:
    if item_count > limit:
        raise ValueError(f"{subject} has {item_count:,} {unit}; condrift takes at most {limit:,}")


def check_resample_count(n_resamples: object) -> int:
    return check_integer("n_resamples", n_resamples, 1, MAX_DRAWS)


def check_workers(workers: object) -> int:
    """Return the thread count. -1 selects every processor that this process may run on."""
    worker_count = check_integer("workers", workers, -1, MAX_WORKERS)
    if worker_count == 0:
        raise ValueError("workers must be at least 1, or -1 for every processor; got 0")
    return worker_count if worker_count > 0 else min(os.process_cpu_count() or 1, MAX_WORKERS)


def create_generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        expected = "None, a non-negative integer or a numpy.random.Generator"
        raise type(error)(f"rng must be {expected}; got {rng!r}") from None


def resolve_seed(rng: Seed) -> int:
    """Return the 64-bit seed from which every draw of one call is derived.

    An integer gives the same seed as `numpy.random.default_rng` of that integer (SPEC 7).
    """
    if rng is None:
        return int.from_bytes(os.urandom(8), "little")
    return _draw_seed_cached(rng) if isinstance(rng, int) else _draw_seed(rng)


def _draw_seed(rng: Seed) -> int:
    return int(create_generator(rng).integers(2**64, dtype=np.uint64))


# Seeding a Generator takes 13 µs, a tenth of a small test.
_draw_seed_cached = lru_cache(maxsize=256)(_draw_seed)
