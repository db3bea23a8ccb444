"""`swap_modules` on models that were written for PyTorch and pytorch-crf."""

import copy
import pickle

import pytest
import torch
import torchcrf
from accelerate.hooks import ModelHook, add_hook_to_module, remove_hook_from_module
from torch import nn
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import seqlabel_fast as sf

from ..recurrent.problems import assert_close, ran_on_kernels


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 6)
        self.lstm = nn.LSTM(6, 3, batch_first=True, bidirectional=True)
        self.more = nn.ModuleDict({"gru": nn.GRU(6, 6), "rnn": nn.RNN(6, 6, nonlinearity="relu")})
        self.linear = nn.Linear(6, 11)
        self.linear.weight = self.embedding.weight
        self.crf = torchcrf.CRF(11, batch_first=True)
        self.loss = nn.CrossEntropyLoss(torch.rand(11), label_smoothing=0.1)

    def emissions(self, words, mask):
        packed = pack_padded_sequence(self.embedding(words), mask.sum(1), True, False)
        for layer in (self.lstm, *self.more.values()):
            packed = layer(packed)[0]
        return self.linear(pad_packed_sequence(packed, batch_first=True)[0])

    def forward(self, words, mask):
        emissions = self.emissions(words, mask)
        return self.loss(emissions[mask], words[mask]) - self.crf(emissions, words, mask, "mean")


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return torch.randint(11, (3, 5)), torch.arange(5) < torch.tensor([[2], [5], [4]])


def test_each_module_becomes_ours_and_stays_the_same_object(batch):
    model = Tagger()
    before, random_state = [*model.modules(), *model.parameters()], torch.get_rng_state()
    names = list(model.state_dict())
    assert sf.swap_modules(model) is model
    swapped = model.lstm, *model.more.values(), model.loss
    assert list(map(type, swapped)) == [sf.LSTM, sf.GRU, sf.RNN, sf.CrossEntropyLoss]
    assert type(model.crf).__bases__ == (torchcrf.CRF,)
    assert list(map(id, before)) == list(map(id, [*model.modules(), *model.parameters()]))
    assert list(model.state_dict()) == names
    assert torch.equal(torch.get_rng_state(), random_state)


def test_training_goes_on_with_the_same_optimiser_and_hooks(batch):
    theirs = Tagger()
    model, results, seen = copy.deepcopy(theirs), [], []
    model.lstm.register_forward_hook(lambda module, _, results: seen.append(results[0].data))
    for each in (model, theirs):
        optimiser = torch.optim.SGD(each.parameters(), lr=0.1, momentum=0.9)
        for step in range(4):
            if each is model and step >= 1:  # twice over, too
                sf.swap_modules(model)
            optimiser.zero_grad()
            (loss := each(*batch)).backward()
            optimiser.step()
        results.append([loss, *each.parameters()])
    assert_close(*results)
    assert list(map(ran_on_kernels, seen)) == [False, True, True, True]
    paths = [each.crf.decode(each.emissions(*batch), batch[1]) for each in (model, theirs)]
    assert paths[0] == paths[1]


def test_checkpoints_load_both_ways_and_the_model_pickles(batch):
    theirs, model = Tagger(), sf.swap_modules(Tagger())
    model.load_state_dict(theirs.state_dict())
    Tagger().load_state_dict(model.state_dict())
    assert_close([pickle.loads(pickle.dumps(model))(*batch)], [theirs(*batch)])


def test_a_crf_that_release_0_1_0_swapped_and_saved_opens():
    """It changed the class, and added the attributes that pytorch-crf lacks."""
    theirs, emissions = torchcrf.CRF(3, batch_first=True), torch.randn(2, 4, 3)
    saved = copy.deepcopy(theirs)
    vars(saved).update(constraints=None, _allowed=None, decode_only=False, _layout_seen=[False])
    saved.__class__ = sf.CRF
    crf = sf.swap_modules(pickle.loads(pickle.dumps(saved)))
    assert type(crf) is sf.CRF
    assert crf.decode(emissions) == theirs.decode(emissions)


def test_a_crf_that_release_0_2_0_swapped_and_saved_opens():
    """It named a function that makes the object, then the user's class, and gave the state."""
    theirs, emissions = torchcrf.CRF(3, batch_first=True), torch.randn(2, 4, 3)
    made = b"cseqlabel_fast._swap.overrides\nrevive\nctorchcrf\nCRF\n\x85R"
    crf = pickle.loads(made + pickle.dumps(vars(theirs), 2)[:-1] + b"b.")
    assert type(crf).__bases__ == (torchcrf.CRF,)
    assert crf.decode(emissions) == theirs.decode(emissions)


def test_a_layer_under_accelerate_s_hook_runs_on_the_kernels():
    layer = sf.swap_modules(add_hook_to_module(nn.LSTM(3, 4), ModelHook()))
    assert ran_on_kernels(layer(torch.randn(5, 2, 3))[0])
    assert ran_on_kernels(remove_hook_from_module(layer)(torch.randn(5, 2, 3))[0])


@pytest.mark.parametrize("base", [nn.LSTM, nn.GRU, nn.RNN, nn.CrossEntropyLoss])
def test_a_subclass_is_left_alone(base):
    kind = type("Mine", (base,), {})
    module = kind() if base is nn.CrossEntropyLoss else kind(2, 3)
    assert type(sf.swap_modules(nn.Sequential(module))[0]) is kind


def test_a_parametrised_layer_is_swapped_without_its_copies():
    theirs = parametrizations.orthogonal(nn.RNN(3, 4), "weight_hh_l0")
    layer, input = sf.swap_modules(copy.deepcopy(theirs)), torch.randn(5, 2, 3)
    assert not isinstance(theirs, sf.RNN)
    assert ran_on_kernels(layer(input)[0])
    assert_close(layer(input), theirs(input))
    assert type(nn.utils.parametrize.remove_parametrizations(layer, "weight_hh_l0")) is sf.RNN


def test_anything_but_a_module_is_refused():
    with pytest.raises(TypeError, match=r"takes a torch\.nn\.Module, got OrderedDict"):
        sf.swap_modules(nn.LSTM(2, 2).state_dict())
