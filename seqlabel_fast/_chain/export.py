"""The CRF in standard operators, for programs that run where this package is not installed.

TorchScript keeps the reference's loops. For ONNX they are a `scan`, which runs at any length.
"""

import torch
from torch import Tensor

from .._inputs import refuse_additive
from .._torch import scan
from . import reference
from .chain import Chain, check_shapes
from .layout import check_layout
from .reference import Trellis, lattice_of, peak

Position = tuple[Tensor, Tensor]  # its emissions or its best sources, and whether it counts


def scripted_chain(chain: Chain, tags: Tensor | None, batch_first: bool, is_stated: bool) -> Chain:
    """The checks of `Queries`, and from the caller's layout, stated or not, to batch-first."""
    emissions, transitions, start, end, allowed, mask = chain
    check_shapes(emissions, len(transitions), tags, mask)
    if tags is not None and tags.is_floating_point():
        raise TypeError("tags must be integers, got floating-point numbers")
    if mask is not None and mask.is_signed():
        refuse_additive("mask", mask)
    if tags is not None and not is_stated:
        check_layout(tags.long())
    if mask is not None and not is_stated:
        check_layout(mask != 0)
    if batch_first:
        return chain
    mask = None if mask is None else mask.t()
    return Chain(emissions.transpose(0, 1), transitions, start, end, allowed, mask)


def scripted_likelihood(chain: Chain, tags: Tensor, reduction: str) -> Tensor:
    return reference.loss(chain, tags.long(), None, reference.checked_reduction(reduction), -1.0)


def scripted_decode(chain: Chain) -> list[list[int]]:
    tags, found = reference.search(lattice_of(chain), 1, 0)
    return reference.as_lists(tags[0], found[0])


def onnx_viterbi(chain: Chain) -> tuple[Tensor, Tensor]:
    trellis = _trellis_of(chain)
    steps = trellis.steps[0, 0].clone()

    def forward(scores: Tensor, position: Position) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        scores, sources, top = reference.best_step(scores, *position, steps)
        return scores, (sources, top.clone())

    def backward(state: Tensor, position: Position) -> tuple[Tensor, Tensor]:
        sources, counted = position
        return sources.gather(1, state).where(counted, state), state.clone()

    scores, (sources, peaks) = scan(forward, trellis.first, (trellis.emissions, trellis.counted))
    found, last = (scores + trellis.ends).max(1, keepdim=True)
    _, states = scan(backward, last, (sources, trellis.counted), reverse=True)
    tags, found = reference.finish(trellis, states, found + peaks.sum(0), 0)
    return tags[0], found[0]


def onnx_marginals(chain: Chain) -> Tensor:
    trellis = _trellis_of(chain)

    def reaching(nearest: Tensor, steps: Tensor, reverse: bool) -> Tensor:
        """The log-weight of all ways from one edge to each state, up to a constant."""

        def step(totals: Tensor, position: Position) -> tuple[Tensor, Tensor]:
            emissions, counted = position
            onward = reference.logsumexp((totals + emissions)[:, :, None] + steps, 1)
            onward = onward.where(counted, totals)
            return onward - peak(onward), totals.clone()

        return scan(step, nearest, (trellis.emissions, trellis.counted), reverse=reverse)[1]

    steps, zeros = trellis.steps[0, 0].clone(), torch.zeros_like(trellis.first)
    before = reaching(zeros + steps[-1], steps, reverse=False)
    after = reaching(zeros + trellis.ends, steps.t().contiguous(), reverse=True)
    scores = before + trellis.emissions + after
    total = reference.logsumexp(scores)[:, :, None]
    shares = (scores - total).exp().masked_fill(total == -torch.inf, 0)
    shares = shares.masked_fill(trellis.offset.isnan()[:, None], torch.nan)
    return shares.masked_fill(~trellis.counted, 0)[:, :, :-1].transpose(0, 1)


def _trellis_of(chain: Chain) -> Trellis:
    if torch.jit.is_tracing():
        raise RuntimeError(
            "the tracing ONNX exporter would freeze the CRF at the example's length. Call "
            "torch.onnx.export without dynamo=False, and with dynamic_shapes for dynamic_axes."
        )
    is_nan = chain.emissions[:, :, 0].isnan()  # the way to a mask that reads no size
    lattice = lattice_of(chain, is_nan | ~is_nan if chain.mask is None else None, is_wide=False)
    return Trellis(*(field.contiguous() for field in reference.trellis_of(lattice)))
