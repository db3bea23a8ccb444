"""From labelled spans to tokens: a segmenter that can reach them, and spans over characters."""

import re
from bisect import bisect, bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain, filterfalse, pairwise, starmap
from math import inf
from operator import add, itemgetter
from typing import Any

from seqlabel_fast import schemes

from ._cutter import Cuts, Offsets
from ._learning import MIN_LISTED, Corpus, totals
from ._pieces import RUN, characters, contexts, encodable, endings, folded, shape
from ._segmenter import Segmenter

Spans = Sequence[tuple[int, int, str]]  # start, end and type, in order
Rule = tuple[str, str]  # a field of `Segmenter`, and an item of it
Place = tuple[Rule, ...]  # what would change the cut there: kinds, then a spelling if it has one

_MISSED = 0.004  # the share of spans that may stay out of reach by words, and again by sentences
_UNWORDED = 0.25  # of the spans ending inside words, as in Korean, make characters the better unit
# A rule that frees a span in so many uses is always taken. No other may cut between the letters of
# words, since a model reads those far better than their pieces.
_USES = 50
# It does about as much harm to cut so many sentences, or so many times beside a span, as in one.
_SENTENCES_A_SPAN, _NEIGHBOURS_A_SPAN = 25, 4
_WHOLES_A_SPAN = 10  # and to cut so many whole tokens into their pieces

# Running text has no space before a closing mark, after an opening one, around a hyphen, or beside
# a character of these scripts: Thai to Burmese, Khmer, Chinese and Japanese.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u2e80-\u9fff\uff00-\uffef\U00020000-\U0003ffff"
_CLINGS_TO_LAST = re.compile(rf"[.!?,;:)\]\"\u2019\u201d\xbb]$|[-'{_UNSPACED}]").match
_CLINGS_TO_NEXT = re.compile(rf"(?:^[(@#]|[-{_UNSPACED}])$").search
_ENDS_IN_STOP = re.compile(r"[.!?。]\W{0,3}$").search


def reaching(segmenter: Segmenter, texts: Sequence[str], spans: Sequence[Spans]) -> Segmenter:
    """With rules added that make nearly every span a row of whole tokens within one sentence."""
    count = sum(map(len, spans))
    for survey in (_words, _sentences) if segmenter.unit == "words" else (_sentences,):
        places, blocked = survey(texts, segmenter.cut(texts), spans)
        if sum(n for (kind, *_), n in blocked.items() if _splits_words(kind)) > _UNWORDED * count:
            return reaching(Segmenter(unit="characters", keeps_spaces=True), texts, spans)
        # Narrow rules would reach these spans, but few in other texts.
        kinds, spellings = _by_rule(blocked, slice(1)), _by_rule(blocked, slice(-1, None))
        rules = [*kinds, *(x for x, n in spellings.items() if x[1] and n >= MIN_LISTED)]
        segmenter = _with_best(segmenter, rules, places, blocked, _MISSED * count)
    return segmenter


class RunningText:
    """What tagged sentences may have looked like before they were cut, and a segmenter's `cuts`."""

    def __init__(self, segmenter: Segmenter, tokens: Corpus, tags: Corpus) -> None:
        words, firsts = list(chain(*tokens)), [0, *accumulate(map(len, tokens))]
        distinct = set() if segmenter.keeps_spaces else set(words)
        leads, follows = ({*filterfalse(x, distinct)} for x in (_CLINGS_TO_NEXT, _CLINGS_TO_LAST))
        gaps = [" " if a in leads and b in follows else "" for a, b in pairwise([*words, ""])]
        for row, stop in zip(tokens, firsts[1:], strict=True):
            gaps[stop - 1] = " " if _ENDS_IN_STOP("".join(row[-2:])) else "\n\n"
        self.text = "".join(spaced := list(map(add, words, gaps)))
        self.cuts = segmenter.cut([self.text])
        self._starts = starts = [0, *accumulate(map(len, spaced))]
        self.sentences = [(starts[a], starts[b - 1] + 1, "") for a, b in pairwise(firsts)]
        self.spans: list[Any] = []
        self.borders = []  # each span, up to its neighbours in the sentence
        for (first, stop), row in zip(pairwise(firsts), tags, strict=True):
            for type_, a, b in schemes.spans(row):
                a, b = first + a, first + b
                self.spans.append((starts[a], starts[b - 1] + len(words[b - 1]), type_))
                self.borders.append((starts[max(a - 1, first)], starts[min(b, stop - 1)] + 1, ""))

    def unsettled(self) -> list[list[Offsets]]:
        """The sentences of `cuts` that are cut in or beside a span as the corpus is not."""
        openings = self.cuts.starts[self.cuts.sentences[:-1]].tolist()
        of_tokens = {*self._starts[:-1]} ^ {*self.cuts.starts.tolist()}
        places = sorted(of_tokens | ({x[0] for x in self.sentences} ^ {*openings}))
        starts = (a for a, b, _ in self.spans if bisect_left(places, a) < bisect(places, b + 1))
        chosen = {bisect(openings, start) for start in starts}
        return [x for number, x in enumerate(self.cuts.to_lists()[0], 1) if number in chosen]


