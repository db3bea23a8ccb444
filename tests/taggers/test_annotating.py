"""From raw text to entities."""

import itertools
import json
import math
import pickle
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from seqlabel_fast import schemes
from seqlabel_fast.segmentation import Segmenter
from seqlabel_fast.taggers import Annotation, ModelError, Tagger
from seqlabel_fast.taggers._models import Scorer, Spec, Transitions
from seqlabel_fast.taggers._tagger import tagger_of
from tests.segmentation.test_segmenter import FAMILY, TEXTS
from tests.taggers import sample

TEXT = "She sent the letter to Wanda Novak. In March, Larkspur Textiles moved to Oslo."
ENTITIES = [("Wanda Novak", "PER"), ("Larkspur Textiles", "ORG"), ("Oslo", "LOC")]
CHINESE = [
    ("王小明 住 在 北京 。", "B-PER O O B-LOC O"),
    ("李 华 去 了 上海 。", "B-PER I-PER O O B-LOC O"),
]
CHINESE = [(tokens.split(), tags.split()) for tokens, tags in CHINESE]


@pytest.fixture(scope="module")
def tagger(trained):
    return Tagger.load(trained("crf"))


def entities(annotation):
    return [(entity.text, entity.type) for entity in annotation.entities]


def test_each_sentence_is_tagged_as_its_tokens_are(tagger):
    empty, result, blank = tagger.annotate(iter(["", TEXT, " \n"]))
    assert entities(result) == ENTITIES
    first, second = tagger.predict(tagger.segmenter.tokens(x) for x in (TEXT[:35], TEXT[35:]))
    assert [x.tag for x in result.tokens] == first.tags + second.tags
    confidences = first.confidences + second.confidences
    assert [x.confidence for x in result.tokens] == pytest.approx(confidences, abs=1e-6)
    assert (empty.tokens, empty.entities, blank.tokens, blank.text) == ([], [], [], " \n")
    assert tagger.annotate([]) == []


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(TEXTS, max_size=3))
def test_offsets_index_the_callers_own_string(tagger, before):
    texts = [f"{x}\r\n\r\n{FAMILY} e\u0301\r\n{TEXT}" for x in before]
    for text, result in zip(texts, tagger.annotate(texts), strict=True):
        assert entities(result)[-3:] == ENTITIES
        for item in (*result.tokens, *result.entities):
            assert text[item.start : item.end] == item.text != ""
            assert 0 <= item.confidence <= 1


def test_a_book_loses_nothing(tagger):
    (result,) = tagger.annotate([f"{TEXT}\n" * 1000])
    assert entities(result) == ENTITIES * 1000


class Table(Scorer):
    """Random scores for the words "0" to "9", and random transitions."""

    def __init__(self, labels, scheme):
        super().__init__(Spec("table", labels, scheme))
        rng = torch.Generator().manual_seed(0)
        self.scores = torch.nn.Parameter(torch.randn(10, len(labels), generator=rng))
        self.moves = torch.randn(len(labels) + 2, len(labels), generator=rng) / 2

    def score(self, sentences):
        rows = [self.scores[list(map(int, sentence))] for sentence in sentences]
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)

    def transitions(self):
        return Transitions(self.moves[:-2], *self.moves[-2:])

    def by_enumeration(self, words):
        """The probability of each span, over all legal paths."""
        labels = schemes.with_prefixes(self.spec.labels, self.spec.scheme)
        may, (*steps, start, end) = (
            schemes.allowed_moves(labels, self.spec.scheme),
            self.moves.exp().tolist(),
        )
        emissions, weights = self.score([words])[0].exp().tolist(), Counter()
        for path in itertools.product(range(len(labels)), repeat=len(words)):
            weight = may.start[path[0]] * start[path[0]] * may.end[path[-1]] * end[path[-1]]
            for a, b in itertools.pairwise(path):
                weight *= may.transitions[a][b] * steps[a][b]
            for scores, tag in zip(emissions, path, strict=True):
                weight *= scores[tag]
            for key in ["all", *schemes.spans([labels[tag] for tag in path])] if weight else ():
                weights[key] += weight
        return {key: weight / weights["all"] for key, weight in weights.items()}


@pytest.mark.parametrize(
    ("scheme", "labels"),
    [
        ("BIO", "O B-X I-X B-Y I-Y"),
        ("IOB1", "O B-X I-X I-Y"),
        ("IO", "O I-X I-Y"),
        ("IO", "O person place"),
        ("BIOES", "O B-X I-X E-X S-X"),
        ("BIS", "O B-X I-X S-X"),
        ("BMES", "B M E S"),
    ],
)
@pytest.mark.usefixtures("with_and_without_kernels")
def test_an_entitys_confidence_is_that_of_exactly_that_entity(scheme, labels):
    model = Table(tuple(labels.split()), scheme)
    sentences = ["01234", "56789", "9753", "2468", "1111", "80", "3", "7"]
    results = tagger_of(model).annotate(sentences, split_words=list, split_sentences=str.split)
    assert sum(len(result.entities) for result in results) > 5
    for result in results:
        expected = model.by_enumeration(result.text)
        for x in result.entities:
            assert x.confidence == pytest.approx(expected[x.type, x.start, x.end], abs=2e-6)


