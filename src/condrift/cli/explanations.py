"""The library's reasons, notes and plots in the terms of the command line."""

import math
import sys
from collections.abc import Iterable, Sequence

lazy from matplotlib.axes import Axes
lazy from matplotlib.ticker import EngFormatter

from condrift import CDD
from condrift._formatting import format_sentence
from condrift.cli.data.dataset import Dataset
from condrift.cli.formatting import format_list, format_shift
from condrift.cli.output.result import FigureSpec
lazy import condrift.plot as plot

_MAX_NEGLIGIBLE_OMITTED_FRACTION = 0.1


def translate_notes(notes: Iterable[str]) -> list[str]:
    """Return `notes` as sentences, except those that `describe_influential_rows` replaces."""
    return [
        format_sentence(note.replace("clusters=", "--clusters").rstrip("."))
        for note in notes
        if "row index" not in note
    ]


def describe_influential_rows(name: str, dataset: Dataset, indices: Sequence[int]) -> list[str]:
    """Return a sentence with the file's row numbers of `indices`, or none if there are none."""
    if not indices:
        return []
    rows_text = f"row{'s' * (len(indices) > 1)} {format_list(dataset.get_row_numbers(indices))}"
    return [
        f"The mean of {name} is decided by {rows_text} of {dataset.table.name}; check for errors."
    ]


def describe_omitted_rows(name: str, omitted_count: int, tested_count: int) -> list[str]:
    """Return a warning if a material fraction of the sample `name` was not tested."""
    omitted_fraction = omitted_count / (omitted_count + tested_count or 1)
    if omitted_fraction <= _MAX_NEGLIGIBLE_OMITTED_FRACTION:
        return []
    percent = f"{omitted_fraction:.0%}"
    return [f"{percent} of the rows of {name} were left out, and its result does not cover them."]


def _format_logarithmic_tick(logarithm: float, _position: float) -> str:
    """Return the exponential with 3 significant digits, and a prefix such as M if it is large."""
    text = f"{math.exp(min(logarithm, math.log(sys.float_info.max) - 1)):.3g}"
    return EngFormatter(sep="")(float(text)) if logarithm > 0 else text


def build_residual_figure(cdd: CDD, batch: Dataset, introduction: str) -> FigureSpec:
    def draw_residuals(ax: Axes) -> None:
        offset, exposure = batch.columns.get("offset"), batch.columns.get("exposure")
        plot.residual_projection(cdd, batch.X, batch.y, offset=offset, exposure=exposure, ax=ax)
        if batch.log:
            for axis in (ax.xaxis, ax.yaxis):
                axis.set_major_formatter(_format_logarithmic_tick)
            [inset] = ax.child_axes
            inset.yaxis.set_major_formatter(lambda value, _: format_shift(value, log=True))

    return FigureSpec(
        f"{introduction} Drift moves the batch's points away from the reference's. Both may "
        "deviate from the line, which the default test allows for."
        f"{' The axes are logarithmic.' * batch.log}",
        draw_residuals,
    )
