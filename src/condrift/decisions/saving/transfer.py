"""Serialization of the built-in transfer model.

The file holds coefficients, and the encoded features of up to 100 target rows.
"""

from operator import attrgetter
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from condrift._stats.design import EncodedColumn, Encoding
from condrift._stats.terms import Factor
from condrift._typing import FloatArray
from condrift._validation.features import Features, Schema
from condrift.decisions.saving.datasets import (
    Backend,
    ColumnRecord,
    convert_indices,
    deserialize_column,
    serialize_column,
)
from condrift.decisions.saving.dtypes import LabelsRecord, deserialize_labels, serialize_labels
from condrift.decisions.saving.schema import Archive, Serializer
from condrift.decisions.transfer import (
    Basis,
    ErrorDistribution,
    HierarchicalModel,
    InputRange,
    LocalKernel,
    Predictor,
    Source,
    Stack,
    TransferClassifier,
    TransferRegressor,
    TransferReport,
    Trees,
)

type _Index = Annotated[int, Meta(ge=0)]


class PredictorRecord(Struct, kw_only=True):
    """The arrays of predictor i have the prefix "predictor{i}."."""

    terms: list[list[tuple[_Index, Literal["linear", "hinge"], float]]]
    numeric_count: _Index
    clipped: list[_Index]
    has_all_categories: bool
    lookup_features: list[_Index]
    noise_variance: float
    overdispersion: float
    local_variance: float


class ReportRecord(Struct, kw_only=True):
    """Numbers that may be NaN are in the arrays "report" and "sources"."""

    target_row_count: int
    round_count: int
    source_names: list[LabelsRecord]
    source_row_counts: list[int]


class TransferRecord(Struct, kw_only=True):
    scale: Literal["continuous", "log", "count", "class"]
    target_group: LabelsRecord
    outcome_type: Literal["auto", "continuous", "count"] = "auto"
    fold_count: int | None
    seed: int | None
    classes: LabelsRecord | None = None
    has_offset: bool = False
    has_exposure: bool = False
    backend: Backend | None
    columns: list[ColumnRecord]
    predictors: Annotated[list[PredictorRecord], Meta(min_length=1)]
    is_non_negative: bool
    noise_df: Annotated[float, Meta(gt=0)]
    design_effect: float
    report: ReportRecord | None


def serialize_transfer(
    fitted: TransferRegressor | TransferClassifier, archive: Archive
) -> TransferRecord:
    model = getattr(fitted, "model_", None)
    if model is None:
        raise ValueError(f"this {type(fitted).__name__} is not fitted; call fit before save")
    if not isinstance(model, HierarchicalModel):
        raise TypeError(
            f"a saved file holds no code, so it cannot hold {type(model.estimator).__name__}. "
            "Save the built-in model (estimator=None), or serialize this one with pickle"
        )
    ranges = model.input_range
    archive.arrays["range"] = np.array(
        [ranges.lows, ranges.highs, ranges.scales, ranges.has_missing, ranges.is_two_valued]
    )
    archive.arrays["error_quantiles"] = model.errors.quantiles
    record = TransferRecord(
        scale=model.scale,
        target_group=serialize_labels([fitted.target_group]),
        fold_count=fitted.cv if isinstance(fitted.cv, int) else None,
        seed=fitted.random_state if isinstance(fitted.random_state, int) else None,
        backend=model.schema.backend,  # type: ignore[arg-type]
        columns=list(map(serialize_column, model.schema.columns)),
        predictors=[
            _serialize_predictor(predictor, f"predictor{index}.", archive)
            for index, predictor in enumerate(model.predictors)
        ],
        is_non_negative=model.lower_bound == 0,
        noise_df=model.errors.df,
        design_effect=model.errors.design_effect,
        report=_serialize_report(fitted.report_, archive) if fitted.report_ else None,
    )
    if isinstance(fitted, TransferClassifier):
        record.classes = serialize_labels(fitted.classes_.tolist())
    else:
        record.outcome_type = fitted.outcome_type
        record.has_offset, record.has_exposure = fitted.has_offset_, fitted.has_exposure_
    return record


