"""The networks in PyTorch. Those that need transformers are imported on demand."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from .._spec import Spec, architecture_of
from .model import Model, Recipe, Scorer, Transitions, training_batches
from .network import Network


def model_class(name: str) -> type[Model]:
    if not architecture_of(name).encoder:
        return Network
    _need_transformers(name)
    from .transformer import TransformerModel

    return TransformerModel


def load_pretrained(
    name: str, labels: Sequence[str] | None, scheme: str | None, options: dict[str, Any]
) -> Scorer:
    _need_transformers(name)
    from .pretrained import Pretrained

    return Pretrained(name, labels, scheme, options)


def _need_transformers(name: str) -> None:
    if not find_spec("transformers"):
        raise ValueError(
            f"the model {name} needs transformers: in the clone's folder, run pip install '.[hf]'"
        )
