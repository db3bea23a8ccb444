"""`seqlabel score`."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby
from typing import Annotated, Any

import typer

from seqlabel_fast import schemes, scoring
from seqlabel_fast.cli._output import open_output
from seqlabel_fast.cli._reading import parse_column, reading_option, with_reader
from seqlabel_fast.cli._views import page_start
from seqlabel_fast.corpus import (
    Document,
    Reader,
    Sentence,
    check_spelling,
    in_chunks,
    json_line,
    name_of,
)
from seqlabel_fast.scoring import display

_BATCH_TOKENS = 50_000  # enough to hide a call's fixed cost, and little to hold in memory
_KINDS = {"wrong_boundary": "wrong edge", "wrong_both": "wrong type and wrong edge"}


@with_reader
def score(
    reader: Reader,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="Lines of 'token gold predicted', or the gold file of two; - is standard input.",
        ),
    ],
    predicted: Annotated[
        str | None, typer.Argument(metavar="PREDICTED", help="The predicted file of two.")
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Count only spans that are well formed.")
    ] = False,
    scheme: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"{', '.join(schemes.SCHEMES)}; by default detected."),
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", "-r", help="Score each token as a span of its own.")
    ] = False,
    outside: Annotated[
        str, typer.Option("--outside", "-o", metavar="TAG", help="A tag to read as O.")
    ] = "O",
    details: Annotated[
        bool, typer.Option("--details", help="Add macro and overlap F1, and the confusion table.")
    ] = False,
    errors: Annotated[
        bool, typer.Option("--errors", help="List the wrong entities in their context.")
    ] = False,
    against: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Another system's output, for a paired bootstrap."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The bootstrap's.")] = 0,
    as_html: Annotated[
        bool, typer.Option("--html", help="Write a web page with gold beside predicted.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    predicted_column: Annotated[
        str | None,
        reading_option(metavar="COLUMN", help="The predicted tags; --tag-column has the gold."),
    ] = None,
    ignore_tokens: Annotated[
        bool,
        typer.Option("--ignore-tokens", help="Pair two files' tags though their tokens differ."),
    ] = False,
) -> None:
    """Print conlleval's report: token accuracy, and entity precision, recall and F1.

    Files of text with character spans are compared by their offsets.
    """
    if as_json and as_html:
        raise ValueError("expected at most one of --json and --html")
    if against and ([file, predicted, against].count("-") > 1 or (predicted and file == "-")):
        raise ValueError("standard input can be read only once; name a file in its place")
    reader = replace(
        reader,
        outside=outside,
        predicted_column=parse_column(predicted_column),
        scheme=scheme,
        ignore_tokens=ignore_tokens,
    )
    count = partial(scoring.score, strict=strict, scheme=scheme, raw=raw)
    check = partial(schemes.detect_scheme, scheme=scheme) if strict or scheme else check_spelling
    nothing = count([], [])  # which checks the options before any file is read

    def read(*files: Any, kept: list[Any] | None = None) -> scoring.Scores:
        items = reader.read_scored(*files, check=None if raw else check)
        parts = (_score(x, count, raw, kept) for x in in_chunks(items, _size, _BATCH_TOKENS))
        try:
            return sum(parts, next(parts, nothing))
        except schemes.LabelError:
            deque(items, maxlen=0)  # at its end the reader finds the same fault, with its line
            raise

    wrong: list[Any] = []  # for each sentence or document: itself, or None if it is all right
    scores = read(file, predicted, kept=wrong if errors or as_html else None)
    facts, report = scores.to_dict(), scores.report() + _details(scores) * details
    if against:
        other = read(file, against) if predicted else read(against)
        test = scores.bootstrap(other, seed=seed)
        facts["against"] = {"f1": other.f1, **test._asdict()}
        report += (
            f"\nagainst {name_of(against)}: FB1: {100 * other.f1:.2f}; "
            f"difference: {100 * test.difference:+.2f}; "
            f"95% interval: {100 * test.low:+.2f} to {100 * test.high:+.2f}; "
            f"p: {test.p_value:.4f}\n"
        )
    texts = [x.tokens if isinstance(x, Sentence) else x for x in wrong]
    mistakes = scores.errors(texts) if texts else []
    if errors:
        facts["errors"] = [_as_dict(x, wrong[x.number]) for x in mistakes]
        report += "".join(_listed(name_of(file), **x) for x in facts["errors"])
    with open_output() as stream:
        if as_html:
            colours = display.colours_of(scores.types)
            stream.write(page_start(name_of(file), colours, f"{report}\nOnly errors are marked."))
            stream.writelines(display.block(*x, colours) + "\n" for x in _sides(mistakes, wrong))
        else:
            stream.write(json_line(facts) + "\n" if as_json else display.visible(report))


def _size(item: Sentence | Document) -> int:
    return len(item.text if isinstance(item, Document) else item.tokens)


def _score(
    chunk: list[Any], count: Callable[..., scoring.Scores], raw: bool, kept: list[Any] | None
) -> scoring.Scores:
    has_spans = isinstance(chunk[0], Document)
    sentences = [x for y in chunk for x in y.sentences("longest")] if has_spans else chunk
    tags = [x.tags or [] for x in sentences], [x.predicted or [] for x in sentences]
    if raw or not has_spans:
        items, sides, scores = sentences, tags, count(*tags)
    else:
        items, sides = chunk, ([x.spans for x in chunk], [x.predicted or () for x in chunk])
        scores = scoring.score_spans(*sides, tags=tags)
    if kept is not None:
        kept += [x if a != b else None for x, a, b in zip(items, *sides, strict=True)]
    return scores


def _details(scores: scoring.Scores) -> str:
    lines = [
        f"{name:>17}: precision: {x.precision:7.2%}; recall: {x.recall:7.2%}; "
        f"FB1: {100 * x.f1:6.2f}"
        for name, x in (("macro average", scores.macro), ("overlap", scores.overlap))
    ]
    for outcome, total in scores.outcomes.items():
        lines += ["", f"{outcome.replace('_', ' ')}: {total}"]
        lines += [
            f"{number:>9}  {' -> '.join(dict.fromkeys(x for x in types if x))}".rstrip()
            for (kind, *types), number in scores.confusion.items()
            if kind == outcome
        ]
    return "\n".join(lines) + "\n"


def _as_dict(mistake: scoring.Mistake, item: Sentence | Document) -> dict[str, Any]:
    spans = {"gold": mistake.gold, "predicted": mistake.predicted}
    start = min(x.start for x in spans.values() if x)
    line = item.line if isinstance(item, Document) else item.lines[start]
    return {"line": line, **mistake._asdict(), **{k: x and x._asdict() for k, x in spans.items()}}


def _listed(name: str, line: int, outcome: str, **others: Any) -> str:
    sides = (f"  {x:<10} {others[x + '_context']}\n" for x in ("gold", "predicted"))
    return f"\n{name}:{line}: {_KINDS.get(outcome, outcome.replace('_', ' '))}\n{''.join(sides)}"


def _sides(mistakes: list[scoring.Mistake], wrong: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    """Each text that has errors, with the wrong spans of each side in characters."""
    for number, group in groupby(mistakes, lambda x: x.number):
        item, pairs = wrong[number], [(x.gold, x.predicted) for x in group]
        sides = [{*filter(None, side)} for side in zip(*pairs, strict=True)]
        if isinstance(item, Document):
            yield item.text, sides
        else:
            at = [0, *accumulate(len(token) + 1 for token in item.tokens)]
            sides = [{x._replace(start=at[x.start], end=at[x.end] - 1) for x in y} for y in sides]
            yield " ".join(item.tokens), sides
