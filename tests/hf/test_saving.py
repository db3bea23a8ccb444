"""Every way to load a saved tagger gives that tagger, or stops with a message."""

import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import seqlabel_fast as sf
from seqlabel_fast import hf

from ..integration.processes import output_of, run_python
from . import tiny

load = hf.CRFForTokenClassification.from_pretrained
NO_PER_AFTER_O = sf.Constraints([[1, 0, 0, 1, 1], *[[1] * 5] * 4], end=[1, 1, 1, 1, 0])


@pytest.fixture
def saved(model, tokenizer, tmp_path):
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    return tmp_path


@pytest.fixture
def poisoned_memory():
    """Makes `torch.empty` give NaN, so that memory left uninitialised cannot pass by luck."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def moves_of(crf):
    allowed = crf.constraints
    return allowed and [x.tolist() for x in (allowed.transitions, allowed.start, allowed.end)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lstm_size": 0, "constraints": False},
        {"use_crf": False, "window": 8},
        {"constraints": NO_PER_AFTER_O, "decode_only": True},
        {"labels": [f"{prefix}-{name}" for name in "ABC" for prefix in "BIES"] + ["O"]},
        {"labels": ["NOUN", "VERB"]},
        {"labels": ["O"]},
    ],
    ids=lambda options: "+".join(options) or "default",
)
def test_head_labels_and_constraints_are_kept(options, encoder, batch, tmp_path, poisoned_memory):
    model = tiny.make_model(encoder, **options)
    model.save_pretrained(tmp_path)
    loaded, word_mask = load(tmp_path), batch.pop("labels") != -100
    assert loaded.config.labels == options.get("labels", tiny.LABELS)
    assert loaded.config.label2id == model.config.label2id
    assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert_close(*(each(**batch, word_mask=word_mask).logits for each in (loaded, model)))
    if model.crf is not None:
        assert moves_of(loaded.crf) == moves_of(model.crf)
        assert loaded.crf.decode_only == model.crf.decode_only


def test_a_stored_model_opens_with_a_label_that_a_new_one_is_refused(model, tmp_path):
    model.save_pretrained(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("B-PER", "B-DAY"))
    assert load(tmp_path).crf.constraints.start.tolist() == [True, True, False, True, False]


def test_constraints_set_on_the_crf_are_saved(model, tmp_path):
    model.crf.constraints = NO_PER_AFTER_O
    model.save_pretrained(tmp_path)
    assert moves_of(load(tmp_path).crf) == moves_of(model.crf)


def test_renaming_the_labels_leaves_the_saved_constraints_as_trained(model, tmp_path):
    model.config.id2label = dict(enumerate("abcde"))
    model.save_pretrained(tmp_path)
    assert moves_of(load(tmp_path).crf) == moves_of(model.crf)


def test_labels_and_constraints_can_be_replaced_on_loading(saved):
    assert load(saved, constraints=None).crf.constraints is None
    replaced = load(saved, constraints=NO_PER_AFTER_O).crf
    assert moves_of(replaced) == moves_of(sf.CRF(5, constraints=NO_PER_AFTER_O))
    relabelled = load(saved, id2label={0: "B-X", 1: "O"}, ignore_mismatched_sizes=True)
    assert relabelled.config.label2id == {"B-X": 0, "O": 1}


def test_from_encoder_keeps_the_pretrained_weights(model, encoder, saved):
    pretrained = transformers.BertModel.from_pretrained(encoder, add_pooling_layer=False)
    assert_close(model.encoder.state_dict(), pretrained.state_dict(), rtol=0, atol=0)
    relabelled = hf.CRFForTokenClassification.from_encoder(saved, ["A", "B"])
    assert_close(relabelled.encoder.state_dict(), pretrained.state_dict(), rtol=0, atol=0)


def test_what_a_checkpoint_lacks_is_refused_or_initialised_on_request(saved, poisoned_memory):
    weights = load_file(saved / "model.safetensors")
    lost = [name for name in weights if name.startswith(("lstm.left", "crf.trans", "classifier.b"))]
    kept = {name: value.clone() for name, value in weights.items() if name not in lost}
    save_file(kept, saved / "model.safetensors")
    for each in (load, transformers.AutoModelForTokenClassification.from_pretrained):
        with pytest.raises(ValueError, match=r"'crf.transitions'.*ignore_mismatched_sizes=True"):
            each(saved)
    loaded = load(saved, ignore_mismatched_sizes=True).state_dict()
    assert all(0 < loaded[name].abs().max() <= 0.5 for name in lost)
    assert_close({name: loaded[name] for name in kept}, kept, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_loading_spares_the_head(model, encoder, saved, batch, dtype):
    loaded, made = load(saved, dtype=dtype), tiny.make_model(encoder, dtype=dtype)
    made.save_pretrained(saved / "half")
    for each in (loaded, made, load(saved / "half")):
        assert each.encoder.dtype == dtype
        assert_close(each.crf.state_dict(), model.crf.state_dict(), rtol=0, atol=0)
        assert_close(each(**batch).loss, model(**batch).loss, rtol=0.02, atol=0)


def test_an_encoder_is_float32_unless_a_dtype_is_given_under_either_name(model, tmp_path):
    model.encoder.half().save_pretrained(tmp_path)
    assert tiny.make_model(tmp_path).encoder.dtype == torch.float32
    assert tiny.make_model(tmp_path, torch_dtype=torch.bfloat16).encoder.dtype == torch.bfloat16


def test_the_choice_of_attention_reaches_the_encoder(encoder, saved):
    for model in (
        load(saved, attn_implementation="eager"),
        tiny.make_model(encoder, attn_implementation="eager"),
    ):
        assert model.encoder.config._attn_implementation == "eager"


def test_the_auto_class_loads_the_whole_tagger(model, saved, batch):
    loaded = transformers.AutoModelForTokenClassification.from_pretrained(saved)
    assert_close(loaded(**batch).logits, model(**batch).logits)


def test_an_encoder_that_would_be_partly_random_is_refused(encoder, tmp_path):
    shutil.copytree(encoder, tmp_path, dirs_exist_ok=True)
    weights = load_file(encoder / "model.safetensors")
    kept = {name: x for name, x in weights.items() if not name.startswith("pooler.")}
    save_file(kept, tmp_path / "model.safetensors")
    tiny.make_model(tmp_path)
    save_file({f"net.{name}": x for name, x in kept.items()}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"lacks 'embeddings\.word_embeddings\.weight'.*random"):
        tiny.make_model(tmp_path)
    tiny.make_model(tmp_path, ignore_mismatched_sizes=True)


def test_weights_that_the_encoder_has_no_place_for_are_refused(saved):
    assert load(saved, use_crf=False).crf is None
    weights = {name: x.clone() for name, x in load_file(saved / "model.safetensors").items()}
    save_file({**weights, "encoder.gate.weight": torch.ones(2)}, saved / "model.safetensors")
    with pytest.raises(ValueError, match=r"encoder\.gate\.weight"):
        load(saved)


def test_a_bare_encoder_points_to_from_encoder(encoder):
    with pytest.raises(ValueError, match="from_encoder"):
        load(encoder)


def test_a_missing_encoder_gets_one_line(tmp_path):
    with pytest.raises(OSError, match=r"^cannot load the encoder .* save_pretrained[^\n]*$"):
        tiny.make_model(tmp_path / "absent")


def test_a_missing_extra_is_named(tmp_path):
    code = "import sys; sys.modules['transformers'] = None; import seqlabel_fast.hf"
    last_line = run_python(code, tmp_path).stderr.splitlines()[-1]
    assert last_line.endswith("in the clone's folder, run pip install '.[hf]'")


@pytest.mark.slow
def test_without_this_package_the_auto_classes_refuse_the_folder(saved):
    code = """
        from transformers import AutoModelForTokenClassification, pipeline

        for load in AutoModelForTokenClassification.from_pretrained, lambda x: pipeline("ner", x):
            try:
                load(".")
            except ValueError as error:
                print("seqlabel_fast" in str(error))
    """
    assert output_of(code, saved) == ["True", "True"]


class OwnTagger(transformers.BertPreTrainedModel):
    """A user's model, written as the manual advises."""

    _keep_in_fp32_modules_strict = ("crf",)

    def __init__(self, config):
        super().__init__(config)
        self.bert = transformers.BertModel(config, add_pooling_layer=False)
        self.crf = sf.CRF.from_labels(tiny.LABELS, batch_first=True)
        self.post_init()


def test_a_crf_in_a_users_model_starts_small_and_loads_as_trained(
    encoder, tmp_path, poisoned_memory
):
    model = OwnTagger.from_pretrained(encoder)
    assert all(0 < value.abs().max() <= 0.1 for value in model.crf.parameters())
    with torch.no_grad():
        model.crf.transitions += 3
    model.save_pretrained(tmp_path)
    loaded = OwnTagger.from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert_close(loaded.crf.state_dict(), model.crf.state_dict(), rtol=0, atol=0)
    assert moves_of(loaded.crf) == moves_of(sf.CRF.from_labels(tiny.LABELS, batch_first=True))
