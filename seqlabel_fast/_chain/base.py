"""What the CRF's operations share: gradients, the rule for `vmap`, and second derivatives."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._inputs import checks_before_launch, counted_positions, find_bad_tags
from .._ops import (
    VARYING,
    Backward,
    Derivatives,
    Form,
    Gradients,
    Operation,
    Way,
    as_tuple,
    composed,
    kernels_for,
    row_for,
)
from . import fallback
from .chain import Chain, counted_in, dtype_of, edge_places
from .reference import divisor_of

Named = dict[str, Any]

_ONE_FOR_ALL = ("start", "end", "allowed", "weight")  # no kernel takes these for each sequence
_MATRICES = ("transitions", "pair_gains")
# In float64, a central difference over this step errs by 1e-8 to 1e-7 of its largest entry.
_STEP = 2.0**-20


def _fold(form: Form, named: Named, mapped: Named, size: int) -> Gradients | None:
    """One call, in which the sequences of all the examples make up the batch."""
    forward, is_backward = _forward(form, named), "upstream" in named
    *_, batch_size, length, num_tags = (named | mapped)["emissions"].shape
    if not size * batch_size * length or any(name.endswith(_ONE_FOR_ALL) for name in mapped):
        return None
    # Matrices, or their gradients, for each example need a kernel for varying transitions.
    if is_backward or any(name.endswith(_MATRICES) for name in mapped):
        row = forward.row().removesuffix(VARYING) + VARYING
        if isinstance(kernels_for(named["emissions"], row), Way):
            return None

    # Each tensor's axis of examples joins its axis of sequences.
    axis, reduction, folded, shapes = forward.batch_axis, forward.reduction, dict(named), {}
    for name, x in named.items():
        if x is None or name.endswith(_ONE_FOR_ALL):
            continue
        each = mapped[name] if name in mapped else x.expand(size, *x.shape)
        if not name.endswith(_MATRICES):
            own = 0 if name in Chain._fields else axis
            each = each.movedim(0, own) if own else each
            folded[name] = each.flatten(own, own + 1) if each.dim() > 1 else each
        elif name in mapped or x.dim() == 4 or (is_backward and name != "pair_gains"):
            shapes[name] = (size, 1, 1, *each.shape[1:]) if each.dim() == 3 else each.shape
            folded[name] = each.view(shapes[name]).expand(-1, batch_size, -1, -1, -1).flatten(0, 1)

    by = None
    if reduction != "none":  # it is reduced here, for each example apart
        form = Form(form.kind, tuple(["none" if x == reduction else x for x in form.options]))
        if "mean" in reduction:
            weights = _forward(form, folded).weights().view(size, batch_size, length)
            by = divisor_of(weights, reduction, forward.dtype())
        if is_backward:
            shares = folded["upstream"] if by is None else folded["upstream"] / by
            folded["upstream"] = shares.unsqueeze(1).expand(size, batch_size).flatten()
    outputs = [*form.apply([*folded.values()])]
    if not is_backward and reduction != "none":
        totals = outputs[0].view(size, batch_size).sum(1)
        return (totals if by is None else totals / by,)
    if not is_backward:
        return tuple(x.unflatten(axis, (size, batch_size)).movedim(axis, 0) for x in outputs)

    gradients, places = [], edge_places(_forward(form, folded).counted(), num_tags)
    for name in [name for name in shapes if name.endswith("transitions")]:
        emissions, matrices, _, _, *outputs = outputs
        # The gradients of the start and the end are also among the rows of the emissions'.
        edges = emissions.gather(1, places).view(size, batch_size, 2, num_tags).sum(1)
        matrices = matrices.view(size, batch_size, *matrices.shape[1:]).sum_to_size(shapes[name])
        own = mapped[name].shape[1:] if name in mapped else named[name].shape
        emissions = emissions.view(size, batch_size, length, num_tags)
        gradients += [emissions, matrices.view(size, *own), *edges.unbind(1)]
    return tuple(gradients)


def _forward(form: Form, named: Named) -> Any:
    call = form.of([*named.values()])
    return getattr(call, "forward", call)


@dataclass
class ChainOperation(Operation):
    chain: Chain

    differentiable_inputs: ClassVar[tuple[str, ...]] = ("emissions", "transitions", "start", "end")
    batch_axis = 0  # of the outputs, and of the tensors beside the chain
    reduction = "none"
    fallback = fallback.KERNELS
    fold = staticmethod(_fold)

    def row(self) -> str:
        return row_for(self.name, self.chain.transitions)

    def dtype(self) -> torch.dtype:
        return dtype_of(self.chain)

    def counted(self) -> Tensor:
        """Where the operation is given tags, they may drop positions too."""
        tags = getattr(self, "tags", None)
        return counted_in(self.chain) if tags is None else counted_positions(tags, self.chain.mask)

    def checked(self, tags: Tensor) -> Tensor:
        if checks_before_launch():
            find_bad_tags(tags, self.counted(), self.chain.emissions.shape[2])
        return tags

    def allocate_gradients(self) -> Gradients:
        emissions = self.like_emissions()
        empty, num_tags = emissions.new_empty, emissions.shape[2]
        return emissions, empty(*self.chain.transitions.shape), empty(num_tags), empty(num_tags)

    def like_emissions(self) -> Tensor:
        """Empty, with tags innermost, and time-first in memory if the emissions are."""
        emissions, dtype = self.chain.emissions, self.dtype()
        batch_size, length, num_tags = shape = emissions.shape
        batch_stride, time_stride, _ = emissions.stride()
        if batch_stride < time_stride:
            strides = (num_tags, batch_size * num_tags, 1)
            return emissions.new_empty_strided(shape, strides, dtype=dtype)
        # Here and elsewhere, sizes go one by one: torch takes twice as long to parse a tuple.
        return emissions.new_empty(batch_size, length, num_tags, dtype=dtype)

    def second_derivatives(self, backward: Backward, direction: Gradients) -> Derivatives | None:
        """As central differences of the float64 kernels, which err less than float32 would.

        Float64 input is left to the reference, which also keeps differences from nesting.
        """
        if self.dtype() is torch.float64:
            return None
        size = torch.cat([x.detach().flatten() for x in direction]).abs().nan_to_num(0, 0).max()
        step = _STEP / size.double().where(size != 0, 1)
        # Cast once, so that in a further derivative the two sides cancel before any rounding.
        wide = backward.rebuild(tuple(map(_widened, backward.arguments())))
        arguments, changes = wide.forward.arguments(), [step * x.double() for x in direction]

        def moved(by: Any) -> Any:
            each = zip(arguments, changes, strict=False)
            scores = [x if x is None else x.where(x == -torch.inf, by(x, v)) for x, v in each]
            return self.rebuild((*scores, *arguments[len(scores) :]))

        def slope() -> Tensor:
            high, low = (as_tuple(composed(side))[0] for side in sides)
            return (high - low).where(~high.isinf(), 0) / (2 * step)

        sides = moved(torch.add), moved(torch.sub)
        above, below = (composed(replace(wide, forward=side)) for side in sides)
        return slope, tuple((x - y) / (2 * step) for x, y in zip(above, below, strict=True))


def _widened(x: Any) -> Any:
    return x.double() if isinstance(x, Tensor) and x.is_floating_point() else x
