"""A model without an encoder as the arrays of its folder, which the extension runs on the CPU."""

from collections.abc import Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from ._cpu import cpu_kernels
from ._features import CONTEXT, Vocabulary, forms
from ._own import OWN, check_known, keyed
from ._spec import Block, Emitter, Floats, Spec

WIDE_FEATURES = ("spelling", CONTEXT)
DEEP_FEATURES = ("word", "ngrams", "shape")
# The wide path reads users' own features this far to each side. Stored models depend on it.
OWN_REACH = 1
VECTORS = "paths.deep.vectors"

_WEIGHTS = "weights.safetensors"
_VOCABULARIES = "vocabularies.safetensors"
_LAYER = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
_CRF = ("transitions", "start_transitions", "end_transitions")


class Weights(Emitter):
    """`arrays` has the parameters under their names in the file."""

    block_tokens = 16_384  # the more in a block, the fewer of its words are distinct

    def __init__(
        self, spec: Spec, vocabularies: Mapping[str, Vocabulary], arrays: Mapping[str, Floats]
    ) -> None:
        self.spec, self.vocabularies, self.arrays = spec, vocabularies, arrays
        self.thread_tokens = 512 if spec.architecture.deep else 4096  # a millisecond of work
        wide, deep, layers = _names(spec, has_vectors=VECTORS in arrays)

        def table(feature: str, name: str) -> tuple[str, Vocabulary, Floats]:
            known = vocabularies[feature]
            return feature, known, arrays[name].reshape(len(known), -1)

        self._network = (
            len(spec.labels),
            *(tuple(map(table, names, names.values())) for names in (wide, deep)),
            tuple(arrays[name] for name in layers),
        )

    @classmethod
    def load(cls, spec: Spec, folder: Path) -> "Weights":
        """Raises `ValueError` if the files do not fit `spec`."""
        try:
            arrays, keys = load_file(folder / _WEIGHTS), load_file(folder / _VOCABULARIES)
        except (TypeError, AttributeError):  # how a type that NumPy lacks shows
            raise ValueError("expected float32 weights and int64 vocabularies") from None
        features = {*feature_names(spec), *["vectors"] * (VECTORS in arrays)}
        if set(keys) != features or any(x.dtype != np.int64 for x in keys.values()):
            raise ValueError(f"{_VOCABULARIES} does not hold the features of a {spec.name}")
        vocabularies = {name: Vocabulary(x.view(np.uint64)) for name, x in keys.items()}
        found = {name: x.shape if x.dtype == np.float32 else () for name, x in arrays.items()}
        if found != _shapes(spec, vocabularies, found):
            raise ValueError(f"{_WEIGHTS} does not fit a {spec.name} of {len(spec.labels)} labels")
        if not all(np.isfinite(x).all() for x in arrays.values()):
            raise ValueError(f"{_WEIGHTS} holds numbers that are not finite")
        return cls(spec, vocabularies, arrays)

    def save(self, folder: Path) -> None:
        save_file(dict(self.arrays), folder / _WEIGHTS)
        keys = {name: x.keys.view(np.int64) for name, x in self.vocabularies.items()}
        save_file(keys, folder / _VOCABULARIES)

    def emit(self, block: Block) -> Floats:
        own: tuple[Any, ...] = ()
        if self.spec.has_features:
            check = partial(check_known, block.features, self.vocabularies[OWN])
            own = block.features, keyed, self.arrays["own_scales"], check
        return cpu_kernels().emissions(block.words, forms, *self._network, own)

    def chain(self) -> list[Floats] | None:
        """The mean over the paths, as the emissions are."""
        crfs = [[self.arrays[f"crfs.{path}.{x}"] for x in _CRF] for path in _crfs(self.spec)]
        return [np.sum(np.divide(each, len(crfs)), 0) for each in zip(*crfs, strict=True)] or None


def feature_names(spec: Spec) -> tuple[str, ...]:
    """Those whose vocabularies come from the training text."""
    built_in = WIDE_FEATURES * spec.architecture.wide + DEEP_FEATURES * spec.architecture.deep
    return built_in + (OWN,) * spec.has_features


def _crfs(spec: Spec) -> list[str]:
    kind = spec.architecture
    return (["wide"] * kind.wide + ["deep"] * kind.deep) * kind.crf


def _names(spec: Spec, has_vectors: bool) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """Of each path's tables by their features, and of the layers' arrays, in their order of use."""
    kind, own = spec.architecture, (OWN,) * spec.has_features
    wide = {x: f"paths.wide.tables.{x}.weight" for x in (*WIDE_FEATURES, *own) if kind.wide}
    if not kind.deep:
        return wide, {}, []
    deep = {
        x: VECTORS if x == "vectors" else f"paths.deep.{x}.weight"
        for x in (*DEEP_FEATURES, *["vectors"] * has_vectors, *own)
    }
    directions = ["ahead", "behind"] if kind.recurrence == "bilstm" else ["ahead"]
    layers = [*product(directions, _LAYER), ("output", "weight"), ("output", "bias")]
    return wide, deep, [f"paths.deep.{layer}.{name}" for layer, name in layers]


def _shapes(
    spec: Spec, vocabularies: Mapping[str, Vocabulary], found: Mapping[str, tuple[int, ...]]
) -> dict[str, tuple[int, ...]]:
    """What each array's must be. The deep path's widths are those `found`, and at least 1."""

    def width(name: str) -> int:
        return max((1, *found.get(name, ())[1:]))

    wide, deep, layers = _names(spec, has_vectors="vectors" in vocabularies)
    num_tags, shapes = len(spec.labels), dict[str, tuple[int, ...]]()
    for feature, name in wide.items():
        places = 2 * OWN_REACH + 1 if feature == OWN else 1
        shapes[name] = len(vocabularies[feature]) * places, num_tags
    shapes |= {name: (len(vocabularies[feature]), width(name)) for feature, name in deep.items()}
    if deep:
        directions, hidden = len(layers) // len(_LAYER), width(layers[1])
        gates = 4 * hidden if spec.architecture.recurrence == "bilstm" else hidden
        each = [(gates, sum(map(width, deep.values()))), (gates, hidden), (gates,), (gates,)]
        output = [(num_tags, directions * hidden), (num_tags,)]
        shapes |= zip(layers, each * directions + output, strict=True)
    for path, name in product(_crfs(spec), _CRF):
        shapes[f"crfs.{path}.{name}"] = (num_tags,) * (2 if name == "transitions" else 1)
    return shapes | ({"own_scales": (len(vocabularies[OWN]),)} if spec.has_features else {})
