"""Applies a segmenter's rules to many texts at once, in arrays.

The rules read a run of characters between spaces, and take microseconds. So each character is
tried on them once, which settles most runs. The result for any other is remembered, and serves
all that differ from it only in letters that no rule names.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._pieces import LINE_BREAK, RUN, encodable, endings, folded, kinds, library, unaccented

if TYPE_CHECKING:
    from ._segmenter import Segmenter

Offsets = tuple[int, int]  # of a token's first character, and past its last
Splitter = Callable[[str], Iterable[str]]
Indices = NDArray[np.int64]

# What is known of a character. Two that are both JOINING share a token, and two LONE ones never do.
_TRIED, _VISIBLE, _JOINING, _LONE, _LETTER, _STOP, _OPENING, _BREAK = 1 << np.arange(
    8, dtype=np.uint8
)
_BETWEEN = "\n\n"  # around each text
# Unicode ends a sentence at every line break. After a line of such a length, a lone one is more
# likely to be where a book or an e-mail was wrapped.
_WRAPPED = 50, 100
_LONGEST_RUN = 4096  # that the rules read at once, which bounds their time and memory
_AT_ONCE = 1 << 16  # runs or full stops, each of which takes a Python object
_REMEMBERED_CHARACTERS = 2_000_000
# By their kinds. These letters are too rare to be in a listed word.
_STAND_INS = {"a": "\u01bf", "A": "\u01f7", "0": "\u1810", "lone": "\u3400"}
# After a full stop the library looks ahead from each closing mark, in quadratic time.
_MANY_MARKS = re.compile(r"([\W\uff9e\uff9f]{31})[^\n]")


class Cuts(NamedTuple):
    """The N tokens of the S sentences of D texts."""

    starts: Indices  # (N,) in the token's own text
    ends: Indices  # (N,)
    sentences: Indices  # (S + 1,) the first token of each, and then N
    texts: Indices  # (D + 1,) the first sentence of each, and then S

    @classmethod
    def of(cls, texts: Sequence[Sequence[Sequence[Offsets]]]) -> "Cuts":
        """From each text's sentences, each a list of offsets."""
        sentences = list(chain.from_iterable(texts))
        offsets = np.array(list(chain.from_iterable(sentences)), np.int64).reshape(-1, 2)
        bounds = (np.cumsum([0, *map(len, x)], dtype=np.int64) for x in (sentences, texts))
        return cls(*offsets.T.copy(), *bounds)

    def to_lists(self) -> list[list[list[Offsets]]]:
        """The reverse of `of`."""
        offsets = list(zip(self.starts.tolist(), self.ends.tolist(), strict=True))
        sentences = [offsets[a:b] for a, b in pairwise(self.sentences.tolist())]
        return [sentences[a:b] for a, b in pairwise(self.texts.tolist())]


