"""Finds the form that gives a method's results and gradients, by running both on seeded input."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch.overrides import TorchFunctionMode

from .calls import Arguments, Batch, Call
from .families import Family
from .forms import Form
from .layouts import Ends, Job
from .results import RESULTS, SCORED, Holes, Problem
from .vetting import SMALL_NUMBERS, DoubtError, Vetting

_MASK_DTYPES = (torch.bool, torch.uint8, torch.int64, torch.int32, torch.float32)
# Of a result's largest entry. The originals' own rounding in float32 comes to a tenth of it.
_TOLERANCE = 2e-4
# What a form raises on a CRF that lacks its parameters, or has them in other shapes.
_MISFITS = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class Probe(NamedTuple):
    rows: tuple[str, ...]  # the mask
    emission_scale: float = 2.0
    parameter_scale: float = 1.0
    has_gradients: bool = True  # on long or large input, the originals' are mostly rounding
    may_raise: bool = False  # the original, which then has no result to keep
    pad_tag: int | None = None
    emission_shift: float = 0.0
    parameter_shift: float = 0.0
    has_mask: bool = True
    mask_dtype: torch.dtype = torch.bool
    paths: Sequence[Sequence[int]] = ()  # the gold tags, which the emissions then favour
    lead: float = 0.0  # by this much
    ends_in_zeros: bool = False  # emissions, which some take for padding


_FIRST = Probe(("11000", "11111", "10000", "11110"))
_LARGE = Probe(_FIRST.rows, 1e3, 1e3, has_gradients=False)
_OTHERS = {
    "a full batch": Probe(("111",) * 3, pad_tag=-1),
    "one position": Probe(("1", "1"), may_raise=True),
    "one sentence": Probe(("11",), may_raise=True),
    "padding": Probe(("1110", "1100"), pad_tag=5, may_raise=True),
    "emissions of zero": Probe(("111",) * 2, ends_in_zeros=True),
    "long input": Probe(("1" * 130, "1" * 70 + "0" * 60), has_gradients=False),
    "large emissions": Probe(_FIRST.rows, 1e3, has_gradients=False),
    "huge emissions": Probe(_FIRST.rows, 1e5, has_gradients=False, may_raise=True),
    "large parameters": _LARGE,
    "huge parameters": Probe(_FIRST.rows * 2, 1e4, 5e4, has_gradients=False, may_raise=True),
    "very low emissions": _LARGE._replace(emission_shift=-5e4, may_raise=True),
    "very low parameters": _LARGE._replace(parameter_shift=-5e4, may_raise=True),
}
_WITH_HOLES = (
    Probe(("101101", "110010", "111111", "100001", "101111")),
    Probe(("00111", "01010", "11100"), may_raise=True),
    Probe(("000", "110"), may_raise=True),
)

_NEGATIVE_TAGS = Probe(("1111",), paths=[[0, -1, -2, 0]], may_raise=True)


class Trial(NamedTuple):
    crf: Any
    given: Arguments
    leaves: list[Tensor]
    result: Any  # the original's
    gradients: list[Tensor]


@dataclass
class Prober:
    """For one method, with its options fixed. The CRF itself is never run or changed."""

    crf: Any
    family: Family
    job: Job
    original: Callable[[Any, Arguments], Any]
    roles: Sequence[str]
    vetting: Vetting
    shapes: dict[str, torch.Size]
    num_tags: int
    device: torch.device

    def find(self) -> tuple[Form, list[Trial]]:
        """With the trials that it passed. Raises `DoubtError` if there is none."""
        with (
            warnings.catch_warnings(),
            torch.device("cpu"),
            torch.inference_mode(False),
            torch.autocast(self.device.type, enabled=False),
        ):
            warnings.simplefilter("ignore")
            form, trials = self._find()
        return replace(form, is_on_trial=False), trials

    def _find(self) -> tuple[Form, list[Trial]]:
        near_misses, misses, errors = [], [], []
        for call in self.family.calls:
            for dtype in _MASK_DTYPES if "mask" in self.roles else _MASK_DTYPES[:1]:
                try:
                    first = self._run(call, _FIRST._replace(mask_dtype=dtype))
                except DoubtError as doubt:
                    errors.append(doubt)
                    continue
                for form in self._candidates(call, first):
                    try:
                        return self._proven(form, first, dtype)
                    except DoubtError as doubt:
                        near_misses.append(doubt)
                misses.append(DoubtError("its results are not those of its family"))
                break
        raise (near_misses or misses or errors)[0]

    def _candidates(self, call: Call, first: Trial) -> Iterator[Form]:
        is_tuple = type(first.result) is tuple
        items = first.result if is_tuple else (first.result,)
        if (batch := call.read(first.given)) is None:
            return
        masks = frozenset([None if batch.mask is None else batch.mask.dtype])
        for layout, ends in itertools.product(self.family.layouts, self._ends()):
            form = Form(self.job, self.num_tags, call, layout, ends, (), is_tuple, masks)
            try:
                problem = form.pose(first.crf, batch)
            except _MISFITS:
                continue
            if problem is None:
                continue
            fitting = [[r for r in RESULTS[self.job] if _gives(r, problem, x)] for x in items]
            for results in itertools.product(*fitting):
                yield replace(form, results=results)

    def _tags_in_settings(self) -> set[int]:
        values = [setting.value for setting in self.vetting.settings.values()]
        keys = self.vetting.strings | {value for value in values if isinstance(value, str)}
        for table in [value for value in values if isinstance(value, dict)]:
            values += [table[key] for key in keys if key in table]
        count = self.num_tags
        return {x % count for x in values if type(x) is int and -count <= x < count}

    def _ends(self) -> list[Ends]:
        """The pairs of tags that the method might mean by START and STOP."""
        count, tags = self.num_tags, sorted(self._tags_in_settings())
        pairs = [((count - 2) % count, count - 1), *itertools.product(tags, repeat=2)]
        return [Ends(*pair) for pair in dict.fromkeys(pairs)]

    def _through_named_tags(self, call: Call) -> Iterator[Probe]:
        """Each start, move and end that the code could single out. Random tags miss most."""
        tags = sorted(self._tags_in_settings() | {x % self.num_tags for x in SMALL_NUMBERS})
        paths = [[x for other in tags for x in (tag, other)] + [tag] for tag in tags]
        for group in [[path] for path in paths] if call.dimensions == 2 else [paths]:
            probe = Probe(("1" * len(paths[0]),) * len(group), paths=group, lead=10)
            if self.job is Job.DECODE:  # so narrow a lead that a change of 1 gives another path
                probe = probe._replace(emission_scale=0.01, parameter_scale=0.01, lead=0.25)
            yield probe

    def _proven(self, form: Form, first: Trial, dtype: torch.dtype) -> tuple[Form, list[Trial]]:
        if not _agrees(form, first):
            raise DoubtError("its gradients are not those of its family")
        named = [("certain tags", probe) for probe in self._through_named_tags(form.call)]
        for name, probe in (*_OTHERS.items(), *named):
            if not self._passes(form, probe._replace(mask_dtype=dtype)):
                raise DoubtError(f"its results on {name} are not those of its family")
        trials = [first]
        for other in (None, *_MASK_DTYPES) if "mask" in self.roles else ():
            wider = replace(form, masks=form.masks | {other})
            probe = _FIRST._replace(has_mask=other is not None, mask_dtype=other or dtype)
            if wider == form or not (trial := self._try(form.call, probe)):
                continue
            # With no mask, a method may make one from the tags or the emissions.
            more = [] if other else [_OTHERS["emissions of zero"], *(x for _, x in named)]
            more = [each._replace(has_mask=False, may_raise=True) for each in more]
            if _agrees(wider, trial) and all(self._passes(wider, each) for each in more):
                form = wider
                trials.append(trial)
        if "tags" in self.roles:
            form = replace(form, wraps_tags=self._wraps_tags(form, dtype))
        if "mask" in self.roles and self.job in (Job.PARTITION, Job.SCORE):
            holed = [self._try(form.call, each._replace(mask_dtype=dtype)) for each in _WITH_HOLES]
            for holes in Holes if holed[0] else ():
                if all(_agrees(partial(_blind, form, holes), trial) for trial in holed if trial):
                    return replace(form, holes=holes), trials
        return form, trials

    def _wraps_tags(self, form: Form, dtype: torch.dtype) -> bool:
        kinds = {each is not None for each in form.masks}
        probes = [_NEGATIVE_TAGS._replace(has_mask=each, mask_dtype=dtype) for each in kinds]
        trials = [self._try(form.call, probe) for probe in probes]
        return all(_agrees(partial(_blind, form, Holes.FIRST_COUNTS), x) for x in trials if x)

    def _passes(self, form: Form, probe: Probe) -> bool:
        trial = (self._try if probe.may_raise else self._run)(form.call, probe)
        if trial is None:
            return True
        is_extreme = probe.may_raise and not probe.has_gradients
        if is_extreme and SCORED.intersection(form.results):  # paths that lie on FLOOR tie
            return _is_close(_floats_in(form(trial.crf, trial.given)), _floats_in(trial.result))
        return _agrees(form, trial, may_decline=probe.may_raise)

    def _try(self, call: Call, probe: Probe) -> Trial | None:
        try:
            return self._run(call, probe)
        except _RaisedError:
            return None

    def _run(self, call: Call, probe: Probe) -> Trial:
        generator = torch.Generator().manual_seed(0)

        def draw(shape: Sequence[int], scale: float, shift: float | Tensor) -> Tensor:
            values = torch.randn(shape, generator=generator, dtype=torch.float32) * scale + shift
            return values.to(self.device).requires_grad_(probe.has_gradients)

        spread = probe.parameter_scale, probe.parameter_shift
        parameters = {name: draw(s, *spread) for name, s in self.shapes.items()}
        leaves = list(parameters.values())
        if "_constraint_mask" in parameters:
            share = 1 if probe.paths else 0.7
            allowed = torch.rand(self.shapes["_constraint_mask"], generator=generator) < share
            parameters["_constraint_mask"] = allowed.to(self.device, torch.float32)
        crf = object.__new__(type(self.crf))
        vars(crf).update(vars(self.crf), **parameters)

        mask = torch.tensor([[flag == "1" for flag in row] for row in probe.rows])
        tags = torch.randint(self.num_tags, mask.shape, generator=generator)
        tags = torch.tensor(probe.paths) if probe.paths else tags
        gold = one_hot(tags % self.num_tags, self.num_tags).float()
        emissions = draw(gold.shape, probe.emission_scale, probe.emission_shift + probe.lead * gold)
        if probe.ends_in_zeros:
            emissions.detach()[:, -1] = 0
        matrix = draw((self.num_tags,) * 2, *spread)  # as an argument, it may differ
        leaves += [emissions, matrix]
        if call.takes_sums:
            matrix = parameters.get("transitions", matrix)
        with torch.set_grad_enabled(probe.has_gradients):
            tags, mask = tags.to(self.device), mask.to(self.device, probe.mask_dtype)
            written = call.write(Batch(emissions, tags, mask, matrix, probe.pad_tag))
            given = {role: written[role] for role in self.roles}
            if not probe.has_mask:
                given["mask"] = None
            inputs = [*parameters.values(), *tensors_in(tuple(given.values()))]
            before = [each.detach().clone() for each in inputs]
            try:
                with _IndexCheck() if probe.may_raise else nullcontext():
                    result = self.original(crf, given)
                gradients = _gradients(result, leaves)
            except Exception as error:
                cause = f"{type(error).__name__}: {error}".splitlines()[0]
                raise _RaisedError(f"it raised on a probe on {self.device} ({cause})") from error
        if not all(map(torch.equal, inputs, before)):
            raise DoubtError("it changes its parameters or its input")
        return Trial(crf, given, leaves, result, gradients)


class _RaisedError(DoubtError):
    """The original did."""


class _IndexCheck(TorchFunctionMode):
    """Raises where a GPU would assert, after which the process could not use it again."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.__name__ in ("gather", "index_select", "scatter_"):
            index = kwargs["index"] if "index" in kwargs else args[2]
            if (index < 0).any():
                raise IndexError("a negative index")
        return func(*args, **kwargs)


