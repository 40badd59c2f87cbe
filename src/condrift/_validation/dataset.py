"""Features, outcome and the optional per-row arguments, read and validated together."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from condrift._typing import BoolArray, FloatArray, IntArray, NanPolicy
from condrift._validation.arrays import (
    check_length,
    check_no_invalid_rows,
    convert_to_floats,
    convert_to_vector,
    is_all_finite,
)
from condrift._validation.encoding import encode_classes, has_class_labels, read_features
from condrift._validation.features import Features, Schema, concatenate_codes, concatenate_features
from condrift._validation.frames import check_index_alignment, wrap_frame
from condrift._validation.labels import encode_labels
from condrift._validation.native import get_column_names

_ROW_ARRAYS = ("y", "offset", "clusters", "sample_weight", "exposure")


@dataclass(frozen=True)
class OmittedRows:
    """The rows that were left out for a missing value or a `sample_weight` of zero.

    `by_column` counts them by responsible column or argument. A row can count under several.
    """

    count: int = 0
    by_column: Mapping[str, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.count > 0

    def __add__(self, other: OmittedRows) -> OmittedRows:
        column_counts = Counter(self.by_column) + Counter(other.by_column)
        return OmittedRows(self.count + other.count, dict(column_counts.most_common()))

    def __str__(self) -> str:
        count_texts = [f"{name!r}: {row_count:,}" for name, row_count in self.by_column.items()]
        count_texts[5:] = ["..."] * (len(count_texts) > 5)
        suffix = f" ({', '.join(count_texts)})" if count_texts else ""
        return f"{self.count:,} row{'s' * (self.count != 1)} omitted{suffix}"


_NO_OMITTED_ROWS = OmittedRows()


@dataclass(frozen=True)
class Dataset:
    """Validated rows. Every array has one element per row of `features`."""

    features: Features
    y: FloatArray  # indices into `classes`, if there are any
    offset: FloatArray | None = None  # shape (rows,), or (rows, classes) for class probabilities
    clusters: IntArray | None = None  # codes; -1 for a missing label
    sample_weight: FloatArray | None = None
    exposure: FloatArray | None = None
    classes: tuple[Any, ...] | None = None
    omitted_rows: OmittedRows = _NO_OMITTED_ROWS

    def __len__(self) -> int:
        return len(self.y)

    @property
    def outcome(self) -> FloatArray:
        """`y` minus `offset`."""
        if self.offset is None:
            return self.y
        if self.offset.ndim == 2:
            raise ValueError(f"offset must have one number per row; got shape {self.offset.shape}")
        return self.y - self.offset

    def take(self, selection: IntArray | BoolArray | slice) -> Dataset:
        """Select rows. `classes` and `omitted_rows` are unchanged."""
        arrays = {name: array[selection] for name, array in self._get_arrays().items()}
        return replace(self, features=self.features.take(selection), **arrays)

    def copy(self) -> Dataset:
        """Return a dataset that shares no memory with the user's arrays and frames."""
        arrays = {name: array.copy() for name, array in self._get_arrays().items()}
        return replace(self, features=self.features.copy(), **arrays)

    def _get_arrays(self) -> dict[str, Any]:
        return {name: array for name in _ROW_ARRAYS if (array := getattr(self, name)) is not None}


def read_dataset(
    X: object,
    y: object,
    subject: str,
    *,
    schema: Schema | None = None,
    offset: object = None,
    clusters: object = None,
    sample_weight: object = None,
    exposure: object = None,
    classes: Sequence[Any] | None = None,
    outcome_name: str = "y",
) -> Dataset:
    """Read all rows; `require_complete_rows` then applies the policy for missing values.

    `subject` and `outcome_name` appear in error messages. A batch is read with the `schema` and
    `classes` of its reference; unseen categories and classes are appended. `classes=()` reads any
    `y` as labels. Without either, an outcome named "y" that holds labels is encoded as classes.
    """
    arguments = {
        "offset": offset,
        "clusters": clusters,
        "sample_weight": sample_weight,
        "exposure": exposure,
    }
    arguments = {name: value for name, value in arguments.items() if value is not None}
    if arguments or type(y) is not np.ndarray:
        check_index_alignment(subject, X=X, **{outcome_name: y}, **arguments)
    features = read_features(X, f"{subject}: X", schema)
    row_count, y_name = len(features), f"{subject}: {outcome_name}"
    if classes is None and schema is None and outcome_name == "y":
        if not isinstance(y, Sized) and (frame := wrap_frame(y, y_name)):
            y = frame.native  # a stream can be read only once
        classes = () if has_class_labels(y, y_name) else None
    if classes is None:
        outcome = convert_to_vector(y, y_name, row_count)
    else:
        outcome, classes = encode_classes(y, y_name, row_count, classes)
        if schema is None:
            classes = _add_offset_classes(classes, offset)
    arrays = {
        name: _read_argument(name, values, f"{subject}: {name}", row_count, classes or ())
        for name, values in arguments.items()
    }
    return Dataset(features, outcome, classes=classes, **arrays)