class Cutter(dict[str, bytes]):
    """As a dict, it has a byte for each character of a run: whether a token starts there."""

    def __init__(self, rules: "Segmenter") -> None:
        self._rules, self._size = rules, 0
        self._traits = np.zeros(0x110000, np.uint8)
        self._listed = set("".join(rules.whole_words))
        self._stand_ins: dict[int, str] = {}
        # Spelling counts in a clitic, a link or a listed word. Listed ideographs have no stand-in.
        spaced = (x for x in rules.whole_words if x.upper() != x or not x.isalpha())
        listed = "".join(f"|{re.escape(x)}" for x in spaced)
        self._is_spelt = re.compile(rf"['@/]|(?<![a-z](?=[a-z]))(?:www{listed})").search
        self._parting = set("".join(filter(str.isalnum, rules.cut_pairs))) - {"a"}
        self._parting |= {"a", "A"} if rules.suffixes or "aa" in rules.cut_pairs else set()

    def __missing__(self, run: str) -> bytes:
        self._size += len(run)
        if self._size > _REMEMBERED_CHARACTERS:
            self._size = 0
            self.clear()
        like = run.translate(self._stand_ins)
        if like != run and not self._is_spelt(folded(run)):
            found = self[like]
        else:
            found = b"".join([b"\1".ljust(len(x), b"\0") for x in self._rules._cut(run)])
        self[run] = found
        return found

    def cut(
        self, texts: Sequence[str], split_words: Splitter | None, split_sentences: Splitter | None
    ) -> Cuts:
        text = _BETWEEN.join(["", *texts, ""])
        bases = np.cumsum([len(_BETWEEN), *(len(x) + len(_BETWEEN) for x in texts)])
        parts = np.stack([bases[:-1], bases[1:] - len(_BETWEEN)])
        if split_sentences:
            parts = _located(split_sentences, text, parts)
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        traits = self._traits_of(codes)
        if split_words:
            starts, ends = _located(split_words, text, parts)
        else:
            starts, ends = self._words(text, traits, parts if split_sentences else None)
        opens = np.zeros(len(starts) + 1, bool)
        opens[starts.searchsorted(parts[0])] = opens[-1] = True
        if not split_sentences and len(starts) > 1:
            self._open_sentences(opens, text, codes, traits, starts, ends)
        if self._rules.keeps_spaces:
            (at,) = (~opens[1:] & (ends != np.roll(starts, -1))).nonzero()
            at = at[[text[x].isspace() for x in ends[at].tolist()]]
            starts, opens = np.insert(starts, at + 1, ends[at]), np.insert(opens, at + 1, False)
            ends = np.insert(ends, at + 1, ends[at] + 1)
        (sentences,), firsts = opens.nonzero(), starts.searchsorted(bases)
        for offsets in starts, ends:  # in place, since a long text has many
            offsets -= bases[:-1].repeat(firsts[1:] - firsts[:-1])
        return Cuts(starts, ends, sentences, sentences.searchsorted(firsts))

    def _traits_of(self, codes: NDArray[np.uint32]) -> NDArray[np.uint8]:
        traits = self._traits.take(codes)
        if traits.all():
            return traits
        for code in np.bincount(codes[traits == 0]).nonzero()[0].tolist():
            self._traits[code] = self._tried(encodable(chr(code)))
        return self._traits.take(codes)

    def _tried(self, x: str) -> int:
        if not RUN.match(x):
            return int(_TRIED | _BREAK * bool(LINE_BREAK.match(x)))
        rules = self._rules
        count = len(rules._cut(f"{x}{x}a{x}")) if x.isalnum() or rules.unit != "words" else 0
        is_joining = count == 1 and x.isalnum() and kinds(x) not in self._parting
        is_lone = count == 4 and x not in self._listed and (rules.unit != "words" or x > "~")
        is_plain = is_joining and (x.isdecimal() or (x.isalpha() and x.upper() != x.lower()))
        if rules.unit == "words" and (is_plain or (is_lone and x.isalpha())):
            self._stand_ins[ord(x)] = _STAND_INS["lone" if is_lone else kinds(x)]
        return int(
            _TRIED
            | _VISIBLE
            | _JOINING * is_joining
            | _LONE * is_lone
            | _LETTER * (x.isalpha() and len(library().graphemes(f"a{x}", True)) == 2)
            | _OPENING * (unicodedata.category(x) in ("Ps", "Pi"))
            | _STOP * (len(library().unicode_sentences(f"a{x} A")) == 2)
        )

    def _words(
        self, text: str, traits: NDArray[np.uint8], parts: Indices | None
    ) -> tuple[Indices, Indices]:
        """Each token's start and end. None lies outside the (2, P) `parts`."""
        visible = (traits & _VISIBLE).astype(bool)
        shared = traits[:-1] & traits[1:]
        opens = np.ones(len(text), bool)  # a token, or the gap after one
        opens[1:] = shared & (_VISIBLE | _LONE) != _VISIBLE
        if parts is not None:
            visible &= np.repeat(np.arange(parts.size + 1) % 2 == 1, _lengths(parts, len(text)))
            opens[parts] = True
        (edges,) = opens.nonzero()
        runs = _distinct(
            edges.searchsorted(np.flatnonzero(~opens[1:] & (shared & _JOINING == 0)), "right")
        )
        for some in (runs[x : x + _AT_ONCE] for x in range(0, len(runs), _AT_ONCE)):
            flags = [
                self[text[a:b]] if b - a <= _LONGEST_RUN else self._in_blocks(text[a:b])
                for a, b in zip(edges[some - 1].tolist(), edges[some].tolist(), strict=True)
            ]
            opens[_ranges(edges[some - 1], edges[some])] = np.frombuffer(b"".join(flags), bool)
        return (opens & visible).nonzero()[0], (opens[1:] & visible[:-1]).nonzero()[0] + 1

    def _in_blocks(self, run: str) -> bytes:
        return b"".join(self[run[x : x + _LONGEST_RUN]] for x in range(0, len(run), _LONGEST_RUN))

    def _open_sentences(
        self,
        opens: NDArray[np.bool_],
        text: str,
        codes: NDArray[np.uint32],
        traits: NDArray[np.uint8],
        starts: Indices,
        ends: Indices,
    ) -> None:
        """No sentence ends inside a token, or at the full stop of an abbreviation."""
        (breaks,) = (traits >= _BREAK).nonzero()
        breaks = breaks[(codes[breaks] != ord("\n")) | (codes[breaks - 1] != ord("\r"))]
        below = starts.searchsorted(breaks)
        lines = _distinct(below)  # the first token of each, and then N
        length = ends[lines[1:] - 1] - starts[lines[:-1]]
        is_single = below.searchsorted(lines[1:], "right") - below.searchsorted(lines[1:]) == 1
        lines = lines[1:][~(is_single & (length >= _WRAPPED[0]) & (length <= _WRAPPED[1]))]
        found = np.zeros_like(opens)
        for places in _after_stops(codes, traits, starts[lines[:-1]] - 1):
            tokens = starts.searchsorted(places).clip(max=len(starts) - 1)
            tokens = tokens[(starts[tokens] == places) & (tokens > 0)]
            found[tokens] = True
            for at in tokens[ends[tokens - 1] - starts[tokens - 1] > 1].tolist():
                found[at] = not self._is_abbreviation(text[starts[at - 1] : ends[at - 1]])
        found[lines] = True
        if runs_on := self._rules.runs_on:
            (at,) = (found & ~opens).nonzero()
            gaps = zip(ends[at - 1].tolist(), starts[at].tolist(), strict=True)
            found[at] = [runs_on.isdisjoint(endings(text, *gap)) for gap in gaps]
        opens |= found

    def _is_abbreviation(self, token: str) -> bool:
        follows_letter = token.endswith(".") and unaccented(token)[-2:-1].isalpha()
        return follows_letter and self._rules._cut(token) == [token]


