"""The forms in which `annotate` writes: JSON Lines, a terminal's colours, and a web page."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from html import escape
from pathlib import Path
from string import Template
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from seqlabel_fast.corpus import CorpusError, Reader, Record, json_line
from seqlabel_fast.scoring import display

if TYPE_CHECKING:
    from seqlabel_fast.taggers import Annotation

_FIELDS = {
    "entities": {"text", "start", "end", "type", "confidence"},
    "tokens": {"text", "start", "end", "tag", "confidence"},
}


def as_json(record: Record, annotation: "Annotation", tokens: bool) -> Iterator[str]:
    def fields(item: Any) -> Record:
        own = {name: getattr(item, name) for name in item.__slots__}
        return {**own, "confidence": round(item.confidence, 4)}

    record = dict(_given(record))
    for key in ["entities", "tokens"][: 1 + tokens]:
        moved = key
        while moved in record:
            moved = f"input_{moved}"
        if moved != key:
            record[moved] = record.pop(key)
        record[key] = [*map(fields, getattr(annotation, key))]
    yield json_line(record) + "\n"


def as_text(
    record: Record, annotation: "Annotation", plain: bool, codes: Mapping[str, str]
) -> Iterator[str]:
    """In brackets, but for the types that `codes` gives a terminal's colour."""
    marks = []
    for x in _entities(annotation, plain):
        label = display.visible(f" {x.type}".rstrip())
        code = codes.get(x.type)
        edges = (code, f"\x1b[1m{label}\x1b[0m") if code else ("[", f"{label}]")
        marks.append((x.start, x.end, *edges))
    yield display.marked(display.visible(annotation.text), marks) + "\n"


def as_html(
    record: Record,
    annotation: "Annotation",
    plain: bool,
    colours: Mapping[str, str],
    text_key: str | None,
) -> Iterator[str]:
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
    with suppress(CorpusError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a text that is left out, which then has no gold
        found = Reader(token_column=text_key).read_documents([_given(record)])
        return [x.spans for x in found if x.text == text]
    return []


def _given(record: Record) -> Record:
    """Without the predictions of an earlier run. An empty list may be gold, unless more is ours."""
    lists = {key: x for key in _FIELDS if isinstance(x := record.get(key), list)}
    own = {
        key
        for key, items in lists.items()
        if all(isinstance(x, dict) and x.keys() == _FIELDS[key] for x in items)
    }
    is_earlier_run = len(own) == 2 or "input_entities" in record or any(map(lists.get, own))
    return {key: x for key, x in record.items() if key not in own} if is_earlier_run else record
