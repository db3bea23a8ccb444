"""A model's folder: a manifest, and the folder of weights that it names.

A save writes new weights beside the old and then replaces the manifest, so that a crash or a full
disk leaves either the old model or the new.
"""

import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors import SafetensorError

from seqlabel_fast import __version__, schemes

from ._spec import MAX_LABELS, MODELS, Spec, architecture_of
from ._weights import Weights

FORMAT = 4
MANIFEST = "tagger.json"
METRICS = "metrics.jsonl"
UNFINISHED = ".seqlabel-run"  # a folder, which goes when the run ends
WRITER = f"seqlabel_fast {__version__}"

_SCRATCH = ".seqlabel-partial"
_WEIGHTS = re.compile(r"weights-[0-9a-f]{12}")
# Among the weights, so that a checksum covers what the manifest says of them.
_SPEC = "spec.json"
# What a key means where an earlier format lacks it.
_DEFAULTS: dict[str, Any] = {
    "by_character": False,
    "has_features": False,
    "feature_columns": [],
    "segmentation": None,
    "temperature": 1.0,
}
_RELEASE_0_1 = "seqlabel_fast 0.1.0"
_MAX_MANIFEST_BYTES = 16 << 20


class ModelError(ValueError):
    """A folder that holds no model, a damaged one, or one from a later release."""


def save_model(model: Any, folder: Path, notes: Mapping[str, Any] = {}, **changes: Any) -> None:
    """Of a `Model` or `Weights`, with `notes` for the manifest and `changes` to its spec."""
    described = _describe(spec := replace(model.spec, **changes))
    with scratch(folder) as partial:
        (written := partial / "weights").mkdir()
        model.save(written)
        (written / _SPEC).write_text(json.dumps(described), encoding="ascii")
        files = _checksums(written)
        name = _name(files)
        # The same weights may be there, perhaps damaged, and perhaps beside files of the user's.
        for part in files if (folder / name).exists() else [""]:
            (folder / name / part).parent.mkdir(parents=True, exist_ok=True)
            publish(written / part, folder / name / part)
    head = {"format": FORMAT, "written_by": _RELEASE_0_1 if spec.is_from_0_1 else WRITER, **notes}
    manifest = head | {"model": described.pop("name"), "weights": name, "sha256": files} | described
    write_text(folder / MANIFEST, json.dumps(manifest, ensure_ascii=False, indent=2) + "\n")
    for old in list(filter(is_weights, folder.iterdir())):
        # Only a folder that is named after its content is ours, with nothing of the user's in it.
        if old.name != name and old.name == _name(_checksums(old)):
            discard(old)


def packed(model: Any) -> dict[str, bytes]:
    """The content of the model's folder, by each file's path in it."""
    with TemporaryDirectory() as name:
        save_model(model, Path(name))
        return {file: Path(name, file).read_bytes() for file in _files(Path(name))}


@contextmanager
def unpacked(files: Mapping[str, bytes]) -> Iterator[Path]:
    with TemporaryDirectory(ignore_cleanup_errors=True) as name:  # Windows keeps a mapped file
        for file, content in files.items():
            Path(name, file).parent.mkdir(parents=True, exist_ok=True)
            Path(name, file).write_bytes(content)
        yield Path(name)


def segmentation_in(weights: Path) -> dict[str, Any] | None:
    """The rules for cutting text, if this Hugging Face model is the weights of a model of ours."""
    if not (weights / _SPEC).is_file():
        return None
    with suppress(ValueError, AttributeError):  # somebody else's file of that name
        return json.loads((weights / _SPEC).read_bytes()).get("segmentation")
    return None


def is_weights(path: Path) -> bool:
    return bool(_WEIGHTS.fullmatch(path.name)) and path.is_dir()


