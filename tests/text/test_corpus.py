import gzip
import io
import json
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pytest

from seqlabel_fast import schemes
from seqlabel_fast.corpus import NO_TOKEN, CorpusError, Reader, Sentence, read_texts

pytestmark = pytest.mark.filterwarnings("error::seqlabel_fast.corpus.CorpusWarning")

SENTENCES = [
    (["José", "Silva", ",", "\u3000", '"'], ["B-PER", "I-PER", "O", "O", "O"]),
    (["#", "\xa0", "a\u2028\ufeffb", "_"], ["O", "O", "B-LOC", "O"]),
]


def table(row, before=""):
    return "\n".join(
        before + "".join(row.format(i, *x) + "\n" for i, x in enumerate(zip(*s, strict=True), 1))
        for s in SENTENCES
    )


CLEAN = {
    "tabs": table("{1}\t{2}"),
    "spaces": table("{1} {2}"),
    "aligned": table("{1}   NN \t {2}"),
    "commented": table("{1} _ _ {2}", "# sent_id = 1\n# id 12 domain=news\n"),
    "conllu": table("{0}\t{1}\t_\t{2}\t_\t_\t0\troot\t_\t_", "# text = a\tb\n"),
    "iob2": table("{0}\t{1}\t{2}\t-\t-", "# sent_id = 1\n"),
    "jsonl": "".join(json.dumps({"tokens": a, "ner_tags": b}) + "\n" for a, b in SENTENCES),
}
SAVED = {
    "as it is": lambda text: text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "BOM": lambda text: "\ufeff" + text,
    "no last newline": lambda text: text.rstrip("\n"),
    "extra blank lines": lambda text: "\n \n" + text.replace("\n\n", "\n\n\t\n\n") + "\n\n",
    "trailing blanks": lambda text: text.replace("\n", " \t\n"),
}
CONLLU = (
    "1-2\tdel\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "1\tde\tde\tADP\tSP\t_\t2\tcase\t_\t_\n"
    "2\tel\tel\tDET\tDA\tNumber=Sing\t0\troot\t_\t_\n"
    "2.1\tvio\tver\tVERB\tVM\t_\t_\t_\t_\t_\n"
)


def stream(text):
    return io.BytesIO(text if isinstance(text, bytes) else text.encode())


def read(text, **options):
    return [(sentence.tokens, sentence.tags) for sentence in Reader(**options).read(stream(text))]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", CLEAN)
def test_a_file_reads_alike_however_it_was_saved(name, saved):
    assert read(SAVED[saved](CLEAN[name])) == SENTENCES


@pytest.mark.parametrize("boundary", ["-DOCSTART- -X- O O\n\n", "-X- O\n", "-DOCSTART-\n"])
@pytest.mark.parametrize("name", ["tabs", "spaces"])
def test_document_and_boundary_marks_part_sentences(name, boundary):
    assert read(boundary + CLEAN[name].replace("\n\n", "\n" + boundary)) == SENTENCES


@pytest.mark.parametrize(
    ("text", "options"),
    [("a:O\n-X-:O\nb:O\n", {"delimiter": ":"}), ("  a O\n  -X- O\n  b O\n", {})],
)
def test_a_boundary_mark_is_found_in_any_layout(text, options):
    assert read(text, **options) == [(["a"], ["O"]), (["b"], ["O"])]


@pytest.mark.parametrize(("token", "delimiter"), [('"', " "), ('"', "\t"), (" ", "\t")])
def test_a_boundary_mark_in_the_second_column_parts_nothing(token, delimiter):
    rows = [delimiter.join([x, "-X-", "_", "O\n"]) for x in ("-DOCSTART-", "a", token, "b")]
    assert read("".join(rows)) == [(["a", token, "b"], ["O"] * 3)]


@pytest.mark.parametrize("name", CLEAN)
def test_files_joined_with_their_byte_order_marks_read_as_one(name):
    assert read(f"\ufeff{CLEAN[name]}\n" * 2) == SENTENCES * 2


