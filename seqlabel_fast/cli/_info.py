"""`seqlabel info`."""

import platform
from importlib.util import find_spec
from typing import TextIO

import seqlabel_fast as sf
from seqlabel_fast.cli._output import open_output


def info() -> None:
    """Show versions, backends, threads and GPUs."""
    with open_output() as stream:
        write_facts(stream)


def write_facts(stream: TextIO) -> None:
    facts = {
        "seqlabel_fast": sf.__version__,
        "Python": platform.python_version(),
        "platform": platform.platform(),
        **(_with_torch() if find_spec("torch") else _without_torch()),
    }
    stream.writelines(f"{name:<14} {value}\n" for name, value in facts.items())


def _without_torch() -> dict[str, object]:
    from seqlabel_fast.taggers import cpu_kernels

    return {"torch": "none", "CPU backend": getattr(cpu_kernels(), "name", "none")}


def _with_torch() -> dict[str, object]:
    import torch

    facts = {
        "torch": torch.__version__,
        "CPU backend": _backends("cpu", plainest="baseline"),
        "threads": torch.get_num_threads(),
    }
    if torch.version.cuda or torch.cuda.is_available():
        facts["CUDA backend"] = _backends("cuda", plainest="cuda")
    if torch.cuda.is_available():
        for index in range(torch.cuda.device_count()):
            gpu = torch.cuda.get_device_properties(index)
            memory = gpu.total_memory / 2**30
            facts[f"GPU {index}"] = f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {memory:.0f} GiB"
    else:
        facts["GPU"] = "none" if torch.version.cuda else "none (this torch is built without CUDA)"
    return facts


def _backends(device: str, plainest: str) -> str:
    """With the cause and the cure, if the device cannot run even its plainest kernels."""
    names = f"{sf.backend(device)} (available: {', '.join(sf.available_backends(device))})"
    try:
        with sf.use_backend(plainest):
            return names
    except ValueError as refusal:
        return f"{names}; {refusal}"
