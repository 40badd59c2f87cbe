"""Encoding of a user's table as `Features`, and of an outcome as numbers or class codes."""

import math
from collections.abc import Sequence, Sized
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import narwhals as nw

from condrift._typing import FloatArray
from condrift._validation.arrays import (
    convert_to_float,
    convert_to_floats,
    convert_to_vector,
    is_missing,
)
from condrift._validation.features import (
    MISSING_CATEGORY,
    Column,
    Features,
    Schema,
    build_array_schema,
)
from condrift._validation.frames import MAX_LIST_ROWS, Factors, Frame, find_columns, wrap_frame
from condrift._validation.labels import encode_labels, factorize_column
from condrift._validation.native import NativeRows
from condrift._validation.parameters import MAX_CATEGORIES, MAX_COLUMNS, MAX_ROWS, check_limit

_SECONDS_PER_DAY = 86_400
_BLOCK_ELEMENTS = 2**15  # a block of this size is transposed within the L2 cache
_MIN_BLOCK_ROWS = 1024
_MAX_NUMERIC_TEXT_CLASSES = 20  # more classes such as "1.5" are a number column read as text


class _Numbers(NamedTuple):
    values: NDArray[Any]
    is_temporal: bool  # `values` are dates or durations, in days


def read_features(table: object, subject: str, schema: Schema | None = None) -> Features:
    """Encode an array or a frame. `subject` identifies it in error messages.

    With the `schema` of a frame, a frame's columns are matched by name, other columns are
    ignored, and unseen categories get the codes after the schema's. Arrays match by position.
    """
    frame = wrap_frame(table, subject)
    if frame is None:
        values = convert_to_floats(table, subject)
        values = values[:, None] if values.ndim == 1 else values
        features = Features(values, build_array_schema(values.shape[1]))
    elif schema is not None and schema.backend is not None:
        return _read_frame(frame, subject, schema)
    else:
        features = _read_frame(frame, subject, None)
    if schema is None or features.schema is schema:
        return features
    return _match_by_position(features, subject, schema)


