"""Finite scores so large that their sums overflow."""

from math import inf

import pytest
import torch

import seqlabel_fast as sf

from .marks import on_kernels
from .problems import IGNORED, LARGE, MEDIUM, SCORES, SMALL, seeded
from .queries import PATHS, ask, differentiate

LAYOUTS = [SMALL, on_kernels(MEDIUM), on_kernels(LARGE)]


@pytest.mark.parametrize("query", PATHS)
@pytest.mark.parametrize("num_tags", LAYOUTS)
def test_a_huge_transition_is_taken_at_every_step(backend, query, num_tags):
    problem = seeded(2, 6, num_tags, mask="full").edit("mask", (1, 2), False)
    problem = problem.edit("transitions", (3, 3), 0.75 * torch.finfo(torch.float32).max)
    actual = ask(query, problem.but(k=1).to(backend.device))
    assert (actual.tags.cpu() == torch.where(problem.mask, 3, IGNORED)).all()
    assert query == "sample" or (actual.value == inf).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_decode_gives_a_path_whose_score_only_overflows(backend, sign):
    emissions = (torch.tensor([0.7, 0.9, 0.8]) * torch.finfo(torch.float32).max).expand(1, 4, 3)
    scores = (x.to(backend.device) for x in (sign * emissions, torch.zeros(3, 3)))
    assert sf.functional.crf_decode(*scores) == [[1 if sign > 0 else 0] * 4]


@pytest.mark.parametrize("query", PATHS)
@pytest.mark.parametrize("num_tags", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("names", [SCORES[:1], SCORES[1:2], SCORES[2:], SCORES], ids="+".join)
def test_overflow_gives_whole_paths_of_real_tags_or_none(backend, query, num_tags, dtype, names):
    largest = torch.finfo(dtype).max
    problem = seeded(3, 6, num_tags, forbidden="constraints").cast(dtype)
    problem = problem.map(lambda tensor: (tensor * largest).clamp(-largest, largest), *names)
    tags = differentiate(query, problem.to(backend.device)).tags.cpu()
    assert (tags[..., ~problem.counted] == IGNORED).all()
    is_whole = ((tags >= 0) & (tags < num_tags) | ~problem.counted).all(-1)
    is_absent = (tags == IGNORED).all(-1) & (query != "viterbi")
    assert (is_whole | is_absent).all()
