"""A sentence or a text a row, from tables, Parquet and objects in Python."""

import json
from types import SimpleNamespace

import pytest

from seqlabel_fast.corpus import CorpusError, Reader, Sentence, Writer, read_texts
from tests.text.test_corpus import read, stream

pytestmark = pytest.mark.filterwarnings("error::seqlabel_fast.corpus.CorpusWarning")

LABELS = ["O", "B-PER"]
EXPECTED = [(["Tilda", "left"], ["B-PER", "O"]), (["it's", "Bo"], ["O", "B-PER"])]
ROWS = [{"tokens": a, "ner_tags": list(map(LABELS.index, b))} for a, b in EXPECTED]
PANDAS = """"['Tilda', 'left']","['B-PER', 'O']"\n"[""it's"", 'Bo']","['O', 'B-PER']"\n"""
NUMPY = """['Tilda' 'left'],[1 0]\n"[""it's""\n 'Bo']",[0 1]\n"""
JOINED = "Tilda left\tB-PER O\nit's Bo\tO B-PER\n"


def pairs(sentences):
    return [(x.tokens, x.tags) for x in sentences]


@pytest.mark.parametrize(
    "text",
    [
        PANDAS,
        "tokens,tags\n" + PANDAS,
        ",tokens,ner_tags\n" + "".join(f"{i},{x}\n" for i, x in enumerate(PANDAS.splitlines())),
        NUMPY,
        "tokens,ner_tags\n" + NUMPY,
        "tokens\tner_tags\n" + NUMPY.replace(",", "\t"),
        JOINED,
        "text\tlabels\n" + JOINED,
        "sentence,tags\n" + JOINED.replace("\t", ","),
        "".join(json.dumps(x) + "\n" for x in EXPECTED),
    ],
)
def test_a_row_may_hold_a_sentence(text):
    reader = Reader(labels=LABELS)
    assert pairs(reader.read(stream(text))) == pairs(reader.read_tokens(stream(text))) == EXPECTED


def test_a_list_that_numpy_cut_short_is_refused():
    with pytest.raises(CorpusError, match=":4: expected a list in 'tokens'"):
        read(NUMPY + "['a' ... 'b'],[0 ... 0]\n", labels=LABELS)


def test_a_cell_of_text_keeps_its_line_breaks_for_the_offsets():
    text = 'text,label\r\n"a \r\n\r\nBo","[[6, 8, \'PER\']]"\r\nHi,[]\r\n'
    assert read(text)[1:] == [(["Bo"], ["B-PER"]), (["Hi"], ["O"])]


@pytest.mark.parametrize("tokens", [[";", ";", "a"], ["a\nb", "\r", "c\td", '"']])
def test_our_own_csv_comes_back(tokens):
    tags = ["B-X"] * len(tokens)
    text = Writer("csv", "").text([Sentence(tokens, tags, None, [1] * len(tokens))])
    assert read(text) == [(tokens, tags)]
    changed = "".join(Reader().repair(stream(text), lambda x: ["S-X"] * len(x)))
    assert changed == text.replace("B-X", "S-X")


@pytest.mark.parametrize(
    "labels", [LABELS, {"B-PER": 1, "O": 0}, {"1": "B-PER", 0: "O", -100: "X"}]
)
def test_labels_may_be_a_map_and_minus_100_is_none(labels):
    rows = [{"tokens": ["[CLS]", *x["tokens"]], "ner_tags": [-100, *x["ner_tags"]]} for x in ROWS]
    assert pairs(Reader(labels=labels).read(rows)) == EXPECTED


def test_any_iterable_a_data_frame_and_a_dataset_are_records():
    class Dataset(list):
        features = property(
            lambda _: {"ner_tags": SimpleNamespace(feature=SimpleNamespace(names=LABELS))}
        )

    frame = pytest.importorskip("pandas").DataFrame(ROWS)
    assert pairs(Reader().read(iter(EXPECTED))) == pairs(Reader().read(Dataset(ROWS))) == EXPECTED
    assert pairs(Reader(labels=LABELS).read(frame)) == EXPECTED
    assert (
        read(frame.to_csv(), labels=LABELS)
        == read(frame.to_csv(sep="\t"), labels=LABELS)
        == EXPECTED
    )
    assert read(frame.to_json(), labels=LABELS) == EXPECTED
    assert read(frame.to_json(indent=1), labels=LABELS) == EXPECTED
    with pytest.raises(TypeError, match="several splits"):
        list(Reader().read({"train": ROWS}))


