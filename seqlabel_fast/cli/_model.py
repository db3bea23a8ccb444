"""The model that `tag` and `annotate` run: one of ours, or any Hugging Face token classifier."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seqlabel_fast import schemes
from seqlabel_fast.cli._failures import one_line_failures
from seqlabel_fast.cli._output import is_standard, refuse_same_file
from seqlabel_fast.cli._reading import parse_labels

if TYPE_CHECKING:
    from seqlabel_fast.taggers import Tagger

_PANEL = "For a Hugging Face model"
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")

ModelName = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A folder from `seqlabel train`, or a Hugging Face token classifier's folder or name.",
    ),
]
ModelLabels = Annotated[
    str | None,
    typer.Option(
        metavar="LIST",
        help="New names for its labels, by their ids: O,B-PER,I-PER or a file.",
        rich_help_panel=_PANEL,
    ),
]
ModelScheme = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help=f"{', '.join(schemes.SCHEMES)}; by default detected.",
        rich_help_panel=_PANEL,
    ),
]
CrfOver = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Where the CRF in its checkpoint ran: words, subwords or all.",
        rich_help_panel=_PANEL,
    ),
]


def open_tagger(
    name: str,
    *,
    labels: str | None,
    scheme: str | None,
    crf_over: str | None,
    device: str,
    output: Path | None,
) -> "Tagger":
    from seqlabel_fast.taggers import Tagger, is_part_of_model

    folder = Path(name)
    if not _is_pretrained(name):
        if labels or scheme or crf_over:
            raise ValueError(
                "--model-labels, --model-scheme and --crf-over are for Hugging Face models"
            )
        tagger = Tagger.load(folder, device=device)
        if output is not None and not is_standard(output) and is_part_of_model(output, folder):
            raise ValueError(f"{output}: the output would overwrite the model; choose another file")
        return tagger
    for file in folder.glob("*"):
        if file.suffix not in (".jsonl", ".html"):  # what may be an earlier run's output
            refuse_same_file(str(file), output, "a file of the model")
    if labels:
        refuse_same_file(labels, output, "the list of labels")
    names = parse_labels(labels) if labels else None
    with one_line_failures(labels="--model-labels"):
        return Tagger.from_pretrained(
            name, labels=names, scheme=scheme, device=device, crf_over=crf_over
        )


def _is_pretrained(name: str) -> bool:
    """A slip in a path such as models/ner is not sent to the hub."""
    folder = Path(name)
    if folder.exists():
        return any(folder.glob("*config.json")) and not (folder / "tagger.json").exists()
    return bool(_HUB_NAME.fullmatch(name)) and not folder.parent.exists()
