import json
import unicodedata
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from seqlabel_fast.segmentation import Segmenter, encodable, into_characters
from seqlabel_fast.segmentation._pieces import RUN

FAMILY = "\N{MAN}\u200d\N{WOMAN}\u200d\N{GIRL}"


def learnt(*sentences, times=3):
    return Segmenter.learn([sentence.split() for sentence in sentences] * times)


def cut(text, segmenter=None, **functions):
    sentences = (segmenter or Segmenter()).split(text, **functions)
    return " | ".join(" ".join(text[a:b] for a, b in sentence) for sentence in sentences)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        (" \r\n\u200b\ufeff", ""),
        ("In Paris, (France).", "In Paris , ( France ) ."),
        ("Mr. J. Li left the U.S. Army. Why?", "Mr. J. Li left the U.S. Army . | Why ?"),
        ("Ana\u2019s well-known, don't go...", "Ana \u2019s well-known , don't go ..."),
        ("(https://a.org/b?c=1&d), bo@a.co.uk.", "( https://a.org/b?c=1&d ) , bo@a.co.uk ."),
        ("见www.a.cn和北京。好", "见 www.a.cn 和 北 京 。 | 好"),
        ("müller@büro.de, www.münchen.de.", "müller@büro.de , www.münchen.de ."),
        ("(http://a.org/Köln) http://a.org/भारत।", "( http://a.org/Köln ) http://a.org/भारत ।"),
        ("उत्तर-पूर्व \u061cمصر", "उत्तर-पूर्व مصر"),
        ("1,000.5 at 10:30", "1,000.5 at 10:30"),
        (f"Jose\u0301{FAMILY}🇳🇴🇮🇹", f"Jose\u0301 {FAMILY} 🇳🇴 🇮🇹"),
        ("\ufeffRome\u200e\xa0and\u3000Oslo \ud83d", "Rome and Oslo \ud83d"),
        ("Rome\r\noslo\n\n***\nU.S.\nItaly", "Rome | oslo | *** | U.S. | Italy"),
        ("走了。《周礼》好。“去。”他", "走 了 。 | 《 周 礼 》 好 。 | “ 去 。 ” | 他"),
        ("„Geh.“ Er (ging).", "„ Geh . “ | Er ( ging ) ."),
        ('"Go." He went.', '" Go . " | He went .'),
    ],
)
def test_the_default_cuts(text, expected):
    assert cut(text) == expected


def test_a_wrapped_line_goes_on_but_a_paragraph_ends():
    line = "It was late in the year when they came at last to New"
    assert cut(f"{line}\r\nYork") == f"{line} York"
    assert cut(f"{line}\r\n\r\nYork") == f"{line} | York"


@pytest.mark.parametrize(
    ("corpus", "text", "expected"),
    [
        (["we do n't", "it 's"], "Isn\u2019t Bo's", "Is n\u2019t Bo 's"),
        (["we don't", "it's so"], "Isn't Bo's", "Isn't Bo's"),
        (["we don ' t"] * 4, "Isn't Bo's", "Isn ' t Bo ' s"),
        (["dans l' eau"], "L'Italie", "L' Italie"),
        (["dua anak-anak"], "kupu-kupu", "kupu-kupu"),
        (["dua anak - anak", "an e-mail"], "kupu-kupu e-mail", "kupu - kupu e-mail"),
        (["the U.S. army"], "The U.K. Navy", "The U.K. Navy"),
        (["the U . S . army"] * 4, "the U.K. navy", "the U . K . navy"),
        (["ask Capt. Li", *["we go ."] * 4], "Capt. Bo ran. Go", "Capt. Bo ran . | Go"),
        (["see http://a.org/b"], "http://c.id/d", "http://c.id/d"),
        (["see http : / / ab"], "http://cd", "http : / / cd"),
        (["no marks here"], "Dr. Bo's U.S. e-mail", "Dr. Bo 's U.S. e-mail"),
        (["ask Dr . Li"], "Dr. bo", "Dr . bo"),
        (["hi @bo :)"], "@ana:)", "@ana :)"),
        (["我们 喜欢 北京 大学"], "我喜欢北京大学", "我 喜欢 北京 大学"),
        (["我 用 i P a d"], f"用 Mac{FAMILY}e\u0301", f"用 M a c {FAMILY} e\u0301"),
        (["我 们 的 老 师 也 很 喜 欢 用 iPad"], "我用Mac", "我 用 Mac"),
        (["ที่นี่ มี น้ำ"], "ที่นี่มีดี", "ที่นี่ มี ดี"),
        (["น \u0e35 \u0e48"], "ที่", "ท \u0e35 \u0e48"),
    ],
)
def test_text_is_cut_as_the_corpus_was_also_after_saving(corpus, text, expected):
    segmenter = learnt(*corpus)
    assert cut(text, segmenter) == expected
    assert Segmenter.from_json(json.loads(json.dumps(segmenter.to_json()))) == segmenter


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_accents_cut_alike_whether_composed_or_not(form):
    expected = "José-María , É. Zola , éd. Hé : zoë@a.fr"
    text, expected = (
        unicodedata.normalize(form, x) for x in (expected.replace(" ,", ","), expected)
    )
    assert cut(text, learnt("une éd. de", *["il va ."] * 4)) == expected


