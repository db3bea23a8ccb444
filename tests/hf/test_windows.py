"""Text past the encoder's limit is read in windows and decoded as one sequence."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from seqlabel_fast import hf
from seqlabel_fast.hf._encoders import encode

from . import tiny


def surroundings(input_ids, attention_mask, return_dict):
    """An encoder whose state is its subword, the window's ends, and the distance to each."""
    before = attention_mask.cumsum(1) - 1
    last = before[:, -1:].clamp(min=0)
    facts = input_ids, input_ids[:, :1], input_ids.gather(1, last), before, last - before
    return SimpleNamespace(last_hidden_state=torch.stack(torch.broadcast_tensors(*facts), 2))


@given(st.integers(3, 30), st.lists(st.integers(0, 90), max_size=3), st.booleans())
def test_each_subword_keeps_its_place_its_special_tokens_and_context(size, lengths, left):
    lengths = torch.tensor([size + 1, *lengths])
    attended = torch.arange(lengths.max()) < lengths[:, None]
    attended = attended.flip(1) if left else attended
    ids = torch.arange(attended.numel()).view_as(attended)
    inputs = {"input_ids": ids, "attention_mask": attended}
    states = encode(surroundings, inputs, size, "last_hidden_state").last_hidden_state
    for row in lengths.nonzero()[:, 0]:
        own = ids[row, attended[row]]
        subword, first, last, before, after = states[row, attended[row]].unbind(1)
        assert torch.equal(subword, own)
        assert (first == own[0]).all()
        assert (last == own[-1]).all()
        assert (before + after < size).all()
        context = torch.arange(len(own)).clamp(max=(size - 2) // 8)
        assert (before >= context).all()
        assert (after >= context.flip(0)).all()


def test_a_short_sentence_is_unchanged_by_a_long_neighbour(model, tokenizer):
    short, long = (hf.align(tokenizer, tiny.WORDS[0] * times) for times in (1, 9))
    alone = model(**hf.Collator(tokenizer)([short])).logits[0]
    assert_close(model(**hf.Collator(tokenizer)([long, short])).logits[1, : len(alone)], alone)


def test_a_span_runs_on_across_windows(model, tokenizer):
    with torch.no_grad():
        model.classifier.bias[tiny.LABELS.index("I-LOC")] = 50
    assert model.predict(tokenizer, [["ana"] * 700]) == [["B-LOC"] + ["I-LOC"] * 699]


def test_training_reaches_the_last_word_of_a_long_sentence(model, tokenizer):
    sentence = hf.align(tokenizer, ["in"] * 200 + ["ana"], [0] * 200 + [1])
    model.train()(**hf.Collator(tokenizer)([sentence])).loss.backward()
    assert model.encoder.embeddings.word_embeddings.weight.grad[tokenizer.vocab["ana"]].any()


def test_predict_pads_no_short_sentence_to_a_long_documents_length(model, tokenizer):
    shapes = []
    model.classifier.register_forward_pre_hook(lambda _, given: shapes.append(given[0].shape[:2]))
    model.predict(tokenizer, [["in"], ["ana"] * 700, ["in"], ["in"]], batch_size=2)
    assert shapes == [(1, 702), (2, 3), (1, 3)]


def test_hidden_states_are_offered_within_one_window_only(model, tokenizer, batch):
    assert len(model(**batch, output_hidden_states=True).hidden_states) == 2
    long = hf.Collator(tokenizer)([hf.align(tokenizer, ["ana"] * tiny.POSITIONS)])
    with pytest.raises(ValueError, match="up to one window"):
        model(**long, output_hidden_states=True)