def test_parquet_brings_its_class_names(tmp_path):
    arrow, parquet = map(pytest.importorskip, ("pyarrow", "pyarrow.parquet"))
    about = {"info": {"features": {"ner_tags": {"feature": {"names": LABELS}}}}}
    path = tmp_path / "a.parquet"
    parquet.write_table(
        arrow.Table.from_pylist(ROWS, metadata={"huggingface": json.dumps(about)}), path
    )
    assert pairs(Reader().read(path)) == read(path.read_bytes()) == EXPECTED
    with pytest.raises(CorpusError, match="as Parquet"):
        read(path.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"id": "1", "body": "Hi,\\nBo"}\n{"id": "2", "body": null}\n'),
        ("a.json", '[{"id": "1", "body": "Hi,\\nBo"},\n{"id": "2", "body": ""}]'),
        ("a.csv", 'id,body\n1,"Hi,\nBo"\n2,\n'),
        ("a.csv", 'id;body\n1;"Hi,\nBo"\n2;\n'),
        ("a.tsv", 'id\tbody\n1\t"Hi,\nBo"\n2\t\n'),
    ],
)
def test_raw_texts_come_from_any_records(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    found = [(x.text, x.record["id"]) for x in read_texts(path, text_key="body")]
    assert found == [("Hi,\nBo", "1"), ("", "2")]
    with pytest.raises(CorpusError, match="`text_key=`"):
        list(read_texts(path))


@pytest.mark.parametrize("indent", [None, 1])
def test_an_array_of_strings_is_so_many_texts(tmp_path, indent):
    (path := tmp_path / "a.json").write_text(
        json.dumps(texts := ["Bo left", "", "Hi"], indent=indent)
    )
    assert [x.text for x in read_texts(path)] == texts
    with pytest.raises(CorpusError, match="may be texts or tokens"):
        list(read_texts(stream(json.dumps(texts)), "jsonl"))


def test_columns_that_share_a_name_are_all_kept(tmp_path):
    (path := tmp_path / "a.csv").write_text("note,text,note\na,Hi,b\n")
    assert next(read_texts(path)).record == {"note": "a", "text": "Hi", "note.3": "b"}


def test_a_space_after_each_separator_does_not_shift_the_offsets():
    assert read("id, text, label\n1, Bo left,\"[[0, 2, 'PER']]\"\n") == [
        (["Bo", "left"], ["B-PER", "O"])
    ]


SPANS = {
    "objects": [{"name": "Bo", "span": [0, 2], "type": "PER"}] * 2,
    "map": {"PER": {"Bo": [[0, 1]]}},
    "DataTurks": [{"label": ["PER"], "points": [{"start": 0, "end": 1, "text": "Bo"}]}],
}


@pytest.mark.parametrize("spans", SPANS.values(), ids=SPANS)
@pytest.mark.parametrize("text", ['Bo said "no"', "Bo" + "\nand so, on" * 150])
def test_spans_come_back_from_whatever_pandas_makes_of_them(tmp_path, spans, text):
    pandas = pytest.importorskip("pandas")
    pytest.importorskip("pyarrow")
    none = {"LOC": {"Rome": []}} if isinstance(spans, dict) else []
    frame = pandas.DataFrame({"text": [text, "Hi"], "entities": [spans, none]})
    frame.to_parquet(tmp_path / "a.parquet")
    arrays = pandas.read_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.tsv", sep="\t")
    arrays.to_csv(tmp_path / "a.csv", index=False)
    for source in arrays, *tmp_path.iterdir():
        found = [(x.text, x.spans) for x in Reader().read_documents(source)]
        assert found == [(text, ((0, 2, "PER"),)), ("Hi", ())]
    with pytest.raises(CorpusError, match="expected a list of spans such as 'other'"):
        list(Reader(tag_column="other").read(tmp_path / "a.parquet"))


def test_a_list_that_cannot_be_read_is_neither_no_spans_nor_a_tag():
    with pytest.raises(CorpusError, match=":3: expected a list of spans"):
        read('text,label\nHi,[]\nBo,"[(0, 2, PER)]"\n')
    with pytest.raises(CorpusError, match=":2: expected one tag, got the list"):
        read('text,label\nBo,"[[0, 2, 1]]"\n', format="columns")


def test_lists_of_tags_are_scored_with_no_tokens():
    text = "true_labels,predicted_labels\n" + "['B-X'],['O']\n" * 2
    found = [(x.tags, x.predicted) for x in Reader().read_predictions(stream(text))]
    assert found == [(["B-X"], ["O"])] * 2


def test_a_map_of_nulls_holds_no_spans():
    record = {"text": "Bo", "label": [[0, 2, "X"]], "meta": {"by": {"name": None}}}
    assert pairs(Reader().read([record])) == [(["Bo"], ["B-X"])]


def test_a_bare_i_takes_the_type_before_it():
    assert read("a B_PS\nb I\nc I\nd O\n")[0][1] == ["B_PS", "I_PS", "I_PS", "O"]
    assert read("a B\nb I\nc O\n")[0][1] == ["B", "I", "O"]