def test_a_byte_order_mark_can_be_a_token():
    assert read("a\tO\n\n\ufeff\tO\n")[1] == (["\ufeff"], ["O"])


@pytest.mark.parametrize("comment", ["# text = a\tb", "# id 12\tdomain=news", "# a = b c"])
def test_a_comment_may_hold_a_tab(comment):
    assert read(f"{comment}\na\tB-X\n\n#\tO\n") == [(["a"], ["B-X"]), (["#"], ["O"])]


def test_a_hash_that_starts_a_sentence_keeps_its_plain_tag():
    assert read("a DT\nb NN\n\n# #\n\n# SYM\n")[1:] == [(["#"], ["#"]), (["#"], ["SYM"])]


@pytest.mark.parametrize(
    "text",
    [
        'a,B-X\n",",O\n,\n"b ""c""",O\n',
        'a;B-X;\n,;O;\n;;\n"b ""c""";O;\n',
        '"a"\t"B-X"\n","\t"O"\n""\t""\n"b ""c"""\t"O"\n',
        'a\tB-X\n, O\n\nb "c"\tO\n',
    ],
)
def test_spreadsheet_exports_and_mixed_blanks_read(text):
    assert read(text) == [(["a", ","], ["B-X", "O"]), (['b "c"'], ["O"])]


def test_runs_of_tabs_may_line_columns_up():
    assert read("a\t\tO\nb\t\tO\nlongest\tB-X\n") == [(["a", "b", "longest"], ["O", "O", "B-X"])]


def test_an_empty_column_between_tabs_keeps_its_number():
    assert read("a\t\tO\nb\t\tB-X\n", tag_column=3) == [(["a", "b"], ["O", "B-X"])]


def test_a_space_can_lie_inside_a_token_between_tabs():
    assert read("New York\tB-LOC\n") == [(["New York"], ["B-LOC"])]


def test_a_space_can_be_a_token_between_tabs():
    assert read("a\tO\n \tO\n") == [(["a", " "], ["O", "O"])]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("token\ttag\na\tB-X\n", {}),
        ("Word NER\n\na B-X\n", {}),
        ("kata label\na B-X\n", {}),
        ("id,label,word\n7,B-X,a\n", {}),
        ("Wort Art Rest\na B-X y\n", {"tag_column": "art"}),
    ],
)
def test_a_header_is_skipped_and_names_the_columns(text, options):
    assert read(text, **options) == [(["a"], ["B-X"])]


def test_a_row_that_only_looks_like_a_header_is_kept():
    assert read("Word NE\nBonn NE\n") == [(["Word", "Bonn"], ["NE", "NE"])]


@pytest.mark.parametrize(
    ("column", "tags"),
    [
        (None, ["ADP", "DET"]),
        ("XPOS", ["SP", "DA"]),
        (8, ["case", "root"]),
        ("upos+feats", ["ADP", "DET|Number=Sing"]),
    ],
)
def test_conllu_gives_its_words_and_the_chosen_tags(column, tags):
    assert read(CONLLU, tag_column=column) == [(["de", "el"], tags)]


def test_options_choose_columns_labels_and_encoding():
    expected = [(["é"], ["B-X"])]
    assert read("B-X x é\n", token_column=-1, tag_column=1) == expected
    assert read("é|B-X\n", delimiter="|") == expected
    assert read("é B-X\n".encode("utf-16"), encoding="utf-16") == expected
    assert read("é 1\n", labels=["O", "B-X"]) == expected
    record = '{"w": ["é"], "pos_tags": [0], "ner_tags": [1]}'
    assert read(record, token_column="w", tag_column="ner_tags", labels=["O", "B-X"]) == expected


