"""Runs the suite on a build whose backend `emulated` has the CUDA kernels. tests/sass does too."""

import subprocess
import sys
from pathlib import Path

from builder.extension import build_extension
from builder.plan import Part

OUT = Path(__file__).resolve().parents[2] / "build/cuda"
OBJECTS = OUT / "objects"
SUITE = ("tests/conformance", "tests/gpu/test_launch_shapes.py", "tests/gpu/test_training.py")
DEFINES = ("SEQLABEL_CUDA", "SEQLABEL_EMULATED", "SEQLABEL_SANITIZED")


def build_module(name, units, link_flags):
    """All such builds share the objects of the bindings and of the CPU's kernels."""
    part = Part(units, DEFINES, link_flags)
    return build_extension(OUT / name, OBJECTS, [part], vectorised=False)


class Run:
    """A pytest process, which may run beside others. It notes its kernels in `EMULATOR_LOG`."""

    def __init__(self, title, module, logs, arguments, environment):
        self.title = title
        self.output, self.kernel_log = logs / "pytest.log", logs / "kernels.log"
        logs.mkdir(exist_ok=True)
        self.kernel_log.write_text("")
        # A sanitizer writes straight to the descriptor, and ends the process.
        options = ["-q", "--capture=sys", "-pno:cacheprovider", f"--extension={module.parent}"]
        command = [sys.executable, "-m", "pytest", *options, "--backend=emulated", *arguments]
        variables = {**environment, "EMULATOR_LOG": str(self.kernel_log), "OMP_NUM_THREADS": "1"}
        with self.output.open("w") as file:
            self.process = subprocess.Popen(command, env=variables, stdout=file, stderr=file)

    def passes(self):
        print(f"== {self.title}", flush=True)
        status = self.process.wait()
        print(self.output.read_text())
        return status == 0

    def reached(self, kernels):
        """Whether it launched just these kernels: a name for each line that the log should have."""
        launched = set(self.kernel_log.read_text().splitlines())
        print(f"{len(launched)} of {len(kernels)} kernels ran")
        for key in sorted(kernels.keys() - launched):
            print(f"never ran: {kernels[key]}")
        for key in sorted(launched - kernels.keys()):
            print(f"the kernel at {key} must be named *_kernel, in an anonymous namespace")
        return bool(launched) and launched == kernels.keys()
