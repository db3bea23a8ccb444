"""Features that users bring: a dict for each token, or further columns of a file."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqlabel_fast import use_backend
from seqlabel_fast.taggers import Tagger
from seqlabel_fast.taggers._features import Vocabulary
from seqlabel_fast.taggers._models import Network
from seqlabel_fast.taggers._models.tables import Encoded
from seqlabel_fast.taggers._own import OWN, OwnFeatures, features_of, keyed
from tests.taggers.sample import PAIRS, train
from tests.taggers.test_resuming import interrupt


def gazetteered(count, seed):
    """Made-up words, whose tags only the gazetteer tells."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        words = ["".join(rng.choice(list("abcdefgh"), 6)) for _ in range(rng.integers(1, 7))]
        listed = rng.random(len(words)) < 0.3
        tokens = [{"word": word, "city": hit} for word, hit in zip(words, listed, strict=True)]
        yield tokens, ["B-LOC" if hit else "O" for hit in listed]


def accuracy(tagger, pairs):
    tokens, tags = zip(*pairs, strict=True)
    return np.mean(np.concatenate(tagger.tag(tokens)) == np.concatenate(tags))


@pytest.fixture(scope="module")
def with_gazetteer(tmp_path_factory):
    return train(tmp_path_factory.mktemp("gazetteer"), gazetteered(40, 0), dev=None)


@pytest.mark.parametrize("name", ["crf", "rnn", "bilstm-crf"])
def test_a_gazetteer_tags_words_that_training_never_saw(tmp_path, name):
    train(tmp_path, gazetteered(150, 0), dev=None, model=name, epochs=3, learning_rate=0.01)
    tagger = Tagger.load(tmp_path)
    assert tagger.has_features
    assert accuracy(tagger, gazetteered(30, 1)) > 0.95


def test_sklearn_crfsuites_sentences_need_no_words_and_may_hold_large_numbers(tmp_path):
    def pairs(seed):
        for tokens, tags in gazetteered(60, seed):
            yield [{"in": {"city": x["city"]}, "offset": 5000 + seed} for x in tokens], tags

    assert accuracy(train(tmp_path, pairs(0), dev=None, epochs=6), pairs(1)) > 0.97


