"""PEFT trains and saves the whole head, and an adapter's folder opens or says how to."""

import copy

import peft
import pytest
import torch
import transformers
from packaging.version import Version
from torch.testing import assert_close

import seqlabel_fast as sf
from seqlabel_fast import hf
from seqlabel_fast.taggers import Tagger

from ..cli.conftest import seqlabel  # noqa: F401
from . import tiny

load = hf.CRFForTokenClassification.from_pretrained


def lora(**options):
    return peft.LoraConfig(**{"task_type": "TOKEN_CLS", **options})


def trained(model, batch):
    optimizer = torch.optim.AdamW(hf.parameter_groups(model, 1e-2, head_lr=1e-2, crf_lr=0.1))
    for _ in range(3):
        model.train()(**batch).loss.backward()
        optimizer.step()
    return model.eval()


def assert_head_has_moved(adapted, before):
    assert not torch.equal(adapted.crf.transitions, before.crf.transitions)
    assert not torch.equal(adapted.classifier.weight, before.classifier.weight)
    assert not torch.equal(adapted.lstm.leftward.weight_hh_l0, before.lstm.leftward.weight_hh_l0)


@pytest.mark.parametrize("options", [{}, {"modules_to_save": ["crf"], "target_modules": ["key"]}])
def test_lora_trains_and_saves_the_whole_head(model, encoder, batch, tmp_path, options):
    before = copy.deepcopy(model)
    adapted = peft.get_peft_model(model, lora(**options))
    loss = trained(adapted, batch)(**batch).loss
    assert_head_has_moved(adapted, before)
    adapted.save_pretrained(tmp_path)
    other_head = hf.CRFForTokenClassification.from_encoder(encoder, tiny.LABELS, 4)
    loaded = peft.PeftModel.from_pretrained(other_head, tmp_path)
    assert_close(loaded(**batch).loss, loss)
    merged = loaded.merge_and_unload()
    assert merged.state_dict().keys() == before.state_dict().keys()
    assert_close(merged(**batch).loss, loss)


@pytest.mark.parametrize("library", ["peft", "transformers"])
def test_so_does_an_adapter_that_is_added_later(model, encoder, batch, tmp_path, library):
    before = copy.deepcopy(model)
    if library == "peft":
        model = peft.get_peft_model(model, lora())
        model.add_adapter("later", lora())
    else:
        model.add_adapter(lora())
        model.add_adapter(lora(), "later")
    model.set_adapter("later")
    loss = trained(model, batch)(**batch).loss
    assert_head_has_moved(model, before)
    model.save_pretrained(tmp_path)
    other_head = hf.CRFForTokenClassification.from_encoder(encoder, tiny.LABELS, 4)
    folder = tmp_path / "later" if library == "peft" else tmp_path
    assert_close(peft.PeftModel.from_pretrained(other_head, folder)(**batch).loss, loss)


@pytest.mark.parametrize(
    "options", [{"task_type": None}, {"modules_to_save": ["classifier", "score"]}]
)
def test_an_adapter_that_would_lose_the_head_does_not_train(model, batch, options):
    with pytest.raises(ValueError, match=r"would not save the model's lstm and .*crf.*TOKEN_CLS"):
        trained(peft.get_peft_model(model, lora(**options)), batch)


def test_an_adapter_may_leave_out_a_frozen_head_that_its_base_holds(model, batch, tmp_path):
    base = tiny.save(tmp_path / "base", model)
    adapted = peft.get_peft_model(load(base), lora(modules_to_save=["classifier", "score"]))
    trained(adapted, batch).save_pretrained(tmp_path)
    loaded = peft.PeftModel.from_pretrained(load(base), tmp_path)
    loaded.load_adapter(tmp_path, "again", is_trainable=True)
    for name in "default", "again":
        loaded.set_adapter(name)
        assert_close(loaded.eval()(**batch).loss, adapted(**batch).loss)
    adapted.crf.requires_grad_(True)
    with pytest.raises(ValueError, match="would not save the model's crf,"):
        trained(adapted, batch)


