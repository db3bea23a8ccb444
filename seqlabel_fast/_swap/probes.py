"""Finds the forms that give a method's results and gradients, by running both on seeded input."""

import itertools
import warnings
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot
from torch.overrides import TorchFunctionMode

from .calls import Arguments, Call, Holes, Job
from .forms import FLOOR, LAYOUTS, RESULTS, SCORED, Form
from .vetting import DoubtError, Method

_MASK_DTYPES = (torch.bool, torch.uint8, torch.int64, torch.int32, torch.float32)
# Of a result's largest entry. The originals' own rounding in float32 comes to a tenth of it.
_TOLERANCE = 2e-4
# What a form raises on a CRF that lacks its parameters, or has them in other shapes.
_MISFITS = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)
_MOST_TAGS = 256  # Paths through all transitions cost K ** 4 steps, which is minutes beyond this.
_SIDE = 16  # of one probe of those, so that it fits in memory where a usual batch does
_EDGE = 15  # tags that a smaller copy keeps at each end, which is well past what constants reach
_LEAD = 1e-3  # of those paths' emissions: a decoder that is off by more than this leaves them

Choice = tuple[Any, ...]  # the mask's dtype, or None for no mask, and then the options' values


class Probe(NamedTuple):
    rows: str = "11000 11111 10000 11110"  # the mask
    emissions: tuple[float, float] = (0, 2)  # their mean and deviation
    parameters: tuple[float, float] = (0, 1)
    has_gradients: bool = True  # on long or large input, the originals' are mostly rounding
    may_raise: bool = False  # the original, which then has no result to keep
    pad_tag: int | None = None
    paths: Tensor | None = None  # the gold tags
    ends_in_zeros: bool = False  # emissions, which some take for padding
    lowers_start: bool = False  # the transitions from it, to below FLOOR
    allowed: float = 0.7  # the share of transitions, where there are constraints
    can_look: bool = True  # the form, at the values


_LARGE = Probe(emissions=(0, 1e3), parameters=(0, 1e3), has_gradients=False)
_EXTREME = _LARGE._replace(may_raise=True)
_PROBES = {
    "gradients": Probe(),
    "very low parameters": _EXTREME._replace(parameters=(-5e4, 1e3)),
    "very low emissions": _EXTREME._replace(emissions=(-5e4, 1e3)),
    "huge parameters": Probe(f"{_LARGE.rows} " * 2, (0, 1e4), (0, 5e4), False, may_raise=True),
    "huge emissions": _EXTREME._replace(emissions=(0, 1e5), parameters=(0, 1)),
    "a very low start": _EXTREME._replace(lowers_start=True),
    "constraints that allow nothing": _EXTREME._replace(allowed=0),
    "large parameters": _LARGE,
    "large emissions": _LARGE._replace(parameters=(0, 1)),
    "a full batch": Probe("111 111 111", pad_tag=-1),
    "one position": Probe("1 1", may_raise=True),
    "one sentence": Probe("11", may_raise=True),
    "padding": Probe("1110 1100", pad_tag=5, may_raise=True),
    "emissions of zero": Probe("111 111", ends_in_zeros=True),
    "long input": Probe(f"{'1' * 130} {'1' * 70:0<130}", has_gradients=False),
}
# What a form may meet where it cannot look at the mask and the tags.
_UNSEEN = (
    Probe("101101 110010 111111 100001 101111", can_look=False),
    Probe("00111 01010 11100", may_raise=True, can_look=False),
    Probe("000 110", may_raise=True, can_look=False),
    Probe(may_raise=True, paths=torch.tensor([[0, -1, -2, 0]], device="cpu"), can_look=False),
)


class Subject(NamedTuple):
    """The CRF as probes copy it. They draw its parameters."""

    num_tags: int
    shapes: dict[str, tuple[int, ...]]  # of the parameters
    attributes: dict[str, Any]


class Trial(NamedTuple):
    probe: Probe
    crf: Any
    given: Arguments
    leaves: list[Tensor]
    result: Any  # the original's
    gradients: list[Any]


