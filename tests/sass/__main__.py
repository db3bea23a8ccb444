"""Runs the conformance suite on the machine code that nvcc makes, in an interpreter.

The architectures run side by side, and each must reach every kernel. Other arguments go to pytest,
to choose among the tests or to name others.
"""

import argparse
import importlib
import os
import runpy
import sys

from builder.plan import BuildError

from ..emulator.suite import SUITE, Run
from .build import build_extension
from .library import Interpreter, labels_of, read_listings
from .listing import ARCHITECTURES


def run_suite(module, architectures, options, arguments):
    common = ["-p", f"{__package__}.plugin", f"-otestpaths={' '.join(SUITE)}", *arguments]
    common += ["--cycles"] * options.cycles
    if options.share is None:
        groups = [[architecture] for architecture in architectures]
    else:
        groups, common = [architectures], [*common, f"--seed={options.share}"]
    runs = []
    for group in groups:
        names = [f"sm_{architecture}" for architecture in group]
        logs = module.parent / "-".join(names)
        chosen = [f"--arch={architecture}" for architecture in group]
        runs.append(Run(", ".join(names), module, logs, [*chosen, *common], os.environ))
    labels = labels_of(read_listings(module.parent))
    passed = True
    for group, run in zip(groups, runs, strict=True):
        passed &= run.passes()
        if not arguments:
            kernels = {f"{a} {name}": f"{labels[name]} on sm_{a}" for a in group for name in labels}
            passed &= run.reached(kernels)
    return passed


def run_script(module, architectures, options):
    sys.path.insert(0, str(module.parent))
    importlib.import_module("_seqlabel_fast")
    import seqlabel_fast as sf

    interpreter = Interpreter(read_listings(module.parent))
    for architecture in architectures:
        print(f"== sm_{architecture}", flush=True)
        interpreter.use_card(architecture, options.cycles)
        sys.argv = list(options.script)
        try:
            with sf.use_backend("emulated"):
                runpy.run_path(options.script[0], run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise
        finally:
            print(faults := interpreter.take_faults(), end="", file=sys.stderr)
        if faults:
            return False
        if options.cycles:
            print(interpreter.describe(interpreter.take_launches()))
    return True


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.sass", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("--arch", type=int, choices=ARCHITECTURES, action="append", help="default: all")
    add("--share", type=int, metavar="SEED", help="run most tests on only one architecture")
    add("--cycles", action="store_true", help="list each launch's cycles, from assumed latencies")
    add("--script", nargs=argparse.REMAINDER, help="run this file and its arguments, not pytest")
    options, arguments = parser.parse_known_args()
    if options.script is not None and (arguments or not options.script):
        parser.error("expected --script FILE, followed by that file's own arguments")
    architectures = sorted(set(options.arch or ARCHITECTURES))
    module = build_extension()
    if options.script:
        return int(not run_script(module, architectures, options))
    return int(not run_suite(module, architectures, options, arguments))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BuildError as error:
        sys.exit(str(error))
