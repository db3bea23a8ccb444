"""`seqlabel annotate`."""

import gzip
import io
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import seqlabel_fast as sf
from seqlabel_fast.cli import _bulk, _views, main
from seqlabel_fast.corpus import json_line, read_texts
from seqlabel_fast.taggers import Tagger
from tests.taggers import sample
from tests.taggers.test_annotating import ENTITIES, TEXT
from tests.text.test_highlighting import Page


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
        ([], '{"text": "b"\n{"text": "a"}', "in:1: expected a JSON object .* --format text"),
        ([], '{"tokens": ["a"]}', r"the keys \['tokens'\]; `seqlabel tag`"),
        ([], '{"text": 7}', "expected text in 'text', got 7"),
        ([], "\na\0", "in:2: expected utf-8 text"),
        (["--encoding", "hex"], "a", "unknown encoding"),
        (["--format", "conll"], "a", "unknown format"),
        (["--recall", "1"], "a", "expected --recall between 0 and 1"),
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


@pytest.mark.parametrize("name", [".", "a.ann"])
def test_the_output_never_replaces_a_text_of_brat(annotate, name):
    result = annotate(name, "--output", "a.txt", **{"a.txt": "Mira", "a.ann": ""})
    assert ("overwrite the input" in result.err, Path("a.txt").read_text()) == (True, "Mira")


@pytest.mark.timeout(20)
def test_a_line_is_answered_while_the_pipe_is_still_open(monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "w") as producer:
        monkeypatch.setattr("sys.stdin", stdin)
        chunks = _bulk.in_chunks(read_texts("-"), is_stdin=True)
        for text in "one", "two":
            print(text, file=producer, flush=True)
            assert next(chunks) == ([text], [{"text": text}], False)
        chunks.close()


def test_a_long_file_is_read_a_part_at_a_time(monkeypatch):
    source = io.BytesIO(b"some words\n" * 100_000)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(source))
    chunks = _bulk.in_chunks(read_texts("-"), is_stdin=True)
    assert len(next(chunks).texts) > 1000
    assert source.tell() < 300_000


def test_a_terminal_gets_colours_and_none_of_the_texts_own_controls(annotate, monkeypatch):
    text = "\x1b[2J\x9b\nShe sent the letter to Wanda Novak."
    expected = "\ufffd[2J\ufffd\nShe sent the letter to [Wanda Novak PER].\n"
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    assert annotate("--text", stdin=text).out == expected
    assert annotate("--json", stdin=text).out.startswith(r'{"text": "\u001b[2J\u009b"')
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert re.search(r"to \x1b\[[\d;]+mWanda Novak\x1b\[1m PER\x1b\[0m", annotate(stdin=text).out)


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
    assert [label[0 if raw else 2 :]] in page.types
    assert page.tags.isdisjoint({"script", "b", "i", "img", "link"})


@pytest.mark.parametrize("flags", [[], ["--no-tokens"]])
def test_gold_spans_outlast_any_number_of_runs(seqlabel, annotate, flags):
    gold = [{"text": "She sent the letter to Wanda Novak.", "entities": [[23, 34, "PER"]]}]
    text = "\n".join(map(json.dumps, [{"text": "the", "entities": []}] * 101 + gold))
    once = annotate(*flags, stdin=text).out
    assert annotate(*flags, stdin=once).out == annotate(*flags, stdin=annotate(stdin=once).out).out
    assert annotate(*flags, stdin=once).out == once
    assert [x["input_entities"] for x in map(json.loads, once.splitlines())][-2:] == [
        [],
        [[23, 34, "PER"]],
    ]
    # With no token and no entity in the first hundred records, nothing shows whose they are.
    named = ["--predicted-column", "entities"] if flags else []
    for text, options in (once, named), (once.splitlines()[-1], []):
        assert json.loads(seqlabel("score", "-", "--json", *options, stdin=text).out)["recall"] == 1


LETTER = "She sent the letter to Wanda Novak."


def test_a_page_shows_a_records_gold_beside_the_prediction(annotate):
    given = [{"body": LETTER, "label": [[0, 3, "GOLD"]]}, {"body": "none", "id": 1}]
    text = "\n".join(map(json.dumps, given))
    for stdin in text, annotate("--text-key", "body", stdin=text).out:
        page = Page(annotate("--html", "--text-key", "body", stdin=stdin).out)
        assert page.paragraphs == [LETTER, LETTER, "none"]
        assert "".join(x[0][0] for x in page.types[: 2 * len(LETTER)] if x) == "GGG" + "P" * 11


