"""The list of commands. None of their files may import torch until the command runs."""

import os
import sys
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from seqlabel_fast import __version__
from seqlabel_fast.cli._annotate import annotate
from seqlabel_fast.cli._convert import convert
from seqlabel_fast.cli._failures import one_line_failures
from seqlabel_fast.cli._info import check, info
from seqlabel_fast.cli._options import flag
from seqlabel_fast.cli._output import open_output
from seqlabel_fast.cli._score import score
from seqlabel_fast.cli._tag import tag
from seqlabel_fast.cli._train import train


class _Command(TyperCommand):
    def get_params(self, context: Any) -> list[Any]:
        """A flag takes no value, so the help shows no type beside it."""
        parameters = super().get_params(context)
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


app = typer.Typer(
    cls=type("_Group", (TyperGroup, _Command), {}),
    help="Train, run and score sequence taggers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        with one_line_failures(), open_output() as stream:
            stream.write(f"seqlabel_fast {__version__}\n")
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    version: bool = flag("--version", "Show the release and exit.", callback=_show_version),
) -> None:
    # Idle threads that spin take the cores of other programs. OpenMP reads this as torch loads.
    runs_a_model = context.invoked_subcommand in ("train", "tag", "annotate")
    if runs_a_model and "torch" not in sys.modules and "OMP_WAIT_POLICY" not in os.environ:
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        # With no spin at all, a run that has the machine to itself loses up to a fifth.
        os.environ.setdefault("GOMP_SPINCOUNT", "500")


for command in (train, tag, annotate, score, convert, info, check):
    # Inside typer, which would otherwise take Ctrl-C and a closed pipe and say nothing.
    app.command(cls=_Command)(one_line_failures()(command))
