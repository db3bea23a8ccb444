"""`make gpu` keeps what it has found, whatever becomes of a step. The steps here need no card."""

import os
import select
import subprocess
import sys

import pytest

from benchmarks.__main__ import parse
from benchmarks.results import Run
from benchmarks.taggers import accuracy

from ..benchmarks.runs import run_here
from . import __main__ as driver

SLEEP = "import time; time.sleep(600)"
# With a child of its own, and deaf to the interrupt, as a process inside a hung kernel is.
HUNG = f"""
import signal, subprocess, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
subprocess.run([sys.executable, "-c", {SLEEP!r}])
"""


def run(tmp_path, **programs):
    steps = {name: ["-c", program] for name, program in programs.items()}
    return driver.run_steps(steps, tmp_path / "gpu.log"), (tmp_path / "gpu.log").read_text()


def test_a_step_that_fails_or_hangs_does_not_stop_the_next(tmp_path, monkeypatch):
    def run_step(arguments, limit, show, run_step=driver.run_step):
        return run_step(arguments, 1.5 if HUNG in arguments else limit, show)

    monkeypatch.setattr(driver, "run_step", run_step)
    monkeypatch.setattr(driver, "GRACE", 0.1)
    passed, log = run(tmp_path, check="exit('wrong')", test=HUNG, bench="print('fast')")
    assert not passed
    assert "== check\nwrong\n" in log
    assert "== bench\nfast\n" in log
    assert "check failed, test timed out, bench passed" in log


def test_a_failed_build_ends_the_run(tmp_path):
    assert run(tmp_path, build="", check="")[0]
    passed, log = run(tmp_path, build="exit(1)", check="")
    assert not passed
    assert log.splitlines()[-1].startswith("== build failed;")


@pytest.mark.parametrize(("step", "limit"), [("all", 540), ("check", 140)])
def test_a_command_for_one_step_shares_its_time_with_the_build(step, limit, tmp_path, monkeypatch):
    limits = []

    def run_step(arguments, limit, show):
        limits.append(limit)
        return "passed", 400

    monkeypatch.setattr(driver, "run_step", run_step)
    monkeypatch.setattr(driver, "perf_counter", lambda: 400 * len(limits))
    monkeypatch.setattr(driver, "HAS_A_CARD", "")
    monkeypatch.setattr(driver.signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["gpu", str(tmp_path), step])
    assert driver.main() == 0
    assert limits[:2] == [540, limit]


def test_a_run_that_is_cut_off_has_logged_its_output_and_ends_its_step(tmp_path):
    os.mkfifo(tmp_path / "held")  # at its end once the step has gone
    step = f"held = open({str(tmp_path / 'held')!r}, 'w'); print('so far'); {SLEEP}"
    program = (
        "from tests.gpu import __main__ as driver; driver.HAS_A_CARD = ''\n"
        f"driver.steps_for = lambda out: {{'build': ['-c', {step!r}]}}; driver.main()"
    )
    command = [sys.executable, "-c", program, tmp_path, "all"]
    with (
        os.fdopen(os.open(tmp_path / "held", os.O_RDONLY | os.O_NONBLOCK)) as held,
        subprocess.Popen(command, cwd=driver.ROOT, stdout=subprocess.PIPE) as process,
    ):
        try:
            assert [process.stdout.readline() for _ in range(2)] == [b"== build\n", b"so far\n"]
            assert (tmp_path / "gpu.log").read_text() == "== build\nso far\n"
        finally:
            process.terminate()
        assert select.select([held], [], [], 60)[0]


@pytest.mark.parametrize("name", ["headline", "tagger", "bench"])
def test_the_benchmarks_take_their_steps_arguments(name, tmp_path, monkeypatch):
    monkeypatch.setenv("SEQLABEL_DATA", str(tmp_path))
    _, module, *arguments = driver.steps_for(tmp_path)[name]
    assert (module, parse(arguments).device) == ("benchmarks", "cuda")


def test_the_taggers_speed_is_on_disk_before_its_training_begins(tmp_path, monkeypatch):
    monkeypatch.delenv("SEQLABEL_DATA", raising=False)
    _, _, *arguments = driver.steps_for(tmp_path)["tagger"]
    seen = []

    def measure_runs(*_):
        seen.extend(Run.load(path) for path in tmp_path.glob("taggers-*-partial.json"))
        raise KeyboardInterrupt

    monkeypatch.setattr(accuracy, "measure_runs", measure_runs)
    with pytest.raises(KeyboardInterrupt):
        run_here(*arguments, "--device=cpu", "--quick")
    [run] = seen
    assert [row.suite for row in run.rows] == ["taggers-speed"] * 3  # serving would time the CPU
    assert all("`bilstm-crf`" in row.title for row in run.rows)


def test_the_suites_of_the_steps_exist(tmp_path):
    words = [word for step in driver.steps_for(tmp_path).values() for word in step]
    assert {(driver.ROOT / word).exists() for word in words if word.startswith("tests/")} == {True}


@pytest.mark.slow
def test_the_suites_name_a_failure_at_once_and_get_past_a_test_that_hangs(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # this test may run in one itself
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser):\n"
        "    parser.addoption('--extension'), parser.addoption('--backend')\n"
    )
    (tmp_path / "test_card.py").write_text(
        "import ctypes, pytest, signal\n"
        "pytestmark = pytest.mark.gpu\n"
        "def test_wrong(): assert 1 + 1 == 3\n"
        "@pytest.mark.timeout(1)\n"
        "def test_hung():\n"
        "    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])\n"
        "    ctypes.CDLL(None).sleep(600)\n"
        "def test_right(): pass\n"
    )
    options = [word for word in driver.steps_for(tmp_path)["test"] if "tests/" not in word]
    steps = {"test": [*options, "--numprocesses=1", str(tmp_path)]}
    assert not driver.run_steps(steps, tmp_path / "gpu.log")
    so_far, _, summary = (tmp_path / "gpu.log").read_text().partition("= FAILURES =")
    assert "assert (1 + 1) == 3" in so_far
    assert "2 failed, 1 passed" in summary
