"""The interpreter as Python sees it. library.h declares the functions."""

import ctypes
import json
from typing import NamedTuple

from .build import LIBRARY, LISTINGS


class Launch(NamedTuple):
    name: str  # mangled
    blocks: int
    threads: int
    cycles: int
    instructions: int


def read_listings(folder):
    return json.loads((folder / LISTINGS).read_text())


def labels_of(listings):
    """A short name for each mangled one."""
    return {name: listing.partition("\n")[0] for _, name, listing in listings}


class Interpreter:
    """A process has one, which an extension in that process launches its kernels in."""

    def __init__(self, listings):
        self.labels = labels_of(listings)
        self.library = ctypes.CDLL(LIBRARY)
        self.library.sass_launch.restype = ctypes.c_bool
        self.library.sass_take_faults.restype = ctypes.c_char_p
        self.library.sass_take_launches.restype = ctypes.c_char_p
        for kernel in listings:
            self.add_kernel(*kernel)

    def add_kernel(self, architecture, name, listing):
        self.library.sass_add_kernel(architecture, name.encode(), listing.encode())

    def use_card(self, architecture, timed=False):
        self.library.sass_use_card(architecture, timed)

    def launch(self, name, blocks, threads, *arguments, shared_bytes=0, cooperative=False):
        """Whether it ran to its end. The arguments are objects of ctypes."""
        addresses = (ctypes.c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        shape = (blocks, threads, shared_bytes, cooperative)
        return self.library.sass_launch(name.encode(), *shape, addresses)

    def take_faults(self):
        return self.library.sass_take_faults().decode()

    def take_launches(self):
        lines = map(str.split, self.library.sass_take_launches().decode().splitlines())
        return [Launch(name, *map(int, counts)) for name, *counts in lines]

    def describe(self, launches):
        lines = [
            f"  {self.labels[name]} <<<{blocks}, {threads}>>> {cycles} cycles, "
            f"{instructions} warp instructions"
            for name, blocks, threads, cycles, instructions in launches
        ]
        total = sum(launch.cycles for launch in launches)
        return "\n".join([*lines, f"  {total} simulated cycles in {len(launches)} launches"])
