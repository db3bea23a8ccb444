"""A small module around every public call that returns tensors."""

from functools import cache

import torch

import seqlabel_fast as sf

from ..conformance.problems import IGNORED, seeded
from ..conformance.queries import upstream_like

K = 4
# No step leads from tag 3 to tag 1, and `batch` takes none.
CONSTRAINTS = sf.Constraints([[1] * K] * 3 + [[1, 0, 1, 1]])


def near(tags):
    return (tags[..., None] - torch.arange(K, device=tags.device)).abs() <= 1


def varying_loss(head, emissions, tags, mask):
    transitions = head.crf.transitions + emissions[:, 1:, :, None] / 2
    edges = head.crf.start_transitions, head.crf.end_transitions
    return sf.functional.crf_loss(emissions, tags, transitions, *edges, mask=mask)


CALLS = {
    "log_likelihood": lambda m, emissions, tags, mask: m.crf(emissions, tags, mask, "none"),
    "loss": lambda m, emissions, tags, mask: m.crf.loss(emissions, tags, mask),
    "weighted_loss": lambda m, emissions, tags, mask: m.crf.loss(
        emissions, tags, mask, weight=m.weight
    ),
    "partial_loss": lambda m, emissions, tags, mask: m.crf.partial_loss(
        emissions, near(tags), mask
    ),
    "log_partition": lambda m, emissions, _, mask: m.crf.log_partition(emissions, mask),
    "marginals": lambda m, emissions, _, mask: m.crf.marginals(emissions, mask),
    "entropy": lambda m, emissions, _, mask: m.crf.entropy(emissions, mask),
    "kl_divergence": lambda m, emissions, _, mask: m.crf.kl_divergence(
        emissions, emissions.flip(2) / 2, mask
    ),
    "score": lambda m, *inputs: m.crf.score(*inputs),
    "path_probability": lambda m, *inputs: m.crf.path_probability(*inputs),
    "span_probability": lambda m, emissions, tags, mask: m.crf.span_probability(
        emissions, tags, m.spans, mask
    ),
    "viterbi": lambda m, emissions, _, mask: m.crf.viterbi(emissions, mask).score,
    "topk": lambda m, emissions, _, mask: m.crf.topk(emissions, 2, mask).score,
    "cross_entropy": lambda m, emissions, tags, mask: sf.cross_entropy(
        emissions.transpose(1, 2), tags.where(mask, IGNORED)
    ),
    "masked_cross_entropy": lambda m, *inputs: sf.masked_cross_entropy(
        *inputs, weight=m.weight, reduction="none", label_smoothing=0.1
    ),
    "viterbi_tags": lambda m, emissions, _, mask: m.crf.viterbi(emissions, mask).tags,
    "topk_tags": lambda m, emissions, _, mask: m.crf.topk(emissions, 2, mask).tags,
    "sample": lambda m, emissions, _, mask: m.crf.sample(emissions, 2, mask),
}
# These have an axis of T - 1, and PyTorch compiles a length of 2 apart for them.
WITH_MOVES = {
    "pair_marginals": lambda m, emissions, _, mask: m.crf.pair_marginals(emissions, mask),
    "varying_loss": varying_loss,
}
DISCRETE = ["viterbi_tags", "topk_tags", "sample"]
DIFFERENTIABLE = [name for name in CALLS if name not in DISCRETE]
REPEATABLE = [name for name in CALLS if name != "sample"]


class Head(torch.nn.Module):
    """Makes the named calls, and gives their results by name."""

    def __init__(self, *names, batch_first=True):
        super().__init__()
        self.names = names
        self.crf = sf.CRF(K, batch_first, constraints=CONSTRAINTS)
        problem = seeded(1, 1, K)
        self.crf.load_state_dict(
            {
                "transitions": problem.transitions,
                "start_transitions": problem.start,
                "end_transitions": problem.end,
            }
        )
        self.register_buffer("weight", problem.weight.clone())
        self.register_buffer("spans", torch.tensor([[0, 0, 2], [1, 1, 2]]))

    def forward(self, emissions, tags, mask):
        return {
            name: (CALLS | WITH_MOVES)[name](self, emissions, tags, mask) for name in self.names
        }


def batch(batch_size=3, length=5, dtype=torch.float32):
    """Emissions that ask for a gradient, legal tags, and a mask with holes."""
    problem = seeded(batch_size, length, K, scale=1, junk=False)
    mask = problem.mask | (torch.arange(length) == 1)
    return problem.emissions.to(dtype, copy=True).requires_grad_(), problem.tags.clamp(max=2), mask


def total(results):
    floats = [value for name, value in results.items() if name not in DISCRETE]
    return sum((value * upstream_like(value)).sum() for value in floats)


def run(head, emissions, *rest):
    """The results, and the gradients of a mix of them all, by name."""
    torch.manual_seed(0)
    results = head(emissions, *rest)
    leaves = {"emissions": emissions, **dict(head.named_parameters())}
    gradients = torch.autograd.grad(total(results), list(leaves.values()))
    names = [name.rpartition(".")[2] for name in leaves]
    return {**results, **dict(zip(names, gradients, strict=True))}


@cache
def eager(*sizes):
    """What `run` gives for all calls in a plain eager run, which the conformance suite checks."""
    return run(Head(*CALLS), *batch(*sizes))


def assert_as_eager(actual, *sizes):
    expected = eager(*sizes)
    torch.testing.assert_close(actual, {name: expected[name] for name in actual})


def as_function(name):
    """A float64 call as a function of the emissions and the parameters, and those inputs."""
    head = Head(name).double()
    emissions, tags, mask = batch(2, 3, torch.float64)
    parameters = {} if "cross_entropy" in name else dict(head.named_parameters())

    def function(emissions, *values):
        replaced = dict(zip(parameters, values, strict=True))
        return torch.func.functional_call(head, replaced, (emissions, tags, mask))[name]

    return function, (emissions, *(p.detach().requires_grad_() for p in parameters.values()))


def replica_of(module):
    """As `DataParallel` makes one at each step: its parameters are plain attributes."""
    replica = module._replicate_for_data_parallel()
    for name, parameter in module.named_parameters():
        setattr(replica, name, parameter.clone())
    return replica
