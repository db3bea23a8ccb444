"""What is measured of the CRF and the cross-entropy, and the target that each figure is held to."""

import math
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import torch

import seqlabel_fast as sf
from benchmarks.case import Case, Contender
from benchmarks.kernels.checks import check_for, tolerance
from benchmarks.kernels.contenders import OUR_FUNCTION, OURS_ON_A_CORE, build, cross_entropy
from benchmarks.kernels.contenders.cross_entropy import COPY
from benchmarks.kernels.contenders.ours import PER_EXAMPLE, QUERIES
from benchmarks.kernels.inputs import CROSS_ENTROPY, PLAIN, VARYING, Problem, Shape, generate
from benchmarks.limits import PEAK, VECTOR_LANES, at_the_peak
from benchmarks.results import GRAPHED, MEMORY_RESOLUTION, OURS, Figure, Target
from benchmarks.tables import TIMES, threads_label

SHAPES = [
    *((1, 32, 9), (32, 128, 9), (64, 64, 17), (32, 256, 37), (32, 128, 128), (16, 64, 400)),
    (1, 8192, 9),
    *((576, 8), (4096, 7), (4096, 9), (4096, 13), (16384, 17), (16384, 128), (2048, 32000)),
]
QUICK_SHAPES = [(1, 32, 9), (64, 64, 17), (4096, 9)]
TYPICAL_SHAPES = [(32, 128, 17), (4096, 17)]
QUERY_SHAPES = [(24, 100, 13), (16, 200, 73), (48, 60, 5), (32, 128, 17), (8, 64, 128)]
VARYING_SHAPES = [(1, 32, 9), (32, 128, 9), (64, 64, 17), (16, 64, 64)]
# Where a drop-in is most at risk: a tiny input, and PyTorch's (N, K, T) layout.
DROP_IN_SHAPES = [(32, 9), (32, 9, 128), (32, 2, 4096), (8, 2000, 128)]
# Hidden Markov models with local moves; inputs.py describes each.
BAND_SHAPES = {
    (1, 2000, 360): "band",
    (1, 2000, 400): "left-to-right",
    (1, 2000, 1200): "two-bands",
    (1, 2000, 1202): "pyin",
}
# Beyond this many tags a dense peer, or the check of a loss, takes most of a minute.
MOST_DENSE_TAGS = 1000
GPU_BATCH_SIZE = 256
# From this batch size a card should beat one core. These shapes join the usual ones for that.
LEAST_GPU_BATCH_SIZE = 8
SMALL_BATCH_SHAPES = [(8, 32, 9), (8, 128, 400)]
GROWTH = 10
# The O(K²) a thread of the memory bound, in matrices of K' by K' floats.
MATRICES_PER_THREAD = 8

PEERS = {
    "loss": ["pytorch-crf", "jax", "torch-struct"],
    "decode": ["pytorch-crf"],
    "viterbi": ["jax", "torch-struct"],
    CROSS_ENTROPY: ["torch", "torch-compiled"],
}
CUDA_PEERS = {
    "loss": ["torch-graphed"],
    "viterbi": ["pytorch-crf", "torch-graphed"],
    CROSS_ENTROPY: ["liger", "quack"],
}
VARYING_PEERS = ["torch-struct", "torch-loop"]
# The others keep memory in pools of their own, which hide what one call needs.
MEMORY_PEERS = {"loss": ["pytorch-crf"], "viterbi": [], CROSS_ENTROPY: ["torch"]}
CRF_VARIANTS = ["holes", "constraints", "bfloat16", "confident", "confident+constraints"]

# The most that a query may take, as a multiple of the call that it is set against.
QUERY_GOALS = {
    ("double-backward", PLAIN): 8,
    (PER_EXAMPLE, PLAIN): 8,
    ("marginals", PLAIN): 4,
    ("entropy", PLAIN): 5,
    ("span-probability", PLAIN): 5,
    ("score", PLAIN): 1 / 3,
    ("kl-divergence", PLAIN): 8,
    ("partial-loss", PLAIN): 2.5,
    ("weighted-loss", PLAIN): 5,
    ("top-5", PLAIN): 10,
    ("pair-marginals", VARYING): 4,
    ("entropy", VARYING): 4,
    ("top-5", VARYING): 4,
    ("sample", VARYING): 4,
}

