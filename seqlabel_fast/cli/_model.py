"""The model that `tag` and `annotate` run: one of ours, or any Hugging Face token classifier."""

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from seqlabel_fast.cli._failures import one_line_failures
from seqlabel_fast.cli._options import SCHEME_HELP, argument, option
from seqlabel_fast.cli._output import refuse_same_file
from seqlabel_fast.cli._reading import parse_labels
from seqlabel_fast.corpus import names_by_id

if TYPE_CHECKING:
    from seqlabel_fast.taggers import Tagger

_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_option = partial(option, rich_help_panel="For a Hugging Face model")

MODEL = argument(
    "MODEL", "A folder from `seqlabel train`, or a Hugging Face token classifier's folder or name."
)
MODEL_LABELS = _option("LIST", "New names for its labels, by their ids: O,B-PER,I-PER or a file.")
MODEL_SCHEME = _option("NAME", SCHEME_HELP)
CRF_OVER = _option("NAME", "Where the CRF in its checkpoint ran: words, subwords or all.")


def open_tagger(
    name: str,
    output: Path | None,
    device: str,
    labels: str | None,
    scheme: str | None,
    crf_over: str | None,
) -> "Tagger":
    """The `output` may not be one of its files."""
    from seqlabel_fast.taggers import Tagger, is_part_of_model

    folder = Path(name)
    if not _is_pretrained(name):
        if labels or scheme or crf_over:
            flags = "--model-labels, --model-scheme and --crf-over"
            raise ValueError(f"{flags} are for Hugging Face models")
        tagger = Tagger.load(folder, device=device)
        if output and is_part_of_model(output, folder):
            raise ValueError(f"{output}: the output would overwrite the model; choose another file")
        return tagger
    for file in folder.glob("*"):
        if file.suffix not in (".jsonl", ".html"):  # what may be an earlier run's output
            refuse_same_file(str(file), output, "a file of the model")
    refuse_same_file(labels, output, "the list of labels")
    names = _in_order(labels) if labels else None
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


def _in_order(labels: str) -> list[str]:
    names = names_by_id(parse_labels(labels))
    try:
        return [names[str(id_)] for id_ in range(len(names))]
    except KeyError as gap:
        cause = f"expected a label for each id, but {gap.args[0]} has none"
        raise ValueError(f"{labels}: {cause}") from None
