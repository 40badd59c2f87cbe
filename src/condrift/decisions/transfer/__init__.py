"""Prediction for a small target group, with what can be learned from other groups."""

from condrift.decisions.transfer.results import (
    Explanation,
    FeatureEffect,
    Forecast,
    Source,
    SourceVerdict,
    TransferReport,
)
lazy from condrift.decisions.transfer.classifier import TransferClassifier
lazy from condrift.decisions.transfer.forecast import ErrorDistribution
lazy from condrift.decisions.transfer.hierarchical.basis import Basis
lazy from condrift.decisions.transfer.hierarchical.local_kernel import LocalKernel
lazy from condrift.decisions.transfer.hierarchical.model import HierarchicalModel, Predictor
lazy from condrift.decisions.transfer.hierarchical.stacking import Stack, Trees
lazy from condrift.decisions.transfer.input_range import InputRange
lazy from condrift.decisions.transfer.regressor import TransferRegressor

# The parts of the built-in model are exported for `saving` alone.
__all__ = [
    "Basis",
    "ErrorDistribution",
    "Explanation",
    "FeatureEffect",
    "Forecast",
    "HierarchicalModel",
    "InputRange",
    "LocalKernel",
    "Predictor",
    "Source",
    "SourceVerdict",
    "Stack",
    "TransferClassifier",
    "TransferRegressor",
    "TransferReport",
    "Trees",
]
