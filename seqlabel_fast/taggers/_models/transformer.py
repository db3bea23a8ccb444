"""The `bert` models. Their folder of weights is an ordinary one of `save_pretrained`."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, no_grad
from torch.optim import AdamW, Optimizer
from transformers import PreTrainedTokenizerBase

from seqlabel_fast import hf, masked_cross_entropy

from .._features import Features, Sentences
from .model import Model, Recipe, Spec, Transitions, inherit_by_tag

_LSTM_SIZE = 128
_WARM_UP = 0.1  # of the run

Encoded = list[dict[str, list[int]]]
EncoderInputs = dict[str, Tensor]


class TransformerModel(Model):
    recipe = Recipe(
        epochs=4,
        batch_size=16,
        learning_rate=5e-5,  # the encoder's; the head and the CRF have their own
        patience=2,
        reduction="token_mean",
        max_norm=1.0,
        averaged=False,
    )

    def __init__(
        self, spec: Spec, network: hf.CRFForTokenClassification, tokenizer: PreTrainedTokenizerBase
    ) -> None:
        super().__init__(spec)
        self._rows = getattr(network.encoder.get_input_embeddings(), "num_embeddings", math.inf)
        _check_ids(tokenizer, self._rows)
        self.network, self.tokenizer = network, tokenizer

    @classmethod
    def create(
        cls, spec: Spec, sentences: Sentences, pretrained: str | None, features: Features = ()
    ) -> "TransformerModel":
        assert pretrained is not None
        tokenizer = hf.load_tokenizer(pretrained)  # first: its faults show before a download
        network = hf.CRFForTokenClassification.from_encoder(
            pretrained,
            spec.labels,
            _LSTM_SIZE if spec.architecture.recurrence else 0,
            use_crf=spec.architecture.crf,
            constraints=spec.constraints() or False,
        )
        return cls(spec, network, tokenizer)

    @classmethod
    def load(cls, spec: Spec, folder: Path) -> "TransformerModel":
        try:
            with hf.quietly():
                loaded: Any = hf.CRFForTokenClassification.from_pretrained(
                    folder,
                    use_safetensors=True,
                    local_files_only=True,
                    ignore_mismatched_sizes=True,
                    output_loading_info=True,
                )
            network, report = loaded
            model = cls(spec, network, hf.load_tokenizer(folder)).eval()
            with no_grad():  # transformers reads many of its settings only when it runs
                model.score([["a", "b"]])
        except Exception as error:
            raise ValueError(f"transformers cannot read it: {hf.first_line(error)}") from None
        head = network.lstm is not None, network.crf is not None
        expected = spec.architecture.recurrence is not None, spec.architecture.crf
        if any(report.values()) or head != expected:
            raise ValueError(f"the weights do not fit a {spec.name}")
        if tuple(network.config.labels) != spec.labels:
            raise ValueError("the weights are for other labels")
        if not all(weight.isfinite().all() for weight in network.parameters()):
            raise ValueError("the weights are not all finite")
        return model

    def grown(
        self, spec: Spec, sentences: Sentences, features: Features = ()
    ) -> "TransformerModel":
        old, tags = self.network, spec.ids_of(self.spec.labels)
        config = copy.deepcopy(old.config)
        config.id2label = dict(enumerate(spec.labels))
        config.constraints = spec.constraints() or False
        network = hf.CRFForTokenClassification(config, old.encoder)
        network.lstm = old.lstm
        inherit_by_tag(network.classifier, old.classifier, tags)
        if network.crf is not None and old.crf is not None:
            inherit_by_tag(network.crf, old.crf, tags)
        return TransformerModel(spec, network, self.tokenizer)

    def save(self, folder: Path) -> None:
        with hf.quietly():
            self.network.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def encode(self, sentences: Sentences, features: Features = ()) -> Encoded:
        return [hf.align(self.tokenizer, words) for words in sentences]

    def collate(self, encoded: Encoded, indices: Sequence[int]) -> EncoderInputs:
        batch = hf.Collator(self.tokenizer)([encoded[index] for index in indices])
        ids, word_mask = batch["input_ids"], batch["word_mask"]
        batch["input_ids"] = ids.where(ids < self._rows, self.tokenizer.unk_token_id or 0)
        words_first = word_mask.argsort(dim=1, descending=True, stable=True)
        batch["starts"] = words_first[:, : int(word_mask.sum(1).max())]
        return {name: values.to(self.network.device) for name, values in batch.items()}

    def forward(self, batch: EncoderInputs, tags: Tensor) -> Tensor:
        crf = self.network.crf
        loss = masked_cross_entropy if crf is None else crf.loss
        return loss(self.emissions(batch), tags, reduction="sum")

    def emissions(self, batch: EncoderInputs) -> Tensor:
        of_subwords = self.network.emissions(
            batch["input_ids"], batch["attention_mask"], word_mask=batch["word_mask"]
        )
        return of_subwords.take_along_dim(batch["starts"][..., None], 1)

    def transitions(self) -> Transitions | None:
        return None if self.network.crf is None else Transitions.of(self.network.crf)

    def optimizers(self, learning_rate: float) -> list[Optimizer]:
        return [AdamW(hf.parameter_groups(self.network, learning_rate), fused=True)]

    def schedule(self, progress: float) -> float:
        return min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))


def _check_ids(tokenizer: PreTrainedTokenizerBase, rows: float) -> None:
    """An encoder may have no rows for added tokens, which then read as unknown."""
    added = tokenizer.get_added_vocab()
    ids = [id_ for token, id_ in tokenizer.get_vocab().items() if token not in added]
    ids += hf.align(tokenizer, ["\N{SNOWMAN}"])["input_ids"]  # the special and the unknown
    if max(ids) >= rows:
        raise ValueError(
            f"the tokenizer gives ids up to {max(ids)}, but the encoder has only {rows} embeddings"
        )
