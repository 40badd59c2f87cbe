"""The definition of a subcommand."""

from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass

from condrift.cli.options import OutputOptions
from condrift.cli.output.result import CommandResult


@dataclass(frozen=True)
class Command[Options: OutputOptions]:
    """A subcommand. `add_arguments` declares the fields of `options_type` but the output group."""

    name: str
    summary: str
    example: str  # arguments that run on the file from `demo --write costs.csv`
    options_type: type[Options]
    add_arguments: Callable[[ArgumentParser], None]
    run: Callable[[Options], CommandResult]
    allows_lazy_imports: bool = False  # see `tune_interpreter`
