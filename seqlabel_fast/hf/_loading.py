"""Loads from a hub or a folder, with all the weights that a model's answers rest on, or refuses.

transformers draws the weights that a checkpoint lacks at random, and drops those that its own class
has no place for. It only logs either, and for a PEFT adapter's base does not even return them. By
default it also offers to run remote code, and sends .bin weights to a public service to convert.
"""

import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from logging import ERROR
from pathlib import Path
from textwrap import shorten
from threading import RLock
from typing import Any

import torch
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig, PreTrainedModel
from transformers import AutoModelForTokenClassification as AutoClassifier
from transformers.utils import logging
from transformers.utils.hub import cached_file
from transformers.utils.peft_utils import find_adapter_config_file

from ..crf import CRF
from ..schemes import listed
from ._config import CRFConfig
from ._encoders import auto_class, trimmed

Name = str | os.PathLike[str]
Options = dict[str, Any]  # the user's keywords for transformers

PLACE = ("cache_dir", "revision", "subfolder")  # of a model's files
_FILES = (*PLACE, "force_download", "local_files_only", "proxies", "token")  # how to get them
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_ENVIRONMENT_LOCK = RLock()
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


def only(options: Options, *names: str) -> Options:
    return {name: options[name] for name in names if name in options}


def _hub_options(options: Options) -> Options:
    chosen = only(options, *_FILES, "code_revision", "trust_remote_code")
    return {"trust_remote_code": False, **chosen}


@contextmanager
def without_conversion() -> Iterator[None]:
    """transformers has no keyword for this. The process's other loads stay as they were."""
    with _ENVIRONMENT_LOCK:
        was_set = _NO_CONVERSION in os.environ
        os.environ.setdefault(_NO_CONVERSION, "1")
        try:
            yield
        finally:
            if not was_set:
                del os.environ[_NO_CONVERSION]


@contextmanager
def quietly(*, keep_bars: bool = False) -> Iterator[None]:
    """transformers would draw a bar at each load and save, and list the weights that it skips."""
    had_bars, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.set_verbosity(max(verbosity, ERROR))
    if not keep_bars:
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def first_line(error: Exception) -> str:
    return shorten(str(error).strip().partition("\n")[0].rstrip(". "), 200) or repr(error)


@contextmanager
def _explained(name: Name, role: str, options: Options) -> Iterator[None]:
    """Put transformers' many-line errors in one line. The original stays as the cause."""
    try:
        yield
    except Exception as error:  # each library beneath has its own, and tokenizers a bare one
        if "trust_remote_code=True" in str(error):
            raise ValueError(
                f"the {role} {str(name)!r} needs code of its own, which was not run. If you trust "
                "it, load it from Python with trust_remote_code=True"
            ) from error
        if adapter_settings(name, options) is not None:
            raise _not_a_model(name, f" ({first_line(error)})") from error
        raise OSError(
            f"cannot load the {role} {str(name)!r}: pass the name of a model on a hub that you "
            f"can reach, or a folder made by save_pretrained ({first_line(error)})"
        ) from error


def _load_model(kind: Any, name: Name, role: str, options: Options) -> tuple[Any, Any]:
    """The model and transformers' report on its weights. In float32, unless a dtype is named."""
    defaults = {
        **({} if "torch_dtype" in options else {"dtype": torch.float32}),
        **_hub_options(options),
        # An Auto class looks for an adapter with these alone, even under `local_files_only`.
        "adapter_kwargs": only(options, "cache_dir", "local_files_only", "proxies", "subfolder"),
    }
    with _explained(name, role, options), without_conversion():
        return kind.from_pretrained(name, **{**defaults, **options}, output_loading_info=True)


def load_tokenizer(name: Name, role: str = "encoder", **options: Any) -> Any:
    with _explained(name, role, options):
        tokenizer = AutoTokenizer.from_pretrained(name, **_hub_options(options))
    # Given no files, transformers makes a tokenizer that reads every word as unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ValueError(
            f"the {role} {str(name)!r} comes with no vocabulary: save its tokenizer there too"
        )
    return tokenizer


def load_encoder(name: Name, options: Options) -> PreTrainedModel:
    with _explained(name, "encoder", options):
        config = AutoConfig.from_pretrained(name, **_hub_options(options))
    if isinstance(config, CRFConfig):  # a saved tagger, whose encoder gets a new head
        return _load_model(AutoClassifier, name, "encoder", options)[0].encoder
    whole, report = _load_model(auto_class(config), name, "encoder", options)
    encoder = trimmed(whole)
    kept, missing = set(encoder.parameters()), report["missing_keys"]
    drawn = [key for key, x in whole.named_parameters() if key in missing and x in kept]
    drawn = [key for key in drawn if "pooler." not in key]
    if drawn and not options.get("ignore_mismatched_sizes"):
        raise ValueError(
            f"the encoder {str(name)!r} lacks {listed(drawn)}, which would be random. Save it with "
            "save_pretrained, or pass ignore_mismatched_sizes=True to train those from scratch"
        )
    return encoder


