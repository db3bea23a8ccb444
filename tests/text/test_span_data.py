"""Text with character spans, in the shapes that the annotation tools document."""

import json
import pickle
import re
import warnings
from itertools import accumulate
from pathlib import Path

import pytest

from seqlabel_fast import schemes
from seqlabel_fast.corpus import CorpusError, CorpusWarning, Document, Reader, read_texts
from tests.text.test_corpus import read, stream

pytestmark = pytest.mark.filterwarnings("error::seqlabel_fast.corpus.CorpusWarning")

TEXT = "Mira Rao left Rome. She sings"
SPANS = [[0, 8, "PER"], [14, 18, "LOC"]]
SENTENCES = [
    (["Mira", "Rao", "left", "Rome", "."], ["B-PER", "I-PER", "O", "B-LOC", "O"]),
    (["She", "sings"], ["O", "O"]),
]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def doccano(text=TEXT, spans=SPANS):
    return lines({"id": 1, "text": text, "label": spans, "Comments": []})


def values(spans=SPANS):
    return [{"start": a, "end": b, "text": TEXT[a:b], "labels": [x]} for a, b, x in spans]


def annotation(spans=SPANS, name="label", **more):
    result = [
        {"id": str(x), "from_name": name, "type": "labels", "value": x} for x in values(spans)
    ]
    return {"result": result, "was_cancelled": False, "ground_truth": False, **more}


def task(*annotations, **more):
    return {"id": 1, "data": {"text": TEXT}, "annotations": list(annotations), **more}


def json_min(number, annotation_id, spans=SPANS):
    """With no spans, the record has no list."""
    more = {"ner": values(spans)} if spans else {}
    return {"text": TEXT, "id": number, **more, "annotator": 1, "annotation_id": annotation_id}


def prodigy(**more):
    spans = [{"start": a, "end": b, "token_start": 0, "label": x} for a, b, x in SPANS]
    tokens = [{"text": "Mira", "start": 0, "end": 4, "id": 0}]
    return {"text": TEXT, "tokens": tokens, "spans": spans, "answer": "accept", **more}


def annotated(spans, **more):
    entities = [{"start": a, "end": b, "type": x, "confidence": 0.5} for a, b, x in spans]
    tokens = [{"text": "Mira", "start": 0, "end": 4, "tag": "O", "confidence": 0.5}]
    return {"text": TEXT, "entities": entities, "tokens": tokens, **more}


def entities(sentences, side="tags"):
    return [
        (" ".join(x.tokens[start:stop]), type_)
        for x in sentences
        for type_, start, stop in schemes.spans(getattr(x, side))
    ]


def found(text, spans, **options):
    return entities(Reader(offsets="code-points", **options).read(stream(doccano(text, spans))))


