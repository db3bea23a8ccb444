"""Loads from a hub or a folder, and does nothing else there: no remote code and no conversion."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from logging import ERROR
from pathlib import Path
from textwrap import shorten
from threading import RLock
from typing import Any

import torch
from transformers import AutoTokenizer, PreTrainedTokenizerBase
from transformers.utils import logging
from transformers.utils.peft_utils import find_adapter_config_file

Name = str | os.PathLike[str]

PLACE = ("cache_dir", "revision", "subfolder")  # of a model's files
FILES = (*PLACE, "force_download", "local_files_only", "proxies", "token")  # how to get them
# Without it, a model with only .bin weights is sent to a public service to be converted.
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_ENVIRONMENT_LOCK = RLock()


def only(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names if name in options}


def hub_options(options: dict[str, Any]) -> dict[str, Any]:
    """For an Auto class, which by default would ask on the terminal whether to run remote code."""
    return {
        "trust_remote_code": False,
        **only(options, *FILES, "code_revision", "trust_remote_code"),
    }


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


def load_model(auto_class: Any, name: Name, options: dict[str, Any]) -> tuple[Any, Any]:
    """The model and transformers' report on its weights. In float32, unless a dtype is named."""
    defaults = {
        **({} if "torch_dtype" in options else {"dtype": torch.float32}),
        **hub_options(options),
        # An Auto class looks for an adapter with these alone, even under `local_files_only`.
        "adapter_kwargs": only(options, "cache_dir", "local_files_only", "proxies", "subfolder"),
    }
    with without_conversion():
        return auto_class.from_pretrained(name, **{**defaults, **options}, output_loading_info=True)


def load_tokenizer(name: Name, role: str = "encoder", **options: Any) -> PreTrainedTokenizerBase:
    with explain_failure(name, role, options):
        tokenizer = AutoTokenizer.from_pretrained(name, **hub_options(options))
    # Given no files, transformers makes a tokenizer that reads every word as unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ValueError(
            f"the {role} {str(name)!r} comes with no vocabulary: save its tokenizer there too"
        )
    return tokenizer


def adapter_settings(name: Name, options: dict[str, Any]) -> dict[str, Any] | None:
    """If the name is that of a PEFT adapter, its adapter_config.json."""
    try:
        path = find_adapter_config_file(os.fspath(name), **only(options, *FILES))
    except OSError:  # no model at all, which loading it will say
        return None
    return None if path is None else json.loads(Path(path).read_bytes())


def not_a_model(adapter: Name, trouble: str = "") -> ValueError:
    return ValueError(
        f"{str(adapter)!r} is a PEFT adapter and no whole model{trouble}. Make the model that it "
        "was trained on, and save peft.PeftModel.from_pretrained(model, adapter)"
        ".merge_and_unload() with its tokenizer in a new folder"
    )


def first_line(error: Exception) -> str:
    return shorten(str(error).strip().partition("\n")[0].rstrip(". "), 200) or repr(error)


@contextmanager
def explain_failure(name: Name, role: str, options: dict[str, Any]) -> Iterator[None]:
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
            raise not_a_model(name, f" ({first_line(error)})") from error
        raise OSError(
            f"cannot load the {role} {str(name)!r}: pass the name of a model on a hub that you "
            f"can reach, or a folder made by save_pretrained ({first_line(error)})"
        ) from error
