"""The CRF by its definition: list every path, and add up. It shares no code with the package."""

import itertools
from math import inf

import torch

from .problems import IGNORED
from .queries import DIVERGENCES, LOSSES, Answer, sides


def moves_of(problem, sequence):
    """Where a sequence's moves stand along the axis T - 1."""
    return problem.counted[sequence].nonzero()[1:, 0] - 1


def path_scores(problem, sequence, paths):
    """The scores of (N, L) paths over the L counted positions of one sequence."""
    emissions = problem.emissions[sequence, problem.counted[sequence]]
    transitions, start, end = problem.parameters()
    if transitions.dim() == 4:
        moves = transitions.expand(*problem.moves_shape)[sequence, moves_of(problem, sequence)]
    else:
        moves = transitions.expand(max(len(emissions) - 1, 0), -1, -1)
    return (
        start[paths[:, :1]].sum(1)
        + emissions[torch.arange(len(emissions)), paths].sum(1)
        + moves[torch.arange(len(moves)), paths[:, :-1], paths[:, 1:]].sum(1)
        + end[paths[:, -1:]].sum(1)
    )


def constant(value):
    return torch.tensor(value, dtype=torch.float64)


class Sequence:
    """All the paths of finite score through one sequence of a float64 problem."""

    def __init__(self, problem, index):
        self.problem = problem
        self.index = index
        self.counted = problem.counted[index]
        self.gold = problem.tags[index, self.counted]
        tags = range(problem.num_tags)
        # Ordered as ties are: by the last tag, then by the one before it.
        paths = torch.tensor([*itertools.product(tags, repeat=len(self.gold))]).long().flip(1)
        scores = path_scores(problem, index, paths)
        self.paths, self.scores = paths[scores > -inf], scores[scores > -inf]
        self.is_gold = self.paths == self.gold

    def log_share(self, inside):
        """The log-probability of a set of paths."""
        if not inside.any():
            return constant(-inf)
        return self.scores[inside].logsumexp(0) - self.log_partition()

    def log_partition(self):
        return self.scores.logsumexp(0)

    def log_likelihood(self):
        return self.log_share(self.is_gold.all(1))

    def loss(self):
        return -self.log_likelihood()

    def weighted_loss(self):
        if not self.is_gold.all(1).any():
            return constant(inf)
        total = constant(0)
        for t, tag in enumerate(self.gold):
            given = self.is_gold[:, max(t - 1, 0) : t].all(1)
            conditional = self.log_share(given & self.is_gold[:, t]) - self.log_share(given)
            total = total - self.problem.weight[tag] * conditional
        return total

    def partial_loss(self):
        candidates = self.problem.candidates[self.index, self.counted]
        return -self.log_share(candidates[torch.arange(len(candidates)), self.paths].all(1))

    def marginals(self):
        marginals = torch.zeros_like(self.problem.emissions[self.index])
        passes = self.paths[..., None] == torch.arange(marginals.shape[1])
        marginals[self.counted] = (self.scores.softmax(0)[:, None, None] * passes).sum(0)
        return marginals

    def pair_marginals(self):
        pairs = self.scores.new_zeros(self.problem.moves_shape[1:])
        passes = (self.paths[..., None] == torch.arange(pairs.shape[1])).double()
        pairs[moves_of(self.problem, self.index)] = torch.einsum(
            "n,nti,ntj->tij", self.scores.softmax(0), passes[:, :-1], passes[:, 1:]
        )
        return pairs

    def entropy(self):
        return -(self.scores.softmax(0) * self.scores.log_softmax(0)).sum()

    def kl_divergence(self, other):
        scores = path_scores(other.problem, self.index, self.paths)
        if not len(scores) or (scores == -inf).any():
            return constant(inf if len(scores) else 0)
        ratios = self.scores.log_softmax(0) - (scores - other.log_partition())
        return (self.scores.softmax(0) * ratios).sum()

    def score(self):
        [score] = path_scores(self.problem, self.index, self.gold[None])
        return score if score > -inf else constant(-inf)

    def path_probability(self):
        return self.log_likelihood().exp()

    def span_probability(self, start, stop):
        positions = self.counted.nonzero().flatten()
        inside = (start <= positions) & (positions < stop)
        if not inside.any():
            return constant(1)
        return self.log_share(self.is_gold[:, inside].all(1)).exp()

    def topk(self, k):
        best = self.scores.argsort(descending=True, stable=True)[:k]
        tags = torch.full((k, len(self.counted)), IGNORED)
        tags[: len(best), self.counted] = self.paths[best]
        return tags, torch.cat([self.scores[best], constant([-inf] * (k - len(best)))])

    def viterbi(self):
        tags, scores = self.topk(1)
        return tags[0].masked_fill(self.counted & (scores == -inf), 0), scores[0]


def enumerate_divergence(p, q):
    each = [Sequence(p, index).kl_divergence(Sequence(q, index)) for index in range(len(p.tags))]
    return attached(attached(torch.stack(each), p), q)


def ask_enumeration(query, problem):
    if query in DIVERGENCES:
        return Answer(enumerate_divergence(*sides(query, problem)))
    sequences = [Sequence(problem, index) for index in range(len(problem.emissions))]
    tags = None
    if query == "span_probability":
        spans = problem.spans
        value = torch.stack([sequences[index].span_probability(*ends) for index, *ends in spans])
    elif query == "viterbi":
        tags, value = map(torch.stack, zip(*(s.viterbi() for s in sequences), strict=True))
    elif query == "topk":
        columns = zip(*(s.topk(problem.k) for s in sequences), strict=True)
        tags, value = (torch.stack(column, 1) for column in columns)
    else:
        value = torch.stack([getattr(sequence, query)() for sequence in sequences])
    if query in LOSSES:
        value = problem.reduce(value, weighted=query == "weighted_loss")
    return Answer(attached(value, problem), tags)


def attached(value, problem):
    """The same value, with a gradient of zero for the inputs that it does not use."""
    return value + sum(tensor[:0].sum() for tensor in problem.scores.values())