RELATIONS = [{"id": 1, "label": x, "start_offset": a, "end_offset": b} for a, b, x in SPANS]
PAIR = {"entities": SPANS}
RASA = {
    "text": TEXT,
    "entities": [{"start": a, "end": b, "value": "a", "entity": x} for a, b, x in SPANS],
}
EXPORTS = {
    "doccano": doccano(),
    "doccano, older": lines({"data": TEXT, "labels": SPANS[::-1]}),
    "doccano, through a data frame": doccano(spans=[[0.0, 8.0, "PER"], SPANS[1]]),
    "doccano with relations": lines({"text": TEXT, "entities": RELATIONS, "relations": []}),
    "spaCy NER Annotator": lines({"classes": ["PER"], "annotations": [[TEXT, PAIR], None]}),
    "Rasa": json.dumps({"nlu": {"synonyms": [{"value": "a"}], "examples": [RASA]}}, indent=1),
    "Prodigy": lines(prodigy()),
    "Label Studio": json.dumps([task(annotation(), predictions=[7])]),
    "Label Studio, indented": json.dumps([task(annotation())], indent=1),
    "Label Studio, one task": json.dumps(task(annotation()), indent=1),
    "Label Studio, older": lines({"data": {"text": TEXT}, "completions": [annotation()]}),
    "Label Studio JSON-MIN": json.dumps([json_min(1, 7)], indent=2),
    "annotate": lines(annotated(SPANS)),
    "annotate, with gold": lines(annotated([], label=SPANS)),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_gives_tagged_sentences(name):
    text = EXPORTS[name]
    assert read(text) == read("\ufeff" + text.replace("\n", "\r\n")) == SENTENCES
    assert [(x.tokens, x.tags) for x in Reader().read_tokens(stream(text))] == SENTENCES


@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_gives_its_raw_text(name):
    [found] = read_texts(stream(EXPORTS[name]))
    assert found.text == TEXT
    assert "annotations" not in found.record  # which would pass for predictions


def test_a_text_may_have_no_spans():
    text = lines({"text": "Hi", "answer": "accept"}, {"text": ""}, prodigy())
    assert read(text) == [(["Hi"], ["O"]), *SENTENCES]


def test_tags_can_be_made_in_any_scheme_and_from_integer_types():
    sentences = read(doccano(spans=[[0, 8, 1]]), scheme="BILOU", labels=["LOC", "Full name"])
    assert sentences[0][1][:3] == ["B-Full name", "L-Full name", "O"]


@pytest.mark.parametrize(
    ("text", "spans", "expected"),
    [
        ("Rome-based Miras", [[0, 4, "L"], [11, 15, "P"]], [("Rome", "L"), ("Mira", "P")]),
        ("a  Mira \n b", [[1, 10, "P"]], [("Mira", "P")]),
        ("Yahoo! Inc. Is big", [[0, 14, "O"]], [("Yahoo ! Inc. Is", "O")]),
        ("a\r\n\r\nb c", [[0, 6, "X"], [7, 8, "X"]], [("a b", "X"), ("c", "X")]),
        ("😀 Zoe\u0308 在北京", [[2, 6, "P"], [8, 10, "L"]], [("Zoe\u0308", "P"), ("北 京", "L")]),
        ("ab", [[0, 1, "X"], [1, 2, "X"]], [("a", "X"), ("b", "X")]),
    ],
)
def test_edges_cut_words_lose_spaces_and_hold_sentences_together(text, spans, expected):
    assert found(text, spans) == expected


def test_of_overlapping_spans_the_longest_stays_only_if_asked():
    spans = [[0, 4, "LOC"], [0, 9, "ORG"], [5, 12, "X"], [10, 14, "PER"], [10, 14, "PER"]]
    with pytest.raises(CorpusError, match=r":1: the spans 'Oslo' .* overlap.*`overlaps="):
        found("Oslo Bank Mira", spans)
    kept = found("Oslo Bank Mira", spans, overlaps="longest")
    assert kept == [("Oslo Bank", "ORG"), ("Mira", "PER")]


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (doccano(spans=[*SPANS, [8, 9, "X"], [3, 3, "X"]]), "only white space: 2"),
        (lines(prodigy(answer="reject"), prodigy(), prodigy(answer="ignore")), ":1: texts .*: 2"),
        (lines(task(), task(annotation()), task(annotation(was_cancelled=True))), "tasks .*: 2"),
        (json.dumps([json_min(1, None, []), json_min(2, 7)]), "record 1: .*never annotated: 1"),
    ],
)
def test_whatever_is_left_out_is_counted(text, warning):
    with pytest.warns(CorpusWarning, match=warning):
        assert read(text) == SENTENCES


def plain(text, spans):
    """From no known tool."""
    return lines({"text": text, "label": spans})


def quoted(text, **options):
    documents = Reader(**options).read_documents(stream(text))
    return [x.text[start:end] for x in documents for start, end, _ in x.spans]


