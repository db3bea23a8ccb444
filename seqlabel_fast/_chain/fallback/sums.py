"""The loss, log Z and the marginals. The reference answers for what the sweeps reject."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..._inputs import Chain, counted_positions, find_bad_tags
from ..._ops import Gradients, pull_back
from ..reference import sums
from .closed import Positions, Scores, add_path
from .sweeps import Sweeps, centre

_SCORES = ("emissions", "transitions", "start", "end")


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
    counted = chain.counted() if tags is None else counted_positions(tags, chain.mask)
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

    factor = values.new_full((), sign) / sums.divisor(counted, reduction)
    if gradients is not None and len(gradients) == 1:  # the marginals
        [marginals] = gradients
        positions.spread(sweeps.marginals, marginals)
        rejected.fill(marginals, sums.marginals)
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


def crf_expectation(
    chain: Chain,
    gains: Tensor,
    pair_gains: None,
    upstream: None,
    result: None,
    gradients: Gradients,
) -> None:
    counted = chain.counted()
    positions = Positions(counted)
    scores, _ = centre(Scores.of(chain, positions), positions)
    sweeps = Sweeps(scores, positions)
    positions.store(*sweeps.covariances(positions.close_up(gains)), gradients)
    Rejected(chain, counted, sweeps.accepted).add_gradients(gradients, sums.marginals, gains)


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
        part, (of_emissions, *of_parameters) = self._part(), gradients
        given = {name: x for name, x in part._asdict().items() if name in _SCORES and x is not None}
        wide = {name: x.to(of_emissions.dtype) for name, x in given.items()}
        found = pull_back(
            lambda scores: (definition(Chain(**part._asdict() | scores)),),
            wide,
            (upstream[self.rows],),
        )
        of_emissions[self.rows] = found.pop("emissions")
        for name, gradient in zip(_SCORES[1:], of_parameters, strict=True):
            gradient += found.get(name, 0)

    def _part(self) -> Chain:
        chain = self.chain
        return chain._replace(emissions=chain.emissions[self.rows], mask=self.counted[self.rows])
