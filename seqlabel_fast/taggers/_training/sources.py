"""From the forms in which users give labelled sentences to a `Corpus`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from seqlabel_fast import schemes
from seqlabel_fast.corpus import NO_TOKEN, Document, Reader, Sentence, check_spelling

from .._own import WORD, items_of, string_list, words_and_features
from .examples import Corpus, Example, Examples

FilePath = str | os.PathLike[str]
# A corpus file, several, records, documents, or (tokens, tags) pairs such as a `Reader` gives.
Labelled = FilePath | Iterable[Any]

_NOT_ROWS = (
    "as (tokens, tags), got (word, tag) pairs as NLTK has them; "
    "pass tuple(zip(*sentence)) for each sentence"
)


def collect(source: Labelled, role: str, raw: bool = False) -> Corpus:
    examples, documents, as_cut = Examples(), list[Document](), list[Sentence]()
    columns: tuple[str, ...] = ()
    all_may_be_rows = True
    for number, item in enumerate(_items(source, role, raw), 1):
        if isinstance(item, Document):
            documents += [_trimmed(item)] if item.text.strip() else []
        elif isinstance(item, Sentence) and not raw and _is_as_cut(item):
            as_cut.append(item)
        elif (example := _example(item, f"{role} sentence {number}")).tokens:
            examples.append(example)
            all_may_be_rows = all_may_be_rows and isinstance(item, list) and _are_rows(item, tuple)
            if isinstance(item, Sentence) and item.features:
                columns = columns or tuple(item.features[0])
            if bool(example.features) != bool(examples[0].features):
                raise TypeError(
                    f"expected features for all {role} sentences or for none, but sentence "
                    f"{number} differs from the first"
                )
    documents += _rejoined(as_cut)
    if not (examples or documents):
        raise ValueError(f"expected {role} sentences, but there are none")
    if examples.features and documents:
        raise TypeError(f"expected features for all {role} sentences, but raw texts have none")
    if all_may_be_rows and examples:  # two words with their tags look like two tokens and two tags
        raise TypeError(f"expected each {role} sentence {_NOT_ROWS}")
    return Corpus(examples, documents, columns, tuple({y for x in as_cut for y in x.tags or ()}))


def check_learnable(corpus: Corpus, overlaps: str | None) -> None:
    """Spans that overlap can all be scored, but only some of them learnt."""
    Document("").flat(overlaps)  # which refuses an unknown rule
    if not (corpus.sentences or any(x.spans for x in corpus.documents)):
        raise ValueError("expected spans to learn from, but the training texts have none")
    for text in corpus.documents:
        try:
            text.flat(overlaps)
        except ValueError as error:
            line = f" on line {text.line}" if text.line > 1 else ""
            raise ValueError(f"in the training text {text.text!r:.40}{line}, {error}") from None


def _is_as_cut(sentence: Sentence) -> bool:
    """Whether it came from span data, and the caller has left its tokens as they were."""
    text, starts = sentence.cut_from or ("", [])
    is_whole = 0 < len(starts) == len(sentence.tokens) == len(sentence.tags or ())
    return is_whole and not sentence.features and all(map(text.startswith, sentence.tokens, starts))


def _rejoined(sentences: list[Sentence]) -> Iterator[Document]:
    """Their gold spans decided how they were cut, so neighbours become raw text again."""
    parts: list[tuple[str, list[int], list[Any]]] = []  # a text, its two edges, and its spans
    for sentence in sentences:
        text, starts = sentence.cut_from or ("", [])
        ends = [start + len(word) for start, word in zip(starts, sentence.tokens, strict=True)]
        last, (_, end), _ = parts[-1] if parts else (None, [0, 0], [])
        if last is not text or starts[0] < end or text[end : starts[0]].strip():
            parts.append((text, [starts[0], 0], []))
        _, edges, spans = parts[-1]
        found, edges[1] = schemes.spans(sentence.tags or []), ends[-1]
        spans += [(starts[a] - edges[0], ends[b - 1] - edges[0], type_) for type_, a, b in found]
    return (Document(text[start:end], spans) for text, (start, end), spans in parts)


def _items(source: Labelled, role: str, raw: bool) -> Iterator[Any]:
    items = [source] if isinstance(source, str | os.PathLike) else source
    expected = f"the {role} sentences as paths or as (tokens, tags) pairs"
    if isinstance(items, Mapping) or not isinstance(items, Iterable):
        raise TypeError(f"expected {expected}, got a {type(items).__name__}")
    read = partial(Reader().read_uncut, check=None if raw else check_spelling)
    if hasattr(items, "itertuples") or hasattr(items, "features"):  # a DataFrame or a Dataset
        yield from read(items)
        return
    rest = iter(items_of(items, expected))
    for item in rest:
        if _is_record(item):
            yield from read(chain([item], rest))
            return
        if not isinstance(item, str | os.PathLike):
            yield item
        elif item is source or os.path.exists(item):  # noqa: PTH110 (takes any length)
            yield from read(item)
        else:
            raise FileNotFoundError(
                f"expected each of the {role} sentences as (tokens, tags), or a file of them, but "
                f"there is no file {os.fspath(item)!r:.200}"
            )


def _trimmed(document: Document) -> Document:
    """As a `Reader` leaves it, with no white space at the edges of its spans."""
    texts = (document.text[start:end] for start, end, _ in document.spans)
    is_trimmed = all(x == x.strip() for x in texts)
    return document if is_trimmed else next(Reader().read_documents([document]))


def _is_record(item: Any) -> bool:
    """A dict, or a text with a dict of its annotations or a list of its spans."""
    if isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str):
        item = item[1]
        if isinstance(item, tuple | list):
            return all(isinstance(x, Mapping | tuple | list) for x in item)
    return isinstance(item, Mapping)


def _example(pair: Any, name: str) -> Example:
    if isinstance(pair, Sentence):
        if pair.tokens[:1] == [NO_TOKEN]:
            raise ValueError(f"{name} has tags but no words; name their file with `token_file=`")
        if pair.features and WORD in pair.features[0]:
            raise ValueError(f"a feature cannot be named {WORD!r}; give that column by its number")
        described = zip(pair.tokens, pair.features or (), strict=bool(pair.features))
        pair = [{WORD: word, **others} for word, others in described] or pair.tokens, pair.tags
    is_sequence = isinstance(pair, Sequence) and not isinstance(pair, str)
    if is_sequence and len(pair) != 2 and _are_rows(pair, tuple | list):
        raise TypeError(f"expected {name} {_NOT_ROWS}")
    if not is_sequence or len(pair) != 2:
        raise TypeError(f"expected {name} as (tokens, tags), got {pair!r:.60}")
    words, features = words_and_features(pair[0], f"the tokens of {name}")
    tags = string_list(pair[1], f"the tags of {name}")
    if len(words) != len(tags):
        raise ValueError(f"{name} has {len(words)} tokens but {len(tags)} tags")
    if not all(map(schemes.is_visible, set(tags))):
        raise ValueError(f"{name} has an empty tag or an invisible character")
    return Example(words, tags, features)


def _are_rows(items: Sequence[Any], kind: Any) -> bool:
    return bool(items) and all(
        isinstance(x, kind) and len(x) == 2 and isinstance(x[0], str) for x in items
    )
