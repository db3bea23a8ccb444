"""What `make gpu` runs: the most telling steps first, each within a time limit.

Output reaches the log as it comes, so a run that is cut off keeps what it has shown.
"""

import argparse
import os
import signal
import subprocess
import sys
from contextlib import suppress
from math import inf
from pathlib import Path
from threading import Timer
from time import perf_counter

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/cuda/gpu"
SECONDS = 540  # for a step, or for a command that takes one; with the grace, under ten minutes
GRACE = 15  # for an interrupted step to say what it has found
HAS_A_CARD = "import sys, torch; sys.exit(not torch.cuda.is_available())"


def steps_for(out):
    """Python's arguments for each step."""
    bench = ["-m", "benchmarks", "--device=cuda", "--backend=cuda"]
    uncompiled_peers = ["--peer", "pytorch-crf", "torch", "torch-graphed"]
    tagger = [*bench, *_id_pos(), "--suite=taggers", f"--out={out}"]
    pytest = [
        *("-m", "pytest", "-q", "-m", "gpu", f"--extension={BUILD}", "--backend=cuda"),
        *("--numprocesses=auto", "--maxprocesses=6", "--dist=load"),
        # A signal would wait for a kernel that hangs, so a thread ends the worker.
        *("--timeout-method=thread", "--max-worker-restart=3", "--maxfail=20"),
        *("-p", "tests.gpu.failures"),
    ]
    suites = ["tests/gpu", "tests/conformance", "tests/taggers/test_training.py", "tests/swap"]
    sanitized = "tests/gpu/test_sanitizer.py"
    return {
        "build": ["-m", "builder", f"--out={BUILD}"],
        "check": ["-m", "seqlabel_fast", "check", "--device=cuda"],
        "headline": [*bench, "--suite=peers", *uncompiled_peers, f"--out={out / 'headline'}"],
        "tagger": [*tagger, "--speed=bilstm-crf", "--serving", "--accuracy=bilstm-crf"],
        "test": [*pytest, "--timeout=240", *suites, f"--ignore={sanitized}"],
        "sanitize": [*pytest, f"--timeout={SECONDS - 30}", sanitized],
        "bench": [*bench, f"--out={out}"],
    }


def _id_pos():
    """Without the corpus the benchmark generates a text, and its report says so."""
    if not (data := os.environ.get("SEQLABEL_DATA")):
        return []
    stem = Path(data, "corpora/id-pos/id-ud").resolve()
    return [f"{stem}-train.conllu", f"--dev={stem}-dev.conllu", f"--test={stem}-test.conllu"]


def _environment():
    # This build comes before any that an editable install has left in the checkout.
    path = [BUILD, ROOT, *filter(None, [os.environ.get("PYTHONPATH")])]
    return {
        "SEQLABEL_FAST_CUDA": "1",
        **os.environ,
        "SEQLABEL_FAST_BACKEND": "cuda",  # so that pure PyTorch cannot pass for the kernels
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "PYTHONSAFEPATH": "1",
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": "1",
    }


def run_step(arguments, limit, show):
    """Says how it ended. No process that it starts outlives it."""
    start = perf_counter()
    step = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=os.setpgrp,
    )

    def send(number):
        with suppress(ProcessLookupError):
            os.killpg(step.pid, number)

    timers = [Timer(limit, send, [signal.SIGINT]), Timer(limit + GRACE, send, [signal.SIGKILL])]
    try:
        for timer in timers:
            timer.start()
        while output := step.stdout.read1():
            show(output)
        step.wait()
    finally:
        for timer in timers:
            timer.cancel()
        send(signal.SIGKILL)
    seconds = perf_counter() - start
    return "timed out" if seconds >= limit else "failed" if step.returncode else "passed", seconds


def run_steps(steps, log_path, deadline=inf):
    """Whether all passed. Only a failed build costs the later steps their time on the card."""
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with log_path.open("ab") as log:

        def show(output):
            for stream in (log, sys.stdout.buffer):
                stream.write(output)
                stream.flush()

        outcomes = {}
        for name, arguments in steps.items():
            show(f"== {name}\n".encode())
            limit = min(SECONDS, deadline - perf_counter())
            outcomes[name], seconds = run_step(arguments, limit, show)
            show(f"\n== {name} {outcomes[name]} after {seconds:.0f} s\n".encode())
            if outcomes.get("build", "passed") != "passed":
                break
        show(f"== {', '.join(map(' '.join, outcomes.items()))}; see {log_path}\n".encode())
    return set(outcomes.values()) == {"passed"}


def main():
    parser = argparse.ArgumentParser("python -m tests.gpu", description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the results")
    parser.add_argument("step", choices=["all", *steps_for(ROOT)], help="which follows the build")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the last step")
    options = parser.parse_args()
    deadline = inf if options.step == "all" else perf_counter() + SECONDS
    if subprocess.call([sys.executable, "-c", HAS_A_CARD], timeout=SECONDS):
        sys.exit(f"make gpu needs an NVIDIA card, and the torch of {sys.executable} finds none")
    steps = steps_for(options.out.resolve())
    if options.step != "all":
        steps = {name: steps[name] for name in ("build", options.step)}
    steps[next(reversed(steps))] += options.arguments
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # and end the step
    signal.signal(signal.SIGINT, signal.default_int_handler)  # `make gpu &` would ignore it
    return int(not run_steps(steps, options.out / "gpu.log", deadline))


if __name__ == "__main__":
    sys.exit(main())
