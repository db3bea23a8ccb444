"""Tokens a second in training and in tagging, and the wait for one sentence."""

import math
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch

from benchmarks.case import Case, Contender, WrongResultError
from benchmarks.results import OURS
from benchmarks.taggers.corpora import Corpus, corpus_of
from benchmarks.taggers.encoder import save_encoder
from benchmarks.taggers.forms import USUAL_FORMS, Form, make_forms
from benchmarks.timing import Effort
from seqlabel_fast.taggers._features import Sentences
from seqlabel_fast.taggers._models import Model, architecture_of, model_class
from seqlabel_fast.taggers._models.model import training_batches
from seqlabel_fast.taggers._training import examples as given
from seqlabel_fast.taggers._training.distributed import Processes
from seqlabel_fast.taggers._training.examples import Examples, repair
from seqlabel_fast.taggers._training.trainer import Learner

_MIN_AGREEMENT = 0.995  # sums in another order may turn a near tie


class Workload(NamedTuple):
    steps: int
    batch_size: int
    tagged: int  # sentences, all in one call
    single: int  # sentences, a call each


FULL, QUICK = Workload(6, 32, 500, 15), Workload(2, 2, 6, 1)
# As users run them: with malloc as it comes.
tagger_case = partial(
    Case, effort=Effort(rounds=5, turn_seconds=0.01, task_seconds=1.5), holds_pages=False
)
_ENCODER_SHARE = 3  # a transformer is slower, and gets this much less to do


def cases(options: Namespace) -> Iterator[Case]:
    """Whole taggers, beside the same networks written the usual way.

    Rates are of real tokens, without padding.
    """
    workload = QUICK if options.quick else FULL
    for name in dict.fromkeys(options.speed):
        yield from _cases_of(name, corpus_of(options), torch.device(options.device), workload)


def _cases_of(
    name: str, corpus: Corpus, device: torch.device, workload: Workload
) -> Iterator[Case]:
    share = _ENCODER_SHARE if architecture_of(name).encoder else 1
    examples = corpus.train
    lengths = [len(tokens) for tokens in examples.tokens]
    batches = training_batches(lengths, workload.batch_size, [0])
    batches.sort(key=lambda batch: lengths[batch[0]])
    batches = _evenly(batches, math.ceil(workload.steps / share))
    text = corpus.text(math.ceil(workload.tagged / share))
    singles = _evenly(sorted(text, key=len), workload.single)
    names = [*USUAL_FORMS][: 2 if architecture_of(name).encoder else None]

    @cache
    def forms() -> dict[str, Form]:
        made = make_forms(begun(name, examples, batches[0], device), examples, device, names)
        _check(made, batches[0], text)
        return made

    def contender(label: str, job: Callable[[Form], object], count: int) -> Contender:
        # Checked above, since the forms part ways once they learn.
        return Contender(partial(job, forms()[label]), check=lambda _: 0, count=count)

    trained = sum(lengths[index] for batch in batches for index in batch)
    for place, job, count, unit in (
        ("Tagging", lambda form: form.tag(text), sum(map(len, text)), "tokens"),
        ("One sentence", lambda form: [form.tag([x]) for x in singles], len(singles), "seconds"),
        ("Training", lambda form: [form.learn(batch) for batch in batches], trained, "tokens"),
    ):
        contenders = {label: partial(contender, label, job, count) for label in (OURS, *names)}
        yield tagger_case(f"`{name}` on {corpus}", place, contenders, unit=unit)


def _evenly(items: list[Any], count: int) -> list[Any]:
    """The middle item of each of `count` equal parts."""
    return [items[(2 * part + 1) * len(items) // (2 * count)] for part in range(count)]


def begun(name: str, examples: Examples, batch: list[int], device: torch.device) -> Model:
    """After one step, so that no table is zero. Tags are plain: pytorch-crf has no constraints."""
    torch.manual_seed(0)
    _, spec = repair(given.Corpus(examples), name, None, raw=True)
    with TemporaryDirectory() as folder:
        encoder = (
            save_encoder(Path(folder), examples.tokens) if architecture_of(name).encoder else None
        )
        model = model_class(name).create(spec, examples.tokens, encoder)
    Learner(model, Examples(examples[i] for i in batch), model.recipe, Processes(device)).step(
        range(len(batch)), 0.5
    )
    model.zero_grad()
    return model


def _check(forms: Mapping[str, Form], batch: list[int], text: Sentences) -> None:
    losses = {name: form.loss(batch).item() for name, form in forms.items()}
    tags = {name: [x for row in form.tag(text) for x in row] for name, form in forms.items()}
    for name in forms:
        if not math.isclose(losses[name], losses[OURS], rel_tol=1e-4):
            raise WrongResultError(
                f"{name}: the loss is {losses[name]}, but ours is {losses[OURS]}"
            )
        same = sum(a == b for a, b in zip(tags[name], tags[OURS], strict=True)) / len(tags[OURS])
        if same < _MIN_AGREEMENT:
            raise WrongResultError(f"{name}: only {same:.1%} of the tags are the same as ours")