@pytest.mark.parametrize("text", ["a NN B-X O\n", "a\tB-X O\n"])
def test_predictions_follow_the_gold_tags(text):
    assert list(Reader().read_predictions(stream(text))) == [Sentence(["a"], ["B-X"], ["O"], [1])]
    assert read(text) == [(["a"], ["O"])]


@pytest.mark.parametrize(
    "text",
    [
        "token gold predicted\na B-X O\n",
        "token predicted gold\na O B-X\n",
        "word,pred_label,label\na,O,B-X\n",
        "token\tner\tprediction\tscore\na\tB-X\tO\t0.5\n",
        '{"tokens": ["a"], "predicted": ["O"], "tags": ["B-X"]}',
        '{"tokens": ["a"], "true_labels": ["B-X"], "pred_labels": ["O"]}',
    ],
)
def test_names_tell_gold_tags_from_predicted_ones(text):
    reader = Reader()
    (scored,) = reader.read_predictions(stream(text))
    assert (scored.tags, scored.predicted) == (["B-X"], ["O"])
    assert next(reader.read(stream(text))).tags == ["B-X"]
    reader_of_input = Reader(delimiter=",") if text.startswith("word,") else reader
    assert next(reader_of_input.read_tokens(stream(text))).tags == ["B-X"]
    assert next(reader.read(stream(text), predicted=True)).tags == ["O"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a O\nb\nc O\n", {}, ":2: expected 2 columns .* got 1"),
        ("a O\nb O x\nc O\n", {}, ":2: expected 2 columns .* got 3"),
        ("a\tO\nNew York\nc\tO\n", {}, ":2: expected 2 columns separated by tabs"),
        ("a O\n\n#tag\nc O\n", {}, ":3: expected 2 columns"),
        ("a -X- _ O\nb -X- _\nc -X- _ O\n", {}, ":2: expected 4 columns"),
        ("a\tO\n\u3000\nc\tO\n", {}, ":2: expected 2 columns"),
        ("a\t_\tO\n\t_\tO\n\t_\tO\n", {}, ":1: the column of the tokens .* is mostly empty"),
        ("My news corpus\n\na O\nb O\n", {}, ":1: .*title"),
        ("My corpus\na B-X\nb O\n", {}, ":1: .*title"),
        ("Training data\n\na DET\nb NOUN\n", {}, ":1: .*title"),
        ("sentence,tags\nMira sings,B-X O\n", {"format": "columns"}, ":2: expected one tag"),
        ("DET a\nNOUN b\nNOUN c\n", {}, ":1: the tokens look like tags"),
        ("Report,,\nsentence_id,word,tag\n1,a,O\n1,b,O\n", {}, ":1: .*title"),
        ("Report,\ntokens,tags\n['a'],['O']\n['b'],['O']\n", {}, ":2: .*title"),
        ('a\tO\n"b\nc"\tO\nd\tO\n', {}, ':2: .*`format="csv"`'),
        ("B-X a B-NP\nO b I-NP\n", {}, ":1: the tokens look like tags"),
        ("B-X a\nO b\n", {}, ":1: the tokens look like tags"),
        ("a|O\n", {}, ":1: .*`delimiter=`"),
        ("a O\n", {"tag_column": 3}, ":1: there is no column 3"),
        ("a O\n", {"tag_column": 1}, ":1: expected different columns"),
        ("a B-X\nb O\nc Q-X\n", {}, ":3: cannot read 'Q-X'"),
        ("a b-x\n\nb B-X\n", {}, ":3: cannot read"),
        ("a B-X\n\nb b-x\n", {}, ":3: cannot read 'b-x'"),
        ("a B-X\nb O\u200b\n", {}, ":2: expected a tag of visible"),
        ("\n\n", {}, "there are none"),
        (b"a O\n" * 5000 + b"\xe9 O\n", {}, ":5001: .*0xe9.*`encoding=`"),
        ("a O\n".encode("utf-16-le"), {}, ":1: .*`encoding=`"),
        ("a O\n".encode("utf-16-le"), {"encoding": "utf-16"}, ":1: .*`encoding=`"),
        ("a b\n", {"format": "text"}, "hold none"),
        (CONLLU + "3\ta\t_\n", {}, ":5: expected CoNLL-U's 10 columns"),
        (CONLLU * 2, {}, ":6: expected a blank line"),
        ("Title\n" + CONLLU, {}, ":1: .*title"),
        (CONLLU.replace("DET", "_"), {}, ":3: expected a UPOS tag"),
        (CONLLU, {"tag_column": "misc"}, ":1: MISC holds only '_'"),
        ('{"tokens": ["a"], "tags": []}', {}, ":1: got 1 tokens but 0 'tags'"),
        ('{"tokens": ["a"], "tags": [1]}', {}, ":1: .*`labels=`"),
        ('{"tokens": ["a"], "tags": [-1]}', {"labels": ["O"]}, ":1: .*from 0 to 0"),
        ('{"tokens": ["a"], "tags": [true]}', {"labels": ["O", "B"]}, ":1: .*got True"),
        ('{"tokens": ["\\ud800"], "tags": ["O"]}', {}, ":1: expected each token"),
        ('{"tokens": ["a"], "pos_tags": [0], "ner_tags": [0]}', {}, "as 'tags'.*`tag_column=`"),
        ('{"tokens": ["a"], "tags": ["O"]}\n{"tokens": ["a"]}', {}, ":2: .*no such key"),
        ('{"tokens": ["a"], "tags": ["O"]}\n{"tokens": ', {}, ":2: expected a JSON object"),
        ('{"tokens": ["a"], "tags": ["O"]}\n[]', {}, ":2: expected a JSON object"),
        ('{"tokens": ' + "[" * 100_000, {}, ":1: .*too deep"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_content_is_an_error_with_line_and_cause(text, options, message):
    with pytest.raises(CorpusError, match=message):
        read(text, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a B-X\nb O\nc 0\n", ":3: expected a prefix on '0'.*`outside=`"),
        ("a B-X sure\nb O fine\n", ":1: column 3 has plain tags, and column 2 .*`tag_column=`"),
        ("a\tB-X\nb\tI-X O\nc\tO\n", ":2: expected one tag"),
        ("a B-X\n\n# 0\nb O\n", ":3: expected a prefix on '0'"),
        ("a B-X\n\n# PER\nb O\n", ":3: expected a prefix on 'PER'"),
        ("a B-X\n\n# X1\nb B-X1\nc PER\n", ":3: expected a prefix on 'X1', 'PER'"),
        ("Training data\n\n" + "a n\nb v\n\n" * 3, ":1: no other line has the tag 'data'.*title"),
        ("词 词性\n" + "a n\nb v\n\n" * 15, ":1: no other line has the tag '词性'"),
        ("Part I\n\n" + "a B-X\nb O\n\n" * 3, ":1: no other line has the tag 'I'"),
        ("New York B-LOC\nSan Jose B-LOC\n", ":1: 'New York B-LOC' may be a token.*tabs"),
        ("4 a O\n6 b O\n9 c O\n", ":1: column 1 may .* number rows.*`token_column=`"),
        ('a\tO\n","\tO\n', ":2: a token looks quoted; pass `format=.csv.`"),
    ],
)
def test_a_doubtful_reading_is_refused(text, message):
    with pytest.raises(CorpusError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "options", "tokens", "tags"),
    [
        ("a B-X\nb O\nc 0\n", {"outside": "0"}, "a b c", "B-X O O"),
        ("a B-X sure\nb O fine\n", {"tag_column": 2}, "a b", "B-X O"),
        ('a\tO\n","\tO\n', {"format": "csv"}, "a ,", "O O"),
        ('a\tO\n","\tO\n', {"format": "columns"}, 'a ","', "O O"),
        ("# Corpus\na DET\nb NOUN\n", {}, "a b", "DET NOUN"),
        ('{"tokens": [], "tags": []}\n{"tokens": ["a"], "tags": ["O"]}', {}, "a", "O"),
        ("a PER-B\nb PER-E\nc O\nd LOC_S\n", {}, "a b c d", "B-PER E-PER O S-LOC"),
        ("a b-np\nb i-np\nc o\n", {}, "a b c", "B-np I-np o"),
        ('{"tokens": ["a"], "entities": ["B-X"]}', {}, "a", "B-X"),
        ("a NOUN-S\nb VERB-S\n", {}, "a b", "NOUN-S VERB-S"),
        ("# 0.47\na NN B-PER/0.97\nb NN O/1.000000\n", {}, "a b", "B-PER O"),
        ("TOKEN\tNE\n# a:b = c\na\tB-X\n# d:e = f\nb\tO\n", {}, "a b", "B-X O"),
        ("sep=;\nword;tag\na,b;B-X\n", {}, "a,b", "B-X"),
        (",a,,B-X,\n,b,,O,\n", {}, "a b", "B-X O"),
        ('a,O\n",O\nb,O\n",B-X\n', {}, 'a " b "', "O O O B-X"),
        (
            "林小舟/nr 陈大河/nr 去了/o\n",
            {"single_tokens": True},
            "林小舟 陈大河 去了",
            "B-nr B-nr O",
        ),
        ("[CLS] -100\na 1\n", {"labels": {"O": 0, "B-X": 1}}, "a", "B-X"),
    ],
)
def test_a_flag_or_a_rule_leaves_no_doubt(text, options, tokens, tags):
    assert read(text, **options) == [(tokens.split(), tags.split())]


