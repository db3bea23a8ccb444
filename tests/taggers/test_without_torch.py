"""Tagging on the CPU never imports PyTorch. tests/install tries an install that has none."""

import json

from seqlabel_fast.taggers import Tagger
from tests.integration.processes import output_of, run_python
from tests.taggers.sample import NETWORKS, TEST, TOKENS
from tests.taggers.test_annotating import TEXT

NO_TORCH = 'import sys; sys.modules["torch"] = sys.modules["filelock"] = None\n'
COMMAND = NO_TORCH + "from seqlabel_fast.cli import main; main({!r})"


def test_each_model_gives_the_same_results_without_it(trained, tmp_path):
    folders = [str(trained(name)) for name in NETWORKS]
    code = f"""{NO_TORCH}
import json, pickle
from seqlabel_fast.taggers import Tagger
for folder in {folders!r}:
    tagger = pickle.loads(pickle.dumps(Tagger.load(folder)))
    confidences = [x.confidences for x in tagger.predict({TOKENS!r})]
    (result,) = tagger.annotate([{TEXT!r}])
    print(json.dumps([tagger.tag({TOKENS!r}), confidences, result.to_dict(), result._repr_html_()]))
"""
    for folder, line in zip(folders, output_of(code, tmp_path), strict=True):
        tagger = Tagger.load(folder)
        confidences = [x.confidences for x in tagger.predict(TOKENS)]
        (result,) = tagger.annotate([TEXT])
        expected = [tagger.tag(TOKENS), confidences, result.to_dict(), result._repr_html_()]
        assert json.loads(line) == expected


def test_so_do_the_commands_and_the_others_say_what_is_missing(trained, seqlabel, tmp_path):
    model = str(trained("bilstm-crf"))
    for arguments in ["tag", model, str(TEST), "--json"], ["annotate", model, str(TEST)]:
        expected = seqlabel(*arguments).out.splitlines()
        assert output_of(COMMAND.format(arguments), tmp_path) == expected
    assert "torch          none" in output_of(COMMAND.format(["info"]), tmp_path)
    for arguments in (
        ["train", str(TEST), "--out", "m"],
        ["annotate", model, "--device", "cuda"],
        ["check"],
    ):
        (line,) = run_python(COMMAND.format(arguments), tmp_path).stderr.splitlines()
        assert "needs PyTorch, which is not installed" in line
