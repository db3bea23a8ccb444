"""Runs the conformance suite on the CUDA sources, emulated on the CPU.

The two checkers run side by side, in opposite scheduling orders, and each must reach every kernel
in its build. Other arguments go to pytest in place of the suite.
"""

import argparse
import re
import subprocess
import sys

from builder.cuda import KERNELS
from builder.plan import BuildError

from .build import CHECKERS, environment_for, units_for
from .suite import SUITE, Run, build_module

WHOLE = (*SUITE, "tests/gpu/test_routes.py", "-k", "emulated")
KERNEL_SYMBOL = r"^(\w+) t (?:void )?seqlabel::cuda::\(anonymous namespace\)::(\w+_kernel\b.*\))$"


def build(name):
    checker = CHECKERS[name]
    return build_module(name, units_for(name, checker, KERNELS), checker.link_flags)


def start(name, order, module, arguments):
    title = f"checking {name}, in {order} order"
    return Run(title, module, module.parent, arguments, environment_for(name, order))


def kernels_in(module):
    """A kernel is a function whose name ends in `_kernel`, and the log holds their addresses."""
    symbols = subprocess.check_output(["nm", "--demangle", module], text=True)
    found = re.findall(KERNEL_SYMBOL, symbols, re.MULTILINE)
    return {str(int(address, 16)): name for address, name in found if "{lambda" not in name}


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.emulator", description=__doc__, allow_abbrev=False
    )
    parser.add_argument("--swap-orders", action="store_true", help="give each checker the other")
    options, arguments = parser.parse_known_args()
    orders = ["reverse", "forward"] if options.swap_orders else ["forward", "reverse"]
    orders = dict(zip(CHECKERS, orders, strict=True))
    modules = {name: build(name) for name in CHECKERS}
    runs = {name: start(name, orders[name], modules[name], arguments or WHOLE) for name in CHECKERS}
    passed = True
    for name, run in runs.items():
        passed &= run.passes()
        if not arguments:
            passed &= run.reached(kernels_in(modules[name]))
    return int(not passed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BuildError as error:
        sys.exit(str(error))
