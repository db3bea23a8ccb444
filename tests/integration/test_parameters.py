"""Parameters that another library makes or recomputes are right in every call."""

import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils import prune
from transformers.initialization import no_init_weights

import seqlabel_fast as sf

CONFIG = {"hidden_size": 4, "num_attention_heads": 1, "num_hidden_layers": 1, "vocab_size": 9}


class OwnTagger(transformers.BertPreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.bert = transformers.BertModel(config)
        self.gru, self.rnn = sf.GRU(4, 4), sf.RNN(4, 4)
        self.crf = sf.CRF(getattr(config, "num_tags", 9), batch_first=True)
        self.post_init()


class WithOwnValues(OwnTagger):
    def _init_weights(self, module):
        super()._init_weights(module)
        if isinstance(module, sf.CRF):
            module.transitions.data[0, 1] = -1e4


@pytest.fixture(autouse=True)
def _poison_fresh_memory():
    torch.set_deterministic_debug_mode("warn")
    yield
    torch.set_deterministic_debug_mode("default")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    transformers.BertModel(transformers.BertConfig(**CONFIG)).save_pretrained(folder)
    return folder


def is_drawn(module, bound):
    return all(0 < parameter.abs().max() <= bound for parameter in module.parameters())


def test_from_pretrained_initialises_the_layers_that_a_checkpoint_lacks(encoder):
    model = OwnTagger.from_pretrained(encoder)
    assert is_drawn(model.crf, 0.1)
    assert is_drawn(model.gru, 0.5)
    assert is_drawn(model.rnn, 0.5)


class WithNoValues(OwnTagger):
    def __init__(self, config):
        super().__init__(config)
        self.lstm = sf.LSTM(4, 4)

    def _init_weights(self, module):
        pass


def test_an_lstm_is_initialised_where_the_model_initialises_nothing(encoder):
    assert is_drawn(WithNoValues.from_pretrained(encoder).lstm, 0.5)


def test_a_models_own_initial_values_win(encoder):
    transitions = WithOwnValues.from_pretrained(encoder).crf.transitions
    assert transitions[0, 1] == -1e4
    assert transitions[1:].abs().max() <= 0.1


def test_loaded_parameters_stay_beside_missing_or_resized_ones(tmp_path):
    saved = OwnTagger(transformers.BertConfig(**CONFIG))
    nn.init.constant_(saved.crf.transitions, 5)
    weights = {key: x for key, x in saved.state_dict().items() if key != "crf.end_transitions"}
    saved.save_pretrained(tmp_path, state_dict=weights)
    crf = OwnTagger.from_pretrained(tmp_path).crf
    assert crf.transitions.eq(5).all()
    assert torch.equal(crf.start_transitions, saved.crf.start_transitions)
    assert 0 < crf.end_transitions.abs().max() <= 0.1
    config = transformers.BertConfig(**CONFIG, num_tags=3)
    resized = OwnTagger.from_pretrained(tmp_path, config=config, ignore_mismatched_sizes=True)
    assert is_drawn(resized.crf, 0.1)


def test_parameters_assigned_to_a_meta_crf_stay():
    with torch.device("meta"):
        crf = sf.CRF(3)
    crf.load_state_dict(
        {key: torch.ones(x.shape) for key, x in crf.state_dict().items()}, assign=True
    )
    assert all(parameter.eq(1).all() for parameter in crf.parameters())


def test_a_crf_that_is_built_with_initialisation_off_holds_zeros():
    with no_init_weights():
        assert not any(parameter.any() for parameter in sf.CRF(3).parameters())


HOOKS = {
    "prune": lambda crf: prune.l1_unstructured(crf, "transitions", 0.3),
    "weight_norm": lambda crf: nn.utils.weight_norm(crf, "transitions"),
    "spectral_norm": lambda crf: nn.utils.spectral_norm(crf, "transitions"),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("hook", HOOKS)
def test_every_method_sees_a_parameter_that_a_hook_computes(hook):
    crf = HOOKS[hook](sf.CRF(4, batch_first=True)).eval()
    emissions, tags = torch.randn(2, 5, 4), torch.randint(4, (2, 5))
    optimiser = torch.optim.SGD(crf.parameters(), lr=0.1)
    for _ in range(2):
        optimiser.zero_grad()
        crf.loss(emissions, tags).backward()
        optimiser.step()
    loss = crf.loss(emissions, tags, reduction="sum")
    torch.testing.assert_close(loss, -crf(emissions, tags))
