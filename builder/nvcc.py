"""NVIDIA's compiler: where to find one, how to fetch one, and whether it works.

An error here says what is wrong with a toolkit, in words that follow the toolkit's name.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from tempfile import TemporaryDirectory

from .cards import OLDEST_CARD, OLDEST_CUDA, Version, dotted
from .compiler import words_of
from .plan import SOURCES, BuildError

# The wheels before 13.0 have no nvcc, and 13.0's headers clash with those of glibc 2.42.
WHEELS_CUDA = (13, 2)
WHEELS_OLDEST_CARD = 75
# One release holds the parts to versions that match.
WHEELS = f"cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]=={dotted(WHEELS_CUDA)}.*"

_IN_WHEELS = "nvidia/cu13/bin/nvcc"
# Not in Python's environment, where PyTorch pins other versions of the same wheels.
_FETCHED = SOURCES.parent / "build" / f"nvcc-{dotted(WHEELS_CUDA)}"
_USUAL_NVCC = "/usr/local/cuda/bin/nvcc"


@dataclass(frozen=True)
class Toolkit:
    nvcc: tuple[str, ...]  # with the host compiler, if one is chosen
    version: Version
    programs: Path  # the folder of nvcc itself, and of the tools that come with it
    includes: list[str]  # folders
    library_flags: list[str]
    cards: set[int]  # that it can build the kernels for


def nvcc_in_cuda_home() -> list[str]:
    home = os.environ.get("CUDA_HOME")
    return _existing(f"{home}/bin/nvcc") if home else []


def nvcc_of_the_wheels() -> list[str]:
    """Those in Python's environment, and then those that an earlier build fetched."""
    installed = distributions(name="nvidia-cuda-nvcc")
    return _existing(*(wheel.locate_file(_IN_WHEELS) for wheel in installed), _FETCHED / _IN_WHEELS)


def every_nvcc() -> list[str]:
    """All that are at hand, in the order in which to try them."""
    return _existing(*nvcc_in_cuda_home(), "nvcc", _USUAL_NVCC, *nvcc_of_the_wheels())


def fetch_nvcc() -> str:
    """By a pip of our own, since a build requirement that cannot be had would end the install."""
    print(f"Fetching {WHEELS} into {_FETCHED}", flush=True)
    failure = "could not be fetched"
    python = [sys.executable, "-I"]  # or the build's isolation would hide pip
    options = ["--upgrade", "--only-binary=:all:", "--no-user", "--no-input", "--retries=2"]
    with TemporaryDirectory() as folder:
        if subprocess.run([*python, "-m", "pip"], capture_output=True, check=False).returncode:
            _run([*python, "-m", "venv", folder], failure)  # uv's environments have no pip
            python[0] = f"{folder}/bin/python"
        _run([*python, "-m", "pip", "install", *options, f"--target={_FETCHED}", WHEELS], failure)
    return str(_FETCHED / _IN_WHEELS)


def describe(program: str) -> Toolkit:
    release = re.search(r"release (\d+)\.(\d+)", _run([program, "--version"]).stdout)
    version = (int(release[1]), int(release[2])) if release else (0, 0)
    if version < OLDEST_CUDA:
        raise BuildError(f"is not nvcc {dotted(OLDEST_CUDA)} or later")
    host = words_of("CXX")
    nvcc = (program, *(("-ccbin", *host) if len(host) == 1 else ()))
    # nvcc may be a wrapper script, so ask it where its files are.
    steps = _run([*nvcc, "--verbose", "-E", "-x", "cu", os.devnull]).stderr
    programs = Path(" ".join(_setting(steps, "_HERE_")))
    includes = [word.removeprefix("-I") for word in _setting(steps, "INCLUDES")]
    libraries = [word for word in _setting(steps, "LIBRARIES") if Path(word).name != "stubs"]
    libraries.append(f"-L{programs.parent / 'lib'}")  # the wheels' nvcc names lib64 instead
    known = re.findall(r"sm_(\d+)", _run([program, "--list-gpu-code"]).stdout)
    cards = {card for card in map(int, known) if card >= OLDEST_CARD}
    return Toolkit(nvcc, version, programs, includes, libraries, cards)


def probe(toolkit: Toolkit, flags: Sequence[str]) -> None:
    """Compiles and links a kernel with every outside header that ours include.

    Preprocessing would not show that the toolkit's headers clash with the system's.
    """
    sources = "".join(path.read_text("utf-8") for path in sorted(SOURCES.glob("cuda/**/*.cu*")))
    includes = dict.fromkeys(re.findall(r"^#include <.+>", sources, re.MULTILINE))
    with TemporaryDirectory() as folder:
        source = Path(folder, "probe.cu")
        source.write_text("\n".join([*includes, "__global__ void probe() {}\n"]), "utf-8")
        link = ["-shared", *toolkit.library_flags, "-o", f"{folder}/probe.so"]
        _run([*toolkit.nvcc, *flags, "-arch=sm_75", str(source), *link], "cannot build a kernel")


def _existing(*places: object) -> list[str]:
    return list(dict.fromkeys(filter(None, map(shutil.which, map(str, places)))))


def _setting(steps: str, name: str) -> list[str]:
    match = re.search(rf"^#\$ {name}=(.*)$", steps, re.MULTILINE)
    return shlex.split(match[1]) if match else []


def _run(command: list[str], failure: str = "does not work") -> subprocess.CompletedProcess[str]:
    try:
        result = subprocess.run(command, capture_output=True, errors="replace", check=False)
    except OSError as error:
        raise BuildError(f"{failure} ({error.strerror})") from None
    if result.returncode:
        lines = [line for line in result.stderr.splitlines() if line and not line.startswith("#")]
        print(*lines, sep="\n", file=sys.stderr)
        errors = [line for line in lines if re.search(r"\b(error|fatal) ?:", line, re.IGNORECASE)]
        first, *_ = *errors, *lines, f"exit status {result.returncode}"
        raise BuildError(f"{failure} ({first.strip()})")
    return result
