"""Run one command, and convert its exceptions to a message and an exit code."""

import io
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from condrift._formatting import escape_control_characters
from condrift.cli.output.result import ExitCode
from condrift.cli.output.writers import check_output_paths, write_result
from condrift.cli.parser import parse_command_line
from condrift.cli.startup import tune_interpreter

_CLI_EXTRA_PACKAGES = {
    "babel",
    "chardet",
    "filelock",
    "jinja2",
    "joblib",
    "matplotlib",
    "openpyxl",
    "polars",
    "python_calamine",
    "sklearn",
    "threadpoolctl",
    "tqdm",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv` (default: `sys.argv[1:]`) and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for labels on an ASCII console
    command, arguments = parse_command_line(argv)
    try:
        options = command.options_type(**arguments)
        check_output_paths(options)
        defer_imports = command.allows_lazy_imports and not options.report
        with tune_interpreter(defer_imports=defer_imports) if argv is None else nullcontext():
            result = command.run(options)
            with result.resources:
                write_result(result, options)
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _CLI_EXTRA_PACKAGES:
            raise
        return _report_error(
            f"this command requires {package}, which is not installed. Install the cli extra: "
            "pip install '.[cli]' in a checkout of condrift",
            ExitCode.MISSING_EXTRA,
        )
    except BrokenPipeError:
        # The interpreter flushes stdout again at exit, which would raise a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.BROKEN_PIPE
    except (OSError, ValueError) as error:
        if arguments.get("traceback"):
            raise
        if isinstance(error, OSError) and error.filename:
            return _report_error(f"{error.filename}: {error.strerror}")
        return _report_error(str(error))
    except MemoryError:
        return _report_error("out of memory; use fewer rows, or features with fewer labels")
    except KeyboardInterrupt:
        return _report_error("interrupted", ExitCode.INTERRUPTED)
    return result.exit_code


def _report_error(message: str, exit_code: ExitCode = ExitCode.USAGE_ERROR) -> ExitCode:
    print(f"condrift: {escape_control_characters(message)}", file=sys.stderr)
    return exit_code