def test_crf_plus_plus_output_is_scored_without_its_probabilities():
    [sentence] = Reader().read_predictions(stream("# 0.4\na B-X B-X/0.97\nb O O/0.5\n"))
    assert sentence.tags == sentence.predicted == ["B-X", "O"]
    with pytest.raises(CorpusError, match="`predicted_column=`"):
        list(Reader().read_predictions(stream("a B-X B-X/0.9 B-X/0.9 O/0.1\n")))


@pytest.mark.parametrize("text", ['<?xml version="1.0"?>\n<a b="c">\n', "a b c\nd\ne f\ng h\n"])
def test_an_unknown_format_is_not_called_a_title(text):
    with pytest.raises(CorpusError, match="format") as caught:
        read(text)
    assert "title" not in str(caught.value)


def test_a_gzipped_file_is_unpacked():
    packed = gzip.compress(CLEAN["tabs"].encode())
    assert read(packed) == SENTENCES
    with pytest.raises(CorpusError, match="cut short"):
        read(packed[:-9])


def test_a_first_tag_that_returns_late_is_no_title():
    assert read("Oh INTJ\n\n" + "a DET\nb NOUN\n\n" * 100 + "Ah INTJ\n")[0] == (["Oh"], ["INTJ"])


def test_labels_must_be_a_list():
    with pytest.raises(TypeError, match="list of strings"):
        Reader(labels="O,B-X")