_at_most = partial(Target, at_most=True)


class Entry(NamedTuple):
    """A contender on a problem, at the case's thread count unless another is given."""

    problem: Problem
    name: str = OURS
    threads: int | None = None


def peers(options: Namespace) -> Iterator[Case]:
    """Against the peers.

    `at the peak` is the time of the loss's multiply-adds at the machine's best rate, and `copy`
    that of copying as many bytes as the cross-entropy moves. Their ratios are our shares of those.
    """
    on_gpu = options.device == "cuda"
    for problem in _problems(options, [*PEERS]):
        operation, (batch_size, *others), _ = problem
        names = [OURS, *[OURS + GRAPHED] * (on_gpu and operation != "decode"), *PEERS[operation]]
        names += CUDA_PEERS.get(operation, []) * on_gpu + [COPY] * (operation == CROSS_ENTROPY)
        if options.quick and not options.peer:  # compiling would take longer than all the rest
            names = [name for name in names if name != "torch-compiled"]
        grows = on_gpu and operation in ("loss", "viterbi") and batch_size > 1 and not options.shape
        for each in [problem, *[problem._replace(shape=(GPU_BATCH_SIZE, *others))] * grows]:
            limits = {PEAK: partial(_peak, each, options.device)} if operation == "loss" else {}
            targets = [*_PEER_TARGETS[_kind(options)](operation, each.shape)]
            for count in options.threads:
                yield _case(options, _race(each, names), limits, targets=targets, threads=count)


def _peak(problem: Problem, device: str) -> Figure:
    """The loss needs K² multiply-adds a token forward, backward and for the transitions."""
    tokens = int(generate(problem, device).mask.sum())
    return at_the_peak(3 * problem.shape[2] ** 2 * tokens, device)


_DROP_IN = _at_most("The drop-in, time against `F.cross_entropy`'s", 1.1, OURS, "torch")
_NAMES = {"loss": "CRF loss", "decode": "`decode`", "viterbi": "`viterbi`"}


def _cpu_targets(operation: str, shape: Shape) -> Iterator[Target]:
    if goal := {"loss": 80, "decode": 70}.get(operation):
        yield Target(f"{_NAMES[operation]} against pytorch-crf", goal, "pytorch-crf")
    if operation in ("loss", "viterbi"):
        yield Target(f"{_NAMES[operation]} against JAX", 1, "jax")
        yield Target(f"{_NAMES[operation]} against JAX", 3, "jax", of_mean=True)
    if operation == "loss" and shape[-1] >= 128:
        yield Target("CRF loss at K ≥ 128, share of peak multiply-adds", 0.6, PEAK)
    if operation == CROSS_ENTROPY:
        yield from (Target("Cross-entropy against `F.cross_entropy`", 2.5, "torch"), _DROP_IN)


def _gpu_targets(operation: str, shape: Shape) -> Iterator[Target]:
    if operation in ("loss", "viterbi") and shape[1] >= 64 and shape[2] <= 128:
        yield Target(f"{_NAMES[operation]} against pytorch-crf", 100, "pytorch-crf")
        for peer in ("torch-graphed", "jax"):
            yield Target(f"{_NAMES[operation]}, graphed, against {peer}", 5, peer, OURS + GRAPHED)
    if operation == CROSS_ENTROPY and shape[1] <= 128:
        yield Target("Cross-entropy at K ≤ 128 against `F.cross_entropy`", 1.5, "torch")
    if operation == CROSS_ENTROPY and shape[1] >= 32000:
        yield Target("Cross-entropy at K ≥ 32,000, share of copy bandwidth", 0.85, COPY)


def _fallback_targets(operation: str, shape: Shape) -> Iterator[Target]:
    if goal := {"loss": 3, "decode": 2}.get(operation):
        yield Target(f"{_NAMES[operation]} against pytorch-crf", goal, "pytorch-crf")
    if operation == CROSS_ENTROPY:
        yield _at_most("Cross-entropy, time against `F.cross_entropy`'s", 1.25, OURS, "torch")


