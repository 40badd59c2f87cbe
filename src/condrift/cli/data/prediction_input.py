"""The file of rows to predict, and the output of their predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from msgspec import Struct

from condrift._formatting import format_number, format_value
from condrift._typing import BoolArray
from condrift.cli.formatting import format_count
from condrift.cli.output.result import DisplayTable
from condrift.cli.output.serialization import serialize_columns
from condrift.cli.output.writers import write_csv
from condrift.cli.readers.files import FileFormat
from condrift.cli.readers.table import Table, TableSchema

_MAX_PRINTED_ROWS = 10


class ModelColumns(Struct):
    """How a model's input file was read. A saved model has it as notes: never rename a field."""

    outcome: str = "y"
    offset: str | None = None
    exposure: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    index_base: float | None = None


@dataclass(frozen=True)
class PredictionResult:
    summary: str
    details: list[str]
    table: DisplayTable
    records: list[dict[str, Any]]
    json_fields: dict[str, Any]


class PredictionInput:
    """The rows to predict. They are read before the fit, so that an invalid file fails early."""

    def __init__(
        self,
        path: Path,
        file_format: FileFormat,
        categories: dict[str, Sequence[str] | None],
        columns: ModelColumns,
        *,
        log_offset: bool,
    ) -> None:
        """`categories` has each feature's labels in training, or None for a numeric feature."""
        names = {"offset": columns.offset, "exposure": columns.exposure}
        name_by_role = {role: name for role, name in names.items() if name}
        schema = TableSchema(categories, columns.date_format, columns.decimal)
        required_columns = [*categories, *name_by_role.values()]
        table = self.table = Table(path, required_columns, file_format, schema, all_columns=True)
        self._columns, self._X = columns, table.read_features(list(categories))
        self._is_usable = np.ones(len(table), dtype=np.bool_)
        self._row_arguments = {}
        for role, name in name_by_role.items():
            values, is_log = table.read_numbers(name), role == "offset" and log_offset
            is_valid = values > 0 if is_log or role == "exposure" else ~np.isnan(values)
            self._add_note(~is_valid, f"without a valid {name}: no prediction")
            self._is_usable &= is_valid
            self._row_arguments[role] = np.log(np.where(is_valid, values, 1)) if is_log else values
        if not self._is_usable.any():
            raise ValueError(f"no row of {table.name} can be predicted. {' '.join(table.notes)}")
        for feature in self._X:
            self._add_note(feature.is_null().to_numpy(), f"predicted with no {feature.name}")
            if (labels := categories[feature.name]) is not None:
                is_unseen = ~feature.cast(pl.String).is_in(labels).fill_null(True)
                self._add_note(is_unseen.to_numpy(), f"predicted with an unseen {feature.name}")

    def predict_rows(
        self,
        model: Any,
        coverage: float,
        output_path: Path | None,
        encode: Callable[[pl.DataFrame], Any] = lambda X: X,
    ) -> PredictionResult:
        """Predict with a transfer estimator, which takes `encode(X)`, and write `output_path`."""
        table, is_usable, outcome = self.table, self._is_usable, self._columns.outcome
        X = encode(self._X.filter(is_usable))
        summary = f"Predicted {outcome} for {format_count(int(is_usable.sum()), 'row')}."
        details, json_fields = [], {}
        if hasattr(model, "classes_"):
            values = _predict_classes(model, X)
        else:
            arguments = {role: column[is_usable] for role, column in self._row_arguments.items()}
            forecast = model.predict_forecast(X, coverage, **arguments)
            values = {"prediction": forecast.prediction, "low": forecast.low, "high": forecast.high}
            if model.log:
                values["mean"] = forecast.mean
            total = {
                "value": forecast.total,
                "low": forecast.total_low,
                "high": forecast.total_high,
            }
            json_fields = {"coverage": coverage, "total": total}
            value, low, high = map(format_number, total.values())
            summary += f" The total is {value} ({100 * coverage:g}% interval: {low} to {high})."
            if model.log:
                details.append("A row's prediction is its median; the total adds up the means.")
        values["extrapolated"] = model.find_extrapolated_rows(X)
        self._add_note(
            values["extrapolated"],
            "outside the training inputs, with less reliable predictions",
            is_usable,
        )
        if self._columns.index_base is not None:
            base_text = format_number(self._columns.index_base)
            details.append(f"Predictions are in the prices of index value {base_text}.")

        predictions = pl.DataFrame(
            {key: _convert_to_series(array) for key, array in values.items()}
        )
        if not is_usable.all():  # a null index selects a row of nulls
            indices = pl.Series(is_usable.cumsum() - 1).set(pl.Series(~is_usable), None)
            predictions = predictions.select(pl.all().gather(indices))
        if output_path:
            self._write_rows(output_path, predictions)
            details.append(f"Wrote {format_count(len(table), 'row')} to {output_path}.")
        records = predictions.insert_column(0, pl.Series("row", table.row_numbers)).to_dicts()
        preview_rows = [] if output_path else list(map(_format_record, records[:_MAX_PRINTED_ROWS]))
        legend = "--output writes all rows." * (len(records) > _MAX_PRINTED_ROWS)
        heading = f"Predictions for {table.name}"
        display_table = DisplayTable(preview_rows, predictions.columns[:-1], legend, heading)
        json_fields["predictions"] = records
        return PredictionResult(summary, details, display_table, records, json_fields)

    def check_output_columns(self) -> None:
        """Raise if the file has a column that the output would repeat."""
        prefix = f"predicted_{self._columns.outcome}"
        suffixes = ("low", "high", "mean", "extrapolated", "probability")
        reserved_prefixes = tuple(f"{prefix}_{suffix}" for suffix in suffixes)
        for name in self.table.header:
            if name == prefix or name.startswith(reserved_prefixes):
                raise ValueError(f"{self.table.name} already has a column {name!r}")

    def _write_rows(self, path: Path, predictions: pl.DataFrame) -> None:
        prefix = f"predicted_{self._columns.outcome}"
        header = [
            *self.table.header,
            prefix,
            *(f"{prefix}_{key}" for key in predictions.columns[1:]),
        ]
        write_csv(path, serialize_columns(header, [*self.table.get_raw_columns(), *predictions]))

    def _add_note(
        self, mask: BoolArray, text: str, selection: BoolArray | slice = slice(None)
    ) -> None:
        if row_count := int(mask.sum()):
            first_row = self.table.row_numbers[selection][mask.argmax()]
            self.table.add_note(
                f"{self.table.name}: {format_count(row_count, 'row')} {text} "
                f"(first at row {first_row})."
            )


def _predict_classes(model: Any, X: Any) -> dict[str, Any]:
    """The prediction of a 0/1 outcome is the probability of 1; of labels, the most probable."""
    probabilities, classes = model.predict_proba(X), model.classes_
    if classes.tolist() == [0, 1]:
        return {"prediction": probabilities[:, 1]}
    names = [f"probability_{label}" for label in classes]
    by_class = dict(zip(names, probabilities.T, strict=True))
    return {"prediction": classes[probabilities.argmax(axis=1)], **by_class}


def _convert_to_series(array: Any) -> pl.Series:
    return pl.Series(array.tolist() if array.dtype == object else array)


def _format_record(record: dict[str, Any]) -> dict[str, str]:
    return {key: "-" if value is None else format_value(value) for key, value in record.items()}
