"""The suites by name. Each is a function from the command's options to its cases.

Its docstring heads its part of the report. The first process to measure calls it, and so does
each other one that its cases need. So it leaves costly work to its contenders where it can.
"""

from collections.abc import Iterable

USUAL = {
    "peers": "kernels.suites:peers",
    "drop-in": "kernels.suites:drop_in",
    "bands": "kernels.suites:bands",
    "varying": "kernels.suites:varying",
    "core": "kernels.suites:core",
    "threads": "kernels.suites:threads",
    "cliffs": "kernels.suites:cliffs",
    "queries": "kernels.suites:queries",
    "calls-kernels": "kernels.suites:other_calls",
    "calls-recurrent": "recurrent.suites:calls",
    "calls-text": "text:calls",
    "memory": "kernels.suites:memory",
    "growth": "kernels.suites:growth",
}
# The others run only when they are named.
SUITES = USUAL | {
    "steps": "steps:steps",
    "recurrent-tagger": "recurrent.suites:tagger",
    "recurrent-training": "recurrent.suites:training",
    "recurrent-inference": "recurrent.suites:inference",
    "recurrent-gru": "recurrent.suites:gru",
    "recurrent-rnn": "recurrent.suites:rnn",
    "recurrent-sizes": "recurrent.suites:sizes",
    "recurrent-unpacked": "recurrent.suites:unpacked",
    "recurrent-threads": "recurrent.suites:threads",
    "recurrent-memory": "recurrent.suites:memory",
    "taggers-speed": "taggers.speed:cases",
    "taggers-serving": "taggers.serving:cases",
    "taggers-accuracy": "taggers.accuracy:cases",
    "scoring": "text:scoring",
    "annotate-speed": "annotating.speed:speed",
    "annotate-accuracy": "annotating.speed:accuracy",
    "annotate-recall": "taggers.confidences:cases",
    "raw-text": "annotating.raw_text:cases",
    "pretrained": "annotating.pretrained:cases",
}
GROUPS = ["calls", "recurrent", "taggers"]  # each stands for the suites that begin with it


def named(names: Iterable[str]) -> list[str]:
    return [suite for suite in SUITES if {suite, suite.partition("-")[0]} & {*names}] or [*USUAL]
