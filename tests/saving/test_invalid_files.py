"""Truncated, modified, newer and forged files raise ValueError."""

import copy
import json
import pickle
import struct
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from condrift import CDD, Monitor, Surface, load, save
from condrift.decisions.saving.container import read_container, write_container
from tests.batches import create_running_monitor, sample_arguments

INVALID_VALUES = [
    *(None, True, False, -1, 0, 1, 2, 10**30, 10**400, 0.5, -0.0, 1e-320, 1e308, np.nan, np.inf),
    *("", "area", "spline", "polars", "\ud800", [], [0], [[]], ["flat"], {}, {"own": ["f"]}),
]


@pytest.fixture(name="directory", scope="module")
def save_valid_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved")
    save(create_running_monitor(), directory / "monitor")
    surfaces = {"one": "weighted", "two": Surface("spline", ["age", 0], 1)}
    fit_arguments = sample_arguments(90, 0, clustered=False)
    save(
        CDD.published(surface=surfaces).fit(**fit_arguments, calibration=np.arange(30)),
        directory / "cdd",
    )
    return directory


def forge_file(directory, name, changes):
    """Return a file with a valid checksum, in which the entries of `changes` are replaced."""
    state, archive = read_container(directory / name)
    arrays = archive.arrays
    for key_path, value in changes.items():
        parent = {"state": state, "arrays": arrays}
        for key in key_path[:-1]:
            parent = parent[key]
        parent[key_path[-1]] = copy.deepcopy(value)
    write_container(directory / "forged", state, arrays)
    return directory / "forged"


def list_key_paths(node, prefix):
    if isinstance(node, (dict, list)):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield (*prefix, key)
            yield from list_key_paths(node[key], (*prefix, key))


def assert_file_is_rejected_or_usable(path):
    """Assert that the file at `path` raises ValueError, or else processes a batch of 30 rows."""
    try:
        loaded_object = load(path)
        monitor = loaded_object if isinstance(loaded_object, Monitor) else Monitor(loaded_object)
        advice = monitor.update(
            **sample_arguments(30, 5, mean_shift=3, clustered=not monitor.cdd.is_published)
        )
    except ValueError:
        return
    assert advice.rows == 30
    assert advice.action in str(monitor)


def test_truncation_and_modified_bytes_are_detected(directory):
    original_bytes, path = (directory / "cdd").read_bytes(), directory / "changed"
    for index in [*range(40), *range(40, len(original_bytes), 23), len(original_bytes) - 1]:
        flipped_bytes = (
            original_bytes[:index]
            + bytes([original_bytes[index] ^ 1])
            + original_bytes[index + 1 :]
        )
        for content in (
            original_bytes[:index],
            flipped_bytes,
            original_bytes + original_bytes[: index + 1],
        ):
            path.write_bytes(content)
            with pytest.raises(ValueError, match=r"damaged|not written by|format version"):
                load(path)


def test_newer_format_version_requests_upgrade(directory):
    (directory / "newer").write_bytes(b"CONDRIFT" + struct.pack("<IQ", 3, 0))
    with pytest.raises(ValueError, match=r"format version 3.*upgrade"):
        load(directory / "newer")


def test_pickle_file_is_rejected(directory):
    (directory / "pickled").write_bytes(pickle.dumps(create_running_monitor()))
    with pytest.raises(ValueError, match=r"not written by condrift\.save"):
        load(directory / "pickled")


@given(st.sampled_from(["monitor", "cdd"]), st.data())
def test_invalid_header_value_raises_only_value_error(directory, name, data):
    key_path = data.draw(
        st.sampled_from(list(list_key_paths(read_container(directory / name)[0], ("state",))))
    )
    assert_file_is_rejected_or_usable(
        forge_file(directory, name, {key_path: data.draw(st.sampled_from(INVALID_VALUES))})
    )


@pytest.mark.parametrize(
    ("key_path", "value", "message"),
    [
        (("arrays", "reference.X", (0, 2)), 7, "invalid code"),
        (("arrays", "reference.clusters", 0), 1e15, "invalid code"),
        (("arrays", "batch0.y", 0), np.nan, "missing value"),
        (("arrays", "batch0.y"), np.zeros(3), "has 3 rows"),
        (("state", "monitor", "journal", 0, "batch"), 7, "missing batch"),
        (("state", "monitor", "progress", "link_shift"), [1.0, 2.0], "one value per output"),
        (("arrays", "batch0.predictions"), np.zeros(3), "finite predictions"),
        (
            ("state", "monitor", "batches", 1, "dataset", "columns", 2, "levels"),
            None,
            "do not match",
        ),
        (("state", "monitor", "cdd", "reference", "backend"), "os", "Invalid enum value"),
        (("state", "monitor", "cdd", "options", "n_resamples"), 10**12, "n_resamples"),
        (("state", "monitor", "batches", 0, "dataset", "backend"), None, "do not match"),
        (("state", "monitor", "cdd", "reference", "backend"), None, "came from an array"),
        (("state", "monitor", "alpha"), 1e-320, "alpha must be"),
        (("state", "monitor", "history", "action", 0), "panic", "Invalid enum value"),
    ],
)
def test_content_is_validated_despite_valid_checksum(directory, key_path, value, message):
    with pytest.raises(ValueError, match=f"damaged: .*{message}"):
        load(forge_file(directory, "monitor", {key_path: value}))


LOAD_WITH_MEMORY_LIMIT = """
import resource, sys
from condrift import load
mapped_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes + 2**28, mapped_bytes + 2**28))
for path in sys.argv[1:]:
    try:
        load(path)
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="requires RLIMIT_AS")
def test_oversized_declarations_are_rejected_before_allocation(tmp_path):
    def build_header(*shape):
        return json.dumps({"arrays": {"reference.X": shape}}).encode()

    cases = [  # header, its declared length, sparse bytes after it, and the expected message
        (b"", 2**62, 0, "takes at most"),
        (b"", 2**25, 0, "truncated"),
        (build_header(10**18, 10**18), None, 0, "takes at most"),
        (build_header(50_000_000, 2000), None, 0, "declares 800,000,000,000 bytes"),
        (build_header(50_000_000, 10), None, 4 * 10**9, "more data than fits in memory"),
        (b"[" * 10**6, None, 0, "damaged"),
    ]
    paths = [tmp_path / str(index) for index in range(len(cases))]
    for path, (header, declared_length, sparse_bytes, _) in zip(paths, cases, strict=True):
        with path.open("wb") as file:
            file.write(b"CONDRIFT" + struct.pack("<IQ", 1, declared_length or len(header)) + header)
            file.truncate(file.tell() + sparse_bytes + 32)
    command = [sys.executable, "-c", LOAD_WITH_MEMORY_LIMIT, *map(str, paths)]
    error_messages = subprocess.run(
        command, capture_output=True, text=True, check=True
    ).stdout.splitlines()
    for path, error_message, case in zip(paths, error_messages, cases, strict=True):
        assert case[-1] in error_message
        path.unlink()
