"""Type aliases shared by every layer."""

from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame

type FloatArray = NDArray[np.float64]
type Float32Array = NDArray[np.float32]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
type BitArray = NDArray[np.uint64]

type Table = ArrayLike | IntoDataFrame
type Seed = int | np.random.SeedSequence | np.random.Generator | None
type NanPolicy = Literal["indicator", "raise", "omit"]
type OutcomeType = Literal["continuous", "count", "binary", "multiclass"]