def _blind(form: Form, holes: Holes, crf: Any, given: Arguments) -> list[Any]:
    """A form as it runs where it cannot look at the mask."""
    batch = form.call.read(given)
    assert batch is not None
    scores = form.layout(crf, batch, form.job, form.ends)
    assert scores is not None
    return form.answer(Problem(crf, form.job, batch, scores, holes))


def tensors_in(value: Any) -> list[Tensor]:
    tensors = []
    for item in value if type(value) is tuple else (value,):
        if isinstance(item, Tensor):
            tensors.append(item)
        elif type(item) is tuple:
            tensors += tensors_in(item)
    return tensors


def _floats_in(value: Any) -> list[float]:
    if isinstance(value, list | tuple):
        return [number for item in value for number in _floats_in(item)]
    return [value] if isinstance(value, float) else []


def _gradients(result: Any, leaves: list[Tensor]) -> list[Tensor]:
    outputs = [output for output in tensors_in(result) if output.requires_grad]
    if not outputs:
        return [torch.zeros_like(leaf) for leaf in leaves]
    total = sum(
        (output.flatten() * torch.arange(output.numel(), device=output.device).cos()).sum()
        for output in outputs
    )
    assert isinstance(total, Tensor)
    return list(torch.autograd.grad(total, leaves, retain_graph=True, materialize_grads=True))


