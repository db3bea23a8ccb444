"""Values and gradients on each backend, against PyTorch in float64."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from .problems import (
    KINDS,
    Problem,
    as_states,
    assert_close,
    by_pytorch,
    check,
    draw,
    each_kind,
    exactly,
    on_the_cpu,
    on_the_kernels,
    ours,
    ran_on_kernels,
    using_threads,
    with_gradients,
)

pytestmark = on_the_cpu


@cache
def solved(*sizes, **options):
    """A problem and its exact results, which take longer than any backend's."""
    problem = draw(*sizes, **options)
    return problem, exactly(problem)


@settings(max_examples=30)
@given(
    kind=st.sampled_from(list(KINDS)),
    sizes=st.tuples(st.integers(1, 7), st.integers(1, 14), st.integers(1, 35), st.integers(1, 35)),
    options=st.fixed_dictionaries(
        {name: st.booleans() for name in ("bias", "batch_first", "bidirectional", "with_states")}
        | {"num_layers": st.integers(1, 3), "kept": st.sampled_from([0.7, 0.2, 1.0])}
    ),
)
def test_any_layer_matches_pytorch(backend, kind, sizes, options):
    problem, expected = solved(kind, *sizes, **options)
    check(problem, expected=expected)


@on_the_kernels
@pytest.mark.parametrize(
    ("kind", "length", "count", "features", "units", "bidirectional"),
    [
        ("LSTM", 1, 1, 70, 65, True),  # too few rows to pack any weights
        ("LSTM", 30, 1, 20, 50, True),  # one row, over several panels
        ("GRU", 12, 2, 20, 45, True),
        ("LSTM", 12, 70, 17, 20, True),  # several blocks of steps
        ("GRU", 3, 800, 5, 9, True),  # a step that is larger than a block
        ("GRU", 14, 70, 9, 33, False),  # threads share the sequences
        ("RNN", 4, 3, 600, 530, False),  # threads share the columns, and sums come in pieces
        ("LSTM", 4, 9, 8, 264, False),
    ],
)
def test_each_way_of_dividing_the_work(
    backend, threads, kind, length, count, features, units, bidirectional
):
    options = {"bidirectional": bidirectional, "kept": 0.9 if length > 1 else 1}
    problem, expected = solved(kind, length, count, features, units, **options)
    check(problem, expected=expected)


@pytest.mark.slow
@on_the_kernels
@pytest.mark.parametrize(("kind", "count"), [("RNN", 3), ("LSTM", 4), ("GRU", 7)])
def test_more_threads_than_directions(backend, kind, count):
    for problem, expected in (solved(kind, 9, 90, 20, 24), solved(kind, 3, 2, 8, 300)):
        with using_threads(count):
            check(problem, expected=expected)


@on_the_kernels
def test_python_threads_share_a_layer(backend):
    layer, input, _, mask = draw("LSTM", 6, 12, 8, 24)

    def run(count):
        output, _ = layer(input[:, :count], mask=mask[:, :count])
        return [output, *torch.autograd.grad(output.sum(), list(layer.parameters()))]

    with ThreadPoolExecutor(3) as pool:
        for count, results in enumerate(pool.map(run, range(1, 13)), 1):
            assert_close(results, run(count))


@each_kind
@pytest.mark.parametrize("enforce_sorted", [False, True])
def test_packed_input(backend, kind, enforce_sorted):
    lengths = torch.tensor([6, 4, 4, 1] if enforce_sorted else [4, 1, 6, 4])
    problem = draw(kind, 6, 4, 5, 7, num_layers=2)._replace(mask=torch.arange(6)[:, None] < lengths)

    def run(problem):
        packed = pack_padded_sequence(problem.input, lengths, enforce_sorted=enforce_sorted)
        output, hx = problem.layer(packed, problem.hx)
        return [pad_packed_sequence(output)[0], *as_states(hx)]

    check(problem, run)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("used", [slice(0, 1), slice(1, 2), slice(-1, None)], ids=str)
def test_the_gradient_of_one_result_alone(backend, kind, used):
    check(draw(kind, 5, 3, 4, 6), used=used)


@on_the_kernels
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_each_gradient_alone_with_the_rest_frozen(backend, kind):
    problem = draw(kind, 5, 3, 4, 6)
    expected = with_gradients(ours, problem)[1 + len(problem.states) :]
    leaves = [problem.input, *problem.states, *problem.layer.parameters()]
    for leaf, gradient in zip(leaves, expected, strict=True):
        for other in leaves:
            other.requires_grad_(other is leaf)
        generator = torch.Generator().manual_seed(1)
        results = ours(problem)
        upstream = [torch.randn(x.shape, generator=generator) for x in results]
        assert torch.equal(torch.autograd.grad(results, leaf, upstream)[0], gradient)


