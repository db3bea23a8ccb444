"""The tagger as a `PreTrainedModel`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import transformers
from packaging.version import Version
from torch import Tensor, nn
from transformers import AutoModelForTokenClassification, PreTrainedModel, PreTrainedTokenizerBase
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import CONFIG_NAME
from transformers.utils.generic import can_return_tuple

from .._inputs import IGNORED_TAG, counted_positions, has_values, refuse_additive, warn
from ..constraints import Constraints
from ..crf import CRF
from ..losses import masked_cross_entropy
from ..schemes import check_label_list, listed
from . import _loading, _tools
from ._alignment import Collator, align, batches_by_length
from ._bilstm import WordBiLSTM
from ._config import CRFConfig, read_constraints, write_constraints
from ._encoders import auto_class, encode, trimmed, width_of, window_of
from ._loading import PLACE, Name, load_encoder, load_tokenizer, only
from ._words import find_words, spread_over_words

_MARGIN = 1e-3  # wide enough that a softmax in float32 keeps the order
_NO_WORDS = (
    "expected word_mask or labels, to tell which subwords start a word, got neither. Pass the "
    "word_mask that seqlabel_fast.hf.align makes, or else input_ids, with a fast tokenizer set as "
    "model.tokenizer; the one that is saved with the model serves only if it is on this machine"
)
_LOSS_BYPASSED = (
    "the Trainer kept the labels from the model to compute a loss of its own, which would bypass "
    "the model's. Leave label_smoothing_factor at 0 and compute_loss_func unset"
)


class CRFForTokenClassification(PreTrainedModel):
    """An encoder, an optional BiLSTM over its words, and a CRF or plain cross-entropy.

    Example::

        model = CRFForTokenClassification.from_encoder(name, ["O", "B-PER", "I-PER"])
        model(**Collator(tokenizer)([align(tokenizer, ["Ana", "sings"], [1, 0])])).loss.backward()
        model.predict(tokenizer, [["Ana", "sings"]])
    """

    config: CRFConfig
    base_model_prefix = "encoder"
    supports_gradient_checkpointing = True
    _keep_in_fp32_modules_strict = ["lstm", "classifier", "crf"]  # noqa: RUF012
    # Attention is the encoder's affair, and it refuses what it lacks.
    _supports_sdpa = _supports_flash_attn = _supports_flex_attn = True
    peft_config = _tools.AdapterConfigs()
    # Finds the words for a call that marks none. By default the one that is saved with the model.
    tokenizer: PreTrainedTokenizerBase | None = None
    # Where that one is. Never the user's token, which would be pickled with the model.
    _place: dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, config: CRFConfig, encoder: PreTrainedModel | None = None) -> None:
        text_config, attention = config.text_config, config.text_config._attn_implementation
        super().__init__(config)
        if encoder is None:
            text_config._attn_implementation = attention
            whole = auto_class(text_config).from_config(text_config, trust_remote_code=False)
            encoder = trimmed(whole)
        self.encoder, config.text_config = encoder, encoder.config
        self._window = window_of(encoder, config.window)
        self.dropout = nn.Dropout(config.head_dropout)
        size, dtype = width_of(encoder), torch.promote_types(encoder.dtype, torch.float32)
        self.lstm: WordBiLSTM | None = None
        if config.lstm_size:
            self.lstm = WordBiLSTM(size, config.lstm_size, dtype).to(encoder.device)
            size = 2 * config.lstm_size
        num_tags = len(config.labels)
        config.label2id = {label: tag for tag, label in enumerate(config.labels)}
        self.classifier = nn.Linear(size, num_tags, device=encoder.device, dtype=dtype)
        self.crf: CRF | None = None
        if config.use_crf:
            constraints = read_constraints(config)
            crf = CRF(num_tags, True, constraints=constraints, decode_only=config.decode_only)
            self.crf = crf.to(encoder.device, dtype)
        self.post_init()

    @classmethod
    def from_encoder(
        cls,
        name: Name,
        labels: Sequence[str],
        lstm_size: int = 0,
        *,
        use_crf: bool = True,
        constraints: Constraints | bool = True,
        decode_only: bool = False,
        head_dropout: float = 0.1,
        window: int | None = None,
        **options: Any,
    ) -> "CRFForTokenClassification":
        """A pretrained encoder under a new head, in evaluation mode as after `from_pretrained`.

        Args:
            name: A model on the Hugging Face hub, or a folder.
            labels: The tags' names, in the order of their ids.
            lstm_size: The BiLSTM's width in each direction; 0 for none.
            use_crf: False trains with cross-entropy and tags each word on its own.
            constraints: True for those of the labels' scheme, False for none, or your own.
            decode_only: Train without the constraints, so that ill-formed labels are accepted.
            head_dropout: Before the BiLSTM and before the last layer.
            window: The subwords that the encoder reads at once; by default all that it can.
            options: For the encoder's `from_pretrained`. `dtype` defaults to float32, and
                `trust_remote_code` to False.

        Example::

            model = CRFForTokenClassification.from_encoder(name, ["O", "B-PER", "I-PER"], 128)
        """
        check_label_list(labels)
        if not labels or len(set(labels)) < len(labels):
            raise ValueError(f"expected one or more labels, each once, got {labels!r}")
        encoder = load_encoder(name, options)
        config = CRFConfig(
            encoder.config,
            id2label=dict(enumerate(labels)),
            lstm_size=lstm_size,
            use_crf=use_crf,
            constraints=constraints,
            decode_only=decode_only,
            head_dropout=head_dropout,
            window=window,
            attn_implementation=encoder.config._attn_implementation,
        )
        model = cls(config, encoder).eval()
        model._place = only(options, *PLACE)
        return model

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: Name | None, *args: Any, **options: Any
    ) -> Any:
        """As in transformers, but a checkpoint that does not fill the model is refused.

        `ignore_mismatched_sizes=True` initialises what it lacks, as for a new head.

        Example::

            model = CRFForTokenClassification.from_pretrained("ner")
        """
        name, wants_report = pretrained_model_name_or_path, options.pop("output_loading_info", None)
        if name is not None and not Path(name, CONFIG_NAME).is_file():
            _loading.adapter_settings(name, options)  # refuses one that names no base model
        with _loading.without_conversion():
            loaded: Any = super().from_pretrained(name, *args, output_loading_info=True, **options)
        model, report = loaded
        # A part of the head may be turned off by a keyword, as in use_crf=False.
        unused = [key for key in report["unexpected_keys"] if key.startswith("encoder.")]
        at_fault = sorted([*report["missing_keys"], *unused])
        if at_fault and not options.get("ignore_mismatched_sizes"):
            raise ValueError(
                f"the weights of {str(name)!r} do not fit its configuration in {listed(at_fault)}, "
                "so its tags would be wrong. To train it from there, pass "
                "ignore_mismatched_sizes=True"
            )
        model._place = only(options, *PLACE)
        return loaded if wants_report else model

    @can_return_tuple  # type: ignore[untyped-decorator]
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        word_mask: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> TokenClassifierOutput:
        """The loss per word if there are `labels`, and (B, T, K) logits.

        All inputs are (B, T), and T may pass the encoder's limit. (B, T, D) `inputs_embeds` may
        take the place of `input_ids`. `word_mask` marks the first subword of each word, and
        defaults to `labels != -100`. With neither, as in a `pipeline`, the words are found from
        `input_ids`, and later subwords go on with their word's entity. The loss is divided by the
        Trainer's `num_items_in_batch` if that is given. Other keywords go to the encoder.

        In evaluation mode a CRF's `logits.argmax(-1)` is the Viterbi path over the words. The
        value of that tag is its log-probability; the others' are theirs too, but lowered where
        they would reach it. In training mode, and without a CRF, the logits are the emissions.

        Example::

            batch = Collator(tokenizer)([align(tokenizer, ["Ana", "sings"], [1, 0])])
            model(**batch).loss.backward()
        """
        count = kwargs.pop("num_items_in_batch", None)
        # The Trainer counted labels in this batch, so it had some.
        if count is not None and labels is None and (self.crf is not None or word_mask is None):
            raise ValueError(_LOSS_BYPASSED)
        _check_masks(attention_mask=attention_mask, word_mask=word_mask)
        is_text = None
        if word_mask is not None:
            word_mask = word_mask != 0
        elif labels is not None:
            word_mask = labels != IGNORED_TAG
        else:
            word_mask, is_text = self._find_words(input_ids, attention_mask)
        if self.training and not torch.compiler.is_compiling():
            _tools.check_head_is_saved(self)
        kwargs.update(token_type_ids=token_type_ids, inputs_embeds=inputs_embeds)
        logits, encoded = self._score(input_ids, attention_mask, word_mask, **kwargs)
        loss: Any = None if labels is None else self._loss(logits, labels, word_mask, count)
        if self.crf is not None and not self.training:
            logits = path_logits(self.crf, logits, word_mask)
        if is_text is not None:
            logits = spread_over_words(logits, word_mask, is_text, self.config.labels)
        extras = {name: encoded.get(name) for name in ("hidden_states", "attentions")}
        return TokenClassifierOutput(loss, logits, **extras)

    def emissions(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *,
        word_mask: Tensor,
        **kwargs: Any,
    ) -> Tensor:
        """From (B, T) inputs as for `forward`, the (B, T, K) scores that `model.crf` takes.

        Example::

            batch = Collator(tokenizer)([align(tokenizer, ["Ana", "sings"])])
            model.crf.marginals(model.emissions(**batch), batch["word_mask"])
        """
        _check_masks(attention_mask=attention_mask, word_mask=word_mask)
        return self._score(input_ids, attention_mask, word_mask != 0, **kwargs)[0]

    @torch.no_grad()
    def predict(
        self,
        tokenizer: PreTrainedTokenizerBase,
        sentences: Sequence[Sequence[str]],
        batch_size: int = 32,
    ) -> list[list[str]]:
        """From N lists of words, however long, N lists with a label for each word.

        Example::

            model.predict(tokenizer, [["Ana", "sings"], ["Hi"]])  # [["B-PER", "O"], ["O"]]
        """
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, got {batch_size}")
        aligned = [align(tokenizer, words) for words in sentences]
        lengths = {i: len(x["input_ids"]) for i, x in enumerate(aligned) if any(x["word_mask"])}
        labels, modes = self.config.labels, {module: module.training for module in self.modules()}
        found: list[list[str]] = [[] for _ in aligned]
        self.eval()
        try:
            for indices in batches_by_length(lengths, batch_size, batch_size * self._window):
                batch = Collator(tokenizer)([aligned[index] for index in indices])
                for index, path in zip(indices, self._decode(batch), strict=True):
                    found[index] = [labels[tag] for tag in path]
        finally:
            for module, training in modes.items():
                module.training = training
        return found

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        """As in transformers. Constraints that were set on `model.crf` are saved too.

        Example::

            model.save_pretrained("ner")
            tokenizer.save_pretrained("ner")
        """
        if self.crf is not None:
            self.config.decode_only = self.crf.decode_only
            in_use = write_constraints(self.crf.constraints)
            if in_use != write_constraints(read_constraints(self.config)):
                self.config.constraints = in_use
        # The Trainer reloads a checkpoint with load_state_dict, and skips weights that are renamed.
        kwargs.setdefault("save_original_format", False)
        super().save_pretrained(*args, **kwargs)

    def add_adapter(self, adapter_config: Any, adapter_name: str | None = None) -> None:
        """As in transformers. With `task_type="TOKEN_CLS"` it trains and saves the whole head.

        Example::

            model.add_adapter(peft.LoraConfig(task_type="TOKEN_CLS"))
        """
        _tools.save_head(self, adapter_config)
        super().add_adapter(adapter_config, adapter_name)

    def load_adapter(self, *args: Any, **kwargs: Any) -> Any:
        """As in transformers, from 5.18 on. `from_pretrained` calls it for an adapter's folder.

        Example::

            model.load_adapter("adapter")
        """
        if Version(transformers.__version__) < Version("5.18"):
            raise ValueError(
                f"transformers {transformers.__version__} would leave out the adapter's head. "
                "Upgrade it to 5.18, or call peft.PeftModel.from_pretrained(model, adapter)"
            )
        return super().load_adapter(*args, **kwargs)

    def _init_weights(self, module: nn.Module) -> None:
        # from_pretrained leaves what a checkpoint lacks as uninitialised memory, then calls this.
        if isinstance(module, CRF | nn.LSTM | nn.Linear):
            module.reset_parameters()

    def _find_words(
        self, input_ids: Tensor | None, attention_mask: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        for name in filter(None, (self.name_or_path, self.encoder.name_or_path)):
            if self.tokenizer is None and input_ids is not None:
                with suppress(OSError, ValueError):
                    self.tokenizer = load_tokenizer(name, **self._place, local_files_only=True)
        if input_ids is None or self.tokenizer is None or not self.tokenizer.is_fast:
            raise ValueError(_NO_WORDS)
        return find_words(self.tokenizer, input_ids, attention_mask)

    def _score(
        self, ids: Tensor | None, attention_mask: Tensor | None, word_mask: Tensor, **inputs: Any
    ) -> tuple[Tensor, Any]:
        """The emissions, and the encoder's outputs."""
        inputs.update(input_ids=ids, attention_mask=attention_mask)
        encoded = encode(self.encoder, inputs, self._window, "last_hidden_state")
        states = encoded.last_hidden_state
        if word_mask.shape != states.shape[:2]:
            raise ValueError(
                f"word_mask and labels must have the shape of input_ids, {tuple(states.shape[:2])},"
                f" got {tuple(word_mask.shape)}; seqlabel_fast.hf.align makes them"
            )
        # The head is small, and many processors cannot run an LSTM under autocast.
        with torch.autocast(states.device.type, enabled=False):
            weight = next(self.classifier.parameters(), None)  # a quantized layer has none
            states = states.to(torch.float32 if weight is None else weight.dtype)
            if self.lstm is not None:
                states = self.lstm(self.dropout(states), word_mask)
            return self.classifier(self.dropout(states)), encoded

    def _decode(self, batch: dict[str, Tensor]) -> list[list[int]]:
        batch = {name: values.to(self.device) for name, values in batch.items()}
        emissions, word_mask = self.emissions(**batch), batch["word_mask"] != 0
        if self.crf is not None:
            return self.crf.decode(emissions, word_mask)
        rows = zip(emissions.argmax(-1).cpu(), word_mask.cpu(), strict=True)
        return [tags[words].tolist() for tags, words in rows]

    def _loss(
        self, emissions: Tensor, tags: Tensor, word_mask: Tensor, count: Tensor | int | None
    ) -> Tensor:
        if self.crf is None:
            total = masked_cross_entropy(emissions, tags, word_mask, reduction="sum")
        else:
            total = self.crf.loss(emissions, tags, word_mask, reduction="sum")
            if not torch.compiler.is_compiling() and total.isinf():
                _report_forbidden(self.crf, tags, word_mask, self.config.labels)
        if count is None:
            count = counted_positions(tags, word_mask).sum()
        return total / torch.as_tensor(count, device=total.device).clamp(min=1)


