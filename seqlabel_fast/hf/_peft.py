"""Has PEFT train and save the whole head. By itself it knows only the layer named `classifier`."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from ._hooks import override_for_our_model

_NAME = "peft_config"


class AdapterConfigs:
    """A model's `peft_config`, which PEFT looks for before it adds the first adapter, and sets
    before it wraps the `modules_to_save` of a token classifier.
    """

    def __get__(self, model: Any, _: type | None = None) -> Any:
        if model is None:
            return self
        if _NAME not in vars(model):
            _lend_target_modules(model.config)
            raise AttributeError(_NAME)
        return vars(model)[_NAME]

    def __set__(self, model: Any, configs: dict[str, Any]) -> None:
        vars(model)[_NAME] = configs
        _watch_later_adapters()
        for config in configs.values():
            save_head(model, config)

    def __delete__(self, model: Any) -> None:
        del vars(model)[_NAME]


def save_head(model: Any, config: Any) -> None:
    """Adds the head to the `modules_to_save` of a new adapter for token classification."""
    saved = getattr(config, "modules_to_save", None) or []
    # PEFT adds "score" next, so an adapter that has it was stored, and must load as it was.
    if getattr(config, "task_type", None) == "TOKEN_CLS" and "score" not in saved:
        config.modules_to_save = [*saved, *(x for x in _head(model) if x not in saved)]


def check_head_is_saved(model: Any) -> None:
    """For an adapter that `save_head` left alone: one of no task type, or a stored one.

    It may leave out what is frozen, if the model came from a checkpoint, which then holds that.
    """
    if _NAME not in vars(model):
        return
    left_out = [name for name in _head(model) if not _is_saved(getattr(model, name))]
    if lost := [x for x in left_out if _learns(getattr(model, x)) or not model.name_or_path]:
        raise ValueError(
            f"this adapter would not save the model's {' and '.join(lost)}, which no checkpoint "
            f'holds; make one with task_type="TOKEN_CLS" or modules_to_save={_head(model)}. To go '
            "on from a stored adapter, call merge_and_unload() first"
        )


def _head(model: Any) -> list[str]:
    return [name for name in ("lstm", "classifier", "crf") if getattr(model, name) is not None]


def _learns(module: Any) -> bool:
    """In weights of its own. Those of an adapter's layer around it are saved."""
    own = getattr(module, "base_layer", module)
    return any(parameter.requires_grad for parameter in own.parameters())


def _is_saved(module: Any) -> bool:
    """Whether an active adapter has a copy of the module."""
    copies = getattr(module, "modules_to_save", ())
    return any(name in copies for name in getattr(module, "active_adapters", ()))


@cache
def _watch_later_adapters() -> None:
    """They go into a dict that PEFT keeps, and the model is not told."""

    def add_adapter(
        self: Any,
        original: Callable[..., None],
        adapter_name: str,
        peft_config: Any,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        save_head(self.model, peft_config)
        original(self, adapter_name, peft_config, *args, **kwargs)

    override_for_our_model(sys.modules["peft"].PeftModelForTokenClassification, add_adapter)


def _lend_target_modules(config: Any) -> None:
    """LoRA's default layers are listed by the model's type, and ours are those of its encoder."""
    if utilities := sys.modules.get("peft.utils"):
        defaults = utilities.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
        defaults[config.model_type] = defaults.get(config.text_config.model_type)
