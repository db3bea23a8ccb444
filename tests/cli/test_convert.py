import gzip
import json
from pathlib import Path

import pytest

IOB1 = "-DOCSTART- O\n\nAna  I-PER\nSilva I-PER\nBo B-PER\n"
BIOES = "-DOCSTART- O\n\nAna  B-PER\nSilva E-PER\nBo S-PER\n"


def test_only_the_tags_change(seqlabel):
    result = seqlabel("convert", "-", "--to", "bioes", stdin=IOB1)
    assert result == (0, BIOES, "seqlabel: changed 3 of 3 tags\n")
    assert seqlabel("convert", "-", "--to", "IOB1", stdin=BIOES).out == IOB1


def test_quoted_rows_stay_readable(seqlabel):
    result = seqlabel("convert", "-", "--to", "BIO", stdin='a,O\n"b,""c",I-X\n')
    assert result.out == 'a,O\n"b,""c",B-X\n'


def test_io_merges_neighbours_only_if_asked(seqlabel):
    result = seqlabel("convert", "-", "--to", "IO", stdin=BIOES)
    assert (result.status, "--merge-neighbours" in result.err) == (1, True)
    result = seqlabel("convert", "-", "--to", "IO", "--merge-neighbours", stdin=BIOES)
    assert result == (0, IOB1.replace("B-", "I-"), "seqlabel: changed 3 of 3 tags\n")


def test_spans_that_overlap_are_dropped_only_if_asked(seqlabel):
    text = '{"text": "Oslo Bank", "label": [[0, 9, "ORG"], [0, 4, "LOC"]]}'
    assert "pass --overlaps longest" in seqlabel("convert", "a", "--to", "BIO", a=text).err
    result = seqlabel("convert", "a", "--to", "BIO", "--overlaps", "longest")
    assert result.out == "Oslo\tB-ORG\nBank\tI-ORG\n\n"


@pytest.mark.parametrize("codec", ["utf-16-be", "utf-16-le", "utf-32-be", "utf-32-le"])
def test_repairing_in_place_keeps_the_byte_order(seqlabel, codec):
    Path("a").write_bytes("\ufeffé I-X\r\n".encode(codec))
    seqlabel("convert", "a", "--to", "BIO", "--encoding", codec[:-3], "--output", "a")
    assert Path("a").read_bytes() == "\ufeffé B-X\r\n".encode(codec)


@pytest.mark.slow
def test_a_real_corpus_is_repaired(seqlabel, shared_data):
    path = shared_data / "corpora" / "id-ner-news" / "train_preprocess.txt"
    assert "changed 101 of 156409 tags" in seqlabel("convert", path, "--to", "BIO").err


def test_the_output_may_be_the_input_and_keeps_its_link_and_mode(seqlabel):
    file = Path("file")
    file.touch(0o600)
    Path("link").symlink_to(file)
    assert seqlabel("convert", "link", "--to", "BIOES", "--output", "link", file=IOB1).status == 0
    assert (file.read_text(), file.stat().st_mode & 0o777) == (BIOES, 0o600)


@pytest.mark.parametrize(
    ("text", "message"), [(IOB1 + "ragged\n", "a:6: expected 2"), ("x NN\ny M\n", "plain ones")]
)
def test_a_failure_leaves_the_old_output(seqlabel, text, message):
    result = seqlabel("convert", "a", "--to", "BIO", "--output", "b", a=text, b="old")
    assert result.status == 1
    assert message in result.err
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"a": text, "b": "old"}


def test_an_unwritable_output_is_named(seqlabel):
    result = seqlabel("convert", "-", "--to", "BIO", "--output", "no/such", stdin=IOB1)
    assert result.err == "seqlabel: error: no/such: No such file or directory\n"


def test_spans_are_not_merged_in_the_only_copy(seqlabel):
    result = seqlabel("convert", "a", "--to", "IO", "--output", "a", a=BIOES)
    assert (result.status, Path("a").read_text()) == (1, BIOES)
    assert "IO would merge" in result.err


def test_a_fault_in_a_json_list_of_labels_names_its_line(seqlabel):
    result = seqlabel("convert", "-", "--to", "BIO", "--labels", "b", b='\n\n["O",\n"B-X" "I-X"]')
    assert "b: cannot read the labels as JSON: Expecting ',' delimiter: line 4" in result.err


SPANS = '{"id": 3, "text": "Mira left Rome", "label": [[0, 4, "PER"], [10, 14, "LOC"]]}'


def test_span_data_becomes_columns_or_what_the_output_is_named(seqlabel):
    result = seqlabel("convert", "a", "--to", "BIOES", a=SPANS)
    assert result.out == "Mira\tS-PER\nleft\tO\nRome\tS-LOC\n\n"
    assert seqlabel("convert", "a", "--to", "BIO", "--output", "b.jsonl").status == 0
    tags = ["B-PER", "O", "B-LOC"]
    assert json.loads(Path("b.jsonl").read_text()) == {
        "id": 3,
        "tokens": ["Mira", "left", "Rome"],
        "tags": tags,
    }