@pytest.mark.parametrize("scheme", ["BIO", "BIOES"])
@pytest.mark.parametrize("recall", [0.1, 0.9])
def test_recall_decides_the_tokens_beyond_its_threshold_and_leaves_the_confidences(scheme, recall):
    model = Table(("O", "B-X", "I-X", "E-X", "S-X")[: len(scheme)], scheme)
    model.scores.data[:, 0] += 2 * recall
    tagger, texts = tagger_of(model), ["01234", "56789", "9753", "2468"]
    results = tagger.annotate(texts, split_words=list, recall=recall)
    assert results != tagger.annotate(texts, split_words=list)
    for result, prediction in zip(
        results, tagger.predict(map(list, texts), probabilities=True), strict=True
    ):
        tags = [x.tag for x in result.tokens]
        assert schemes.convert(tags, scheme) == tags
        for token, chances in zip(result.tokens, prediction.probabilities, strict=True):
            assert token.confidence == pytest.approx(chances[token.tag])
            if (chances["O"] < recall) == (recall > 0.5):
                assert (token.tag != "O") == (recall > 0.5)
    for result in results:
        expected = model.by_enumeration(result.text)
        for x in result.entities:
            assert x.confidence == pytest.approx(expected[x.type, x.start, x.end], abs=2e-6)


def test_a_recall_that_can_mean_nothing_is_refused(tagger):
    for recall in 0, 1, 90, math.nan:
        with pytest.raises(ValueError, match="between 0 and 1"):
            tagger.annotate([TEXT], recall=recall)
    with pytest.raises(ValueError, match="plain tags"):
        tagger_of(Table(("NOUN", "VERB"), None)).annotate(["1"], recall=0.9)


@pytest.mark.usefixtures("with_and_without_kernels")
@pytest.mark.parametrize("scheme", ["BIO", None])
def test_a_temperature_gives_the_confidences_of_scores_divided_by_it(scheme):
    warm, halved = (Table(("O", "B-X", "I-X"), scheme) for _ in range(2))
    warm.spec = replace(warm.spec, temperature=2.0)
    halved.scores.data /= 2
    halved.moves /= 2
    if scheme is None:
        warm.transitions = halved.transitions = lambda: None
    found, expected = (tagger_of(x).annotate(["0 1 2 3 4 5 6"]) for x in (warm, halved))
    assert found == expected


def test_a_sentence_without_end_is_taken_in_pieces_that_cut_no_entity(tagger, monkeypatch):
    monkeypatch.setattr("seqlabel_fast.taggers._tagger._PIECE_TOKENS", 50)
    monkeypatch.setattr("seqlabel_fast.taggers._tagger._AHEAD_TOKENS", 5)
    emit, sizes = tagger._model.emit, []
    monkeypatch.setattr(tagger._model, "emit", lambda x: sizes.append(x.lengths.sum()) or emit(x))
    endless = "she sent the letter to Wanda Novak and " * 100
    before, result, after = tagger.annotate([TEXT, endless, TEXT])
    assert entities(before) == entities(after) == ENTITIES
    assert entities(result) == [("Wanda Novak", "PER")] * 100
    assert ([x.text for x in result.tokens], max(sizes)) == (endless.split(), 55)


def test_a_missing_text_has_no_tokens_and_no_entities(tagger):
    *missing, result = tagger.annotate(pd.Series([None, math.nan, pd.NA, TEXT], dtype=object))
    assert missing == [Annotation(text="", tokens=[], entities=[])] * 3
    assert entities(result) == ENTITIES


def test_an_annotation_is_the_same_whether_or_not_its_lists_have_been_read(tagger):
    def fresh():
        return tagger.annotate(["In Oslo.", TEXT])[1]

    made = Annotation(text=TEXT, tokens=fresh().tokens, entities=fresh().entities)
    assert fresh() == made == pickle.loads(pickle.dumps(fresh())) == replace(fresh())
    assert fresh().to_dict() == made.to_dict() == asdict(fresh())
    assert fresh().to_dict(digits=2) == made.to_dict(digits=2) != made.to_dict()
    assert [*fresh().to_dict(tokens=False)] == ["text", "entities"]
    assert (
        repr(fresh())
        == repr(made)
        == (
            "Annotation('She sent the letter to Wanda Novak. In M...', "
            "entities=['Wanda Novak' PER, 'Larkspur Textiles' ORG, 'Oslo' LOC])"
        )
    )
    assert all(">Wanda Novak</mark>" in x._repr_html_() for x in (fresh(), made))
    changed = fresh()
    assert [*changed._made] == ["text"]
    changed.entities.pop()
    assert len(changed.to_dict()["entities"]) == 2


def test_an_encoder_that_reads_a_results_dict_finds_every_field(tagger):
    for fresh in lambda: tagger.annotate([TEXT]), lambda: tagger.predict([TEXT.split()]):
        (read,), (unread,) = fresh(), fresh()
        assert vars(unread) == {name: getattr(read, name) for name in asdict(read)}


