"""`Monitor`."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from condrift._formatting import Tabular, convert_to_json_value
from condrift._stats.seeding import derive_seed
from condrift._typing import FloatArray, Seed, Table
from condrift._validation.arrays import convert_to_floats
from condrift._validation.dataset import (
    check_matches_reference,
    read_dataset,
    require_complete_rows,
)
from condrift._validation.encoding import read_features
from condrift._validation.parameters import check_flag, check_integer, check_number, resolve_seed
from condrift.conditional import CDD, copy_fitted_cdd, resolve_batch_type
from condrift.decisions.monitoring.assessment import Settings, add_input_test, add_loss_split
from condrift.decisions.monitoring.corrections import apply_correction, format_correction
from condrift.decisions.monitoring.reference import Reference
from condrift.decisions.monitoring.results import Advice, get_field_values
from condrift.decisions.monitoring.single_rows import convert_single_row, convert_single_value
from condrift.decisions.monitoring.state import State, Update
from condrift.decisions.monitoring.window import StreamBatch

MAX_HISTORY = 100_000
MAX_BUFFER_ROWS = 1000
MIN_ALPHA = 1e-9


class Monitor(Tabular):
    """Advise on each batch of a stream: keep the model, correct it, retrain it, or collect more.

    Parameters
    ----------
    cdd
        A fitted test, whose rows are the reference. With `prefit=True` it has a deployed model,
        whose loss is then monitored even on inputs that the reference lacks. Drift within the
        test's tolerance calls for no change.
    alpha
        Bound on the probability that a stream without drift ever calls for a change. By default,
        that of `cdd`.
    max_history
        The number of `Advice` records to retain.
    max_replay
        The number of latest batches that can be revised. Their rows are retained, up to 250,000.
    buffer_rows
        Single rows are tested once this many have arrived.
    split_loss
        Estimate `Advice.expected_loss` and the two parts of the loss. No action depends on them,
        and they take about half the time of an update.

    References
    ----------
    Lan and DeMets (1983), Discrete sequential boundaries for clinical trials, Biometrika 70(3).
    """

    _row_type = Advice
    _state: State

    def __init__(
        self,
        cdd: CDD,
        *,
        alpha: float | None = None,
        max_history: int = 10_000,
        max_replay: int = 60,
        buffer_rows: int = 10,
        split_loss: bool = True,
    ) -> None:
        reference = Reference(cdd)
        settings = Settings(
            check_number("alpha", cdd.options.alpha if alpha is None else alpha, MIN_ALPHA, 1),
            check_integer("max_history", max_history, 1, MAX_HISTORY),
            check_integer("max_replay", max_replay, 1, MAX_HISTORY),
            check_integer("buffer_rows", buffer_rows, 1, MAX_BUFFER_ROWS),
            check_flag("split_loss", split_loss),
        )
        self.__setstate__(State(reference, settings))

    @property
    def cdd(self) -> CDD:
        return copy_fitted_cdd(self._state.reference.cdd)

    @property
    def alpha(self) -> float:
        return self._state.settings.alpha

    @property
    def offset(self) -> float:
        """The mean amount that `adjust_predictions` adds; exact for a continuous outcome."""
        return self._state.progress.correction.offset

    @property
    def link_shift(self) -> tuple[float, ...]:
        """The correction on the link scale: one value, or one per class; empty if there is none."""
        return self._state.progress.correction.link_shift

    @property
    def history(self) -> tuple[Advice, ...]:
        return self._state.history

    @property
    def revisable(self) -> tuple[str, ...]:
        """The names of the latest batches, which `update` can replace and `roll_back` remove."""
        return tuple(entry.update.content.name for entry in self._state.journal)

    def update(
        self,
        X: Table,
        y: ArrayLike | None = None,
        name: object = None,
        *,
        offset: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        rng: Seed = None,
    ) -> Advice:
        """Add or revise a batch, and return the advice on it.

        Parameters
        ----------
        X : (rows, columns), or one row
        y : (rows,), optional
            Without outcomes, only the input shift and the expected loss are measured. Send the
            batch again under the same name when they are known.
        name
            By default, the batch's number. Repeating a batch changes nothing. Other rows under a
            known name replace that batch, and all later batches are assessed again.
        offset, clusters, sample_weight, exposure : (rows,), optional
            As in `CDD.test`. Pass the model's predictions without the monitor's correction.

        Raises
        ------
        ValueError
            If the rows are invalid, or `name` is in `history` but no longer in `revisable`.
        """
        arguments = {
            "y": y,
            "offset": offset,
            "clusters": clusters,
            "sample_weight": sample_weight,
            "exposure": exposure,
        }
        with self._get_lock():
            state = self._state
            table = convert_single_row(X, state.reference.cdd.schema)
            if table is not None or np.isscalar(y):
                X = X if table is None else table
                arguments = {key: convert_single_value(value) for key, value in arguments.items()}
            label = _generate_name(state) if name is None else str(name)
            read_update = _read_pending_update if y is None else _read_update
            seed = derive_seed(resolve_seed(rng), label)
            update = read_update(state, X, arguments, label, seed)

            index = state.find_name_index(label)
            if index is None:
                if name is None and (original_advice := state.find_copy(update)):
                    return original_advice
                self._state, index = state.append_update(update), -1
            elif state.digests[index] != update.digest and (
                y is not None or state.digests[index].inputs != update.digest.inputs
            ):
                self._state = state.revise_batch(index, update)
            return self._state.history[index]

    def adjust_predictions(self, predictions: ArrayLike) -> FloatArray:
        """Return the model's predictions with the correction in force.

        The correction adds to a continuous outcome, multiplies a count, and multiplies the odds of
        each class.

        Parameters
        ----------
        predictions : (rows,) or (rows, classes)
            Means or probabilities. The result has the same shape.
        """
        state = self._state
        reference, outcome_type = state.reference, state.reference.outcome_type
        is_scalar = np.ndim(predictions) == 0
        values = convert_to_floats(np.atleast_1d(predictions), "predictions")
        output_count = reference.predictions.shape[1]
        has_both_classes = outcome_type == "binary" and values.shape[1:] == (2,)
        if output_count > 1 and values.shape[-1] != output_count:
            raise ValueError(
                f"predictions must have one column for each of the {output_count} classes; got "
                f"shape {values.shape}"
            )
        if reference.has_classes and ((values < 0) | (values > 1)).any():
            raise ValueError("predictions must be probabilities from 0 to 1")
        outputs = values[:, 1:] if has_both_classes else values.reshape(-1, output_count)
        outputs = np.array(apply_correction(state.progress.correction, outputs, outcome_type))
        if has_both_classes:
            return np.hstack([1 - outputs, outputs])
        return outputs.reshape(() if is_scalar else values.shape)[()]

    def roll_back(self, name: object) -> None:
        """Remove the batch `name` and all later ones, as if they had never been sent."""
        with self._get_lock():
            index = self._state.find_name_index(str(name))
            if index is None:
                raise ValueError(f"the history has no batch named {str(name)!r}")
            self._state = self._state.roll_back(index)

    def replace_reference(self, cdd: CDD) -> None:
        """Continue against the newly fitted `cdd`, as after retraining.

        The correction and the recent batches are dropped. The history and the false-alarm budget
        continue, and the latest batches without outcomes can still be completed.
        """
        reference = Reference(cdd)
        with self._get_lock():
            self._state = self._state.replace_reference(reference)

    def to_dict(self) -> dict[str, Any]:
        """Return the correction and the history as strict JSON values."""
        names = ("alpha", "offset", "link_shift", "history")
        return {name: convert_to_json_value(getattr(self, name)) for name in names}

    def __getstate__(self) -> State:
        return self._state

    def __setstate__(self, state: State) -> None:
        self._state = state
        self._locks: dict[int, threading.Lock] = {}

    def _get_lock(self) -> threading.Lock:
        """Return this process's lock. A forked child may have inherited a held one."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _get_rows(self) -> Sequence[Advice]:
        """Return the history with `carriers` as text, which every frame library can hold."""
        records = []
        for advice in self.history:
            carriers = "; ".join(carrier.name for carrier in advice.carriers)
            values: dict[str, Any] = get_field_values(advice) | {"carriers": carriers}
            records.append(Advice(**values))
        return records

    def _format_summary(self) -> str:
        state = self._state
        correction = format_correction(state.progress.correction, state.reference.outcome_type)
        return f"Monitor: {state.batch_count:,} batches seen; {correction}"

    def _get_display_records(self) -> list[dict[str, object]]:
        return [
            {
                "batch": advice.name,
                "rows": advice.rows,
                "loss": advice.loss,
                "drift": advice.drift_loss,
                "inputs": advice.input_shift_loss,
                "bias": advice.bias,
                "p": advice.pvalue,
                "action": advice.action,
                "offset": advice.offset,
                "reason": advice.reason,
            }
            for advice in self.history
        ]


