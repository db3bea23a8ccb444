"""Small random encoders and tokenizers of the real classes, so that most tests need no hub."""

from string import ascii_lowercase

import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from seqlabel_fast import hf

LABELS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
SENTENCES = [
    ("ana maria sings in oslo", "B-PER I-PER O O B-LOC"),
    ("bo yodels", "B-PER O"),
    ("it rains in new york and in rome", "O O O B-LOC I-LOC O O B-LOC"),
    ("oslo", "B-LOC"),
]
WORDS = [text.split() for text, _ in SENTENCES]
TAGS = [tags.split() for _, tags in SENTENCES]
POSITIONS = 40  # the encoders' limit
WHOLE_WORDS = ["ana", "in", "it"]  # every other word is read letter by letter


def wordpiece():
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WHOLE_WORDS, *ascii_lowercase]
    pieces += ["##" + letter for letter in ascii_lowercase]
    return transformers.BertTokenizer(
        vocab={piece: i for i, piece in enumerate(pieces)}, do_lower_case=True
    )


def byte_level(**options):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet()), "Ġa", "Ġi"]
    return transformers.RobertaTokenizer(
        vocab={piece: i for i, piece in enumerate(pieces)},
        merges=[("Ġ", "a"), ("Ġ", "i")],
        **options,
    )


def sentencepiece():
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "▁", *ascii_lowercase]
    pieces += ["▁" + word for word in WHOLE_WORDS]
    return transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])


_BERT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES = {
    "bert": {**_BERT, "intermediate_size": 32, "max_position_embeddings": POSITIONS},
    "roberta": {**_BERT, "intermediate_size": 32, "max_position_embeddings": POSITIONS + 2},
    "distilbert": {**_BERT, "hidden_dim": 32, "max_position_embeddings": POSITIONS},
    "gpt2": {**_BERT, "max_position_embeddings": POSITIONS},
    "bart": {**_BERT, "decoder_layers": 1, "encoder_ffn_dim": 32, "max_position_embeddings": 64},
    "t5": {**_BERT, "d_kv": 8, "d_ff": 32},
    "funnel": {
        "d_model": 16,
        "n_head": 2,
        "d_head": 8,
        "d_inner": 32,
        "block_sizes": [1, 1],
        "architectures": ["FunnelModel"],
    },
    "opt": {**_BERT, "ffn_dim": 32, "word_embed_proj_dim": 8, "max_position_embeddings": POSITIONS},
    "mpt": {**_BERT, "max_seq_len": POSITIONS},
}
FAMILIES = list(SIZES)
SIZES["esm"] = {**SIZES["bert"], "pad_token_id": 0}  # transformers renames its weights on saving


def save_encoder(folder, family="bert"):
    """Without dropout, so that two runs can be compared."""
    tokenizer = {"roberta": byte_level, "bart": byte_level, "t5": sentencepiece}.get(
        family, wordpiece
    )()
    config = transformers.AutoConfig.for_model(family, vocab_size=len(tokenizer), **SIZES[family])
    for name, value in config.to_dict().items():
        if "drop" in name and value:
            setattr(config, name, 0.0)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def make_model(encoder, lstm_size=4, **options):
    """With a head whose transitions are strong enough to overrule the emissions."""
    torch.manual_seed(1)
    options = {"labels": LABELS, "head_dropout": 0.0, **options}
    model = hf.CRFForTokenClassification.from_encoder(encoder, lstm_size=lstm_size, **options)
    for name, parameter in model.named_parameters():
        if name.startswith(("crf.", "classifier.")):
            torch.nn.init.normal_(parameter)
    return model


def labelled(tokenizer):
    ids = [[LABELS.index(tag) for tag in tags] for tags in TAGS]
    return [hf.align(tokenizer, words, tags) for words, tags in zip(WORDS, ids, strict=True)]


def make_classifier(labels, family="bert", initializer_range=0.5):
    tokenizer = {"roberta": byte_level, "t5": sentencepiece}.get(family, wordpiece)()
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=len(tokenizer),
        id2label=dict(enumerate(labels)),
        initializer_range=initializer_range,
        **SIZES[family],
    )
    torch.manual_seed(0)
    return transformers.AutoModelForTokenClassification.from_config(config).eval(), tokenizer


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder
