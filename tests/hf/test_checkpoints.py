"""Somebody's checkpoint is decoded with its CRF, and refused if other weights would be lost."""

import json

import pytest
import torch
import torchcrf
import transformers
from torch import nn

import seqlabel_fast as sf
from seqlabel_fast import hf
from seqlabel_fast.taggers import Tagger

from ..cli.conftest import seqlabel  # noqa: F401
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


def decoded(model, crf, tokenizer, over, sentences=tiny.WORDS):
    """As the model's own class would: the CRF's best path, at each word's first subword."""
    found = []
    for words in sentences:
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
    with pytest.raises(ValueError, match="`crf_over=` must be one of words, subwords, all"):
        Tagger.from_pretrained(tmp_path, crf_over="tokens")


SHORT = [[a, b] for a in ("ana", "in", "bo", "oslo") for b in ("it", "rome", "x", "ana", "new")]


def tags_or_none(tagger, words):
    try:
        return tagger.tag([words])[0]
    except ValueError as error:
        assert f"{' '.join(words)!r} depend on that" in str(error)  # noqa: PT017
        return None


@pytest.mark.filterwarnings("ignore:where received a uint8")
def test_by_default_the_tags_are_those_of_every_reading_or_refused(tmp_path):
    model, tokenizer, crf = with_crf(PLAIN)
    for weight in crf.parameters():
        weight.data /= 4
    crf.transitions.data[:, 2] += 4
    readings = [decoded(model, crf, tokenizer, x, SHORT) for x in ("words", "subwords", "all")]
    expected = [a if a == b == c else None for a, b, c in zip(*readings, strict=True)]
    argmax = [[PLAIN[x] for x in emissions_of(model, tokenizer, x)[0].argmax(1)] for x in SHORT]
    assert None in expected, "too easy: the positions do not matter"
    assert any(x not in (None, y) for x, y in zip(expected, argmax, strict=True)), "nor the CRF"
    tagger = Tagger.from_pretrained(tiny.save(tmp_path, model, tokenizer))
    assert [tags_or_none(tagger, words) for words in SHORT] == expected
    agreed = [words for words, tags in zip(SHORT, expected, strict=True) if tags]
    assert [x.tags for x in tagger.predict(agreed)] == list(filter(None, expected))


@pytest.mark.parametrize("labels", ["O B-A I-A B-B I-B", "O B-A I-A I-B", "O B-A I-A E-A"])
def test_so_they_are_once_a_scheme_has_had_its_say(tmp_path, labels):
    model, tokenizer, crf = with_crf(labels.split())
    for weight in crf.parameters():
        weight.data /= 4
    options = {"scheme": "BIOES" if "E-A" in labels else "BIO"}
    tagger = Tagger.from_pretrained(tiny.save(tmp_path, model, tokenizer), **options)
    readings = [
        Tagger.from_pretrained(tmp_path, crf_over=over, **options).tag(SHORT)
        for over in ("words", "subwords", "all")
    ]
    expected = [a if a == b == c else None for a, b, c in zip(*readings, strict=True)]
    assert 0 < expected.count(None) < len(SHORT)
    assert [tags_or_none(tagger, words) for words in SHORT] == expected


@pytest.mark.filterwarnings("ignore:where received a uint8")
def test_the_commands_name_and_take_their_flag_for_the_positions(tmp_path, seqlabel):  # noqa: F811
    model, tokenizer, crf = with_crf(PLAIN)
    folder = tiny.save(tmp_path / "model", model, tokenizer)
    text = "\n".join(map(" ".join, tiny.WORDS))
    status, out, err = seqlabel("annotate", folder, stdin=text)
    assert (status, out, "--crf-over all for the attention_mask" in err) == (1, "", True)
    expected = decoded(model, crf, tokenizer, "all")
    out = seqlabel("annotate", folder, "--crf-over", "all", stdin=text).out
    assert [[x["tag"] for x in json.loads(line)["tokens"]] for line in out.splitlines()] == expected
    out = seqlabel("tag", folder, "-", "--json", "--crf-over", "all", stdin=text).out
    assert [json.loads(line)["predicted"] for line in out.splitlines()] == expected


def test_the_scheme_binds_that_crf_and_confidences_are_its_marginals(tmp_path):
    model, tokenizer, crf = with_crf(tiny.LABELS)
    crf.start_transitions.data[2] = 50  # for I-PER, which may not start
    bound = sf.CRF.from_labels(tiny.LABELS, batch_first=True)
    bound.load_state_dict(crf.state_dict())
    emissions = emissions_of(model, tokenizer, tiny.WORDS[2])
    (path,) = bound.decode(emissions)
    tagger = Tagger.from_pretrained(
        tiny.save(tmp_path, model, tokenizer), scheme="BIO", crf_over="words"
    )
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
