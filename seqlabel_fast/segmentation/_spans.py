"""From labelled spans to tokens: a segmenter that can reach them, and the tags that mark them."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise

from seqlabel_fast import schemes
from seqlabel_fast.segmentation._cutter import Offsets
from seqlabel_fast.segmentation._learning import MIN_LISTED, Corpus
from seqlabel_fast.segmentation._pieces import RUN, characters, contexts, encodable, endings
from seqlabel_fast.segmentation._segmenter import Segmenter

Spans = Sequence[tuple[int, int, str]]  # start, end and type, in order
Rule = tuple[str, str]  # a field of `Segmenter`, and an item of it
Place = tuple[Rule, Rule]  # what would change the cut there: a kind, and a spelling if it has one

_MISSED = 0.004  # the share of spans that may stay out of reach by words, and again by sentences
_UNWORDED = 0.25  # of the spans ending inside words, as in Korean, make characters the better unit
# A rule that frees a span in so many uses is always taken. No other may cut between the letters of
# words, since a model reads those far better than their pieces.
_USES = 50


def reaching(segmenter: Segmenter, texts: Sequence[str], spans: Sequence[Spans]) -> Segmenter:
    """With rules added that make nearly every span a row of whole tokens within one sentence."""
    count = sum(map(len, spans))
    for survey in (_words, _sentences) if segmenter.unit == "words" else (_sentences,):
        places, blocked = survey(texts, segmenter.cut(texts).to_lists(), spans)
        if sum(n for (kind, _), n in blocked.items() if _splits_words(kind)) > _UNWORDED * count:
            return reaching(Segmenter(unit="characters", keeps_spaces=True), texts, spans)
        for field, item in _chosen(places, blocked, _MISSED * count):
            segmenter = replace(segmenter, **{field: getattr(segmenter, field) | {item}})
    return segmenter


def running_on(segmenter: Segmenter, tokens: Corpus, tags: Corpus) -> Segmenter:
    """With no sentence ending at a stop that is a token inside spans, as in ``Dr . Weiss``."""
    words = Counter(
        endings(text := encodable(row[at - 1] + stop), len(text), len(text))[1]
        for row, marks in zip(tokens, tags, strict=True)
        for at, stop in enumerate(row[1:-1], 1)
        if stop in (".", "!") and schemes.continues(marks[at], marks[at + 1])
    )
    usual = Segmenter().whole_words
    found = {x for x, n in words.items() if x and (n >= MIN_LISTED or x in usual)}
    return replace(segmenter, runs_on=segmenter.runs_on | found)


def _words(
    texts: Sequence[str], cuts: list[list[list[Offsets]]], spans: Sequence[Spans]
) -> tuple[Counter[Place], Counter[Place]]:
    """The places inside tokens, and those at which spans begin or end."""

    def place(word: str, at: int) -> Place:
        pair, suffix = contexts(word, at)
        return ("cut_pairs", pair), ("suffixes", suffix)

    words: Counter[str] = Counter()
    places: Counter[Place] = Counter()
    blocked: Counter[Place] = Counter()
    for text, sentences, found in zip(map(encodable, texts), cuts, spans, strict=True):
        tokens = [(0, 0), *chain.from_iterable(sentences)]
        words.update(text[a:b] for a, b in tokens)
        for edge in chain.from_iterable(x[:2] for x in found):
            start, end = tokens[max(bisect_left(tokens, (edge,)) - 1, 0)]
            if edge < end:
                blocked[place(text[start:end], edge - start)] += 1
    for word, count in words.items() if blocked else ():
        for at in range(1, len(word)):
            places[place(word, at)] += count
    return places, blocked


def _sentences(
    texts: Sequence[str], cuts: list[list[list[Offsets]]], spans: Sequence[Spans]
) -> tuple[Counter[Place], Counter[Place]]:
    """The places between sentences, and those that lie inside spans."""
    places: Counter[Place] = Counter()
    blocked: Counter[Place] = Counter()
    for text, sentences, found in zip(map(encodable, texts), cuts, spans, strict=True):
        gaps = [(a[-1][1], b[0][0]) for a, b in pairwise(sentences)]
        own = [(("runs_on", x), ("runs_on", y)) for x, y in (endings(text, *gap) for gap in gaps)]
        places.update(own)
        for start, end, _ in found:
            blocked.update(own[bisect_left(gaps, (start + 1,)) : bisect_left(gaps, (end,))])
    return places, blocked


def _chosen(places: Counter[Place], blocked: Counter[Place], allowed: float) -> Iterator[Rule]:
    """Again and again the rule that frees most spans for each use. It spells no rare word."""
    uses, spellings = _by_rule(places), {spelling for _, spelling in blocked}
    while True:
        worth = {
            rule: freed / uses[rule]
            for rule, freed in _by_rule(blocked).items()
            if rule not in spellings or (rule[1] and freed >= MIN_LISTED)
        }
        is_needed = blocked.total() > allowed
        rules = [x for x in worth if worth[x] * _USES >= 1 or (is_needed and not _splits_words(x))]
        if not rules:
            return
        yield (best := max(rules, key=worth.__getitem__))
        blocked = Counter({place: n for place, n in blocked.items() if best not in place})


def _by_rule(places: Counter[Place]) -> Counter[Rule]:
    totals: Counter[Rule] = Counter()
    for place, count in places.items():
        totals.update(dict.fromkeys(place, count))
    return totals


def _splits_words(rule: Rule) -> bool:
    return rule[0] == "suffixes" or rule in (("cut_pairs", "aa"), ("cut_pairs", "Aa"))


def tags_of(tokens: Sequence[Offsets], spans: Spans) -> list[str]:
    """BIO tags. A span takes each token that it touches, unless an earlier one has taken it."""
    tags, stop = ["O"] * len(tokens), 0
    for start, end, type_ in spans:
        first = max(stop, bisect_right(tokens, start, key=lambda token: token[1]))
        stop = max(first, bisect_left(tokens, (end,)))
        tags[first:stop] = schemes.span_tags(type_, stop - first)
    return tags


def into_characters(
    tokens: Sequence[str], tags: Sequence[str], scheme: str | None
) -> tuple[list[str], list[str]]:
    """The same spans over characters. With no scheme, each character takes its word's tag."""
    words = [
        [x for run in RUN.findall(encodable(token)) for x in characters(run)] or [token]
        for token in tokens
    ]
    spread = [tag for word, tag in zip(words, tags, strict=True) for _ in word]
    if scheme is not None:
        starts = [0, *accumulate(map(len, words))]
        for span in schemes.spans(tags):
            first, stop = starts[span.start], starts[span.stop]
            suffix = tags[span.start][1:]
            spread[first:stop] = ["B" + suffix] + ["I" + suffix] * (stop - first - 1)
        spread = schemes.convert(spread, scheme)
    return [x for word in words for x in word], spread
