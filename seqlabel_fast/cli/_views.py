"""The forms in which `annotate` writes: JSON Lines, a terminal's colours, and a web page."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from typing import TYPE_CHECKING, Any, TextIO

from rich.console import Console
from rich.style import Style

from seqlabel_fast.corpus import Record, json_line, with_annotation
from seqlabel_fast.segmentation import encodable

if TYPE_CHECKING:
    from seqlabel_fast.taggers import Annotation, Entity, TaggedToken, Tagger

_DIGITS = 4  # of a confidence
_DOUBTFUL = 0.5  # a page marks the entities that are more likely wrong than right
_CONTROL = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_BACKGROUNDS = (117, 222, 157, 218, 183, 216, 159, 187, 147, 192, 174, 152)  # pale, of 256
_GOLDEN_ANGLE = 137.5  # between hues, which keeps any number of them apart


class View(ABC):
    """Writes annotations one by one, between `opening` and `closing`."""

    opening = closing = ""

    def __init__(self, tagger: "Tagger", stream: TextIO, title: str) -> None:
        self.marks_entities = tagger.scheme is not None
        names = tagger.label_set.types if self.marks_entities else tagger.labels
        self.numbers = {name: number for number, name in enumerate(sorted(names))}

    @abstractmethod
    def show(self, record: Record, annotation: "Annotation") -> str: ...

    def parts(self, annotation: "Annotation") -> Iterator[tuple[str, str | None, float]]:
        """The text in order, with each entity's type and confidence, or else each plain tag's."""
        text, position = _visible(annotation.text), 0
        if self.marks_entities:
            marks = [(x.start, x.end, x.type, x.confidence) for x in annotation.entities]
        else:
            marks = [(x.start, x.end, x.tag, x.confidence) for x in annotation.tokens]
        for start, end, name, confidence in marks:
            yield text[position:start], None, 0
            yield text[start:end], name, confidence
            position = end
        yield text[position:], None, 0


class JsonLines(View):
    def show(self, record: Record, annotation: "Annotation") -> str:
        entities, tokens = map(_fields, annotation.entities), map(_fields, annotation.tokens)
        record = with_annotation(record, list(entities), list(tokens))
        return json_line(record) + "\n"


class Terminal(View):
    def __init__(self, tagger: "Tagger", stream: TextIO, title: str) -> None:
        super().__init__(tagger, stream, title)
        console = Console(file=stream)
        self._has_colours = console.color_system is not None and not console.no_color

    def show(self, record: Record, annotation: "Annotation") -> str:
        parts = self.parts(annotation)
        return "".join(x if name is None else self._mark(x, name) for x, name, _ in parts) + "\n"

    def _mark(self, text: str, name: str) -> str:
        label = _visible(f" {name}".rstrip())
        if not self._has_colours:
            return f"[{text}{label}]"
        background = _BACKGROUNDS[self.numbers[name] % len(_BACKGROUNDS)]
        style = Style.parse(f"color(16) on color({background})")
        return style.render(text) + (style + Style(bold=True)).render(label)


class Page(View):
    """With no script, and nothing to fetch. Types are drawn by the style, so a copy is the text."""

    closing = "</main>\n</body>\n</html>\n"

    def __init__(self, tagger: "Tagger", stream: TextIO, title: str) -> None:
        super().__init__(tagger, stream, title)
        head = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        title = escape(_visible(title))
        legend = " ".join(
            f"<mark {self._hue(x)}>{escape(_visible(x))}</mark>" for x in self.numbers
        )
        self.opening = (
            f"{head}<title>{title}</title>\n</head>\n<body>\n<header>\n<h1>{title}</h1>\n{legend}\n"
            f"<small>Dashed: a confidence under {_DOUBTFUL:.0%}</small>\n</header>\n<main>\n"
        )

    def show(self, record: Record, annotation: "Annotation") -> str:
        if not annotation.tokens:
            return ""
        parts = (self._mark(escape(text), *rest) for text, *rest in self.parts(annotation))
        return f'<p dir="auto">{"".join(parts)}</p>\n'

    def _mark(self, html: str, name: Any, confidence: Any) -> str:
        if name is None:
            return html
        doubt = ' class="doubtful"' * (confidence < _DOUBTFUL)
        label = f'data-type="{escape(_visible(name))}" title="{confidence:.1%}"'
        return f"<mark {self._hue(name)} {label}{doubt}>{html}</mark>"

    def _hue(self, name: str) -> str:
        return f'style="--hue:{(210 + _GOLDEN_ANGLE * self.numbers[name]) % 360:.0f}"'


VIEWS: dict[str, type[View]] = {"terminal": Terminal, "jsonl": JsonLines, "html": Page}


def _visible(text: str) -> str:
    """The same length, with no character that would steer a terminal."""
    return _CONTROL.sub("\ufffd", encodable(text))


def _fields(item: "Entity | TaggedToken") -> dict[str, Any]:
    fields = {name: getattr(item, name) for name in item.__slots__}
    return {**fields, "confidence": round(item.confidence, _DIGITS)}