@pytest.mark.parametrize(
    ("text", "offsets", "expected"),
    [
        (plain("Mira left", [[0, 3, "PER"]]) * 6, "code-points+inclusive", ["Mira"] * 6),
        (plain("Mira left", [[0, 3, "PER"]]), "code-points+inclusive", ["Mira"]),
        (doccano("Mira left", [[0, 3, "PER"]]) * 6, "code-points", ["Mir"] * 6),
        (doccano("😀 Mira left", [[2, 6, "PER"]]), "code-points", ["Mira"]),
        (doccano("Zoe\u0308y", [[0, 3, "PER"]]), "graphemes", ["Zoe\u0308"]),
        (plain("a b", [[0, 0, "X"]]), "code-points+inclusive", ["a"]),
        (plain("Zoe\u0308 left", [[0, 3, "PER"]]), "graphemes", ["Zoe\u0308"]),
        (plain("Zoe\u0308 left Rome", [[9, 13, "LOC"]]), "graphemes", ["Rome"]),
        (plain("😀 Mira left", [[3, 7, "PER"]]), "utf-16", ["Mira"]),
        (plain("😀我住在北京市中心", [[5, 7, "LOC"]]), "utf-16", ["北京"]),
        (plain("😀我住在北京市中心", [[5, 7, "LOC"]]), "code-points", ["京市"]),
    ],
)
def test_offsets_that_nothing_decides_need_their_option(text, offsets, expected):
    with pytest.raises(CorpusError, match="`offsets=`"):
        read(text)
    assert quoted(text, offsets=offsets) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (doccano("😀我住在北京市中心", [[5, 7, "LOC"]]), ["北京"]),
        (doccano("😀 a", [[3, 4, "X"]]), ["a"]),
        (plain("😀 Mira left", [[2, 6, "PER"]]), ["Mira"]),
        (plain("😀住北京市", [{"at": "北京", "begin": 3, "end": 5, "tag": "LOC"}]), ["北京"]),
        (plain("😀住北京市", [[3, 5, "L"]]) + plain("😀京", [[2, 3, "L"]]), ["北京", "京"]),
        (plain("林小舟去了", {"name": {"林小舟": [[0, 2]]}}) + plain("好", {}), ["林小舟"]),
    ],
)
def test_a_quote_the_tool_or_another_text_decides_the_offsets(text, expected):
    assert quoted(text) == expected


@pytest.mark.parametrize(
    "record",
    [
        ["Tilda left", {"entities": [[0, 5, "PER"]]}],
        ["Tilda left", [["PER", 0, 5]]],
        {
            "full_text": "Tilda left",
            "found": [{"entity_type": "PER", "start_position": 0, "end_position": 5}],
        },
        {"body": "Tilda left", "ents": [{"name": "Tilda", "span": [0, 5], "type": "PER"}]},
        {"text": "Tilda left", "marks": [{"offset": 0, "length": 5, "category": "PER"}]},
        {"text": "Tilda left", "marks": [[0, 4, "Tilda", "PER"]]},
        {"text": "Tilda left", "label": {"PER": [[0, 5]]}},
    ],
)
def test_spans_are_found_by_their_shape(record):
    expected = [(["Tilda", "left"], ["B-PER", "O"])]
    assert read(lines(record)) == read(json.dumps([record])) == expected
    assert read(json.dumps([record], indent=1)) == expected
    assert [(x.tokens, x.tags) for x in Reader().read([record])] == expected


@pytest.mark.parametrize(
    ("text", "chosen"),
    [
        (lines(task(annotation([], completed_by=2), annotation(completed_by=1))), "last"),
        (lines(task(annotation(completed_by={"id": 1}), annotation([], completed_by=2))), "1"),
        (json.dumps([json_min(1, 8), {**json_min(1, 7, []), "annotator": 2}]), "1"),
    ],
)
def test_one_of_several_annotators_must_be_chosen_unless_they_agree(text, chosen):
    with pytest.raises(CorpusError, match="`annotator=`"):
        read(text)
    assert (
        read(text, annotator=chosen) == read(lines(task(annotation(), annotation()))) == SENTENCES
    )


def test_prodigys_binary_view_is_read_only_if_asked():
    with pytest.raises(CorpusError, match=r'binary view.*`format="spans"`'):
        read(lines(prodigy(_view_id="ner")))
    assert read(lines(prodigy(_view_id="ner")), format="spans") == SENTENCES


