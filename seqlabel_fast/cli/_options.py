"""How a command declares its options, as its parameters' defaults; and those that several share."""

from pathlib import Path
from typing import Any

import typer

from seqlabel_fast.schemes import SCHEMES


def argument(metavar: str, help: str, default: object = ...) -> Any:
    return typer.Argument(default, metavar=metavar, help=help)


def option(metavar: str, help: str, default: object = None, *names: str, **more: Any) -> Any:
    return typer.Option(default, *names, metavar=metavar, help=help, **more)


def flag(names: str, help: str, **more: Any) -> Any:
    return option("", help, False, *names.split(), **more)


def _file_or_none(path: Path | None) -> Path | None:
    return None if str(path) == "-" else path


SCHEME_HELP = f"{', '.join(SCHEMES)}; by default detected."
OUTPUT = option("FILE", "Write here instead of to standard output.", callback=_file_or_none)
DEVICE = option("NAME", "Such as cpu, cuda or cuda:1.", "cpu")
CHARACTERS = flag("--characters", "Split the tokens into characters, keeping spans.")
