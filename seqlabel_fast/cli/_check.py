"""`seqlabel check`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TextIO

import seqlabel_fast as sf
from seqlabel_fast.cli._info import write_facts
from seqlabel_fast.cli._output import open_output
from seqlabel_fast.cli._torch import Device, needing_torch

if TYPE_CHECKING:
    import torch

_FIRST_COLUMN = 40


@needing_torch()
def check(device: Device = "cpu") -> None:
    """Test each kernel against its float64 definition, and time a few. Exits 1 on a mismatch."""
    with open_output() as stream:
        write_facts(stream)
        place = _device_with_kernels(device)
        stream.write(f"\nChecking the {sf.backend(place)} kernels on {place}.\n")
        if faults := _compare(stream, place):
            stream.writelines(["\n", *(f"- {fault}\n" for fault in faults)])
            raise ValueError("some kernels give wrong results; please report this, with the table")
        _time(stream, place)
        stream.write("\nEvery kernel matches its definition.\n")


def _device_with_kernels(name: str) -> "torch.device":
    import torch

    cards = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    names = ["cpu", *(["cuda", *cards] if cards else [])]
    if name not in names:
        raise ValueError(f"cannot check the device {name!r}: this machine has {', '.join(names)}")
    device = torch.device(name)
    if sf.backend(device) in sf.available_backends("meta"):  # which has pure PyTorch alone
        sf.CRF(1).to(device).decode(torch.zeros(1, 1, 1, device=device))  # warns of the cause
        raise ValueError(f"no kernels to check on {device}: its backend is {sf.backend(device)}")
    return device


def _compare(stream: TextIO, device: "torch.device") -> list[str]:
    from seqlabel_fast._check import comparisons_for, judge

    add_row = _table(stream, ["Call", "Inputs", "Worst error", "Allowed", "Result  "])
    faults = []
    for comparison in comparisons_for(device):
        verdict = judge(comparison, device)
        figures = [str(len(comparison.cases)), f"{verdict.error:.1e}", f"{verdict.allowed:.0e}"]
        add_row([comparison.name, *figures, "MISMATCH" if verdict.faults else "ok"])
        faults += [f"{comparison.name} at {fault}" for fault in verdict.faults]
    return faults


def _time(stream: TextIO, device: "torch.device") -> None:
    from seqlabel_fast._check import races_for

    add_row = _table(stream, ["Timed call", "Ours, ms", "Peer       ", "Peer, ms", "Times faster"])
    for race in races_for(device):
        ours, theirs = race.seconds(device)
        peer = [f"{1e3 * theirs:.3f}", f"{theirs / ours:.1f}"] if theirs else ["", "absent"]
        add_row([f"{race.name} {race.shape}", f"{1e3 * ours:.3f}", race.peer, *peer])


def _table(stream: TextIO, titles: Sequence[str]) -> Callable[[Sequence[str]], None]:
    """Starts a Markdown table. Each row shows at once, so that a hung kernel can be told."""
    widths = [_FIRST_COLUMN, *map(len, titles[1:])]
    add_row = partial(_write_row, stream, widths)
    stream.write("\n")
    add_row(titles)
    add_row(["-" * width for width in widths])
    return add_row


def _write_row(stream: TextIO, widths: Sequence[int], cells: Sequence[str]) -> None:
    print(f"| {' | '.join(map(str.ljust, cells, widths))} |", file=stream, flush=True)
