"""The cross-entropy: its two calling conventions, its operation and its definition."""

from .calls import drop_in_loss, masked_loss
