"""The weights of other libraries' CRFs, as this one's transitions, start and end."""

from collections.abc import Mapping

from torch import Tensor

from ..constraints import Constraints

Weights = Mapping[str, Tensor]


def read_allennlp(state_dict: Weights, prefix: str) -> tuple[list[Tensor], Constraints | None]:
    transitions = _transitions(state_dict, prefix)
    num_tags, constraints = len(transitions), None
    if (table := state_dict.get(prefix + "_constraint_mask")) is not None:
        if table.shape != (num_tags + 2, num_tags + 2):
            raise ValueError(
                f"_constraint_mask must have shape (K + 2, K + 2) with K = {num_tags}, "
                f"got {tuple(table.shape)}"
            )
        constraints = Constraints(table[:-2, :-2], table[-2, :-2], table[:-2, -1])
    zeros = transitions.new_zeros(num_tags)
    edges = [state_dict.get(f"{prefix}{edge}_transitions", zeros) for edge in ("start", "end")]
    return [transitions, *edges], constraints


def read_flair(state_dict: Weights, prefix: str, start: int, stop: int) -> list[Tensor]:
    transitions = _transitions(state_dict, prefix).T
    if start == stop or not all(0 <= tag < len(transitions) for tag in (start, stop)):
        raise ValueError(
            f"start and stop must be two tag ids from 0 to {len(transitions) - 1}, "
            f"got {start} and {stop}"
        )
    return [transitions, transitions[start], transitions[:, stop]]


def _transitions(state_dict: Weights, prefix: str) -> Tensor:
    if prefix + "transitions" not in state_dict:
        near = [key for key in state_dict if key.endswith("transitions")]
        raise KeyError(f"no {prefix + 'transitions'!r} among {near}; set prefix= to match")
    return state_dict[prefix + "transitions"]
