"""The recursions for TorchScript, which keeps Python's loops but cannot call the kernels."""

from typing import NamedTuple

import torch
from torch import Tensor

from .. import _inputs  # TorchScript sees constants only as attributes of a module
from .steps import (
    ScoreTable,
    best_step,
    finish_paths,
    logsumexp,
    make_table,
    or_nan,
    step_back,
    sum_step,
)


class Settings(NamedTuple):
    """What a scripted `CRF` holds."""

    transitions: Tensor
    start: Tensor
    end: Tensor
    allowed: Tensor | None
    batch_first: bool
    is_layout_stated: bool


def log_likelihood(
    crf: Settings, emissions: Tensor, tags: Tensor, mask: Tensor | None, reduction: str
) -> Tensor:
    if reduction not in ["none", "sum", "mean", "token_mean"]:
        raise ValueError(f"invalid reduction: {reduction}")
    _check_input(crf, emissions, tags, mask)
    counted = _counted_tags(tags, mask, emissions.size(2))
    tags = tags.long().masked_fill(~counted, 0)
    table = _table_of(crf, emissions, counted)
    gold = _path_score(table, tags.t() if crf.batch_first else tags)
    values = gold - _log_partition(table)
    values = values - values.detach().clamp(min=0.0)  # rounding must not pass a probability of 1
    values = or_nan(values.masked_fill(gold == -torch.inf, -torch.inf), table.undefined)
    if reduction == "sum":
        values = values.sum()
    elif reduction == "mean":
        values = values.sum() / max(values.size(0), 1)
    elif reduction == "token_mean":
        values = values.sum() / counted.sum().clamp(min=1)
    return _as_result(values, crf, emissions)


def viterbi(crf: Settings, emissions: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Tags in the CRF's own layout, and (B,) scores."""
    tags, score = _best_paths(crf, emissions, mask)
    return tags if crf.batch_first else tags.t(), _as_result(score, crf, emissions)


def decode(crf: Settings, emissions: Tensor, mask: Tensor | None) -> list[list[int]]:
    tags, score = _best_paths(crf, emissions.detach(), mask)
    require_paths(score)
    paths: list[list[int]] = []
    for row in tags.cpu().unbind():
        path: list[int] = row[row != _inputs.IGNORED_TAG].tolist()
        paths.append(path)
    return paths


def require_paths(scores: Tensor) -> None:
    """Refuses to decode a batch in which one of the (B,) best scores is not finite."""
    missing = (~scores.isfinite()).nonzero()
    if missing.size(0) == 0:
        return
    sequence = int(missing[0, 0])
    if bool(scores[sequence] == -torch.inf):
        cause = (
            "every path through it scores -inf. Allow a tag at each position, and check that the "
            "constraints allow a path of its length"
        )
    else:
        cause = (
            "its emissions or the CRF's parameters hold NaN or +inf, as after training has "
            "diverged, or the mask has negative entries"
        )
    raise ValueError(
        f"cannot decode sequence {sequence}: {cause}. To go on without it, call viterbi and keep "
        "the paths whose score is finite."
    )


def _best_paths(crf: Settings, emissions: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """(B, T) tags, and (B,) scores in the widest dtype."""
    _check_input(crf, emissions, None, mask)
    table = _table_of(crf, emissions, mask)
    best, offset = table.first, torch.zeros_like(table.first[:, 0])
    history: list[Tensor] = []
    for t, scores in enumerate(table.emissions.unbind()):
        best, sources, peak = best_step(best, scores, table.counted[t], table.steps)
        offset = offset + peak
        history.append(sources)
    score, state = (best + table.ends).max(1)
    path = [state]
    while len(history) > 0:
        path.append(step_back(path[-1], history.pop()))
    return finish_paths(table, torch.stack(path)[:-1].flip(0), score + offset)


def _log_partition(table: ScoreTable) -> Tensor:
    sums = table.first
    for t, scores in enumerate(table.emissions.unbind()):
        sums = torch.where(table.counted[t], sum_step(sums, table.steps) + scores, sums)
    return logsumexp(sums + table.ends)


def _path_score(table: ScoreTable, tags: Tensor) -> Tensor:
    """(B,) for (T, B) tags, which must be in range even where dropped."""
    counted = table.counted[:, :, 0]
    states = [table.first.argmax(1)]
    for t in range(tags.size(0)):
        states.append(torch.where(counted[t], tags[t], states[-1]))
    moves = table.steps[torch.stack(states)[:-1], tags]
    scores = moves + table.emissions.gather(2, tags[:, :, None])[:, :, 0]
    return scores.masked_fill(~counted, 0.0).sum(0) + table.ends[states[-1]]


def _table_of(crf: Settings, emissions: Tensor, mask: Tensor | None) -> ScoreTable:
    allowed = crf.allowed
    if allowed is not None:
        allowed = allowed.to(emissions.device)
    if not crf.batch_first:
        emissions = emissions.transpose(0, 1)
        if mask is not None:
            mask = mask.t()
    widest = torch.float32 if emissions.is_mps else torch.float64
    return make_table(emissions, crf.transitions, crf.start, crf.end, allowed, mask, widest)


def _as_result(values: Tensor, crf: Settings, emissions: Tensor) -> Tensor:
    wide = emissions.dtype == torch.float64 or crf.transitions.dtype == torch.float64
    return values if wide else values.float()


def _counted_tags(tags: Tensor, mask: Tensor | None, num_tags: int) -> Tensor:
    if tags.is_floating_point():
        raise TypeError("tags must be integers, got floating-point numbers")
    counted = tags.long() != _inputs.IGNORED_TAG
    if mask is not None:
        counted = counted & (mask != 0)
    bad = (counted & ((tags < 0) | (tags.long() >= num_tags))).nonzero()
    if bad.size(0) > 0:
        row, column = int(bad[0, 0]), int(bad[0, 1])
        raise IndexError(
            f"Target {int(tags[row, column])} is out of bounds. It is tags[{row}, {column}]; "
            f"expected 0 to {num_tags - 1}. Mask or ignore padding, or add tags to the model."
        )
    return counted


def _check_input(
    crf: Settings, emissions: Tensor, tags: Tensor | None, mask: Tensor | None
) -> None:
    if emissions.dim() != 3:
        raise ValueError(f"emissions must have dimension of 3, got {emissions.dim()}")
    if emissions.size(2) != crf.start.size(0):
        raise ValueError(
            f"expected last dimension of emissions is {crf.start.size(0)}, got {emissions.size(2)}"
        )
    for name, values in (("tags", tags), ("mask", mask)):
        if values is not None and values.shape != emissions.shape[:2]:
            raise ValueError(
                f"the first two dimensions of emissions and {name} must match, "
                f"got {emissions.shape[:2]} and {values.shape}"
            )
    if mask is not None:
        if mask.is_signed():
            _inputs.refuse_additive("mask", mask)
        _check_layout(crf, mask != 0)
    if tags is not None:
        _check_layout(crf, tags.long() != _inputs.IGNORED_TAG)


def _check_layout(crf: Settings, counted: Tensor) -> None:
    if not crf.is_layout_stated and bool(_inputs.may_be_transposed(counted)):
        raise ValueError(_inputs.layout_message(f"This input of shape {counted.shape}"))