def require_complete_rows(
    dataset: Dataset, subject: str, nan_policy: NanPolicy, *, min_rows: int, outcome_name: str = "y"
) -> Dataset:
    """Apply `nan_policy`, drop rows of weight zero, and count dropped rows in `omitted_rows`.

    "raise" rejects any missing value, "indicator" any outside the features, and "omit" drops
    their rows. Infinity is always an error, as are fewer than `min_rows` remaining rows.
    """
    if not _is_complete(dataset, nan_policy):
        is_omitted = find_incomplete_rows(dataset, nan_policy)
        omitted_counts: Counter[str] = Counter()
        for name, description, is_missing in _iterate_missing(dataset, nan_policy):
            if nan_policy == "omit":
                key = outcome_name if description == "y" else name
                omitted_counts[key] += int(is_missing.sum())
            else:
                check_no_invalid_rows(
                    is_missing & ~is_omitted,
                    f"{subject}: {outcome_name if description == 'y' else description}",
                    "missing",
                    'fill them or pass nan_policy="omit"',
                )
        _check_no_infinity(dataset, subject, outcome_name)
        if is_omitted.any():
            omitted_counts["sample_weight"] += int(_find_zero_weights(dataset).sum())
            omitted_rows = dataset.omitted_rows + OmittedRows(int(is_omitted.sum()), omitted_counts)
            dataset = replace(dataset.take(~is_omitted), omitted_rows=omitted_rows)
    if len(dataset) < min_rows:
        detail = f"; {dataset.omitted_rows}" if dataset.omitted_rows else ""
        raise ValueError(
            f"{subject} needs at least {min_rows} complete rows; got {len(dataset)}{detail}"
        )
    return dataset


def find_incomplete_rows(dataset: Dataset, nan_policy: NanPolicy = "omit") -> BoolArray:
    """Return a mask of the rows that `require_complete_rows` drops under `nan_policy`."""
    is_omitted = _find_zero_weights(dataset)
    if nan_policy == "omit":
        for _, _, is_missing in _iterate_missing(dataset, nan_policy):
            is_omitted |= is_missing
    return is_omitted


def concatenate_datasets(datasets: Sequence[Dataset]) -> Dataset:
    """Stack datasets that were read against one reference. Their clusters remain distinct.

    Categories and classes are merged. An absent `offset` is 0, and an absent `sample_weight` 1.
    """
    parts = [dataset._get_arrays() for dataset in datasets]
    cluster_count = 0
    for part in parts:
        if (codes := part.get("clusters")) is not None:
            part["clusters"] = np.where(codes < 0, -1, codes + cluster_count)
            cluster_count += int(codes.max(initial=-1)) + 1
    arrays: dict[str, Any] = {}
    for name in _ROW_ARRAYS:
        if all(name not in part for part in parts):
            continue
        default = {"offset": 0.0, "sample_weight": 1.0}.get(name)
        if default is None and any(name not in part for part in parts):
            raise ValueError(f"{name}= must be given for all of the rows or for none")
        arrays[name] = np.concatenate(
            [part[name] if name in part else np.full(len(part["y"]), default) for part in parts]
        )
    classes = datasets[0].classes
    if any(dataset.classes != classes for dataset in datasets):
        part_classes = [dataset.classes or () for dataset in datasets]
        arrays["y"], classes = concatenate_codes([part["y"] for part in parts], part_classes)
    return Dataset(
        concatenate_features([dataset.features for dataset in datasets]),
        classes=classes,
        omitted_rows=sum(filter(None, (part.omitted_rows for part in datasets)), _NO_OMITTED_ROWS),
        **arrays,
    )


