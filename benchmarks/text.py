"""Scoring beside its peers, and every other public call that takes tags, words or files."""

import operator
import random
import re
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from shutil import which
from tempfile import TemporaryDirectory
from typing import Any

import torch

import seqlabel_fast as sf
from benchmarks.case import Case, Contender
from benchmarks.results import OURS
from benchmarks.taggers.corpora import generate
from benchmarks.taggers.encoder import save_encoder
from benchmarks.timing import Effort
from seqlabel_fast import schemes, taggers
from seqlabel_fast.corpus import Reader
from seqlabel_fast.scoring import highlighted, score, score_spans
from seqlabel_fast.segmentation import Segmenter

Tags = list[list[str]]
# A call, and whether what it returned is right.
Checked = tuple[Callable[[], Any], Callable[[Any], bool]]

TYPES = ("PER", "ORG", "LOC", "MISC")
LABELS = ("O", *(f"{prefix}-{name}" for name in TYPES for prefix in "BI"))
SPAN_RATE = 0.1  # nearly a fifth of the tokens then lie in spans
ERROR_RATE = 0.03
EFFORT = Effort(rounds=5, turn_seconds=0.01, task_seconds=6.0)


def make_corpus(num_tokens: int) -> tuple[Tags, Tags]:
    """Sentences of 5 to 35 BIO tags, and a copy with some tags changed at random."""
    rng = random.Random(0)
    tags: list[str] = []
    while len(tags) < num_tokens:
        name = rng.choice(TYPES)
        span = [f"B-{name}"] + [f"I-{name}"] * rng.randrange(3)
        tags += span if rng.random() < SPAN_RATE else ["O"]
    gold = []
    start = 0
    while start < num_tokens:
        stop = min(start + rng.randint(5, 35), num_tokens)
        gold.append(schemes.convert(tags[start:stop], "BIO"))  # the cut may be inside a span
        start = stop
    return gold, [
        [rng.choice(LABELS) if rng.random() < ERROR_RATE else tag for tag in sentence]
        for sentence in gold
    ]


def scoring(options: Namespace) -> Iterator[Case]:
    """Scoring BIO tags.

    seqeval's quickest call, `f1_score`, gives one figure. `score` gives the whole report.
    The command reads a file, as conlleval does, which must be on the PATH as `conlleval.pl`.
    """
    corpus = cache(
        partial(make_corpus, min(options.tokens, 1000) if options.quick else options.tokens)
    )

    def contender(name: str, strict: bool) -> Contender:
        gold, predicted = corpus()
        read, count = lambda f1: [torch.tensor(float(f1)).double()], sum(map(len, gold))
        if name == OURS:
            return Contender(lambda: score(gold, predicted, strict=strict).f1, read, count=count)
        from seqeval import metrics, scheme

        modes = {"mode": "strict", "scheme": scheme.IOB2} if strict else {}
        call = partial(metrics.f1_score, gold, predicted, **modes)
        return Contender(call, read, tolerance=1e-9, count=count)

    for place, strict in (("default", False), ("strict", True)):
        contenders = {name: partial(contender, name, strict) for name in (OURS, "seqeval")}
        yield Case(
            "F1", place, contenders, ["seqeval"], unit="tokens", effort=EFFORT, holds_pages=False
        )

    def command(name: str) -> Contender:
        ours = [sys.executable, "-m", "seqlabel_fast", "score", "-"]
        if name != OURS and not which("conlleval.pl"):
            raise ModuleNotFoundError(name="conlleval.pl")
        rows = [
            [f"word {a} {b}\n" for a, b in zip(*x, strict=True)]
            for x in zip(*corpus(), strict=True)
        ]
        text, arguments = "\n".join(map("".join, rows)), ours if name == OURS else ["conlleval.pl"]
        call = partial(subprocess.check_output, arguments, input=text.encode())
        return Contender(call, _counts, tolerance=0, count=sum(map(len, rows)))

    contenders = {name: partial(command, name) for name in (OURS, "conlleval")}
    yield Case(
        "The command",
        "default",
        contenders,
        ["conlleval"],
        unit="tokens",
        effort=EFFORT,
        holds_pages=False,
    )


