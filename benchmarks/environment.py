"""What a reader needs to know of a run to repeat it: hardware, versions and commit."""

import os
import platform
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from typing import Any

from benchmarks.tables import escape

_PEERS = ["pytorch-crf", "jax", "torch-struct", "python-crfsuite", "transformers"]
_PEERS_ON = {
    "cpu": ["numba", "librosa", "hmmlearn", "onnxruntime", "seqeval"],
    "cuda": ["liger-kernel", "quack-kernels"],
}


def describe(device: str = "cpu") -> dict[str, Any]:
    """The environment as JSON data. A package that is not installed has the version None."""
    # Imported here so that a report can be redone without torch.
    import torch

    import seqlabel_fast as sf

    return {
        "date": datetime.now(timezone.utc).date().isoformat(),
        "commit": _output("git", "describe", "--always", "--dirty", "--exclude=*"),
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
        "cores": os.cpu_count(),
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
        "device": device,
        "backend": sf.backend(device),
        "versions": {
            "Python": platform.python_version(),
            "torch": str(torch.__version__),
            **{name: _version(name) for name in _PEERS + _PEERS_ON[device]},
        },
    }


def hardware(environment: Mapping[str, Any]) -> str:
    """The GPU, or the processor, with the backend."""
    return f"{environment['gpu'] or environment['processor']}, {environment['backend']} backend"


def summary(environment: Mapping[str, Any]) -> str:
    """A paragraph of Markdown."""
    host = f"{environment['processor']}, " if environment["gpu"] else ""
    versions = ", ".join(
        f"{name} {version or 'not installed'}" for name, version in environment["versions"].items()
    )
    return escape(
        f"{hardware(environment)} ({host}{environment['cores']} cores, {environment['system']}). "
        f"{versions}. Commit {environment['commit'] or 'unknown'}, {environment['date']}."
    )


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return _output("sysctl", "-n", "machdep.cpu.brand_string") or platform.machine()


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _output(*command: str) -> str | None:
    try:
        return subprocess.check_output(
            command, cwd=Path(__file__).parent, stderr=subprocess.DEVNULL, text=True
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
