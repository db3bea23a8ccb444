"""Imports the package while a name of PyTorch is hidden, in a forked process for each name.

The name returns after the import, since a release that renames a thing still has it.
"""

import multiprocessing
import pickle
import sys
import threading
import warnings
from pathlib import Path
from pkgutil import resolve_name

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_map_only


class Gone:
    def __get__(self, instance, owner):
        raise AttributeError("this name has gone")


class Marginals(torch.nn.Module):
    def __init__(self, crf):
        super().__init__()
        self.crf = crf

    def forward(self, emissions):
        return self.crf.marginals(emissions).square()


def import_without(name):
    place, _, last = name.rpartition(".")
    holder = resolve_name(place)
    value = getattr(holder, last)
    if isinstance(holder, type):  # which may inherit it
        setattr(holder, last, Gone())
    else:
        delattr(holder, last)
    import seqlabel_fast._ops  # noqa: F401

    setattr(holder, last, value)


def results():
    """A call by each route that a private name serves."""
    import seqlabel_fast as sf

    torch.manual_seed(0)
    crf, layer = sf.CRF(3, batch_first=True), sf.LSTM(3, 3, batch_first=True)
    emissions, tags = torch.randn(2, 3, 3, requires_grad=True), torch.randint(3, (2, 3))
    other = torch.randn(2, 3, 3, requires_grad=True)

    def loss(scores):
        partial = crf.partial_loss(scores, torch.arange(3) <= tags[..., None])
        return partial + sf.cross_entropy(scores.flatten(0, 1), tags.flatten())

    def gradient(scores):
        return torch.autograd.grad(crf.pair_marginals(scores).square().sum(), scores)[0]

    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(loss(forward_ad.make_dual(emissions, other))).tangent
    return {
        "tangent": tangent,
        "gradients": torch.autograd.grad(loss(layer(emissions)[0]), [emissions, *crf.parameters()]),
        "decode": crf.decode(emissions),
        "transform": torch.func.grad(loss)(emissions),
        "batched upstream": torch.autograd.grad(
            crf.log_partition(emissions), emissions, torch.eye(2), is_grads_batched=True
        ),
        "zero upstream": torch.autograd.grad(loss(emissions).sgn(), emissions),
        "compiled": torch.compile(sf.cross_entropy, backend="eager", fullgraph=True)(other, tags),
        "graph": make_fx(gradient)(other)(emissions),
        "early graph": make_fx(Marginals(crf), pre_dispatch=True)(other)(emissions),
        "trace": torch.jit.trace(Marginals(crf), other[:, :2], check_trace=False)(emissions),
    }


def outcome(name):
    """The results and the package's warnings, or the error."""
    threading.Thread(target=threading.Event().wait, daemon=True).start()  # see `direct_apply`
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", RuntimeWarning)
        try:
            if name:
                import_without(name)
            found = tree_map_only(torch.Tensor, torch.detach, results())
            return pickle.dumps((found, [str(warning.message) for warning in caught]))
        except Exception as error:
            return pickle.dumps((repr(error), []))


def main(names, path):
    # PyTorch's own first-use costs, paid once for all the processes.
    torch.func.jvp(torch.sin, (torch.ones(1),), (torch.ones(1),))
    torch.func.grad(torch.sum)(torch.ones(1))
    torch.compile(lambda x: x.sin(), backend="eager")(torch.ones(1))
    make_fx(lambda x: x.sin())(torch.ones(1))
    assert "seqlabel_fast._torch" not in sys.modules
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        outcomes = pool.map(outcome, names, chunksize=1)
    found = dict(zip(names, map(pickle.loads, outcomes), strict=True))
    Path(path).write_bytes(pickle.dumps(found))
