"""Each call, on the inputs that between them reach every kernel and every layout of one."""

from collections.abc import Sequence
from functools import partial
from inspect import signature
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from .. import GRU, LSTM, RNN, functional, reference, taggers, use_backend
from ._judging import SCORES, Case, Comparison, Problem, Results

_DRAWS = 2000
_SAMPLING_ERROR = 0.06  # over five standard deviations of a path's share of that many draws


def _ask(name: str, api: ModuleType, problem: Problem, **options: Any) -> Any:
    """Calls a function with what it takes of the problem. An option may be a function of that."""
    function, given = getattr(api, name), problem | {"logits": problem["emissions"]}
    given |= {key: x(problem) if callable(x) else x for key, x in options.items()}
    return function(**{key: given[key] for key in signature(function).parameters if key in given})


def _row(title: str, cases: Sequence[Case], call: Any, **options: Any) -> Comparison:
    ask: Any = partial(_ask, call, **options) if isinstance(call, str) else call

    def run(case: Case, device: torch.device) -> Results:
        placed, exact = case.draw(device), case.draw("cpu", torch.float64)
        actual = _with_gradients(ask(functional, placed), [placed[name] for name in SCORES])
        expected = _with_gradients(ask(reference, exact), [exact[name] for name in SCORES])
        with torch.no_grad():  # which skips work, or takes other kernels
            again = _with_gradients(ask(functional, placed), [])
        return actual + again, expected + expected[: len(again)]

    return Comparison(title, cases, run)


def _with_gradients(results: Any, leaves: Sequence[Tensor]) -> list[Tensor]:
    """The results, then the gradients of a mix of their entries that every dtype holds exactly."""
    outputs = [results] if isinstance(results, Tensor) else [*map(torch.as_tensor, results)]
    if not (values := [output for output in outputs if output.requires_grad]):
        return outputs
    upstream = [(torch.arange(x.numel()) % 7 / 4 - 0.625).view(x.shape).to(x) for x in values]
    return outputs + list(torch.autograd.grad(values, leaves, upstream, materialize_grads=True))


def _sample(case: Case, device: torch.device) -> Results:
    """The likeliest paths' shares of the draws, for both forms of transitions."""
    placed, exact = case.draw(device), case.draw("cpu", torch.float64)
    best, shares = _ask("crf_topk", reference, exact, k=4), []
    for transitions in placed["transitions"], placed["transitions"].repeat(case.shape[0], 1, 1, 1):
        options = {"transitions": transitions, "generator": torch.Generator(device).manual_seed(0)}
        drawn = _ask("crf_sample", functional, placed, n=_DRAWS, **options).cpu()
        shares.append((drawn[:, None] == best.tags).all(3).float().mean(0))
    return shares, [(best.score - _ask("crf_log_partition", reference, exact)).exp()] * 2


def _layer(kind: Any, _: ModuleType, problem: Problem) -> Tensor:
    """In float64 it is PyTorch's recurrence. Its weights are drawn from the transitions."""
    input, pool = problem["emissions"], problem["transitions"].flatten()
    size, weights, seed = input.shape[2], {}, torch.Generator().manual_seed(0)
    layer = kind(size, size + 2, batch_first=True, bidirectional=True, device="meta")
    for name, like in layer.named_parameters():
        weights[name] = pool[torch.randint(len(pool), like.shape, generator=seed)] / size
    return torch.func.functional_call(layer, weights, input, {"mask": problem["mask"]})[0]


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


def _candidates(problem: Problem) -> Tensor:
    tags = problem["tags"]
    return torch.arange(len(problem["transitions"]), device=tags.device) % 3 == tags[..., None] % 3


def _spans(api: ModuleType, problem: Problem) -> list[Tensor]:
    """Along the best path, where an error shows. Under `vmap` it is joined from other kernels."""
    tags, spans = _ask("crf_viterbi", api, problem).tags, [(0, 0, 1), (1, 0, 2), (2, 1, 4)]
    ask = partial(_ask, "crf_span_probability", api, problem, tags=tags, spans=spans)
    return [ask(), torch.vmap(lambda x: ask(emissions=x))(problem["emissions"][None])]


def _varying(api: ModuleType, problem: Problem) -> list[Tensor]:
    transitions = problem["transitions"] + problem["emissions"][:, 1:, :, None] / 2
    ask = partial(_ask, api=api, problem=problem, transitions=transitions, reduction="sum", k=3)
    values = map(ask, ("crf_loss", "crf_pair_marginals", "crf_entropy", "crf_score"))
    return [*values, *ask("crf_viterbi"), *ask("crf_topk")]


