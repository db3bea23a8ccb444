"""A quicker `pad_packed_sequence` for a layer's output, with no change to the caller's code.

PyTorch copies one block for each distinct length, and its backward pass copies the whole batch for
each of those. That takes about a third of a small tagger's step.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._inputs import has_values
from .._torch import pad_packed

# With fewer, PyTorch's copies cost no more than the way here.
_FEWEST_LENGTHS = 4


class BatchSizes(Tensor):
    """To any function but the one that pads, it is the plain tensor that it was made from."""

    plain: Tensor

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = plain(args), {name: plain(x) for name, x in (kwargs or {}).items()}
        if func is pad_packed and len(args) == 5 and _is_usual(*args):
            return _pad(*args)
        return func(*args, **kwargs)


def quick_to_pad(batch_sizes: Tensor, rows: Tensor) -> Tensor:
    """The batch sizes to return with these output rows."""
    if not (rows.requires_grad and has_values(rows)):
        return batch_sizes
    if len(set(batch_sizes.tolist())) < _FEWEST_LENGTHS:
        return batch_sizes
    result = batch_sizes.as_subclass(BatchSizes)
    result.plain = batch_sizes
    return result


def plain(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    return value.plain if type(value) is BatchSizes else value


def _is_usual(rows: Tensor, sizes: Tensor, batch_first: bool, value: float, length: int) -> bool:
    is_plain = rows.is_cpu and rows.requires_grad and rows.dim() > 0 and has_values(rows)
    return is_plain and len(rows) == sum(sizes.tolist()) and length >= len(sizes)


def _pad(
    rows: Tensor, sizes: Tensor, batch_first: bool, value: float, length: int
) -> tuple[Tensor, Tensor]:
    batch_size, shape = int(sizes[0]), rows.shape[1:]
    counted = torch.arange(batch_size, device="cpu") < sizes.unsqueeze(1)
    places = counted.flatten().nonzero().squeeze(1)
    padded = rows.new_full((length * batch_size, *shape), value).index_copy_(0, places, rows)
    padded = padded.view(length, batch_size, *shape)
    return padded.transpose(0, 1) if batch_first else padded, counted.sum(0)
