"""`condrift demo`: three simulated batches against a reference, under both tests."""

from argparse import ArgumentParser
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

lazy import numpy as np
lazy from matplotlib.axes import Axes

from condrift.cli.commands.base import Command
from condrift.cli.formatting import format_score
from condrift.cli.options import CSV_OUTPUT_FILE, OutputOptions
from condrift.cli.output.result import CommandResult, DisplayTable, FigureSpec
from condrift.cli.output.serialization import serialize_csv
from condrift.cli.output.writers import write_csv
lazy import condrift.plot as plot
lazy from condrift import CDD, CDDResult
lazy from condrift.datasets import Change, Costs, simulated_costs, simulated_regions

_SCENARIOS: dict[str, tuple[Change, str]] = {
    "unchanged": ("none", "nothing"),
    "input shift": ("input_shift", "larger buildings, same prices"),
    "conditional drift": ("conditional_drift", "steel and slopes cost more"),
}
_MISSPECIFICATION_CAPTION = (
    " A linear surface is biased for large buildings, which the published test reports as drift."
)
_REFERENCE_ROWS, _BATCH_ROWS, _ALPHA = 200, 150, 0.05


@dataclass(frozen=True, kw_only=True)
class DemoOptions(OutputOptions):
    write: Path | None = field(default=None, metadata=CSV_OUTPUT_FILE)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--write", metavar="FILE", type=Path, help="write a simulated table of 8 regions as CSV"
    )


def run_demo(options: DemoOptions) -> CommandResult:
    if options.write:
        return _write_simulated_table(options.write, options.seed)
    generator = np.random.default_rng(options.seed)
    reference = simulated_costs(_REFERENCE_ROWS, rng=generator)
    default_cdd, published_cdd = (
        cdd.fit(reference.X, reference.y, rng=options.seed) for cdd in (CDD(), CDD.published())
    )
    table_rows, records, figures = [], [], []
    for name, (change, description) in _SCENARIOS.items():
        batch = simulated_costs(_BATCH_ROWS, change=change, rng=generator)
        diagnosis = default_cdd.diagnose(batch.X, batch.y, rng=options.seed)
        published_result = published_cdd.test(batch.X, batch.y, rng=options.seed)
        records.append(
            {
                "name": name,
                "verdict": diagnosis.verdict,
                "score": diagnosis.conditional.score,
                "pvalue": diagnosis.conditional.pvalue,
                "published_score": published_result.score,
                "published_pvalue": published_result.pvalue,
            }
        )
        table_rows.append(
            {
                "batch": name,
                "what changed": description,
                "verdict": diagnosis.verdict.replace("_", " "),
                "default test": _format_test(diagnosis.conditional),
                "published test": _format_test(published_result),
            }
        )
        caption = f"Log cost in the {name} batch."
        caption += _MISSPECIFICATION_CAPTION if change == "input_shift" else ""
        figures.append(FigureSpec(caption, partial(_draw_batch, default_cdd, batch), height=3.4))
    legend = (
        "Each test shows its p-value and, in brackets, its score. Only the last batch should "
        "raise an alarm. The published test tends to alarm on an input shift too; the default "
        "test adjusts for the inputs."
    )
    return CommandResult(
        title="Demonstration on simulated building costs",
        decision=(
            f"Simulated building costs: three batches of {_BATCH_ROWS} projects against a "
            f"reference of {_REFERENCE_ROWS}."
        ),
        tables=[DisplayTable(table_rows, legend=legend)],
        notes=["For a table to try the other commands on: condrift demo --write costs.csv"],
        json_fields={"simulated": True, "batches": records},
        csv_records=records,
        figures=figures,
    )


def _format_test(result: CDDResult) -> str:
    decision = "ALARM" if result.pvalue <= _ALPHA else "quiet"
    return f"{decision} {result.pvalue:.3f} ({format_score(result.score)})"


def _draw_batch(cdd: CDD, batch: Costs, ax: Axes) -> None:
    plot.residual_projection(cdd, batch.X, batch.y, ax=ax)


def _write_simulated_table(path: Path, seed: int) -> CommandResult:
    """Write the table, unless `path` holds anything but an earlier copy of it."""
    columns = simulated_regions(rng=seed).to_columns()
    rows = list(zip(*(values.astype(str).tolist() for values in columns.values()), strict=True))
    text = serialize_csv(list(columns), rows)
    if path.is_file() and path.read_bytes() not in (b"", text.encode()):
        raise ValueError(f"--write would overwrite {path}, which holds other data")
    write_csv(path, text)
    return CommandResult(
        title="Simulated building costs",
        decision=f"Wrote {len(rows):,} simulated building projects to {path}.",
        notes=[
            "Against Home, North and South are unchanged; City and Port have larger buildings; "
            "Island costs 25% more; Hills prices steel and slopes differently, as does Valley "
            "from 2024. A test at the 5% level rejects one unchanged region in twenty."
        ],
        json_fields={"simulated": True, "file": str(path), "rows": len(rows)},
    )


COMMAND = Command(
    name="demo",
    summary="Compare three simulated batches with a reference. Needs no file and no extra.",
    example="--report demo.html",
    options_type=DemoOptions,
    add_arguments=add_arguments,
    run=run_demo,
)
