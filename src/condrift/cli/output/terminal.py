"""Terminal output: the result as text, and progress indicators."""

import sys
import textwrap
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

from condrift._formatting import escape_control_characters, format_text_table
from condrift.cli.output.result import CommandResult

_LINE_WIDTH = 100


def render_text(result: CommandResult) -> str:
    blocks = [_wrap_paragraphs(result.decision, *result.details)]
    for table in result.tables:
        if table.rows:
            heading = f"{table.heading}\n" if table.heading else ""
            text = format_text_table(table.rows, right_aligned=table.numeric_columns, max_rows=None)
            blocks += [heading + text, _wrap_paragraphs(table.legend)]
    blocks.append(_wrap_paragraphs(*result.notes))
    return "\n\n".join(block for block in blocks if block)


@contextmanager
def show_progress(unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a callback of (completed, total). The bar appears at a terminal, after one second."""
    if not sys.stderr.isatty():
        yield lambda completed_count, total_count: None
        return
    with tqdm(unit=f" {unit}", file=sys.stderr, delay=1, leave=False) as bar:

        def update_progress(completed_count: int, total_count: int) -> None:
            bar.total = total_count
            bar.update(completed_count - bar.n)

        yield update_progress


@contextmanager
def show_elapsed_time(activity: str) -> Iterator[None]:
    """Display the elapsed time at a terminal, for work that reports no progress."""
    finished = threading.Event()
    bar_format = f"{activity}: {{elapsed}}"
    with tqdm(bar_format=bar_format, file=sys.stderr, disable=None, delay=1, leave=False) as bar:

        def refresh_until_finished() -> None:
            while not finished.wait(0.5):
                bar.update()

        thread = threading.Thread(target=refresh_until_finished)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()


def _wrap_paragraphs(*paragraphs: str) -> str:
    wrapper = textwrap.TextWrapper(_LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join(wrapper.fill(escape_control_characters(text)) for text in paragraphs)