class Prober:
    """For one method. It runs on copies of class `kind`, so the CRF itself is never changed."""

    def __init__(self, crf: Any, kind: type, method: Method) -> None:
        self.kind, self.method, self.job = kind, method, method.job
        own = {name: getattr(crf, name, None) for name in method.family.parameters.split()}
        shapes = {name: tuple(x.shape) for name, x in own.items() if isinstance(x, Tensor)}
        if isinstance(matrix := next(iter(own.values())), Tensor):
            num_tags, self.places = len(matrix), ["cpu" if matrix.is_meta else matrix.device]
        else:  # flair's loss and decoder, which have no parameter to say where they compute
            num_tags = getattr(crf, "tagset_size", 0)
            self.places = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
        self.whole = Subject(num_tags, shapes, vars(crf))
        self.forms: dict[Choice, Form] = {}
        self.results: dict[Choice, Any] = {}  # of the original
        # By how near a form came to passing, why it did not.
        self.doubts = {-3: "its parameters or arguments are not those of its family"}

    def find(self) -> dict[Choice, Form]:
        """Raises `DoubtError` if there is none."""
        has_mask = "mask" in self.method.roles.values()
        for place in self.places if self.whole.num_tags else ():
            self.device = torch.empty(0, device=place).device
            plain = torch.autocast(self.device.type, enabled=False)
            # As a context, the default device would double the time of each small operation.
            on_cpu = nullcontext() if torch.empty(0).is_cpu else torch.device("cpu")
            with warnings.catch_warnings(), on_cpu, torch.inference_mode(False), plain:
                warnings.simplefilter("ignore")
                for options in self.method.choices():
                    self.options = options
                    if self._find(_MASK_DTYPES if has_mask else [None]) and has_mask:
                        self._find([None])  # With no mask, it may make one from the tags.
            if self.forms:
                return self.forms
        raise DoubtError(self.doubts[max(self.doubts)])

    def _find(self, dtypes: Sequence[torch.dtype | None]) -> bool:
        """A form is proven with the first of the masks' dtypes that the original takes."""
        for call in self.method.family.calls:
            trials = {}
            for dtype in dtypes:
                try:
                    trials[dtype] = self._run(self.whole, call, dtype, Probe())
                except DoubtError as doubt:
                    self.doubts.setdefault(-2, str(doubt))
            if trials and (form := self._proven(call, *next(iter(trials.items())))):
                for dtype, trial in trials.items():
                    if _agrees(form, trial):
                        choice = dtype, *self.options.values()
                        self.forms[choice], self.results[choice] = form, trial.result
                return True
        return False

    def _proven(self, call: Call, dtype: torch.dtype | None, first: Trial) -> Form | None:
        self.doubts[-1] = "its results are not those of its family"
        passes = partial(self._passes, dtype)
        for form in self._candidates(call, first):
            for passed, (name, probe) in enumerate(_PROBES.items()):
                if not passes(self.whole, form, probe):
                    self.doubts[passed] = f"it differs from its family on {name}"
                    break
            else:
                if not self._treats_tags_alike(dtype, form):
                    self.doubts[len(_PROBES)] = "it differs from its family on certain tags"
                    return None
                blind = (form._replace(holes=holes) for holes in Holes)
                fits = (x for x in blind if all(passes(self.whole, x, y) for y in _UNSEEN))
                return next(fits, form)
        return None

    def _treats_tags_alike(self, dtype: torch.dtype | None, form: Form) -> bool:
        passes = partial(self._passes, dtype)
        if self.job in (Job.PARTITION, Job.SUMS):  # any one gradient holds all transitions
            return passes(self.whole, form, next(_paths(form)))
        subject, small = _with_few_tags(self.whole, form, self.method)
        if subject.num_tags > _MOST_TAGS:
            raise DoubtError(
                f"its code can get at tags' ids other than by plain attributes, and checking over "
                f"{_MOST_TAGS} such tags takes too long. Use seqlabel_fast.CRF"
            )
        # The smaller copy is blind to an id past its end, so each tag is tried at full size too.
        of_tags = _paths(form, each_transition=False) if subject.num_tags < form.num_tags else ()
        is_alike = all(passes(subject, small, x) for x in _paths(small))
        return is_alike and all(passes(self.whole, form, x) for x in of_tags)

    def _candidates(self, call: Call, first: Trial) -> Iterator[Form]:
        """Those that give the first trial's values."""
        count = self.whole.num_tags
        named = itertools.product(sorted(self.method.named_tags(count)), repeat=2)
        ends = dict.fromkeys([((count - 2) % count, count - 1), *named])
        names = [x for x in self.method.family.parameters.split()[:3] if x in self.whole.shapes]
        items = first.result if type(first.result) is tuple else (first.result,)
        trials = [first._replace(result=item, gradients=[]) for item in items]
        for layout, is_transposed, pair in itertools.product(LAYOUTS, (False, True), ends):
            form = partial(Form, self.job, count, names, call, layout, is_transposed, pair)
            fitting = [[r for r in RESULTS[self.job] if _agrees(form((r,)), x)] for x in trials]
            yield from (form(results) for results in itertools.product(*fitting))

    def _passes(
        self, dtype: torch.dtype | None, subject: Subject, form: Form, probe: Probe
    ) -> bool:
        try:
            return _agrees(form, self._run(subject, form.call, dtype, probe, form.ends[0]))
        except DoubtError as doubt:  # which has a cause if the original raised
            return probe.may_raise and doubt.__cause__ is not None

    def _run(
        self, subject: Subject, call: Call, dtype: torch.dtype | None, probe: Probe, start: int = 0
    ) -> Trial:
        generator, count = torch.Generator().manual_seed(0), subject.num_tags

        def draw(shape: Sequence[int], mean: float | Tensor, deviation: float) -> Tensor:
            values = torch.randn(shape, generator=generator, dtype=torch.float32) * deviation + mean
            return values.to(self.device).requires_grad_(probe.has_gradients)

        parameters = {name: draw(x, *probe.parameters) for name, x in subject.shapes.items()}
        leaves = [*parameters.values()]
        if shape := subject.shapes.get("_constraint_mask"):
            allowed = torch.rand(shape, generator=generator) < probe.allowed
            parameters["_constraint_mask"] = allowed.to(self.device, torch.float32)
        crf: Any = object.__new__(self.kind)
        vars(crf).update(subject.attributes, **parameters, parameters=parameters.values().__iter__)

        mask = torch.tensor([[flag == "1" for flag in row] for row in probe.rows.split()])
        tags = torch.randint(count, mask.shape, generator=generator)
        if probe.paths is not None:
            tags, mask = probe.paths, torch.ones_like(probe.paths)
        mean, deviation = probe.emissions
        lead = _LEAD * one_hot(tags % count, count).float()
        emissions = draw(lead.shape, mean + lead, deviation)
        if probe.ends_in_zeros:
            emissions.detach()[:, -1] = 0
        matrix = draw((count, count), *probe.parameters)  # as an argument, it may differ
        leaves += [emissions, matrix]
        if "transitions" not in (roles := self.method.roles.values()):
            matrix = parameters.get("transitions", matrix)
        if probe.lowers_start:
            matrix[start] = matrix[:, start] = matrix[start] + 3 * FLOOR
        with torch.set_grad_enabled(probe.has_gradients):
            tags, mask = tags.to(self.device), mask.to(self.device, dtype or torch.bool)
            written = call.write(emissions, tags, mask, matrix) | self.options
            written.update(pad_tag=probe.pad_tag, mask=dtype and written.get("mask"))
            given = {role: written.get(role) for role in roles}
            inputs = _within([*parameters.values(), *given.values()], Tensor)
            before = [each.detach().clone() for each in inputs]
            try:
                with _IndexCheck() if probe.may_raise else nullcontext():
                    result = self.method.original(crf, *given.values())
                gradients = _gradients(result, leaves) if probe.has_gradients else []
            except Exception as error:
                cause = f"{type(error).__name__}: {error}".splitlines()[0]
                raise DoubtError(f"it raised on a probe on {self.device} ({cause})") from error
        if not all(map(torch.equal, inputs, before)):
            raise DoubtError("it changes its parameters or its input")
        return Trial(probe, crf, given, leaves, result, gradients)


