"""Random corpora in every layout, whole and damaged. SEQLABEL_FUZZ_SECONDS=600 runs for longer."""

import io
import json
import os
import random
import re
import time
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import accumulate, count

import pytest

from seqlabel_fast import schemes
from seqlabel_fast.corpus import FORMATS, NO_TOKEN, CorpusError, Reader, Sentence, Writer
from tests.text.test_corpus import CLEAN, CONLLU, SAVED
from tests.text.test_layouts import INLINE, MISC, PLUS
from tests.text.test_span_data import EXPORTS, WEBANNO

pytestmark = pytest.mark.filterwarnings("ignore::seqlabel_fast.corpus.CorpusWarning")

WORDS = ["Mira", "left", "Zoë", "北", "x9"]
ODD_WORDS = [*"#;$%,\"'_/=O7", "1/2", "-1", "@a", "'=a", "##", "tag", "B-X", "null", "\u3000"]
MARKS = ["-X-", "-DOCSTART-", '"-X-"', " -X-", "#a = b", "# a", "; a", "$ a", " ", "a b", "-X- a"]
SEEDS = [
    *CLEAN.values(),
    *EXPORTS.values(),
    WEBANNO,
    "7|t|a b\n7|a|c\n7\t0\t1\ta\tX\n",
    '["a b", {"entities": [[0, 1, "X"]]}]\n',
    "tokens,tags\n['a' 'b'],[1 0]\n",
    "a b\tB-X O\n",
    CONLLU,
    INLINE,
    MISC,
    PLUS.format("FORM ID NE") + "a\t1\tB-X\nb\t2\tO\n",
    'token,gold,predicted\n"a ""b""",B-X,O\n",",O,O\n,,\nc,I-X,S-Y\n',
    "Sentence #,Word,POS,Tag\nSentence: 1,a,DT,O\n,b,NN,B-X\nSentence: 2,c,NN,O\n",
    "7 1 a x O\n7 2 b x y B-X\n8 1 c O\n",
    '{"tokens": ["a", "b"], "tags": [0, 1], "predicted": ["O", "B-X"]}\n',
    '"a"\t"B-X"\n"b ""c"""\t"I-X"\n""\t""\n',
    '-DOCSTART- -X- O\nHe -X- _ O\n" -X- _ B-X\n',
    "Title here\n\na\t\tDET\n# b\tNOUN\nlongest\tNOUN\n\nc\t\tDET\n",
    "We left .\nIt rained hard .\n",
    "O B-X O\nB-X I-X\n",
]
PIECES = [
    *' \t\n\r",;#{}[]:_-\\\0\x1a\x85\u3000\ufeff²',
    *["\n\n", "# ", '""', "-X-", "-DOCSTART-", "B-", "O", "1", "1-2", "-1", "9" * 5000],
    *["null", "true", "1e999", "[]", "\\ud800", "tag", "token", "\t_"],
]
COLUMNS = [1, 2, 3, -1, -2, 99, "tags", "xpos", "upos+feats", "gold", "+", "misc:name", "label"]
OPTIONS = {
    "format": FORMATS,
    "encoding": ["cp1252", "utf-16", "gb18030", "utf-7"],
    "delimiter": [" ", "\t", ",", ";", "|", '"', "--"],
    "token_column": COLUMNS,
    "tag_column": COLUMNS,
    "predicted_column": COLUMNS,
    "sentence_column": COLUMNS,
    "feature_columns": [[2], [-1, 2], ["xpos"], ["tags"]],
    "scheme": schemes.SCHEMES,
    "labels": [[], ["O", "B-X"]],
    "offsets": ["utf-16", "graphemes+inclusive"],
    "single_tokens": [True],
    "outside": ["_", ""],
}


def rows(row, before="", after="\n"):
    def layout(tokens, tags, number):
        cells = enumerate(zip(tokens, tags, strict=True), 1)
        return before + "".join(row.format(i, *x, number) for i, x in cells) + after

    return layout


def written(format):
    def layout(tokens, tags, number):
        writer, sentence = Writer(format, ""), Sentence(tokens, tags, None, [1] * len(tokens))
        return [writer.text([sentence]) for _ in range(number)][-1]

    return layout


def with_spans(tokens, tags, _):
    starts = [0, *accumulate(len(token) + 1 for token in tokens)]
    spans = [[starts[a], starts[b] - 1, x] for x, a, b in schemes.spans(tags)]
    return json.dumps({"text": " ".join(tokens), "label": spans}) + "\n"


# How a sentence is written, and the words besides `WORDS` that it may then hold.
LAYOUTS = {
    "tabs": (rows("{1}\t{2}\n"), ODD_WORDS),
    "spaces": (rows("{1} NN {2}\n", "# sent_id = 1\n"), ODD_WORDS),
    "numbered": (rows("{0}\t{1}\t{2}\n", "## text\n"), ODD_WORDS),
    "ids": (rows("{3} {1} {2}\n", after=""), ODD_WORDS),
    "conllu": (rows("{0}\t{1}\t_\t{2}" + "\t_" * 6 + "\n", "# text = a\n"), ODD_WORDS + MARKS[:3]),
    "inline": (rows("{1}/{2} "), ODD_WORDS),
    "spans": (with_spans, []),
    **{x: (written(x), ODD_WORDS + MARKS) for x in ("columns", "csv", "jsonl")},
}


def cases(least):
    """Random generators. Each case has its own seed, which a failure shows."""
    deadline = time.monotonic() + float(os.environ.get("SEQLABEL_FUZZ_SECONDS", 0)) / 3
    for case in count():
        if case >= least and time.monotonic() > deadline:
            return
        yield case, random.Random(case)


