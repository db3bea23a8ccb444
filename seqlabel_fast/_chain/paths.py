"""The CRF's operations that return tags: Viterbi, the k best paths, and sampling."""

from dataclasses import dataclass

import torch
from torch import SymInt, Tensor

from .. import _export
from .._inputs import Chain, widest_dtype
from .._ops import (
    FALLBACK,
    REFERENCE,
    REGISTERED,
    VARYING,
    Gradients,
    Kernels,
    fill_by_reference,
    register,
    route,
    run,
)
from .._torch import is_exporting
from . import fallback
from .base import ChainOperation
from .reference import best, sums

TagsAndScores = tuple[Tensor, Tensor]


@dataclass
class BestPaths(ChainOperation):
    """A score's gradient counts the moves along its path, which is the one that was found."""

    outputs = kept_outputs = ("tags", "scores")
    differentiable_outputs = ("scores",)

    def allocate_paths(self, *ranks: int | SymInt) -> TagsAndScores:
        emissions = self.chain.emissions
        batch_size, length, _ = emissions.shape
        tags = emissions.new_empty(*ranks, batch_size, length, dtype=torch.long)
        return tags, emissions.new_empty(*ranks, batch_size, dtype=self.dtype())

    def launch_backward(
        self, kernels: Kernels, gradients: Gradients, upstream: Tensor, tags: Tensor, scores: Tensor
    ) -> None:
        if self.chain.varies():
            fill_by_reference(self, gradients, upstream, tags, scores)
        else:
            kernels.crf_paths_backward(tags, scores, upstream, gradients)

    def reference_to_differentiate(self, tags: Tensor, scores: Tensor) -> tuple[Tensor]:
        return (best.scores(self.chain, tags, scores),)


@register("seqlabel_fast::crf_viterbi")
@dataclass
class Viterbi(BestPaths):
    def allocate(self) -> TagsAndScores:
        return self.allocate_paths()

    def launch(self, kernels: Kernels, outputs: TagsAndScores) -> None:
        kernels.crf_viterbi(self.chain, *outputs)

    def reference(self) -> TagsAndScores:
        return best.viterbi(self.chain)

    def for_onnx(self) -> TagsAndScores:
        return super().for_onnx() if self.chain.varies() else _export.onnx_viterbi(self.chain)


@register("seqlabel_fast::crf_topk")
@dataclass
class Topk(BestPaths):
    k: int | SymInt

    def allocate(self) -> TagsAndScores:
        return self.allocate_paths(self.k)

    def launch(self, kernels: Kernels, outputs: TagsAndScores) -> None:
        kernels.crf_topk(self.chain, *outputs)

    def reference(self) -> TagsAndScores:
        return best.topk(self.chain, int(self.k))


@register("seqlabel_fast::crf_sample")
@dataclass
class Sample(ChainOperation):
    uniforms: Tensor  # (n, B, T)

    outputs = ("tags",)
    differentiable_outputs = differentiable_inputs = ()

    def allocate(self) -> Tensor:
        return self.uniforms.new_empty(self.uniforms.shape, dtype=torch.long)

    def launch(self, kernels: Kernels, tags: Tensor) -> None:
        kernels.crf_sample(self.chain, self.uniforms, tags)

    def reference(self) -> Tensor:
        return sums.sample(self.chain, self.uniforms)


def decode(chain: Chain) -> list[list[int]]:
    """A backend's `crf_decode` gives None if a path may be missing. The scores then say why."""
    way = route(chain, Viterbi.name + VARYING if chain.varies() else Viterbi.name)
    if way is REGISTERED:
        if is_exporting() or torch.jit.is_tracing():
            raise RuntimeError(
                "decode returns Python lists, which a trace would freeze to the example's tags. "
                "Call viterbi instead: it returns tensors."
            )
    elif way is not REFERENCE and (way is not FALLBACK or fallback.takes(chain)):
        kernels = fallback.KERNELS if way is FALLBACK else way
        if (paths := kernels.crf_decode(chain)) is not None:
            return paths
    with torch.no_grad():
        tags, scores = run(Viterbi(chain))
        if not scores.isfinite().all():  # which may be only a sum too large for float32
            tags, scores = run(Viterbi(chain.to(widest_dtype(scores))))
            _export.require_paths(scores)
    return best.as_lists(tags)
