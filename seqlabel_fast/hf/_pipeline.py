"""Has transformers' `pipeline` give our model's own entities, for the whole text.

By itself it truncates, guesses where words end, and knows only the prefixes B- and I-, so that it
would split `B-PER E-PER` in two and join `S-PER S-PER`.
"""

from collections.abc import Callable
from copy import copy
from typing import Any

from transformers.pipelines.token_classification import (
    AggregationStrategy,
    TokenClassificationPipeline,
)

from .. import schemes
from ._hooks import override_for_our_model
from ._subwords import find_words

_NO_LIMIT = 2**31  # subwords; the model reads them in windows


def preprocess(self: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    unlimited = copy(self)
    unlimited.tokenizer = copy(self.tokenizer)
    unlimited.tokenizer.model_max_length = _NO_LIMIT
    return original(unlimited, *args, **kwargs)


def _forward(self: Any, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    model = self.model.get_base_model() if hasattr(self.model, "get_base_model") else self.model
    if model.tokenizer is None:
        model.tokenizer = self.tokenizer
    return original(self, *args, **kwargs)


def postprocess(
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
            groups[-1].append(subword | {key: groups[-1][-1][key] for key in ("entity", "score")})
        elif groups and _goes_on(groups[-1][-1]["entity"], subword["entity"]):
            groups[-1].append(subword)
        else:
            groups.append([subword])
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


for _method in (preprocess, _forward, postprocess):
    override_for_our_model(TokenClassificationPipeline, _method)
