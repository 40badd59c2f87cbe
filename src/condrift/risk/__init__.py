"""A model's risk at new inputs, and the split of its change into drift and input shift."""

from condrift.risk.bounds import BoundEstimates, estimate_drift_bounds
from condrift.risk.decomposition import decompose_risk
from condrift.risk.discrete import ExactDecomposition, decompose_tables, total_variation
from condrift.risk.estimation import estimate_risk, estimate_risk_ratio
from condrift.risk.losses import row_losses
from condrift.risk.models import decompose_model_risk
from condrift.risk.overlap import Overlap
from condrift.risk.results import RiskDecomposition, RiskEstimate

__all__ = [
    "BoundEstimates",
    "ExactDecomposition",
    "Overlap",
    "RiskDecomposition",
    "RiskEstimate",
    "decompose_model_risk",
    "decompose_risk",
    "decompose_tables",
    "estimate_drift_bounds",
    "estimate_risk",
    "estimate_risk_ratio",
    "row_losses",
    "total_variation",
]
