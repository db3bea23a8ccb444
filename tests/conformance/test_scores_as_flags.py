"""Scores given as a mask or as candidates raise or, where looking would need a wait, give NaN."""

import pytest
import torch

import seqlabel_fast as sf
from seqlabel_fast import _inputs

from .problems import IGNORED, SMALL, seeded
from .queries import QUERIES, ask, assert_identical, differentiate

LOWS = [-10_000, -10_000.0, -torch.inf, torch.nan]
SOFT = {
    "probabilities": (lambda x: x.softmax(2), "fractions"),
    "scores": (lambda x: x.abs() + 1, "fractions"),
    "logarithms": (lambda x: x.log_softmax(2), "negative"),
}


@pytest.fixture
def raises(backend, monkeypatch):
    """The emulator's tensors are the host's, so it is told that looking at them costs a wait."""
    if backend.name == "emulated":
        monkeypatch.setattr(_inputs, "_can_look", lambda _: _inputs.checks_before_launch())
    return backend.raises_on_bad_tags


def padded():
    """Sequence 0 has no padding, so an additive mask is all zeros there."""
    problem = seeded(3, 5, SMALL, mask="full", junk=False).edit("mask", ([1, 2], 4), False)
    return problem.edit("tags", ~problem.mask, IGNORED).but(spans=[(0, 0, 2), (1, 1, 4)])


def additive(problem, low=-10_000.0):
    return problem.but(mask=torch.where(problem.mask, 0, low))


@pytest.mark.parametrize(
    ("query", "low"), [*((query, -1e4) for query in QUERIES), *(("loss", low) for low in LOWS)]
)
def test_an_additive_mask_gives_no_result(backend, raises, query, low):
    problem = additive(padded(), low).to(backend.device)
    if raises:
        with pytest.raises(ValueError, match="pass `mask == 0`"):
            ask(query, problem)
    elif query == "sample":
        assert (ask(query, problem).tags == IGNORED).all()
    else:
        assert ask(query, problem).value.isnan().all()


def test_an_additive_mask_without_padding_gives_no_loss(backend, raises):
    problem = seeded(3, 5, SMALL, mask="full")
    problem = problem.but(mask=(1 - problem.mask.float()) * -10_000).to(backend.device)
    if raises:
        with pytest.raises(ValueError, match="pass `mask == 0`"):
            ask("loss", problem)
    else:
        assert ask("loss", problem).value.isnan().all()


def test_decode_raises_for_an_additive_mask_everywhere(backend, raises):
    problem = additive(padded()).to(backend.device)
    with pytest.raises(ValueError, match="mask has negative entries"):
        sf.functional.crf_decode(problem.emissions, problem.transitions, mask=problem.mask)


@pytest.mark.parametrize(("soften", "cause"), SOFT.values(), ids=SOFT)
def test_soft_candidates_give_no_loss(backend, raises, soften, cause):
    problem = padded().but(candidates=soften(padded().emissions)).to(backend.device)
    if raises:
        with pytest.raises(ValueError, match=f"candidates has .*{cause}"):
            ask("partial_loss", problem)
    else:
        assert ask("partial_loss", problem).value.isnan().all()


@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_an_additive_mask_gives_no_cross_entropy(backend, raises, reduction):
    problem = additive(padded()).to(backend.device)
    inputs = problem.emissions, problem.tags, problem.mask
    if raises:
        with pytest.raises(ValueError, match="pass `mask == 0`"):
            sf.masked_cross_entropy(*inputs, reduction=reduction)
    else:
        assert sf.masked_cross_entropy(*inputs, reduction=reduction).isnan().all()


def test_the_switch_makes_every_backend_raise(backend, raises, checked_tags):
    with pytest.raises(ValueError, match="pass `mask == 0`"):
        ask("loss", additive(padded()).to(backend.device))


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("true", [1, 7])
def test_flags_of_any_dtype_and_size_change_no_bit(backend, raises, dtype, true):
    problem = padded().to(backend.device)
    recoded = problem.map(lambda tensor: tensor.to(dtype) * true, "mask", "candidates")
    assert_identical(differentiate("partial_loss", recoded), differentiate("partial_loss", problem))


def test_the_cross_entropy_and_violations_refuse_an_additive_mask():
    problem = additive(padded())
    with pytest.raises(ValueError, match="pass `mask == 0`"):
        sf.masked_cross_entropy(problem.emissions, problem.tags, problem.mask)
    with pytest.raises(ValueError, match="pass `mask == 0`"):
        sf.Constraints(torch.eye(SMALL)).violations(problem.tags, problem.mask)


class Likelihood(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.crf = sf.CRF(SMALL, batch_first=True)

    def forward(self, emissions, tags, mask):
        return self.crf(emissions, tags, mask, "none")


CAPTURES = {
    "compile": lambda model, _: torch.compile(model, fullgraph=True, backend="eager"),
    "export": lambda model, inputs: torch.export.export(model, inputs).module(),
    "trace": torch.jit.trace,
    "vmap": lambda model, _: lambda *inputs: torch.vmap(model)(*(x[None] for x in inputs))[0],
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("capture", CAPTURES)
def test_a_graph_gives_nan_for_an_additive_mask(capture):
    model, problem = Likelihood(), padded()
    inputs = problem.emissions, problem.tags, problem.mask.float()
    captured = CAPTURES[capture](model, inputs)
    torch.testing.assert_close(captured(*inputs), model(*inputs))
    assert captured(*inputs[:2], additive(problem).mask).isnan().all()
