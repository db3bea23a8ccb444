"""`seqlabel info` and `seqlabel check`: what this machine runs, and whether it runs it rightly."""

import platform
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import TextIO

import seqlabel_fast as sf
from seqlabel_fast.cli._options import DEVICE
from seqlabel_fast.cli._output import open_output

_FIRST_COLUMN = 40


def info() -> None:
    """Show versions, backends, threads and GPUs."""
    with open_output() as stream:
        write_facts(stream)


def check(device: str = DEVICE) -> None:
    """Test each kernel against its float64 definition, and time a few. Exits 1 on a mismatch."""
    with open_output() as stream:
        write_facts(stream)
        import torch

        from seqlabel_fast._check import comparisons_for, judge, races_for

        cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
        if device not in (names := ["cpu", *(["cuda", *cards] if cards else [])]):
            cause = f"this machine has {', '.join(names)}"
            raise ValueError(f"cannot check the device {device!r}: {cause}")
        place = torch.device(device)
        if (backend := sf.backend(place)) in sf.available_backends("meta"):  # pure PyTorch alone
            sf.CRF(1).to(place).decode(torch.zeros(1, 1, 1, device=place))  # warns of the cause
            raise ValueError(f"no kernels to check on {place}: its backend is {backend}")
        stream.write(f"\nChecking the {backend} kernels on {place}.\n")

        add_row, faults = _table(stream, "Call", "Inputs", "Worst error", "Allowed", "Result  "), []
        for comparison in comparisons_for(place):
            verdict = judge(comparison, place)
            figures = str(len(comparison.cases)), f"{verdict.error:.1e}", f"{verdict.allowed:.0e}"
            add_row(comparison.name, *figures, "MISMATCH" if verdict.faults else "ok")
            faults += [f"- {comparison.name} at {fault}\n" for fault in verdict.faults]
        if faults:
            stream.writelines(["\n", *faults])
            raise ValueError("some kernels give wrong results; please report this, with the table")

        add_row = _table(
            stream, "Timed call", "Ours, ms", "Peer       ", "Peer, ms", "Times faster"
        )
        for race in races_for(place):
            ours, theirs = race.seconds(place)
            peer = (f"{1e3 * theirs:.3f}", f"{theirs / ours:.1f}") if theirs else ("", "absent")
            add_row(f"{race.name} {race.shape}", f"{1e3 * ours:.3f}", race.peer, *peer)
        stream.write("\nEvery kernel matches its definition.\n")


def write_facts(stream: TextIO) -> None:
    stream.writelines(f"{name:<14} {value}\n" for name, value in _facts())


def _facts() -> Iterator[tuple[str, object]]:
    yield "seqlabel_fast", sf.__version__
    yield "Python", platform.python_version()
    yield "platform", platform.platform()
    if not find_spec("torch"):
        from seqlabel_fast.taggers import cpu_kernels

        yield "torch", "none"
        yield "CPU backend", getattr(cpu_kernels(), "name", "none")
        return
    import torch

    yield "torch", torch.__version__
    yield "CPU backend", _backends("cpu", plainest="baseline")
    yield "threads", torch.get_num_threads()
    has_gpu = torch.cuda.is_available()
    if torch.version.cuda or has_gpu:
        yield "CUDA backend", _backends("cuda", plainest="cuda")
    for index in range(torch.cuda.device_count()) if has_gpu else ():
        gpu = torch.cuda.get_device_properties(index)
        memory = gpu.total_memory / 2**30
        yield f"GPU {index}", f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {memory:.0f} GiB"
    if not has_gpu:
        yield "GPU", "none" if torch.version.cuda else "none (this torch is built without CUDA)"


def _backends(device: str, plainest: str) -> str:
    """With the cause and the cure, if the device cannot run even its plainest kernels."""
    names = f"{sf.backend(device)} (available: {', '.join(sf.available_backends(device))})"
    try:
        with sf.use_backend(plainest):
            return names
    except ValueError as refusal:
        return f"{names}; {refusal}"


def _table(stream: TextIO, *titles: str) -> Callable[..., None]:
    """Starts a Markdown table. Each row shows at once, so that a hung kernel can be told."""
    widths = [_FIRST_COLUMN, *map(len, titles[1:])]

    def add_row(*cells: str) -> None:
        print(f"| {' | '.join(map(str.ljust, cells, widths))} |", file=stream, flush=True)

    stream.write("\n")
    add_row(*titles)
    add_row(*("-" * width for width in widths))
    return add_row
