"""The decoders of hidden Markov models, each for one sequence."""

from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.case import Contender
from benchmarks.kernels.inputs import Batch

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]


def _decode(emissions: Floats, start: Floats, offsets: Integers, diagonals: Floats) -> Integers:
    """diagonals[n, j] scores the move from j + offsets[n] to j. The inner loop is vectorised."""
    length, num_tags = emissions.shape
    best = np.full((length, num_tags), -np.inf, np.float32)
    best[0] = start + emissions[0]
    for t in range(1, length):
        for n, offset in enumerate(offsets):
            low, high = max(0, -offset), min(num_tags, num_tags - offset)
            now, scores = best[t, low:high], diagonals[n, low:high]
            before = best[t - 1, low + offset : high + offset]
            for j in range(high - low):
                # A plain max becomes a masked store, which is several times slower on AMD.
                now[j] = -min(-now[j], -before[j] - scores[j])
        now, emitted = best[t], emissions[t]
        for j in range(num_tags):
            now[j] += emitted[j]
    path = np.empty(length, np.int64)
    path[-1] = best[-1].argmax()
    for t in range(length - 1, 0, -1):
        peak = -np.inf
        for n, offset in enumerate(offsets):
            i = path[t] + offset
            if 0 <= i < num_tags and best[t - 1, i] + diagonals[n, path[t]] > peak:
                peak, path[t - 1] = best[t - 1, i] + diagonals[n, path[t]], i
    return path


@cache
def _compiled() -> Any:
    return import_module("numba").njit(fastmath={"nnan", "nsz", "reassoc"})(_decode)


def numba(operation: str, batch: Batch) -> Contender:
    """A banded loop, which is told where the bands are."""
    transitions = batch.transitions.numpy()
    sources, targets = np.nonzero(np.isfinite(transitions))
    offsets, numbers = np.unique(sources - targets, return_inverse=True)
    diagonals = np.full((len(offsets), len(transitions)), -np.inf, np.float32)
    diagonals[numbers, targets] = transitions[sources, targets]
    emissions, start = batch.emissions[0].numpy(), batch.start_transitions.numpy()
    return Contender(partial(_compiled(), emissions, start, offsets, diagonals), _read)


def librosa(operation: str, batch: Batch) -> Contender:
    """It takes probabilities, states first."""
    emitted, moves, start = _probabilities(batch)
    viterbi = import_module("librosa.sequence").viterbi
    return Contender(partial(viterbi, emitted.T, moves, p_init=start), _read)


def hmmlearn(operation: str, batch: Batch) -> Contender:
    """A model whose observations are their own log-likelihoods."""

    class Model(import_module("hmmlearn.base").BaseHMM):
        def _compute_log_likelihood(self, observations: Any) -> Any:
            return observations

    model = Model(batch.num_tags)
    _, model.transmat_, model.startprob_ = _probabilities(batch)
    return Contender(partial(model.predict, batch.emissions[0].double().numpy()), _read)


def _probabilities(batch: Batch) -> list[Any]:
    scores = batch.emissions[0], batch.transitions, batch.start_transitions
    return [x.double().softmax(-1).numpy() for x in scores]


def _read(path: Any) -> list[torch.Tensor]:
    return [torch.from_numpy(path.astype("int64"))[None]]
