"""Each problem as calls of this package and of its peers, on the same weights and sentences."""

import copy
import random
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import seqlabel_fast as sf

TORCH, ONNX_RUNTIME, TAGGER = "torch", "onnxruntime", "BiLSTM-CRF"

# Goes through the problem's batches, and returns the last one's output or gradients.
Call = Callable[[], list[Tensor]]

# 128 quantiles of the sentence lengths in the training part of UD Indonesian-GSD 2.1 (McDonald et
# al. 2013), each with its count. Their mean is 21.7.
_LENGTHS = Counter(
    dict(enumerate([1, 1, 1, 2, 3, 4, 3, 5, 6, 4, 6, 6, 6, 6, 5, 5, 5, 5, 4, 4, 4, 4, 3, 3], 3))
    | dict(enumerate([2, 3, 2, 2, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1], 27))
    | dict.fromkeys([43, 45, 47, 50, 54, 57, 63, 73, 97], 1)
)
_SENTENCES_PER_BATCH_PLACE = 8  # small batches are many, so that their lengths are typical
_ENOUGH_SENTENCES = 32
_VOCABULARY = 5000
_ONNX_GATE_ORDER = [0, 3, 1, 2]  # i, o, f, g


class Problem(NamedTuple):
    """One bidirectional layer with as many features as units, or a tagger around such an LSTM."""

    model: str
    batch_size: int
    units: int
    is_training: bool = True
    # Of this length, in a plain tensor. Otherwise the sentences have real lengths, and are packed.
    length: int | None = None
    num_tags: int | None = None

    def __str__(self) -> str:
        notes = [self.model, "training" if self.is_training else "inference"]
        notes += [f"unpacked, T = {self.length}"] if self.length else []
        return ", ".join(notes + ([f"{self.num_tags} tags"] if self.num_tags else []))


class Tagger(nn.Module):
    """A BiLSTM-CRF as it is usually written, on PyTorch and pytorch-crf."""

    def __init__(self, units: int, num_tags: int) -> None:
        from torchcrf import CRF

        super().__init__()
        self.embedding = nn.Embedding(_VOCABULARY, units)
        self.lstm = nn.LSTM(units, units, batch_first=True, bidirectional=True)
        self.linear = nn.Linear(2 * units, num_tags)
        self.crf = CRF(num_tags, batch_first=True)

    def forward(self, words: Tensor, tags: Tensor, lengths: Tensor) -> Tensor:
        embedded = self.embedding(words)
        packed = pack_padded_sequence(embedded, lengths, batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        mask = torch.arange(words.shape[1]) < lengths[:, None]
        return -self.crf(self.linear(states), tags, mask, reduction="mean")


def batches_of(problem: Problem) -> list[Tensor]:
    """The lengths in each batch: evenly spaced quantiles, shuffled."""
    size = problem.batch_size
    if problem.length:
        return [torch.full((size,), problem.length)]
    count = max(size, min(_SENTENCES_PER_BATCH_PLACE * size, _ENOUGH_SENTENCES))
    every = sorted(_LENGTHS.elements())
    lengths = [every[(2 * index + 1) * len(every) // (2 * count)] for index in range(count)]
    random.Random(0).shuffle(lengths)
    return list(torch.tensor(lengths).split(size))


def multiply_adds(problem: Problem) -> float:
    """In the layer's products, for the mean batch."""
    batches = batches_of(problem)
    gates = {"GRU": 3, "RNN": 1}.get(problem.model, 4)
    tokens = sum(int(lengths.sum()) for lengths in batches)
    # A sequence's first step multiplies no state.
    products = (2 * tokens - problem.batch_size * len(batches)) * (3 if problem.is_training else 1)
    return 2 * gates * problem.units**2 * products / len(batches)


def build(problem: Problem, contender: str) -> Call:
    torch.manual_seed(0)
    if problem.model == TAGGER:
        model: nn.Module = Tagger(problem.units, problem.num_tags or 1)
    else:
        model = getattr(nn, problem.model)(problem.units, problem.units, bidirectional=True)
    if contender not in (TORCH, ONNX_RUNTIME):
        model = sf.swap_modules(copy.deepcopy(model))
    model.train(problem.is_training)
    make = _tagger_step if problem.model == TAGGER else _layer_step
    if contender == ONNX_RUNTIME:
        model, make = _session_of(model), _session_step
    *earlier, last = (make(model, problem, lengths) for lengths in batches_of(problem))

    def call() -> list[Tensor]:
        with torch.inference_mode(not problem.is_training):
            for step in earlier:
                step()
            return last()

    return call


def _tagger_step(model: nn.Module, problem: Problem, lengths: Tensor) -> Call:
    shape, leaves = (len(lengths), int(lengths.max())), list(model.parameters())
    words, tags = torch.randint(_VOCABULARY, shape), torch.randint(problem.num_tags or 1, shape)
    return lambda: list(torch.autograd.grad(model(words, tags, lengths), leaves))


def _padded_input(problem: Problem, lengths: Tensor) -> Tensor:
    return torch.randn(int(lengths.max()), len(lengths), problem.units)


def _layer_step(layer: nn.Module, problem: Problem, lengths: Tensor) -> Call:
    input = _padded_input(problem, lengths)
    given = input if problem.length else pack_padded_sequence(input, lengths, enforce_sorted=False)
    if not problem.is_training:
        return lambda: [layer(given)[0]]
    leaves = [_rows_of(given).requires_grad_(), *layer.parameters()]
    upstream = torch.randn(*leaves[0].shape[:-1], 2 * problem.units)
    return lambda: list(torch.autograd.grad(_rows_of(layer(given)[0]), leaves, upstream))


def _rows_of(batch: Tensor | PackedSequence) -> Tensor:
    return batch.data if isinstance(batch, PackedSequence) else batch


def _session_of(lstm: nn.Module) -> Any:
    """ONNX's LSTM alone, with the lengths as its `sequence_lens` and the weights as constants."""
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    def stacked(name: str) -> Tensor:
        both = torch.stack([lstm.get_parameter(f"{name}_l0{end}") for end in ("", "_reverse")])
        return both.detach().unflatten(1, (4, -1))[:, _ONNX_GATE_ORDER].flatten(1, 2)

    weights = {"W": stacked("weight_ih"), "R": stacked("weight_hh")}
    weights["B"] = torch.cat([stacked("bias_ih"), stacked("bias_hh")], 1)
    options = {"hidden_size": lstm.hidden_size, "direction": "bidirectional"}
    graph = helper.make_graph(
        [helper.make_node("LSTM", ["input", *weights, "lengths"], ["output"], **options)],
        "lstm",
        [
            helper.make_tensor_value_info("input", TensorProto.FLOAT, ["T", "B", lstm.input_size]),
            helper.make_tensor_value_info("lengths", TensorProto.INT32, ["B"]),
        ],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weight.numpy(), name) for name, weight in weights.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 14)])
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(model.SerializeToString(), settings)


def _session_step(session: Any, problem: Problem, lengths: Tensor) -> Call:
    feed = {"input": _padded_input(problem, lengths).numpy(), "lengths": lengths.int().numpy()}
    return lambda: session.run(None, feed)


def comparable(result: Any) -> Tensor:
    """An output or a gradient, with ONNX's (T, D, B, H) and packed rows as (T, B, D * H)."""
    if isinstance(result, PackedSequence):
        return pad_packed_sequence(result)[0]
    if isinstance(result, Tensor):
        return result
    return torch.from_numpy(result).transpose(1, 2).flatten(2)
