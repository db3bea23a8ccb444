"""`seqlabel train`."""

# ruff: noqa: B008 (typer reads each option from its parameter's default)

from dataclasses import replace
from functools import partial
from pathlib import Path

from seqlabel_fast import schemes
from seqlabel_fast.cli._options import CHARACTERS, DEVICE, SCHEME_HELP, argument, flag, option
from seqlabel_fast.cli._reading import FEATURE_COLUMNS, parse_columns, with_reader
from seqlabel_fast.corpus import Reader

_MODELS = "crf, rnn, bilstm, bilstm-crf (the default), bert, bert-crf or bert-bilstm-crf."
_NOT_PASSED_ON = ("reader", "file", "dev", "feature_columns", "quiet")
_tuning = partial(option, rich_help_panel="Training")


@with_reader
def train(
    reader: Reader,
    file: list[str] = argument("TRAIN", "Labelled files; - is standard input."),
    out: Path = option("DIR", "The folder to keep the model in.", ...),
    dev: str | None = option("FILE", "To choose the best epoch by; else a tenth of TRAIN."),
    model: str | None = option("NAME", _MODELS),
    init: Path | None = option("MODEL", "A trained model's folder to go on from."),
    keep_old_hashes: bool = flag(
        "--keep-old-hashes", "Accept a MODEL from 0.1.0, which reveals rare words."
    ),
    feature_columns: str | None = FEATURE_COLUMNS,
    encoder: str | None = option("NAME", "For the bert models: a Hugging Face folder or name."),
    vectors: Path | None = option("FILE", "Word vectors: word2vec's, also as .gz."),
    scheme: str | None = option("NAME", SCHEME_HELP),
    raw: bool = flag("--raw", "Take the tags as plain ones, which mark no spans."),
    characters: bool = CHARACTERS,
    resume: bool = flag("--resume", "Go on with an unfinished run in DIR."),
    overwrite: bool = flag("--overwrite", "Replace the model in DIR when the run ends."),
    quiet: bool = flag("--quiet -q", "Show no progress."),
    device: str = DEVICE,
    epochs: int | None = _tuning("N", "The most passes over TRAIN."),
    patience: int | None = _tuning("N", "Stop after N epochs with no better score."),
    batch_size: int | None = _tuning("N", "Sentences a step, over all processes."),
    learning_rate: float | None = _tuning("RATE", "By default the model's own."),
    seed: int = _tuning("N", "Decides the first weights, batches and dropout.", 0),
    precision: str = _tuning("NAME", "fp32, or bf16 or fp16 for mixed.", "fp32"),
) -> None:
    """Train a tagger on labelled files, and keep its best epoch in a folder."""
    keywords = {name: x for name, x in locals().items() if name not in _NOT_PASSED_ON}
    if [*file, dev, str(vectors)].count("-") > 1:
        raise ValueError("only one of the files can be standard input")
    from seqlabel_fast import taggers

    reader = replace(reader, feature_columns=parse_columns(feature_columns))
    check = None if raw else partial(schemes.detect_scheme, scheme=scheme)
    taggers.train(
        reader.read_uncut(tuple(file), check=check),
        dev=None if dev is None else reader.read_uncut(dev, check=check),
        overlaps=reader.overlaps,
        progress=not quiet,
        **keywords,
    )
