"""The pytest plugin that runs the tests of the backend `emulated` in the interpreter.

Given several architectures, it runs a share of the suite on each. Every test runs on one, drawn by
its name. It then runs on each other one where a kernel that it launched has been in too few tests.
So a kernel that the suite reaches at all runs on every architecture, however the kernels change.
"""

import os
import random
from collections import Counter
from pathlib import Path

import pytest

from .library import Interpreter, read_listings

ENOUGH_TESTS = 5


def pytest_addoption(parser):
    parser.addoption("--arch", type=int, action="append")
    parser.addoption("--seed", type=int, default=0)
    parser.addoption("--cycles", action="store_true")


def pytest_configure(config):
    interpreter = Interpreter(read_listings(config.option.extension))
    config.pluginmanager.register(Runner(interpreter, config.option))


class Share:
    """Chooses the architectures for each test."""

    def __init__(self, architectures, seed):
        self.architectures, self.seed = architectures, seed
        self.tests = Counter()  # for each architecture and kernel

    def order_for(self, test):
        draws = random.Random(f"{self.seed} {test}")
        return draws.sample(self.architectures, len(self.architectures))

    def wants(self, architecture, kernels):
        return any(self.tests[architecture, kernel] < ENOUGH_TESTS for kernel in kernels)

    def note(self, architecture, kernels):
        self.tests.update((architecture, kernel) for kernel in kernels)


class Runner:
    def __init__(self, interpreter, options):
        self.interpreter, self.timed = interpreter, options.cycles
        self.share = Share(options.arch, options.seed)
        self.architecture, self.cycles = None, []

    def use(self, architecture):
        self.architecture = architecture
        self.interpreter.use_card(architecture, self.timed)

    def kernels_launched_by(self, item):
        launches = self.interpreter.take_launches()
        if self.timed and launches:
            title = f"{item.nodeid} on sm_{self.architecture}"
            self.cycles += [title, self.interpreter.describe(launches)]
        kernels = {launch.name for launch in launches}
        self.share.note(self.architecture, kernels)
        return kernels

    def pytest_collection_modifyitems(self, config, items):
        others = [item for item in items if "backend" not in item.fixturenames]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if "backend" in item.fixturenames]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        self.use(self.share.order_for(item.nodeid)[0])

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item):
        try:
            yield
            kernels = self.kernels_launched_by(item)
            for architecture in self.share.order_for(item.nodeid)[1:]:
                if self.share.wants(architecture, kernels):
                    self.use(architecture)
                    item.runtest()
                    self.kernels_launched_by(item)
        except BaseException:
            self.kernels_launched_by(item)
            item.add_report_section("call", "architecture", f"sm_{self.architecture}")
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self):
        """A fault fails the test, even one that expects or catches an error."""
        report = yield
        if faults := self.interpreter.take_faults():
            report.outcome, report.longrepr = "failed", faults
            vars(report).pop("wasxfail", None)
        return report

    def pytest_terminal_summary(self, terminalreporter):
        for text in self.cycles:
            terminalreporter.write_line(text)

    def pytest_sessionfinish(self):
        lines = (f"{architecture} {kernel}\n" for architecture, kernel in self.share.tests)
        Path(os.environ["EMULATOR_LOG"]).write_text("".join(lines))