def test_arrows_columns_are_taken_as_lists_are(tagger):
    table = pa.table({"text": [TEXT, None], "words": [TEXT.split(), []]})
    assert tagger.annotate(table["text"]) == tagger.annotate([TEXT, ""])
    tags = tagger.tag([TEXT.split(), []])
    assert tagger.tag(table["words"]) == tagger.tag([pa.array(TEXT.split()), []]) == tags
    with pytest.raises(TypeError, match="a whole Table"):
        tagger.tag(table)


def test_plain_tags_have_tokens_and_no_entities():
    (result,) = tagger_of(Table(("NOUN", "VERB"), None)).annotate(["1 2"])
    assert (len(result.tokens), result.entities) == (2, [])


def test_the_way_of_cutting_is_saved_with_the_model(tmp_path):
    corpus = [(["we", "do", "n't", "co", "-", "sign", "Capt.", "Li"], ["O"] * 7 + ["B-PER"])] * 3
    sample.train(tmp_path, corpus, dev=corpus, epochs=1)
    (result,) = Tagger.load(tmp_path).annotate(["Capt. Bo won't re-do"])
    assert [x.text for x in result.tokens] == ["Capt.", "Bo", "wo", "n't", "re", "-", "do"]


@pytest.mark.parametrize("saved", [{"unit": "lines"}, {"clitics": [1]}, {"clitics": 3}, {"x": 1}])
def test_a_damaged_way_of_cutting_is_named(folder, saved):
    sample.edit_manifest(folder, segmentation=saved)
    with pytest.raises(ModelError, match="damaged"):
        Tagger.load(folder)


def test_a_model_of_the_first_format_gets_the_default_rules():
    tagger = Tagger.load(Path(__file__).with_name("stored") / "format-1-bilstm-crf")
    assert tagger.segmenter == Segmenter()
    assert tagger.annotate(["In Oslo, Bo"])[0].tokens[1].text == "Oslo"


@pytest.mark.parametrize("scheme", ["BIO", "BIOES"])
def test_train_splits_a_corpus_into_characters(tmp_path, scheme):
    corpus = [(tokens, schemes.convert(tags, scheme)) for tokens, tags in CHINESE] * 8
    tagger = sample.train(tmp_path, corpus, dev=corpus, characters=True, epochs=8)
    assert (tagger.by_character, tagger.scheme) == (True, scheme)
    (result,) = tagger.annotate(["王小明住在北京。李华去了上海。ok"])
    assert [x.text for x in result.tokens] == list(result.text)
    assert [x.text for x in result.entities][:4] == ["王小明", "北京", "李华", "上海"]


def test_the_commands_split_into_characters_too(seqlabel):
    text = "".join("".join(map("{} {}\n".format, *sentence)) + "\n" for sentence in CHINESE) * 8
    status, _, err = seqlabel("train", "zh", "--out", "words", "--model", "crf", "-q", zh=text)
    assert (status, err) == (0, "")
    assert seqlabel("train", "zh", "--out", "m", "--model", "crf", "-q", "--characters") == (
        0,
        "",
        "",
    )
    status, out, err = seqlabel("tag", "m", "zh", "--characters", "--json")
    record = json.loads(out.split("\n")[0])
    assert (status, err, "".join(record["tokens"][:4])) == (0, "", "王小明住")
    assert record["tags"][:4] == record["predicted"][:4] == ["B-PER", "I-PER", "I-PER", "O"]


def test_a_model_with_features_takes_a_function_that_makes_them(tmp_path):
    def features(words):
        return [{"word": word, "city": word in ("aa", "bb", "zed")} for word in words]

    corpus = [(features([x * 2, y * 2]), ["B-LOC", "O"]) for x in "ab" for y in "cdef"]
    corpus += [(tokens[::-1], tags[::-1]) for tokens, tags in corpus]
    tagger = sample.train(tmp_path, corpus, dev=corpus, epochs=8)
    listed, unlisted = tagger.annotate(["why zed", "why zeb"], features=features)
    (expected,) = tagger.predict([features(["why", "zed"])])
    assert [x.confidence for x in listed.tokens] == pytest.approx(expected.confidences)
    given = features(["why", "zed"])
    assert tagger.tag([iter(given), pd.Series(given).to_numpy()]) == [expected.tags] * 2
    assert listed.tokens[1].confidence != pytest.approx(unlisted.tokens[1].confidence)
    with pytest.raises(TypeError, match="features="):
        tagger.annotate(["why zed"])
    with pytest.raises(ValueError, match="a dict for each of 2 words, got 1"):
        tagger.annotate(["why zed"], features=lambda words: features(words)[1:])


@pytest.mark.parametrize(
    ("texts", "message"),
    [("Oslo", r"such as \[text\]"), ([["Oslo"]], "call predict"), ([7.5], "got 7.5")],
)
def test_what_is_no_list_of_texts_is_refused(tagger, texts, message):
    with pytest.raises(TypeError, match=message):
        tagger.annotate(texts)