def _counts(report: bytes) -> list[torch.Tensor]:
    return [torch.tensor([*map(float, re.findall(rb"\d+", report.splitlines()[0]))]).double()]


def calls(options: Namespace) -> Iterator[Case]:
    """The calls on tags, words and files.

    On generated sentences with BIO tags. The encoder has the sizes of BERT-Mini.
    """
    if options.operation or options.shape or options.device != "cpu":
        return
    for title, make, count in (
        ("Tags", _tag_calls, 20_000),
        ("`Reader`, on columns", _file_calls, 20_000),
        ("The `crf` tagger, and words", _tagger_calls, 2000),
        ("`hf`", _encoder_calls, 200),
    ):
        if make is _encoder_calls and not find_spec("transformers"):
            continue
        count = 60 if options.quick else count
        for name, (call, is_right) in make(*_sentences(count)).items():
            build = partial(Contender, call, is_right, check=operator.not_, count=count)
            yield Case(title, f"`{name}`", {OURS: build}, unit="tokens")


def _sentences(num_tokens: int) -> tuple[Tags, Tags]:
    """Words, and their tags."""
    tags, _ = make_corpus(num_tokens)
    words = (word for sentence in generate(num_tokens, 1).train.tokens for word in sentence)
    return [[next(words) for _ in sentence] for sentence in tags], tags


def _tag_calls(words: Tags, tags: Tags) -> dict[str, Checked]:
    flat = [tag for sentence in tags for tag in ["O", *sentence]]
    ids, starts = torch.tensor([[*map(LABELS.index, flat)]]), sum(x[0] == "B" for x in flat)
    crf = sf.CRF.from_labels(LABELS, batch_first=True)
    spans = [[(x.start, x.stop, x.type) for x in schemes.spans(each)] for each in tags]
    right, blank = score(tags, tags), score(tags, [["O"] * len(x) for x in tags])
    return {
        "Scores.errors": (partial(blank.errors, words), lambda found: len(found) == right.gold),
        "Scores.bootstrap": (partial(right.bootstrap, blank), lambda test: test.difference == 1),
        "score_spans": (partial(score_spans, spans, spans), lambda scores: scores.f1 == 1),
        "score": (partial(score, tags, tags), lambda scores: scores.accuracy == 1),
        "spans": (partial(schemes.spans, flat), lambda found: len(found) >= starts),
        "convert": (partial(schemes.convert, flat, "BIO"), lambda new: len(new) == len(flat)),
        "detect_scheme": (partial(schemes.detect_scheme, [*flat, *LABELS]), "BIO".__eq__),
        "CRF.violations": (partial(crf.violations, ids), lambda found: len(found) <= len(tags)),
        "Constraints.violations": (
            partial(crf.constraints.violations, ids),
            lambda found: found == crf.violations(ids),
        ),
    }


def _file_calls(words: Tags, tags: Tags) -> dict[str, Checked]:
    def file(*columns: Tags) -> Callable[[], BytesIO]:
        rows = (zip(*each, strict=True) for each in zip(*columns, strict=True))
        text = "\n\n".join("\n".join(map(" ".join, sentence)) for sentence in rows)
        return partial(BytesIO, f"{text}\n".encode())

    def has_the_words(sentences: list[Any]) -> bool:
        return [[*sentence.tokens] for sentence in sentences] == words

    reader, gold, both = Reader(format="columns"), file(words, tags), file(words, tags, tags)
    lines = gold().read().decode().splitlines()
    documents, texts = [*reader.read_documents(gold())], [*map(" ".join, words)]
    return {
        "read_documents": (lambda: [x.text for x in reader.read_documents(gold())], texts.__eq__),
        "Document.sentences": (
            lambda: [sentence for each in documents for sentence in each.sentences()],
            has_the_words,
        ),
        "highlighted": (
            lambda: [highlighted(x.text, x.spans) for x in documents],
            lambda found: [x.count("<mark") for x in found] == [len(x.spans) for x in documents],
        ),
        "read_scored": (lambda: [*reader.read_scored(both())], has_the_words),
        "read_uncut": (lambda: [*reader.read_uncut(gold())], has_the_words),
        "Document.flat": (lambda: [x.flat() for x in documents], documents.__eq__),
        "repair": (lambda: "".join(reader.repair(gold(), list)).splitlines(), lines.__eq__),
        "read": (lambda: [*reader.read(gold())], has_the_words),
        "read_tokens": (lambda: [*reader.read_tokens(gold())], has_the_words),
        "read_predictions": (lambda: [*reader.read_predictions(both())], has_the_words),
        "read_pair": (lambda: [*reader.read_pair(gold(), gold())], has_the_words),
        "rewrite": (lambda: [*reader.rewrite(gold(), list)], lines.__eq__),
    }