_PEER_TARGETS = {"cpu": _cpu_targets, "cuda": _gpu_targets, "fallback": _fallback_targets}


def drop_in(options: Namespace) -> Iterator[Case]:
    """The drop-in on a tiny input, and on (N, K, T)."""
    if options.shape or CROSS_ENTROPY not in (options.operation or [CROSS_ENTROPY]):
        return
    planar = Target("Cross-entropy on (N, K, T) against `F.cross_entropy`", 1, "torch")
    for shape in DROP_IN_SHAPES[: 2 if options.quick else None]:
        entries = _race(Problem(CROSS_ENTROPY, shape), [OURS, "torch"])
        targets = _on_cpu(options, _DROP_IN, *[planar] * (len(shape) == 3))
        yield _case(options, entries, targets=targets)


def bands(options: Namespace) -> Iterator[Case]:
    """Banded transitions.

    One band of 23 moves; at 400 tags, left to right; at 1,200, two blocks with such a band; at
    1,202, pYIN's two with bands of 101. `dense` is our own call on dense transitions.
    """
    shapes = [(1, 100, 96)] if options.quick else [*BAND_SHAPES]
    for dense in _problems(options, ["loss", "viterbi"] * (options.device == "cpu"), shapes):
        batch_size, _, num_tags = dense.shape
        is_large, names, targets = num_tags > MOST_DENSE_TAGS, [OURS], []
        if dense.operation == "loss" and is_large:
            continue
        if dense.operation == "viterbi" and batch_size == 1 and not options.quick:
            names += ["numba"] if is_large else ["numba", "librosa", "hmmlearn"]
            targets += [Target("Banded `viterbi` against a banded loop in numba", 1, "numba")]
        if dense.operation == "viterbi" and (goal := {360: 5, 1200: 30}.get(num_tags)):
            targets += [
                Target(f"Banded `viterbi` at K = {num_tags:,} against dense", goal, "dense")
            ]
        entries = _race(dense._replace(variant=BAND_SHAPES.get(dense.shape, "band")), names)
        yield _case(options, entries | {"dense": Entry(dense)}, targets=_on_cpu(options, *targets))


def varying(options: Namespace) -> Iterator[Case]:
    """Transitions for each position."""
    for problem in _varying_problems(options):
        where, goal = ("K ≤ 17", 10) if problem.shape[2] <= 17 else ("K > 17", 3)
        name = f"Loss with varying transitions at {where}, against"
        targets = [Target(f"{name} {x}", goal, x) for x in VARYING_PEERS]
        targets = _on_cpu(options, *targets) if problem.operation == "loss" else []
        yield _case(options, _race(problem, [OURS, *VARYING_PEERS]), targets=targets)


def core(options: Namespace) -> Iterator[Case]:
    """Against our kernels on one CPU core."""
    if options.device != "cuda":
        return
    target = Target("Every CRF call at B ≥ 8 against one CPU core", 1, OURS_ON_A_CORE)
    shapes = QUICK_SHAPES if options.quick else SHAPES + SMALL_BATCH_SHAPES
    # The check of pair marginals would take gigabytes on these shapes.
    names = [name for name in QUERIES if name != "pair-marginals"]
    for problem in _problems(options, names, shapes) + _varying_problems(options):
        if problem.shape[0] >= LEAST_GPU_BATCH_SIZE:
            entries = {name: Entry(problem, name, 1) for name in (OURS, OURS_ON_A_CORE)}
            yield _case(options, entries, targets=[target])


def threads(options: Namespace) -> Iterator[Case]:
    """Threads."""
    most, name = max(options.threads), "Two threads against one, over 1 ms and B ≥ 16"
    if options.device == "cuda" or most == 1:
        return
    target = Target(name, 1.7, threads_label(1), threads_label(2), least=1e-3)
    # Threads share the one sequence of a large Viterbi.
    lone = [] if options.shape or options.quick else _problems(options, ["viterbi"], BAND_SHAPES)
    for problem in _problems(options, [*MEMORY_PEERS]) + lone[:1]:
        entries = {threads_label(count): Entry(problem, OURS, count) for count in (1, 2, most)}
        targets = _on_cpu(options, *[target] * (problem.shape[0] >= 16))
        yield _case(options, entries, targets=targets, threads=most)


