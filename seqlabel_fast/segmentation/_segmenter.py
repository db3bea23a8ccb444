"""A way of cutting text, which can be learnt from a corpus and saved."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any

from ._cutter import Cuts, Cutter, Offsets, Splitter
from ._learning import MAX_JOINED, Corpus, habits
from ._pieces import atoms, characters, contexts, encodable, folded, pieces, shape, touch

_UNITS = ("words", "characters", "code points")
_TITLES = "mr. mrs. ms. dr. prof. st. mt. jr. sr. inc. corp. ltd. vs."
_USUAL_SHAPES = "X. X.X. X.X.X. x.x. a-a a-a-a X-a x-a a-0 X-0 X&X a&X 0:0 0/0/0 0-0-0 @a @a_a #a"


def _usually(items: str) -> frozenset[str]:
    return field(default_factory=lambda: frozenset(items.split()))


@dataclass(frozen=True, kw_only=True, repr=False)
class Segmenter:
    """Unicode's words and sentences, amended by a corpus's habits. The defaults suit news text.

    In a shape, ``a`` stands for a word, ``X`` or ``x`` for one letter, and ``0`` for a number.

    Attributes:
        unit: ``words``, in which ideographs stand alone; ``characters``; or ``code points``.
        keeps_links: whether a URL or an e-mail address is one token.
        whole_words: tokens that Unicode would cut, in lower case, such as ``mr.``
        whole_shapes: the shapes of more such tokens, such as ``a-a``.
        cut_shapes: the shapes of Unicode's words that are cut at each mark, such as ``0,0``.
        clitics: what is cut off a word at an apostrophe, such as ``n't`` or ``l'``.
        keeps_spaces: whether the space between two words is a token.
        cut_pairs: neighbouring characters that never share a token, such as ``_0``. Here ``A`` is
            a capital and ``a`` any other letter.
        suffixes: what is cut off the end of a word, in lower case.
        runs_on: where no sentence ends: after a word such as ``ft.``, after a kind of character
            as in `cut_pairs`, or between such kinds, as ``Aa. 0``. Each holds any line breaks.

    Example:
        >>> Segmenter().split("Hi, Mr. Li! Bye.")
        [[(0, 2), (2, 3), (4, 7), (8, 10), (10, 11)], [(12, 15), (15, 16)]]
    """

    unit: str = "words"
    keeps_links: bool = True
    whole_words: frozenset[str] = _usually(_TITLES)
    whole_shapes: frozenset[str] = _usually(_USUAL_SHAPES)
    cut_shapes: frozenset[str] = frozenset()
    clitics: frozenset[str] = _usually("'s l' d'")
    keeps_spaces: bool = False
    cut_pairs: frozenset[str] = frozenset()
    suffixes: frozenset[str] = frozenset()
    runs_on: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if self.unit not in _UNITS:
            raise ValueError(f"unknown unit {self.unit!r:.60}: expected one of {', '.join(_UNITS)}")

    @classmethod
    def learn(cls, corpus: Corpus) -> "Segmenter":
        """One that cuts as these sentences, each a list of tokens, were cut. It holds no rare word.

        Example:
            >>> Segmenter.learn([["I", "do", "n't"]]).tokens("We won't.")
            ['We', 'wo', "n't", '.']
        """
        return cls(**habits(corpus, cls().to_json()))

    def split(
        self,
        text: str,
        *,
        split_words: Splitter | None = None,
        split_sentences: Splitter | None = None,
    ) -> list[list[Offsets]]:
        """The sentences of a text, each a list of its tokens' (start, end). None is empty.

        Either function, from a string to parts of it, takes the place of the rules for its job.

        Example:
            >>> Segmenter().split("a-b c. D", split_words=str.split, split_sentences=str.splitlines)
            [[(0, 3), (4, 6), (7, 8)]]
        """
        cuts = self.cut([text], split_words=split_words, split_sentences=split_sentences)
        return cuts.to_lists()[0]

    def cut(
        self,
        texts: Sequence[str],
        *,
        split_words: Splitter | None = None,
        split_sentences: Splitter | None = None,
    ) -> Cuts:
        """What `split` gives, for many texts and as arrays, which is many times faster.

        Example:
            >>> Segmenter().cut(["Hi. Go", "on"]).starts.tolist()
            [0, 2, 4, 0]
        """
        return _cutter(self).cut(texts, split_words, split_sentences)

    def tokens(self, text: str) -> list[str]:
        """The tokens of a text, whatever their sentences.

        Example:
            >>> Segmenter().tokens("Ana's in the U.S., see www.x.org.")
            ['Ana', "'s", 'in', 'the', 'U.S.', ',', 'see', 'www.x.org', '.']
        """
        return [text[start:end] for sentence in self.split(text) for start, end in sentence]

    def to_json(self) -> dict[str, Any]:
        """The attributes as a dict that `json.dumps` takes, with each set as a sorted list.

        Example:
            >>> Segmenter().to_json()["clitics"]
            ["'s", "d'", "l'"]
        """
        values = {x.name: getattr(self, x.name) for x in fields(self)}
        return {name: sorted(x) if isinstance(x, frozenset) else x for name, x in values.items()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Segmenter":
        """From a dict such as `to_json` gives. An attribute that it lacks has its default.

        Example:
            >>> Segmenter.from_json({"clitics": ["n't"]}).tokens("Ana's won't")
            ["Ana's", 'wo', "n't"]
        """
        usual, values = cls().to_json(), dict(saved)
        for name, value in saved.items():
            is_list = isinstance(value, list)
            fits = name in usual and type(value) is type(usual[name])
            if not fits or (is_list and not all(isinstance(x, str) for x in value)):
                raise ValueError(f"the segmentation cannot have {value!r:.60} as its {name!r:.60}")
            values[name] = frozenset(value) if is_list else value
        return cls(**values)

    def __repr__(self) -> str:
        return f"Segmenter(unit={self.unit!r})"

    def _cut(self, run: str) -> list[str]:
        """The tokens of a run without white space, which join to it."""
        run = encodable(run)
        if self.unit != "words":
            return characters(run) if self.unit == "characters" else list(run)
        parts = [x for piece in pieces(run, self.keeps_links) for x in self._cut_piece(piece)]
        tokens = list(self._joined(parts))
        if self.cut_pairs or self.suffixes:
            return [x for token in tokens for x in self._cut_at_edges(token)]
        return tokens

    def _cut_at_edges(self, token: str) -> list[str]:
        """Where entities were seen to begin and end. An accent stays with its letter."""
        edges = [0]
        for at in accumulate(map(len, characters(token)[:-1])):
            pair, suffix = contexts(token, at)
            if pair in self.cut_pairs or suffix in self.suffixes:
                edges.append(at)
        return [token[a:b] for a, b in pairwise([*edges, len(token)])]

    def _cut_piece(self, piece: str) -> list[str]:
        if "'" in (plain := piece.replace("\u2019", "'")):
            first, last = plain.index("'") + 1, plain.rindex("'")
            for at in last - 1, last:  # n't, then 's
                if at > 0 and folded(plain[at:]) in self.clitics:
                    return [piece[:at], piece[at:]]
            if first < len(piece) and folded(plain[:first]) in self.clitics:
                return [piece[:first], piece[first:]]
        return atoms(piece) if self.cut_shapes and shape(piece) in self.cut_shapes else [piece]

    def _joined(self, parts: list[str]) -> Iterator[str]:
        """From the left, the longest row of parts that is a known word or has a known shape."""
        first = 0
        while first < len(parts):
            token = longest = parts[first]
            first, touches = first + 1, False
            for stop in range(first + 1, len(parts) + 1):
                if len(token) + len(parts[stop - 1]) > MAX_JOINED:
                    break
                touches |= touch(token, parts[stop - 1])
                token += parts[stop - 1]
                word, form = folded(token), None if touches else shape(token)
                if not (word in self._begun or form in self._begun):
                    break
                if word in self.whole_words or form in self.whole_shapes:
                    longest, first = token, stop
            yield longest

    @cached_property
    def _begun(self) -> frozenset[str]:
        known = self.whole_words | self.whole_shapes
        return frozenset(x[:n] for x in known for n in range(1, min(len(x), 2 * MAX_JOINED) + 1))


_cutter = lru_cache(maxsize=8)(Cutter)