def _tagger_calls(words: Tags, tags: Tags) -> dict[str, Checked]:
    pairs, texts = [*zip(words, tags, strict=True)], [*map(" ".join, words)]

    def train() -> taggers.Tagger:
        with TemporaryDirectory() as folder:
            return taggers.train(
                pairs, dev=pairs, out=folder, model="crf", epochs=1, progress=False
            )

    def are_the_words(found: list[list[Any]]) -> bool:
        return [*map(len, found)] == [*map(len, words)]

    tagger, segmenter, text = train(), Segmenter(), "\n\n".join(texts)
    return {
        "train": (train, lambda trained: trained.tag(words) == tagger.tag(words)),
        "Tagger.tag": (partial(tagger.tag, words), are_the_words),
        "Tagger.predict": (
            partial(tagger.predict, words),
            lambda found: [[*x.tags] for x in found] == tagger.tag(words),
        ),
        "Tagger.annotate": (
            partial(tagger.annotate, texts),
            lambda found: are_the_words([x.tokens for x in found]),
        ),
        "Annotation.to_dict": (
            partial(lambda found: [x.to_dict() for x in found], tagger.annotate(texts)),
            lambda found: are_the_words([x["tokens"] for x in found]),
        ),
        "Segmenter.learn": (
            partial(Segmenter.learn, words),
            lambda learnt: learnt.tokens(text) == text.split(),
        ),
        "Segmenter.cut": (partial(segmenter.cut, [text]), lambda x: are_the_words(x.to_lists()[0])),
        "Segmenter.split": (partial(segmenter.split, text), are_the_words),
        "Segmenter.tokens": (partial(segmenter.tokens, text), text.split().__eq__),
    }


def _encoder_calls(words: Tags, tags: Tags) -> dict[str, Checked]:
    import transformers

    from seqlabel_fast import hf

    with TemporaryDirectory() as folder:
        tokenizer = transformers.AutoTokenizer.from_pretrained(save_encoder(Path(folder), words))
        model = hf.CRFForTokenClassification.from_encoder(folder, LABELS).eval()
    ids, lengths = [[*map(LABELS.index, own)] for own in tags], [*map(len, words)]

    def align() -> list[Any]:
        return [hf.align(tokenizer, *pair) for pair in zip(words, ids, strict=True)]

    def has_the_tags(rows: Any) -> bool:
        return [[tag for tag in row if tag >= 0] for row in rows] == ids

    collate = partial(hf.Collator(tokenizer), align())
    batch = collate()
    inputs = {**batch, "word_mask": batch["labels"] >= 0}
    del inputs["labels"]
    return {
        "align": (align, lambda found: has_the_tags(x["labels"] for x in found)),
        "Collator": (collate, lambda found: has_the_tags(found["labels"].tolist())),
        "forward": (partial(model, **batch), lambda output: output.loss > 0),
        "emissions": (partial(model.emissions, **inputs), lambda x: x.shape[2] == len(LABELS)),
        "predict": (partial(model.predict, tokenizer, words), lambda x: [*map(len, x)] == lengths),
    }
