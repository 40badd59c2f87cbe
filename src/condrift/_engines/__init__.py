"""Selection of the engine that runs the array kernels: the C++ core or Numba."""

import os
from dataclasses import dataclass, field

from condrift._engines.protocol import Kernels
from condrift._validation.parameters import check_choice
lazy from condrift._core import get_kernels
lazy from condrift._engines.numba_engine import NumbaKernels


@dataclass(frozen=True)
class Engine:
    """An implementation of the array kernels.

    Attributes:
        name: "cpp" or "numba".
        instructions: The instruction set of the C++ core, or "native" for Numba.
    """

    name: str
    instructions: str
    kernels: Kernels = field(repr=False)

    def __reduce__(self) -> tuple[object, ...]:
        return load_engine, (self.name, self.instructions)


_active_engine: Engine | None = None


def engine() -> Engine:
    """Return the active engine: the C++ core if it was built, and Numba otherwise.

    The environment variable CONDRIFT_ENGINE ("cpp" or "numba") forces an engine, and
    CONDRIFT_INSTRUCTIONS ("baseline", "avx2" or "avx512") forces the instruction set of the core.
    Both are read on the first call.
    """
    global _active_engine
    if _active_engine is None:
        forced_name = os.environ.get("CONDRIFT_ENGINE")
        instructions = os.environ.get("CONDRIFT_INSTRUCTIONS", "")
        try:
            _active_engine = load_engine(forced_name or "cpp", instructions)
        except ImportError:
            if forced_name:
                raise
            _active_engine = load_engine("numba")
    return _active_engine


def load_engine(name: str, instructions: str = "") -> Engine:
    """Load the engine `name`. An empty `instructions` selects the processor's default."""
    kernels: Kernels
    if check_choice("CONDRIFT_ENGINE", name, ("cpp", "numba")) == "numba":
        kernels = NumbaKernels()
    else:
        try:
            kernels = get_kernels(instructions)
        except ImportError as error:
            raise ImportError("the C++ core is not built; reinstall with a compiler") from error
    return Engine(name, kernels.instructions, kernels)
