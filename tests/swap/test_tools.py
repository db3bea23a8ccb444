"""Tools that look a layer up by its exact type still see a swapped one."""

import copy

import pytest
import torch
from torch import nn

import seqlabel_fast as sf

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_thop_and_ptflops_count_the_same(layer):
    import ptflops
    import thop

    theirs = nn.Sequential(nn.Linear(4, 4), layer(4, 6))
    counts = [
        (
            thop.profile(model, (torch.zeros(3, 2, 4),), verbose=False),
            ptflops.get_model_complexity_info(model, (2, 4), False, False, backend="pytorch"),
        )
        for model in (sf.swap_modules(copy.deepcopy(theirs)), theirs)
    ]
    assert counts[0] == counts[1]


@pytest.mark.slow
def test_opacus_refuses_a_swapped_lstm_and_mends_it():
    from opacus.layers import DPLSTM
    from opacus.validators import ModuleValidator

    model = sf.swap_modules(nn.Sequential(nn.LSTM(2, 3)))
    assert not ModuleValidator.is_valid(model)
    assert type(ModuleValidator.fix(model)[0]) is DPLSTM
