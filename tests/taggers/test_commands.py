import errno
import json
import os
import re
from dataclasses import asdict
from pathlib import Path

import pytest
import torch

import seqlabel_fast as sf
from seqlabel_fast.scoring import score
from seqlabel_fast.taggers import MODELS, Tagger
from seqlabel_fast.taggers._weights import Weights
from tests.taggers.sample import DEV, TAGS, TEST, TOKENS, TRAIN


@pytest.fixture
def model(trained):
    return trained("crf")


def sentences_in(text):
    return [[line.split("\t") for line in block.split("\n")] for block in text.split("\n\n")[:-1]]


@pytest.mark.parametrize("output", ["tagged.txt", "tagged.jsonl", "tagged.json"])
def test_train_tag_and_score_follow_each_other(seqlabel, output):
    trained = seqlabel("train", TRAIN, "--dev", DEV, "--model", "crf", "--out", "m", "--epochs", 2)
    assert (trained.status, trained.out) == (0, "")
    assert re.search(r"epoch 2/2: loss [\d.]+, development accuracy [\d.]+, F1", trained.err)
    assert seqlabel("tag", "m", TEST, "--output", output) == (0, "", "")
    scores = json.loads(seqlabel("score", output, "--json").out)
    assert scores["f1"] == score(TAGS, Tagger.load("m").tag(TOKENS)).f1 > 0.5


def test_a_labelled_file_gives_token_gold_and_predicted(seqlabel, model):
    columns = zip(TOKENS, TAGS, Tagger.load(model).tag(TOKENS), strict=True)
    expected = [[list(row) for row in zip(*x, strict=True)] for x in columns]
    assert sentences_in(seqlabel("tag", model, TEST).out) == expected


@pytest.mark.parametrize(
    "text",
    [
        "\n\n".join("\n".join(tokens) for tokens in TOKENS),
        "\n".join(" ".join(tokens) for tokens in TOKENS),
        "\n".join(json.dumps({"tokens": tokens}) for tokens in TOKENS),
    ],
    ids=["column", "text", "jsonl"],
)
def test_unlabelled_input_gives_token_and_predicted(seqlabel, model, text):
    columns = zip(TOKENS, Tagger.load(model).tag(TOKENS), strict=True)
    expected = [[list(row) for row in zip(*x, strict=True)] for x in columns]
    assert sentences_in(seqlabel("tag", model, "-", stdin=text).out) == expected


def test_chinese_is_tagged_by_character(seqlabel):
    corpus = "我 O\n在 O\n北 B-LOC\n京 I-LOC\n\n" * 8
    options = ["--model", "crf", "--epochs", 3, "--out", "m", "-q"]
    assert seqlabel("train", "-", *options, stdin=corpus) == (0, "", "")
    record = json.loads(
        seqlabel("tag", "m", "-", "--format", "chars", "--json", stdin="在北京").out
    )
    assert record["tokens"] == ["在", "北", "京"]
    assert [(x["type"], x["start"], x["stop"]) for x in record["spans"]] == [("LOC", 1, 3)]


def test_json_lines_hold_what_predict_gives(seqlabel, model):
    records = [json.loads(line) for line in seqlabel("tag", model, TEST, "--json").out.splitlines()]
    predictions = Tagger.load(model).predict(TOKENS)
    for record, tokens, tags, prediction in zip(records, TOKENS, TAGS, predictions, strict=True):
        assert record == {
            "tokens": tokens,
            "tags": tags,
            "predicted": prediction.tags,
            "confidences": pytest.approx(prediction.confidences, abs=1e-4),
            "spans": [pytest.approx(asdict(span), abs=1e-4) for span in prediction.spans],
        }


def test_odd_tokens_and_unseen_tags_reach_the_score(seqlabel, model):
    text = '#\tO\nNew York\tB-CITY\n"\tO\n\u3000\tO\nnan\tO\n\n#tag\tO\n\n'
    tagged = seqlabel("tag", model, "-", stdin=text).out
    assert re.sub(r"\t[^\t\n]+\n", "\n", tagged) == text
    scores = json.loads(seqlabel("score", "-", "--json", stdin=tagged).out)
    assert (scores["tokens"], scores["gold"], scores["correct"]) == (6, 1, 0)


def test_a_token_that_would_break_the_columns_needs_json(seqlabel, model):
    text = '{"tokens": ["a"]}\n{"tokens": ["a\\tb"]}\n'
    result = seqlabel("tag", model, "-", stdin=text)
    assert (result.status, result.out) == (1, "")
    assert "<stdin>:2: the token 'a\\tb' cannot stand in a column" in result.err
    assert '"tokens": ["a\\tb"]' in seqlabel("tag", model, "-", "--json", stdin=text).out


