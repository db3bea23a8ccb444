"""The CUDA kernels, by the first toolkit that works and suits this machine, or why there are none.

No card need be visible. If one is, and no toolkit at hand will do, NVIDIA's wheels are fetched.
"""

import os
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from . import nvcc
from .cards import OLDEST_CARD, Machine, dotted, listed_cards, this_machine
from .compiler import architectures, compiler_requirements
from .nvcc import Toolkit
from .plan import SOURCES, BuildError, Part, Unit, object_name

# 0 leaves the kernels out, 1 makes it an error to, and `pip` also insists on NVIDIA's wheels.
SWITCH = "SEQLABEL_FAST_CUDA"
KERNELS = sorted((SOURCES / "cuda").rglob("*.cu"))

# Machine code for each, and PTX that the driver compiles for later cards. Making PTX takes most of
# the compiler's time, so Turing's serves them all, but for the cross-entropy: that would lose the
# bfloat16 instructions that Ampere brought.
_DEFAULT_CARDS = {75, 80, 90}
_DEFAULT_CODE = ("-gencode=arch=compute_75,code=[sm_75,sm_80,sm_90,compute_75]",)
_BFLOAT16_CODE = (
    "-gencode=arch=compute_75,code=[sm_75]",
    "-gencode=arch=compute_80,code=[sm_80,sm_90,compute_80]",
)
# No --use_fast_math: the guard of the scaled recursion counts on denormals.
_FLAGS = ("-std=c++17", "-O3", "-Xcompiler=-fPIC,-fvisibility=hidden")

_AGAIN = "run `pip install .` in the source folder"
_GET_CUDA_12 = "Install nvcc 12, as `conda install -c conda-forge cuda-nvcc=12` does"


def cuda_requirements() -> list[str]:
    """What pip must add to the build's environment."""
    return [nvcc.WHEELS] if os.environ.get(SWITCH) == "pip" else []


def find_toolkit() -> Toolkit | None:
    """The first at hand, for its headers and tools. Nothing is fetched or compiled."""
    programs = _programs()
    try:
        return nvcc.describe(programs[0]) if programs else None
    except BuildError as error:
        raise BuildError(f"{programs[0]} {error}. Set CUDA_HOME to another toolkit.") from None


def cuda_part(flags: Sequence[str] = ()) -> Part:
    """The kernels, compiled with any extra `flags`, or else a part that says why there are none."""
    if _wanted() == "0":
        return _no_kernels(f"{SWITCH}=0 left them out. Unset it and {_AGAIN}")
    if sys.platform != "linux" or architectures():  # the second is a build for macOS
        return _no_kernels("they build only on Linux, which includes WSL")
    if compiler_requirements():  # Zig's C++ library is not the one that nvcc's objects expect
        return _no_kernels(f"nvcc needs GCC or Clang. With one of them, {_AGAIN}")
    try:
        listed, machine = listed_cards(), this_machine()
        toolkit = _choose_toolkit(machine)
    except BuildError as error:
        return _no_kernels(str(error))
    print(
        f"Building the CUDA kernels with {toolkit.nvcc[0]}, {dotted(toolkit.version)}", flush=True
    )
    cards = dict.fromkeys(machine.cards, False) | listed
    command = (*toolkit.nvcc, *_FLAGS, *_code_flags(cards, toolkit.cards), *flags)
    units = [
        Unit(source, object_name("cuda", source), (*command, *_default_code(source)))
        for source in KERNELS
    ]
    # The static runtime loads the driver on first use, so the module imports without one.
    libraries = (*toolkit.library_flags, "-lcudart_static", "-ldl", "-lpthread", "-lrt")
    return Part(units, ("SEQLABEL_CUDA",), libraries)


def in_place_of(failed: Part) -> Part:
    """For kernels that did not build, though their toolkit passed the probe."""
    advice = "" if _wanted() else f". To see the messages, set {SWITCH}=1 and {_AGAIN}"
    return _no_kernels(f"the build with {failed.units[0].command[0]} failed{advice}")