def _paths(form: Form, each_transition: bool = True) -> Iterator[Probe]:
    """Code can compute any tag's id, so these take each start, transition and end, or each tag.

    Row i begins at tag i, and steps by 0, 1, 2 ... K, or only by 0 and 1. All scores are nearly
    equal but not zero, so that adding to one shows, and so does scaling one.
    """
    count, level = form.num_tags, (10 * _LEAD, _LEAD / 100)
    offsets = torch.arange(-1, count + 1 if each_transition else 2).clamp_min(0).cumsum(0)
    paths = (torch.arange(count).unsqueeze(1) + offsets) % count
    groups = paths.tensor_split(count if form.call.axis is None else -(-count // _SIDE))
    for rows, first in itertools.product(groups, range(0, len(offsets) - 2, _SIDE)):
        window = rows[:, first : first + _SIDE + 2]  # An overlap, as the first may be START.
        yield Probe("", level, level, form.job is not Job.DECODE, paths=window, allowed=1)


def _with_few_tags(whole: Subject, form: Form, method: Method) -> tuple[Subject, Form]:
    """Both without the tags that the code cannot name, or as they are if that cannot be had.

    Vetted code has no large constant, but could multiply a small one that a variable holds. If it
    computes an id from the number of tags or from another id, it singles out a tag of the copy too.
    """
    tags, attributes = range(whole.num_tags), dict(whole.attributes)
    tables = [x.value for x in method.settings.values() if isinstance(x.value, dict)]
    dictionary: Any = attributes.get("tag_dictionary")
    if is_flair := hasattr(dictionary, "get_item_for_index"):
        tables.append({dictionary.get_item_for_index(tag): tag for tag in tags})
    labels = [pair for table in tables for pair in table.items()]
    if method.holds_a_number or not all(type(tag) is int for _, tag in labels):
        return whole, form
    spelt = (tag for label, tag in labels if any(x in str(label) for x in method.strings))
    named = {*tags[:_EDGE], *tags[-_EDGE:], *method.named_tags(len(tags)), *spelt}
    kept, dropped = [x for x in tags if x in named], [x for x in tags if x not in named]

    def renumbered(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: renumbered(x) for key, x in value.items() if x in named or x not in tags}
        return value - bisect_left(dropped, value) if type(value) is int else value

    for scope, name, value in method.settings.values():
        if scope is None:
            attributes[name] = renumbered(value)
        elif renumbered(value) != value:  # a global, which no copy has for itself
            return whole, form
    if is_flair:
        attributes["tag_dictionary"] = SimpleNamespace(
            get_item_for_index=lambda tag: dictionary.get_item_for_index(kept[tag]),
            get_idx_for_item=lambda label: renumbered(dictionary.get_idx_for_item(label)),
        )
    shapes = {name: tuple(map(renumbered, shape)) for name, shape in whole.shapes.items()}
    ends = renumbered(form.ends[0]), renumbered(form.ends[1])
    return Subject(len(kept), shapes, attributes), form._replace(num_tags=len(kept), ends=ends)


class _IndexCheck(TorchFunctionMode):
    """Raises where a GPU would assert, after which the process could not use it again."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        takes_indices = func.__name__ in ("gather", "index_select", "scatter_")
        if takes_indices and ((kwargs["index"] if "index" in kwargs else args[2]) < 0).any():
            raise IndexError("a negative index")
        return func(*args, **kwargs)


def _agrees(form: Form, trial: Trial) -> bool:
    probe = trial.probe
    with suppress(*_MISFITS), torch.set_grad_enabled(probe.has_gradients):
        if (problem := form.pose(trial.crf, trial.given, probe.can_look)) is None:
            return probe.may_raise
        result = form.answer(problem)
        if probe.may_raise and not probe.has_gradients and {*SCORED} & {*form.results}:
            return _is_close(_within(result, float), _within(trial.result, float))  # FLOOR ties
        # Where the scores are nearly equal, rounding is slight, and so may an edit be.
        tolerance = _TOLERANCE if probe.rows else _TOLERANCE / 20
        least = 0.01 if form.job is Job.PARTITION else 1  # Only its gradients cannot cancel.
        if _is_close(result, trial.result, tolerance):
            gradients = trial.gradients and _gradients(result, trial.leaves)
            return _is_close(gradients, trial.gradients, least=least)
    return False


def _within(value: Any, kind: type) -> list[Any]:
    if isinstance(value, list | tuple):
        return [found for item in value for found in _within(item, kind)]
    return [value] if isinstance(value, kind) else []


def _gradients(result: Any, leaves: list[Tensor]) -> list[Any]:
    """Of each tensor alone, lest a large one hide another. Each number has a weight of its own."""
    zero = 0 * torch.stack([leaf.sum() for leaf in leaves]).sum()  # so that each has a gradient
    outputs = [x.flatten() for x in _within(result, Tensor) if x.is_floating_point()]
    totals = [(x * torch.arange(len(x)).cos().add(2).to(x)).sum() + zero for x in outputs]
    return [torch.autograd.grad(total, leaves, retain_graph=True) for total in totals]


def _is_close(ours: Any, theirs: Any, tolerance: float = _TOLERANCE, least: float = 1) -> bool:
    if type(ours) is not type(theirs):
        return False
    if isinstance(ours, list | tuple):
        is_close = partial(_is_close, tolerance=tolerance, least=least)
        return len(ours) == len(theirs) and all(map(is_close, ours, theirs))
    if not isinstance(ours, Tensor | float):
        return bool(ours == theirs)
    ours, theirs = (torch.as_tensor(each).detach().cpu() for each in (ours, theirs))
    if ours.shape != theirs.shape or ours.is_floating_point() != theirs.is_floating_point():
        return False
    scale = ours.abs().max().clamp_min(least) if ours.is_floating_point() else 0
    return bool((ours.double() - theirs.double()).abs().max() <= tolerance * scale)
