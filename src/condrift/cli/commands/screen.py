"""`condrift screen`: which groups have the target's conditional distribution."""

import re
from argparse import ArgumentParser
from collections import defaultdict
from dataclasses import dataclass

from condrift.cli.commands.base import Command
from condrift.cli.formatting import (
    format_count,
    format_list,
    format_pvalue,
    format_score,
    format_shift_cells,
    translate_reason,
)
from condrift.cli.options import (
    EXAMPLE_COLUMNS,
    DriftOptions,
    add_data_arguments,
    add_drift_arguments,
    add_independent_argument,
    add_target_arguments,
)
from condrift.cli.output.result import CommandResult, DisplayTable, FigureSpec
lazy import condrift.plot as plot
lazy from condrift import CDD, Batch, Screening
lazy from condrift.cli.data.dataset import Dataset
lazy from condrift.cli.data.loading import load_target_and_sources
lazy from condrift.cli.data.reference import add_tolerance_note, fit_reference, screen_sources
lazy from condrift.cli.explanations import (
    build_residual_figure,
    describe_influential_rows,
    describe_omitted_rows,
    translate_notes,
)

_MAX_BATCH_NOTES = 6
_VERDICT_LABELS = {
    "no_drift": "same pattern",
    "input_shift": "same pattern, other inputs",
    "level_shift": "other level",
    "conditional_drift": "other pattern",
    "inconclusive": "cannot tell",
    "failed": "not tested",
}
_REJECTION_HEADINGS = {
    "level_shift": "Higher or lower, with no other difference found",
    "conditional_drift": "A different pattern",
    "inconclusive": "Too little evidence to tell",
    "failed": "Could not be tested",
    "no_drift": "Undecided",
    "input_shift": "Undecided",
}


@dataclass(frozen=True, kw_only=True)
class ScreenOptions(DriftOptions):
    target: str
    correction: str = "bh"
    published: bool = False
    workers: int | None = None


def add_arguments(parser: ArgumentParser) -> None:
    add_target_arguments(parser)
    add_arg = parser.add_argument_group("screening").add_argument
    add_arg(
        "--correction",
        choices=("bh", "holm"),
        help="the multiple-testing correction (default: bh, Benjamini-Hochberg)",
    )
    add_arg(
        "--published", action="store_true", help="the paper's test, which rejects input shift too"
    )
    add_arg(
        "--workers",
        metavar="N",
        type=int,
        help="processors to use; -1 for all (default: up to 4 for large groups, otherwise 1)",
    )
    add_drift_arguments(parser)
    add_independent_argument(parser)
    add_data_arguments(parser)


def run_screen(options: ScreenOptions) -> CommandResult:
    name, dataset, is_target = load_target_and_sources(options, options.target)
    dataset = dataset if options.independent else dataset.cluster_by_day()
    target, sources = dataset.select_rows(is_target), dataset.select_rows(~is_target)
    cdd = fit_reference(options, target, published=options.published)
    screening = screen_sources(cdd, sources, options.seed, options.correction, options.workers)
    add_tolerance_note(cdd, target, [batch.tolerance for batch in screening])
    batches = screening.sort_for_display()
    shows_required_rows = any(batch.required_rows for batch in batches)
    table = DisplayTable(
        [_format_row(batch, options.log, shows_required_rows) for batch in batches],
        numeric_columns=("rows", "score", "p", "adjusted p", "shift", "interval", "rows needed"),
        legend=(
            f"Shift: {_describe_shift(cdd)} against {name}'s for the same features, with its "
            f"{100 * (1 - options.alpha):g}% interval. Score: lower is more alike. A group is used "
            "when it shows no drift in a test that could have detected it, or its drift is within "
            f"tolerance.{' Rows needed: on each side, to decide.' * shows_required_rows}"
        ),
        row_comments=[translate_reason(batch.reason, options.log) for batch in batches],
    )
    records = screening.to_records()
    invalid_counts = dataset.count_invalid_rows_by_group()
    for record in records:
        record["omitted_rows"] += invalid_counts[record["name"]]
        record["influential_row_numbers"] = sources.get_row_numbers(record.pop("influential_rows"))
    return CommandResult(
        title=f"Screening of {dataset.table.name} by {options.by}, against {name}",
        decision=_format_decision(screening, name, len(target)),
        details=[
            *_describe_rejections(screening, name, target),
            *_describe_batch_notes(screening, sources),
        ],
        tables=[table],
        notes=dataset.notes,
        json_fields={
            "target": name,
            "target_rows": len(target),
            "required_target_rows": screening.required_target_rows,
            "outcome_type": cdd.outcome_type_,
            "alpha": options.alpha,
            "tolerance": cdd.options.tolerance,
            "tolerance_unit": cdd.options.tolerance_unit,
            "correction": options.correction,
            "batches": records,
        },
        csv_records=records,
        figures=_build_figures(cdd, screening, sources, options.seed) if options.report else (),
    )


def _describe_shift(cdd: CDD) -> str:
    if cdd.outcome_type_ == "multiclass":
        return "the rate of the class that differs most clearly"
    return f"the rate of {cdd.classes_[-1]!r}" if cdd.classes_ else "the outcome"


