"""What a training loop is handed: padded batches, and a learning rate for each part of a model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from .._inputs import IGNORED_TAG
from ..crf import CRF


@dataclass
class Collator:
    """Pads aligned sentences to (B, T) tensors, on the right.

    `DataCollatorForTokenClassification` serves as well for labelled sentences. This one also pads
    `word_mask`, and needs no padding token.
    """

    tokenizer: PreTrainedTokenizerBase

    def __call__(self, sentences: Sequence[Mapping[str, Sequence[int]]]) -> dict[str, Tensor]:
        """From B dicts of lists, a (B, T) tensor for each key, where T is the longest length.

        Example::

            batch = Collator(tokenizer)([align(tokenizer, words) for words in sentences])
        """
        fillers = {"input_ids": self.tokenizer.pad_token_id or 0, "labels": IGNORED_TAG}
        return {
            name: pad_sequence(
                [torch.as_tensor(sentence[name], dtype=torch.long) for sentence in sentences],
                batch_first=True,
                padding_value=fillers.get(name, 0),
            )
            for name in sentences[0]
        }


def batches_by_length(
    lengths: Mapping[int, int], rows: int, area: int, padding: float = math.inf
) -> Iterator[list[int]]:
    """The keys, longest first. A batch of several has at most `area` positions, and `padding`."""
    batch: list[int] = []
    longest = padded = 0
    for key in sorted(lengths, key=lengths.__getitem__, reverse=True):
        padded += longest - lengths[key]
        if batch and (len(batch) == rows or (len(batch) + 1) * longest > area or padded > padding):
            yield batch
            batch = []
        if not batch:
            longest, padded = lengths[key], 0
        batch.append(key)
    if batch:
        yield batch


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
