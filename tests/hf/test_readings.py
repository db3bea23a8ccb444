"""Words get their tags from a model that labels every subword, or lacks a label that they need."""

import pytest
import torch
import torchcrf
import transformers

from seqlabel_fast import schemes
from seqlabel_fast.taggers import Tagger

from . import tiny

WORDS = ["bo", "in", "new", "york", "ana", "it", "oslo", "rome"]  # of 2, 1, 3, 4, 1, 1, 4 and 4
TAGS = ["B-PER", "O", "B-LOC", "I-LOC", "B-PER", "O", "B-LOC", "B-LOC"]


def labels_of(scheme):
    spans = [["B-" + kind, *["I-" + kind] * more] for kind in ("PER", "LOC") for more in (0, 2)]
    return ["O", *sorted({label for span in spans for label in schemes.convert(span, scheme)})]


def of_every_subword(tokenizer, scheme, words=WORDS, tags=TAGS):
    spread = []
    for word, tag in zip(words, tags, strict=True):
        spread += [tag, *[tag.replace("B-", "I-")] * (len(tokenizer.tokenize(word)) - 1)]
    return schemes.convert(spread, scheme)


@pytest.fixture
def tagger_that_says(tmp_path, monkeypatch):
    """A model that gives these labels to the subwords after [CLS], whatever they are."""

    def make(said, labels, crf=None, **options):
        model, tokenizer = tiny.make_classifier(labels)
        model.crf, model.config.crf_over = crf, "words"
        logits = 9.0 * torch.eye(len(labels))[[0, *map(labels.index, said), 0]]

        def forward(_, input_ids, **__):
            rows = logits[: input_ids.shape[1]].expand(len(input_ids), -1, -1)
            return transformers.modeling_outputs.TokenClassifierOutput(logits=rows)

        monkeypatch.setattr(type(model), "forward", forward)
        return Tagger.from_pretrained(tiny.save(tmp_path, model, tokenizer), **options)

    return make


@pytest.mark.parametrize("scheme", ["BIOES", "BILOU", "BMES", "BIS"])
def test_no_entity_of_split_words_is_lost(tagger_that_says, tokenizer, scheme):
    tagger = tagger_that_says(of_every_subword(tokenizer, scheme), labels_of(scheme))
    short, found = tagger.predict([WORDS[:1], WORDS])
    assert found.tags == schemes.convert(TAGS, scheme)
    assert short.tags == found.tags[:1]
    assert min(span.confidence for span in found.spans) > 0.99
    assert tagger.labels == tuple(labels_of(scheme))


@pytest.mark.parametrize("later", ["O", "E-LOC", "S-LOC", "I-PER"])
def test_a_model_that_labels_first_subwords_is_read_by_those(tagger_that_says, tokenizer, later):
    tags, said = schemes.convert(TAGS, "BIOES"), []
    for word, tag in zip(WORDS, tags, strict=True):
        said += [tag, *[later] * (len(tokenizer.tokenize(word)) - 1)]
    (found,) = tagger_that_says(said, labels_of("BIOES")).predict([WORDS])
    assert found.tags == tags
    (plain,) = tagger_that_says(tags, labels_of("BIOES")).predict([["in"] * len(WORDS)])
    assert found.confidences == pytest.approx(plain.confidences, abs=1e-6)


@pytest.mark.parametrize("with_crf", [False, True])
def test_a_type_whose_words_are_all_split_gains_its_single(tagger_that_says, tokenizer, with_crf):
    labels = [label for label in labels_of("BIOES") if label != "S-LOC"]
    crf = torchcrf.CRF(len(labels)) if with_crf else None
    tagger = tagger_that_says(of_every_subword(tokenizer, "BIOES"), labels, crf)
    assert tagger.labels == (*labels, "S-LOC")
    assert tagger.tag([WORDS]) == [schemes.convert(TAGS, "BIOES")]
    (result,) = tagger.annotate([" ".join(WORDS)])
    assert [x.text for x in result.entities] == ["bo", "new york", "ana", "oslo", "rome"]
    assert all(0.99 < x.confidence <= 1 for x in result.entities)


@pytest.mark.parametrize("with_crf", [False, True])
def test_a_type_with_no_beginning_is_predicted(tagger_that_says, with_crf):
    labels, said = ["O", "I-PER", "B-LOC", "I-LOC"], "I-PER I-PER I-PER B-LOC I-LOC O I-PER"
    crf = torchcrf.CRF(len(labels)) if with_crf else None
    tagger = tagger_that_says(said.split(), labels, crf, scheme="BIO")
    (found,) = tagger.predict([["in"] * 7])
    assert found.tags == schemes.convert(said.split(), "BIO")
    assert min(found.confidences) > 0.99
    assert tagger.labels == (*labels, "B-PER")


@pytest.mark.parametrize("opening", ["B-LOC", "I-LOC"])
def test_so_it_is_whichever_scheme_is_detected(tmp_path, opening):
    labels = ["O", "I-PER", "B-LOC", "I-LOC"]
    model, tokenizer = tiny.make_classifier(labels)
    model.classifier.bias.data[labels.index(opening)] += 30
    tagger = Tagger.from_pretrained(tiny.save(tmp_path, model, tokenizer))
    assert tagger.scheme == {"B-LOC": "BIO", "I-LOC": "IOB1"}[opening]
    tagger._model.classifier.network.classifier.bias.data[1] += 60
    (result,) = tagger.annotate(["ana maria"])
    assert [(x.type, x.text) for x in result.entities] == [("PER", "ana maria")]


def test_a_type_that_could_never_close_is_refused(tagger_that_says):
    labels = [label for label in labels_of("BIOES") if label != "E-LOC"]
    with pytest.raises(schemes.LabelError, match=r"can hold 'B-LOC', 'I-LOC'.*`labels=` renames"):
        tagger_that_says([], labels)
