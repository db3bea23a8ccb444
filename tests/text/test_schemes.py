import re
from itertools import pairwise, product

import pytest
from hypothesis import given

from seqlabel_fast import schemes
from seqlabel_fast.schemes import (
    SCHEMES,
    LabelError,
    Span,
    allowed_moves,
    convert,
    detect_scheme,
    spans,
)
from tests.text.strategies import labels_of, sentences

# Each scheme's legal sentences, written independently as a pattern over "BX", "IX", "O"...
GRAMMARS = {
    "IO": r"(O|I.)*",
    "BIO": r"(O|B(.)(I\2)*)*",
    "IOB1": r"(O|I(.)([IB]\2)*)*",
    "BIOES": r"(O|S.|B(.)(I\2)*E\2)*",
    "BILOU": r"(O|U.|B(.)(I\2)*L\2)*",
    "BMES": r"(O|S.|B(.)(M\2)*E\2)*",
    "BIS": r"(O|S.|B(.)(I\2)+)*",
}


def is_grammatical(tags, scheme):
    return bool(re.fullmatch(GRAMMARS[scheme], "".join(tags).replace("-", "")))


def is_allowed(path, moves):
    steps = all(moves.transitions[a][b] for a, b in pairwise(path))
    return moves.start[path[0]] and steps and moves.end[path[-1]]


@pytest.mark.parametrize(
    ("labels", "scheme"),
    [
        ("O B-X I-X", "BIO"),
        ("O B-X", "BIO"),
        ("O I-X I-Y", "IO"),
        ("O S-X", "BIOES"),
        ("O B-X I-X S-X", "BIS"),
        ("B I S", "BIS"),
        ("O B-X I-X S-X B-Y E-Y", "BIOES"),
        ("B-V E-V B-N E-N O", "BIOES"),
        ("O U-X B-X L-X", "BILOU"),
        ("B I O", "BIO"),
        ("B M E S", "BMES"),
        ("B M E S <pad> [CLS] X PAD", "BMES"),
        ("B_X I_X O", "BIO"),
        ("<pad> X INTJ SYM -LRB- B-creative-work O", "BIO"),
        ("O", None),
        ("NOUN INTJ SYM -LRB- NOUN|Number=Sing", None),
        ("NN VV M AD", None),
        ("N O ^ S V L M A R E U", None),
        ("n-s---mn- v3sria--- l-s---ma-", None),
        ("NSD VSA B-- S-- M-- R-- Z-- S--+PS3", None),
        ("B-NN I-NN B--LRB- B-,", "BIO"),
        ("O NN-S VB-S", None),
    ],
)
def test_the_scheme_is_told_from_the_labels(labels, scheme):
    assert detect_scheme(labels.split()) == scheme


@pytest.mark.parametrize(
    ("labels", "scheme", "at_fault"),
    [
        ("O B-X E-X S-X L-X", None, "L-X"),
        ("O B-X I-X E-X S-X", "BIO", "E-X S-X"),
        ("O B-X I-X", "IO", "B-X"),
        ("O B-X Q-X", None, "Q-X"),
        ("O B-X B-", None, "B-"),
        ("o b-x i-x", None, "b-x i-x"),
        ("O X-B X-I", None, "X-B X-I"),
        ("O X_B X_I", None, "X_B X_I"),
        ("O PER-B PER-E PER-S", None, "PER-B"),
        ("O B.X I.X", None, "B.X I.X"),
        ("O B-X i_X", None, "i_X"),
        ("O I-X E-X", None, "I-X E-X"),
        ("O I-X", "BIO", "I-X"),
        ("O B-X B-X", None, "B-X"),
    ],
)
def test_an_error_names_the_labels_at_fault(labels, scheme, at_fault):
    with pytest.raises(LabelError) as caught:
        allowed_moves(labels.split(), scheme)
    assert caught.value.labels == tuple(at_fault.split())
    assert all(repr(label) in str(caught.value) for label in at_fault.split())


def test_scheme_names_have_aliases_and_a_wrong_one_lists_the_choices():
    assert detect_scheme(["B-X"], "iob2") == "BIO"
    assert detect_scheme(["B-X"], "BIOUL") == "BILOU"
    with pytest.raises(ValueError, match=r"'IOB'.*BIO, IOB1"):
        detect_scheme(["B-X"], "IOB")


