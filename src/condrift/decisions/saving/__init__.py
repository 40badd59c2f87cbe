"""Serialization of fitted objects to one file, without pickle."""

from condrift.decisions.saving.files import load, load_attachment, load_notes, save

__all__ = ["load", "load_attachment", "load_notes", "save"]
