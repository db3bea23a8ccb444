"""The CRF's operations on single paths: a given one, the best, the k best, and samples."""

from dataclasses import dataclass

import torch
from torch import SymInt, Tensor

from .. import _export
from .._inputs import Chain, checks_before_launch, widest_dtype
from .._ops import (
    FALLBACK,
    REFERENCE,
    REGISTERED,
    VARYING,
    Gradients,
    Kernels,
    register,
    route,
    run,
)
from .._torch import is_exporting
from . import fallback
from .base import ChainOperation
from .reference import best, sums
from .transforms import composed

TagsAndScores = tuple[Tensor, Tensor]


@dataclass
class Scored(ChainOperation):
    """A score's gradient counts the moves along its path, which was found or given."""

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
        kernels.crf_paths_backward(tags, scores, upstream, gradients)

    def has_second_derivative(self) -> bool:
        return True

    def slope(self, direction: Chain, tags: Tensor, scores: Tensor) -> Tensor:
        paths = tags.unbind() if self.batch_axis else [tags]
        _, along = zip(*(composed(Score(direction, path)) for path in paths), strict=True)
        return torch.stack(along).view_as(scores) * gradient_factors(scores)

    def curvature(self, upstream: Tensor, direction: Chain) -> Gradients:
        return tuple(torch.zeros_like(x) for x in direction.scores() if x is not None)

    def reference_to_differentiate(self, tags: Tensor, scores: Tensor) -> tuple[Tensor]:
        return (best.scores(self.chain._replace(mask=self.counted()), tags, scores),)


@register("seqlabel_fast::crf_score")
@dataclass
class Score(Scored):
    tags: Tensor

    outputs = kept_outputs = ("path", "scores")

    def allocate(self) -> TagsAndScores:
        return self.allocate_paths()

    def launch(self, kernels: Kernels, outputs: TagsAndScores) -> None:
        path, scores = outputs
        if checks_before_launch():
            self.check(self.tags)
        kernels.crf_score(self.chain, self.tags, scores, path)

    def reference(self) -> TagsAndScores:
        return best.score(self.chain._replace(mask=self.counted()), self.tags)


@register("seqlabel_fast::crf_viterbi")
@dataclass
class Viterbi(Scored):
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
class Topk(Scored):
    k: int | SymInt

    batch_axis = 1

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
    batch_axis = 1

    def allocate(self) -> Tensor:
        return self.uniforms.new_empty(self.uniforms.shape, dtype=torch.long)

    def launch(self, kernels: Kernels, tags: Tensor) -> None:
        kernels.crf_sample(self.chain, self.uniforms, tags)

    def reference(self) -> Tensor:
        return sums.sample(self.chain, self.uniforms)


def gradient_factors(scores: Tensor) -> Tensor:
    """1, but 0 for a score of -inf, which has no gradient, and NaN for NaN."""
    return (0 * scores.detach() + 1).where(scores != -torch.inf, 0)


def decode(chain: Chain) -> list[list[int]]:
    """A backend's `crf_decode` gives None if a path may be missing. The scores then say why."""
    way = route(chain, "crf_viterbi" + VARYING if chain.transitions.dim() == 4 else "crf_viterbi")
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