def _per_example(api: ModuleType, problem: Problem) -> Tensor:
    def loss(transitions: Tensor, emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        return api.crf_loss(emissions[None], tags[None], transitions, mask=mask[None])

    inputs = (problem[name] for name in ("transitions", "emissions", "tags", "mask"))
    return torch.vmap(torch.func.grad(loss), (None, 0, 0, 0))(*inputs).detach()


def _classes_second(api: ModuleType, problem: Problem) -> Tensor:
    logits, tags = problem["emissions"].mT.contiguous(), problem["tags"]
    return api.cross_entropy(logits, tags.where(problem["mask"], -100), reduction="sum")


def _logits(*shapes: tuple[int, ...]) -> list[Case]:
    """Sharp, so that even among thousands of classes several have a gradient that counts."""
    return [Case(shape, dtype, 4, has_transitions=False) for dtype in _DTYPES for shape in shapes]


_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
# The kernels change their layout above 16, 32, 64, 128, 160 and 256 tags.
_SHAPES = [(5, 40, 9), (5, 19, 17), (3, 11, 37), (3, 9, 73), (5, 4, 150), (3, 4, 170), (3, 4, 260)]
_WIDTHS = [Case(shape) for shape in _SHAPES]
_OTHERS = [Case((3, 9, 9), is_constrained=True), *(Case((3, 7, 9), x) for x in _DTYPES[1:])]
_CHAINS = _WIDTHS + _OTHERS
# Scores so far apart, against the constraints, that the guard rejects the scaled recursion.
_EXTREME = [Case((3, 6, num_tags), scale=60, is_constrained=True) for num_tags in (9, 150, 260)]
_SHORT = [case._replace(shape=(2, 3, case.shape[2]), scale=4) for case in _CHAINS]
# For lanes, a warp, a block, and an early gradient.
_ROWS = _logits((600, 9), (20, 131), (4, 2051), (3, 8195))
_WEIGHTED: Problem = {"weight": lambda problem: problem["class_weights"]}
_SMOOTHED = _WEIGHTED | {"reduction": "none", "label_smoothing": 0.1}
_OTHER_CHAIN = {
    "other_emissions": lambda problem: problem["emissions"].detach().flip(2),
    "other_transitions": lambda problem: problem["transitions"].T,
}

_ON_EVERY_DEVICE = [
    _row("CRF loss", _CHAINS, "crf_loss", reduction="sum"),
    _row("CRF loss of each sequence", _CHAINS, "crf_loss", reduction="none"),
    _row("CRF loss, extreme scores", _EXTREME, "crf_loss"),
    _row("CRF loss, class weights", _CHAINS, "crf_loss", reduction="sum", **_WEIGHTED),
    _row("partial_loss", _CHAINS, "crf_partial_loss", candidates=_candidates, reduction="sum"),
    *(_row(x, _CHAINS, f"crf_{x}") for x in ("log_partition", "marginals", "entropy", "score")),
    _row("kl_divergence", _CHAINS, "crf_kl_divergence", **_OTHER_CHAIN),
    _row("Per-example gradients", _WIDTHS, _per_example),
    _row("span_probability", _CHAINS, _spans),
    *(_row(name, _CHAINS, f"crf_{name}", k=3) for name in ("viterbi", "decode", "topk")),
    _row("Transitions for each position", _WIDTHS + _OTHERS[:2], _varying),
    Comparison("sample", _SHORT, _sample, _SAMPLING_ERROR),
    _row("Cross-entropy", _ROWS, "masked_cross_entropy", reduction="sum"),
    _row("Cross-entropy, smoothed and weighted", _ROWS, "masked_cross_entropy", **_SMOOTHED),
    _row("Cross-entropy, (N, K, T) layout", _logits((3, 150, 9), (2, 37, 70)), _classes_second),
]
_SENTENCES = [Case((1, 5, 7)), Case((19, 6, 35))]
_ON_THE_CPU = [
    *(_row(kind.__name__, _SENTENCES, partial(_layer, kind)) for kind in (LSTM, GRU, RNN)),
    Comparison("A trained tagger", [Case((9,)), Case((83,))], _tagger),
]


def comparisons_for(device: torch.device) -> list[Comparison]:
    """The recurrent layers and the taggers have kernels of their own only on the CPU."""
    return _ON_EVERY_DEVICE + (_ON_THE_CPU if device.type == "cpu" else [])
