"""`save`, `load` and `load_notes`."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from condrift.decisions.saving.container import (
    build_corruption_error,
    read_container,
    write_container,
)
from condrift.decisions.saving.schema import Archive, Serializer, SurfaceError
lazy from condrift.decisions.saving.cdd import CDD_SERIALIZER
lazy from condrift.decisions.saving.monitor import MONITOR_SERIALIZER, MONITORS_SERIALIZER
lazy from condrift.decisions.saving.transfer import TRANSFER_SERIALIZER

# By the key of the record in the file. The functions defer each import until it is needed.
_SERIALIZERS: dict[str, Callable[[], Serializer[Any, Any]]] = {
    "cdd": lambda: CDD_SERIALIZER,
    "monitor": lambda: MONITOR_SERIALIZER,
    "monitors": lambda: MONITORS_SERIALIZER,
    "transfer": lambda: TRANSFER_SERIALIZER,
}


def save(
    fitted: object, path: str | os.PathLike[str], *, notes: object = None, attachment: bytes = b""
) -> None:
    """Write a fitted object to one file, atomically. A new file is readable by its owner only.

    The file contains the reference rows and a monitor's recent batches. It contains no code, so
    a user-defined surface must be passed to `load`.

    Parameters
    ----------
    fitted
        A fitted `CDD`, a `Monitor`, or a transfer estimator with the built-in model.
    path
        The destination. Its directory must exist.
    notes
        Any JSON-serializable value, which `load_notes` returns.
    attachment
        Any bytes, which `load_attachment` returns.
    """
    try:
        json.dumps(notes)
    except (TypeError, ValueError) as error:
        raise type(error)(f"notes must be JSON-serializable: {error}") from None
    for key, get_serializer in _SERIALIZERS.items():
        serializer = get_serializer()
        if isinstance(fitted, serializer.object_type):
            archive = Archive()
            record = msgspec.to_builtins(serializer.serialize(fitted, archive))
            records = {key: record, "notes": notes}
            if attachment:  # the container has only arrays of 8-byte elements
                padded_bytes = attachment + bytes(-len(attachment) % 8)
                archive.arrays["attachment"] = np.frombuffer(padded_bytes, "<f8")
                records["attachment_bytes"] = len(attachment)
            write_container(Path(path), records, archive.arrays)
            return
    raise TypeError(
        f"fitted must be a fitted CDD, a Monitor or a transfer estimator; "
        f"got {type(fitted).__name__}. Serialize other objects with pickle"
    )


def load(path: str | os.PathLike[str], *, surface: Any = None) -> Any:
    """Return the object that `save` wrote, in this or an earlier release. No code is executed.

    Parameters
    ----------
    path
        The saved file.
    surface
        The user-defined estimator or function of the saved `CDD`, if it had one.

    Raises
    ------
    ValueError
        If the file is invalid, or `surface` does not match it.
    """
    path = Path(path)
    records, archive = read_container(path)
    try:
        key = next((key for key in _SERIALIZERS if key in records), None)
        if key is None:
            raise ValueError(f"its header has none of the keys {list(_SERIALIZERS)}")
        serializer = _SERIALIZERS[key]()
        record = msgspec.convert(records[key], serializer.record_type)
        return serializer.deserialize(record, replace(archive, surface=surface))
    except SurfaceError:
        raise
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError) as error:
        raise build_corruption_error(path, error) from error
    except MemoryError:
        raise ValueError(f"{path} describes a fit that is too large for memory") from None


def load_notes(path: str | os.PathLike[str]) -> Any:
    """Return the `notes` that were passed to `save` for the file `path`."""
    return read_container(Path(path))[0].get("notes")


def load_attachment(path: str | os.PathLike[str]) -> bytes:
    """Return the `attachment` that was passed to `save` for the file `path`."""
    records, archive = read_container(Path(path))
    if not isinstance(byte_count := records.get("attachment_bytes"), int):
        return b""
    return archive.get_array("attachment").astype("<f8", copy=False).tobytes()[:byte_count]