def cliffs(options: Namespace) -> Iterator[Case]:
    """Harder inputs, against plain input with as many tokens."""
    for problem in _problems(options, [*MEMORY_PEERS]):
        names = ["bfloat16", "confident"] if problem.operation == CROSS_ENTROPY else CRF_VARIANTS
        # A lone sequence fills the padded length, and has no room for holes.
        held = [name for name in names if name != "holes" or problem.shape[0] > 1]
        targets = [_at_most(f"Input `{x}` against plain input", 1.3, x, PLAIN) for x in held]
        # The last has no target: it is there to show the exact path's cost.
        names = [PLAIN, *names, *["extreme+constraints"] * (problem.operation == "loss")]
        entries = {name: Entry(problem._replace(variant=name)) for name in names}
        yield _case(options, entries, targets=_on_cpu(options, *targets))


def queries(options: Namespace) -> Iterator[Case]:
    """Each query of the CRF, as a multiple of the loss.

    That is the plain loss with its backward, on the same transitions. With shared transitions
    `topk` stands against `viterbi`, and constraints against the same call without them.
    """
    shapes = [(8, 20, 5)] if options.quick else QUERY_SHAPES
    others = [(name, PLAIN) for name in QUERIES if name not in PEERS]
    constrained = [("loss", "constraints"), ("viterbi", "constraints")]
    for name, variant in dict.fromkeys([*QUERY_GOALS, *others, *constrained]):
        base = {("top-5", PLAIN): "viterbi"}.get((name, variant), name if name in PEERS else "loss")
        goal = 1.3 if variant == "constraints" else QUERY_GOALS.get((name, variant))
        for plain in _problems(options, [base], shapes):
            problem = Problem(name, plain.shape, variant)
            plain = plain._replace(variant=VARYING) if variant == VARYING else plain
            label = variant if name == base else name
            target = _at_most(f"{_title(problem)}, against {_NAMES[base]}", goal, label, base)
            targets = [target] if goal and _kind(options) != "fallback" else []
            case = _case(options, {base: Entry(plain), label: Entry(problem)}, targets=targets)
            yield case._replace(title=_title(problem))


def other_calls(options: Namespace) -> Iterator[Case]:
    """The functions beside the CRF's methods, and the cross-entropy's other forms."""
    shapes = [(8, 20, 5), (64, 5)] if options.quick else TYPICAL_SHAPES
    names = [name for name in QUERIES if name != PER_EXAMPLE]
    for problem in _problems(options, names, shapes):
        case = _case(options, _race(problem, [OURS, OUR_FUNCTION]))
        yield case._replace(title=f"The CRF at {problem.shape}", place=case.title)
    for problem in _problems(options, [CROSS_ENTROPY], shapes):
        forms = [name for name in cross_entropy.BUILDERS if name.startswith(OURS)]
        yield _case(options, _race(problem, forms))


def memory(options: Namespace) -> Iterator[Case]:
    """Peak extra memory.

    Of one call, with its results and without its inputs.
    """
    lanes = VECTOR_LANES.get(sf.backend(options.device))
    for problem in _problems(options, [*MEMORY_PEERS]):
        limits, targets = {}, []
        if problem.operation == "loss" and lanes:
            limits = {"our bound": partial(_memory_bound, problem, lanes, min(options.threads))}
            targets = [_at_most("CRF loss, memory against its bound", 1, OURS, "our bound")]
        elif problem.operation == "loss" and _kind(options) == "fallback":
            targets = [_at_most("CRF loss, memory against pytorch-crf's", 1, OURS, "pytorch-crf")]
        names = [OURS, *MEMORY_PEERS[problem.operation]]
        names += ["pytorch-crf"] * (problem.operation == "viterbi" and options.device == "cuda")
        yield _case(options, _race(problem, names), limits, targets=targets, unit="bytes")
    for problem in _varying_problems(options):
        if problem.operation == "loss" and problem.shape[0] > 1:
            yield _case(options, _race(problem, [OURS, *VARYING_PEERS]), unit="bytes")


