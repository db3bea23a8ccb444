"""From `F.cross_entropy`'s conventions, or from a tagger's, to the fused loss's `Rows`."""

from numbers import Integral, Real

import torch
from torch import Tensor

from .._inputs import FLOATS, as_indices, check_floats, check_per_tag, read_flags
from .operation import by_short_path, loss_of
from .reference import Rows


def drop_in_loss(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Tensor:
    # The usual call leaves its checks to the extension: in Python they would cost a tenth of it.
    if (
        type(logits) is type(target) is Tensor
        and logits.ndim == 2 == target.ndim + 1
        and reduction in ("mean", "sum")
        and label_smoothing == 0
        and type(ignore_index) is int
        and (weight is None or (type(weight) is Tensor and weight.dtype is logits.dtype))
    ):
        try:
            loss = by_short_path((logits, target, None, weight, ignore_index, 0.0, reduction))
        except (RuntimeError, TypeError, ValueError):
            loss = None  # below, it is converted or gets PyTorch's error
        if loss is not None:
            return _in_torchs_dtype(loss, logits)
    if isinstance(target, Tensor) and target.dtype is torch.int32:
        target = target.long()
    # Anything else is a rare form, or PyTorch has an error for it.
    if not (
        _are_fused(logits, target, weight)
        and isinstance(ignore_index, (int, Integral))
        and reduction in ("mean", "sum", "none")
        and isinstance(label_smoothing, (float, Real))
        and 0.0 <= label_smoothing <= 1.0
    ):
        return torch.nn.functional.cross_entropy(
            logits, target, weight, None, ignore_index, None, reduction, label_smoothing
        )
    options = None, weight, ignore_index, float(label_smoothing), reduction
    if (rank := logits.ndim) <= 3:
        loss = loss_of(Rows(logits if rank == 2 else logits.mT, target, *options))
    else:
        rows = Rows(logits.flatten(2).mT, target.flatten(1), *options)
        loss = _in_shape_of(target, loss_of(rows))
    return _in_torchs_dtype(loss, logits)


def _in_torchs_dtype(loss: Tensor, logits: Tensor) -> Tensor:
    return loss if loss.dtype is logits.dtype or _autocasts(logits) else loss.to(logits.dtype)


def _are_fused(logits: Tensor, target: Tensor, weight: Tensor | None) -> bool:
    if not (isinstance(logits, Tensor) and isinstance(target, Tensor)):
        return False
    if type(logits) is not Tensor and hasattr(logits, "device_mesh"):  # sharded, as a DTensor
        return False
    shape = logits.shape
    return (
        len(shape) >= 2
        and shape[1] > 0
        and target.shape == ((shape[0],) if len(shape) == 2 else (shape[0], *shape[2:]))
        and logits.dtype in FLOATS
        and target.dtype is torch.int64
        and (weight is None or _weight_fits(weight, logits))
    )


def _weight_fits(weight: Tensor, logits: Tensor) -> bool:
    if not isinstance(weight, Tensor) or weight.shape != logits.shape[1:2]:
        return False
    if weight.requires_grad and torch.is_grad_enabled():
        return False
    dtypes = {weight.dtype, logits.dtype}
    return len(dtypes) == 1 or (dtypes <= FLOATS - {torch.float64} and _autocasts(logits))


def _autocasts(logits: Tensor) -> bool:
    return not logits.is_meta and torch.is_autocast_enabled(logits.device.type)


def masked_loss(
    logits: Tensor,
    tags: Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> Tensor:
    check_floats("logits", logits)
    shape = logits.shape
    if not shape or shape[-1] == 0:
        raise ValueError(f"logits need a last axis of at least one tag, got shape {tuple(shape)}")
    leading, indices = shape[:-1], as_indices("tags", tags)
    mask, is_bad = (None, None) if mask is None else read_flags("mask", mask)
    for name, tensor in (("tags", tags), ("mask", mask)):
        if tensor is not None and tensor.shape != leading:
            raise ValueError(
                f"{name} must have the shape of logits without its last axis, {tuple(leading)}, "
                f"got {tuple(tensor.shape)}"
            )
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"reduction must be 'none', 'sum' or 'mean', got {reduction!r}")
    if not 0.0 <= label_smoothing <= 1.0:
        raise ValueError(f"label_smoothing must be between 0.0 and 1.0, got {label_smoothing}")
    if not isinstance(ignore_index, (int, Integral)):
        raise TypeError(f"ignore_index must be an integer, got {ignore_index!r}")
    check_per_tag("weight", weight, shape[-1])
    if len(leading) not in (1, 2):
        logits, indices = logits.reshape(-1, shape[-1]), indices.reshape(-1)
        mask = None if mask is None else mask.reshape(-1)
    reduction = "token_mean" if reduction == "mean" else reduction
    rows = Rows(logits, indices, mask, weight, ignore_index, float(label_smoothing), reduction)
    loss = _in_shape_of(tags, loss_of(rows))
    return loss if is_bad is None else loss * torch.where(is_bad, torch.nan, 1).to(loss.dtype)


def _in_shape_of(tags: Tensor, loss: Tensor) -> Tensor:
    """An unreduced loss, with the leading axes that were merged to make `Rows` split again."""
    return loss if loss.dim() in (0, tags.dim()) else loss.view(tags.shape)
