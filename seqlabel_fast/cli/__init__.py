"""The `seqlabel` command. Each of its commands has a file, and `_app` lists them."""

import atexit
import gc
import os
from collections.abc import Sequence

from seqlabel_fast.cli._failures import one_line_failures

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line and exit with its status, as in ``main(["score", "tagged.txt"])``."""
    with one_line_failures():
        if arguments is None:
            _start_and_end_quickly()
        # Imported here so that Ctrl-C during the imports is handled too.
        from seqlabel_fast.cli._app import app

        app(arguments, prog_name="seqlabel")


def _start_and_end_quickly() -> None:
    """For a process that is the command's alone."""
    gc.set_threshold(20_000)  # so that most of a chunk's lists are gone before a collection
    atexit.register(gc.freeze)  # so that the last collection has nothing to visit
    # NumPy's BLAS, which no command uses, would start a spinning thread on each core.
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        import numpy  # noqa: F401

        del os.environ["OPENBLAS_NUM_THREADS"]  # PyTorch's may read it too
