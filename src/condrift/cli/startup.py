"""Interpreter settings that shorten a command, most of whose time goes to imports."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Importing these eagerly loads hundreds of modules that the commands never use.
_DEFERRED_IMPORTERS = sys.stdlib_module_names | {
    "chardet",
    "condrift",
    "narwhals",
    "numpy",
    "polars",
    "scipy",
    "sklearn",
}
_GC_THRESHOLD = 200_000  # allocations; at the default, collections repeatedly traverse the imports


@contextmanager
def tune_interpreter(*, defer_imports: bool) -> Iterator[None]:
    """Collect garbage less often, and optionally make imports lazy (PEP 810), within the block.

    The environment variable PYTHON_LAZY_IMPORTS takes precedence over `defer_imports`.
    """
    thresholds = gc.get_threshold()
    mode, import_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    gc.set_threshold(_GC_THRESHOLD)
    if defer_imports and "PYTHON_LAZY_IMPORTS" not in os.environ:
        sys.set_lazy_imports_filter(_is_deferred_importer)
        sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(import_filter)
        gc.freeze()  # the collection at exit then skips the imported modules
        gc.set_threshold(*thresholds)


def _is_deferred_importer(importer: str | None, *_: object) -> bool:
    return (importer or "").partition(".")[0] in _DEFERRED_IMPORTERS
