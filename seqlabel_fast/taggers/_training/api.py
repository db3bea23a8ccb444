"""From labelled sentences and a user's options to a trained model in a folder."""

import hashlib
import math
import os
from collections.abc import Iterable
from contextlib import ExitStack, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from seqlabel_fast import __version__, schemes

from .._devices import PRECISIONS, training_defaults, yielding_threads
from .._models import Model, Recipe, Spec, architecture_of, model_class
from .._storage import OutputFolder, digest_of, load_model
from .._tagger import Tagger
from .development import hold_out, hold_out_documents, parted, repair_development
from .distributed import join_processes
from .examples import Examples, as_raw_text, is_unspaced, repair
from .learner import Learner
from .progress import Display
from .sources import FilePath, Labelled, collect
from .trainer import Trainer

_DEFAULT_MODEL = "bilstm-crf"
_MAX_RATE = 1e36  # float32 must hold the rates that follow from it
# A small corpus gets smaller batches, so that an epoch still has about this many steps.
_MIN_STEPS = 32
_MIN_BATCH_SIZE = 4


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
    initial = (
        None if init is None else _initial_model(init, model, encoder, vectors, keep_old_hashes)
    )
    model = initial.spec.name if initial else _DEFAULT_MODEL if model is None else model
    pretrained = None if initial else _pretrained(model, encoder, vectors)
    kind, start = model_class(model), {}
    if init is not None and initial is not None:
        # A run that replaces its initial model must know itself again once it has done so.
        is_replaced = out is not None and Path(out).exists() and Path(out).samefile(init)
        origin = "this folder's" if is_replaced else _fingerprint(initial.parameters())
        start["the initial model"] = origin
    chosen = _checked(
        epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, patience=patience
    )
    if precision not in PRECISIONS:
        raise ValueError(
            f"unknown precision {precision!r}: expected one of {', '.join(PRECISIONS)}"
        )
    if not isinstance(seed, int) or not 0 <= seed < 2**64:
        raise ValueError(f"expected a seed from 0 to 2**64 - 1, got {seed!r}")

    with (
        join_processes(device) as processes,
        torch.random.fork_rng(devices=[]),
        ExitStack() as stack,
    ):
        stack.enter_context(training_defaults(processes.device))
        stack.enter_context(yielding_threads())
        if out is None and (resume or processes.size > 1):
            raise ValueError("a run needs `out=` to be resumed, or shared among processes")
        temporary = (
            TemporaryDirectory(prefix="seqlabel-", ignore_cleanup_errors=True)
            if out is None
            else nullcontext(out)
        )
        folder = OutputFolder(Path(stack.enter_context(temporary)))
        with processes.together():
            if processes.is_main:
                stack.enter_context(folder.locked(resume=resume, overwrite=overwrite))
            examples, development, spec = _prepared(
                sentences,
                dev,
                model=model,
                scheme=scheme,
                raw=raw,
                characters=characters,
                initial=initial.spec if initial else None,
            )
            torch.manual_seed(seed)
            if initial:
                network = initial.grown(spec, examples.tokens, examples.features)
            else:
                network = kind.create(spec, examples.tokens, pretrained, examples.features)
            if is_unspaced(examples, spec):
                network, examples, development = _with_both_cuts(network, examples, development)
                spec = network.spec
            if development:
                network.check(development.features)
            del initial
        recipe = replace(_fitted(kind.recipe, examples), **chosen)
        # Word vectors are known by what was read, since a pipe can be read only once.
        fixed = [weight for weight in network.parameters() if not weight.requires_grad]
        folder.settings = {
            "the release": __version__,
            "the model": model,
            **start,
            "the scheme": spec.scheme,
            "the training data": examples.digest(network),
            "the development data": development and development.digest(network),
            "the segmentation": digest_of(spec.segmentation),
            "the encoder": pretrained if encoder else None,
            "the vectors": _fingerprint(fixed) if vectors else None,
            "the seed": seed,
            "the precision": precision,
            **asdict(recipe),
        }
        display = Display(progress and processes.is_main, has_spans=spec.scheme is not None)
        if resume and processes.ask_main(lambda: folder.has_finished(overwrite=overwrite)):
            display.say(f"this run has ended already, and its model is in {folder.path}")
            return Tagger.load(folder.path, device=processes.device)
        learner = Learner(network, examples, recipe, processes, precision)
        trainer = Trainer(
            learner=learner, development=development, seed=seed, folder=folder, display=display
        )
        if resume and processes.ask_main(folder.has_checkpoint):
            trainer.resume()
        display.begin(spec, examples, development, is_held_out=dev is None)
        trainer.run()
        where = "" if out is None else f" in {out}"
        display.say(f"kept epoch {folder.best.epoch}{where}: {display.scores(folder.best)}")
        del trainer, learner, network  # to make room for the best epoch's model
        return Tagger.load(folder.path, device=processes.device)


def _prepared(
    sentences: Labelled,
    dev: Labelled | None,
    *,
    model: str,
    scheme: str | None,
    raw: bool,
    characters: bool,
    initial: Spec | None,
) -> tuple[Examples, Examples | None, Spec]:
    """The training and the development sentences, and the model that they call for."""
    examples = collect(sentences, "training", raw)
    if dev is None:
        examples, given = hold_out_documents(examples)
    else:
        given = collect(dev, "development", raw)
    examples, spec = repair(examples, model, scheme, raw, characters=characters, initial=initial)
    examples = parted(examples, spec)
    if given is None:
        examples, development = hold_out(examples, spec)
    else:
        # The scheme of an initial model need not be that of the user's files.
        development = repair_development(
            given,
            spec,
            characters=characters,
            any_scheme=initial is not None,
        )
    return examples, development, spec


def _with_both_cuts(
    network: Model, examples: Examples, development: Examples | None
) -> tuple[Model, Examples, Examples | None]:
    """The model also learns the sentences as `annotate` cuts them, and is scored by that."""
    spec = network.spec
    scheme = None if schemes.are_bare_types(spec.labels) else spec.scheme
    texts = Examples([], [], documents=as_raw_text(examples, scheme))
    recut = texts.cut(spec.segmenter(), scheme, spec.labels)
    spec = replace(spec, labels=tuple(sorted({*spec.labels, *recut.labels()})))
    if development and scheme and not development.documents:
        development = development._replace(documents=as_raw_text(development, scheme))
    both = Examples(examples.tokens + recut.tokens, examples.tags + recut.tags)
    # The features of each cut are counted on their own, or no word would be rare.
    return network.grown(spec, recut.tokens, ()), both, development


def _initial_model(
    init: FilePath,
    model: str | None,
    encoder: FilePath | None,
    vectors: FilePath | None,
    keep_old_hashes: bool,
) -> Model:
    if encoder is not None or vectors is not None:
        raise ValueError("the model of `init=` keeps its own encoder or vectors; pass neither")
    with torch.random.fork_rng(devices=[]), training_defaults(torch.device("cpu")):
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


def _fitted(recipe: Recipe, examples: Examples) -> Recipe:
    small = max(_MIN_BATCH_SIZE, len(examples.tokens) // _MIN_STEPS)
    return replace(recipe, batch_size=min(recipe.batch_size, small))


def _fingerprint(weights: Iterable[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for weight in weights:
        digest.update(weight.detach().float().contiguous().numpy().data)
    return digest.hexdigest()[:12]
