"""What only a real process shows: imports, signals, pipes and the locale."""

import io
import os
import resource
import signal
import subprocess
import sys
from functools import partial
from subprocess import PIPE

import pytest

import seqlabel_fast as sf
from seqlabel_fast.cli import main

COMMAND = [sys.executable, "-m", "seqlabel_fast"]
CONVERT = [*COMMAND, "convert", "-", "--to", "BIO"]
TEXT = "José B-人 B-人\n\n".encode()


def test_scoring_imports_no_torch_and_the_package_no_typer():
    code = """if True:
        import atexit, sys, seqlabel_fast, seqlabel_fast.corpus, seqlabel_fast.scoring
        assert not {"torch", "typer", "rich"} & set(sys.modules)
        atexit.register(lambda: print("torch" in sys.modules))
        from seqlabel_fast.cli import main
        main(["score", "-"])
    """
    lines = subprocess.check_output([sys.executable, "-c", code], input=TEXT).splitlines()
    assert lines[0].startswith(b"processed 1 tokens")
    assert lines[-1] == b"False"


def test_output_is_utf8_in_any_locale():
    environment = {**os.environ, "LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    assert subprocess.check_output(CONVERT, input=TEXT, env=environment) == TEXT


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_is_one_line(monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    with subprocess.Popen(CONVERT, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        process.stdout.close()
        process.stdin.write(TEXT)
        process.stdin.close()
        error = process.stderr.read()
    assert process.returncode == 141
    assert error == b"seqlabel: error: the output pipe was closed before the end\n"


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_file_that_cannot_grow_is_one_line(tmp_path, monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (10, 10))
    with (tmp_path / "report").open("w") as report:
        command = [sys.executable, "-B", *COMMAND[1:], "score", "-"]
        result = subprocess.run(command, input=TEXT, stdout=report, stderr=PIPE, preexec_fn=limit)
    assert (result.returncode, result.stderr) == (1, b"seqlabel: error: File too large\n")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("stdin", (1, "", "seqlabel: error: standard input is closed\n")),
        ("stdout", (1, "", "seqlabel: error: standard output is closed\n")),
        ("stderr", (0, "a B-X\n", "")),
    ],
)
def test_a_closed_standard_stream_is_one_line_or_no_matter(monkeypatch, capsys, name, expected):
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"a I-X\n")))
        patch.setattr(sys, name, None)  # as Python starts with a closed one
        with pytest.raises(SystemExit) as caught:
            main(["convert", "-", "--to", "BIO"])
    assert (caught.value.code, *capsys.readouterr()) == expected


def test_ctrl_c_is_one_line_and_leaves_no_file(tmp_path):
    command = [*CONVERT, "--output", tmp_path / "out"]
    # A process started in the background inherits an ignored SIGINT.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdin=PIPE, stderr=PIPE, preexec_fn=listen) as process:
        process.stdin.write(TEXT * ((1 << 21) // len(TEXT)))
        process.stdin.flush()  # no pipe holds so much, so by now the command is reading
        process.send_signal(signal.SIGINT)
        process.stdin.close()  # a signal just before a read does not interrupt it
        error = process.stderr.read()
    assert (process.returncode, error) == (130, b"seqlabel: error: interrupted\n")
    assert not list(tmp_path.iterdir())


def test_info_names_the_versions_and_the_backend(seqlabel):
    result = seqlabel("info")
    assert result.status == 0
    assert f"seqlabel_fast  {sf.__version__}\n" in result.out
    assert f"CPU backend    {sf.backend()} (available: " in result.out


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1"])
def test_a_log_behind_a_descriptor_keeps_its_lines(tmp_path, name):
    log = tmp_path / "log"
    log.write_bytes(b"earlier\n")
    with log.open("a") as stream:
        subprocess.run([*CONVERT, "--output", name], input=TEXT, stdout=stream, check=True)
    assert log.read_bytes() == b"earlier\n" + TEXT


def test_termination_leaves_no_partial_file(tmp_path):
    with subprocess.Popen([*CONVERT, "--output", tmp_path / "out"], stdin=PIPE) as process:
        process.stdin.write(TEXT * 50_000)  # more than a pipe holds, so the reading has begun
        process.stdin.flush()
        process.terminate()
        process.stdin.close()
        assert process.wait() == 143
    assert list(tmp_path.iterdir()) == []


def test_the_version_is_the_packages(seqlabel):
    assert seqlabel("--version") == (0, f"seqlabel_fast {sf.__version__}\n", "")
