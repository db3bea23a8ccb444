"""Annotations as JSON Lines, in a terminal's colours, or on a web page. All are in UTF-8."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from itertools import groupby
from pathlib import Path
from string import Template
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from seqlabel_fast.corpus import CorpusError, Reader, Record, json_line, with_room
from seqlabel_fast.scoring import display

if TYPE_CHECKING:
    from seqlabel_fast.taggers import Annotation

Write = Callable[[bytes], object]

DIGITS = 4  # of a confidence, here and in json.h
_LABELS = {"entities": "type", "tokens": "tag"}


@dataclass
class View:
    """Each `as_` method writes the annotations of some records."""

    has_tokens: bool  # in JSON Lines
    is_plain: bool  # its tags mark no entities, so each token is shown as one
    colours: Mapping[str, str]  # by type
    text_key: str | None

    def as_json(self, records: list[Record], found: list["Annotation"], write: Write) -> None:
        """Each record with the `entities` and perhaps the `tokens` of `Annotation.to_dict`."""
        from seqlabel_fast.taggers import cpu_kernels

        keys = ["entities", "tokens"] if self.has_tokens else ["entities"]
        roomy = (
            with_room(_without_predictions(x), keys) if "entities" in x or "tokens" in x else x
            for x in records
        )
        if not cpu_kernels():
            for record, annotation in zip(roomy, found, strict=True):
                lists = annotation.to_dict(tokens=self.has_tokens, digits=DIGITS)
                write(f"{json_line(record | {key: lists[key] for key in keys})}\n".encode())
            return
        from _seqlabel_fast import json_lines

        for arrays, group in groupby(found, lambda x: x._arrays):
            texts, (entities, tokens) = [x.text for x in group], _columns(arrays)
            own = [next(roomy) for _ in texts]
            json_lines(own, texts, entities, tokens if self.has_tokens else None, json_line, write)

    def as_text(self, codes: Mapping[str, str], _: object, found: list[Any], write: Write) -> None:
        """In brackets, but for the types that `codes` gives a terminal's colour."""

        def edges(name: str) -> tuple[str, str]:
            label = display.visible(f" {name}".rstrip())
            return (codes[name], f"\x1b[1m{label}\x1b[0m") if name in codes else ("[", f"{label}]")

        for annotation in found:
            marks = [(x.start, x.end, *edges(x.type)) for x in self._entities(annotation)]
            write(f"{display.marked(display.visible(annotation.text), marks)}\n".encode())

    def as_html(self, records: list[Record], found: list["Annotation"], write: Write) -> None:
        for record, annotation in zip(records, found, strict=True):
            if annotation.text.strip():
                sides = [*self._gold(record, annotation.text), self._entities(annotation)]
                write(f"{display.block(annotation.text, sides, self.colours)}\n".encode())

    def _entities(self, annotation: "Annotation") -> list[Any]:
        if not self.is_plain:
            return annotation.entities
        return [SimpleNamespace(**x, type=x["tag"]) for x in annotation.to_dict()["tokens"]]

    def _gold(self, record: Record, text: str) -> list[Any]:
        """Its spans as one side, if the corpus reader finds any list of them."""
        if len(record) > 1:
            with suppress(CorpusError), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of a text that is left out, and so has no gold
                reader = Reader(token_column=self.text_key)
                found = reader.read_documents([_without_predictions(record)])
                return [x.spans for x in found if x.text == text]
        return []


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


def _columns(arrays: Any) -> tuple[object, object]:
    """The entities and the tokens, as `JsonItems` in json.h reads them."""
    found, cuts, bounds = arrays.decoded, arrays._cuts, arrays._bounds
    first, last = found.starts, found.stops - 1
    entities = first.searchsorted(bounds), cuts.starts[first], cuts.ends[last], found.tags[first]
    words = bounds, cuts.starts, cuts.ends, found.tags, found.confidences, tuple(arrays.labels)
    return (*entities, found.span_confidences, tuple(arrays.kinds)), words


def _without_predictions(record: Record) -> Record:
    """Those of an earlier run. An empty list may be gold, unless more of the record is ours."""
    own = {}
    for key, label in _LABELS.items():
        items, fields = record.get(key), {"text", "start", "end", label, "confidence"}
        if isinstance(items, list) and all(isinstance(x, dict) and {*x} == fields for x in items):
            own[key] = items
    is_earlier_run = len(own) == 2 or "input_entities" in record or any(own.values())
    return {key: x for key, x in record.items() if not (is_earlier_run and key in own)}
