"""Each call, on the inputs that between them reach every kernel and every layout of one."""

from collections.abc import Callable, Sequence
from functools import partial
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from .. import functional, recurrent, reference, taggers, use_backend
from ._problems import Case, Problem, draw

# Results on the device, and the same from the definitions in float64 on the CPU.
Results = tuple[list[Tensor], list[Tensor]]
Call = Callable[[ModuleType, Problem], Tensor | Sequence[Tensor]]

# Room for rounding in long sums. A kernel that is wrong is off by far more.
_FLOAT32_ERROR, _FLOAT64_ERROR = 1e-4, 1e-9
_DRAWS = 2000
_SAMPLING_ERROR = 0.06  # over five standard deviations of a path's share of that many draws


class Comparison(NamedTuple):
    """One row of the table."""

    name: str
    cases: Sequence[Case]
    run: Callable[[Case, torch.device], Results]
    least_allowed: float = 0.0

    def allowed(self, dtype: torch.dtype) -> float:
        """The largest error in a result of this dtype. Tags must be equal."""
        is_rough = dtype.is_floating_point and dtype != torch.float64
        return max(self.least_allowed, _FLOAT32_ERROR if is_rough else _FLOAT64_ERROR)


def _against_reference(
    call: Call, case: Case, device: torch.device, with_transitions: bool = True
) -> Results:
    problem = draw(case, with_transitions)
    placed, exact = problem.to(device), problem.to("cpu", torch.float64)
    actual = _with_gradients(call(functional, placed), placed.scores)
    expected = _with_gradients(call(reference, exact), exact.scores)
    with torch.no_grad():  # which skips work, or takes other kernels
        again = _with_gradients(call(functional, placed), [])
    return actual + again, expected + expected[: len(again)]


def _with_gradients(results: Tensor | Sequence[Tensor], leaves: Sequence[Tensor]) -> list[Tensor]:
    """The results, then the gradients of a mix of their entries that every dtype holds exactly."""
    outputs = [results] if isinstance(results, Tensor) else list(results)
    values = [output for output in outputs if output.requires_grad]
    if not values:
        return outputs
    mix = [(torch.arange(value.numel()) % 7 / 4 - 0.625).view(value.shape) for value in values]
    upstream = [weights.to(value) for weights, value in zip(mix, values, strict=True)]
    return outputs + list(torch.autograd.grad(values, leaves, upstream, materialize_grads=True))


def _sample(case: Case, device: torch.device, varies: bool = False) -> Results:
    """Each path's share of the draws, and its probability."""
    problem = draw(case)
    generator = torch.Generator(device).manual_seed(0)
    chain = problem.to(device).chain
    if varies:
        chain["transitions"] = chain["transitions"].repeat(case.shape[0], 1, 1, 1)
    drawn = functional.crf_sample(n=_DRAWS, generator=generator, **chain).cpu()
    exact = problem.to("cpu", torch.float64)
    shares, probabilities = [], []
    for index, draws in enumerate(drawn.unbind(1)):
        paths, counts = draws.unique(dim=0, return_counts=True)
        counts, commonest = counts.topk(min(4, len(counts)))
        copies = [index] * len(counts)
        chain = exact._replace(emissions=exact.emissions[copies], mask=exact.mask[copies]).chain
        shares.append(counts / _DRAWS)
        probabilities.append(reference.crf_path_probability(tags=paths[commonest], **chain))
    return shares, probabilities


def _layer(name: str, case: Case, device: torch.device) -> Results:
    """A recurrent layer with a mask, against PyTorch's on each sequence's counted positions."""
    problem = draw(case, with_transitions=False)
    sizes = {"input_size": case.shape[2], "hidden_size": case.shape[2] + 2}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        ours = getattr(recurrent, name)(**sizes, batch_first=True, bidirectional=True)
        theirs = getattr(torch.nn, name)(**sizes, bidirectional=True).double()
    theirs.load_state_dict(ours.to(device, case.dtype).state_dict())
    placed, exact = problem.to(device), problem.to("cpu", torch.float64)
    actual = ours(placed.emissions, mask=placed.mask)[0][placed.mask]
    with torch.no_grad():
        again = ours(placed.emissions, mask=placed.mask)[0][placed.mask]
    sequences = zip(exact.emissions, exact.mask, strict=True)
    expected = torch.cat([theirs(inputs[counted])[0] for inputs, counted in sequences])
    return (
        [again, *_with_gradients(actual, [placed.emissions, *ours.parameters()])],
        [expected, *_with_gradients(expected, [exact.emissions, *theirs.parameters()])],
    )