def _after_stops(
    codes: NDArray[np.uint32], traits: NDArray[np.uint8], lines: Indices
) -> Iterator[Indices]:
    """Where Unicode opens a sentence, if only the characters at `lines` are line breaks.

    Its rules look no further from a stop than the nearest letters, so it is shown only that much.
    """
    is_edge = (traits & _LETTER).astype(bool)
    is_edge[0] = is_edge[-1] = True
    (letters,) = is_edge.nonzero()
    following = _distinct(letters.searchsorted((traits & _STOP).nonzero()[0]))
    for after in (following[x : x + _AT_ONCE] for x in range(0, len(following), _AT_ONCE)):
        places = _distinct(_ranges(letters[after - 1], letters[after] + 1))
        shown = np.where(traits[places] & _VISIBLE, codes[places], ord(" ")).astype("<u4")
        # Unicode would leave the bracket of 。《 with the sentence before.
        (at,) = (traits[places] & _OPENING).nonzero()
        shown[at[traits[places[at] + 1] & _LETTER > 0]] = ord("*")
        near = lines[slice(*lines.searchsorted(places[[0, -1]]))]
        shown[(at := places.searchsorted(near))[places[at] == near]] = ord("\n")
        is_kept = np.ones(len(shown), bool)
        is_kept[1:] = (shown[1:] != ord(" ")) | (shown[:-1] != ord(" "))
        text = _MANY_MARKS.sub(r"\g<1>0", shown[is_kept].tobytes().decode("utf-32-le", "replace"))
        yield places[is_kept][list(filter(None, _openings(text)))]


def _openings(text: str) -> Iterator[int]:
    """The library leaves out sentences of marks alone, which so join the one before."""
    position = 0
    for sentence in library().unicode_sentences(text):
        position = text.index(sentence, position)
        yield position
        position += len(sentence)


def _located(split: Splitter, text: str, parts: Indices) -> Indices:
    """(2, N) offsets of what a user's function cuts each part into, without outer spaces."""
    found = []
    for first, last in parts.T.tolist():
        strings, position = split(text[first:last]), first
        for string in [None] if isinstance(strings, str) else strings:
            if not isinstance(string, str):
                raise TypeError(
                    f"expected the splitting function to give strings, got {strings!r:.60}"
                )
            if string := string.strip():
                if (start := text.find(string, position, last)) < 0:
                    raise ValueError(
                        f"the splitting function gave {string!r:.60}, which is not in the text "
                        f"after offset {position - first}; it must give parts of the text, "
                        "unchanged and in order"
                    )
                position = start + len(string)
                found.append((start, position))
    return np.array(found, np.int64).reshape(-1, 2).T.copy()


def _distinct(rising: Indices) -> Indices:
    is_new = np.ones(len(rising), bool)
    is_new[1:] = rising[1:] != rising[:-1]
    return rising[is_new]


def _ranges(starts: Indices, stops: Indices) -> Indices:
    """Each `range(start, stop)`, end to end."""
    lengths = stops - starts
    shifts = (stops - lengths.cumsum()).repeat(lengths)
    shifts += np.arange(len(shifts))
    return shifts


def _lengths(parts: Indices, size: int) -> Indices:
    """Of what lies before each part, of that part, and of what follows the last."""
    return np.diff(parts.T.ravel(), prepend=0, append=size)
