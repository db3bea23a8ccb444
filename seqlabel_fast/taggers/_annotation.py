"""From raw texts to their tokens and entities, with offsets into the texts."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from seqlabel_fast.corpus import in_chunks
from seqlabel_fast.segmentation import Offsets
from seqlabel_fast.taggers._features import refuse_table
from seqlabel_fast.taggers._results import Annotation, Entity, Prediction, TaggedToken

_CHUNK_CHARACTERS = 250_000  # of texts that are cut and tagged together


def annotations(
    texts: Iterable[str],
    split: Callable[[str], list[list[Offsets]]],
    predict: Callable[[Iterable[list[str]]], list[Prediction]],
) -> list[Annotation]:
    if isinstance(texts, str | bytes | Mapping):
        raise TypeError(f"expected a list of texts, such as [text], got {texts!r:.60}")
    refuse_table(texts, "a list of texts")
    found = []
    for chunk in in_chunks(map(_checked, texts), len, _CHUNK_CHARACTERS):
        results = [Annotation(text=text, tokens=[], entities=[]) for text in chunk]
        sentences = [(result, tokens) for result in results for tokens in split(result.text)]
        words = ([result.text[start:end] for start, end in tokens] for result, tokens in sentences)
        for (result, tokens), prediction in zip(sentences, predict(words), strict=True):
            _extend(result, tokens, prediction)
        found += results
    return found


def _checked(text: object) -> str:
    if not isinstance(text, str):
        advice = "; for lists of tokens, call predict" if isinstance(text, list | tuple) else ""
        raise TypeError(f"expected each text as a string, got {text!r:.60}{advice}")
    return text


def _extend(result: Annotation, tokens: Sequence[Offsets], prediction: Prediction) -> None:
    text = result.text
    if len(prediction.tags) != len(tokens):
        raise ValueError(
            f"expected `features=` to give a dict for each of {len(tokens)} words, "
            f"got {len(prediction.tags)}"
        )
    result.tokens.extend(
        TaggedToken(text=text[start:end], start=start, end=end, tag=tag, confidence=confidence)
        for (start, end), tag, confidence in zip(
            tokens, prediction.tags, prediction.confidences, strict=True
        )
    )
    for span in prediction.spans:
        start, end = tokens[span.start][0], tokens[span.stop - 1][1]
        entity = Entity(
            text=text[start:end], start=start, end=end, type=span.type, confidence=span.confidence
        )
        result.entities.append(entity)
