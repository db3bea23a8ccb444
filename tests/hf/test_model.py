"""What `forward` and `predict` compute."""

import pytest
import torch
import torchcrf
import transformers
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from seqlabel_fast import hf, schemes
from seqlabel_fast.hf._bilstm import WordBiLSTM

from ..export.sessions import Exported
from . import tiny


def emissions_of(model, batch):
    word_mask = batch["labels"] != -100
    emissions = model.emissions(batch["input_ids"], batch["attention_mask"], word_mask=word_mask)
    return emissions, word_mask


@pytest.mark.filterwarnings("ignore:where received a uint8")
def test_the_loss_is_that_of_pytorch_crf_on_the_words_alone(encoder, batch):
    model, peer = tiny.make_model(encoder, constraints=False), torchcrf.CRF(len(tiny.LABELS))
    peer.load_state_dict(model.crf.state_dict())
    emissions, word_mask = emissions_of(model, batch)
    rows = zip(emissions, batch["labels"], word_mask, strict=True)
    total = sum(peer(scores[words, None], tags[words, None]) for scores, tags, words in rows)
    assert_close(model(**batch).loss, -total / word_mask.sum())


def test_without_a_crf_the_loss_is_cross_entropy(encoder, batch):
    output = tiny.make_model(encoder, use_crf=False)(**batch)
    assert_close(output.loss, cross_entropy(output.logits.transpose(1, 2), batch["labels"]))


def test_the_argmax_in_evaluation_is_the_viterbi_path(model, tokenizer):
    sentences = [(tiny.WORDS[2] * 2)[start : start + 5] for start in range(8)] + tiny.WORDS
    batch = hf.Collator(tokenizer)([hf.align(tokenizer, words) for words in sentences])
    words, emissions = batch["word_mask"] != 0, model.emissions(**batch)
    best, marginals = (
        model.crf.viterbi(emissions, words).tags,
        model.crf.marginals(emissions, words),
    )
    assert (marginals.argmax(-1) != best)[words].any(), "too easy: the marginals would do"
    logits = model(**batch).logits
    assert torch.equal(logits.argmax(-1)[words], best[words])
    assert torch.equal(logits.softmax(-1).argmax(-1)[words], best[words])
    assert_close(logits.amax(-1).exp()[words], marginals[words].gather(1, best[words, None])[:, 0])
    assert logits.isfinite().all()


def test_the_logits_in_training_are_the_emissions(model, batch):
    assert_close(model.train()(**batch).logits, emissions_of(model, batch)[0])


def test_the_arguments_may_be_given_by_position(model, batch):
    ids, attended, labels = batch.values()
    expected = model(**batch)
    assert_close(model(ids, attended, torch.zeros_like(ids), labels).loss, expected.loss)
    assert_close(model(ids, attended, None, None, labels != -100).logits, expected.logits)


def test_the_labels_values_have_no_effect_on_the_logits(model, batch):
    logits = model(**batch).logits
    word_mask = batch.pop("labels") != -100
    assert torch.equal(model(**batch, word_mask=word_mask, return_dict=False)[0], logits)


def test_the_attention_mask_never_stands_in_for_the_words(model, batch):
    words = batch["labels"] != -100
    found = model(batch["input_ids"], batch["attention_mask"]).logits
    assert_close(found[words], model(**batch).logits[words])


def test_labels_that_were_not_aligned_are_refused(model, batch):
    with pytest.raises(ValueError, match=r"shape of input_ids.*align"):
        model(**{**batch, "labels": batch["labels"][:, :5]})


def test_a_sentence_scores_the_same_alone_as_beside_longer_ones(model, tokenizer, batch):
    together = model(**batch).logits
    for row, sentence in zip(together, tiny.labelled(tokenizer), strict=True):
        alone = model(**hf.Collator(tokenizer)([sentence])).logits[0]
        assert_close(row[: len(alone)], alone)


def test_the_bilstm_is_pytorchs_on_the_words_closed_up():
    ours, peer = WordBiLSTM(3, 2, torch.float32), torch.nn.LSTM(3, 2, bidirectional=True)
    backward = {f"{name}_reverse": value for name, value in ours.leftward.state_dict().items()}
    peer.load_state_dict({**ours.rightward.state_dict(), **backward})
    word_mask = torch.tensor([[0, 1, 0, 1, 1, 0], [1] * 6, [0, 0, 0, 0, 0, 1], [0] * 6]).bool()
    states = torch.randn(4, 6, 3).masked_fill(~word_mask[..., None], torch.nan)
    read = ours(states, word_mask)
    assert read.isfinite().all()
    for row, words in enumerate(word_mask[:3]):
        assert_close(read[row, words], peer(states[row, words])[0])


def test_a_batch_without_words_has_a_loss_of_zero(model, tokenizer):
    loss = model.train()(**hf.Collator(tokenizer)([hf.align(tokenizer, [], [])])).loss
    loss.backward()
    assert loss == 0
    assert not model.crf.transitions.grad.any()


def test_forbidden_labels_stop_training_with_their_place(model, encoder, tokenizer):
    batch = hf.Collator(tokenizer)([hf.align(tokenizer, ["in", "oslo"], [0, 4])])
    with pytest.warns(UserWarning, match="from O to I-LOC"):
        assert model(**batch).loss.isinf()
    with pytest.raises(ValueError, match=r"from O to I-LOC \(row 0, position 2\)"):
        model.train()(**batch)
    assert tiny.make_model(encoder, decode_only=True).train()(**batch).loss.isfinite()