def deserialize_transfer(
    record: TransferRecord, archive: Archive
) -> TransferRegressor | TransferClassifier:
    (target_group,) = deserialize_labels(record.target_group)
    options = {"target_group": target_group, "cv": record.fold_count, "random_state": record.seed}
    fitted: TransferRegressor | TransferClassifier
    predictor_count = 1
    if (record.classes is None) == (record.scale == "class"):
        raise ValueError("the classes do not match the kind of outcome")
    if record.classes is None:
        is_log = record.scale == "log"
        fitted = TransferRegressor(log=is_log, outcome_type=record.outcome_type, **options)
        fitted.has_offset_, fitted.has_exposure_ = record.has_offset, record.has_exposure
    else:
        fitted = TransferClassifier(**options)
        fitted.classes_ = np.array(deserialize_labels(record.classes))
        predictor_count = 1 if len(fitted.classes_) == 2 else len(fitted.classes_)
    if len(record.predictors) != predictor_count:
        raise ValueError(f"it has {len(record.predictors)} predictors; expected {predictor_count}")
    columns = tuple(deserialize_column(column, archive.version) for column in record.columns)
    schema = Schema(columns, record.backend)
    lows, highs, scales, has_missing, is_two_valued = archive.get_array("range")
    fitted.model_ = model = HierarchicalModel(
        record.scale,
        schema,
        InputRange(lows, highs, scales, has_missing > 0, is_two_valued > 0),
        tuple(
            _deserialize_predictor(predictor, f"predictor{index}.", archive)
            for index, predictor in enumerate(record.predictors)
        ),
        ErrorDistribution(
            archive.get_array("error_quantiles"), record.noise_df, record.design_effect
        ),
        0.0 if record.is_non_negative else -np.inf,
    )
    _check_model(model)
    fitted.report_ = _deserialize_report(record.report, archive) if record.report else None
    fitted.n_features_in_ = len(schema.columns)
    if schema.backend is not None:
        fitted.feature_names_in_ = np.array(schema.names, object)
    return fitted


def _serialize_predictor(predictor: Predictor, prefix: str, archive: Archive) -> PredictorRecord:
    basis, trees, kernel = predictor.basis, predictor.stack.trees, predictor.kernel
    encoding, lookups = basis.encoding, predictor.stack.category_means
    arrays: dict[str, Any] = {
        "logs": [basis.log_features, basis.log_shifts],
        "encoding": np.reshape(encoding.columns, (-1, 4)),
        "exponentials": [basis.log_columns, basis.exponents],
        "functions": [basis.parents, basis.scales, basis.centers, basis.slopes],
        "roots": trees.roots,
        "nodes": np.column_stack([trees.functions, trees.thresholds, trees.children, trees.values]),
        "kernel_functions": [kernel.functions, kernel.weights],
        "kernel_centers": kernel.centers,
        "kernel_factor": kernel.inverse_factor,
        "coefficients": [
            predictor.coefficients,
            predictor.source_coefficients,
            predictor.scale_coefficients,
        ],
        "covariance": predictor.covariance,
        "sensitivities": predictor.sensitivities,
        **{f"lookup{feature}": means for feature, means in lookups.items()},
    }
    archive.arrays.update({prefix + key: np.array(values, float) for key, values in arrays.items()})
    return PredictorRecord(
        terms=[[tuple(factor) for factor in term] for term in basis.terms],  # type: ignore[misc]
        numeric_count=encoding.numeric_count,
        clipped=list(encoding.clipped),
        has_all_categories=encoding.has_all_categories,
        lookup_features=list(lookups),
        noise_variance=predictor.noise_variance,
        overdispersion=predictor.overdispersion,
        local_variance=kernel.variance,
    )


