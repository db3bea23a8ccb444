"""The runner without its processes, which take seconds to start."""

from unittest.mock import patch

import torch

from benchmarks import timing, worker
from benchmarks.__main__ import main, parse
from benchmarks.suites import named

BRIEF = timing.Effort(rounds=2, turn_seconds=1e-6, task_seconds=0)


def cases(*arguments):
    options = parse([*map(str, arguments)])
    return [case for suite in named(options.suite) for case in worker.cases_of(suite, options)]


def measured(case, device="cpu"):
    threads = torch.get_num_threads()
    try:
        return worker.measure_case("", case._replace(effort=BRIEF), device)
    finally:
        torch.set_num_threads(threads)


def run_here(*arguments):
    """The whole command, but with the backend and the malloc of this process."""

    def in_this_process(options, run, process, suites):
        return run, worker.measure_share(options, run, process, suites)

    threads = torch.get_num_threads()
    with (
        patch("benchmarks.runner._in_a_new_process", in_this_process),
        patch("benchmarks.memory.hold_freed_pages"),
    ):
        try:
            main([*map(str, arguments)])
        finally:
            torch.set_num_threads(threads)