def test_a_document_holds_every_span_and_cannot_be_changed():
    [document] = Reader().read_documents(stream(doccano("Oslo Bank", [[0, 9, "O"], [0, 4, "L"]])))
    assert (document.spans, document.record["id"]) == (((0, 4, "L"), (0, 9, "O")), 1)
    with pytest.raises(TypeError):
        document.record["id"] = 2
    [document] = Reader().read_documents(stream("in O\nOslo B-L\n"))
    assert (document.text, document.spans) == ("in Oslo", ((3, 7, "L"),))
    assert document.tokens == (((0, 2), (3, 7)),)


def test_plain_tags_give_a_document_no_spans_and_bare_types_are_not_lost():
    assert quoted("so G_R\n:D E\n\n@a U\n") == []
    with pytest.raises(CorpusError, match='`scheme="IO"`'):
        quoted("in O\nOslo place\n")
    assert quoted("in O\nOslo place\n", scheme="IO") == ["Oslo"]


def test_each_of_dataturks_points_is_a_span():
    points = [{"start": x, "end": x + 1, "text": "Bo"} for x in (0, 4)]
    record = {"content": "Bo, Bo", "annotation": [{"label": ["X"], "points": points}]}
    assert quoted(lines(record)) == ["Bo", "Bo"]


def test_records_below_several_keys_are_refused():
    splits = {x: [{"text": TEXT, "label": SPANS}] for x in ("train", "test")}
    with pytest.raises(CorpusError, match="'train', 'test'"):
        read(lines(splits))
    with pytest.raises(CorpusError, match=":2: expected a list of records in 'train'"):
        read(lines(*({key: x} for key, x in splits.items())))


def test_only_a_texts_first_sentence_is_written_with_its_keys():
    text = lines({"id": 1, "text": TEXT, "label": SPANS, "page": "long"})
    first, second = map(json.loads, Reader().rewrite(stream(text), list, format="jsonl"))
    assert (first["page"], second.keys()) == ("long", {"id", "tokens", "tags"})


def test_pubtator_counts_one_character_between_title_and_abstract():
    text = (
        "7|t|Mira Rao left Rome.\n7|a|She sings\n7\t0\t8\tMira Rao\tPER\tQ1\n"
        "7\t14\t18\tRome\tLOC\n7\tCID\tQ1\tQ2\n\n8|t|Hi\n8|a|Bo\n8\t3\t5\tBo\tPER\t-1\n"
    )
    assert read(text)[:2] == SENTENCES
    assert quoted(text) == ["Mira Rao", "Rome", "Bo"]
    with pytest.raises(CorpusError, match=":10: expected 'ID"):
        read(text + "8\t3\t5\n")


WEBANNO = """#FORMAT=WebAnno TSV 3.3
#T_SP=x.pos.POS|PosValue
#T_SP=x.type.NamedEntity|identifier|value
#T_RL=x.Link|kind|BT_x.type.NamedEntity


#Text=😀 Oslo Bank
#Text=a\\_b
1-1\t0-2\t😀\tSYM\t_\t_\t_\t_\t
1-2\t3-7\tOslo\tNNP\t*[1]|*[2]\tORG[1]|LOC[2]\t_\t_\t
1-3\t8-12\tBank\tNNP\t*[1]\tORG[1]\t_\t_\t
1-4\t13-16\ta\\_b\tX\t_\t_\t_\t_\t

#Text=Miras Bo
2-1\t20-25\tMiras\tNNP\t_\t_\t_\t_\t
2-1.1\t20-24\tMira\t_\t*\tA\\_B\t_\t_\t
2-2\t26-28\tBo\tNNP\t*\tA\\_B\t_\t_\t
"""


def test_webanno_gives_its_tokens_and_the_spans_of_one_feature():
    assert quoted(WEBANNO) == ["Oslo", "Oslo Bank", "Mira", "Bo"]
    assert read(WEBANNO, overlaps="longest") == [
        (["😀", "Oslo", "Bank", "a_b"], ["O", "B-ORG", "I-ORG", "O"]),
        (["Mira", "s", "Bo"], ["B-A_B", "O", "B-A_B"]),
    ]
    with pytest.raises(CorpusError, match=r"POS.PosValue.*`tag_column=`"):
        read(WEBANNO.replace("NamedEntity", "Name"), tag_column="Name")
    assert read(WEBANNO, tag_column="pos")[1] == (["Miras", "Bo"], ["NNP", "NNP"])
    with pytest.raises(CorpusError, match=":11: the token 'Bank' is not at its offsets"):
        read(WEBANNO.replace("8-12", "7-11"))


