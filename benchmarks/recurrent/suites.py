"""What is measured of the recurrent layers, and the target that each figure is held to."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

from benchmarks.case import Case, Contender, UnfitError
from benchmarks.environment import usable_cores
from benchmarks.limits import PEAK, at_the_peak
from benchmarks.recurrent.contenders import (
    ONNX_RUNTIME,
    TAGGER,
    TORCH,
    Problem,
    batches_of,
    build,
    comparable,
    multiply_adds,
)
from benchmarks.results import OURS, Target

ONE_THREAD = "one thread"
_TRAINING, _INFERENCE, _BOTH = [True], [False], [True, False]
_LAYERS = ("LSTM", "GRU", "RNN")


def tagger(options: Namespace) -> Iterator[Case]:
    """An ordinary BiLSTM-CRF after `swap_modules`, forward and backward."""
    problems = _grid(TAGGER, _TRAINING, num_tags=9)
    problems += _grid(TAGGER, _TRAINING, batch_sizes=[32], num_tags=17)
    return _cases(options, problems, _goals("A swapped BiLSTM-CRF", 3, mean=3))


def training(options: Namespace) -> Iterator[Case]:
    """LSTM, forward and backward."""
    return _cases(options, _grid("LSTM", _TRAINING), _goals("LSTM training", 2, mean=3))


def inference(options: Namespace) -> Iterator[Case]:
    """LSTM, inference."""
    name = "LSTM inference"
    targets = _goals(name, 2, mean=2) + _goals(name, 1, mean=1, peer=ONNX_RUNTIME)
    return _cases(options, _grid("LSTM", _INFERENCE), targets)


def gru(options: Namespace) -> Iterator[Case]:
    """GRU."""
    return _cases(options, _grid("GRU", _BOTH), _goals("GRU", 2, mean=2))


def rnn(options: Namespace) -> Iterator[Case]:
    """RNN."""
    return _cases(options, _grid("RNN", _BOTH), _goals("RNN", 2, mean=2))


def sizes(options: Namespace) -> Iterator[Case]:
    """Other sizes."""
    problems = _grid("LSTM", _BOTH, (8, 384, 768), (1, 32))
    return _cases(options, problems, _goals("LSTM of other sizes", 0.95))


def unpacked(options: Namespace) -> Iterator[Case]:
    """Sequences of one length, for which PyTorch's LSTM runs oneDNN."""
    problems = [x for n in (1, 20) for x in _grid("LSTM", _BOTH, (100, 384), (1, 32), length=n)]
    return _cases(options, problems, _goals("Unpacked LSTM", 0.95))


def threads(options: Namespace) -> Iterator[Case]:
    """A second thread."""
    targets = _goals("LSTM on two threads", 1.6, mean=1.6, peer=ONE_THREAD)
    return _cases(options, _grid("LSTM", _BOTH, (100, 256)), targets, threads=2)


def memory(options: Namespace) -> Iterator[Case]:
    """The recurrent layers' peak memory."""
    problems = [x for model in _LAYERS for x in _grid(model, _BOTH, [100], (1, 128))]
    return _cases(options, problems, _goals("Recurrent layers' memory", 1), unit="bytes")


def calls(options: Namespace) -> Iterator[Case]:
    """The recurrent layers at one size."""
    if not (options.operation or options.shape):
        for model in _LAYERS:
            yield from _cases(options, _grid(model, _BOTH, [100], [32]), [])


def _grid(
    model: str,
    modes: Sequence[bool],
    units: Sequence[int] = (50, 100, 256),
    batch_sizes: Sequence[int] = (1, 8, 32, 128),
    **others: int,
) -> list[Problem]:
    every = product(modes, units, batch_sizes)
    return [Problem(model, size, width, trains, **others) for trains, width, size in every]


def _goals(name: str, each: float, mean: float | None = None, peer: str = TORCH) -> list[Target]:
    target = Target(f"{name} against {peer}", each, peer)
    return [target._replace(goal=mean, of_mean=True), target] if mean else [target]


def _cases(
    options: Namespace, problems: list[Problem], targets: list[Target], **fields: Any
) -> Iterator[Case]:
    """Against those whom the targets name. The kernels are the CPU's."""
    others = [*dict.fromkeys(target.label for target in targets)] or [TORCH]
    for problem in problems[: 1 if options.quick else None] * (options.device == "cpu"):
        contenders: dict[str, Any] = {x: partial(_contender, problem, x) for x in (OURS, *others)}
        if problem.model != TAGGER and "unit" not in fields:
            contenders[PEAK] = partial(at_the_peak, multiply_adds(problem), "cpu")
        place = f"{problem.units} units, B = {problem.batch_size}"
        peers = [name for name in others if name != ONE_THREAD]
        yield Case(str(problem), place, contenders, peers, targets, **fields)


def _contender(problem: Problem, name: str) -> Contender:
    if name == ONE_THREAD and usable_cores() < 2:
        raise UnfitError("needs two cores")
    call = build(problem, name)
    call()  # or what PyTorch sets up once for the process would count as its memory
    return Contender(
        call,
        lambda results: [comparable(result) for result in results],
        count=len(batches_of(problem)),
        threads=1 if name == ONE_THREAD else None,
        tiny=build(problem._replace(batch_size=1, units=2), name),
    )
