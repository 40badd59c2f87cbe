"""Selection of a reference and a batch from one file or two."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from condrift.cli.data.dataset import Dataset
from condrift.cli.data.loading import load_dataset
from condrift.cli.formatting import format_count
from condrift.cli.options import DataOptions
from condrift.cli.readers.header import MissingColumnError
from condrift.cli.readers.table import TableSchema

_OUTCOME_ROLES = ("y", "offset")


@dataclass(frozen=True)
class Sample:
    name: str
    dataset: Dataset
    invalid_row_count: int  # rows of the sample that are not in `dataset`

    def select_labeled_rows(self) -> Dataset:
        """Return the rows that have an outcome and any prediction, and count the others."""
        dataset = self.dataset
        y = dataset.y
        is_missing = np.equal(y, np.array(None)) if y.dtype == object else np.isnan(y)
        if "offset" in dataset.columns:
            is_missing |= np.isnan(dataset.columns["offset"]).reshape(len(y), -1).any(axis=1)
        if is_missing.any() and not is_missing.all():
            [first_row] = dataset.get_row_numbers([int(is_missing.argmax())])
            dataset.notes.append(
                f"Left out {format_count(int(is_missing.sum()), 'row')} of {self.name} with no "
                f"outcome or prediction from the test of drift (first at row {first_row})."
            )
        return dataset.select_rows(~is_missing)


def load_reference_and_batch(
    options: DataOptions,
    batch_file: Path | None,
    reference_value: str | None,
    batch_value: str | None,
) -> tuple[Sample, Sample]:
    """Return the labeled reference, and the batch with its unlabeled rows. They share their notes.

    Each value is a group or a date range. None selects a whole file, or the rest of the one file.
    """
    reference_rows = batch_rows = load_dataset(options, optional_roles=_OUTCOME_ROLES)
    notes = reference_rows.notes
    if batch_file:
        schema = reference_rows.table.get_schema(reference_rows.X)
        batch_rows = _load_batch_file(replace(options, file=batch_file), schema)
        notes[0] = f"{reference_rows.table.name}: {notes[0]}"
        name = batch_rows.table.name
        notes += [note if note.startswith(name) else f"{name}: {note}" for note in batch_rows.notes]
        batch_rows.table.notes = notes

    reference = _select_sample(reference_rows, "--reference", reference_value, options.date)
    batch = _select_sample(batch_rows, "--batch", batch_value, options.date)
    if not batch_file:
        indices = [sample.dataset.columns["table_index"] for sample in (batch, reference)]
        is_shared = np.isin(*indices)
        if batch_value and is_shared.any():
            raise ValueError("--reference and --batch share rows; they must be disjoint")
        if is_shared.all():
            raise ValueError("--reference selects all rows, which leaves none for the batch")
        if not batch_value:
            batch = Sample(
                f"the rest of {batch.name}",
                batch.dataset.select_rows(~is_shared),
                batch.invalid_row_count - reference.invalid_row_count,
            )

    reference = replace(reference, dataset=reference.select_labeled_rows())
    if not len(reference.dataset):
        raise ValueError(f"the reference, {reference.name}, has no row with an outcome")
    index_base = options.index_base or reference.dataset.get_latest_index_value()

    def prepare_sample(sample: Sample) -> Sample:
        dataset = sample.dataset.deflate_outcome(index_base)
        return replace(sample, dataset=dataset if options.independent else dataset.cluster_by_day())

    return prepare_sample(reference), prepare_sample(batch)


def _select_sample(
    dataset: Dataset, flag: str, value: str | None, date_column: str | None
) -> Sample:
    if value is None:
        return Sample(dataset.table.name, dataset, len(dataset.invalid_indices))
    name, mask = dataset.find_sample(flag, value)
    return Sample(name, dataset.select_rows(mask), dataset.count_invalid_rows(value, date_column))


def _load_batch_file(options: DataOptions, schema: TableSchema) -> Dataset:
    """Load the file, without outcomes if it has no outcome column."""
    try:
        return load_dataset(options, schema, _OUTCOME_ROLES)
    except MissingColumnError as error:
        if options.outcome not in error.columns:
            raise
        without_model = replace(options, predictions=None, probabilities={})
        dataset = load_dataset(without_model, schema, has_outcome=False)
        dataset.notes.append(str(error))
        return dataset
