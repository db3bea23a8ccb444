import json

import pytest

from tests.text.test_highlighting import Page

GOLD = "Ana B-PER\nSilva I-PER\nleft O\n\nRome B-LOC\n"
PREDICTED = "Ana I-PER\nSilva I-PER\nleft O\n\nRome O\n"
JOINED = "Ana B-PER I-PER\nSilva I-PER I-PER\nleft O O\n\nRome B-LOC O\n"
REPORT = """\
processed 4 tokens with 2 phrases; found: 1 phrases; correct: 1.
accuracy:  50.00%; precision: 100.00%; recall:  50.00%; FB1:  66.67
              LOC: precision:   0.00%; recall:   0.00%; FB1:   0.00  0
              PER: precision: 100.00%; recall: 100.00%; FB1: 100.00  1
"""


def counts(result):
    scores = json.loads(result.out)
    return scores["gold"], scores["found"], scores["correct"]


@pytest.mark.parametrize("name", ["arcada", "spinningbytes", "uh_ritual"])
def test_the_report_is_conllevals_byte_for_byte(seqlabel, shared_data, name):
    path = shared_data / "scoring" / name
    expected = path.with_suffix(".conlleval").read_bytes().decode()
    assert seqlabel("score", path.with_suffix(".txt")) == (0, expected, "")


def test_strict_scoring_of_a_real_submission(seqlabel, shared_data):
    path = shared_data / "scoring" / "spinningbytes.txt"
    assert counts(seqlabel("score", path, "--strict", "--json")) == (1079, 790, 386)


def test_one_file_two_files_and_standard_input_agree(seqlabel):
    expected = (0, REPORT, "")
    assert seqlabel("score", "joined", joined=JOINED) == expected
    assert seqlabel("score", "gold", "pred", gold=GOLD, pred=PREDICTED) == expected
    assert seqlabel("score", "gold", "joined") == expected
    assert seqlabel("score", "gold", "-", stdin=PREDICTED) == expected


@pytest.mark.parametrize(("flag", "delimiter"), [("|", "|"), ("\\t", "\t"), (" ", " "), (",", ",")])
def test_d_names_the_delimiter(seqlabel, flag, delimiter):
    assert seqlabel("score", "-d", flag, "-", stdin=JOINED.replace(" ", delimiter)).out == REPORT


def test_r_and_o_score_raw_tags(seqlabel):
    text = "a A-1 A-1\nb A-1 A-1\nc none A-1\n"
    assert counts(seqlabel("score", "-r", "--json", "-", stdin=text)) == (3, 3, 2)
    assert counts(seqlabel("score", "-r", "-o", "none", "--json", "-", stdin=text)) == (2, 3, 2)


def test_columns_can_be_chosen_in_one_file_or_two(seqlabel):
    text = "I-PER Ana B-PER\nI-PER Silva I-PER\nO left O\n\nO Rome B-LOC\n"
    options = ["--token-column", 2, "--tag-column", -1, "--predicted-column", 1]
    assert seqlabel("score", "a", *options, a=text).out == REPORT
    assert seqlabel("score", "a", "a", *options).out == REPORT


@pytest.mark.parametrize("labels", ["O, B-X", '["O", "B-X"]', "lines", "list", "a,b"])
def test_integer_tags_take_a_label_list(seqlabel, labels):
    files = {"lines": "\ufeffO\r\nB-X\r\n", "list": '["O", "B-X"]', "a,b": "O,B-X\n"}
    text = '{"tokens": ["a", "b"], "tags": [1, 1], "predicted": [1, 0]}'
    result = seqlabel("score", "-", "--json", "--labels", labels, stdin=text, **files)
    assert counts(result) == (2, 1, 1)


@pytest.mark.parametrize(
    "labels",
    [
        "0 O\n1 B-X\n",
        "O\t0\nB-X\t1\n",
        "O\n\nB-X\n",
        "['O', 'B-X']",
        "'O', 'B-X'",
        "# my labels\nO\nB-X\n",
        'Labels\n["O", "B-X"]\n',
        "```\nO\nB-X\n```\n",
    ],
)
def test_a_label_list_that_would_be_misread_is_refused(seqlabel, labels):
    result = seqlabel("score", "-", "--labels", "names", stdin="a 1 1\n", names=labels)
    assert result[:2] == (1, "")
    assert result.err.startswith("seqlabel: error: names: ")


def test_two_files_that_name_both_kinds_of_tags_each_give_their_own(seqlabel):
    assert seqlabel("score", "a", "a", a="token gold predicted\n" + JOINED).out == REPORT


def test_json_has_rates_from_0_to_1(seqlabel):
    scores = json.loads(seqlabel("score", "--json", "-", stdin=JOINED).out)
    assert [scores[x] for x in ("tokens", "accuracy", "precision", "recall")] == [4, 0.5, 1, 0.5]
    assert (scores["f1"], scores["macro"]["f1"], scores["types"]["PER"]["f1"]) == (2 / 3, 0.5, 1)


