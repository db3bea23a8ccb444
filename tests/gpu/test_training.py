"""A BiLSTM-CRF learns a real corpus through the CUDA kernels, with no card, as through the CPU's.

A card draws other dropout masks, so there `make gpu-tagger` trains in full and scores instead.
"""

from contextlib import suppress

import pytest
import torch

import seqlabel_fast as sf
from seqlabel_fast import taggers

from .marks import cuda_sources_only

STEPS = 10


class EnoughError(Exception):
    pass


def first_losses(corpus, out):
    """And the backends whose kernels computed them."""
    from _seqlabel_fast import Kernels

    losses, backends, backward, crf_loss = [], set(), torch.Tensor.backward, Kernels.crf_loss

    def naming(kernels, *arguments):
        backends.add(kernels.name)
        return crf_loss(kernels, *arguments)

    def noting(loss):
        losses.append(loss.item())
        if len(losses) == STEPS:
            raise EnoughError
        backward(loss)

    with pytest.MonkeyPatch.context() as patch, suppress(EnoughError):
        patch.setattr(torch.Tensor, "backward", noting)
        patch.setattr(Kernels, "crf_loss", naming)
        taggers.train(corpus, out=out, model="bilstm-crf", progress=False)
    return losses, backends


@cuda_sources_only
@pytest.mark.not_on("cuda")
def test_the_first_losses_match_the_cpus(backend, shared_data, tmp_path):
    corpus = shared_data / "corpora/id-pos/id-ud-train.conllu"
    actual, emulated = first_losses(corpus, tmp_path / "emulated")
    with sf.use_backend("baseline"):
        expected, baseline = first_losses(corpus, tmp_path / "cpu")
    print(*zip(actual, expected, strict=True), sep="\n")
    assert (emulated, baseline) == ({"emulated"}, {"baseline"})
    assert len(actual) == STEPS
    assert actual == pytest.approx(expected, rel=1e-5)
