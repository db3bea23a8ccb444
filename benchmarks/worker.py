"""Measures cases in this process: builds each contender, checks its result, then measures it."""

import inspect
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from benchmarks import environment, memory, report, timing
from benchmarks.case import Case, Contender, UnfitError, WrongResultError
from benchmarks.results import Figure, Row, Run
from benchmarks.runner import Plan, Process
from benchmarks.suites import SUITES


class DisagreementError(WrongResultError):
    """Two contenders differ, and either may be the wrong one."""


def measure_share(options: Namespace, run: Run, process: Process, suites: list[str]) -> Plan:
    """Adds this process's rows to `run`. Returns the plan for all the cases."""
    if options.device == "cuda" and not torch.cuda.is_available():
        raise ValueError("expected a CUDA device, but torch finds none; use --device cpu")
    run.environment = run.environment or environment.describe(options.device)
    if process.holds_pages:
        memory.hold_freed_pages(one_arena=process.measures_memory)
    plan: Plan = {}
    for suite in suites:
        run.suites[suite] = inspect.getdoc(_function_of(suite)) or suite
        for case in cases_of(suite, options):
            own = Process(case.threads, case.holds_pages, case.unit == "bytes")
            plan[own] = [*dict.fromkeys([*plan.get(own, []), suite])]
            if own == process:
                print(f"{suite}, {case.title}, {case.place}: ", end="", file=sys.stderr, flush=True)
                run.rows.append(measure_case(suite, case, options.device))
                print(report.progress(run.rows[-1]), file=sys.stderr, flush=True)
                report.save(run, report.path_of(run, options, is_whole=False))
    return plan


def cases_of(suite: str, options: Namespace) -> Iterator[Case]:
    """With the run's threads, effort and choice of peers."""
    for case in _function_of(suite)(options):
        unwanted = {*case.peers} - {*(options.peer or case.peers)}
        yield case._replace(
            contenders={k: build for k, build in case.contenders.items() if k not in unwanted},
            threads=case.threads or min(options.threads),
            effort=timing.QUICK if options.quick else case.effort,
        )


def _function_of(suite: str) -> Any:
    return resolve_name(f"benchmarks.{SUITES[suite]}")


def measure_case(suite: str, case: Case, device: str) -> Row:
    labels, threads = [*case.contenders], case.threads or torch.get_num_threads()
    peers = [label for label in labels if label in case.peers]
    row = Row(suite, case.title, case.place, threads, case.unit, labels, peers, [*case.targets])
    tasks, counts, errors, first = {}, {}, {}, []
    with case.context():
        for label, build in case.contenders.items():
            with _noting_failure(row, label):
                torch.cuda.empty_cache()  # JAX has an allocator of its own, and needs the room
                torch.set_num_threads(threads)
                if isinstance(contender := build(), Figure):
                    row.figures[label] = contender
                    continue
                verify = partial(_verify, row, label, contender, first)
                prepare = partial(torch.set_num_threads, contender.threads or threads)
                prepare()
                if case.unit == "bytes":
                    results, peak = memory.peak_bytes(contender.call, contender.tiny, device)
                    row.figures[label] = Figure(peak, verify(results))
                else:
                    errors[label], counts[label] = verify(contender.call()), contender.count
                    tasks[label] = timing.Task(contender.call, contender.wait, prepare)
        for label, times in timing.measure(tasks, case.effort).items():
            each = timing.Timing([seconds / counts[label] for seconds in times.samples])
            row.figures[label] = Figure(each.median, errors[label], each.spread, each.samples)
    return row


def _verify(row: Row, label: str, contender: Contender, first: list[Any], results: Any) -> float:
    """`first` keeps the results that those without a check of their own are compared with."""
    contender.wait(results)
    results = contender.read(results)
    if contender.check:
        error = float(contender.check(results))
    else:
        first[:] = first or [tensor.detach().clone() for tensor in results]
        error = _distance(first, results)
    if not error <= contender.tolerance:
        raise (WrongResultError if contender.check else DisagreementError)(
            f"{label} is off by {error:.2g} (at most {contender.tolerance:.2g}) "
            f"in {row.title}, {row.place}"
        )
    return error


@torch.no_grad()
def _distance(first: Sequence[Tensor], second: Sequence[Tensor]) -> float:
    """The largest difference, as a share of its tensor's largest entry. It keeps a NaN."""
    pairs = zip(first, second, strict=True)
    shares = [(a - b).abs().max() / b.abs().max().clamp(min=1e-30) for a, b in pairs]
    return torch.stack(shares).max().item()


@contextmanager
def _noting_failure(row: Row, label: str) -> Iterator[None]:
    """A peer's failure goes into the report. Ours stops the run."""
    try:
        yield
    except ModuleNotFoundError as failure:
        row.missing[label] = f"not installed: {failure.name}"
    except UnfitError as failure:
        row.missing[label] = str(failure)
    except Exception as failure:
        if label not in row.peers or isinstance(failure, DisagreementError):
            raise
        first_line = str(failure).strip().partition("\n")[0]
        row.missing[label] = f"failed: {type(failure).__name__}: {first_line}"
