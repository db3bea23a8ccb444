"""When the values of an input can be looked at, and how to warn of them."""

import inspect
import traceback
import warnings

from torch import Tensor

from .._torch import is_transformed, needs_dispatcher


def has_values(tensor: Tensor) -> bool:
    """Whether Python may branch on them: no trace or transform is on, and the tensor is real."""
    return not (needs_dispatcher((tensor,)) or is_transformed() or tensor.is_meta)


def warn(message: str) -> None:
    """At the first line outside this package and `nn.Module.__call__`."""
    level = 1
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if not frame.f_globals.get("__name__", "").startswith(("seqlabel_fast.", "torch.nn.")):
            break
        level += 1
    warnings.warn(message, stacklevel=level)
