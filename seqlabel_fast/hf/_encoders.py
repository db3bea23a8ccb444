"""Makes and loads encoders, and finds their sizes."""

from inspect import signature
from typing import Any

from transformers import (
    MODEL_FOR_TEXT_ENCODING_MAPPING,
    AutoConfig,
    AutoModel,
    AutoModelForTextEncoding,
    AutoModelForTokenClassification,
    PreTrainedConfig,
    PreTrainedModel,
)

from ..schemes import listed
from ._config import CRFConfig
from ._hub import Name, explain_failure, hub_options, load_model

_USUAL_WINDOW = 512  # for encoders with relative positions and no limit; attention is quadratic


def load_encoder(name: Name, options: dict[str, Any]) -> PreTrainedModel:
    with explain_failure(name, "encoder", options):
        config = AutoConfig.from_pretrained(name, **hub_options(options))
        if isinstance(config, CRFConfig):  # a saved tagger, whose encoder gets a new head
            return load_model(AutoModelForTokenClassification, name, options)[0].encoder
        whole, report = load_model(_family(config), name, options)
    encoder = _trimmed(whole)
    kept, missing = set(encoder.parameters()), report["missing_keys"]
    drawn = [key for key, x in whole.named_parameters() if key in missing and x in kept]
    drawn = [key for key in drawn if "pooler." not in key]
    if drawn and not options.get("ignore_mismatched_sizes"):
        raise ValueError(
            f"the encoder {str(name)!r} lacks {listed(drawn)}, which would be random. Save it with "
            "save_pretrained, or pass ignore_mismatched_sizes=True to train those from scratch"
        )
    return encoder


def make_encoder(config: PreTrainedConfig) -> PreTrainedModel:
    return _trimmed(_family(config).from_config(config, trust_remote_code=False))


def _family(config: PreTrainedConfig) -> Any:
    """For T5 and its kin `AutoModel` would add the decoder."""
    has_own = type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING
    return AutoModelForTextEncoding if has_own else AutoModel


def _trimmed(encoder: Any) -> PreTrainedModel:
    """Without a decoder or an optional pooler, which would get no gradient."""
    if encoder.main_input_name != "input_ids":
        raise ValueError(f"expected an encoder of text, got a {type(encoder).__name__}")
    if "decoder_input_ids" in signature(encoder.forward).parameters:
        return encoder.get_encoder()  # as in BART, whose decoder's states lag a subword behind
    if "add_pooling_layer" in signature(type(encoder)).parameters:
        encoder.pooler = None
    return encoder


def width_of(encoder: PreTrainedModel) -> int:
    """The size of a subword's last state. OPT projects its states back to the embeddings' size."""
    return _setting(encoder, "word_embed_proj_dim", "hidden_size")


def window_of(encoder: PreTrainedModel, wanted: int | None) -> int:
    """The number of subwords to read at once: `wanted`, or else all that the encoder can."""
    limit = _setting(encoder, "max_position_embeddings", "max_seq_len")
    if limit <= 0:
        return wanted or _USUAL_WINDOW
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:
        limit -= padding + 1  # RoBERTa counts positions from after its padding index
    if wanted is not None and wanted > limit:
        raise ValueError(f"window must be at most this encoder's {limit} subwords, got {wanted}")
    return wanted or limit


def _setting(encoder: PreTrainedModel, *names: str) -> int:
    """The first of these that is set, or 0. A model that also reads images nests them."""
    config = encoder.config.get_text_config()
    return next(filter(None, (getattr(config, name, None) for name in names)), 0)
