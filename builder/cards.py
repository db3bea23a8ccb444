"""The cards to build for: this machine's, with their driver, and those that the user lists."""

import os
import re
import subprocess
from typing import NamedTuple

from .plan import BuildError

Version = tuple[int, int]  # of CUDA

OLDEST_CARD = 70  # the first with __grid_constant__
OLDEST_CUDA = (11, 8)  # the first with sm_90 and cudaLaunchKernelEx
_PATIENCE = 60  # seconds; nvidia-smi hangs on a card that has crashed
# The names that torch takes in TORCH_CUDA_ARCH_LIST. Each comes before any that begins it.
_FAMILIES = {
    "kepler+tesla": "3.7",
    "kepler": "3.5",
    "maxwell+tegra": "5.3",
    "maxwell": "5.0 5.2",
    "pascal": "6.0 6.1",
    "volta+tegra": "7.2",
    "volta": "7.0",
    "turing": "7.5",
    "ampere+tegra": "8.7",
    "ampere": "8.0 8.6",
    "ada": "8.9",
    "hopper": "9.0",
    "blackwell+tegra": "11.0",
    "blackwell": "10.0 10.3 12.0 12.1",
}


class Machine(NamedTuple):
    cards: frozenset[int] = frozenset()  # such as 86 for compute capability 8.6
    driver: Version | None = None  # the newest CUDA that it supports

    def check(self, cuda: Version, oldest_card: int) -> None:
        """Raises if no card here would load the kernels that a toolkit makes.

        A driver runs the machine code of every toolkit up to the end of its major version, but no
        PTX newer than itself. A card needs PTX only if it is too new for the toolkit, and then
        the driver that knows it is newer than the toolkit too.
        """
        if self.cards and max(self.cards) < oldest_card:
            raise BuildError(
                f"needs compute capability {oldest_card / 10}, and the card has "
                f"{max(self.cards) / 10}"
            )
        needed = max((cuda[0], 0), OLDEST_CUDA)
        if self.driver and self.driver < needed:
            raise BuildError(
                f"needs a driver for CUDA {dotted(needed)}, and this one supports only "
                f"{dotted(self.driver)}"
            )


def this_machine() -> Machine:
    """As nvidia-smi tells it, since the build has no PyTorch to ask."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return Machine()
    listing = _ask_driver("--query-gpu=compute_cap", "--format=csv,noheader")
    cards = _parse_cards(" ".join(re.findall(r"^\d+\.\d$", listing, re.MULTILINE)))
    driver = re.search(r"CUDA (?:UMD )?Version *: (\d+)\.(\d+)", _ask_driver())  # UMD from 610 on
    return Machine(frozenset(cards), (int(driver[1]), int(driver[2])) if driver else None)


def listed_cards() -> dict[int, bool]:
    """Each card of `TORCH_CUDA_ARCH_LIST`, and whether it asks for PTX too."""
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    return {} if listed == "native" else _parse_cards(listed)


def dotted(version: Version) -> str:
    return "{}.{}".format(*version)


def _parse_cards(text: str) -> dict[int, bool]:
    """From a list like `7.5;8.6+PTX Hopper`."""
    names = "|".join(map(re.escape, _FAMILIES))
    plain = re.sub(names, lambda name: _FAMILIES[name[0]], text.lower())
    cards: dict[int, bool] = {}
    for word in re.findall(r"[^;,\s'\"]+", plain):
        match = re.fullmatch(r"(\d+)\.(\d)[af]?(\+ptx)?", word)
        if match is None:
            raise BuildError(f"expected TORCH_CUDA_ARCH_LIST like '7.5;8.6+PTX', got {text!r}")
        card = int(match[1] + match[2])
        cards[card] = cards.get(card, False) or bool(match[3])
    return cards


def _ask_driver(*arguments: str) -> str:
    """Whatever it prints, since one faulty card among sound ones makes it exit with an error."""
    command = ["nvidia-smi", *arguments]
    try:
        return subprocess.run(
            command, capture_output=True, errors="replace", timeout=_PATIENCE, check=False
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
