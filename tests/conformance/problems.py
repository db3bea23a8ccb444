"""The inputs of the CRF tests, seeded or written by hand."""

import random
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import inf, nan

import torch

import seqlabel_fast as sf

IGNORED = -100
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
SCORES = ("emissions", "transitions", "start", "end")
TENSORS = (*SCORES, "mask", "tags", "weight", "candidates")
# One number of tags for each way that the kernels lay out a step.
SMALL, MEDIUM, LARGE = 5, 35, 259
MASKS = ["none", "full", "right", "left", "holes", "empty_rows", "nothing"]
# Where -inf enters. Only "anywhere" may forbid the gold path, or every path.
FORBIDDEN = ["nowhere", "constraints", "parameters", "emissions", "anywhere"]


@dataclass(frozen=True)
class Problem:
    """Batch-first arguments for every query. Equal by content, so that answers can be cached."""

    emissions: torch.Tensor
    transitions: torch.Tensor
    start: torch.Tensor | None
    end: torch.Tensor | None
    mask: torch.Tensor | None
    constraints: sf.Constraints | None
    tags: torch.Tensor
    weight: torch.Tensor
    candidates: torch.Tensor
    spans: list[tuple[int, int, int]]
    reduction: str = "none"
    k: int = 3  # of topk and sample

    @cached_property
    def content(self):
        allowed = self.constraints and [getattr(self.constraints, name) for name in SCORES[1:]]
        tensors = [*(getattr(self, name) for name in TENSORS), *(allowed or [])]
        contents = [None if t is None else (t.shape, t.numpy().tobytes()) for t in tensors]
        return (*contents, *self.spans, self.reduction, self.k)

    def __hash__(self):
        return hash(self.content)

    def __eq__(self, other):
        return self.content == other.content

    def but(self, **changes):
        return replace(self, **changes)

    def map(self, function, *names):
        """Applies a function to the named tensors, or to all."""
        tensors = {name: getattr(self, name) for name in names or TENSORS}
        return self.but(**{name: function(t) for name, t in tensors.items() if torch.is_tensor(t)})

    def to(self, device):
        return self.map(lambda tensor: tensor.to(device))

    def cast(self, dtype, *names):
        return self.map(lambda tensor: tensor.to(dtype), *(names or (*SCORES, "weight")))

    def edit(self, name, index, value):
        tensor = getattr(self, name).clone()
        tensor[index] = value
        return self.but(**{name: tensor})

    def rows(self, index):
        """Some of the sequences, without spans."""
        names = ("emissions", "mask", "tags", "candidates")
        return self.map(lambda tensor: tensor[index], *names).but(spans=[])

    @property
    def scores(self):
        """The tensors that take a gradient, by name."""
        return {name: getattr(self, name) for name in SCORES if getattr(self, name) is not None}

    @property
    def num_tags(self):
        return self.emissions.shape[2]

    @property
    def moves_shape(self):
        """Of transitions for each position."""
        batch_size, length, num_tags = self.emissions.shape
        return batch_size, max(length - 1, 0), num_tags, num_tags

    @cached_property
    def counted(self):
        return torch.ones_like(self.tags, dtype=torch.bool) if self.mask is None else self.mask != 0

    @property
    def result_dtype(self):
        is_double = any(tensor.dtype == torch.float64 for tensor in self.scores.values())
        return torch.float64 if is_double else torch.float32

    def parameters(self):
        """Transitions, start and end, with -inf where the constraints forbid."""
        zeros = self.transitions.new_zeros(self.num_tags)
        values = [zeros if t is None else t for t in (self.transitions, self.start, self.end)]
        if self.constraints is None:
            return values
        allowed = (self.constraints.transitions, self.constraints.start, self.constraints.end)
        return [value.masked_fill(~ok, -inf) for value, ok in zip(values, allowed, strict=True)]

    def divisor(self, weighted=False):
        """What the reduction divides the sum of the sequences' values by."""
        tags = self.tags[self.counted]
        tokens = self.weight[tags].double().sum().item() if weighted else len(tags)
        return {"mean": len(self.tags), "token_mean": tokens}.get(self.reduction) or 1

    def reduce(self, values, weighted=False):
        return values if self.reduction == "none" else values.sum() / self.divisor(weighted)


def make_mask(kind, batch_size, length, generator):
    if kind == "none":
        return None
    lengths = torch.randint(min(1, length), length + 1, (batch_size, 1), generator=generator)
    lengths[:1] = length
    right = torch.arange(length) < lengths
    holes = torch.rand(batch_size, length, generator=generator) < 0.7
    return {
        "full": torch.ones_like(right),
        "right": right,
        "left": right.flip(1),
        "holes": holes,
        "empty_rows": holes & (torch.arange(batch_size)[:, None] % 2 == 1),
        "nothing": torch.zeros_like(right),
    }[kind]