AWKWARD = [*"aA1.'-@:/ \n中国\u0301\u200d\u200b\ud800", "\r\n", "n't", "www.", "Mr.", FAMILY]
TEXTS = st.lists(st.sampled_from(AWKWARD) | st.characters(), max_size=20).map("".join)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(TEXTS, st.lists(st.lists(TEXTS, max_size=3), max_size=2))
def test_tokens_are_in_order_and_hold_all_that_is_visible(text, corpus):
    for segmenter in Segmenter(), Segmenter(unit="characters"), Segmenter.learn(corpus * 2):
        sentences = segmenter.split(text)
        offsets = [token for sentence in sentences for token in sentence]
        assert all(sentences)
        assert all(a < b and text[a:b].split() == [text[a:b]] for a, b in offsets)
        for (_, end), (start, _) in pairwise([(0, 0), *offsets, (len(text), 0)]):
            assert end <= start
            assert not any(x.isprintable() and x != " " for x in text[end:start])


RULES = [
    Segmenter(),
    Segmenter(unit="characters"),
    Segmenter(unit="code points"),
    Segmenter(
        cut_pairs=frozenset(["A0", "a-"]), whole_words=frozenset(["a中", "1.1", "-a", "中国"])
    ),
    Segmenter(suffixes=frozenset(["a"]), cut_shapes=frozenset(["0.0"])),
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(TEXTS, max_size=3))
@example(["a", ".A"])
@example(["aa-a"])
def test_the_shortcuts_cut_as_the_rules_do_and_each_text_on_its_own(texts):
    for segmenter in RULES:
        assert segmenter.cut(texts).to_lists() == [segmenter.split(text) for text in texts]
        for text in map(encodable, texts):
            expected = [x for run in RUN.findall(text) for x in segmenter._cut(run)]
            assert segmenter.tokens(text) == expected


@pytest.mark.parametrize("repeated", [")", " ", "a", "a.", "\u0301", '"\uff9e', "\u200d"])
def test_a_long_run_is_no_trouble(repeated):
    text = "It ends." + repeated * 100_000 + "B"
    assert Segmenter().split(text)[-1][-1][1] == len(text)


def test_a_corpus_of_characters_keeps_its_spaces():
    segmenter = Segmenter.learn([list("서울에 간다")])
    assert segmenter.tokens(" 나는  간다\u200b요 ") == list("나는 간다요")


def test_so_does_a_corpus_of_words_whoever_finds_those():
    segmenter = Segmenter.learn([["ที่นี่", " ", "มี", "น้ำ"]] * 3)
    assert segmenter.tokens("มี ที่นี่มี") == ["มี", " ", "ที่นี่", "มี"]
    assert segmenter.split("ab cd", split_words=str.split) == [[(0, 2), (2, 3), (3, 5)]]


def test_a_corpus_that_has_only_its_surplus_spaces_keeps_none():
    assert not Segmenter.learn([["It", "rains", ".", " ", "So", "what"]]).keeps_spaces
    assert Segmenter.learn([["It", " ", "rains", " ", "here"]]).keeps_spaces


def test_a_long_token_teaches_nothing():
    long = "a" * 60_000 + ".txt"
    assert learnt(long, *["a . b"] * 40, "ab . cd") == learnt(*["a . b"] * 40, "ab . cd")


def test_own_functions_replace_either_job():
    text = "Go, go. Now;\nthen  stop"
    assert cut(text, split_words=str.split) == "Go, go. | Now; | then stop"
    assert cut(text, split_sentences=lambda x: x.split(",")) == "Go | go . Now ; then stop"
    assert cut("北京 大", split_words=lambda _: iter(["北京", " ", "大"])) == "北京 大"


def test_a_function_that_changes_the_text_is_refused():
    with pytest.raises(ValueError, match="gave 'go', which is not in the text after offset 0"):
        cut("Go", split_words=lambda x: x.lower().split())
    with pytest.raises(TypeError, match="to give strings"):
        cut("Go", split_words=lambda x: [(0, 2)])
    with pytest.raises(TypeError, match="to give strings"):
        cut("Go", split_words=str.strip)


@pytest.mark.parametrize(
    ("tags", "scheme", "expected"),
    [
        ("B-X I-X O B-X", "BIO", "B-X I-X I-X O O B-X"),
        ("S-X S-X O S-X", "BIOES", "B-X E-X S-X O O S-X"),
        ("I-X B-X O I-X", "IOB1", "I-X I-X B-X O O I-X"),
        ("N V A N", None, "N N V A A N"),
    ],
)
def test_characters_keep_their_words_spans(tags, scheme, expected):
    tokens, spread = into_characters(["北京", "e\u0301", "a b", "\u3000"], tags.split(), scheme)
    assert tokens == ["北", "京", "e\u0301", "a", "b", "\u3000"]
    assert spread == expected.split()


def test_only_common_words_that_no_shape_covers_are_listed():
    common = learnt(
        "a co-op", "Capt. Li", "call 555/0199 or bo@host", *["aa - bb . 1 / 2 xx @ yy"] * 20
    )
    assert common.whole_words - Segmenter().whole_words == {"co-op", "capt."}
    assert learnt("dua anak-anak").whole_words == Segmenter().whole_words
    rare = learnt("a co-op", "dell' Italia", *["aa - bb"] * 20, times=2)
    assert rare.whole_words == Segmenter().whole_words
    assert rare.clitics <= Segmenter().clitics


def test_one_token_teaches_a_shape_that_is_never_found_apart():
    assert cut("call +1-555-0100", learnt("ring +47-22-33", times=1)) == "call +1-555-0100"
