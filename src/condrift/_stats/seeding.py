"""Derived seeds, row hashes and tie-break keys."""

import hashlib
from functools import lru_cache

import numpy as np

from condrift._typing import BitArray, FloatArray, IntArray

# Not a seed that a user would choose: data simulated from it would follow the tie-break order.
_TIE_BREAK_SEED = 0x5F3C_91AD_77E2_0B64


def derive_seed(seed: int, label: str) -> int:
    """Return a seed that depends only on `seed` and `label`, in any process."""
    text = f"{seed}:{label}".encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


def hash_rows(columns: FloatArray) -> BitArray:
    """Return a 64-bit multilinear hash of each row. Equal rows have equal hashes."""
    bits = (columns + 0.0).view(np.uint64)  # adding zero converts −0 to 0
    bits ^= bits >> np.uint64(32)
    hashes: BitArray = _get_hash_multipliers(len(columns)) @ bits
    return hashes


@lru_cache(maxsize=8)
def _get_hash_multipliers(column_count: int) -> BitArray:
    return np.random.PCG64(_TIE_BREAK_SEED).random_raw(column_count) | np.uint64(1)


def generate_tie_break_keys(key_count: int) -> IntArray:
    """Return the first `key_count` of a fixed sequence of pseudorandom 31-bit integers."""
    return (np.random.PCG64(_TIE_BREAK_SEED).random_raw(key_count) >> np.uint64(33)).view(np.int64)


@lru_cache(maxsize=8)
def get_fixed_permutation(length: int) -> IntArray:
    """Return the cached stable argsort of `generate_tie_break_keys(length)`. Do not modify it."""
    return np.sort(generate_tie_break_keys(length) << 32 | np.arange(length)) & (2**32 - 1)