def _memory_bound(problem: Problem, lanes: int, threads: int) -> Figure:
    batch_size, length, num_tags = problem.shape
    padded = lanes * math.ceil(num_tags / lanes)
    floats = 4 * batch_size * length * padded + MATRICES_PER_THREAD * padded**2 * threads
    return Figure(torch.float32.itemsize * floats + MEMORY_RESOLUTION)


def growth(options: Namespace) -> Iterator[Case]:
    """Growth.

    Time, then memory, with one size multiplied by ten. The CRF's work grows with B, T and K², and
    its memory with B, T and K.
    """
    for problem in _problems(options, [*MEMORY_PEERS], TYPICAL_SHAPES):
        entries, shape = {"base": Entry(problem)}, problem.shape
        for index, axis in enumerate(_axes(problem.operation)):
            grown = (*shape[:index], GROWTH * shape[index], *shape[index + 1 :])
            entries[f"{axis} {TIMES} {GROWTH}"] = Entry(problem._replace(shape=grown))
        yield from (_case(options, entries, unit=unit) for unit in ("seconds", "bytes"))


def _problems(
    options: Namespace, operations: Sequence[str], usual: Sequence[Shape] = ()
) -> list[Problem]:
    """Those that pass the filters, to which a query counts as the loss."""
    shapes = options.shape or usual or (QUICK_SHAPES if options.quick else SHAPES)
    return [
        Problem(operation, shape)
        for operation in operations
        if (operation if operation in PEERS else "loss") in (options.operation or PEERS)
        for shape in shapes
        if len(shape) == len(_axes(operation))
    ]


def _varying_problems(options: Namespace) -> list[Problem]:
    shapes = VARYING_SHAPES[: 1 if options.quick else None]
    return [x._replace(variant=VARYING) for x in _problems(options, ["loss", "viterbi"], shapes)]


def _axes(operation: str) -> str:
    return "NK" if operation == CROSS_ENTROPY else "BTK"


def _kind(options: Namespace) -> str:
    return "fallback" if sf.backend(options.device) == "fallback" else options.device


def _on_cpu(options: Namespace, *targets: Target) -> list[Target]:
    return [*targets] if _kind(options) == "cpu" else []


def _title(problem: Problem) -> str:
    if problem.operation == CROSS_ENTROPY:
        return "Cross-entropy and backward"
    notes = {VARYING: ", on transitions for each position", "constraints": ", under constraints"}
    return QUERIES[problem.operation].title + notes.get(problem.variant, "")


def _race(problem: Problem, names: Sequence[str]) -> dict[str, Entry]:
    return {name: Entry(problem, name) for name in names}


def _case(
    options: Namespace,
    entries: Mapping[str, Entry],
    limits: Mapping[str, Callable[[], Figure]] | None = None,
    **fields: Any,
) -> Case:
    @cache
    def prepared(problem: Problem) -> tuple[Any, Callable[[Any], float]]:
        inputs = generate(problem, options.device)
        return inputs, check_for(problem, inputs)

    def contender(problem: Problem, name: str, threads: int | None) -> Contender:
        inputs, check = prepared(problem)
        built = build(name, problem.operation, inputs)
        if fields.get("unit") == "bytes":
            tiny = generate(problem._replace(shape=(2,) * len(problem.shape)), options.device)
            built = built._replace(tiny=build(name, problem.operation, tiny).call)
        allowed = tolerance(name, problem)
        return built._replace(check=built.check or check, tolerance=allowed, threads=threads)

    problem = next(iter(entries.values())).problem
    return Case(
        _title(problem),
        str(problem.shape),
        {label: partial(contender, *entry) for label, entry in entries.items()} | (limits or {}),
        [label for label, x in entries.items() if x.name != COPY and not x.name.startswith(OURS)],
        # It speeds up pytorch-crf's loop.
        context=torch.inference_mode if problem.operation == "decode" else nullcontext,
        **fields,
    )
