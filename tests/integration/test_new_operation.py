"""An operation unlike the package's own gets its schema, fake kernel and autograd from its fields.

It has two differentiable outputs, an optional input, and no kernel on a device that has none.
"""

from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch
from torch import Tensor
from torch.autograd import gradcheck, gradgradcheck

import seqlabel_fast as sf
from seqlabel_fast._ops import Operation, register, run
from seqlabel_fast._ops.table import ALL, NONE, TABLE, Row

launches = []


@pytest.fixture(autouse=True)
def _in_the_table(monkeypatch):
    monkeypatch.setitem(TABLE, "waves", Row(ALL, ALL, NONE))


class Inputs(NamedTuple):
    angles: Tensor
    phases: Tensor | None


@register("seqlabel_fast_tests::waves")
@dataclass
class Waves(Operation):
    inputs: Inputs
    height: float

    outputs = ("sines", "is_positive", "cosines")
    differentiable_outputs = kept_outputs = ("sines", "cosines")
    differentiable_inputs = ("angles", "phases")

    def allocate(self):
        empty = self.inputs.angles.new_empty
        return tuple(
            empty(self.inputs.angles.shape, dtype=dtype) for dtype in (None, torch.bool, None)
        )

    def launch(self, kernels, outputs):
        launches.append("forward")
        for output, value in zip(outputs, self.reference(), strict=True):
            output.copy_(value)

    def allocate_gradients(self):
        return torch.empty_like(self.inputs.angles), torch.empty_like(self.inputs.angles)

    def launch_backward(self, kernels, gradients, of_sines, of_cosines, sines, cosines):
        launches.append("backward")
        terms = [u * x for u, x in ((of_sines, cosines), (of_cosines, -sines)) if u is not None]
        for gradient in filter(torch.is_tensor, gradients):
            gradient.copy_(sum(terms))

    def reference(self):
        angles = (
            self.inputs.angles
            if self.inputs.phases is None
            else self.inputs.angles + self.inputs.phases
        )
        return self.height * angles.sin(), angles > 0, self.height * angles.cos()


def waves(angles, phases=None):
    sines, _, cosines = run(Waves(Inputs(angles, phases), 2.0))
    return sines, cosines


def inputs(count):
    return [torch.linspace(-1, 2 + i, 3).double().requires_grad_() for i in range(count)]


def test_both_schemas_follow_from_the_fields():
    arguments = "Tensor angles, Tensor? phases, float height"
    assert str(Waves.operator._schema).endswith(f"({arguments}) -> (Tensor, Tensor, Tensor)")
    assert str(Waves.backward.operator._schema).endswith(
        "_backward(Tensor? upstream_sines, Tensor? upstream_cosines, Tensor sines, Tensor cosines, "
        f"{arguments}) -> (Tensor, Tensor)"
    )


@pytest.mark.parametrize("count", [1, 2])
def test_every_output_is_differentiable_in_every_mode(count):
    assert gradcheck(waves, inputs(count), check_forward_ad=True)
    assert gradgradcheck(waves, inputs(count))


@pytest.mark.parametrize("name", [sf.backend(), "fallback"])
@pytest.mark.parametrize("compiles", [False, True])
def test_the_kernels_run_only_where_the_device_has_some(name, compiles):
    call = torch.compile(waves, backend="aot_eager", fullgraph=True) if compiles else waves
    [angles] = inputs(1)
    launches.clear()
    with sf.use_backend(name):
        call(angles)[1].sum().backward()
    torch.testing.assert_close(angles.grad, -2 * angles.detach().sin())
    assert launches == ([] if name in ("fallback", "reference") else ["forward", "backward"])


def test_options_before_tensors_are_refused():
    with pytest.raises(TypeError, match="tensors before its options"):

        @register("seqlabel_fast_tests::muddled")
        @dataclass
        class Muddled(Operation):
            inputs: Inputs
            height: float
            weights: Tensor