def test_label_studio_gives_its_ground_truth_and_the_chosen_layer():
    assert read(lines(task(annotation(ground_truth=True), annotation([])))) == SENTENCES
    result = annotation()["result"] + annotation([[9, 13, "VERB"]], "pos")["result"]
    assert read(lines(task({"result": result})), tag_column="label") == SENTENCES
    with pytest.raises(CorpusError, match=r"from_name of \['label', 'pos'\]"):
        read(lines(task({"result": result})), tag_column="ner")


def test_label_studio_quotes_a_line_break_as_two_characters():
    span = {"start": 0, "end": 3, "text": "a\\nb", "labels": ["X"]}
    assert read(lines({"text": "a\nb", "label": [span]})) == [(["a", "b"], ["B-X", "I-X"])]


def test_an_array_on_one_line_may_pass_the_limit_of_other_lines(monkeypatch):
    monkeypatch.setattr("seqlabel_fast.corpus._source._MAX_LINE_BYTES", 100)
    assert read(EXPORTS["Label Studio"]) == SENTENCES
    monkeypatch.setattr("seqlabel_fast.corpus._source._MAX_ARRAY_BYTES", 1 << 20)
    with pytest.raises(CorpusError, match=r":1: .*limit of 1 MB"):
        read(EXPORTS["Label Studio"].strip() + " " * (1 << 20))


