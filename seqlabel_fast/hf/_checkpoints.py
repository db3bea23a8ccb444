"""Opens somebody's token classifier with all the weights that its answers rest on, or refuses it.

transformers draws the weights that a checkpoint lacks at random, and drops those that its own class
has no place for. It only logs either, and for a PEFT adapter's base does not even return them.
"""

import re
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel
from transformers import AutoModelForTokenClassification as AutoClassifier
from transformers.utils.hub import cached_file

from ..crf import CRF
from ..schemes import listed
from . import _hub
from ._config import CRFConfig
from ._hub import FILES, Name, explain_failure, load_tokenizer, not_a_model, only

_CRF_WEIGHTS = ("transitions", "start_transitions", "end_transitions")  # as pytorch-crf names them
# What no token's scores pass through: the pooler, the heads of pretraining, the weights of a loss,
# and constants that earlier versions of transformers saved.
_IDLE = re.compile(
    r"(^|\.)(pooler|cls\.predictions|cls\.seq_relationship|lm_head|loss_fct|loss_fn|criterion)\."
    r"|(^|\.)(class_weights?|position_ids|token_type_ids|masked_bias|inv_freq)$"
)
# Their last layer has the name and the shape of a token classifier's.
_OTHER_TASKS = ("ForSequenceClassification", "ForMultipleChoice")
_PRETRAINING = ("ForMaskedLM", "ForPreTraining", "ForCausalLM", "LMHeadModel")

# The network, its tokenizer, and the CRF of another class than ours, for the network's logits.
Checkpoint = tuple[Any, Any, CRF | None]


def open_checkpoint(name: Name, options: dict[str, Any]) -> Checkpoint:
    if (settings := _hub.adapter_settings(name, options)) is not None:
        return _open_adapter(name, settings, options)
    network, crf = _open_whole(name, options)
    return network, load_tokenizer(name, "model", **options), crf


def _open_whole(
    name: Name, options: dict[str, Any], supplied: Collection[str] = ()
) -> tuple[Any, CRF | None]:
    """`supplied` are the weights that an adapter will replace."""
    lenient = {**options, "ignore_mismatched_sizes": True}
    with explain_failure(name, "model", options):
        network, report = _hub.load_model(AutoClassifier, name, lenient)
    keys = {*report["unexpected_keys"], *network.state_dict()}  # a model's own code may hold a CRF
    prefixes = sorted(key.removesuffix("transitions") for key in keys)
    # With two CRFs, the weights of the second count as lost.
    prefix = next((x for x in prefixes if all(x + weight in keys for weight in _CRF_WEIGHTS)), None)
    unused = set(report["unexpected_keys"]) - {f"{prefix}{weight}" for weight in _CRF_WEIGHTS}
    lost = sorted(key for key in unused if not _IDLE.search(key))
    lacking = sorted(_not_loaded(report) - set(supplied))
    # The head of an encoder that has no classifier yet was for its pretraining, whatever its name.
    tasks = _OTHER_TASKS + (_PRETRAINING if report["missing_keys"] else ())
    task = next((x for x in network.config.architectures or () if x.endswith(tasks)), None)
    advice = "train one on it with `seqlabel train --model bert-crf --encoder NAME`"
    if lost and task is None:
        raise ValueError(
            f"{str(name)!r} holds weights that {type(network).__name__} has no place for, and "
            f"without which its tags would be wrong: {listed(lost)}. Run it with the class that "
            f"saved it, or {advice}"
        )
    if lacking or (task and not supplied):
        cause = f"lacks a fitting {lacking[0]}" if lacking else f"is a {task}"
        raise ValueError(
            f"{str(name)!r} is no trained token classifier, since it {cause}; {advice}"
        )
    if prefix is None or isinstance(network.config, CRFConfig):
        return network, None
    return network, _read_crf(name, prefix, network.config.num_labels, options)


def _not_loaded(report: dict[str, Any]) -> set[str]:
    return {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}


class _LoneCRF(PreTrainedModel):
    """Has transformers find three weights among a checkpoint's files, of whatever format."""

    def __init__(self, config: PreTrainedConfig, num_tags: int) -> None:
        super().__init__(config)
        self.stored = CRF(num_tags, batch_first=True)
        self.post_init()


def _read_crf(name: Name, prefix: str, num_tags: int, options: dict[str, Any]) -> CRF:
    with explain_failure(name, "model", options), _hub.without_conversion():
        loaded: Any = _LoneCRF.from_pretrained(
            name,
            num_tags,
            config=PreTrainedConfig(),
            key_mapping={f"^{re.escape(prefix + x)}$": f"stored.{x}" for x in _CRF_WEIGHTS},
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            **only(options, *FILES, "use_safetensors", "variant", "weights_only"),
        )
    holder, report = loaded
    if _not_loaded(report):
        raise ValueError(
            f"{str(name)!r} holds a CRF, {prefix}transitions, that does not fit its {num_tags} "
            "labels; run it with the class that saved it"
        )
    return holder.stored


def _open_adapter(name: Name, settings: dict[str, Any], options: dict[str, Any]) -> Checkpoint:
    """The model that it names, merged with it. Its own config.json and tokenizer come first."""

    def find(*files: str) -> str | None:
        quiet = {**only(options, *FILES), "_raise_exceptions_for_missing_entries": False}
        return next(filter(None, (cached_file(name, file, **quiet) for file in files)), None)

    if not (base := settings.get("base_model_name_or_path")):
        raise not_a_model(name, ", and it names none")
    if any(next(Path(name).glob(x), None) for x in ("model*.safetensors", "pytorch_model*.bin")):
        raise ValueError(
            f"{str(name)!r} holds both a model and a PEFT adapter; move the adapter_* files to a "
            "folder of their own, and pass the folder that you mean"
        )
    if find_spec("peft") is None:
        raise ValueError(f"{str(name)!r} is a PEFT adapter, which needs peft: pip install peft")
    import peft

    # peft gets a folder, since for a name it would ask the hub even under `local_files_only`.
    if (file := find("adapter_model.safetensors", "adapter_model.bin")) is None:
        raise ValueError(f"the PEFT adapter {str(name)!r} lacks its adapter_model.safetensors")
    folder = str(Path(file).parent)
    stored = peft.load_peft_weights(folder, "cpu")
    weights = {key.removeprefix("base_model.model."): value for key, value in stored.items()}
    of_base = {**options, "revision": settings.get("revision"), "subfolder": ""}
    with explain_failure(base, f"base of the adapter {str(name)!r}, which is", of_base):
        source, place = (name, options) if find("config.json") else (base, of_base)
        config = AutoConfig.from_pretrained(source, **_hub.hub_options(place))
    for key in weights.keys() & {"classifier.weight", "score.weight"}:
        config.num_labels = len(weights[key])  # which keeps the names of as many labels
    if settings.get("task_type") not in ("TOKEN_CLS", None):
        raise ValueError(
            f"{str(name)!r} is a PEFT adapter for {settings['task_type']}; "
            'expected one that was trained with task_type="TOKEN_CLS"'
        )
    network, crf = _open_whole(base, {**of_base, "config": config}, weights)
    modules = dict(network.named_children())
    if lost := sorted(key for key in weights if key.partition(".")[0] not in modules):
        raise not_a_model(name, f", and {type(network).__name__} has no place for {listed(lost)}")
    with explain_failure(name, "model", options):
        adapted = peft.PeftModel.from_pretrained(network, folder, torch_device="cpu")
        network = adapted.merge_and_unload()
    source, place = (name, options) if find("tokenizer_config.json") else (base, of_base)
    return network, load_tokenizer(source, "model", **place), crf
