"""For the classes of other libraries that offer a model no say in what they do with it."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from ._config import CRFConfig


def override_for_our_model(owner: type, method: Callable[..., Any]) -> None:
    """Calls `method(self, original, ...)` in place of the owner's method of that name, where
    `self.model` is a `CRFForTokenClassification`. Any other model gets the original."""
    original = getattr(owner, method.__name__)

    @wraps(original)
    def choose(self: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(getattr(getattr(self, "model", None), "config", None), CRFConfig):
            return method(self, original, *args, **kwargs)
        return original(self, *args, **kwargs)

    setattr(owner, method.__name__, choose)