@pytest.mark.parametrize(
    ("name", "rows", "texts"),
    [
        ("in.csv", 'text\n""\ntext\n\nHi\n', ["", "text", "Hi"]),
        ("in.csv", "id,text\n,\n2,Hi\n", ["", "Hi"]),
        ("in.tsv", 'id\ttext\n1\t"Hi" she said\n2\t"a ""b"""\n', ['"Hi" she said', 'a "b"']),
    ],
)
def test_every_row_of_a_table_gets_its_answer(annotate, name, rows, texts):
    assert [x["text"] for x in records(annotate(name, **{name: rows}))] == texts


def test_every_line_before_a_bad_byte_gets_its_answer(annotate):
    Path("in").write_bytes(b"Hi\n" * 5 + b"\xff\n")
    result = annotate("in")
    assert result.out.count("\n") == 5
    assert "in:6: expected utf-8 text" in result.err


@pytest.mark.parametrize("name", ["in.csv", "in.parquet", "in.jsonl"])
def test_tables_keep_their_columns_and_a_null_text_has_no_entities(annotate, name):
    frame = pytest.importorskip("pandas").DataFrame({"id": ["a", "b"], "note": [None, LETTER]})
    frame.to_csv("in.csv", index=False)
    frame.to_parquet("in.parquet")
    frame.to_json("in.jsonl", orient="records", lines=True)
    empty, full = records(annotate(name, "--text-key", "note", "--no-tokens"))
    assert empty == {"id": "a", "note": "" if name == "in.csv" else None, "entities": []}
    assert list(full) == ["id", "note", "entities"]
    assert [x["text"] for x in full["entities"]] == ["Wanda Novak"]
    assert "--text-key" in annotate(name).err


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.gz"])
def test_a_failure_keeps_the_old_output_and_all_that_came_before_it(annotate, name):
    files = {"in": '{"text": "a"}\n' * 3 + "{broken", name: "old", f"partial-1-{name}": "older"}
    status, _, err = annotate("in", "--output", name, **files)
    assert (status, f"partial-2-{name}\n" in err, "in:4: " in err) == (1, True, True)
    assert {x: Path(x).read_text() for x in files} == files
    with (gzip.open if name.endswith(".gz") else open)(f"partial-2-{name}") as kept:
        assert [json.loads(line)["text"] for line in kept] == ["a"] * 3
    assert annotate("absent", "--output", name).status == 1
    assert len([*Path().iterdir()]) == 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_inside_gzip_leaves_the_partial_file_whole(annotate, monkeypatch, number):
    def signalled(file, data, write=gzip.GzipFile.write):
        if data:
            signal.raise_signal(number)
        return write(file, data)

    monkeypatch.setattr(gzip.GzipFile, "write", signalled)
    assert annotate("in", "--output", "out.jsonl.gz", **{"in": "a\nb\n"}).status == 128 + number
    with gzip.open("partial-1-out.jsonl.gz") as kept:
        assert [json.loads(line)["text"] for line in kept] == ["a", "b"]


def test_a_long_run_shows_its_progress(annotate, monkeypatch):
    monkeypatch.setattr(_bulk, "_FIRST_REPORT", 0)
    assert re.match(r"seqlabel: texts so far: 2, in \d+ s", annotate("in", **{"in": "a\nb"}).err)
    assert annotate("in", "--quiet").err == ""


@pytest.fixture(scope="module")
def tagger(trained):
    return Tagger.load(trained("crf"))


ODD = ['", "', "\\", "]", "\ud83d", "\x85é😀", "\0\b\f\t\r\x1f~\x7f\xa0\u07ff\u0800\u2028\uffff"]
TEXTS = st.lists(st.sampled_from([LETTER, " ", "\n", " " * 100_000, *ODD]), max_size=6).map("".join)
VALUES = TEXTS | st.sampled_from([-(2**70), 7, True, None, 0.5, float("nan"), ["é", {"\x85": 1}]])


