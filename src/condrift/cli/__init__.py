"""The `condrift` command."""

from condrift.cli.entry_point import main

__all__ = ["main"]
