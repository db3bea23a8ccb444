"""Registered operators can be called directly, past the checks of the public functions."""

import contextlib
from math import inf, nan

import pytest
import torch

from seqlabel_fast._ops.operation import as_tuple

from ..integration.operators import OPERATORS, examples_of, operator_named

ERRORS = (IndexError, RuntimeError, TypeError, ValueError)
OTHER_DTYPES = [torch.bool, torch.int8, torch.int32, torch.int64, torch.float16, torch.complex64]
# And the argument that holds the paths.
PATH_GRADIENTS = {
    "crf_viterbi_backward": "tags",
    "crf_topk_backward": "tags",
    "crf_score_backward": "path",
}


def misshapen(tensor):
    """Each axis one shorter, one longer and empty; an axis more; an axis fewer."""
    for axis, size in enumerate(tensor.shape):
        yield tensor.narrow(axis, 0, size - 1).clone()
        yield torch.cat([tensor, tensor.narrow(axis, 0, 1)], axis)
        yield tensor.narrow(axis, 0, 0).clone()
    yield torch.stack([tensor] * 2, -1)
    if tensor.dim():
        yield tensor[..., 0].clone()


def tensors_in(example):
    return [(key, value) for key, value in example.items() if torch.is_tensor(value)]


def is_refused(name, example, **changes):
    try:
        operator_named(name)(*(example | changes).values())
    except ERRORS:
        return True
    return False


def is_free(name, example, key, changed):
    """Whether the new shape does no harm: another number of draws or tags, or it is never read."""
    original = example[key]
    if key == "logits" and example["weight"] is None:
        return changed.shape[:-1] == original.shape[:-1] and changed.shape[-1] > 0
    if key == "uniforms" or (key, name) == ("spans", "crf_spans"):
        return changed.shape[1:] == original.shape[1:]
    is_path_gradient = name in PATH_GRADIENTS
    return is_path_gradient and key not in ("upstream", PATH_GRADIENTS[name], "scores")


@contextlib.contextmanager
def unharmed(name):
    """Gives the examples, and checks that they get the same results afterwards."""
    examples, operator = examples_of(name), operator_named(name)
    before = [operator(*example.values()) for example in examples]
    yield examples
    after = [operator(*example.values()) for example in examples]
    torch.testing.assert_close(after, before, rtol=0, atol=0)


@pytest.mark.parametrize("name", OPERATORS)
def test_wrong_shapes_are_refused(name):
    with unharmed(name) as examples:
        accepted = [
            (key, tuple(tensor.shape), tuple(changed.shape))
            for example in examples
            for key, tensor in tensors_in(example)
            for changed in misshapen(tensor)
            if not is_refused(name, example, **{key: changed})
            and not is_free(name, example, key, changed)
        ]
    assert accepted == []


@pytest.mark.parametrize("name", OPERATORS)
def test_a_meta_tensor_never_gives_outputs_that_pass_as_real(name):
    for example in examples_of(name):
        for key, tensor in tensors_in(example):
            with contextlib.suppress(*ERRORS):
                outputs = operator_named(name)(*(example | {key: tensor.to("meta")}).values())
                assert all(output.is_meta for output in as_tuple(outputs)), key


@pytest.mark.parametrize("name", OPERATORS)
def test_another_dtype_is_refused_or_read_as_what_it_is(name):
    operator = operator_named(name)
    with unharmed(name) as [example, *_]:
        for key, tensor in tensors_in(example):
            for changed in (tensor.to(dtype) for dtype in OTHER_DTYPES):
                if not is_refused(name, example, **{key: changed}):
                    actual, expected = (
                        operator(*(example | {key: value}).values())
                        for value in (changed, changed.real.to(tensor.dtype))
                    )
                    torch.testing.assert_close(
                        actual,
                        expected,
                        rtol=2e-3,
                        atol=1e-4,
                        check_dtype=False,
                        equal_nan=True,
                        msg=f"{key} as {changed.dtype}",
                    )


@pytest.mark.parametrize("name", OPERATORS)
def test_tensors_without_dense_memory_are_never_read(name):
    with unharmed(name) as [example, *_]:
        for key, tensor in tensors_in(example):
            freed = tensor.clone()
            freed.untyped_storage().resize_(0)  # as sharded training does to idle parameters
            for changed in (tensor.to_sparse(), freed):
                is_unread = key not in ("uniforms", "logits", "spans") and is_free(
                    name, example, key, changed
                )
                assert is_refused(name, example, **{key: changed}) or is_unread, key


@pytest.mark.parametrize("name", PATH_GRADIENTS)
@pytest.mark.parametrize("tag", [-1, 4, 2**31, 2**62, -(2**63)])
def test_paths_out_of_range_get_no_gradient(name, tag):
    example = examples_of(name)[0]
    example[PATH_GRADIENTS[name]].fill_(tag)
    assert not any(gradient.any() for gradient in operator_named(name)(*example.values()))


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in OPERATORS
        if name.startswith(("crf_loss", "crf_conditionals", "cross_entropy"))
    ],
)
@pytest.mark.parametrize("tag", [-1, 4, 2**62])
def test_gold_tags_out_of_range_are_refused_in_backward_too(name, tag):
    for example in examples_of(name):
        example["tags"].fill_(tag)
        with pytest.raises(IndexError):
            operator_named(name)(*example.values())


@pytest.mark.parametrize("uniform", [-1, 0, 1 - 2**-53, 1, 2, inf, nan])
def test_any_uniform_number_draws_a_legal_path(uniform):
    [example] = examples_of("crf_sample")
    example["uniforms"].fill_(uniform)
    example["emissions"][..., [0, -1]] = -inf
    drawn = operator_named("crf_sample")(*example.values())[:, example["mask"]]
    assert set(drawn.unique().tolist()) <= ({1, 2} if 0 <= uniform < 1 else {0, 1, 2, 3})


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("crf_topk", {"k": 0}),
        ("crf_topk", {"k": -1}),
        ("crf_loss", {"reduction": "average"}),
        ("crf_partial_loss", {"reduction": "average"}),
        ("cross_entropy", {"reduction": "average"}),
    ],
    ids=str,
)
def test_options_out_of_range_are_refused(name, changes):
    assert is_refused(name, examples_of(name)[0], **changes)


@pytest.mark.parametrize(
    "name", ["crf_log_partition", "crf_marginals", "crf_entropy", "crf_viterbi"]
)
def test_no_tags_at_all_is_refused(name):
    with pytest.raises(ERRORS):
        operator_named(name)(torch.zeros(2, 3, 0), torch.zeros(0, 0), None, None, None, None)