def test_a_neighbours_feature_counts_but_not_across_sentences():
    text = [[{"a": 1}, {"b": 0.5}], [{"c": -1, "new": 1}], [{}]]
    keys = OwnFeatures.of(text).keys[:3]
    vocabulary = Vocabulary.fit(keys)
    names = dict(zip(vocabulary.rows(keys).tolist(), "abc", strict=True))
    batch = Encoded([["", ""], [""], [""]], {OWN: vocabulary}, None, text).batch([0, 1, 2])
    starts, rows, weights = batch.own(reach=1)
    entries = [(names.get(x // 3), x % 3 - 1, w) for x, w in zip(rows, weights, strict=True)]
    bags = [[x for x in entries[starts[n] : starts[n + 1]] if x[2]] for n in range(4)]
    assert dict(zip(batch.tokens.tolist(), bags, strict=True)) == {
        0: [("a", 0, 1), ("b", 1, 0.5)],
        1: [("a", -1, 1), ("b", 0, 0.5)],
        2: [("c", 0, -1)],
        3: [],
    }


def test_each_kind_of_value_gives_the_features_that_python_crfsuite_makes():
    pycrfsuite = pytest.importorskip("pycrfsuite")
    entries = {
        "bias": 1.0,
        "lower": "oslo",
        "title": True,
        "digit": False,
        "length": 4,
        "next": {"word": "is", "score": -0.25, "deeper": {"lists": ["a"]}},
        "lists": ["city", "port"],
        "sets": {"x"},
    }
    found = dict(features_of({"word": "Oslo", **entries}))
    (expected,) = pycrfsuite.ItemSequence([entries]).items()
    assert found == {name: value for name, value in expected.items() if value}


_NAMES = st.text("aw:\xe9\u4e2d\ud800", max_size=3) | st.sampled_from(
    ["word", "x" * 127, "y" * 300]
)
_VALUES = st.recursive(
    _NAMES
    | st.booleans()
    | st.integers(-(2**70), 2**70)
    | st.floats(-1e9, 1e9)
    | st.lists(_NAMES, max_size=3)
    | st.sets(_NAMES, max_size=3)
    | st.just(np.float32(2)),
    lambda inner: st.dictionaries(_NAMES | st.integers(0, 2), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(st.dictionaries(_NAMES, _VALUES, max_size=4), max_size=4))
def test_the_extension_reads_dicts_as_python_does(tokens):
    tokens = [{**x, "word": "Oslo"} for x in tokens]
    with use_backend("reference"):
        expected = OwnFeatures.of([tokens])
    np.testing.assert_equal(OwnFeatures.of([tokens]), expected)


def test_remembered_keys_are_those_of_their_own_names():
    """There are more names than the extension has room for, on both sides of its longest."""
    tokens = [{"a": f"{x}".ljust(x % 60, "0"), "": 1} for x in range(20_000)] * 2
    expected = [key for token in tokens for key, _ in keyed(token)]
    assert OwnFeatures.of([tokens]).keys.tolist() == expected


@pytest.mark.parametrize("name", ["crf", "rnn", "bilstm-crf"])
@pytest.mark.parametrize("changes", [{}, {"word": ""}], ids=["words", "no words"])
def test_the_kernels_weigh_features_as_pytorch_does(tmp_path, name, changes):
    def pairs(seed):
        for tokens, tags in gazetteered(12, seed):
            more = {"size": 7.5 * seed + 2, **changes}
            yield [{**x, "end": x["word"][-1], **more} for x in tokens], tags

    tagger, sentences = (
        train(tmp_path, pairs(0), dev=None, model=name),
        [[], *(x for x, _ in pairs(1))],
    )
    with use_backend("reference"):
        expected = tagger.predict(sentences)
    for ours, theirs in zip(tagger.predict(sentences), expected, strict=True):
        assert ours.confidences == pytest.approx(theirs.confidences, abs=1e-5)


def test_a_feature_is_divided_by_its_largest_size_in_training(tmp_path):
    tokens = [{"small": 0.5, "large": np.int64(-40)}, {"large": np.float32(10), "b": "c"}]
    network = Network.of(train(tmp_path, [(tokens, ["A", "B"])] * 3, dev=None)._model)
    encoded = network.encode([[""]], [[{"small": 0.25, "large": 80}]])
    assert encoded.own.values.tolist() == pytest.approx([0.25 * 8**0.5, 2 * 8**0.5])


@pytest.mark.parametrize(
    ("sentence", "error", "message"),
    [
        (["Oslo"], TypeError, "needs a dict for each token"),
        ([{"word": "in"}, "Oslo"], TypeError, "expected a dict for each token"),
        ([{"word": 7}], TypeError, "'word' as a string"),
        ([{"word": "Oslo", "city": None}], TypeError, "the feature 'city' of 'Oslo', got None"),
        ([{"vector": [0.1, 0.2]}], TypeError, "give a vector as a dict"),
        ([{"a": {"b": math.nan}}], ValueError, "a finite number for the feature 'a:b'"),
        ([{"a": 10**400}], ValueError, "a finite number"),
    ],
)
def test_a_token_of_another_form_is_refused(with_gazetteer, sentence, error, message):
    with pytest.raises(error, match=message):
        with_gazetteer.tag([sentence])


def test_a_model_of_words_refuses_features_that_it_would_ignore(trained):
    tagger = Tagger.load(trained("crf"))
    assert tagger.tag([[{"word": "Oslo"}]]) == tagger.tag([["Oslo"]])
    with pytest.raises(ValueError, match="cannot use the feature 'city'"):
        tagger.tag([[{"word": "Oslo", "city": True}]])


def test_features_must_come_with_all_sentences(tmp_path):
    with pytest.raises(TypeError, match="sentence 4 differs from the first"):
        train(tmp_path, [*gazetteered(3, 0), *PAIRS[:2]], dev=None)
    with pytest.raises(ValueError, match="only the training ones have any"):
        train(tmp_path, gazetteered(3, 0), dev=[(["in"], ["O"])])


def test_a_run_is_not_resumed_with_other_features(tmp_path):
    def pairs(hit):
        return [([{"word": "Oslo", "city": hit}, {"word": "is"}], ["B-LOC", "O"])] * 4

    interrupt(tmp_path, 2, sentences=pairs(True), dev=None)
    with pytest.raises(ValueError, match="cannot resume, since the training data"):
        train(tmp_path, pairs(False), dev=None, resume=True)


def rows(pairs, layout):
    def row(token, tag):
        return layout.format(word=token["word"], city="city" if token["city"] else "-", tag=tag)

    return "".join("\n".join(map(row, *pair)) + "\n\n" for pair in pairs)


def test_further_columns_of_a_file_are_features_in_training_and_tagging(seqlabel):
    files = {"train": rows(gazetteered(150, 0), "{word} {city} {tag}")}
    options = ["--model", "crf", "--epochs", 3, "--learning-rate", 0.01, "-q", "--out", "m"]
    assert seqlabel("train", "train", "--feature-columns", 2, *options, **files) == (0, "", "")
    tagger, test = Tagger.load("m"), list(gazetteered(8, 1))
    assert tagger.feature_columns == ("2",)
    assert tagger.tag([[{"word": "x", "2": "city"}, {"word": "y", "2": "-"}]]) == [["B-LOC", "O"]]
    for layout, more, expected in [
        ("{word} {city} {tag}", [], "{word}\t{tag}\t{tag}"),
        ("{word} {city}", [], "{word}\t{tag}"),
        ("{word} x {city} {tag}", ["--feature-columns", 3], "{word}\t{tag}\t{tag}"),
    ]:
        result = seqlabel("tag", "m", "-", *more, stdin=rows(test, layout))
        assert result == (0, rows(test, expected), "")
    for text, more, message in [
        ("Oslo\nis\n", [], "column"),
        (rows(test, "{word} {tag}"), [], "the feature column 2 holds tags, such as 'B-LOC'"),
        (rows(test, "{word} NOUN {tag}"), [], "knows none of these tokens' features"),
        ("Oslo city\n", ["--characters"], "leave out --characters"),
        ("Oslo city x\n", ["--feature-columns", "2,3"], "learnt from 1 feature columns, but"),
    ]:
        status, out, error = seqlabel("tag", "m", "-", *more, stdin=text)
        assert (status, out) == (1, "")
        assert message in error


def test_another_taggers_output_is_a_feature_but_the_gold_tags_are_not(seqlabel):
    options = ["--feature-columns", 2, "--model", "crf", "--epochs", 2, "-q", "--out", "m"]
    text = "Oslo B-LOC B-LOC\nis O O\n\n" * 4
    for prefix in "BS":
        status, _, error = seqlabel("train", "a", *options, a=text.replace("o B", f"o {prefix}"))
        assert status == 1
        assert "the feature '2' is the gold tag of every token" in error
    assert seqlabel("train", "a", *options, a=text + "Lima O B-LOC\n").status == 0
    assert seqlabel("tag", "m", "-", stdin="Riga B-LOC\nis O\n") == (
        0,
        "Riga\tB-LOC\nis\tO\n\n",
        "",
    )


@pytest.mark.usefixtures("with_and_without_kernels")
def test_unknown_features_are_refused_unless_training_had_such_ones_too(tmp_path):
    def described(tokens):
        return [{**x, "lower": x["word"], "port": False, "kind": "name"} for x in tokens]

    pairs = [(described(tokens), tags) for tokens, tags in gazetteered(40, 0)]
    tagger = train(tmp_path / "model", pairs, dev=None)
    for token in {"lower": "new"}, {"port": True}, {"word": "plain"}:
        assert len(tagger.tag([[token]])[0]) == 1
    for tokens in [{"town": True}], [{"kind": "other"}], [{"lower": "new"}] * 100:
        with pytest.raises(ValueError, match="knows none of these tokens' features"):
            tagger.tag([tokens])
    with pytest.raises(ValueError, match="knows none of these tokens' features"):
        train(tmp_path / "other", pairs, dev=[([{"town": True}], ["B-LOC"])])
    assert not (tmp_path / "other").exists()


def test_a_flag_is_learnt_however_seldom_it_is_true(tmp_path):
    pairs = [([{"word": "a", "city": x}], ["B-LOC" if x else "O"]) for x in (True, False, False)]
    tokens, tags = map(list, zip(*pairs, strict=True))
    assert train(tmp_path, pairs, dev=None, epochs=8).tag(tokens) == tags
