"""`seqlabel train`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from seqlabel_fast import schemes
from seqlabel_fast.cli._options import CHARACTERS, DEVICE
from seqlabel_fast.cli._reading import FEATURE_COLUMNS, parse_columns, with_reader
from seqlabel_fast.corpus import Reader


def _tuning(help: str, metavar: str = "N") -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Training")


@with_reader
def train(
    reader: Reader,
    file: Annotated[
        list[str], typer.Argument(metavar="TRAIN...", help="Labelled files; - is standard input.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to keep the model in.")],
    dev: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="To choose the best epoch by; else a tenth of TRAIN."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="crf, rnn, bilstm, bilstm-crf (the default), bert, bert-crf or bert-bilstm-crf.",
        ),
    ] = None,
    init: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="A trained model's folder to go on from.")
    ] = None,
    keep_old_hashes: Annotated[
        bool,
        typer.Option(
            "--keep-old-hashes", help="Accept a MODEL from 0.1.0, which reveals rare words."
        ),
    ] = False,
    feature_columns: str | None = FEATURE_COLUMNS,
    encoder: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For the bert models: a Hugging Face folder or name."),
    ] = None,
    vectors: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Word vectors: word2vec's, also as .gz."),
    ] = None,
    scheme: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"{', '.join(schemes.SCHEMES)}; by default detected."),
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Take the tags as plain ones, which mark no spans.")
    ] = False,
    characters: bool = CHARACTERS,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with an unfinished run in DIR.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the model in DIR when the run ends.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
    device: str = DEVICE,
    epochs: Annotated[int | None, _tuning("The most passes over TRAIN.")] = None,
    patience: Annotated[int | None, _tuning("Stop after N epochs with no better score.")] = None,
    batch_size: Annotated[int | None, _tuning("Sentences a step, over all processes.")] = None,
    learning_rate: Annotated[float | None, _tuning("By default the model's own.", "RATE")] = None,
    seed: Annotated[int, _tuning("Decides the first weights, batches and dropout.")] = 0,
    precision: Annotated[str, _tuning("fp32, or bf16 or fp16 for mixed.", "NAME")] = "fp32",
) -> None:
    """Train a tagger on labelled files, and keep its best epoch in a folder."""
    if [*file, dev, str(vectors)].count("-") > 1:
        raise ValueError("only one of the files can be standard input")
    from seqlabel_fast import taggers

    reader = replace(reader, feature_columns=parse_columns(feature_columns))
    read = partial(
        reader.read_uncut,
        check=None if raw else partial(schemes.detect_scheme, scheme=scheme),
    )
    taggers.train(
        read(tuple(file)),
        out=out,
        dev=None if dev is None else read(dev),
        model=model,
        init=init,
        keep_old_hashes=keep_old_hashes,
        encoder=encoder,
        vectors=vectors,
        scheme=scheme,
        raw=raw,
        characters=characters,
        overlaps=reader.overlaps,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        patience=patience,
        seed=seed,
        device=device,
        precision=precision,
        resume=resume,
        overwrite=overwrite,
        progress=not quiet,
    )