def test_a_check_of_the_tag_set_gains_the_line():
    sentences = Reader().read(stream("a S-X\nb E-X\nc U-X\n"), check=schemes.detect_scheme)
    with pytest.raises(CorpusError, match=":3: the labels fit no scheme"):
        list(sentences)


@pytest.mark.parametrize(
    "options", [{"format": "xml"}, {"encoding": "hex"}, {"delimiter": ""}, {"tag_column": 0}]
)
def test_bad_options_are_refused_before_reading(options):
    with pytest.raises(ValueError, match=r"expected|no column 0"):
        Reader(**options)


@pytest.mark.parametrize(
    ("text", "format", "tokens", "tags"),
    [
        ("We\nleft\n\n#\nRome\n", None, ["We left", "# Rome"], None),
        ("Send an E-mail\n", None, ["Send an E-mail"], None),
        ("Take the I-95\nWe go home\n", None, ["Take the I-95", "We go home"], None),
        ("Rome B-city\nAna B-name\n", None, ["Rome Ana"], ["B-city", "B-name"]),
        ("We left .\n\nIt rained hard .\n", None, ["We left .", "It rained hard ."], None),
        ("We left .\nIt rained .\n", None, ["We left .", "It rained ."], None),
        ("We PRP\nleft VBD\n", None, ["We left"], ["PRP", "VBD"]),
        ("Rome B-NEW\n", None, ["Rome"], ["B-NEW"]),
        ("a\nb\n", "text", ["a", "b"], None),
        ("我去 北京\u3000\n", "chars", [["我", "去", "北", "京", "\u3000"]], None),
        ('{"tokens": ["a"]}', None, ["a"], None),
        ('{"tokens": ["a"], "entities": [[0, 1], [0, 1]]}', None, ["a"], None),
        ("1\ta" + "\t_" * 8, None, ["a"], None),
        ("", None, [], None),
    ],
)
def test_input_to_tag_may_have_tags_or_not(text, format, tokens, tags):
    sentences = Reader(format=format).read_tokens(stream(text), ["PRP", "."])
    expected = [(x.split() if isinstance(x, str) else x, tags) for x in tokens]
    assert [(sentence.tokens, sentence.tags) for sentence in sentences] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("我们明天上午一起去北京大学的图书馆。\n", '`format="chars"`'),
        ("a b\xa0c d\n", "white"),
    ],
)
def test_text_that_may_be_split_wrongly_is_refused(text, message):
    with pytest.raises(CorpusError, match=message):
        list(Reader().read_tokens(stream(text)))


