"""The CRF's operations on single paths: a given one, the best, the k best, and samples."""

from dataclasses import dataclass

import torch
from torch import SymInt, Tensor

from .._ops import Backward, Derivatives, Gradients, Kernels, composed, register
from . import reference
from .base import ChainOperation
from .chain import Chain

TagsAndScores = tuple[Tensor, Tensor]


class Scored(ChainOperation):
    """A score's gradient counts the transitions along its path, which was found or given."""

    outputs = kept_outputs = ("tags", "scores")
    differentiable_outputs = ("scores",)

    def allocate(self, *ranks: int | SymInt) -> TagsAndScores:
        emissions = self.chain.emissions
        batch_size, length, _ = emissions.shape
        tags = emissions.new_empty(*ranks, batch_size, length, dtype=torch.long)
        return tags, emissions.new_empty(*ranks, batch_size, dtype=self.dtype())

    def launch_backward(
        self, kernels: Kernels, gradients: Gradients, upstream: Tensor, tags: Tensor, scores: Tensor
    ) -> None:
        kernels.crf_paths_backward(tags, scores, upstream, gradients)

    def definition(self, tags: Tensor, scores: Tensor) -> tuple[Tensor]:
        return (reference.scores(reference.lattice_of(self.chain, self.counted()), tags, scores),)

    def second_derivatives(self, backward: Backward, direction: Gradients) -> Derivatives:
        def slope() -> Tensor:
            tags, scores = backward.kept
            along = [score_along(direction, x) for x in (tags if self.batch_axis else [tags])]
            return torch.stack(along).view_as(scores) * gradient_factors(scores)

        return slope, tuple(map(torch.zeros_like, direction))


@register("seqlabel_fast::crf_score", reference.score)
@dataclass
class Score(Scored):
    tags: Tensor

    outputs = kept_outputs = ("path", "scores")

    def launch(self, kernels: Kernels, outputs: TagsAndScores) -> None:
        path, scores = outputs
        kernels.crf_score(self.chain, self.checked(self.tags), scores, path)


@register("seqlabel_fast::crf_viterbi", reference.viterbi)
@dataclass
class Viterbi(Scored):
    def launch(self, kernels: Kernels, outputs: TagsAndScores) -> None:
        kernels.crf_viterbi(self.chain, *outputs)


@register("seqlabel_fast::crf_topk", reference.topk)
@dataclass
class Topk(Scored):
    k: int | SymInt

    batch_axis = 1

    def allocate(self, *_: object) -> TagsAndScores:
        return super().allocate(self.k)

    def launch(self, kernels: Kernels, outputs: TagsAndScores) -> None:
        kernels.crf_topk(self.chain, *outputs)


@register("seqlabel_fast::crf_sample", reference.sample)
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


def score_along(direction: Gradients, tags: Tensor, mask: Tensor | None = None) -> Tensor:
    return composed(Score(Chain._make((*direction, None, mask)), tags))[1]


def gradient_factors(scores: Tensor) -> Tensor:
    """1, but 0 for a score of -inf, which has no gradient, and NaN for NaN."""
    return (0 * scores.detach() + 1).where(scores != -torch.inf, 0)
