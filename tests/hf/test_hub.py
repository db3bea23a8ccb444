"""Loading runs no remote code, starts no conversion, and asks no host unless it was told to."""

import json
import os
import pickle
import shutil
import socket
from types import SimpleNamespace

import huggingface_hub
import peft
import pytest
import torch
import torchcrf
from safetensors.torch import load_file

from seqlabel_fast import hf
from seqlabel_fast.taggers import Tagger

from . import tiny

NAME, COMMIT, TOKEN = "someone/tagger", "a" * 40, "hf_not_a_real_token"
load = hf.CRFForTokenClassification.from_pretrained


@pytest.fixture(autouse=True)
def attempts(monkeypatch):
    """Records and blocks every request, and every start of a conversion. None may be tried."""
    tried = []

    def block(*args, **_):
        tried.append(args)
        raise RuntimeError("blocked by the test")

    monkeypatch.setattr(type(huggingface_hub.get_session()), "send", block)
    monkeypatch.setattr(socket, "getaddrinfo", block)
    monkeypatch.setattr(socket.socket, "connect", block)
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", block)
    monkeypatch.setattr("transformers.modeling_utils.Thread", block)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    # Once a day huggingface_hub fetches a list for its own telemetry, whoever calls it and how.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    yield tried
    assert tried == []


@pytest.fixture
def hub(tmp_path):
    """A cache of downloads, in which a model is at the revision v1 alone."""

    def publish(*parts, name=NAME):
        repository = tmp_path / f"models--{name.replace('/', '--')}"
        (repository / "refs").mkdir(parents=True)
        (repository / "refs" / "v1").write_text(COMMIT)
        return tiny.save(repository / "snapshots" / COMMIT, *parts)

    options = {"cache_dir": tmp_path, "revision": "v1", "local_files_only": True, "token": TOKEN}
    return SimpleNamespace(publish=publish, options=options)


def as_bin(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize("way", ["from_pretrained", "from_encoder"])
def test_forward_finds_the_tokenizer_where_the_model_was(model, tokenizer, batch, hub, way):
    hub.publish(model if way == "from_pretrained" else model.encoder, tokenizer)
    loaded = (load if way == "from_pretrained" else tiny.make_model)(NAME, **hub.options)
    words = batch["labels"] != -100
    found = loaded(batch["input_ids"], batch["attention_mask"]).logits
    torch.testing.assert_close(found[words], loaded(**batch).logits[words])
    assert TOKEN.encode() not in pickle.dumps(loaded)


def test_forward_never_downloads_a_tokenizer(model, batch):
    model.encoder.name_or_path = NAME
    with pytest.raises(ValueError, match=r"model\.tokenizer"):
        model(batch["input_ids"])


def test_bin_weights_start_no_conversion(model, hub, attempts):
    stock, tokenizer = tiny.make_classifier(tiny.LABELS)
    stock.crf = torchcrf.CRF(5)
    as_bin(hub.publish(stock, tokenizer))
    as_bin(hub.publish(model, tokenizer, name="someone/ours"))
    assert len(Tagger.from_pretrained(NAME, crf_over="all", **hub.options).tag(tiny.WORDS)) == 4
    tiny.make_model(NAME, **hub.options)
    load("someone/ours", **hub.options)
    assert attempts == []
    assert "DISABLE_SAFETENSORS_CONVERSION" not in os.environ
    with pytest.raises(OSError, match="load the model"):  # transformers alone does start one
        type(stock).from_pretrained(NAME, **hub.options)
    attempts.pop()


def test_an_adapter_and_its_base_load_from_the_cache_alone(hub):
    stock, tokenizer = tiny.make_classifier(tiny.LABELS)
    hub.publish(stock, tokenizer, name="someone/base")
    stock.name_or_path = "someone/base"
    adapted = peft.get_peft_model(stock, peft.LoraConfig(task_type="TOKEN_CLS"), revision="v1")
    adapted.save_pretrained(hub.publish(), save_embedding_layers=False)
    tagger = Tagger.from_pretrained(NAME, **hub.options)
    assert tagger.labels == tuple(tiny.LABELS)
    assert TOKEN.encode() not in pickle.dumps(tagger)
    assert pickle.loads(pickle.dumps(tagger)).tag(tiny.WORDS) == tagger.tag(tiny.WORDS)


CODE = """
from transformers import BertConfig, BertModel

class OwnConfig(BertConfig):
    model_type = "own-code"

class OwnModel(BertModel):
    config_class = OwnConfig
"""


def test_an_encoders_own_code_runs_only_on_request(encoder, tmp_path, monkeypatch):
    asked, folder, modules = [], tmp_path / "encoder", tmp_path / "modules"
    monkeypatch.setattr("builtins.input", lambda prompt: asked.append(prompt) or "y")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(modules))
    monkeypatch.syspath_prepend(tmp_path)  # so that what transformers adds there is undone
    shutil.copytree(encoder, folder)
    (folder / "own.py").write_text(CODE)
    config = json.loads((folder / "config.json").read_text())
    config["model_type"] = "own-code"
    config["auto_map"] = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    (folder / "config.json").write_text(json.dumps(config))
    for each in tiny.make_model, Tagger.from_pretrained:
        with pytest.raises(ValueError, match=r"code of its own.*trust_remote_code=True"):
            each(folder)
    assert (asked, modules.exists()) == ([], False)
    model = tiny.make_model(folder, trust_remote_code=True)
    assert type(model.encoder).__name__ == "OwnModel"
    with pytest.raises(ValueError, match=r"needs code that is not saved.*load_state_dict"):
        load(tiny.save(tmp_path / "saved", model))