def corpus(rng, size):
    """Its sentences, the text of each in one layout, and that layout's name."""
    name = rng.choice(list(LAYOUTS))
    layout, odd = LAYOUTS[name]
    sentences = []
    for _ in range(size):
        tokens = [rng.choice(odd if odd and rng.random() < 0.3 else WORDS) for _ in range(6)]
        tokens = [*tokens[: rng.randrange(1, 6)], "end"]
        tags = schemes.convert(rng.choices(["O", "B-X", "I-X", "B-Y"], k=len(tokens)), "BIO")
        sentences.append((tokens, tags))
    return sentences, [layout(*x, number) for number, x in enumerate(sentences, 1)], name


def read(data, layout):
    reader = Reader(sentence_column=1 if layout == "ids" else None)
    return trimmed((x.tokens, x.tags) for x in reader.read(io.BytesIO(data)))


def trimmed(sentences):
    return [([token.strip(" ") for token in tokens], tags) for tokens, tags in sentences]


def damaged(rng, text):
    parts = re.findall(r"[\w-]+|.", text, re.DOTALL)
    for _ in range(rng.randrange(5)):
        start = rng.randrange(len(parts) + 1)
        stop = start + rng.choice([0, 0, 1, 1, 3, 1000])
        copied = parts[rng.randrange(start + 1) : start]
        parts[start:stop] = rng.choice([[], [rng.choice(PIECES)], [rng.choice(PIECES)], copied])
    data = bytearray("".join(parts).encode())
    if data and rng.random() < 0.1:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data)


def test_a_whole_file_gives_exactly_its_sentences():
    for case, rng in cases(400):
        sentences, texts, name = corpus(rng, rng.randrange(2, 6))
        data = rng.choice(list(SAVED.values()))("".join(texts)).encode()
        assert read(data, name) == trimmed(sentences), (case, name, data)


def test_damage_to_one_sentence_is_reported_or_leaves_the_others_whole():
    outcomes = Counter()
    for case, rng in cases(400):
        sentences, texts, name = corpus(rng, 9)
        before, after = "".join(texts[:5]).encode(), "".join(texts[6:]).encode()
        data = before + damaged(rng, texts[5]) + after
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            try:
                found = read(data, name)
            except CorpusError as error:
                assert re.match(r"<stream>:\d+: ", str(error))  # noqa: PT017
                continue
        outcomes[name] += 1
        # Its neighbours may have gained or lost a break.
        is_whole = found[:4] + found[-2:] == trimmed(sentences[:4] + sentences[-2:])
        assert is_whole or warned, (case, name, data)
    assert min(outcomes[name] for name in LAYOUTS) >= 5


def test_rows_read_in_bulk_are_those_read_one_by_one(monkeypatch):
    def outcome(data, options):
        try:
            return list(Reader(**options).read_tokens(io.BytesIO(data)))
        except CorpusError as error:
            return str(error)

    for case, rng in cases(600):
        _, texts, name = corpus(rng, 4)
        text = rng.choice(["".join(texts), rng.choice(SEEDS) * 3])
        data = damaged(rng, rng.choice(list(SAVED.values()))(text))
        options = {name: rng.choice(x) for name, x in OPTIONS.items() if rng.random() < 0.04}
        options |= {"sentence_column": 1} if name == "ids" else {}
        in_bulk = outcome(data, options)
        with monkeypatch.context() as patch:
            patch.setattr("seqlabel_fast.corpus._source.Source.take", lambda *_: None)
            assert outcome(data, options) == in_bulk, (case, options, data)


def check_sentence(sentence, lines):
    lists = [
        x
        for x in (
            sentence.tokens,
            sentence.tags,
            sentence.predicted,
            sentence.lines,
            sentence.features,
        )
        if x is not None
    ]
    assert len(set(map(len, lists))) == 1
    assert sentence.tokens
    assert all(map(all, lists))
    assert sentence.lines == sorted(sentence.lines)
    for token, number in zip(sentence.tokens, sentence.lines, strict=True):
        # JSON and CSV escape other characters, and a record may go on below its first line.
        if token.isascii() and token.isalnum() and token != NO_TOKEN:
            assert token in ("".join(lines) if sentence.record is not None else lines[number - 1])


def exercise(reader, data):
    """The number of the ways of reading that took the file."""
    taken = 0
    lines = re.split(r"\r\n?|\n", data.decode(reader.encoding, "replace"))
    predicted = partial(reader.read, predicted=True)
    for read in (reader.read, predicted, reader.read_predictions, reader.read_tokens):
        with suppress(CorpusError):
            for sentence in read(io.BytesIO(data)):
                check_sentence(sentence, lines)
            taken += 1
    with suppress(CorpusError):
        list(reader.read_pair(io.BytesIO(data), io.BytesIO(data)))
    with suppress(CorpusError):
        lines = reader.rewrite(io.BytesIO(data), partial(schemes.convert, scheme="BIOES"))
        "\n".join(lines).encode()
    return taken


def test_any_file_and_options_give_tokens_of_that_file_or_the_documented_error():
    taken = []
    for case, rng in cases(1000):
        options = {name: rng.choice(x) for name, x in OPTIONS.items() if rng.random() < 0.08}
        data = damaged(rng, rng.choice(SEEDS))
        try:
            taken.append(exercise(Reader(**options), data))
        except Exception as error:
            raise AssertionError(f"case {case}: {options} on {data!r:.1000}") from error
    assert sum(map(bool, taken)) > len(taken) / 4
