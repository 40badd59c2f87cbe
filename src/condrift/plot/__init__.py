"""Plots of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

from importlib.util import find_spec

if find_spec("matplotlib") is None:
    raise ModuleNotFoundError(
        "condrift.plot requires Matplotlib: pip install matplotlib", name="matplotlib"
    )

from condrift.plot.batches import conditional_against_inputs, ranked_batches
from condrift.plot.comparison import null_distribution, residual_projection
from condrift.plot.monitoring import timeline
from condrift.plot.risk import waterfall
from condrift.plot.transfer import feature_effects, transfer_errors

__all__ = [
    "conditional_against_inputs",
    "feature_effects",
    "null_distribution",
    "ranked_batches",
    "residual_projection",
    "timeline",
    "transfer_errors",
    "waterfall",
]
