"""Serialization of a `Dataset`. Loaded rows are validated like a caller's rows."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
from msgspec import Struct, field

from condrift._typing import FloatArray, IntArray
from condrift._validation.dataset import Dataset, OmittedRows, read_dataset, require_complete_rows
from condrift._validation.features import (
    MISSING_CATEGORY,
    Column,
    Features,
    Schema,
    build_array_schema,
)
from condrift._validation.native import NativeRows
from condrift._validation.parameters import MAX_CATEGORIES, MAX_ROWS, check_limit
from condrift.decisions.saving.dtypes import (
    DtypeRecord,
    LabelsRecord,
    deserialize_labels,
    rebuild_frame,
    serialize_dtypes,
    serialize_labels,
)
from condrift.decisions.saving.schema import Archive

type Backend = Literal["pandas", "polars", "pyarrow", "modin", "cudf"]

_OPTIONAL_ARRAYS = ("offset", "clusters", "sample_weight", "exposure")


class ColumnRecord(Struct):
    name: str
    levels: tuple[str, ...] | None  # the categories; None for a numeric column
    is_temporal: bool | None = None


class DatasetRecord(Struct, kw_only=True):
    backend: Backend | None
    columns: list[ColumnRecord]
    classes: LabelsRecord | None = None
    omitted_count: int = 0
    omitted_by_column: dict[str, int] = field(default_factory=dict)
    dtypes: list[DtypeRecord] | None = None


def serialize_dataset(
    dataset: Dataset, name: str, archive: Archive, *, with_dtypes: bool = False
) -> DatasetRecord:
    """Return the record of `dataset`, and add its arrays to `archive` with the prefix `name`.

    `with_dtypes` preserves the user's frame, which only a user's model needs.
    """
    features = dataset.features
    archive.arrays[f"{name}.X"] = features.values
    for key in ("y", *_OPTIONAL_ARRAYS):
        if (values := getattr(dataset, key)) is not None:
            archive.arrays[f"{name}.{key}"] = np.asarray(values, np.float64)
    return DatasetRecord(
        backend=features.schema.backend,  # type: ignore[arg-type]
        columns=list(map(serialize_column, features.schema.columns)),
        classes=None if dataset.classes is None else serialize_labels(dataset.classes),
        omitted_count=dataset.omitted_rows.count,
        omitted_by_column=dict(dataset.omitted_rows.by_column),
        dtypes=serialize_dtypes(features) if with_dtypes and features.native else None,
    )


def deserialize_dataset(
    record: DatasetRecord, name: str, archive: Archive, base_schema: Schema | None = None
) -> Dataset:
    """Return the dataset `name`. It must have the columns and categories of `base_schema`."""
    X, y = archive.get_array(f"{name}.X"), archive.get_array(f"{name}.y")
    arrays: dict[str, Any] = {key: archive.arrays.get(f"{name}.{key}") for key in _OPTIONAL_ARRAYS}
    dataset = read_dataset(X, y, name, **arrays)
    if require_complete_rows(dataset, name, "indicator", min_rows=1).omitted_rows:
        raise ValueError(f"{name} has a sample_weight of zero")
    if (clusters := arrays["clusters"]) is not None:  # folds and draws depend on the saved codes
        codes = convert_indices(clusters.ravel(), MAX_ROWS, f"{name}: clusters")
        dataset = replace(dataset, clusters=codes)
    classes = None
    if record.classes is not None:
        classes = tuple(deserialize_labels(record.classes))
        convert_indices(dataset.y, len(set(classes)), f"{name}: y")

    columns = tuple(deserialize_column(column, archive.version) for column in record.columns)
    schema = Schema(columns, record.backend)
    features = Features(dataset.features.values, schema)
    _check_features(features, name, base_schema)
    if record.dtypes is not None:
        frame = rebuild_frame(features, record.dtypes)
        native = NativeRows.from_table(frame, schema.names, len(features))
        features = replace(features, native=native)
    omitted_rows = OmittedRows(record.omitted_count, record.omitted_by_column)
    return replace(dataset, features=features, classes=classes, omitted_rows=omitted_rows)


def serialize_column(column: Column) -> ColumnRecord:
    return ColumnRecord(column.name, column.categories, column.is_temporal)


def deserialize_column(record: ColumnRecord, version: int) -> Column:
    categories = record.levels
    if version == 1 and categories:  # that text was an ordinary label, which is now quoted
        categories = tuple(repr(text) if text == MISSING_CATEGORY else text for text in categories)
    return Column(record.name, categories, record.is_temporal)


def _check_features(features: Features, name: str, base_schema: Schema | None) -> None:
    schema, values = features.schema, features.values
    if len(set(schema.names)) != len(schema.names):
        raise ValueError(f"{name} has duplicate column names")
    if len(schema.columns) != values.shape[1]:
        raise ValueError(f"{name} has {values.shape[1]} columns, but {len(schema.columns)} names")
    if base_schema is not None and not _extends_schema(schema, base_schema):
        raise ValueError(f"the columns of {name} do not match the reference")
    if schema.backend is None and schema != build_array_schema(values.shape[1]):
        raise ValueError(f"{name} has named columns, but came from an array")
    for column, codes in zip(schema.columns, values.T, strict=True):
        if column.categories is not None:
            subject = f"{name}: column {column.name!r}"
            check_limit(subject, len(column.categories), "categories", MAX_CATEGORIES)
            convert_indices(codes, len(column.categories), subject)


def convert_indices(values: FloatArray, limit: int = 2**31, subject: str = "an array") -> IntArray:
    """Return `values` as integers, or raise ValueError unless all are in `range(limit)`."""
    if not ((values >= 0) & (values < limit) & (values == np.floor(values))).all():
        raise ValueError(f"{subject} has an invalid code or index; expected 0 to {limit - 1:,}")
    return values.astype(np.int64)


def _extends_schema(schema: Schema, base: Schema) -> bool:
    """Return whether `schema` equals `base`, apart from appended categories."""
    if schema.names != base.names or (schema.backend is None) != (base.backend is None):
        return False
    return all(
        actual.categories == expected.categories
        if actual.categories is None or expected.categories is None
        else actual.categories[: len(expected.categories)] == expected.categories
        for actual, expected in zip(schema.columns, base.columns, strict=True)
    )
