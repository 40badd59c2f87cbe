"""Serialization of a `CDD` as the options, rows and seed that reproduce its fit."""

from functools import partial

from msgspec import UNSET, Struct, UnsetType, to_builtins

from condrift._validation.parameters import check_integer
from condrift.conditional import CDD
from condrift.decisions.saving.datasets import DatasetRecord, deserialize_dataset, serialize_dataset
from condrift.decisions.saving.schema import Archive, Serializer
from condrift.decisions.saving.surfaces import (
    SurfaceRecord,
    deserialize_surface,
    has_user_surface,
    serialize_surface,
)


class OptionsRecord(Struct):
    """The public keywords of `CDD` and `CDD.published`, except `surface`."""

    scale: bool
    prefit: bool
    alpha: float
    tolerance: float | None
    tolerance_unit: str
    ignore_level: bool
    nan_policy: str
    n_resamples: int
    workers: int
    outcome_type: str | UnsetType = UNSET
    calibration_share: float | UnsetType = UNSET
    bandwidth: float | UnsetType | None = UNSET


class CDDRecord(Struct):
    published: bool
    options: OptionsRecord
    surface: SurfaceRecord
    seed: int
    reference: DatasetRecord
    calibration: DatasetRecord | None


def serialize_cdd(cdd: CDD, archive: Archive) -> CDDRecord:
    """Return the record of the fitted `cdd`, and add its arrays to `archive`."""
    serialize = partial(serialize_dataset, archive=archive, with_dtypes=has_user_surface(cdd))
    reference = serialize(cdd.reference, "reference")
    options = {key: getattr(cdd.options, key, UNSET) for key in OptionsRecord.__struct_fields__}
    return CDDRecord(
        published=cdd.is_published,
        options=OptionsRecord(**options),  # type: ignore[arg-type]
        surface=serialize_surface(cdd, archive, reference),
        seed=cdd.seed,
        reference=reference,
        calibration=None if cdd.calibration is None else serialize(cdd.calibration, "calibration"),
    )


def deserialize_cdd(record: CDDRecord, archive: Archive) -> CDD:
    """Return a `CDD` that is fitted on the saved rows with the saved seed."""
    seed = check_integer("seed", record.seed, 0, 2**64 - 1)
    reference = deserialize_dataset(record.reference, "reference", archive)
    calibration = None
    if record.calibration is not None:
        schema = reference.features.schema
        calibration = deserialize_dataset(record.calibration, "calibration", archive, schema)
    surface = deserialize_surface(
        record.surface, archive, reference, seed, prefit=record.options.prefit
    )
    options = to_builtins(record.options)
    if archive.version == 1 and (options["tolerance"], options["tolerance_unit"]) == (0.5, "sd"):
        options["tolerance"] = None  # the default of version 1 becomes the present default
    create_cdd = CDD.published if record.published else CDD
    cdd: CDD = create_cdd(surface=surface, **options)
    return cdd.fit_dataset(reference, seed, calibration)


CDD_SERIALIZER = Serializer(CDD, CDDRecord, serialize_cdd, deserialize_cdd)
