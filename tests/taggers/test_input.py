"""Input that `tag` could misread without a fault."""

import json
from pathlib import Path

import pytest

from tests.taggers.sample import train


@pytest.fixture
def tag(seqlabel, trained):
    return lambda text, *options: seqlabel("tag", trained("crf"), "-", *options, stdin=text)


@pytest.fixture(scope="module")
def characters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("characters")
    train(folder, [(list("我在北京"), ["O", "O", "B-LOC", "I-LOC"])] * 8, dev=None)
    return folder


@pytest.mark.parametrize("text", ["在北京", "我在北京。\n你好\n", "我在 北京\n我在北京\n"])
def test_running_text_for_a_model_of_characters_needs_its_format(seqlabel, characters, text):
    result = seqlabel("tag", characters, "-", stdin=text)
    assert (result.status, result.out) == (1, "")
    assert "<stdin>:1: " in result.err
    assert "pass --format chars" in result.err


@pytest.mark.parametrize("text", ["我\n在\n北\n京\n", "我 在 北 京\n"])
def test_characters_that_are_parted_already_need_no_format(seqlabel, characters, text):
    expected = "我\tO\n在\tO\n北\tB-LOC\n京\tI-LOC\n\n"
    assert seqlabel("tag", characters, "-", stdin=text) == (0, expected, "")


@pytest.mark.parametrize(
    "text", ["我爱北京天安门", "你好。", "わたしは東京にいます", "ภาษาไทย" * 5]
)
def test_running_text_for_a_model_of_words_is_refused(tag, text):
    status, out, error = tag(text)
    assert (status, out) == (1, "")
    assert "separate its words with spaces" in error
    assert tag(text, "--format", "text")[:2] == (1, "")
    among_words = tag("Ana left Oslo today\n" * 9 + text)
    assert among_words.status == 1
    assert "looks like running text" in among_words.err
    assert tag("Ana left Oslo today\n" * 9 + text, "--format", "text")[::2] == (0, "")
    for options in ["--format", "chars"], ["--format", "text", "--characters"]:
        status, out, error = tag(text, *options)
        assert (status, out) == (1, "")
        assert "the model learnt from words" in error


def test_labelled_words_for_a_model_of_characters_are_refused(seqlabel, characters):
    text = "在 O\n北京 B-LOC\n"
    status, out, error = seqlabel("tag", characters, "-", stdin=text)
    assert (status, out) == (1, "")
    assert "or else --characters" in error
    assert seqlabel("tag", characters, "-", "--characters", stdin=text).status == 0


@pytest.mark.parametrize(
    "text",
    [
        "我 爱 北京 天安门 。\n",
        "Ana left .\nBo left .\n" * 4,
        "Ana left\nBo sings\n",
        "Ana is 5\nBo left for Oslo\n",
        "Ana B-PER\nleft O\nOslo B-LOC\nMonday B-DAY\n",
    ],
)
def test_usual_input_gives_no_warning(tag, text):
    result = tag(text)
    assert (result.status, result.err) == (0, "")


@pytest.mark.parametrize(
    "tags", ["1 0 5", "PROPN VERB PROPN", "noun verb noun adverb noun", "0.5 0.25"]
)
def test_rows_of_unknown_tags_are_not_taken_for_sentences(tag, tags):
    rows = list(zip(["Ana", "left", "Oslo", "late", "Monday"], tags.split(), strict=False))
    text = "".join(f"{token} {gold}\n" for token, gold in rows)
    status, out, error = tag(text)
    assert (status, out) == (1, "")
    assert "pass --format text or --format columns" in error
    columns = tag(text, "--format", "columns")
    assert [tuple(line.split()[:2]) for line in columns.out.strip().split("\n")] == rows
    assert "of another kind than the model's" in columns.err


def test_integer_tags_with_their_names_are_gold_tags(tag):
    assert tag("Ana 1\nleft 0\n", "--labels", "O,B-PER") == tag("Ana B-PER\nleft O\n")


