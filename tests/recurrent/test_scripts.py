"""TorchScript takes the layers as it takes PyTorch's, and leaves them in the model."""

import io
import pickle

import pytest
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import pack_padded_sequence

import seqlabel_fast as sf

from .problems import assert_close, ran_on_kernels

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning"
)


class Forms(nn.Module):
    """Calls its layer in each way, the later ones from the states of an earlier."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, input: Tensor) -> list[Tensor]:
        packed = pack_padded_sequence(input, torch.tensor([2, 4, 1, 3]), enforce_sorted=False)
        first, hx = self.layer(input)
        second, hx = self.layer(packed, hx)
        third, hx = self.layer(input, hx)
        alone, own = self.layer(input[0])
        again = self.layer(input[1], own)[0]
        return [first, second.data, third, hx[0], hx[1], alone, again, self.layer(packed)[0].data]


LAYERS = {
    "LSTM": lambda: sf.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
    "projection": lambda: sf.LSTM(3, 4, 2, proj_size=2),
    "GRU": lambda: sf.GRU(3, 4, 2, bias=False),
    "tanh": lambda: sf.swap_modules(nn.RNN(3, 4, bidirectional=True)),
    "relu": lambda: sf.RNN(3, 4, 2, nonlinearity="relu"),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_a_saved_script_has_the_results_of_eager_and_the_model_keeps_its_layer(kind):
    model, input, file = Forms(LAYERS[kind]()), torch.randn(4, 4, 3), io.BytesIO()
    layer, before = model.layer, (type(model.layer), list(model.state_dict()))
    torch.jit.save(torch.jit.script(model), file)
    assert model.layer is layer
    assert (type(layer), list(model.state_dict())) == before
    assert ran_on_kernels(layer(input)[0]) == (kind != "projection")
    with torch.jit.optimized_execution(False):
        results = torch.jit.load(io.BytesIO(file.getvalue()))(input)
    assert_close(results, pickle.loads(pickle.dumps(model))(input))


def test_a_script_trains_the_models_parameters_and_checks_its_input():
    model, input = Forms(LAYERS["LSTM"]()), torch.randn(4, 4, 3)
    scripted, parameters = torch.jit.script(model), list(model.parameters())
    assert_close(*(torch.autograd.grad(m(input)[2].sum(), parameters) for m in (scripted, model)))
    with pytest.raises(torch.jit.Error, match="Expected 3, got 2"):
        scripted(input[..., :2])


class Constant(sf.GRU):
    def forward(self, input: Tensor) -> Tensor:
        return input + 1


def test_a_subclass_is_scripted_with_its_own_forward():
    assert torch.jit.script(nn.Sequential(Constant(3, 4)))(torch.zeros(2, 3)).eq(1).all()


def test_a_parametrised_layer_can_be_traced():
    model = nn.Sequential(parametrizations.weight_norm(sf.GRU(3, 4), "weight_hh_l0"))
    input = torch.randn(5, 2, 3)
    assert_close(torch.jit.trace(model, input)(input), model(input))
