"""From raw text to entities, in the library and by the command, beside `tag` and spaCy."""

import compileall
import json
import math
import os
import subprocess
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from benchmarks.annotating import spacy_peer
from benchmarks.case import Case, Contender, UnfitError
from benchmarks.results import Figure, Target
from benchmarks.timing import Effort
from seqlabel_fast import taggers
from seqlabel_fast.corpus import Reader, Sentence
from seqlabel_fast.scoring import score

SPACY = "spaCy"
MODELS = {"crf": 3, "bilstm-crf": 1.5}  # with the most of `tag`'s time that `annotate` should take
_BULK = {"crf": 3_500_000, "bilstm-crf": 2_000_000}  # tokens: 19 MB and 11 MB of English
_EFFORT = Effort(rounds=5, turn_seconds=0.05, task_seconds=2.0)
_SHORT = "Maria Keller left Siemens for New York in May."
# A child's peak memory starts from its parent's, so a small process stands between.
_LAUNCHER = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def accuracy(options: Namespace) -> Iterator[Case]:
    """Entity F1 beside spaCy's recogniser.

    Each is trained with its default settings, keeps its best state on the development file, and
    tags the test file's tokens.
    """
    if not (options.dev and options.test):
        raise ValueError("expected a training file, --dev and --test")
    train, dev, test = ([*Reader().read(x)] for x in (options.train, options.dev, options.test))
    words = [x.tokens for x in test]

    def f1(name: str) -> Figure:
        if name == SPACY:
            model = spacy_peer.trained(train, dev, options.out, options.quick)
            predicted = spacy_peer.tags(model, words)
        else:
            with TemporaryDirectory() as folder:
                epochs = 2 if options.quick else None
                predicted = _trained(name, train, dev, Path(folder), epochs).tag(words)
        return Figure(100 * score([x.tags for x in test], predicted).f1)

    contenders = {name: partial(f1, name) for name in (*MODELS, SPACY)}
    yield Case("F1", options.train.name, contenders, [SPACY], unit="number", holds_pages=False)