def make_constraints(num_tags, generator):
    """Allows about half of everything. Tag 0 is like O: it may start, end, follow and precede."""
    allowed = torch.rand(num_tags + 2, num_tags, generator=generator) < 0.5
    allowed[:, 0] = allowed[0, :] = True
    return sf.Constraints(allowed[:-2], allowed[-2], allowed[-1])


def legal_tags(constraints, counted, seed):
    """A random walk over the allowed steps, for each sequence."""
    choose = random.Random(seed).choice
    following = [row.nonzero().flatten().tolist() for row in constraints.transitions]
    first = constraints.start.nonzero().flatten().tolist()
    tags = torch.zeros(counted.shape, dtype=torch.int64)
    for row, where in zip(tags, counted, strict=True):
        path = []
        for _ in range(where.sum()):
            path.append(choose(following[path[-1]] if path else first))
        if path and not constraints.end[path[-1]]:
            path[-1] = 0
        row[where] = torch.tensor(path, dtype=torch.int64)
    return tags


def make_spans(batch_size, length, seed):
    sample = random.Random(seed).sample
    sequences = [*range(batch_size), *range(batch_size)] if length else []
    return [(sequence, *sorted(sample(range(length + 1), 2))) for sequence in sequences]


def forbid(problem, where, generator):
    def thin(tensor, share, spared=False):
        is_hit = torch.rand(tensor.shape, generator=generator) < share
        return tensor.masked_fill(is_hit & ~torch.as_tensor(spared), -inf)

    if where == "parameters":
        transitions, start, end = problem.parameters()
        return problem.but(transitions=transitions, start=start, end=end, constraints=None)
    if where == "emissions":
        is_gold = problem.tags[..., None] == torch.arange(len(problem.transitions))
        return problem.but(emissions=thin(problem.emissions, 0.4, spared=is_gold))
    if where == "anywhere":
        return problem.map(lambda tensor: thin(tensor, 0.2), *SCORES)
    return problem


def with_junk(problem):
    """Fills the dropped positions with values that would wreck any result that used them."""
    dropped = ~problem.counted
    turn = torch.arange(dropped.sum()) % 4
    problem = problem.edit("emissions", dropped, torch.tensor([nan, inf, -inf, 1e30])[turn, None])
    problem = problem.edit("tags", dropped, torch.tensor([2**40, -1, IGNORED, 0])[turn])
    return problem.edit("candidates", dropped, False)


@cache
def seeded(
    batch_size,
    length,
    num_tags,
    *,
    mask="holes",
    forbidden="nowhere",
    scale=2.0,
    transition_scale=1.0,
    junk=True,
    seed=0,
):
    """A float32 problem whose emissions favour most gold tags, as a trained tagger's do."""
    seed = hash((batch_size, length, num_tags, seed))
    generator = torch.Generator().manual_seed(seed)
    shape = (batch_size, length, num_tags)
    mask = make_mask(mask, batch_size, length, generator)
    tags = torch.randint(num_tags, shape[:2], generator=generator)
    constraints = None
    if forbidden in ("constraints", "parameters"):
        constraints = make_constraints(num_tags, generator)
        tags = legal_tags(constraints, tags >= 0 if mask is None else mask, seed)
    is_gold = tags[..., None] == torch.arange(num_tags)
    is_favoured = is_gold & (torch.rand(shape, generator=generator) < 0.7)
    parameters = transition_scale * torch.randn(num_tags + 2, num_tags, generator=generator)
    problem = Problem(
        emissions=scale * (torch.randn(shape, generator=generator) + 2 * is_favoured),
        transitions=parameters[:-2].clone(),
        start=parameters[-2].clone(),
        end=parameters[-1].clone(),
        mask=mask,
        constraints=constraints,
        tags=tags,
        weight=0.25 + 2 * torch.rand(num_tags, generator=generator),
        candidates=is_gold | (torch.rand(shape, generator=generator) < 0.5),
        spans=make_spans(batch_size, length, seed),
    )
    problem = forbid(problem, forbidden, generator)
    return with_junk(problem) if junk else problem


def by_hand(emissions, *, tags=None, mask=None, transitions=None, constraints=None):
    """One sequence, from lists. The parameters are zero unless given."""
    emissions = torch.tensor([emissions], dtype=torch.float32)
    _, length, num_tags = emissions.shape
    return Problem(
        emissions=emissions,
        transitions=torch.tensor(transitions or [[0] * num_tags] * num_tags, dtype=torch.float32),
        start=torch.zeros(num_tags),
        end=torch.zeros(num_tags),
        mask=None if mask is None else torch.tensor([mask], dtype=torch.bool),
        constraints=constraints,
        tags=torch.tensor([tags or [0] * length]),
        weight=torch.linspace(0.5, 2, num_tags),
        candidates=torch.ones_like(emissions, dtype=torch.bool),
        spans=[(0, 0, 1), (0, length - 1, length)],
    )
