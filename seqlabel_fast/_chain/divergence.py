"""KL(p || q) = E_p[score_p - score_q] - log Z_p + log Z_q, put together from the kernels."""

from dataclasses import dataclass
from operator import sub
from typing import NamedTuple

import torch
from torch import Tensor

from .._ops import Gradients, Kernels, Outputs, register, row_for
from . import reference
from .base import ChainOperation
from .chain import Chain, constrained, dtype_of
from .sums import Expectation, LogPartition, Wanted


class Pair(NamedTuple):
    """Two chains of one shape and one dtype of results, with one mask."""

    emissions: Tensor
    transitions: Tensor
    start: Tensor | None
    end: Tensor | None
    other_emissions: Tensor
    other_transitions: Tensor
    other_start: Tensor | None
    other_end: Tensor | None
    allowed: Tensor | None
    other_allowed: Tensor | None
    mask: Tensor | None

    @classmethod
    def of(cls, p: Chain, q: Chain) -> "Pair":
        if dtype_of(p) != dtype_of(q):
            p, q = p.to(torch.float64), q.to(torch.float64)
        own, other = ((x.emissions, x.transitions, x.start, x.end) for x in (p, q))
        return cls(*own, *other, p.allowed, q.allowed, p.mask)

    def chains(self) -> tuple[Chain, Chain]:
        own = self.emissions, self.transitions, self.start, self.end
        other = self.other_emissions, self.other_transitions, self.other_start, self.other_end
        return Chain(*own, self.allowed, self.mask), Chain(*other, self.other_allowed, self.mask)


@register("seqlabel_fast::crf_kl_divergence")
@dataclass
class Divergence(ChainOperation):
    chain: Pair  # type: ignore[assignment]

    # A sequence's factor is 1, or 0 if it has no gradient, or NaN if it is undefined.
    outputs, kept_outputs = ("result", "factors"), ("factors",)
    differentiable_inputs = Pair._fields[: Pair._fields.index("allowed")]

    def row(self) -> str:
        own, other = self.chain.transitions, self.chain.other_transitions
        return row_for(self.name, other if other.dim() > own.dim() else own)

    def allocate(self) -> Outputs:
        emissions, dtype = self.chain.emissions, self.dtype()
        return tuple(emissions.new_empty(emissions.shape[0], dtype=dtype) for _ in self.outputs)

    def launch(self, kernels: Kernels, outputs: Outputs) -> None:
        (result, factors), (p, q) = outputs, self._checked(kernels)
        gain, log_p, log_q = result.new_empty(3, len(result), dtype=torch.float64).unbind()
        LogPartition(p).fill(kernels, Wanted(None, log_p, None))
        LogPartition(q).fill(kernels, Wanted(None, log_q, None))
        _advantage(p, q).fill(kernels, Wanted(None, gain, None))
        # Between chains that are defined, only what q forbids can make this other than finite.
        value = (gain + (log_q - log_p)).nan_to_num_(torch.inf, torch.inf, torch.inf).clamp_(min=0)
        is_undefined, is_impossible = (log_p + log_q).isnan(), log_p == -torch.inf
        factors.copy_(value != torch.inf).masked_fill_(is_undefined, torch.nan)
        result.copy_(value).masked_fill_(is_impossible, 0).masked_fill_(is_undefined, torch.nan)

    def allocate_gradients(self) -> Gradients:
        own, other = (LogPartition(chain).allocate_gradients() for chain in self.chain.chains())
        return *own, *other

    def launch_backward(
        self, kernels: Kernels, gradients: Gradients, upstream: Tensor, factors: Tensor
    ) -> None:
        """For p, a covariance with the gain. For q, its expected counts less those of p."""
        p, q = self._checked(kernels)
        for each in (upstream, factors):  # PyTorch would crash on one whose memory is freed
            is_freed = each.numel() and not each.untyped_storage().size()
            if is_freed or each.shape != p.emissions.shape[:1]:
                raise ValueError("upstream and factors must hold a number for each sequence")
        weights, half = (upstream * factors).where(factors != 0, 0), len(gradients) // 2
        of_p, of_q = gradients[:half], gradients[half:]
        advantage = _advantage(p, q)
        for gains in (advantage.gains, advantage.pair_gains):
            gains.nan_to_num_(0, 0, 0)  # such have no probability, or their sequence has no weight
        # Asked for the mean too, the kernel goes to float64 if that is large beside the spread.
        advantage.fill(kernels, Wanted(weights, advantage.allocate(), of_p))
        LogPartition(q).fill(kernels, Wanted(weights, None, of_q))
        spread = LogPartition(p._replace(transitions=p.transitions.expand_as(advantage.pair_gains)))
        counts = spread.allocate_gradients()
        spread.launch_backward(kernels, counts, weights)
        for gradient, count in zip(of_q, counts, strict=True):
            gradient.sub_(count.sum_to_size(gradient.shape))

    def reference(self) -> Outputs:
        return reference.kl_divergence(*self.chain.chains())

    def _checked(self, kernels: Kernels) -> tuple[Chain, Chain]:
        """Before any of PyTorch's kernels reads them."""
        p, q = self.chain.chains()
        kernels.check_chain(p)
        kernels.check_chain(q)
        if p.emissions.shape != q.emissions.shape or dtype_of(p) != dtype_of(q):
            raise ValueError("the two chains must have one shape, and be float64 both or neither")
        return p, q


def _advantage(p: Chain, q: Chain) -> Expectation:
    """Of p's score less q's, which is +inf where q alone forbids. Large offsets need float64."""
    emissions = p.emissions.to(torch.float64, copy=True).sub_(q.emissions)
    others = map(sub, constrained(p, torch.float64), constrained(q, torch.float64))
    return Expectation.along(p, (emissions, *others), Tensor.scatter_add_)
