"""`seqlabel score`."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby
from typing import Any

from seqlabel_fast import corpus, schemes, scoring
from seqlabel_fast.cli._input import size_of
from seqlabel_fast.cli._options import SCHEME_HELP, argument, flag, option
from seqlabel_fast.cli._output import open_output
from seqlabel_fast.cli._reading import parse_column, reading_option, with_reader
from seqlabel_fast.cli._views import page_start
from seqlabel_fast.corpus import Document, Reader, check_spelling, in_chunks, json_line, name_of
from seqlabel_fast.scoring import display

_BATCH_TOKENS = 50_000  # enough to hide a call's fixed cost, and little to hold in memory
_KINDS = {"wrong_boundary": "wrong edge", "wrong_both": "wrong type and wrong edge"}


@with_reader
def score(
    reader: Reader,
    file: str = argument(
        "FILE", "Lines of 'token gold predicted', or the gold file of two; - is standard input."
    ),
    predicted: str | None = argument("PREDICTED", "The predicted file of two.", None),
    strict: bool = flag("--strict", "Count only spans that are well formed."),
    scheme: str | None = option("NAME", SCHEME_HELP),
    raw: bool = flag("--raw -r", "Score each token as a span of its own."),
    outside: str = option("TAG", "A tag to read as O.", "O", "--outside", "-o"),
    details: bool = flag("--details", "Add macro and overlap F1, and the confusion table."),
    errors: bool = flag("--errors", "List the wrong entities in their context."),
    against: str | None = option("FILE", "Another system's output, for a paired bootstrap."),
    seed: int = option("N", "The bootstrap's.", 0, min=0),
    as_html: bool = flag("--html", "Write a web page with gold beside predicted."),
    as_json: bool = flag("--json", "Print everything as JSON."),
    predicted_column: str | None = reading_option(
        "COLUMN", "The predicted tags; --tag-column has the gold."
    ),
    ignore_tokens: bool = flag(
        "--ignore-tokens", "Pair two files' tags though their tokens differ."
    ),
) -> None:
    """Print conlleval's report: token accuracy, and entity precision, recall and F1.

    Files of text with character spans are compared by their offsets.
    """
    if as_json and as_html:
        raise ValueError("expected at most one of --json and --html")
    if against and ([file, predicted, against].count("-") > 1 or (predicted and file == "-")):
        raise ValueError("standard input can be read only once; name a file in its place")
    column = parse_column(predicted_column)
    reader = replace(
        reader, outside=outside, predicted_column=column, scheme=scheme, ignore_tokens=ignore_tokens
    )
    count = partial(scoring.score, strict=strict, scheme=scheme, raw=raw)
    check = partial(schemes.detect_scheme, scheme=scheme) if strict or scheme else check_spelling
    nothing = count([], [])  # which checks the options before any file is read

    def read(*files: Any, kept: list[Any] | None = None) -> scoring.Scores:
        items = reader.read_scored(*files, check=None if raw else check)
        parts = (_score(x, count, raw, kept) for x in in_chunks(items, size_of, _BATCH_TOKENS))
        try:
            return sum(parts, next(parts, nothing))
        except schemes.LabelError:
            deque(items, maxlen=0)  # at its end the reader finds the same fault, with its line
            raise

    wrong: list[Any] = []  # for each sentence or document: itself, or None if it is all right
    scores = read(file, predicted, kept=wrong if errors or as_html else None)
    facts, report = scores.to_dict(), scores.report() + (_details(scores) if details else "")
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
    texts = [x.tokens if x and not isinstance(x, Document) else x for x in wrong]
    mistakes = scores.errors(texts) if texts else []
    if errors:
        facts["errors"] = [_as_dict(x, wrong[x.number]) for x in mistakes]
        report += "".join(_listed(name_of(file), x) for x in facts["errors"])
    with open_output() as stream:
        if as_html:
            colours = display.colours_of(scores.types)
            stream.write(page_start(name_of(file), colours, f"{report}\nOnly errors are marked."))
            stream.writelines(display.block(*x, colours) + "\n" for x in _sides(mistakes, wrong))
        else:
            stream.write(json_line(facts) + "\n" if as_json else display.visible(report))


def _score(
    chunk: list[Any], count: Callable[..., scoring.Scores], raw: bool, kept: list[Any] | None
) -> scoring.Scores:
    sentences = chunk
    if has_spans := isinstance(chunk[0], Document):
        sentences = [x for y in corpus.with_tokens(chunk) for x in y.sentences("longest")]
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


def _as_dict(mistake: scoring.Mistake, item: Any) -> dict[str, Any]:
    spans = {"gold": mistake.gold, "predicted": mistake.predicted}
    start = min(x.start for x in spans.values() if x)
    line = item.line if isinstance(item, Document) else item.lines[start]
    return {"line": line, **mistake._asdict(), **{k: x and x._asdict() for k, x in spans.items()}}


def _listed(name: str, error: dict[str, Any]) -> str:
    kind = _KINDS.get(error["outcome"], error["outcome"].replace("_", " "))
    sides = (f"  {x:<10} {error[x + '_context']}\n" for x in ("gold", "predicted"))
    return f"\n{name}:{error['line']}: {kind}\n{''.join(sides)}"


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
