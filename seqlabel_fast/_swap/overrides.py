"""Derives a class from a CRF's own, in which the methods that passed run on the kernels."""

import copy
import functools
import inspect
import itertools
import re
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from ..crf import CRF
from .calls import Arguments
from .families import FAMILIES, FLAIR_CRF, OPTIONS, ROLES, Family
from .forms import Form
from .layouts import Job
from .probes import Prober, tensors_in
from .vetting import DoubtError, Vetting


class Outcome(NamedTuple):
    replaced: list[str]
    left: dict[str, str]  # each with the reason


class Method:
    """A method of the user's, and the forms that stand in for it."""

    def __init__(self, crf: Any, family: Family, name: str, job: Job) -> None:
        vetting = Vetting(crf, family, name)
        self.settings, self.helpers = list(vetting.settings.values()), sorted(vetting.helpers)
        self.original = getattr(type(crf), name)
        _, *parameters = inspect.signature(self.original).parameters.values()
        if not parameters or any(each.kind != each.POSITIONAL_OR_KEYWORD for each in parameters):
            raise DoubtError("its arguments are not those of its family")
        self.defaults = {each.name: each.default for each in parameters}
        self.required = [each.name for each in parameters if each.default is each.empty]
        self.roles = {"emissions": parameters[0].name}
        for each in parameters[1:]:
            role = next((r for r, names in ROLES.items() if re.fullmatch(names, each.name)), None)
            if role is not None:
                self.roles.setdefault(role, each.name)
        self.options = [each for each in self.defaults if each not in self.roles.values()]
        self.forms: dict[tuple[Any, ...], Form] = {}  # by the options' values
        # By the types of a call: the dtype and device of each tensor that the original returned.
        self.outputs: dict[tuple[Any, ...], dict[int, tuple[torch.dtype, torch.device]]] = {}
        self.matrix = family.parameters.split()[0]
        self._probe(crf, family, job, vetting)

    def _probe(self, crf: Any, family: Family, job: Job, vetting: Vetting) -> None:
        own = {name: getattr(crf, name, None) for name in family.parameters.split()}
        shapes = {name: each.shape for name, each in own.items() if isinstance(each, Tensor)}
        matrix = own[self.matrix]
        count = len(matrix) if isinstance(matrix, Tensor) else getattr(crf, "tagset_size", None)
        if not isinstance(count, int) or (job in (Job.SCORE, Job.LOSS)) != ("tags" in self.roles):
            raise DoubtError("its parameters or arguments are not those of its family")
        choices = [
            [
                x
                for x in dict.fromkeys((self.defaults[name], *OPTIONS.get(name, ())))
                if _is_plain(x)
            ]
            for name in self.options
        ]
        doubts = []
        for values in itertools.product(*choices):
            original = functools.partial(self._call_original, values)
            for device in _devices(matrix):
                roles = list(self.roles)
                prober = Prober(crf, family, job, original, roles, vetting, shapes, count, device)
                try:
                    self.forms[values], trials = prober.find()
                except DoubtError as doubt:
                    doubts.append(doubt)
                    continue
                for trial in trials:
                    self._remember(self._types(trial.crf, trial.given, values), trial.result)
                break
        if not self.forms:
            raise doubts[0] if doubts else DoubtError(f"it takes {', '.join(self.options)}")

    def _call_original(self, values: tuple[Any, ...], crf: Any, given: Arguments) -> Any:
        named = {name: given[role] for role, name in self.roles.items()}
        return self.original(crf, **named, **dict(zip(self.options, values, strict=True)))

    def __call__(self, crf: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """The original runs in any doubt, and so raises its own errors."""
        named = self._bind(arguments, keywords)
        values = () if named is None else tuple([named[name] for name in self.options])
        form = self.forms.get(values) if all(map(_is_plain, values)) else None
        if named is None or form is None or not self._is_as_probed(crf):
            return self.original(crf, *arguments, **keywords)
        given = {role: named[name] for role, name in self.roles.items()}
        types = self._types(crf, given, values)
        is_new = types not in self.outputs
        if (is_new and torch.compiler.is_compiling()) or (items := form(crf, given)) is None:
            return self.original(crf, *arguments, **keywords)
        if is_new:
            with torch.no_grad():  # A checkpoint runs this call again, and needs the same graph.
                self._remember(types, self.original(crf, *arguments, **keywords))
        for index, (dtype, device) in self.outputs[types].items():
            if items[index].dtype != dtype or items[index].device != device:
                items[index] = items[index].to(device, dtype)
        return tuple(items) if form.is_tuple else items[0]

    def _is_as_probed(self, crf: Any) -> bool:
        if any(name in crf.__dict__ for name in self.helpers):  # patched on this object
            return False
        return all(setting.holds(crf) for setting in self.settings)

    def _bind(self, arguments: tuple[Any, ...], keywords: Arguments) -> Arguments | None:
        """None for a call that Python would refuse. `Signature.bind` takes as long as a decoder."""
        passed = dict(zip(self.defaults, arguments, strict=False), **keywords)
        named = {**self.defaults, **passed}
        if len(passed) != len(arguments) + len(keywords) or len(named) != len(self.defaults):
            return None
        return named if all(name in passed for name in self.required) else None

    def _types(self, crf: Any, given: Arguments, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """What may decide the dtypes and devices of the original's results, or make it raise."""
        tensors = tensors_in((*given.values(), getattr(crf, self.matrix, None)))
        is_mixed = torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled("cuda")
        absent = given.get("mask") is None, given.get("tags") is None
        return values, is_mixed, absent, *[(each.dtype, each.device) for each in tensors]

    def _remember(self, types: tuple[Any, ...], result: Any) -> None:
        items = enumerate(result if type(result) is tuple else (result,))
        self.outputs[types] = {i: (x.dtype, x.device) for i, x in items if isinstance(x, Tensor)}


def _is_plain(value: object) -> bool:
    return value is None or isinstance(value, (int, str))


def _devices(matrix: object) -> list[torch.device]:
    """Where to probe. flair's loss and decoder have no parameter to say where they compute."""
    if isinstance(matrix, Tensor):
        return [torch.device("cpu") if matrix.is_meta else matrix.device]
    return [torch.device("cpu"), *([torch.device("cuda")] if torch.cuda.is_available() else [])]


def _override(method: Method) -> Callable[..., Any]:
    def override(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return method(self, arguments, keywords)

    # TorchScript compiles the source that this wraps, but finds its names in these globals.
    # Dynamo limits its graphs by code object, so each gets its own.
    code = override.__code__.replace(co_name=method.original.__name__)
    moved = FunctionType(code, method.original.__globals__, closure=override.__closure__)
    return functools.wraps(method.original)(moved)


def swap_crf(crf: Any) -> Outcome | None:
    """None for what does not look like a CRF."""
    kind = type(crf)
    if hasattr(kind, "_swap_outcome"):
        return kind._swap_outcome
    marked = [f for f in FAMILIES.values() if any(hasattr(kind, x) for x in f.marks.split())]
    if isinstance(crf, CRF) or not (marked or _looks_like_a_crf(crf)):
        return None
    if is_parametrized(crf):
        return Outcome([], {"it": "it is parametrised"})
    family = marked[0] if marked else FLAIR_CRF
    methods, left = {}, {}
    for name, job in family.methods.items():
        try:
            if hasattr(kind, name):
                methods[name] = Method(crf, family, name, job)
        except DoubtError as doubt:
            left[name] = str(doubt)
    partitions = {name for name in methods if family.methods[name] is Job.PARTITION}
    for name in _callers(kind, partitions):
        with suppress(DoubtError):  # it still gains from the methods that it calls
            methods[name] = Method(crf, family, name, Job.LOSS)
    if not (marked or methods):
        return Outcome([], {"it": "it is of no family that is known"})
    outcome = Outcome(list(methods), left)
    if methods:
        members = {name: _override(method) for name, method in methods.items()}
        members.update(__reduce_ex__=_reduce, __deepcopy__=getattr(kind, "__deepcopy__", _copy))
        change_class(crf, _derive(kind, _swap_outcome=outcome, **members))
    return outcome


def _callers(kind: type, names: set[str]) -> list[str]:
    """Where one only subtracts the gold score from the partition, one kernel does all of that."""
    functions = inspect.getmembers(kind, inspect.isfunction)
    return [name for name, function in functions if names & set(function.__code__.co_names)]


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
