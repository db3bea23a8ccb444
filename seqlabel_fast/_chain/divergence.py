"""KL(p || q) = E_p[score_p - score_q] - log Z_p + log Z_q, put together from the kernels."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .._inputs import Chain
from .._ops import VARYING, Gradients, Kernels, Operation, Outputs, register
from .reference import sums
from .sums import Expectation, LogPartition, Wanted
from .transforms import composed


@register("seqlabel_fast::crf_kl_divergence")
@dataclass
class Divergence(Operation):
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

    # A sequence's factor is 1, or 0 if it has no gradient, or NaN if it is undefined.
    outputs, kept_outputs = ("result", "factors"), ("factors",)
    differentiable_inputs = tuple(
        side + name for side in ("", "other_") for name in Chain._fields[:4]
    )
    batch_axis = 0
    compose = staticmethod(composed)

    def chains(self) -> tuple[Chain, Chain]:
        own = self.emissions, self.transitions, self.start, self.end
        other = self.other_emissions, self.other_transitions, self.other_start, self.other_end
        return Chain(*own, self.allowed, self.mask), Chain(*other, self.other_allowed, self.mask)

    def row(self) -> str:
        return self.name + VARYING if any(map(Chain.varies, self.chains())) else self.name

    def counted(self) -> Tensor:
        return self.chains()[0].counted()

    def has_second_derivative(self) -> bool:
        return False

    def allocate(self) -> Outputs:
        own, other = self.chains()
        dtype = own.result_dtype(*other.scores())
        return tuple(
            self.emissions.new_empty(self.emissions.shape[0], dtype=dtype) for _ in self.outputs
        )

    def launch(self, kernels: Kernels, outputs: Outputs) -> None:
        (result, factors), (p, q) = outputs, self._checked(kernels)
        gain, log_p, log_q = result.new_empty(3, len(result), dtype=torch.float64).unbind()
        LogPartition(p).fill(kernels, Wanted(None, log_p, None))
        LogPartition(q).fill(kernels, Wanted(None, log_q, None))
        Expectation.along(p, _difference(p, q)).fill(kernels, Wanted(None, gain, None))
        # Between chains that are defined, only what q forbids can make this other than finite.
        value = (gain + (log_q - log_p)).nan_to_num_(torch.inf, torch.inf, torch.inf).clamp_(min=0)
        is_undefined, is_impossible = (log_p + log_q).isnan(), log_p == -torch.inf
        factors.copy_(value != torch.inf).masked_fill_(is_undefined, torch.nan)
        result.copy_(value).masked_fill_(is_impossible, 0).masked_fill_(is_undefined, torch.nan)

    def allocate_gradients(self) -> Gradients:
        own, other = (LogPartition(chain).allocate_gradients() for chain in self.chains())
        return *own, *other

    def launch_backward(
        self, kernels: Kernels, gradients: Gradients, upstream: Tensor, factors: Tensor
    ) -> None:
        """For p, a covariance with the gain. For q, its expected counts less those of p."""
        p, q = self._checked(kernels)
        for each in (upstream, factors):  # PyTorch would crash on one whose memory is freed
            if each.shape != p.emissions.shape[:1] or (
                len(each) and not each.untyped_storage().size()
            ):
                raise ValueError("upstream and factors must hold a number for each sequence")
        weights, half = (upstream * factors).where(factors != 0, 0), len(gradients) // 2
        of_p, of_q = gradients[:half], gradients[half:]
        finite = _difference(p, q).map(lambda gains: gains.nan_to_num_(0, 0, 0))
        Expectation.along(p, finite).fill(kernels, Wanted(weights, None, of_p))
        LogPartition(q).fill(kernels, Wanted(weights, None, of_q))
        shape = torch.broadcast_shapes(p.transitions.shape, q.transitions.shape)
        spread = LogPartition(p._replace(transitions=p.transitions.expand(shape)))
        counts = spread.allocate_gradients()
        spread.launch_backward(kernels, counts, weights)
        for gradient, count in zip(of_q, counts, strict=True):
            gradient.sub_(count.sum_to_size(gradient.shape))

    def reference(self) -> Outputs:
        return sums.kl_divergence(*self.chains())

    def _checked(self, kernels: Kernels) -> tuple[Chain, Chain]:
        """Before any of PyTorch's kernels reads them."""
        p, q = self.chains()
        kernels.check_chain(p)
        kernels.check_chain(q)
        if p.emissions.shape != q.emissions.shape or p.result_dtype() != q.result_dtype():
            raise ValueError("the two chains must have one shape, and be float64 both or neither")
        return p, q


def _difference(p: Chain, q: Chain) -> Chain:
    """The scores of p less those of q: +inf where q alone forbids. Large offsets need float64."""
    zeros = p.emissions.new_zeros(p.emissions.shape[2])
    emissions, transitions, start, end = (
        (zeros if own is None else own).double() - (0 if other is None else other)
        for own, other in zip(p.scores(), q.scores(), strict=True)
    )
    if q.allowed is not None:
        forbidden = q.allowed == 0
        transitions.masked_fill_(forbidden[:-1, :-1], torch.inf)
        start.masked_fill_(forbidden[-1, :-1], torch.inf)
        end.masked_fill_(forbidden[:-1, -1], torch.inf)
    return Chain(emissions, transitions, start, end, None, p.mask)
