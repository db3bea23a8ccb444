"""Jitted JAX scans, on time-first arrays that are already on the device.

The loss steps by a matrix product and has a written-out backward scan, and Viterbi keeps scores
in place of back-pointers. On a CPU both beat the usual forms: autodiff through the scan, and an
argmax at every step.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array

from benchmarks.case import Contender
from benchmarks.kernels.contenders.base import read_time_first_loss
from benchmarks.kernels.inputs import Batch

# Saves a hand-over to another thread on every call.
jax.config.update("jax_cpu_enable_async_dispatch", False)
# Otherwise a GPU multiplies in TF32, which no other contender does.
jax.config.update("jax_default_matmul_precision", "float32")

# On a GPU, unrolling lets neighbouring steps share kernel launches.
_scan = partial(jax.lax.scan, unroll=1 if jax.default_backend() == "cpu" else 4)
_FEW_TAGS = 20  # Up to here, a written-out chain of maxima beats a reduction.


def _gold_score(variables: Sequence[Array], tags: Array, mask: Array) -> Array:
    emissions, transitions, start, end = variables
    emitted = jnp.take_along_axis(emissions, tags[..., None], 2)[..., 0] * mask
    moved = transitions[tags[:-1], tags[1:]] * mask[1:]
    last = jnp.take_along_axis(tags, mask.sum(0, keepdims=True) - 1, 0)
    return start[tags[0]].sum() + emitted.sum() + moved.sum() + end[last].sum()


def _log_partition_and_gradients(variables: Sequence[Array], mask: Array) -> list[Array]:
    emissions, transitions, start, end = variables
    counted, shifts = mask[..., None], emissions.max(2, keepdims=True)
    factors, matrix = jnp.exp(emissions - shifts), jnp.exp(transitions)
    transposed = matrix.T

    def forward(alpha: Array, step: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        factor, counts = step
        stepped = jnp.where(counts, (alpha @ matrix) * factor, alpha)
        scale = stepped.sum(1, keepdims=True)
        return stepped / scale, (stepped / scale, scale)

    def backward(beta: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        factor, counts = step
        return jnp.where(counts, (beta * factor) @ transposed, beta), beta

    first_alpha = jnp.exp(start) * factors[0]
    last_alpha, (alphas, scales) = _scan(forward, first_alpha, (factors[1:], counted[1:]))
    last_scale = last_alpha @ jnp.exp(end)[:, None]
    last_beta, scaled = jnp.exp(end) / last_scale, factors[1:] / scales
    first_beta, betas = _scan(backward, last_beta, (scaled, counted[1:]), reverse=True)
    alphas = jnp.concatenate([first_alpha[None], alphas])
    marginals = alphas * jnp.concatenate([first_beta[None], betas]) * counted
    return [
        jnp.log(scales).sum() + jnp.log(last_scale).sum() + (shifts * counted).sum(),
        marginals,
        matrix * jnp.einsum("tbi,tbj->ij", alphas[:-1], betas * scaled * counted[1:]),
        marginals[0].sum(0),
        (last_alpha * last_beta).sum(0),
    ]


@jax.jit
def _log_likelihood_and_gradients(
    variables: Sequence[Array], tags: Array, mask: Array
) -> list[Array]:
    gold, counts = jax.value_and_grad(_gold_score)(variables, tags, mask)
    expected = _log_partition_and_gradients(variables, mask)
    return [seen - mean for seen, mean in zip([gold, *counts], expected, strict=True)]


def _max_plus(scores: Array, transitions: Array) -> Array:
    if len(transitions) > _FEW_TAGS:
        return (scores[:, :, None] + transitions).max(1)
    return reduce(jnp.maximum, (x[:, None] + y for x, y in zip(scores.T, transitions, strict=True)))


@jax.jit
def _best_tags(variables: Sequence[Array], mask: Array) -> Array:
    emissions, transitions, start, end = variables
    transposed = transitions.T

    def forward(scores: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        emission, counts = step
        stepped = _max_plus(scores, transitions) + emission
        return jnp.where(counts[:, None], stepped, scores), scores

    def backtrace(tag: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        scores, counts = step
        return jnp.where(counts, (scores + transposed[tag]).argmax(1), tag), tag

    last, history = _scan(forward, start + emissions[0], (emissions[1:], mask[1:]))
    first, tags = _scan(backtrace, (last + end).argmax(1), (history, mask[1:]), reverse=True)
    return jnp.concatenate([first[None], tags])


def _arrays(batch: Batch) -> tuple[list[Array], Array, Array]:
    emissions, tags, mask = batch.time_first()
    variables = [emissions, *batch.state_dict().values()]
    return jax.tree.map(lambda x: jnp.asarray(x.cpu().numpy()), (variables, tags, mask))


def _tensor(array: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(array))


def build(operation: str, batch: Batch) -> Contender:
    variables, tags, mask = _arrays(batch)
    if operation == "viterbi":
        call = partial(_best_tags, variables, mask)
        return Contender(call, lambda best: [_tensor(best).T], jax.block_until_ready)
    return Contender(
        partial(_log_likelihood_and_gradients, variables, tags, mask),
        lambda results: read_time_first_loss([_tensor(result) for result in results]),
        jax.block_until_ready,
    )
