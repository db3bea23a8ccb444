"""Derives a class from a CRF's own, in which the methods that passed run on the kernels."""

import copy
import functools
import inspect
import re
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from ..crf import CRF
from .calls import Arguments, Job
from .families import FAMILIES, FLAIR_CRF, Family
from .probes import Prober
from .vetting import DoubtError, Method

# For each method, why it was left, or None if it was replaced.
Outcome = dict[str, str | None]


def _override(prober: Prober) -> Callable[..., Any]:
    forms, method, original = prober.find(), prober.method, prober.method.original

    def run(crf: Any, arguments: tuple[Any, ...], keywords: Arguments) -> Any:
        """The original runs in any doubt, and so raises its own errors."""
        problem = None
        if given := method.bind(crf, arguments, keywords):
            choice = getattr(given.get("mask"), "dtype", None), *[given[x] for x in method.options]
            problem = forms[choice].pose(crf, given) if choice in forms else None
        if problem is None:
            return original(crf, *arguments, **keywords)
        emissions, is_mixed = problem.emissions, torch.is_autocast_enabled
        types = emissions.device, emissions.dtype, problem.transitions.dtype
        key = choice, *types, is_mixed("cpu"), is_mixed("cuda")
        if key not in outputs:
            if torch.compiler.is_compiling():
                return original(crf, *arguments, **keywords)
            with torch.no_grad():  # A checkpoint runs this call again, and needs the same graph.
                outputs[key] = _types_of(original(crf, *arguments, **keywords))
        return forms[choice].answer(problem, outputs[key])

    def override(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return run(self, arguments, keywords)

    probed = prober.device, torch.float32, torch.float32, False, False
    outputs = {(choice, *probed): _types_of(result) for choice, result in prober.results.items()}
    # TorchScript compiles the source that this wraps, but finds its names in these globals.
    # Dynamo limits its graphs by code object, so each gets its own.
    code = override.__code__.replace(co_name=original.__name__)
    moved = FunctionType(code, original.__globals__, closure=override.__closure__)
    return functools.wraps(original)(moved)


def _types_of(result: Any) -> list[Any]:
    items = result if type(result) is tuple else (result,)
    return [(x.device, x.dtype) if isinstance(x, Tensor) else None for x in items]


def swap_crf(crf: Any) -> Outcome | None:
    """None for what does not look like a CRF."""
    kind = type(crf)
    if hasattr(kind, "_swap_outcome"):
        return kind._swap_outcome
    marked = (x for x in FAMILIES.values() if hasattr(kind, x.mark or x.methods.split()[0]))
    family = next(marked, FLAIR_CRF)
    if isinstance(crf, CRF) or (family is FLAIR_CRF and not _looks_like_a_crf(crf)):
        return None
    if is_parametrized(crf):
        return {"it": "it is parametrised"}
    outcome: Outcome = {}
    copier = getattr(kind, "__deepcopy__", _copy)
    swapped = _derive(kind, _swap_outcome=outcome, __reduce_ex__=_reduce, __deepcopy__=copier)
    for name, job in _jobs(kind, family).items():
        try:  # The inner methods come first, so a loss is probed on their overrides.
            setattr(swapped, name, _override(Prober(crf, swapped, Method(crf, family, name, job))))
            outcome[name] = None
        except DoubtError as doubt:
            if name in family.methods.split():
                outcome[name] = str(doubt)
    if None in outcome.values():
        change_class(crf, swapped)
    elif family is FLAIR_CRF:
        return {"it": "it is of no family that is known"}
    return outcome


def _jobs(kind: type, family: Family) -> dict[str, Job]:
    """The family's methods, variants such as `_forward_alg_batch`, and then their callers.

    Where one of those only checks its input, subtracts the gold score or reduces, one kernel does.
    """
    jobs = {
        name: job
        for known, job in zip(family.methods.split(), family.jobs, strict=True)
        for name in dir(kind)
        if name.strip("_").startswith(known.strip("_"))
    }
    whole = {Job.PARTITION: Job.LOSS, Job.DECODE: Job.DECODE}
    for name, function in inspect.getmembers(kind, inspect.isfunction):
        for called in function.__code__.co_names:
            if jobs.get(called) in whole:
                jobs.setdefault(name, whole[jobs[called]])
    return jobs


def _looks_like_a_crf(module: Any) -> bool:
    if not isinstance(module, nn.Module):
        return False
    is_named = re.search("crf|conditionalrandomfield", type(module).__name__, re.IGNORECASE)
    return any(
        not nn.parameter.is_lazy(each)
        and each.dim() == 2
        and each.shape[0] == each.shape[1]
        and (is_named or re.search("transition|trans(_|$)", name))
        for name, each in module.named_parameters(recurse=False)
    )


def _derive(kind: type, **members: Any) -> type:
    """Under the same name, which a `repr` shows and transformers saves."""
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    return type(kind.__name__, (kind,), {**names, "__doc__": kind.__doc__, **members})


def change_class(module: Any, kind: Any) -> None:
    old = type(module)
    if is_parametrized(module):  # its properties are in a subclass made for it
        kind = type(old.__name__, (kind,), dict(vars(old)))
    module.__class__ = kind
    # accelerate's hooks call a bound method that they saved, and put it back when they go.
    for name in ("_old_forward", "forward"):
        saved = vars(module).get(name)
        if isinstance(saved, MethodType) and saved == MethodType(old.forward, module):
            vars(module)[name] = MethodType(kind.forward, module)


def _get_state(crf: Any) -> Any:
    return getattr(crf, "__getstate__", vars(crf).copy)()


def _set_state(crf: Any, state: Any) -> None:
    getattr(crf, "__setstate__", vars(crf).update)(state)


def _copy(crf: Any, memo: dict[int, Any]) -> Any:
    twin = memo[id(crf)] = object.__new__(type(crf))
    _set_state(twin, copy.deepcopy(vars(crf) if is_parametrized(crf) else _get_state(crf), memo))
    return twin


def _reduce(crf: Any, protocol: int) -> tuple[Any, ...]:
    """A pickle holds the user's class, and is swapped afresh, since that code may have changed."""
    original = next(kind for kind in type(crf).__mro__ if not hasattr(kind, "_swap_outcome"))
    return revive, (original,), _get_state(crf)


# Pickles name this function by this module, so it cannot move.
def revive(kind: type) -> Any:
    def set_state(crf: Any, state: Any) -> None:
        crf.__class__ = kind
        _set_state(crf, state)
        swap_crf(crf)

    return object.__new__(_derive(kind, __setstate__=set_state))