def _generate_name(state: State) -> str:
    """Return the next batch's number, or a larger one if a batch has that name already."""
    batch_number = state.batch_count + 1
    while state.find_name_index(str(batch_number)) is not None:
        batch_number += 1
    return str(batch_number)


def _read_update(state: State, X: Table, arguments: dict[str, Any], name: str, seed: int) -> Update:
    reference = state.reference
    cdd, subject = reference.cdd, f"batch {name!r}"
    dataset = cdd.read_batch(X, subject=subject, **arguments)
    check_matches_reference(dataset, reference.dataset, subject)
    dataset = require_complete_rows(dataset, subject, cdd.options.nan_policy, min_rows=1).copy()
    # An invalid buffered row must raise now, and not in every later window.
    resolve_batch_type(dataset, reference.dataset, cdd.outcome_type_, cdd.options, subject)
    batch = StreamBatch(name, dataset, reference.predict_means(dataset))
    return Update(batch, reference.compute_digest(dataset), seed)


def _read_pending_update(
    state: State, X: Table, arguments: dict[str, Any], name: str, seed: int
) -> Update:
    """Return the update of a batch without outcomes, whose advice is final until they arrive."""
    reference, cdd = state.reference, state.reference.cdd
    subject, schema = f"batch {name!r}", cdd.schema
    row_count = len(read_features(X, f"{subject}: X", schema))
    row_arguments = {key: arguments[key] for key in ("clusters", "sample_weight", "exposure")}
    dataset = read_dataset(X, np.zeros(row_count), subject, schema=schema, **row_arguments)
    advice = Advice(name, row_count, "collect_more", "the outcomes are pending", assessed=False)
    advice = replace(advice, reference_loss=reference.loss)
    if state.settings.split_loss:
        advice = add_loss_split(advice, dataset, reference, seed)
    result = cdd.test_inputs(X, clusters=arguments["clusters"], rng=seed) if row_count > 1 else None
    advice = add_input_test(advice, result, reference)
    return Update(advice, reference.compute_digest(dataset, has_outcomes=False), seed)