@pytest.mark.parametrize(
    "arguments",
    [
        "a --output a",
        "b.ann --output b.txt",
        "b.txt --output b.ann",
        ". --output b.txt",
        "tags --token-file b.txt --output b.txt",
    ],
)
def test_the_output_never_replaces_text(seqlabel, arguments):
    files = {"a": SPANS, "b.txt": "Mira", "b.ann": "T1\tPER 0 4\tMira\n", "tags": "B-PER\n"}
    assert seqlabel("convert", *arguments.split(), "--to", "BIO", **files).status == 1
    assert {path.name: path.read_text() for path in Path().iterdir()} == files


def test_a_csv_output_is_csv_whose_cells_are_no_formulas(seqlabel):
    text = "=1+1\tI-X\n,\tO\n-\tO\n\n'@a\tO\n\n"
    assert seqlabel("convert", "a", "--to", "IO", "--output", "b.csv", a=text).status == 0
    expected = "sentence,token,gold\n1,'=1+1,I-X\n1,\",\",O\n1,-,O\n2,''@a,O\n"
    assert Path("b.csv").read_text() == expected
    assert seqlabel("score", "a", "b.csv").err == ""


@pytest.mark.parametrize("options", [[], ["--format", "columns"]])
def test_a_csv_file_keeps_its_columns(seqlabel, options):
    seqlabel("convert", "a", "--to", "BIO", "--output", "b.csv", *options, a="a;NN;I-X\n")
    assert Path("b.csv").read_text() == "a;NN;B-X\n"


def test_columns_that_another_format_leaves_out_are_missed_aloud(seqlabel):
    result = seqlabel("convert", "a", "--to", "BIO", "--output", "b.jsonl", a="a NN I-X\n")
    assert "a:1: another format keeps only the tokens and their tags" in result.err


def test_bare_types_gain_prefixes(seqlabel):
    text = "New place\nDelhi place\nhired O\nMira person\n"
    assert "--scheme IO" in seqlabel("convert", "a", "--to", "BIO", a=text).err
    result = seqlabel("convert", "a", "--to", "BIO", "--scheme", "IO")
    assert result.out == "New B-place\nDelhi I-place\nhired O\nMira B-person\n"


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.txt", "\ufeff# a = b\r\né  I-X/0.9 \r\n\r\nb\tO", "utf-8"),
        ("a.txt", "é I-X\n", "cp1252"),
        ("a.csv", 'sep=;\r\n"é";7;"I-X";\r\n"a ""b""";8;O;\r\n', "utf-8"),
        (
            "a.jsonl",
            '{"m":{"tags":[]},"tokens":["\\u00e9"],"n":1.50,"tags":[ "I-X" ]}\r\n',
            "utf-8",
        ),
        ("a.txt.gz", "é I-X\n", "utf-8"),
    ],
)
def test_repairing_in_place_changes_nothing_but_tags(seqlabel, name, text, encoding):
    pack, unpack = (gzip.compress, gzip.decompress) if name.endswith(".gz") else (bytes, bytes)
    Path(name).write_bytes(pack(text.encode(encoding)))
    options = ["--to", "BIO", "--encoding", encoding, "--output", name]
    assert seqlabel("convert", name, *options).status == 0
    assert unpack(Path(name).read_bytes()) == text.replace("I-X", "B-X").encode(encoding)


@pytest.mark.parametrize("name", ["b.conllu", "b.parquet"])
def test_an_output_is_not_named_for_another_format(seqlabel, name):
    result = seqlabel("convert", "a", "--to", "BIO", "--output", name, a=IOB1)
    assert (result.status, Path(name).exists()) == (1, False)


def test_another_tag_may_stand_for_o(seqlabel):
    assert "--outside" in seqlabel("convert", "a", "--to", "BIO", a="a B-X\nb 0\n").err
    assert seqlabel("convert", "a", "--to", "BIO", "--outside", "0").out == "a B-X\nb O\n"


def test_repairing_in_place_adds_no_byte_order_mark(seqlabel):
    seqlabel("convert", "a", "--to", "BIO", "--encoding", "utf-8-sig", "--output", "a", a="a I-X")
    assert Path("a").read_bytes() == b"a B-X"


def test_the_other_columns_of_records_are_missed_aloud(seqlabel):
    result = seqlabel("convert", "-", "--to", "BIO", stdin="text,tags,intent\na b,B-X O,fly\n")
    assert (result.out, "columns left out: 1" in result.err) == ("a\tB-X\nb\tO\n\n", True)