MISQUOTED = {"text": TEXT, "spans": [{"start": 1, "end": 5, "label": "X", "text": "Mira"}]}
HTML = {"type": "hypertextlabels", "value": {"start": "/p[1]", "hypertextlabels": ["X"]}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (doccano() + doccano(spans=[[0, 99, "X"]]), ":2: expected offsets .* 29, .*got .0, 99"),
        (doccano(spans=[[-1, 4, "X"]]), ":1: expected offsets"),
        (doccano(spans=[[5, 4, "X"]]), ":1: expected offsets"),
        (lines(task(annotation(), data={"text": "/data/upload/1/a.txt"})), "path of an upload"),
        (doccano(spans=[["0", 4, "X"]]), ":1: expected integer offsets"),
        (doccano(spans=[[0, 4]]), ":1: expected a span such as"),
        (doccano(spans=[[0, 4, ""]]), ":1: expected a span's type"),
        (doccano(spans=[[0, 4, 3]]), "`labels=`"),
        (doccano() + doccano(spans="[]"), ":2: expected a list of spans"),
        (doccano(spans=["positive"]), ":1: expected a list of spans"),
        (doccano() + doccano(text=None), ":2: expected text in 'text'"),
        (lines(MISQUOTED), ":1: the span quotes 'Mira', but its offsets give 'ira '"),
        (json.dumps([prodigy(), MISQUOTED]), ":1: record 2: the span quotes"),
        (f"[\n{lines(prodigy())},\n{lines(MISQUOTED)}]", ":4: record 2: the span quotes"),
        (f"[\n{lines(prodigy())},\n{{]", ":4: cannot read the JSON"),
        (f"[{lines(prodigy())}", "cannot read the JSON"),
        (lines(prodigy(label=SPANS)), ":1: expected one list of spans.*`tag_column=`"),
        (lines({"text": TEXT}), ":1: expected a list of spans"),
        (lines({"body": TEXT, "title": "", "label": SPANS}), "`token_column=`"),
        (lines(task({"result": [HTML]})), "got 'hypertextlabels'"),
        (lines(task({"result": [{"type": "choices", "value": {}}]})), "got 'choices'"),
        ("T1\tPER 0 4\tMira\n", "name its path"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_span_is_an_error_with_file_and_line(text, message):
    with pytest.raises(CorpusError, match=message):
        read(text)


@pytest.fixture
def brat(tmp_path):
    def write(annotations, text=TEXT, name="a"):
        Path(tmp_path, f"{name}.txt").write_bytes(text.encode())
        Path(tmp_path, f"{name}.ann").write_bytes(annotations.encode())
        return tmp_path / f"{name}.ann"

    return write


def test_brat_is_read_by_either_file_or_by_its_folder(brat):
    path = brat(
        "T1\tPER 0 8\tMira Rao\r\nR1\tIn Arg1:T1 Arg2:T2\r\nT2\tLOC 14 18\tRome\r\n"
        "#1\tAnnotatorNotes T1\ta singer\r\nA1\tSure T1\r\n*\tEquiv T1 T2\r\n"
    )
    assert entities(Reader().read(brat("T1\tPER 2 6\tMira\n", "a\r\nMira b", "b"))) == [
        ("Mira", "PER")
    ]
    brat("", "Hi", "b")
    for file in (path, path.with_suffix(".txt")):
        assert [(x.tokens, x.tags) for x in Reader().read(file)] == SENTENCES
    assert [(x.tokens, x.tags) for x in Reader().read(path.parent)] == [*SENTENCES, (["Hi"], ["O"])]


def test_tabs_may_separate_brats_offsets(brat):
    assert entities(Reader().read(brat("T1\tLOC\t14\t18\tRome\n"))) == [("Rome", "LOC")]


def test_brats_fragments_join_over_a_line_break_and_stand_alone_only_if_asked(brat):
    path = brat("T1\tLOC 0 3;5 9\tNew York\n", "New\r\nYork")
    assert entities(Reader().read(path)) == [("New York", "LOC")]
    path = brat("T1\tLOC 0 4;14 18\tEast Asia\n", "East and West Asia")
    with pytest.raises(CorpusError, match=r"a.ann:1: .*discontinuous.*`split_fragments=True`"):
        list(Reader().read(path))
    assert entities(Reader(split_fragments=True).read(path)) == [("East", "LOC"), ("Asia", "LOC")]


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        ("\nT1\tPER 0 4\tMira\n", "a.ann:2: the span quotes 'Mira'.*each CR"),
        ("T1\tPER 3 7;8 99\tMira b\n", "a.ann:1: expected offsets"),
        ("T1\tPER 3\tMira\n", "a.ann:1: expected a line such as"),
    ],
)
def test_a_bad_line_of_brat_is_named(brat, annotations, message):
    with pytest.raises(CorpusError, match=message):
        list(Reader().read(brat(annotations, "a\r\nMira b")))


def test_the_texts_of_standard_formats_can_be_annotated_whatever_their_spans(brat):
    path = brat("T1\tLOC 0 4;14 18\tEast Asia\n", "East and\nWest Asia")
    for file in path, path.parent:
        assert [x.record for x in read_texts(file)] == [{"id": "a", "text": "East and\nWest Asia"}]
    assert [x.text for x in read_texts(path.with_suffix(".txt"))] == ["East and", "West Asia"]
    for text in "7|t|Hi\n7|a|Bo\n7\t3\t5\tBo\tPER\n", WEBANNO:
        [document] = Reader().read_documents(stream(text))
        found = read_texts(stream(text.replace("NamedEntity", "Name").replace("5\tBo", "4\tBo")))
        assert [x.text for x in found] == [document.text]


def test_brat_needs_its_text_and_a_folder_needs_brat(brat):
    path = brat("")
    path.with_suffix(".txt").unlink()
    with pytest.raises(CorpusError, match="expected its text in"):
        list(Reader().read(path))
    path.unlink()
    with pytest.raises(CorpusError, match="expected a file, or a folder"):
        list(Reader().read(path.parent))


GUESS = [[0, 7, "PER"], [13, 18, "LOC"]]