def has_class_labels(y: object, name: str) -> bool:
    """Return whether `y` holds text, categorical or Boolean labels."""
    dtype = getattr(y, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return dtype.kind in "bUST"
    frame = wrap_frame(y, name)
    if frame is not None and len(frame.names) == 1:
        if frame.get_numbers(0) is not None:
            return False
        if frame.is_categorical(0):
            return True
    elif hasattr(y, "categories") or hasattr(y, "dictionary"):
        return True
    if not isinstance(y, Sized) or isinstance(y, str):
        return False
    return any(_is_label(label) for label in encode_labels(y, name, len(y))[1])


def encode_classes(
    y: object, name: str, row_count: int, known_classes: Sequence[Any]
) -> tuple[FloatArray, tuple[Any, ...]]:
    """Return the class code of each row (NaN if missing) and the classes.

    The classes are `known_classes`, followed by the other labels of `y` in sorted order.
    """
    codes, labels = encode_labels(y, name, row_count)
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    if not known_classes and labels and all(isinstance(label, bool) for label in labels):
        known_classes = (False, True)
    _check_not_mixed([*known_classes, *labels], name)
    classes = (*known_classes, *sorted(set(labels).difference(known_classes)))
    if len(classes) > _MAX_NUMERIC_TEXT_CLASSES and all(map(_is_numeric_text, classes)):
        raise TypeError(f"{name} holds numbers as text, such as {classes[0]!r}; convert them")
    check_limit(name, len(classes), "classes", MAX_CATEGORIES)
    code_by_class = {label: code for code, label in enumerate(classes)}
    return np.array([*(code_by_class[label] for label in labels), np.nan])[codes], classes


def _read_frame(frame: Frame, subject: str, schema: Schema | None) -> Features:
    row_count = frame.row_count
    check_limit(subject, row_count, "rows", MAX_ROWS)
    names = tuple(map(str, frame.names)) if schema is None else schema.names
    native = NativeRows.from_table(frame.native, names, row_count)
    if schema is None:
        check_limit(subject, len(frame.names), "columns", MAX_COLUMNS)
        encoded = [
            _infer_column(frame, index, name, subject)
            for name, index in frame.index_columns(subject).items()
        ]
        schema = Schema(tuple(column for _, column in encoded), frame.backend)
        return Features(_stack_columns([array for array, _ in encoded], row_count), schema, native)

    indices: Sequence[int] = range(len(frame.names))
    if tuple(frame.names) != names:
        indices = find_columns(names, frame.index_columns(subject), subject)
    elif schema.has_only_numbers and row_count <= MAX_LIST_ROWS:
        matrix = frame.get_plain_matrix()
        if matrix is not None:
            return Features(np.ascontiguousarray(matrix, np.float64), schema, native)
    arrays, columns = frame.get_plain_columns(indices), list(schema.columns)
    for position, column in enumerate(columns):
        values = arrays[position]
        if column.categories is not None and type(values) is list:
            arrays[position], columns[position] = _encode_categories(values, column, subject)
        elif column.categories is not None or column.is_temporal or type(values) is not np.ndarray:
            index = indices[position]
            arrays[position], columns[position] = _convert_column(frame, index, column, subject)
    if tuple(columns) != schema.columns:
        schema = Schema(tuple(columns), schema.backend)
    return Features(_stack_columns(arrays, row_count), schema, native)


def _infer_column(frame: Frame, index: int, name: str, subject: str) -> tuple[NDArray[Any], Column]:
    """Read a column whose type is not known from a reference."""
    values, column_subject = frame.get_plain_values(index), _format_subject(subject, name)
    if isinstance(values, list) and any(map(_is_label, values)):
        return _encode_categories(values, Column(name, ()), subject)
    numbers = _read_numbers(frame, index, column_subject)
    if numbers is None:
        factors = factorize_column(frame, index, column_subject)
        label_dtypes = nw.Categorical, nw.Enum, nw.String
        if any(map(_is_label, factors[1])) or frame.get_series(index).dtype in label_dtypes:
            return _recode_factors(factors, Column(name, ()), subject)
        numbers = _convert_objects(factors, column_subject)
    is_empty = _is_all_missing(numbers.values)
    return numbers.values, Column(name, None, None if is_empty else numbers.is_temporal)


def _convert_column(
    frame: Frame, index: int, column: Column, subject: str
) -> tuple[NDArray[Any], Column]:
    """Read a column as the type of `column`. Return that, with any unseen categories appended."""
    column_subject = _format_subject(subject, column.name)
    if column.categories is not None:
        return _recode_factors(factorize_column(frame, index, column_subject), column, subject)
    numbers = _read_numbers(frame, index, column_subject)
    if numbers is None:
        factors = factorize_column(frame, index, column_subject)
        numbers = _convert_objects(factors, f"{column_subject}, which is numeric in the reference,")
    _check_same_kind(numbers, column, column_subject)
    return numbers.values, column


def _format_subject(table_subject: str, column_name: str) -> str:
    return f"{table_subject}: column {column_name!r}"


def _check_same_kind(numbers: _Numbers, column: Column, subject: str) -> None:
    """Raise if only one of `numbers` and the reference's `column` is temporal."""
    if column.is_temporal in (None, numbers.is_temporal) or _is_all_missing(numbers.values):
        return
    kinds = "numbers", "dates or durations"
    raise TypeError(
        f"{subject} holds {kinds[numbers.is_temporal]}, but the reference's holds "
        f"{kinds[not numbers.is_temporal]}; convert it to the reference's type"
    )


def _is_all_missing(values: NDArray[Any]) -> bool:
    return not len(values) or (math.isnan(values.item(0)) and bool(np.isnan(values).all()))


def _read_numbers(frame: Frame, index: int, subject: str) -> _Numbers | None:
    """Read a numeric dtype, or dates and durations in days. Return None for any other dtype."""
    numbers = frame.get_numbers(index)
    if numbers is not None:
        return _Numbers(numbers, False)
    series = frame.get_series(index)
    if series.dtype in (nw.Date, nw.Datetime):
        microseconds = convert_to_vector(series.dt.timestamp("us").to_numpy(), subject)
        return _Numbers(microseconds / (_SECONDS_PER_DAY * 1e6), True)
    if series.dtype == nw.Duration:
        return _Numbers(series.to_numpy() / np.timedelta64(1, "D"), True)
    return None


def _convert_objects(factors: Factors, subject: str) -> _Numbers:
    """Convert Python numbers to floats, and dates, periods, times and durations to days."""
    codes, objects = factors
    objects = [
        value.to_timestamp() if hasattr(value, "to_timestamp") else value for value in objects
    ]
    is_temporal = [isinstance(value, (date, time, timedelta)) for value in objects]
    if not any(is_temporal):
        numbers = [convert_to_float(value, subject) for value in objects]
    elif all(is_temporal):
        numbers = [_convert_to_seconds(value) / _SECONDS_PER_DAY for value in objects]
    else:
        non_date = objects[is_temporal.index(False)]
        raise ValueError(f"{subject} mixes dates with {non_date!r}; convert it to one type")
    return _Numbers(np.array([*numbers, np.nan])[codes], any(is_temporal))


def _convert_to_seconds(value: date | time | timedelta) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, time):
        value = datetime.combine(date(1970, 1, 1), value)
    elif not isinstance(value, datetime):
        value = datetime.combine(value, time())
    return value.replace(tzinfo=value.tzinfo or UTC).timestamp()


