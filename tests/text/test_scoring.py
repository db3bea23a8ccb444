import json
import pickle
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import seqeval.scheme
import torch
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics import classification_report

from seqlabel_fast import schemes
from seqlabel_fast.corpus import Document
from seqlabel_fast.scoring import Confusion, Counts, score, score_spans
from tests.text.strategies import gold_and_predicted

LABELS = ["O", "B-X", "I-X"]


def scored(gold, predicted=None, **options):
    return score([gold.split()], [(predicted or gold).split()], **options)


def counts(scores):
    return scores.gold, scores.found, scores.correct


def repaired(corpus, scheme):
    return [schemes.convert(tags, scheme) for tags in corpus]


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
    gold = repaired(gold, scheme) if strict_name else gold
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
        gold, expected = repaired(gold, scheme) if strict else gold, Counter()
        for pair in zip(gold, predicted, strict=True):
            expected.update(
                confusion_by_definition(*(schemes.spans(x, strict=strict) for x in pair))
            )
        assert score(gold, predicted, strict=bool(strict), scheme=scheme).confusion == expected


@given(corpora=gold_and_predicted("BIOES"), strict=st.booleans())
def test_the_scores_of_parts_add_up_to_the_whole(corpora, strict):
    gold, predicted = repaired(corpora[0], "BIOES") if strict else corpora[0], corpora[1]
    parts = [score([a], [b], strict=strict) for a, b in zip(gold, predicted, strict=True)]
    total, whole = sum(pickle.loads(pickle.dumps(parts))), score(gold, predicted, strict=strict)
    assert total == whole
    assert total.errors(gold) == whole.errors(gold)
    assert total.bootstrap(whole, samples=20) == (0, 0, 0, 1)


def test_a_later_batch_can_settle_the_scheme():
    first = scored("O", "B-X", strict=True)
    assert counts(first) == (0, 1, 0)
    total = first + scored("S-X", strict=True)
    assert (counts(total), total.ill_formed) == ((1, 1, 1), (0, 1))
    assert list((scored("M") + scored("NN VV")).types) == ["M", "NN", "VV"]


def test_scores_counted_in_different_ways_do_not_add():
    with pytest.raises(ValueError, match="strict=True"):
        scored("B-X") + scored("B-X", strict=True)


@pytest.mark.parametrize("make", [list, np.array, torch.tensor])
def test_ids_with_dropped_positions_score_as_the_compacted_strings(make):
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


def test_strict_scoring_refuses_gold_that_it_would_drop():
    with pytest.raises(ValueError, match=r"1 ill-formed gold spans; repair"):
        scored("B-X O I-X", "B-X O O", strict=True)
    with pytest.raises(ValueError, match="ill-formed gold"):
        scored("B-X", "O", strict=True) + scored("S-X", strict=True)


@pytest.mark.parametrize("number", [254, 255, 256, 257])
@pytest.mark.parametrize("prefix", ["", "B-"])
def test_any_number_of_labels_keeps_its_types(prefix, number):
    tags = [f"{prefix}T{x}" for x in range(number)]
    assert score([tags], [tags]).types == {f"T{x}": Counts(1, 1, 1) for x in range(number)}


@pytest.mark.parametrize(
    ("gold", "predicted", "expected"),
    [
        ("B-X I-X O", "O B-X I-X", (1, 1, 1)),
        ("B-X I-X", "B-Y I-Y", (1, 1, 0)),
        ("B-X I-X", "B-X B-X", (1, 2, 1)),
        ("B-X O B-X O B-X", "B-X I-X I-X I-X I-X", (3, 1, 1)),
        ("B-X I-X B-X I-X O", "B-X B-X I-X B-X I-X", (2, 3, 2)),
    ],
)
def test_by_overlap_each_span_pairs_with_one_of_its_type(gold, predicted, expected):
    assert counts(scored(gold, predicted).overlap) == expected


SPANS = st.sets(st.tuples(st.integers(0, 8), st.integers(1, 4), st.sampled_from("XY")), max_size=5)