@pytest.mark.parametrize(
    ("tags", "line"), [("NNP VBD NNP", 1), ("O O B-PLACE", 3), ("B-PER O S-LOC", 3)]
)
def test_gold_tags_of_another_kind_are_passed_on_with_a_warning(tag, tags, line):
    result = tag("Ana\t{}\nleft\t{}\nOslo\t{}\n".format(*tags.split()), "--json")
    assert json.loads(result.out)["tags"] == tags.split()
    assert f"<stdin>:{line}: gold tags such as" in result.err


def test_rows_parted_by_commas_are_not_taken_for_tokens(tag):
    text = "Ana,B-PER\nleft,O\n"
    assert "pass --delimiter" in tag(text.replace(",", "|")).err
    assert tag(text) == tag(text, "--delimiter", ",") == tag(text.replace(",", " "))


@pytest.mark.parametrize("tags", ["B-X Q-Y O", "B-X NOUN O", "1 0 2", "b-x i-x o"])
def test_a_model_of_raw_tags_tags_its_training_file(seqlabel, tags):
    text = "Ana {}\nleft {}\nOslo {}\n\n".format(*tags.split()) * 8
    options = ["--raw", "--model", "crf", "--epochs", 2, "--out", "m"]
    assert seqlabel("train", "a", *options, a=text).status == 0
    status, out, error = seqlabel("tag", "m", "a")
    assert (status, error) == (0, "")
    assert json.loads(seqlabel("score", "-", "--raw", "--json", stdin=out).out)["accuracy"] == 1


@pytest.mark.parametrize(
    "text", ["Ana has blood type O", "Ana joined E-ON", "We took I-95\nShe sent E-mail\n"]
)
def test_a_sentence_that_ends_like_a_row_loses_no_words(tag, text):
    status, out, error = tag(text)
    assert (status, out) == (1, "")
    assert "pass --format text or --format columns" in error
    assert tag(text, "--format", "text").out.split()[::2] == text.split()


def test_an_output_that_is_a_loop_of_links_is_named(tag):
    Path("loop").symlink_to("loop")
    assert tag("Ana left", "--output", "loop").err.startswith("seqlabel: error: loop: ")


def test_an_output_named_as_conllu_is_refused(tag):
    assert "cannot write the format 'conllu'" in tag("Ana left", "--output", "out.conllu").err
    assert "--json writes JSON" in tag("Ana left", "--json", "--output", "out.csv").err
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize("output", ["out.txt", "out.csv", "out.jsonl"])
def test_tokens_that_look_like_marks_or_comments_reach_the_score(seqlabel, tag, output):
    sentences = [["#a = b", "-X-", "Ana", "-DOCSTART-"], ["-X-"], ["# a", "=1+1", ","]]
    text = "\n".join(json.dumps({"tokens": x, "tags": ["B-PER"] * len(x)}) for x in sentences)
    assert tag(text, "--output", output) == (0, "", "")
    scores = json.loads(seqlabel("score", output, "--json").out)
    assert (scores["tokens"], scores["gold"]) == (8, 8)
    assert seqlabel("score", "-", output, stdin=text)[::2] == (0, "")


def test_json_keeps_the_inputs_other_keys(tag):
    record = {"id": 7, "words": ["Ana"], "meta": {"a": "\ud83d"}, "spans": ["mine"]}
    tagged = json.loads(tag(json.dumps(record), "--json").out)
    assert len(tagged["predicted"]) == 1
    assert {**tagged, "spans": tagged["input_spans"]}.items() >= record.items()


@pytest.mark.parametrize("text", ["Ana left Paris, she said\n", "Bo sings.\n", '{"text": "Ana"}'])
def test_raw_text_is_sent_to_annotate(tag, text):
    status, out, error = tag(text)
    assert (status, out) == (1, "")
    assert "`seqlabel annotate`" in error
    status, _, error = tag(text, "--format", "text")
    assert (status, error) == (0, "")


def test_a_file_with_no_sentence_breaks_is_doubted(tag, monkeypatch):
    monkeypatch.setattr("seqlabel_fast.cli._input._LONG_SENTENCE", 5)
    assert "<stdin>:1: a sentence of 6 tokens" in tag("Ana\n" * 6).err