@pytest.mark.parametrize("labels", ["BIO", {"O", "B-X"}, {"O": 0, "B-X": 1}, [0, 1], iter("OB")])
def test_labels_must_be_strings_in_order(labels):
    with pytest.raises(TypeError, match="order of their ids"):
        allowed_moves(labels)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_moves_allow_exactly_the_grammatical_sentences(scheme):
    labels = labels_of(scheme)
    moves = allowed_moves(labels, scheme)
    for length in (1, 2, 3):
        for path in product(range(len(labels)), repeat=length):
            assert is_allowed(path, moves) == is_grammatical([labels[i] for i in path], scheme)


def test_a_set_that_lacks_prefixes_keeps_its_schemes_rules():
    moves = allowed_moves(["B-V", "E-V", "B-N", "E-N", "O"])
    assert moves.transitions[0] == [False, True, False, False, False]
    assert moves.start == moves.transitions[1] == [True, False, True, False, True]
    assert moves.end == [False, True, False, True, True]


@pytest.mark.parametrize("other", ["<pad>", "X", "INTJ", "SYM", "-LRB-", "NOUN|Case=Acc"])
def test_a_label_with_no_prefix_acts_like_o(other):
    assert allowed_moves([other, "B-X", "I-X"]) == allowed_moves(["O", "B-X", "I-X"])


@pytest.mark.parametrize(("a", "b"), [("location", "person"), ("L", "P"), ("X", "art-film")])
def test_in_io_a_type_needs_no_prefix(a, b):
    assert spans([a, a, "O", b, b, a, "<pad>"], strict="io") == [(a, 0, 2), (b, 3, 5), (a, 5, 6)]
    assert allowed_moves(["O", a, b], "IO") == ([[True] * 3] * 3, [True] * 3, [True] * 3)


def test_in_io_a_plain_label_among_prefixed_ones_is_no_type():
    assert spans(["I-X", "INTJ"], strict="IO") == [("X", 0, 1)]


def test_plain_tags_forbid_nothing():
    assert allowed_moves(["NN", "M"]) == ([[True, True]] * 2, [True, True], [True, True])


def test_a_label_that_can_never_be_decoded_is_refused():
    with pytest.raises(LabelError, match=r"'I-Y'.*Add 'B-Y'"):
        allowed_moves(["O", "B-X", "I-X", "I-Y"])


def test_spans_open_at_a_stray_tag_and_close_at_a_new_type():
    tags = ["I-X", "I-Y", "E-Y", "I-Y", "<pad>", "B_Z", "I-Z"]
    assert spans(tags) == [Span("X", 0, 1), Span("Y", 1, 3), Span("Y", 3, 4), Span("Z", 5, 7)]


def test_strict_iob1_takes_b_only_between_neighbours():
    tags = ["B-X", "O", "I-X", "B-X", "B-Y"]
    assert spans(tags, strict="IOB1") == [Span("X", 2, 3), Span("X", 3, 4)]


@given(tags=sentences("BIOES"))
def test_conversion_writes_the_same_spans_legally(tags):
    for scheme in SCHEMES:
        converted = convert(tags, scheme)
        assert is_grammatical(converted, scheme)
        assert convert(converted, scheme) == converted
        assert scheme == "IO" or spans(converted, strict=scheme) == spans(tags)


def test_conversion_keeps_separators_and_labels_with_no_prefix():
    assert convert(["I_X", "I_X", "<pad>", "B"], "BILOU") == ["B_X", "L_X", "<pad>", "U"]


@pytest.mark.parametrize("scheme", schemes.SCHEMES)
def test_the_table_of_moves_follows_the_rule_for_each_pair(scheme, monkeypatch):
    rule, calls = schemes._may_follow, []
    labels = (*labels_of(scheme, [f"T{x}" for x in range(20)]), "<pad>")
    monkeypatch.setattr(schemes, "_may_follow", lambda *x: calls.append(x) or rule(*x))
    moves = schemes.LabelSet(labels, scheme).moves()
    assert moves.transitions == [[rule(a, b, scheme) for b in labels] for a in labels]
    assert len(calls) < 12 * len(labels)
