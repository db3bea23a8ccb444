"""Somebody's checkpoint is decoded with its CRF, and refused if other weights would be lost."""

import random
from string import ascii_lowercase

import pytest
import torch
import torchcrf
import transformers
from torch import nn

import seqlabel_fast as sf
from seqlabel_fast import hf
from seqlabel_fast.hf._crf_positions import detect_positions
from seqlabel_fast.taggers import Tagger

from . import tiny

PLAIN = ["A", "B1", "C", "D"]


def with_crf(labels, name="crf"):
    model, tokenizer = tiny.make_classifier(labels)
    crf = torchcrf.CRF(len(labels), batch_first=True)
    for weight in crf.parameters():
        nn.init.normal_(weight, std=3)
    parent, _, child = name.rpartition(".")
    model.get_submodule(parent).add_module(child, crf)
    return model, tokenizer, crf


def emissions_of(model, tokenizer, words):
    batch = hf.Collator(tokenizer)([hf.align(tokenizer, words)])
    return model(batch["input_ids"]).logits[batch["word_mask"] != 0][None].detach()


@pytest.mark.filterwarnings("ignore:where received a uint8")
@pytest.mark.parametrize(
    ("name", "stored"),
    [("crf", "whole"), ("crf_layer", "shards"), ("bert.crf", "whole"), ("crf", "bin")],
)
def test_the_tags_are_those_of_the_checkpoints_own_crf(tmp_path, name, stored):
    model, tokenizer, crf = with_crf(PLAIN, name)
    if stored == "bin":
        torch.save(model.state_dict(), tiny.save(tmp_path, model.config) / "pytorch_model.bin")
    else:
        model.save_pretrained(tmp_path, max_shard_size="2KB" if stored == "shards" else "1GB")
    emissions = [emissions_of(model, tokenizer, words) for words in tiny.WORDS]
    paths = [crf.decode(x)[0] for x in emissions]
    assert paths != [x[0].argmax(1).tolist() for x in emissions], "too easy: the argmax would do"
    tagger = Tagger.from_pretrained(tiny.save(tmp_path, tokenizer), crf_over="words")
    assert tagger.tag(tiny.WORDS) == [[PLAIN[tag] for tag in path] for path in paths]


def counted(batch, tokenizer, over):
    is_text = batch["input_ids"] > tokenizer.mask_token_id
    masks = {"words": batch["word_mask"], "subwords": is_text, "all": batch["attention_mask"]}
    return masks[over] != 0


def decoded(model, crf, tokenizer, over):
    """As the model's own class would: the CRF's best path, at each word's first subword."""
    found = []
    for words in tiny.WORDS:
        batch = hf.Collator(tokenizer)([hf.align(tokenizer, words)])
        mask = counted(batch, tokenizer, over)
        (path,) = crf.decode(model(batch["input_ids"]).logits[mask][None])
        found.append([PLAIN[tag] for tag in torch.tensor(path)[batch["word_mask"][mask] != 0]])
    return found


@pytest.mark.filterwarnings("ignore:where received a uint8")
def test_the_crf_runs_over_the_positions_that_are_named(tmp_path):
    model, tokenizer, crf = with_crf(PLAIN)
    expected = {over: decoded(model, crf, tokenizer, over) for over in ("words", "subwords", "all")}
    assert len(set(map(str, expected.values()))) == 3, "too easy: the positions do not matter"
    model.config.crf_over = "all"
    tiny.save(tmp_path, model, tokenizer)
    for over, tags in [*expected.items(), (None, expected["all"])]:
        assert Tagger.from_pretrained(tmp_path, crf_over=over).tag(tiny.WORDS) == tags
    with pytest.raises(ValueError, match="crf_over must be one of words, subwords, all"):
        Tagger.from_pretrained(tmp_path, crf_over="tokens")


@pytest.mark.parametrize("over", ["words", "subwords", "all"])
def test_by_default_over_those_that_it_was_trained_on(tmp_path, over):
    """Words have tags at random. Later subwords all have D, and special tokens A."""
    model, tokenizer = tiny.make_classifier(PLAIN, initializer_range=0.02)
    model.crf, rng = sf.CRF(len(PLAIN), batch_first=True), random.Random(0)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        words = ["".join(rng.choices(ascii_lowercase, k=rng.randint(1, 3))) for _ in range(64)]
        batch = hf.Collator(tokenizer)([hf.align(tokenizer, words[at::8]) for at in range(8)])
        tags = torch.randint(3, batch["input_ids"].shape).where(batch["word_mask"] != 0, 3)
        tags *= counted(batch, tokenizer, "subwords")
        emissions = model(batch["input_ids"], batch["attention_mask"]).logits
        optimizer.zero_grad()
        model.crf.loss(emissions, tags, counted(batch, tokenizer, over)).backward()
        optimizer.step()
    found = Tagger.from_pretrained(tiny.save(tmp_path, model, tokenizer)).predict(tiny.WORDS)
    for named in "words", "subwords", "all":
        is_same = found == Tagger.from_pretrained(tmp_path, crf_over=named).predict(tiny.WORDS)
        assert is_same == (named == over)


