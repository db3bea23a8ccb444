"""Fits optimizers, PEFT and `pipeline` to our model.

By itself PEFT trains and saves only the layer named `classifier`. `pipeline` truncates, guesses
where words end, and knows only B- and I-: it would split `B-PER E-PER` and join `S-PER S-PER`.
"""

import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from torch import nn
from transformers import PreTrainedModel, TokenClassificationPipeline
from transformers.pipelines.token_classification import AggregationStrategy

from .. import schemes
from ..crf import CRF
from ._config import CRFConfig
from ._words import find_words

_NAME = "peft_config"
_NO_LIMIT = 2**31  # subwords; the model reads them in windows


def parameter_groups(
    model: nn.Module,
    lr: float = 5e-5,
    *,
    head_lr: float = 1e-3,
    crf_lr: float = 1e-2,
    weight_decay: float = 0.01,
) -> list[dict[str, Any]]:
    """An optimizer's groups, in which the CRF and the rest of the head have rates of their own.

    Adam moves a weight by about its rate each step, so at an encoder's 5e-5 the transitions would
    need 20,000 steps to change by 1.

    Args:
        model: Any module. Frozen parameters are left out.
        lr: For the encoder, the `base_model` of each `PreTrainedModel` within; failing that, all.
        head_lr: For the layers outside the encoder.
        crf_lr: For each `CRF`.
        weight_decay: For matrices outside the CRF; biases, norms and transitions have none.

    Returns:
        A dict with `params`, `lr` and `weight_decay` for each pair of rate and decay in use.

    Example::

        optimizer = torch.optim.AdamW(parameter_groups(model, 3e-5))
        trainer = Trainer(model, arguments, optimizers=(optimizer, None), ...)
    """
    encoders = [part.base_model for part in model.modules() if isinstance(part, PreTrainedModel)]
    encoder = {p for module in encoders or [model] for p in module.parameters()}
    crf = {p for module in model.modules() if isinstance(module, CRF) for p in module.parameters()}
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in model.parameters():
        if parameter.requires_grad:
            rate = crf_lr if parameter in crf else lr if parameter in encoder else head_lr
            decay = weight_decay if parameter.dim() > 1 and parameter not in crf else 0.0
            groups.setdefault((rate, decay), []).append(parameter)
    return [
        {"params": parameters, "lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in groups.items()
    ]


class AdapterConfigs:
    """A model's `peft_config`, which PEFT looks for before it adds the first adapter, and sets
    before it wraps the `modules_to_save` of a token classifier.
    """

    def __get__(self, model: Any, _: type | None = None) -> Any:
        if model is None:
            return self
        if _NAME not in vars(model):
            if peft := sys.modules.get("peft.utils"):  # LoRA's default layers are the encoder's
                defaults = peft.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
                defaults[CRFConfig.model_type] = defaults.get(model.config.text_config.model_type)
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


def _override(owner: type, name: str, method: Callable[..., Any]) -> None:
    """Where `self.model` is ours, calls `method(self, original, ...)` in that method's place."""
    original = getattr(owner, name)

    @wraps(original)
    def choose(self: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(getattr(getattr(self, "model", None), "config", None), CRFConfig):
            return method(self, original, *args, **kwargs)
        return original(self, *args, **kwargs)

    setattr(owner, name, choose)


@cache
def _watch_later_adapters() -> None:
    """They go into a dict that PEFT keeps, and the model is not told."""

    def add(self: Any, base: Any, adapter_name: str, peft_config: Any, *x: Any, **y: Any) -> None:
        save_head(self.model, peft_config)
        base(self, adapter_name, peft_config, *x, **y)

    _override(sys.modules["peft"].PeftModelForTokenClassification, "add_adapter", add)


def _sanitize_parameters(self: Any, original: Callable[..., Any], **options: Any) -> Any:
    """A pipeline calls this first. It lends the model its tokenizer, and lifts the truncation."""
    model = self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model
    if model.tokenizer is None:
        model.tokenizer = self.tokenizer
    preprocessing, *others = original(self, **options)
    return preprocessing | {"tokenizer_params": {"max_length": _NO_LIMIT}}, *others


def _postprocess(
    self: Any,
    original: Callable[..., Any],
    all_outputs: list[dict[str, Any]],
    aggregation_strategy: AggregationStrategy = AggregationStrategy.NONE,
    ignore_labels: list[str] | None = None,
) -> Any:
    """The model gives one tag a word, so that all strategies come to the same."""
    if aggregation_strategy == AggregationStrategy.NONE:
        return original(self, all_outputs, aggregation_strategy, ignore_labels)
    (output,) = all_outputs
    word_mask, _ = find_words(self.tokenizer, output["input_ids"], output.get("attention_mask"))
    starts_word = word_mask[0].tolist()
    groups: list[list[dict[str, Any]]] = []
    for subword in original(self, all_outputs, AggregationStrategy.NONE, []):
        if groups and not starts_word[subword["index"]]:
            subword |= {key: groups[-1][-1][key] for key in ("entity", "score")}
        elif not (groups and _goes_on(groups[-1][-1]["entity"], subword["entity"])):
            groups.append([])
        groups[-1].append(subword)
    ignored = ["O"] if ignore_labels is None else ignore_labels
    kinds = (schemes.type_of(group[0]["entity"]) or group[0]["entity"] for group in groups)
    return [
        self.group_sub_entities(group) | {"entity_group": kind}
        for group, kind in zip(groups, kinds, strict=True)
        if kind not in ignored
    ]


def _goes_on(previous: str, label: str) -> bool:
    """As in transformers, a run of one label with no prefix is one group."""
    return schemes.continues(previous, label) if schemes.has_prefix(label) else previous == label


_override(TokenClassificationPipeline, "_sanitize_parameters", _sanitize_parameters)
_override(TokenClassificationPipeline, "postprocess", _postprocess)