@pytest.mark.parametrize(
    "files",
    [
        [doccano(), lines(annotated(GUESS))],
        [lines(annotated(GUESS, label=SPANS))] * 2,
        [lines(annotated(GUESS, label=SPANS))],
        [lines(annotated(GUESS, input_entities=RELATIONS))],
        [lines({"text": TEXT, "label": SPANS, "predicted": GUESS})],
        [lines(task(annotation(), predictions=[annotation(GUESS)]))],
        [lines(prodigy(), prodigy(text="No", answer="reject")), doccano(spans=GUESS)],
        [lines(task(), task(annotation())), doccano() + doccano(spans=GUESS)],
    ],
)
def test_gold_and_predicted_spans_share_their_tokens(files):
    warnings.filterwarnings("ignore", ".* left out")
    reader = Reader()
    method = reader.read_pair if files[1:] else reader.read_predictions
    sentences = list(method(*map(stream, files)))
    assert entities(sentences) == [("Mira Ra o", "PER"), ("Rome", "LOC")]
    assert entities(sentences, "predicted") == [("Mira Ra", "PER"), ("Rome", "LOC")]


@pytest.mark.parametrize("key", ["label", "input_entities"])
def test_the_gold_beside_no_predicted_entity_is_not_taken_for_predictions(key):
    output = lines({"text": TEXT, key: SPANS, "entities": []})
    for files in [doccano(), output], [output]:
        [document] = Reader().read_scored(*map(stream, files))
        assert (len(document.spans), document.predicted) == (2, ())
    with pytest.raises(CorpusError, match=":101: expected one list of spans"):
        read(output * 100 + lines({"text": TEXT, key: [], "entities": SPANS}))


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        (doccano(TEXT.replace("left", "lost")), "from character 10 they read 'eft Rome"),
        (doccano() * 2, ":2: <stream> ends before this text"),
    ],
)
def test_texts_that_differ_cannot_be_compared(predicted, message):
    with pytest.raises(CorpusError, match=message):
        list(Reader().read_pair(stream(doccano()), stream(predicted)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "space"), [("en-ner/emerging.dev.conll", " "), ("zh-ner/zh_gsdsimp-ud-dev.iob2", "")]
)
def test_every_entity_of_a_published_corpus_comes_back_from_its_offsets(shared_data, name, space):
    sentences, records = list(Reader().read(shared_data / "corpora" / name)), []
    for tokens, tags in ((x.tokens, x.tags) for x in sentences):
        starts = [0, *accumulate(len(token + space) for token in tokens)]
        spans = [[starts[a], starts[b] - len(space), x] for x, a, b in schemes.spans(tags)]
        records.append({"text": space.join(tokens), "label": spans})
    both = sentences, Reader().read(stream(lines(*records)))
    blank = re.compile("[ \ufeff]")  # one name ends in a stray byte-order mark, which is trimmed
    expected, read_back = ([(blank.sub("", x), y) for x, y in entities(z)] for z in both)
    assert read_back == expected
    assert len(expected) > 700


def test_documents_made_in_memory_are_pickled_and_read():
    document = Document(TEXT, [(14, 18, "LOC"), [0, 8, "PER"], (0, 8, "PER")], record={"id": 1})
    assert pickle.loads(pickle.dumps(document)) == document
    assert list(Reader().read_uncut([document])) == [document]
    assert [(x.tokens, x.tags) for x in Reader().read(iter([document]))] == SENTENCES
    with pytest.raises(ValueError, match="start < end <= 2"):
        Document("Hi", [(0, 3, "X")])


def test_io_may_not_merge_neighbours():
    assert read(doccano("a b", [[0, 3, "X"]]), scheme="IO") == [(["a", "b"], ["I-X", "I-X"])]
    with pytest.raises(CorpusError, match=r":1: IO would merge.*`scheme=`"):
        read(doccano("a b", [[0, 1, "X"], [2, 3, "X"]]), scheme="IO")


def test_spans_whose_types_are_tags_are_joined():
    spans = [[0, 4, "B-PER"], [5, 8, "I-PER"], [9, 13, "O"], [14, 18, "I-LOC"]]
    assert read(doccano(spans=spans)) == SENTENCES
    for types in ["B-cell"], ["B-cell", "gene"], ["B-cell", "E-selectin"]:
        [document] = Reader().read_documents([{"text": "a", "label": [[0, 1, x] for x in types]}])
        assert [x.type for x in document.spans] == types