def is_part_of_model(path: Path, folder: Path) -> bool:
    """Whether writing to this path would harm the model in the folder, or its run."""
    parts = [folder / name for name in (MANIFEST, METRICS, UNFINISHED)]
    parts += filter(is_weights, folder.iterdir())
    real = Path(os.path.realpath(path))  # `resolve` raises RuntimeError on a loop of links
    places = [x for x in (real, *real.parents) if x.exists()]
    return any(part.exists() and part.samefile(place) for part in parts for place in places)


def load_model(folder: Path, *, as_arrays: bool = False) -> Any:
    """A `Model`. `as_arrays` gives `Weights` with no PyTorch, or None if it has an encoder."""
    check_name(folder)
    manifest = read_manifest(folder)
    while True:
        try:
            return _load(folder, manifest, as_arrays)
        except ModelError:
            # A run that is still training may have just put a better model in its place.
            tried, manifest = manifest, read_manifest(folder)
            if manifest["weights"] == tried["weights"]:
                raise


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        cause = f"it has no {MANIFEST}" if folder.exists() else "there is no such folder"
        cause = "it is a file" if folder.is_file() else cause
        raise ModelError(f"{folder}: expected a model folder from `seqlabel train`, but {cause}")
    if path.stat().st_size > _MAX_MANIFEST_BYTES:
        raise _damaged(folder, f"{MANIFEST} is over the limit of 16 MB")
    try:
        manifest = json.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise _damaged(folder, f"{MANIFEST} is not JSON: {error}") from None
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if type(version) is not int or version < 1:
        raise _damaged(folder, f"{MANIFEST} has no format number")
    if version > FORMAT:
        raise ModelError(
            f"{folder}: the model has format {version!s:.20}, but seqlabel_fast {__version__} "
            f"reads formats up to {FORMAT}; upgrade seqlabel_fast"
        )
    if not isinstance(manifest.get("weights"), str) or not _WEIGHTS.fullmatch(manifest["weights"]):
        raise _damaged(folder, f"{MANIFEST} does not name a folder of weights")
    return manifest


def _load(folder: Path, manifest: dict[str, Any], as_arrays: bool) -> Any:
    name, weights = manifest.get("model"), folder / manifest["weights"]
    if name not in MODELS:
        cause = "it is damaged, or needs a later seqlabel_fast"
        raise ModelError(f"{folder}: {MANIFEST} names the unknown model {name!r:.60}; {cause}")
    kind: Any = Weights
    if not as_arrays:
        from ._models import model_class

        kind = model_class(name)
    elif architecture_of(name).encoder:
        return None
    try:
        spec = _spec(_DEFAULTS | manifest)
        _verify(weights, manifest.get("sha256"))
        model = kind.load(spec, weights)
        if spec.labels != tuple(sorted(spec.labels)):
            raise ValueError(f"the labels in {MANIFEST} are no longer in their order")
        if _SPEC in manifest["sha256"]:
            saved = json.loads((weights / _SPEC).read_bytes())
            if not isinstance(saved, dict) or _DEFAULTS | saved != _describe(spec):
                raise ValueError(f"{MANIFEST} no longer agrees with {weights.name}/{_SPEC}")
    except PermissionError:
        raise
    except (ValueError, OSError, RecursionError, SafetensorError) as error:
        raise _damaged(folder, str(error.__cause__ or error)) from None
    return model


def _spec(manifest: dict[str, Any]) -> Spec:
    for key, (is_valid, fault) in _CHECKS.items():
        if not is_valid(manifest.get(key, "")):
            raise ValueError(f"{MANIFEST} has {fault}")
    values: Any = {key: tuple(x) if type(x := manifest[key]) is list else x for key in _CHECKS}
    spec = Spec(manifest["model"], is_from_0_1=manifest.get("written_by") == _RELEASE_0_1, **values)
    spec.allowed()  # which checks the labels against the scheme
    spec.segmenter()  # and this its rules
    return spec


def _are_strings(items: object) -> bool:
    return isinstance(items, list) and all(isinstance(x, str) for x in items)


def _are_labels(items: Any) -> bool:
    are_visible = _are_strings(items) and all(map(schemes.is_visible, items))
    return are_visible and 0 < len(set(items)) == len(items) <= MAX_LABELS


