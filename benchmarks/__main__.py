"""Measures the package beside its peers, and writes JSON, Markdown tables and a chart."""

import argparse
import re
import shlex
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.environment import usable_cores
from benchmarks.results import Run
from benchmarks.runner import run_suites
from benchmarks.suites import GROUPS, SUITES

PROGRAM = "python -m benchmarks"
OPERATIONS = ["loss", "decode", "viterbi", "cross-entropy"]
PEERS = [
    *("pytorch-crf", "jax", "torch-struct", "torch-graphed", "torch-loop", "torch"),
    *("torch-compiled", "liger", "quack", "numba", "librosa", "hmmlearn", "onnxruntime", "seqeval"),
    "spaCy",
]
WNUT_TYPES = "person=PER,location=LOC,corporation=ORG,group=ORG"


def main(arguments: list[str]) -> None:
    options = parse(arguments)
    if options.report:
        try:
            report.save(Run.load(options.report), options.report, with_chart=True)
        except (OSError, ValueError, TypeError, KeyError) as error:
            _parser().error(f"expected the JSON of a run in {options.report}, but: {error}")
        return
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        run = run_suites(options, Run(f"{PROGRAM} {shlex.join(arguments)}".strip(), options.quick))
    except (OSError, ValueError) as error:
        _parser().error(str(error))
    if not run.rows:
        _parser().error("no case passes these filters; the CRF takes B,T,K and cross-entropy N,K")
    partial, path = (report.path_of(run, options, is_whole=x) for x in (False, True))
    report.save(run, path, with_chart=True)
    for suffix in (".json", ".md", ".png") if partial != path else ():
        partial.with_suffix(suffix).unlink(missing_ok=True)
    has_targets = any(row.targets for row in run.rows)
    print(report.verdict(run) if has_targets else report.page(run))
    print(f"Wrote {path.with_suffix('.md')}", file=sys.stderr)


def parse(arguments: list[str]) -> argparse.Namespace:
    options = _parser().parse_args(arguments)
    usual_threads = [1] if options.device == "cuda" else [1, usable_cores()]
    options.threads = sorted(set(options.threads or usual_threads))
    options.shape = [*dict.fromkeys(options.shape)]
    options.suite = [*dict.fromkeys(options.suite)]
    groups = {name.partition("-")[0] for name in options.suite}
    if options.train and not {"taggers", "annotate"} & groups:
        _parser().error(f"only taggers and annotate suites take a training file: {options.train}")
    if "annotate" in groups and not options.train:
        _parser().error("the annotate suites need a training file with entities")
    if {"raw-text", "pretrained"} & {*options.suite}:
        if not (options.model and options.test):
            _parser().error("the suites raw-text and pretrained need --model and --test")
    elif options.train is None and (options.dev or options.test or options.tag_column):
        _parser().error("--dev, --test and --tag-column need a training file")
    if min(options.tags, options.tokens) < 1:
        _parser().error("expected at least one tag and one token")
    return options


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(PROGRAM, description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--backend", help="such as avx2, which holds the peers to AVX2 too (default: the best)")
    add("--threads", type=_threads, nargs="+", metavar="N", help="default: 1, and all cores")
    add("--quick", action="store_true", help="few shapes and samples, to see that it all runs")
    add("--out", type=Path, default=Path("build/benchmarks"), metavar="DIR", help="%(default)s")
    add("--report", type=Path, metavar="JSON", help="only make that run's page and chart again")

    add = parser.add_argument_group("filters", "Each takes one or more values.").add_argument
    names = {"nargs": "+", "default": [], "metavar": "NAME", "help": "%(choices)s"}
    add("--suite", choices=[*GROUPS, *SUITES], **names)
    add("--operation", choices=OPERATIONS, action="extend", **names)
    add("--peer", choices=[*PEERS, "none"], action="extend", **names)
    shapes = "any B,T,K for the CRF or N,K for cross-entropy, in place of the usual ones"
    add("--shape", type=_shape, action="extend", nargs="+", default=[], help=shapes)

    add = parser.add_argument_group("for --suite taggers").add_argument
    add("train", nargs="?", type=Path, help="a labelled file (default: generated text)")
    add("--dev", type=Path, metavar="FILE", help="to choose each run's best epoch by")
    add("--test", type=Path, metavar="FILE", help="to tag and score")
    add("--tag-column", metavar="COLUMN", help="such as xpos or upos+feats")
    add("--tags", type=int, default=17, metavar="K", help="of generated text (default: 17)")
    timed, served = ["rnn", "bilstm-crf", "bert-crf"], ["CRFsuite", "crf", "rnn", "bilstm-crf"]
    add("--speed", nargs="*", choices=timed, default=timed, help="the models to time")
    add("--serving", nargs="*", choices=served, default=served, help="to serve on the CPU")
    trained = {"choices": [*served, "bilstm"], "default": ["CRFsuite", "crf", "bilstm-crf"]}
    add("--accuracy", nargs="*", **trained, help="the models to train in full and score")
    add("--seeds", nargs="+", type=int, default=[0], metavar="N", help="a full run for each")

    add = parser.add_argument_group("for --suite raw-text, pretrained and scoring").add_argument
    add("--model", help="a model folder, or for pretrained a name on the Hub; it takes --test")
    add("--types", default=WNUT_TYPES, help="the file's types as the model's; others do not count")
    add("--scored", type=int, metavar="N", help="a sample of so many sentences; by default all")
    add("--timed", type=int, default=100, metavar="N", help="likewise (default: 100)")
    add("--tokens", type=int, default=1_000_000, metavar="N", help="to score (default: a million)")
    return parser


def _shape(text: str) -> tuple[int, ...]:
    sizes = re.split(r"\s*[,x]\s*", text.strip("() "))
    shape = tuple(map(int, sizes)) if all(size.isdecimal() for size in sizes) else ()
    if len(shape) not in (2, 3) or shape[0] < 1 or min(shape[1:]) < 2:
        raise argparse.ArgumentTypeError(
            f"expected B,T,K or N,K with T and K at least 2, such as 32,128,9; got {text!r}"
        )
    return shape


def _threads(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= usable_cores():
        raise argparse.ArgumentTypeError(f"expected 1 to {usable_cores()} threads, got {text!r}")
    return int(text)


if __name__ == "__main__":
    main(sys.argv[1:])