def test_details_add_the_confusion_table_and_keep_brackets(seqlabel):
    out = seqlabel("score", "--details", "-", stdin="a B-[b] B-[/b]\nb B-X O\n").out
    assert "wrong type: 1\n        1  [b] -> [/b]\n" in out
    assert "missed: 1\n        1  X\n" in out


def test_batches_add_up(seqlabel, monkeypatch):
    monkeypatch.setattr("seqlabel_fast.cli._score._BATCH_TOKENS", 1)
    assert seqlabel("score", "-", stdin=JOINED).out == REPORT


def test_strict_scoring_drops_no_gold_span(seqlabel):
    text = "a I-X I-X\nb B-X B-X\n"
    result = seqlabel("score", "--strict", "-", stdin=text)
    assert (result[:2], "1 ill-formed gold" in result.err) == ((1, ""), True)
    result = seqlabel("score", "--strict", "--scheme", "IOB1", "--json", "-", stdin=text)
    assert (counts(result), result.err) == ((2, 2, 2), "")


def test_differing_token_text_is_refused_unless_asked(seqlabel):
    result = seqlabel("score", "gold", "pred", gold=GOLD, pred=PREDICTED.replace("left", "Left"))
    assert result[:2] == (1, "")
    assert "--ignore-tokens" in result.err
    assert seqlabel("score", "gold", "pred", "--ignore-tokens") == (0, REPORT, "")
    assert "gold:3: 'left' against pred:3: 'Left'" in result.err


@pytest.mark.parametrize(
    ("predicted", "place"),
    [
        (PREDICTED.replace("Silva I-PER\n", ""), "gold:2: 'Silva' against pred:2: 'left'"),
        (PREDICTED.replace("\n\n", "\n"), "gold:3: the end of the sentence against pred:4: 'Rome'"),
        (PREDICTED.split("\n\n")[0], "gold:5: 'Rome' begins sentence 2, but pred ends"),
        ("A O\nB O\nC O\n", "first at gold:1: 'Ana' against pred:1: 'A'"),
        (PREDICTED + "\nmore O\n", "pred:7: 'more' begins sentence 3, but gold ends"),
    ],
)
def test_files_that_part_are_an_error_that_shows_where(seqlabel, predicted, place):
    result = seqlabel("score", "gold", "pred", gold=GOLD, pred=predicted)
    assert result[:2] == (1, "")
    assert place in result.err


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("a", GOLD, "a:1: expected a token, a gold tag and a predicted tag"),
        ("a", "x O O\ny O\n", "a:2: expected 3 columns"),
        ("a", "x B-X O\n\n" * 3 + "y O Q-X\n\nz O O\n", "a:7: cannot read 'Q-X'"),
        ("a --scheme BIO", "x B-X O\ny O S-X\n", "a:2: BIO has only the prefixes B, I"),
        ("a --scheme BOI", JOINED, "unknown scheme 'BOI'"),
        ("a --labels a", "{}", "a: expected a label on each line"),
        ("missing", "", "missing: No such file"),
        ("- -", "", "only one of the two"),
    ],
)
def test_bad_input_ends_in_one_line(seqlabel, monkeypatch, arguments, text, message):
    monkeypatch.setattr("seqlabel_fast.cli._score._BATCH_TOKENS", 1)
    result = seqlabel("score", *arguments.split(), a=text)
    assert result[:2] == (1, "")
    assert result.err.startswith(f"seqlabel: error: {message}")
    assert result.err.count("\n") == 1


def test_bare_types_need_io_and_say_so(seqlabel):
    text = "New location\nDelhi location\nhired O\nMira person\nRao person\n"
    result = seqlabel("score", "a", "a", "--json", "--scheme", "IO", "--strict", a=text)
    assert (counts(result), result.err) == ((2, 2, 2), "")
    assert "pass --scheme IO" in seqlabel("score", "a", "a").err
    assert seqlabel("score", "a", "a", "--raw").err == ""


def test_files_of_tags_alone_are_scored_against_any_other(seqlabel):
    files = {"a": "B-PER I-PER O\nB-LOC\n", "b": "I-PER I-PER O\nO\n", "gold": GOLD}
    assert seqlabel("score", "a", "b", **files) == seqlabel("score", "gold", "b") == (0, REPORT, "")
    assert "as two files" in seqlabel("score", "a").err
    assert "has 3 gold tokens and 2" in seqlabel("score", "a", "c", c="B-PER O\nO\n").err


@pytest.mark.parametrize("options", [[], ["--strict", "--scheme", "BIOES"]])
def test_span_data_is_scored_by_its_offsets(seqlabel, options):
    gold = '{"text": "Mira left Rome, Oslo", "label": [[0, 4, "P"], [10, 14, "L"], [16, 20, "L"]]}'
    guess = gold.replace("[0, 4", "[0, 5").replace("14", "15").replace("16", "17")
    result = seqlabel("score", "a", "b", "--json", *options, a=gold, b=guess)
    assert (counts(result), result.err) == ((3, 3, 1), "")
    assert json.loads(result.out)["outcomes"]["wrong_boundary"] == 2


