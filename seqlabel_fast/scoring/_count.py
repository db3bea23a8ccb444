"""From sentences of tags to their scores."""

from collections import Counter
from collections.abc import Sequence

from seqlabel_fast import schemes
from seqlabel_fast.scoring._coded import Sentences, encode_tags
from seqlabel_fast.scoring._scores import BARE_TYPES, Mode, Scores, Tally
from seqlabel_fast.scoring._spans import count_spans, tally


def score(
    gold: Sentences,
    predicted: Sentences,
    labels: Sequence[str] | None = None,
    *,
    mask: Sentences | None = None,
    strict: bool = False,
    scheme: str | None = None,
    raw: bool = False,
) -> Scores:
    """Score predicted tags against gold ones. The scores of several batches add up with `+`.

    Args:
        gold: a list of tags for each sentence, or a batch-first (B, T) tensor or array.
            Tags are strings, or ids into `labels`. The id -100 drops a position.
        predicted: the same; or only the counted positions, as `CRF.decode` returns them.
        labels: the names of the ids.
        mask: shaped like `gold`; zero drops a position.
        strict: count only the spans that are well formed in the scheme. By default a stray
            ``I-X`` opens a span, as in conlleval.
        scheme: one of `schemes.SCHEMES`; by default told from all the labels. With ``"IO"``,
            types need no prefix.
        raw: score each token as a span of its own, whose type is its whole tag. Plain tags, such
            as parts of speech, are scored so without it.

    >>> scores = score([["B-PER", "I-PER", "O", "B-LOC"]], [["B-PER", "I-PER", "O", "O"]])
    >>> scores.accuracy, scores.precision, scores.recall
    (0.75, 1.0, 0.5)
    """
    if raw and scheme is not None:
        raise ValueError(f"raw tags have no scheme, got {scheme!r}; pass only one of the two")
    if labels is not None:
        schemes.check_label_list(labels)
        labels = list(map(str, labels))
    mode = Mode(bool(strict), scheme if scheme is None else schemes.scheme_name(scheme), bool(raw))
    coded = encode_tags(gold, predicted, labels, mask)
    tags = Counter(
        {
            (coded.labels[gold_code], coded.labels[predicted_code]): number
            for (gold_code, predicted_code), number in tally(coded.gold, coded.predicted)
        }
    )
    spans = {} if raw else count_spans(coded, _possible_schemes(coded.labels, mode))
    if mode.scheme == "IO":  # a later batch may show that the labels have prefixes after all
        prefixed = coded._replace(labels=list(map(schemes.as_inside, coded.labels)))
        spans[BARE_TYPES] = count_spans(prefixed, [])[None]
    known = frozenset(() if labels is None else labels).union(*tags)
    return Scores(Tally(mode, known, tags, spans))


def _possible_schemes(labels: Sequence[str], mode: Mode) -> list[str]:
    """One batch may not show the scheme, so strict counts are kept for each that it could be."""
    if not mode.strict:
        return []
    if mode.scheme is not None:
        return [mode.scheme]
    return [x for x in schemes.SCHEMES if x != "IOB1" and not schemes.misfits(labels, x)]