@pytest.mark.parametrize(
    ("at_start", "inside_words", "expected"),
    [(1, 1, "words"), (1, 2, "subwords"), (20, 1, "all"), (1, 1.2, None), (20, 0, None)],
)
def test_faint_or_conflicting_traces_settle_nothing(at_start, inside_words, expected):
    """The first tag leads by 2 at a word, and by some multiple of that elsewhere."""
    crf = sf.CRF(2, batch_first=True).requires_grad_(False)
    for weight in crf.parameters():
        weight.zero_()
    emissions = torch.tensor([[[2.0 * x, 0] for x in (at_start, 1, inside_words)]])
    is_text, word_mask = torch.tensor([[[0, 1, 1]], [[0, 1, 0]]]) != 0
    masks = {"attended": torch.ones_like(is_text), "is_text": is_text, "word_mask": word_mask}
    assert detect_positions(crf, emissions, **masks) == expected


def test_positions_that_cannot_be_told_must_be_named(tmp_path, monkeypatch):
    monkeypatch.setattr("seqlabel_fast.hf._classifier.detect_positions", lambda *_, **__: None)
    tiny.save(tmp_path, *with_crf(PLAIN)[:2])
    with pytest.raises(ValueError, match=r'Pass crf_over="words".*config\.json'):
        Tagger.from_pretrained(tmp_path)
    assert len(Tagger.from_pretrained(tmp_path, crf_over="all").tag(tiny.WORDS)) == 4


def test_the_scheme_binds_that_crf_and_confidences_are_its_marginals(tmp_path):
    model, tokenizer, crf = with_crf(tiny.LABELS)
    crf.start_transitions.data[2] = 50  # for I-PER, which may not start
    bound = sf.CRF.from_labels(tiny.LABELS, batch_first=True)
    bound.load_state_dict(crf.state_dict())
    emissions = emissions_of(model, tokenizer, tiny.WORDS[2])
    (path,) = bound.decode(emissions)
    tagger = Tagger.from_pretrained(tiny.save(tmp_path, model, tokenizer), scheme="BIO")
    (found,) = tagger.predict([tiny.WORDS[2]])
    assert found.tags == [tiny.LABELS[tag] for tag in path]
    marginals = bound.marginals(emissions)[0, range(len(path)), path]
    assert found.confidences == pytest.approx(marginals.tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"lstm": nn.LSTM(16, 8, bidirectional=True)}, r"no place for.*'lstm\.bias_hh_l0'"),
        ({"lstm": nn.LSTM(16, 4), "classifier": nn.Linear(4, 5)}, r"no place for.*'lstm\."),
        ({"crf": nn.ParameterDict({"transitions": torch.eye(5)})}, r"'crf\.transitions'"),
        ({"second": torchcrf.CRF(5)}, r"'second\.transitions'"),
        ({"crf": torchcrf.CRF(7)}, "does not fit its 5 labels"),
        ({"classifier": nn.Linear(16, 3)}, r"lacks a fitting classifier\.bias"),
    ],
    ids=["lstm", "narrow lstm", "other crf", "two crfs", "larger crf", "other head"],
)
def test_weights_that_would_be_lost_or_random_are_refused(tmp_path, parts, message):
    model, tokenizer, _ = with_crf(tiny.LABELS)
    for name, part in parts.items():
        setattr(model, name, part)
    with pytest.raises(ValueError, match=message):
        Tagger.from_pretrained(tiny.save(tmp_path, model, tokenizer))


def test_weights_that_no_tag_depends_on_are_passed_over(tmp_path):
    model, tokenizer = tiny.make_classifier(tiny.LABELS)
    expected = Tagger.from_pretrained(tiny.save(tmp_path / "plain", model, tokenizer))
    pretraining = transformers.BertForPreTraining(model.config)
    model.bert.pooler, model.cls = pretraining.bert.pooler, pretraining.cls
    model.cls.predictions.decoder = None  # tied
    model.loss_fct = nn.CrossEntropyLoss(torch.ones(5))
    tagger = Tagger.from_pretrained(tiny.save(tmp_path / "more", model, tokenizer))
    assert tagger.predict(tiny.WORDS) == expected.predict(tiny.WORDS)


def test_an_encoder_with_its_head_for_pretraining_is_called_untrained(tmp_path):
    model, tokenizer = tiny.make_classifier(tiny.LABELS, "distilbert")
    other = transformers.DistilBertForMaskedLM(model.config)
    with pytest.raises(ValueError, match="no trained token classifier"):
        Tagger.from_pretrained(tiny.save(tmp_path, other, tokenizer))


def test_a_classifier_of_sentences_is_refused(tmp_path):
    model, tokenizer = tiny.make_classifier(tiny.LABELS)
    other = transformers.BertForSequenceClassification(model.config)
    with pytest.raises(ValueError, match="since it is a BertForSequenceClassification"):
        Tagger.from_pretrained(tiny.save(tmp_path, other, tokenizer))