def check_matches_reference(dataset: Dataset, reference: Dataset, subject: str) -> None:
    """Raise if `dataset` lacks an argument that makes it comparable with `reference`."""
    check_offset(dataset, reference, subject)
    if dataset.offset is not None and reference.offset is not None:
        expected_shape = (len(dataset), *reference.offset.shape[1:])
        if dataset.offset.shape != expected_shape:
            raise ValueError(
                f"{subject}: offset must have the reference's columns, with shape "
                f"{expected_shape}; got {dataset.offset.shape}"
            )
    for name in ("clusters", "exposure"):
        if (getattr(dataset, name) is None) != (getattr(reference, name) is None):
            raise ValueError(f"{name}= must be given for both the reference and {subject}")


def check_offset(dataset: Dataset, reference: Dataset, subject: str) -> None:
    if dataset.offset is None and reference.offset is not None:
        raise ValueError(f"offset= must be given for {subject}, since the reference had one")


def _add_offset_classes(classes: tuple[Any, ...], offset: object) -> tuple[Any, ...]:
    """Append the classes that y lacks, if `offset` is a frame with a column named after each."""
    names = get_column_names(offset) or ()
    if not classes or not set(classes) < set(names):
        return classes
    return (*classes, *(name for name in names if name not in classes))


def _read_argument(
    name: str, values: object, subject: str, row_count: int, classes: Sequence[Any]
) -> Any:
    if name == "clusters":
        return encode_labels(values, subject, row_count)[0]
    array = convert_to_floats(values, subject)
    if name == "offset" and array.ndim == 2 and array.shape[1] > 1:
        check_length(subject, len(array), row_count)
        names = [str(column_name) for column_name in get_column_names(values) or ()]
        if classes and sorted(names) == sorted(map(str, classes)):
            return array[:, [names.index(str(label)) for label in classes]]
        return array
    array = convert_to_vector(array, subject, row_count)
    if name == "sample_weight":
        check_no_invalid_rows(array < 0, subject, "negative", "expected weights of at least 0")
    elif name == "exposure":
        check_no_invalid_rows(array <= 0, subject, "zero or negative", "expected values above 0")
    return array


def _is_complete(dataset: Dataset, nan_policy: NanPolicy) -> bool:
    """Return True if no row is invalid or omitted. False only calls for the full check."""
    features = dataset.features
    if nan_policy != "indicator" and features.schema.missing_codes:
        return False
    if not is_all_finite(features.values) and (
        nan_policy != "indicator" or np.isinf(features.values).any()
    ):
        return False
    return bool(
        all(map(is_all_finite, dataset._get_arrays().values()))
        and (dataset.clusters is None or (dataset.clusters >= 0).all())
        and (dataset.sample_weight is None or dataset.sample_weight.all())
    )


def _find_zero_weights(dataset: Dataset) -> BoolArray:
    weights = dataset.sample_weight
    return np.zeros(len(dataset), bool) if weights is None else np.equal(weights, 0)


def _iterate_missing(
    dataset: Dataset, nan_policy: NanPolicy
) -> Iterator[tuple[str, str, BoolArray]]:
    """Yield the name, description and missing mask of each column that `nan_policy` covers."""
    if nan_policy != "indicator":
        schema, is_missing = dataset.features.schema, dataset.features.find_missing()
        for index in np.flatnonzero(is_missing.any(axis=0)).tolist():
            yield schema.names[index], _describe_column(schema, index), is_missing[:, index]
    for name, array in dataset._get_arrays().items():
        is_missing = array < 0 if name == "clusters" else np.isnan(array)
        yield name, name, is_missing.any(axis=1) if array.ndim == 2 else is_missing


def _check_no_infinity(dataset: Dataset, subject: str, outcome_name: str) -> None:
    features = dataset.features
    arrays = {
        _describe_column(features.schema, index): features.values[:, index]
        for index in np.flatnonzero(np.isinf(features.values).any(axis=0))[:1].tolist()
    }
    for name, array in (arrays | dataset._get_arrays()).items():
        is_infinite = np.isinf(array).any(axis=1) if array.ndim == 2 else np.isinf(array)
        description = f"{subject}: {outcome_name if name == 'y' else name}"
        check_no_invalid_rows(is_infinite, description, "infinite", "correct or drop such rows")


def _describe_column(schema: Schema, index: int) -> str:
    return f"column {schema.names[index]!r}" if schema.backend else f"column {index} of X"