def test_spans_that_overlap_all_count(seqlabel):
    gold = '{"text": "Oslo Bank", "label": [[0, 9, "ORG"], [0, 4, "LOC"]]}'
    result = seqlabel("score", "a", "b", "--json", a=gold, b=gold.replace(', [0, 4, "LOC"]', ""))
    assert (counts(result), result.err) == ((2, 1, 1), "")


@pytest.mark.parametrize("labels", ['{"O": 0, "B-X": 1}', '{"id2label": {"0": "O", "1": "B-X"}}'])
def test_labels_may_be_a_map(seqlabel, labels):
    result = seqlabel("score", "-", "--json", "--labels", labels, stdin="a 1 1\nb -100 1\nc 0 1\n")
    assert counts(result) == (1, 2, 1)


WRONG = """\
fine B-X B-X

Ana B-PER B-LOC
left O B-ORG
New B-LOC O
York I-LOC B-LOC

<b>\x1b B-PER O
"""


def test_errors_are_listed_by_kind_with_their_line_and_context(seqlabel, monkeypatch):
    monkeypatch.setattr("seqlabel_fast.cli._score._BATCH_TOKENS", 2)
    report, *errors = seqlabel("score", "a", "--errors", a=WRONG).out.split("\n\n")
    assert f"{report}\n" == seqlabel("score", "a").out
    assert [x.splitlines() for x in errors] == [
        [f"a:{line}: {kind}", f"  gold       {gold}", f"  predicted  {predicted}"]
        for line, kind, gold, predicted in [
            (3, "wrong type", "[Ana PER] left New York", "[Ana LOC] left New York"),
            (4, "spurious", "Ana left New York", "Ana [left ORG] New York"),
            (5, "wrong edge", "Ana left [New York LOC]", "Ana left New [York LOC]"),
            (8, "missed", "[<b>\ufffd PER]", "<b>\ufffd"),
        ]
    ]
    last = json.loads(seqlabel("score", "a", "--errors", "--json").out)["errors"][-1]
    assert (last["line"], last["outcome"], last["predicted"]) == (8, "missed", None)
    assert last["gold"] == {"start": 0, "end": 1, "type": "PER"}


def test_errors_of_span_data_and_of_plain_tags(seqlabel):
    gold = '{"text": "x", "label": []}\n{"text": "in Rome,", "label": [[3, 7, "L"]]}'
    out = seqlabel("score", "a", "b", "--errors", a=gold, b=gold.replace("7", "8")).out
    assert out.endswith("a:2: wrong edge\n  gold       in [Rome L],\n  predicted  in [Rome, L]\n")
    assert "[runs VERB]" in seqlabel("score", "c", "--errors", c="runs VERB NOUN\n").out


def test_the_page_shows_gold_beside_predicted(seqlabel):
    page = Page(seqlabel("score", "a", "--html", a=WRONG).out)
    assert page.paragraphs == ["Ana left New York"] * 2 + ["<b>\ufffd"] * 2
    shown = "".join(x[0][0] if x else "." for x in page.types)
    assert shown == "PPP......LLLLLLLL" + "LLL.OOOO.....LLLL" + "PPPP" + "...."
    assert "b" not in page.tags


def test_details_add_overlap_f1(seqlabel):
    line = "          overlap: precision:  50.00%; recall:  50.00%; FB1:  50.00\n"
    assert line in seqlabel("score", "a", "--details", a=WRONG).out


def test_two_systems_are_compared_from_two_files_or_three(seqlabel):
    joined = "\n".join([JOINED] * 20)
    files = {"gold": "\n".join([GOLD] * 20), "b": joined, "a": joined.replace("C O", "C B-LOC")}
    three = seqlabel("score", "gold", "a", "--against", "b", **files)
    assert three == seqlabel("score", "a", "--against", "b")
    assert "\nagainst b: FB1: 66.67; difference: +33.33; 95% interval: +2" in three.out
    found = json.loads(seqlabel("score", "b", "--against", "a", "--json").out)["against"]
    assert found["low"] < found["difference"] < found["high"] < 0 < found["p_value"] < 0.001
    assert "same gold" in seqlabel("score", "a", "--against", "c", c=JOINED).err
    assert "only once" in seqlabel("score", "-", "a", "--against", "b").err


@pytest.mark.parametrize("command", ["", "train", "tag", "annotate", "score", "convert", "check"])
def test_the_help_shows_no_type_beside_a_flag(seqlabel, command):
    out = seqlabel(*command.split(), "--help").out
    assert "Show this message" in out
    assert "bool" not in out.lower()
