"""The registered operators, each with arguments that the package really passes it."""

from functools import cache

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import seqlabel_fast as sf

from .heads import CALLS, WITH_MOVES, Head, batch, run

FORWARD = ["cross_entropy", "crf_loss", "crf_partial_loss", "crf_log_partition", "crf_marginals"]
FORWARD += ["crf_entropy", "crf_conditionals", "crf_viterbi", "crf_topk"]
FORWARD += ["crf_score", "crf_kl_divergence"]
OPERATORS = [*FORWARD, "crf_sample", *(f"{name}_backward" for name in FORWARD)]
OPERATORS += ["crf_pair_marginals", "crf_pair_marginals_backward"]
# Only torch.compile calls these, in place of the first with a reduction.
WITH_GRADIENTS = {name: f"{name}_with_gradients" for name in ("crf_loss", "crf_partial_loss")}
FORWARD += WITH_GRADIENTS.values()
OPERATORS += WITH_GRADIENTS.values()
# A graph meets these only in the backward pass of an eager call.
OPERATORS += ["crf_spans", "crf_spans_backward"]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if operator.namespace == "seqlabel_fast":
            self.calls.setdefault(operator.overloadpacket.__name__, []).append(arguments)
        return operator(*arguments, **(keywords or {}))


@cache
def recorded_calls():
    with sf.use_backend(sf.available_backends()[0]), Recorder() as recorder:
        run(Head(*CALLS, *WITH_MOVES), *batch())
        for plain, name in WITH_GRADIENTS.items():
            for arguments in recorder.calls[plain]:
                operator_named(name)(*("mean" if isinstance(x, str) else x for x in arguments))
        [(emissions, *others)] = recorder.calls["crf_conditionals"]
        leaf = emissions.detach().requires_grad_()
        spans = operator_named("crf_spans")(leaf, *others, Head().spans)
        torch.autograd.grad(spans.sum(), leaf)
    return recorder.calls


def operator_named(name):
    return getattr(torch.ops.seqlabel_fast, name).default


def examples_of(name):
    """Fresh copies of the arguments of each recorded call, by their names in the schema."""
    names = [argument.name for argument in operator_named(name)._schema.arguments]
    return [
        {
            name: value.detach().clone() if torch.is_tensor(value) else value
            for name, value in zip(names, arguments, strict=True)
        }
        for arguments in recorded_calls()[name]
    ]
