"""The linear-chain conditional random field, as a module."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import is_scripting
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from . import _chain
from ._chain import Chain, Queries, Spans, check_constraints, read_allennlp, read_flair
from ._inputs import Paths, fill_if_missing
from .constraints import Constraints, Violation

__all__ = ["CRF"]

_INITIAL_BOUND = 0.1
# The hooks that compute a parameter afresh, which PyTorch runs only before `forward`.
_PARAMETER_HOOKS = (BasePruningMethod, SpectralNorm, WeightNorm)


class _Unstated(int):
    """pytorch-crf's default of False, told apart from a False that the caller has passed."""

    def __repr__(self) -> str:
        return "False"


_UNSTATED: Any = _Unstated()


class CRF(nn.Module):
    """A linear-chain CRF that replaces `torchcrf.CRF` by a change of import.

    Emissions are (T, B, K), and tags and masks (T, B); with `batch_first`, B comes before T in
    inputs and results alike. A mask may have any dtype and any pattern, and a tag of -100 drops its
    position too. Each sequence is its counted positions, compacted.

    Args:
        num_tags: K.
        batch_first: Whether the batch axis comes first. Left out, it is false, and input that may
            be batch-first raises: any that drops a first position or is padded along the batch.
        constraints: The allowed starts, steps and ends. They are no part of the `state_dict`.
        decode_only: Constrain only the calls that return tags, as AllenNLP does.

    Example:
        >>> crf = CRF.from_labels(["O", "B-X", "I-X"], batch_first=True)
        >>> emissions = torch.tensor([[[4.0, 0.0, 0.0], [0.0, 2.0, 3.0]]])
        >>> crf.loss(emissions, torch.tensor([[0, 1]])).backward()
        >>> crf.decode(emissions)
        [[0, 1]]
    """

    def __init__(
        self,
        num_tags: int,
        batch_first: bool = _UNSTATED,
        *,
        constraints: Constraints | None = None,
        decode_only: bool = False,
    ) -> None:
        if num_tags <= 0:
            raise ValueError(f"invalid number of tags: {num_tags}")
        if isinstance(batch_first, (Constraints, Sequence)):  # AllenNLP takes them second
            raise TypeError(
                f"batch_first must be true or false, got {type(batch_first).__name__}. "
                "Pass constraints by keyword."
            )
        super().__init__()
        self.num_tags = num_tags
        self.batch_first = batch_first
        self.constraints = constraints
        self.decode_only = decode_only
        # Zeros, since transformers may turn `nn.init` off while it builds a model.
        self.start_transitions = nn.Parameter(torch.zeros(num_tags))
        self.end_transitions = nn.Parameter(torch.zeros(num_tags))
        self.transitions = nn.Parameter(torch.zeros(num_tags, num_tags))
        self.reset_parameters()

    @classmethod
    def from_labels(
        cls,
        labels: Sequence[str],
        *,
        batch_first: bool,
        scheme: str | None = None,
        decode_only: bool = False,
    ) -> "CRF":
        """A CRF that allows only the legal transitions of the labels' scheme, such as BIO or BIOES.

        Example:
            >>> CRF.from_labels(["O", "B-X", "I-X"], batch_first=True).constraints
            Constraints(num_tags=3, forbidden=2)
        """
        constraints = Constraints.from_labels(labels, scheme)
        return cls(len(labels), batch_first, constraints=constraints, decode_only=decode_only)

    @classmethod
    def from_allennlp(
        cls, state_dict: Mapping[str, Tensor], *, prefix: str = "", decode_only: bool = True
    ) -> "CRF":
        """A batch-first CRF with the weights and constraints of AllenNLP's ConditionalRandomField.

        `prefix` is its place in a larger model, such as `"crf."`. Missing start and end
        transitions become zeros.

        Example:
            >>> CRF.from_allennlp({"crf.transitions": torch.zeros(3, 3)}, prefix="crf.")
            CRF(num_tags=3)
        """
        weights, constraints = read_allennlp(state_dict, prefix)
        return cls._holding(weights, constraints=constraints, decode_only=decode_only)

    @classmethod
    def from_flair(
        cls, state_dict: Mapping[str, Tensor], *, start: int, stop: int, prefix: str = ""
    ) -> "CRF":
        """A batch-first CRF with the weights of flair's CRF, or of the one in PyTorch's tutorial.

        Their (K, K) matrix runs from column to row, and `start` and `stop` are the ids of its two
        special tags. Those stay among the K tags, so emissions and tag ids need no change.

        Example:
            >>> CRF.from_flair({"transitions": torch.zeros(5, 5)}, start=3, stop=4)
            CRF(num_tags=5)
        """
        return cls._holding(read_flair(state_dict, prefix, start, stop))

    @classmethod
    def _holding(cls, weights: list[Tensor], **options: Any) -> "CRF":
        names = "transitions", "start_transitions", "end_transitions"
        crf = cls(len(weights[0]), True, **options).to(weights[0])
        crf.load_state_dict(dict(zip(names, weights, strict=True)))
        return crf

    def reset_parameters(self) -> None:
        """Draw all three parameters uniformly from -0.1 to 0.1.

        Example:
            >>> CRF(2).reset_parameters()
        """
        for parameter in (self.start_transitions, self.end_transitions, self.transitions):
            nn.init.uniform_(parameter, -_INITIAL_BOUND, _INITIAL_BOUND)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_tags={self.num_tags})"

    def forward(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None, reduction: str = "sum"
    ) -> Tensor:
        """The log-likelihood of (T, B) `tags` under (T, B, K) `emissions`.

        It is (B,) for the reduction `none`, and a scalar for `sum`, `mean` and `token_mean`.

        Example:
            >>> CRF(2)(torch.randn(3, 4, 2), torch.ones(3, 4).long(), reduction="none").shape
            torch.Size([4])
        """
        if is_scripting():
            chain = self._for_script(emissions, mask, tags)
            tags = tags if self.batch_first else tags.t()
            return _chain.scripted_likelihood(chain, tags, reduction)
        return self._queries(emissions, mask, tags, after_hooks=True).loss(reduction, None, -1.0)

    def loss(
        self,
        emissions: Tensor,
        tags: Tensor,
        mask: Tensor | None = None,
        *,
        reduction: str = "token_mean",
        weight: Tensor | None = None,
    ) -> Tensor:
        """The negative log-likelihood of (T, B) `tags` under (T, B, K) `emissions`.

        It is a scalar, or (B,) for the reduction `none`, and infinite if `tags` takes a forbidden
        transition. With (K,) class weights it sums `weight[y_t] * -log p(y_t | y_{t-1}, x)`, and
        `token_mean` divides by the sum of those weights.

        Example:
            >>> CRF(2).loss(torch.randn(3, 1, 2), torch.tensor([[0], [1], [-100]])).backward()
        """
        return self._queries(emissions, mask, tags).loss(reduction, weight)

    def partial_loss(
        self,
        emissions: Tensor,
        candidates: Tensor,
        mask: Tensor | None = None,
        *,
        reduction: str = "token_mean",
    ) -> Tensor:
        """-log p(the path stays inside (T, B, K) boolean `candidates`): a scalar, or (B,).

        Example:
            >>> first_is_known = torch.tensor([[[True, False]], [[True, True]]])
            >>> CRF(2).partial_loss(torch.randn(2, 1, 2), first_is_known).backward()
        """
        return self._queries(emissions, mask).partial_loss(candidates, reduction)

    @torch.jit.export
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> list[list[int]]:
        """The best path of each of the B sequences as a list, counted positions only.

        Raises `ValueError` if one has none: its scores hold NaN or +inf, or no path is legal.

        Example:
            >>> CRF(3).decode(torch.eye(3)[:, None], torch.tensor([[1], [0], [1]]))
            [[0, 2]]
        """
        if is_scripting():
            return _chain.scripted_decode(self._for_script(emissions, mask, None))
        return self._queries(emissions, mask, decoding=True, may_wait=True).decode()

    @torch.jit.export
    def viterbi(self, emissions: Tensor, mask: Tensor | None = None) -> Paths:
        """The best paths: (T, B) tags, -100 where masked, and (B,) scores.

        Example:
            >>> CRF(3).viterbi(torch.eye(3)[:, None], torch.tensor([[1], [0], [1]])).tags.tolist()
            [[0], [-100], [2]]
        """
        if is_scripting():
            tags, score = _chain.scripted_viterbi(self._for_script(emissions, mask, None))
            return Paths(tags if self.batch_first else tags.t(), score)
        return self._queries(emissions, mask, decoding=True).viterbi()

    def topk(self, emissions: Tensor, k: int, mask: Tensor | None = None) -> Paths:
        """The k best paths: (k, T, B) tags and (k, B) scores; -100 and -inf past the last one.

        Example:
            >>> CRF(2).topk(torch.tensor([[[0.0, 1.0]]]), 3).tags.flatten().tolist()
            [1, 0, -100]
        """
        return self._queries(emissions, mask, decoding=True).topk(k)

    def sample(
        self,
        emissions: Tensor,
        n: int,
        mask: Tensor | None = None,
        *,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """n exact draws of each sequence's path: (n, T, B), -100 where none can be drawn.

        Example:
            >>> CRF(2).sample(torch.randn(3, 4, 2), 5).shape
            torch.Size([5, 3, 4])
        """
        return self._queries(emissions, mask, decoding=True).sample(n, generator)

    def log_partition(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """log Z, the logsumexp of all paths' scores: (B,).

        Example:
            >>> CRF(2).log_partition(torch.randn(3, 4, 2)).shape
            torch.Size([4])
        """
        return self._queries(emissions, mask).log_partition()

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The probability of each tag at each position: (T, B, K), zero where masked.

        Example:
            >>> CRF(2).marginals(torch.tensor([[[0.0, 20.0]]])).round().tolist()
            [[[0.0, 1.0]]]
        """
        return self._queries(emissions, mask).marginals()

    def pair_marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The probability of each transition: (T - 1, B, K, K), from row to column.

        Entry t - 1 is the transition into position t from the counted position before it, and
        zero if there is none.

        Example:
            >>> CRF(2, batch_first=True).pair_marginals(torch.randn(4, 3, 2)).shape
            torch.Size([4, 2, 2, 2])
        """
        return self._queries(emissions, mask).pair_marginals()

    def entropy(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The entropy of the distribution over paths, in nats: (B,).

        Example:
            >>> least_sure = CRF(2).entropy(torch.randn(3, 4, 2)).argmax()
        """
        return self._queries(emissions, mask).entropy()

    def kl_divergence(
        self,
        emissions: Tensor,
        other_emissions: Tensor,
        mask: Tensor | None = None,
        *,
        other: "CRF | None" = None,
    ) -> Tensor:
        """KL(p || q) in nats: (B,). Both distributions over paths get gradients.

        p is this CRF's on `emissions`, and q is that of `other`, or of this one again, on
        `other_emissions`. Both emissions are in this CRF's layout. It is infinite if q forbids a
        path that p takes.

        Example:
            >>> teacher, student = CRF(2), CRF(2)
            >>> sure, unsure = torch.randn(3, 4, 2), torch.zeros(3, 4, 2)
            >>> teacher.kl_divergence(sure, unsure, other=student).sum().backward()
        """
        own = self._queries(emissions, mask)
        if other is None:
            return own.kl_divergence(other_emissions, own.chain)
        if not isinstance(other, CRF):
            raise TypeError(f"other must be a seqlabel_fast.CRF, got {type(other).__name__}")
        if other.num_tags != self.num_tags:
            raise ValueError(f"other must have {self.num_tags} tags too, got {other.num_tags}")
        return own.kl_divergence(other_emissions, other._queries(emissions, None).chain)

    def score(self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None) -> Tensor:
        """The unnormalised score of the path in (T, B) `tags`: (B,), -inf if it is forbidden.

        Example:
            >>> crf, emissions = CRF(2), torch.randn(3, 4, 2)
            >>> best = crf.viterbi(emissions)
            >>> torch.allclose(crf.score(emissions, best.tags), best.score)
            True
        """
        return self._queries(emissions, mask, tags).score()

    def path_probability(
        self, emissions: Tensor, tags: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        """The probability of the whole path in (T, B) `tags`: (B,).

        Example:
            >>> crf, emissions = CRF(2), torch.randn(3, 4, 2)
            >>> confidence = crf.path_probability(emissions, crf.viterbi(emissions).tags)
        """
        return self._queries(emissions, mask, tags).path_probability()

    def span_probability(
        self, emissions: Tensor, tags: Tensor, spans: Spans, mask: Tensor | None = None
    ) -> Tensor:
        """The joint probability of (T, B) `tags` in each of N spans, whatever lies outside: (N,).

        A span is (sequence, start, stop) in either layout, and covers the counted positions from
        `start` up to but not including `stop`.

        Example:
            >>> crf, emissions = CRF(2), torch.randn(3, 4, 2)
            >>> crf.span_probability(emissions, crf.viterbi(emissions).tags, [(3, 0, 2)]).shape
            torch.Size([1])
        """
        return self._queries(emissions, mask, tags).span_probability(spans)

    def violations(self, tags: Tensor, mask: Tensor | None = None) -> list[Violation]:
        """Each transition in (T, B) `tags` that the constraints forbid: why a loss is infinite.

        Example:
            >>> crf = CRF.from_labels(["O", "B-X", "I-X"], batch_first=False)
            >>> crf.violations(torch.tensor([[0], [2]]))
            [Violation(sequence=0, position=1, previous=0, tag=2)]
        """
        if self.constraints is None:
            return []
        if not self.batch_first:
            tags, mask = tags.t(), None if mask is None else mask.t()
        return self.constraints.violations(tags, mask)

    def _queries(
        self,
        emissions: Tensor,
        mask: Tensor | None,
        tags: Tensor | None = None,
        decoding: bool = False,
        after_hooks: bool = False,
        may_wait: bool = False,
    ) -> Queries:
        # As attributes, the parameters take as long to find as a short sentence takes to decode.
        own: dict[str, Any] = self._parameters
        if "transitions" in own and "start_transitions" in own and "end_transitions" in own:
            scores = own["transitions"], own["start_transitions"], own["end_transitions"]
        else:  # parametrised, pruned or replicated
            if not after_hooks:
                for hook in self._forward_pre_hooks.values():
                    if isinstance(hook, _PARAMETER_HOOKS):
                        hook(self, ())
            scores = self.transitions, self.start_transitions, self.end_transitions
        constraints = self.constraints if decoding or not self.decode_only else None
        layout = self.batch_first, self._is_layout_stated, may_wait
        return Queries(emissions, *scores, mask, constraints, tags, *layout)

    def _for_script(self, emissions: Tensor, mask: Tensor | None, tags: Tensor | None) -> Chain:
        allowed: Tensor | None = self._allowed
        if self.decode_only and tags is not None:
            allowed = None
        start, end = self.start_transitions, self.end_transitions
        chain = Chain(emissions, self.transitions, start, end, allowed, mask)
        return _chain.scripted_chain(chain, tags, self.batch_first, self._is_layout_stated)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "constraints":
            if value is not None:
                check_constraints(value, self.num_tags)
            self._allowed = None if value is None else value._table  # which TorchScript can hold
        elif name == "batch_first":
            self._is_layout_stated = value is not _UNSTATED and value is not None
            value = bool(value)
        fill_if_missing(self, name, value, _INITIAL_BOUND)
        super().__setattr__(name, value)
        if name in ("constraints", "transitions"):
            self._place_constraints()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle that lacks it cannot tell a False that was passed from the default.
        super().__setstate__({"_is_layout_stated": bool(state["batch_first"]), **state})
        self._place_constraints()

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> "CRF":
        super()._apply(fn, *args, **kwargs)
        self._place_constraints()
        return self

    def _place_constraints(self) -> None:
        """Ahead of any call: compiled code would copy them at each step, and a CUDA graph can't."""
        if self.constraints is not None:
            for parameter in self.parameters():  # reading `transitions` would run a parametrisation
                self.constraints._table_on(parameter.device)
