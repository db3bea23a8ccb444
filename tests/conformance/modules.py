"""Asks the queries of a `CRF` module, in either layout."""

import torch

import seqlabel_fast as sf

from .queries import DIVERGENCES, Answer, as_answer, halved, keyword_arguments, leading_arguments


def module_for(problem, batch_first=True, decode_only=False):
    """A CRF that holds the problem's parameters and constraints."""
    crf = sf.CRF(
        len(problem.transitions),
        batch_first,
        constraints=problem.constraints,
        decode_only=decode_only,
    )
    crf.transitions = torch.nn.Parameter(problem.transitions.clone())
    crf.start_transitions = torch.nn.Parameter(problem.start.clone())
    crf.end_transitions = torch.nn.Parameter(problem.end.clone())
    return crf


def ask_module(crf, query, problem):
    """Takes and gives batch-first tensors, whatever the module's layout."""
    if not crf.batch_first:
        names = ("emissions", "mask", "tags", "candidates")
        problem = problem.map(lambda tensor: tensor.transpose(0, 1).contiguous(), *names)
    if query in DIVERGENCES:
        half = halved(problem)
        pair = (crf, problem), (module_for(half, crf.batch_first, crf.decode_only), half)
        (p, own), (q, other) = pair if query == "kl_divergence" else pair[::-1]
        return Answer(p.kl_divergence(own.emissions, other.emissions, problem.mask, other=q))
    method = crf if query == "log_likelihood" else getattr(crf, query.removeprefix("weighted_"))
    arguments = (problem.emissions, *leading_arguments(query, problem))
    answer = as_answer(query, method(*arguments, **keyword_arguments(query, problem)))
    if not crf.batch_first and query == "marginals":
        return answer._replace(value=answer.value.transpose(0, 1))
    if not crf.batch_first and answer.tags is not None:
        return answer._replace(tags=answer.tags.transpose(-1, -2))
    return answer