def assert_tags_as_merged(tagger, adapted, tokenizer, folder):
    whole = tiny.save(folder, adapted.merge_and_unload(), tokenizer)
    expected = Tagger.from_pretrained(whole, labels=tiny.LABELS, scheme="BIO").predict(tiny.WORDS)
    for found, right in zip(tagger.predict(tiny.WORDS), expected, strict=True):
        assert found.tags == right.tags
        assert found.confidences == pytest.approx(right.confidences, abs=1e-5)


def test_the_folder_of_an_adapter_on_a_saved_tagger_opens(
    model, tokenizer, batch, tmp_path, monkeypatch
):
    base = tiny.save(tmp_path / "base", model, tokenizer)
    adapted = trained(peft.get_peft_model(load(base), lora()), batch)
    folder = tiny.save(tmp_path / "adapter", adapted)
    if Version(transformers.__version__) >= Version("5.18"):
        assert_close(load(folder)(**batch).loss, adapted(**batch).loss)
    with monkeypatch.context() as patch:  # before that, it would drop the head
        patch.setattr("seqlabel_fast.hf._model.transformers.__version__", "5.17.0")
        for each in load, load(base).load_adapter:
            with pytest.raises(ValueError, match=r"adapter's head.*5\.18.*PeftModel"):
                each(folder)
        cured = peft.PeftModel.from_pretrained(load(base), folder)
    assert_close(cured(**batch).loss, adapted(**batch).loss)
    tagger = Tagger.from_pretrained(folder, scheme="BIO")
    assert_tags_as_merged(tagger, adapted, tokenizer, tmp_path / "whole")


@pytest.mark.parametrize("with_config", [False, True])
def test_so_does_that_of_one_on_a_bare_encoder(encoder, tokenizer, batch, tmp_path, with_config):
    stock = transformers.AutoModelForTokenClassification.from_pretrained(
        encoder, id2label=dict(enumerate(tiny.LABELS))
    )
    adapted = trained(peft.get_peft_model(stock, lora()), batch)
    folder = tiny.save(tmp_path / "adapter", adapted, *[stock.config] * with_config)
    labels = None if with_config else tiny.LABELS
    tagger = Tagger.from_pretrained(folder, labels=labels, scheme="BIO")
    assert_tags_as_merged(tagger, adapted, tokenizer, tmp_path / "whole")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no head", "no trained token classifier"),
        ("crf", "has no place for 'crf"),
        ("task", "adapter for SEQ_CLS"),
        ("base", "base of the adapter"),
        ("both", "both a model and a PEFT adapter"),
    ],
)
def test_an_adapter_that_gives_no_whole_tagger_is_refused(encoder, tmp_path, fault, message):
    stock = transformers.AutoModelForTokenClassification.from_pretrained(encoder)
    options = {"no head": {"task_type": None}, "task": {"task_type": "SEQ_CLS"}}.get(fault, {})
    if fault == "crf":
        stock.crf, options = sf.CRF(2), {"modules_to_save": ["crf"]}
    if fault == "both":
        stock.save_pretrained(tmp_path)
    adapted = peft.get_peft_model(stock, lora(**options))
    if fault == "base":
        adapted.peft_config["default"].base_model_name_or_path = str(tmp_path / "gone")
    adapted.save_pretrained(tmp_path, save_embedding_layers=False)
    with pytest.raises((ValueError, OSError), match=message):
        Tagger.from_pretrained(tmp_path)


def test_an_adapter_that_names_no_model_is_called_one(model, tokenizer, tmp_path, seqlabel):  # noqa: F811
    folder = tiny.save(tmp_path / "adapter", peft.get_peft_model(model, lora()), tokenizer)
    for each in Tagger.from_pretrained, load, tiny.make_model:
        with pytest.raises(ValueError, match=r"is a PEFT adapter.*merge_and_unload"):
            each(folder)
    training = "train", "data", "--model", "bert", "--out", "out", "--encoder"
    for command in ("annotate",), training:
        status, _, error = seqlabel(*command, folder, stdin="ana", data="ana\tB-PER\n")
        assert (status, "is a PEFT adapter" in error) == (1, True)
