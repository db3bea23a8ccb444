"""`seqlabel annotate`."""

import io
import json
import os
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

from seqlabel_fast.cli._texts import read_chunks
from tests.taggers import sample
from tests.taggers.test_annotating import ENTITIES, TEXT


@pytest.fixture
def annotate(seqlabel, trained):
    return lambda *arguments, **files: seqlabel("annotate", trained("crf"), *arguments, **files)


def records(result):
    assert (result.status, result.err) == (0, "")
    return [json.loads(line) for line in result.out.splitlines()]


def test_each_line_of_text_gives_a_line_of_json(annotate):
    first, blank, last = records(annotate(stdin=f"\ufeff{TEXT}\r\n\r\n{{braces}} \u2028 too"))
    assert [(x["text"], x["type"]) for x in first["entities"]] == ENTITIES
    assert list(first["entities"][0]) == ["text", "start", "end", "type", "confidence"]
    assert list(first["tokens"][0]) == ["text", "start", "end", "tag", "confidence"]
    assert all(
        TEXT[x["start"] : x["end"]] == x["text"] for x in first["entities"] + first["tokens"]
    )
    assert blank == {"text": "", "entities": [], "tokens": []}
    assert last["text"] == "{braces} \u2028 too"


def test_paragraphs_are_read_whole(annotate):
    found = records(annotate("--format", "paragraphs", stdin="\na\nb\n \n\nc\n"))
    assert [record["text"] for record in found] == ["a\nb", "c"]


def test_json_lines_keep_their_other_keys(annotate):
    given = {"id": 2**70, "text": "\ud83d in\r\nOslo", "entities": [1]}
    (record,) = records(annotate(stdin=f"\n{json.dumps(given)}\n\n"))
    assert (record["id"], record["text"]) == (given["id"], given["text"])
    assert record["input_entities"] == [1]
    assert [x["start"] for x in record["tokens"]] == [0, 2, 6]


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ([], '{"text": "a"}\n{"text": "b"', "in:2: expected a JSON object .* --format text"),
        ([], '{"tokens": ["a"]}', r"the keys \['tokens'\]; `seqlabel tag`"),
        ([], '{"text": 7}', "expected text in 'text', got 7"),
        ([], "a\n\0", "in:2: expected utf-8 text"),
        (["--encoding", "hex"], "a", "unknown encoding"),
        (["--format", "conll"], "a", "unknown format"),
        (["--json", "--html"], "a", "at most one"),
        (["--output", "in"], "a", "overwrite the input"),
        (["--model-scheme", "IO"], "a", "for Hugging Face models"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(annotate, arguments, text, message):
    status, out, err = annotate("in", "--html", *arguments, **{"in": text})
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert re.search(message, err)
    assert Path("in").read_text() == text


@pytest.mark.timeout(20)
def test_a_line_is_answered_while_the_pipe_is_still_open(monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w") as producer:
        monkeypatch.setattr("sys.stdin", stdin)
        chunks = read_chunks("-", None, "utf-8")
        for text in "one", "two":
            print(text, file=producer, flush=True)
            assert next(chunks) == [{"text": text}]
        chunks.close()


def test_a_long_file_is_read_a_part_at_a_time(monkeypatch):
    source = io.BytesIO(b"some words\n" * 100_000)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(source))
    chunks = read_chunks("-", None, "utf-8")
    assert len(next(chunks)) > 1000
    assert source.tell() < 100_000


def test_a_terminal_gets_colours_and_none_of_the_texts_own_controls(annotate, monkeypatch):
    text = "\x1b[2J\x9b\nShe sent the letter to Wanda Novak."
    expected = "\ufffd[2J\ufffd\nShe sent the letter to [Wanda Novak PER].\n"
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    assert annotate("--text", stdin=text).out == expected
    assert annotate("--json", stdin=text).out.startswith(r'{"text": "\u001b[2J\u009b"')
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert re.search(
        r"to \x1b\[[\d;]+mWanda Novak\x1b\[0m\x1b\[[\d;]+m PER", annotate(stdin=text).out
    )


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.types, self.paragraphs, self.is_inside = set(), [], [], False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.types += [value for name, value in attributes if name == "data-type"]
        if tag == "p":
            self.paragraphs.append("")
            self.is_inside = True

    def handle_endtag(self, tag):
        self.is_inside &= tag != "p"

    def handle_data(self, data):
        if self.is_inside:
            self.paragraphs[-1] += data


@pytest.mark.parametrize("raw", [False, True], ids=["entities", "plain tags"])
def test_in_a_page_text_and_labels_stay_text(seqlabel, raw):
    label, text = 'B-"><img>', "<script>alert(1)</script> &amp; <b>Oslo</b>"
    corpus = [(["<", "Oslo"], ["O", label])] * 4
    sample.train("model", corpus, dev=corpus, raw=raw)
    result = seqlabel(
        "annotate", "model", "<i>", "--output", "page.html", **{"<i>": f"{text}\n\nx"}
    )
    assert result == (0, "", "")
    page = Page(Path("page.html").read_text(encoding="utf-8"))
    assert page.paragraphs == [text, "x"]
    assert label[0 if raw else 2 :] in page.types
    assert page.tags.isdisjoint({"script", "b", "i", "img", "link"})


def test_gold_spans_outlast_any_number_of_runs(seqlabel, annotate):
    gold = [{"text": "She sent the letter to Wanda Novak.", "entities": [[23, 34, "PER"]]}]
    text = "\n".join(map(json.dumps, [{"text": "the", "entities": []}] * 101 + gold))
    once = annotate(stdin=text).out
    assert annotate(stdin=once).out == once
    assert [x["input_entities"] for x in map(json.loads, once.splitlines())][-2:] == [
        [],
        [[23, 34, "PER"]],
    ]
    assert json.loads(seqlabel("score", "-", "--json", stdin=once).out)["recall"] == 1
