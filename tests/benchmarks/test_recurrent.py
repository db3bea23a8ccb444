"""The benchmark of the recurrent layers."""

import pytest
import torch

from benchmarks.recurrent import contenders
from benchmarks.recurrent.contenders import ONNX_RUNTIME, TAGGER, TORCH, Problem
from benchmarks.results import OURS

from .runs import cases, measured


@pytest.mark.parametrize("batch_size", [1, 8, 32, 128])
def test_each_batch_size_gets_sentences_of_typical_length(batch_size):
    lengths = torch.stack(contenders.batches_of(Problem("LSTM", batch_size, 4)))
    assert lengths.shape[1] == batch_size
    assert lengths.float().mean().item() == pytest.approx(21.8, abs=1)


@pytest.mark.parametrize(
    ("case", "peer"),
    [(Problem("LSTM", 8, 5, False), ONNX_RUNTIME), (Problem(TAGGER, 32, 4, num_tags=3), TORCH)],
)
def test_a_peer_does_the_same_work(case, peer):
    ours, theirs = (contenders.build(case, name)() for name in (OURS, peer))
    ours, theirs = (list(map(contenders.comparable, results)) for results in (ours, theirs))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_inference_is_measured_beside_both_peers():
    [case] = cases("--quick", "--suite=recurrent-inference")
    assert [*measured(case).leads()] == [TORCH, ONNX_RUNTIME]
