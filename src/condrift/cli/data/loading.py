"""Loading of a dataset from the input file. Every excluded row is counted in the notes."""

from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from condrift._typing import BoolArray, FloatArray
from condrift.cli.column_names import normalize_label
from condrift.cli.data.dataset import Dataset
from condrift.cli.data.price_index import load_index_values
from condrift.cli.formatting import format_count, format_list
from condrift.cli.options import DataOptions
from condrift.cli.readers.files import FileFormat
from condrift.cli.readers.table import Table, TableSchema

_MAX_INFERRED_CLASSES = 30  # more distinct texts suggest misread numbers, or the wrong column


def load_dataset(
    options: DataOptions,
    schema: TableSchema | None = None,
    optional_roles: Collection[str] = (),
    *,
    has_outcome: bool = True,
) -> Dataset:
    """Read `options.file`. A `schema` makes its columns match those of an earlier file.

    Rows with missing features are kept. So are rows with missing values in `optional_roles`, such
    as "y"; the value is then NaN, or None for a class. Without `has_outcome`, it is NaN throughout.
    """
    names = {
        "y": options.outcome if has_outcome else None,
        "offset": options.predictions,
        "group": options.by,
        "date": options.date,
        "clusters": options.clusters,
        "sample_weight": options.weights,
        "exposure": options.exposure,
        "index": None if options.index_file else options.index,
    }
    name_by_role = {role: name for role, name in names.items() if name}
    required_columns = [*name_by_role.values(), *options.features, *options.probabilities.values()]
    required_columns += [column for column, _ in options.where]
    table = Table(options.file, required_columns, FileFormat.from_options(options), schema)
    if options.by:
        table.fill_merged_labels(options.by)

    X = table.read_features(options.features, options.categorical)
    y, classes = _read_outcome(options, table) if has_outcome else (np.full(len(table), np.nan), [])
    columns: dict[str, Any] = {"y": y}
    columns |= {r: _read_role(table, r, name) for r, name in name_by_role.items() if r != "y"}
    if options.probabilities:
        columns["offset"] = _read_probabilities(options, table, classes)
        name_by_role["offset"] = "probability"
    if options.index_file:
        columns["index"] = load_index_values(options, columns["date"], table.notes)

    is_selected, is_usable = _find_usable_rows(
        options, table, columns, name_by_role, optional_roles
    )
    if classes:
        codes = np.nan_to_num(y, nan=-1).astype(np.intp)
        columns["y"] = np.array([*classes, None], dtype=object)[codes]
    columns["table_index"] = np.arange(len(table))
    invalid_indices = np.flatnonzero(is_selected & ~is_usable)
    dataset = Dataset(table, X, columns, options.log, options.by, invalid_indices)
    dataset = dataset if is_usable.all() else dataset.select_rows(is_usable)
    if options.log:
        roles = dataset.columns.keys() & {"y", "offset"}
        dataset = dataset.assign_columns(**{role: np.log(dataset.columns[role]) for role in roles})
    table.notes[:0] = _describe_dataset(dataset, options, classes, has_outcome)
    return dataset


def load_target_and_sources(options: DataOptions, target: str) -> tuple[str, Dataset, BoolArray]:
    """Return the file's spelling of `target`, the deflated dataset and the target's row mask."""
    dataset = load_dataset(options)
    name, is_target = dataset.find_group(target)
    if is_target.all():
        raise ValueError(f"column {options.by!r} has no group but {name!r} to compare it with")
    index_base = options.index_base or dataset.select_rows(is_target).get_latest_index_value()
    return name, dataset.deflate_outcome(index_base), is_target


def _read_outcome(options: DataOptions, table: Table) -> tuple[FloatArray, list[str]]:
    """Return the outcome and no classes, or its class codes and the sorted classes."""
    outcome_type = options.outcome_type
    if options.log or options.index:
        outcome_type = "continuous"
    elif options.probabilities:
        outcome_type = "multiclass"
    outcome = table.read_outcome(options.outcome, outcome_type)
    classes = outcome.dtype.categories.to_list() if isinstance(outcome.dtype, pl.Enum) else []
    subject = f"{table.name}: column {options.outcome!r}"
    if outcome_type == "auto" and len(classes) > _MAX_INFERRED_CLASSES:
        raise ValueError(
            f"{subject} is not numbers, and has {len(classes):,} distinct texts such as "
            f"{classes[0]!r}. If they are classes, pass --outcome-type multiclass."
        )
    if len(classes) > 2 and (outcome_type == "binary" or options.predictions):
        raise ValueError(
            f"{subject} has the classes {format_list(classes)}; --outcome-type binary and "
            "--predictions require two. Pass --probabilities for a model of more classes."
        )
    if classes and options.exposure:
        raise ValueError(f"{subject} holds classes; --exposure requires counts or amounts")
    values = _convert_to_floats(outcome)
    if outcome_type == "count" and (is_negative := values < 0).any():
        row_number = table.row_numbers[is_negative.argmax()]
        raise ValueError(f"{subject}, row {row_number}: a count cannot be negative")
    return values, classes