def load_classifier(name: Name, options: Options) -> tuple[Any, Any, CRF | None]:
    """Any token classifier, its tokenizer, and the CRF for its logits if it holds another's."""
    if (settings := adapter_settings(name, options)) is not None:
        return _load_adapter(name, settings, options)
    network, crf = _load_whole(name, options)
    return network, load_tokenizer(name, "model", **options), crf


def _load_whole(name: Name, options: Options, supplied: Collection[str] = ()) -> tuple[Any, Any]:
    """The network and that CRF. `supplied` are the weights that an adapter will replace."""
    lenient = {**options, "ignore_mismatched_sizes": True}
    network, report = _load_model(AutoClassifier, name, "model", lenient)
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
    lone = only(options, *_FILES, "use_safetensors", "variant", "weights_only") | {
        "config": PreTrainedConfig(id2label=network.config.id2label),
        "key_mapping": {f"^{re.escape(prefix + x)}$": f"stored.{x}" for x in _CRF_WEIGHTS},
        "ignore_mismatched_sizes": True,
    }
    holder, report = _load_model(_LoneCRF, name, "model", lone)
    if _not_loaded(report):
        raise ValueError(
            f"{str(name)!r} holds a CRF, {prefix}transitions, that does not fit its "
            f"{network.config.num_labels} labels; run it with the class that saved it"
        )
    return network, holder.stored


def _not_loaded(report: dict[str, Any]) -> set[str]:
    return {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}


class _LoneCRF(PreTrainedModel):
    """Has transformers find three weights among a checkpoint's files, of whatever format."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.stored = CRF(config.num_labels, batch_first=True)
        self.post_init()


def adapter_settings(name: Name, options: Options) -> dict[str, Any] | None:
    """For a PEFT adapter, its adapter_config.json. One that names no base model is refused."""
    try:
        path = find_adapter_config_file(os.fspath(name), **only(options, *_FILES))
    except OSError:  # no model at all, which loading it will say
        return None
    settings = None if path is None else json.loads(Path(path).read_bytes())
    if settings is not None and not settings.get("base_model_name_or_path"):
        raise _not_a_model(name, ", and it names none")
    return settings


def _not_a_model(adapter: Name, trouble: str) -> ValueError:
    return ValueError(
        f"{str(adapter)!r} is a PEFT adapter and no whole model{trouble}. Make the model that it "
        "was trained on, and save peft.PeftModel.from_pretrained(model, adapter)"
        ".merge_and_unload() with its tokenizer in a new folder"
    )


def _load_adapter(name: Name, settings: dict[str, Any], options: Options) -> tuple[Any, Any, Any]:
    """The model that it names, merged with it. Its own config.json and tokenizer come first."""

    def find(*files: str) -> str | None:
        quiet = {**only(options, *_FILES), "_raise_exceptions_for_missing_entries": False}
        return next(filter(None, (cached_file(name, file, **quiet) for file in files)), None)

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
    base = settings["base_model_name_or_path"]
    of_base = {**options, "revision": settings.get("revision"), "subfolder": ""}
    with _explained(base, f"base of the adapter {str(name)!r}, which is", of_base):
        source, place = (name, options) if find("config.json") else (base, of_base)
        config = AutoConfig.from_pretrained(source, **_hub_options(place))
    for key in weights.keys() & {"classifier.weight", "score.weight"}:
        config.num_labels = len(weights[key])  # which keeps the names of as many labels
    if settings.get("task_type") not in ("TOKEN_CLS", None):
        raise ValueError(
            f"{str(name)!r} is a PEFT adapter for {settings['task_type']}; "
            'expected one that was trained with task_type="TOKEN_CLS"'
        )
    network, crf = _load_whole(base, {**of_base, "config": config}, weights)
    modules = dict(network.named_children())
    if lost := sorted(key for key in weights if key.partition(".")[0] not in modules):
        raise _not_a_model(name, f", and {type(network).__name__} has no place for {listed(lost)}")
    with _explained(name, "model", options):
        adapted = peft.PeftModel.from_pretrained(network, folder, torch_device="cpu")
        network = adapted.merge_and_unload()
    source, place = (name, options) if find("tokenizer_config.json") else (base, of_base)
    return network, load_tokenizer(source, "model", **place), crf
