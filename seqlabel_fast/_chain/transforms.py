"""The kernels under `torch.func.grad` and `vmap`, and in a backward pass that keeps its graph.

There an operation and its `Backward` are nodes of one kind, so each derivative is again a node. The
reference runs only once a derivative is asked for that has no kernel.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .._inputs import Chain, edge_places
from .._ops import VARYING, Backward, Outputs, Way, as_tuple, pull_back, route, takes_nodes
from .._torch import (
    Tensors,
    any_requires_grad,
    beneath_grad,
    direct_apply,
    is_symbolic_zero,
    is_transformed,
    through_transforms,
)

Named = dict[str, Tensor]

_ONE_FOR_ALL = ("start", "end", "allowed", "weight")  # no kernel takes these for each sequence
_MATRICES = ("transitions", "pair_gains")


@dataclass
class Form:
    """A call less its tensors, which each transform unwraps in turn."""

    kind: Any
    options: tuple[Any, ...]
    names: tuple[str, ...]  # of the tensors that are not None; only a `Backward` has "upstream"

    def forward(self, named: Named) -> Any:
        signature = self.kind.signature
        return signature.rebuild((*map(named.get, signature.tensor_names), *self.options))

    def kept(self, named: Named) -> Tensors:
        return tuple(named[name] for name in self.kind.kept_outputs)

    def call(self, named: Named) -> Any:
        if "upstream" in named:
            return Backward((named["upstream"],), self.kept(named), self.forward(named))
        return self.forward(named)

    def name(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.names, values, strict=False))

    def apply(self, tensors: Sequence[Tensor]) -> Tensors:
        return through_transforms(tensors, self.record, self.batched)

    def record(self, *tensors: Tensor) -> Tensors:
        is_tracked = is_transformed() or any_requires_grad(*tensors)
        return _record(self, *tensors) if is_tracked else self.compute(tensors)

    def compute(self, tensors: Tensors) -> Tensors:
        call = self.call(self.name(tensors))
        way = route(tensors, call.row())
        is_plain = not (isinstance(way, Way) or any(map(is_symbolic_zero, tensors)))
        return as_tuple(call.compute(way) if is_plain else call.reference())

    def batched(self, tensors: Sequence[Tensor], axes: Sequence[int | None], size: int) -> Tensors:
        """The rule for `vmap`: one call if the kernels can take that, else one for each example."""
        named = self.name(tensors)
        each = self.name(axes).items()
        mapped = {name: named[name].movedim(axis, 0) for name, axis in each if axis is not None}
        if _can_fold(self, named, mapped):
            return _folded(self, named, mapped, size)
        examples = (named | {name: x[i] for name, x in mapped.items()} for i in range(size))
        outputs = [self.apply([*example.values()]) for example in examples]
        return tuple(map(torch.stack, zip(*outputs, strict=True)))


def composed(call: Any) -> Outputs:
    """The outputs of an operation or its `Backward`, from which any derivative can go on."""
    forward = call.forward if isinstance(call, Backward) else call
    names = ("upstream", *forward.kept_outputs) if forward is not call else ()
    names, arguments = names + forward.signature.tensor_names, call.arguments()
    named = {name: x for name, x in zip(names, arguments, strict=False) if x is not None}
    if not takes_nodes([*named.values()], call.row()):
        return call.reference()
    outputs = Form(type(forward), arguments[len(names) :], (*named,)).apply([*named.values()])
    return outputs if len(outputs) > 1 else outputs[0]


class Node(Function):
    @staticmethod
    def forward(ctx: Any, form: Form, *tensors: Tensor) -> Tensors:
        outputs = beneath_grad(form.apply, tensors) if is_transformed() else form.compute(tensors)
        kept = () if "upstream" in form.names else form.kind.sort_outputs(ctx, outputs)
        ctx.form = form
        ctx.save_for_backward(*(x.clone() if x.is_inference() else x for x in tensors), *kept)
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstreams: Tensor) -> tuple[Tensor | None, ...]:
        form, saved = ctx.form, ctx.saved_tensors
        named, kept = form.name(saved), saved[len(form.names) :]
        needed = [name for name, is_so in form.name(ctx.needs_input_grad[1:]).items() if is_so]
        forward, scores = form.forward(named), form.kind.differentiable_inputs
        if "upstream" not in named and {*needed} <= {*scores}:
            backward = Backward(forward.select_differentiable(upstreams), kept, forward)
            found = dict(zip(scores, composed(backward), strict=True))
        elif "upstream" in named and forward.has_second_derivative():
            direction = Chain._make((*upstreams, None, forward.chain.mask))
            found = dict(zip(scores, forward.curvature(named["upstream"], direction), strict=True))
            if "upstream" in needed:
                found["upstream"] = forward.slope(direction, *form.kept(named))
        else:
            found = pull_back(
                lambda changed: form.call(named | changed).reference_to_differentiate(*kept),
                {name: named[name] for name in needed},
                upstreams if "upstream" in named else forward.select_differentiable(upstreams),
            )
        return None, *(found.get(name) if name in needed else None for name in form.names)


_record = direct_apply(Node)


def _can_fold(form: Form, named: Named, mapped: Named) -> bool:
    """Matrices, or their gradients, for each example need a kernel for varying transitions."""
    forward = form.forward(named)
    is_reduced = getattr(forward, "reduction", "none") != "none"
    is_empty = not named["emissions"].numel()
    if is_reduced or is_empty or any(name.endswith(_ONE_FOR_ALL) for name in mapped):
        return False
    if "upstream" in named or any(name.endswith(_MATRICES) for name in mapped):
        return takes_nodes([named["emissions"]], forward.row().removesuffix(VARYING) + VARYING)
    return True


def _folded(form: Form, named: Named, mapped: Named, size: int) -> Tensors:
    """One call, in which the sequences of all the examples make up the batch."""
    each = {
        name: mapped[name] if name in mapped else x.expand(size, *x.shape)
        for name, x in named.items()
        if not name.endswith(_ONE_FOR_ALL)
    }
    batch_size, axis, folded = each["emissions"].shape[1], form.kind.batch_axis, {}
    for name, x in each.items():
        if name.endswith(_MATRICES):
            if name in mapped or x.dim() == 5 or ("upstream" in named and name != "pair_gains"):
                x = x if x.dim() == 5 else x[:, None, None]
                folded[name] = x.expand(-1, batch_size, -1, -1, -1).flatten(0, 1)
        else:
            own = 0 if name in Chain._fields else axis
            folded[name] = x.movedim(0, own).flatten(own, own + 1)
    outputs = [*form.apply([*(named | folded).values()])]
    if "upstream" not in named:
        return tuple(x.unflatten(axis, (size, batch_size)).movedim(axis, 0) for x in outputs)
    counted = form.forward(named | folded).counted()
    gradients: list[Tensor] = []
    for side in [name.removesuffix("emissions") for name in named if name.endswith("emissions")]:
        emissions, moves, _, _, *outputs = outputs
        # The gradients of the start and the end are also among the rows of the emissions'.
        edges = emissions.gather(1, edge_places(counted, emissions.shape[2]))
        emissions, moves, edges = (x.unflatten(0, (size, -1)) for x in (emissions, moves, edges))
        shape = each[side + "transitions"].shape
        moves = moves.sum_to_size(shape) if len(shape) == 5 else moves.sum((1, 2))
        gradients += emissions, moves, *edges.sum(1).unbind(1)
    return tuple(gradients)