def test_a_token_alone_on_its_line_keeps_its_space_if_asked():
    text = "We\nleft\nNew York\n"
    with pytest.raises(CorpusError, match=r':3: .*`format="columns"`'):
        list(Reader().read_tokens(stream(text)))
    [sentence] = Reader(format="columns").read_tokens(stream(text))
    assert sentence.tokens == ["We", "left", "New York"]


def test_a_quoted_file_is_rewritten_with_its_quotes():
    lines = Reader().rewrite(stream('"a ""b"""\t"I-X"\n'), partial(schemes.convert, scheme="BIO"))
    assert list(lines) == ['"a ""b"""\t"B-X"']


@pytest.mark.parametrize("name", CLEAN)
def test_rewriting_changes_the_tags_and_nothing_else(name):
    text = "\n" + CLEAN[name].replace("José", "I-PER") + "\n"
    lines = Reader().rewrite(stream(text), partial(schemes.convert, scheme="BIOES"))
    expected = "E-PER".join(text.rsplit("I-PER", 1)).replace("B-LOC", "S-LOC").split("\n")[:-1]
    if name == "jsonl":
        lines, expected = ([json.loads(x) for x in both if x] for both in (lines, expected))
    assert list(lines) == expected


class Endless(io.RawIOBase):
    def __init__(self, piece):
        self.piece = piece
        self.served = 0

    def readable(self):
        return True

    def readinto(self, buffer):
        data = self.piece * (len(buffer) // len(self.piece))
        buffer[: len(data)] = data
        self.served += len(data)
        return len(data)


def test_sentences_come_before_the_file_ends_and_the_stream_stays_open():
    endless = io.BufferedReader(Endless(b"a O\n\n"))
    assert next(Reader().read(endless)).tokens == ["a"]
    assert endless.raw.served < 100_000
    assert not endless.closed


def test_a_line_over_the_limit_is_refused_without_reading_on():
    endless = io.BufferedReader(Endless(b"a"))
    with pytest.raises(CorpusError, match=r":1: .*16 MB"):
        next(Reader().read(endless))
    assert endless.raw.served < 17 << 20


def test_the_limit_counts_bytes():
    with pytest.raises(CorpusError, match="16 MB"):
        read("字" * (6 << 20) + " O\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "counts"),
    [
        ("id-pos/id-ud-{}.conllu train dev test", [97_531, 12_612, 11_780]),
        ("en-pos/en_ewt-ud-{}.conllu train dev test", [204_577, 25_147, 25_094]),
        ("id-ner/{}_preprocess.txt train valid test", [56_210, 6_983, 6_854]),
        ("id-ner-news/{}_preprocess.txt train valid test", [156_409, 19_629, 19_952]),
        ("zh-ner/zh_gsdsimp-ud-{}.iob2 train dev test", [98_616, 12_663, 12_012]),
        (
            "en-ner/{} wnut17train.conll emerging.dev.conll emerging.test.annotated",
            [62_730, 15_733, 23_394],
        ),
    ],
)
def test_published_corpora_read_with_no_option(shared_data, files, counts):
    pattern, *splits = files.split()
    paths = [shared_data / "corpora" / pattern.format(split) for split in splits]
    assert [sum(len(x.tokens) for x in Reader().read(path)) for path in paths] == counts


def test_raw_text_keeps_its_blank_lines_and_brackets():
    texts = [x.text for x in read_texts(stream("\n[\nMira left\n"), None, "utf-8")]
    assert texts == ["", "[", "Mira left"]


def test_json_laid_out_over_lines_is_not_taken_for_raw_text():
    assert [x.text for x in read_texts(stream('[\n {\n  "text": "Mira"\n }\n]\n'))] == ["Mira"]


def test_no_token_can_end_a_line_of_json():
    [line] = Reader().rewrite(stream("a\u2028\x85b\tO\n"), list, format="jsonl")
    assert line == r'{"tokens": ["a\u2028\u0085b"], "tags": ["O"]}'


def test_a_changed_sentence_keeps_its_features_and_its_record():
    text = '{"tokens": ["a"], "pos": ["DT"], "tags": ["O"]}'
    reader = Reader(feature_columns=["pos"])
    (paired,) = reader.read_pair(stream(text), stream(text))
    changed = replace(paired, tags=["B-X"])
    assert (changed.features, changed.record["pos"]) == ([{"pos": "DT"}], ["DT"])


@pytest.mark.parametrize(
    "text",
    [
        "\tB-X\n\tO\n",
        "\tNNP\tB-X\n\tVBZ\tO\n",
        ",B-X,B-X\n,O,O\n",
        "1\t\tNNP\tB-X\n2\t\tVBZ\tO\n",
        "id,text,label\n1,,B-X\n1,,O\n",
        "kata,pos,label\n,NNP,B-X\n,VBZ,O\n",
        ",B-X O\n,O O\n",
    ],
)
@pytest.mark.parametrize("method", ["read", "read_tokens"])
def test_tags_never_take_the_place_of_an_empty_column_of_tokens(text, method):
    with suppress(CorpusError):
        sentences = list(getattr(Reader(), method)(stream(text)))
        assert {token for x in sentences for token in x.tokens} == {NO_TOKEN}


class Trickle(io.RawIOBase):
    def __init__(self, data, size):
        self.data, self.size = io.BytesIO(data), size

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[: self.size])


@pytest.mark.parametrize("size", [1, 7, 1 << 20])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", ["tabs", "commented", "conllu", "jsonl"])
def test_a_file_reads_alike_in_whatever_pieces_it_arrives(name, saved, encoding, size):
    text, reader = SAVED[saved]((CLEAN[name] + "\n") * 15), Reader(encoding=encoding)
    found = list(reader.read(Trickle(text.encode(encoding), size)))
    assert [(x.tokens, x.tags) for x in found] == SENTENCES * 15
    lines = io.StringIO(text, None).readlines()
    assert name == "jsonl" or all(
        token in lines[at - 1] for x in found for token, at in zip(x.tokens, x.lines, strict=True)
    )
    assert "".join(reader.repair(Trickle(text.encode(encoding), size), list)) == text
