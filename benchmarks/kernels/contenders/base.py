"""What the contenders share.

Their `read` gives batch-first tensors: a loss followed by its gradients, or the tags alone.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from benchmarks.case import Contender
from benchmarks.kernels.inputs import Batch


def leaves(*tensors: Tensor) -> list[Tensor]:
    return [tensor.detach().requires_grad_() for tensor in tensors]


def with_gradients(loss: Tensor, variables: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (loss, *torch.autograd.grad(loss, variables))


def with_weights(crf: torch.nn.Module, batch: Batch) -> Any:
    crf.load_state_dict(batch.state_dict())
    return crf.to(batch.emissions.device)


def read_time_first_loss(results: Sequence[Tensor]) -> list[Tensor]:
    loss, gradient, *others = results
    return [loss, gradient.transpose(0, 1), *others]


def read_lists(batch: Batch, paths: list[list[int]]) -> list[Tensor]:
    flat = batch.tags.new_tensor([tag for path in paths for tag in path])
    return [torch.zeros_like(batch.tags).masked_scatter(batch.mask, flat)]


def graphed(contender: Contender) -> Contender:
    """The same work, captured once in a CUDA graph and then replayed."""
    # Libraries set themselves up on first use, which a capture forbids.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        contender.call()
    graph = torch.cuda.CUDAGraph()
    # JAX has threads of its own, whose calls to CUDA would otherwise end the capture.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        results = contender.call()

    def replay() -> Any:
        graph.replay()
        return results

    # A graph holds only the addresses of its inputs, so the call that owns them must outlive it.
    vars(replay)["captured"] = contender.call
    return contender._replace(call=replay)
