"""Atomic, durable replacement of a file."""

import os
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl


@contextmanager
def write_atomically(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` when the block ends without an exception.

    After an exception or a crash, `path` has its previous content. A symbolic link is followed,
    and an existing file keeps its permissions and, where the process may set it, its owner.
    A device or a pipe, such as /dev/stdout, is written directly.

    Parameters
    ----------
    path
        The destination. Its directory must exist.
    private
        Create a new file with mode 0600, instead of the mode that the umask gives.

    Raises
    ------
    OSError
        With `filename` set to `path`, if any step of the write fails.
    """
    path = Path(path)
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
        else:
            yield from _replace_file(Path(os.path.realpath(path)), private)
    except OSError as error:
        if error.errno is None:
            raise type(error)(f"cannot write {path}: {error}") from error
        raise OSError(error.errno, error.strerror, str(path)) from error


def _replace_file(path: Path, private: bool) -> Iterator[BinaryIO]:
    """Yield a temporary file in the directory of `path`, then rename it to `path`."""
    previous_status = path.stat() if path.exists() else None
    if previous_status is not None:
        os.close(os.open(path, os.O_WRONLY))  # a rename alone would replace a read-only file
    prefix = f".condrift-{zlib.crc32(os.fsencode(path.name)):08x}-"
    _remove_abandoned_files(path.parent, prefix)
    temporary_path = path.with_name(f"{prefix}{os.urandom(8).hex()}.tmp")
    descriptor = _create_file(temporary_path, 0o600 if private or previous_status else 0o666)
    try:
        with open(descriptor, "wb") as file:
            if sys.platform != "win32":
                with suppress(OSError):  # some network file systems have no locks
                    fcntl.flock(file, fcntl.LOCK_EX)
                if previous_status is not None:
                    _copy_permissions(previous_status, descriptor)
            yield file
            file.flush()
            os.fsync(descriptor)
            if not temporary_path.exists():
                os.link(f"/proc/self/fd/{descriptor}", temporary_path, follow_symlinks=True)
            if sys.platform == "win32":
                file.close()  # Windows cannot rename an open file
            os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)
    _sync_directory(path.parent)


def _create_file(path: Path, mode: int) -> int:
    """Return the descriptor of a new file at `path`; on Linux, of one that has no name yet.

    The kernel deletes an unnamed file when its process is killed.
    """
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):  # the file system lacks O_TMPFILE
            return os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, mode)
    return os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY | getattr(os, "O_BINARY", 0), mode)


def _copy_permissions(source: os.stat_result, descriptor: int) -> None:
    with suppress(OSError):  # requires membership of the group; to change the user, root
        os.fchown(descriptor, -1, source.st_gid)
        os.fchown(descriptor, source.st_uid, -1)
    os.fchmod(descriptor, stat.S_IMODE(source.st_mode))


def _remove_abandoned_files(directory: Path, prefix: str) -> None:
    """Delete the temporary files of killed writers. A running writer holds a lock on its file."""
    for path in directory.glob(f"{prefix}*.tmp"):
        with suppress(OSError):
            if sys.platform != "win32":
                with path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            path.unlink()


def _sync_directory(directory: Path) -> None:
    """Make a rename in `directory` durable, where the platform can open and sync a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