def _format_decision(screening: Screening, target_name: str, target_row_count: int) -> str:
    accepted_batches = [batch for batch in screening if batch.accepted]
    if not accepted_batches:
        return f"No other group is shown to be like {target_name} ({len(screening):,} screened)."
    added_rows = format_count(sum(batch.rows for batch in accepted_batches), "row")
    return (
        f"Pool {target_name} with {format_list([batch.name for batch in accepted_batches])}: "
        f"{len(accepted_batches):,} of {format_count(len(screening), 'group')}, which add "
        f"{added_rows} to its {target_row_count:,}."
    )


def _describe_rejections(screening: Screening, target_name: str, target: Dataset) -> list[str]:
    """Return one sentence for each reason for which batches were not accepted."""
    batches_by_heading = defaultdict(list)
    for batch in screening.sort_for_display():
        if not batch.accepted:
            batches_by_heading[_REJECTION_HEADINGS[batch.verdict]].append(batch)
    sentences, required_rows = [], screening.required_target_rows
    if required_rows:
        sentences.append(
            f"{target_name} has too few rows to show that any group is like it: {len(target):,}, "
            f"where about {required_rows:,} are needed. 'condrift transfer' can use the other "
            "groups without that evidence."
        )
    for heading, batches in batches_by_heading.items():
        first_batch, *other_batches = batches
        sentence = f"{heading}: {format_list([batch.name for batch in batches])}."
        is_explained = required_rows and first_batch.verdict == "inconclusive"
        if first_batch.verdict == "level_shift" and not required_rows:
            sentence += " 'condrift transfer' can still use such groups."
        elif first_batch.verdict not in ("conditional_drift", "level_shift") and not is_explained:
            reason = translate_reason(first_batch.reason, target.log)
            sentence += f" For {first_batch.name}: {reason}" if other_batches else f" {reason}"
        sentences.append(sentence)
    return sentences


def _describe_batch_notes(screening: Screening, sources: Dataset) -> list[str]:
    """Return each batch's omitted and influential rows, and other notes once for all batches."""
    sentences, notes_by_template = [], defaultdict(list)
    invalid_counts = sources.count_invalid_rows_by_group()
    for batch in screening:
        sentences += describe_omitted_rows(batch.name, invalid_counts[batch.name], batch.rows)
        sentences += describe_influential_rows(batch.name, sources, batch.influential_rows)
        for note in translate_notes(batch.notes):
            notes_by_template[re.sub(r"\d[\d,]*", "", note)].append((batch.name, note))
    for (name, note), *other_notes in notes_by_template.values():
        other_names = format_list([other_name for other_name, _ in other_notes])
        sentences.append(f"{name}: {note}" + f" Likewise {other_names}." * bool(other_notes))
    if (hidden_count := len(sentences) - _MAX_BATCH_NOTES) > 0:
        sentences[_MAX_BATCH_NOTES:] = [f"--json and --csv have {hidden_count:,} more such notes."]
    return sentences


def _format_row(batch: Batch, log: bool, shows_required_rows: bool) -> dict[str, str]:
    is_tolerated = batch.accepted and batch.verdict not in ("no_drift", "input_shift")
    row = {
        "group": str(batch.name),
        "rows": f"{batch.rows:,}",
        "use": "yes" if batch.accepted else "no",
        "finding": "within tolerance" if is_tolerated else _VERDICT_LABELS[batch.verdict],
        **format_shift_cells(batch.mean_shift, batch.mean_shift_low, batch.mean_shift_high, log),
        "score": format_score(batch.score),
        "p": format_pvalue(batch.pvalue) if batch.has_score else "-",
        "adjusted p": format_pvalue(batch.adjusted_pvalue) if batch.has_score else "-",
    }
    if shows_required_rows:
        row["rows needed"] = f"{batch.required_rows:,}" if batch.required_rows else "-"
    return row


def _build_figures(cdd: CDD, screening: Screening, sources: Dataset, seed: int) -> list[FigureSpec]:
    scored_batches = [batch for batch in screening if batch.has_score]
    if not scored_batches:
        return []
    name = scored_batches[-1].name
    worst_batch = sources.select_rows((sources.groups == name).to_numpy())
    return [
        FigureSpec(
            "The groups, from the most like the target to the least.",
            lambda ax: plot.ranked_batches(screening, ax=ax),
            height=1.4 + 0.24 * min(len(scored_batches), 30),
        ),
        FigureSpec(
            "A group far to the right has other inputs, which does no harm. A group high up "
            "has other outcomes for the same inputs.",
            lambda ax: plot.conditional_against_inputs(screening, ax=ax),
        ),
        build_residual_figure(cdd, worst_batch, f"{name}, the least alike, against the target."),
        FigureSpec(
            f"The test statistic of {name}, beside its null distribution.",
            lambda ax: plot.null_distribution(
                cdd.test(worst_batch.X, worst_batch.y, **worst_batch.row_arguments, rng=seed), ax=ax
            ),
            height=2.8,
        ),
    ]


COMMAND = Command(
    name="screen",
    summary="Rank groups of rows by how closely they follow a target group's pattern.",
    example=f"{EXAMPLE_COLUMNS} --by region --target Home --tolerance 5% --report screening.html",
    options_type=ScreenOptions,
    add_arguments=add_arguments,
    run=run_screen,
    allows_lazy_imports=True,
)