def _tagger(case: Case, device: torch.device) -> Results:
    """The confidences of a tagger after a few steps, which take every kernel of its own."""
    names = ["Ana", "left", "S\xe3o", "Paulo", "in", "1999", "\u5317\u4eac"] * case.shape[0]
    words = [{"word": name, "first": name[0], "size": len(name)} for name in names]
    tags = [f"B-{place % case.shape[0]}" for place in range(len(words))]
    pairs = [(words[start::8], tags[start::8]) for start in range(8)]

    def confidences() -> list[Tensor]:
        with TemporaryDirectory() as out:
            tagger = taggers.train(
                pairs, out=out, dev=pairs, epochs=1, learning_rate=0.01, progress=False
            )
        return [
            torch.tensor([*x.confidences, *(span.confidence for span in x.spans)]).log()
            for x in tagger.predict([words[:9], words[:2]])
        ]

    actual = confidences()
    with use_backend("reference"):
        return actual, [values.double() for values in confidences()]


def _partial_loss(api: ModuleType, problem: Problem) -> Tensor:
    every_tag = torch.arange(len(problem.transitions), device=problem.tags.device)
    candidates = every_tag % 3 == problem.tags[..., None] % 3
    return api.crf_partial_loss(candidates=candidates, reduction="sum", **problem.chain)


def _span_probability(api: ModuleType, problem: Problem) -> Tensor:
    """Along the best path, whose spans are likely enough for an error to show."""
    tags = api.crf_viterbi(**problem.chain).tags
    spans = [(0, 0, 1), (1, 0, 2), (2, 1, 4)]
    return api.crf_span_probability(tags=tags, spans=spans, **problem.chain)


def _mapped_span_probability(api: ModuleType, problem: Problem) -> Tensor:
    """As in a compiled graph, this is put together from marginals and conditionals."""
    chain = problem.chain
    tags = api.crf_viterbi(**chain).tags

    def of(emissions: Tensor) -> Tensor:
        given = chain | {"emissions": emissions}
        return api.crf_span_probability(tags=tags, spans=[(1, 0, 2), (2, 1, 4)], **given)

    return torch.func.vmap(of)(problem.emissions[None])


def _varying(api: ModuleType, problem: Problem) -> list[Tensor]:
    emissions, chain = problem.emissions, problem.chain
    chain["transitions"] = problem.transitions + emissions[:, 1:, :, None] / 2
    loss = api.crf_loss(tags=problem.tags, reduction="sum", **chain)
    sums = api.crf_pair_marginals(**chain), api.crf_entropy(**chain)
    score = api.crf_score(tags=problem.tags, **chain)
    return [loss, *sums, score, *api.crf_viterbi(**chain), *api.crf_topk(k=3, **chain)]


def _kl_divergence(api: ModuleType, problem: Problem) -> Tensor:
    return api.crf_kl_divergence(
        other_emissions=problem.emissions.detach().flip(2),
        other_transitions=problem.transitions.T,
        **problem.chain,
    )