def _recode_factors(factors: Factors, column: Column, subject: str) -> tuple[NDArray[Any], Column]:
    codes, labels = factors
    if codes.min(initial=0) < 0:
        labels = [*labels, None]  # code -1 indexes the last label
    new_codes, column = _encode_categories(labels, column, subject)
    return new_codes[codes], column


def _encode_categories(
    labels: list[Any], column: Column, subject: str
) -> tuple[NDArray[Any], Column]:
    """Return the code of each label, and `column` with the unseen categories appended."""
    code_by_label = column.code_by_label
    try:
        codes = [code_by_label[label] for label in labels]
    except KeyError, TypeError:
        column, code_by_label = _add_labels(labels, column, _format_subject(subject, column.name))
        codes = [code_by_label[label] for label in labels]
    if len(column.categories or ()) > 256:
        return np.array(codes), column
    return np.frombuffer(bytes(codes), np.uint8), column  # 5 times as fast as `np.array`


def _add_labels(
    labels: list[Any], column: Column, subject: str
) -> tuple[Column, dict[object, int]]:
    """Return `column` with the unseen categories appended, and the code of each of `labels`."""
    try:
        distinct_labels = set(labels)
    except TypeError:
        raise TypeError(f"{subject} must hold scalar labels, such as text or numbers") from None
    code_by_label, categories = column.code_by_label.copy(), column.categories or ()
    key_by_label = {
        label: _format_key(label) for label in distinct_labels.difference(code_by_label)
    }
    if any(type(label) is not str for label in key_by_label):
        _check_not_mixed([label for label in distinct_labels if not is_missing(label)], subject)
    if unseen_keys := set(key_by_label.values()).difference(code_by_label):
        check_limit(subject, len(categories) + len(unseen_keys), "categories", MAX_CATEGORIES)
        new_keys = sorted(unseen_keys - {None}, key=str) + [None] * (None in unseen_keys)
        code_by_label |= {key: code for code, key in enumerate(new_keys, len(categories))}
        new_categories = [MISSING_CATEGORY if key is None else key for key in new_keys]
        column = Column(column.name, (*categories, *new_categories))
    return column, code_by_label | {
        label: code_by_label[key] for label, key in key_by_label.items()
    }


def _format_key(label: object) -> str | None:
    """Return the key of `label` in `Column.code_by_label`."""
    if isinstance(label, str):
        return repr(label) if label == MISSING_CATEGORY else str(label)
    if is_missing(label):
        return None
    # A missing value converts a column of integer codes to floats.
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _is_label(value: object) -> bool:
    return isinstance(value, (str, bytes, bool, np.bool_))


def _is_numeric_text(label: object) -> bool:
    return isinstance(label, str) and label.strip().lstrip("+-").replace(".", "", 1).isdigit()


def _check_not_mixed(labels: list[Any], subject: str) -> None:
    texts = [label for label in labels if isinstance(label, str)]
    if 0 < len(texts) < len(labels):
        raise ValueError(
            f"{subject} mixes numbers with text such as {texts[0]!r}; convert it to one type"
        )


def _stack_columns(columns: list[NDArray[Any]], row_count: int) -> FloatArray:
    """Return `columns` as a C-ordered matrix of shape (row_count, len(columns))."""
    values = np.empty((row_count, len(columns)))
    if row_count <= _MIN_BLOCK_ROWS:
        for index, column in enumerate(columns):
            values[:, index] = column
    elif columns:
        block_row_count = max(_BLOCK_ELEMENTS // len(columns), _MIN_BLOCK_ROWS)
        for start in range(0, row_count, block_row_count):
            row_slice = slice(start, start + block_row_count)
            values[row_slice] = np.array([column[row_slice] for column in columns], np.float64).T
    return values


def _match_by_position(features: Features, subject: str, schema: Schema) -> Features:
    """Apply `schema` when one side is an array, which has neither names nor categories."""
    column_count, expected_count = features.values.shape[1], len(schema.columns)
    if column_count != expected_count:
        raise ValueError(
            f"{subject} has {column_count} columns, but the reference has {expected_count}"
        )
    for column in (*schema.columns, *features.schema.columns):
        if column.categories is not None:
            raise TypeError(
                f"{subject}: column {column.name!r} holds categories, so the reference and "
                "this table must both be frames"
            )
    for values, actual, expected in zip(
        features.values.T, features.schema.columns, schema.columns, strict=True
    ):
        if actual.is_temporal or expected.is_temporal:
            numbers = _Numbers(values, bool(actual.is_temporal))
            _check_same_kind(numbers, expected, _format_subject(subject, expected.name))
    return Features(features.values, schema)