def _deserialize_predictor(record: PredictorRecord, prefix: str, archive: Archive) -> Predictor:
    def get_array(key: str) -> FloatArray:
        return archive.get_array(prefix + key)

    columns = tuple(EncodedColumn(int(row[0]), *row[1:]) for row in get_array("encoding").tolist())
    encoding = Encoding(
        columns, record.numeric_count, tuple(record.clipped), record.has_all_categories
    )
    log_features, log_shifts = get_array("logs")
    log_columns, exponents = get_array("exponentials")
    parents, scales, centers, slopes = get_array("functions")
    basis = Basis(
        convert_indices(log_features),
        log_shifts,
        encoding,
        convert_indices(log_columns),
        exponents,
        tuple(tuple(Factor(*factor) for factor in term) for term in record.terms),
        convert_indices(parents),
        scales,
        centers,
        slopes,
    )
    functions, thresholds, left, right, values = get_array("nodes").T
    trees = Trees(
        convert_indices(get_array("roots"), len(values)),
        convert_indices(functions, len(basis.terms)),
        thresholds,
        convert_indices(np.column_stack([left, right]), len(values)),
        values,
    )
    lookups = {feature: get_array(f"lookup{feature}") for feature in record.lookup_features}
    functions, weights = get_array("kernel_functions")
    kernel = LocalKernel(
        convert_indices(functions),
        weights,
        get_array("kernel_centers"),
        get_array("kernel_factor"),
        record.local_variance,
    )
    coefficients, source_coefficients, scale_coefficients = get_array("coefficients")
    return Predictor(
        basis,
        Stack(trees, lookups),
        kernel,
        coefficients,
        get_array("covariance"),
        source_coefficients,
        scale_coefficients,
        record.noise_variance,
        record.overdispersion,
        get_array("sensitivities"),
    )


def _serialize_report(report: TransferReport, archive: Archive) -> ReportRecord:
    sources = report.sources
    archive.arrays["report"] = np.array(
        [
            report.weight,
            report.rmse,
            report.target_only_rmse,
            report.pooled_rmse,
            report.rmse_standard_error,
        ]
    )
    table = list(map(attrgetter("score", "used", "chosen_share", "weight", "level"), sources))
    archive.arrays["sources"] = np.array(table, float).reshape(-1, 5)
    return ReportRecord(
        target_row_count=report.n_target,
        round_count=report.rounds,
        source_names=[serialize_labels([source.name]) for source in sources],
        source_row_counts=[source.rows for source in sources],
    )


def _deserialize_report(record: ReportRecord, archive: Archive) -> TransferReport:
    weight, *errors = archive.get_array("report").tolist()
    rmse, target_only_rmse, pooled_rmse, standard_error = errors
    table = archive.get_array("sources").tolist()
    sources = tuple(
        Source(deserialize_labels(name)[0], row_count, score, bool(is_used), *other_fields)
        for name, row_count, (score, is_used, *other_fields) in zip(
            record.source_names, record.source_row_counts, table, strict=True
        )
    )
    return TransferReport(
        "hierarchical",
        weight,
        record.target_row_count,
        rmse,
        target_only_rmse,
        pooled_rmse,
        standard_error,
        record.round_count,
        1.0,
        sources,
    )


def _check_model(model: HierarchicalModel) -> None:
    """Predict one row, which fails unless all shapes and indices are consistent."""
    features = Features(model.input_range.lows[None], model.schema)
    try:
        with np.errstate(all="ignore"):
            variances = [
                model.predict_moments(features, np.zeros(1), index).parameter_variance.item()
                for index in range(len(model.predictors))
            ]
    except IndexError as error:
        raise ValueError(f"the model has an invalid index: {error}") from error
    is_finite = np.isfinite([*variances, model.errors.get_quantile(0.5)]).all()
    if not is_finite or len(model.schema.columns) != features.values.shape[1]:
        raise ValueError("the model's arrays are inconsistent")


TRANSFER_SERIALIZER = Serializer(
    (TransferRegressor, TransferClassifier),
    TransferRecord,
    serialize_transfer,
    deserialize_transfer,
)