@given(texts=st.lists(st.tuples(SPANS, SPANS), min_size=1, max_size=3))
def test_the_errors_hold_every_wrong_span_and_no_other_however_they_nest(texts):
    sides = [[{(a, a + n, x) for a, n, x in text[side]} for text in texts] for side in (0, 1)]
    errors = score_spans(*sides).errors(["abcdefghijkl"] * len(texts))
    assert [x.number for x in errors] == sorted(x.number for x in errors)
    for number, (gold, predicted) in enumerate(zip(*sides, strict=True)):
        own = [x for x in errors if x.number == number]
        assert {x.gold for x in own} - {None} == gold - predicted
        assert {x.predicted for x in own} - {None} == predicted - gold
        for outcome, _, a, b, *_ in own:
            if a and b:
                assert max(a.start, b.start) < min(a.end, b.end)
                other = "wrong_boundary" if a.type == b.type else "wrong_both"
                assert outcome == ("wrong_type" if a[:2] == b[:2] else other)
            else:
                assert outcome == ("missed" if a else "spurious")
                span, rivals = (a, predicted - gold) if a else (b, gold - predicted)
                assert not any(x[0] < span.end and span.start < x[1] for x in rivals)


def test_an_error_shows_the_same_stretch_for_both_sides():
    scores = scored("O O O O O O B-X I-X O O O O O O", "O O O O O O O O O O O O O O")
    [error] = scores.errors([list("abcdefghijklmn")])
    assert error == (
        *("missed", 0, (6, 8, "X"), None),
        *("… b c d e f [g h X] i j k l m …", "… b c d e f g h i j k l m …"),
    )
    for texts in [], [list("abc")], ["abcdefghijklmn"]:
        with pytest.raises(ValueError, match=r"the 1 texts that|its 14 counted tokens"):
            scores.errors(texts)


def annotation(text, *spans):
    entities = [SimpleNamespace(start=a, end=b, type=x) for a, b, x in spans]
    return SimpleNamespace(text=text, entities=entities)


def test_annotations_are_scored_against_documents_spans_or_annotations():
    text, spans = "Ana left\nNew York", [(0, 4, "PER"), (9, 17, "LOC")]  # with a space after Ana
    found = [annotation(text, (0, 3, "PER"), (13, 17, "LOC")), annotation("")]
    for gold in Document(text, spans), spans, annotation(text, *spans):
        scores = score(iter([gold, []]), iter(found))
        assert (counts(scores), scores.overlap.f1) == ((2, 2, 1), 1)
    assert scores.errors(found)[0][-2:] == ("Ana left [New York LOC]", "Ana left New [York LOC]")
    assert scores.report().splitlines()[1] == "precision:  50.00%; recall:  50.00%; FB1:  50.00"
    both = [Document(text, spans, predicted=spans[1:])]
    assert counts(score(both, both)) == (2, 1, 1)


@pytest.mark.parametrize(
    ("gold", "options", "error", "message"),
    [
        ([Document("other")], {}, ValueError, "text 0 .* gold is 'other' but predicted is 'Ana'"),
        ([[], []], {}, ValueError, "gold has 2 texts but predicted has 1"),
        ([["B-PER"]], {}, TypeError, r"a span as \(start, end, type\), got 'B-PER'"),
        ([[("PER", 0, 3)]], {}, TypeError, r"a span as \(start, end, type\)"),
        ([[(0, 9, "PER")]], {}, ValueError, "in its text"),
        ([[]], {"raw": True}, TypeError, "are for tags"),
    ],
)
def test_gold_that_does_not_fit_the_annotations_is_refused(gold, options, error, message):
    with pytest.raises(error, match=message):
        score(gold, [annotation("Ana")], **options)


def test_the_bootstrap_agrees_with_resampling_the_sentences_one_by_one():
    random = np.random.default_rng(0)
    gold = random.random((150, 4)) < 0.4
    systems = [gold ^ (random.random(gold.shape) < rate) for rate in (0.1, 0.13)]
    first, second = (score(gold * 1, x * 1, LABELS) for x in systems)
    picks = random.integers(150, size=(4000, 150))
    leads = np.subtract(
        *(
            2 * (gold & x).sum(1)[picks].sum(1) / (gold.sum(1) + x.sum(1))[picks].sum(1)
            for x in systems
        )
    )
    found = first.bootstrap(second)
    assert found.difference == first.f1 - second.f1
    assert found[1:3] == pytest.approx(np.quantile(leads, [0.025, 0.975]), abs=0.004)
    assert found.p_value == pytest.approx(
        2 * min((leads <= 0).mean(), (leads >= 0).mean()), abs=0.03
    )
    assert found == first.bootstrap(second, seed=0) != first.bootstrap(second, seed=1)
    assert second.bootstrap(first).high == pytest.approx(-found.low, abs=0.004)


def test_a_few_sentences_prove_no_difference_and_other_gold_is_refused():
    gold = [["B-X"]] * 3
    assert score(gold, gold).bootstrap(score(gold, [["O"]] * 3)).p_value == 0.25
    with pytest.raises(ValueError, match="same gold"):
        score(gold, gold).bootstrap(score([["O"]] * 3, gold))