@pytest.mark.parametrize("use_crf", [True, False])
def test_predict_gives_the_argmax_in_the_order_given(encoder, tokenizer, batch, use_crf):
    model = tiny.make_model(encoder, use_crf=use_crf, head_dropout=0.5)
    rows = zip(model(**batch).logits.argmax(-1), batch["labels"] != -100, strict=True)
    expected = [[tiny.LABELS[tag] for tag in tags[words]] for tags, words in rows]
    model.train().encoder.eval()
    assert model.predict(tokenizer, [[], *tiny.WORDS], batch_size=3) == [[], *expected]
    assert (model.training, model.dropout.training, model.encoder.training) == (True, True, False)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_any_encoder_trains_every_parameter_and_tags_past_its_limit(family, tmp_path):
    model = tiny.make_model(tiny.save_encoder(tmp_path / "encoder", family))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "encoder")
    model.train()(**hf.Collator(tokenizer)(tiny.labelled(tokenizer))).loss.backward()
    assert [name for name, value in model.named_parameters() if value.grad is None] == []
    sentences = [tiny.WORDS[0] * 30, ["\u200b"]]
    found = model.predict(tokenizer, sentences)
    assert [len(tags) for tags in found] == [150, 1]
    assert schemes.convert(found[0], "BIO") == found[0]
    model.save_pretrained(tmp_path / "saved")
    loaded = hf.CRFForTokenClassification.from_pretrained(tmp_path / "saved")
    assert loaded.predict(tokenizer, sentences) == found


def test_an_encoder_that_also_reads_images_tags_past_its_limit(model, tokenizer):
    text = transformers.LlamaConfig(vocab_size=len(tokenizer), **tiny.SIZES["bert"])
    vision = transformers.CLIPVisionConfig(**tiny.SIZES["bert"])
    config = transformers.LlavaConfig(text_config=text, vision_config=vision)
    model = hf.CRFForTokenClassification(hf.CRFConfig(config, id2label=model.config.id2label))
    assert model._window == tiny.POSITIONS
    assert len(model.predict(tokenizer, [tiny.WORDS[0] * 30])[0]) == 150


def test_the_head_is_made_on_the_encoders_device(model):
    moved = hf.CRFForTokenClassification(model.config, model.encoder.to("meta"))
    assert {parameter.device.type for parameter in moved.parameters()} == {"meta"}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_leaves_the_head_in_float32(model, batch, dtype):
    with torch.autocast("cpu", dtype):
        output = model.train()(**batch)
    output.loss.backward()
    assert output.logits.dtype == output.loss.dtype == torch.float32
    assert_close(output.loss, model(**batch).loss, rtol=0.01, atol=0)


@pytest.mark.filterwarnings("ignore:.*gradient_checkpointing:FutureWarning")
def test_gradient_checkpointing_reaches_the_encoder(model, batch):
    model.gradient_checkpointing_enable()
    model.train()(**batch).loss.backward()
    assert model.encoder.is_gradient_checkpointing
    assert model.encoder.embeddings.word_embeddings.weight.grad.any()


class Decoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, word_mask):
        emissions = self.model.emissions(input_ids, attention_mask, word_mask=word_mask)
        return self.model.crf.viterbi(emissions, word_mask)


@pytest.mark.slow
def test_encoder_bilstm_and_crf_export_to_onnx_together(model, tokenizer):
    def inputs(sentences):
        return hf.Collator(tokenizer)([hf.align(tokenizer, words) for words in sentences]).values()

    exported = Exported(Decoder(model).eval(), *inputs(tiny.WORDS[:2]))
    for sentences in (tiny.WORDS, [["in"]], [[], ["oslo"]]):
        exported.assert_as_eager(*inputs(sentences))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"labels": []}, ValueError, "one or more labels"),
        ({"labels": ["O", "O"]}, ValueError, "each once"),
        ({"labels": ["O", "I-PER", "B-LOC"]}, ValueError, "Add 'B-PER'"),
        ({"labels": {"O": 0}}, TypeError, "list of strings"),
        ({"constraints": "BIOES"}, TypeError, r"Constraints\.from_labels"),
        ({"constraints": [[1] * 5] * 5}, TypeError, "True, False or a Constraints"),
        ({"lstm_size": -1}, ValueError, "lstm_size"),
        ({"window": 2}, ValueError, "at least 3"),
        ({"window": tiny.POSITIONS + 1}, ValueError, f"at most this encoder's {tiny.POSITIONS}"),
    ],
)
def test_bad_settings_are_named(encoder, options, error, message):
    with pytest.raises(error, match=message):
        tiny.make_model(encoder, **options)


@pytest.mark.parametrize("name", ["attention_mask", "word_mask"])
def test_an_additive_mask_is_refused(model, batch, name):
    batch["word_mask"] = batch.pop("labels") != -100
    as_floats = {**batch, name: batch[name].float()}
    for call in model.emissions, lambda **inputs: model(**inputs).logits:
        assert torch.equal(call(**as_floats), call(**batch))
        with pytest.raises(ValueError, match=f"pass `{name} == 0`"):
            call(**{**batch, name: (1 - as_floats[name]) * -10000})