@each_kind
@pytest.mark.parametrize("filler", [torch.nan, torch.inf])
def test_padding_reaches_no_result_or_gradient(backend, kind, filler):
    problem = draw(kind, 6, 4, 5, 7, num_layers=2)
    problem.mask[:, 2] = False

    def run(problem):
        output, *states = ours(problem)
        output.register_hook(lambda upstream: upstream.where(problem.mask[..., None], filler))
        return [output, *states]

    expected = with_gradients(ours, problem.to(torch.float32))
    problem.input.detach()[~problem.mask] = filler
    actual = with_gradients(run, problem)
    assert all(map(torch.equal, actual, expected))
    output, input_gradient = actual[0], actual[1 + len(problem.states)]
    assert not output[~problem.mask].any()
    assert not input_gradient[~problem.mask].any()


@each_kind
def test_a_counted_nan_spoils_what_it_does_in_pytorch(backend, kind):
    problem = draw(kind, 4, 3, 5, 7, kept=1)
    problem.input[2, 1, 0] = torch.nan
    for actual, expected in zip(ours(problem), by_pytorch(problem), strict=True):
        assert torch.equal(actual.isnan(), expected.isnan())


@each_kind
@pytest.mark.parametrize(("length", "count"), [(3, 2), (0, 2), (3, 0)])
def test_with_nothing_to_read_the_states_pass_through(backend, kind, length, count):
    check(draw(kind, length, count, 4, 5, kept=0))


def spread_out(tensor):
    """The same values, with a gap after each and the axes in reverse order in memory."""
    axes = list(range(tensor.ndim))[::-1]
    return torch.stack([tensor.detach().permute(axes)] * 2, -1)[..., 0].permute(axes)


@on_the_kernels
@each_kind
@pytest.mark.parametrize("change", [spread_out, lambda x: x.detach().t().contiguous().t()])
@pytest.mark.parametrize("count", [1, 9])
def test_any_strides(backend, kind, change, count):
    layer, input, states, mask = draw(kind, 5, count, 19, 16)
    for parameter in layer.parameters():
        parameter.data = change(parameter)

    def run(problem):
        results = ours(problem)
        for result in filter(lambda x: x.requires_grad, results):
            result.register_hook(spread_out)
        return results

    spread = spread_out(input), tuple(map(spread_out, states)), spread_out(mask)
    check(Problem(layer, *spread), run)


@on_the_kernels
@each_kind
def test_results_repeat_exactly(backend, threads, kind):
    problem = draw(kind, 8, 40, 16, 24)
    first, second = with_gradients(ours, problem), with_gradients(ours, problem)
    assert ran_on_kernels(first[0])
    assert all(map(torch.equal, first, second))


def errors_of(run, problem, exact):
    """The root mean square of each result's and gradient's error, relative to its own."""
    found = with_gradients(run, problem)
    return torch.stack([(x - y).norm() / y.norm() for x, y in zip(found, exact, strict=True)])


@cache
def with_pytorchs_errors(kind, length, count, scale):
    problem = draw(kind, length, count, 48, 40, with_states=False, bias=scale >= 1, kept=0.9)
    problem.input.mul_(scale)
    exact = exactly(problem)
    return problem, exact, errors_of(by_pytorch, problem, exact)


@on_the_kernels
@each_kind
@pytest.mark.parametrize(
    ("length", "count", "scale"),
    [
        pytest.param(20, 16, 1, id="ordinary"),
        pytest.param(20, 16, 1e-4, id="tiny"),
        pytest.param(20, 16, 30, id="saturated"),
        pytest.param(500, 4, 1, id="long", marks=pytest.mark.slow),
    ],
)
def test_errors_are_as_small_as_pytorchs(backend, kind, length, count, scale):
    problem, exact, pytorchs_errors = with_pytorchs_errors(kind, length, count, scale)
    ratios = errors_of(ours, problem, exact) / pytorchs_errors
    assert ratios.log().mean().exp() < 1.25
    assert ratios.max() < 2


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("scale", [1e3, 1e30])
def test_gates_far_past_saturation(backend, kind, scale):
    problem = draw(kind, 5, 3, 1, 9)
    problem.input.sign_().mul_(scale)
    with torch.no_grad():
        for weight in (problem.layer.weight_ih_l0, problem.layer.weight_ih_l0_reverse):
            weight.sign_()
    check(problem)
