import os
import signal
import stat
import subprocess
import sys

import pytest

from condrift._files import write_atomically

pytestmark = pytest.mark.skipif(os.name != "posix", reason="requires links and permission bits")


@pytest.fixture(name="path")
def get_output_path(tmp_path):
    return tmp_path / "output.csv"


def write_bytes(path, content, **options):
    with write_atomically(path, **options) as file:
        file.write(content)


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("failing_call", ["fsync", "replace"])
def test_failed_write_keeps_previous_content_and_names_path(path, monkeypatch, failing_call):
    def raise_no_space(*arguments):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, failing_call, raise_no_space)
    with pytest.raises(OSError, match=r"No space.*output\.csv"):
        write_bytes(path, b"new")
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_exception_in_block_creates_no_file(path):
    with pytest.raises(TypeError):
        write_bytes(path, "text")
    assert not list(path.parent.iterdir())


def test_missing_directory_error_names_path(path):
    with pytest.raises(FileNotFoundError, match=r"output\.csv/child"):
        write_bytes(path / "child", b"new")


def test_new_file_follows_umask_unless_private(tmp_path):
    (tmp_path / "plain").touch()
    write_bytes(tmp_path / "default", b"new")
    write_bytes(tmp_path / "private", b"new", private=True)
    assert get_mode(tmp_path / "default") == get_mode(tmp_path / "plain")
    assert get_mode(tmp_path / "private") == 0o600


def test_symlink_and_existing_permissions_are_preserved(path):
    path.touch()
    path.chmod(0o640)
    link = path.with_name("link")
    link.symlink_to(path)
    write_bytes(link, b"new", private=True)
    assert link.is_symlink()
    assert (path.read_bytes(), get_mode(path)) == (b"new", 0o640)


def test_pipe_is_written_directly(path):
    os.mkfifo(path)
    read_descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    write_bytes(path, b"new")
    assert os.read(read_descriptor, 10) == b"new"
    os.close(read_descriptor)


def test_concurrent_writer_keeps_its_named_temporary_file(path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with write_atomically(path) as file:
        file.write(b"outer")
        write_bytes(path, b"inner")
    assert path.read_bytes() == b"outer"
    assert list(path.parent.iterdir()) == [path]


KILLED_WRITER = """
import os, signal, sys
from condrift._files import write_atomically
setattr(os, sys.argv[2], lambda *arguments: os.kill(os.getpid(), signal.SIGKILL))
with write_atomically(sys.argv[1]) as file:
    file.write(b"partial")
"""


@pytest.mark.parametrize("killed_call", ["fsync", "replace"])
def test_killed_writer_leaves_no_copy_after_next_write(path, killed_call):
    path.write_bytes(b"old")
    process = subprocess.run([sys.executable, "-c", KILLED_WRITER, path, killed_call])
    assert process.returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"
    write_bytes(path, b"new")
    assert list(path.parent.iterdir()) == [path]
