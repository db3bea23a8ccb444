"""The tools that take any token classifier take ours: pipeline, quantization, attribution."""

import pickle

import pytest
import torch
import transformers
from torch.testing import assert_close

from seqlabel_fast import hf, schemes
from seqlabel_fast.hf._words import find_words

from . import tiny

TEXT = "ana maria yodels, in new york and it rains in rome"
WORDS = TEXT.replace(",", " ,").split()


@pytest.mark.parametrize("make", [tiny.wordpiece, tiny.byte_level, tiny.sentencepiece])
def test_the_words_found_among_ids_are_those_that_align_marks(make):
    tokenizer, sentences = make(), [*tiny.WORDS, []]
    if make is tiny.byte_level:
        sentences.append(["мир", "北", "京", "🙂", "ok"])
    batch = hf.Collator(tokenizer)([hf.align(tokenizer, words) for words in sentences])
    word_mask, _ = find_words(tokenizer, batch["input_ids"], batch["attention_mask"])
    assert torch.equal(word_mask, batch["word_mask"] != 0)


def entities_of(found, text):
    return [(x["entity_group"], text[x["start"] : x["end"]].replace(" ", "")) for x in found]


def predicted_entities(model, tokenizer, words):
    spans = schemes.spans(model.predict(tokenizer, [words])[0])
    return [(x.type, "".join(words[x.start : x.stop])) for x in spans]


@pytest.mark.parametrize("use_crf", [True, False])
@pytest.mark.parametrize("prefixes", ["B- I-", "B- I- E- S-", "B- I- L- U-", "B- E-", "B_ I_"])
def test_a_pipeline_finds_the_entities_that_predict_does(
    encoder, tokenizer, tmp_path, use_crf, prefixes
):
    labels = ["O", *(prefix + kind for kind in ("PER", "LOC") for prefix in prefixes.split())]
    model = tiny.make_model(encoder, labels=labels, use_crf=use_crf, lstm_size=0)
    expected = predicted_entities(model, tokenizer, WORDS)
    assert len(expected) > 1
    tiny.save(tmp_path, model, tokenizer)
    pipeline = transformers.pipeline("token-classification", model=str(tmp_path))
    for strategy in "simple", "first", "max", "average":
        found = pipeline([TEXT, "oslo", TEXT], aggregation_strategy=strategy, batch_size=2)
        assert [entities_of(x, TEXT) for x in found[::2]] == [expected] * 2


@pytest.mark.parametrize(
    ("transition", "expected"),
    [("B-PER E-PER", ["anamaria", "boyodels"]), ("S-PER S-PER", ["ana", "maria", "bo", "yodels"])],
)
def test_a_pipeline_neither_splits_nor_joins_entities(encoder, tokenizer, transition, expected):
    labels, text = ["O", "B-PER", "I-PER", "E-PER", "S-PER"], "ana maria bo yodels"
    model = tiny.make_model(encoder, labels=labels)
    model.crf.transitions.data[tuple(map(labels.index, transition.split()))] = 100
    pipeline = transformers.TokenClassificationPipeline(model=model, tokenizer=tokenizer)
    found = pipeline(text, aggregation_strategy="simple")
    assert entities_of(found, text) == [("PER", x) for x in expected]
    assert [x["entity"] for x in pipeline(text)[:2]] == transition.split()


@pytest.mark.parametrize("options", [{}, {"stride": 8}])
def test_a_pipeline_truncates_nothing_and_lends_its_tokenizer(model, options):
    tokenizer, text = tiny.wordpiece(), " ".join(WORDS * 4)
    tokenizer.model_max_length = tiny.POSITIONS
    model.encoder.name_or_path = ""
    pipeline = transformers.pipeline("ner", model, tokenizer=tokenizer)
    found = pipeline(text, aggregation_strategy="first", **options)
    assert entities_of(found, text) == predicted_entities(model, tokenizer, WORDS * 4)
    assert pipeline.tokenizer.model_max_length == tiny.POSITIONS


def test_the_pipelines_of_other_models_stay_as_they_were():
    other, tokenizer = tiny.make_classifier(["O", "S-PER"])
    other.classifier.bias.data[1] = 100
    tokenizer.model_max_length = 4
    pipeline = transformers.pipeline("ner", other, tokenizer=tokenizer)
    (found,) = pipeline("ana in it", aggregation_strategy="simple")
    assert found["word"] == "ana in"


def test_without_a_tokenizer_the_words_must_be_marked(model, tokenizer, batch):
    bare = hf.CRFForTokenClassification(hf.CRFConfig(transformers.BertConfig(**tiny.SIZES["bert"])))
    with pytest.raises(ValueError, match=r"expected word_mask or labels.*model\.tokenizer"):
        bare(batch["input_ids"])
    bare.tokenizer = tokenizer
    assert bare(batch["input_ids"]).logits.isfinite().all()


@pytest.mark.parametrize("repeats", [1, 10], ids=["one window", "several"])
def test_embeddings_may_take_the_place_of_ids(model, tokenizer, repeats):
    batch = hf.Collator(tokenizer)([hf.align(tokenizer, tiny.WORDS[0] * repeats)])
    expected = model(**batch).logits
    embedded = model.get_input_embeddings()(batch.pop("input_ids")).detach().requires_grad_()
    logits = model(inputs_embeds=embedded, **batch).logits
    assert_close(logits, expected)
    logits[0, 1].max().backward()
    assert embedded.grad.isfinite().all()
    assert embedded.grad[0, 1].any()
    with pytest.raises(ValueError, match="either input_ids or inputs_embeds"):
        model(**batch)


@pytest.mark.filterwarnings("ignore:(?s).*(quantiz|deprecated)")
@pytest.mark.parametrize("layers", [None, {torch.nn.Linear}, {torch.nn.Linear, torch.nn.LSTM}])
def test_dynamic_quantization_keeps_the_loss_close(model, batch, layers):
    small = torch.ao.quantization.quantize_dynamic(model, layers)
    assert not list(small.classifier.parameters())
    assert_close(small(**batch).loss, model(**batch).loss, rtol=0.02, atol=0)


def test_a_model_pickled_with_pytorchs_lstms_runs(model, batch):
    loss = model(**batch).loss
    for layer in model.lstm.children():
        layer.__class__ = torch.nn.LSTM
    assert_close(pickle.loads(pickle.dumps(model))(**batch).loss, loss)
