"""What the memory tests run, each in a process of its own."""

import contextlib
import gc
import itertools
import resource
import signal
from pathlib import Path

import torch

import seqlabel_fast as sf

from ..conformance.problems import by_hand
from ..conformance.queries import KERNELS, ask, with_leaves
from ..integration.heads import CALLS, Head, batch

HEADROOM = 2**30
# Far more than a refusal takes and far less than any of the jobs would: it catches a hang.
PROCESSOR_SECONDS = 10
# (B, T, K): too many for memory, or so many that a product or a byte count wraps around.
IMPOSSIBLE = [(1, 2**40, 3), (2**40, 1, 3), (2**20, 2**20, 3), (1, 2**61, 2), (2**31, 2**30, 2)]
IMPOSSIBLE += [(1, 2**32 + 2, 3), (2**32 + 2, 2, 3), (1, 2, 2**16 + 1), (1, 2, 2**31)]


def memory():
    """The bytes of this process's address space, and those that are resident."""
    gc.collect()
    pages = Path("/proc/self/statm").read_text().split()[:2]
    return [int(count) * resource.getpagesize() for count in pages]


def soak(count):
    """Prints the growth over `count` calls, among them failed and abandoned ones."""
    head, (emissions, tags, mask) = Head(), batch()

    def train(call):
        result = call(head, emissions, tags, mask)
        if result.requires_grad:
            result.sum().backward()

    def fail():
        with contextlib.suppress(IndexError):
            head.crf.loss(emissions, tags + 9)

    steps = [
        *(lambda call=call: train(call) for call in CALLS.values()),
        fail,
        lambda: head.crf.loss(emissions, tags, mask),
        *[lambda: head.crf.decode(emissions, mask)] * 16,
    ]
    resident = []
    for calls in (count // 20, count):
        for step in itertools.islice(itertools.cycle(steps), calls):
            step()
        resident.append(memory()[1])
    print(resident[1] - resident[0])


def expanded(batch_size, length, num_tags):
    """A problem of any size that takes no memory."""
    return by_hand([[0]]).but(
        emissions=torch.zeros(()).expand(batch_size, length, num_tags),
        transitions=torch.zeros(()).expand(num_tags, num_tags),
        start=None,
        end=None,
        tags=torch.tensor(0).expand(batch_size, length),
        weight=torch.ones(()).expand(num_tags),
        candidates=torch.tensor(True).expand(batch_size, length, num_tags),
    )


def attempt(name, function, *arguments):
    print(name, end=": ", flush=True)
    signal.setitimer(signal.ITIMER_VIRTUAL, PROCESSOR_SECONDS)
    try:
        function(*arguments)
    except (MemoryError, OverflowError, RuntimeError, ValueError):
        print("refused")
    else:
        print("returned")


def overreach():
    """Prints what becomes of each impossible call."""
    limit = memory()[0] + HEADROOM
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    for sizes in IMPOSSIBLE:
        problem = expanded(*sizes)
        # A score reads only its path, which is possible for two positions of however many tags.
        for query in [x for x in KERNELS if x != "score" or sizes[:2] != (1, 2)]:
            attempt(f"{query} {sizes}", ask, query, problem)
            trained = with_leaves(problem).but(reduction="sum")
            attempt(f"{query} {sizes} in training", ask, query, trained)
        attempt(f"decode {sizes}", sf.functional.crf_decode, problem.emissions, problem.transitions)
        if sizes[2] < 4:
            attempt(
                f"cross-entropy {sizes}", sf.masked_cross_entropy, problem.emissions, problem.tags
            )
    for query, k in itertools.product(["topk", "sample"], [2**28, 2**32 + 1, 2**62]):
        attempt(f"{query} of {k}", ask, query, expanded(2, 40, 3).but(k=k))
    # The result fits, and the kernel's own workspace does not.
    attempt("topk workspace", ask, "topk", expanded(1, 4_000_000, 1000).but(k=2))
    if ask("viterbi", by_hand([[0, 1]])).tags.item() == 1:
        print("still working")
