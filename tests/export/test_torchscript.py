"""A scripted CRF runs without this package; a traced one calls its operators at any length."""

import copy
import io
import pickle

import pytest
import torch

import seqlabel_fast as sf

from ..integration.processes import output_of
from .cases import SIZES, K, Tagger, assert_same, batch, in_layout, make_crf, troubled_batch

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*torch.jit.*:DeprecationWarning", "ignore::torch.jit.TracerWarning"
)


@pytest.fixture(autouse=True)
def _unoptimised():
    """TorchScript's optimiser takes seconds over each new shape; the slow tests run with it."""
    with torch.jit.optimized_execution(False):
        yield


def reloaded(module):
    buffer = io.BytesIO()
    torch.jit.save(module, buffer)
    return torch.jit.load(io.BytesIO(buffer.getvalue()))


@pytest.fixture(scope="module", params=[True, False], ids=["batch_first", "time_first"])
def pair(request):
    crf = make_crf(request.param)
    return crf, reloaded(torch.jit.script(crf))


def labelled(crf, *sizes):
    emissions, mask = in_layout(crf, *batch(*sizes))
    return emissions, crf.viterbi(-emissions, mask).tags, mask


@pytest.mark.parametrize("inputs", [batch(*sizes) for sizes in SIZES])
def test_scripted_decoding_is_that_of_eager(pair, inputs):
    crf, scripted = pair
    inputs = in_layout(crf, *inputs)
    assert scripted.decode(*inputs) == crf.decode(*inputs)
    assert_same(tuple(scripted.viterbi(*inputs)), tuple(crf.viterbi(*inputs)))


def test_scripted_decoding_keeps_to_the_rules_for_inf_and_nan(pair):
    crf, scripted = pair
    emissions, mask = troubled_batch()
    inputs = in_layout(crf, emissions, mask)
    assert_same(tuple(scripted.viterbi(*inputs)), tuple(crf.viterbi(*inputs)))
    inputs = in_layout(crf, emissions[::3], mask[::3])
    assert scripted.decode(*inputs) == crf.decode(*inputs)
    for rows, cause in (([0, 1], "scores -inf"), ([0, 2], "NaN")):
        with pytest.raises(torch.jit.Error, match=f"cannot decode sequence 1: .*{cause}"):
            scripted.decode(*in_layout(crf, emissions[rows], mask[rows]))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32], ids=str)
def test_a_scripted_crf_refuses_an_additive_mask(pair, dtype):
    crf, scripted = pair
    emissions, mask = in_layout(crf, *batch())
    assert scripted.decode(emissions, mask.to(dtype)) == crf.decode(emissions, mask)
    with pytest.raises(torch.jit.Error, match="pass `mask == 0`"):
        scripted.viterbi(emissions, mask.to(dtype) - 1)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
def test_scripted_likelihood_and_gradients_are_those_of_eager(pair, reduction):
    emissions, tags, mask = labelled(pair[0], 6, 9)
    emissions.requires_grad_()
    results = []
    for module in pair:
        value = module(emissions, tags, mask, reduction)
        results.append(
            [value, *torch.autograd.grad(value.sum(), [emissions, *module.parameters()])]
        )
    assert_same(*results)


def test_scripted_likelihood_keeps_to_the_rules_for_inf_nan_and_ignored_tags(pair):
    crf, scripted = pair
    tags = torch.zeros(4, 6, dtype=torch.long)
    tags[3, ::2] = -100
    inputs = (*in_layout(crf, troubled_batch()[0], tags), None, "none")
    assert_same(scripted(*inputs), crf(*inputs))


@pytest.mark.parametrize("sizes", [(0, 3), (3, 0)], ids=str)
def test_a_scripted_crf_takes_empty_input(pair, sizes):
    crf, scripted = pair
    emissions, tags = torch.zeros(*sizes, K), torch.zeros(sizes, dtype=torch.long)
    assert scripted.decode(emissions) == crf.decode(emissions)
    assert_same(scripted(emissions, tags, None, "none"), crf(emissions, tags, None, "none"))


