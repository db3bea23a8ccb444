"""The folder that a run writes: its best model, its log and its checkpoint.

One run at a time writes there, and over nothing unasked.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from .. import _folder
from .._folder import MANIFEST, METRICS, UNFINISHED, ModelError, digest_of, is_weights, scratch
from .._models import Model
from .development import Calibration

CHECKPOINT = f"{UNFINISHED}/checkpoint.safetensors"
LOCK = ".seqlabel-lock"
# The files whose names a user's own might have, and what the beginning of ours holds.
_SIGNATURES = {MANIFEST: b'"seqlabel_fast ', METRICS: b'"tokens_per_second"'}
_SIGNATURE_BYTES = 1 << 16


class Epoch(NamedTuple):
    """A line of the metrics log."""

    epoch: int
    loss: float  # per training token
    accuracy: float | None  # on the development sentences, if there are any, as is `f1`
    f1: float | None  # for plain tags, the accuracy again
    seconds: float
    tokens_per_second: float


class OutputFolder:
    def __init__(self, path: Path, is_temporary: bool = False) -> None:
        self.path, self.is_temporary = path, is_temporary
        self.settings: dict[str, Any] = {}  # all that decides the run's result, as JSON data
        self.history: list[Epoch] = []
        self._replaces = False  # whether an older model is here, which stays until the run ends

    @contextmanager
    def locked(self, *, resume: bool, overwrite: bool) -> Iterator[None]:
        """Make the folder, and keep other runs out of it."""
        _folder.check_name(self.path)
        with ExitStack() as stack:
            if not self.path.exists():
                self.path.mkdir(parents=True, exist_ok=True)
                stack.callback(_tidy, self.path)
            elif not self.path.is_dir():
                raise self._refusal("expected a folder for the model, but this is a file")
            try:
                stack.enter_context(FileLock(self.path / LOCK, timeout=0))
            except Timeout:
                raise self._refusal("another run is training in this folder") from None
            except (OSError, NotImplementedError) as error:
                raise OSError(
                    f"{self.path}: cannot lock the folder against other runs "
                    f"({getattr(error, 'strerror', None) or error}); train in a folder that you "
                    "may write, on a file system with locks, and then copy it"
                ) from None
            stack.callback(_tidy, self.path / LOCK)
            self._check_free(resume, overwrite)
            with scratch(self.path):  # a folder that cannot be written shows before any epoch
                self._replaces = self._has(MANIFEST)
            yield

    def _check_free(self, resume: bool, overwrite: bool) -> None:
        for name, signature in _SIGNATURES.items():
            if name == MANIFEST and any(map(is_weights, self.path.iterdir())):
                continue  # ours, however damaged
            with suppress(FileNotFoundError), (self.path / name).open("rb") as file:
                if (beginning := file.read(_SIGNATURE_BYTES)) and signature not in beginning:
                    raise FileExistsError(
                        f"{self.path / name}: a run would replace this file, which seqlabel did "
                        "not write; move it, or choose another folder"
                    )
        if overwrite or (resume and (self.has_checkpoint() or self._has(MANIFEST))):
            return
        if self.has_checkpoint():
            raise self._refusal(
                "holds an unfinished run; go on with `resume=True`, or start again with "
                "`overwrite=True`"
            )
        if self._has(MANIFEST) or self._has(METRICS):
            raise self._occupied("a model" if self._has(MANIFEST) else METRICS)

    def has_checkpoint(self) -> bool:
        return self._has(CHECKPOINT)

    def has_finished(self, *, overwrite: bool) -> bool:
        """Whether a run to be resumed has ended already. Another run's model needs `overwrite`."""
        if self.has_checkpoint() or not self._has(MANIFEST):
            return False
        try:
            manifest = _folder.read_manifest(self.path)
        except ModelError:
            if overwrite:
                return False
            raise
        run, writer = manifest.get("run"), manifest.get("written_by")
        is_this_run = run == digest_of(self.settings)
        if is_this_run or overwrite:
            return is_this_run
        if writer != _folder.WRITER:
            raise self._occupied(
                f"a model of another release, {writer!s:.40}, and no run to resume"
            )
        if run is None:
            raise self._occupied("a model whose run did not end, and whose checkpoint is gone")
        raise self._occupied("a model of other data or options, and no run to resume")

    def save_checkpoint(self, state: Mapping[str, Tensor]) -> None:
        data = {"settings": self.settings, "history": self.history, "replaces": self._replaces}
        tensors, run = {name: x.cpu().contiguous() for name, x in state.items()}, json.dumps(data)
        with scratch(self.path) as partial:
            save_file(tensors, partial / "checkpoint", {"run": run, "crc32": _crc(run, tensors)})
            (self.path / UNFINISHED).mkdir(exist_ok=True)
            _folder.publish(partial / "checkpoint", self.path / CHECKPOINT)

    def load_checkpoint(self) -> dict[str, Tensor]:
        path, state, metadata = self.path / CHECKPOINT, dict[str, Tensor](), dict[str, str]()
        with suppress(SafetensorError), safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata() or {}
            state = {name: file.get_tensor(name) for name in names}
        if metadata.get("crc32") != _crc(metadata.get("run", ""), state):
            advice = "start again with only `overwrite=True`"
            raise ModelError(f"{path}: the checkpoint is damaged; {advice}")
        data = json.loads(metadata["run"])
        for name in {**self.settings, **data["settings"]}:
            if (before := data["settings"].get(name)) != (now := self.settings.get(name)):
                cure = "repeat the first call with `resume=True`"
                raise ValueError(
                    f"{self.path}: cannot resume, since {name} was {before} and is now {now}; "
                    f"{'end the run with that one' if name == 'the release' else cure}, or start "
                    "again with only `overwrite=True`"
                )
        self.history, self._replaces = [Epoch(*x) for x in data["history"]], data["replaces"]
        return state

    def save_best(self, model: Model) -> None:
        """An older model stays until the run ends. Until then, the checkpoint alone has this."""
        if not self._replaces:
            _folder.save_model(model, self.path)

    def write_log(self) -> None:
        lines = "".join(json.dumps(epoch._asdict()) + "\n" for epoch in self.history)
        _folder.write_text(self.path / (UNFINISHED if self._replaces else "") / METRICS, lines)

    def finish(self, model: Model, calibration: Calibration | None) -> None:
        """The checkpoint goes last, so that a resumed run can do all this again."""
        temperature, *errors = calibration or [1.0]
        notes = {"run": digest_of(self.settings), "calibration_errors": errors or None}
        _folder.save_model(model, self.path, notes, temperature=temperature)
        self._replaces = False
        self.write_log()
        _folder.discard(self.path / UNFINISHED)

    def _has(self, name: str) -> bool:
        return (self.path / name).exists()

    def _refusal(self, cause: str) -> FileExistsError:
        return FileExistsError(f"{self.path}: {cause}")

    def _occupied(self, content: str) -> FileExistsError:
        advice = "choose another folder, or pass `overwrite=True`"
        return self._refusal(f"already holds {content}; {advice}")


def _tidy(path: Path) -> None:
    """Remove an empty folder, or a file. Windows refuses the open lock, which filelock removes."""
    with suppress(OSError):
        path.rmdir() if path.is_dir() else path.unlink()


def _crc(run: str, tensors: Mapping[str, Tensor]) -> str:
    crc = zlib.crc32(run.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, crc)
    return str(crc)
