"""The lesson and the demo run, and show what they say they do."""

import re
import runpy

import pytest

import seqlabel_fast as sf
from tests.taggers.sample import ROOT


def output_of(example, capsys):
    runpy.run_path(str(ROOT / "examples" / example), run_name="__main__")
    return capsys.readouterr().out


def test_the_lesson_is_perfect_on_known_words_and_subwords_mend_the_unknown(capsys):
    lines = re.findall(
        r"accuracy (\d+)%.* (\d+)% and entity F1 (\d+)%", output_of("lesson.py", capsys)
    )
    known, unknown, known_again, mended = ([int(x) for x in line] for line in lines)
    assert known == known_again == [100, 100, 100]
    assert unknown[0] < 90 < mended[0]
    assert unknown[2] < unknown[1]


@pytest.mark.slow
def test_the_demo_trains_scores_and_times(capsys):
    out = output_of("demo.py", capsys)
    assert float(re.search(r"FB1: +([\d.]+)", out)[1]) > 60
    assert f"Backend: {sf.backend()}" in out
    assert out.count("times as fast") == 2
