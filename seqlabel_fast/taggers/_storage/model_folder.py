"""A model's folder: a manifest, and the folder of weights that it names.

A save writes new weights beside the old and then replaces the manifest, so it is atomic.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from seqlabel_fast import __version__, schemes

from .._models import MAX_LABELS, MODELS, Model, Spec, model_class
from .files import check_name, checksum, discard, publish, scratch, write_text

FORMAT = 2
MANIFEST = "tagger.json"

_WEIGHTS = re.compile(r"weights-[0-9a-f]{12}")
# Among the weights, so that a checksum covers what the manifest says of them.
_SPEC = "spec.json"
# As they are in a model of format 1.
_NEW_IN_FORMAT_2: dict[str, Any] = {
    "has_features": False,
    "feature_columns": [],
    "segmentation": None,
}
WRITER = f"seqlabel_fast {__version__}"
_RELEASE_0_1 = "seqlabel_fast 0.1.0"
_MAX_MANIFEST_BYTES = 16 << 20


class ModelError(ValueError):
    """A folder that holds no model, a damaged one, or one from a later release."""


def save_model(model: Model, folder: Path) -> str:
    """Returns the name of the weights, which tells this model from any other."""
    spec = model.spec
    with scratch(folder) as partial:
        written = partial / "weights"
        written.mkdir()
        model.save(written)
        (written / _SPEC).write_bytes(_describe(spec))
        files = _checksums(written)
        name = _name(files)
        _place(written, folder / name)
    manifest = {
        "format": FORMAT,
        "written_by": WRITER,
        "model": spec.name,
        "scheme": spec.scheme,
        "by_character": spec.by_character,
        "has_features": spec.has_features,
        "feature_columns": spec.feature_columns,
        "labels": spec.labels,
        "weights": name,
        "sha256": files,
        "segmentation": spec.segmentation,
    }
    _commit(folder, manifest)
    return name


def finish_model(source: Path, folder: Path, run: str) -> None:
    """Make the model in `source`, which may be `folder` itself, the result of a whole run."""
    manifest = _read_manifest(source)
    if source != folder:
        with scratch(folder) as partial:
            shutil.copytree(source / manifest["weights"], partial / "weights")
            _place(partial / "weights", folder / manifest["weights"])
    _commit(folder, {**manifest, "run": run})


def finished_run(folder: Path) -> tuple[object, object]:
    """What `finish_model` was given, if anything, and the release that saved the model."""
    manifest = _read_manifest(folder)
    return manifest.get("run"), manifest.get("written_by")


def holds_model(folder: Path, name: str) -> bool:
    """Whether what `save_model` saved under this name is still there, and whole."""
    try:
        manifest = _read_manifest(folder)
        _verify(folder / name, manifest.get("sha256"))
        _check_spec(_spec(manifest), folder / name, manifest["sha256"])
    except ValueError:
        return False
    return manifest["weights"] == name


def is_weights(path: Path) -> bool:
    return bool(_WEIGHTS.fullmatch(path.name)) and path.is_dir()


def _place(written: Path, weights: Path) -> None:
    if not weights.exists():
        publish(written, weights)
        return
    # The same weights are there, perhaps damaged, and perhaps beside files of the user's.
    for name in _files(written):
        (weights / name).parent.mkdir(parents=True, exist_ok=True)
        publish(written / name, weights / name)


def _commit(folder: Path, manifest: Mapping[str, Any]) -> None:
    write_text(folder / MANIFEST, json.dumps(manifest, ensure_ascii=False, indent=2) + "\n")
    for old in list(filter(is_weights, folder.iterdir())):
        # Only a folder that is named after its content is ours, with nothing of the user's in it.
        if old.name != manifest["weights"] and old.name == _name(_checksums(old)):
            discard(old)


def load_model(folder: Path) -> Model:
    check_name(folder)
    manifest = _read_manifest(folder)
    while True:
        try:
            return _load(folder, manifest)
        except ModelError:
            # A run that is still training may have just put a better model in its place.
            tried, manifest = manifest, _read_manifest(folder)
            if manifest["weights"] == tried["weights"]:
                raise


def _read_manifest(folder: Path) -> dict[str, Any]:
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


def _load(folder: Path, manifest: dict[str, Any]) -> Model:
    name = manifest.get("model")
    if name not in MODELS:
        cause = "it is damaged, or needs a later seqlabel_fast"
        raise ModelError(f"{folder}: {MANIFEST} names the unknown model {name!r:.60}; {cause}")
    kind = model_class(name)
    try:
        spec = _spec(manifest)
        _verify(folder / manifest["weights"], manifest.get("sha256"))
        model = kind.load(spec, folder / manifest["weights"])
        _check_spec(spec, folder / manifest["weights"], manifest["sha256"])
    except PermissionError:
        raise
    except (ValueError, OSError, RecursionError, SafetensorError) as error:
        raise _damaged(folder, str(error.__cause__ or error)) from None
    return model


def _spec(manifest: dict[str, Any]) -> Spec:
    labels, scheme = manifest.get("labels"), manifest.get("scheme", "")
    is_list = isinstance(labels, list) and all(isinstance(x, str) and x for x in labels)
    if not labels or not is_list or not len(set(labels)) == len(labels) <= MAX_LABELS:
        raise ValueError(f"{MANIFEST} has no list of distinct labels")
    if not all(map(schemes.is_visible, labels)):
        raise ValueError(f"{MANIFEST} has a label with an invisible character")
    if scheme not in (None, *schemes.SCHEMES):
        raise ValueError(f"{MANIFEST} has the unknown scheme {scheme!r:.60}")
    columns, segmentation = manifest.get("feature_columns", []), manifest.get("segmentation")
    if not isinstance(columns, list) or not all(isinstance(x, str) for x in columns):
        raise ValueError(f"{MANIFEST} has no list of feature columns")
    if not isinstance(segmentation, dict | None):
        raise ValueError(f"{MANIFEST} has a segmentation that is not an object")
    spec = Spec(
        name=str(manifest.get("model")),
        labels=tuple(labels),
        scheme=scheme,
        by_character=manifest.get("by_character") is True,
        has_features=manifest.get("has_features") is True,
        feature_columns=tuple(columns),
        segmentation=segmentation,
        is_from_0_1=manifest.get("written_by") == _RELEASE_0_1,
    )
    spec.constraints()  # which checks the labels against the scheme
    spec.segmenter()  # and this its rules
    return spec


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


def _check_spec(spec: Spec, weights: Path, files: Mapping[str, str]) -> None:
    if spec.labels != tuple(sorted(spec.labels)):
        raise ValueError(f"the labels in {MANIFEST} are no longer in their order")
    if _SPEC not in files:
        return
    saved = json.loads((weights / _SPEC).read_bytes())
    if not isinstance(saved, dict) or _NEW_IN_FORMAT_2 | saved != json.loads(_describe(spec)):
        raise ValueError(f"{MANIFEST} no longer agrees with {weights.name}/{_SPEC}")


def _describe(spec: Spec) -> bytes:
    return json.dumps({key: x for key, x in asdict(spec).items() if key != "is_from_0_1"}).encode()


def _name(checksums: Mapping[str, str]) -> str:
    listed = json.dumps(checksums, sort_keys=True)
    return f"weights-{hashlib.sha256(listed.encode()).hexdigest()[:12]}"


def _checksums(folder: Path) -> dict[str, str]:
    return {name: checksum(folder / name) for name in _files(folder)}


def _files(folder: Path) -> list[str]:
    return sorted(x.relative_to(folder).as_posix() for x in folder.rglob("*") if x.is_file())


def _damaged(folder: Path, cause: str) -> ModelError:
    return ModelError(f"{folder}: the model is damaged: {cause}; copy or train it again")
