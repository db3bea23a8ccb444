"""What any encoder of text needs: its class, its sizes, and windows for rows of any length."""

from inspect import signature
from itertools import pairwise
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils.generic import ModelOutput

_USUAL_WINDOW = 512  # for encoders with relative positions and no limit; attention is quadratic
_OVERLAP = 0.25  # of a window: at 512, each subword sees 63 or more on either side
_WINDOWS_AT_ONCE = 16  # bounds the encoder's activations when there is no gradient to keep


def auto_class(config: PreTrainedConfig) -> Any:
    """For T5 and its kin `AutoModel` would add the decoder."""
    has_own = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    return transformers.AutoModelForTextEncoding if has_own else transformers.AutoModel


def trimmed(encoder: Any) -> PreTrainedModel:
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


def encode(encoder: nn.Module, inputs: dict[str, Any], size: int, output: str) -> Any:
    """The encoder's outputs for (B, T) `inputs`. Past `size`, only the one named: (B, T, H).

    Every window repeats its row's first and last subword, which are the special tokens that the
    encoder was trained to find there. A subword keeps its state from the window in which it lies
    furthest from an edge, and padding is zero.
    """
    inputs = {name: x for name, x in inputs.items() if x is not None} | {"return_dict": True}
    if ("input_ids" in inputs) == ("inputs_embeds" in inputs):
        raise ValueError("expected either input_ids or inputs_embeds, and not both")
    subwords = inputs["input_ids" if "input_ids" in inputs else "inputs_embeds"]
    if (shape := subwords.shape[:2])[1] <= size:
        return encoder(**inputs)
    if inputs.get("output_hidden_states") or inputs.get("output_attentions"):
        raise ValueError(
            f"hidden states and attentions are offered up to one window of {size} subwords, "
            f"got {shape[1]}"
        )
    attended = inputs.get("attention_mask", subwords.new_ones(shape)) != 0
    flat = {
        name: values.flatten(0, 1)
        for name, values in {**inputs, "attention_mask": attended.long()}.items()
        if isinstance(values, Tensor) and values.shape[:2] == shape
    }
    positions = attended.flatten().nonzero()[:, 0]
    windows = [x for row in positions.split(attended.sum(1).tolist()) for x in _windows(row, size)]
    pieces = []
    for first in range(0, len(windows), _WINDOWS_AT_ONCE):
        group = windows[first : first + _WINDOWS_AT_ONCE]
        rows = {name: pad_sequence([x[at] for at, _ in group], True) for name, x in flat.items()}
        states = getattr(encoder(**inputs | rows), output)
        pieces += [state[kept] for state, (_, kept) in zip(states, group, strict=True)]
    joined = torch.cat(pieces)
    padded = joined.new_zeros(shape.numel(), joined.shape[1]).index_copy(0, positions, joined)
    return ModelOutput({output: padded.unflatten(0, shape)})


def _windows(row: Tensor, size: int) -> list[tuple[Tensor, slice]]:
    """Each window's part of the row, and what is kept of it. The kept parts make up the row."""
    length, inner = len(row), size - 2
    if length <= size:
        return [(row, slice(length))]
    starts = [*range(1, length - 1 - inner, inner - int(inner * _OVERLAP)), length - 1 - inner]
    seams = [0, *((left + inner + right) // 2 for left, right in pairwise(starts)), length]
    return [
        (torch.cat([row[:1], row[at : at + inner], row[-1:]]), slice(begin - at + 1, end - at + 1))
        for at, (begin, end) in zip(starts, pairwise(seams), strict=True)
    ]
