"""Has the relationship between inputs and outcome changed, or only the inputs?"""

lazy from condrift._engines import engine
lazy from condrift._validation.dataset import OmittedRows
lazy from condrift.conditional import (
    CDD,
    Carrier,
    CDDResult,
    ColumnShift,
    Diagnosis,
    Effect,
    Estimate,
    InputResult,
    Interface,
    PublishedCDD,
    Surface,
    SurfaceCheck,
)
lazy from condrift.decisions.monitoring import Advice, Monitor
lazy from condrift.decisions.saving import load, load_attachment, load_notes, save
lazy from condrift.decisions.screening import (
    Batch,
    Cascade,
    Harm,
    Lowest,
    Screening,
    Threshold,
    screen,
)
lazy from condrift.decisions.transfer import (
    Explanation,
    FeatureEffect,
    Forecast,
    Source,
    SourceVerdict,
    TransferReport,
)
lazy from condrift.decisions.transfer import TransferClassifier as TransferClassifier
lazy from condrift.decisions.transfer import TransferRegressor as TransferRegressor
lazy from condrift.risk import (
    BoundEstimates,
    ExactDecomposition,
    Overlap,
    RiskDecomposition,
    RiskEstimate,
    decompose_model_risk,
    decompose_risk,
    decompose_tables,
    estimate_drift_bounds,
    estimate_risk,
    row_losses,
    total_variation,
)
lazy from condrift.twosample import MMDResult, kernel_test, mmd2, mmd_test

__version__ = "0.1.0"

# The transfer estimators are omitted so that a star import works without the optional scikit-learn.
__all__ = [
    "CDD",
    "Advice",
    "Batch",
    "BoundEstimates",
    "CDDResult",
    "Carrier",
    "Cascade",
    "ColumnShift",
    "Diagnosis",
    "Effect",
    "Estimate",
    "ExactDecomposition",
    "Explanation",
    "FeatureEffect",
    "Forecast",
    "Harm",
    "InputResult",
    "Interface",
    "Lowest",
    "MMDResult",
    "Monitor",
    "OmittedRows",
    "Overlap",
    "PublishedCDD",
    "RiskDecomposition",
    "RiskEstimate",
    "Screening",
    "Source",
    "SourceVerdict",
    "Surface",
    "SurfaceCheck",
    "Threshold",
    "TransferReport",
    "decompose_model_risk",
    "decompose_risk",
    "decompose_tables",
    "engine",
    "estimate_drift_bounds",
    "estimate_risk",
    "kernel_test",
    "load",
    "load_attachment",
    "load_notes",
    "mmd2",
    "mmd_test",
    "row_losses",
    "save",
    "screen",
    "total_variation",
]