def _read_role(table: Table, role: str, name: str) -> Any:
    """Return a NumPy array in which a missing value is NaN or NaT. Labels become codes."""
    if role == "date":
        return table.read_dates(name)
    if role in ("group", "clusters"):
        return _convert_to_floats(table.read_labels(name))
    return table.read_numbers(name)


def _convert_to_floats(values: pl.Series) -> FloatArray:
    return values.to_physical().cast(pl.Float64).to_numpy()


def _read_probabilities(options: DataOptions, table: Table, classes: list[str]) -> FloatArray:
    """Return an array of shape (rows, classes)."""
    name_by_key = {normalize_label(label): name for label, name in options.probabilities.items()}
    keys = [normalize_label(label) for label in classes]
    if name_by_key.keys() != set(keys):
        raise ValueError(
            f"--probabilities names the classes {format_list(list(options.probabilities))}, "
            f"but column {options.outcome!r} has {format_list(classes)}"
        )
    return np.column_stack([table.read_numbers(name_by_key[key]) for key in keys])


def _find_usable_rows(
    options: DataOptions,
    table: Table,
    columns: dict[str, Any],
    name_by_role: dict[str, str],
    optional_roles: Collection[str],
) -> tuple[BoolArray, BoolArray]:
    """Return the rows that the filters select, and those of them that are usable.

    Each other row is counted in the notes under its first cause.
    """
    filters = {"not chosen by --where": ~table.match_conditions(options.where)}
    if options.during:
        dates = columns["date"]
        filters["outside --during"] = ~options.during.contains_dates(dates) & ~np.isnat(dates)
    defects = {
        f"with no {name}": np.isnan(columns[role]).reshape(len(table), -1).any(axis=1)
        for role, name in name_by_role.items()
        if role not in optional_roles
    }
    if "index" in columns:
        defects["with no positive index value"] = ~(columns["index"] > 0)
    for role in ("sample_weight", "exposure", *(("y", "offset") if options.log else ())):
        if role in name_by_role:
            reason = ", and has no logarithm" if role in ("y", "offset") else ""
            defects[f"whose {name_by_role[role]} is zero or less{reason}"] = columns[role] <= 0

    is_usable = np.ones(len(table), dtype=np.bool_)
    for cause, has_cause in (filters | defects).items():
        is_excluded = is_usable & has_cause
        if excluded_count := int(is_excluded.sum()):
            first_row = table.row_numbers[is_excluded.argmax()]
            location = f" (first at row {first_row})" if cause in defects else ""
            table.add_note(f"Left out {format_count(excluded_count, 'row')} {cause}{location}.")
        is_usable &= ~is_excluded
    if not is_usable.any():
        raise ValueError(f"no row of {table.name} is left to use. {' '.join(table.notes)}")
    is_selected = np.logical_not(np.any([*filters.values()], axis=0))
    if options.by and (is_selected != is_usable).any():
        groups = table.read_labels(options.by)
        before, after = (set(groups.filter(mask).unique()) for mask in (is_selected, is_usable))
        if empty_groups := sorted(before - after - {None}):
            table.add_note(f"That leaves no row of {format_list(empty_groups)}.")
    return is_selected, is_usable


def _describe_dataset(
    dataset: Dataset, options: DataOptions, classes: list[str], has_outcome: bool
) -> list[str]:
    feature_texts = [
        f"{feature.name} ({format_count(feature.n_unique() - feature.has_nulls(), 'label')})"
        if feature.dtype == pl.Enum
        else feature.name
        for feature in dataset.X
    ]
    kept_text = f", and kept {len(dataset):,}" if len(dataset) < len(dataset.table) else ""
    outcome = f"log of {options.outcome}" if dataset.log else options.outcome
    outcome += f" (classes {format_list(classes)})" if classes else ""
    outcome += f" per unit of {options.exposure}" if options.exposure else ""
    notes = [
        f"Read {format_count(len(dataset.table), 'row')}{kept_text}. "
        f"Outcome: {outcome if has_outcome else 'none'}. Features: {', '.join(feature_texts)}."
    ]
    if len(classes) == 2 and options.predictions:
        notes.append(f"{options.predictions} is taken as the probability of {classes[1]!r}.")
    if missing_texts := [f"{x.name} ({x.null_count():,})" for x in dataset.X if x.has_nulls()]:
        notes.append(f"Kept the rows with missing values in {format_list(missing_texts)}.")
    return notes
