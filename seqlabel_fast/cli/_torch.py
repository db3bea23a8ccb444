"""What the commands that run a model share."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

Device = Annotated[str, typer.Option(metavar="NAME", help="Such as cpu, cuda or cuda:1.")]
Characters = Annotated[
    bool, typer.Option("--characters", help="Split the tokens into characters, keeping spans.")
]

# As CUDA, PyTorch and this package, the C library, C++ and the dynamic loader put it.
_NO_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|Cannot allocate memory|bad[_ ]alloc"
    r"|failed to map segment"
)


@contextmanager
def running_a_model() -> Iterator[None]:
    # Idle threads that spin take the cores of other programs. OpenMP reads this as torch loads.
    if "torch" not in sys.modules and "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        # With no spin at all, a run that has the machine to itself loses up to a fifth.
        os.environ.setdefault("GOMP_SPINCOUNT", "500")
    with needing_torch(), memory_errors():
        yield


@contextmanager
def needing_torch() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in ("torch", "filelock"):  # which an install for serving leaves out
            raise
        raise ValueError(
            "this needs PyTorch, which is not installed; in the clone's folder, run pip install ."
        ) from None


@contextmanager
def memory_errors() -> Iterator[None]:
    """Native code raises its own errors where Python would raise a `MemoryError`.

    One may also hide behind an error that blames the file which was being read.
    """
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while cause.__context__ is not None:
            cause = cause.__context__
        # A `ValueError` of ours may quote the user's text.
        if isinstance(cause, MemoryError) or (
            not isinstance(cause, ValueError) and _NO_MEMORY.search(str(cause))
        ):
            raise MemoryError from None
        raise
