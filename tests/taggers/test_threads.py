"""A call shares its work among threads, and idle threads leave their cores to other programs."""

import os
import sys
import threading

import pytest
import torch

from seqlabel_fast.taggers import Tagger
from seqlabel_fast.taggers._tagger import tagger_of
from seqlabel_fast.taggers._training.trainer import Trainer
from tests.integration.processes import output_of
from tests.taggers.sample import TEST, TOKENS, train
from tests.taggers.test_annotating import Table

POLICY_AS_TORCH_LOADS = """
    import os, sys
    from seqlabel_fast.cli import main

    class Watcher:
        def find_spec(self, name, *_):
            if name == "torch":
                print(*map(os.environ.get, ["OMP_WAIT_POLICY", "GOMP_SPINCOUNT"]), flush=True)
                os._exit(0)

    sys.meta_path.insert(0, Watcher())
    main({!r})
"""


@pytest.mark.parametrize(
    "arguments", [["train", "a", "--out", "m"], ["tag", "m", str(TEST), "--device", "cuda"]]
)
def test_a_command_makes_threads_sleep_unless_the_user_chose(tmp_path, monkeypatch, arguments):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    code = POLICY_AS_TORCH_LOADS.format(arguments)
    assert output_of(code, tmp_path) == ["PASSIVE 500"]
    assert output_of(code, tmp_path, OMP_WAIT_POLICY="ACTIVE") == ["ACTIVE None"]


@pytest.mark.skipif(sys.platform != "linux", reason="the rule is GNU OpenMP's")
@pytest.mark.parametrize(("cpus", "spare"), [(2, 1), (4, 3), (64, 0)])
def test_long_calls_keep_more_threads_than_cpus_and_leave_none(tmp_path, monkeypatch, cpus, spare):
    counts = []

    def counting(function):
        def call(*arguments):
            counts.append(sum(x.name == "seqlabel-idle" for x in threading.enumerate()))
            return function(*arguments)

        return call

    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cpus))
    monkeypatch.setattr(Trainer, "run", counting(Trainer.run))
    train(tmp_path, epochs=1)
    monkeypatch.setattr(Table, "score", counting(Table.score))
    tagger = tagger_of(Table(("A", "B"), None))
    tagger.tag([["1"] * 5000])
    tagger.tag([["1"]])
    assert counts == [spare, spare, 0]


@pytest.mark.parametrize("name", ["crf", "bilstm-crf"])
def test_a_long_call_is_shared_among_threads_but_users_functions_are_not(
    trained, monkeypatch, name
):
    tagger, working, splitting = Tagger.load(trained(name)), set(), set()
    sentences = TOKENS * 60
    texts = [*map(" ".join, sentences)]
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    expected, emit = tagger.tag(sentences), tagger._model.emit
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    monkeypatch.setattr(
        tagger._model, "emit", lambda x: working.add(threading.get_ident()) or emit(x)
    )
    assert tagger.tag(iter(sentences)) == expected
    found = tagger.annotate(
        texts,
        split_words=lambda x: splitting.add(threading.get_ident()) or x.split(),
        split_sentences=str.splitlines,
    )
    assert [[x.tag for x in each.tokens] for each in found] == expected
    assert splitting == {threading.get_ident()} != working
    with pytest.raises(TypeError, match="list of strings"):
        tagger.tag([*sentences * 10, "Oslo"])
    assert not [x for x in threading.enumerate() if x.name.startswith("seqlabel")]


def test_a_thread_that_outlives_the_main_one_can_still_tag(trained, tmp_path):
    code = f"""
        import threading
        from seqlabel_fast.taggers import Tagger

        def serve():
            threading.main_thread().join()
            print(len(tagger.tag([["Oslo"] * 10] * 2000)))

        tagger = Tagger.load({str(trained("crf"))!r})
        tagger.tag([["Oslo"] * 10] * 2000)
        threading.Thread(target=serve).start()
    """
    assert output_of(code, tmp_path, OMP_NUM_THREADS="2") == ["2000"]
