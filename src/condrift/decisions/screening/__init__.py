"""Screening: test many source batches against one reference and select those to train on."""

from condrift.decisions.screening.batch_screening import screen
from condrift.decisions.screening.leave_one_out import Harm
from condrift.decisions.screening.results import Batch, Screening
from condrift.decisions.screening.rules import Cascade, Lowest, Threshold

__all__ = ["Batch", "Cascade", "Harm", "Lowest", "Screening", "Threshold", "screen"]