def _gives(result: Callable[[Problem], Any], problem: Problem, expected: Any) -> bool:
    try:
        return _is_close(result(problem), expected)
    except _MISFITS:
        return False


def _agrees(form: Callable[[Any, Arguments], Any], trial: Trial, may_decline: bool = False) -> bool:
    with torch.set_grad_enabled(trial.leaves[0].requires_grad):
        try:
            items = form(trial.crf, trial.given)
        except _MISFITS:
            return False
        if items is None:
            return may_decline
        result = tuple(items) if type(trial.result) is tuple else items[0]
        return _is_close(result, trial.result) and _is_close(
            _gradients(result, trial.leaves), trial.gradients
        )


def _is_close(ours: Any, theirs: Any) -> bool:
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, list | tuple):
        return len(ours) == len(theirs) and all(map(_is_close, ours, theirs))
    if isinstance(ours, float):
        return abs(ours - theirs) <= _TOLERANCE * max(1, abs(ours))
    if not isinstance(ours, Tensor):
        return bool(ours == theirs)
    if ours.shape != theirs.shape or ours.is_floating_point() != theirs.is_floating_point():
        return False
    ours, theirs = ours.detach().cpu(), theirs.detach().cpu()
    if not ours.is_floating_point():
        return bool((ours == theirs).all())
    return bool((ours - theirs).abs().max() <= _TOLERANCE * ours.abs().max().clamp_min(1))
