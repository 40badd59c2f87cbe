"""The top-level parser. Each command module declares its own options."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from condrift import __version__
from condrift.cli.commands import decompose, demo, diagnose, monitor, predict, screen, transfer
from condrift.cli.commands.base import Command
from condrift.cli.options import EXAMPLE_COLUMNS, add_output_arguments
from condrift.cli.output.result import ExitCode

_COMMANDS: tuple[Command[Any], ...] = (
    diagnose.COMMAND,
    screen.COMMAND,
    transfer.COMMAND,
    predict.COMMAND,
    monitor.COMMAND,
    decompose.COMMAND,
    demo.COMMAND,
)
_EPILOG = f"""\
example:
  condrift demo --write costs.csv
  condrift screen {EXAMPLE_COLUMNS} --by region --target Home

exit codes:
  0 success, whatever the verdict
  1 internal error
  2 invalid option or input file
  3 the cli extra is not installed
  4 monitor --fail-on-change: a new period requires a change
  5 monitor --fail-on-change: the latest period could not be assessed
"""


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(ExitCode.USAGE_ERROR, f"{self.prog}: {message}\nSee '{self.prog} --help'.\n")


def parse_command_line(argv: Sequence[str] | None) -> tuple[Command[Any], dict[str, Any]]:
    """Return the selected command and the options that `argv` sets, by field name."""
    parser = _ArgumentParser(
        prog="condrift",
        description="Has the relationship between inputs and outcome changed, or only the inputs?",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"condrift {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        subparser = subparsers.add_parser(
            command.name,
            help=command.summary,
            description=command.summary,
            epilog="example, with the file that 'condrift demo --write costs.csv' creates:\n"
            f"  condrift {command.name} {command.example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            argument_default=argparse.SUPPRESS,  # defaults are those of the options dataclass
        )
        subparser.set_defaults(command=command)
        command.add_arguments(subparser)
        add_output_arguments(subparser)
    arguments = vars(parser.parse_args(argv))
    return arguments.pop("command"), arguments