@pytest.mark.parametrize(
    ("shape", "tag", "reduction", "message"),
    [
        ((2, 3), 0, "sum", "emissions must have dimension of 3, got 2"),
        ((2, 3, 4), 0, "sum", "expected last dimension of emissions is 5, got 4"),
        ((3, 2, K), 0, "sum", "the first two dimensions of emissions and tags must match"),
        (
            (2, 3, K),
            K,
            "sum",
            r"Target 5 is out of bounds. It is the tag at sequence 0, position 0",
        ),
        ((2, 3, K), 0, "max", "invalid reduction: max"),
    ],
)
def test_a_scripted_crf_refuses_bad_input(pair, shape, tag, reduction, message):
    with pytest.raises(torch.jit.Error, match=message):
        pair[1](torch.zeros(shape), torch.full((2, 3), tag), None, reduction)


def test_decode_only_constraints_leave_a_scripted_likelihood_free():
    crf = make_crf(decode_only=True)
    scripted, (emissions, mask) = torch.jit.script(crf), batch(6, 9)
    tags = torch.full(mask.shape, 2)
    assert scripted(emissions, tags, mask).isfinite()
    assert_same(scripted(emissions, tags, mask), crf(emissions, tags, mask))
    assert scripted.decode(emissions, mask) == crf.decode(emissions, mask)


@pytest.mark.parametrize("constraints", [None, sf.Constraints(torch.eye(K))], ids=["none", "own"])
def test_a_script_takes_the_constraints_of_the_moment(constraints):
    crf = make_crf()
    crf.constraints = constraints
    crf = pickle.loads(pickle.dumps(copy.deepcopy(crf)))
    assert torch.jit.script(crf).decode(*batch(6, 9)) == crf.decode(*batch(6, 9))


class Decoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.crf = make_crf()

    def forward(self, emissions, mask):
        return self.crf.decode(emissions, mask=mask)


def test_scripting_a_model_leaves_the_eager_one_as_it_was():
    model = Decoder()
    crf = model.crf
    assert torch.jit.script(model)(*batch()) == model(*batch())
    assert model.crf is crf
    assert list(crf.state_dict()) == ["start_transitions", "end_transitions", "transitions"]


@pytest.mark.slow
def test_a_saved_script_runs_without_this_package(tmp_path):
    torch.jit.script(Decoder()).save(tmp_path / "decoder.pt")
    torch.save(batch(6, 9), tmp_path / "inputs.pt")
    code = """
        import sys
        import torch

        decoder = torch.jit.load("decoder.pt")
        for _ in range(4):  # the optimiser steps in after the first calls
            paths = decoder(*torch.load("inputs.pt"))
        print(str(paths).replace(" ", ""), "seqlabel_fast" in sys.modules)
    """
    expected = str(Decoder()(*batch(6, 9))).replace(" ", "")
    assert " ".join(output_of(code, tmp_path)) == f"{expected} False"


@pytest.mark.parametrize("batch_first", [True, False])
def test_a_trace_of_viterbi_or_the_likelihood_holds_at_any_shape(batch_first):
    crf = make_crf(batch_first)
    viterbi = reloaded(torch.jit.trace(Tagger(crf), in_layout(crf, *batch())))
    likelihood = reloaded(torch.jit.trace(crf, labelled(crf)))
    for sizes in SIZES:
        emissions, tags, mask = labelled(crf, *sizes)
        assert_same(tuple(viterbi(emissions, mask)), tuple(crf.viterbi(emissions, mask)))
        assert_same(likelihood(emissions, tags, mask), crf(emissions, tags, mask))


class TensorDecoder(Decoder):
    """With pytorch-crf, a trace of this returns the example's tags for every input."""

    def forward(self, emissions, mask):
        return torch.tensor(self.crf.decode(emissions, mask)[0])


def test_a_trace_never_freezes_the_tags_of_decode():
    with pytest.raises(RuntimeError, match="Call viterbi instead"):
        torch.jit.trace(TensorDecoder(), batch())


def test_compile_breaks_the_graph_at_decode():
    model = Decoder()
    compiled = torch.compile(model, backend="eager")
    for sizes in [(3, 5), (6, 9)]:
        assert compiled(*batch(*sizes)) == model(*batch(*sizes))
