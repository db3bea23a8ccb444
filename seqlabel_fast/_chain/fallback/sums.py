"""The loss, log Z and the marginals. The reference answers for what the sweeps reject."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..._inputs import Chain, counted_positions, find_bad_tags
from ..._ops import Gradients
from ..._torch import transforms_allowed
from ..reference import sums
from .closed import Positions, Scores, add_path, counted_by
from .sweeps import Sweeps, centre


def crf_loss(
    chain: Chain,
    tags: Tensor | None,
    weight: None,
    reduction: str,
    sign: float,
    upstream: Tensor | None,
    result: Tensor | None,
    gradients: Gradients | None,
) -> None:
    counted = counted_by(chain) if tags is None else counted_positions(tags, chain.mask)
    positions, num_tags = Positions(counted), chain.emissions.shape[2]
    scores, offsets = centre(Scores.of(chain, positions), positions)
    sweeps = Sweeps(scores, positions)
    values, accepted = sweeps.log_partition(), sweeps.accepted
    if tags is None:
        values += offsets
    else:
        accepted = accepted & ~find_bad_tags(tags, counted, num_tags).any(1)
        gold = positions.close_up(tags).clamp_(0, num_tags - 1)
        values.sub_(scores.along(gold, positions)).clamp_(min=0)
    rejected = Rejected(chain, counted, accepted)

    def definition(part: Chain) -> Tensor:
        if tags is None:
            return sums.log_partition(part)
        return sums.loss(part, tags[rejected.rows], None, "none", 1.0)

    factor = values.new_full((), sign) / _divisor(counted, reduction)
    if gradients is not None and len(gradients) == 1:  # the marginals
        positions.spread(sweeps.marginals, gradients[0])
        rejected.fill(gradients[0], sums.marginals)
    elif gradients is not None:
        shares = factor.expand_as(values) * (1 if upstream is None else upstream)
        own = shares.where(accepted & (values != torch.inf), 0)
        weights = own.masked_fill(positions.is_padding, 0)
        emissions = sweeps.marginals.mul_(weights[..., None])
        transitions = sweeps.expected_moves(own)
        if tags is not None:
            add_path(gold, -weights, emissions, transitions)
        positions.store(emissions, transitions, gradients)
        rejected.add_gradients(gradients, definition, shares)
    if result is not None:
        rejected.fill(values, definition)
        result.copy_(factor * (values if reduction == "none" else values.sum()))


def crf_marginals_backward(chain: Chain, upstream: Tensor, gradients: Gradients) -> None:
    counted = counted_by(chain)
    positions = Positions(counted)
    scores, _ = centre(Scores.of(chain, positions), positions)
    sweeps = Sweeps(scores, positions)
    positions.store(*sweeps.covariances(positions.close_up(upstream)), gradients)
    Rejected(chain, counted, sweeps.accepted).add_gradients(gradients, sums.marginals, upstream)


def _divisor(counted: Tensor, reduction: str) -> Tensor | int:
    if reduction == "token_mean":
        return counted.sum().clamp_(min=1)
    return len(counted) if reduction == "mean" else 1


class Rejected:
    """The sequences that are left to the reference. Finding them waits for the device."""

    def __init__(self, chain: Chain, counted: Tensor, accepted: Tensor) -> None:
        self.chain, self.counted = chain, counted
        [self.rows] = torch.where(~accepted)

    def fill(self, values: Tensor, definition: Callable[[Chain], Tensor]) -> None:
        if len(self.rows):
            values[self.rows] = definition(self._part()).to(values.dtype)

    def add_gradients(
        self, gradients: Gradients, definition: Callable[[Chain], Tensor], upstream: Tensor
    ) -> None:
        if not len(self.rows):
            return
        part, zeros = self._part(), torch.zeros_like(gradients[-1])
        scores = [zeros if given is None else given.to(zeros.dtype) for given in part[:4]]
        with transforms_allowed():
            value, pull_back = torch.func.vjp(
                lambda *scores: definition(Chain._make((*scores, *part[4:]))), *scores
            )[:2]
            emissions, *parameters = pull_back(upstream[self.rows].to(value.dtype))
        gradients[0][self.rows] = emissions
        for gradient, found in zip(gradients[1:], parameters, strict=True):
            gradient += found

    def _part(self) -> Chain:
        chain = self.chain
        return chain._replace(emissions=chain.emissions[self.rows], mask=self.counted[self.rows])
