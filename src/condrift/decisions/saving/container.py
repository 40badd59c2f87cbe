"""The binary format: a JSON header and arrays.

    "CONDRIFT" | version: uint32 | header length: uint64 | header | arrays | SHA-256 of the rest

Numbers are little-endian. The header lists each array's name and shape; all are float64, in C
order. Nothing is compressed, so every declared size can be validated against the file's length.
"""

import hashlib
import json
import math
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import msgspec
import numpy as np

from condrift._files import write_atomically
from condrift._typing import FloatArray
from condrift._validation.parameters import MAX_COLUMNS, MAX_ROWS, check_limit
from condrift.decisions.saving.schema import FORMAT_VERSION, Archive

MAGIC = b"CONDRIFT"
MAX_HEADER_BYTES = 64 * 2**20

_PREFIX = struct.Struct("<8sIQ")
_DIGEST_BYTES = 32

type _Size = Annotated[int, msgspec.Meta(ge=0)]
type _Shape = Annotated[list[_Size], msgspec.Meta(min_length=1, max_length=2)]


class _Header(msgspec.Struct):
    arrays: dict[str, _Shape]
    state: dict[str, Any] = {}


def write_container(
    path: Path, records: Mapping[str, object], arrays: Mapping[str, FloatArray]
) -> None:
    """Replace `path` atomically with a file of the JSON values `records` and of `arrays`."""
    shapes = {name: array.shape for name, array in arrays.items()}
    header = json.dumps({"arrays": shapes, "state": records}, separators=(",", ":")).encode()
    check_limit("the header to be saved", len(header), "bytes", MAX_HEADER_BYTES)
    buffers = [memoryview(_PREFIX.pack(MAGIC, FORMAT_VERSION, len(header)) + header)]
    buffers += [np.ascontiguousarray(array, "<f8").ravel().data for array in arrays.values()]

    _check_regular_file(path)
    digest = hashlib.sha256()
    with write_atomically(path, private=True) as file:
        for buffer in buffers:
            file.write(buffer)
            digest.update(buffer)
        file.write(digest.digest())


def read_container(path: Path) -> tuple[dict[str, Any], Archive]:
    """Return the records and the arrays of `path`, or raise ValueError if it is invalid."""
    _check_regular_file(path)
    with path.open("rb") as file:
        prefix = file.read(_PREFIX.size)
        if not prefix.startswith(MAGIC):
            raise ValueError(f"{path} was not written by condrift.save")
        if len(prefix) < _PREFIX.size:
            raise build_corruption_error(path, "it is truncated")
        version = _PREFIX.unpack(prefix)[1]
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{path} is in format version {version}, but this condrift reads up to version "
                f"{FORMAT_VERSION}; upgrade condrift"
            )
        try:
            return _read_body(file, prefix)
        except (ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise build_corruption_error(path, error) from None
        except MemoryError:
            raise ValueError(f"{path} claims more data than fits in memory") from None


def build_corruption_error(path: Path, cause: object) -> ValueError:
    """Return the error for an invalid file. `cause` is truncated, as it may quote the file."""
    return ValueError(f"{path} is damaged: {str(cause)[:300]}")


def _check_regular_file(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file")


def _read_body(file: BinaryIO, prefix: bytes) -> tuple[dict[str, Any], Archive]:
    _, version, header_bytes = _PREFIX.unpack(prefix)
    if version < 1:
        raise ValueError("its format version is 0")
    check_limit("its header", header_bytes, "bytes", MAX_HEADER_BYTES)
    data_bytes = os.fstat(file.fileno()).st_size - len(prefix) - header_bytes - _DIGEST_BYTES
    if data_bytes < 0:
        raise ValueError("it is truncated")
    header_text = file.read(header_bytes)
    # The decoder of msgspec rejects NaN and Infinity, which the format allows.
    header = msgspec.convert(json.loads(header_text.decode()), _Header)
    for name, shape in header.arrays.items():
        check_limit(f"array {name!r}", shape[0], "rows", MAX_ROWS)
        check_limit(f"array {name!r}", math.prod(shape[1:]), "columns", MAX_COLUMNS)
    declared_bytes = 8 * sum(map(math.prod, header.arrays.values()))
    if declared_bytes != data_bytes:
        raise ValueError(f"it declares {declared_bytes:,} bytes of data, but has {data_bytes:,}")

    digest = hashlib.sha256(prefix + header_text)
    arrays = {}
    for name, shape in header.arrays.items():
        values = np.fromfile(file, "<f8", math.prod(shape))
        digest.update(values.data)
        arrays[name] = values.astype(np.float64, copy=False).reshape(shape)
    if file.read(_DIGEST_BYTES) != digest.digest():
        raise ValueError("its checksum does not match")
    return header.state, Archive(arrays, version)