def _wanted() -> str:
    wanted = os.environ.get(SWITCH, "")
    if wanted not in ("", "0", "1", "pip"):
        raise BuildError(f"expected {SWITCH} to be 0, 1 or pip, got {wanted!r}")
    return wanted


def _no_kernels(reason: str) -> Part:
    """The module keeps the reason for its warning, since pip hides what a build prints."""
    if _wanted() in ("1", "pip"):
        raise BuildError(
            f"{SWITCH}={_wanted()} demands the CUDA kernels, but {reason}.\n"
            f"To install without them, set {SWITCH}=0."
        )
    message = f"this build has no CUDA kernels: {reason}"
    print(f"seqlabel_fast: {message}.", flush=True)
    escaped = re.sub(rb"[^\w .,:=/]", lambda byte: b"\\%03o" % byte[0][0], message.encode())
    return Part([], (f'SEQLABEL_WHY_NO_CUDA="{escaped.decode()}"',))


def _named_toolkit() -> list[str]:
    """No other stands in for it. `CUDA_HOME` alone names none, as many systems set it."""
    return nvcc.nvcc_in_cuda_home() if _wanted() == "1" else []


def _programs() -> list[str]:
    if _wanted() == "pip":
        return nvcc.nvcc_of_the_wheels()
    return _named_toolkit() or nvcc.every_nvcc()


def _choose_toolkit(machine: Machine) -> Toolkit:
    faults = []
    for program in _programs():
        try:
            return _vetted(program, machine)
        except BuildError as error:
            faults.append(f"{program} {error}")
    if _named_toolkit():
        raise BuildError(f"{faults[0]}. Set CUDA_HOME to another toolkit, or unset it")
    try:
        machine.check(nvcc.WHEELS_CUDA, nvcc.WHEELS_OLDEST_CARD)
        if not machine.cards and _wanted() != "pip":
            raise BuildError("was not fetched, as the build saw no card")
        return _vetted(nvcc.fetch_nvcc(), machine)
    except BuildError as error:
        faults.append(f"the nvcc of NVIDIA's wheels {error}")
    raise BuildError(f"no nvcc would do: {'; '.join(faults)}. {_cure(machine)}")


def _vetted(program: str, machine: Machine) -> Toolkit:
    toolkit = nvcc.describe(program)
    machine.check(toolkit.version, min(toolkit.cards))
    nvcc.probe(toolkit, _FLAGS)
    return toolkit


def _cure(machine: Machine) -> str:
    """Each ends in a build that checks the machine again, so none leads to useless kernels."""
    if machine.cards and max(machine.cards) < OLDEST_CARD:
        return f"None builds them for a card before {OLDEST_CARD / 10}"
    if machine.driver and machine.driver < (12, 0):
        return f"Update the driver, and {_AGAIN}"
    if not machine.cards:
        return f"On the machine with the card, {_AGAIN}. To build elsewhere, see docs/cuda.md"
    if max(machine.cards) < nvcc.WHEELS_OLDEST_CARD:
        return f"{_GET_CUDA_12}, and {_AGAIN}"
    if machine.driver and machine.driver[0] < nvcc.WHEELS_CUDA[0]:
        return f"{_GET_CUDA_12}, or update the driver, and {_AGAIN}"
    return (
        f"Set {SWITCH}=pip if only your own pip command reaches an index, or CXX if nvcc rejects "
        f"the C++ compiler, and {_AGAIN}"
    )


def _code_flags(cards: dict[int, bool], supported: set[int]) -> list[str]:
    """For the cards beyond the defaults, each with PTX if it asks for that."""
    flags = []
    for card, with_ptx in sorted(cards.items()):
        if card not in supported:
            warnings.warn(f"the CUDA kernels get no machine code for sm_{card}", stacklevel=1)
        elif card not in _DEFAULT_CARDS:
            ptx = f",compute_{card}" if with_ptx else ""
            flags.append(f"-gencode=arch=compute_{card},code=[sm_{card}{ptx}]")
    return flags


def _default_code(source: Path) -> tuple[str, ...]:
    return _BFLOAT16_CODE if source.parent.name == "cross_entropy" else _DEFAULT_CODE
