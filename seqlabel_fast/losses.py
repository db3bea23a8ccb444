"""Fused cross-entropy: drop-ins for PyTorch's, and a form made for taggers."""

from torch import Tensor, nn
from torch.jit import is_scripting

from ._cross_entropy import drop_in_loss, masked_loss

__all__ = ["CrossEntropyLoss", "cross_entropy", "masked_cross_entropy"]


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`torch.nn.functional.cross_entropy`, fused, for (N, K) or (N, K, ...) logits.

    No log-softmax is stored, and an ignored row's logits have no effect even if they are NaN.
    Probability targets, unbatched input, `DTensor` logits and TorchScript go to PyTorch.

    Example:
        >>> cross_entropy(torch.zeros(3, 2), torch.tensor([0, 1, -100]))
        tensor(0.6931)
    """
    if is_scripting():
        return nn.functional.cross_entropy(
            input, target, weight, size_average, ignore_index, reduce, reduction, label_smoothing
        )
    if size_average is not None or reduce is not None:
        reduction = nn.CrossEntropyLoss(size_average=size_average, reduce=reduce).reduction
    return drop_in_loss(input, target, weight, ignore_index, reduction, label_smoothing)


def masked_cross_entropy(
    logits: Tensor,
    tags: Tensor,
    mask: Tensor | None = None,
    *,
    ignore_index: int = -100,
    weight: Tensor | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Cross-entropy with the tags on the last axis, as taggers have them.

    Args:
        logits: (..., K).
        tags: (...), integers. `ignore_index` drops a position.
        mask: (...), of any dtype. Zero drops a position.
        weight: (K,) class weights. `mean` divides by the sum of the counted tags' weights.
        reduction: `none`, `sum` or `mean`. The mean over no positions is 0.

    Returns:
        A scalar, or (...) for `none`; float64 for float64 logits, else float32.

    Example:
        >>> masked_cross_entropy(torch.zeros(1, 3, 2), torch.tensor([[0, 1, -100]]))
        tensor(0.6931)
    """
    return masked_loss(logits, tags, mask, weight, ignore_index, label_smoothing, reduction)


class CrossEntropyLoss(nn.CrossEntropyLoss):
    """`torch.nn.CrossEntropyLoss`, computed by the fused `cross_entropy`."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The loss for (N, K, ...) logits and (N, ...) targets: a scalar, or (N, ...) for `none`.

        Example:
            >>> CrossEntropyLoss()(torch.zeros(3, 2), torch.tensor([0, 1, -100]))
            tensor(0.6931)
        """
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )
