import json
import pickle
from collections import Counter

import numpy as np
import pytest
import seqeval.scheme
import torch
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import classification_report

from seqlabel_fast import schemes
from seqlabel_fast.scoring import Confusion, Counts, score, score_spans
from tests.text.strategies import gold_and_predicted

LABELS = ["O", "B-X", "I-X"]


def scored(gold, predicted=None, **options):
    return score([gold.split()], [(predicted or gold).split()], **options)


def counts(scores):
    return scores.gold, scores.found, scores.correct


def test_two_wrong_tags_in_14_cost_two_entities_in_6():
    gold = ["B-PER O B-PER O B-LOC O", "B-PER O O B-ORG I-ORG O B-DATE O"]
    predicted = ["B-PER O B-PER O B-PER O", "B-PER O O B-ORG O O B-DATE O"]
    scores = score([x.split() for x in gold], [x.split() for x in predicted])
    assert scores.accuracy == 12 / 14
    assert scores.precision == scores.recall == scores.f1 == 4 / 6
    assert scores.types["PER"] == Counts(gold=3, found=4, correct=3)
    assert scores.confusion[Confusion("wrong_type", "LOC", "PER")] == 1
    assert scores.confusion[Confusion("wrong_boundary", "ORG", "ORG")] == 1


@pytest.mark.parametrize(
    ("gold", "predicted", "default", "strict"),
    [
        ("O B-X I-X", "O I-X I-X", (1, 1, 1), (1, 0, 0)),
        ("B-X I-X", "B-X I-Y", (1, 2, 0), (1, 1, 0)),
        ("B-X E-X O", "B-X I-X O", (1, 1, 1), (1, 0, 0)),
        ("S-X S-X", None, (2, 2, 2), (2, 2, 2)),
        ("B-X M-X E-X B-X E-X", None, (2, 2, 2), (2, 2, 2)),
        ("U-X U-X", None, (2, 2, 2), (2, 2, 2)),
        ("B I O B B", None, (3, 3, 3), (3, 3, 3)),
        ("B_X I_X O B_Y", None, (2, 2, 2), (2, 2, 2)),
        ("I-X O I-X I-Y", None, (3, 3, 3), (3, 3, 3)),
    ],
)
def test_cases_that_other_scorers_get_wrong(gold, predicted, default, strict):
    assert counts(scored(gold, predicted)) == default
    assert counts(scored(gold, predicted, strict=True)) == strict


def test_plain_tags_are_scored_tag_by_tag():
    scores = scored("NOUN VERB ADJ M", "NOUN NOUN ADJ M")
    assert scores.accuracy == scores.f1 == 0.75
    assert list(scores.types) == ["ADJ", "M", "NOUN", "VERB"]
    assert scores.types["NOUN"] == Counts(1, 2, 1)


def test_raw_scores_each_token_apart():
    scores = scored("B-X I-X O B-X", "B-X O I-X B-X", raw=True)
    assert scores.types == {"B-X": Counts(2, 2, 2), "I-X": Counts(1, 1, 0)}
    assert (scores.outcomes["missed"], scores.outcomes["spurious"]) == (1, 1)


def test_a_span_ends_with_its_sentence():
    tags = [["B-X"], [], ["I-X"]]
    assert counts(score(tags, tags)) == (2, 2, 2)


@pytest.mark.filterwarnings("ignore")  # seqeval averages empty lists
@pytest.mark.parametrize(
    ("scheme", "strict_name"),
    [("BIO", None), ("BIOES", None), ("BIO", "IOB2"), ("BIOES", "IOBES"), ("BILOU", "BILOU")],
)
@given(data=st.data())
def test_rates_equal_seqevals(scheme, strict_name, data):
    gold, predicted = data.draw(gold_and_predicted(scheme))
    gold, predicted = ([*x, schemes.convert(["B-Z"], scheme)] for x in (gold, predicted))
    mode = {"mode": "strict", "scheme": getattr(seqeval.scheme, strict_name)} if strict_name else {}
    report = classification_report(gold, predicted, output_dict=True, zero_division=0, **mode)
    del report["weighted avg"]
    scores = score(gold, predicted, strict=bool(strict_name))
    ours = {**scores.types, "micro avg": scores, "macro avg": scores.macro}
    assert ours.keys() == report.keys()
    for name, rates in ours.items():
        expected = [report[name][key] for key in ("precision", "recall", "f1-score")]
        assert [rates.precision, rates.recall, rates.f1] == pytest.approx(expected, abs=1e-12)