def speed(options: Namespace) -> Iterator[Case]:
    """From raw text to entities.

    The texts are the training file's sentences, with a space between tokens. Our models have had
    three epochs. spaCy's is en_core_web_sm with its recogniser alone. A command's time is the best
    of its runs, from the start of its process to a written file.
    """
    sentences = [*Reader().read(options.train)][: 50 if options.quick else None]
    words = [x.tokens for x in sentences]
    texts, count, scratch = [*map(" ".join, words)], sum(map(len, words)), TemporaryDirectory()
    folder, runs = Path(scratch.name), 1 if options.quick else 2
    # As pip does. Under PYTHONDONTWRITEBYTECODE, each start would else compile a checkout anew.
    compileall.compile_dir(Path(taggers.__file__).parents[1], quiet=2)
    spacy = cache(spacy_peer.small_model)
    case = partial(Case, peers=[SPACY], effort=_EFFORT, holds_pages=False)

    @cache
    def tagger(name: str) -> taggers.Tagger:
        few = sentences[:100]
        return _trained(name, sentences, few, Path(scratch.name, name), 1 if options.quick else 3)

    def timed(call: Callable[[Any], list[Any]], inputs: list[Any], count: int) -> Contender:
        return Contender(partial(call, inputs), check=lambda x: len(x) != len(inputs), count=count)

    def entities(name: str, texts: list[str]) -> list[Any]:
        if name == SPACY:
            return [x.ents for x in spacy().pipe(texts)]
        return [x.entities for x in tagger(name).annotate(texts)]

    def command(name: str, file: str, *flags: str) -> list[Any]:
        tagger(name)
        arguments = [folder / name, folder / file, "--output", folder / "out.jsonl", "--quiet"]
        return ["-m", "seqlabel_fast", "annotate", *arguments, *flags]

    def start(label: str) -> tuple[float, float]:
        (folder / "short.txt").write_text(_SHORT)
        if label != SPACY:
            return _run(command(label, "short.txt"), 3 * runs)
        import_module(spacy_peer.SMALL)
        code = f"import {spacy_peer.SMALL} as x; x.load(enable=['ner'])({_SHORT!r})"
        return _run(["-c", code], runs)

    @cache
    def bulk(name: str) -> tuple[list[str], int]:
        times = 1 if options.quick else -(-_BULK[name] // count)
        (folder / f"{name}.txt").write_text("\n".join(texts * times), encoding="utf-8")
        return texts * times, count * times

    def library_in_bulk(name: str) -> Figure:
        (many, tokens), annotate = bulk(name), tagger(name).annotate
        return Figure(min(_seconds(partial(annotate, many)) for _ in range(runs)) / tokens)

    def command_in_bulk(name: str, *flags: str, cores: int = 1) -> Figure:
        many, tokens = bulk(name)
        seconds = math.inf
        for _ in range(runs):
            (folder / "out.jsonl").unlink(missing_ok=True)  # freeing its room takes time too
            seconds = min(seconds, _run(command(name, f"{name}.txt", *flags), 1, cores)[0])
        with (folder / "out.jsonl").open("rb") as written:
            [(number, last)] = deque(enumerate(written, 1), maxlen=1)
        if (number, json.loads(last)["text"]) != (len(many), many[-1]):
            raise ValueError(f"expected {len(many)} texts in order, got {number}")
        return Figure(seconds / tokens)

    def long_line(name: str) -> Figure:
        line, size = " ".join(texts).encode() + b" ", 1000 if options.quick else 10_000_000
        line = (line * (size // len(line) + 1))[:size].rpartition(b" ")[0]
        (folder / "line.txt").write_bytes(line)
        return Figure(_run(command(name, "line.txt"), 1)[1])

    few = texts[:300]
    for name, goal in MODELS.items():
        contenders = {
            "`tag`": lambda x=name: timed(tagger(x).tag, words, count),
            "`annotate`": lambda x=name: timed(tagger(x).annotate, texts, count),
            "with `entities` read": partial(timed, partial(entities, name), texts, count),
            SPACY: partial(timed, partial(entities, SPACY), few, sum(map(len, words[:300]))),
        }
        target = Target(f"`annotate` over `tag`, `{name}`", goal, "`annotate`", "`tag`", True)
        yield case("Many texts a call", f"`{name}`", contenders, targets=[target], unit="tokens")

    labels, starts = [*MODELS, SPACY], cache(start)
    short = {x: partial(timed, partial(entities, x), [_SHORT], 1) for x in labels}
    yield case("One sentence", "A call", short)
    for at, (place, unit) in enumerate([("The command", "seconds"), ("Its peak memory", "bytes")]):
        figures = {x: lambda x=x, at=at: Figure(starts(x)[at]) for x in labels}
        yield case("One sentence", place, figures, unit=unit)
    figures = {x: partial(long_line, x) for x in MODELS}
    yield case("A line of 10 MB", "The command's peak memory", figures, unit="bytes")

    for name in MODELS:
        run = partial(command_in_bulk, name)
        figures = {
            "`annotate`": partial(library_in_bulk, name),
            "the command": run,
            "`--no-tokens`": partial(run, "--no-tokens"),
        }
        target = Target(
            "The command's time over the library's", 2, "the command", "`annotate`", True
        )
        yield case("In bulk", f"`{name}`", figures, targets=[target], unit="tokens")
        if max(options.threads) > 1:
            figures = {"two cores": partial(run, cores=2), "one": run}
            target = Target("The command's gain from two cores", 1.7, "one", "two cores")
            yield case(
                "The command", f"`{name}`", figures, targets=[target], unit="tokens", threads=2
            )


def _trained(
    name: str, train: Sequence[Sentence], dev: Sequence[Sentence], out: Path, epochs: int | None
) -> taggers.Tagger:
    return taggers.train(train, dev=dev, out=out, model=name, epochs=epochs, progress=False)


def _seconds(call: Callable[[], Any]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def _run(arguments: list[Any], runs: int, cores: int = 1) -> tuple[float, float]:
    """The least seconds and peak bytes of Python with these arguments, held to so many cores."""
    if not hasattr(os, "sched_setaffinity"):
        raise UnfitError("needs Linux")
    launch = partial(
        subprocess.check_output,
        [sys.executable, "-c", _LAUNCHER, sys.executable, *arguments],
        env={name: x for name, x in os.environ.items() if name != "OMP_NUM_THREADS"},
        preexec_fn=partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores]),
    )
    seconds, kilobytes = zip(*(map(float, launch().split()) for _ in range(runs)), strict=True)
    return min(seconds), 1024 * min(kilobytes)
