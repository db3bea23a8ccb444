"""From the forms in which users give labelled sentences to `Examples`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from seqlabel_fast import schemes
from seqlabel_fast.corpus import NO_TOKEN, Document, Reader, Sentence, check_spelling

from .._features import WORD, Entries, refuse_table, string_list, words_and_features
from .examples import Examples

FilePath = str | os.PathLike[str]
# A corpus file, several, records, documents, or (tokens, tags) pairs such as a `Reader` gives.
Labelled = FilePath | Iterable[Any]


def collect(source: Labelled, role: str, raw: bool = False) -> Examples:
    described: list[list[Entries]] = []
    documents: list[Document] = []
    examples = Examples([], [], described, documents=documents)
    all_may_be_rows, recut = True, list[Sentence]()
    for number, pair in enumerate(_pairs(source, role, raw), 1):
        if isinstance(pair, Document):
            documents += [_trimmed(pair).flat()] if pair.text.strip() else []
            continue
        if isinstance(pair, Sentence) and not raw and _is_as_cut(pair):
            recut.append(pair)
            continue
        tokens, features, tags = _parts(pair, f"{role} sentence {number}")
        all_may_be_rows = all_may_be_rows and isinstance(pair, list) and _are_rows(pair, tuple)
        if len(tokens) != len(tags):
            raise ValueError(
                f"{role} sentence {number} has {len(tokens)} tokens but {len(tags)} tags"
            )
        if not all(map(schemes.is_visible, set(tags))):
            raise ValueError(f"{role} sentence {number} has an empty tag or an invisible character")
        if tokens:
            if not examples.tokens and isinstance(pair, Sentence) and pair.features:
                examples = examples._replace(feature_columns=tuple(pair.features[0]))
            examples.tokens.append(tokens)
            examples.tags.append(tags)
            described += [features] if features else []
            if len(described) not in (0, len(examples.tokens)):
                raise TypeError(
                    f"expected features for all {role} sentences or for none, but sentence "
                    f"{number} differs from the first"
                )
    documents += _rejoined(recut)
    examples = examples._replace(spelling=tuple({tag for x in recut for tag in x.tags or ()}))
    if not (examples.tokens or documents):
        raise ValueError(f"expected {role} sentences, but there are none")
    if role == "training" and not (examples.tokens or any(x.spans for x in documents)):
        raise ValueError("expected spans to learn from, but the training texts have none")
    if described and documents:
        raise TypeError(f"expected features for all {role} sentences, but raw texts have none")
    # Two words with their tags have the shape of two tokens and two tags.
    if all_may_be_rows and examples.tokens:
        raise _rows_error(f"each {role} sentence")
    return examples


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


def _pairs(source: Labelled, role: str, raw: bool) -> Iterator[Any]:
    items = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(items, Mapping) or not isinstance(items, Iterable):
        raise TypeError(
            f"expected the {role} sentences as paths or as (tokens, tags) pairs, "
            f"got a {type(items).__name__}"
        )
    read = partial(Reader().read_uncut, flat=True, check=None if raw else check_spelling)
    if hasattr(items, "itertuples") or hasattr(items, "features"):  # a DataFrame or a Dataset
        yield from read(items)
        return
    refuse_table(items, f"the {role} sentences as (tokens, tags) pairs")
    rest = iter(items)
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
    return (
        document
        if all(x == x.strip() for x in texts)
        else next(Reader().read_documents([document]))
    )


def _is_record(item: Any) -> bool:
    """A dict, or a text with a dict of its annotations or a list of its spans."""
    if isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str):
        item = item[1]
        if isinstance(item, tuple | list):
            return all(isinstance(x, Mapping | tuple | list) for x in item)
    return isinstance(item, Mapping)


def _tokens_of(sentence: Sentence, name: str) -> list[str] | list[Entries]:
    if sentence.tokens[:1] == [NO_TOKEN]:
        raise ValueError(f"{name} has tags but no words; name the file of those with `token_file=`")
    if not sentence.features:
        return string_list(sentence.tokens, f"the tokens of {name}")
    if WORD in sentence.features[0]:
        raise ValueError(f"a feature cannot be named {WORD!r}; give that column by its number")
    pairs = zip(sentence.tokens, sentence.features, strict=True)
    return [{WORD: word, **features} for word, features in pairs]


def _parts(pair: Any, name: str) -> tuple[list[str], list[Entries] | None, list[str]]:
    """The words, any features, and the tags."""
    if isinstance(pair, Sentence):
        pair = _tokens_of(pair, name), pair.tags
    is_sequence = isinstance(pair, Sequence) and not isinstance(pair, str)
    if is_sequence and len(pair) != 2 and _are_rows(pair, tuple | list):
        raise _rows_error(name)
    if not is_sequence or len(pair) != 2:
        raise TypeError(f"expected {name} as (tokens, tags), got {pair!r:.60}")
    tokens, tags = pair
    words, features = words_and_features(tokens, f"the tokens of {name}")
    return words, features, string_list(tags, f"the tags of {name}")


def _are_rows(items: Sequence[Any], kind: Any) -> bool:
    return bool(items) and all(
        isinstance(x, kind) and len(x) == 2 and isinstance(x[0], str) for x in items
    )


def _rows_error(name: str) -> TypeError:
    return TypeError(
        f"expected {name} as (tokens, tags), got (word, tag) pairs as NLTK has them; "
        "pass tuple(zip(*sentence)) for each sentence"
    )