def overlapping(span, others):
    return [other for other in others if other.start < span.stop and span.start < other.stop]


def confusion_by_definition(gold, predicted):
    for span in gold:
        rivals = overlapping(span, predicted)
        if not rivals:
            yield "missed", span.type, None
        elif rivals[0][1:] == span[1:]:
            yield "correct" if rivals[0] == span else "wrong_type", span.type, rivals[0].type
        elif span.type in [rival.type for rival in rivals]:
            yield "wrong_boundary", span.type, span.type
        else:
            yield "wrong_both", span.type, rivals[0].type
    yield from (("spurious", None, x.type) for x in predicted if not overlapping(x, gold))


@pytest.mark.parametrize("scheme", schemes.SCHEMES)
@given(data=st.data())
def test_the_confusion_table_follows_from_each_sentences_spans(scheme, data):
    gold, predicted = data.draw(gold_and_predicted(scheme))
    for strict in (None, scheme):
        expected = Counter()
        for pair in zip(gold, predicted, strict=True):
            expected.update(
                confusion_by_definition(*(schemes.spans(x, strict=strict) for x in pair))
            )
        assert score(gold, predicted, strict=bool(strict), scheme=scheme).confusion == expected


@given(corpora=gold_and_predicted("BIOES"), strict=st.booleans())
def test_the_scores_of_parts_add_up_to_the_whole(corpora, strict):
    parts = [score([a], [b], strict=strict) for a, b in zip(*corpora, strict=True)]
    assert sum(pickle.loads(pickle.dumps(parts))) == score(*corpora, strict=strict)


def test_a_later_batch_can_settle_the_scheme():
    assert counts(scored("B-X", strict=True)) == (1, 1, 1)
    total = scored("B-X", strict=True) + scored("S-X", strict=True)
    assert (counts(total), total.ill_formed) == ((1, 1, 1), (1, 1))
    assert list((scored("M") + scored("NN VV")).types) == ["M", "NN", "VV"]


def test_scores_counted_in_different_ways_do_not_add():
    with pytest.raises(ValueError, match="strict=True"):
        scored("B-X") + scored("B-X", strict=True)


@pytest.mark.parametrize("make", [list, np.array, torch.tensor])
def test_ids_with_dropped_positions_score_as_the_closed_up_strings(make):
    expected = score([["B-X", "I-X", "O"], ["I-X"]], [["B-X", "I-X", "B-X"], ["O"]])
    gold = make([[1, -100, 2, 0], [-100, -100, 2, -100]])
    predicted = make([[1, 0, 2, 1], [99, -100, 0, 1]])
    mask = make([[1, 0, 1, 1], [0, 0, 1, 0]])
    assert score(gold, predicted, LABELS) == expected
    assert score(make([[1, 7, 2, 0], [1, 1, 2, -5]]), predicted, LABELS, mask=mask) == expected
    assert score(gold, [[1, 2, 1], [0]], LABELS) == expected
    assert score(list(gold), [make([1, 2, 1]), make([0])], LABELS) == expected
    assert (
        score([list(row) for row in gold], predicted, dict(enumerate(LABELS)).values()) == expected
    )


