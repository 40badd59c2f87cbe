"""The types that every serializer uses.

A serializer converts an object to a record, which is a `msgspec.Struct`, and to named arrays.
The field names of a record are keys in saved files: a renamed field keeps its key through
`msgspec.field(name=...)`. A new field needs a default that preserves the meaning of older files.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from condrift._typing import FloatArray

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Archive:
    """The arrays of one file, and the context in which its records are read."""

    arrays: dict[str, FloatArray] = field(default_factory=dict)
    version: int = FORMAT_VERSION
    surface: Any = None  # the argument of `load`

    def get_array(self, name: str) -> FloatArray:
        """Return the array `name`, or raise ValueError if the file lacks it."""
        if name not in self.arrays:
            raise ValueError(f"array {name!r} is missing")
        return self.arrays[name]


@dataclass(frozen=True)
class Serializer[Object, Record]:
    """Conversion between instances of `object_type` and of `record_type`."""

    object_type: type[Object] | tuple[type[Object], ...]
    record_type: type[Record]
    serialize: Callable[[Object, Archive], Record]  # adds to the archive's arrays
    deserialize: Callable[[Record, Archive], Object]


class SurfaceError(ValueError):
    """The file is valid, but the `surface` argument of `load` does not match it."""