_CHECKS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "labels": (_are_labels, "no list of distinct labels with only visible characters"),
    "scheme": (lambda x: x in (None, *schemes.SCHEMES), "an unknown scheme"),
    "by_character": (lambda x: isinstance(x, bool), "a by_character that is not true or false"),
    "has_features": (lambda x: isinstance(x, bool), "a has_features that is not true or false"),
    "feature_columns": (_are_strings, "no list of feature columns"),
    "segmentation": (lambda x: isinstance(x, dict | None), "a segmentation that is not an object"),
    "temperature": (
        lambda x: type(x) in (int, float) and 1e-3 <= x <= 1e3,
        "no temperature from 0.001 to 1000",
    ),
}


def _verify(weights: Path, expected: object) -> None:
    if not isinstance(expected, dict) or not expected:
        raise ValueError(f"{MANIFEST} has no checksums")
    found = _checksums(weights)
    for name, digest in expected.items():
        if found.get(name, "") != digest:
            fault = "has changed or is cut short" if name in found else "is missing"
            raise ValueError(f"{weights.name}/{name:.80} {fault}")
    if _name(expected) != weights.name:
        raise ValueError(f"the list of checksums in {MANIFEST} has changed")


def _describe(spec: Spec) -> dict[str, Any]:
    """As JSON gives it back."""
    return json.loads(json.dumps({key: getattr(spec, key) for key in ("name", *_CHECKS)}))


def _name(checksums: Mapping[str, str]) -> str:
    return f"weights-{digest_of(dict(sorted(checksums.items())))}"


def digest_of(json_data: object) -> str:
    return hashlib.sha256(json.dumps(json_data).encode()).hexdigest()[:12]


def _checksums(folder: Path) -> dict[str, str]:
    return {name: checksum(folder / name) for name in _files(folder)}


def _files(folder: Path) -> list[str]:
    return sorted(x.relative_to(folder).as_posix() for x in folder.rglob("*") if x.is_file())


def _damaged(folder: Path, cause: str) -> ModelError:
    return ModelError(f"{folder}: the model is damaged: {cause}; copy or train it again")


def check_name(folder: Path) -> None:
    """safetensors and Hugging Face's tokenizers open no path but one in UTF-8."""
    try:
        str(folder).encode()
    except UnicodeEncodeError:
        shown = os.fsencode(folder).decode(errors="backslashreplace")
        raise ValueError(
            f"{shown}: the path of a model's folder must be UTF-8; rename it, or choose another"
        ) from None


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """An empty folder inside `folder`, from which finished files are moved into place."""
    path = folder / _SCRATCH
    shutil.rmtree(path, ignore_errors=True)  # what a killed run left
    try:
        path.mkdir()
        yield path
    except OSError as error:
        raise OSError(error.errno, f"cannot save: {error.strerror or error}", str(folder)) from None
    except SafetensorError as error:
        raise OSError(f"{folder}: cannot save: {error}") from None
    finally:
        shutil.rmtree(path, ignore_errors=True)


def publish(source: Path, target: Path) -> None:
    """Move a file or folder into place once all of it is on the disk."""
    # safetensors makes files that only their owner can read, whatever the umask.
    mode = source.parent.stat().st_mode & 0o666
    for path in [*source.rglob("*"), source]:
        if path.is_file() and path.stat().st_mode & 0o777 != mode:
            path.chmod(mode)
        _sync(path)
    source.replace(target)
    _sync(target.parent)


def write_text(path: Path, text: str) -> None:
    with scratch(path.parent) as partial:
        (partial / path.name).write_text(text, encoding="utf-8", errors="backslashreplace")
        publish(partial / path.name, path)


def discard(path: Path) -> None:
    """Remove a folder in one step, so that a kill cannot leave half of it."""
    with scratch(path.parent) as partial, suppress(OSError):
        path.replace(partial / path.name)


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _sync(path: Path) -> None:
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