def test_no_tokens_score_zero():
    for scores in (score([], []), score([[-100]], [[0]], LABELS, strict=True)):
        assert (scores.tokens, scores.accuracy, scores.f1, scores.macro.f1) == (0, 0, 0, 0)
    assert scores.report() == "processed 0 tokens with 0 phrases; found: 0 phrases; correct: 0.\n"


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (([["O"], ["O", "O"]], [["O"], ["O"]]), {}, ValueError, "sentence 1 .* 2 gold .* is 1"),
        (([["O"], ["O"]], [["O"]]), {}, ValueError, "2 sentences but predicted has 1"),
        (([["O"]], [["O"]]), {"mask": [[1, 1]]}, ValueError, "sentence 0 .* mask is 2"),
        (([["O"]], [["O"]]), {"mask": np.ones((1, 1, 2))}, TypeError, "mask to hold a number"),
        ((["O", "B-X"], ["O", "B-X"]), {}, TypeError, "wrap a single sentence"),
        (([[0]], [[0]]), {}, TypeError, "no labels"),
        (([[0], [3]], [[0], [0]], LABELS), {}, ValueError, "gold sentence 1 .* 0 to 2, got 3"),
        (([[0]], [[-100]], LABELS), {}, ValueError, "predicted sentence 0 .* got -100"),
        (([[0]], [[0.5]], LABELS), {}, TypeError, "got 0.5"),
        (([[0]], np.zeros((1, 1, 3)), LABELS), {}, TypeError, r"\(B, T, K\)"),
        (([[0]], [[0]], {0: "O"}), {}, TypeError, "order of their ids"),
        (([["B-X"]], [["Q-X"]]), {}, schemes.LabelError, "'Q-X'"),
        (([["S-X"]], [["O"]]), {"scheme": "BIO"}, schemes.LabelError, "'S-X'"),
        (([["S-X"]], [["U-X"]]), {"strict": True}, schemes.LabelError, "fit no scheme"),
        (([["O"]], [["O"]]), {"raw": True, "scheme": "BIO"}, ValueError, "only one"),
    ],
)
def test_bad_input_is_named(arguments, options, error, message):
    with pytest.raises(error, match=message):
        score(*arguments, **options)


def test_the_dictionary_survives_json():
    result = scored("B-X O B-Y", "B-X B-Y O").to_dict()
    assert json.loads(json.dumps(result)) == result
    assert {"outcome": "missed", "gold": "Y", "predicted": None, "count": 1} in result["confusion"]


BARE = [["location", "location", "O", "person", "person"]]


@pytest.mark.parametrize("strict", [False, True])
def test_bare_types_are_spans_in_io(strict):
    predicted = [["location", "location", "O", "person", "O"]]
    scores = score(BARE, predicted, scheme="IO", strict=strict)
    assert (scores.gold, scores.found, scores.correct) == (2, 2, 1)
    assert list(scores.types) == ["location", "person"]
    assert (scores + score([["O"]], [["O"]], scheme="IO", strict=strict)).correct == 1


@pytest.mark.parametrize("scheme", [None, "BIO"])
def test_bare_types_without_io_are_refused(scheme):
    with pytest.raises(schemes.LabelError, match=r'`scheme="IO"`.*`raw=True`'):
        score(BARE, BARE, scheme=scheme)
    assert score(BARE, BARE, raw=True).gold == 4


def test_a_batch_of_plain_labels_gains_no_spans_where_others_have_prefixes():
    assert sum(score([[x]], [[x]], scheme="IO") for x in ("INTJ", "I-X")).gold == 1


def test_spans_need_no_e_where_the_labels_have_none():
    gold = [["B-X", "I-X", "O", "S-X"]]
    scores = score(gold, [["B-X", "I-X", "B-X", "S-X"]], strict=True)
    assert (scores.gold, scores.found, scores.correct, scores.ill_formed) == (2, 2, 2, (0, 1))


@given(corpora=gold_and_predicted("BIO"))
def test_sets_of_spans_score_as_the_tags_that_mark_them(corpora):
    sets = ([[(a, b, x) for x, a, b in schemes.spans(tags)] for tags in side] for side in corpora)
    assert score_spans(*sets, tags=corpora) == score(*corpora)
