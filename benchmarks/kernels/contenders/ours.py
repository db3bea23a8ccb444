"""This package's calls on batch-first input, by name."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import seqlabel_fast as sf
from benchmarks.case import Contender
from benchmarks.kernels.contenders.base import leaves, read_lists, with_gradients, with_weights
from benchmarks.kernels.inputs import Batch, bio_labels

_SPAN_SPACING = 10


class Query(NamedTuple):
    """A method of `CRF`, or its function, and what is asked of it."""

    title: str
    method: str
    # What follows the emissions. Any floats among them get gradients too.
    arguments: Callable[[Batch], tuple[Any, ...]] = lambda batch: ()
    keywords: Callable[[Batch], dict[str, Any]] = lambda batch: {}
    derivatives: int = 1
    read: Callable[[Batch, Any], list[Tensor]] = lambda batch, result: [result]  # with none


def _tags(batch: Batch) -> tuple[Tensor]:
    return (batch.tags,)


def _candidates(batch: Batch) -> tuple[Tensor]:
    candidates = torch.nn.functional.one_hot(batch.tags, batch.num_tags).bool()
    candidates[:, 1::2] = True  # Every second token has no label.
    return (candidates,)


def _class_weights(batch: Batch) -> dict[str, Tensor]:
    return {"weight": torch.linspace(0.5, 2, batch.num_tags, device=batch.tags.device)}


def _best_tags(batch: Batch) -> tuple[Tensor]:
    """The probability of any other path is too small to check."""
    scores = batch.state_dict().values()
    return (sf.functional.crf_viterbi(batch.emissions, *scores, mask=batch.mask).tags,)


def _spans(batch: Batch) -> tuple[Tensor, Tensor]:
    lengths = enumerate(batch.mask.sum(1).tolist())
    spans = [(b, t, min(t + 2, end)) for b, end in lengths for t in range(0, end, _SPAN_SPACING)]
    return *_best_tags(batch), batch.tags.new_tensor(spans)


def _other_emissions(batch: Batch) -> tuple[Tensor]:
    return (batch.emissions.roll(1, 2),)


def _read_scores(batch: Batch, best: sf.Paths) -> list[Tensor]:
    """Paths may swap ranks within rounding; their scores may not. A missing path scores -inf."""
    return [best.score.nan_to_num(torch.nan, neginf=0)]


def _read_draws(batch: Batch, tags: Tensor) -> list[Tensor]:
    """Draws differ from call to call, but the positions that have one do not."""
    return [(tags >= 0).float()]


_alone = partial(Query, derivatives=0)
PER_EXAMPLE = "per-example"
QUERIES = {
    "loss": Query("CRF loss and backward", "forward", _tags),
    "decode": _alone("CRF decode, to lists", "decode", read=read_lists),
    "viterbi": _alone("CRF viterbi, to a tensor", "viterbi", read=lambda _, best: [best.tags]),
    "double-backward": Query("Double backward", "forward", _tags, derivatives=2),
    PER_EXAMPLE: Query("`vmap(grad(...))`", "forward", _tags),
    "weighted-loss": Query("`loss` with class weights and backward", "loss", _tags, _class_weights),
    "partial-loss": Query("`partial_loss` with backward", "partial_loss", _candidates),
    "log-partition": Query("`log_partition` with backward", "log_partition"),
    "marginals": Query("`marginals` with backward", "marginals"),
    "pair-marginals": Query("`pair_marginals` with backward", "pair_marginals"),
    "entropy": Query("`entropy` with backward", "entropy"),
    "path-probability": Query("`path_probability` with backward", "path_probability", _best_tags),
    "span-probability": Query("`span_probability` with backward", "span_probability", _spans),
    "score": _alone("`score`", "score", _tags),
    "score-backward": Query("`score` with backward", "score", _tags),
    "kl-divergence": Query("`kl_divergence` with backward", "kl_divergence", _other_emissions),
    "top-5": _alone("`topk` with k = 5", "topk", lambda _: (5,), read=_read_scores),
    "sample": _alone("`sample`, 10 draws", "sample", lambda _: (10,), read=_read_draws),
}


def function_of(query: Query) -> Callable[..., Any]:
    name = "log_likelihood" if query.method == "forward" else query.method
    return getattr(sf.functional, f"crf_{name}")


def build(name: str, batch: Batch, *, as_function: bool = False) -> Contender:
    """Only the functions take transitions for each position."""
    if name == PER_EXAMPLE:
        return _per_example(batch)
    query = QUERIES[name]
    if as_function or batch.transitions.ndim > 2:
        parameters = leaves(*batch.state_dict().values())
        ask, passed = function_of(query), parameters
    else:
        crf = _crf(batch)
        parameters = [crf.get_parameter(key) for key in batch.state_dict()]
        ask, passed = crf if query.method == "forward" else getattr(crf, query.method), []
    inputs = [batch.emissions.detach(), *query.arguments(batch)]
    call = partial(ask, *inputs, *passed, mask=batch.mask, **query.keywords(batch))
    floats = [x for x in inputs if isinstance(x, Tensor) and x.is_floating_point()]
    # Without them no graph is built, as under `torch.no_grad()` around a tagging loop.
    variables = [x.requires_grad_(query.derivatives > 0) for x in (*floats, *parameters)]
    if query.derivatives == 0:
        return Contender(call, partial(query.read, batch))
    if query.derivatives == 2:
        return Contender(lambda: with_gradients(_penalty(call(), variables), variables))
    return Contender(partial(_with_backward, call, variables, _upstream_for(call)))


def _crf(batch: Batch) -> sf.CRF:
    if batch.constrained:
        return with_weights(sf.CRF.from_labels(bio_labels(batch.num_tags), batch_first=True), batch)
    return with_weights(sf.CRF(batch.num_tags, batch_first=True), batch)


def _upstream_for(call: Callable[[], Tensor]) -> Tensor | None:
    """Unequal numbers: the plain sum of probabilities has no gradient. The same on any device."""
    with torch.no_grad():
        result = call()
    if result.ndim == 0:
        return None
    return torch.rand(result.shape, generator=torch.Generator().manual_seed(0)).to(result)


def _with_backward(
    call: Callable[[], Tensor], variables: list[Tensor], upstream: Tensor | None
) -> tuple[Tensor, ...]:
    result = call()
    return result, *torch.autograd.grad(result, variables, upstream)


def _penalty(loss: Tensor, variables: list[Tensor]) -> Tensor:
    gradients = torch.autograd.grad(loss, variables, create_graph=True)
    return torch.stack([gradient.square().sum() for gradient in gradients]).sum()


def _per_example(batch: Batch) -> Contender:
    def one(scores: list[Tensor], emissions: Tensor, tags: Tensor, mask: Tensor) -> Tensor:
        function = sf.functional.crf_log_likelihood
        return function(emissions[None], tags[None], *scores, mask=mask[None])

    each = torch.vmap(torch.func.grad(one, argnums=(0, 1)), in_dims=(None, 0, 0, 0))
    call = partial(each, [*batch.state_dict().values()], batch.emissions, batch.tags, batch.mask)
    return Contender(call, lambda gradients: [*gradients[0], gradients[1]])
