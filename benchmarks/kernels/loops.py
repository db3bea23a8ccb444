"""The CRF as the leanest PyTorch loops, time-first and free of host synchronisation.

In float64 they give the results that every contender is checked against; `sf.reference` would
take longer than the timings. In float32 they are a peer. The scaled recursion here has no guard
against underflow, which the benchmark's inputs do not need. Transitions for each position stay
batch-first, (B, T - 1, K, K).
"""

import torch
from torch import Tensor


def path_scores(
    emissions: Tensor, tags: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor
) -> Tensor:
    """The score of each sequence's `tags`, (B,)."""
    positions = torch.arange(len(mask), device=mask.device).unsqueeze(1)
    latest = tags.gather(0, (positions * mask).cummax(0).values)  # Carried over dropped positions.
    emitted = emissions.gather(2, latest.unsqueeze(2)).squeeze(2).where(mask, 0)
    moves = latest[:-1] * len(start) + latest[1:]
    if transitions.ndim > 2:  # into the matrix of each sequence and step
        sequences = torch.arange(mask.shape[1], device=mask.device)
        moves += (sequences * len(moves) + positions[:-1]) * len(start) ** 2
    moved = _pick(transitions, moves).where(mask[1:], 0)
    return _pick(start, latest[0]) + emitted.sum(0) + moved.sum(0) + _pick(end, latest[-1])


def log_likelihood(
    emissions: Tensor, tags: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor
) -> Tensor:
    """Summed over the batch."""
    total = _scaled_total if transitions.ndim == 2 else _logarithmic_total
    scores = transitions, start, end
    return path_scores(emissions, tags, mask, *scores).sum() - total(emissions, mask, *scores)


def _logarithmic_total(
    emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor
) -> Tensor:
    first, *others = emissions.unbind()
    alpha, counted = start + first, mask[1:].unsqueeze(2).unbind()
    for emission, moves, counts in zip(others, transitions.unbind(1), counted, strict=True):
        alpha = torch.where(counts, (alpha[..., None] + moves).logsumexp(1) + emission, alpha)
    return (alpha + end).logsumexp(1).sum()


def _scaled_total(
    emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor
) -> Tensor:
    shifts = emissions.detach().amax(2, keepdim=True)
    first, *factors = (emissions - shifts).exp().unbind()
    matrix, alpha, scales = transitions.exp(), start.exp() * first, []
    for factor, counted in zip(factors, mask[1:].unsqueeze(2).unbind(), strict=True):
        stepped = torch.where(counted, (alpha @ matrix) * factor, alpha)
        scales.append(stepped.sum(1, keepdim=True))
        alpha = stepped / scales[-1]
    scales.append(alpha @ end.exp().unsqueeze(1))
    return torch.stack(scales).log().sum() + (shifts.squeeze(2) * mask).sum()


def viterbi(
    emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor
) -> Tensor:
    """The best tags, (T, B); a dropped position repeats the tag before it."""
    counted = mask[1:].unsqueeze(2)
    scores, pointers = start + emissions[0], []
    steps = transitions.unbind(1) if transitions.ndim > 2 else [transitions] * len(counted)
    for emission, moves, counts in zip(
        emissions[1:].unbind(), steps, counted.unbind(), strict=True
    ):
        best, previous = (scores.unsqueeze(2) + moves).max(1)
        scores = torch.where(counts, best + emission, scores)
        pointers.append(previous)
    path = [(scores + end).argmax(1, keepdim=True)]
    stay = torch.arange(len(start), device=mask.device)
    for previous in reversed(torch.stack(pointers).where(counted, stay).unbind()):
        path.append(previous.gather(1, path[-1]))
    return torch.stack(path[::-1]).squeeze(2)


def _pick(values: Tensor, indices: Tensor) -> Tensor:
    # The backward pass of plain indexing sorts the indices on a GPU; that of gather does not.
    return values.flatten().gather(0, indices.flatten()).view_as(indices)
