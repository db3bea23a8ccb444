"""A text with its entities marked, in HTML or by any other marks."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heappop, heappush
from html import escape
from itertools import cycle
from typing import Any

# Any two differ by 15 or more in CIEDE2000, and black text on each has a contrast of 7 to 1. All
# are among a terminal's 256 colours. The first few differ most.
COLOURS = (
    *("#5fafff", "#ffff87", "#ff87af", "#00d7af", "#ff875f", "#d7d7ff", "#afaf5f", "#af87d7"),
    *("#ffd7d7", "#afffaf", "#00ffff", "#d7af87", "#afafaf", "#5faf5f", "#ffafff", "#00afaf"),
    *("#afd7d7", "#00d7ff"),
)
# The style draws the types, so a copy of the text holds none.
STYLE = """<style>
.seqlabel { line-height: 1.9; white-space: pre-wrap; overflow-wrap: anywhere; }
.seqlabel mark { padding: 0.1em 0.3em; border-radius: 0.3em; print-color-adjust: exact; }
.seqlabel mark mark { padding-block: 0; }
.seqlabel mark::after { content: "\\a0" attr(data-type); font-size: 0.68em; font-weight: 700; }
.seqlabel .doubtful { outline: 2px dashed #000; outline-offset: -2px; }
.seqlabel-pair { display: grid; grid-template-columns: 1fr 1fr; column-gap: 2em; }
</style>"""
DOUBTFUL = 0.5  # an entity that is more likely wrong than right is dashed
_UNSAFE = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def highlighted(
    text: str,
    entities: Iterable[Any],
    *,
    gold: Iterable[Any] | None = None,
    types: Iterable[str] = (),
) -> str:
    """A self-contained fragment of HTML, in which the text and the types stay text.

    Args:
        entities: each with a `start`, an `end`, a `type` and perhaps a `confidence`. They may
            overlap.
        gold: more of them, to be shown beside these.
        types: all that may occur, so that each keeps its colour from text to text.

    >>> from seqlabel_fast.corpus import Reader
    >>> [x] = Reader().read_documents([("Ana sings", {"entities": [(0, 3, "PER")]})])
    >>> highlighted(x.text, x.spans).endswith(">Ana</mark> sings</p>")
    True
    """
    sides = [list(x) for x in (gold, entities) if x is not None]
    return STYLE + block(text, sides, colours_of({*types, *(x.type for y in sides for x in y)}))


def colours_of(types: Iterable[str]) -> dict[str, str]:
    return dict(zip(sorted(types), cycle(COLOURS)))


def block(text: str, sides: Sequence[Iterable[Any]], colours: Mapping[str, str]) -> str:
    """One side's entities, or gold beside predicted. It needs `STYLE`. Other types are white."""

    def opening(entity: Any) -> str:
        name, confidence = escape(entity.type), getattr(entity, "confidence", None)
        title = name if confidence is None else f"{name} {confidence:.1%}"
        doubt = ' class="doubtful"' * (confidence is not None and confidence < DOUBTFUL)
        style = f"background:{colours.get(entity.type, '#fff')};color:#000"
        return f'<mark data-type="{name}" title="{title}" style="{style}"{doubt}>'

    html = ""
    for side in sides:
        marks = ((x.start, x.end, opening(x), "</mark>") for x in side)
        html += visible(f'<p class="seqlabel" dir="auto">{marked(text, marks, escape)}</p>')
    titles = "<small>Gold</small><small>Predicted</small>"
    return html if len(sides) == 1 else f'<div class="seqlabel-pair">{titles}{html}</div>'


def marked(
    text: str, marks: Iterable[tuple[int, int, str, str]], quote: Callable[[str], str] = str
) -> str:
    """Puts each `(start, end, opening, closing)` in. One that crosses another's end is split."""
    waiting = sorted((start, -end, opening, closing) for start, end, opening, closing in marks)
    if outside := [(x[0], -x[1]) for x in waiting if not 0 <= x[0] < -x[1] <= len(text)]:
        raise ValueError(f"expected spans within {len(text)} characters, got {outside[0]}")
    parts, position, open_ = [], 0, [(len(text), "")]
    while open_:
        if waiting and waiting[0][0] < open_[-1][0]:
            edge, minus_end, mark, closing = heappop(waiting)
            end = min(-minus_end, open_[-1][0])
            open_.append((end, closing))
            if end < -minus_end:
                heappush(waiting, (end, minus_end, mark, closing))
        else:
            edge, mark = open_.pop()
        parts += [quote(text[position:edge]), mark]
        position = edge
    return "".join(parts)


def visible(text: str) -> str:
    """The same length, with nothing that would steer a terminal or that UTF-8 cannot hold."""
    return _UNSAFE.sub("\ufffd", text)