def path_logits(crf: CRF, emissions: Tensor, word_mask: Tensor) -> Tensor:
    """Log-marginals, in which no tag may come within `_MARGIN` of the best path's: (B, T, K)."""
    marginals = crf.marginals(emissions, word_mask)
    logits = marginals.clamp(min=torch.finfo(marginals.dtype).tiny).log()
    best = crf.viterbi(emissions, word_mask).tags.clamp(min=0)[..., None]
    chosen = logits.gather(2, best)
    logits = logits.minimum(chosen - _MARGIN).scatter(2, best, chosen)
    return logits.where(word_mask[..., None], 0)


def _report_forbidden(crf: CRF, tags: Tensor, word_mask: Tensor, labels: Sequence[str]) -> None:
    """Say why a loss is infinite, since the Trainer leaves such losses out of its log."""
    for sequence, position, previous, tag in crf.violations(tags, word_mask)[:1]:
        before = "the start" if previous is None else labels[previous]
        after = "the end" if tag is None else labels[tag]
        message = (
            f"the labels go from {before} to {after} (row {sequence}, position {position}), which "
            "the constraints forbid, so the loss is infinite. Label first subwords only, do not "
            "truncate, and repair the tags with schemes.convert; or pass decode_only=True"
        )
        if crf.training:
            raise ValueError(message)
        warn(message)


def _check_masks(**masks: Tensor | None) -> None:
    """transformers adds a mask of four axes to its scores, but reads one of two as flags.

    A tokenizer's integers are not looked at, which on a GPU would cost a wait.
    """
    for name, mask in masks.items():
        if mask is not None and mask.dim() == 2 and mask.is_floating_point() and has_values(mask):
            refuse_additive(name, mask)


AutoModelForTokenClassification.register(CRFConfig, CRFForTokenClassification)
