"""From labelled sentences and a user's options to a trained model in a folder."""

import hashlib
import json
import math
import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from seqlabel_fast import __version__, schemes
from seqlabel_fast.segmentation import countable

from .._devices import PRECISIONS, training_defaults, yielding_threads
from .._folder import digest_of, load_model
from .._models import Model, architecture_of, model_class
from .._own import OWN, check_known
from .._tagger import Tagger
from .development import (
    development_scheme,
    hold_out,
    hold_out_documents,
    repair_development,
    with_breaks,
)
from .distributed import join_processes
from .examples import Examples, is_unspaced, recut, repair
from .output import OutputFolder
from .sources import FilePath, Labelled, check_learnable, collect
from .trainer import Learner, Trainer

_DEFAULT_MODEL = "bilstm-crf"
_MAX_RATE = 1e36  # float32 must hold the rates that follow from it
# A small corpus gets smaller batches, so that an epoch still has about this many steps.
_MIN_STEPS = 32
_MIN_BATCH_SIZE = 4

_temporary_folder = partial(TemporaryDirectory, prefix="seqlabel-", ignore_cleanup_errors=True)


def train(
    sentences: Labelled,
    *,
    out: FilePath | None = None,
    dev: Labelled | None = None,
    model: str | None = None,
    init: FilePath | None = None,
    keep_old_hashes: bool = False,
    encoder: FilePath | None = None,
    vectors: FilePath | None = None,
    scheme: str | None = None,
    raw: bool = False,
    characters: bool = False,
    overlaps: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    patience: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    precision: str = "fp32",
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> Tagger:
    """Train a model, and return its best epoch.

    Args:
        sentences: a corpus file, a list of them, records, `Document`s, or (tokens, tags) pairs.
            A token is a string, or a dict of features as sklearn-crfsuite takes them, with the
            token's text under `word`.
        dev: the same, to choose the epoch by. By default a tenth of `sentences` is held out;
            if they are too few for that, nothing is scored and the last epoch is kept.
        out: a folder to keep the model in, and the run's log and checkpoint.
        model: one of `MODELS`; by default `bilstm-crf`, or that of `init`.
        init: the folder of a trained model to go on from. It gains the new
            words, labels and features, and keeps its scheme, encoder and vectors.
        keep_old_hashes: accept an `init` from release 0.1.0, whose hashes reveal its rare words.
        encoder: for the bert models, a Hugging Face encoder's folder or name.
        vectors: for the recurrent models, word vectors in word2vec's text or binary form, or .gz.
        scheme: the tags' scheme; by default detected. Illegal tags are repaired, with a warning.
        raw: take the tags as plain ones, whatever they look like.
        characters: split the tokens into characters, keeping their spans, as for Chinese.
        overlaps: `"longest"` learns only the longest of spans that overlap. All are scored.
        epochs, batch_size, learning_rate: by default the model's own.
        patience: the number of epochs without a better development score that ends the run.
        precision: `fp32`, or `bf16` or `fp16` for mixed precision.
        resume: go on from the last epoch of this run in `out`, if it has begun and not ended.
        overwrite: replace the model in `out`, once the run has ended. With `resume`, only if it
            is another run's.
        progress: show a bar and each epoch's score on standard error.

    Example:
        >>> train([(["Ana", "sings"], ["B-PER", "O"])], out="people", model="crf", progress=False)
        Tagger('crf', 2 labels, scheme='BIO')
    """
    initial = None if init is None else _initial(init, model, encoder, vectors, keep_old_hashes)
    old = initial.spec if initial else None
    model = old.name if old else _DEFAULT_MODEL if model is None else model
    pretrained = None if initial else _pretrained(model, encoder, vectors)
    kind, origin = model_class(model), _fingerprint(initial.parameters()) if initial else None
    if init and out and Path(out).exists() and Path(out).samefile(init):
        origin = "this folder's"  # so that the run still knows itself once it has replaced that
    chosen = _checked(
        epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, patience=patience
    )
    if precision not in PRECISIONS:
        raise ValueError(f"unknown precision {precision!r}: expected {', '.join(PRECISIONS)}")
    if not isinstance(seed, int) or not 0 <= seed < 2**64:
        raise ValueError(f"expected a seed from 0 to 2**64 - 1, got {seed!r}")

    with ExitStack() as stack:
        processes = stack.enter_context(join_processes(device))
        stack.enter_context(training_defaults(processes.device))
        stack.enter_context(yielding_threads())
        if out is None and (resume or processes.size > 1):
            raise ValueError("a run needs `out=` to be resumed, or shared among processes")
        path = out if out is not None else stack.enter_context(_temporary_folder())
        folder = OutputFolder(Path(path), is_temporary=out is None)
        with processes.together():
            if processes.is_main:
                stack.enter_context(folder.locked(resume=resume, overwrite=overwrite))
            corpus = collect(sentences, "training", raw)
            check_learnable(corpus, overlaps)
            if dev is None:
                corpus, given = hold_out_documents(corpus)
            else:
                given = collect(dev, "development", raw)
            examples, spec = repair(corpus, model, scheme, raw, characters=characters, initial=old)
            examples = with_breaks(examples, spec)
            if given is None:
                examples, development = hold_out(examples, spec)
            else:  # the scheme of an initial model need not be that of the user's files
                development = repair_development(given, spec, characters, any_scheme=bool(old))
            size = len(examples)
            torch.manual_seed(seed)
            if initial:
                network = initial.grown(spec, examples.tokens, examples.features)
            else:
                network = kind.create(spec, examples.tokens, pretrained, examples.features)
            if spec.has_features:
                check_known(development.features, network.vocabularies[OWN])
            else:
                network, examples, development = _with_both_cuts(network, examples, development)
            del initial, corpus, given
        small = max(_MIN_BATCH_SIZE, len(examples) // _MIN_STEPS)
        chosen.setdefault("batch_size", min(kind.recipe.batch_size, small))
        recipe = replace(kind.recipe, **chosen)
        # Word vectors are known by what was read, since a pipe can be read only once.
        fixed = (weight for weight in network.parameters() if not weight.requires_grad)
        folder.settings = {
            "the release": __version__,
            "the model": model,
            "the initial model": origin,
            "the scheme": spec.scheme,
            "the training data": _digest(examples, network),
            "the development data": _digest(development, network) if development else None,
            "the segmentation": digest_of(spec.segmentation),
            "the encoder": pretrained if encoder else None,
            "the vectors": _fingerprint(fixed) if vectors else None,
            "the seed": seed,
            "the precision": precision,
            **asdict(recipe),
        }
        trainer = Trainer(
            learner=Learner(network, examples, recipe, processes, precision),
            size=size,
            development=development,
            is_held_out=dev is None,
            seed=seed,
            folder=folder,
            progress=progress and processes.is_main and sys.stderr is not None,  # unless closed
        )
        trainer.run(resume, overwrite)
        del trainer, network  # to make room for the best epoch's model
        return Tagger.load(folder.path, device=processes.device)


def _with_both_cuts(
    network: Model, examples: Examples, development: Examples
) -> tuple[Model, Examples, Examples]:
    """The model also learns the sentences as `annotate` cuts them, where that matters."""
    spec = network.spec
    scheme = None if spec.scheme == "IO" else spec.scheme  # in which each token's tag says all
    if not is_unspaced(examples, spec):
        # They bring no label or feature into the model, which so stores no piece of a rare word.
        # None is longer than the corpus's, or text in which no sentence ends would come whole.
        found = recut(examples, spec, scheme, every=False) if spec.scheme else []
        longest, labels = max(map(len, examples.tokens)), set(spec.labels)
        more = [x for x in found if len(x.tokens) <= longest and labels.issuperset(x.tags)]
        return network, Examples(examples + more), development
    # The pieces of a long number would not be known for what they are.
    blanked = (
        x._replace(tokens=y) for x, y in zip(examples, countable(examples.tokens), strict=True)
    )
    more = recut(Examples(blanked), spec, scheme)
    if spec.scheme and not schemes.are_bare_types(spec.labels):
        raw = [x for x in development if x.gold]
        development = Examples(raw + recut(development, spec, development_scheme(spec)))
    spec = replace(spec, labels=tuple(sorted({*spec.labels, *more.labels()})))
    # The features of each cut are counted on their own, or no word would be rare.
    return network.grown(spec, more.tokens, ()), Examples(examples + more), development


def _initial(
    init: FilePath,
    model: str | None,
    encoder: FilePath | None,
    vectors: FilePath | None,
    keep_old_hashes: bool,
) -> Model:
    if encoder is not None or vectors is not None:
        raise ValueError("the model of `init=` keeps its own encoder or vectors; pass neither")
    if isinstance(init, Tagger):
        raise TypeError("expected a model's folder as `init=`, got a Tagger; call its `save` first")
    with training_defaults(torch.device("cpu")):
        initial = load_model(Path(init))
    if model not in (None, initial.spec.name):
        raise ValueError(
            f"{init} holds a {initial.spec.name}, which cannot become a {model}; leave out `model=`"
        )
    if initial.spec.is_from_0_1 and not initial.spec.architecture.encoder and not keep_old_hashes:
        raise ValueError(
            f"{init} is from a release that stored hashes of rare words, from which they can be "
            "recovered, and the new model would keep them; train without `init=` or, if its "
            "text is not private, pass `keep_old_hashes=True`"
        )
    return initial


def _pretrained(model: str, encoder: FilePath | None, vectors: FilePath | None) -> str | None:
    architecture = architecture_of(model)
    if architecture.encoder and encoder is None:
        raise ValueError(f"the model {model} needs `encoder=`: a Hugging Face folder or name")
    if not architecture.encoder and encoder is not None:
        raise ValueError(f"`encoder=` is for bert models, but the model is {model}")
    if not architecture.deep and vectors is not None:
        raise ValueError(f"`vectors=` is for rnn, bilstm and bilstm-crf, but the model is {model}")
    source = vectors if encoder is None else encoder
    return None if source is None else os.fspath(source)


def _checked(**options: float | None) -> dict[str, Any]:
    chosen = {name: value for name, value in options.items() if value is not None}
    for name, value in chosen.items():
        is_rate = name == "learning_rate"
        if not isinstance(value, int | float if is_rate else int) or not 0 < value < math.inf:
            kind = "number" if is_rate else "whole number"
            raise ValueError(f"expected `{name}=` to be a {kind} above 0, got {value!r}")
        if is_rate and value > _MAX_RATE:
            raise ValueError(f"expected `{name}=` to be at most {_MAX_RATE}, got {value!r}")
    return chosen


def _digest(examples: Examples, model: Model) -> str:
    answers = json.dumps([(x.tags, x.gold) for x in examples]).encode()
    return _hashed([answers, *model.as_seen(examples.tokens, examples.features)])


def _fingerprint(weights: Iterable[torch.Tensor]) -> str:
    return _hashed(x.detach().float().contiguous().numpy().data for x in weights)


def _hashed(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:12]
