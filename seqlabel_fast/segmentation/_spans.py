"""From labelled spans to tokens: a segmenter that can reach them, and spans over characters."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise
from math import inf

from seqlabel_fast import schemes
from seqlabel_fast.segmentation._cutter import Cuts
from seqlabel_fast.segmentation._learning import MIN_LISTED, Corpus
from seqlabel_fast.segmentation._pieces import RUN, characters, contexts, encodable, endings
from seqlabel_fast.segmentation._segmenter import Segmenter

Spans = Sequence[tuple[int, int, str]]  # start, end and type, in order
Rule = tuple[str, str]  # a field of `Segmenter`, and an item of it
Place = tuple[Rule, ...]  # what would change the cut there: kinds, then a spelling if it has one
Survey = tuple[Counter[Place], Counter[Place]]  # all places, and those that keep a span from reach

_MISSED = 0.004  # the share of spans that may stay out of reach by words, and again by sentences
_UNWORDED = 0.25  # of the spans ending inside words, as in Korean, make characters the better unit
# A rule that frees a span in so many uses is always taken. No other may cut between the letters of
# words, since a model reads those far better than their pieces.
_USES = 50
_SENTENCES_A_SPAN = 25  # it does about as much harm to cut so many sentences as to cut one span
_CLOSING = '.!?,;:)]"\u2019\u201d\xbb'  # no space comes before these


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


def running_on(segmenter: Segmenter, tokens: Corpus, tags: Corpus) -> Segmenter:
    """With no sentence ending at the stops that a corpus has inside its own, as in ``Fig . 2``."""
    pieces, sentences, spans, at = list[str](), [], [], 0
    for row, marks in zip(tokens, tags, strict=True):
        row = [*row, "."] if row[-1].isalnum() else row  # as it would end among other sentences
        pieces += (spaced := [a + " " * (b not in _CLOSING) for a, b in pairwise([*row, " "])])
        *starts, at = accumulate(map(len, spaced), initial=at)
        sentences.append((starts[0], at - 1, ""))
        spans += [(starts[a], starts[b - 1] + 1, type_) for type_, a, b in schemes.spans(marks)]
    cuts = segmenter.cut(texts := ["".join(pieces)])
    (places, inside), (_, blocked) = (_sentences(texts, cuts, [x]) for x in (sentences, spans))
    for place, count in inside.items():
        blocked[place] += count / _SENTENCES_A_SPAN  # type: ignore[assignment]
    titles = Segmenter().whole_words  # which give nothing of the corpus away
    rules = [x for x, n in _by_rule(inside).items() if x[1] and (n >= MIN_LISTED or x[1] in titles)]
    return _with_best(segmenter, rules, places, blocked)


def _words(texts: Sequence[str], cuts: Cuts, spans: Sequence[Spans]) -> Survey:
    """The places inside tokens, and those at which spans begin or end."""

    def place(word: str, at: int) -> Place:
        pair, suffix = contexts(word, at)
        return ("cut_pairs", pair), ("suffixes", suffix)

    words: Counter[str] = Counter()
    places: Counter[Place] = Counter()
    blocked: Counter[Place] = Counter()
    for text, sentences, found in zip(map(encodable, texts), cuts.to_lists(), spans, strict=True):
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


def _sentences(texts: Sequence[str], cuts: Cuts, spans: Sequence[Spans]) -> Survey:
    """The places between sentences, and those that lie inside spans."""
    places: Counter[Place] = Counter()
    blocked: Counter[Place] = Counter()
    for number, (text, found) in enumerate(zip(map(encodable, texts), spans, strict=True)):
        firsts = cuts.sentences[cuts.texts[number] + 1 : cuts.texts[number + 1]]
        gaps = list(zip(cuts.ends[firsts - 1].tolist(), cuts.starts[firsts].tolist(), strict=True))
        own = [tuple(("runs_on", x) for x in endings(text, *gap)) for gap in gaps]
        places.update(own)
        for start, end, _ in found:
            blocked.update(own[bisect_left(gaps, (start + 1,)) : bisect_left(gaps, (end,))])
    return places, blocked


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
    totals: Counter[Rule] = Counter()
    for place, count in places.items():
        totals.update(dict.fromkeys(place[part], count))
    return totals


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
