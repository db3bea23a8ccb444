import bz2
import gzip
import os

import numpy as np
import pytest

from seqlabel_fast.taggers import Tagger
from seqlabel_fast.taggers._features import Spellings
from seqlabel_fast.taggers._models.vectors import read_vectors
from tests.taggers.sample import TRAIN, outcome, train
from tests.taggers.test_resuming import interrupt

CLEAN = "3 2\nana 1.0 0.5\nOslo -1.0 0.25\n1999 0.0 2.0\n"
WORDS = ["ana", "Oslo", "1999"]
BARE = CLEAN.partition("\n")[2]  # as GloVe writes it


def binary(end=b"", rows=((1, 0.5), (-1, 0.25), (0, 2)), words=WORDS):
    entries = (
        f"{word} ".encode() + np.array(row, "<f4").tobytes() + end
        for word, row in zip(words, rows, strict=True)
    )
    return f"{len(rows)} {len(rows[0])}\n".encode() + b"".join(entries)


def zipped(content):
    return gzip.compress(content, mtime=0)


def read(tmp_path, content, words=WORDS):
    path = tmp_path / "vectors.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    vocabulary, table = read_vectors(str(path), [words])
    return table.numpy()[vocabulary.rows(Spellings(WORDS).cased)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        BARE,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("3 2\n", "5 2\nWeb 2.0 1.0 1.0\nApollo 13 1 1\n"),
        zipped(CLEAN.encode()),
        zipped(BARE.encode()),
        binary(),
        binary(b"\n"),
        zipped(binary(b"\n")),
        "\ufeff" + CLEAN.replace("\n", " \r\n") + "\r\n",
        CLEAN.replace(" ", "\t").strip(),
        CLEAN.replace(" ", "  "),
        CLEAN.replace("3 2", "New York\t1.0\t1.0"),
        CLEAN.replace("0.5", "5e-1"),
        CLEAN + ". . . 1.0 1.0\n\xa0 1.0 1.0\nana 9.0 9.0\n",
        CLEAN + "Windows 7 1.0 1.0\nat name@domain.com 1. -.5\n\u2028 1.0 1.0\n",
        CLEAN.replace("3 2", "\x85 1.0 1.0"),
    ],
)
def test_files_as_tools_save_them_give_the_same_directions(tmp_path, content):
    vectors = read(tmp_path, content)
    np.testing.assert_allclose(vectors / vectors[0, 0], [[1, 0.5], [-1, 0.25], [0, 2]], rtol=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", ":1: expected word vectors, but there are none"),
        (CLEAN + "short 1.0\n", ":5: expected a word and a vector of 2 finite numbers"),
        (BARE + "long 1.0 2.0 3.0\n", ":4: expected a word and a vector of 2"),
        (BARE + "long 1 2 3\n", ":4: expected a word and a vector of 2"),
        (CLEAN.replace("3 2", "3 1"), ":2: expected a word and a vector of 1"),
        (CLEAN.replace("0.5", "0,5"), ":2: expected a word and a vector of 2"),
        (CLEAN.replace("0.5", "nan"), ":2: expected a word and a vector of 2"),
        ("in nan 0.2\nana 1.0 0.5\n", ":1: expected a word and a vector of 2"),
        (CLEAN.replace("0.5", "1e99"), ":2: expected a word and a vector of 2"),
        ("My word vectors\n" + CLEAN, ":1: expected a word and a vector"),
        (bz2.compress(CLEAN.encode()), "unpack any other archive"),
        (zipped(CLEAN.encode())[:-9], "the gzip file is cut short or damaged"),
        (zipped(CLEAN.encode())[:-8] + bytes(8), "the gzip file is cut short or damaged"),
        (CLEAN.encode("utf-16"), ":1: expected word vectors as UTF-8"),
        (binary()[:-1], "vector 3: .* cut short"),
        (binary(rows=[(1, 1), (1, np.nan), (1, 1)]), "vector 2: expected 2 finite numbers"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_binary_numbers_may_look_like_spaces_and_new_lines_and_span_blocks(tmp_path):
    rows = np.random.default_rng(0).normal(size=(300, 100)).astype("<f4")
    rows.view(np.uint8)[:, :2] = list(b"\n ")
    words = [*(f"w{rank}" for rank in range(297)), *WORDS]
    vectors = read(tmp_path, binary(rows=rows, words=words))
    np.testing.assert_allclose(vectors / vectors[0, 0], rows[-3:] / rows[-3, 0], rtol=1e-5)


@pytest.mark.parametrize("word", [b"", b" ", b"\t", "北京".encode()[:-1]])
@pytest.mark.parametrize("line", [1, 3])
def test_a_blank_or_broken_word_is_skipped_with_a_warning(tmp_path, word, line):
    lines = CLEAN.encode().splitlines()[1:]
    lines.insert(line - 1, word + b" 7.0 7.0")
    with pytest.warns(UserWarning, match=f":{line}: skipped a word that is blank or not UTF-8"):
        found = read(tmp_path, b"\n".join(lines))
    np.testing.assert_array_equal(found, read(tmp_path, CLEAN))


def test_piped_vectors_are_read_once_and_told_apart_on_resuming(tmp_path):
    reading, writing = os.pipe()
    os.write(writing, CLEAN.encode())
    os.close(writing)
    interrupt(tmp_path / "model", 2, model="rnn", vectors=f"/dev/fd/{reading}")
    os.close(reading)
    path = tmp_path / "vectors"
    path.write_text(CLEAN.replace("0.5", "0.6"))
    with pytest.raises(ValueError, match="cannot resume, since the vectors"):
        train(tmp_path / "model", model="rnn", vectors=path, resume=True)
    path.write_text(CLEAN)
    assert train(tmp_path / "model", model="rnn", vectors=path, resume=True).name == "rnn"


def test_vectors_may_come_from_standard_input(seqlabel, tmp_path):
    command = ["train", TRAIN, "--model", "rnn", "--epochs", 1, "-q", "--vectors"]
    assert seqlabel(*command, "-", "--out", "a", stdin=CLEAN).status == 0
    assert seqlabel(*command, "vectors", "--out", "b", vectors=CLEAN).status == 0
    assert outcome(tmp_path / "a") == outcome(tmp_path / "b")


def test_a_file_that_is_cut_short_or_of_another_language_is_refused(tmp_path):
    with pytest.raises(ValueError, match="promises 9 vectors but holds 3"):
        read(tmp_path, "9" + CLEAN[1:])
    with pytest.raises(ValueError, match="none of the training words"):
        read(tmp_path, CLEAN, ["中"])


def test_past_the_common_words_only_the_training_texts_common_ones_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("seqlabel_fast.taggers._models.vectors.COMMON_WORDS", 1)
    for content in (CLEAN, binary()):
        assert read(tmp_path, content, ["1999", "1999", "Oslo"]).any(1).tolist() == [
            True,
            False,
            True,
        ]


def test_words_that_only_the_vectors_know_get_their_neighbours_tags(tmp_path):
    rng = np.random.default_rng(0)
    words = sorted({"".join(rng.choice(list("abcdefgh"), 5)) for _ in range(200)})
    tags = rng.choice(["N", "V"], len(words)).tolist()
    numbers = {"N": " 1.0" * 8, "V": " -1.0" * 8}
    lines = [f"{word}{numbers[tag]}\n" for word, tag in zip(words, tags, strict=True)]
    (tmp_path / "vectors").write_text("".join(lines))
    pairs = [([word], [tag]) for word, tag in zip(words, tags, strict=True)]
    options = {"model": "rnn", "vectors": tmp_path / "vectors", "epochs": 8, "learning_rate": 0.01}
    train(tmp_path / "model", pairs[::2], dev=None, **options)
    (tmp_path / "vectors").unlink()
    found = Tagger.load(tmp_path / "model").tag([[word.title()] for word in words[1::2]])
    assert np.mean(np.ravel(found) == tags[1::2]) > 0.9
