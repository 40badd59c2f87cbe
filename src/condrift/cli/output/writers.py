"""Validation of output paths, and the writing of a result to them."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from condrift._files import write_atomically
from condrift._formatting import escape_control_characters
from condrift.cli.options import (
    CSV_OUTPUT_FILE,
    INPUT_FILE,
    OUTPUT_FILE,
    STANDARD_STREAM,
    OutputOptions,
)
from condrift.cli.output.result import CommandResult
from condrift.cli.output.serialization import serialize_csv, serialize_json
from condrift.cli.output.terminal import render_text
lazy from condrift.cli.output.html import render_html

_NON_CSV_SUFFIXES = (".bz2", ".gz", ".ods", ".parquet", ".xls", ".xlsx", ".xz", ".zip", ".zst")


def check_output_paths(options: OutputOptions) -> None:
    """Raise ValueError if an output cannot be written, or would replace another file in use."""
    if options.json and options.csv == STANDARD_STREAM:
        raise ValueError("--json and --csv - would both print; give --csv a file name")
    used_paths = list(options.get_paths(INPUT_FILE).values())
    if used_paths.count(STANDARD_STREAM) > 1:
        raise ValueError("only one file can be read from standard input")
    csv_paths = options.get_paths(CSV_OUTPUT_FILE)
    for name, path in (csv_paths | options.get_paths(OUTPUT_FILE)).items():
        if name == "csv" and path == STANDARD_STREAM:
            continue
        if any(_is_same_file(path, used_path) for used_path in used_paths):
            raise ValueError(f"--{name} would overwrite {path}, which this command also uses")
        if not path.parent.is_dir():
            raise ValueError(f"--{name}: the directory {path.parent} does not exist")
        if path.is_dir():
            raise ValueError(f"--{name}: {path} is a directory; expected a file name")
        if name in csv_paths and path.suffix.lower() in _NON_CSV_SUFFIXES:
            raise ValueError(f"--{name} writes plain CSV, which would not open as {path.name}")
        used_paths.append(path.absolute())
    if options.report:
        import_module("condrift.cli.output.html")  # report a missing extra before the computation


def write_result(result: CommandResult, options: OutputOptions) -> None:
    """Write the requested files, print the result, and then call `result.commit`."""
    csv_text = ""
    if options.csv and (records := result.csv_records):
        csv_text = serialize_csv(list(records[0]), (record.values() for record in records))
    prints_csv = options.csv == STANDARD_STREAM
    if options.csv and not prints_csv:
        write_csv(options.csv, csv_text)
    if options.report:
        _write_text(options.report, render_html(result), "utf-8")

    if options.json:
        document = {"decision": result.decision, **result.json_fields, "notes": result.notes}
        print(serialize_json(document))
    elif prints_csv and sys.stdout.isatty():
        print(*map(escape_control_characters, csv_text.split("\n")), sep="\n", end="")
    elif prints_csv:
        print(csv_text, end="")
    else:
        print(render_text(result))
    sys.stdout.flush()
    if options.json or prints_csv:
        print(*map(escape_control_characters, result.notes), sep="\n", file=sys.stderr)
    if result.commit:
        result.commit()


def write_csv(path: Path, text: str) -> None:
    """Write `text` as UTF-8, with the byte-order mark that Excel requires unless it is ASCII."""
    _write_text(path, text, "utf-8" if text.isascii() else "utf-8-sig")


def _write_text(path: Path, text: str, encoding: str) -> None:
    with write_atomically(path) as file:
        file.write(text.encode(encoding, errors="replace"))


def _is_same_file(path: Path, used_path: Path) -> bool:
    """Return whether `path` is `used_path`, a link to it, or a file within it."""
    if used_path == STANDARD_STREAM:  # which the shell may have redirected from a file
        with suppress(OSError):
            return path.is_file() and os.path.samestat(path.stat(), os.fstat(0))
        return False
    if used_path.is_dir():
        return any(_is_same_file(path, file) for file in used_path.rglob("*") if file.is_file())
    if path.exists() and used_path.exists():
        return path.samefile(used_path)
    return path.resolve() == used_path.resolve()
