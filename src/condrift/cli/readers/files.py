"""Decompression of an input file, and dispatch on its format."""

import io
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path, PurePath
from typing import Self
lazy import zipfile

import numpy as np
import polars as pl

from condrift.cli.column_names import normalize_column_name
from condrift.cli.options import STANDARD_STREAM, FormatOptions
from condrift.cli.readers.column import Grid
from condrift.cli.readers.delimited import read_delimited_text
from condrift.cli.readers.header import find_header
lazy from condrift.cli.readers.workbook import read_workbook

_COMPRESSION_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}
_PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class FileFormat:
    """The format that the options impose on a file. None means inferred."""

    encoding: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    delimiter: str | None = None
    sheet: str | None = None
    has_header: bool = True

    @classmethod
    def from_options(cls, options: FormatOptions, *, is_main: bool = True) -> Self:
        """--delimiter, --sheet and --no-header apply to the main file alone."""
        shared_options = options.encoding, options.decimal, options.date_format
        if is_main:
            return cls(*shared_options, options.delimiter, options.sheet, not options.no_header)
        return cls(*shared_options)


def get_display_name(path: Path) -> str:
    return "standard input" if path == STANDARD_STREAM else path.name or str(path)


def read_grid(
    path: Path, required_columns: Sequence[str], file_format: FileFormat, all_columns: bool
) -> Grid:
    """Read the table whose header has all `required_columns`.

    Unless `all_columns` is set, the other columns may be omitted.
    """
    name = get_display_name(path)
    if path != STANDARD_STREAM and path.is_dir():
        return _read_parquet(path, name, required_columns, all_columns)
    content = sys.stdin.buffer.read() if path == STANDARD_STREAM else path.read_bytes()
    content, suffix = _decompress_content(content, path)
    if not content or content.isspace():
        raise ValueError(f"{name} is empty")
    if suffix in _PARQUET_SUFFIXES:
        return _read_parquet(io.BytesIO(content), name, required_columns, all_columns)
    has_header = file_format.has_header
    if suffix in _WORKBOOK_SUFFIXES:
        return read_workbook(content, name, required_columns, has_header, file_format.sheet)
    return read_delimited_text(
        content, name, required_columns, has_header, file_format.encoding, file_format.delimiter
    )


def _decompress_content(content: bytes, path: PurePath) -> tuple[bytes, str]:
    """Return the uncompressed content, and the lowercase suffix that gives its format."""
    suffix = path.suffix.lower()
    if suffix != ".zip" and suffix not in _COMPRESSION_MODULES:
        return content, suffix
    try:
        if suffix != ".zip":
            content = import_module(_COMPRESSION_MODULES[suffix]).decompress(content)
            return content, PurePath(path.stem).suffix.lower()
        archive = zipfile.ZipFile(io.BytesIO(content))
        file_names = [name for name in archive.namelist() if not name.endswith("/")]
        names = [name for name in file_names if not PurePath(name).name.startswith(".")]
        if len(names) != 1:
            raise ValueError(f"expected one file in the archive, found {names}")
        return archive.read(names[0]), PurePath(names[0]).suffix.lower()
    except MemoryError:
        raise
    except Exception as error:  # the codecs' exceptions share no other base class
        raise ValueError(f"{path.name} cannot be decompressed: {error}") from error


def _list_data_files(directory: Path) -> list[Path]:
    """Skip hidden files and directories, such as "_temporary" with a failed job's output."""
    return sorted(
        path
        for path in directory.rglob("*")
        if path.is_file()
        and all(part[0] not in "._" or "=" in part for part in path.relative_to(directory).parts)
    )


def _read_parquet(
    source: Path | io.BytesIO, name: str, required_columns: Sequence[str], all_columns: bool
) -> Grid:
    """Read a Parquet file, or a directory of them with Hive partition columns."""
    keys = set(map(normalize_column_name, required_columns))
    try:
        if isinstance(source, Path):
            paths = _list_data_files(source)
            if not paths:
                raise ValueError(f"{name} is a directory without files")
            query = pl.scan_parquet(paths, glob=False, hive_partitioning=True)
        else:
            query = pl.scan_parquet(source)
        schema = query.collect_schema()
        find_header([schema.names()], name, required_columns)
        columns = {}
        for index, (column, dtype) in enumerate(schema.items()):
            is_required = normalize_column_name(column) in keys
            if is_required and (dtype.is_nested() or dtype == pl.Binary):
                raise ValueError(f"{name}: column {column!r} holds {dtype}, not plain values")
            if dtype == pl.Duration:
                columns[column] = pl.nth(index).dt.total_days(fractional=True)
            elif is_required or all_columns:
                columns[column] = pl.nth(index)
        body = query.select(
            value.alias(str(position)) for position, value in enumerate(columns.values())
        ).collect()
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{name} cannot be opened as Parquet: {error}") from error
    return Grid(list(columns), body, np.arange(1, len(body) + 1), has_declared_types=True)