def sparing(segmenter: Segmenter, tokens: Corpus, tags: Corpus) -> Segmenter:
    """Without the whole words and shapes that often swallow the edge of a span, as ``3-1`` may."""
    running = RunningText(segmenter, tokens, tags)
    words, swallowed = _tokens([running.text], running.cuts, [running.spans])
    for field, key in ("whole_words", folded), ("whole_shapes", shape):
        uses, edges = totals(words, key), totals(totals(swallowed, itemgetter(0)), key)
        harmful = {x for x, n in edges.items() if (n - 1) * _WHOLES_A_SPAN >= uses[x]}
        segmenter = replace(segmenter, **{field: getattr(segmenter, field) - harmful})
    return segmenter


def running_on(segmenter: Segmenter, tokens: Corpus, tags: Corpus) -> Segmenter:
    """With no sentence ending at the stops that a corpus has inside its own, as in ``Fig . 2``."""
    ended = [[*x, "."] if x[-1].isalnum() else x for x in tokens]  # as among other sentences
    running = RunningText(segmenter, ended, tags)
    groups = [running.sentences], [running.borders], [running.spans]
    places, inside, near, blocked = _sentences([running.text], running.cuts, *groups)
    for place, count in inside.items():
        harm = count / _SENTENCES_A_SPAN + near[place] / _NEIGHBOURS_A_SPAN
        blocked[place] += harm  # type: ignore[assignment]
    titles = Segmenter().whole_words  # which give nothing of the corpus away
    rules = [x for x, n in _by_rule(inside).items() if x[1] and (n >= MIN_LISTED or x[1] in titles)]
    return _with_best(segmenter, rules, places, blocked)


def _tokens(
    texts: Sequence[str], cuts: Cuts, spans: Sequence[Spans]
) -> tuple[Counter[str], Counter[tuple[str, int]]]:
    """All tokens, and those inside which a span begins or ends, each with that place."""
    words, swallowed = Counter[str](), Counter[tuple[str, int]]()
    parts = starmap(slice, pairwise(cuts.sentences[cuts.texts].tolist()))
    for text, part, found in zip(map(encodable, texts), parts, spans, strict=True):
        starts, ends = cuts.starts[part].tolist(), cuts.ends[part].tolist()
        words.update(map(text.__getitem__, map(slice, starts, ends)))
        for edge in chain.from_iterable(x[:2] for x in found):
            if (at := bisect_left(starts, edge) - 1) >= 0 and edge < ends[at]:
                swallowed[text[starts[at] : ends[at]], edge - starts[at]] += 1
    return words if swallowed else Counter(), swallowed


def _words(texts: Sequence[str], cuts: Cuts, spans: Sequence[Spans]) -> list[Counter[Place]]:
    """The places inside tokens, and those at which spans begin or end."""

    def place(spot: tuple[str, int]) -> Place:
        pair, suffix = contexts(*spot)
        return ("cut_pairs", pair), ("suffixes", suffix)

    words, swallowed = _tokens(texts, cuts, spans)
    spots = {(word, at): count for word, count in words.items() for at in range(1, len(word))}
    return [totals(spots, place), totals(swallowed, place)]


def _sentences(texts: Sequence[str], cuts: Cuts, *groups: Sequence[Spans]) -> list[Counter[Place]]:
    """The places between sentences, and those that lie inside the spans of each group."""
    places, *blocked = (Counter[Place]() for _ in range(1 + len(groups)))
    for number, text in enumerate(map(encodable, texts)):
        firsts = cuts.sentences[cuts.texts[number] + 1 : cuts.texts[number + 1]]
        gaps = list(zip(cuts.ends[firsts - 1].tolist(), cuts.starts[firsts].tolist(), strict=True))
        own = [tuple(("runs_on", x) for x in endings(text, *gap)) for gap in gaps]
        places.update(own)
        for inside, spans in zip(blocked, groups, strict=True):
            for start, end, _ in spans[number]:
                inside.update(own[bisect_left(gaps, (start + 1,)) : bisect_left(gaps, (end,))])
    return [places, *blocked]


def _with_best(
    segmenter: Segmenter,
    rules: list[Rule],
    places: Counter[Place],
    blocked: Counter[Place],
    allowed: float = inf,
) -> Segmenter:
    """Adds again and again the rule that frees most spans for each use, while that is worth it.

    It always is while more than `allowed` are blocked.
    """
    uses = _by_rule(places)
    while True:
        freed, is_needed = _by_rule(blocked), blocked.total() > allowed
        worth = {
            x: freed[x] / (uses[x] + 1)
            for x in rules
            if freed[x] * _USES >= uses[x] or (freed[x] and is_needed and not _splits_words(x))
        }
        if not worth:
            return segmenter
        field, item = best = max(worth, key=worth.__getitem__)
        segmenter = replace(segmenter, **{field: getattr(segmenter, field) | {item}})
        blocked = Counter({place: n for place, n in blocked.items() if best not in place})


def _by_rule(places: Counter[Place], part: slice = slice(None)) -> Counter[Rule]:
    found: Counter[Rule] = Counter()
    for place, count in places.items():
        found.update(dict.fromkeys(place[part], count))
    return found


def _splits_words(rule: Rule) -> bool:
    return rule[0] == "suffixes" or rule in (("cut_pairs", "aa"), ("cut_pairs", "Aa"))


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
