"""Fine-tunes Chinese BERT with a BiLSTM and a CRF on character-level BIOES tags.

    pip install '.[hf]'  # in the clone's folder
    python examples/chinese_bert_bilstm_crf.py TRAIN TEST

The files hold a word or a character a line with its tag, in any span scheme: named entities, say,
or verb-object pairs (B-V E-V B-N E-N O). The script ends in conlleval's report on TEST.
"""

import argparse
import sys
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch

from seqlabel_fast import schemes, scoring
from seqlabel_fast.corpus import Reader, Sentence

try:
    from seqlabel_fast import hf
except ImportError as error:
    sys.exit(str(error))

import transformers


class Example(NamedTuple):
    characters: list[str]
    tags: list[str]


def to_characters(sentence: Sentence) -> Example:
    """The same spans, over characters."""
    assert sentence.tags is not None
    tags = []
    for word, tag in zip(sentence.tokens, schemes.convert(sentence.tags, "BIO"), strict=True):
        inside = "I" + tag[1:] if schemes.spans([tag]) else tag
        tags += [tag] + [inside] * (len(word) - 1)
    return Example(list("".join(sentence.tokens)), schemes.convert(tags, "BIOES"))


def read(path: Path, limit: int | None = None) -> list[Example]:
    return [to_characters(sentence) for sentence in islice(Reader().read(path), limit)]


def freeze(model: hf.CRFForTokenClassification, layers: int) -> None:
    """Without gradients below them, the frozen layers cost a third as much."""
    model.encoder.embeddings.requires_grad_(False)
    model.encoder.encoder.layer[:layers].requires_grad_(False)


def fine_tune(
    model: hf.CRFForTokenClassification,
    tokenizer: transformers.PreTrainedTokenizerBase,
    examples: list[Example],
    options: argparse.Namespace,
) -> None:
    ids = model.config.label2id
    dataset = [hf.align(tokenizer, text, [ids[tag] for tag in tags]) for text, tags in examples]
    optimizer = torch.optim.AdamW(hf.parameter_groups(model, options.learning_rate), fused=True)
    with TemporaryDirectory() as scratch:
        arguments = transformers.TrainingArguments(
            scratch,
            num_train_epochs=options.epochs,
            per_device_train_batch_size=options.batch_size,
            warmup_steps=0.1,
            train_sampling_strategy="group_by_length",
            dataloader_pin_memory=torch.cuda.is_available(),
            logging_steps=0.1,
            save_strategy="no",
            seed=options.seed,
        )
        transformers.Trainer(
            model,
            arguments,
            data_collator=transformers.DataCollatorForTokenClassification(tokenizer),
            train_dataset=dataset,
            optimizers=(optimizer, None),
        ).train()


def run(options: argparse.Namespace) -> None:
    train, test = read(options.train, options.sentences), read(options.test)
    labels = sorted({tag for example in train for tag in example.tags})
    transformers.set_seed(options.seed)
    model = hf.CRFForTokenClassification.from_encoder(options.encoder, labels, options.lstm_size)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.encoder)
    if options.freeze:
        freeze(model, options.freeze)
    fine_tune(model, tokenizer, train, options)
    if options.out:
        model.save_pretrained(options.out)
        tokenizer.save_pretrained(options.out)
    predicted = model.predict(tokenizer, [example.characters for example in test])
    print(scoring.score([example.tags for example in test], predicted).report())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--encoder", default="google-bert/bert-base-chinese", help="name or folder")
    parser.add_argument("--lstm-size", type=int, default=128, help="in each direction; 0 for none")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--learning-rate", type=float, default=5e-5, help="the encoder's")
    parser.add_argument("--freeze", type=int, default=0, metavar="N", help="the lowest N layers")
    parser.add_argument("--sentences", type=int, metavar="N", help="train on the first N only")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a folder to save the model in")
    try:
        run(parser.parse_args())
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
