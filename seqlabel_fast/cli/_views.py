"""Annotations for people to read: in a terminal's colours, or on a web page."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from string import Template
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from seqlabel_fast.cli._json import without_predictions
from seqlabel_fast.corpus import CorpusError, Reader, Record
from seqlabel_fast.scoring import display

if TYPE_CHECKING:
    from seqlabel_fast.taggers import Annotation


def as_text(
    _: object, annotations: Sequence["Annotation"], plain: bool, codes: Mapping[str, str]
) -> Iterator[str]:
    """In brackets, but for the types that `codes` gives a terminal's colour."""

    def edges(name: str) -> tuple[str, str]:
        label = display.visible(f" {name}".rstrip())
        return (codes[name], f"\x1b[1m{label}\x1b[0m") if name in codes else ("[", f"{label}]")

    for annotation in annotations:
        marks = [(x.start, x.end, *edges(x.type)) for x in _entities(annotation, plain)]
        yield display.marked(display.visible(annotation.text), marks) + "\n"


def as_html(
    records: Sequence[Record],
    annotations: Sequence["Annotation"],
    plain: bool,
    colours: Mapping[str, str],
    text_key: str | None,
) -> Iterator[str]:
    for record, annotation in zip(records, annotations, strict=True):
        if annotation.text.strip():
            sides = [*_gold(record, annotation.text, text_key), _entities(annotation, plain)]
            yield display.block(annotation.text, sides, colours) + "\n"


def terminal_codes(colours: Mapping[str, str], stream: Any) -> dict[str, str]:
    from rich.color import Color, ColorSystem  # slow to import
    from rich.console import Console

    console = Console(file=stream)
    if console.color_system is None or console.no_color:
        return {}
    numbers = {
        k: Color.parse(x).downgrade(ColorSystem.EIGHT_BIT).number for k, x in colours.items()
    }
    return {name: f"\x1b[38;5;16;48;5;{number}m" for name, number in numbers.items()}


def page_start(name: str, colours: Mapping[str, str], note: str) -> str:
    """With no script and nothing to fetch. HTML needs no closing tags after its blocks."""
    legend = " ".join(
        f'<mark style="background:{colour};color:#000" data-type="{escape(type_)}"></mark>'
        for type_, colour in colours.items()
    )
    page = Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    texts = {"title": escape(Path(name).name), "note": escape(note)}
    return display.visible(page.substitute(texts, style=display.STYLE, legend=legend))


def _entities(annotation: "Annotation", plain: bool) -> list[Any]:
    """Plain tags mark none, so each token stands as one."""
    if not plain:
        return annotation.entities
    return [
        SimpleNamespace(start=x.start, end=x.end, type=x.tag, confidence=x.confidence)
        for x in annotation.tokens
    ]


def _gold(record: Record, text: str, text_key: str | None) -> list[Any]:
    """Its spans as one side, if the corpus reader finds any list of them."""
    if len(record) == 1:
        return []
    with suppress(CorpusError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a text that is left out, which then has no gold
        found = Reader(token_column=text_key).read_documents([without_predictions(record)])
        return [x.spans for x in found if x.text == text]
    return []
