"""The self-contained HTML report."""

import base64
import io
import warnings

import jinja2
import matplotlib
from matplotlib.figure import Figure

from condrift import __version__
from condrift.cli.formatting import format_shift
from condrift.cli.output.result import CommandResult, FigureSpec

_FIGURE_WIDTH = 9  # inches
_RC_PARAMETERS = {
    "font.size": 10,
    "svg.fonttype": "none",  # browser fonts cover scripts that Matplotlib's fonts do not
    "svg.hashsalt": "condrift",  # makes the output reproducible
}


def render_html(result: CommandResult) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
    images = [(figure, _render_data_url(figure)) for figure in result.figures]
    return environment.get_template("report.html").render(
        result=result, images=images, version=__version__
    )


def _render_data_url(spec: FigureSpec) -> str:
    svg = io.BytesIO()
    with matplotlib.rc_context(_RC_PARAMETERS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(_FIGURE_WIDTH, spec.height), layout="constrained")
        ax = figure.add_subplot()
        spec.draw(ax)
        if spec.percent_axis:
            axis = ax.xaxis if spec.percent_axis == "x" else ax.yaxis
            axis.set_major_formatter(lambda value, _: format_shift(value, log=True))
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
