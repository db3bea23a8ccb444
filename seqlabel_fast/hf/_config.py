"""What config.json holds: the encoder's own configuration, the head, labels and constraints."""

from typing import Any

from transformers import CONFIG_MAPPING, AutoConfig, PreTrainedConfig

from ..constraints import Constraints
from ..schemes import LabelSet, allowed_moves, detect_scheme

# True for the labels' scheme, False for none, or the allowed transitions as strings of 0 and 1.
SavedConstraints = bool | dict[str, Any]

_SMALLEST_WINDOW = 3  # a subword between two special tokens


class CRFConfig(PreTrainedConfig):
    """The settings of `CRFForTokenClassification`, whose `from_encoder` describes them.

    `text_config` is the encoder's configuration, and the labels are in `id2label`.

    Example::

        config = CRFConfig(BertConfig(), id2label={0: "O", 1: "B-X", 2: "I-X"}, lstm_size=128)
        untrained = CRFForTokenClassification(config)
    """

    # A type of its own, so that no Auto class takes the folder for a bare encoder's.
    model_type = "seqlabel_fast"
    sub_configs = {"text_config": AutoConfig}  # noqa: RUF012
    has_no_defaults_at_init = True

    def __init__(
        self,
        text_config: PreTrainedConfig | dict[str, Any] | None = None,
        *,
        lstm_size: int = 0,
        use_crf: bool = True,
        constraints: Constraints | SavedConstraints | None = True,
        decode_only: bool = False,
        head_dropout: float = 0.1,
        window: int | None = None,
        **kwargs: Any,
    ) -> None:
        if text_config is None:
            raise ValueError(
                "expected a saved CRFForTokenClassification, got a configuration with no "
                "text_config; to start from an encoder, call from_encoder(name, labels)"
            )
        if lstm_size < 0:
            raise ValueError(f"lstm_size must be 0 (no BiLSTM) or more, got {lstm_size}")
        if window is not None and window < _SMALLEST_WINDOW:
            raise ValueError(f"window must be at least {_SMALLEST_WINDOW} subwords, got {window}")
        is_stored = isinstance(text_config, dict)
        if isinstance(text_config, dict):
            if "auto_map" in text_config and text_config["model_type"] not in CONFIG_MAPPING:
                raise ValueError(
                    f"the encoder, of type {text_config['model_type']}, needs code that is not "
                    "saved with it. Make the model again with from_encoder(..., "
                    "trust_remote_code=True), and then call load_state_dict with the saved weights"
                )
            text_config = AutoConfig.for_model(**text_config)
        self.text_config = text_config
        self.lstm_size = lstm_size
        self.use_crf = use_crf
        self.constraints: Any = constraints
        self.decode_only = decode_only
        self.head_dropout = head_dropout
        self.window = window
        super().__init__(**kwargs)
        if use_crf and constraints is True and not is_stored:
            allowed_moves(self.labels)  # refuses a label that would never be predicted

    def __setattr__(self, name: str, value: Any) -> None:
        # Here, since `from_pretrained` applies its keywords after `__init__`.
        super().__setattr__(name, write_constraints(value) if name == "constraints" else value)

    @property
    def labels(self) -> list[str]:
        """The labels in the order of their ids."""
        names: dict[Any, str] = self.id2label or {}
        return [names[tag] for tag in range(len(names))]


def write_constraints(constraints: Constraints | SavedConstraints | None) -> SavedConstraints:
    if isinstance(constraints, bool | dict | None):
        return constraints or False
    if not isinstance(constraints, Constraints):
        raise TypeError(
            f"constraints must be True, False or a Constraints, got {constraints!r:.60}; "
            "to name a scheme, pass Constraints.from_labels(labels, scheme)"
        )
    rows = [*constraints.transitions, constraints.start, constraints.end]
    *transitions, start, end = ("".join("01"[flag] for flag in row.tolist()) for row in rows)
    return {"transitions": transitions, "start": start, "end": end}


def read_constraints(config: CRFConfig) -> Constraints | None:
    if (saved := config.constraints) is False:
        return None
    if saved is True:
        return Constraints(*LabelSet(tuple(config.labels), detect_scheme(config.labels)).moves())
    rows = [*saved["transitions"], saved["start"], saved["end"]]
    *transitions, start, end = ([digit == "1" for digit in row] for row in rows)
    return Constraints(transitions, start, end)


AutoConfig.register(CRFConfig.model_type, CRFConfig)
