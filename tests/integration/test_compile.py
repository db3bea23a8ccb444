"""Every call that returns tensors compiles into one graph, which serves every length."""

import pytest
import torch
from torch._dynamo.testing import AotEagerAndRecordGraphs, CompileCounterWithBackend

import seqlabel_fast as sf

from .heads import CALLS, DIFFERENTIABLE, REPEATABLE, Head, assert_as_eager, batch, run, total


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    "names",
    [["loss", "viterbi", "cross_entropy"], pytest.param(CALLS, marks=pytest.mark.slow)],
    ids=["main_calls", "all_calls"],
)
def test_one_graph_serves_every_length_batch_size_and_backend(names):
    head = Head(*names)
    compiled = torch.compile(head, backend="aot_eager", fullgraph=True, dynamic=True)
    run(compiled, *batch(6, 7))  # sizes unlike any other, which the compiler would tie to them
    for name in (sf.backend(), "fallback", "reference"):
        with sf.use_backend(name), torch.compiler.set_stance("fail_on_recompile"):
            for sizes in [(3, 5), (3, 9), (6, 2), (4, 4)]:
                torch.testing.assert_close(run(compiled, *batch(*sizes)), run(head, *batch(*sizes)))


@pytest.mark.parametrize("name", ["loss", "partial_loss"])
def test_a_compiled_loss_runs_its_recursions_once(name):
    emissions, tags, mask = batch()
    crf, graphs = Head().crf, AotEagerAndRecordGraphs()
    gold = tags if name == "loss" else tags[..., None] <= torch.arange(emissions.shape[2])

    def loss(emissions):
        return 3 * getattr(crf, name)(emissions, gold, mask, reduction="sum")

    actual, expected = (
        torch.autograd.grad(function(emissions), [emissions, *crf.parameters()])
        for function in (torch.compile(loss, backend=graphs, fullgraph=True), loss)
    )
    torch.testing.assert_close(actual, expected)
    assert f"crf_{name}_with_gradients" in graphs.fw_graphs[0].code
    assert "seqlabel_fast" not in graphs.bw_graphs[0].code


def test_a_time_first_crf_stops_recompiling_after_the_second_length():
    counter = CompileCounterWithBackend("aot_eager")
    head = Head("loss", "viterbi_tags", "marginals", batch_first=False)
    compiled = torch.compile(head, backend=counter, fullgraph=True)
    for length in (7, 9, 2, 3, 12):
        inputs = [tensor.transpose(0, 1).contiguous() for tensor in batch(6, length)]
        inputs[0] = inputs[0].detach().requires_grad_()
        torch.testing.assert_close(run(compiled, *inputs), run(head, *inputs))
    assert counter.frame_count == 2


@pytest.mark.slow
def test_inductor():
    compiled = torch.compile(Head(*REPEATABLE), fullgraph=True, dynamic=True)
    for sizes in [(6, 7), (3, 9)]:
        actual = run(compiled, *batch(*sizes))
        assert_as_eager(actual, *sizes)


@pytest.mark.slow
def test_compiled_autograd_takes_an_eager_forward_in_one_graph():
    head, inputs = Head(*DIFFERENTIABLE), batch()
    loss = total(head(*inputs))
    compiler = torch.compile(backend="aot_eager", fullgraph=True)
    with torch._dynamo.compiled_autograd._enable(compiler):
        loss.backward()
    gradients = {name: parameter.grad for name, parameter in head.crf.named_parameters()}
    assert_as_eager({"emissions": inputs[0].grad, **gradients})


def test_the_functions_and_the_loss_module_compile_for_inference():
    emissions, tags, mask = batch()
    crf, criterion = Head().crf, sf.CrossEntropyLoss(label_smoothing=0.1)

    def evaluate(emissions):
        options = {"mask": mask, "constraints": crf.constraints}
        return (
            criterion(emissions.flatten(0, 1), tags.flatten()),
            sf.functional.crf_loss(emissions, tags, crf.transitions, **options),
            sf.functional.crf_span_probability(emissions, tags, [(0, 1, 3)], crf.transitions),
            *sf.functional.crf_viterbi(emissions, crf.transitions, **options),
        )

    with torch.inference_mode():
        compiled = torch.compile(evaluate, backend="aot_eager", fullgraph=True)
        torch.testing.assert_close(compiled(emissions), evaluate(emissions))


def test_decode_works_inside_a_compiled_function_that_may_break_its_graph():
    crf = Head().crf
    compiled = torch.compile(lambda x, mask: crf.decode(2 * x, mask), backend="eager")
    emissions, _, mask = batch()
    for scores in (emissions.detach(), -emissions.detach()):
        assert compiled(scores, mask) == crf.decode(2 * scores, mask)


def test_a_bad_tag_is_still_an_error_in_a_compiled_call():
    emissions, tags, mask = batch()
    compiled = torch.compile(Head("loss"), backend="aot_eager", fullgraph=True)
    with pytest.raises(IndexError, match="7"):
        compiled(emissions, torch.full_like(tags, 7), mask)


@pytest.mark.slow
@pytest.mark.parametrize("transform", ["grad", "jvp"])
def test_a_transform_inside_a_compiled_function_is_not_zero(transform):
    emissions, tags, mask = (tensor.detach() for tensor in batch(2, 2))
    transitions = Head().crf.transitions.detach()

    def loss(x):
        crf_loss = sf.functional.crf_loss(x, tags, transitions, mask=mask)
        return crf_loss + sf.masked_cross_entropy(x, tags, mask)

    def slope(x):
        if transform == "jvp":
            return torch.func.jvp(loss, (x,), (x.cos(),))[1]
        return (torch.func.grad(loss)(x) * x.cos()).sum()

    actual = torch.compile(slope, backend="aot_eager", fullgraph=True)(emissions)
    [gradient] = torch.autograd.grad(loss(emissions.requires_grad_()), emissions)
    torch.testing.assert_close(actual, (gradient * emissions.cos()).sum())


@pytest.mark.parametrize("name", ["fallback", "reference"])
@pytest.mark.parametrize("num_tags", [5, 200])
@pytest.mark.parametrize("forced_pass", ["forward", "backward"])
def test_the_two_passes_of_a_compiled_call_may_have_different_backends(name, num_tags, forced_pass):
    logits, tags = torch.randn(2, 3, num_tags, requires_grad=True), torch.randint(5, (2, 3))
    crf, layer = sf.CRF(num_tags, batch_first=True), sf.GRU(num_tags, num_tags)

    def loss(logits):
        scores = layer(logits)[0] + logits
        return sf.masked_cross_entropy(scores, tags) + crf.loss(scores, tags)

    def backend_of(this_pass):
        return sf.use_backend(name if this_pass == forced_pass else sf.available_backends()[0])

    with torch._dynamo.config.patch(allow_rnn=True), backend_of("forward"):
        value = torch.compile(loss, fullgraph=True, backend="aot_eager")(logits)
    with backend_of("backward"):
        actual = torch.autograd.grad(value, logits)
    torch.testing.assert_close(actual, torch.autograd.grad(loss(logits), logits))
