"""Advice on a stream of batches against one reference. The other names serve saving."""

from condrift.decisions.monitoring.assessment import Progress
from condrift.decisions.monitoring.corrections import Correction, fit_correction
from condrift.decisions.monitoring.monitor import Monitor
from condrift.decisions.monitoring.reference import Digest, Reference
from condrift.decisions.monitoring.results import Action, Advice
from condrift.decisions.monitoring.state import JournalEntry, State, Update
from condrift.decisions.monitoring.window import StreamBatch

__all__ = [
    "Action",
    "Advice",
    "Correction",
    "Digest",
    "JournalEntry",
    "Monitor",
    "Progress",
    "Reference",
    "State",
    "StreamBatch",
    "Update",
    "fit_correction",
]
