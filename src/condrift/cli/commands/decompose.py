"""`condrift decompose`: the conditional and marginal parts of a change in a model's risk."""

from argparse import ArgumentParser
from dataclasses import dataclass
from typing import Any, Literal

from condrift._formatting import format_number, format_sentence
from condrift.cli.argument_types import parse_percentage
from condrift.cli.commands.base import Command
from condrift.cli.formatting import format_count
from condrift.cli.options import (
    EXAMPLE_COLUMNS,
    DataOptions,
    add_data_arguments,
    add_independent_argument,
)
from condrift.cli.output.result import CommandResult, DisplayTable, FigureSpec
lazy import condrift.plot as plot
lazy from condrift import RiskDecomposition, decompose_model_risk
lazy from condrift.cli.data.loading import load_dataset

_RISK_NAMES = {
    "squared": "mean squared error",
    "absolute": "mean absolute error",
    "poisson": "mean Poisson deviance",
    "zero_one": "error rate",
    "log": "log loss",
    "brier": "Brier score",
}
type _Term = Literal["source_risk", "marginal", "conditional", "target_risk"]
_TERM_LABELS: dict[_Term, str] = {
    "source_risk": "error on the source",
    "marginal": "+ other inputs (marginal)",
    "conditional": "+ drift (conditional)",
    "target_risk": "= error on the target",
}


@dataclass(frozen=True, kw_only=True)
class DecomposeOptions(DataOptions):
    source: str
    target: str
    loss: Literal["squared", "absolute", "poisson", "zero_one", "log", "brier"] | None = None
    tolerance: float | None = None  # a fraction of the source risk

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.by and not self.date:
            raise ValueError("give --by to compare two groups, or --date to compare date ranges")
        if not self.predictions and not self.probabilities:
            raise ValueError("give the model's --predictions, or its --probabilities")
        if self.loss not in (None, "squared", "absolute") and (self.log or self.index):
            raise ValueError(f"--loss {self.loss} is for counts or classes; omit --log and --index")


def add_arguments(parser: ArgumentParser) -> None:
    add_arg = parser.add_argument_group("decomposition").add_argument
    add_arg(
        "--by", metavar="COLUMN", help="the column of groups; without it, the samples are dates"
    )
    add_arg("--source", metavar="NAME", required=True, help="where the model's error is known")
    add_arg("--target", metavar="NAME", required=True, help="where the model is used now")
    add_arg(
        "--loss",
        choices=tuple(_RISK_NAMES),
        help="the loss function (default: squared; poisson with --exposure; log for classes)",
    )
    add_arg(
        "--tolerance",
        metavar="PERCENT",
        type=parse_percentage,
        help="the largest negligible increase of the source's error by drift, such as 10%%",
    )
    add_independent_argument(parser)
    add_data_arguments(parser)


def run_decompose(options: DecomposeOptions) -> CommandResult:
    dataset = load_dataset(options)
    dataset = dataset if options.independent else dataset.cluster_by_day()
    source_name, is_source = dataset.find_sample("--source", options.source)
    target_name, is_target = dataset.find_sample("--target", options.target)
    if (is_source & is_target).any():
        raise ValueError("--source and --target share rows; they must be disjoint")
    index_base = options.index_base or dataset.select_rows(is_source).get_latest_index_value()
    dataset = dataset.deflate_outcome(index_base)
    source, target = dataset.select_rows(is_source), dataset.select_rows(is_target)
    row_arguments: dict[str, Any] = {
        f"{keyword}_{suffix}": values
        for suffix, sample in (("source", source), ("target", target))
        for keyword, values in sample.row_arguments.items()
    }
    result = decompose_model_risk(
        None,
        source.X,
        source.y,
        target.X,
        target.y,
        loss=options.loss,
        outcome_type=options.outcome_type,
        rng=options.seed,
        **row_arguments,
    )

    displayed_result = result.shared or result
    risk_name = f"{_RISK_NAMES[str(result.loss_name)]}{f' of log {options.outcome}' * options.log}"
    table = DisplayTable(
        [_format_row(displayed_result, term) for term in _TERM_LABELS],
        numeric_columns=("estimate", "95% interval"),
        legend=(
            f"{'These figures are for the shared inputs only. ' * (displayed_result is not result)}"
            "Other inputs: the target has more of the cases that the model finds hard, or fewer. "
            "Drift: the same cases now turn out differently. The source must be rows that the "
            "model was not trained on."
        ),
    )
    caption = f"From the source's {risk_name} to the target's. The lines are 95% intervals."
    return CommandResult(
        title=f"Decomposition of the model's error in {dataset.table.name}",
        decision=_format_decision(result),
        details=[
            f"The {risk_name} is {format_number(result.source_risk)} on {source_name} "
            f"({format_count(len(source), 'row')}) and {format_number(result.target_risk)} on "
            f"{target_name} ({format_count(len(target), 'row')}).",
            *_compare_with_tolerance(displayed_result, options.tolerance),
            *result.notes,
            *(result.shared.notes if result.shared else ()),
        ],
        tables=[table],
        notes=dataset.notes,
        json_fields={"source": source_name, "target": target_name, "loss": result.loss_name}
        | {key: value for key, value in result.to_dict().items() if key != "notes"}
        | {"caveats": result.notes},
        csv_records=[
            {"name": term, "value": getattr(displayed_result, term)}
            | dict(zip(("low", "high"), displayed_result.interval(term), strict=True))
            | {"shared_support_only": displayed_result is not result}
            for term in _TERM_LABELS
        ],
        figures=[FigureSpec(caption, lambda ax: plot.waterfall(result, ax=ax))],
    )


def _format_decision(result: RiskDecomposition) -> str:
    displayed_result = result.shared or result
    if not displayed_result.covered:
        return "The change cannot be split: the source has too few rows like the target's."
    clauses = []
    causes: dict[_Term, str] = {"conditional": "drift", "marginal": "the change of inputs"}
    for term, cause in causes.items():
        low, high = displayed_result.interval(term)
        magnitude = format_number(abs(getattr(displayed_result, term)))
        if low > 0 or high < 0:
            clauses.append(f"{cause} {'raises' if low > 0 else 'lowers'} the error by {magnitude}")
        else:
            clauses.append(f"{cause} has no clear effect")
    scope = "on the inputs that both share, " if displayed_result is not result else ""
    return format_sentence(scope + "; ".join(clauses))


def _compare_with_tolerance(result: RiskDecomposition, fraction: float | None) -> list[str]:
    if fraction is None or not result.covered:
        return []
    tolerance, (low, high) = fraction * result.source_risk, result.interval("conditional")
    relation = "exceeds" if low > tolerance else "is within" if high < tolerance else "may exceed"
    return [f"What drift adds {relation} the tolerance of {format_number(tolerance)}."]


def _format_row(result: RiskDecomposition, term: _Term) -> dict[str, str]:
    sign = "" if term.endswith("risk") else "+"
    limits = [format_number(limit, sign) for limit in result.interval(term)]
    return {
        "part": _TERM_LABELS[term],
        "estimate": format_number(getattr(result, term), sign),
        "95% interval": "-" if "-" in limits else " to ".join(limits),
    }


COMMAND = Command(
    name="decompose",
    summary="Split a change in a model's error into drift and a change of inputs.",
    example=f"{EXAMPLE_COLUMNS} --predictions estimate --by region --source Home --target Hills",
    options_type=DecomposeOptions,
    add_arguments=add_arguments,
    run=run_decompose,
    allows_lazy_imports=True,
)