def _per_example(api: ModuleType, problem: Problem) -> Tensor:
    """The gradient of the transitions for each sequence."""

    def loss(transitions: Tensor, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        return api.crf_loss(emissions[None], tags[None], transitions, mask=mask[None])

    gradients = torch.func.vmap(torch.func.grad(loss), (None, 0, 0, 0))
    return gradients(problem.transitions, problem.emissions, problem.tags, problem.mask).detach()


def _decode(api: ModuleType, problem: Problem) -> list[Tensor]:
    return [torch.tensor(path) for path in api.crf_decode(**problem.chain)]


def _classes_second(api: ModuleType, problem: Problem) -> Tensor:
    logits = problem.emissions.transpose(1, 2).contiguous()
    return api.cross_entropy(logits, problem.tags.where(problem.mask, -100), reduction="sum")


def _crf(name: str, cases: Sequence[Case], call: Call) -> Comparison:
    return Comparison(name, cases, partial(_against_reference, call))


def _cross_entropy(name: str, shapes: Sequence[tuple[int, ...]], call: Call) -> Comparison:
    # Sharp, so that even among thousands of classes several have a gradient that counts.
    cases = [Case(shape, dtype, scale=4) for dtype in _DTYPES for shape in shapes]
    return Comparison(name, cases, partial(_against_reference, call, with_transitions=False))


_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
# The kernels change their layout above 16, 32, 64, 128, 160 and 256 tags.
_SHAPES = [(5, 40, 9), (5, 19, 17), (3, 11, 37), (3, 9, 73), (5, 4, 150), (3, 4, 170), (3, 4, 260)]
_WIDTHS = [Case(shape) for shape in _SHAPES]
_OTHER_DTYPES = [Case((3, 7, 9), dtype) for dtype in _DTYPES[1:]]
_CONSTRAINED = Case((3, 9, 9), is_constrained=True)
_CHAINS = [*_WIDTHS, *_OTHER_DTYPES, _CONSTRAINED]
# Scores so far apart, against the constraints, that the guard rejects the scaled recursion.
_EXTREME = [Case((3, 6, num_tags), scale=60, is_constrained=True) for num_tags in (9, 150, 260)]
_ROWS = [(600, 9), (20, 131), (4, 2051), (3, 8195)]  # lanes, a warp, a block, and an early gradient

_ON_EVERY_DEVICE = [
    _crf("CRF loss", _CHAINS, lambda api, p: api.crf_loss(tags=p.tags, reduction="sum", **p.chain)),
    _crf(
        "CRF loss of each sequence",
        _CHAINS,
        lambda api, p: api.crf_loss(tags=p.tags, reduction="none", **p.chain),
    ),
    _crf("CRF loss, extreme scores", _EXTREME, lambda api, p: api.crf_loss(tags=p.tags, **p.chain)),
    _crf(
        "CRF loss, class weights",
        _CHAINS,
        lambda api, p: api.crf_loss(tags=p.tags, weight=p.weight, reduction="sum", **p.chain),
    ),
    _crf("partial_loss", _CHAINS, _partial_loss),
    _crf("log_partition", _CHAINS, lambda api, p: api.crf_log_partition(**p.chain)),
    _crf("marginals", _CHAINS, lambda api, p: api.crf_marginals(**p.chain)),
    _crf("entropy", _CHAINS, lambda api, p: api.crf_entropy(**p.chain)),
    _crf("kl_divergence", _CHAINS, _kl_divergence),
    _crf("score", _CHAINS, lambda api, p: api.crf_score(tags=p.tags, **p.chain)),
    _crf("Per-example gradients", _WIDTHS, _per_example),
    _crf("span_probability", _CHAINS, _span_probability),
    _crf("span_probability under vmap", _WIDTHS[:1], _mapped_span_probability),
    _crf("viterbi", _CHAINS, lambda api, p: api.crf_viterbi(**p.chain)),
    _crf("decode", _CHAINS, _decode),
    _crf("Transitions for each position", [*_WIDTHS, _OTHER_DTYPES[0], _CONSTRAINED], _varying),
    _crf("topk", _CHAINS, lambda api, p: api.crf_topk(k=3, **p.chain)),
    Comparison(
        "sample",
        [case._replace(shape=(2, 3, case.shape[2]), scale=4) for case in _CHAINS],
        _sample,
        _SAMPLING_ERROR,
    ),
    Comparison(
        "sample, transitions for each position",
        [Case((2, 3, num_tags), scale=4) for num_tags in (9, 150)],
        partial(_sample, varies=True),
        _SAMPLING_ERROR,
    ),
    _cross_entropy(
        "Cross-entropy",
        _ROWS,
        lambda api, p: api.masked_cross_entropy(p.emissions, p.tags, p.mask, reduction="sum"),
    ),
    _cross_entropy(
        "Cross-entropy, smoothed and weighted",
        _ROWS,
        lambda api, p: api.masked_cross_entropy(
            p.emissions, p.tags, p.mask, weight=p.weight, reduction="none", label_smoothing=0.1
        ),
    ),
    _cross_entropy("Cross-entropy, (N, K, T) layout", [(3, 150, 9), (2, 37, 70)], _classes_second),
]
_LAYER_INPUTS = [Case((1, 5, 7)), Case((19, 6, 35)), Case((3, 5, 7), torch.float64)]
_ON_THE_CPU = [
    *(Comparison(name, _LAYER_INPUTS, partial(_layer, name)) for name in ("LSTM", "GRU", "RNN")),
    Comparison("A trained tagger", [Case((9,)), Case((83,))], _tagger),
]


def comparisons_for(device: torch.device) -> list[Comparison]:
    """The recurrent layers and the taggers have kernels of their own only on the CPU."""
    return _ON_EVERY_DEVICE + (_ON_THE_CPU if device.type == "cpu" else [])