def test_a_span_may_begin_with_an_id():
    spans = [[f"T{a}", x, a, b, TEXT[a:b]] for a, b, x in SPANS]
    assert read(lines({"text": TEXT, "labels": spans})) == SENTENCES


def test_a_doccano_project_that_was_labelled_only_in_part_is_refused():
    blank = doccano("a", [])
    with pytest.raises(CorpusError, match=r'last 11 texts .*`format="spans"`'):
        read(doccano() * 5 + blank * 11)
    assert len(read(doccano() + blank * 11, format="spans")) == 13
    assert len(read((blank * 11 + doccano()) * 2 + blank * 11)) == 37


@pytest.mark.parametrize(
    "record",
    [
        {"tokenized_text": ["Mira", "left"], "ner": [[0, 0, "PER"]]},
        {"tokens": ["Mira", "left"], "entities": [{"start": 0, "end": 1, "type": "PER"}]},
        {"text": "Mira left", "ner": [["Mira", "PER"]]},
    ],
)
def test_a_shape_that_no_option_reads_is_named_as_such(record):
    with pytest.raises(CorpusError, match="must first be made into tags or offsets"):
        read(lines(record))


def test_sentences_of_objects_and_maps_of_records_are_read():
    objects = [[{"text": x, "ner": y} for x, y in zip(*row, strict=True)] for row in SENTENCES]
    by_id = {x: {"tokens": a, "labels": b} for x, (a, b) in enumerate(SENTENCES)}
    for value in objects, by_id, {"data": by_id, "meta": {}}:
        assert read(json.dumps(value)) == read(json.dumps(value, indent=1)) == SENTENCES


def test_tags_that_are_cut_otherwise_than_gold_spans_point_to_their_own_gold():
    with pytest.raises(CorpusError, match="score it alone"):
        list(Reader().read_pair(stream(doccano()), stream("Mira O\nRao O\n")))


def test_tagged_spans_with_words_between_them_stay_apart():
    assert read(doccano(spans=[[0, 8, "B-PER"], [14, 18, "I-PER"]]))[0][1][2:4] == ["O", "B-PER"]


@pytest.mark.parametrize(
    "record",
    [
        lambda text, spans: {"text": text, "spans": spans, "answer": "accept"},
        lambda text, spans: [text, {"entities": spans}],
        lambda text, spans: {"text": text, "label": spans, "annotator": 1, "annotation_id": 1},
    ],
    ids=["Prodigy", "spaCy", "JSON-MIN"],
)
def test_a_tool_in_python_counts_code_points(record):
    [document] = Reader().read_documents(stream(lines(record("😀我住在北京市", [[4, 6, "LOC"]]))))
    assert document.text[slice(*document.spans[0][:2])] == "北京"


@pytest.mark.parametrize("more", [{"label": "X", "answer": "reject"}, {"labels": []}])
def test_a_rejected_span_and_one_with_no_type_are_counted_and_left_out(more):
    spans = [{"start": a, "end": b, "label": x} for a, b, x in SPANS]
    with pytest.warns(CorpusWarning, match="rejected or have no type: 1"):
        found = read(lines({"text": TEXT, "spans": [*spans, {"start": 9, "end": 13, **more}]}))
    assert found == SENTENCES


def test_label_studio_scores_the_layers_that_are_named():
    results = annotation(name="a")["result"] + annotation(SPANS[:1], "b")["result"]
    text = json.dumps([task({"result": results}, predictions=[{"result": results}])])
    [found] = Reader(tag_column="a", predicted_column="b").read_scored(stream(text))
    assert (list(map(list, found.spans)), list(map(list, found.predicted))) == (SPANS, SPANS[:1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (doccano("\ud800", []), "expected text"),
        (doccano(spans=[[0.5, 4, "X"]]), "integer offsets"),
        (json.dumps([task("a")]), "expected JSON objects in 'annotations'"),
        (lines({"tokens": ["a", ""], "tags": ["O", "O"]}), "expected each token"),
    ],
)
def test_a_value_of_the_wrong_kind_is_named(text, message):
    with pytest.raises(CorpusError, match=message):
        read(text)