@pytest.mark.parametrize("writer", [sf.backend(), "reference"])
@given(
    rows=st.lists(st.tuples(TEXTS, st.dictionaries(st.sampled_from(ODD), VALUES)), max_size=4),
    tokens=st.booleans(),
)
def test_the_lines_are_those_of_to_dict_byte_for_byte(tagger, writer, rows, tokens):
    texts, given = [x for x, _ in rows], [x for _, x in rows + rows[:1]]
    found, pieces = tagger.annotate(texts) + tagger.annotate(texts[:1], recall=0.99), []
    with sf.use_backend(writer):
        _views.View(tokens, False, {}, None).as_json(given, found, pieces.append)
    lists = [x.to_dict(tokens=tokens, digits=4) for x in found]
    assert [x.pop("text") for x in lists] == texts + texts[:1]
    expected = "".join(json_line(a | b) + "\n" for a, b in zip(given, lists, strict=True))
    assert "".join(map(bytes.decode, pieces)) == expected


def test_a_program_can_keep_the_output_in_memory(annotate, trained):
    expected = annotate("in", **{"in": "é"}).out
    with redirect_stdout(io.StringIO()) as kept, pytest.raises(SystemExit):
        main(["annotate", str(trained("crf")), "in"])
    assert kept.getvalue() == expected != ""


def test_recall_finds_more(annotate):
    few, many = (records(annotate("--recall", x, stdin="Zorb of Qux"))[0] for x in (1e-6, 0.999999))
    assert len(few["entities"]) < len(many["entities"])


def with_workers(model, *arguments, **options):
    """A process of its own, since one that has PyTorch forks none."""
    code = """if True:
        import os, sys
        from seqlabel_fast.cli import _bulk, main
        _bulk._CHUNK_SIZE, os.environ["OMP_NUM_THREADS"] = 200, "2"
        os.register_at_fork(after_in_child=lambda: os.write(2, b"+"))
        main(["annotate", *sys.argv[1:], "--quiet"])
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code, model, *arguments], **pipes, **options)


MANY = "".join(f'{{"id": {x}, "text": "{LETTER * (1 + 30 * (x == 50))}"}}\n' for x in range(300))
forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has workers")


@forks
def test_workers_write_the_same_lines_up_to_a_bad_record(annotate, trained):
    expected = annotate("in", **{"in": MANY + "{broken"})
    assert expected.out.count("\n") == 300
    with with_workers(trained("crf"), "in") as process:
        assert process.communicate() == (expected.out, "++" + expected.err)


@forks
@pytest.mark.timeout(60)
@pytest.mark.parametrize("ending", ["closed pipe", "killed", "worker killed"])
def test_no_worker_outlives_the_command(tmp_path, trained, ending):
    (tmp_path / "in").write_text(MANY * 3)
    with with_workers(trained("crf"), tmp_path / "in") as process:
        assert process.stderr.read(2) == "++"
        if ending == "killed":
            process.kill()
        elif ending == "worker killed":
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
            os.kill(int(children.split()[0]), signal.SIGKILL)
        process.stdout.close() if ending == "closed pipe" else process.stdout.read()
        error = process.stderr.read()  # which ends when the last of them does
    status, cause = {"closed pipe": (141, "pipe was closed"), "killed": (-9, "")}.get(
        ending, (1, "worker process was killed")
    )
    assert (process.returncode, cause in error, error.count("\n")) == (status, True, bool(cause))


def test_a_null_left_out_is_empty_and_nan_is_written_as_json(seqlabel, trained):
    records = '{"id": 1, "text": "Oslo", "x": NaN}\n{"id": 2}\n{}\n'
    status, out, _ = seqlabel("annotate", trained("crf"), "-", "--no-tokens", stdin=records)
    first, second, third = map(json.loads, out.splitlines())
    assert (status, first["x"], second) == (0, None, {"id": 2, "entities": []})
    assert third == {"entities": []}


def test_stray_quotes_join_no_rows_and_a_blank_line_is_none(seqlabel, trained):
    files = {"a.tsv": 'id\ttext\n1\t"Hi\n2\tBye"\n', "b.tsv": 'id\ttext\n1\t"Hi\nBye"\n  \n'}
    status, _, err = seqlabel("annotate", trained("crf"), "a.tsv", **files)
    assert (status, "a.tsv:2: a quote here may open" in err) == (1, True)
    out = seqlabel("annotate", trained("crf"), "b.tsv").out
    assert [json.loads(x)["text"] for x in out.splitlines()] == ["Hi\nBye"]