@pytest.mark.parametrize(
    ("output", "content"),
    [
        ("text", "the input"),
        ("link", "the input"),
        ("hard", "the input"),
        ("labels", "the list of labels"),
        ("model/tagger.json", "the model"),
        ("model/../model/metrics.jsonl", "the model"),
        ("model/weights-*/weights.safetensors", "the model"),
    ],
)
def test_the_output_may_not_be_anything_that_tag_reads(seqlabel, folder, output, content):
    Path("text").write_text("# id = 1\nAna NNP B-PER\n")
    Path("labels").write_text("O\nB-PER\n")
    Path("link").symlink_to("text")
    Path("hard").hardlink_to("text")
    (path,) = Path().glob(output)
    before = path.read_bytes()
    result = seqlabel("tag", folder, "text", "--labels", "labels", "--output", path)
    assert (result.status, path.read_bytes()) == (1, before)
    assert f"the output would overwrite {content}" in result.err


def test_the_output_may_lie_beside_the_model(seqlabel, folder):
    assert seqlabel("tag", folder, TEST, "--output", folder / "tagged.txt") == (0, "", "")


def test_empty_input_gives_empty_output(seqlabel, model):
    assert seqlabel("tag", model, "-") == (0, "", "")


def test_tag_writes_before_it_has_read_everything_but_replaces_no_file(seqlabel, model):
    text = "Ana\tB-PER\nleft\tO\n\n" * 11_000 + "a\tb\tc\n"
    result = seqlabel("tag", model, "-", stdin=text)
    assert (result.status, len(sentences_in(result.out))) == (1, 10_000)
    assert seqlabel("tag", model, "-", "--output", "out", stdin=text, out="old").status == 1
    assert Path("out").read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train absent --out m", "absent: No such file"),
        ("train ragged --out m", "ragged:3: expected 2 columns"),
        ("train good --dev ragged --out m", "ragged:3: expected 2 columns"),
        ("train mixed --out m", "mixed:4: the labels fit no scheme"),
        ("train - --dev - --out m", "only one of the files"),
        ("train good --out good", "good: expected a folder"),
        ("train good --out m --vectors good", "good:1: expected a word and a vector"),
        ("tag absent good", "absent: expected a model folder"),
    ],
)
def test_bad_input_is_one_line(seqlabel, arguments, message):
    files = {"good": "a B-X\nb O\n", "ragged": "a B-X\nb O\nc\n"}
    result = seqlabel(*arguments.split(), **files, mixed="a B-X\nb E-X\nc S-X\nd U-X\n")
    assert result.status == 1
    assert result.err.count("\n") == 1
    assert message in result.err
    assert not Path("m").exists()


@pytest.mark.parametrize("command", ["train", "tag"])
def test_running_out_of_memory_is_one_line(seqlabel, model, monkeypatch, command):
    monkeypatch.setattr(Weights, "emit", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    arguments = [TRAIN, "--out", "m", "-q"] if command == "train" else [model, TEST]
    assert seqlabel(command, *arguments) == (1, "", "seqlabel: error: out of memory\n")


def _too_many_tags(*_):
    many = torch.zeros(1).expand(2**28, 2**28)
    sf.functional.crf_viterbi(many[None, :1], many)


def _raising(error):
    def fail(*_):
        raise error

    return fail


def _blaming_the_file(*_):
    try:
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
    except OSError:
        raise ValueError("the model is damaged") from None


@pytest.mark.parametrize(
    "fail",
    [
        _too_many_tags,
        _raising(RuntimeError("unable to mmap 9 bytes from file <w>: Cannot allocate memory (12)")),
        _raising(RuntimeError("std::bad_alloc")),
        _raising(ImportError("libtorch_cpu.so: failed to map segment from shared object")),
        _blaming_the_file,
    ],
    ids=["ours", "mmap", "C++", "loader", "wrapped"],
)
def test_running_out_of_memory_is_one_line_in_anyones_words(seqlabel, model, monkeypatch, fail):
    monkeypatch.setattr(Weights, "emit", fail)
    assert seqlabel("tag", model, TEST) == (1, "", "seqlabel: error: out of memory\n")


def test_the_help_lists_every_model(seqlabel):
    assert set(MODELS) <= set(re.findall(r"[\w-]+", seqlabel("train", "--help").out))
